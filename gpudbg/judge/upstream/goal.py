"""The values that have to come right: the checked kernel's outputs, or its inputs where `at_launch` fails."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence

import numpy as np

from gpudbg.dtypes import Array, Mask, as_doubles
from gpudbg.judge.blame.mends.scoring import Outcomes
from gpudbg.judge.blame.scene import JudgedOutput, cell_label
from gpudbg.judge.upstream.chain import Chain
from gpudbg.judge.upstream.launches import cells_of


class Goal:
    """`bounds` are what each cell of each output may be off by. With `at_launch`, the last launch is not run."""

    def __init__(
        self, chain: Chain, outputs: Sequence[JudgedOutput], bounds: Sequence[Array], *, at_launch: bool
    ) -> None:
        self.chain, self.outputs = chain, outputs
        self._stop = chain.last + (not at_launch)
        last = chain.launch(chain.last)
        some_blocks = None if at_launch or last is None or last.is_whole else last.trace
        self._cells = []
        for each in outputs:
            judged = np.ones(each.wrong.shape, bool) if each.judged is None else each.judged
            self._cells.append(np.flatnonzero(judged & each.tensor.written(some_blocks) if some_blocks else judged))
        self._expected = self._chosen([each.expected for each in outputs])
        self._real = self._chosen([each.real for each in outputs])
        self._allowed = self._chosen(bounds)
        self.wrong: Mask = self._chosen([each.wrong for each in outputs]) > 0
        self.wanted = self._expected - self._real
        firsts = ((each, at[each.wrong.reshape(-1)[at]]) for each, at in zip(outputs, self._cells, strict=True))
        self.example = next(((each, int(cells[0])) for each, cells in firsts if cells.size), None)
        self._known: dict[tuple[int, bytes], Array] = {}

    @property
    def label(self) -> str:
        """Names a wrong cell."""
        return cell_label(self.example[0].tensor, self.example[1]) if self.example else "the output"

    def _chosen(self, arrays: Sequence[Array]) -> Array:
        flat = (np.broadcast_to(a, each.wrong.shape).reshape(-1) for a, each in zip(arrays, self.outputs, strict=True))
        return np.concatenate([as_doubles(each[at]) for each, at in zip(flat, self._cells, strict=True)])

    def outcomes(self, states: Array, first: int) -> Outcomes:
        """Runs the calls from `first` on, on each state. One whose result is not known counts as no change."""
        keys = [(first, hashlib.blake2b(state, digest_size=16).digest()) for state in states]
        if new := {key: row for row, key in enumerate(keys) if key not in self._known}:
            self._known.update(zip(new, self._values(states[list(new.values())], first), strict=True))
        values = np.array([self._known[key] for key in keys])
        is_same = (values == self._expected) | np.isnan(values) & np.isnan(self._expected)
        right = is_same | (np.abs(values - self._expected) <= self._allowed)
        mended, left = (right & self.wrong).sum(axis=1), (~right).sum(axis=1)
        # Only an edit that mends every cell may accuse another kernel, so there is no credit for progress.
        return Outcomes(
            mended, left, np.zeros(len(states)), np.where(np.isnan(self._real), values, values - self._real)
        )

    def is_met(self, states: Array, first: int) -> Mask:
        outcomes = self.outcomes(states, first)
        is_met: Mask = (outcomes.mended > 0) & (outcomes.left == 0)
        return is_met

    def _values(self, states: Array, first: int) -> Array:
        is_known = self.chain.run_on(states, first, self._stop)
        tensors = (each.tensor for each in self.outputs)
        cells = (cells_of(each, self.chain.part(states, each.address, each.size)) for each in tensors)
        values = [as_doubles(each[:, at]) for each, at in zip(cells, self._cells, strict=True)]
        return np.where(is_known[:, None], np.concatenate(values, axis=1), self._real)
