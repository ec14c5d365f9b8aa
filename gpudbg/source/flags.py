"""The compiler flags that name include folders and files."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

_OPTION = re.compile(r"(-I|-iquote|-include(?!-)|--include-path|--pre-include)=?(.*)", re.DOTALL)
_SHORT = {"--include-path": "-I", "--pre-include": "-include"}


def split_flags(flags: Sequence[str]) -> Iterator[tuple[str | None, str]]:
    """`("-I", folder)`, `("-iquote", folder)` or `("-include", file)`, and `(None, flag)` for every other flag."""
    rest = iter(flags)
    for flag in rest:
        found = _OPTION.fullmatch(flag)
        if found and (value := found[2] or next(rest, "")):
            yield _SHORT.get(found[1], found[1]), value
        else:
            yield None, flag


def join_flag(option: str | None, value: str) -> list[str]:
    return [value] if option is None else [f"-I{value}"] if option == "-I" else [option, value]
