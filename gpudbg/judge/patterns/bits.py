"""The right bits taken for another type, or the right values put through a type that cannot hold them."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from functools import partial

import numpy as np

from gpudbg import dtypes
from gpudbg.dtypes import Array, DType, Mask
from gpudbg.judge.comparison.cells import PIECE, as_matrix, cast, numbers
from gpudbg.judge.comparison.tolerance import EXACT, Bound, precision_of
from gpudbg.judge.patterns.case import Case, Cells
from gpudbg.judge.patterns.frames import Frame
from gpudbg.verdict import Pattern

_TYPES = [
    dtypes.parse(name)
    for name in ("f16", "bf16", "f32", "f64", "i32", "i64", "i16", "i8", "u8", "e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz")
]
_CONFUSED = [
    (dtypes.parse(one), dtypes.parse(other))
    for pair in ("f16 bf16", "f16 f32", "bf16 f32", "f32 f64", "f32 i32", "f16 i16", "f16 u16", "bf16 u16", "e4m3 e5m2")
    for one, other in (pair.split(), pair.split()[::-1])
]
_NARROW_INTEGERS = [dtypes.parse(name) for name in ("i8", "u8", "i16", "u16", "i32", "u32")]


def wrong_dtype(case: Case) -> Iterator[Pattern]:
    if case.count < 4 or case.is_complex:
        return
    if message := _read_as_declared(case) or _read_on_the_way(case) or _narrowed(case):
        yield Pattern("wrong-dtype", message)


def _read_as_declared(case: Case) -> str | None:
    """The buffer's own bytes, taken as another type, are right."""
    own = case.actual.dtype
    if case.count * 4 < case.actual.size or dtypes.bit_width(own) < 8:
        return None
    raw = np.ascontiguousarray(case.actual).reshape(-1).view(np.uint8)
    for written in _TYPES:
        if written != own and _is_right(case, raw[: raw.size - raw.size % written.itemsize].view(written)):
            return f"these are {written.name} bits read as {own.name}"
    swapped = np.dtype(f"u{own.itemsize}").newbyteorder()
    if own.itemsize > 1 and case.holds(
        lambda cells: dtypes.bits(cast(cells.of(case.expected), own)).astype(swapped).view(own), EXACT
    ):
        return "the bytes of each value are in the opposite order"
    return None


def _is_right(case: Case, values: Array) -> bool:
    """Whether the values are the expected ones, as far as both go."""
    limit, precision = case.evidence.limit, precision_of(values.dtype)
    atol, rtol = limit.typical_atol, limit.rtol
    if precision is not None:
        atol, rtol = atol + precision.smallest, rtol + 2 * precision.unit
    judged = case.matrix(np.asarray(True if case.evidence.judged is None else case.evidence.judged))
    size, telling = min(values.size, case.expected.size), 0
    for start, stop in itertools.pairwise([0, *range(64, size, PIECE), size]):
        got, wanted = numbers(values[start:stop]), numbers(case.expected.flat[start:stop])
        allowed = atol + rtol * abs(wanted)
        differs = ~(abs(got - wanted) <= allowed) & (got != wanted)
        if limit.is_exact and values.dtype.kind in "iu" and case.expected.dtype.kind in "iu":
            differs = values[start:stop] != case.expected.flat[start:stop]
        if (judged.flat[start:stop] & differs).any():
            return False
        telling += int(np.count_nonzero(case.wrong.flat[start:stop] & (abs(wanted) > 2 * allowed)))
    return telling >= 4


def _read_on_the_way(case: Case) -> str | None:
    """An input was read through a pointer of the wrong type, and the values then converted properly."""
    source = case.evidence.source
    values, home = (case.expected, None) if source is None else (as_matrix(source.values), case.matrix(source.index))
    frame = Frame("", values, values.shape, home)
    offsets = frame.offset(*frame.place(case.sample))
    limit = Bound(rtol=2 * case.unit, atol=own.smallest if (own := precision_of(case.actual.dtype)) else 0.0)
    if np.unique(case.got[np.isfinite(case.got)]).size < 2 and source is None:
        return None
    for written, read in _CONFUSED:

        def predict(cells: Cells, written: DType = written, read: DType = read) -> tuple[Array, Mask]:
            misread, known = _misread(frame.flat, frame.offset(*frame.place(cells)), written, read)
            return cast(misread, case.actual.dtype), known

        known = (offsets >= 0) & (offsets * read.itemsize < values.size * written.itemsize)
        if np.count_nonzero(case.got[known]) >= 4 and case.holds(predict, limit):
            return f"{f'{source.name} holds' if source else 'these are'} {written.name} bits read as {read.name}"
    return None


def _misread(values: Array, offsets: Array, written: DType, read: DType) -> tuple[Array, Mask]:
    """What a pointer to `read` finds at those offsets of an array of `written`."""
    if read.itemsize >= written.itemsize:
        ratio = read.itemsize // written.itemsize
        parts = values.take(offsets[..., None] * ratio + np.arange(ratio), mode="clip")
        return cast(parts, written).view(read)[..., 0], (offsets >= 0) & ((offsets + 1) * ratio <= values.size)
    whole, part = np.divmod(offsets, written.itemsize // read.itemsize)
    parts = cast(values.take(whole[..., None], mode="clip"), written).view(read)
    return np.take_along_axis(parts, part[..., None], axis=-1)[..., 0], offsets >= 0


def _narrowed(case: Case) -> str | None:
    if case.constant is not None or not (case.got == np.rint(case.got)).all():
        return None
    if not case.has_long_integers and case.holds(lambda cells: np.trunc(numbers(cells.of(case.expected))), EXACT):
        return "the values have lost their fractions, as in a conversion to an integer or an integer division"
    for narrow in _NARROW_INTEGERS:
        if case.holds(partial(_wrapped, case.expected, narrow), EXACT):
            if narrow.kind == "u" and (case.wanted < 0).all():
                return f"negative values were read as {narrow.name}"
            return f"the values have wrapped round, as in {narrow.name}"
    return None


def _wrapped(expected: Array, narrow: DType, cells: Cells) -> Array:
    return dtypes.widen(cells.of(expected)).astype(np.int64).astype(narrow)
