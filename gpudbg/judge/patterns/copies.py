"""Wrong cells that hold data which is right at another time, or for another buffer."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from gpudbg.dtypes import Array
from gpudbg.judge.comparison.cells import as_matrix, numbers
from gpudbg.judge.patterns.case import Case
from gpudbg.judge.patterns.evidence import Sibling
from gpudbg.judge.patterns.frames import Frame
from gpudbg.verdict import Pattern


def stale(case: Case) -> Iterator[Pattern]:
    if when := _found_elsewhere(case, "iteration"):
        yield Pattern("stale", f"{_subject(case)} {when}'s tile")


def other_block(case: Case) -> Iterator[Pattern]:
    if whose := _found_elsewhere(case, "block"):
        yield Pattern("shifted", f"{_subject(case)} {whose}'s tile: look at the block's offset")


def _found_elsewhere(case: Case, noun: str) -> str | None:
    if case.beyond_luck(1):
        for tried, (label, values) in enumerate(case.evidence.elsewhere(), 1):
            if label.startswith(noun) and _holds(case, values) and case.beyond_luck(tried):
                return label
    return None


def other_tensor(case: Case) -> Iterator[Pattern]:
    evidence = case.evidence
    if not case.beyond_luck(len(evidence.tensors) + len(evidence.siblings)):
        return
    for sibling in evidence.siblings:
        # What a sibling does hold proves nothing: it may be a copy of this buffer, and wrong with it.
        if sibling.expected is not None and _holds(case, sibling.expected) and _is_other_data(case, sibling):
            yield Pattern("other-tensor", f"{_subject(case)} what {sibling.name} should hold")
            return
    source = evidence.source
    for name, values in evidence.tensors.items():
        if source is not None and name != source.name and _read_in_its_place(case, values):
            yield Pattern("other-tensor", f"{_subject(case)} values of {name} where those of {source.name} belong")
            return
        if (source is None or name != source.name) and _holds(case, values):
            yield Pattern("other-tensor", f"{_subject(case)} the values of {name}")
            return


def _is_other_data(case: Case, sibling: Sibling) -> bool:
    """Not this buffer's own data in another order."""
    own = case.evidence.source
    if own is not None and sibling.source is not None:
        return own.name != sibling.source.name
    assert sibling.expected is not None
    ours, theirs = (np.sort(numbers(values), axis=None) for values in (case.expected, sibling.expected))
    return not np.array_equal(ours, theirs)


def _subject(case: Case) -> str:
    return f"{case.evidence.name} holds" if case.count * 4 > case.wrong.size * 3 else case.subject


def _holds(case: Case, values: Array) -> bool:
    if values.size != case.actual.size:
        return False
    matrix = values.reshape(case.actual.shape)
    return case.holds(lambda cells: cells.of(matrix))


def _read_in_its_place(case: Case, values: Array) -> bool:
    """At the same offsets as the right tensor, or else at the same rows and columns."""
    source = case.evidence.source
    assert source is not None
    home, width = case.matrix(source.index), as_matrix(source.values).shape[1]
    rows, columns = np.divmod(home, width)
    other = as_matrix(values)
    for index in (home, np.where((home >= 0) & (columns < other.shape[1]), rows * other.shape[1] + columns, -1)):
        frame = Frame("", other, other.shape, index)
        said = frame.prediction(frame.offset)
        if other.size and said(case.sample)[1].mean() > 0.75 and case.holds(said):
            return True
    return False
