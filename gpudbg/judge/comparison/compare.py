"""Which cells are wrong."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from gpudbg import dtypes
from gpudbg.dtypes import Array, Mask
from gpudbg.judge.comparison import rounding, scale
from gpudbg.judge.comparison.cells import as_matrix, numbers, sample
from gpudbg.judge.comparison.pair import Pair, fitted
from gpudbg.judge.comparison.rounding import Cause, Noise
from gpudbg.judge.comparison.tolerance import (
    BFLOAT16,
    EXACT,
    FLOAT32,
    TF32,
    Bound,
    Precision,
    Tolerance,
    derive,
    parse_precision,
    precision_of,
)

Magnitude = Callable[[], Array | float | None]

_WIDEST_ERROR = 24
"""Among millions of honest errors, none is this many times the median."""


@dataclass(frozen=True)
class Comparison:
    limit: Bound = EXACT
    """The bound, for `Evidence.limit`."""
    wrong: Mask | None = None
    """None when no cell is wrong, and when `rounding` is set."""
    rounding: str | None = None
    """Set when the errors may be rounding, but not of a kind that can pass: what they look like, and the key to set."""
    excused: Mask | None = None
    """With `rounding`: the cells that are outside `limit`, if any."""
    zeros_would_pass: bool = False

    @property
    def count(self) -> int:
        return 0 if self.wrong is None else int(np.count_nonzero(self.wrong))

    @property
    def bound(self) -> str:
        return str(self.limit)


def compare(
    actual: Array,
    expected: Array,
    tolerance: Tolerance,
    *,
    judged: Mask | None = None,
    exact_by_default: bool = False,
    terms: int | None = None,
    magnitude: Magnitude | None = None,
) -> Comparison:
    """Compare `actual`, in the dtype it was stored in, with `expected`, which broadcasts to it.

    exact_by_default  the expression only indexes. An expected value is then rounded to `actual`'s dtype, and no more.
    terms             the inferred length of the longest sum (1 for none); `tolerance.terms` overrides it.
    magnitude         each cell's sum of its terms' sizes, such as |A| @ |B|. Called only if a cell fails without it.
    """
    if actual.size == 0:
        return Comparison()
    pair = Pair.of(actual, expected, judged)
    stored = precision_of(actual.dtype)
    with np.errstate(all="ignore"):
        if tolerance.exact:
            return Comparison(wrong=pair.outside(EXACT))
        if tolerance.atol is not None or tolerance.rtol is not None:
            bound = Bound(tolerance.atol or 0.0, tolerance.rtol or 0.0)
            return Comparison(bound, pair.outside(bound), zeros_would_pass=pair.zeros_pass(bound))
        if stored is None or (exact_by_default and tolerance.exact is None and tolerance.precision is None):
            wrong = pair.outside(EXACT)
            return _as_conversion(pair, wrong, EXACT) or Comparison(wrong=wrong)
        if pair.identical():
            return Comparison()
        stored = min(stored, precision_of(expected.dtype) or stored, key=lambda precision: precision.bits)
        declared = parse_precision(tolerance.precision) if tolerance.precision else None
        result = _by_arithmetic(pair, stored, declared, tolerance.terms or terms, magnitude)
        return (_as_magnified(pair, result) if stored.bits >= FLOAT32.bits else None) or result


def _as_conversion(pair: Pair, wrong: Mask | None, bound: Bound) -> Comparison | None:
    if wrong is None or not dtypes.is_float(pair.actual.dtype) or pair.expected.dtype.kind == "c":
        return None
    through = rounding.conversion(pair.actual, pair.expected, as_matrix(wrong))
    if through is None:
        return None
    message = f"the values are the expected ones rounded to {through.name}"
    return Comparison(bound, rounding=f'{message}: if that is meant, set precision = "{through.name}"', excused=wrong)


def _by_arithmetic(
    pair: Pair, stored: Precision, declared: Precision | None, terms: int | None, magnitude: Magnitude | None
) -> Comparison:
    # An 8-bit or 4-bit result was computed in something wider.
    arithmetic = declared or (stored if stored.bits >= BFLOAT16.bits else BFLOAT16)
    size = scale.measure(pair.expected, pair.judged)
    bound = derive(arithmetic, stored, terms, size)
    wrong = pair.outside(bound)
    if wrong is not None and magnitude is not None and (total := magnitude()) is not None:
        # The length of a vector of random terms, from the sum of their sizes.
        least = np.nan_to_num(np.abs(total) * (1.6 / math.sqrt(terms or 1)), posinf=0)
        size = replace(size, least=fitted(np.asarray(least), pair.shape))
        bound = replace(bound, scale=size)
        wrong = pair.outside(bound)
    if wrong is None and min(arithmetic.bits, stored.bits) >= FLOAT32.bits:
        return Comparison(bound, zeros_would_pass=size.typical < 1e3 * bound.atol and pair.zeros_pass(bound))
    noise = rounding.measure(pair.actual, pair.expected, pair.judged, size)
    if wrong is None:
        passed = _passed(pair, bound, noise, arithmetic, stored)
        has_long_sums = terms >= 256 if terms else declared is not None
        if passed.wrong is None and has_long_sums and noise and _is_coarse(noise, max(stored.unit, arithmetic.unit)):
            return Comparison(bound, rounding=_too_coarse(noise, arithmetic))
        return passed
    if converted := _as_conversion(pair, wrong, bound):
        return converted
    if noise is None:
        return Comparison(bound, wrong)
    cause = rounding.cause(noise, arithmetic, terms, lambda: rounding.error_rank(pair.actual, pair.expected))
    if cause is None:
        return _beyond_noise(pair, bound, noise) or Comparison(bound, wrong)
    return _as_rounding(pair, Comparison(bound, wrong), noise, cause, is_declared=cause.precision == declared)


def _as_magnified(pair: Pair, strict: Comparison) -> Comparison | None:
    """A cosine of a large angle magnifies rounding. Its errors thin out from the bound, and fall both ways."""
    if strict.wrong is None or strict.limit.scale is None or strict.limit.rtol > BFLOAT16.unit:
        return None
    at = np.divmod(sample(as_matrix(strict.wrong), 1024), pair.actual.shape[1])
    wanted = numbers(pair.expected[at])
    excess = (numbers(pair.actual[at]) - wanted).real / strict.limit.allowance(wanted, at)
    if excess.size < 16 or not np.quantile(np.abs(excess), 0.25) < 3 or abs(np.sign(excess).mean()) > 0.5:
        return None
    bounds = {each.name: derive(each, FLOAT32, None, strict.limit.scale) for each in (TF32, BFLOAT16)}
    if (enough := next((name for name, bound in bounds.items() if pair.outside(bound) is None), None)) is None:
        return None
    message = (
        f"{strict.count:,} values are beyond the bound, by small errors that fall both ways, as when a large angle or "
        f'a cancellation magnifies rounding: if that is meant, set atol, or precision = "{enough}"'
    )
    return Comparison(strict.limit, rounding=message, excused=strict.wrong)


def _as_rounding(pair: Pair, strict: Comparison, noise: Noise, cause: Cause, *, is_declared: bool) -> Comparison:
    """Most cells fit `cause`. All must."""
    coarse_sums = cause.terms is not None and cause.precision.bits < FLOAT32.bits
    wide = _widened(strict.limit, noise.level * (4 if noise.is_few else 1), cause)
    if (outliers := pair.outside(wide)) is not None:
        return Comparison(wide, outliers)
    if not (coarse_sums and is_declared):
        return Comparison(strict.limit, rounding=_advice(noise, cause), excused=strict.wrong)
    if not (noise.could_hide_a_step or rounding.error_rank(pair.actual, pair.expected)):
        return Comparison(wide, zeros_would_pass=pair.zeros_pass(wide))
    return Comparison(strict.limit, rounding=_too_coarse(noise, cause.precision), excused=strict.wrong)


def _is_coarse(noise: Noise, unit: float) -> bool:
    """More than one rounding's worth, and enough to hide a dropped step."""
    return noise.level > 0.8 * unit and not noise.is_few and noise.could_hide_a_step


