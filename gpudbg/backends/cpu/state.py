"""The runtime's own data, as runtime/runtime.h lays it out."""

from __future__ import annotations

import struct
from dataclasses import dataclass
from enum import IntEnum
from typing import ClassVar

from gpudbg.geometry import Dim3, unflatten

MAX_WATCHED = 1 << 20


class Event(IntEnum):
    ARM = 1
    DISARM = 2
    NEW_KERNEL = 3
    EXIT = 4
    EXCEPTION = 5
    HANG = 6
    API_ERROR = 7
    CRASH = 8
    UNSUPPORTED = 9


class Kind(IntEnum):
    DEVICE = 0
    HOST_VISIBLE = 1
    SHARED = 2
    FREED = 3


@dataclass(frozen=True)
class Region:
    LAYOUT: ClassVar = struct.Struct("=3Q8x")
    REACH: ClassVar = 1 << 27
    """An address this near has strayed from the region: no other is as close."""

    start: int
    size: int
    kind: int


@dataclass(frozen=True)
class State:
    LAYOUT: ClassVar = struct.Struct("=24x4Q6I5Q")
    REQUESTS: ClassVar = struct.Struct("=3Q")
    """What the debugger writes, at the start: following, armed and watched_count."""

    event: int
    running: bool
    flat_block: int
    thread: int
    grid_size: Dim3
    block_size: Dim3
    wave_size: int
    stacks: range
    region_count: int
    region_changes: int

    @classmethod
    def parse(cls, raw: bytes) -> State:
        event, running, block, thread, *sizes, wave_size, stacks, stacks_size, count, changes = cls.LAYOUT.unpack(raw)
        grid_size, block_size = (sizes[0], sizes[1], sizes[2]), (sizes[3], sizes[4], sizes[5])
        stack_range = range(stacks, stacks + stacks_size)
        return cls(event, bool(running), block, thread, grid_size, block_size, wave_size, stack_range, count, changes)

    @property
    def block(self) -> Dim3:
        return unflatten(self.flat_block, self.grid_size)
