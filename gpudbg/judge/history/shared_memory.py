"""A block's shared arrays at any moment: each cell's value, its writer, and the input that it is a copy of."""

from __future__ import annotations

import bisect
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from gpudbg.dtypes import Array, DType, Mask
from gpudbg.judge.history.copy_steps import copy_steps
from gpudbg.judge.history.history import TraceHistory
from gpudbg.judge.pipeline.dataflow import Dataflow
from gpudbg.judge.pipeline.holdings import Transfer, shared_transfers
from gpudbg.sim.memory import Area
from gpudbg.sim.trace import LAUNCH

_MAPS_KEPT = 8


@dataclass(frozen=True)
class SharedArray:
    """One block's copy. The arrays have an entry for each cell."""

    area: Area
    location: int
    values: Array
    steps: Array
    """Of the write that left the cell's first byte, or `LAUNCH`."""
    threads: Array

    @property
    def written(self) -> Mask:
        return np.asarray(self.steps != LAUNCH)


class SharedMemory:
    """Reads back from a moment only until every written cell is known, so a late one costs what an early one does.

    >>> array = SharedMemory(history).after(step, area, block=0)
    >>> array.values[512], array.threads[512]
    (5.0, 64)
    """

    def __init__(self, history: TraceHistory) -> None:
        self._history, trace = history, history.trace
        self._memory = memory = trace.memory
        self._first_written = np.full(memory.local_base - memory.shared_base, len(trace), np.int32)
        self.writes: dict[Area, list[int]] = {}
        """The steps that write each array."""
        self._transfers = lru_cache(_MAPS_KEPT)(self._find_transfers)
        areas: dict[tuple[int, bytes], Area | None] = {}
        for step, access in trace.writes.items():
            # A loop writes the same places again and again.
            if (places := (access.size, access.locations.tobytes())) not in areas:
                areas[places] = self._note_first_write(step)
            if area := areas[places]:
                self.writes.setdefault(area, []).append(step)

    def _note_first_write(self, step: int) -> Area | None:
        """Gives the shared array that the step writes, if any."""
        access, memory = self._history.trace.writes[step], self._memory
        found = memory.area_at(int(access.locations.max()))
        if found is None or found[0].space != "shared":
            return None
        offsets = access.byte_locations().astype(np.int64) - memory.shared_base
        offsets = offsets[offsets >= 0]
        self._first_written[offsets] = self._first_written[offsets].clip(max=step)
        return found[0]

    def after(self, step: int, area: Area, block: int, dtype: DType | None = None) -> SharedArray:
        """With no `dtype`, cells have the type of what was last stored."""
        trace, start = self._history.trace, area.location + block * self._memory.shared_stride
        steps = self.writes[area][: bisect.bisect(self.writes[area], step)]
        dtype = self._type_stored((steps or self.writes[area])[-1]) if dtype is None else dtype
        size = area.size - area.size % dtype.itemsize
        octets, writers, threads = np.zeros(size, np.uint8), np.full(size, LAUNCH), np.zeros(size, np.int64)
        wanted = self._first_written[start - self._memory.shared_base :][:size] <= step
        for write in reversed(steps):
            if not wanted.any():
                break
            access = trace.writes[write]
            assert access.data is not None
            offsets = access.byte_locations().astype(np.int64) - start
            rows, columns = np.nonzero((offsets >= 0) & (offsets < size) & wanted.take(offsets, mode="clip"))
            at = offsets[rows, columns]
            octets[at], writers[at], threads[at] = access.data[rows, columns], write, access.threads[rows]
            wanted[at] = False
        return SharedArray(area, start, octets.view(dtype), writers[:: dtype.itemsize], threads[:: dtype.itemsize])

    def elements(self, array: SharedArray) -> Array:
        """For each cell, its row-major index in the tensor that it was copied from, or -1."""
        history, width = self._history, array.values.dtype.itemsize
        origins = np.zeros(array.values.size, np.int64)
        steps = tuple(np.unique(array.steps[array.written]).tolist())
        for step in steps:
            if (transfer := self._transfers(steps).get(step)) and transfer.targets is not None:
                cells, bytes_in = np.divmod(transfer.targets.astype(np.int64) - array.location, width)
                own = (
                    (cells >= 0)
                    & (cells < origins.size)
                    & (bytes_in == 0)
                    & (array.steps.take(cells, mode="clip") == step)
                )
                origins[cells[own]] = transfer.sources[own]
        elements = np.full(origins.size, -1)
        for tensor in history.traced.tensors.values():
            elements = np.maximum(elements, tensor.cells_at(origins + (tensor.address - history.scene.start(tensor))))
        return elements

    def _type_stored(self, step: int) -> DType:
        thread = self._history.trace.writes[step].threads.item(-1)
        return self._history.dtype(self._history.made_at(step, thread))

    @cached_property
    def _flow(self) -> Dataflow:
        return Dataflow(self._history.trace)

    def _find_transfers(self, stores: tuple[int, ...]) -> dict[int, Transfer]:
        return shared_transfers(self._flow, self._history.traced.tensors, copy_steps(self._flow, stores))
