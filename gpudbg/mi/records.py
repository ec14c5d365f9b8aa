"""MI text in both directions: pygdbmi's parser with guards round it, and quoting.

The parser never returns from some broken records, so their grammar is checked first. pygdbmi's controller is not used,
because it polls and can return before the result.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from pygdbmi import gdbmiparser

Kind = Literal["result", "exec", "notify", "console", "log", "other"]

_RECORD = re.compile(r"(\d*)([\^*=])([a-z][a-z-]*)(,.*)?", re.DOTALL)
_KINDS: dict[str, Kind] = {"^": "result", "*": "exec", "=": "notify", "~": "console", "&": "log"}
_STRING = r'"(?:[^"\\]|\\.)*"'
_PLAIN_VALUE = re.compile(r',value="([^"\\]*)"')
_TOKEN = re.compile(rf"{_STRING}|[\w-]+=|[{{}}\[\],]", re.DOTALL)
_ESCAPE = re.compile(rb"\\([0-7]{1,3}|.)", re.DOTALL)
_ESCAPED = {b"n": b"\n", b"t": b"\t", b"r": b"\r", b"e": b"\x1b", b"a": b"\a", b"b": b"\b", b"f": b"\f"}


@dataclass(frozen=True)
class Record:
    kind: Kind
    name: str = ""
    """`done`, `error`, `stopped`, `breakpoint-modified`."""
    token: int | None = None
    text: str = ""
    """A stream's text, or a record's fields as they were sent. `fields` parses them, which is slow."""

    @cached_property
    def fields(self) -> dict[str, Any]:
        return _parse_fields(self.text)


def parse(line: str) -> Record:
    if line[:1] in ("~", "&") and re.fullmatch(_STRING, line[1:], re.DOTALL):
        return Record(_KINDS[line[0]], text=_unescape(line[2:-1]))
    if match := _RECORD.fullmatch(line):
        token, sigil, name, rest = match.groups()
        return Record(_KINDS[sigil], name, int(token) if 0 < len(token) < 19 else None, rest or "")
    return Record("other", text=line)


def quote(text: str) -> str:
    """Quotes `text` as one MI argument."""
    escaped = text.replace("\\", "\\\\").replace('"', '\\"')
    return '"' + re.sub(r"[\x00-\x1f]", lambda match: f"\\{ord(match[0]):03o}", escaped) + '"'


def console(command: str, options: str = "") -> str:
    """Wraps a line of the debugger's own language as an MI command. `options` such as `--thread 2` say where."""
    return f"-interpreter-exec {options and options + ' '}console {quote(command)}"


def _unescape(text: str) -> str:
    def one(match: re.Match[bytes]) -> bytes:
        code = match[1]
        return bytes([int(code, 8) & 0xFF]) if code[:1] in b"01234567" else _ESCAPED.get(code, code)

    return _ESCAPE.sub(one, text.encode(errors="replace")).decode(errors="replace")


def _parse_fields(text: str) -> dict[str, Any]:
    if not text:
        return {}
    if match := _PLAIN_VALUE.fullmatch(text):
        return {"value": match[1]}
    # Debuggers before GDB 13 print a breakpoint's commands as a tuple without names.
    text = re.sub(rf"script=\{{((?:{_STRING},?)*)\}}", r"script=[\1]", text)
    if not _is_well_formed(text):
        return {}
    try:
        fields: dict[str, Any] = gdbmiparser.parse_response("^done" + text)["payload"] or {}
    except (ValueError, RecursionError):
        # Its unescaping fails on bytes that are not UTF-8, such as a Latin-1 file name.
        stripped = re.sub(r"(\\\\)|\\[23][0-7]{2}", lambda match: match[1] or "?", text)
        return _parse_fields(stripped) if stripped != text else {}
    return fields


def _is_well_formed(text: str) -> bool:
    """Checks a record's grammar. pygdbmi never returns from some broken records, and cuda-gdb sends a few."""
    tokens = _TOKEN.findall(text)
    if sum(map(len, tokens)) != len(text):
        return False
    closers, previous = ["}"], ""
    for token in tokens:
        after_value = previous in ("", "}", "]") or previous.startswith('"')
        after_name = previous.endswith("=") and not after_value
        if token == ",":
            legal = after_value
        elif token in ("}", "]"):
            legal = (after_value or previous in ("{", "[")) and len(closers) > 1 and closers.pop() == token
        elif token in ("{", "[") or token.startswith('"'):
            legal = after_name or (not after_value and closers[-1] == "]")
            closers += {"{": "}", "[": "]"}.get(token, "")
        else:
            legal = not after_value and not after_name
        if not legal:
            return False
        previous = token
    return len(closers) == 1 and (previous in ("}", "]") or previous.startswith('"'))
