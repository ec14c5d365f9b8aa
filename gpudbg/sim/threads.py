"""The threads that run together, and sets of them."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from gpudbg import geometry
from gpudbg.dtypes import Array, Mask
from gpudbg.geometry import Dim3
from gpudbg.sim.program import Dispatch


class ThreadSet:
    """Some of a team's threads. `Team.subset` gives one object for equal sets, so `is` compares them."""

    def __init__(self, flags: bytes) -> None:
        self.flags = flags
        """A byte for each thread, which Python indexes faster than an array."""
        self.mask: Mask = np.frombuffer(flags, bool)
        self.count = flags.count(1)
        self.is_all = self.count == len(flags)

    @cached_property
    def index(self) -> Array:
        return np.flatnonzero(self.mask)

    def row(self, thread: int) -> int:
        """The thread's place in `index`."""
        return thread if self.is_all else self.flags.count(1, 0, thread)


class Team:
    """Blocks that run side by side, as one row of threads. Each block is padded to whole warps.

    A block brings the rest of its cluster with it, and the blocks of a cluster are neighbours, in order of rank.
    """

    def __init__(self, dispatch: Dispatch, blocks: Sequence[Dim3], copies: int = 1) -> None:
        self.dispatch = dispatch
        self.warp_size = dispatch.program.warp_size
        self.cluster = dispatch.cluster or dispatch.program.cluster or (1, 1, 1)
        self.ranks = geometry.volume(self.cluster)
        self.blocks = list(dict.fromkeys(itertools.chain.from_iterable(map(self._cluster_of, blocks)))) * copies
        self.copies = copies
        """How many times all the blocks are there, each time with a global memory of their own."""
        threads = geometry.volume(dispatch.block)
        self.stride = geometry.round_up(threads, self.warp_size)
        """From a block's first thread to the next block's."""
        self.size = self.stride * len(self.blocks)
        self.block_of, self.in_block = np.divmod(np.arange(self.size), self.stride)
        self.sets: dict[bytes, ThreadSet] = {}
        self.everyone = self.subset(self.in_block < threads)
        self.nobody = self.subset(np.zeros(self.size, bool))

    def subset(self, mask: Mask) -> ThreadSet:
        flags = mask.tobytes()
        found = self.sets.get(flags)
        if found is None:
            found = self.sets[flags] = ThreadSet(flags)
        return found

    def place(self, thread: int) -> tuple[Dim3, Dim3]:
        """The thread's `blockIdx` and `threadIdx`."""
        return self.blocks[thread // self.stride], geometry.unflatten(thread % self.stride, self.dispatch.block)

    def lanes(self, mask: Mask) -> Array:
        """For each thread, the lanes of its warp that are in `mask`, as bits."""
        packed = np.packbits(mask, bitorder="little").view(f"u{self.warp_size // 8}")
        return np.repeat(packed, self.warp_size)

    def builtin(self, name: str, axis: int) -> Array | int:
        """The value of a `Builtin` that depends on the launch's geometry alone."""
        dispatch, cluster = self.dispatch, self.cluster[axis]
        block = np.array(self.blocks)[self.block_of, axis]
        values: dict[str, Array | int] = {
            "thread": np.unravel_index(self.in_block % geometry.volume(dispatch.block), dispatch.block, "F")[axis],
            "block": block,
            "block_size": dispatch.block[axis],
            "grid_size": dispatch.grid[axis],
            "lane": self.in_block % self.warp_size,
            "warp": self.in_block // self.warp_size,
            "dynamic_shared": dispatch.dynamic_shared,
            "cluster": block // cluster,
            "cluster_count": dispatch.grid[axis] // cluster,
            "cluster_size": cluster,
            "block_in_cluster": block % cluster,
            "rank": self.block_of % self.ranks,
            "ranks": self.ranks,
        }
        return values[name]

    def _cluster_of(self, block: Dim3) -> list[Dim3]:
        x, y, z = (index - index % size for index, size in zip(block, self.cluster, strict=True))
        offsets = (geometry.unflatten(rank, self.cluster) for rank in range(self.ranks))
        return [(x + dx, y + dy, z + dz) for dx, dy, dz in offsets]
