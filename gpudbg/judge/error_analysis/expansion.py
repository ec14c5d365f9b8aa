"""A kernel may expand a difference that its model takes first, as in E[x²] - E[x]², and so round larger values."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpudbg.judge.comparison.cells import spread
from gpudbg.judge.error_analysis.memo import owner_of
from gpudbg.judge.error_analysis.rounding import Error, Rounding, plus

_USUAL_CANCELLATION = 6.0
"""A kernel is not expected to expand a difference whose sides are more than this many times its size."""
_REMEMBERED = 2


class Expansions:
    """Remembers the latest differences, and their products, with how much larger they would be uncancelled."""

    def __init__(self, rounding: Rounding) -> None:
        self._rounding = rounding
        self._differences: list[tuple[Any, Sequence[Any]]] = []
        self._product: tuple[Any, float] = (None, 1.0)

    def note(self, name: str, result: Any, operands: Sequence[Any]) -> Error:
        """Takes note of an operation. Returns what expanding it may add to its own error."""
        if name == "subtract" and np.ndim(result):
            self._differences = [(result, operands), *self._differences[: _REMEMBERED - 1]]
        elif name in ("exp", "exp2") and not self._rounding.is_narrow and (found := self._sides(operands[0])):
            # `exp(x - m)` may be `exp2(x * c - m * c)`, which rounds even where the difference is exact.
            if found[0] is operands[0] and self._rounding.holds(found[0].flat[:64]):
                return self._rounding.power(result) * plus(*map(self._rounding.of, found[1:]))
        elif name in ("square", "multiply") and all(sides := [self._sides(one) for one in operands]):
            if self._rounding.worst and name == "square" and operands[0] is sides[0][0]:
                return plus(*(self._rounding.of(np.square(side, dtype=float), 0.5) for side in sides[0][1:]))
            self._product = (result, self.growth([operands[0], operands[-1]]) or 1.0)
        return None

    def growth(self, factors: Sequence[Any]) -> float | None:
        """Returns how many times larger a sum's terms are once expanded, or None if they cannot be."""
        if len(factors) == 1:
            return self._product[1] if factors[0] is self._product[0] else None
        if not all(found := [self._sides(one) for one in factors]):
            return None
        ratios = (math.hypot(*map(typical, sides)) / max(typical(difference), 1e-300) for difference, *sides in found)
        return math.prod(min(ratio, _USUAL_CANCELLATION) for ratio in ratios)

    def _sides(self, value: Any) -> tuple[Any, ...]:
        """Returns the difference that this value is a view of, and its two sides. Empty if there is none."""
        owner = owner_of(value) if isinstance(value, np.ndarray) else None
        return next(((result, *sides) for result, sides in self._differences if owner_of(result) is owner), ())


def typical(values: Any) -> float:
    """Returns the root mean square of a sample of the cells."""
    cells = np.asarray(values)
    sample = np.nan_to_num(np.abs(cells.flat[spread(cells.size, 256)], dtype=float), posinf=0)
    return math.sqrt(np.square(sample).mean()) if sample.size else 0.0
