"""The inputs that the model does not vouch for, from the checked launch back through the calls that wrote them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from gpudbg.dtypes import Array, Mask, as_doubles
from gpudbg.judge.trace.memory import TensorCells
from gpudbg.judge.upstream.chain import UNKNOWN
from gpudbg.judge.upstream.goal import Goal
from gpudbg.judge.upstream.launches import BYTE, cells_of
from gpudbg.judge.upstream.model_values import ModelValue, differing
from gpudbg.reference.protocol import Reference

MOST_LAUNCHES = 4
"""So many earlier launches are looked into, the latest first."""
MOST_STAND_INS = 8
"""So many of the model's values are tried in an input's place, the nearest first."""
_UNSET_FILLS = (0x00, 0x3C)
"""Bytes that give two different, ordinary numbers in any type."""
_SHARE_THAT_RESPONDS = 0.9
"""Unset memory explains a wrong output when so many of the wrong cells change with it."""


@dataclass(eq=False)
class Input:
    """A tensor as one call reads it. Its arrays are flat."""

    reader: int
    tensor: TensorCells
    values: Array
    read: Mask
    writers: Array
    """For each cell, the call that last wrote it."""
    is_vouched: bool = False
    """Whether it holds one of the model's values."""
    expected: Reference | None = None
    """What it has to hold for the goal to be met."""
    wrong: Mask | None = None
    sources: list[Input] = field(default_factory=list)
    """The inputs of the calls that wrote it."""

    @property
    def is_known_wrong(self) -> bool:
        return self.wrong is not None and not self.is_vouched


