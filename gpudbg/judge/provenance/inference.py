"""Decides which map to believe, and which cells it condemns. Only the real run's values condemn a cell."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpudbg import dtypes
from gpudbg.capture.model import Run
from gpudbg.dtypes import Array, Mask
from gpudbg.judge.contents import is_unchanged, poisoned
from gpudbg.judge.provenance.evidence import Copy, Evidence, in_tensor
from gpudbg.judge.provenance.fitting import Cells, Fit, fits
from gpudbg.judge.provenance.lineage import settled
from gpudbg.judge.provenance.matching import converted, same

_REGULAR = 0.9
"""The share of cells that a map must explain before the others count as breaking it."""
_REGULAR_IF_DOUBLED = 0.7
"""Less will do when the others hold what the map already puts elsewhere, which a map made on purpose seldom does."""


@dataclass(frozen=True)
class Inference:
    """Arrays are `(visits, cells)`."""

    fit: Fit | None
    expected: Array | None
    index: Array
    """Where each cell's value came from, or -1."""
    nowhere: Mask
    """Values that the source lacks."""
    breaking: Mask
    """Other values that are not those of the map."""
    unsure: dict[str, Mask]
    """By the reason why."""
    spare: int = 0
    """How many cells were taken as padding, and not judged."""
    other_tensor: str | None = None
    """The tensor that the values from nowhere come from."""


def infer(copy: Copy, evidence: Evidence) -> Inference:
    sourced = np.zeros((len(copy.visits), 1), bool)
    for original in evidence.originals:
        sourced[original.rows] = True
    judged = copy.judged & sourced
    found = None
    for fit in fits(evidence.likely, evidence.source_shape, Cells.of(copy.readings[0]), copy.visits):
        found = found or _by_map(copy, evidence, judged, fit)
    found = found or _by_value(copy, evidence, judged)
    found.unsure[f"{copy.source} was not read before them. Watch its stage in these iterations"] = copy.judged & ~judged
    for original in evidence.originals:
        if original.caveat:
            reason = f"they were not found in {copy.source}, but {original.caveat}. Use `expect`"
            excused = found.unsure.setdefault(reason, np.zeros_like(judged))
            excused[original.rows] = (found.nowhere | found.breaking)[original.rows]
            found.nowhere[original.rows] = found.breaking[original.rows] = False
    return found


def _by_map(copy: Copy, evidence: Evidence, judged: Mask, fit: Fit) -> Inference | None:
    """None if too few cells follow the map."""
    expected = np.zeros(copy.values.shape, evidence.originals[0].reading.values.dtype)
    for original in evidence.originals:
        expected[original.rows] = settled(original.reading).flat[fit.index[original.rows]]
    inside = fit.index >= 0
    expected[~inside] = 0
    wide = dtypes.widen(copy.values)
    agrees = same(copy.values, expected)
    elsewhere = (evidence.known >= 0) & (evidence.known != fit.index)
    voters = evidence.present & inside & (wide != 0)
    strays = voters & (elsewhere | ~agrees)
    if not _is_regular(copy, evidence.known, fit, voters, strays):
        return None
    # Beyond a tensor's edge, kernels put zeros or the identity of a maximum, or clamp the index.
    is_fill = ~inside & ((wide == 0) | np.isinf(wide) | evidence.present)
    differs = judged & ~agrees & ~is_fill
    spare = differs & _is_spare(copy, inside, agrees)
    differs &= ~spare
    guessed = differs & (~fit.pinned | _output_is_right(copy.run)) & (evidence.present | (wide == 0))
    nowhere = differs & ~guessed & ~evidence.present
    unsure = {
        "they are off the map, but perhaps on purpose. If they are fill, leave them out with `where`": guessed,
        "index codes show that they break the map, though their values agree with it. Try --inputs random": (
            strays & agrees
        ),
    }
    index = np.where(judged & inside & agrees & ~elsewhere, fit.index, evidence.known)
    expected = np.where(is_fill, copy.values, converted(expected, copy.values.dtype))
    return Inference(fit, expected, index, nowhere, differs & ~guessed & ~nowhere, unsure, int(spare.sum()))


