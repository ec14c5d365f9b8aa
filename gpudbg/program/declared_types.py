"""The types that the sources spell out plainly. Whatever only a compiler could settle is unknown, and never guessed."""

from __future__ import annotations

import ast
import contextlib
import math
import operator
import re
from collections.abc import Iterator

from gpudbg import dtypes
from gpudbg.dtypes import DType
from gpudbg.source.declarations import DeclaredName, declared_in
from gpudbg.source.lexer import Tokens, without_comments
from gpudbg.source.tree import SourceTree
from gpudbg.targets.datatypes import scalar_dtype

_OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.floordiv}
_VECTOR = re.compile(r"(?:__)?(half|float|double|u?int|u?short|u?char|(?:nv|hip)_bfloat16)([24])")
_PLAIN_MEMBERS = re.compile(r"(?:[\w\s\[\]();,+\-*/]|::)*")
_MOST_ALIASES = 8
"""A longer chain of typedefs or constants is taken for a circle."""


class DeclaredTypes:
    """Every #if branch counts, so a name with two different definitions has none.

    >>> DeclaredTypes(tree).struct("block_q4_0")
    dtype({'names': ['d', 'qs'], 'formats': ['<f2', ('u1', (16,))], 'offsets': [0, 2], 'itemsize': 18})
    """

    def __init__(self, tree: SourceTree) -> None:
        self._tree = tree

    def struct(self, name: str) -> DType | None:
        """Gives a struct of numbers and arrays of numbers, with no attributes, bit-fields or packing."""
        found = {self._laid_out(body) for body in self._bodies(name)}
        return found.pop() if len(found) == 1 else None

    def number(self, name: str, depth: int = 0) -> DType | None:
        """Gives a number type such as `uint8_t`, or a typedef of one."""
        aliases = self._definitions(
            name, r"\btypedef\s+([^;{}]+?)\s+NAME\s*;", r"\busing\s+NAME\s*=([^;]+);", r"#\s*define\s+NAME\b(.*)"
        )
        if aliases:
            found = {self.number(each, depth + 1) if depth < _MOST_ALIASES else None for each in aliases}
            return found.pop() if len(found) == 1 and not self._is_a_parameter(name) else None
        return dtypes.parse(name) if re.fullmatch(r"(?:std::)?u?int(?:8|16|32|64)_t", name) else scalar_dtype(name)

    def shape(self, declared: DeclaredName) -> tuple[int, ...] | None:
        sizes = [self._constant(text) for text in declared.sizes]
        return tuple(filter(None, sizes)) if all(size and size > 0 for size in sizes) else None

    def _definitions(self, name: str, *patterns: str) -> set[str]:
        if not name.isidentifier():
            return set()
        given = re.findall(rf"-D ?{name}=(\S+)", " ".join(self._tree.flags))
        pattern = re.compile("|".join(patterns).replace("NAME", name))
        texts = (text for text in self._tree.files.values() if name in text and pattern.search(text))
        found = (match for text in texts for match in pattern.finditer(without_comments(text)))
        return {each.strip() for each in (*given, *(match[match.lastindex or 0] for match in found))}

    def _is_a_parameter(self, name: str) -> bool:
        pattern = re.compile(rf"\btemplate\s*<[^;{{}}]*?\w\s+{name}\s*[,>=]")
        return any(pattern.search(text) for text in self._tree.files.values() if name in text)

    def _constant(self, text: str, depth: int = 0) -> int | None:
        def value(node: ast.expr) -> int:
            match node:
                case ast.Constant(value=int(number)):
                    return number
                case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
                    return int(_OPERATORS[type(op)](value(left), value(right)))
                case ast.Name(id=name) if depth < _MOST_ALIASES and not self._is_a_parameter(name):
                    (body,) = self._definitions(name, r"#\s*define\s+NAME\b(.*)", r"\bNAME\s*=(?!=)([^;,}]+)")
                    # A macro such as `16 + 1` would take its neighbours' precedence.
                    is_one_term = re.fullmatch(r"\w+|\([^()]*\)", body) or text.strip() == name
                    if is_one_term and (found := self._constant(body, depth + 1)) is not None:
                        return found
            raise ValueError(text)

        with contextlib.suppress(SyntaxError, ValueError, ZeroDivisionError, RecursionError):
            return value(ast.parse(text.strip(), mode="eval").body)
        return None

    def _bodies(self, name: str) -> Iterator[str | None]:
        """Yields the members of each definition, or None for one that is not plain."""
        for file, text in self._tree.files.items():
            if name not in text or not re.search(rf"\}}\s*{name}\s*;|\bstruct\b[^;{{}}]*\b{name}\b", text):
                continue
            tokens = self._tree.outline(file).tokens
            for opening, closing in tokens.partner.items():
                head = tokens.words[max(opening - 3, 0) : opening]
                is_named = head[-2:] == ["struct", name] and head[0] != ">" and tokens[closing + 1] == ";"
                is_typedef = tokens.words[closing + 1 : closing + 3] == [name, ";"]
                if tokens[opening] == "{" and (is_named or is_typedef):
                    start, end = tokens.end(opening), tokens.starts[closing]
                    is_plain = "struct" in head[-2:] and not re.search(r"pragma\s+pack", text)
                    yield tokens.code[start:end] if is_plain and not tokens.directives_in(start, end) else None

    def _laid_out(self, body: str | None) -> DType | None:
        if (
            body is None
            or not _PLAIN_MEMBERS.fullmatch(body)
            or re.search(r"\(|\bstatic\b", re.sub(r"\[.*?\]", "", body))
        ):
            return None
        members = []
        for statement in filter(str.strip, body.split(";")):
            tokens = Tokens(f"{statement};")
            if not (declared := list(declared_in(tokens, 0, len(tokens) - 1))):
                return None
            for each in declared:
                vector = _VECTOR.fullmatch(each.type)
                element, shape = dtypes.parse(vector[1]) if vector else self.number(each.type), self.shape(each)
                # CUDA aligns a double4 to 16 bytes, and HIP to 32.
                if element is None or shape is None or each.indirection or each.type == "double4":
                    return None
                lanes = (int(vector[2]),) if vector else ()
                members.append((each.name, element, (*shape, *lanes), element.itemsize * math.prod(lanes)))
        return dtypes.struct(members) if members else None
