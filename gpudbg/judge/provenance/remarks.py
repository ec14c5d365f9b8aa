"""What there is to say about a copy as a whole."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from gpudbg import dtypes
from gpudbg.dtypes import Array
from gpudbg.geometry import show, volume
from gpudbg.judge.provenance.evidence import Copy, Evidence
from gpudbg.judge.provenance.fitting import Cells, Fit
from gpudbg.judge.provenance.inference import Inference
from gpudbg.judge.provenance.maps import Axis, by_warp


def formula(copy: Copy, evidence: Evidence, fit: Fit) -> str:
    """Such as `Bs[r][c] = B[64*bx + r][16*it + (c ^ r % 4 * 4)]`."""
    cell = "".join(f"[{name}]" for name in Cells.of(copy.readings[0]).coordinates)
    axes = by_warp(fit.axes, copy.run.launch.wave_size) if copy.run.launch else fit.axes
    flat = ".flat" * (len(axes) < len(evidence.source_shape))
    return f"{copy.name}{cell} = {copy.source}{flat}{_subscripts(axes)}"


def _subscripts(axes: tuple[Axis, ...]) -> str:
    return "".join(f"[{axis}]" for axis in axes)


def about(copy: Copy, evidence: Evidence, found: Inference, formula: str | None) -> Iterator[str]:
    if formula and found.fit:
        yield formula + "".join(_provisos(copy, evidence, found.fit))
        beyond = copy.judged & (found.fit.index < 0) & (dtypes.widen(copy.values) != 0) & evidence.present
        if beyond.any():
            yield f"{beyond.sum():,} cells that the map puts outside {copy.source} hold values of it, and not zeros."
    elif 2 * (found.index >= 0).sum() > copy.judged.sum():
        yield f"its values come from {copy.source} by no regular map."
    if found.nowhere.any():
        yield f"over all visits, {found.nowhere.sum():,} of its values are nowhere in {copy.source}."
    if found.breaking.any():
        yield f"over all visits, {found.breaking.sum():,} of its cells break the map that the others follow."
    yield from _lost_or_doubled(copy, evidence, found)


def _provisos(copy: Copy, evidence: Evidence, fit: Fit) -> Iterator[str]:
    if evidence.lag:
        yield f", with {copy.source} as it was {evidence.lag} visit{'s' * (evidence.lag > 1)} before its latest"
    if any(axis.start is None for axis in fit.axes):
        yield ", where ? follows no rule in the block and the iteration"
    launch, blocks = copy.run.launch, {visit.block for visit in copy.visits}
    if launch and copy.source in copy.run.at_launch:
        # A map cannot show what it does with a block index that never changed.
        fixed = [
            f"b{name} = {seen[0]}"
            for name, size, seen in zip("xyz", launch.grid, zip(*blocks, strict=True), strict=True)
            if size > 1 and len(set(seen)) == 1
        ]
        if fixed:
            yield f", for {' and '.join(fixed)}"


def _lost_or_doubled(copy: Copy, evidence: Evidence, found: Inference) -> Iterator[str]:
    """Among the elements between the first and the last that a block copies, or all those of a source buffer."""
    untraced = copy.judged & (found.index < 0) & (dtypes.widen(copy.values) != 0) & ~found.nowhere
    if untraced.any() or copy.run.cut_short or copy.run.iterations:
        return
    shape, launch = evidence.source_shape or (1,), copy.run.launch
    if copy.source not in copy.run.at_launch:
        # The last visit's readers may be missing, as a prefetched tile's are.
        original = evidence.originals[0]
        if original.reading.space != "thread" and not original.caveat:
            taken, finding = found.index[original.rows], original.reading.finding
            is_held = dtypes.widen(original.reading.values).ravel() != 0
            if finding and finding.source_index is not None:
                is_held |= finding.source_index.ravel() >= 0
            if finding and finding.judged is not None:
                is_held &= finding.judged.ravel()
            yield from _account(copy.source, shape, taken, np.flatnonzero(is_held), "")
        return
    by_block = defaultdict(list)
    for row, visit in enumerate(copy.visits):
        by_block[visit.block].append(row)
    if launch and len(by_block) == volume(launch.grid) and evidence.originals[0].reading.values.size:
        by_block = defaultdict(list, {None: list(range(len(copy.visits)))})
    for block, rows in by_block.items():
        taken = found.index[rows]
        if (taken >= 0).any():
            span = np.arange(math.prod(shape)) if block is None else _box(taken[taken >= 0], shape)
            where = f" in block {show(block)}" if block else ""
            if notes := list(_account(copy.source, shape, taken, span, where)):
                yield from notes
                return


def _box(index: Array, shape: tuple[int, ...]) -> Array:
    """Every element in a row and in a column that `index` touches."""
    touched = np.ix_(*map(np.unique, np.unravel_index(index, shape)))
    if math.prod(each.size for each in touched) > 4 * index.size:
        return index
    return np.asarray(np.ravel_multi_index(touched, shape)).ravel()


def _account(source: str, shape: tuple[int, ...], taken: Array, span: Array, where: str) -> Iterator[str]:
    """Elements that are all held equally often are shared on purpose, unless others are lost."""
    elements, counts = np.unique(taken[taken >= 0], return_counts=True)
    lost = np.setdiff1d(span, elements)
    if not elements.size:
        return
    doubled = elements[counts > np.bincount(counts).argmax()]

    def example(index: Array) -> str:
        return source + "".join(f"[{each}]" for each in np.unravel_index(index[0], shape))

    if lost.size:
        rest = f" The others are copied {counts[0]} times each." if counts[0] > 1 and not np.ptp(counts) else ""
        yield f"{lost.size:,} elements of {source} are never copied{where}, such as {example(lost)}.{rest}"
    if doubled.size:
        often = f"are copied more often than the rest{where}"
        yield f"{doubled.size:,} elements of {source} {often}, such as {example(doubled)}."
