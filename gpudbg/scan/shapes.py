"""Guesses a tensor's shape from its size, the kernel's integer arguments and how the source indexes it."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Mapping

from gpudbg.scan.timeline import Use

_POOL_ROUNDING = 512
_USUAL = {"A": ("M", "K"), "B": ("K", "N"), "C": ("M", "N"), "D": ("M", "N")}


def element_counts(use: Use, pooled: bool) -> range:
    """How many elements it may have. A pool rounds sizes up, and what nothing has written there is not its own."""
    count = use.size // use.itemsize
    if not pooled or not use.after:
        return range(count, count + 1)
    if use.after.first_unwritten:
        return range(use.after.first_unwritten, use.after.first_unwritten + 1)
    if use.change:
        count = min(count, -(-use.change.stop // _POOL_ROUNDING) * _POOL_ROUNDING // use.itemsize)
    return range(max(count - _POOL_ROUNDING // use.itemsize, 0) + 1, count + 1)


def guess_shape(name: str, counts: range, integers: Mapping[str, int], source: str) -> tuple[str, ...]:
    sizes = {key: value for key, value in integers.items() if value > 1}
    pitches = _pitches(name, source)
    fitting = [
        axes
        for rank in (1, 2, 3)
        for axes in itertools.product(sizes, repeat=rank)
        if math.prod(sizes[axis] for axis in axes) in counts
    ]

    def merit(axes: tuple[str, ...]) -> tuple[bool, ...]:
        is_distinct = len(set(axes)) == len(axes)
        is_usual = sorted(_USUAL.get(name.upper(), ())) == sorted(axis.upper() for axis in axes)
        is_exact = math.prod(sizes[axis] for axis in axes) == counts[-1]
        is_in_order = _USUAL.get(name.upper()) == tuple(axis.upper() for axis in axes)
        return is_usual, len(axes) > 1 and axes[-1] in pitches, is_distinct, len(axes) < 3, is_in_order, is_exact

    return max(fitting, key=merit, default=(str(counts[-1]),))


def _pitches(name: str, source: str) -> set[str]:
    """The names that multiply something where the tensor is indexed or moved."""
    places = re.findall(rf"\b{re.escape(name)}\s*(?:\[([^\]]*)|\+=?([^;,]*))", source)
    return {word for place in places for pair in re.findall(r"\*\s*(\w+)|(\w+)\s*\*", "".join(place)) for word in pair}
