"""The errors of operations that only move cells about. The same operation moves their errors."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpudbg.judge.error_analysis.calls import ModelCall, leaves, mapped
from gpudbg.judge.error_analysis.memo import owner_of
from gpudbg.judge.error_analysis.operands import Operands
from gpudbg.judge.error_analysis.rounding import (
    Error,
    Rounding,
    Untrackable,
    displaced,
    distance,
    is_boolean,
    is_float,
    plus,
)
from gpudbg.reference.syntax import MOVING_FUNCTIONS

NAMES = MOVING_FUNCTIONS | {"getitem", "pad", "append", "delete", "diag", "resize", "block", "column_stack", "dstack"}
NAMES |= {"ascontiguousarray", "asfortranarray", "asanyarray", "atleast_1d", "atleast_2d"}
_NOT_FOR_ERRORS = ("dtype", "constant_values")
_GATHERS = ("getitem", "take", "take_along_axis")


def track(rounding: Rounding, operands: Operands, call: ModelCall, result: Any) -> None:
    """Sets the result's error. Cells that nothing is known of, such as an input's, are left so: that costs nothing."""
    count = 2 if call.name == "append" else 1
    sources, rest = call.arguments[:count], (call.arguments[count:], list(call.keywords.values()))
    is_unsure = operands.has_error(rest)
    if not is_unsure and not any(map(operands.knows, leaves(sources))):
        return
    error = operands.errors_within(sources)
    if error is not None:
        keywords = {key: value for key, value in call.keywords.items() if key not in _NOT_FOR_ERRORS}
        rest_of_call = () if call.name in ("array", "asarray") else call.arguments[count:]
        error = np.array(call.function(*error, *rest_of_call, **keywords))
    operands.set(result, plus(error, _of_unsure_index(rounding, operands, call, result) if is_unsure else None))


def _of_unsure_index(rounding: Rounding, operands: Operands, call: ModelCall, result: Any) -> Error:
    """Returns how far the result moves if an index that was rounded near a tie goes the other way."""
    if call.name not in _GATHERS:
        raise Untrackable
    numbers, change = call.numbers, np.zeros(np.shape(result))
    for at, index in enumerate(numbers[1:], 1):
        if (error := operands.error(index)) is None:
            continue
        if is_boolean(index):
            raise Untrackable
        for by in (rounding.reach(error), -rounding.reach(error)):
            other = np.clip(displaced(index, by), np.min(index), np.max(index))
            np.fmax(change, distance(call.with_numbers(*numbers[:at], other, *numbers[at + 1 :]), result), out=change)
    return rounding.power(change)


def assign(operands: Operands, target: Any, index: Any, value: Any) -> None:
    """Does `target[index] = value`, for the values and their errors."""
    error = operands.operand(value).error
    is_narrowed = error is not None and is_float(value) and not is_float(target)
    if operands.has_error(index) or is_narrowed:
        raise Untrackable
    if error is not None or operands.error(target) is not None:
        writable_errors(operands, target)[index] = 0.0 if error is None else error
    target[index] = value


def writable_errors(operands: Operands, target: Any) -> Any:
    """Returns an array's errors, to be changed in place."""
    if operands.error(target) is None:
        error = operands.operand(owner := owner_of(target)).error
        operands.set(owner, 0.0 if error is None else np.nan_to_num(error, posinf=0))
    return operands.error(target)


def cells_of(operands: Operands, nested: Any) -> Any:
    """Returns a vector that has errors as a list of scalars that have them too. Python would lose them."""
    if not isinstance(nested, np.ndarray) or nested.ndim != 1 or (errors := operands.error(nested)) is None:
        return nested
    given = iter(errors)

    def noted(cell: Any) -> Any:
        operands.set(cell, next(given) or None)
        return cell

    return mapped(list(nested), noted)
