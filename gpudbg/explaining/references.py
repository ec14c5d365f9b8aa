"""The user's reference function, in PyTorch, NumPy, CuPy or JAX: as it is written, in float64, and on other inputs."""

from __future__ import annotations

import contextlib
import io
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gpudbg import dtypes
from gpudbg.arrayfiles.frameworks import is_torch_tensor, to_numpy
from gpudbg.dtypes import Array
from gpudbg.errors import InputError
from gpudbg.explaining.calls import CallArguments, Named, fresh_copies, gradient_of, is_unchanged, needs_gradient
from gpudbg.reference.evaluation import Value
from gpudbg.reference.protocol import Reference


class ReferenceFunction:
    """Runs a reference once as it is written and once in float64, and then as often as it is asked.

    `outputs` are what it returns, the gradients, and the arguments that it changes in place.
    """

    def __init__(self, function: Callable[..., Any], arguments: CallArguments, backward: bool | None) -> None:
        self._function, self._arguments = function, arguments
        self.arrays = dict(arguments.arrays)
        """The arguments' arrays, and the gradients that a backward pass is fed."""
        self._convert, given, results = self._first_run()
        self.is_torch = any(map(is_torch_tensor, (*results.values(), *given.values())))
        self.changed = [name for name in given if not is_unchanged(given[name], self.arrays[name])]
        has_backward = backward is not False and any(map(needs_gradient, given.values()))
        if upstream := _upstream_gradients(results) if has_backward else {}:
            self.arrays |= upstream
            results = arguments.call(function, given := fresh_copies(self.arrays))
        elif backward:
            hint = "Give a PyTorch reference, and arguments with requires_grad=True."
            raise InputError("the reference's results have no backward pass", hint=hint)
        self._as_written = results | {name: given[name] for name in self.changed}
        if not self._as_written:
            raise InputError("the reference returns no array and changes none", hint="Have it return its result.")
        self.outputs = list(self._as_written)
        self.why_not_float64: str | None = None
        self.is_exact = False
        """Whether it is known to compute from its arguments in float64 alone."""
        self.expected = self._in_float64()

    def as_written(self, output: str) -> Array:
        return to_numpy(self._as_written[output])

    @cached_property
    def inputs(self) -> dict[str, Array]:
        """The arrays as NumPy's, widened to 64 bits."""
        found = {name: to_numpy(array) for name, array in self.arrays.items()}
        return {name: values if values.dtype == bool else dtypes.widen(values) for name, values in found.items()}

    def evaluate(self, output: str, stand_ins: Mapping[str, Array]) -> Array:
        """Raises InputError if the reference cannot take the stand-ins."""
        return to_numpy(self._rerun(stand_ins)[output]) if stand_ins else self.expected[output]

    def intermediates(self, stand_ins: Mapping[str, Array]) -> list[Array]:
        if not self.is_torch:
            return []
        from gpudbg.explaining.torch_modes import OperatorResults

        recorder = OperatorResults()
        with recorder:
            self._rerun(stand_ins)
        return recorder.values

    def gradients(self, output: str, stand_ins: Mapping[str, Array], cell: int) -> dict[str, Array]:
        """Gives one cell's derivatives by autograd, or none where that cannot: for NumPy, or for a gradient."""
        if not self.is_torch or self._convert or self.why_not_float64 or output.endswith(gradient_of("")):
            return {}
        import torch

        fed = {gradient_of(name) for name in self.outputs}
        with contextlib.suppress(Exception), _quietly(), self._widening(), torch.enable_grad():
            own = {name: self._given(array, stand_ins.get(name)) for name, array in self.arrays.items()}
            inputs = {name: own[name].requires_grad_() for name in stand_ins if own[name].is_floating_point()}
            # The reference may change an argument in place, which autograd forbids for the tensor itself.
            given = {name: tensor.clone() for name, tensor in own.items() if name not in fed}
            results = given | self._arguments.call(self._function, given)
            found = torch.autograd.grad(results[output].flatten()[cell], list(inputs.values()), materialize_grads=True)
            return {name: to_numpy(each) for name, each in zip(inputs, found, strict=True)}
        return {}

    def _first_run(self) -> tuple[Callable[[Any], Any] | None, Named, Named]:
        """Gives it the function's own kind of arrays, and if it cannot use those, NumPy's and then CuPy's."""
        failure: Exception | None = None
        try:
            results = self._arguments.call(self._function, given := fresh_copies(self.arrays))
            has_tensors = any(map(is_torch_tensor, given.values()))
            if has_tensors and (not results or any(map(is_torch_tensor, results.values()))):
                return None, given, results
        except Exception as error:
            failure = error
        for convert in (
            np.asanyarray,
            *(sys.modules[name].asarray for name in ("cupy", "jax.numpy") if name in sys.modules),
        ):
            given = {name: convert(_computable(to_numpy(array))) for name, array in self.arrays.items()}
            try:
                return convert, given, self._arguments.call(self._function, given)
            except Exception as error:
                failure = failure or error
        assert failure
        raise failure

    def _in_float64(self) -> dict[str, Array]:
        try:
            results = self._run({})
            expected = {name: to_numpy(results[name]) for name in self.outputs}
            if all(expected[name].shape == np.shape(self._as_written[name]) for name in self.outputs):
                return expected
            self.why_not_float64 = "its results have other shapes there"
        except Exception as error:
            self.why_not_float64 = str(error).partition("\n")[0] or type(error).__name__
        return {name: self.as_written(name) for name in self.outputs}

    def _rerun(self, stand_ins: Mapping[str, Array]) -> Named:
        try:
            return self._run(stand_ins)
        except Exception as error:
            raise InputError(f"the reference fails on changed inputs: {error}") from error

    def _run(self, stand_ins: Mapping[str, Array]) -> Named:
        with _quietly(), self._widening() as widening:
            given = {name: self._given(array, stand_ins.get(name)) for name, array in self.arrays.items()}
            if self.is_torch and widening:
                widening.met_rounded_values = False  # The arguments are the same for the kernel.
            results = self._arguments.call(self._function, given)
        self.is_exact = bool(self.is_torch and widening and not widening.met_rounded_values)
        return results | {name: given[name] for name in self.changed}

    def _given(self, array: Any, stand_in: Array | None) -> Any:
        """Returns a new array of the reference's own kind. Whole numbers keep their type."""
        is_wide = self.why_not_float64 is None
        if self._convert or not is_torch_tensor(array):
            own = _computable(to_numpy(array))
            dtype = np.float64 if is_wide and dtypes.is_float(own.dtype) else own.dtype
            return (self._convert or np.asanyarray)((own if stand_in is None else stand_in).astype(dtype))
        import torch

        values = array.detach() if stand_in is None else torch.from_numpy(np.array(stand_in))
        wide = torch.float64 if is_wide and array.is_floating_point() else array.dtype
        return values.to(array.device, wide, copy=True).requires_grad_(array.requires_grad)

    def _widening(self) -> contextlib.AbstractContextManager[Any]:
        if self.why_not_float64 is None and self.is_torch:
            from gpudbg.explaining.torch_modes import InFloat64

            return InFloat64()
        enable_x64 = getattr(sys.modules.get("jax"), "enable_x64", None)
        return contextlib.nullcontext() if enable_x64 is None or self.why_not_float64 else enable_x64(True)


