"""Calls a function on fresh copies of its arguments, and gives a name to each array that goes in or comes out."""

from __future__ import annotations

import contextlib
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from numbers import Real
from typing import Any
from unittest import mock

import numpy as np

from gpudbg import dtypes
from gpudbg.arrayfiles.frameworks import is_torch_tensor, to_numpy
from gpudbg.explaining.triton_launches import inductor

Named = dict[str, Any]
"""Arrays of any framework, by their names."""

RESULT = "result"


def is_array(value: Any) -> bool:
    """Says whether it is an array of any framework. A NumPy scalar is only a number."""
    return hasattr(value, "dtype") and isinstance(getattr(value, "shape", None), tuple) and not np.isscalar(value)


def mapped(value: Any, name: str, change: Callable[[str, Any], Any]) -> Any:
    """Rebuilds nested tuples, lists and dicts with `change(name, leaf)` for each leaf."""
    if isinstance(value, Mapping):
        changed = {key: mapped(part, f"{name}[{key!r}]", change) for key, part in value.items()}
        return value if all(changed[key] is value[key] for key in value) else changed
    if isinstance(value, list | tuple):
        parts = [mapped(part, f"{name}[{number}]", change) for number, part in enumerate(value)]
        if all(new is old for new, old in zip(parts, value, strict=True)):
            return value
        return getattr(value, "_make", type(value))(parts)
    return change(name, value)


def leaves(value: Any, name: str) -> Named:
    """Names what nested containers hold.

    >>> leaves((1, {"lse": 2}), "result")
    {'result[0]': 1, "result[1]['lse']": 2}
    """
    found: Named = {}
    mapped(value, name, found.setdefault)
    return found


def gradient_of(name: str) -> str:
    return f"{name}.grad"


