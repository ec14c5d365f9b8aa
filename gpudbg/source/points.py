"""A point between statements: where code can be put, and where a line breakpoint can stand."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from gpudbg.source.lexer import Tokens
from gpudbg.source.outline import Function
from gpudbg.source.statements import Statement

_NO_CODE = ("using", "typedef", "static_assert", "constexpr", "static", "extern", "__shared__", "GPUDBG_TAP")


class Unusable(Exception):
    """Its text says why, to follow "because"."""


@dataclass(frozen=True)
class Point:
    function: Function
    statement: Statement
    side: Literal["before", "after", "end"]
    """`end` is just inside the closing brace of a block."""
    marker: int | None = None
    """The offset of a marker comment whose #if branch has no statement after it."""

    @property
    def tokens(self) -> Tokens:
        return self.function.tokens

    @property
    def index(self) -> int:
        """The first token after the point."""
        return {"before": self.statement.start, "after": self.statement.last + 1, "end": self.statement.last}[self.side]

    @property
    def line(self) -> int:
        return self.tokens.line(self.statement.head if self.side == "before" else self.statement.last)

    @property
    def text(self) -> str:
        """The statement; of one with a body, the header."""
        statement = self.statement
        if self.side == "end":
            return "}"
        return self.tokens.source(statement.head, _header_end(statement))

    @property
    def offset(self) -> int:
        if self.marker is not None:
            return self.marker
        if self.side == "before":
            return _lead(self.tokens, self.statement)
        last = self.statement.last
        return self.tokens.end(last) if self.side == "after" else self.tokens.starts[last]

    @property
    def braces(self) -> tuple[int, int] | None:
        """The offsets for the braces that must go round the statement when it gets a neighbour."""
        if self.side == "end" or not self.statement.is_body:
            return None
        return _lead(self.tokens, self.statement), self.tokens.end(self.statement.last)

    def check(self) -> None:
        """Raises Unusable unless code put here runs just when the point is passed."""
        tokens, statement = self.tokens, self.statement
        if self.side == "after" and tokens[statement.head] in ("return", "break", "continue", "goto"):
            raise Unusable(f"nothing runs after a `{tokens[statement.head]}`; use `before`")
        if statement.kind == "else":
            raise Unusable("an #if parts this `else` from its `if`; choose a statement inside it")
        if self.side == "after" or self.braces:
            begins, ends = (tokens.branch_at(tokens.starts[index]) for index in (statement.head, statement.last))
            if begins != ends and (self.braces or ends != begins[: len(ends)]):
                raise Unusable("the statement begins and ends in different #if branches; choose the next one")

    def break_lines(self) -> tuple[int, int]:
        """The line for a breakpoint, and the last that it may slide to. Raises Unusable."""
        tokens = self.tokens
        ahead = self._ahead()
        line = tokens.line(ahead[0].head) if ahead else tokens.line(self._block_end())
        previous = (ahead[0].first if ahead else self._block_end()) - 1
        if tokens.line(previous) == line:
            raise Unusable("other code comes before it on its line")
        for statement in ahead:
            if statement is not ahead[0] or self.side == "after":
                if statement.first != statement.start:
                    raise Unusable("the next line with code has a label, so other paths reach it too")
                if tokens.branch_at(tokens.starts[statement.head]) != tokens.branch_at(self.offset):
                    raise Unusable("an #if lies between it and the next line with code")
            if (last := _first_code(tokens, statement)) is not None:
                return line, tokens.line(last)
        return line, tokens.line(self._block_end())

    def _ahead(self) -> list[Statement]:
        """The statements that follow in the same block."""
        statement = self.statement
        if self.side == "end":
            return []
        siblings = statement.parent.children if statement.parent and not statement.is_body else [statement]
        return siblings[siblings.index(statement) + (self.side == "after") :]

    def _block_end(self) -> int:
        """A closing brace has code of its own only at the end of a function, where each `return` goes too."""
        block = self.statement if self.side == "end" else self.statement.parent
        if block is not self.function.body or "return" in self.function.mentions:
            raise Unusable("no line with code follows it in its block")
        return self.function.last


def _lead(tokens: Tokens, statement: Statement) -> int:
    """Where the statement begins, with the #pragma lines above it and any #if that holds only those."""
    offset = tokens.starts[statement.start]
    branch = tokens.branch_at(offset)
    has_pragma = False
    for directive in reversed(tokens.directives_in(tokens.end(statement.start - 1), offset)):
        has_pragma |= directive.name == "pragma"
        outside = tokens.branch_at(directive.start)
        if outside[: len(branch)] != branch:
            break
        if has_pragma and outside == branch:
            offset, has_pragma = directive.start, False
    # A loop hint that is a macro can be inside an #if of its own.
    outer = tokens.branch_at(tokens.starts[statement.head])
    return branch[len(outer)] if len(branch) > len(outer) and branch[: len(outer)] == outer else offset


def _header_end(statement: Statement) -> int:
    bodies = [child for child in statement.children if child.is_body]
    if statement.kind == "block":
        return statement.head
    return bodies[0].first - 1 if bodies else statement.last


def _first_code(tokens: Tokens, statement: Statement) -> int | None:
    """The last token of the part that runs first, once. None if the statement may have no code."""
    words = tokens.words[statement.head : statement.last + 1]
    if statement.kind == "block":
        return next(filter(None, (_first_code(tokens, child) for child in statement.children)), None)
    if statement.kind in ("while", "do", "macro") or words[:3] == ["for", "(", ";"]:
        raise Unusable("a breakpoint on this loop's header can fire at every iteration")
    if statement.kind != "simple":
        return _header_end(statement)
    is_declaration = (
        len(words) > 2 and words[0].isidentifier() and (words[1].isidentifier() or words[1] in ("<", "::", "*"))
    )
    is_bare = is_declaration and not {"=", "(", "{"} & set(words) and words[0] not in ("return", "goto")
    if is_bare or words[0] in (*_NO_CODE, ";"):
        return None
    return statement.children[0].first - 1 if statement.children else statement.last
