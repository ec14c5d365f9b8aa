"""Changes one value in a TOML text, and leaves every other line as it is.

tomlkit spells the values. Lines are placed here, since tomlkit takes the comment above a table for the end of the
table before it, and would part the two.
"""

from __future__ import annotations

import tomllib
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import tomlkit

from gpudbg.recipe.toml_positions import KeyPath, TomlEntry, entries


def value_at(values: Any, path: KeyPath) -> Any:
    """The value at a path of keys and list positions, or None if there is none."""
    for key in path:
        is_present = key in values if isinstance(values, Mapping) else isinstance(values, list) and isinstance(key, int)
        if not is_present:
            return None
        values = values[key]
    return values


def put(text: str, path: KeyPath, value: object) -> str:
    values, layout = tomllib.loads(text), entries(text)
    if spell(value) == spell(value_at(values, path)):
        return text
    if holder := _holder(layout, path):
        return _respell(text, holder, _with(value_at(values, holder.path), path[len(holder.path) :], value))
    table = max((entry.table for entry in layout if _within(path, entry.table)), key=len, default=())
    neighbours = [entry for entry in layout if entry.table == table]
    # A stage's own keys read best above its buffers.
    plain = [entry for entry in neighbours if len(entry.path) <= len(table) + 1]
    siblings = plain if len(path) == len(table) + 1 else [each for each in neighbours if _within(each.path, path[:-1])]
    offset = _line_end(text, (siblings or neighbours)[-1].end) if neighbours else 0
    key = ".".join(map(spell_key, path[len(table) :]))
    return f"{text[:offset]}{key} = {spell(value)}\n{text[offset:]}"


def remove(text: str, path: KeyPath) -> str:
    """Removes the lines of the value at a path, with the comment lines just above them."""
    values, layout = tomllib.loads(text), entries(text)
    if value_at(values, path) is None:
        return text
    if (holder := _holder(layout, path)) and holder.path != path:
        return _respell(text, holder, _with(value_at(values, holder.path), path[len(holder.path) :], None))
    for entry in reversed([entry for entry in layout if _within(entry.path, path)]):
        above, below = text[: _comment_start(text, layout, entry)], text[_line_end(text, entry.end) :]
        text = (above.removesuffix("\n") if above.endswith("\n\n") and below[:1] in ("\n", "") else above) + below
    # A table made of dotted keys alone would go with its last key.
    is_lost = value_at(tomllib.loads(text), path[:-1]) is None
    return put(text, path[:-1], {}) if is_lost and path[-3:-2] == ("buffers",) else text


def add_table(text: str, name: str, before: Collection[str]) -> str:
    """Adds an empty `[name]` above the first table with one of those names, or at the end."""
    layout = entries(text)
    for entry in layout:
        if entry.value_start is None and entry.path[0] in before:
            offset = _comment_start(text, layout, entry)
            return f"{text[:offset]}[{name}]\n\n{text[offset:]}"
    return f"{text.rstrip()}\n\n[{name}]\n"


def append_table(text: str, name: str, keys: Mapping[str, object]) -> str:
    """Adds a `[[name]]` at the end."""
    if holder := _holder(entries(text), (name,)):
        return _respell(text, holder, [*tomllib.loads(text)[name], keys])
    lines = "".join(f"{spell_key(key)} = {spell(value)}\n" for key, value in keys.items())
    return f"{text.rstrip()}\n\n[[{name}]]\n{lines}"


def _within(path: KeyPath, outer: KeyPath) -> bool:
    return path[: len(outer)] == outer


def _holder(layout: Sequence[TomlEntry], path: KeyPath) -> TomlEntry | None:
    """The `key = value` that is the path, or whose inline value would hold it."""
    return next((entry for entry in layout if entry.value_start is not None and _within(path, entry.path)), None)


def _with(container: Any, path: KeyPath, value: object) -> Any:
    """The container with the value at that path set, or removed for None."""
    if not path:
        return value
    container = {} if container is None else container
    if value is None and len(path) == 1:
        del container[path[0]]
    else:
        container[path[0]] = _with(value_at(container, path[:1]), path[1:], value)
    return container


def _respell(text: str, entry: TomlEntry, value: object) -> str:
    return text[: entry.value_start] + spell(value) + text[entry.end :]


def _line_end(text: str, offset: int) -> int:
    return text.index("\n", offset) + 1


def _comment_start(text: str, layout: Sequence[TomlEntry], entry: TomlEntry) -> int:
    """Where the entry's line begins, or the run of comment lines just above it."""
    previous = [each.end for each in layout if each.end <= entry.start]
    lines = text[_line_end(text, previous[-1]) if previous else entry.start : entry.start].split("\n")
    offset = entry.start - len(lines.pop())
    while lines and lines[-1].strip():
        offset -= len(lines.pop()) + 1
    return offset


def spell_key(key: str | int) -> str:
    return tomlkit.key(str(key)).as_string() if key else '""'


def spell(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, Mapping):
        pairs = ", ".join(f"{spell_key(key)} = {spell(item)}" for key, item in value.items())
        return f"{{ {pairs} }}" if pairs else "{}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(spell, value))}]"
    if isinstance(value, str):
        if value.isprintable() and "'" not in value and ('"' in value or "\\" in value):
            return f"'{value}'"
        # tomlkit's spelling of the escape character is TOML 1.1, which tomllib does not read.
        return '"' + "\\u001b".join(tomlkit.item(part).as_string()[1:-1] for part in value.split("\x1b")) + '"'
    spelling: str = tomlkit.item(value).as_string()
    return spelling
