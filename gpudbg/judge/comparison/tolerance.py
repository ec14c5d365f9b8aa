"""How far a value may be from the expected one. docs/tolerance.md gives the rules."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from gpudbg import dtypes
from gpudbg.dtypes import Array, DType
from gpudbg.errors import InputError, suggest
from gpudbg.judge.comparison.cells import Index
from gpudbg.judge.comparison.scale import Scale

USUAL_TERMS = 1024
"""The length of sums that a bound allows for when none is known."""


@dataclass(frozen=True)
class Tolerance:
    """What the user asked for."""

    exact: bool | None = None
    atol: float | None = None
    rtol: float | None = None
    precision: str | None = None
    terms: int | None = None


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

    def error(self, terms: int | None) -> float:
        """The error, relative to the data's scale, of products in this precision that are summed in 32 bits or more."""
        if self.bits < FLOAT32.bits:
            return 6 * self.unit + FLOAT32.error(terms)
        terms = terms or USUAL_TERMS
        # Fast-math functions; roundings that add up as a random walk; tensor cores, which truncate once in 16 terms.
        return self.unit * (64 + 3 * math.sqrt(terms) + terms / 8)


def _of_float(dtype: DType) -> Precision:
    facts = ml_dtypes.finfo(dtype)
    return Precision(facts.dtype.name, facts.nmant + 1, float(facts.smallest_subnormal), float(facts.max))


FLOAT32, FLOAT16, BFLOAT16 = (_of_float(dtypes.parse(name)) for name in ("float32", "float16", "bfloat16"))
TF32 = Precision("tf32", 11, 2.0**-136, FLOAT32.largest)


@functools.cache
def precision_of(dtype: DType) -> Precision | None:
    """None for integers."""
    return None if dtypes.is_integer(dtype) else _of_float(dtype)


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


@dataclass(frozen=True)
class Bound:
    """A cell is right within `atol + rtol * |expected| + stol * (the data's scale at that cell)`."""

    atol: float = 0.0
    rtol: float = 0.0
    stol: float = 0.0
    scale: Scale | None = None
    reason: str = ""

    @property
    def is_exact(self) -> bool:
        return not (self.atol or self.rtol or self.stol)

    @property
    def typical_atol(self) -> float:
        return self.atol + (self.stol * self.scale.typical if self.scale else 0.0)

    def allowance(self, expected: Array, at: Index) -> Array:
        allowed: Array = np.abs(expected)
        allowed *= self.rtol
        allowed += self.atol
        if self.scale is not None:
            allowed += self.scale.at(at, self.stol)
        return allowed

    def __str__(self) -> str:
        if self.is_exact:
            return "exact"
        if self.scale is None:
            return f"within {self.atol:.3g} + {self.rtol:.3g} × |expected|"
        return f"within about {self.typical_atol:.2g} + {self.rtol:.2g} × |expected| ({self.reason})"


EXACT = Bound()


def derive(arithmetic: Precision, stored: Precision, terms: int | None, scale: Scale) -> Bound:
    error = arithmetic.error(terms)
    sums = f", sums of {terms:,}" if terms and terms > 1 else ""
    storage = f", stored as {stored.name}" if stored.bits < arithmetic.bits else ""
    return Bound(
        # GPUs often flush float32's subnormal numbers to zero.
        atol=max(stored.smallest, arithmetic.smallest, 2.0**-126 if arithmetic.bits <= FLOAT32.bits else 0.0),
        rtol=error + 2 * stored.unit,
        stol=error,
        scale=scale,
        reason=f"{arithmetic.name} arithmetic{sums}{storage}, values near {scale.typical:.2g}",
    )
