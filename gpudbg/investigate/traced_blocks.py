"""Chooses the blocks to trace, and simulates them: those that wrote wrong output, or a few when it is right."""

from __future__ import annotations

import itertools
import time
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from gpudbg import dtypes
from gpudbg.capture.model import Run
from gpudbg.dtypes import Mask
from gpudbg.geometry import Dim3, flatten, unflatten, volume
from gpudbg.investigate import owners
from gpudbg.investigate.selection import corner_blocks, every_block
from gpudbg.judge.contents import is_wrong_where_unchanged
from gpudbg.judge.trace.memory import TensorCells
from gpudbg.recipe.schema import Recipe
from gpudbg.sim.executor import Limits, simulate
from gpudbg.sim.program import Dispatch
from gpudbg.sim.trace import Trace

TEAM_THREADS = 2048
"""So many threads cost the simulator little more time than one warp. A grid with no more is traced whole."""
_CHEAP_THREADS, _CHEAP_THREAD_STEPS = 1 << 14, 1 << 25
"""A grid within both has a history of a few hundred megabytes at most."""
_FEWEST_BLOCKS, _MOST_BLOCKS = 2, 4
"""Of a larger grid. It takes two blocks to show a race between blocks."""


class BlockTracer:
    """Simulates blocks of a launch until the deadline. The wrong cells of the run `failing` say which.

    A recipe adds its `block`, and the blocks that own its tensors' wrong cells.
    """

    def __init__(
        self,
        dispatch: Dispatch,
        tensors: Mapping[str, TensorCells],
        failing: Run,
        deadline: float,
        recipe: Recipe | None = None,
    ) -> None:
        self._dispatch, self._tensors, self._recipe, self._deadline = dispatch, tensors, recipe, deadline
        self._failing = failing
        self._miswritten = {name: cells for name in tensors if (cells := _miswritten(failing, name)).any()}
        self._batch = max(TEAM_THREADS // volume(dispatch.block), 1)

    def trace(self, leads: Sequence[Dim3]) -> Trace:
        """Simulates the most telling blocks, beginning with the `leads`."""
        grid = self._dispatch.grid
        if self._recipe and self._recipe.blocks:
            return self._simulate(self._recipe.blocks[: max(self._batch, _FEWEST_BLOCKS)])
        guesses = list(owners.of_wrong_output(self._recipe, self._failing)) if self._recipe else []
        likeliest = [*leads, *(guesses[0][:_FEWEST_BLOCKS] if guesses else ())]
        if volume(grid) <= self._batch:
            return self._simulate(every_block(grid), likeliest)
        trace = self._simulate(self._with_company(likeliest))
        if trace.ending.kind != "finished":
            return trace
        misses_the_writer = self.misses_the_writer(trace)
        if (misses_the_writer or self._has_unwritten_cells()) and self._is_grid_cheap(trace):
            whole = simulate(self._dispatch, every_block(grid), Limits(self._seconds_left() / 2))
            if whole.ending.kind == "finished":
                return whole
        if misses_the_writer:
            writer = self._search_for_writer([*itertools.chain(*guesses), *corner_blocks(grid)], trace.team.blocks)
            if writer and (again := self._simulate(self._with_company([writer]))).ending.kind == "finished":
                return again
        return trace

    def misses_the_writer(self, trace: Trace) -> bool:
        """Says whether some block wrote wrong output, and none of the traced ones did."""
        return bool(self._miswritten) and self._writer_in(trace) is None

    def _has_unwritten_cells(self) -> bool:
        """Says whether a wrong cell kept its value. Only the whole grid can show that no block writes it."""
        run = self._failing
        return any(is_wrong_where_unchanged(run.at_launch[name], after) for name, after in run.at_exit.items())

    def _is_grid_cheap(self, sample: Trace) -> bool:
        threads = volume(self._dispatch.grid) * volume(self._dispatch.block)
        return threads <= _CHEAP_THREADS and threads * len(sample) <= _CHEAP_THREAD_STEPS

    def _with_company(self, blocks: Sequence[Dim3]) -> list[Dim3]:
        """Adds the first block's neighbour, whose output is likeliest to overlap, and then the grid's ends."""
        grid = self._dispatch.grid
        first = blocks[0] if blocks else (0, 0, 0)
        number, last = flatten(first, grid), volume(grid) - 1
        neighbour = unflatten(number + 1 if number < last else number - 1, grid)
        count = min(max(self._batch, _FEWEST_BLOCKS), _MOST_BLOCKS)
        ordered = [first, *blocks, neighbour, unflatten(last, grid), *corner_blocks(grid)]
        if not blocks and count == _FEWEST_BLOCKS:
            return list(dict.fromkeys(ordered))[: count + 1]  # The last block, with its edges, is worth the cost.
        return list(dict.fromkeys(ordered))[:count]

    def _simulate(self, blocks: Sequence[Dim3], best: Sequence[Dim3] = ()) -> Trace:
        """Tries one block alone when the history of all is too large."""
        trace = simulate(self._dispatch, blocks, Limits(self._seconds_left()))
        if trace.ending.kind != "limit" or len(blocks) == 1 or not self._seconds_left():
            return trace
        del trace
        return simulate(self._dispatch, [*best, *blocks][:1], Limits(self._seconds_left()))

    def _search_for_writer(self, likely: Sequence[Dim3], tried: Sequence[Dim3]) -> Dim3 | None:
        """Simulates the rest of the grid, the likely blocks first, for up to half of the time that is left."""
        grid, seen = self._dispatch.grid, set(tried)
        give_up = time.monotonic() + self._seconds_left() / 2

        def untried() -> Iterator[Dim3]:
            for block in itertools.chain(likely, (unflatten(number, grid) for number in range(volume(grid)))):
                if block not in seen:
                    seen.add(block)
                    yield block

        blocks = untried()
        while (seconds := give_up - time.monotonic()) > 0 and (batch := list(itertools.islice(blocks, self._batch))):
            if writer := self._writer_in(simulate(self._dispatch, batch, Limits(seconds))):
                return writer
        return None

    def _writer_in(self, trace: Trace) -> Dim3 | None:
        for name, cells in self._miswritten.items():
            tensor = self._tensors[name]
            offset = tensor.address - trace.memory.location(tensor.address)
            for access in reversed(trace.writes.values()):
                if access.locations.min() < trace.memory.shared_base:
                    hit = tensor.cells_at(access.byte_locations().astype(np.int64) + offset)
                    if (rows := ((hit >= 0) & cells.reshape(-1)[hit]).any(axis=1)).any():
                        return trace.team.place(int(access.threads[rows.argmax()]))[0]
        return None

    def _seconds_left(self) -> float:
        return max(round(self._deadline - time.monotonic(), 1), 0.0)


def _miswritten(run: Run, name: str) -> Mask:
    """Marks the wrong cells that changed during the kernel, so that some block must have written them."""
    after = run.at_exit.get(name)
    if after is None or after.finding is None or after.finding.wrong is None:
        return np.zeros(0, bool)
    changed: Mask = dtypes.bits(after.values) != dtypes.bits(run.at_launch[name].values)
    return after.finding.wrong & changed
