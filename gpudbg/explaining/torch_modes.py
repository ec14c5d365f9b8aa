"""Watches a PyTorch reference through the dispatcher, to run it in float64 and to see its intermediate values."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from gpudbg.dtypes import Array
from gpudbg.explaining.triton_launches import inductor
from gpudbg.reference.intermediates import MOST_CELLS

_WIDENED = (torch.float32, torch.float16, torch.bfloat16)
"""A cast to fewer bits than these is a step of the formula, and is kept."""
_FUSED = ("softmax", "norm", "logsumexp", "silu", "gelu", "loss", "var")
"""Parts of the names of operators that hide steps which a kernel spells out."""


class OperatorMode(TorchDispatchMode):  # type: ignore[misc]
    """Has `run_operator` make each call of an operator."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Skipping would import the compiler, which takes seconds."""
        return False

    def __enter__(self) -> Any:
        self._stance = contextlib.ExitStack()
        if inductor.is_in_use() and not self.ignore_compile_internals():
            # A compiled function that meets a mode runs eagerly anyway, but then does so for ever.
            self._stance.enter_context(torch.compiler.set_stance("force_eager"))
        return super().__enter__()

    def __exit__(self, *exception: object) -> Any:
        with self._stance:
            return super().__exit__(*exception)

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return False

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.run_operator(operator, args, kwargs or {})

    def run_operator(self, operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        raise NotImplementedError


class InFloat64(OperatorMode):
    """Computes in float64, whatever casts the code has and whatever tensors it closes over."""

    def __init__(self) -> None:
        super().__init__()
        self.met_rounded_values = False
        """Whether an operator was given a tensor of fewer bits, such as a table that the code closes over."""

    def __enter__(self) -> Any:
        self._default_dtype = torch.get_default_dtype()
        torch.set_default_dtype(torch.float64)
        return super().__enter__()

    def __exit__(self, *exception: object) -> Any:
        torch.set_default_dtype(self._default_dtype)
        return super().__exit__(*exception)

    def run_operator(self, operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if operator.is_view:
            return operator(*args, **kwargs)
        tensors = (each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor))
        self.met_rounded_values |= any(each.is_floating_point() and each.itemsize < 8 for each in tensors)
        if operator._schema.is_mutable:
            return operator(args[0], *tree_map(_widened, args[1:]), **kwargs)
        return tree_map(_widened, operator(*tree_map(_widened, args), **tree_map(_widened, kwargs)))


def _widened(value: Any) -> Any:
    if isinstance(value, torch.dtype):
        return torch.float64 if value in _WIDENED else value
    return value.double() if isinstance(value, torch.Tensor) and value.dtype in _WIDENED else value


class OperatorResults(OperatorMode):
    """Keeps the flat values that each operator gives, with fused operators taken apart."""

    def __init__(self) -> None:
        super().__init__()
        self.values: list[Array] = []
        self._room = MOST_CELLS

    def run_operator(self, operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        result = operator(*args, **kwargs)
        if operator in decomposition_table and any(part in operator.name() for part in _FUSED):
            with _Steps(self):
                decomposition_table[operator](*args, **kwargs)
        self.note(operator, result)
        return result

    def note(self, operator: Any, result: Any) -> None:
        if operator.is_view or "empty" in operator.name():
            return
        for tensor in tree_leaves(result):
            if isinstance(tensor, torch.Tensor) and tensor.is_floating_point() and tensor.numel() <= self._room:
                self._room -= tensor.numel()
                self.values.append(np.array(tensor.detach().double().cpu().numpy()).ravel())


class _Steps(OperatorMode):
    def __init__(self, recorder: OperatorResults) -> None:
        super().__init__()
        self._recorder = recorder

    def run_operator(self, operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        result = operator(*args, **kwargs)
        self._recorder.note(operator, result)
        return result
