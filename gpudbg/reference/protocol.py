"""A reference as a black box: it gives the expected array, and gives it again for other inputs."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Protocol, runtime_checkable

from gpudbg.dtypes import Array
from gpudbg.reference import fitting
from gpudbg.reference.evaluation import Model, Value
from gpudbg.reference.intermediates import IntermediateValues


class Reference(Protocol):
    @property
    def inputs(self) -> Mapping[str, Array]:
        """The tensors that it computes from, as they were at launch. Empty when it cannot be computed again."""

    def evaluate(self, stand_ins: Mapping[str, Array] | None = None) -> Value:
        """Returns what is expected, with any stand-ins in place of the inputs of the same names.

        >>> reference.evaluate({"A": 2 * reference.inputs["A"]}).array  # for `A @ B`: twice the product
        """

    def with_shape(self, shape: tuple[int, ...]) -> Reference:
        """Returns the same model for an output of another shape, to be evaluated on a part of the inputs."""

    def intermediates(self, stand_ins: Mapping[str, Array]) -> list[Array]:
        """Returns the flat values that each of its operations gives on the way, as far as they can be seen."""


@runtime_checkable
class Differentiable(Protocol):
    """A reference that can say at once which inputs a cell surely depends on."""

    def gradients(self, stand_ins: Mapping[str, Array], cell: int) -> Mapping[str, Array]:
        """Gives the derivative of one row-major cell by each input that has one."""


@dataclass(frozen=True)
class ExpressionReference:
    """A tensor's `expect`, `at_launch` or `where`, in the tensor's shape. Raises Unread if an input was not read."""

    model: Model
    text: str
    key: str
    name: str
    shape: tuple[int, ...]
    place: str

    @property
    def inputs(self) -> Mapping[str, Array]:
        return {name: self.model.tensor(name) for name in self.model.uses(self.text)}

    def evaluate(self, stand_ins: Mapping[str, Array] | None = None) -> Value:
        with self.model.standing_in(stand_ins or {}), self.model.quiet() if stand_ins else contextlib.nullcontext():
            value = self.model.whole_value(self.text, key=self.key, place=self.place)
        if (array := fitting.fit_array(value.array, self.shape)) is None:
            raise fitting.misfit(self.key, value.array.shape, self.name, self.shape, self.place)
        return replace(value, array=array)

    def with_shape(self, shape: tuple[int, ...]) -> Reference:
        return replace(self, shape=shape)

    def intermediates(self, stand_ins: Mapping[str, Array]) -> list[Array]:
        with self.model.observed_by(values := IntermediateValues()):
            self.evaluate(stand_ins)
        return values.arrays()


class ArrayReference:
    """Values that were computed elsewhere, such as a known-good capture's."""

    def __init__(self, values: Array) -> None:
        self._values = values
        self.inputs: Mapping[str, Array] = {}

    def evaluate(self, stand_ins: Mapping[str, Array] | None = None) -> Value:
        return Value(self._values)

    def with_shape(self, shape: tuple[int, ...]) -> Reference:
        return self

    def intermediates(self, stand_ins: Mapping[str, Array]) -> list[Array]:
        return []
