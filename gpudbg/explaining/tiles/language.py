"""The functions of `triton.language` and of libdevice, by their names. One that is absent ends the evaluation."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gpudbg.explaining.tiles.values import MOST_CELLS, BlockPointer, PointerTile, TileArray, require_a_tile, tile

MOST_ITERATIONS = 1 << 14
"""Of a loop. An edit may ask for any number."""


def _load(
    pointer: Any, mask: Any = None, other: Any = None, boundary_check: Any = (), padding_option: str = "", **_: Any
) -> Any:
    if isinstance(pointer, BlockPointer):
        (pointer, mask), other = pointer.cells(boundary_check), np.nan if padding_option == "nan" else None
    return pointer.buffer.load(pointer.elements, mask, other)


def _store(pointer: Any, value: Any, mask: Any = None, boundary_check: Any = (), **_: Any) -> None:
    if isinstance(pointer, BlockPointer):
        pointer, mask = pointer.cells(boundary_check)
    pointer.buffer.store(pointer.elements, value, mask)


def _atomic(combine: Any, pointer: PointerTile, val: Any, mask: Any = None, **_: Any) -> Any:
    return pointer.buffer.store(pointer.elements, val, mask, combine)


def _widened(values: Any) -> Any:
    values = tile(values)
    return values if values.itemsize >= 4 else values.astype(np.int32 if values.dtype.kind in "biu" else np.float32)


def _dot(input: Any, other: Any, acc: Any = None, out_dtype: Any = np.float32, **_: Any) -> Any:
    require_a_tile(input[..., :1], other[..., :1, :])
    product = _widened(input) @ _widened(other)
    if acc is not None:
        return (product + acc).astype(acc.dtype, copy=False)
    return product if product.dtype.kind in "iu" else product.astype(out_dtype, copy=False)


def _reduce(ufunc: Any, input: Any, axis: Any = None, keep_dims: bool = False, dtype: Any = None, **more: Any) -> Any:
    values = _widened(input)
    reduced = tile(ufunc.reduce(values, axis=axis, keepdims=keep_dims, dtype=dtype or values.dtype))
    if more.get("return_indices"):
        return reduced, _place_of(np.argmax if ufunc is np.fmax else np.argmin, values, axis, keep_dims)
    return reduced


def _place_of(find: Any, input: Any, axis: Any, keep_dims: bool = False, **_: Any) -> Any:
    return tile(find(input, axis=axis, keepdims=keep_dims), np.int32)


def _scan(ufunc: Any, input: Any, axis: int = 0, reverse: bool = False, dtype: Any = None) -> Any:
    values = _widened(np.flip(input, axis) if reverse else input)
    scanned = ufunc.accumulate(values, axis=axis, dtype=dtype or values.dtype)
    return np.flip(scanned, axis) if reverse else scanned


def _exchange(pointer: PointerTile, val: Any, mask: Any = None, **_: Any) -> Any:
    old = _load(pointer, mask)
    pointer.buffer.memory.has_atomics = True
    _store(pointer, val, mask)
    return old


def _scan_by(input: Any, axis: int, combine_fn: Any, reverse: bool = False) -> Any:
    """Combines each cell with the one 1 before it, then 2, then 4, so the kernel's function gets whole tiles."""
    given = input if isinstance(input, tuple) else (input,)
    parts = [np.moveaxis(np.flip(each, axis) if reverse else each, axis, 0) for each in given]
    for step in (1 << power for power in range(len(parts[0]).bit_length() - 1)):
        combined = combine_fn(*(each[:-step] for each in parts), *(each[step:] for each in parts))
        pairs = zip(parts, combined if isinstance(combined, tuple) else (combined,), strict=True)
        parts = [tile(np.concatenate([old[:step], new])) for old, new in pairs]
    results = tuple(np.moveaxis(each[::-1] if reverse else each, 0, axis) for each in parts)
    return results if isinstance(input, tuple) else results[0]


def _reduce_by(input: Any, axis: int, combine_fn: Any, keep_dims: bool = False) -> Any:
    scanned = _scan_by(input if isinstance(input, tuple) else (input,), axis, combine_fn)
    results = tuple(tile(np.take(each, [-1] if keep_dims else -1, axis)) for each in scanned)
    return results if isinstance(input, tuple) else results[0]


def _where(condition: Any, x: Any, y: Any) -> Any:
    if isinstance(x, PointerTile) and x.buffer is y.buffer:
        return PointerTile(x.buffer, np.asarray(_where(condition, x.elements, y.elements)))
    require_a_tile(condition, x, y)
    return tile(np.where(condition, x if isinstance(x, TileArray) or isinstance(y, TileArray) else tile(x), y))


def _is_a_shape(sizes: list[int]) -> bool:
    return math.prod(sizes) <= MOST_CELLS and all(size > 0 and int(size).bit_count() == 1 for size in sizes)


def _full(shape: Any, value: Any, dtype: Any) -> Any:
    sizes = [int(size) for size in shape]
    return tile(np.full(sizes, value, dtype)) if _is_a_shape(sizes) else None


def _arange(start: int, end: int) -> Any:
    return tile(np.arange(start, end, dtype=np.int32)) if _is_a_shape([end - start]) else None


def _range(kind: Callable[[int], Any], /, *bounds: Any, step: Any = None, **_: Any) -> Any:
    numbers = range(*(bounds if step is None else (*bounds, step)))
    return list(map(kind, numbers)) if len(numbers) <= MOST_ITERATIONS else None


def _pointwise(function: Any) -> Callable[..., Any]:
    def pointwise(*operands: Any, **_: Any) -> Any:
        require_a_tile(*operands)
        return tile(function(*(each if isinstance(each, TileArray) else tile(each) for each in operands)))

    return pointwise


