"""Whether errors look like rounding, and whose.

Rounding touches most cells, by like amounts, and as often up as down. Sums in 16 bits also leave every result on
that type's grid. A mistake is seldom all of these.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from gpudbg import dtypes
from gpudbg.dtypes import Array, Mask
from gpudbg.judge import cells
from gpudbg.judge.scale import Scale
from gpudbg.judge.tolerance import FLOAT32, TF32, Precision, parse_precision

LONGEST_SUM = 16384
"""How long a sum may be supposed to be, when its length is not known."""
_SAMPLE = 8192
_FEW = 16
"""With fewer cells than this, nothing can be said of how the errors are spread."""
_FLOAT16, _BFLOAT16 = parse_precision("float16"), parse_precision("bfloat16")


@dataclass(frozen=True)
class Noise:
    """The relative errors of a sample of the cells that did not cancel to nearly nothing."""

    actual: Array
    expected: Array
    quartile: float
    level: float
    """The lower quartile and the median of the errors' sizes."""
    bias: float
    """The mean error. Negative is towards zero."""
    scatter: float
    """The median distance of an error from the median error, relative to the actual value."""

    @property
    def is_few(self) -> bool:
        return self.actual.size < _FEW

    @property
    def leans(self) -> bool:
        """Whether the bias is more than chance."""
        return not self.is_few and abs(self.bias) > 6 * self.scatter / math.sqrt(self.actual.size)

    @property
    def one_signed(self) -> bool:
        return bool(abs(np.sign(self.expected).mean()) > 0.9)


@dataclass(frozen=True)
class Cause:
    precision: Precision
    terms: int | None = None
    """When sums in that precision are needed to explain the errors: about how long they are."""