def _is_spare(copy: Copy, inside: Mask, agrees: Mask) -> Mask:
    """Shared cells that pad the rows, and those beyond the source's edge that the output shows to be unused."""
    reading = copy.readings[0]
    if reading.space != "shared":
        return np.zeros_like(inside)
    # Poison is a NaN, which would have spread.
    run = copy.run
    judged = [one.values for one in run.at_exit.values() if one.finding and one.finding.expected is not None]
    outputs = judged or [one.values for name, one in run.at_exit.items() if not is_unchanged(run.at_launch[name], one)]
    is_unspread = bool(outputs) and all(dtypes.is_float(one.dtype) and np.isfinite(one).all() for one in outputs)
    spare = ~inside & (_output_is_right(copy.run) | (poisoned(copy.values) & is_unspread))
    if reading.values.ndim > 1:
        width = reading.values.shape[-1]
        filled = (agrees & inside).reshape(-1, width).sum(axis=0)
        used = np.flatnonzero(8 * filled > filled.max()).max(initial=0) + 1
        # As in `tile[32][33]` and `tile[64][64 + 8]`. A round width with its last columns unfilled is a mistake.
        if used & (used - 1) == 0 and width - used <= min(8, used // 2):
            spare |= np.arange(inside.shape[1]) % width >= used
    return spare


def _is_regular(copy: Copy, known: Array, fit: Fit, voters: Mask, strays: Mask) -> bool:
    share = 1 - strays.sum() / max(voters.sum(), 1)
    if share == 1 or share < _REGULAR_IF_DOUBLED or _output_is_right(copy.run) or _may_gather(copy):
        return bool(share == 1)
    blocks = copy.rows_by_block
    # A prefetch has nothing to load in the last iteration, so its buffer keeps what it had.
    idle = [rows[-1] for rows in blocks.values() if len(rows) > 1 and np.array_equal(known[rows[-1]], known[rows[-2]])]
    if len(idle) == len(blocks) and strays[idle].sum() == strays.sum():
        return False
    # Only a value that the source holds once shows where it came from.
    doubled = sum(
        np.isin(known[rows][strays[rows]], fit.index[rows][(voters & ~strays)[rows]]).sum() for rows in blocks.values()
    )
    return bool(share >= _REGULAR or doubled >= max(_REGULAR * (strays & (known >= 0)).sum(), strays.sum() / 4))


def _output_is_right(run: Run) -> bool:
    """The map is only our guess at what was meant. If the kernel works, what breaks the map was meant too."""
    statuses = {reading.finding.status for reading in run.at_exit.values() if reading.finding}
    return "right" in statuses and "wrong" not in statuses


def _may_gather(copy: Copy) -> bool:
    """Whether another input could be a table of indices, such as pages that happen to lie nearly in order."""
    return any(
        name != copy.source
        and dtypes.is_integer(reading.values.dtype)
        and reading.values.itemsize >= 4
        and is_unchanged(reading, copy.run.at_exit.get(name))
        for name, reading in copy.run.at_launch.items()
    )


def _by_value(copy: Copy, evidence: Evidence, judged: Mask) -> Inference:
    """With no map, all that can be asked is whether the source has the value."""
    wide = dtypes.widen(copy.values)
    may_be_fill = (wide == 0) | np.isinf(wide)
    placed = (evidence.known >= 0) | evidence.followed
    nowhere = judged & ~evidence.present & ~may_be_fill
    rest = judged & ~nowhere & ~placed
    source_dtype = evidence.originals[0].reading.values.dtype
    if dtypes.is_integer(copy.values.dtype) and dtypes.is_float(source_dtype) and nowhere.any():
        reason = (
            f'they were read as {copy.values.dtype.name}. If they hold packed values, set `dtype = "{source_dtype}"`'
        )
        return Inference(None, None, evidence.known, np.zeros_like(judged), np.zeros_like(judged), {reason: judged})
    other = _other_tensor(copy, (nowhere | rest) & ~may_be_fill) if 2 * placed.sum() < judged.sum() else None
    is_blank = not wide[judged].any() and not (placed if copy.passes else evidence.present).any()
    if other or is_blank:
        nowhere |= rest & (is_blank | ~may_be_fill)
    unsure = {"they may be fill, and no map was found to tell. Leave them out with `where`": rest & ~evidence.present}
    if placed.sum() < _REGULAR * evidence.present.sum():
        reason = (
            f"index codes put in {copy.source} did not arrive in them" if copy.passes else "too many values are equal"
        )
        unsure[f"{copy.source} has their values, but {reason}. Use `expect`"] = rest & evidence.present
    unsure = {reason: cells & ~nowhere for reason, cells in unsure.items()}
    return Inference(None, None, evidence.known, nowhere, np.zeros_like(judged), unsure, other_tensor=other)


def _other_tensor(copy: Copy, cells: Mask) -> str | None:
    """A tensor that these cells demonstrably come from, when the source is another tensor."""
    if copy.source not in copy.run.at_launch or not cells.any():
        return None
    for name in copy.run.at_launch:
        if name != copy.source and (in_tensor(copy, name).known[cells] >= 0).mean() >= _REGULAR:
            return name
    return None
