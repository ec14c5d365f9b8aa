"""A recorded run as the simulator's input, and its tensors as cells of the simulator's memory."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gpudbg import dtypes
from gpudbg.capture.model import MemoryRange, Run
from gpudbg.dtypes import Array, DType, Mask
from gpudbg.geometry import span_of
from gpudbg.sim import front_ends
from gpudbg.sim.program import Dispatch, Region
from gpudbg.sim.trace import Trace

_PAGE = 4096
_ALWAYS_KEPT_BYTES = 1 << 20
"""So much memory beside the tensors stays in a capture whole, so that any block can be traced from it."""


@dataclass(frozen=True)
class TensorCells:
    """Where a tensor's cells lie in global memory. Cells are numbered in row-major order.

    >>> TensorCells("y", 0x1000, np.dtype("float32"), (4, 8), None).addresses(np.array([0, 9]))
    array([4096, 4132])
    """

    name: str
    address: int
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None

    @property
    def size(self) -> int:
        """The bytes from its first cell to its last, with any gaps."""
        return dtypes.byte_size(self.dtype, (span_of(self.shape, self.strides),))

    def addresses(self, cells: Array) -> Array:
        """Gives the address of each cell's first byte."""
        elements = np.asarray(cells, np.int64)
        if self.strides:
            axes = zip(np.unravel_index(elements, self.shape), self.strides, strict=True)
            elements = np.asarray(sum(index * stride for index, stride in axes))
        return self.address + elements * dtypes.bit_width(self.dtype) // 8

    def cells_at(self, addresses: Array) -> Array:
        """Gives the cell that holds each address, or -1 for one outside the tensor or in a gap."""
        elements = (np.asarray(addresses, np.int64) - self.address) * 8 // dtypes.bit_width(self.dtype)
        inside = (elements >= 0) & (elements < span_of(self.shape, self.strides))
        if self.strides is not None and inside.any():
            elements = self._cell_of_element[np.where(inside, elements, 0)]
        return np.where(inside, elements, -1)

    def values(self, trace: Trace) -> Array:
        """Gives the tensor as the simulator left it."""
        return self._as_cells(dtypes.decode(trace.read(self.address, self.size), self.dtype))

    def written(self, trace: Trace) -> Mask:
        """Marks the cells of which the traced blocks wrote any byte."""
        octets, width = trace.written(self.address, self.size), dtypes.bit_width(self.dtype)
        if width < 8:
            return self._as_cells(np.repeat(octets, 2))
        cells = dtypes.bits(octets.view(self.dtype))
        return self._as_cells(cells != np.zeros((), cells.dtype))

    def region(self, values: Array, around: Iterable[Region]) -> Region:
        """Lays the values out as on the device. Any gaps hold what the regions `around` have there."""
        if self.strides is None and dtypes.bit_width(self.dtype) >= 8:
            return Region(self.address, dtypes.octets(values), self.name)
        octets = np.zeros(self.size, np.uint8)
        for other in around:
            start, stop = (
                max(other.address, self.address),
                min(other.address + other.data.size, self.address + self.size),
            )
            if start < stop:
                octets[start - self.address : stop - self.address] = other.data[start - other.address :][: stop - start]
        stored = dtypes.decode(octets, self.dtype)
        self.strided(stored)[...] = values.reshape(self.shape)
        return Region(self.address, np.frombuffer(dtypes.encode(stored), np.uint8), self.name)

    def _as_cells(self, stored: Array) -> Array:
        return self.strided(stored) if self.strides is None else self.strided(stored).copy()

    def strided(self, stored: Array) -> Array:
        """Gives a view of the cells in a flat array that has an entry for each element."""
        if self.strides is None:
            return stored[: math.prod(self.shape)].reshape(self.shape)
        steps = [stride * stored.itemsize for stride in self.strides]
        return np.ndarray(self.shape, stored.dtype, stored, strides=steps)

    @cached_property
    def _cell_of_element(self) -> Array:
        cells = np.full(span_of(self.shape, self.strides), -1)
        self.strided(cells)[...] = np.arange(math.prod(self.shape)).reshape(self.shape)
        return cells


def tensor_cells(run: Run) -> dict[str, TensorCells]:
    assert run.recording
    return {
        name: TensorCells(name, at.address, values.dtype, values.shape, at.strides)
        for name, at in run.recording.tensors.items()
        if (values := run.at_launch[name].values).size
    }


def dispatch_of(run: Run) -> Dispatch:
    """Rebuilds a recorded launch for the simulator. Raises InputError for PTX that is malformed."""
    assert run.recording and run.launch
    recording = run.recording
    regions = [Region(each.address, each.contents, each.variable) for each in recording.memory]
    for tensor in sorted(tensor_cells(run).values(), key=lambda tensor: tensor.strides is not None):
        regions.append(tensor.region(run.at_launch[tensor.name].values, regions))
    return Dispatch(
        front_ends.lower(recording.ptx, recording.entry),
        run.launch.grid,
        run.launch.block,
        [argument.tobytes() for argument in recording.arguments],
        regions,
        recording.dynamic_shared,
        recording.cluster,
    )


def memory_worth_keeping(run: Run, trace: Trace | None) -> list[MemoryRange]:
    """Cuts large memory beside the tensors down to the variables, and the pages that the trace reached there."""
    assert run.recording
    memory = run.recording.memory
    if sum(each.contents.size for each in memory) <= _ALWAYS_KEPT_BYTES:
        return memory
    kept = [each for each in memory if each.variable]
    if trace is None:
        return kept
    reached = np.zeros(trace.memory.size, bool)
    for access in (*trace.reads.values(), *trace.writes.values()):
        if access.locations.min() < trace.memory.shared_base:
            reached[access.byte_locations()] = True
    for tensor in tensor_cells(run).values():
        if tensor.strides is not None:  # Its cells are in the run's readings, and only its gaps need keeping.
            start, width = trace.memory.location(tensor.address), tensor.dtype.itemsize
            if dtypes.bit_width(tensor.dtype) >= 8:
                tensor.strided(reached[start : start + tensor.size].view(f"V{width}"))[...] = np.zeros((), f"V{width}")
    for each in memory:
        if not each.variable:
            kept += _pages(each, reached[trace.memory.location(each.address) :][: each.contents.size])
    return kept


def _pages(memory: MemoryRange, reached: Mask) -> Iterator[MemoryRange]:
    """Yields each run of pages that has a reached byte."""
    pages = np.logical_or.reduceat(reached, np.arange(0, reached.size, _PAGE))
    edges = np.flatnonzero(np.diff(pages, prepend=False, append=False)) * _PAGE
    for start, stop in edges.reshape(-1, 2).tolist():
        yield replace(memory, address=memory.address + start, contents=memory.contents[start:stop].copy())
