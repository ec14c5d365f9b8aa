"""Parses PTX. A module is only indexed, since it can be many megabytes; a routine is parsed when it is needed."""

from __future__ import annotations

import math
import re

from gpudbg.errors import InputError
from gpudbg.sim.ptx.datatypes import TYPES
from gpudbg.sim.ptx.operands import MAX_NESTING, NAME, parse_number, parse_operands
from gpudbg.sim.ptx.syntax import (
    Braces,
    Declaration,
    Identifier,
    Instruction,
    JumpLabel,
    LineMark,
    Malformed,
    PtxModule,
    Routine,
    malformed_at,
)
from gpudbg.sim.ptx_files import NUMBER_AND_NAME, STRING, path_of

MAX_TEXT = 256 << 20
"""In characters. Indexing that much takes seconds."""

_COMMENT = r"//[^\n]*+|/\*(?s:.*?)(?:\*/|\Z)"
_BLANK = rf"(?:[\s\0]++|{_COMMENT})*+"
_SKIP_BLANK = re.compile(_BLANK)
_COMMENTS = re.compile(_COMMENT)
_NEXT_BRACE = re.compile(rf'(?:[^{{}}/"]++|{_COMMENT}|{STRING}|/)*+([{{}}]?)')
_ONE_LINE = re.compile(r"\.(version|target|address_size|file|loc)\b([^\n]*)")
_HEADER = re.compile(rf'(?:[^;{{}}=/".]++|\.pragma\s*{STRING}\s*;|{_COMMENT}|{STRING}|[/.])*+')
_TO_SEMICOLON = rf'(?:[^;/"]++|{_COMMENT}|{STRING}|/)*+'
_INITIALISER = re.compile(rf"=({_TO_SEMICOLON});")
_ATTRIBUTE = r"\.attribute\s*\((?:[^()]|\([^()]*+\))*+\)"
_ROUTINE = re.compile(
    rf"(?:\.(?:visible|extern|weak)\s+)*+\.(entry|func)\b\s*+(?:{_ATTRIBUTE}\s*+)?"
    rf"(?:\(([^()]*+)\))?\s*+({NAME})\s*+(?:\(([^()]*+)\))?"
)
_QUALIFIERS = re.compile(rf"(?:\s*+(?:{_ATTRIBUTE}|\.align\s+\w+|\.[\w:]+))++")
_DECLARATOR = re.compile(rf"\s*+({NAME})\s*+(?:<\s*(\d{{1,9}})\s*>)?((?:\s*+\[\s*+\w*+\s*+\])*+)\s*+")
_STATEMENT = re.compile(
    rf"{_BLANK}(?:(?P<brace>[{{}}])|\.loc\b(?P<loc>[^\n]*)|(?P<label>{NAME})\s*+:(?!:)"
    rf"|(?:@\s*(?P<not>!?)\s*(?P<guard>{NAME})\s+)?(?P<name>[a-z][\w.:]*+)(?P<operands>{_TO_SEMICOLON});"
    rf"|(?P<directive>\.{_TO_SEMICOLON});|(?P<end>\Z))"
)
_PLACE = r"\s+(\d{1,9})\s+(\d{1,9})\s+(\d{1,9})"
_LOC = re.compile(rf"{_PLACE}(?:\s*+,\s*+function_name[^,]*+,\s*+inlined_at{_PLACE})?\s*+(?://(.*))?")
_SPACES = ("reg", "param", "global", "const", "shared", "local", "tex")


def parse_module(text: str) -> PtxModule:
    """Finds the module's routines, variables and source files."""
    if len(text) > MAX_TEXT:
        raise InputError(f"the PTX is larger than {MAX_TEXT >> 20} MiB", hint="Compile the kernel's file alone.")
    module = PtxModule(text)
    at = _end_of(_SKIP_BLANK, text, 0)
    try:
        if not text.startswith(".version", at):
            raise Malformed("it does not start with `.version`")
        while at < len(text):
            at = _end_of(_SKIP_BLANK, text, _index_statement(module, at))
    except Malformed as error:
        raise malformed_at(text, at, str(error)) from None
    return module


def _end_of(pattern: re.Pattern[str], text: str, at: int) -> int:
    match = pattern.match(text, at)
    return match.end() if match else at


def _index_statement(module: PtxModule, at: int) -> int:
    """Enters one statement of the outermost level in the module, and returns where it ends."""
    text = module.text
    if line := _ONE_LINE.match(text, at):
        if line[1] == "file":
            if not (file := re.match(NUMBER_AND_NAME, line[2])):
                raise Malformed("`.file` needs a number and a name")
            module.files[int(file[1])] = path_of(file[2])
        elif line[1] == "address_size" and line[2].split()[:1] != ["64"]:
            raise Malformed("only 64-bit addresses are supported")
        return line.end()
    if text.startswith((".pragma", ".alias"), at) and (end := text.find(";", at)) > 0:
        if alias := re.fullmatch(rf"\.alias\s+({NAME})\s*,\s*({NAME})\s*", text[at:end]):
            if alias[2] not in module.routines:
                raise Malformed(f"`{alias[2]}` is not declared")
            module.routines[alias[1]] = module.routines[alias[2]]
        return end + 1
    end = _end_of(_HEADER, text, at)
    header, closer = _COMMENTS.sub(" ", text[at:end]), text[end : end + 1]
    routine = _ROUTINE.match(header)
    if closer == "{" and (routine or header.startswith(".section")):
        after = _skip_braces(text, end)
        if routine:
            module.routines[routine[3]] = Routine(routine[3], routine[1] == "entry", header, at, (end + 1, after - 1))
        return after
    if closer == ";" and routine:
        module.routines.setdefault(routine[3], Routine(routine[3], routine[1] == "entry", header, at, None))
        return end + 1
    initialiser = _INITIALISER.match(text, end)
    if closer != ";" and not initialiser:
        raise Malformed(f"cannot read `{_start_of(header or closer)}`")
    for variable in parse_declarations(header, at, initialiser[1] if initialiser else None):
        module.variables[variable.name] = variable
    return initialiser.end() if initialiser else end + 1


