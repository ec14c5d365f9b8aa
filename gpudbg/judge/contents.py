"""What can be said of values with nothing to compare them with."""

from __future__ import annotations

import numpy as np

from gpudbg import dtypes
from gpudbg.capture.model import Reading
from gpudbg.dtypes import POISON, Array, Mask
from gpudbg.large_arrays import cell_by_cell


def poisoned(values: Array) -> Mask:
    width = min(dtypes.bit_width(values.dtype), 64)
    cells = values.real if values.dtype.itemsize > 8 else values
    return np.asarray(dtypes.bits(cells) == int.from_bytes(bytes([POISON]) * 8) >> (64 - width))


def remarks(reading: Reading, judged: Mask | None) -> tuple[str, ...]:
    """Counts the NaNs, infinities and unwritten cells, in sentences that follow the buffer's name."""
    values = reading.values
    # An integer of all ones is a common -1, and no sign of poison.
    if dtypes.is_integer(values.dtype):
        return ()
    with np.errstate(invalid="ignore"):
        odd = np.asarray(cell_by_cell(lambda part: ~np.isfinite(part), values))
        for mask in (reading.valid, judged):
            if mask is not None:
                odd &= mask
        if not odd.any():
            return ()
        found = values[odd]
        unwritten, nans = np.count_nonzero(poisoned(found)), np.count_nonzero(np.isnan(found))
    counts = {
        "all 0xFF bytes, a NaN that comes from unwritten memory": unwritten,
        "NaN": nans - unwritten,
        "infinite": found.size - nans,
    }
    return tuple(
        f"{count:,} of its {values.size:,} values {'is' if count == 1 else 'are'} {what}."
        for what, count in counts.items()
        if count
    )


def constant(reading: Reading) -> str | None:
    """The one value that all its cells hold, if there are several."""
    if reading.values.size < 2 or reading.valid is not None:
        return None
    cells = dtypes.bits(reading.values).reshape(-1)
    same = (cells[:256] == cells[0]).all() and (cells == cells[0]).all()
    return number(reading.values.flat[0]) if same else None


def number(value: np.generic) -> str:
    """Writes a value with as few digits as tell it from its neighbours in its own type."""
    if dtypes.is_integer(value.dtype):
        return str(int(value.item()))
    return str(value).removesuffix(".0")


def is_unchanged(before: Reading, after: Reading | None) -> bool:
    return after is None or dtypes.same_bits(before.values, after.values)


def is_wrong_where_unchanged(before: Reading, after: Reading) -> bool:
    """Whether most of a tensor's wrong cells hold what they held at launch."""
    wrong = after.finding.wrong if after.finding else None
    if wrong is None or before.values.dtype != after.values.dtype:
        return False
    kept = np.count_nonzero((dtypes.bits(before.values) == dtypes.bits(after.values)) & wrong)
    return bool(2 * kept > np.count_nonzero(wrong))
