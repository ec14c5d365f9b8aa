"""Each cell's bound for one `expect`, at any arithmetic."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from gpudbg import dtypes
from gpudbg.dtypes import Array, DType
from gpudbg.judge.comparison.cells import distinct
from gpudbg.judge.comparison.precision import FLOAT32, Arithmetic, Precision, narrowest, precision_of
from gpudbg.judge.error_analysis import black_box
from gpudbg.judge.error_analysis.memo import InputMemo
from gpudbg.judge.error_analysis.narrow_constants import NarrowConstants
from gpudbg.judge.error_analysis.random_rounding import RandomRounding
from gpudbg.judge.error_analysis.rounding import Operand, Rounding, is_float
from gpudbg.judge.error_analysis.tracker import Tracker
from gpudbg.reference import syntax
from gpudbg.reference.evaluation import Model, Scope, Value

_CELLS_AT_A_TIME = 1 << 18
_LOOP = 64
"""A model with more roundings than this iterates. Errors that it damps would grow in an analysis of each step alone."""


class ModelBounds:
    """A `ModelErrors` for an expression. `again` evaluates it once more, in the shape of what was read.

    >>> ModelBounds(model, "x.sum()", value, again, np.dtype("float32")).bound(Arithmetic.of(FLOAT32), worst=False)
    array([0.0021])
    """

    def __init__(self, model: Model, text: str, value: Value, again: Callable[[], Array], stored: DType) -> None:
        self._stored = stored.itemsize == 2 and precision_of(stored)
        self._model, self._text, self._value, self._again = model, text, value, again
        self._precisions = {name: precision_of(model.run.at_launch[name].values.dtype) for name in model.uses(text)}

    @cached_property
    def _constants(self) -> list[float]:
        return self._model.constants(self._text)

    @cached_property
    def _memo(self) -> InputMemo:
        return InputMemo(map(self._model.tensor, self._precisions))

    @cached_property
    def narrowest_input(self) -> Precision | None:
        has_fractions = any(constant % 1 for constant in self._constants)
        return narrowest(*self._precisions.values()) or (FLOAT32 if has_fractions else None)

    def bound(self, arithmetic: Arithmetic, *, worst: bool) -> Array | None:
        if "load" in syntax.names(self._text):
            return None
        types = narrowest(arithmetic.operations, *self._precisions.values())
        rounding = Rounding(arithmetic, worst, on_tensor_cores=bool(types and types.is_narrow), memo=self._memo)
        for names in self._split_by_rows():
            # The model may well fail on a part of its inputs.
            with contextlib.suppress(Exception):
                if (bound := self._by_rows(rounding, names)) is not None:
                    return bound
        tracker = self._tracker(rounding)
        try:
            with self._model.observed_by(tracker):
                bound = self._again()
        except Exception:
            # It ran once already, so what failed is the analysis. A model may do anything.
            return self._perturbed(rounding)
        if tracker.read_a_file or not (self._precisions or tracker.roundings):
            return None
        if tracker.roundings > _LOOP and (perturbed := self._perturbed(rounding)) is not None:
            bound = np.fmin(bound, perturbed)
        return self._finished(rounding, bound, self._value.array)

    def with_constants_in(self, precision: Precision) -> Iterator[Array]:
        for by_reciprocals in (False, True):
            observer = NarrowConstants(precision, by_reciprocals=by_reciprocals)
            values = self._value.array
            with contextlib.suppress(Exception), self._model.observed_by(observer):
                values = self._again()
            yield values

    def _tracker(self, rounding: Rounding) -> Tracker:
        tracker = Tracker(rounding, self._constants, self._value.products)
        for name, precision in self._precisions.items():
            if precision and precision.bits <= rounding.arithmetic.operations.bits:
                tracker.operands.set(self._model.tensor(name), None)
        return tracker

    def _finished(self, rounding: Rounding, bound: Array, values: Array) -> Array:
        if rounding.worst:
            return bound
        if rounding.arithmetic.operations == self._stored:
            # The last rounding is the one that stores the value, which the comparison adds exactly.
            bound = np.sqrt(np.fmax(np.square(bound) - rounding.of(values), 0))
        # An infinite bound would pass anything.
        return bound if np.isfinite(distinct(np.asarray(bound)).sum()) else np.nan_to_num(bound, posinf=0)

    def _split_by_rows(self) -> list[list[str]]:
        """Returns guesses at which tensors have a row for each row of the result, if they are large."""
        result, tensors = self._value.array, {name: self._model.tensor(name) for name in self._precisions}
        if self._value.products or not result.ndim or all(one.size <= _CELLS_AT_A_TIME for one in tensors.values()):
            return []
        as_long = [name for name, one in tensors.items() if one.shape[:1] == result.shape[:1]]
        as_deep = [name for name in as_long if tensors[name].ndim >= result.ndim]
        return [names for names in (as_deep, as_long if as_long != as_deep else []) if names]

    def _by_rows(self, rounding: Rounding, names: list[str]) -> Array | None:
        """Analyses some rows at a time, to save memory. Returns None unless they give the same values."""
        model, values = self._model, self._value.array
        tensors = {name: model.tensor(name) for name in names}
        step = max(1, _CELLS_AT_A_TIME * len(values) // max(one.size for one in tensors.values()))
        bound = np.empty(values.shape)
        for rows in (slice(first, first + step) for first in range(0, len(values), step)):
            tracker = self._tracker(rounding)
            with model.standing_in({name: one[rows] for name, one in tensors.items()}), model.observed_by(tracker):
                part = model.quiet()(model.value)(self._text, Scope(), key="expect", place="").array
            if tracker.roundings > _LOOP or tracker.read_a_file or not dtypes.same_bits(tracker.result, values[rows]):
                return None
            bound[rows] = self._finished(rounding, part, values[rows])
        return bound

    def _perturbed(self, rounding: Rounding) -> Array | None:
        """Returns the bound from a few evaluations with the inputs and the intermediate values perturbed."""
        model, observer = self._model, RandomRounding(rounding)
        names = [name for name in self._precisions if is_float(model.tensor(name))]

        def evaluate(*tensors: Array) -> Array:
            with model.standing_in(dict(zip(names, tensors, strict=True))), model.observed_by(observer):
                return self._again()

        try:
            inputs = [Operand(model.tensor(name), None) for name in names]
            error = black_box.error_of(rounding, evaluate, self._value.array, inputs)
        except Exception:
            return None
        return np.zeros(self._value.array.shape) if error is None else np.nan_to_num(rounding.reach(error), posinf=0)
