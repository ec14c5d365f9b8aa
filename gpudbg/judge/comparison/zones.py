"""Puts a result into one of three zones: usual rounding, what no rounding could give, and what lies between."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gpudbg.dtypes import Array, Mask
from gpudbg.judge.comparison import lower_precision
from gpudbg.judge.comparison.bounds import LONGEST_SUM, ModelErrors, ScaleBounds
from gpudbg.judge.comparison.cells import Index, as_matrix, numbers, pieces
from gpudbg.judge.comparison.lower_precision import WIDESPREAD
from gpudbg.judge.comparison.noise import FEW, SLIGHTLY, Noise, median
from gpudbg.judge.comparison.pair import Pair, fitted
from gpudbg.judge.comparison.precision import BFLOAT16, FLOAT32, Arithmetic, Precision
from gpudbg.judge.comparison.tolerance import EXACT, Bound
from gpudbg.large_arrays import in_threads

_DROPPED_STEP_BIAS = 0.0015
"""A mean error of this size may be one step dropped from 256."""
_LARGEST_ROUNDING_FACTOR = 2.5
"""In units of a rounding: more than truncating both factors and the result takes off."""
_TYPICAL_SHARE = 1 / 3
"""Of a float32 bound. It is more than three standard deviations."""
_ACCEPT = "if that is meant, set rtol and atol"


@dataclass(frozen=True)
class Comparison:
    usual: Bound = EXACT
    """The bound that the cells were held to."""
    wrong: Mask | None = None
    """The cells beyond `usual`, when some are beyond any rounding. None otherwise."""
    rounding: str | None = None
    """Set when the errors may be rounding, but not of a kind that can pass: what they look like, and what to do."""
    unsure: Mask | None = None
    """With `rounding`: the cells that are in doubt."""
    zeros_would_pass: bool = False

    @property
    def count(self) -> int:
        return 0 if self.wrong is None else int(np.count_nonzero(self.wrong))

    @property
    def bound(self) -> str:
        return str(self.usual)

    @property
    def limit(self) -> Bound:
        """How close a value must be to count as explained by a pattern."""
        return self.usual.for_other_values()

    def cell_bounds(self, expected: Array, dtype: type) -> Array:
        """Returns what each cell may be off by, in the shape of `expected`."""
        matrix = as_matrix(expected)
        bounds: Array = np.empty(matrix.shape, dtype)

        def fill(piece: Index) -> None:
            bounds[piece] = self.usual.allowance(numbers(matrix[piece]), piece)

        with np.errstate(all="ignore"):
            in_threads(fill, list(pieces(matrix.shape)))
        return bounds.reshape(expected.shape)


def passed(pair: Pair, bound: Bound) -> Comparison:
    return Comparison(bound, zeros_would_pass=pair.zeros_pass(bound))


def as_conversion(pair: Pair, wrong: Mask, bound: Bound) -> Comparison | None:
    if (through := lower_precision.conversion(pair, wrong)) is None:
        return None
    message = f"the values are the expected ones rounded to {through.name}"
    return Comparison(bound, rounding=f'{message}: if that is meant, set precision = "{through.name}"', unsure=wrong)


class Zones:
    """Judges by the finest arithmetic first, and by a coarser one only as far as the cells show it."""

    def __init__(self, bounds: ScaleBounds, declared: Precision | None, model: ModelErrors | None) -> None:
        self._model, narrowest_input = model, model.narrowest_input if model else None
        self._bounds, self._pair, self._declared = bounds, bounds.pair, declared
        stored = bounds.stored
        widest = declared or stored or FLOAT32
        self._finest = Arithmetic.of(FLOAT32 if widest.is_narrow else widest)
        # An 8-bit or 4-bit result was computed in something wider.
        by_input = narrowest_input if narrowest_input and narrowest_input.bits >= BFLOAT16.bits else None
        by_result = stored if not stored or stored.bits >= BFLOAT16.bits else by_input or BFLOAT16
        self._accepted = Arithmetic.of(declared or by_result or FLOAT32)
        """The coarsest arithmetic whose errors pass."""
        is_hinted = not declared and by_input and by_input.bits < self._accepted.operations.bits
        self._possible = Arithmetic.of(by_input) if by_input and is_hinted else self._accepted
        """The coarsest that the tensors' types suggest, whose errors are never proof."""

    @cached_property
    def _noise(self) -> Noise:
        return Noise.of(self._pair, self._bounds.usual(self._finest))

    def compare(self) -> Comparison:
        pair, bound = self._pair, self._bounds.usual(self._finest)
        if (touched := pair.outside(bound)) is None:
            return self._all_near_the_bound(bound) or passed(pair, bound)
        outside: Mask | None = touched
        if self._accepted != self._finest:
            bound = self._bounds.usual(self._accepted)
            outside = pair.outside(bound, touched)
        if outside is None:
            return self._within(bound, touched)
        return as_conversion(pair, outside, bound) or self._beyond(bound, outside)

    def _all_near_the_bound(self, bound: Bound) -> Comparison | None:
        """A bound is meant for the unluckiest of millions of cells. Most cells of a correct kernel use little of it."""
        if bound.scale is None or bound.scale.cells is None or not self._bounds.stored or self._bounds.stored.is_narrow:
            return None
        if self._noise.is_few or self._noise.typical_share <= _TYPICAL_SHARE:
            return None
        doubt = "every cell is within its bound, but most are further off than rounding usually is"
        return Comparison(bound, rounding=f"{doubt}: {_ACCEPT}", unsure=self._pair.outside(bound.times(_TYPICAL_SHARE)))

    def _within(self, bound: Bound, touched: Mask) -> Comparison:
        """Each cell is within a 16-bit bound. Together they can still show an error that is smaller than it."""
        noise, unit = self._noise, self._accepted.operations.unit
        is_factor = noise.is_biased and noise.scatter <= unit and abs(noise.bias) > _LARGEST_ROUNDING_FACTOR * unit
        if is_factor and not self._bounds.is_from_a_model:
            tight = Bound(bound.atol, abs(noise.bias) / 2)
            return Comparison(tight, self._pair.outside(tight))
        is_supposed = self._bounds.is_from_a_model and self._declared is None
        doubt = self._unlike_rounding(bound) if is_supposed else self._hidden_by_rounding()
        # A model that is ill-conditioned in 16 bits, as a large angle's cosine is, would let any mistake pass.
        by_scale = ScaleBounds.usual(self._bounds, self._accepted).times(2)
        if doubt is None and self._bounds.is_from_a_model and not self._pair.is_within(by_scale, among=touched):
            doubt = f"the model magnifies {self._accepted}'s rounding so much that a mistake would pass too: {_ACCEPT}"
        if doubt is None:
            return passed(self._pair, bound)
        return Comparison(bound, rounding=f"every cell is within the bound, but {doubt}", unsure=touched)

    def _unlike_rounding(self, bound: Bound) -> str | None:
        """Most kernels compute in float32 and round once. One that does not must show the errors of its own type."""
        noise, name = self._noise, self._accepted.operations.name
        advice = f'if the kernel computes in {name}, set precision = "{name}"'
        is_sparse = noise.spread_under(bound) < WIDESPREAD or noise.spares_a_range(bound, WIDESPREAD / 3)
        if np.count_nonzero(noise.touched) < FEW / 2 or is_sparse:
            return f"some are not the correctly rounded values, and too few for {name} arithmetic: {advice}"
        if _leans(noise) and all(map(_leans, self._with_narrow_constants())):
            return f"the errors go one way, as from truncation or a small mistake: {advice}"
        return None

    def _with_narrow_constants(self) -> Iterator[Noise]:
        """Yields the errors that are left once the model's constants are rounded too."""
        pair, finest = self._pair, self._bounds.usual(self._finest)
        for expected in self._model.with_constants_in(self._accepted.operations) if self._model else ():
            yield Noise.of(replace(pair, expected=fitted(expected, pair.shape)), finest)

    def _hidden_by_rounding(self) -> str | None:
        noise, terms = self._noise, self._bounds.terms
        unit = max(self._accepted.operations.unit, self._bounds.stored.unit if self._bounds.stored else 0)
        if noise.is_few:
            return None
        if noise.is_biased and abs(noise.bias) >= _DROPPED_STEP_BIAS and noise.leans(SLIGHTLY):
            size = f"{abs(noise.bias):.2%} too {'large' if noise.bias > 0 else 'small'}"
            return f"on average they are {size}, which truncation could give and so could a dropped term: {_ACCEPT}"
        if found := noise.line_factors(_LARGEST_ROUNDING_FACTOR * unit):
            factor = f"many a {found[0]} is off by a factor of its own, of about {found[1]:.1%}"
            return f"{factor}, as when a weight near 1 is left out: use --inputs random, or set rtol and atol"
        has_long_sums = terms >= 256 if terms else self._declared is not None
        is_coarse = has_long_sums and noise.level > 0.8 * unit and _could_hide_a_step(noise)
        return _too_coarse(noise, self._accepted.operations) if is_coarse else None

    def _beyond(self, bound: Bound, outside: Mask) -> Comparison:
        """Some cells are beyond usual rounding. They are wrong if one of them is beyond any."""
        pair, bounds, noise = self._pair, self._bounds, self._noise
        if noise.is_few and not self._has_proof(outside):
            return Comparison(bound, rounding=self._unusual(outside), unsure=outside)
        shown = {one: self._usual(one) for one in lower_precision.shown_by(noise, bounds, self._accepted)}
        for bound_of in (self._usual, self._worst):
            for arithmetic, usual in shown.items():
                if pair.is_within(bound_of(arithmetic), among=outside):
                    return self._in_lower_precision(arithmetic, usual, Comparison(bound, unsure=outside))
        if not self._has_proof(outside):
            return Comparison(bound, rounding=self._unusual(outside), unsure=outside)
        # Errors far below an arithmetic's bound are more likely the same mistake's, and are marked with the rest.
        usual = next((one for one in shown.values() if median(noise.within(one).shares_of(one)) > 1 / 30), bound)
        return Comparison(usual, outside if usual is bound else pair.outside(usual, outside))

    def _usual(self, shown: Arithmetic) -> Bound:
        usual = self._bounds.usual(shown)
        return lower_precision.measured_bound(self._noise, usual) if shown.sums.is_narrow else usual

    def _worst(self, shown: Arithmetic) -> Bound:
        return self._usual(shown) if shown.sums.is_narrow else self._bounds.worst(shown)

    def _in_lower_precision(self, shown: Arithmetic, usual: Bound, unsure: Comparison) -> Comparison:
        noise = self._noise
        if shown.sums != self._declared or not shown.sums.is_narrow:
            return replace(unsure, rounding=_advice(noise, shown))
        if _could_hide_a_step(noise) or lower_precision.error_rank(self._pair):
            return replace(unsure, rounding=_too_coarse(noise, shown.sums))
        return passed(self._pair, usual)

    def _has_proof(self, outside: Mask) -> bool:
        """Tells whether a cell is beyond every rounding of the arithmetics that the tensors' types suggest."""
        bounds, noise = self._bounds, self._noise
        limits = []
        # With two arrays the worst case is itself a guess, and counts only if most cells bear it out.
        if bounds.is_from_a_model or self._is_noise(self._finest):
            limits.append(bounds.worst(self._finest))
        if self._possible != self._finest:
            limits.append(usual := bounds.usual(self._possible))
            is_widespread = noise.is_few or noise.spread_under(usual) >= WIDESPREAD
            is_noise = not noise.is_factor if bounds.is_from_a_model else self._is_noise(self._possible)
            if (is_widespread or self._declared) and is_noise:
                limits.append(bounds.worst(self._possible))
        return not limits or not self._pair.is_within(*limits, among=outside)

    def _is_noise(self, arithmetic: Arithmetic) -> bool:
        noise = self._noise
        is_whole = (noise.expected == np.rint(noise.expected)).all() and abs(noise.expected).max(initial=0) < 2**23
        is_even = noise.scatter < max(abs(noise.bias) / 100, 4 * FLOAT32.unit) or arithmetic.operations.is_narrow
        is_plain = noise.is_offset or (noise.is_factor and is_even)
        return not (is_whole or is_plain) and (noise.is_few or noise.thins_out or noise.is_everywhere)

    def _unusual(self, outside: Mask) -> str:
        bounds = self._bounds
        count = int(np.count_nonzero(outside))
        start = f"{count:,} value{' is' if count == 1 else 's are'} further off than rounding usually is"
        if bounds.is_from_a_model or self._accepted != self._finest:
            return f"{start}, but an unlucky order of rounding could do that, as could a small mistake: {_ACCEPT}"
        terms = 8 * bounds.terms if bounds.terms else 2 * LONGEST_SUM
        return f"{start}, as from long sums or what magnifies rounding: if that is meant, set terms = {terms}"


