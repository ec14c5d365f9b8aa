"""What one rounding costs, and how such errors add up."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from gpudbg import dtypes
from gpudbg.dtypes import Array
from gpudbg.judge.comparison.precision import FLOAT32, TF32, Arithmetic, Precision, is_on_grid, precision_of
from gpudbg.judge.error_analysis.memo import InputMemo
from gpudbg.large_arrays import cell_by_cell, holds_throughout

Error = Any
"""A bound on each cell's error, in the form in which errors add: squared for usual rounding, and plain for the worst.
It broadcasts to the value's shape. None means that the value is exact."""

_WIDE_MARGINS = {False: 8.0, True: 64.0}
"""One operation's error in units of a rounding, usually and at worst. There is room for fast intrinsics, and for
another algebraic form of the same formula. Mistakes are far larger than this in float32."""
_NARROW_MARGIN = 2.5
"""In 16 bits there is no such room. Independent roundings stay within 2.5 times their root sum of squares."""


class Untrackable(Exception):
    """The model does something through which errors cannot be followed, such as branching on a near tie."""


class Operand(NamedTuple):
    value: Any
    error: Error


@dataclass(frozen=True)
class Rounding:
    """The assumptions of one analysis."""

    arithmetic: Arithmetic
    worst: bool
    """Whether all roundings go the same way. Otherwise they are independent, as they always are in 16 bits."""
    on_tensor_cores: bool = False
    memo: InputMemo = field(default_factory=InputMemo, compare=False)

    @cached_property
    def is_narrow(self) -> bool:
        return self.arithmetic.operations.is_narrow

    @cached_property
    def wide(self) -> Rounding:
        """For constants, which a kernel works out in float32 or better whatever its arrays are."""
        return replace(self, arithmetic=Arithmetic(FLOAT32, FLOAT32)) if self.is_narrow else self

    @cached_property
    def step(self) -> float:
        """The relative error of one operation."""
        return self.step_of(self.arithmetic.operations)

    def step_of(self, precision: Precision) -> float:
        return (_NARROW_MARGIN if precision.is_narrow else _WIDE_MARGINS[self.worst]) * precision.unit

    def power(self, sizes: Any) -> Error:
        """Brings the sizes of errors, or of factors on errors, into the form in which they add. The array is new."""
        return power_of(sizes, self.worst)

    def reach(self, error: Error) -> Any:
        """Undoes `power`."""
        return error if self.worst else cell_by_cell(np.sqrt, error)

    def of(self, values: Any, times: float = 1.0) -> Error:
        """Returns the error of rounding these values, `times` over."""
        error = self.power(values)
        error *= self.power(self.step * times)
        return error

    def own(self, result: Any, times: float = 1.0) -> Error:
        """Returns the error that an operation adds to its result, which is more if the model itself uses 16 bits."""
        dtype = np.result_type(result)
        if dtype.itemsize <= 2 and (precision := precision_of(dtype)):
            times = max(times, self.step_of(precision) / self.step)
        error = self.of(result, times)
        if self.is_narrow and self.arithmetic.operations != TF32:
            error += self.power(self.arithmetic.operations.smallest)
        return error

    def holds(self, values: Any) -> bool:
        """Tells whether the arithmetic's type holds these values exactly."""
        flat: Array = np.asarray(values)
        if flat.dtype.kind == "c":
            return self.holds(flat.real) and self.holds(flat.imag)
        return bool(self.memo.call(_holds, self.arithmetic.operations, flat))


def power_of(sizes: Any, worst: bool) -> Error:
    kind = np.result_type(sizes).kind
    sizes = np.abs(sizes) if kind == "c" else sizes if kind == "f" else np.asarray(sizes, np.float64)
    return cell_by_cell(partial(np.abs if worst else np.square, dtype=np.float64), sizes)


def _holds(precision: Precision, values: Array) -> bool:
    return holds_throughout(lambda part: is_on_grid(dtypes.widen(part), precision), values)


def plus(*errors: Error) -> Error:
    """Adds errors, any of which may be None."""
    total = None
    for error in errors:
        total = error if total is None else total if error is None else total + error
    return total


def is_float(value: Any) -> bool:
    dtype = getattr(value, "dtype", None)
    return isinstance(value, float | complex) if dtype is None else dtype.kind == "c" or dtypes.is_float(dtype)


def is_boolean(value: Any) -> bool:
    return np.result_type(value).kind == "b"


def is_numeric(value: Any) -> bool:
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biufc" or value.dtype.name in dtypes.NAMES
    return isinstance(value, int | float | complex)


def displaced(value: Any, by: Any) -> Any:
    """Returns `value + by` in the value's own dtype. A boolean is flipped wherever `by` is not zero."""
    value = np.asarray(value)
    if value.dtype == bool:
        return value ^ (by != 0)
    if dtypes.is_integer(value.dtype):
        return value + np.rint(by).astype(np.int64).astype(value.dtype)
    return (dtypes.widen(value) + by).astype(value.dtype, copy=False)


def distance(one: Any, other: Any) -> Any:
    wide = [np.asarray(each, np.complex128 if np.iscomplexobj(each) else np.float64) for each in (one, other)]
    return np.abs(wide[0] - wide[1])
