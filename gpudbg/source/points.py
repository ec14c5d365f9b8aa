"""A point between statements: where code can be put."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from gpudbg.source.lexer import Tokens
from gpudbg.source.outline import DEVICE_MARK, Function
from gpudbg.source.statements import Statement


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
        return "}" if self.side == "end" else self.tokens.source(self.statement.head, self.statement.header_last)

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

    @property
    def may_run_on_device(self) -> bool:
        lambdas = (each for each in self.statement.ancestry() if each.is_lambda)
        heads = (self.tokens.words[body.parent.head : body.first] for body in lambdas if body.parent)
        return self.function.may_run_on_device or any(DEVICE_MARK.fullmatch(word) for head in heads for word in head)

    def obstacle(self) -> tuple[str, str] | None:
        """Why code put here would not run just when the point is passed, and what to do."""
        tokens, statement = self.tokens, self.statement
        if self.side == "after" and tokens[statement.head] in ("return", "break", "continue", "goto"):
            return f"nothing runs after a `{tokens[statement.head]}`", "Use `before`."
        if statement.kind == "else":
            return "an #if parts this `else` from its `if`", "Choose a statement inside it."
        if self.side == "after" or self.braces:
            begins, ends = (tokens.branch_at(tokens.starts[index]) for index in (statement.head, statement.last))
            if begins != ends and (self.braces or ends != begins[: len(ends)]):
                return "the statement begins and ends in different #if branches", "Use `before` on the next one."
        return None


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