def _leans(noise: Noise) -> bool:
    return noise.leans(SLIGHTLY) or noise.lines_lean


def _could_hide_a_step(noise: Noise) -> bool:
    """One step dropped from 256 takes 0.4% off the sums' mean, and scatters them by 6% of their deviation."""
    least = math.hypot(0.002 * noise.expected.mean(), 0.015 * noise.expected.std())
    is_biased = noise.is_biased and abs(noise.bias) >= _DROPPED_STEP_BIAS
    return math.sqrt(np.square(noise.errors).mean()) >= least or is_biased


def _too_coarse(noise: Noise, precision: Precision) -> str:
    return (
        f"errors of about {noise.level:.1%} can come from long sums in {precision.name}, but would also hide a "
        "dropped term: use shorter sums or small whole numbers as inputs, or set rtol and atol to accept them"
    )


def _advice(noise: Noise, shown: Arithmetic) -> str:
    name = shown.operations.name
    what = f"{name} sums" if shown.sums.is_narrow else name
    size = f"the errors, about {noise.level:.1g} of each value, are the size of the rounding of {what}"
    if noise.is_few and not noise.touched.all():
        size = f"the errors are within the rounding of {what}, but too few to tell it from a mistake"
    elif noise.level < shown.operations.unit / 16:
        size = "the errors are small and fall both ways, as when a large angle or a cancellation magnifies rounding"
    return f'{size}: if that is meant, set precision = "{name}"'
