"""Replays a trace with a tag on every byte, for all threads at once. Copies carry their bytes' tags along.

A subclass of `ShadowReplay` says what a tag is, and what tag a computed value gets. `Taint` is the plainest:

>>> taint = Taint(trace)
>>> taint.mark(Datum(LAUNCH, 0, MEMORY, location, 2))
>>> taint.run()
>>> [trace.operation(step).text for step in taint.reached][:3]
['ld.global.v4.u32', 'mov.b32', 'mov.b32']
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from gpudbg.dtypes import Array, Mask
from gpudbg.sim import operations as ops
from gpudbg.sim.actions import shuffle_sources
from gpudbg.sim.memory import SINK
from gpudbg.sim.origins import BYTEWISE, MEMORY, Datum
from gpudbg.sim.trace import Trace

Tags = Array | None
"""A register's tags, of shape (threads, bytes). Zero is no tag, and None stands for all zeros."""


class ShadowReplay:
    def __init__(self, trace: Trace, dtype: DTypeLike) -> None:
        self.trace = trace
        self.memory = np.zeros(trace.memory.size, dtype)
        """By location. The system gives it pages only where it is written."""
        self.registers: dict[int, Array] = {}
        self._blank = {size: np.zeros((trace.team.size, size), dtype) for size in (1, 2, 4, 8)}

    def computed(self, step: int, operation: ops.Operation) -> Sequence[Tags]:
        """The tags of the outputs of a `Compute`, a `Collective` or a `MatrixProduct`. By default there are none."""
        return [None] * len(operation.outputs)

    def updated(self, step: int, operation: ops.Atomic) -> Sequence[Tags]:
        """The tags of an atomic's old and new value. It also sets those of memory, by default to none."""
        self.memory[self.trace.writes[step].byte_locations()] = 0
        return None, None

    def loaded(self, step: int, locations: Array) -> Array:
        """The tags that a load or a copy finds at these bytes."""
        return self.memory.take(locations)

    def stored(self, step: int, locations: Array, tags: Array) -> None:
        self.memory[locations] = tags

    def tags(self, register: int) -> Array:
        found = self.registers.get(register)
        return self._blank[self.trace.program.sizes[register] or 1] if found is None else found

    def run(self, start: int = 0, stop: int | None = None) -> None:
        for step in range(start, len(self.trace) if stop is None else stop):
            if self.trace.active[step].count:
                self.replay(step, self.trace.operation(step))

    def replay(self, step: int, operation: ops.Operation) -> None:
        active = self.trace.active[step]
        for register, tags in zip(operation.outputs, self.outputs(step, operation), strict=True):
            if not active.is_all and (tags is not None or register in self.registers):
                tags = np.where(
                    active.mask[:, None], self.memory.dtype.type() if tags is None else tags, self.tags(register)
                )
            if tags is None or not tags.any():
                self.registers.pop(register, None)
            else:
                self.registers[register] = tags

    def outputs(self, step: int, operation: ops.Operation) -> Sequence[Tags]:
        """The tags that the step gives its outputs. Those that it gives memory, it sets."""
        trace = self.trace
        if isinstance(operation, ops.Compute | ops.Collective | ops.MatrixProduct):
            return self.computed(step, operation)
        if isinstance(operation, ops.Atomic):
            return self.updated(step, operation)
        if isinstance(operation, ops.Load):
            return self._load(step, operation)
        if step in trace.writes:
            self._write(step, operation)
        elif not self.registers.keys().isdisjoint(operation.inputs):
            inputs = [self.tags(register) for register in operation.inputs]
            if isinstance(operation, ops.Move):
                row = np.concatenate([*inputs, self._blank[1]], axis=1)
                return [row[:, [-1 if byte is None else byte for byte in route]] for route in operation.route]
            if isinstance(operation, ops.Select):
                return [np.where(trace.register(operation.inputs[2], step)[:, None], inputs[0], inputs[1])]
            if isinstance(operation, ops.Shuffle):
                operands = [trace.register(register, step) for register in operation.inputs[1:]]
                return [inputs[0][shuffle_sources(operation, trace.team, operands)]]
        return [None] * len(operation.outputs)

    def through_product(self, step: int, operation: ops.MatrixProduct) -> Sequence[Tags]:
        """For tags that are sets of bits: gives each element of the result the bits of all that it is made from."""
        groups, d, union = self.trace.team.size // operation.group, operation.d, np.bitwise_or.reduce

        def elements(fragment: ops.Fragment) -> Array:
            tags = np.concatenate([self.tags(register) for register in fragment.registers], axis=1)
            whole: Array = union(tags.reshape(-1, fragment.dtype.itemsize).T.copy())
            return whole.reshape(groups, -1).take(fragment.index, axis=1)

        added = elements(operation.c)
        if operation.accumulate is not None:
            added[~self.trace.register(operation.accumulate, step)[:: operation.group]] = 0
        rows, columns = union(elements(operation.a), 3, keepdims=True), union(elements(operation.b), 2, keepdims=True)
        ordered = (added | rows | columns).reshape(groups, -1)[:, np.argsort(d.index, axis=None)]
        tags = ordered.repeat(d.dtype.itemsize).reshape(self.trace.team.size, len(d.registers), -1)
        return [tags[:, d.registers.index(register)] for register in operation.outputs]

    def _load(self, step: int, operation: ops.Load) -> Sequence[Tags]:
        access = self.trace.reads[step]
        found = self.loaded(step, access.byte_locations())
        if not found.any():
            return [None] * len(operation.outputs)
        tags = np.zeros((self.trace.team.size, found.shape[1]), found.dtype)
        tags[access.threads] = found
        return np.split(tags, len(operation.outputs), axis=1)

    def _write(self, step: int, operation: ops.Operation) -> None:
        access = self.trace.writes[step]
        if isinstance(operation, ops.Store):
            tags = np.concatenate([self.tags(register) for register in operation.data], axis=1)[access.threads]
        else:
            tags = self.loaded(step, self.trace.reads[step].byte_locations())
        self.stored(step, access.byte_locations(), tags)


