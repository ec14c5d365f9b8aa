"""All the memory of a team in one array of bytes. An index into it is a *location*, whatever the address space."""

from __future__ import annotations

import bisect
from dataclasses import dataclass
from typing import Literal

import numpy as np

from gpudbg.dtypes import Array, Mask
from gpudbg.geometry import round_up
from gpudbg.sim.operations import AddressSpace
from gpudbg.sim.program import LOCAL_WINDOW, RANK_SHIFT, SHARED_WINDOW, Dispatch, Region, Symbol
from gpudbg.sim.threads import Team

ALIGNMENT = 1024
"""A location and its address are equal modulo this, which is more than any access or swizzle needs."""
NOWHERE, SINK = 0, ALIGNMENT
"""The locations that stand for a read and a write outside all memory. `NOWHERE` holds zeros."""
FIRST_SHARED = 1024
"""Where the hardware puts a block's first shared variable."""
FIRST_SYMBOL = 0x7000_0000


@dataclass(frozen=True)
class Area:
    """A tensor, a variable or other memory. In shared and local memory, each block or thread has a copy of it."""

    name: str | None
    space: Literal["global", "constant", "argument", "shared", "local"]
    address: int
    size: int
    location: int
    """Of the first copy."""


@dataclass(frozen=True, eq=False)
class Segment:
    """Addresses that map to consecutive locations."""

    start: int
    size: int
    base: Array
    """For each thread, the location of `start`."""