class CallArguments:
    """The arguments of a call. `arrays` has the arrays among them, named as the function's parameters are."""

    def __init__(self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        names = _parameter_names(function)
        self._positional = {names[at] if at < len(names) else f"args[{at}]": arg for at, arg in enumerate(args)}
        self._keywords = dict(kwargs)
        given = (self._positional | self._keywords).items()
        self.arrays = {key: leaf for name, arg in given for key, leaf in leaves(arg, name).items() if is_array(leaf)}

    def call(self, function: Callable[..., Any], arrays: Named) -> Named:
        """Calls with these arrays in place of the given ones, and returns the results.

        An array named `result.grad` is fed to the backward pass, and the gradients then count as results too.
        """

        def replaced(arguments: Named) -> Named:
            return {name: mapped(arg, name, arrays.get) for name, arg in arguments.items()}

        returned = leaves(function(*replaced(self._positional).values(), **replaced(self._keywords)), RESULT)
        results = {name: leaf for name, leaf in returned.items() if is_array(leaf) or isinstance(leaf, Real)}
        return results | self._gradients(results, arrays)

    def _gradients(self, results: Named, arrays: Named) -> Named:
        fed = [name for name in results if gradient_of(name) in arrays and needs_gradient(results[name])]
        if not fed:
            return {}
        import torch

        inputs = {name: arrays[name] for name in self.arrays if needs_gradient(arrays[name])}
        outputs = [results[name] for name in fed]
        # A backward kernel may reuse the memory of a forward result.
        forward = {name: results[name].detach().clone() for name in fed}
        upstream = [arrays[gradient_of(name)] for name in fed]
        gradients = torch.autograd.grad(outputs, list(inputs.values()), upstream, materialize_grads=True)
        results |= {name: copy for name, copy in forward.items() if not same_values(results[name], copy)}
        return {gradient_of(name): gradient for name, gradient in zip(inputs, gradients, strict=True)}


def needs_gradient(value: Any) -> bool:
    return is_torch_tensor(value) and bool(value.requires_grad)


def as_tensor(array: Any) -> Any:
    """Returns a PyTorch tensor as it is, and any other array's values as one on the CPU."""
    import torch

    if is_torch_tensor(array):
        return array
    values = np.array(to_numpy(array), order="C")
    if values.dtype.type.__module__ == "numpy":
        return torch.from_numpy(values)
    return torch.from_numpy(values.astype(np.float32)).to(getattr(torch, values.dtype.name, torch.float32))


def same_values(one: Any, other: Any) -> bool:
    """Says whether two PyTorch tensors have the same shape, type and bits."""
    if (one.shape, one.dtype, one.device) != (other.shape, other.dtype, other.device):
        return False
    return bool(bits_of(one).equal(bits_of(other)))


def is_unchanged(given: Any, original: Any) -> bool:
    """Says whether the copy that a function was given, perhaps of another type, still has the original's values."""
    if is_torch_tensor(given):
        return same_values(given, original)
    after = to_numpy(given)
    return dtypes.same_bits(after, to_numpy(original).astype(after.dtype, copy=False))


def bits_of(tensor: Any) -> Any:
    import torch

    tensor = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
    return tensor.detach().view({1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[tensor.itemsize])


def fresh_copies(arrays: Named) -> Named:
    """Copies arrays with their strides. PyTorch's keep their offsets too, and those that share memory still do."""
    storages: dict[int, Any] = {}

    def copy(array: Any) -> Any:
        if not is_torch_tensor(array):
            return _with_same_strides(array)
        storage = array.untyped_storage()
        if storage.data_ptr() not in storages:
            storages[storage.data_ptr()] = storage.clone()
        place = (storages[storage.data_ptr()], array.storage_offset(), array.shape, array.stride())
        return array.detach().new_empty(0).set_(*place).requires_grad_(array.requires_grad)

    return {name: copy(array) for name, array in arrays.items()}


def _with_same_strides(array: Any) -> Any:
    """NumPy's and CuPy's own `copy` is contiguous, which would hide the mistake of a kernel that ignores strides."""
    name = type(array).__module__.partition(".")[0]
    if name not in ("numpy", "cupy") or array.flags.c_contiguous:
        return array.copy()
    library = sys.modules[name]
    reach = [(size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True)]
    before = -sum(each for each in reach if each < 0)
    octets = library.zeros(sum(map(abs, reach)) + array.nbytes, np.uint8)
    if library is np:
        copy = np.ndarray(array.shape, array.dtype, octets, before, array.strides)
    else:
        copy = library.ndarray(array.shape, array.dtype, octets[before:].data, array.strides)
    copy[...] = array
    return copy


@contextlib.contextmanager
def poisoned_allocations() -> Iterator[None]:
    """Has `torch.empty` and its kin give NaN, since memory that is used again may hold the right answer already."""
    import torch
    from torch.utils._python_dispatch import _disable_current_modes

    def poisoning(allocate: Callable[..., Any]) -> Callable[..., Any]:
        def poisoned(*args: Any, **kwargs: Any) -> Any:
            tensor = allocate(*args, **kwargs)
            if not torch.compiler.is_compiling() and _is_plain(tensor) and "out" not in kwargs:
                with _disable_current_modes():  # On a tape, this would name a storage that no replay can move.
                    tensor.untyped_storage().fill_(dtypes.POISON)
            return tensor

        return poisoned

    allocators = [(torch, "empty"), (torch, "empty_like"), (torch, "empty_strided"), (torch.Tensor, "new_empty")]
    with contextlib.ExitStack() as patches:
        for owner, name in (*allocators, *inductor.allocators()):
            patches.enter_context(mock.patch.object(owner, name, poisoning(getattr(owner, name))))
        yield


def _is_plain(tensor: Any) -> bool:
    import torch

    is_dense = type(tensor) is torch.Tensor and tensor.layout == torch.strided and not tensor.is_meta
    return is_dense and tensor.dtype != torch.bool and tensor.numel() > 0


def _parameter_names(function: Callable[..., Any]) -> list[str]:
    """Looks through a module and the `apply` of an autograd function to their `forward`."""
    owner = getattr(function, "__self__", None)
    is_apply = isinstance(owner, type) and hasattr(owner, "setup_context") and hasattr(owner, "forward")
    try:
        parameters = inspect.signature(getattr(owner if is_apply else function, "forward", function)).parameters
    except (TypeError, ValueError):
        return []
    names = [name for name, each in parameters.items() if each.kind <= each.POSITIONAL_OR_KEYWORD]
    return names[1:] if is_apply and names[:1] == ["ctx"] else names
