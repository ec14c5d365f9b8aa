"""What the harness is given at run time: the launch's shape, the scalars, and a file for each tensor."""

from __future__ import annotations

import numbers
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gpudbg import dtypes
from gpudbg.capture.model import Launch, Reading, Run
from gpudbg.dtypes import Array
from gpudbg.errors import InputError
from gpudbg.geometry import Dim3, ceil_div, padded
from gpudbg.program import inputs
from gpudbg.program.inputs import is_input
from gpudbg.program.names import launch_names
from gpudbg.recipe.expressions import evaluate, evaluate_sizes
from gpudbg.recipe.schema import Recipe, Tensor
from gpudbg.reference import fitting
from gpudbg.reference.cache import ModelCache
from gpudbg.reference.evaluation import Model, Scope, Unread

_C_LITERALS = {"nullptr": 0, "NULL": 0, "true": 1, "false": 0}
_SMALL_INTEGERS = 16
"""Sums of such products are far from overflow."""


@dataclass(frozen=True)
class HarnessArguments:
    arguments: tuple[str, ...]
    scalars: Mapping[int, int | float]
    """By position. The other arguments are tensors."""
    launch: Launch
    shared: int

    @classmethod
    def of(cls, recipe: Recipe, arguments: tuple[str, ...], parameters: Sequence[str | None]) -> HarnessArguments:
        harness = recipe.harness
        assert harness is not None
        names = {"np": np, "cdiv": ceil_div, **_C_LITERALS, **recipe.params}
        tensors = {tensor.name: tensor for tensor in recipe.tensors}
        for tensor in (tensors[name] for name in arguments if name in tensors):
            if tensor.dtype is None:
                hint = "Give it a `dtype`." if tensor.struct is None else "It makes no structs: write a `main`."
                raise InputError(f"the harness cannot make `{tensor.name}`", place=tensor.place, hint=hint)
        scalars = {
            at: _scalar(text, {**dict.fromkeys(tensors), **names}, harness.place)
            for at, text in enumerate(arguments)
            if text not in tensors
        }
        named = {name: scalars[at] for at, name in enumerate(parameters) if name and at in scalars}
        names |= named
        grid, block = (_dimensions(key, getattr(harness, key), names, harness.place) for key in ("grid", "block"))
        shared = evaluate_sizes(harness.shared, names, key="shared", place=harness.place)
        if len(shared) != 1:
            raise InputError(f"`shared` gives {shared}", place=harness.place, hint="It is one number, of bytes.")
        return cls(arguments, scalars, Launch(recipe.kernel, 0, grid, block, 32, named), shared[0])

    def words(self, files: Mapping[str, Path]) -> tuple[str, ...]:
        given = (
            self.scalars[at] if at in self.scalars else f"@{files[text]}" for at, text in enumerate(self.arguments)
        )
        return tuple(map(str, (*self.launch.grid, *self.launch.block, self.shared, *given)))


def write_tensors(recipe: Recipe, call: HarnessArguments, folder: Path) -> dict[str, Path]:
    """Writes a file for each tensor. Those with `at_launch` come last, so that it can use the others."""
    run, names = Run("output", "none", optimised=True), launch_names(recipe, call.launch)
    model = Model(ModelCache(recipe), run, call.launch)
    files = {}
    for tensor in sorted(recipe.tensors, key=lambda tensor: tensor.at_launch is not None):
        if tensor.name in call.arguments:
            blank = np.zeros(evaluate_sizes(tensor.shape or "", names, key="shape", place=tensor.place), tensor.dtype)
            values = _at_launch(model, tensor, blank) if tensor.at_launch else _filled(recipe, tensor, blank)
            run.at_launch[tensor.name] = Reading(values, "global")
            files[tensor.name] = folder / tensor.name
            files[tensor.name].write_bytes(dtypes.encode(_stored(tensor, values, names)))
    return files


def _scalar(text: str, names: Mapping[str, Any], place: str) -> int | float:
    value = evaluate(text, names, key="args", place=place)
    if not isinstance(value, numbers.Real | np.bool_):
        hint = "An argument is a tensor's name, or an expression over the params that gives a number."
        raise InputError(f"the argument `{text}` is neither a tensor nor a number", place=place, hint=hint)
    return int(value) if isinstance(value, numbers.Integral | np.bool_) else float(value)


def _dimensions(key: str, text: str, names: Mapping[str, Any], place: str) -> Dim3:
    sizes = evaluate_sizes(text, names, key=key, place=place)
    if not 0 < len(sizes) <= 3 or 0 in sizes or max(sizes) >= 2**31:
        hint = "It needs x, y and z, or fewer, each 1 or more. `cdiv(N, 64)` divides and rounds up."
        raise InputError(f'`{key} = "{text}"` gives {sizes}', place=place, hint=hint)
    return padded(sizes, 1)


def _filled(recipe: Recipe, tensor: Tensor, blank: Array) -> Array:
    if not is_input(tensor):
        return blank
    if not dtypes.is_integer(blank.dtype):
        return inputs.filled(recipe.inputs or "random", tensor.name, blank)
    generator = np.random.default_rng(zlib.crc32(tensor.name.encode()))
    count = 2 if blank.dtype == bool else min(_SMALL_INTEGERS, 1 << (dtypes.bit_width(blank.dtype) - 1))
    return np.asarray(generator.integers(count, size=blank.shape, dtype=np.uint8)).astype(blank.dtype)


def _at_launch(model: Model, tensor: Tensor, blank: Array) -> Array:
    try:
        value = model.value(tensor.at_launch or "", Scope(), key="at_launch", place=tensor.place).array
    except Unread:
        hint = "It can use the other arguments that have no `at_launch`, and those listed above it."
        message = f"the `at_launch` of `{tensor.name}` uses a tensor that the harness has not made yet"
        raise InputError(message, place=tensor.place, hint=hint) from None
    fitted = fitting.fit_array(value, blank.shape)
    if fitted is None:
        raise fitting.misfit("at_launch", value.shape, tensor.name, blank.shape, tensor.place)
    return fitted.astype(blank.dtype)


def _stored(tensor: Tensor, values: Array, names: Mapping[str, Any]) -> Array:
    """Lays the values out in memory, with zeros in the gaps that `strides` leave."""
    strides = evaluate_sizes(tensor.strides, names, key="strides", place=tensor.place) if tensor.strides else ()
    if not strides or len(strides) != values.ndim or not values.size:  # A run reports strides that do not fit.
        return values
    axes: Sequence[Array] = np.indices(values.shape, sparse=True)
    offsets = np.asarray(sum(index * step for index, step in zip(axes, strides, strict=True)))
    stored = np.zeros(offsets.max() + 1, values.dtype)
    stored[offsets] = values
    return stored
