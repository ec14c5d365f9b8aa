"""A kernel as a list of statements, in either language, and what each of them writes."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from gpudbg.source.access import STEPS, Mention, mentions
from gpudbg.source.lexer import Tokens
from gpudbg.source.tree import SourceTree

Kind = Literal["loop", "if", "if-else", "lambda", "barrier", "declaration", "followed call", "other"]

BARRIER = re.compile(r"(?:\w+\.)?(?:__syncthreads|syncthreads|sync)\(\)|cg::sync\(\w+\)")
NAME = re.compile(r"(?<![\w.])[^\W\d]\w*")
_ZERO = r"(?:\w*\()?0\.?0?f?\)?"
_ELEMENT = re.compile(rf"(\w+)@+|.*\?(\w+)@+:{_ZERO}|(\w+)@+if.*else{_ZERO}")


@dataclass(frozen=True, eq=False)
class SourceVariable:
    name: str
    space: Literal["global", "shared", "thread"] = "thread"
    is_array: bool = False
    dtype: str | None = None
    shape: str | None = None
    """With `dtype`, for where the debugger cannot tell them."""
    is_pointer: bool = False
    is_readable: bool = True
    """Whether a stage can show it by its name. Structs cannot be shown, nor can a pointer to part of an array."""
    alias_of: SourceVariable | None = None
    value: str | None = None
    """What a scalar starts as, in terms of the kernel's arguments."""

    @property
    def memory(self) -> SourceVariable:
        return self.alias_of or self

    @property
    def is_dynamic_shared(self) -> bool:
        return self.space == "shared" and self.memory.is_pointer


@dataclass(frozen=True)
class Write:
    line: Line
    target: SourceVariable
    source: SourceVariable | None = None
    """The array of which it takes an element."""
    is_zero: bool = False
    is_update: bool = False


@dataclass(frozen=True, eq=False)
class Line:
    text: str
    """Of a statement with a body, the header."""
    kind: Kind
    file: Path
    number: int
    position: int
    """Tells it from the file's other statements. A function that is called twice gives each of its lines twice."""
    inside: tuple[Line, ...]
    names: Mapping[str, SourceVariable]
    """What is in scope."""

    @property
    def squeezed(self) -> str:
        return "".join(self.text.split()).rstrip(";")

    @cached_property
    def write(self) -> Write | None:
        if self.kind in ("loop", "if", "if-else", "lambda"):
            return None
        found = self._mentions(in_subscripts=False)
        if found and self.kind != "declaration" and (write := self._assignment(found[0])):
            return write
        return next((Write(self, self.names[each.name]) for each in found if self._is_written_by_call(each)), None)

    def reads(self, variable: SourceVariable) -> bool:
        """Whether it names that memory, other than as the target of a plain assignment."""
        own = (each for each in self._mentions(in_subscripts=True) if self.names[each.name].memory is variable.memory)
        return not all(map(_is_plainly_assigned, own))

    def _mentions(self, *, in_subscripts: bool) -> list[Mention]:
        tokens = Tokens(self.text.replace("//", "/"))  # Python's floor division would begin a comment.
        found = mentions(tokens, 0, len(tokens), in_subscripts=in_subscripts)
        return [each for each in found if each.name in self.names]

    def _assignment(self, mention: Mention) -> Write | None:
        target, assignment = self.names[mention.name], mention.assignment()
        if target.is_pointer and mention.operator and not mention.is_element:
            return None  # The pointer moves, and nothing is stored.
        if assignment is None:
            return Write(self, target) if mention.operator in STEPS else None
        operator, value = assignment[0], _without_subscripts(assignment[1])
        if not (mention.is_element and _is_plainly_assigned(mention)):
            return Write(self, target, is_update=operator != "=" or target.name in NAME.findall(value))
        element = _ELEMENT.fullmatch(value)
        source = self.names.get(element[element.lastindex or 0]) if element else None
        return Write(self, target, source and source.memory, bool(re.fullmatch(_ZERO, value)))

    def _is_written_by_call(self, mention: Mention) -> bool:
        """An atomic, or a function that is called for its effect, most likely writes to its first argument."""
        tokens = mention.tokens
        is_argument = mention.callee and tokens[mention.end] in (",", "+", ")") and tokens[mention.first] != "*"
        if self.kind == "followed call" or not is_argument:
            return False
        is_for_effect = not {"=", "("} & set(tokens.words[: mention.first - 1])
        is_by_address = self.names[mention.name].is_array or tokens[mention.first] == "&"
        return is_by_address and (is_for_effect or mention.callee.startswith("atomic"))


def _is_plainly_assigned(mention: Mention) -> bool:
    """As in `x = v` and `x[i][j] = v`."""
    return mention.index == 0 and mention.operator == "=" and not mention.has_member


def _without_subscripts(text: str) -> str:
    """Replaces each subscript with `@`."""
    while (shorter := re.sub(r"\[[^\[\]]*\]", "@", text)) != text:
        text = shorter
    return text


def own_text(tree: SourceTree) -> str:
    """The program's source, less its libraries."""
    return "\n".join(tree.files[file] for file in tree.own_files)


def with_constants(expression: str, source: str) -> str:
    """Fills in the names that the source defines, once, as plain numbers. A template's defaults may not hold."""
    source = re.sub(r"template\s*<[^>]*>", "", source)

    def value(name: re.Match[str]) -> str:
        pattern = rf"(?:#\s*define\s+{name[0]}\s+|\b{name[0]}\s*=\s*)(\d+)\s*(?:[;,#]|/[/*]|$)"
        values = set(re.findall(pattern, source, re.MULTILINE))
        return values.pop() if len(values) == 1 else name[0]

    return NAME.sub(value, expression)
