"""Judges the output of the variants of some blocks against the model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from gpudbg import dtypes
from gpudbg.dtypes import Array
from gpudbg.geometry import volume
from gpudbg.judge.blame.scene import JudgedOutput
from gpudbg.sim.trace import Trace

SHRUNK = 0.02
"""A wrong cell is mended when so little is left of its error."""
NEAR = 0.1
"""It must also come within this share of its expected size. Beside a huge error, any modest value would be mended."""
BY_SIZE = 0.8
"""Errors that only shrink say less than cells that come right."""
GROWN = 4
"""A right cell is broken when its error has grown so many times."""


@dataclass(frozen=True)
class Outcomes:
    """Each array has an entry for each variant."""

    mended: Array
    """How many cells were wrong, and are now right."""
    left: Array
    """How many are wrong now."""
    progress: Array
    """From 0 to 1: by how much the wrong cells are fewer, or their errors smaller."""
    response: Array
    """How each of the cells that the blocks wrote has moved, of shape (variants, cells)."""


def can_be_scored(output: JudgedOutput) -> bool:
    """Cells are compared as whole bytes."""
    return dtypes.bit_width(output.tensor.dtype) >= 8


class Scoring:
    def __init__(self, trace: Trace, outputs: Sequence[JudgedOutput]) -> None:
        self._outputs = [_OutputScoring(trace, each) for each in outputs if can_be_scored(each)]
        self.wanted = np.concatenate([each.wanted for each in self._outputs])
        """How each of the cells that the blocks wrote has to move."""
        self.wrong = sum(int(each.wrong[each.written | each.is_whole_grid].sum()) for each in self._outputs)
        firsts = (
            (each.output, np.flatnonzero(each.wrong & (each.written | (not self.wrong)))) for each in self._outputs
        )
        self.example = next(((output, int(cells[0])) for output, cells in firsts if cells.size), None)
        """A wrong cell."""

    def of(self, memories: Array) -> Outcomes:
        with np.errstate(all="ignore"):
            mended, left, response = zip(*(each.of(memories) for each in self._outputs), strict=True)
            moves = np.concatenate(response, axis=1)
            known = np.isfinite(self.wanted)
            error = np.linalg.norm((moves - self.wanted)[:, known], axis=1) / np.linalg.norm(self.wanted[known])
        fixed, wrong = np.sum(mended, axis=0), np.sum(left, axis=0)
        by_count = np.where(fixed > 0, 1 - wrong / max(self.wrong, 1), 0)
        return Outcomes(fixed, wrong, np.maximum(by_count, BY_SIZE * (1 - np.nan_to_num(error, nan=np.inf))), moves)


class _OutputScoring:
    def __init__(self, trace: Trace, output: JudgedOutput) -> None:
        self.output = output
        self.is_whole_grid = len(trace.team.blocks) == volume(trace.team.dispatch.grid)
        tensor = self.tensor = output.tensor
        self.start = trace.memory.location(tensor.address)
        self.elements = (tensor.addresses(np.arange(output.wrong.size)) - tensor.address) // tensor.dtype.itemsize
        self.before = self._cells(trace.memory.at_launch()[None])[0]
        self.wrong, self.written = output.wrong.reshape(-1), tensor.written(trace).reshape(-1)
        with np.errstate(all="ignore"):
            self.expected = dtypes.as_doubles(output.expected.reshape(-1))
            self.ours = dtypes.as_doubles(tensor.values(trace).reshape(-1))
            self.wanted = (self.expected - self.ours)[self.written]
            error = np.nan_to_num(np.abs(dtypes.as_doubles(output.real.reshape(-1)) - self.expected), nan=0, posinf=0)
        sizes = np.nan_to_num(np.abs(self.expected), nan=0, posinf=0)
        left = np.where(self.wrong, np.minimum(error * SHRUNK, NEAR * np.maximum(sizes, sizes.mean())), error * GROWN)
        self.allowed = np.maximum(left, _rounding(self.expected, tensor.dtype))
        self.allowed = np.where(self.wrong & (error > 0), np.minimum(self.allowed, error * 0.6), self.allowed)
        if output.judged is not None:
            self.allowed[~output.judged.reshape(-1)] = np.inf

    def of(self, memories: Array) -> tuple[Array, Array, Array]:
        """Some blocks answer only for the cells that they change, as the rest may be another block's."""
        bits = self._cells(memories)
        changed = bits != self.before
        cells = np.flatnonzero(changed.any(axis=0) | self.written | (self.wrong & self.is_whole_grid))
        changed, written, expected = changed[:, cells], self.written[cells], self.expected[cells]
        values = dtypes.as_doubles(bits[:, cells].view(self.tensor.dtype))
        right = (
            (np.abs(values - expected) <= self.allowed[cells])
            | (values == expected)
            | np.isnan(values) & np.isnan(expected)
        )
        vacated = (written & ~changed & ~right).sum(axis=1) - (changed & ~written & right).sum(axis=1)
        mended = (right & self.wrong[cells] & (changed | written)).sum(axis=1)
        left = (~right).sum(axis=1) if self.is_whole_grid else (changed & ~right).sum(axis=1) + np.maximum(vacated, 0)
        return mended, left, (values - self.ours[cells])[:, written]

    def _cells(self, memories: Array) -> Array:
        stored = np.ascontiguousarray(memories[:, self.start : self.start + self.tensor.size])
        bits = dtypes.bits(stored.view(self.tensor.dtype))
        return bits if self.tensor.strides is None else bits[:, self.elements]


def _rounding(expected: Array, dtype: dtypes.DType) -> Array:
    """What a right kernel's cell may be off by: a few steps of its type, at its own size or a typical cell's."""
    if dtypes.is_integer(dtype):
        return np.full(expected.shape, 0.5)
    sizes = np.nan_to_num(np.abs(expected), nan=0, posinf=0)
    step = float(ml_dtypes.finfo(dtype).eps)
    return np.asarray(step * (sizes + 0.1 * sizes.mean()) if dtype.itemsize < 4 else 32 * step * (sizes + sizes.mean()))