@dataclass(frozen=True)
class OutputReference:
    """A `Reference` for one output of the function. `names` are the inputs that the traced launch was given."""

    function: ReferenceFunction
    output: str
    names: tuple[str, ...]
    slack: Array | None = None
    """How far the kernel, computed again in float64, may be from it in each cell. None if that proves nothing."""

    @property
    def inputs(self) -> Mapping[str, Array]:
        return {name: self.function.inputs[name] for name in self.names}

    def evaluate(self, stand_ins: Mapping[str, Array] | None = None) -> Value:
        return Value(self.function.evaluate(self.output, stand_ins or {}))

    def intermediates(self, stand_ins: Mapping[str, Array]) -> list[Array]:
        return self.function.intermediates(stand_ins)

    def gradients(self, stand_ins: Mapping[str, Array], cell: int) -> Mapping[str, Array]:
        return self.function.gradients(self.output, stand_ins, cell)

    def with_shape(self, shape: tuple[int, ...]) -> Reference:
        return self


def _upstream_gradients(results: Named) -> Named:
    """Draws a gradient for each result that has a backward pass. They are the same in every run."""
    differentiable = {name: result for name, result in results.items() if needs_gradient(result)}
    if not differentiable:
        return {}
    import torch

    random = torch.Generator().manual_seed(0)
    return {
        gradient_of(name): torch.randn(result.shape, generator=random).to(result.device, result.dtype)
        for name, result in differentiable.items()
    }


def _computable(values: Array) -> Array:
    """Copies an array. The floating-point types that NumPy itself lacks become float32."""
    is_foreign = dtypes.is_float(values.dtype) and values.dtype.type.__module__ != "numpy"
    return values.astype(np.float32 if is_foreign else values.dtype)


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """What the reference prints or warns of was seen in its first run."""
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        yield
