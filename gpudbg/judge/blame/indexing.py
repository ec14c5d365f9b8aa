"""Finds the lines behind a mismatch of inputs: the address that went astray, or the bound that kept a value out."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gpudbg.dtypes import Array
from gpudbg.judge.blame import routes
from gpudbg.judge.blame.dependence import Mismatch, WrongPair, multiplied_again
from gpudbg.judge.blame.leads import Lead
from gpudbg.judge.blame.left_behind import never_read_back
from gpudbg.judge.blame.routes import Hop, Whereabouts
from gpudbg.judge.blame.scene import JudgedOutput, Scene, cell_label
from gpudbg.judge.blame.slices import CellSlice
from gpudbg.judge.blame.steering import Steering
from gpudbg.judge.blame.step_leads import LIKELY, POSSIBLE, UNLIKELY, StepLeads
from gpudbg.judge.trace.memory import TensorCells
from gpudbg.sim import operations as ops
from gpudbg.sim.origins import MEMORY, Datum
from gpudbg.sim.trace import LAUNCH

OVERWRITES = 2.0
"""The weight of a store that should have been an update."""
RIGHT_SAMPLE = 128


@dataclass
class Astray:
    """An element that the model uses for a wrong cell, and the kernel does not."""

    made: CellSlice
    tensor: TensorCells
    missing: int
    lost: Whereabouts
    """Where it did go."""
    extra: int | None
    """An element that came instead, by the way `path`."""
    path: list[Datum]
    is_cleared: bool = False
    """Whether a right cell was made from that too, after the last store that both passed."""


class Indexing:
    """For one wrong cell."""

    def __init__(
        self,
        steering: Steering,
        output: JudgedOutput,
        made: CellSlice,
        found: Sequence[Mismatch],
        judged: Sequence[JudgedOutput],
    ) -> None:
        self.judged = judged
        self.scene: Scene = steering.scene
        self.steering = steering
        self.output = output
        self.made = made
        self.found = found
        self.last = max(made.roots)
        self.block = self.last.thread // self.scene.trace.team.stride
        self.blocks = {datum.thread // self.scene.trace.team.stride for datum in made.felt if datum.step != LAUNCH}
        self.path: list[Datum] = []
        """The way of the first input that should not have come."""
        self.astray: list[Astray] = []
        self.leads = StepLeads(steering, self._right_accesses())

    def of_mismatch(self, mismatch: Mismatch) -> list[Lead]:
        tensor, cell = mismatch.tensor, self.made.label
        if mismatch.extra is not None:
            path = self.made.path(mismatch.used[mismatch.extra])
            self.path = self.path or path
            why = f"{cell} is made from {cell_label(tensor, mismatch.extra)}"
            if mismatch.missing is None:
                return self._too_many(mismatch, path, f"{why}, which the model does not use for it.")
            return self._astray(mismatch, path, f"{why}, and the model uses {cell_label(tensor, mismatch.missing)}.")
        assert mismatch.missing is not None
        why = f"The model uses {cell_label(tensor, mismatch.missing)} for {cell}, and the kernel does not."
        return self._too_few(mismatch, why)

    def of_pair(self, pair: WrongPair) -> list[Lead]:
        one, other = (self.scene.memory_label(leaf.offset, leaf.size) for leaf in pair.factors)
        why = f"For {self.made.label} the kernel multiplies {one} by {other}, and the model does not."
        found = self.leads.at(pair.product, POSSIBLE, why)
        ways = [self._copies(self.made.path(leaf)) for leaf in pair.factors]
        # A factor that right cells were made from too came the right way, unless the other did as well.
        cleared = [way for way in ways if way and self._serves_right_cells(way[-1].datum)]
        if len(cleared) == 1:
            self.leads.right += cleared[0]
            ways.remove(cleared[0])
        for way in ways:
            for hop in way:
                weight = LIKELY * 0.9 if len(ways) == 1 and hop is not way[-1] else LIKELY
                found += self.leads.addressed(hop, weight, why, spare_shared=len(ways) == 1)
        return found

    def _astray(self, mismatch: Mismatch, path: list[Datum], why: str) -> list[Lead]:
        """One input stands in for another. The step after the last that the right one passed is the likely one."""
        assert mismatch.missing is not None
        lost, copies = self._follow(mismatch, mismatch.missing), self._copies(path)
        name, user = cell_label(mismatch.tensor, mismatch.missing), routes.first_computation(self.scene, path)
        self.astray.append(Astray(self.made, mismatch.tensor, mismatch.missing, lost, mismatch.extra, path))
        weights = [UNLIKELY] * len(copies)
        passed = [lost.passed(hop, same_thread=hop is copies[-1]) for hop in copies]
        stuck = passed.index(False) if False in passed else len(copies)
        if stuck == len(copies) or stuck == 0 == len(copies) - 1:
            weights[-1] = LIKELY
        else:
            weights[stuck] = LIKELY
        if 0 < stuck < len(copies):
            store = copies[stuck - 1]
            weights[: stuck - 1] = [POSSIBLE * 0.8] * (stuck - 1)
            weights[stuck - 1] = LIKELY * 0.9
            if store.writes and (arrival := lost.stored_in(self.scene.array_at(store.datum.offset))):
                there, here = (self.scene.memory_label(at, path[0].size) for at in (arrival[1], store.datum.offset))
                reader = self.scene.thread_label(copies[stuck].datum.thread)
                why += f" {name} did reach {there}, but {reader} reads {here}" + (
                    " at another time." if here == there else "."
                )
                if self._serves_right_cells(store.datum):
                    self.astray[-1].is_cleared = True
                    weights[:stuck] = [UNLIKELY * 0.5] * stuck
        found = []
        if (
            weights[-1] == LIKELY
            and not copies[-1].writes
            and (fork := self._fork(path[path.index(copies[-1].datum) :]))
        ):
            weights[-1] = POSSIBLE if len(copies) > 1 else UNLIKELY
            found += self.leads.with_calls(fork, f"{why} Up to this line, that value also serves cells that are right.")
        for hop, weight in zip(copies, weights, strict=True):
            found += self.leads.addressed(hop, weight, why)
        found += [lead for hop in copies[:1] for lead in self.leads.guarded(hop.number, UNLIKELY * 0.8, why)]
        # A thread that only carried it to shared memory did not have it at hand.
        is_unread = 0 < stuck < len(copies) and copies[stuck - 1].writes
        if user and (stuck == len(copies) > 1 or (not is_unread and self._same_thread(lost, user))):
            found += self.leads.at(user, LIKELY, why)
        elif user and not isinstance(self.scene.trace.operation(user.step), ops.MatrixProduct):
            found += self.leads.at(user, UNLIKELY, why)
        for hop in routes.hops(self.scene, path)[len(copies) : -1]:
            found += self.leads.addressed(hop, POSSIBLE if lost.reached(hop.number) else UNLIKELY, why)
        return found + self._misplaced(why)

    def _too_many(self, mismatch: Mismatch, path: list[Datum], why: str) -> list[Lead]:
        hops, found = routes.hops(self.scene, path), []
        if mismatch.tensor is self.made.tensor and len(mismatch.used) == 1:
            why = f"{self.made.label} is made from what it held before the launch, which the model does not use."
            return self.leads.addressed(hops[0], LIKELY, why) if hops else []
        others = any(each.missing is not None for each in self.found)
        for hop in hops[:-1]:
            found += self.leads.addressed(hop, LIKELY if others else POSSIBLE, why)
            found += self.leads.guarded(hop.number, UNLIKELY if others else LIKELY, why)
        for datum in path[1:]:
            operation = self.scene.trace.operation(datum.step)
            if isinstance(operation, ops.Select):
                found += self.leads.chosen(datum, LIKELY, why)
        if user := routes.first_computation(self.scene, path):
            found += self.leads.at(user, POSSIBLE, why)
            found += self.leads.guarded(self.scene.trace.numbers[user.step], POSSIBLE, why)
            for factor in self._computed_factors(user, path):
                found += self.leads.at(
                    factor, 1.2 * LIKELY, f"{why} This line gives its factor, which may be meant to be 0."
                )
        return found + self._misplaced(why)

    def _computed_factors(self, product: Datum, path: list[Datum]) -> Iterator[Datum]:
        """The last arithmetic behind what the path's value is multiplied by, unless that is a plain input."""
        operation = self.scene.trace.operation(product.step)
        if isinstance(operation, ops.Compute) and operation.meaning in ("mul", "fma"):
            factors = self.made.sources[product][:2]
            for factor in (each for each in factors if each not in path and not set(factors).isdisjoint(path)):
                if factor.step != LAUNCH and isinstance(self.scene.trace.operation(factor.step), ops.Compute):
                    yield factor

    def _too_few(self, mismatch: Mismatch, why: str) -> list[Lead]:
        """Follows the input that never came, beside its nearest neighbour that did."""
        assert mismatch.missing is not None
        scene, missing = self.scene, mismatch.missing
        lost = self._follow(mismatch, missing)
        if lost.steps and (again := multiplied_again(scene, self.made, mismatch)):
            stale, (earliest, *_, latest) = again
            self.path = self.path or latest
            self.leads.right += self._copies(earliest)
            why += f" It uses {cell_label(mismatch.tensor, stale)} more than once."
            return self._astray(replace(mismatch, extra=stale), latest, why)
        self.astray.append(Astray(self.made, mismatch.tensor, missing, lost, None, []))
        known = mismatch.used or self.made.inputs(mismatch.tensor, felt=False)
        path = self.made.path(known[min(known, key=lambda cell: abs(cell - missing))]) if known else []
        hops = routes.hops(scene, path)[:-1]
        if not lost.steps:
            why += " Nothing in its block reads it."
            if repeated := self._read_again(mismatch):
                cell, hop = repeated
                why += f" It uses {cell_label(mismatch.tensor, cell)} more than once."
                return self.leads.addressed(hop, 1.2 * LIKELY, why) + self.leads.guarded(hop.number, POSSIBLE, why)
            if not hops:
                return self._never_read(mismatch.tensor, why)
            tail = self.leads.tail(hops[0].number, why) if missing > max(known) else []
            address = self.leads.addressed(hops[0], UNLIKELY if tail else POSSIBLE, why)
            return self.leads.guarded(hops[0].number, LIKELY, why) + address + tail
        name, size = cell_label(mismatch.tensor, missing), mismatch.tensor.dtype.itemsize
        if not known and (left := never_read_back(self.steering, lost, name, size, why)):
            return left
        why += f" It gets as far as line {line.chain()[-1].line}." if (line := scene.line_of(lost.steps[-1])) else ""
        found = [lead for step in lost.steered[:8] for lead in self.leads.steered(step, why)]
        if lost.steered and not any(step in scene.trace.writes for step in lost.steps):
            # It only chose a bin or a branch, so what was computed from it chose wrongly.
            numbers = dict.fromkeys(scene.trace.numbers[step] for step in lost.steps)
            lines = (self.steering.lines[each] for each in numbers if routes.computes(self.steering.operations[each]))
            found += [Lead(line, 1.2 * LIKELY * self.steering.complexity(line), why) for line in lines if line]
        stuck = next((hop for hop in hops if not lost.reached(hop.number)), None)
        is_at_hand = any(lost.taint.reached[step][self.last.thread] for step in lost.steps)
        if is_at_hand and len(hops) == 1 and (fork := self._fork(path[path.index(hops[0].datum) :])):
            return self.leads.with_calls(fork, f"{why} This line takes up its neighbour, and leaves it out.")
        if self._dropped_in_thread(lost, path) or not hops:
            numbers = dict.fromkeys(scene.trace.numbers[datum.step] for datum in path[1:])
            after = next((number for number in numbers if not lost.reached(number)), None)
            if last := scene.trace.numbers[lost.steps[-1]]:
                found += self.leads.of_operation(last, POSSIBLE, why)
            computing = [number for number in numbers if routes.computes(self.steering.operations[number])]
            for number in [each for each in computing if lost.reached(each)][-1:] + ([after] if after else []):
                found += self.leads.of_operation(number, LIKELY, why) + self.leads.guarded(number, POSSIBLE, why)
        for hop in hops[1:]:
            weight = LIKELY if hop is stuck else POSSIBLE if stuck is None else UNLIKELY
            found += self.leads.guarded(hop.number, weight, why) + self.leads.addressed(hop, weight * 0.9, why)
        for datum in path[1:]:
            if isinstance(scene.trace.operation(datum.step), ops.Select):
                found += self.leads.chosen(datum, POSSIBLE, why)
        return found + [lead for hop in hops[:1] for lead in self.leads.guarded(hop.number, UNLIKELY, why)]

    def _never_read(self, tensor: TensorCells, why: str) -> list[Lead]:
        """For a tensor that the cell gets nothing of. If that is the output itself, its store should be an update."""
        if tensor is self.made.tensor:
            return self.leads.at(self.last, OVERWRITES, f"{why} This line overwrites it.")
        return []

    def _read_again(self, mismatch: Mismatch) -> tuple[int, Hop] | None:
        """An input that was loaded for the cell more often than most, as when a pointer does not move on."""
        loads: dict[Datum, list[Datum]] = {leaf: [] for leaf in mismatch.used.values()}
        for datum, sources in self.made.sources.items():
            if len(sources) == 1 and sources[0] in loads:
                loads[sources[0]].append(datum)
        counts = sorted(map(len, loads.values()))
        cell = max(mismatch.used, key=lambda each: len(loads[mismatch.used[each]]), default=None)
        if cell is None or counts[0] == counts[-1]:
            return None
        leaf = mismatch.used[cell]
        return cell, routes.hops(self.scene, [leaf, max(loads[leaf])])[0]

    def _dropped_in_thread(self, lost: Whereabouts, path: list[Datum]) -> bool:
        """Whether it went no further than a thread that also carries what did arrive."""
        last = lost.steps[-1]
        carriers = {datum.thread for datum in self.made.felt if datum.step >= last and datum.register != MEMORY}
        threads = np.flatnonzero(lost.taint.reached[last]).tolist()
        return last not in self.scene.trace.writes and not carriers.isdisjoint(threads)

    def _same_thread(self, lost: Whereabouts, user: Datum) -> bool:
        if isinstance(self.scene.trace.operation(user.step), ops.MatrixProduct):
            return False  # It mixes the operands of a whole warp, so one product takes an input to many threads.
        return any(lost.taint.reached[step][user.thread] for step in lost.steps if step <= user.step)

    def _misplaced(self, why: str) -> list[Lead]:
        """The store, if the value is right for another cell, or if every input is astray."""
        output, tensors = self.output, {each.tensor.name for each in self.found}
        value = complex(output.actual.flat[self.made.cell])
        near = slice(max(0, self.made.cell - (1 << 18)), self.made.cell + (1 << 18))
        others = np.isclose(output.expected.reshape(-1)[near], value, rtol=1e-5, atol=0)
        is_elsewhere = 0 < others.sum() <= 2 and value != 0
        used = [each for each in self.scene.tensors.values() if self.made.inputs(each, felt=True)]
        weight = UNLIKELY * 0.5
        if all(each.name in tensors for each in used):
            weight = (LIKELY * 1.2 if len(used) > 1 else LIKELY * 0.95) if is_elsewhere else POSSIBLE * 0.8
        elif is_elsewhere:
            weight = POSSIBLE
        store = Hop(
            self.last,
            self.scene.trace.numbers[self.last.step],
            self.scene.trace.operation(self.last.step),
            self.last.offset,
        )
        return self.leads.addressed(store, weight, why, spare_shared=False)

    def _follow(self, mismatch: Mismatch, cell: int) -> Whereabouts:
        datum = Datum(LAUNCH, 0, MEMORY, *self.scene.location(mismatch.tensor, cell))
        return Whereabouts(self.scene, datum, self.blocks, self.last.step)

    def _serves_right_cells(self, datum: Datum) -> bool:
        """Whether a right cell was made from it too, which clears the steps that brought it there."""
        if not self._right_cells.size:
            return False
        taint = Whereabouts(self.scene, datum, self.blocks, len(self.scene.trace)).taint
        return bool(taint.memory[self._right_cells].any())

    @cached_property
    def _right_cells(self) -> Array:
        """The locations of those that the block wrote, in any output."""
        scene = self.scene
        written = ((each, scene.touched(each.tensor, writes=True, block=self.block)) for each in self.judged)
        return np.concatenate(
            [scene.locations(each.tensor, cells[~each.wrong.reshape(-1)[cells]]) for each, cells in written]
        )

    def _fork(self, path: list[Datum]) -> Datum | None:
        """For a loaded value that right cells are made from too: the first on its way that serves none of them."""
        if not self._serves_right_cells(path[0]):
            return None
        return path[bisect_left(path, True, 1, len(path) - 1, key=lambda datum: not self._serves_right_cells(datum))]

    def _copies(self, path: list[Datum]) -> list[Hop]:
        """The hops before the first computation. The store to the output is judged apart."""
        user = routes.first_computation(self.scene, path)
        hops = routes.hops(self.scene, path[: path.index(user) + 1] if user else path)
        return hops if user else hops[:-1]

    def _right_accesses(self) -> list[Hop]:
        """The hops of one cell of each tensor that is used as the model uses it."""
        astray = {each.tensor.name for each in self.found}
        inputs = (self.made.inputs(each, felt=True) for each in self.scene.tensors.values() if each.name not in astray)
        samples = [list(leaves.values())[:RIGHT_SAMPLE] for leaves in inputs] if astray else []
        hops = {hop.number: hop for leaves in samples for leaf in leaves for hop in self._copies(self.made.path(leaf))}
        return list(hops.values())