def _start_of(text: str) -> str:
    return text[:200].strip().partition("\n")[0][:60]


def _skip_braces(text: str, at: int) -> int:
    depth = 0
    while (brace := _NEXT_BRACE.match(text, at)) and brace[1]:
        depth, at = depth + (1 if brace[1] == "{" else -1), brace.end()
        if depth == 0:
            return at
    raise Malformed("a `{` or a string is never closed")


def parse_declarations(text: str, position: int, initialiser: str | None = None) -> list[Declaration]:
    """The names that `.reg .b32 a, b` or `.shared .align 16 .b8 tile[2048]` declares."""
    qualifiers = _QUALIFIERS.match(text)
    words = re.findall(r"\w+", qualifiers[0]) if qualifiers else []
    space = next((word for word in words if word in _SPACES), None)
    type = next((TYPES[word] for word in words if word in TYPES), None)
    if not qualifiers or not space or not (type or {"texref", "samplerref", "surfref"} & set(words)):
        raise Malformed(f"cannot read `{_start_of(text)}`")
    # After `.ptr`, an alignment is that of what the parameter points to.
    align = re.search(r"\.align\s+(\w+)", qualifiers[0].partition(".ptr")[0])
    alignment = _whole_number(align[1]) if align else 0
    if alignment & (alignment - 1) or alignment > 1 << 24:
        raise Malformed(f"{alignment} is not an alignment")
    vector = next((int(word[1]) for word in words if word in ("v2", "v4", "v8")), 1)
    declarations = []
    for part in text[qualifiers.end() :].split(","):
        if not (declarator := _DECLARATOR.fullmatch(part)):
            raise Malformed(f"cannot read `{_start_of(text)}`")
        lengths = re.findall(r"\[\s*(\w*)", declarator[3])
        elements = math.prod(map(_whole_number, lengths)) if all(lengths) else None
        numbered = int(declarator[2]) if declarator[2] else None
        declarations.append(
            Declaration(space, declarator[1], type, position, vector, elements, alignment, numbered, initialiser)
        )
    return declarations


def _whole_number(token: str) -> int:
    value = parse_number(token).value
    if not isinstance(value, int):
        raise Malformed(f"`{token[:40]}` is not a whole number")
    return value


def parse_signature(module: PtxModule, routine: Routine) -> tuple[list[Declaration], list[Declaration]]:
    """A routine's results and its parameters."""
    header = _ROUTINE.match(routine.header)
    assert header

    def declared(text: str | None) -> list[Declaration]:
        parts = text.split(",") if text and text.strip() else []
        return [parse_declarations(part, routine.position)[0] for part in parts]

    try:
        return declared(header[2]), declared(header[4])
    except Malformed as error:
        raise malformed_at(module.text, routine.position, str(error)) from None


def parse_body(module: PtxModule, routine: Routine) -> Braces:
    assert routine.body
    text, (at, end) = module.text, routine.body
    scopes = [Braces()]
    try:
        while match := _STATEMENT.match(text, at, end):
            if match["end"] is not None:
                return scopes[0]
            _add_statement(scopes, match)
            at = match.end()
        raise Malformed(f"cannot read `{_start_of(text[_end_of(_SKIP_BLANK, text, at) : end])}`")
    except Malformed as error:
        raise malformed_at(text, _end_of(_SKIP_BLANK, text, at), str(error)) from None


def strip_comments(text: str) -> str:
    return _COMMENTS.sub(" ", text) if "/" in text else text


def _add_statement(scopes: list[Braces], match: re.Match[str]) -> None:
    scope = scopes[-1]
    if match["name"]:
        guard = Identifier(match["guard"], negated=bool(match["not"])) if match["guard"] else None
        operands = parse_operands(strip_comments(match["operands"]))
        scope.statements.append(Instruction(match["name"], operands, guard, match.start("name")))
    elif match["loc"] is not None:
        if not (loc := _LOC.fullmatch(match["loc"])):
            raise Malformed("`.loc` needs a file, a line and a column")
        inlined_at = (int(loc[4]), int(loc[5]), int(loc[6])) if loc[4] else None
        scope.statements.append(LineMark((int(loc[1]), int(loc[2]), int(loc[3])), inlined_at, loc[7] or ""))
    elif match["label"]:
        if match["label"] in scope.labels:
            raise Malformed(f"the label `{match['label']}` is defined twice")
        scope.labels.add(match["label"])
        scope.statements.append(JumpLabel(match["label"]))
    elif match["brace"] == "{":
        if len(scopes) > MAX_NESTING:
            raise Malformed(f"braces are nested more than {MAX_NESTING} deep")
        scopes.append(Braces())
        scope.statements.append(scopes[-1])
    elif match["brace"]:
        if len(scopes) == 1:
            raise Malformed("a `}` closes nothing")
        scopes.pop()
    elif match["directive"].startswith((".branchtargets", ".calltargets")):
        if not scope.statements or not isinstance(label := scope.statements[-1], JumpLabel):
            raise Malformed("a list of targets needs a label")
        scope.target_lists[label.name] = re.findall(NAME, strip_comments(match["directive"]))[1:]
    elif not match["directive"].startswith((".pragma", ".callprototype")):
        declared, equals, initialiser = strip_comments(match["directive"]).partition("=")
        scope.statements += parse_declarations(declared, match.start("directive"), initialiser if equals else None)
