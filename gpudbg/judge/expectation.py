"""What one buffer should hold at one visit, and which of its cells to judge, in the order in which it is stored."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from gpudbg import dtypes
from gpudbg.capture.model import Reading, Visit
from gpudbg.dtypes import Array, Mask
from gpudbg.errors import InputError
from gpudbg.judge import layouts
from gpudbg.judge.layouts import Placement
from gpudbg.recipe.schema import Buffer, Stage
from gpudbg.reference import fitting, names, syntax
from gpudbg.reference.evaluation import Model, Scope, Unread, Value

_placement = lru_cache(maxsize=256)(layouts.placement)


@dataclass(frozen=True)
class Expectation:
    value: Value | None = None
    """Its array has the stored shape. None without an `expect`."""
    judged: Mask | None = None
    placement: Placement | None = None


def both(one: Mask | None, other: Mask | None) -> Mask | None:
    """Returns the cells in both masks. None stands for every cell."""
    return other if one is None else one if other is None else one & other


class VisitModel:
    """The model at one visit."""

    def __init__(self, model: Model, stage: Stage, visit: Visit) -> None:
        self.model = model
        self.stage = stage
        self.visit = visit
        self._threads = np.arange(len(visit.arrived))
        self._builtins = dict(zip(("bx", "by", "bz", "it"), (*visit.block, visit.iteration), strict=True))

    @cached_property
    def scope(self) -> Scope:
        return Scope(self._builtins, self._variables(self.visit.arrived))

    def _variables(self, members: Mask) -> dict[str, Any]:
        return {name: _variable(name, self.visit.vars.get(name), members) for name in self.stage.vars}

    @cached_property
    def wanted(self) -> Mask | None:
        """The threads for which `when` holds; None for all."""
        if self.stage.when is None:
            return None
        shape = (len(self._threads), 1)
        holds = self.per_thread(self.stage.when, shape, None, key="when", name="a condition", place=self.stage.place)
        return None if holds.array.all() else holds.array[:, 0] != 0

    @property
    def is_wanted(self) -> bool:
        return self.wanted is None or bool((self.wanted & self.visit.arrived).any())

    def expect(self, buffer: Buffer) -> Expectation:
        """Evaluates the buffer's `expect` and `where`, in the order in which it is stored. Raises Unread."""
        reading = self.visit.buffers[buffer.name]
        shape, judged = reading.values.shape, None
        if reading.space == "thread" and self.wanted is not None:
            judged = np.broadcast_to(self.wanted[:, None], shape)
        placement = self._place(buffer, None)
        if reading.space == "thread" and placement is None:
            if buffer.where is not None:
                judged = both(judged, self._cells(buffer, "where", buffer.where, judged).array != 0)
            if buffer.expect is None or (judged is not None and not judged[self.visit.arrived].any()):
                return Expectation(None, judged)
            return Expectation(self._cells(buffer, "expect", buffer.expect, judged), judged)
        value = None
        if buffer.expect is not None:
            value, placement = self._tile(buffer, buffer.expect, placement)
        if buffer.where is not None:
            judged = both(judged, self._where(buffer, buffer.where, placement))
        if placement is not None and placement.index.size and placement.index.min() < 0:
            judged = both(judged, placement.index >= 0)
        return Expectation(value, judged, placement)

    def _place(self, buffer: Buffer, logical_shape: tuple[int, ...] | None) -> Placement | None:
        reading = self.visit.buffers[buffer.name]
        stored = reading.values
        found = _placement(
            buffer, stored.shape, reading.space, self.model.launch.wave_size, logical_shape, stored.dtype
        )
        is_tile = logical_shape is not None and len(logical_shape) > 1 and math.prod(logical_shape) == stored.size
        if found is None and logical_shape and stored.ndim == 1 and is_tile:
            return Placement(logical_shape, np.arange(stored.size))
        return found

    def _cells(self, buffer: Buffer, key: str, text: str, judged: Mask | None) -> Value:
        shape = self.visit.buffers[buffer.name].values.shape
        return self.per_thread(text, shape, judged, key=key, name=buffer.name, place=buffer.place)

    def per_thread(
        self, text: str, shape: tuple[int, ...], judged: Mask | None, *, key: str, name: str, place: str
    ) -> Value:
        """Evaluates an expression for all threads at once, with the threads as a column and `v` as a row."""
        tid, v = self._threads[:, None], np.arange(shape[1])[None, :]
        try:
            value = self.model.value(text, self._columns(tid, v), key=key, place=place)
        except InputError as error:
            live = np.broadcast_to(self.visit.arrived[:, None] & (True if judged is None else judged), shape)
            if not isinstance(error.__cause__, IndexError) or live.all() or not live.any():
                raise
            # A cell that is not judged may well index out of range, so a judged one takes its place.
            first_thread, first_value = np.argwhere(live)[0]
            if (live == live[:, :1]).all():
                live = live[:, :1]
            else:
                v = np.where(live, v, first_value)
            value = self.model.value(text, self._columns(np.where(live, tid, first_thread), v), key=key, place=place)
        fitted = fitting.fit_threads(value.array, shape, self.model.launch.block)
        if fitted is None:
            raise fitting.misfit(key, value.array.shape, name, shape, place, per_thread=True)
        return dataclasses.replace(value, array=fitted)

    def _columns(self, tid: Array, v: Array) -> Scope:
        variables = dict(self.scope.variables)
        for name, value in variables.items():
            if np.ndim(value) == 2 and self.visit.vars[name].space == "thread" and 1 in (value.shape[1], tid.shape[1]):
                variables[name] = np.take_along_axis(value, tid, axis=0)
        return Scope({**self._builtins, **names.of_threads(tid, self.model.launch), "v": v}, variables)

    def _tile(self, buffer: Buffer, text: str, placement: Placement | None) -> tuple[Value, Placement | None]:
        parts = self._per_group(text, placement, "expect", buffer)
        placement = self._place(buffer, parts[0][1].array.shape)
        stored = self._stored(parts, placement, "expect", buffer)
        products = parts[0][1].products if len(parts) == 1 else ()
        return Value(stored, max(value.terms for _, value in parts), products), placement

    def _where(self, buffer: Buffer, text: str, placement: Placement | None) -> Mask:
        """A mask of the logical tile, unless its names or its shape show that it means the cells as they are stored."""
        reading = self.visit.buffers[buffer.name]
        if reading.space == "thread" and placement and placement.group != 1:
            differing_in_a_tile = names.PER_THREAD if placement.group is None else names.PER_THREAD - {"warp"}
            if syntax.names(text) & differing_in_a_tile or self._varies(text):
                return np.not_equal(self._cells(buffer, "where", text, None).array, 0)
        parts = self._per_group(text, placement, "where", buffer)
        mask = parts[0][1].array
        if placement and len(parts) == 1 and mask.shape == reading.values.shape != placement.logical_shape:
            return np.not_equal(mask, 0)
        return np.not_equal(self._stored(parts, placement, "where", buffer), 0)

    def _varies(self, text: str) -> bool:
        return any(np.ndim(self.scope.variables.get(name, 0)) == 2 for name in syntax.names(text))

    def _per_group(self, text: str, placement: Placement | None, key: str, buffer: Buffer) -> list[tuple[slice, Value]]:
        """The threads that share a logical tile, with that tile. Groups that did not come are left out."""
        group = placement.group if placement else None
        if group is None or not (syntax.names(text) & names.PER_THREAD or self._varies(text)):
            return [(slice(None), self.model.value(text, self.scope, key=key, place=buffer.place))]
        live = self.visit.arrived if self.wanted is None else self.visit.arrived & self.wanted
        parts = []
        for first in (np.flatnonzero(np.bincount(self._threads[live] // group)) * group).tolist():
            own = names.of_threads(first, self.model.launch)
            builtins = {**self._builtins, **(own if group == 1 else {"warp": own["warp"]})}
            variables = self._variables(self.visit.arrived & (self._threads // group == first // group))
            value = self.model.value(text, Scope(builtins, variables), key=key, place=buffer.place)
            parts.append((slice(first, first + group), value))
        return parts

    def _stored(self, parts: list[tuple[slice, Value]], placement: Placement | None, key: str, buffer: Buffer) -> Array:
        shape = placement.logical_shape if placement else self.visit.buffers[buffer.name].values.shape
        tiles = []
        for _, value in parts:
            if (tile := fitting.fit_array(value.array, shape)) is None:
                raise fitting.misfit(key, value.array.shape, buffer.name, shape, buffer.place)
            tiles.append(tile)
        if placement is None:
            return tiles[0]
        if parts[0][0] == slice(None):
            return np.asarray(tiles[0].reshape(-1)[placement.index])
        stored = np.zeros(placement.index.shape, np.result_type(*tiles))
        for (threads, _), tile in zip(parts, tiles, strict=True):
            stored[threads] = tile.reshape(-1)[placement.index[threads]]
        return stored


def _variable(name: str, reading: Reading | None, members: Mask) -> Any:
    """One value if these threads agree on it, and otherwise a row for each thread."""
    if reading is None:
        return Unread(f"`{name}` was not read")
    cells: Any = members if reading.space == "thread" else ...
    if (reading.valid is not None and not reading.valid[cells].all()) or not members.any():
        return Unread(f"`{name}` could not be read" + (f" ({reading.reason})" if reading.reason else ""))
    values = reading.values if reading.values.dtype == bool else dtypes.widen(reading.values)
    if values.dtype == np.uint64 and (values[cells] < 2**63).all():
        # NumPy makes a float of a size_t plus a signed index.
        values = values.astype(np.int64)
    if reading.space == "thread":
        theirs = values[members]
        if (dtypes.bits(theirs) != dtypes.bits(theirs[:1])).any():
            return np.where(members[:, None], values, theirs[:1])
        values = theirs[0]
    return values.item() if values.size == 1 else values
