"""Finds the line of each key in a TOML text, which tomllib does not keep."""

from __future__ import annotations

import re
import tomllib

KeyPath = tuple[str | int, ...]

_TOKEN = re.compile(
    "|".join(
        (
            r"#[^\n]*",
            r'"""(?:[^\\]|\\.)*?"{3,5}',
            r"'''.*?'{3,5}",
            r'"(?:[^"\\]|\\.)*"',
            r"'[^']*'",
            r"[\[\]{}=,.\n]",
            r"[^\s\[\]{}=,.#\"']+",
        )
    ),
    re.DOTALL,
)


def key_lines(text: str) -> dict[KeyPath, int]:
    """The first line of every table, key and list item of valid TOML, as `{("stage", 0, "name"): 12}`."""
    return _Scanner(text).scan()


class _Scanner:
    def __init__(self, text: str) -> None:
        self._lines: dict[KeyPath, int] = {}
        self._last_item: dict[KeyPath, int] = {}
        tokens = []
        line = 1
        for token in _TOKEN.findall(text + "\n"):
            if not token.startswith("#"):
                tokens.append((token, line))
            line += token.count("\n")
        self._rest = tokens[::-1]

    def scan(self) -> dict[KeyPath, int]:
        table: KeyPath = ()
        while self._rest:
            if self._skip("["):
                table = self._header()
            elif not self._skip("\n"):
                self._pair(table)
        return self._lines

    def _skip(self, *tokens: str) -> bool:
        found = self._rest[-1][0] in tokens
        if found:
            self._rest.pop()
        return found

    def _note(self, path: KeyPath) -> KeyPath:
        self._lines.setdefault(path, self._rest[-1][1])
        return path

    def _name(self) -> str:
        token = self._rest.pop()[0]
        return next(iter(tomllib.loads(f"{token}=0"))) if token[0] in "\"'" else token

    def _header(self) -> KeyPath:
        is_item = self._skip("[")
        path = self._note((self._name(),))
        while self._skip("."):
            if path in self._last_item:
                path = (*path, self._last_item[path])
            path = self._note((*path, self._name()))
        if is_item:
            self._last_item[path] = self._last_item.get(path, -1) + 1
            path = self._note((*path, self._last_item[path]))
        while self._skip("]"):
            pass
        return path

    def _pair(self, table: KeyPath) -> None:
        path = self._note((*table, self._name()))
        while self._skip("."):
            path = self._note((*path, self._name()))
        self._skip("=")
        self._value(path)

    def _value(self, path: KeyPath) -> None:
        if self._skip("{"):
            while not self._skip("}"):
                if not self._skip(",", "\n"):
                    self._pair(path)
        elif self._skip("["):
            count = 0
            while not self._skip("]"):
                if not self._skip(",", "\n"):
                    self._value(self._note((*path, count)))
                    count += 1
        else:
            while self._rest[-1][0] not in (",", "]", "}", "\n"):
                self._rest.pop()
