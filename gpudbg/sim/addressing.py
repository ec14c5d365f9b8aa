"""Turns the addresses that an operation computes into locations."""

from __future__ import annotations

import numpy as np

from gpudbg.dtypes import Array
from gpudbg.sim import operations as ops
from gpudbg.sim.machine import ARRAY_OVERHEAD, Machine
from gpudbg.sim.memory import NOWHERE, SINK, Segment
from gpudbg.sim.threads import ThreadSet
from gpudbg.sim.trace import Access, Stray

_MOST_PATTERNS = 17
"""An operation that reaches so many different sets of addresses is not going round the stages of a pipeline."""


class Addressing:
    """Turns the addresses of one operation into locations."""

    def __init__(self, machine: Machine, space: ops.AddressSpace, *, writes: bool) -> None:
        self.machine = machine
        self.space = space
        self.writes = writes
        self.segment: Segment | None = None
        """Where the last access lay, and so most likely the next."""

    def locate(self, addresses: Array, threads: Array, size: int) -> Array:
        """`addresses` is `uint64` of shape (rows, pieces), with a row for each of `threads`."""
        segment = self.segment or self.machine.memory.segment(self.space, int(addresses[0, 0]))
        if segment is None and self.machine.forgives:
            segment = Segment(0, 0, np.zeros(self.machine.team.size, np.int64))
        if segment is not None:
            offsets = addresses - np.uint64(segment.start) if segment.start else addresses
            # One reduction serves both tests, as the bits of all offsets together are at least the largest of them.
            bits = int(np.bitwise_or.reduce(offsets, axis=None))
            limit = segment.size - size
            if not (bits | segment.start) % size and (bits <= limit or int(offsets.max()) <= limit):
                self.segment = segment
                return offsets.view(np.int64) + segment.base[threads][:, None]
            if self.machine.forgives:
                return self._locate_most(segment, addresses, threads, size)
        self.segment = None
        return self._locate_each(addresses, threads, size)

    def _locate_most(self, segment: Segment, addresses: Array, threads: Array, size: int) -> Array:
        """Among many variants of a kernel, nearly every access has a few that go elsewhere or are misaligned."""
        addresses = addresses & ~np.uint64(size - 1)
        offsets = addresses - np.uint64(segment.start)
        locations: Array = offsets.view(np.int64) + segment.base[threads][:, None]
        rows, pieces = np.nonzero(offsets > segment.size - size) if segment.size >= size else np.indices(offsets.shape)
        if rows.size:
            elsewhere, stray = self.machine.memory.locate(self.space, addresses[rows, pieces], threads[rows], size)
            locations[rows, pieces] = np.where(stray, SINK if self.writes else NOWHERE, elsewhere)
        self.segment = segment if 2 * rows.size < offsets.size else None
        return locations

    def _locate_each(self, addresses: Array, threads: Array, size: int) -> Array:
        machine, owners = self.machine, np.broadcast_to(threads[:, None], addresses.shape)
        verb = "write" if self.writes else "read"
        if (odd := addresses % np.uint64(size) != 0).any():
            message = f"a misaligned {verb} of {size} bytes at {int(addresses[odd][0]):#x}"
            raise ops.Halted("fault", message, int(owners[odd][0]))
        locations, stray = machine.memory.locate(self.space, addresses, owners, size)
        if stray.any():
            if not machine.history:
                space = "" if self.space == "generic" else f"{self.space} "
                message = f"a {verb} of {size} bytes at {int(addresses[stray][0]):#x}, outside all {space}memory"
                raise ops.Halted("fault", message, int(owners[stray][0]))
            machine.trace.strays.append(Stray(len(machine.trace), owners[stray], addresses[stray], self.writes))
            locations[stray] = SINK if self.writes else NOWHERE
        return locations


class OperandMemory:
    """The memory behind the address operands of a load, a store or an atomic."""

    def __init__(self, machine: Machine, operation: ops.MemoryOperation, size: int, *, writes: bool) -> None:
        self.machine = machine
        self.operation = operation
        self.size = operation.spread.size if operation.spread else size
        self.cells = machine.memory.bytes.view(f"u{self.size}" if self.size <= 8 else f"V{self.size}")
        self.shift = np.array(self.size.bit_length() - 1)
        self.addressing = Addressing(machine, operation.space, writes=writes)
        self.offset = typed_offset(machine, operation.address[0], operation.offset)
        self.seen: dict[tuple[object, ...], tuple[Array, Access]] = {}
        self.misses = 0 if machine.history else _MOST_PATTERNS

    def reach(self, active: ThreadSet) -> tuple[Array, Access]:
        """The places in `cells` that the active threads reach, and the access as a history keeps it.

        A loop goes to the same shared addresses again and again. Those steps share their arrays, which saves most of
        their time and half of their history.
        """
        machine, key = self.machine, None
        if self.misses < _MOST_PATTERNS:
            key = (active, *[machine.registers[number].tobytes() for number in self.operation.address])
            if found := self.seen.get(key):
                return found
        strays, locations = len(machine.trace.strays), self._locate(active)
        found = locations >> self.shift, Access(active.index, compact(machine, locations), self.size)
        self.misses += 1
        if key and len(machine.trace.strays) == strays:
            self.seen[key] = found
            machine.history_bytes += 2 * locations.nbytes
        return found

    def _locate(self, active: ThreadSet) -> Array:
        operation, registers = self.operation, self.machine.registers
        if operation.spread:
            addresses = operation.spread.addresses(*(registers[number] for number in operation.address))
            addresses = addresses + np.uint64(operation.offset % 2**64) if operation.offset else addresses
        else:
            base = registers[operation.address[0]]
            addresses = (base + self.offset if operation.offset else base).astype(np.uint64, copy=False)[:, None]
        addresses = addresses if active.is_all else addresses[active.index]
        if operation.spread and operation.spread.require and not self.addressing.machine.forgives:
            operation.spread.require(addresses)
        return self.addressing.locate(addresses, active.index, self.size)


def typed_offset(machine: Machine, register: int, offset: int) -> Array:
    """In the address register's own type, so that the sum wraps as it does on the hardware."""
    return np.array(offset % 2**64, np.uint64).astype(machine.registers[register].dtype)


def compact(machine: Machine, locations: Array) -> Array:
    """The locations as a history keeps them, which is charged for them."""
    if not machine.history:
        return locations
    kept = locations.astype(np.int32) if machine.memory.size < 2**31 else locations
    machine.history_bytes += kept.nbytes + ARRAY_OVERHEAD
    return kept
