"""Whether errors look like rounding, and whose.

Rounding touches most cells, by like amounts, and as often up as down. Sums in 16 bits also leave every result on
that type's grid. A mistake is seldom all of these.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from gpudbg import dtypes
from gpudbg.dtypes import Array, Mask
from gpudbg.judge.comparison import cells
from gpudbg.judge.comparison.scale import Scale
from gpudbg.judge.comparison.tolerance import BFLOAT16, FLOAT16, FLOAT32, TF32, Precision, parse_precision

LONGEST_SUM = 16384
"""How long a sum may be supposed to be, when its length is not known."""
DROPPED_STEP_BIAS = 0.0015
"""A mean error of this size may be one step dropped from 256."""
_SAMPLE = 8192
_SHORTEST_LINE = 6
_FEW = 16
"""With fewer cells than this, nothing can be said of how the errors are spread."""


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
    is_offset: bool
    """The same amount was added to different values, which rounding never does."""

    @property
    def is_few(self) -> bool:
        return self.actual.size < _FEW

    @property
    def leans(self) -> bool:
        """Whether the bias is more than chance."""
        return not self.is_few and abs(self.bias) > 6 * self.scatter / math.sqrt(self.actual.size)

    @property
    def could_hide_a_step(self) -> bool:
        """One step dropped from 256 takes 0.4% off the sums' mean, and scatters them by 6% of their deviation."""
        least = math.hypot(0.002 * self.expected.mean(), 0.015 * self.expected.std())
        overall = math.sqrt(np.square(self.actual - self.expected).mean())
        return overall >= least or (self.leans and abs(self.bias) >= DROPPED_STEP_BIAS)

    @property
    def is_constant(self) -> bool:
        """Cells with equal terms round alike, so that their errors look like a factor."""
        return bool(np.ptp(self.expected) == 0)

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
    unevenness = _unevenness((got - wanted)[usable].real) if np.ptp(wanted[usable].real) else math.inf
    got, wanted = got[keep], wanted[keep]
    errors = got / wanted - 1
    sizes, errors = np.sort(np.abs(errors)), errors.real
    middle = _median(errors)
    distance = _median(np.abs(errors - middle))
    bias = float(np.clip(errors, middle - 5 * distance, middle + 5 * distance).mean())
    quartile, level = float(sizes[sizes.size // 4]), float(sizes[sizes.size // 2])
    is_offset = 4 * unevenness < (min(_unevenness(errors), 1) if errors.size > 1 else 1)
    return Noise(got.real, wanted.real, quartile, level, bias, distance / max(abs(1 + middle), 1e-30), is_offset)


def cause(noise: Noise, declared: Precision, terms: int | None, rank: Callable[[], int]) -> Cause | None:
    """The finest arithmetic, no finer than the declared one, that gives such errors. `rank` is `error_rank`."""
    if noise.level <= 0.55 * declared.unit or (noise.level > 4 * declared.unit and noise.is_offset):
        return None
    if declared.bits >= FLOAT32.bits:
        if declared.bits > FLOAT32.bits and _products_fit(noise, FLOAT32, most=FLOAT32.error(terms)):
            return Cause(FLOAT32)
        if _long_float32_sums_fit(noise, terms):
            return Cause(FLOAT32, 8 * terms if terms else 2 * LONGEST_SUM)
    on_float16, on_bfloat16 = (on_grid(noise.actual, half).all() for half in (FLOAT16, BFLOAT16))
    for precision in (FLOAT16 if on_float16 and not on_bfloat16 else TF32, BFLOAT16):
        if precision.bits < declared.bits and _products_fit(noise, precision, most=2 * precision.unit):
            return Cause(precision)
        sums = FLOAT16 if precision is TF32 and declared == FLOAT16 else precision
        if sums is not TF32 and sums.bits <= declared.bits and _sums_fit(noise, sums, terms) and rank() < 4:
            needed = 2 ** math.ceil(2 * math.log2(max(4 * noise.level / sums.unit, 2)))
            return Cause(sums, terms or min(needed, LONGEST_SUM))
    return None


def error_rank(actual: Array, expected: Array) -> int:
    """Or 0 if it is not low. Lost terms of a matrix product leave a low rank, and the rounding of sums does not."""
    errors = dtypes.widen(actual[:96, :96]) - dtypes.widen(expected[:96, :96])
    if min(errors.shape) < _FEW or not np.isfinite(errors).all():
        return 0
    for axis in (1, 0):
        errors /= np.maximum(np.abs(errors).mean(axis=axis, keepdims=True), 1e-300)
    return cells.low_rank(errors) or 0


def line_factors(
    actual: Array, expected: Array, judged: Mask | None, unit: float, least: float
) -> tuple[str, float] | None:
    """Whether many rows or columns are each off by a factor of their own that no rounding gives, and its usual size.

    Values up to `least` do not count: they have cancelled, or have fewer digits.
    """
    part = np.ix_(*(cells.spread(size, 128) for size in actual.shape))
    got, wanted = (cells.numbers(values[part]).real.astype(np.float64) for values in (actual, expected))
    usable = np.isfinite(got) & np.isfinite(wanted) & (np.abs(wanted) > least) & (judged is None or judged[part])
    errors = np.where(usable, got / wanted - 1, np.nan)
    for noun, lines in (("row", errors), ("column", errors.T)):
        lines = lines[np.count_nonzero(~np.isnan(lines), axis=1) >= _SHORTEST_LINE]
        factors = _medians(lines)
        is_off = (np.abs(factors) > 2.5 * unit) & (_medians(np.abs(lines - factors[:, None])) <= unit / 2)
        if lines.size and is_off.mean() >= 0.25:
            return noun, _median(np.abs(factors[is_off]))
    return None


def _medians(lines: Array) -> Array:
    """Of each line, NaN aside. np.nanmedian is several times slower."""
    middles = np.count_nonzero(~np.isnan(lines), axis=1) // 2
    return np.take_along_axis(np.sort(lines, axis=1), middles[:, None], axis=1)[:, 0]


def lean(noise: Noise, stored: Precision) -> float:
    """The bias, less the part that comes from storing the expected values in a coarse type."""
    fraction, exponent = np.frexp(noise.expected)
    nearest = np.ldexp(np.rint(np.ldexp(fraction, stored.bits)), exponent - stored.bits)
    return float((noise.actual / nearest).mean() - 1)


def on_grid(values: Array, precision: Precision) -> Mask:
    """Which values have no more significant bits than the precision holds."""
    steps = np.ldexp(np.frexp(values)[0], precision.bits)
    fits: Mask = ((steps == np.rint(steps)) & (abs(values) <= precision.largest)) | ~np.isfinite(values)
    return fits


def _products_fit(noise: Noise, precision: Precision, most: float) -> bool:
    if noise.level > most * (3 if noise.is_few else 1) or _small_and_whole(noise, 2 ** max(precision.bits, 10)):
        return False
    if noise.is_few or abs(noise.bias) <= 4 * noise.scatter:
        return True
    # Tensor cores truncate to tf32. With terms of one sign, that shrinks every sum by nearly the same factor.
    least_scatter = TF32.unit / (500 if noise.one_signed else 32)
    return (
        precision.bits == TF32.bits and -2.5 * TF32.unit < noise.bias < -TF32.unit / 4 and noise.scatter > least_scatter
    )


def _long_float32_sums_fit(noise: Noise, terms: int | None) -> bool:
    # In the worst order, every addition rounds the same way.
    worst = FLOAT32.error(terms or LONGEST_SUM) + FLOAT32.unit * (terms or LONGEST_SUM) / 4
    if noise.level > worst or _small_and_whole(noise, 2**23):
        return False
    if noise.is_few or noise.is_constant:
        return True
    return noise.level < TF32.unit / 8 and noise.scatter > max(abs(noise.bias) / 100, 4 * FLOAT32.unit)


def _sums_fit(noise: Noise, precision: Precision, terms: int | None) -> bool:
    if not on_grid(noise.actual, precision).all() or _small_and_whole(noise, 2 ** (precision.bits - 1)):
        return False
    unit, length = precision.unit, terms or LONGEST_SUM
    walk = unit * (1 + math.sqrt(length) / 2)
    if noise.is_few:
        # A round number lies on every grid.
        is_round = on_grid(noise.actual, replace(precision, bits=precision.bits - 5)).all()
        return (noise.level <= (3 * walk if terms else walk) and not is_round) or _stalled(noise, precision, length)
    variation = _median(np.abs(noise.expected - _median(noise.expected))) / _median(np.abs(noise.expected))
    if noise.scatter > min(walk, max(0.08, variation / 3)):
        return _stalled(noise, precision, length)
    if abs(noise.bias) <= max(noise.scatter, 2 * unit):
        return True
    # A growing sum loses more and more of each term. A plain factor would leave only one rounding's scatter.
    drifts = noise.one_signed and -0.99 < noise.bias < 0.5 and abs(noise.bias) <= length * unit / 4
    uneven = noise.scatter > 0.7 * unit or (noise.is_constant and abs(noise.bias) < 0.25)
    return (drifts and uneven) or _stalled(noise, precision, length)


def _stalled(noise: Noise, precision: Precision, length: int) -> bool:
    """A sum stops growing at the power of two where its terms are less than half a step."""
    sizes = np.abs(noise.actual)
    stuck = (np.frexp(sizes)[0] == 0.5) & (sizes >= 2 ** (precision.bits - 2))
    short = (sizes < np.abs(noise.expected)) & (sizes * length * precision.unit >= np.abs(noise.expected) / 2)
    return bool(noise.one_signed and (stuck & short).mean() > 0.5)


def _small_and_whole(noise: Noise, limit: int) -> bool:
    """Small whole numbers add and multiply without any rounding."""
    whole = (noise.expected == np.rint(noise.expected)).all()
    return bool(whole and np.median(np.abs(noise.expected)) <= limit * 0.75)


def _unevenness(values: Array) -> float:
    middle = _median(values)
    return _median(np.abs(values - middle)) / abs(middle) if middle else math.inf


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
            if np.count_nonzero(on_grid(cells.numbers(actual[rest]), precision)) * 2 >= rest[0].size:
                return precision
    return None


def _converted(actual: Array, expected: Array, precision: Precision) -> bool:
    got, wanted = dtypes.widen(actual), dtypes.widen(expected)
    step = np.maximum(np.ldexp(1.0, np.frexp(wanted)[1] - precision.bits), precision.smallest)
    return bool(
        (on_grid(got, precision) & (np.abs(got - wanted) < step) & ((got != 0) | (step > 2 * abs(wanted)))).all()
    )
