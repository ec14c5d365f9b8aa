"""Keeps the error of every value beside it. An array's errors mirror its memory, so its views share them too."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np

from gpudbg.dtypes import Array
from gpudbg.judge.error_analysis.memo import owner_of
from gpudbg.judge.error_analysis.rounding import Error, Untrackable


def _mirror(errors: Array, owner: Array, view: Array) -> Array:
    """Returns the cells of `errors` that lie as the view's cells do in the owner's memory."""
    offset = view.__array_interface__["data"][0] - owner.__array_interface__["data"][0] if view is not owner else 0
    size = owner.itemsize
    strides = [stride // size * errors.itemsize for stride in view.strides]
    return np.ndarray(view.shape, errors.dtype, errors, offset // size * errors.itemsize if view.size else 0, strides)


class Shadows:
    def __init__(self) -> None:
        self._arrays: dict[int, tuple[weakref.ref[Array], Array | None]] = {}
        self._scalars: dict[int, tuple[Any, Error]] = {}
        """Each is kept alive, since its id would be used again."""

    def knows(self, value: Any) -> bool:
        """Tells whether the value came out of an operation that was followed."""
        return id(owner_of(value)) in self._arrays if isinstance(value, np.ndarray) else id(value) in self._scalars

    def error(self, value: Any) -> Error:
        """Returns a value's error, or None if it is exact or unknown. Writing to an array's error changes it here."""
        if not isinstance(value, np.ndarray):
            return self._scalars.get(id(value), (None, None))[1]
        errors = self._arrays.get(id(owner := owner_of(value)), (None, None))[1]
        return None if errors is None else _mirror(errors, owner, value)

    def set(self, value: Any, error: Error) -> None:
        """Sets the error of a new value. An error that is a new array is taken over."""
        if isinstance(value, int | np.bool_):
            # Python shares such objects, and they steer loops and branches.
            if error:
                raise Untrackable
        elif not isinstance(value, np.ndarray):
            self._scalars[id(value)] = (value, None if error is None else np.float64(error))
        else:
            owner = owner_of(value)
            is_new = isinstance(error, np.ndarray) and error.base is None and error.dtype == np.float64
            if is_new and error.shape == value.shape and value.size == owner.size and _lie_alike(error, value):
                errors = error.ravel("K")
            elif (errors := None if error is None else np.zeros(owner.size)) is not None:
                _mirror(errors, owner, value)[...] = error
            key, arrays = id(owner), self._arrays
            arrays[key] = (weakref.ref(owner, lambda _: arrays.pop(key, None)), errors)


def _lie_alike(one: Array, other: Array) -> bool:
    return any(one.flags[order] and other.flags[order] for order in ("C", "F"))
