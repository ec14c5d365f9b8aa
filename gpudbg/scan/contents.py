"""What a buffer's bytes say, in a few numbers."""

from __future__ import annotations

from dataclasses import dataclass

import ml_dtypes
import numpy as np

from gpudbg import dtypes
from gpudbg.dtypes import Array, DType

MARKER = b"\xa5\x7f"
"""Fills new allocations. It is NaN as float32, float16 and bfloat16, and arithmetic changes its bits."""
_HUGE = 1e300
"""As float64 the marker is finite, but beyond this."""
_FEWEST_TO_GUESS = 8  # Fewer values can look like another type by chance.
_USUAL_SIZES = (1e-7, 1e9)  # Real data stays inside, and the bits of another type mostly do not.
_SAMPLE = 4096
_LEAD_BITS = 6
"""Of a NaN's payload, below its quiet bit: all that bfloat16 has. A CPU's own NaN has no payload."""
_NVIDIAS_LEAD = 0b111111
_MARKERS_LEADS = (0b100101, 0b110100)
"""A CPU passes a payload on. These are the marker's as float32 or bfloat16, and as float16."""


@dataclass(frozen=True)
class Contents:
    cells: int
    unwritten: int = 0
    """Cells that still hold the marker."""
    first_unwritten: int | None = None
    margins: tuple[int, int] = (0, 0)
    """The unwritten cells before the first written one, and after the last."""
    nan: int = 0
    infinite: int = 0
    all_zero: bool = False
    checksum: int = 0
    """The same for the same values in any order."""
    looks_like: str | None = None
    """Another element type, as which the bytes make far more sense."""
    example: str = ""
    """One value, read both ways."""

    @property
    def written(self) -> int:
        return self.cells - self.unwritten

    @property
    def is_unwritten(self) -> bool:
        return 0 < self.cells == self.unwritten


@dataclass(frozen=True)
class Change:
    start: int
    stop: int
    """The bytes from the first that changed to the last."""
    nan: int = 0
    """Of the cells that changed, as are the next two."""
    infinite: int = 0
    cells: int = 0
    first_non_finite: int | None = None
    only_minus_infinity: bool = False
    holds_bits: bool = False
    """Whether some NaN among them has a payload that no arithmetic gives, as an integer's bits do."""
    is_uniform: bool = False
    """Whether they all got one value."""

    @property
    def tally(self) -> str:
        """As `3 are NaN and 1 is infinite`."""
        counts = ((self.nan, "NaN"), (self.infinite, "infinite"))
        return " and ".join(f"{count:,} {'is' if count == 1 else 'are'} {name}" for count, name in counts if count)


def summarise(raw: bytes, dtype: DType | None) -> Contents:
    values = _cells(raw, dtype)
    unwritten = _unwritten(raw, values.dtype.itemsize)
    written = values[~unwritten]
    nan, infinite = _non_finite(written)
    looks_like, example = _other_type(written[:_SAMPLE])
    return Contents(
        cells=values.size,
        unwritten=int(unwritten.sum()),
        first_unwritten=int(unwritten.argmax()) if unwritten.any() else None,
        margins=(int(unwritten.argmin()), int(unwritten[::-1].argmin())) if written.size else (0, 0),
        nan=int(nan.sum()),
        infinite=int(infinite.sum()),
        all_zero=raw.count(0) == len(raw),
        checksum=int(dtypes.bits(written).sum(dtype=np.uint64)),
        looks_like=looks_like,
        example=example,
    )


def change(before: bytes, after: bytes, dtype: DType | None) -> Change | None:
    old, new = _cells(before, dtype), _cells(after, dtype)
    cells = np.flatnonzero(dtypes.bits(old) != dtypes.bits(new)) if before != after else np.empty(0, int)
    if not cells.size:
        return None
    size = new.dtype.itemsize
    made = new[cells]
    nan, infinite = _non_finite(made)
    bad = cells[nan | infinite]
    return Change(
        start=int(cells[0]) * size,
        stop=int(cells[-1] + 1) * size,
        nan=int(nan.sum()),
        infinite=int(infinite.sum()),
        cells=cells.size,
        first_non_finite=int(bad[0]) if bad.size else None,
        only_minus_infinity=bool(bad.size and (dtypes.widen(new[bad]) == -np.inf).all()),
        holds_bits=_has_foreign_payload(made[nan]),
        is_uniform=bool((dtypes.bits(made) == dtypes.bits(made[:1])).all()),
    )


