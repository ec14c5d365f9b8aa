"""What a kernel's variables hold: tiles of numbers, and pointers into the launch's memory."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from gpudbg.dtypes import Array, DType

MOST_CELLS = 1 << 20
"""Of a tile, as in Triton. An edit may ask for any number."""


def require_a_tile(*operands: Any) -> None:
    """Refuses operands that broadcast to too large a tile. A machine may well grant the memory, and then run out."""
    cells = 1
    for operand in operands:
        cells *= getattr(operand, "size", 1)
    if cells > MOST_CELLS and math.prod(np.broadcast_shapes(*map(np.shape, operands))) > MOST_CELLS:
        raise ValueError("the tile is larger than Triton allows")


class TileArray(np.ndarray[Any, Any]):
    """An array with the methods and the integer division of `tl.tensor`. A scalar has no axes."""

    def to(self, dtype: DType, bitcast: bool = False, **_: Any) -> Any:
        return self.view(dtype) if bitcast else self.astype(dtype, copy=False)

    cast = to

    @property
    def type(self) -> Any:
        return SimpleNamespace(element_ty=self.dtype, scalar=self.dtype)

    def trans(self, *axes: Any) -> Any:
        return self.transpose(*axes) if axes else self.swapaxes(-1, -2)

    permute = trans

    def __floordiv__(self, other: Any) -> Any:
        return np.floor_divide(self - np.fmod(self, other), other)

    def __rfloordiv__(self, other: Any) -> Any:
        return tile(other) // self

    def __mod__(self, other: Any) -> Any:
        return np.fmod(self, other)

    def __rmod__(self, other: Any) -> Any:
        return np.fmod(other, self)


def _bounded(operate: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def bounded(self: TileArray, other: Any) -> Any:
        if self.ndim and isinstance(other, np.ndarray) and other.shape != self.shape:
            require_a_tile(self, other)
        return operate(self, other)

    return bounded


_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "and", "or", "xor", "lshift", "rshift")
for _name in (*_ARITHMETIC, "lt", "le", "gt", "ge", "eq", "ne"):
    setattr(TileArray, f"__{_name}__", _bounded(getattr(TileArray, f"__{_name}__")))
# `a += b` makes a new tile, and leaves other names for the old one alone.
for _name in _ARITHMETIC:
    setattr(TileArray, f"__i{_name}__", getattr(TileArray, f"__{_name}__"))


def tile(value: Any, dtype: Any = None) -> Any:
    """Python's numbers get 32 bits where they fit, as in Triton."""
    if dtype is None and type(value) in (int, float):
        dtype = np.float32 if type(value) is float else np.int32 if -(2**31) <= value < 2**31 else np.int64
    return np.asarray(value, dtype).view(TileArray)


@dataclass(eq=False)
class StoreLog:
    """What the running programs did to the launch's buffers."""

    writes: list[tuple[StorageCells, Array, Array]] = field(default_factory=list)
    """Each store's buffer and elements, with what those held before."""
    effects: int = 0
    """Counts what is not a function of a statement's variables alone: stores, and loads of what may be stored to."""
    strays: int = 0
    has_atomics: bool = False

    def undo(self) -> None:
        for buffer, elements, before in reversed(self.writes):
            buffer.values[elements] = before
        self.writes, self.strays, self.has_atomics = [], 0, False


@dataclass(eq=False)
class StorageCells:
    """One storage, seen as elements of one type."""

    storage: int
    values: Array
    is_output: bool
    memory: StoreLog

    def load(self, elements: Array, mask: Any, other: Any) -> Any:
        """Gives 0 outside the storage, as the simulator does."""
        require_a_tile(elements, mask, other)
        self.memory.effects += self.is_output
        values = np.where(self._inside(elements, mask), self.values.take(elements, mode="clip"), self._zero)
        if mask is not None:
            values = np.where(mask, values, self._zero if other is None else np.asarray(other).astype(values.dtype))
        return values.view(TileArray)

    def store(self, elements: Array, values: Any, mask: Any, combine: Any = None) -> Any:
        """With a ufunc to `combine` by, it is atomic, and returns the old values."""
        if mask is not None:  # With none, it may be a whole storage that is zeroed.
            require_a_tile(elements, mask)
        self.memory.effects += 1
        old = self.load(elements, mask, None) if combine else None
        chosen = self._inside(elements, mask) & (True if mask is None else np.asarray(mask, bool))
        if self.is_output:
            values = np.broadcast_to(np.asarray(values).astype(self.values.dtype, copy=False), elements.shape)[chosen]
            elements = elements[chosen]
            self.memory.writes.append((self, elements, self.values[elements]))
            if combine:
                self.memory.has_atomics = True
                combine.at(self.values, elements, values)
            else:
                self.values[elements] = values
        return old

    @property
    def _zero(self) -> Array:
        return np.zeros((), self.values.dtype)

    def _inside(self, elements: Array, mask: Any) -> Any:
        inside = elements.view(np.uint64) < self.values.size
        if not inside.all():
            self.memory.strays += bool((~inside if mask is None else ~inside & mask).any())
        return inside


@dataclass(frozen=True, eq=False, slots=True)
class PointerTile:
    """One pointer, or a tile of them."""

    buffer: StorageCells
    elements: Array
    __array_ufunc__ = None

    @property
    def dtype(self) -> Any:
        return SimpleNamespace(element_ty=self.buffer.values.dtype)

    type = dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.elements.shape

    def __add__(self, offsets: Any) -> PointerTile:
        require_a_tile(self.elements, offsets)
        return PointerTile(self.buffer, np.asarray(np.add(self.elements, offsets, dtype=np.int64)))

    __radd__ = __add__

    def __sub__(self, offsets: Any) -> PointerTile:
        return self.__add__(-offsets)

    def __getitem__(self, index: Any) -> PointerTile:
        return PointerTile(self.buffer, self.elements[index])


@dataclass(frozen=True, eq=False)
class BlockPointer:
    """Also a tensor descriptor, which is one with no offsets of its own that checks every bound."""

    base: PointerTile
    shape: Any
    strides: Any
    offsets: Any
    block_shape: Any
    padding: str = "zero"

    @property
    def dtype(self) -> Any:
        return self.base.buffer.values.dtype if self.offsets is None else self.base.dtype

    type = dtype

    def advance(self, offsets: Any) -> BlockPointer:
        return replace(self, offsets=[at + step for at, step in zip(self.offsets, offsets, strict=True)])

    def cells(self, checked: Any) -> tuple[PointerTile, Any]:
        """Returns the block's pointers, and a mask for the bounds of the `checked` axes."""
        pointer, mask = self.base, np.array(True)
        require_a_tile(np.broadcast_to(mask, [int(size) for size in self.block_shape]))
        for axis, steps in enumerate(np.indices([int(size) for size in self.block_shape], sparse=True)):
            index = steps + int(self.offsets[axis])
            pointer += index * int(self.strides[axis])
            if axis in np.ravel(checked):
                mask = mask & (index >= 0) & (index < int(self.shape[axis]))
        return pointer, mask

    def load(self, offsets: Any) -> Any:
        pointer, mask = replace(self, offsets=offsets).cells(range(len(self.shape)))
        return pointer.buffer.load(pointer.elements, mask, np.nan if self.padding == "nan" else None)

    def store(self, offsets: Any, value: Any) -> None:
        pointer, mask = replace(self, offsets=offsets).cells(range(len(self.shape)))
        pointer.buffer.store(pointer.elements, value, mask)