class Memory:
    def __init__(self, dispatch: Dispatch, team: Team) -> None:
        self.team = team
        self.addresses: dict[str, int] = {}
        """Each symbol's, in its own space."""
        symbols = list(dispatch.program.symbols.values())
        self.shared_size = self._lay_out([s for s in symbols if s.space == "shared"], FIRST_SHARED)
        self.local_size = self._lay_out([s for s in symbols if s.space == "local"], 16)
        self.shared_stride, self.local_stride = round_up(self.shared_size, ALIGNMENT), round_up(self.local_size, 32)
        self._regions = [*dispatch.regions, *self._static_data(symbols)]
        self._spans, self.global_size = _merged(self._regions)
        self.shared_base = self.global_size * team.copies
        self.local_base = self.shared_base + self.shared_stride * len(team.blocks)
        self.size = round_up(self.local_base + self.local_stride * team.size, ALIGNMENT)
        self.areas = self._areas(symbols)
        self.bytes = self.at_launch()
        self.use(team)

    def at_launch(self) -> Array:
        """A new copy of all memory, as it was before the first step."""
        content = np.zeros(self.size, np.uint8)
        for region in self._regions:
            start = self.location(region.address)
            content[start : start + region.data.size] = region.data
        content[self.global_size : self.shared_base].reshape(-1, self.global_size)[:] = content[: self.global_size]
        return content

    def use(self, team: Team) -> None:
        """Gives shared and local memory to a team that is no larger than the first."""
        self.team = team
        self.bytes[self.shared_base :] = 0
        copy = np.arange(team.size) // (team.size // team.copies) * self.global_size
        spans = [Segment(start, size, location + copy) for start, size, location in self._spans]
        first = team.block_of - team.block_of % team.ranks
        shared = [
            Segment(rank << RANK_SHIFT, self.shared_size, self.shared_base + (first + rank) * self.shared_stride)
            for rank in range(team.ranks)
        ]
        local = Segment(0, self.local_size, self.local_base + np.arange(team.size) * self.local_stride)
        windows = [Segment(SHARED_WINDOW + part.start, part.size, part.base) for part in shared]
        windows.append(Segment(LOCAL_WINDOW, local.size, local.base))
        self._segments = {"global": spans, "shared": shared, "local": [local], "generic": spans + windows}
        self._starts = {space: [part.start for part in parts] for space, parts in self._segments.items()}

    def segment(self, space: AddressSpace, address: int) -> Segment | None:
        """The last segment that starts at or before the address."""
        number = bisect.bisect_right(self._starts[space], address)
        return self._segments[space][number - 1] if number else None

    def locate(self, space: AddressSpace, addresses: Array, threads: Array, size: int) -> tuple[Array, Mask]:
        """The location of each thread's access of `size` bytes, and which of them lie outside all memory."""
        locations = np.full(addresses.shape, NOWHERE)
        threads = np.broadcast_to(threads, addresses.shape)
        numbers = np.searchsorted(np.array(self._starts[space], np.uint64), addresses, "right") - 1
        for number in range(max(numbers.min(), 0), numbers.max() + 1):
            part = self._segments[space][number]
            if part.size >= size:
                offsets = addresses - np.uint64(part.start)
                inside = offsets <= part.size - size
                locations[inside] = offsets[inside].view(np.int64) + part.base[threads[inside]]
        return locations, locations == NOWHERE

    def location(self, address: int) -> int:
        """Of a global address inside a region."""
        start, _, location = self._spans[bisect.bisect_right(self._spans, address, key=lambda span: span[0]) - 1]
        return location + address - start

    def read(self, address: int, size: int) -> Array:
        """A view of global memory inside a region, as it is now."""
        start = self.location(address)
        return self.bytes[start : start + size]

    def area_at(self, location: int) -> tuple[Area, int] | None:
        """The area that holds a location, with the offset in it. A named area goes before its allocation."""
        if location >= self.local_base:
            location = self.local_base + (location - self.local_base) % self.local_stride
        elif location >= self.shared_base:
            location = self.shared_base + (location - self.shared_base) % self.shared_stride
        inside = (area for area in self.areas if 0 <= location - area.location < area.size)
        return next(((area, location - area.location) for area in inside), None)

    def _lay_out(self, symbols: list[Symbol], start: int) -> int:
        """Gives addresses to the variables of one space, and returns its size. All dynamic arrays are one."""
        for symbol in symbols:
            if symbol.size is not None:
                self.addresses[symbol.name] = start = round_up(start, symbol.align)
                start += symbol.size
        if dynamic := [symbol for symbol in symbols if symbol.size is None]:
            start = round_up(start, max(16, *(symbol.align for symbol in dynamic)))
            self.addresses |= dict.fromkeys((symbol.name for symbol in dynamic), start)
            start += self.team.dispatch.dynamic_shared
        return start

    def _static_data(self, symbols: list[Symbol]) -> list[Region]:
        """Places the arguments, and the variables in global and constant memory that no region gives."""
        dispatch = self.team.dispatch
        given = {region.name: region for region in dispatch.regions}
        arguments = dict(zip((s.name for s in symbols if s.space == "argument"), dispatch.arguments, strict=True))
        placed, address = [], FIRST_SYMBOL
        for symbol in symbols:
            if symbol.space == "global" and symbol.name in given:
                self.addresses[symbol.name] = given[symbol.name].address
            elif symbol.space not in ("shared", "local"):
                self.addresses[symbol.name] = address
                address += round_up(symbol.size or 0, ALIGNMENT) + ALIGNMENT
                placed.append(symbol)
        regions = []
        for symbol in placed:
            data = np.zeros(symbol.size or 0, np.uint8)
            initial = arguments.get(symbol.name, given[symbol.name].data if symbol.name in given else symbol.initial)
            known = np.frombuffer(initial, np.uint8)[: data.size]
            data[: known.size] = known
            for offset, (name, plus) in symbol.pointers.items():
                if name in self.addresses:
                    data[offset : offset + 8] = np.array([self.addresses[name] + plus], np.uint64).view(np.uint8)
            regions.append(Region(self.addresses[symbol.name], data, symbol.name))
        return regions

    def _areas(self, symbols: list[Symbol]) -> list[Area]:
        areas = []
        for symbol in symbols:
            address = self.addresses[symbol.name]
            base = {"shared": self.shared_base, "local": self.local_base}.get(symbol.space)
            location = self.location(address) if base is None else base + address
            size = self.team.dispatch.dynamic_shared if symbol.size is None else symbol.size
            areas.append(Area(symbol.label, symbol.space, address, size, location))
        regions = sorted(self.team.dispatch.regions, key=lambda region: (region.name is None, region.data.size))
        areas += [
            Area(region.name, "global", region.address, region.data.size, self.location(region.address))
            for region in regions
            if region.name not in self.addresses
        ]
        return areas


def _merged(regions: list[Region]) -> tuple[list[tuple[int, int, int]], int]:
    """The start, size and location of each run of regions that touch, and the first location after them all."""
    runs: list[list[int]] = []
    for region in sorted(regions, key=lambda region: region.address):
        end = region.address + region.data.size
        if runs and region.address <= runs[-1][1]:
            runs[-1][1] = max(runs[-1][1], end)
        else:
            runs.append([region.address, end])
    spans, location = [], SINK + ALIGNMENT
    for start, end in runs:
        location += start % ALIGNMENT
        spans.append((start, end - start, location))
        location = round_up(location + end - start, ALIGNMENT)
    return spans, location
