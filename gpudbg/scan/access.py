"""What a kernel's text does with a pointer parameter. Bytes show only what changed, and never what was read."""

from __future__ import annotations

import re
from typing import Literal

from gpudbg.source.lexer import Tokens
from gpudbg.source.outline import Function

Access = Literal["load", "store", "update", "unknown"]
"""An update reads what it replaces, as `+=` and atomics do. A pointer that is passed on or moved is unknown."""

_UPDATE = re.compile(r"(?:[-+*/%|&^]|<<|>>)=|\+\+|--")
_ATOMIC_UPDATE = re.compile(r"atomic(?!Exch)\w+")


def accesses(function: Function, name: str) -> frozenset[Access]:
    tokens = function.tokens
    mentions = (
        index
        for index in range(function.opening, function.last)
        if tokens[index] == name and tokens[index - 1] not in (".", "->", "::")
    )
    return frozenset(_access(tokens, index) for index in mentions)


def _access(tokens: Tokens, index: int) -> Access:
    has_prefix = tokens[index - 1] == "*" or (tokens[index - 1] == "&" and tokens[index - 2] != "&")
    first = index - has_prefix
    if tokens[first - 1] == "(" and _ATOMIC_UPDATE.fullmatch(tokens[first - 2]):
        return "update"
    end = index + 1
    while tokens[end] in ("[", ".", "->"):
        end = tokens.after(end) if tokens[end] == "[" else end + 2
    following = "".join(tokens.words[end : end + 3])
    is_element = end > index + 1 or tokens[first] == "*"
    is_referred_to = tokens[first] == "&" or (tokens[first - 3], tokens[first - 1]) == ("&", "=")
    # As in `y[i].set(v)`, and `FLOAT4(y[i]) = v`.
    is_wrapped = re.match(r"\(|\)=(?!=)", following)
    if not is_element or is_referred_to or is_wrapped:
        return "unknown"
    if _UPDATE.match(following) or tokens[first - 2] + tokens[first - 1] in ("++", "--"):
        return "update"
    return "store" if re.match("=(?!=)", following) else "load"
