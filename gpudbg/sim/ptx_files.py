"""The source files that PTX names. This stands apart from the parser, so that it loads at once."""

from __future__ import annotations

import re

STRING = r'"(?:[^"\\\n]|\\.)*+"'
NUMBER_AND_NAME = rf"\s+(\d{{1,9}})\s+((?:{STRING}[ \t]*)+)"
"""What follows `.file`. The name is one string, or a folder's and a file's."""

_ESCAPE = re.compile(rb"\\(?:([0-3][0-7]{2})|(.))")


def files_by_number(ptx: str) -> dict[int, str]:
    found = re.findall(rf"^[ \t]*\.file{NUMBER_AND_NAME}", ptx, re.MULTILINE)
    return {int(number): path_of(name) for number, name in found}


def path_of(name: str) -> str:
    """Compilers write each byte beyond ASCII in octal."""
    escaped = "/".join(part[1:-1] for part in re.findall(STRING, name)).encode(errors="replace")
    return _ESCAPE.sub(lambda match: match[2] or bytes([int(match[1], 8)]), escaped).decode(errors="replace")
