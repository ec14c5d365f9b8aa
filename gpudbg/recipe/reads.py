"""The C++ expressions that a recipe may read. They go to a debugger and into source, so they must change nothing."""

from __future__ import annotations

import re

from gpudbg.errors import InputError

_TOKEN = re.compile(r"[^\W\d]\w*|\d[\w.]*|::|->|\+\+|--|//|/\*|<%|%>|<<=|>>=|<<|[=!<>]=|[^ \t]")
_OPERATORS = {"::", "->", "<<", "==", "!=", "<=", ">=", *"()[].,+-*/%&|^~!<>?:"}
_ACTING_WORDS = {"new", "delete", "throw", "co_await", "co_yield", "and_eq", "or_eq", "xor_eq", "asm", "_Pragma"}
_NAMED_CASTS = {"static_cast", "reinterpret_cast", "const_cast"}
_TYPE_WORD = re.compile(
    r"const|volatile|(?:un)?signed|bool|void|\w+_t|__nv_\w+|(?:__)?(?:u?(?:char|short|int|long)|half|float|double)\d?"
)
_REGISTERS = re.compile(r"\$([va])(?:([0-9]{1,3})|\[([0-9]{1,3}):([0-9]{1,3})\])")
_LDS_OFFSET = re.compile(r"local#(0x[0-9a-fA-F]{1,8}|0|[1-9][0-9]{0,8})")


def registers(expression: str) -> list[str]:
    """The AMD vector registers that `$v4` or `$a[0:3]` names. A range includes its end, as in assembly."""
    named = _REGISTERS.fullmatch(expression)
    if named is None:
        return []
    return [f"${named[1]}{number}" for number in range(int(named[2] or named[3]), int(named[2] or named[4]) + 1)]


def lds_offset(expression: str) -> int | None:
    """The byte that `local#0x400` names."""
    named = _LDS_OFFSET.fullmatch(expression)
    return int(named[1], 0) if named else None


def is_hardware_place(expression: str) -> bool:
    """Whether it is no C++, and means something to the debugger alone."""
    return bool(registers(expression)) or lds_offset(expression) is not None


def check_read(expression: str, place: str | None = None, key: str = "read") -> None:
    """Allows names, members, subscripts, casts and arithmetic, and raises InputError for anything more."""
    if key != "vars" and is_hardware_place(expression):
        return
    if fault := _fault(_TOKEN.findall(expression)):
        hint = (
            "Use only names, members, subscripts, casts and arithmetic. "
            "For anything else, put the value in a variable in the kernel and read that."
        )
        if re.search("[$#]", expression):
            hint += " A register or an LDS offset stands alone: `$v4`, `$a[0:3]`, `local#0x400`."
        raise InputError(f"`{key}` cannot be {expression!r}: it has {fault}", place=place, hint=hint)


def root_name(expression: str) -> str | None:
    """The variable that an expression starts from: `tile` in `(half*)&tile.data[i]`."""
    tokens = [] if is_hardware_place(expression) else _TOKEN.findall(expression)
    index = 0
    while index < len(tokens):
        token = tokens[index]
        if token in _NAMED_CASTS:
            index = _closing(tokens, index + 1, "<", ">")
        elif token == "(" and _is_cast(tokens, index):
            index = _closing(tokens, index, "(", ")")
        elif token.isidentifier() and tokens[index + 1 : index + 2] not in (["::"], ["("]):
            return None if index and tokens[index - 1] == "::" else token
        index += 1
    return None


def _closing(tokens: list[str], start: int, opener: str, closer: str) -> int:
    depth = 0
    for index in range(start, len(tokens)):
        depth += (tokens[index] == opener) - (tokens[index] == closer)
        if depth == 0:
            return index
    return len(tokens)


def _is_cast(tokens: list[str], start: int) -> bool:
    """Whether the parentheses that open at `start` hold a type."""
    end = _closing(tokens, start, "(", ")")
    inside, following = tokens[start + 1 : end], "".join(tokens[end + 1 : end + 2])
    if tokens[start] != "(" or not inside or not inside[0].isidentifier() or following in ("", "[", ".", "->", ")"):
        return False
    is_pointer = inside[-1] in ("*", "&") or re.search(r"\([*&]\)", "".join(inside))
    return bool(is_pointer or all(map(_TYPE_WORD.fullmatch, inside)) or re.match(r"\w", following))


def _fault(tokens: list[str]) -> str | None:
    for token in tokens:
        if token in _ACTING_WORDS or not (token in _OPERATORS or token.isidentifier() or "0" <= token[0] <= "9"):
            return "a line break" if token in "\r\n" else "an assignment" if token.endswith("=") else f"{token!r}"
    if not tokens or re.fullmatch(r"[^\w)\]]+", tokens[-1]):
        return "no operand at its end"
    return _bracket_fault(tokens)


def _bracket_fault(tokens: list[str]) -> str | None:
    opened: list[int] = []
    operand_starts = {0}  # Where a `(` begins an operand and not a call: at the start, and after a cast.
    for index, token in enumerate(tokens):
        if token == "<" and tokens[(end := _closing(tokens, index, "<", ">") + 1) : end + 1] == ["("]:
            if tokens[index - 1] not in _NAMED_CASTS:
                return "a call"
        elif token == "(" and index not in operand_starts and _is_call(tokens, index):
            return "a call"
        elif token in ("(", "["):
            opened.append(index)
        elif token in (")", "]"):
            if not opened or tokens[opened[-1]] + token not in ("()", "[]"):
                return "brackets that do not match"
            if _is_cast(tokens, opened.pop()):
                operand_starts.add(index + 1)
        elif token == "," and tokens[:index].count("<") <= tokens[:index].count(">"):
            return "a comma"
    return "brackets that do not match" if opened else None


def _is_call(tokens: list[str], index: int) -> bool:
    before = tokens[index - 1]
    if "".join(tokens[index : index + 3]) in ("(*)", "(&)"):
        return False
    if before == "sizeof" or (_TYPE_WORD.fullmatch(before) and not before.endswith("_t")):
        return False
    return before in (")", "]") or before.isidentifier()