def _too_coarse(noise: Noise, precision: Precision) -> str:
    return (
        f"errors of about {noise.level:.1%} can come from long sums in {precision.name}, but would also hide a "
        "dropped term: use shorter sums or small whole numbers as inputs, or set rtol and atol to accept them"
    )


def _widened(bound: Bound, level: float, cause: Cause | None) -> Bound:
    """A bound that takes in all of a noise with that median."""
    extra = min(_WIDEST_ERROR * level, 2.0)
    source = f"{cause.precision.name} rounding" if cause and level > cause.precision.unit / 100 else "noise"
    atol = max(bound.atol, cause.precision.smallest if cause else 0.0)
    reason = f"the {source} of {level:.1g} that most cells show"
    return Bound(atol, bound.rtol + extra, bound.stol + extra, bound.scale, reason)


def _beyond_noise(pair: Pair, bound: Bound, noise: Noise) -> Comparison | None:
    """Where a mistake lies on top of a lower precision's rounding, the cells with the mistake."""
    if not (bound.stol / 8 < noise.quartile < 0.002 and noise.level > 4 * _WIDEST_ERROR * noise.quartile):
        return None
    wide = _widened(bound, noise.quartile, None)
    wrong = pair.outside(wide)
    return None if wrong is None else Comparison(wide, wrong)


