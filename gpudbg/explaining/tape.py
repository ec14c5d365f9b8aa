"""Records the operators that a test calls, and replays those that made its expected value as a reference function."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map

from gpudbg.explaining.calls import Named, same_values
from gpudbg.explaining.roles import find_view
from gpudbg.explaining.torch_modes import OperatorMode
from gpudbg.explaining.triton_launches.launch import TensorView, TritonLaunch

MOST_CALLS, MOST_BYTES = 100_000, 8 << 30
"""The tape keeps every tensor alive, so it ends at either of these."""


@dataclass(frozen=True)
class OperatorCall:
    operator: Any
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    result: Any

    @property
    def inputs(self) -> list[Any]:
        return _tensors((self.args, self.kwargs))

    @property
    def outputs(self) -> list[Any]:
        return _tensors(self.result)


class OperatorTape(OperatorMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[OperatorCall] = []
        self.failed_comparison: tuple[Any, Any] | None = None
        """The operands of the last `allclose` or `equal`, if that said no."""
        self._room = MOST_BYTES

    def run_operator(self, operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        result = operator(*args, **kwargs)
        if operator in (torch.ops.aten.allclose.default, torch.ops.aten.equal.default):
            self.failed_comparison = None if result else (args[0], args[1])
        elif self._room > 0 and len(self.calls) < MOST_CALLS:
            self.calls.append(OperatorCall(operator, args, kwargs, result))
            self._room -= 0 if operator.is_view else sum(tensor.nbytes for tensor in _tensors(result))
        return result


class CompilingTape(OperatorTape):
    """Lets `torch.compile` run its kernels, and so lacks the operators that are fused into those."""

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True


class TapedReference:
    """The calls that made `expected`, as a function of the tensors that a launch was given too.

    >>> reference = TapedReference(tape.calls, expected, launch)
    >>> reference(**reference.inputs).equal(expected), list(reference.inputs)
    (True, ['a', 'b'])
    """

    def __init__(self, calls: Sequence[OperatorCall], expected: Any, launch: TritonLaunch) -> None:
        self._expected = TensorView.of(expected)
        self._names: dict[TensorView, str] = {}
        self.inputs: Named = {}
        for call in self._behind_expected(calls):
            for tensor in call.inputs:
                self._note_if_input(tensor, launch)
        self._calls = self._behind_expected(calls)

    def __call__(self, **inputs: Any) -> Any:
        values = {view: inputs[name] for view, name in self._names.items()}

        def value_of(operand: Any) -> Any:
            if not _tensors(operand):
                return operand
            if (view := TensorView.of(operand)) not in values:
                values[view] = operand.detach().clone()  # A call may change it in place.
            return values[view]

        for call in self._calls:
            result = call.operator(*tree_map(value_of, call.args), **tree_map(value_of, call.kwargs))
            made = zip(map(TensorView.of, _tensors(call.result)), _tensors(result), strict=True)
            values |= {view: tensor for view, tensor in made if view not in self._names}
        return values[self._expected]

    def gives(self, expected: Any) -> bool:
        """Says whether a replay gives the test's own value. It does not if other code had a hand in that."""
        try:
            replayed = self(**{name: tensor.clone() for name, tensor in self.inputs.items()})
            return bool(self.inputs) and same_values(replayed, expected)
        except (RuntimeError, KeyError, ValueError, IndexError, TypeError):
            return False

    def _note_if_input(self, tensor: Any, launch: TritonLaunch) -> None:
        """Takes the first tensor that has an argument's values. A constant one would match by chance."""
        own = TensorView.of(tensor)
        copy = launch.storages.get(own.storage)
        # The agent's copies lie on the CPU, where a replay would round in another way.
        values = own.read(copy.before).to(tensor.device) if copy else tensor.detach()
        if values.numel() < 2 or (view := find_view(launch, values, at_exit=False, own=own)) is None:
            return
        sharing = [name for name, each in launch.pointers.items() if each.storage == view.storage]
        pointer = min(sharing, key=lambda name: launch.pointers[name].offset != view.offset)
        name, given = re.sub(r"_ptr$", "", pointer), launch.pointers[pointer]
        is_whole = given.dtype == tensor.dtype and values.numel() == torch.Size(given.shape).numel()
        if name not in self.inputs and is_whole and not bool((values == values.flatten()[0]).all()):
            self._names[own], self.inputs[name] = name, values

    def _behind_expected(self, calls: Sequence[OperatorCall]) -> list[OperatorCall]:
        """Goes back as far as the inputs. What was drawn at random stays as it was drawn."""
        needed, found = {self._expected}, []
        storages, given = {self._expected.storage}, {view.storage for view in self._names}
        for call in reversed(calls):
            made = {TensorView.of(tensor) for tensor in _tensors(call.result)}
            if call.operator._schema.is_mutable:
                is_needed = any(view.storage in storages and view.storage not in given for view in made)
            else:
                is_needed = not made.isdisjoint(needed)
            if is_needed and not _is_drawn(call):
                found.append(call)
                needed |= {TensorView.of(tensor) for tensor in call.inputs} - self._names.keys()
                storages = {view.storage for view in needed}
        return found[::-1]


def _is_drawn(call: OperatorCall) -> bool:
    """Fused attention is tagged as random for its dropout, which tests leave off."""
    return torch.Tag.nondeterministic_seeded in call.operator.tags and "attention" not in call.operator.name()


def _tensors(value: Any) -> list[Any]:
    return [each for each in tree_leaves(value) if isinstance(each, torch.Tensor) and each.layout == torch.strided]
