"""The statement that a debug build gets at each stage, for a breakpoint to stand on.

A line breakpoint slides off a line with no code, and cannot stand after a statement or between two on a line.
A marker can, and it has a file name of its own, so no other code can be taken for it.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from gpudbg.backends.base import Site
from gpudbg.errors import InputError
from gpudbg.source.anchors import Anchor
from gpudbg.source.shadow import line_directive

_PLAIN_PATH = re.compile(r"\w+(?:\.\w+)*")


@dataclass(frozen=True)
class Stopping:
    """Where to stop for a stage, and what the debugger calls some of its expressions there."""

    site: Site
    aliases: Mapping[str, str] = field(default_factory=dict)


def marked(anchors: Mapping[str, Anchor]) -> tuple[list[tuple[Anchor, str]], dict[str, Stopping]]:
    """The statements to insert, and each stage's stop in the program that they make."""
    statements, stops = [], {}
    for number, (name, anchor) in enumerate(anchors.items()):
        file = Path(f"gpudbg-stage-{number}")
        expressions = dict.fromkeys([*(buffer.read for buffer in anchor.stage.buffers), *anchor.stage.vars])
        aliases = {text: f"gpudbg_{at}" for at, text in enumerate(expressions) if _needs_the_compiler(anchor, text)}
        bindings = " ".join(_binding(anchor, text, alias) for text, alias in aliases.items())
        marker = f"{line_directive(1, file)}__attribute__((unused)) volatile int gpudbg_stage = {number};\n"
        statements.append((anchor, f"{{ {bindings}\n{marker}{line_directive(anchor.line, anchor.file)}}}"))
        stops[name] = Stopping(Site(name, file, 1, 1, anchor.stage.place), aliases)
    return statements, stops


def unmarked(anchor: Anchor) -> Stopping:
    """A line breakpoint, for a program that has no marker for this stage."""
    stage = anchor.stage
    if anchor.break_lines is None:
        raise InputError(
            f"no breakpoint can stand at the stage `{stage.name}` in a program that is already built: "
            f"{anchor.no_break_reason}",
            place=stage.place,
            hint="Anchor it before a statement that starts its line, or let gpudbg build the program from `sources`.",
        )
    return Stopping(Site(stage.name, anchor.file, *anchor.break_lines, stage.place))


def _needs_the_compiler(anchor: Anchor, expression: str) -> bool:
    """Debuggers lose the address space in a cast, and know neither macros, constants nor `extern __shared__`."""
    declared = anchor.declaration(expression)
    return (
        not _PLAIN_PATH.fullmatch(expression)
        or not declared
        or bool(re.search(r"\b(?:extern|constexpr|define)\b", declared))
    )


def _binding(anchor: Anchor, expression: str, alias: str) -> str:
    is_unbounded = expression.isidentifier() and re.search(
        rf"\b{expression}\s*\[\s*\]", anchor.declaration(expression) or ""
    )
    return f"__attribute__((unused)) auto{'' if is_unbounded else '&&'} {alias} = ({expression});"