def measure(actual: Array, expected: Array, judged: Mask | None, scale: Scale) -> Noise | None:
    """Of two matrices. None when no cell has anything to tell."""
    flat = cells.spread(actual.size, _SAMPLE) if judged is None else cells.sample(judged, _SAMPLE)
    at = np.divmod(flat, actual.shape[1])
    got, wanted = dtypes.widen(actual[at]), dtypes.widen(expected[at])
    usable = np.isfinite(got) & np.isfinite(wanted) & (wanted != 0)
    large = usable & (np.abs(wanted) >= scale.at(at) / 4)
    keep = large if large.any() else usable
    if not keep.any():
        return None
    got, wanted = got[keep], wanted[keep]
    errors = got / wanted - 1
    sizes, errors = np.sort(np.abs(errors)), errors.real
    middle = _median(errors)
    distance = _median(np.abs(errors - middle))
    bias = float(np.clip(errors, middle - 5 * distance, middle + 5 * distance).mean())
    quartile, level = float(sizes[sizes.size // 4]), float(sizes[sizes.size // 2])
    return Noise(got.real, wanted.real, quartile, level, bias, distance / max(abs(1 + middle), 1e-30))


def cause(noise: Noise, declared: Precision, terms: int | None) -> Cause | None:
    """The finest arithmetic, no finer than the declared one, that gives such errors."""
    if noise.level <= declared.unit:
        return None
    if declared.bits >= FLOAT32.bits:
        if declared.bits > FLOAT32.bits and _products_fit(noise, FLOAT32, most=FLOAT32.error(terms)):
            return Cause(FLOAT32)
        if _long_float32_sums_fit(noise, terms):
            return Cause(FLOAT32, max(LONGEST_SUM, 4 * (terms or 0)))
    half = _FLOAT16 if on_grid(noise.actual, _FLOAT16).all() else TF32
    for precision in (half, _BFLOAT16):
        if precision.bits < declared.bits and _products_fit(noise, precision, most=2 * precision.unit):
            return Cause(precision)
        if precision is not TF32 and precision.bits <= declared.bits and _sums_fit(noise, precision, terms):
            needed = 2 ** math.ceil(2 * math.log2(max(4 * noise.level / precision.unit, 2)))
            return Cause(precision, terms or min(needed, LONGEST_SUM))
    return None


def has_structure(actual: Array, expected: Array, scale: Scale) -> bool:
    """Whether the errors have a low rank, as lost terms of a matrix product do, and the rounding of sums never does."""
    corner = (slice(0, 96), slice(0, 96))
    errors = (dtypes.widen(actual[corner]) - dtypes.widen(expected[corner])) / scale.at(corner)
    return bool(np.isfinite(errors).all()) and (cells.low_rank(cells.centred(errors)) or 0) >= 4


def lean(noise: Noise, stored: Precision) -> float:
    """The bias, less the part that comes from storing the expected values in a coarse type."""
    fraction, exponent = np.frexp(noise.expected)
    nearest = np.ldexp(np.rint(np.ldexp(fraction, stored.bits)), exponent - stored.bits)
    return float((noise.actual / nearest).mean() - 1)


def on_grid(values: Array, precision: Precision) -> Mask:
    """Which values have no more significant bits than the precision holds."""
    steps = np.ldexp(np.frexp(values)[0], precision.bits)
    fits: Mask = (steps == np.rint(steps)) | np.isnan(values)
    return fits


def _products_fit(noise: Noise, precision: Precision, most: float) -> bool:
    if noise.level > most * (3 if noise.is_few else 1) or _exactly_held(noise, precision):
        return False
    if noise.is_few or abs(noise.bias) <= 4 * noise.scatter:
        return True
    # Tensor cores truncate to tf32. With terms of one sign, that shrinks every sum by nearly the same factor.
    truncated = -2.5 * TF32.unit < noise.bias < -TF32.unit / 2 and noise.scatter > TF32.unit / 500
    return precision is TF32 and truncated and noise.one_signed


def _long_float32_sums_fit(noise: Noise, terms: int | None) -> bool:
    if noise.level > FLOAT32.error(max(LONGEST_SUM, terms or 0)) * 2 or _exactly_held(noise, FLOAT32):
        return False
    if noise.is_few or np.ptp(noise.expected) == 0:
        return True
    return noise.level < TF32.unit / 8 and noise.scatter > max(abs(noise.bias) / 100, 4 * FLOAT32.unit)


def _sums_fit(noise: Noise, precision: Precision, terms: int | None) -> bool:
    if not on_grid(noise.actual, precision).all() or _exactly_held(noise, precision):
        return False
    unit, length = precision.unit, terms or LONGEST_SUM
    walk = unit * (1 + math.sqrt(length) / 2)
    if noise.is_few:
        return noise.level <= (3 * walk if terms else min(walk, 16 * unit)) or _stalled(noise, precision, length)
    variation = _median(np.abs(noise.expected - _median(noise.expected))) / _median(np.abs(noise.expected))
    if noise.scatter > min(walk, max(0.08, variation / 3)):
        return _stalled(noise, precision, length)
    if abs(noise.bias) <= max(noise.scatter, 2 * unit):
        return True
    # A growing sum loses more and more of each term. A plain factor would leave only one rounding's scatter.
    drifts = noise.one_signed and -0.99 < noise.bias < 0.5 and abs(noise.bias) <= length * unit / 4
    return (drifts and noise.scatter > 0.7 * unit) or _stalled(noise, precision, length)


def _stalled(noise: Noise, precision: Precision, length: int) -> bool:
    """A sum stops growing at the power of two where its terms are less than half a step."""
    sizes = np.abs(noise.actual)
    stuck = (np.frexp(sizes)[0] == 0.5) & (sizes >= 2 ** (precision.bits - 2))
    short = (sizes < np.abs(noise.expected)) & (sizes * length * precision.unit >= np.abs(noise.expected) / 2)
    return bool(noise.one_signed and (stuck & short).mean() > 0.5)


def _exactly_held(noise: Noise, precision: Precision) -> bool:
    """Small whole numbers add and multiply without any rounding."""
    whole = (noise.expected == np.rint(noise.expected)).all()
    return bool(whole and np.abs(noise.expected).max() <= 2 ** (precision.bits - 1))


def _median(values: Array) -> float:
    return float(np.partition(values, values.size // 2)[values.size // 2])


def conversion(actual: Array, expected: Array, wrong: Mask) -> Precision | None:
    """The narrower type that the expected values went through, if that is all that happened to them."""
    stored = parse_precision(actual.dtype.name)
    names = ("float8_e5m2", "float8_e4m3fn", "bfloat16", "float16", "tf32", "float32")
    probe = np.divmod(cells.sample(wrong, 64), actual.shape[1])
    for precision in map(parse_precision, names):
        # One or two round numbers lie on a coarse grid by chance.
        if precision.bits >= stored.bits or (precision.bits < 8 and np.unique(actual[probe]).size < 8):
            continue
        if _converted(actual[probe], expected[probe], precision) and all(
            _converted(actual[piece][wrong[piece]], expected[piece][wrong[piece]], precision)
            for piece in cells.pieces(actual.shape)
        ):
            rest = np.divmod(cells.sample(~wrong, 64), actual.shape[1])
            if on_grid(cells.numbers(actual[rest]), precision).mean() > 0.5 or not rest[0].size:
                return precision
    return None


def _converted(actual: Array, expected: Array, precision: Precision) -> bool:
    got, wanted = dtypes.widen(actual), dtypes.widen(expected)
    step = np.maximum(np.ldexp(1.0, np.frexp(wanted)[1] - precision.bits), precision.smallest)
    return bool(
        (on_grid(got, precision) & (np.abs(got - wanted) < step) & ((got != 0) | (step > 2 * abs(wanted)))).all()
    )
