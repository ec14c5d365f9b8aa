"""A wrong result is analysed in several arithmetics. What they all work out from the inputs is worked out once."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np

from gpudbg.dtypes import Array

_MOST_CELLS = 1 << 20


def owner_of(array: Array) -> Array:
    """Returns the array whose memory this one views, or else itself."""
    owner, base = array, array.base
    while base is not None:
        owner = base if isinstance(base, np.ndarray) else owner
        base = getattr(base, "base", None)
    return owner


class InputMemo:
    """Keeps small results that were computed from views of these inputs, which must not change while it is in use."""

    def __init__(self, inputs: Iterable[Array] = ()) -> None:
        self._owners = {id(owner): owner for owner in map(owner_of, inputs)}
        self._results: dict[Hashable, Any] = {}
        self._room = _MOST_CELLS

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Gives `function(*arguments)`, which the caller may change. Arguments that are no arrays must be hashable."""
        if any(isinstance(each, np.ndarray) and id(owner_of(each)) not in self._owners for each in arguments):
            return function(*arguments)
        key = (function, *map(_identity, arguments))
        if key not in self._results:
            result = function(*arguments)
            if np.size(result) > self._room:
                return result
            self._results[key], self._room = result, self._room - np.size(result)
        known = self._results[key]
        return known.copy() if isinstance(known, np.ndarray) else known


def _identity(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return value
    return (value.__array_interface__["data"][0], value.shape, value.strides, value.dtype)
