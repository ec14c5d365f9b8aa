"""All that one cell of the output was made from."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from gpudbg.dtypes import is_float
from gpudbg.judge.blame.scene import Scene, cell_label
from gpudbg.judge.blame.steering import Steering
from gpudbg.judge.trace.memory import TensorCells
from gpudbg.sim import operations as ops
from gpudbg.sim.origins import MEMORY, Datum
from gpudbg.sim.trace import LAUNCH

MOST_DATA = 400_000
"""A slice is cut off at so many, which takes about two seconds."""


class CellSlice:
    """The data behind a cell, in two rings.

    `felt` are those that the value surely responds to. `seen` adds those that the kernel only looked at: a maximum's
    losers, what was multiplied by zero, and the data behind addresses and conditions.
    """

    def __init__(self, scene: Scene, steering: Steering, tensor: TensorCells, cell: int) -> None:
        self.scene = scene
        self.tensor = tensor
        self.cell = cell
        self.roots = scene.final(tensor, cell)
        self.user: dict[Datum, Datum | None] = dict.fromkeys(self.roots)
        """For each datum, the next on a shortest way to the cell."""
        self.sources: dict[Datum, list[Datum]] = {}
        self._steering = steering
        self._steered: set[tuple[int, int]] = set()
        faint: list[tuple[Datum, Datum]] = []
        self.felt = self._grow(list(self.roots), faint)
        self.seen = list(self.felt)
        while faint and self.is_whole:
            fresh = {source: user for source, user in faint if source not in self.user}
            self.user.update(fresh)
            faint = []
            self.seen += self._grow(list(fresh), faint)

    @property
    def is_whole(self) -> bool:
        return len(self.user) < MOST_DATA

    @property
    def label(self) -> str:
        return cell_label(self.tensor, self.cell)

    @cached_property
    def operations(self) -> set[int]:
        """The numbers of the operations that made or moved what the cell feels."""
        numbers = self.scene.trace.numbers
        return {numbers[datum.step] for datum in self.felt if datum.step != LAUNCH}

    def inputs(self, tensor: TensorCells, *, felt: bool) -> dict[int, Datum]:
        """The cells of a tensor, as it was at launch, that are in the slice."""
        leaves = [
            datum for datum in (self.felt if felt else self.seen) if datum.step == LAUNCH and datum.register == MEMORY
        ]
        spans = np.array([(leaf.offset, leaf.size) for leaf in leaves], np.int64).reshape(-1, 2)
        cells, numbers = self.scene.cells_at(tensor, spans[:, 0], spans[:, 1])
        return {cell: leaves[number] for cell, number in zip(cells.tolist(), numbers.tolist(), strict=True)}

    def path(self, datum: Datum) -> list[Datum]:
        """From the datum to the cell."""
        path = [datum]
        while (user := self.user[path[-1]]) is not None:
            path.append(user)
        return path

    def _grow(self, queue: list[Datum], faint: list[tuple[Datum, Datum]]) -> list[Datum]:
        users, trace, origins = self.user, self.scene.trace, self.scene.origins
        for datum in queue:
            if datum.step == LAUNCH or len(users) >= MOST_DATA:
                continue
            operation = trace.operation(datum.step)
            sources = self.sources[datum] = origins.sources(datum)
            unfelt = self._unfelt(operation, datum, sources)
            for source in sources:
                if source in unfelt:
                    faint.append((source, datum))
                elif source not in users:
                    users[source] = datum
                    queue.append(source)
            if self._steering.depends_on_data(trace.numbers[datum.step]):
                faint += [(source, datum) for source in self._steering_data(operation, datum)]
        return queue

    def _unfelt(self, operation: ops.Operation, datum: Datum, sources: list[Datum]) -> set[Datum]:
        origins = self.scene.origins
        if isinstance(operation, ops.MatrixProduct) and datum.size <= operation.d.dtype.itemsize:
            factors = sources[len(sources) % 2 :]
            pairs = list(zip(factors[::2], factors[1::2], strict=True))
        elif not isinstance(operation, ops.Compute):
            return set()
        elif operation.meaning in ("min", "max"):
            return {source for source in sources if origins.bits(source) != origins.bits(datum)}
        elif operation.meaning == "exp2" and not origins.bits(datum):
            return set(sources)
        elif operation.meaning in ("mul", "fma", "and") and len(sources) > 1:
            if operation.meaning == "mul" and is_float(operation.types[0]) and not origins.bits(datum):
                return set(sources)
            pairs = [(sources[0], sources[1])]
        else:
            return set()
        return {one for pair in pairs for one, other in (pair, pair[::-1]) if not origins.bits(other)}

    def _steering_data(self, operation: ops.Operation, datum: Datum) -> list[Datum]:
        """The addresses and conditions behind a datum that come from memory."""
        origins, step, thread = self.scene.origins, datum.step, datum.thread
        found = origins.address_sources(datum)
        if isinstance(operation, ops.Select):
            found.append(origins.in_register(operation.inputs[2], step, thread))
        while (step, thread) not in self._steered:
            self._steered.add((step, thread))
            if (guard := self.scene.trace.operation(step).guard) is not None:
                found.append(origins.in_register(guard, step, thread))
            step = self.scene.trace.deciding_step(step, thread) or step
        return [source for source in found if source.register in self._steering.data_registers]
