"""Notes the sums that a model computes: the tolerance depends on their length, and patterns on a product's operands."""

from __future__ import annotations

import ast
import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType
from typing import Any, Literal

import numpy as np

from gpudbg.dtypes import Array

NAME = "_gpudbg_sums"
"""What instrumented code calls its `Sums`."""

_REDUCTIONS = {"average", "mean", "nanmean", "nansum", "norm", "std", "sum", "var"}
_PRODUCTS = {"dot", "matmul"}
LINEAR = _PRODUCTS | {"cumsum", "einsum", "mean", "sum"}
WATCHED = _REDUCTIONS | LINEAR

Giving = Literal["values", "sizes", "numbers"]
"""What a sum gives: its value; the sum of its terms' sizes; or for a product, its cells' numbers from 1."""


@dataclass(frozen=True)
class Product:
    left: Array
    right: Array
    result: Array


class Sums:
    def __init__(self) -> None:
        self.terms = 0
        self.products: list[Product] = []
        self._giving: Giving = "values"

    @contextlib.contextmanager
    def giving(self, what: Giving) -> Iterator[None]:
        self._giving = what
        try:
            yield
        finally:
            self._giving = "values"

    def clear(self) -> None:
        self.terms, self.products = 0, []

    def matmul(self, left: Any, right: Any) -> Any:
        return self._product(left, right, abs(left) @ abs(right) if self._giving == "sizes" else left @ right)

    def call(self, name: str, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        owner = getattr(function, "__self__", None)
        if self._giving == "sizes" and name in LINEAR:
            arguments = tuple(abs(one) if isinstance(one, np.ndarray) else one for one in arguments)
            function = getattr(abs(owner), name) if isinstance(owner, np.ndarray) else function
        result = function(*arguments, **keywords)
        operands = (owner, *arguments) if isinstance(owner, np.ndarray) else arguments
        if name in _PRODUCTS and len(operands) > 1:
            return self._product(operands[0], operands[1], result)
        if name == "einsum" and operands and isinstance(operands[0], str):
            self.terms = max(self.terms, _einsum_terms(operands[0], operands[1:]))
        elif operands and isinstance(data := operands[0], np.ndarray):
            axis = keywords.get("axis", operands[1] if len(operands) > 1 else None)
            running = data.shape[axis] if name == "cumsum" and axis is not None else data.size
            self.terms = max(self.terms, running if name == "cumsum" else data.size // max(np.size(result), 1))
        return result

    def _product(self, left: Any, right: Any, result: Any) -> Any:
        if isinstance(left, np.ndarray) and isinstance(right, np.ndarray) and left.ndim and right.ndim:
            self.terms = max(self.terms, left.shape[-1])
            # A model that multiplies in a loop must not keep every operand alive, and two are as unusable as many.
            self.products = [*self.products[:1], Product(left, right, result)]
            if self._giving == "numbers":
                return np.arange(1, result.size + 1).reshape(result.shape)
        return result


def _einsum_terms(subscripts: str, operands: tuple[Any, ...]) -> int:
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    sizes: dict[str, int] = {}
    for letters, operand in zip(inputs.split(","), operands, strict=False):
        head, _, tail = letters.partition("...")
        sizes.update(zip(head, np.shape(operand), strict=False))
        sizes.update(zip(tail[::-1], np.shape(operand)[::-1], strict=False))
    return math.prod(size for axis, size in sizes.items() if (axis not in output if arrow else inputs.count(axis) > 1))


class _Instrument(ast.NodeTransformer):
    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        return self._through("matmul", [node.left, node.right], [], node) if isinstance(node.op, ast.MatMult) else node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.func, ast.Attribute) and node.func.attr in WATCHED:
            return self._through("call", [ast.Constant(node.func.attr), node.func, *node.args], node.keywords, node)
        return node

    @staticmethod
    def _through(method: str, arguments: list[ast.expr], keywords: list[ast.keyword], node: ast.expr) -> ast.expr:
        function = ast.Attribute(ast.Name(NAME, ast.Load()), method, ast.Load())
        return ast.copy_location(ast.Call(function, arguments, keywords), node)


@lru_cache(maxsize=1024)
def instrumented(source: str | bytes, file: str, mode: Literal["eval", "exec"]) -> CodeType:
    tree = ast.fix_missing_locations(_Instrument().visit(ast.parse(source, file, mode)))
    code: CodeType = compile(tree, file, mode, dont_inherit=True)
    return code
