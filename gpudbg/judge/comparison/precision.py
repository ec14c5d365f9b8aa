"""Floating-point formats, and the arithmetic of a kernel."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from gpudbg import dtypes
from gpudbg.dtypes import Array, DType, Mask
from gpudbg.errors import InputError, suggest


@dataclass(frozen=True)
class Precision:
    name: str
    bits: int
    """Of the significand, with the hidden one."""
    smallest: float
    """The spacing of its numbers next to zero."""
    largest: float

    @property
    def unit(self) -> float:
        """The largest relative error of one rounding to nearest."""
        return math.ldexp(1, -self.bits)

    @property
    def smallest_normal(self) -> float:
        return math.ldexp(self.smallest, self.bits - 1)

    @property
    def is_narrow(self) -> bool:
        return self.bits < FLOAT32.bits

    def half_step(self, sizes: Array) -> Array:
        """Returns the most that rounding moves float32 or float64 numbers of these sizes."""
        exponent_bits = dtypes.bits(np.array(np.inf, sizes.dtype))
        powers_of_two = (dtypes.bits(sizes) & exponent_bits).view(sizes.dtype)
        return np.asarray(np.maximum(powers_of_two * self.unit, self.smallest / 2))


def _of_float(dtype: DType) -> Precision:
    facts = ml_dtypes.finfo(dtype)
    return Precision(facts.dtype.name, facts.nmant + 1, float(facts.smallest_subnormal), float(facts.max))


FLOAT32, FLOAT16, BFLOAT16 = (_of_float(dtypes.parse(name)) for name in ("f32", "f16", "bf16"))
TF32 = Precision("tf32", 11, 2.0**-136, FLOAT32.largest)


@dataclass(frozen=True)
class Arithmetic:
    """How a kernel computes."""

    operations: Precision
    sums: Precision

    @classmethod
    def of(cls, precision: Precision) -> Arithmetic:
        """Returns the usual arithmetic in that precision: narrow operands are summed in float32."""
        return cls(precision, FLOAT32 if precision.is_narrow else precision)

    def __str__(self) -> str:
        return f"{self.operations.name} arithmetic" + (" and sums" if self.sums.is_narrow else "")


@functools.cache
def precision_of(dtype: DType) -> Precision | None:
    """Returns None for integers."""
    return None if dtypes.is_integer(dtype) else _of_float(dtype)


def narrowest(*precisions: Precision | None) -> Precision | None:
    return min(filter(None, precisions), key=lambda precision: precision.bits, default=None)


@functools.cache
def parse_precision(spelling: str) -> Precision:
    if spelling.lower() in ("tf32", "tfloat32", "xf32"):
        return TF32
    try:
        precision = precision_of(dtypes.parse(spelling))
    except InputError:
        precision = None
    if precision is None:
        known = ["tf32", *(name for name in dtypes.NAMES if "float" in name)]
        raise InputError(f"`{spelling}` is not a floating-point precision", hint=suggest(spelling, known, "precisions"))
    return precision


def on_grid(values: Array, precision: Precision) -> Mask:
    """Marks the values that have no more significant bits than the precision holds."""
    steps = np.ldexp(np.frexp(values)[0], precision.bits)
    fits: Mask = ((steps == np.rint(steps)) & (abs(values) <= precision.largest)) | ~np.isfinite(values)
    return fits


def is_on_grid(values: Array, precision: Precision) -> bool:
    """Says whether all the values are `on_grid`. Their bits mostly show that, several times sooner."""
    if values.dtype == np.float64 and values.size:
        spare_bits = int(np.bitwise_or.reduce(dtypes.bits(values), axis=None)) % 2 ** (53 - precision.bits)
        if not spare_bits and -precision.largest <= values.min() and values.max() <= precision.largest:
            return True
    return bool(on_grid(values, precision).all())
