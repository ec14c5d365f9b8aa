"""Drafts a recipe for a Triton kernel from one launch: its tensors, and a stage for each tile that it loads or sums."""

from __future__ import annotations

import ast
import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

import tomlkit

from gpudbg.errors import InputError, ToolError, suggest
from gpudbg.investigate.options import Options
from gpudbg.program.command_line import CommandLine
from gpudbg.progress import Progress
from gpudbg.recipe.draft import literal
from gpudbg.recipe.schema import FORMAT
from gpudbg.recipe.toml_edit import spell, spell_key
from gpudbg.source.python import PythonKernel, header, python_kernel
from gpudbg.source.tree import SourceTree
from gpudbg.targets import python, registry
from gpudbg.targets.base import Argument, Command, Ended, Interrupted, KernelLaunch, Settings
from gpudbg.targets.triton.backend import TritonBackend
from gpudbg.targets.triton.messages import AtEntry

_TELLING_CALLS = ("load", "dot", "sum", "max")
_MOST_STAGES = 12


def is_for_the_simulator(request: CommandLine, options: Options) -> bool:
    """Says whether it is a Python program, and there is no GPU to run it on or none is wanted."""
    is_python = not request.sources and python.is_python(Command(request.words, request.cwd))
    if not is_python or options.backend not in ("auto", "sim"):
        return False
    return options.backend == "sim" or not registry.choose("auto").on_gpu


class TritonRecipe:
    """Has what `init` needs of a `FirstRecipe`."""

    has_expect = False

    def __init__(self, request: CommandLine, options: Options, progress: Progress, kernel: str | None) -> None:
        progress.doing("running the program, with the simulator for its Triton kernels")
        command = python.prepared(Command(request.words, request.cwd), debug=False)
        with contextlib.closing(TritonBackend(on_gpu=False).start(command, Settings(options.timeout))) as target:
            stop = target.run_to_any_launch([kernel] if kernel else [])
            if isinstance(stop, Interrupted):
                raise KeyboardInterrupt
            if isinstance(stop, Ended):
                hint = "With no GPU, only Triton's kernels run, and their tensors must be on the CPU."
                hint = suggest(kernel, stop.kernels, "kernels") if kernel and stop.kernels else hint
                launched = f"`{kernel}`" if kernel else "a Triton kernel"
                raise InputError(f"the program {stop.how} without launching {launched}", hint=hint, detail=stop.output)
            if not isinstance(stop, KernelLaunch):
                raise ToolError(stop.message)
            self._entry: AtEntry = target.entry
        self._request, self.kernel = request, stop.kernel
        self._file = request.cwd / self._entry.file

    def text(self, path: Path) -> str:
        program = {"command": list(map(literal, self._request.words))}
        found = (
            python_kernel(SourceTree([self._file], (), self._request.cwd), self.kernel)
            if self._file.is_file()
            else None
        )
        if found is None:
            raise InputError(f"`{self.kernel}` is defined in no file", hint="Use gpudbg.explain, which needs none.")
        program["sources"] = [os.path.relpath(self._file, path.parent)]
        cwd = {} if path.parent == self._request.cwd else {"cwd": os.path.relpath(self._request.cwd, path.parent)}
        head = tomlkit.dumps({"format": FORMAT, "kernel": self.kernel, "program": {**program, **cwd}})
        tensors = "".join(f"{self._tensor(each)}\n" for each in self._entry.arguments if each.pointer)
        advice = '# Give the output an `expect`, such as "a_ptr @ b_ptr". Sizes may name any argument or `constexpr`.'
        return f"{head}\n[tensors]\n{advice}\n{tensors}{''.join(_stages(found))}"

    def _tensor(self, argument: Argument) -> str:
        assert argument.name and argument.dtype is not None and argument.shape is not None
        shape, strides = argument.shape or (1,), self._entry.strides[argument.name] or (1,)
        keys = {"dtype": argument.dtype.name, "shape": ", ".join(map(self._named, shape))}
        if strides != tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape))):
            keys["strides"] = ", ".join(map(str, strides))
        return f"{spell_key(argument.name)} = {spell(keys)}"

    def _named(self, size: int) -> str:
        """Gives the one argument that has this value, and is neither a stride nor a tile's size, or else the number."""
        names = [each.name or "" for each in self._entry.arguments if not each.pointer and each.value == size]
        names = [name for name in names if not any(word in name.lower() for word in ("stride", "block", "group"))]
        return names[0] if len(names) == 1 and size > 1 else str(size)


def _stages(kernel: PythonKernel) -> Iterator[str]:
    statements, names = [each for each, _ in kernel.statements()], set[str]()
    for statement in statements:
        targets = getattr(statement, "targets", None) or [getattr(statement, "target", None)]
        calls = {getattr(each.func, "attr", "") for each in ast.walk(statement) if isinstance(each, ast.Call)}
        is_assignment = isinstance(statement, ast.Assign | ast.AugAssign) and isinstance(targets[0], ast.Name)
        if not is_assignment or calls.isdisjoint(_TELLING_CALLS) or len(names) == _MOST_STAGES:
            continue
        variable, text = getattr(targets[0], "id", ""), header(statement)
        name = f"{variable}_{statement.lineno}" if variable in (*names, "launch", "exit") else variable
        names.add(name)
        matches = kernel.matching(text)
        occurrence = f"occurrence = {matches.index(statement) + 1}\n" if len(matches) > 1 else ""
        place = f"name = {spell(name)}\nafter = {spell(text)}\n{occurrence}"
        yield f"\n[[stage]]\n{place}buffers.{spell_key(variable)} = {{}}\n"