class Taint(ShadowReplay):
    """Marks all that is made from the marked bytes. Addresses and conditions pass no mark on."""

    def __init__(self, trace: Trace) -> None:
        super().__init__(trace, bool)
        self.reached: dict[int, Mask] = {}
        """For each step that made or moved something marked: the threads in which it did."""
        self.steered: dict[int, Mask] = {}
        """For each step whose address, guard or choice was marked: the threads in which it was."""
        self.written: dict[int, int] = {}
        """For each step that wrote something marked to memory: the first such location."""

    def mark(self, datum: Datum) -> None:
        part = slice(datum.offset, datum.offset + datum.size)
        if datum.register == MEMORY:
            self.memory[part] = True
        else:
            tags = self.registers[datum.register] = self.tags(datum.register).copy()
            tags[datum.thread, part] = True

    def run(self, start: int = 0, stop: int | None = None) -> None:
        trace, marked = self.trace, self.registers.keys()
        registers = [{*op.inputs, *op.outputs, op.guard} for op in trace.program.operations]
        for step in range(start, len(trace) if stop is None else stop):
            if step in trace.reads or step in trace.writes or not marked.isdisjoint(registers[trace.numbers[step]]):
                operation = trace.operation(step)
                self._note_steering(step, operation)
                if trace.active[step].count:
                    self.replay(step, operation)

    def outputs(self, step: int, operation: ops.Operation) -> Sequence[Tags]:
        outputs = super().outputs(step, operation)
        for tags in outputs:
            if tags is not None:
                self._note(self.reached, step, tags.any(axis=1) & self.trace.active[step].mask)
        return outputs

    def stored(self, step: int, locations: Array, tags: Array) -> None:
        self.memory[locations] = tags
        self.memory[:SINK] = False
        if tags.any():
            threads = np.zeros(self.trace.team.size, bool)
            threads[self.trace.writes[step].threads[tags.any(axis=1)]] = True
            self._note(self.reached, step, threads)
            self.written[step] = int(locations[tags][0])

    def computed(self, step: int, operation: ops.Operation) -> Sequence[Tags]:
        if self.registers.keys().isdisjoint(operation.inputs):
            return [None] * len(operation.outputs)
        if isinstance(operation, ops.MatrixProduct):
            return self.through_product(step, operation)
        if isinstance(operation, ops.Compute) and operation.meaning in BYTEWISE:
            return [np.logical_or.reduce([self.tags(register) for register in operation.inputs])]
        threads = self._marked(operation.inputs)
        if isinstance(operation, ops.Collective):
            width = self.trace.team.stride if operation.whole_block else self.trace.team.warp_size
            threads = np.repeat((threads & self.trace.active[step].mask).reshape(-1, width).any(axis=1), width)
        return [np.broadcast_to(threads[:, None], self.tags(operation.outputs[0]).shape)]

    def updated(self, step: int, operation: ops.Atomic) -> Sequence[Tags]:
        access = self.trace.writes[step]
        locations = access.byte_locations()
        old, new = np.zeros((2, self.trace.team.size, access.size), bool)
        old[access.threads] = self.memory[locations]
        if operation.meaning == "swap" and len(operation.data) == 1:
            self.memory[locations] = False
        self.memory[locations[self._marked(operation.data)[access.threads]]] = True
        new[access.threads] = self.memory[locations]
        return old, new

    def _marked(self, registers: Sequence[int]) -> Mask:
        threads = np.zeros(self.trace.team.size, bool)
        for register in registers:
            if register in self.registers:
                threads |= self.registers[register].any(axis=1)
        return threads

    def _note_steering(self, step: int, operation: ops.Operation) -> None:
        steering = [*steering_inputs(operation), *([] if operation.guard is None else [operation.guard])]
        if not self.registers.keys().isdisjoint(steering):
            present = self.trace.reached.get(step, self.trace.active[step])
            self._note(self.steered, step, self._marked(steering) & present.mask)

    @staticmethod
    def _note(log: dict[int, Mask], step: int, threads: Mask) -> None:
        if threads.any():
            log[step] = log[step] | threads if step in log else threads


def steering_inputs(operation: ops.Operation) -> tuple[int, ...]:
    """The inputs that choose which data an operation moves, and are not moved themselves."""
    if isinstance(operation, ops.MemoryOperation):
        return operation.address
    skipped = {ops.Copy: 0, ops.Shuffle: 1, ops.Select: 2}.get(type(operation))
    return () if skipped is None else operation.inputs[skipped:]
