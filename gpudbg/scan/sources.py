"""Finds a launched kernel's source, for the names that a release build lacks."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpudbg.errors import InputError
from gpudbg.files import cache_folder
from gpudbg.source import kernels
from gpudbg.source.tree import SourceTree

SOURCE_SUFFIXES = (".cu", ".hip", ".cpp", ".cc", ".cxx")
_DEVICE_SUFFIXES = (".cu", ".cuh", ".hip")
_MOST_NEIGHBOURS = 200
_INFINITY = re.compile(r"INF(?!O)|\binf\b|infinity ?\(|HUGE_VAL|0x7[fF]800000")


@dataclass(frozen=True)
class KernelSource:
    file: Path | None = None
    names: Sequence[str | None] = ()
    constants: frozenset[str] = frozenset()
    """The parameters that point to const."""
    may_spell_infinity: bool = True


class Sources:
    def __init__(self, named: Sequence[Path], flags: Sequence[str], cwd: Path) -> None:
        """`named` are the sources or the script on the command line."""
        self._named, self._flags, self._cwd = named, flags, cwd
        self._found: dict[str, KernelSource] = {}

    def kernel(self, name: str, *clues: str | None) -> KernelSource:
        """`clues` are files that the debugger has named."""
        if name not in self._found:
            found = (self._search(name, file) for file in self._candidates(name, clues))
            self._found[name] = next(filter(None, found), KernelSource())
        return self._found[name]

    def _candidates(self, name: str, clues: Sequence[str | None]) -> Iterator[Path]:
        files = (Path(clue) for clue in clues if clue)
        yield from (file for file in files if file.is_file() and not file.is_relative_to(cache_folder()))
        yield from self._named
        folders = dict.fromkeys([*(file.parent for file in self._named), self._cwd])
        beside = (file for folder in folders for file in sorted(folder.glob("*")) if file.suffix in _DEVICE_SUFFIXES)
        defining = [file for file in itertools.islice(beside, _MOST_NEIGHBOURS) if self._search(name, file)]
        # Of two files with a kernel of this name, either may be the wrong one.
        yield from defining if len(defining) == 1 else ()

    def _search(self, name: str, file: Path) -> KernelSource | None:
        with contextlib.suppress(InputError):
            tree = SourceTree([file], self._flags, self._cwd)
            if kernel := kernels.find_kernel(tree, name):
                constants = {
                    kernels.declared_name(function.tokens, first, last) or ""
                    for function in kernels.definitions(tree, name)[:1]
                    for first, last in function.parameter_spans()
                    if "const" in function.tokens.source(first, last).partition("*")[0].split()
                }
                spells = any(_INFINITY.search(tree.files[file]) for file in tree.own_files)
                return KernelSource(kernel.file, kernel.parameters, frozenset(constants), spells)
        return None