class InputSearch:
    def __init__(self, goal: Goal, values: Sequence[ModelValue]) -> None:
        self.goal, self.chain, self.values = goal, goal.chain, values
        self._of_launch: dict[int, list[Input]] = {}

    def make(self, reader: int, tensor: TensorCells, read: Mask) -> Input:
        values = cells_of(tensor, self.chain.contents(reader, tensor.address, tensor.size))
        firsts = tensor.addresses(np.arange(values.size)) - tensor.address
        return Input(reader, tensor, values, read, self.chain.writers(reader, tensor)[firsts])

    def of_launch(self, number: int) -> list[Input]:
        """Gives what the launch reads, apart from the model's own inputs and what holds just the value it needs."""
        launch = self.chain.launch(number)
        if number not in self._of_launch and launch and len(self._of_launch) <= MOST_LAUNCHES:
            others = (each for name, each in launch.tensors.items() if name not in self.chain.given)
            read = ((each, cells_of(each, launch.marked(launch.reads, each))) for each in others)
            inputs = [self.make(number, *each) for each in read if each[1].any()]
            only_copies = sum(launch.marked(launch.reads, each).any() for each in launch.tensors.values()) == 1
            self._of_launch[number] = self._in_doubt(inputs, only_copies)
            for each in self._of_launch[number]:
                self.follow(each)
        return self._of_launch.get(number, [])

    def ignored_by(self, number: int) -> list[Input]:
        """Gives the arguments that an earlier launch wrote, and that this one neither reads nor writes."""
        launch = self.chain.launch(number)
        if launch is None or launch.trace is None:
            return []
        addresses = {each.address for each in launch.call.pointers}
        given = (
            each for name, each in launch.tensors.items() if each.address in addresses and name not in self.chain.given
        )
        idle = (
            each for each in given if not (launch.marked(launch.reads, each) | launch.marked(launch.writes, each)).any()
        )
        inputs = (self.make(number, each, np.zeros(np.prod(each.shape), bool)) for each in idle)
        return [each for each in inputs if any(self.chain.calls[maker].launch for maker in self.makers(each))]

    def follow(self, found: Input) -> None:
        for number in self.makers(found):
            call = self.chain.calls[number]
            found.sources += self.of_launch(number)
            if call.source is not None and self.chain.extent(number, call.source) and found.tensor.strides is None:
                cells = call.written[0].contents.size // found.tensor.dtype.itemsize
                tensor = replace(found.tensor, address=call.source, shape=(cells,))
                for each in self._in_doubt([self.make(number, tensor, np.ones(cells, bool))] if cells else [], True):
                    found.sources.append(each)
                    self.follow(each)

    def makers(self, found: Input) -> list[int]:
        """Lists the calls that wrote it, the latest first, and a launch that was given it and wrote nothing at all."""
        numbers = {int(each) for each in np.unique(found.writers) if each != UNKNOWN}
        for number in range(min(numbers, default=found.reader), found.reader):
            launch = self.chain.touches(number, found.tensor) and self.chain.launch(number)
            if launch and not any(each.contents.any() for each in launch.writes):
                numbers.add(number)
        return sorted(numbers, reverse=True)

    def culprit(self, found: Input, wrong: Mask) -> int:
        """Gives the launch that wrote most of these cells. Of a host's call, what came later should have covered it."""
        numbers, counts = np.unique(found.writers[: wrong.size][wrong | ~wrong.any()], return_counts=True)
        writer = int(numbers[counts.argmax()])
        return writer if writer == UNKNOWN or self.chain.calls[writer].launch else self.makers(found)[0]

    def unset_cells(self, found: Input) -> Mask | None:
        """Marks the cells that were read though nothing wrote them, if the wrong values change with those."""
        chain, tensor = self.chain, found.tensor
        allocations = [number for number, call in enumerate(chain.calls) if call.kind == "allocate"]
        unset = found.read & np.isin(found.writers, allocations)
        if not unset.any():
            return None
        states = chain.states(found.reader, len(_UNSET_FILLS))
        places = tensor.addresses(np.flatnonzero(unset))[:, None] - tensor.address + np.arange(tensor.dtype.itemsize)
        chain.part(states, tensor.address, tensor.size)[:, places.ravel()] = np.array(_UNSET_FILLS, BYTE)[:, None]
        one, other = np.nan_to_num(self.goal.outcomes(states, found.reader).response[:, self.goal.wrong])
        return unset if one.size and (one != other).mean() >= _SHARE_THAT_RESPONDS else None

    def holds_model_value(self, values: Array, used: Mask) -> bool:
        return any(not differing(values, each.array).any() for each in self._fitting(values, used))

    def _is_the_result(self, value: ModelValue) -> bool:
        return any(np.array_equal(value.array, each.expected.ravel(), equal_nan=True) for each in self.goal.outputs)

    def _fitting(self, values: Array, used: Mask) -> Iterator[ModelValue]:
        least = used.size - int(used[::-1].argmax())
        alike = (each for each in self.values if np.iscomplexobj(each.array) == np.iscomplexobj(values))
        return (each for each in alike if least <= each.array.size <= values.size and values.dtype != BYTE)

    def _in_doubt(self, inputs: list[Input], may_be_the_result: bool) -> list[Input]:
        """Tries the model's values in the inputs' places: each alone, and the nearest for all that hold none.

        The result itself would make up for a reader that does nothing, so it is tried only for its one input.
        """
        trials: list[dict[Input, ModelValue]] = []
        together: dict[Input, ModelValue] = {}
        for found in inputs:
            found.is_vouched = self.holds_model_value(found.values, found.read)
            fitting = sorted(self._fitting(found.values, found.read), key=lambda each: _distance(found.values, each))
            others = [each for each in fitting if differing(found.values, each.array).any()]
            others = [each for each in others if may_be_the_result or not self._is_the_result(each)]
            if found.tensor.strides is None and others:
                trials += [{found: each} for each in others[:MOST_STAND_INS]]
                together |= {} if found.is_vouched else {found: others[0]}
        trials += [together] * (len(together) > 1)
        for found, value in next((trial for trial in trials if _mends(self.goal, trial)), {}).items():
            found.expected, found.wrong = value, differing(found.values, value.array)
        return [found for found in inputs if found.expected or not found.is_vouched]


def _distance(values: Array, value: ModelValue) -> float:
    actual = as_doubles(values[: value.array.size])
    return float(
        np.nan_to_num(np.abs(actual - value.array) / (np.abs(actual) + np.abs(value.array) + 1e-300), nan=1).mean()
    )


def _mends(goal: Goal, stand_ins: dict[Input, ModelValue]) -> bool:
    """Says whether just these values meet the goal. It shows nothing where quite other values do too."""
    reader = next(iter(stand_ins)).reader
    states = goal.chain.states(reader, 2)
    for found, value in stand_ins.items():
        octets = np.array([value.array, 2 * value.array[::-1] + 1]).astype(found.tensor.dtype).view(BYTE)
        part = goal.chain.part(states, found.tensor.address, octets.shape[1])
        part[:] = octets[:, : part.shape[1]]
    return bool(goal.is_met(states[:1], reader)[0] and not goal.is_met(states[1:], reader)[0])
