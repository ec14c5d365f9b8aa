"""The statement that a debug build gets at each stage, for a breakpoint to stand on.

A line breakpoint slides off a line with no code, and cannot stand after a statement or between two on a line.
A marker can, and it has a file name of its own, so no other code can be taken for it.
It also has the compiler evaluate `read`, as a tap does, so both methods give the same bits.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from gpudbg.errors import InputError
from gpudbg.recipe.reads import is_hardware_place
from gpudbg.source.anchors import Anchor
from gpudbg.source.shadow import line_directive
from gpudbg.targets.base import BreakpointSite

_PLAIN_PATH = re.compile(r"\w+(?:\.\w+)*")
_BUILT_IN = re.compile(r"(?:threadIdx|blockIdx|blockDim|gridDim|warpSize)\b")
_UNKNOWN_TO_DEBUGGERS = re.compile(r"\b(?:extern|constexpr|define|template)\b")


@dataclass(frozen=True)
class StageBreakpoint:
    """Where to stop for a stage, and what the debugger calls some of its expressions there."""

    site: BreakpointSite
    aliases: Mapping[str, str] = field(default_factory=dict)


def marked(
    anchors: Mapping[str, Anchor], *, shared_by_name: bool = True
) -> tuple[list[tuple[Anchor, str]], dict[str, StageBreakpoint]]:
    """Gives the statements to insert, and each stage's breakpoint in the program that they make.

    Without `shared_by_name`, the program itself works out where a `__shared__` variable lies.
    """
    statements, stops = [], {}
    for number, (name, anchor) in enumerate(anchors.items()):
        file = Path(f"gpudbg-stage-{number}")
        expressions = dict.fromkeys([*(buffer.read for buffer in anchor.stage.buffers), *anchor.stage.vars])
        bound = {text: _bind(anchor, text, number, shared_by_name) for number, text in enumerate(expressions)}
        aliases = {text: alias for text, (_, alias) in bound.items()}
        bindings = " ".join(code for code, _ in bound.values())
        marker = f"{line_directive(1, file)}__attribute__((unused)) volatile int gpudbg_stage = {number};\n"
        # The bindings have the stage's line, so that a fault or an error in one is known to be the recipe's.
        own_line = line_directive(anchor.line, anchor.file)
        statements.append((anchor, f"\n{own_line}{{ {bindings}\n{marker}{own_line}}}"))
        stops[name] = StageBreakpoint(BreakpointSite(name, file, 1, 1, anchor.stage.place), aliases)
    return statements, stops


def line_breakpoint(anchor: Anchor) -> StageBreakpoint:
    """Gives a breakpoint at the stage's line, for a program that has no marker there."""
    stage = anchor.stage
    if anchor.break_lines is None:
        raise InputError(
            f"no breakpoint can stand at the stage `{stage.name}` in a program that is already built: "
            f"{anchor.no_break_reason}",
            place=stage.place,
            hint="Anchor it before a statement that starts its line, or let gpudbg build the program from `sources`.",
        )
    return StageBreakpoint(BreakpointSite(stage.name, anchor.file, *anchor.break_lines, stage.place))


def _bind(anchor: Anchor, expression: str, number: int, shared_by_name: bool) -> tuple[str, str]:
    """Gives code that keeps the value in memory at the marker, and the debugger's expression for it.

    Even a debug build lets a register die after its last use. And debuggers lose the address space in a cast,
    and know neither macros, constants nor `extern __shared__`, so the compiler evaluates all but plain names.
    """
    if is_hardware_place(expression):
        return "", expression
    declared = anchor.declaration(expression) or ""
    is_plain = bool(_PLAIN_PATH.fullmatch(expression) and declared and not _UNKNOWN_TO_DEBUGGERS.search(declared))
    is_plain &= shared_by_name or "__shared__" not in declared
    pointer = f"__attribute__((unused)) auto* volatile gpudbg_{number}"
    if is_plain and "." in expression:
        return "", expression  # A member may be private, and its struct is in memory anyway.
    if expression.isidentifier() and re.search(rf"\b{expression}\s*\[\s*\]", declared):
        return f"{pointer} = {expression};", f"gpudbg_{number}"
    # Device code may use the value of a host constant or of threadIdx, but not its address.
    is_constant = _BUILT_IN.match(expression) or (
        expression.isidentifier() and re.search(r"constexpr[^\[]*$", declared)
    )
    value = f"gpudbg_value_{number}"
    code = f"auto{'' if is_constant else '&&'} {value} = ({expression}); {pointer} = __builtin_addressof({value});"
    return code, expression if is_plain else f"(*gpudbg_{number})"
