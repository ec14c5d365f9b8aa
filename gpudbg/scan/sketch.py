"""Reads a kernel's source for the stages of a first recipe: its barriers, its main loop and what they guard."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from gpudbg.backends.datatypes import scalar_dtype
from gpudbg.source import scope
from gpudbg.source.outline import Function
from gpudbg.source.points import Point
from gpudbg.source.python import PythonKernel, header
from gpudbg.source.statements import Statement

_BARRIER = re.compile(r"(?:\w+\.)?(?:__syncthreads|syncthreads|sync)\(\)|cg::sync\(\w+\)")
_ASSIGNMENT = re.compile(r"(?:(?:if|for)\(.*?\))?(\w+)((?:\[.*?\])*)([-+*/|&^]?)=(?!=)(.*)")
_CALL = re.compile(r"(?:(?:if|for)\(.*?\))?(?!(?:if|for|while|switch)\b)[\w:<>,]+\((\w+)[,\[)]")
"""A function that is called for its effect most likely writes to its first argument."""
_HOLDS_ARRAY = re.compile(r"tile|frag|array", re.IGNORECASE)
_ZERO = r"(?:\w*\()?0\.?0?f?\)?"
_LOOPS = ("for", "while", "do")


@dataclass(frozen=True)
class Variable:
    name: str
    is_shared: bool
    is_array: bool
    dtype: str | None = None
    shape: str | None = None
    """With `dtype`, for where the debugger cannot tell them."""


@dataclass(frozen=True)
class Line:
    """A statement, in either language."""

    text: str
    """Of one with a body, the header."""
    number: int
    last: int
    is_loop: bool
    declares: tuple[Variable, ...] = ()

    @property
    def squeezed(self) -> str:
        return "".join(self.text.split()).rstrip(";")


@dataclass
class SketchedStage:
    name: str
    side: str
    text: str
    occurrence: int | None
    remark: str
    buffers: dict[Variable, str | None] = field(default_factory=dict)
    """Each with what it is a copy of."""


def stages(lines: Sequence[Line], tensors: Collection[str]) -> list[SketchedStage]:
    variables = {variable.name: (variable, line) for line in lines for variable in line.declares}
    barriers = [line for line in lines if _BARRIER.fullmatch(line.squeezed)]
    found: list[tuple[int, SketchedStage]] = []
    known = set(tensors)

    def add(name: str, side: str, at: Line, remark: str, chosen: Collection[Variable], writes: Sequence[Line]) -> None:
        alike = [line for line in lines if line.squeezed.startswith(at.squeezed)]
        occurrence = alike.index(at) + 1 if len(alike) > 1 else None
        stage = SketchedStage(name, side, at.text.rstrip(";{: "), occurrence, remark)
        stage.buffers = {variable: _copy_of(variable, writes, known) for variable in chosen}
        known.update(variable.name for variable, source in stage.buffers.items() if source)
        found.extend([(at.last if side == "after" else at.number - 1, stage)] if chosen else [])

    def written(among: Sequence[Line]) -> list[Variable]:
        found = (_ASSIGNMENT.match(line.squeezed) or _CALL.match(line.squeezed) for line in among)
        names = (parts[1] for parts in found if parts)
        return [variables[name][0] for name in dict.fromkeys(names) if name in variables]

    loop = _main_loop(lines, barriers)
    if loop:
        before = [line for line in lines if line.number < loop.number]
        arrays = [each for each in written(before) if each.is_array and not each.is_shared]
        add("before_loop", "before", loop, "Just before the main loop.", arrays, before)
    for number, (previous, barrier) in enumerate(zip([None, *barriers], barriers, strict=False), 1):
        between = [line for line in lines if (previous.number if previous else 0) < line.number < barrier.number]
        arrays = [each for each in written(between) if each.is_array and each.is_shared]
        add(f"barrier_{number}", "after", barrier, f"The barrier at line {barrier.number}.", arrays, between)
    if loop:
        inside = [line for line in lines if loop.number <= line.number <= loop.last]
        results = [each for each in written(inside) if variables[each.name][1].number < loop.number]
        add(
            "after_loop",
            "after",
            loop,
            "What the main loop has worked out.",
            [r for r in results if not r.is_shared],
            inside,
        )
    return [stage for _, stage in sorted(found, key=lambda pair: pair[0])]


def _main_loop(lines: Sequence[Line], barriers: Sequence[Line]) -> Line | None:
    """The one with the most barriers, and then the most lines."""
    return max(
        (line for line in lines if line.is_loop),
        key=lambda loop: (sum(loop.number < each.number <= loop.last for each in barriers), loop.last - loop.number),
        default=None,
    )


def _copy_of(variable: Variable, lines: Sequence[Line], sources: Collection[str]) -> str | None:
    """When all that is assigned to it is an element of one source, or zero beyond an edge."""
    found = set()
    for line in lines:
        parts = _ASSIGNMENT.match(line.squeezed)
        if parts and parts[1] == variable.name and variable not in line.declares and not re.fullmatch(_ZERO, parts[4]):
            value = parts[4]
            while (shorter := re.sub(r"\[[^\[\]]*\]", "@", value)) != value:
                value = shorter
            element = re.fullmatch(rf"(\w+)@+|.*\?(\w+)@+:{_ZERO}|(\w+)@+if.*else{_ZERO}", value)
            found.add(element[element.lastindex or 0] if element and not parts[3] else None)
    source = found.pop() if len(found) == 1 else None
    return source if source in sources else None


def cpp_lines(function: Function) -> list[Line]:
    tokens = function.tokens
    statements = [each for each in function.body.walk() if each.kind != "block"]
    return [
        Line(
            Point(function, each, "before").text,
            tokens.line(each.head),
            tokens.line(each.last),
            each.kind in _LOOPS,
            tuple(_cpp_variables(function, each)),
        )
        for each in statements
    ]


def _cpp_variables(function: Function, statement: Statement) -> Iterator[Variable]:
    text = Point(function, statement, "before").text
    declared = scope.declared_in(function.tokens, statement.head, statement.last) if statement.kind == "simple" else ()
    for name, _ in declared:
        found = re.search(rf"([*&]\s*)?\b{name}\s*((?:\[[^\]]*\]\s*)*)", text)
        sizes = re.findall(r"\[([^\]]*)\]", found[2]) if found else []
        if found and not found[1] and "" not in sizes:
            words = re.sub(r"__\w+__(?:\(.*?\))?|alignas\(.*?\)|\bstatic\b", "", re.split(r"\w+\s*[\[=;,]", text)[0])
            dtype = scalar_dtype(words)
            shape = ", ".join(_worked_out(size, function.tokens.text) for size in sizes)
            is_array = bool(sizes or _HOLDS_ARRAY.search(words))
            if is_array or dtype is not None:
                yield Variable(
                    name, "__shared__" in text, is_array, None if dtype is None else dtype.name, shape or None
                )


def python_lines(kernel: PythonKernel, text: str) -> list[Line]:
    lines, seen = [], set(kernel.parameters)
    for statement, _ in kernel.statements():
        declares = []
        if (
            isinstance(statement, ast.Assign)
            and isinstance(target := statement.targets[0], ast.Name)
            and target.id not in seen
        ):
            seen.add(target.id)
            declares.append(_python_variable(target.id, statement.value, text))
        is_loop = isinstance(statement, ast.For | ast.While)
        lines.append(Line(header(statement), statement.lineno, statement.end_lineno or 0, is_loop, tuple(declares)))
    return lines


def _python_variable(name: str, value: ast.expr, text: str) -> Variable:
    if isinstance(value, ast.Call) and (space := re.search(r"(shared|local)\.array$", ast.unparse(value.func))):
        shape = next((each.value for each in value.keywords if each.arg == "shape"), None) or value.args[0]
        sizes = shape.elts if isinstance(shape, ast.Tuple) else [shape]
        return Variable(
            name, space[1] == "shared", True, None, ", ".join(_worked_out(ast.unparse(n), text) for n in sizes)
        )
    return Variable(name, False, False)


def _worked_out(size: str, text: str) -> str:
    """With the constants that the file defines as plain numbers filled in."""

    def value(name: re.Match[str]) -> str:
        defined = re.search(
            rf"(?:#\s*define\s+{name[0]}\s+|\b{name[0]}\s*=\s*)(\d+)\s*(?:[;,#/]|$)", text, re.MULTILINE
        )
        return defined[1] if defined else name[0]

    return re.sub(r"[A-Za-z_]\w*", value, size)