def _cells(raw: bytes, dtype: DType | None) -> Array:
    if dtype is None or dtypes.bit_width(dtype) < 8:
        dtype = np.dtype(np.uint8)
    return np.frombuffer(raw, dtype, len(raw) // dtype.itemsize)


def _unwritten(raw: bytes, itemsize: int) -> Array:
    """Marks the cells that hold the marker. Narrow cells can hold it by chance, so they count in runs of 8 bytes."""
    count = len(raw) // itemsize
    unit = itemsize if itemsize >= 4 else 8
    units = np.frombuffer(raw, np.uint8, len(raw) // unit * unit).reshape(-1, unit)
    found = np.zeros(len(units), bool)
    for pattern in (MARKER, MARKER[::-1])[: 2 if itemsize == 1 else 1]:
        found |= (units.view("<u2") == int.from_bytes(pattern, "little")).all(axis=1)
    cells = np.repeat(found, unit // itemsize)
    rest = raw[units.size : count * itemsize]
    return np.append(cells, np.full(count - cells.size, bool(found[-1:].any()) and not rest.strip(MARKER)))


def _non_finite(values: Array) -> tuple[Array, Array]:
    if not dtypes.is_float(values.dtype):
        return np.zeros(values.size, bool), np.zeros(values.size, bool)
    wide = dtypes.widen(values)
    return np.isnan(wide), np.abs(wide) > _HUGE


def _has_foreign_payload(nans: Array) -> bool:
    """Whether any of these NaNs was not made by arithmetic. The first bits of a payload outlast any conversion."""
    if not nans.size or (lead_shift := ml_dtypes.finfo(nans.dtype).nmant - 1 - _LEAD_BITS) < 0:
        return False
    bits = dtypes.bits(nans).astype(np.uint64)
    payload = bits % (1 << lead_shift + _LEAD_BITS)
    is_positive = bits >> nans.itemsize * 8 - 1 == 0
    lead = payload >> lead_shift
    is_arithmetic = (payload == 0) | (is_positive & (lead == _NVIDIAS_LEAD)) | np.isin(lead, _MARKERS_LEADS)
    return not is_arithmetic.all()


def _other_type(values: Array) -> tuple[str | None, str]:
    name = values.dtype.name
    for other in {"float32": ("int32", "float64"), "float64": ("int64",), "int32": ("float32",)}.get(name, ()):
        others = _cells(values.tobytes(), np.dtype(other))
        set_cells = others[dtypes.bits(others) != 0]
        if set_cells.size >= _FEWEST_TO_GUESS and _is_rather(values, set_cells):
            read = np.frombuffer(set_cells[:1].tobytes(), values.dtype)
            return other, f"{set_cells[0]:.6g} is read as {' and '.join(f'{value:.6g}' for value in read)}"
    return None, ""


def _is_rather(values: Array, others: Array) -> bool:
    if dtypes.is_integer(others.dtype):
        # Whole numbers of a usual size are denormal, or NaN when negative.
        return bool((np.abs(others.astype(np.float64)) < 1 << 23).all() and (others > 0).any())
    if not _is_usual(others).all():
        return False
    if dtypes.is_integer(values.dtype):
        return np.unique(others).size >= _FEWEST_TO_GUESS and (others.max() > 4 * np.abs(others).min())
    # The low half of a float64 is noise, or zero for a short number, and the high half then stays near 2.
    low, high = values[0::2], np.abs(dtypes.widen(values[1::2]))
    is_short = not dtypes.bits(low).any() and (np.round(others) == others).all() and np.unique(high).size > 4
    is_noise = (~_is_usual(low) & (dtypes.bits(low) != 0)).mean() > 0.5
    return bool(is_short or is_noise)


def _is_usual(values: Array) -> Array:
    size = np.abs(dtypes.widen(values))
    usual: Array = (size > _USUAL_SIZES[0]) & (size < _USUAL_SIZES[1])
    return usual
