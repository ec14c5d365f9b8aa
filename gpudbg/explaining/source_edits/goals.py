"""Runs an edited kernel, and judges what it leaves against the reference."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from gpudbg.dtypes import Array, Mask
from gpudbg.explaining.tiles.evaluator import AS_IT_IS, EditedLaunch, Evaluator
from gpudbg.explaining.triton_launches.launch import TensorView
from gpudbg.geometry import Dim3, unflatten, volume
from gpudbg.investigate.selection import corner_blocks, every_block
from gpudbg.judge.blame.mends.scoring import GROWN, SHRUNK
from gpudbg.judge.comparison.precision import Precision
from gpudbg.judge.trace.memory import TensorCells

WHOLE_GRID_WORK, SURVEY_WORK = 150_000_000, 400_000_000
"""A grid with no more work is judged whole. Of a larger one, programs are looked at for so much work."""
MOST_PROGRAMS, WATCHED_PROGRAMS = 6, 3
"""That stand for a large grid, and whose variables the edits are made from."""
SLACK = 4
"""An edited program may take so many times the work of the longest."""
_SAMPLE = 4096
NEARLY = 0.99
FARTHEST = 4.0
"""An error counts for no more than so many typical values, and so does a NaN."""
AGREEING, AGREEING_IN_A_RACE = 0.9, 0.5
"""The share of the wrong cells in which the evaluation must make the kernel's own mistake."""


@dataclass(frozen=True)
class Score:
    mended: int = 0
    left: int = 0
    """How many cells are wrong now."""
    right: int = 0
    error: float = 0.0
    """The sum of the right cells' squared errors, each as a share of what is allowed."""
    distance: float = 0.0
    """The sum of all cells' squared errors, each as a share of a typical value."""
    distance_of_zeros: float = 0.0
    mended_at_first: bool = False
    """Whether the first program's wrong cells came right, and this is the score of a later one."""

    def __add__(self, other: Score) -> Score:
        return Score(*map(operator.add, vars(self).values(), vars(other).values()))

    def progress_from(self, before: Score) -> float:
        """Gives 1 if no cell is wrong, and else up to NEARLY by how much the wrong cells are fewer or nearer."""
        if self.left + self.right < before.left + before.right:
            return 0.0  # It only writes less.
        if not self.left:
            return float(self.mended > 0)
        nearer = 1 - math.sqrt(self.distance / max(min(before.distance, before.distance_of_zeros), 1e-300))
        fewer = 1 - self.left / max(before.left, 1)
        return NEARLY * max(nearer, fewer if self.distance < before.distance else 0)