def _passed(pair: Pair, bound: Bound, noise: Noise | None, arithmetic: Precision, stored: Precision) -> Comparison:
    """Each cell is within a coarse bound. Together they can still show an error that is smaller than it."""
    result = Comparison(bound, zeros_would_pass=pair.zeros_pass(bound))
    unit = max(arithmetic.unit, stored.unit)
    if noise is None or not noise.leans:
        return _with_line_factors(pair, result, noise, unit)
    # More than truncating both factors and the result takes off, and as even as only a factor leaves it.
    if abs(noise.bias) > 2.5 * unit + FLOAT32.error(None) and noise.scatter <= unit and not noise.is_constant:
        tight = Bound(bound.atol, abs(noise.bias) / 2)
        return Comparison(tight, pair.outside(tight))
    if abs(rounding.lean(noise, stored)) < rounding.DROPPED_STEP_BIAS:
        return _with_line_factors(pair, result, noise, unit)
    message = (
        f"every cell is within the bound, but on average they are {abs(noise.bias):.2%} too "
        f"{'large' if noise.bias > 0 else 'small'}, which truncation could give and so could a dropped term: "
        "if that is meant, set rtol and atol"
    )
    return replace(result, rounding=message)


def _with_line_factors(pair: Pair, passed: Comparison, noise: Noise | None, unit: float) -> Comparison:
    if noise is None or noise.is_constant or noise.is_few or noise.level < unit / 2:
        return passed
    assert passed.limit.scale
    least = max(passed.limit.scale.typical / 4, passed.limit.atol / unit)
    if (found := rounding.line_factors(pair.actual, pair.expected, pair.judged, unit, least)) is None:
        return passed
    message = (
        f"every cell is within the bound, but many a {found[0]} is off by a factor of its own, of about "
        f"{found[1]:.1%}, as when a weight near 1 is left out: use --inputs random, or set rtol and atol"
    )
    return replace(passed, rounding=message)


def _advice(noise: Noise, cause: Cause) -> str:
    name = cause.precision.name
    what = f"{name} sums of some {cause.terms:,} terms" if cause.terms else name
    key = f'precision = "{name}"'
    if cause.precision == FLOAT32 and cause.terms:
        what, key = "float32 sums that are long, or in an unlucky order", f"terms = {cause.terms}"
    size = f"the errors, about {noise.level:.1g} of each value, are the size of the rounding of {what}"
    return f"{size}: if that is meant, set {key}"
