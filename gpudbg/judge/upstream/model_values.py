"""The values that a model has on its way to the output, which a tensor between two kernels may or should hold."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from gpudbg import dtypes
from gpudbg.dtypes import Array, DType, Mask
from gpudbg.errors import InputError
from gpudbg.reference.evaluation import Value
from gpudbg.reference.protocol import Reference

_WIDE_ROUNDINGS, _NARROW_ROUNDINGS = 64, 2
"""A stored value is the model's within so many steps of its type: of 32 bits or more, and of fewer."""


@dataclass(frozen=True, eq=False)
class ModelValue:
    """One of them, as a Reference of its own."""

    model: Reference
    number: int
    array: Array

    @property
    def inputs(self) -> Mapping[str, Array]:
        return self.model.inputs

    def evaluate(self, stand_ins: Mapping[str, Array] | None = None) -> Value:
        found = self.intermediates(stand_ins)[self.number :] if stand_ins else [self.array]
        if not found or found[0].size != self.array.size:
            raise InputError("the model takes another course with these inputs")
        return Value(found[0].reshape(self.array.shape))

    def with_shape(self, shape: tuple[int, ...]) -> Reference:
        return self

    def intermediates(self, stand_ins: Mapping[str, Array]) -> list[Array]:
        return _all_of(self.model, {**self.inputs, **stand_ins})[: self.number + 1]


def _all_of(model: Reference, inputs: Mapping[str, Array]) -> list[Array]:
    return [*(dtypes.as_doubles(each).ravel() for each in inputs.values()), *model.intermediates(inputs)]


def model_values(models: Iterable[Reference]) -> list[ModelValue]:
    return [ModelValue(each, *pair) for each in models for pair in enumerate(_all_of(each, each.inputs))]


def rounding_of(expected: Array, dtype: DType) -> Array:
    """Gives what a right value of this type may be off by, at its own size or at a typical one's."""
    if dtypes.is_integer(dtype):
        return np.full(expected.shape, 0.5)
    sizes = np.nan_to_num(np.abs(dtypes.as_doubles(expected)), nan=0, posinf=0)
    steps = _WIDE_ROUNDINGS if dtype.itemsize >= 4 else _NARROW_ROUNDINGS
    return np.asarray(steps * float(ml_dtypes.finfo(dtype).eps) * np.maximum(sizes, sizes.mean()))


def differing(values: Array, expected: Array) -> Mask:
    """Marks the first cells of `values` that are not the expected ones."""
    actual, expected = dtypes.as_doubles(values[: expected.size]), expected.ravel()
    is_close: Mask = (np.abs(actual - expected) <= rounding_of(expected, values.dtype)) | (actual == expected)
    return ~is_close
