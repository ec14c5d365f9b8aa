"""The right bits taken for another type, or the right values put through a type that cannot hold them."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from functools import partial

import numpy as np

from gpudbg import dtypes
from gpudbg.dtypes import Array, DType, Mask
from gpudbg.judge.comparison.cells import as_matrix, cast, numbers
from gpudbg.judge.comparison.precision import precision_of
from gpudbg.judge.comparison.tolerance import EXACT, Bound
from gpudbg.judge.patterns.array_diff import ArrayDiff, CellSet
from gpudbg.judge.patterns.frames import Frame
from gpudbg.large_arrays import PIECE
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


def wrong_dtype(diff: ArrayDiff) -> Iterator[Pattern]:
    if diff.count < 4 or diff.is_complex:
        return
    if message := _read_as_declared(diff) or _read_on_the_way(diff) or _narrowed(diff):
        yield Pattern("wrong-dtype", message)


def _read_as_declared(diff: ArrayDiff) -> str | None:
    """The buffer's own bytes, taken as another type, are right."""
    own = diff.actual.dtype
    if diff.count * 4 < diff.actual.size or dtypes.bit_width(own) < 8:
        return None
    raw = np.ascontiguousarray(diff.actual).reshape(-1).view(np.uint8)
    for written in _TYPES:
        if written != own and _is_right(diff, raw[: raw.size - raw.size % written.itemsize].view(written)):
            return f"these are {written.name} bits read as {own.name}"
    swapped = np.dtype(f"u{own.itemsize}").newbyteorder()
    if own.itemsize > 1 and diff.holds(
        lambda cells: dtypes.bits(cast(cells.of(diff.expected), own)).astype(swapped).view(own), EXACT
    ):
        return "the bytes of each value are in the opposite order"
    return None


def _is_right(diff: ArrayDiff, values: Array) -> bool:
    """Whether the values are the expected ones, as far as both go."""
    limit, precision = diff.evidence.limit, precision_of(values.dtype)
    atol, rtol = limit.typical_atol, limit.rtol
    if precision is not None:
        atol, rtol = atol + precision.smallest, rtol + 2 * precision.unit
    judged = diff.matrix(np.asarray(True if diff.evidence.judged is None else diff.evidence.judged))
    size, telling = min(values.size, diff.expected.size), 0
    for start, stop in itertools.pairwise([0, *range(64, size, PIECE), size]):
        got, wanted = numbers(values[start:stop]), numbers(diff.expected.flat[start:stop])
        allowed = atol + rtol * abs(wanted)
        differs = ~(abs(got - wanted) <= allowed) & (got != wanted)
        if limit.is_exact and values.dtype.kind in "iu" and diff.expected.dtype.kind in "iu":
            differs = values[start:stop] != diff.expected.flat[start:stop]
        if (judged.flat[start:stop] & differs).any():
            return False
        telling += int(np.count_nonzero(diff.wrong.flat[start:stop] & (abs(wanted) > 2 * allowed)))
    return telling >= 4


def _read_on_the_way(diff: ArrayDiff) -> str | None:
    """An input was read through a pointer of the wrong type, and the values then converted properly."""
    source = diff.evidence.source
    values, home = (diff.expected, None) if source is None else (as_matrix(source.values), diff.matrix(source.index))
    frame = Frame("", values, values.shape, home)
    offsets = frame.offset(*frame.place(diff.sample))
    limit = Bound(rtol=2 * diff.unit, atol=own.smallest if (own := precision_of(diff.actual.dtype)) else 0.0)
    if np.unique(diff.got[np.isfinite(diff.got)]).size < 2 and source is None:
        return None
    for written, read in _CONFUSED:

        def predict(cells: CellSet, written: DType = written, read: DType = read) -> tuple[Array, Mask]:
            misread, known = _misread(frame.flat, frame.offset(*frame.place(cells)), written, read)
            return cast(misread, diff.actual.dtype), known

        if dtypes.is_integer(diff.actual.dtype) and read.itemsize > diff.actual.itemsize:
            continue  # The conversion would drop most of the misread bits, and the rest fit many mistakes.
        known = (offsets >= 0) & (offsets * read.itemsize < values.size * written.itemsize)
        if np.count_nonzero(diff.got[known]) >= 4 and diff.holds(predict, limit):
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


def _narrowed(diff: ArrayDiff) -> str | None:
    if diff.constant is not None or not (diff.got == np.rint(diff.got)).all():
        return None
    if not diff.has_long_integers and diff.holds(lambda cells: np.trunc(numbers(cells.of(diff.expected))), EXACT):
        return "the values have lost their fractions, as in a conversion to an integer or an integer division"
    for narrow in _NARROW_INTEGERS:
        if diff.holds(partial(_wrapped, diff.expected, narrow), EXACT):
            if narrow.kind == "u" and (diff.wanted < 0).all():
                return f"negative values were read as {narrow.name}"
            return f"the values have wrapped round, as in {narrow.name}"
    return None


def _wrapped(expected: Array, narrow: DType, cells: CellSet) -> Array:
    return dtypes.widen(cells.of(expected)).astype(np.int64).astype(narrow)
