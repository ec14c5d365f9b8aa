"""Asks a black-box model which inputs one cell depends on, by changing them and evaluating again."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterable, Mapping
from functools import cached_property

import numpy as np

from gpudbg.dtypes import Array, Mask
from gpudbg.errors import GpudbgError
from gpudbg.judge.blame.scene import JudgedOutput, Scene
from gpudbg.reference.protocol import Differentiable

LARGE = 1 << 20
"""Cells of all tensors. A larger model is first tried on just the part that one block touches."""
MOST_EVALUATIONS = 400
MASK = 1e30
"""A value so large stands for infinity, and says nothing of the size of the data."""
NOISE = 1e-10
"""A relative change in a float64 result that may be only another order of its sums."""
SLOPE = 1e-8
"""A derivative with less than this share of the largest may be the rounding of terms that cancel."""

Box = tuple[slice, ...]


class ModelProbe:
    """The model, for the cells that one block writes. Cells are those of the whole tensors."""

    def __init__(self, scene: Scene, output: JudgedOutput, block: int, cell: int) -> None:
        self.scene = scene
        self.output = output
        self.reference = output.reference
        self.inputs = {name: values for name, values in self.reference.inputs.items() if name in scene.tensors}
        self.evaluations = 0
        self._boxes = {name: _whole(values.shape) for name, values in self.inputs.items()}
        self._output_box = _whole(output.expected.shape)
        self._used: dict[int, dict[str, Mask]] = {}
        self._changed: dict[tuple[str, int], Array] = {}
        if sum(values.size for values in self.inputs.values()) + output.expected.size > LARGE:
            self._crop(block, cell)

    @property
    def can_evaluate(self) -> bool:
        return self.evaluations < MOST_EVALUATIONS and self.scene.seconds_left > 0

    @cached_property
    def intermediates(self) -> list[Array]:
        try:
            return self.reference.intermediates(self.inputs)
        except GpudbgError:
            return []

    def unused(self, cell: int, name: str, cells: Iterable[int]) -> bool:
        """Whether it is sure that the model's cell does not respond to those cells of the input."""
        chosen = self._mask(name, cells)
        if (used := self._surely_used(cell).get(name)) is not None and (used & chosen).any():
            return False
        return bool(chosen.any()) and all(
            self._responds(cell, name, chosen, jittered) is False for jittered in self._variants()
        )

    def first_used(self, cell: int, name: str, besides: Iterable[int]) -> int | None:
        """The lowest cell of the input that the model's cell responds to, apart from those given."""
        candidates = np.flatnonzero(~self._mask(name, besides))
        if (used := self._surely_used(cell).get(name)) is not None and (sure := candidates[used.flat[candidates]]).size:
            return _outside(int(sure[0]), self._boxes[name], self.scene.tensors[name].shape)
        for direction in (1, -1):
            rest = candidates
            if rest.size and self._responds(cell, name, self._flags(name, rest), {}, (direction,)):
                while rest.size > 1 and self.can_evaluate:
                    low, high = np.split(rest, [rest.size // 2])
                    rest = low if self._responds(cell, name, self._flags(name, low), {}, (direction,)) else high
                if self._responds(cell, name, self._flags(name, rest[:1]), {}, (direction,)):
                    return _outside(int(rest[0]), self._boxes[name], self.scene.tensors[name].shape)
        return None

    def combines(self, cell: int, one: tuple[str, int], other: tuple[str, int]) -> bool | None:
        """Whether the cell's response to one input depends on the other, as it does for the factors of a product."""
        results = []
        for chosen in ((), (one,), (other,), (one, other)):
            inputs = dict(self.inputs)
            for name, at in chosen:
                inputs[name] = np.where(self._mask(name, [at]), self._altered(name, 1), inputs[name])
            if (result := self._evaluate(cell, inputs)) is None:
                return None
            results.append(complex(result))
        base, first, second, both = results
        if first == base or second == base:
            return None
        return not abs(both - first - second + base) <= NOISE * 1e3 * max(map(abs, results))

    def _surely_used(self, cell: int) -> dict[str, Mask]:
        """By the model's derivatives, where it has them. One of 0 proves nothing, as for the loser of a maximum."""
        if cell not in self._used:
            inside = _inside(np.array([cell]), self._output_box, self.output.expected.shape)
            found: Mapping[str, Array] = {}
            if isinstance(self.reference, Differentiable) and inside.size:
                found = self.reference.gradients(self.inputs, int(inside[0]))
            sizes = {name: np.nan_to_num(np.abs(values), posinf=0) for name, values in found.items()}
            floor = SLOPE * max((each.max(initial=0) for each in sizes.values()), default=0)
            self._used[cell] = {name: each > floor for name, each in sizes.items()}
        return self._used[cell]

    def _variants(self) -> list[Mapping[str, Array]]:
        """A zero in one operand hides the other, so an input counts as unused only if it also is with no zeros."""
        return [{}, self._without_zeros] if self._without_zeros else [{}]

    @cached_property
    def _without_zeros(self) -> dict[str, Array]:
        floats = {name: values for name, values in self.inputs.items() if values.dtype.kind == "f"}
        return {name: np.where(values == 0, 0.37, values) for name, values in floats.items() if not values.all()}

    def _responds(
        self, cell: int, name: str, chosen: Mask, base: Mapping[str, Array], directions: tuple[int, ...] = (1, -1)
    ) -> bool | None:
        """None when the model fails on the changed inputs, or no time is left."""
        inputs = {**self.inputs, **base}
        before = self._evaluate(cell, inputs) if base else self._at(self._unchanged, cell)
        for direction in directions:
            after = self._evaluate(
                cell, {**inputs, name: np.where(chosen, self._altered(name, direction), inputs[name])}
            )
            if before is None or after is None:
                return None
            if not np.isclose(after, before, rtol=NOISE, atol=self._floor, equal_nan=True) or (
                after.dtype.kind not in "fc" and after != before
            ):
                return True
        return False

    def _altered(self, name: str, direction: int) -> Array:
        """Other values for every cell: far enough to win a maximum, and for integers still valid as indices."""
        if (name, direction) not in self._changed:
            values, random = self.inputs[name], np.random.default_rng(direction + 1)
            if values.dtype.kind in "fc":
                reach = np.abs(values[np.abs(values) < MASK]).max(initial=0) or 1
                altered = np.nan_to_num(values, posinf=0, neginf=0) + direction * reach * random.uniform(
                    2, 3, values.shape
                )
            elif values.dtype.kind == "b":
                altered = ~values
            else:
                low, span = values.min(), min(max(int(values.max()) - int(values.min()), 1) + 1, 2**62)
                altered = low + (values - low + random.integers(1, span, values.shape, values.dtype)) % span
            self._changed[name, direction] = altered
        return self._changed[name, direction]

    @cached_property
    def _unchanged(self) -> Array | None:
        return self._result(self.inputs)

    @cached_property
    def _floor(self) -> float:
        values = np.abs(np.asarray(self._unchanged).ravel()[:4096].astype(complex))
        return NOISE * 1e-2 * float(np.median(values[np.isfinite(values)])) if np.isfinite(values).any() else 0.0

    def _evaluate(self, cell: int, inputs: Mapping[str, Array]) -> Array | None:
        return self._at(self._result(inputs), cell) if self.can_evaluate else None

    def _result(self, inputs: Mapping[str, Array]) -> Array | None:
        self.evaluations += 1
        with contextlib.suppress(GpudbgError):
            return self.reference.evaluate(inputs).array
        return None

    def _at(self, result: Array | None, cell: int) -> Array | None:
        inside = _inside(np.array([cell]), self._output_box, self.output.expected.shape)
        return None if result is None or not inside.size else np.asarray(result.flat[inside[0]])

    def _mask(self, name: str, cells: Iterable[int]) -> Mask:
        return self._flags(
            name, _inside(np.fromiter(cells, np.int64), self._boxes[name], self.scene.tensors[name].shape)
        )

    def _flags(self, name: str, inside: Array) -> Mask:
        flags = np.zeros(self.inputs[name].shape, bool)
        flags.reshape(-1)[inside] = True
        return flags

    def _crop(self, block: int, cell: int) -> None:
        """Keeps the boxes that the block touches, or else its batch, if the model gives the same values from those."""
        scene, output = self.scene, self.output
        boxes = {
            name: _box(scene.touched(scene.tensors[name], writes=False, block=block), values.shape)
            for name, values in self.inputs.items()
        }
        shape = output.expected.shape
        written = _box(scene.touched(output.tensor, writes=True, block=block), shape)
        if self._takes(boxes, written):
            return
        batch = tuple(itertools.takewhile(lambda part: part.stop - part.start == 1, written[:-1]))

        def in_batch(own: tuple[int, ...]) -> Box:
            return (*batch, *_whole(own[len(batch) :])) if own[: len(batch)] == shape[: len(batch)] else _whole(own)

        if batch:
            self._takes({name: in_batch(values.shape) for name, values in self.inputs.items()}, in_batch(shape))

    def _takes(self, boxes: dict[str, Box], written: Box) -> bool:
        inputs = {name: np.ascontiguousarray(values[boxes[name]]) for name, values in self.inputs.items()}
        wanted = self.output.expected[written]
        smaller = self.reference.with_shape(wanted.shape)
        with contextlib.suppress(GpudbgError):
            given = smaller.evaluate(inputs).array
            if given.shape == wanted.shape and np.allclose(given, wanted, rtol=1e-5, atol=0, equal_nan=True):
                self.reference, self.inputs, self._boxes, self._output_box = smaller, inputs, boxes, written
                return True
        return False


def _whole(shape: tuple[int, ...]) -> Box:
    return tuple(slice(0, size) for size in shape)


def _box(cells: Array, shape: tuple[int, ...]) -> Box:
    """Round the cells. An axis of which they span more than half stays whole, since a dropped tail lies there."""
    if not cells.size or not shape:
        return _whole(shape)
    spans = ((int(index.min()), int(index.max()) + 1) for index in np.unravel_index(cells, shape))
    return tuple(
        slice(*span) if 2 * (span[1] - span[0]) <= size else slice(0, size)
        for span, size in zip(spans, shape, strict=True)
    )


def _inside(cells: Array, box: Box, shape: tuple[int, ...]) -> Array:
    """The row-major places in the box of those cells that lie in it."""
    sizes = [part.stop - part.start for part in box]
    if math.prod(sizes) == math.prod(shape):
        return cells
    index = np.array(np.unravel_index(cells, shape)) - [[part.start] for part in box]
    keep = ((index >= 0) & (index < np.array(sizes)[:, None])).all(axis=0)
    return np.asarray(np.ravel_multi_index(tuple(index[:, keep]), sizes))


def _outside(place: int, box: Box, shape: tuple[int, ...]) -> int:
    if not shape:
        return place
    index = np.unravel_index(place, [part.stop - part.start for part in box])
    return int(np.ravel_multi_index([at + part.start for at, part in zip(index, box, strict=True)], shape))
