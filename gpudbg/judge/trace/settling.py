"""Changes an output's finding where the float64 rerun knows better than the tolerance. See docs/tolerance.md."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpudbg import dtypes
from gpudbg.capture.model import Finding, Reading
from gpudbg.dtypes import Array, Mask
from gpudbg.geometry import show, volume
from gpudbg.judge.comparison.cells import Index, as_matrix, pieces
from gpudbg.judge.comparison.pair import fitted
from gpudbg.judge.comparison.precision import precision_of
from gpudbg.judge.trace.exact_model import model_slack
from gpudbg.judge.trace.exact_output import ExactOutput, distance
from gpudbg.judge.trace.precision_loss import loss_in, told_apart
from gpudbg.judge.trace.traced import TracedRun
from gpudbg.large_arrays import in_threads
from gpudbg.verdict import Pattern
from gpudbg.wording import listing, plural, short_place

_FOLDED_CONSTANT = 2.0**-16
"""Of a cell: a constant that was worked out in float32, such as 1 / (1 - 0.999f), hides an error of this size."""
_AS_BAD = 2
"""The rerun must have met errors of at least one over this of the worst, to speak for the cells that it did not see."""


def settle(traced: TracedRun, output: ExactOutput, readings: Sequence[Reading]) -> None:
    """Gives new findings to `readings`, which are the tensor at the exit of runs with the traced launch's inputs."""
    with np.errstate(all="ignore"):
        allowed = None if traced.wrong(output.tensor.name).any() else _proven_bound(traced, output)
        for reading in readings:
            if (finding := reading.finding) is None or finding.status not in ("right", "rounding", "wrong"):
                continue
            wrong = None if allowed is None else (output.gap > allowed) & _is_misrounded(output, reading)
            if allowed is not None and wrong is not None and wrong.any() and finding.status != "wrong":
                reading.finding = _condemned(finding, output, wrong, allowed)
            elif finding.status != "right":
                reading.finding = _explained(traced, finding, output, reading)


def _is_misrounded(output: ExactOutput, reading: Reading) -> Mask:
    """Marks the cells that are not the model's values, correctly rounded. The others are right whatever made them."""
    return np.asarray(output.error_of(reading) > output.precision.half_step(np.abs(output.expected)))


def _proven_bound(traced: TracedRun, output: ExactOutput) -> Array | None:
    """Gives the gaps beyond which the kernel computes something else than the model. None if no cell is shown to."""
    allowed = output.slack + output.rerun.may_approximate * _FOLDED_CONSTANT * np.abs(output.expected)
    if not (output.gap > allowed).any() or (reference := traced.reference(output.tensor.name)) is None:
        return None
    return None if (of_model := model_slack(reference, output)) is None else allowed + of_model


def _condemned(finding: Finding, output: ExactOutput, wrong: Mask, allowed: Array) -> Finding:
    cells, bound = np.zeros(output.tensor.shape, bool), np.zeros(output.tensor.shape, np.float32)
    cells.flat[output.cells[wrong]], bound.flat[output.cells] = True, allowed
    at = int(np.where(wrong, output.gap / allowed, 0).argmax())
    exact, expected = told_apart(output.values.exact[at], output.expected[at])
    message = (
        f"the errors are small, but they are not rounding: computed again in float64, {_coverage(output)}, "
        f"the kernel gives {exact} for {output.describe(at)}, and the model {expected}"
    )
    tolerance, patterns = "computed in float64, it must match the model", (Pattern("unclassified", message),)
    return replace(
        finding,
        status="wrong",
        wrong=cells,
        bound=bound,
        unsure=None,
        doubts=(),
        tolerance=tolerance,
        patterns=patterns,
    )


def _explained(traced: TracedRun, finding: Finding, output: ExactOutput, reading: Reading) -> Finding:
    """Passes an output whose errors are only rounding, unless they are far larger than its type suggests."""
    if (failing := _failing(finding)) is None or finding.bound is None or reading.valid is not None:
        return finding
    here, is_rounding = failing.flat[output.cells], output.is_rounding(reading)
    bound, explained = finding.bound.flat[output.cells], here & is_rounding
    is_otherwise = (here & output.values.is_known & ~is_rounding) | (output.gap > output.slack + bound)
    unwritten = failing & (dtypes.bits(reading.values) == dtypes.bits(traced.run.at_launch[output.tensor.name].values))
    unwritten.flat[output.cells] = False
    if is_otherwise.any() or unwritten.any() or not explained.any():
        return finding
    loss = loss_in(output, explained)
    lines = traced.user_lines(output.trace.operation(loss.step).line)
    place = f", at {short_place(lines[0].file, lines[0].line)}" if lines else ""
    sentence = f"the kernel was computed again in float64, {_coverage(output)}. {loss.sentence[:-1]}{place}."
    worst_seen = (output.error_of(reading) / bound)[explained].max()
    if not is_moderate(reading) or _worst_excess(reading) > _AS_BAD * worst_seen:
        return replace(finding, doubts=tuple(f"{doubt} Also, {sentence}" for doubt in finding.doubts))
    tolerance = f"within rounding, as a rerun in float64 shows {_coverage(output)}"
    return Finding(
        "right",
        finding.expected,
        finding.judged,
        None,
        tolerance,
        remarks=(*finding.remarks, sentence),
        uses=finding.uses,
    )


def is_moderate(reading: Reading) -> bool:
    """Says whether its errors cost at most a quarter of its type's bits, beyond what rounding usually does."""
    precision = precision_of(reading.values.dtype)
    return precision is not None and _worst_excess(reading) <= 2 ** (precision.bits / 4)


def _failing(finding: Finding) -> Mask | None:
    return finding.unsure if finding.wrong is None else finding.wrong


def _worst_excess(reading: Reading) -> float:
    """Gives the largest error of a cell that did not pass, in units of that cell's bound."""
    finding = reading.finding
    if finding is None or (cells := _failing(finding)) is None or finding.bound is None or finding.expected is None:
        return math.inf
    failing = as_matrix(cells)
    matrices = [fitted(each, cells.shape) for each in (reading.values, finding.expected, finding.bound)]

    def worst_in(piece: Index) -> float:
        got, expected, bound = (each[piece][failing[piece]] for each in matrices)
        excess = distance(got.astype(np.float64), expected.real.astype(np.float64)) / bound
        return float(np.fmin(excess, np.inf).max(initial=0))

    with np.errstate(all="ignore"):
        return max(in_threads(worst_in, list(pieces(failing.shape))), default=0.0)


def _coverage(output: ExactOutput) -> str:
    team = output.trace.team
    count = volume(team.dispatch.grid)
    if len(team.blocks) == count:
        return "in every block"
    return f"in {len(team.blocks)} of its {plural(count, 'block')}: {listing(list(map(show, team.blocks)))}"