def _extreme(ufunc: Any, *operands: Any, **_: Any) -> Any:
    """Python's `min` and `max` too, which give a `constexpr` when they get nothing else."""
    require_a_tile(*operands)
    result = operands[0]
    for operand in operands[1:]:
        result = ufunc(result, operand)
    return result if isinstance(result, TileArray) else result.item()


def _shape(sizes: tuple[Any, ...]) -> list[int]:
    return [int(size) for size in (sizes[0] if isinstance(sizes[0], tuple | list) else sizes)]


_POINTWISE: dict[str, Any] = {
    **{name: getattr(np, name) for name in "exp exp2 expm1 log log2 log10 log1p sqrt sin cos tan tanh".split()},  # noqa: SIM905
    **{name: getattr(np, name) for name in ("abs", "floor", "ceil", "rint", "trunc", "pow", "isnan", "isinf")},
    **dict.fromkeys(("fdiv", "div_rn", "fast_dividef"), lambda x, y, *_: x / y),
    "sqrt_rn": np.sqrt,
    "fast_expf": np.exp,
    "fast_logf": np.log,
    "nearbyint": np.rint,
    "llrint": lambda x: np.rint(x).astype(np.int64),
    "round": lambda x: np.trunc(x + np.copysign(0.5, x)),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": np.vectorize(math.erf, [np.float32]),
    "fma": lambda x, y, z: x * y + z,
    "clamp": np.clip,
}
_REDUCTIONS = {"sum": np.add, "max": np.fmax, "min": np.fmin, "xor_sum": np.bitwise_xor}
_ATOMICS = {"add": np.add, "max": np.maximum, "min": np.minimum, "or": np.bitwise_or, "and": np.bitwise_and}

FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: _pointwise(function) for name, function in _POINTWISE.items()},
    **{name: partial(_reduce, ufunc) for name, ufunc in _REDUCTIONS.items()},
    **{f"atomic_{name}": partial(_atomic, ufunc) for name, ufunc in _ATOMICS.items()},
    **dict.fromkeys(("multiple_of", "max_contiguous", "max_constancy", "constexpr"), lambda value, *_, **__: value),
    **dict.fromkeys(
        ("static_assert", "static_print", "device_assert", "device_print", "debug_barrier", "assume"),
        lambda *_, **__: None,
    ),
    "load": _load,
    "store": _store,
    "atomic_xchg": _exchange,
    "atomic_cas": lambda pointer, cmp, val, **_: _exchange(pointer, _where(_load(pointer) == cmp, val, _load(pointer))),
    "associative_scan": _scan_by,
    "reduce": _reduce_by,
    "dot": _dot,
    "where": _where,
    "full": _full,
    "zeros": lambda shape, dtype: _full(shape, 0, dtype),
    "zeros_like": lambda input: _full(input.shape, 0, input.dtype),
    "arange": _arange,
    "range": partial(_range, tile),
    "static_range": partial(_range, int),
    "cdiv": lambda x, div: (x + div - 1) // div,
    "next_power_of_2": lambda n: 1 << (int(n) - 1).bit_length(),
    "maximum": lambda x, y, **_: tile(_extreme(np.fmax, x, y)),
    "minimum": lambda x, y, **_: tile(_extreme(np.fmin, x, y)),
    "argmax": partial(_place_of, np.argmax),
    "argmin": partial(_place_of, np.argmin),
    "cumsum": partial(_scan, np.add),
    "cumprod": partial(_scan, np.multiply),
    "sort": lambda x, dim=-1, descending=False: -np.sort(-x, dim) if descending else np.sort(x, dim),
    "flip": lambda x, dim=-1: np.flip(x, dim),
    "gather": lambda src, index, axis: np.take_along_axis(src, index, axis),
    "cast": lambda input, dtype, **how: tile(input).to(dtype, **how),
    "trans": TileArray.trans,
    "permute": TileArray.trans,
    "reshape": lambda input, *shape, **_: input.reshape(_shape(shape)),
    "ravel": lambda x, **_: x.ravel(),
    "broadcast_to": lambda input, *shape: _pointwise(np.asarray)(np.broadcast_to(input, _shape(shape))),
    "expand_dims": lambda input, axis: tile(np.expand_dims(input, axis)),
    "join": _pointwise(lambda a, b: np.stack(np.broadcast_arrays(a, b), -1)),
    "split": lambda a: (a[..., 0], a[..., 1]),
    "interleave": _pointwise(lambda a, b: np.stack([a, b], -1).reshape(*a.shape[:-1], -1)),
    "make_block_ptr": lambda base, shape, strides, offsets, block_shape, order: BlockPointer(
        base, shape, strides, offsets, block_shape
    ),
    "advance": lambda base, offsets: base.advance(offsets),
    "make_tensor_descriptor": lambda base, shape, strides, block_shape, padding_option="zero": BlockPointer(
        base, shape, strides, None, block_shape, padding_option
    ),
}
# Triton has most functions of a tile as its methods too: `x.split()`.
for _name in (*_POINTWISE, "split", "broadcast_to", "expand_dims", "flip", "gather", "xor_sum", "associative_scan"):
    if not hasattr(TileArray, _name):
        setattr(TileArray, _name, FUNCTIONS[_name])
BUILTINS: dict[str, Any] = {
    **{each.__name__: each for each in (float, int, len, isinstance, tuple, list)},
    "range": FUNCTIONS["range"],
    "min": partial(_extreme, np.fmin),
    "max": partial(_extreme, np.fmax),
    "print": FUNCTIONS["device_print"],
}
"""Those of Python's that a kernel may call."""
