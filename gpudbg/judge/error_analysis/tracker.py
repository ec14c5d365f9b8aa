"""Makes each operation of a model, and works out the error of its result."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import numpy as np

from gpudbg.dtypes import Array
from gpudbg.judge.error_analysis import black_box, elementwise, moves, reductions
from gpudbg.judge.error_analysis.calls import IN_PLACE, ModelCall, identify, leaves
from gpudbg.judge.error_analysis.expansion import Expansions
from gpudbg.judge.error_analysis.memo import owner_of
from gpudbg.judge.error_analysis.operands import Operands
from gpudbg.judge.error_analysis.rounding import Error, Rounding, Untrackable, is_float, is_numeric, plus
from gpudbg.large_arrays import cell_by_cell
from gpudbg.reference import operations
from gpudbg.reference.cache import read_only
from gpudbg.reference.sums import Product

MOST_OPERATIONS = 20_000
"""A model that loops over its cells in Python is quicker to perturb as a whole."""
READS_A_FILE = {"load", "loadtxt", "genfromtxt", "fromfile", "memmap"}
_IGNORES_VALUES = {"size", "ndim", "builtins.len", "builtins.isinstance"}
_IGNORES_VALUES |= {"zeros_like", "ones_like", "empty_like", "zeros", "ones", "empty", "arange", "linspace", "eye"}
_ITERATES = {f"builtins.{name}" for name in ("iter", "list", "tuple", "zip", "enumerate", "reversed", "map", "sorted")}
_ITERATES |= {"builtins.max", "builtins.min", "builtins.sum"}
_ON_INDICES = (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, range)


class Tracker:
    """An `operations.Observer` whose `finish` gives the bound on each cell's error."""

    def __init__(self, rounding: Rounding, constants: Collection[float], products: Sequence[Product] = ()) -> None:
        """`products` were computed before, and need not be again."""
        self.rounding, self.operands = rounding, Operands(rounding, constants)
        self.roundings = 0
        """How many operations gave a result that is not exact."""
        self.read_a_file = False
        self.result: Array = np.zeros(0)
        self._products = products
        self._operations = 0
        self._is_paused = False
        self._expansions = Expansions(rounding)

    def finish(self, result: Any) -> Array:
        self.result = np.asarray(result)
        error = self.operands.operand(result, meets_data=False).error
        return np.broadcast_to(0.0 if error is None else self.rounding.reach(error), np.shape(result))

    def call(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        if self._is_paused or operations.NAME in getattr(function, "__globals__", ()):
            return function(*arguments, **keywords)
        self._operations += 1
        if self._operations > MOST_OPERATIONS:
            raise Untrackable
        self.read_a_file |= getattr(function, "__name__", "") in READS_A_FILE
        if function in _ON_INDICES and all(type(one) is int for one in arguments):
            return function(*arguments)
        if function in (operator.getitem, operator.setitem) and _is_structs(arguments[0]):
            return _part_of_structs(function, *arguments)
        return self._dispatch(function, arguments, keywords)

    def _dispatch(self, function: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """Deals with what writes to an array, or is made of other operations."""
        target = keywords.pop("out") if isinstance(keywords.get("out"), np.ndarray) else None
        if target is not None and "where" in keywords:
            mask = keywords.pop("where")
            arguments, keywords, function = (mask, self.call(function, *arguments, **keywords), target), {}, np.where
        elif getattr(function, "__module__", "") == "_operator" and function in IN_PLACE and is_numeric(arguments[0]):
            function, target = IN_PLACE[function], arguments[0] if isinstance(arguments[0], np.ndarray) else None
        if target is not None:
            moves.assign(self.operands, target, ..., self._dispatch(function, arguments, keywords))
            return target
        call = identify(function, arguments, keywords)
        if call.name == "setitem" and isinstance(arguments[0], np.ndarray):
            return moves.assign(self.operands, *arguments)
        if call.name == "add.at":
            return reductions.add_at(self.rounding, self.operands, *arguments)
        if call.name in _ITERATES:
            cells = [moves.cells_of(self.operands, one) for one in arguments]
            if function is sum:
                add = functools.partial(self.call, operator.add)
                return functools.reduce(add, cells[0], call.argument(1, "start", 0))
            return function(*cells, **keywords)
        in_steps = reductions.in_steps(call, self.call)
        return self._made(call) if in_steps is None else in_steps

    def _made(self, call: ModelCall) -> Any:
        with self._paused():
            result = self._product(call) if call.name in ("matmul", "dot") else None
            result = call.on() if result is None else result
            if is_numeric(result):
                return self._tracked(call, result)
            if call.name.startswith("builtins.") or call.name in ("getitem", "setitem") or not call.numbers:
                return result
            if call.name and isinstance(result, tuple) and all(map(is_numeric, result)):
                for at, part in enumerate(result):
                    self._tracked(call, part, lambda *numbers, at=at: call.with_numbers(*numbers)[at])
            elif self._escapes(call, result):
                raise Untrackable
        return result

    def _escapes(self, call: ModelCall, result: Any) -> bool:
        """Tells whether values went out of sight: into another library, or into an array that changed in place."""
        if isinstance(getattr(call.function, "__self__", None), list | dict) or call.is_elementwise:
            return False
        if hasattr(result, "__array__"):
            return not isinstance(result, np.dtype) and any(np.ndim(one) and is_float(one) for one in call.numbers)
        is_lost = result is None or not all(map(self.operands.knows, leaves(result)))
        return is_lost and self.operands.has_error(call.numbers)

    def _tracked(self, call: ModelCall, result: Any, function: Callable[..., Any] | None = None) -> Any:
        operands, name = self.operands, call.name
        if name == "view" and result.dtype != call.arguments[0].dtype:
            result = result.copy()
        elif name in _IGNORES_VALUES or self._is_part_of_an_argument(call, result):
            return result
        if name in moves.NAMES and function is None:
            moves.track(self.rounding, operands, call, result)
        elif is_float(result) or operands.has_error(call.numbers) or any(map(is_float, call.numbers)):
            error = self._error_of(call, function or call.with_numbers, result)
            self.roundings += error is not None and name not in elementwise.ADDS_NO_ERROR
            operands.set(result, _finite(error, result))
        return result

    @staticmethod
    def _is_part_of_an_argument(call: ModelCall, result: Any) -> bool:
        if call.name == "getitem" and not isinstance(call.arguments[0], np.ndarray):
            return True
        if isinstance(getattr(call.function, "__self__", None), list | dict):
            return True
        if not isinstance(result, np.ndarray):
            return is_float(result) and any(result is one for one in call.numbers)
        owner = owner_of(result)
        return any(isinstance(one, np.ndarray) and owner_of(one) is owner for one in call.numbers)

    def _error_of(self, call: ModelCall, function: Callable[..., Any], result: Any) -> Error:
        name, numbers = call.name, call.numbers
        if name in reductions.NAMES:
            return reductions.error_of(self.rounding, self.operands, self._expansions, call, result)
        has_data = not all(map(self.operands.is_constant, numbers))
        if not has_data and isinstance(result, float):
            self.operands.constants.add(id(result))
        rounding = self.rounding if has_data else self.rounding.wide
        operands = [self.operands.operand(one, meets_data=has_data) for one in numbers]
        is_nested = any(type(one) in (list, tuple) for one in call.arguments)
        if name not in elementwise.ADDS_NO_ERROR and (is_nested or not call.is_elementwise):
            # A histogram counts in integers, but finds each bin in floats.
            rounds = (is_float(result) or name.startswith("histogram")) and any(map(is_float, numbers))
            is_exact = not rounds and all(operand.error is None for operand in operands)
            return None if is_exact else black_box.error_of(rounding, function, result, operands)
        if _is_square(name, numbers):
            name, operands = "square", operands[:1]
        error = elementwise.error_of(rounding, name, function, result, operands)
        return plus(error, self._expansions.note(name, result, [operand.value for operand in operands]))

    def _product(self, call: ModelCall) -> Any:
        """Gives a product of two matrices, without computing it again if it is known. Gives None for any other."""
        left, right = call.arguments[:2]
        if not np.ndim(left) == np.ndim(right) == 2:
            return None
        for product in (one for one in self._products if one.result.size):
            is_same = _are_equal(product.left, left) and _are_equal(product.right, right)
            # The model may have gone on to change it in place.
            if is_same and np.allclose(product.result[-1], left[-1] @ right, rtol=1e-6, atol=0):
                return cell_by_cell(np.ndarray.copy, product.result)
        is_plain = len(call.arguments) == 2 and type(left) is type(right) is np.ndarray and not call.keywords
        return self.rounding.memo.call(call.function, left, right) if is_plain else None

    @contextlib.contextmanager
    def _paused(self) -> Iterator[None]:
        """A function that is passed to NumPy is part of that one operation."""
        self._is_paused = True
        try:
            yield
        finally:
            self._is_paused = False


def _is_structs(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.void) and value.dtype.names is not None


def _part_of_structs(function: Callable[..., Any], structs: Any, *index: Any) -> Any:
    """Errors are kept for arrays of one type. So an input's member is copied, and a model's own is not followed."""
    if function is operator.setitem or structs.flags.writeable:
        raise Untrackable
    part = function(structs, *index)
    if not isinstance(part, np.ndarray):
        return part
    return read_only(part) if _is_structs(part) else part.copy()


def _is_square(name: str, numbers: list[Any]) -> bool:
    if name == "power":
        return bool(np.ndim(numbers[1]) == 0 and numbers[1] == 2)
    return name == "multiply" and numbers[0] is numbers[1]


def _are_equal(one: Array, other: Array) -> bool:
    other = np.asarray(other)
    return one.__array_interface__ == other.__array_interface__ or np.array_equal(one, other)


def _finite(error: Error, result: Any) -> Error:
    """An infinity or a NaN has no error, and neither has what an infinite slope makes of an exact value."""
    if error is None or np.isfinite(np.sum(error)):
        return error
    return np.where(np.isfinite(result) & ~np.isnan(error), error, 0.0)
