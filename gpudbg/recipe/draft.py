"""Edits a recipe's text, keeping its comments and layout, or starts a new one."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gpudbg import files
from gpudbg.errors import InputError, suggest
from gpudbg.recipe import toml_edit
from gpudbg.recipe.keys import KEYS
from gpudbg.recipe.load import parse_recipe, parse_toml
from gpudbg.recipe.schema import FORMAT, Param, Recipe
from gpudbg.recipe.toml_positions import KeyPath, key_lines

Value = str | int | float | Sequence["Value"]
Keys = Mapping[str, Value | None]
"""Keys as the recipe spells them (`from`, not `source`). None removes one."""

_LOAD_CALL = re.compile(r"""((?<![\w.])(?:gpu\.)?load\(\s*(["']))(.+?)(?=\2)""")


def literal(word: str) -> str:
    """Doubles the braces in a flag, argument or env value, so that they are not taken for a param."""
    return word.replace("{", "{{").replace("}", "}}")


class Draft:
    """A recipe being edited. It need be valid only for `recipe` and `save`."""

    def __init__(self, text: str, path: Path) -> None:
        self._newline = "\r\n" if "\r\n" in text else "\n"
        self.text = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff")).rstrip("\n") + "\n"
        self.path = path
        parse_toml(self.text, path)

    @classmethod
    def new(cls, path: Path, kernel: str) -> Draft:
        return cls(toml_edit.put(f"format = {FORMAT}\n", ("kernel",), kernel), path)

    def recipe(self, overrides: Mapping[str, Param] = {}) -> Recipe:
        return parse_recipe(self.text, self.path, overrides)

    def save(self, path: Path | None = None) -> None:
        """Writes only a recipe that loads. Afterwards the draft belongs to that path."""
        path = path or self.path
        files.require_writable(path)
        text = self.text_at(path)
        parse_recipe(text, path)
        with files.replacing(path) as file:
            file.write(text.replace("\n", self._newline).encode())
        self.text, self.path = text, path

    def text_at(self, path: Path) -> str:
        """The text for a file in another folder. `cwd` keeps the paths in flags, arguments and commands right."""
        old, new = (each.absolute().parent.resolve() for each in (self.path, path))
        if old == new:
            return self.text

        def moved(name: str) -> str:
            if name.startswith(("/", "~")):
                return name
            shares_folder = Path(os.path.commonpath([old, new])) != Path(old.anchor)
            return os.path.relpath(old / name, new) if shares_folder else os.path.normpath(old / name)

        draft = Draft(self.text, path)
        values = self._values()
        program = values.get("program", {})
        sources = program.get("sources")
        cwd = moved(program.get("cwd", "."))
        draft.set_top({"model": moved(values["model"]) if "model" in values else None})
        draft.set_program({"cwd": None if cwd == "." else cwd})
        draft.set_program({key: moved(program[key]) for key in ("recording", "compile_commands") if program.get(key)})
        if sources:
            draft.set_program({"sources": moved(sources) if isinstance(sources, str) else list(map(moved, sources))})
        for keys in key_lines(draft.text):
            value = (
                toml_edit.value_at(values, keys)
                if keys[0] in ("tensors", "stage") and keys[-1] not in ("before", "after")
                else None
            )
            if isinstance(value, str) and _LOAD_CALL.search(value):
                draft._set(keys[:-1], {str(keys[-1]): _LOAD_CALL.sub(lambda call: call[1] + moved(call[3]), value)})
        return draft.text

    def set_top(self, keys: Keys) -> None:
        self._set((), keys)

    def set_program(self, keys: Keys) -> None:
        self._require_table("program")
        self._set(("program",), keys)

    def set_flags(self, flags: Sequence[str], backend: str | None = None) -> None:
        self._require_table("program")
        self._set(("program", backend) if backend else ("program",), {"flags": list(flags) or None})

    def set_env(self, variables: Keys) -> None:
        self._require_table("program")
        self._set(("program", "env"), variables)

    def set_params(self, params: Keys) -> None:
        if params:
            self._require_table("params")
        self._set(("params",), params)

    def set_tensor(self, name: str, keys: Keys) -> None:
        """Sets a tensor's keys, and adds the tensor if it is new."""
        self._require_table("tensors")
        self._set_checked(("tensors", name), keys)

    def add_stage(self, name: str, keys: Keys) -> None:
        if name in self._stage_names():
            raise InputError(f"there is a stage `{name}` already", hint="Choose another name.")
        self.text = toml_edit.append_table(self.text, "stage", {"name": name})
        self.set_stage(name, keys)

    def set_stage(self, name: str, keys: Keys) -> None:
        self._set(("stage", self._stage_index(name)), keys)

    def remove_stage(self, name: str) -> None:
        """Removes a stage, with the comment lines just above it."""
        self.text = toml_edit.remove(self.text, ("stage", self._stage_index(name)))

    def set_buffer(self, stage: str, name: str, keys: Keys) -> None:
        """Sets a buffer's keys, and adds the buffer if it is new."""
        self._set_checked((*self._buffers_of(stage), name), keys)

    def remove_buffer(self, stage: str, name: str) -> None:
        self._set(self._buffers_of(stage), {name: None})

    def _values(self) -> dict[str, Any]:
        return parse_toml(self.text, self.path)

    def _stage_names(self) -> list[str]:
        return [str(stage.get("name")).strip() for stage in self._values().get("stage", [])]

    def _stage_index(self, name: str) -> int:
        names = self._stage_names()
        if name not in names:
            raise InputError(f"there is no stage `{name}`", hint=suggest(name, names, "stages"))
        return names.index(name)

    def _buffers_of(self, stage: str) -> KeyPath:
        """The path of a stage's buffers, which become a table if they are a list of names."""
        path = ("stage", self._stage_index(stage), "buffers")
        if isinstance(names := toml_edit.value_at(self._values(), path), list):
            self._set(path[:-1], {"buffers": None})
            for name in names:
                self._set_checked((*path, name), {})
        return path

    def _set(self, path: KeyPath, keys: Keys) -> None:
        for key, value in keys.items():
            self.text = (
                toml_edit.remove(self.text, (*path, key))
                if value is None
                else toml_edit.put(self.text, (*path, key), value)
            )

    def _set_checked(self, path: KeyPath, keys: Keys) -> None:
        if toml_edit.value_at(self._values(), path) is None:
            self.text = toml_edit.put(self.text, path, {})
        self._set(path, keys)

    def _require_table(self, name: str) -> None:
        """Adds `[name]` in its usual place."""
        if name not in self._values():
            self.text = toml_edit.add_table(self.text, name, before=KEYS["top"][KEYS["top"].index(name) + 1 :])
