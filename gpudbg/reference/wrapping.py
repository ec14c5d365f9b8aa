"""Integers that wrap. An expression sees them as 64 bits wide, which is right for a sum and wrong for a hash."""

from __future__ import annotations

import ast

from gpudbg import dtypes
from gpudbg.dtypes import Array, DType
from gpudbg.reference import syntax
from gpudbg.reference.evaluation import Model

DOUBT = (
    "it is right only if the model's 32-bit arithmetic wraps, and nothing in the model says that it should. "
    "Say which is meant, with `.astype(np.uint32)` or `.astype(np.uint64)` on the inputs."
)
_HASH_MULTIPLIER = 1 << 16
"""A factor this large overflows 32 bits on purpose."""
_NARROW_TYPES = {dtypes.parse(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32)}


def narrow_integers(model: Model, text: str) -> dict[str, Array]:
    """Returns the integer tensors of fewer than 64 bits that the expression uses, in their own dtypes."""
    readings = ((name, model.run.at_launch.get(name)) for name in model.uses(text))
    found = {name: one.values.view() for name, one in readings if one and one.values.dtype in _NARROW_TYPES}
    for values in found.values():
        values.flags.writeable = False
    return found


def is_meant(model: Model, text: str, widened: Array, stored: DType) -> bool:
    """Tells whether the model counts on wrapping: it mixes bits, or its result does not fit the output otherwise."""
    if widened.dtype.kind in "iu" and stored.kind in "iu" and (widened.astype(stored) != widened).any():
        return True
    nodes, is_unsigned = _nodes(model, text), _has_uint32(model, text)
    divides = any(isinstance(node, ast.Div | ast.FloorDiv) for node in nodes) and stored.kind in "iu"
    # Signed or divided, `(sum * 1518500249) >> 31` is fixed-point arithmetic, whose overflow is the usual bug.
    return not divides and any(_mixes_bits(node) or (is_unsigned and _multiplies(node)) for node in nodes)


def may_be_meant(model: Model, text: str) -> bool:
    return _has_uint32(model, text) or any(_multiplies(node) for node in _nodes(model, text))


def as_uint64(model: Model, text: str) -> dict[str, Array]:
    """Returns the uint32 tensors as uint64, which holds their products where int64 overflows.

    It returns none for a model that subtracts, since uint64 holds no negative number.
    """
    if any(isinstance(node, ast.Sub | ast.USub | ast.Invert) for node in _nodes(model, text)):
        return {}
    narrow = narrow_integers(model, text)
    return {name: values.astype("uint64") for name, values in narrow.items() if values.dtype.name == "uint32"}


def _has_uint32(model: Model, text: str) -> bool:
    return any(values.dtype.name == "uint32" for values in narrow_integers(model, text).values())


def _nodes(model: Model, text: str) -> list[ast.AST]:
    return [node for tree in syntax.reached_by(text, model.cache.source) for node in ast.walk(tree)]


def _mixes_bits(node: ast.AST) -> bool:
    match node:
        case ast.BinOp(op=ast.BitXor(), right=other) | ast.AugAssign(op=ast.BitXor(), value=other):
            # `(nibble ^ 8) - 8` extends a sign, and is wrong if it wraps.
            return not (isinstance(other, ast.Constant) and other.value in range(_HASH_MULTIPLIER))
        case ast.Attribute(attr="bitwise_xor"):
            return True
        case ast.Call(func=ast.Attribute(attr="uint32"), args=[ast.Constant()]):
            return True
    return False


def _multiplies(node: ast.AST) -> bool:
    """Whether it multiplies by a constant such as a hash has."""
    match node:
        case ast.BinOp(op=ast.Mult(), left=left, right=right):
            factors = (side.value for side in (left, right) if isinstance(side, ast.Constant))
            return any(isinstance(factor, int) and factor >= _HASH_MULTIPLIER and factor % 2 for factor in factors)
    return False


def stored_as(expected: Array, stored: DType) -> Array:
    """Returns integers as an unsigned type stores them, modulo its range. Signed overflow stays a mistake."""
    is_wrapped = expected.dtype.kind in "iu" and stored.kind == "u" and dtypes.bit_width(stored) >= 32
    return expected.astype(stored) if is_wrapped else expected