@dataclass(frozen=True, eq=False)
class WantedOutput:
    """One output. The arrays are flat."""

    name: str
    view: TensorView
    real: Array
    expected: Array
    wrong: Mask
    judged: Mask | None
    precision: Precision | None
    """The narrowest that its cells went through. None for whole numbers."""

    def score(self, cells: Array, values: Array) -> Score:
        if self.judged is not None:
            cells, values = cells[self.judged[cells]], values[self.judged[cells]]
        expected, wrong = self.expected[cells].astype(np.float64), self.wrong[cells]
        values = values.astype(np.float64)
        errors = np.abs(values - expected)
        shares = errors / self._allowed(cells, expected, wrong)
        right = (shares <= 1) | (values == expected) | (np.isnan(values) & np.isnan(expected))
        count = _count(right)
        parts = (
            shares[shares <= 1],
            *(np.fmin(each / self._typical, FARTHEST) for each in (errors[~right], abs(expected))),
        )
        error, distance, of_zeros = (float(each @ each) for each in parts)
        return Score(_count(right & wrong), cells.size - count, count, error, distance, of_zeros)

    def ratio(self) -> float | None:
        """Gives the factor that makes the wrong cells right, if one does."""
        cells = np.flatnonzero(self.wrong[: _SAMPLE * 16])[:_SAMPLE]
        ratios = self.expected[cells].astype(np.float64) / self.real[cells].astype(np.float64)
        if not (ratios := ratios[np.isfinite(ratios)]).size:
            return None
        middle = float(np.median(ratios))
        return middle if np.median(abs(ratios - middle)) < 0.02 * min(abs(middle), abs(middle - 1)) else None

    def has_scaled_rows(self) -> bool:
        """Says whether a factor for each row takes most of the error away, as after a division by the wrong sum."""
        width = self.view.shape[-1] if self.view.shape else 1
        rows = np.flatnonzero(self.wrong.reshape(-1, width).any(axis=1)) if self.wrong.any() else np.zeros(0, int)
        rows = rows[:: rows.size * width // (16 * _SAMPLE) + 1]
        real, expected = (each.reshape(-1, width)[rows].astype(np.float64) for each in (self.real, self.expected))
        factors = (real * expected).sum(axis=1) / (expected**2).sum(axis=1)
        left = abs(real - np.nan_to_num(factors)[:, None] * expected).sum()
        return width >= 8 and bool(left < min(abs(real - expected).sum(), abs(real).sum()) / 8)

    def agreement(self, cells: Array, values: Array, *, is_undefined: bool) -> tuple[int, int]:
        """Counts the wrong cells that have the kernel's own values, and all that either has wrong."""
        expected, real, ours = (each.astype(np.float64) for each in (self.expected[cells], self.real[cells], values))
        wrong = self.wrong[cells]
        allowed, is_off = self._allowed(cells, expected, wrong), ~(ours == expected) & ~np.isnan(expected)
        is_off &= ~(np.abs(ours - expected) <= allowed)
        is_same = (np.abs(ours - real) <= np.abs(real - expected) / 4) | ~(np.isfinite(ours) | np.isfinite(real))
        return _count(wrong & (is_same | (is_off & is_undefined))), _count(wrong | is_off)

    def _allowed(self, cells: Array, expected: Array, wrong: Mask) -> Array:
        if self.precision is None:
            return np.array(0.5)
        error = np.abs(self.real[cells].astype(np.float64) - expected)
        error[~np.isfinite(error)] = 0
        steps = 8 if self.precision.is_narrow else 128
        rounding = steps * self.precision.unit * (np.abs(expected) + self._typical)
        rounding[~np.isfinite(rounding)] = 0
        mended = np.minimum(np.maximum(rounding, SHRUNK * np.minimum(error, self._typical)), 0.6 * error)
        return np.where(wrong & (error > 0), mended, np.maximum(rounding, GROWN * error))

    @cached_property
    def _typical(self) -> float:
        sizes = np.abs(self.expected[:: self.expected.size // _SAMPLE | 1].astype(np.float64))
        return float(sizes[np.isfinite(sizes)].mean()) if np.isfinite(sizes).any() else 0.0

    @cached_property
    def layout(self) -> TensorCells:
        """With elements for addresses."""
        view = self.view
        is_packed = view.strides == tuple(math.prod(view.shape[axis + 1 :]) for axis in range(len(view.shape)))
        return TensorCells(self.name, view.offset, np.dtype(np.uint8), view.shape, None if is_packed else view.strides)


class MendGoal(Protocol):
    evaluator: Evaluator
    is_whole: bool
    """Whether every cell is judged, and not just those of a few programs."""
    is_believed: bool
    """Whether the source, as it is, gives the wrong values of the real launch."""
    writers: Sequence[Dim3]
    """Unless `is_whole`: the programs that are known to write wrong cells, the cheapest first."""
    right_storages: set[int]
    """Of the launch's own outputs, those with nothing wrong."""

    targets: Sequence[WantedOutput]

    def attempt(self, variant: EditedLaunch) -> tuple[Score, float]:
        """Also gives the progress from the kernel as it is. Raises CannotEvaluate."""


class OwnOutputs:
    """The goal for a launch that writes outputs itself. Most edits fail in the first program that is tried."""

    def __init__(self, evaluator: Evaluator, targets: Sequence[WantedOutput]) -> None:
        self.evaluator, self.targets = evaluator, targets
        self.right_storages = {each.view.storage for each in targets}
        self.right_storages -= {each.view.storage for each in targets if each.wrong.any()}
        grid, surveyed = evaluator.launch.grid, dict(self._survey())
        self.is_whole = len(surveyed) == volume(grid)
        self._most_work = SLACK * max(work for _, work in surveyed.values()) + 5_000_000
        cheapest = min(work for is_wrong, work in surveyed.values() if is_wrong >= max(surveyed.values())[0])

        def promise(program: Dim3) -> tuple[int, ...]:
            is_wrong, work = surveyed[program]
            # Where an index is 0 or equal to another, a wrong use of it is hidden, and many wrong edits work.
            return not is_wrong, work > SLACK * cheapest, -len({0, *program}), -_count(program), work

        first, *others = sorted(surveyed, key=promise)
        corners = [each for each in reversed(corner_blocks(grid)) if each in surveyed]
        varied = list(dict.fromkeys([first, *corners[:1], *others[:2], *corners, *others]))
        self.programs = varied if self.is_whole else varied[:MOST_PROGRAMS]
        writers = (each for each in surveyed if surveyed[each][0])
        self.writers: Sequence[Dim3] = sorted(writers, key=lambda each: surveyed[each][1])
        self.is_believed = self._agrees()

    def attempt(self, variant: EditedLaunch) -> tuple[Score, float]:
        evaluator, memory = self.evaluator, self.evaluator.memory
        if variant.grid and not self.is_whole:
            return Score(), 0.0
        try:
            evaluator.prepare(variant)
            for number, program in enumerate(every_block(variant.grid) if variant.grid else self.programs):
                start = len(memory.writes)
                evaluator.run(program, variant, self._most_work)
                if not memory.has_atomics and (score := self._score(self._written(start))).left:
                    if number or variant.grid:
                        return replace(score, mended_at_first=self._of_first.left > 0), 0.0
                    return score, score.progress_from(self._of_first)
                if not number and self._only_overwrites():
                    return Score(), 0.0
            score = self._score(self._judged_cells())
            return score, score.progress_from(self._of_all) if memory.strays <= self._strays else 0.0
        finally:
            memory.undo()

    def _only_overwrites(self) -> bool:
        """Says whether the edit has turned a store onto another's cells. That hides the fault, and may be a race."""
        stores = len(self.evaluator.memory.writes)
        return not self._is_racy and stores <= self._stores_of_first and self._writes_twice()

    def _writes_twice(self) -> bool:
        return not self.evaluator.memory.has_atomics and any(np.unique(at).size < at.size for _, at in self._written(0))

    def _survey(self) -> Iterator[tuple[Dim3, tuple[bool, int]]]:
        """Yields programs, with whether each writes a wrong cell, and its work."""
        evaluator, grid = self.evaluator, self.evaluator.launch.grid
        count, start, has_writer = volume(grid), evaluator.work, False
        places = [(int(each.wrong.argmax()), each.wrong.size) for each in self.targets if each.wrong.any()]
        guesses = [
            unflatten(min(cell * count // size + step, count - 1), grid) for cell, size in places for step in (0, 1)
        ]
        drawn = np.random.default_rng(0).permutation(count)[:4096].tolist()
        programs = [*guesses, *corner_blocks(grid), *(unflatten(number, grid) for number in drawn)]
        for done, program in enumerate(dict.fromkeys(programs), 1):
            before = evaluator.work
            evaluator.run(program, AS_IT_IS, SURVEY_WORK)
            is_wrong = any(target.wrong[cells].any() for target, cells in self._written(0))
            has_writer |= is_wrong
            evaluator.memory.undo()
            yield program, (is_wrong, evaluator.work - before)
            spent = evaluator.work - start
            is_large = spent * count > WHOLE_GRID_WORK * done
            if spent > SURVEY_WORK or (is_large and has_writer and done >= 2 * MOST_PROGRAMS):
                return

    def _agrees(self) -> bool:
        """Runs the kernel as it is, and says whether that gives the values of the real launch."""
        evaluator, memory = self.evaluator, self.evaluator.memory
        try:
            for number, program in enumerate(self.programs):
                evaluator.run(program, AS_IT_IS, self._most_work, watch=number < WATCHED_PROGRAMS)
                if not number:
                    self._of_first, self._stores_of_first = self._score(self._written(0)), len(memory.writes)
            self._of_all = self._score(self._judged_cells())
            self._strays = memory.strays
            # What is read from outside a tensor, or is written twice, need not come out as it did in the real launch.
            self._is_racy = is_racy = self._writes_twice()
            found = [
                target.agreement(cells, self._values(target, cells), is_undefined=is_racy or memory.strays > 0)
                for target, cells in self._judged_cells()
            ]
        finally:
            memory.undo()
        same, wrong = map(sum, zip(*found, strict=True))
        return same >= (AGREEING_IN_A_RACE if is_racy else AGREEING) * wrong and (same > 0 or not self.is_whole)

    def _written(self, start: int) -> Iterator[tuple[WantedOutput, Array]]:
        for target in self.targets:
            parts = [
                at for buffer, at, _ in self.evaluator.memory.writes[start:] if buffer.storage == target.view.storage
            ]
            cells = target.layout.cells_at(np.concatenate([np.zeros(0, np.int64), *parts]))
            yield target, cells[cells >= 0]

    def _judged_cells(self) -> Iterator[tuple[WantedOutput, Array]]:
        if self.is_whole:
            return ((target, np.arange(target.wrong.size)) for target in self.targets)
        return ((target, np.unique(cells)) for target, cells in self._written(0))

    def _values(self, target: WantedOutput, cells: Array) -> Array:
        values: Array = self.evaluator.buffer(target.view).values[target.layout.addresses(cells)]
        return values

    def _score(self, parts: Iterator[tuple[WantedOutput, Array]]) -> Score:
        score = Score()
        for target, cells in parts:
            self.evaluator.work += 80_000 + 30 * cells.size
            score += target.score(cells, self._values(target, cells))
        return score


def _count(values: Any) -> int:
    return int(np.count_nonzero(values))
