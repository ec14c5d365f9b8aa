"""`gpudbg init`: a first recipe, from one run and the kernel's source."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from gpudbg.collect.markers import unmarked
from gpudbg.errors import InputError
from gpudbg.investigate.options import Options
from gpudbg.judge.whereabouts import listing
from gpudbg.progress import Progress
from gpudbg.recipe.load import parse_recipe
from gpudbg.scan import rules, shapes, sketch
from gpudbg.scan.program import Program, Request
from gpudbg.scan.record import Watch
from gpudbg.scan.sketch import SketchedStage, Variable
from gpudbg.scan.timeline import Step, Timeline, Use
from gpudbg.source import anchors, kernels
from gpudbg.source.python import python_kernel
from gpudbg.source.tree import SourceTree


@dataclass(frozen=True)
class _Tensor:
    use: Use
    shape: tuple[str, ...]
    is_guess: bool

    @property
    def name(self) -> str:
        return self.use.name.replace("argument ", "arg")


class Draft:
    def __init__(self, request: Request, options: Options, progress: Progress, kernel: str | None = None) -> None:
        program = Program(request, options, progress)
        timeline = program.record(Watch(kernel), 0 if kernel else None)
        self._request, self._pooled = request, timeline.pooled
        self._launch = launch = _chosen(timeline, kernel)
        self.kernel = launch.kernel.removeprefix("__main__::")
        if others := dict.fromkeys(
            f"`{step.kernel}`" for step in timeline.examined if step.kernel != launch.kernel and step.uses
        ):
            progress.remark(f"The program also launches {listing(list(others))}. --kernel NAME chooses.")
        self._tree = SourceTree(
            request.sources or ([launch.code.file] if launch.code.file else []), request.flags, request.cwd
        )
        self._lines = self._source_lines()
        self._tensors = [self._tensor(use) for use in launch.uses if use.size]

    def text(self, path: Path) -> str:
        """For a recipe that will lie at `path`. Stages that could not be used as they stand are left out."""
        head = "\n".join([*self._head(path.parent), *self._tensor_lines()]) + "\n"
        found = sketch.stages(self._lines, [tensor.name for tensor in self._tensors])
        usable = [text for text in map(self._stage, found) if self._is_usable(head + text, path)]
        if any(line.squeezed.startswith("extern__shared__") for line in self._lines):
            head += (
                '\n# To see dynamic shared memory at a stage, give its size: `buffers.NAME = { shape = "64, 16" }`.\n'
            )
        entry = self._launch.call.entry
        if usable and not self._request.sources and entry and not entry.debug_build:
            advice = "\n# The program has no debug information. Build it with `-g -G` to use these stages.\n"
            return head + advice + re.sub(r"(?m)^(?=[^#\n])", "# ", "".join(usable))
        return head + "".join(usable)

    def _source_lines(self) -> list[sketch.Line]:
        if functions := kernels.definitions(self._tree, self.kernel):
            return sketch.cpp_lines(functions[0])
        found = python_kernel(self._tree, self.kernel)
        return sketch.python_lines(found, self._tree.files[found.file]) if found else []

    def _tensor(self, use: Use) -> _Tensor:
        arguments = self._launch.arguments
        if (shape := arguments[use.position].shape) is not None:
            return _Tensor(use, tuple(map(str, shape)), False)
        integers = {a.name: a.value for a in arguments if a.name and not a.pointer and isinstance(a.value, int)}
        source = "\n".join(line.text for line in self._lines)
        return _Tensor(
            use, shapes.guess_shape(use.name, shapes.element_counts(use, self._pooled), integers, source), True
        )

    def _head(self, folder: Path) -> Iterator[str]:
        request = self._request
        yield "# A first recipe, from one run. Check the guesses, and say what the output should be with `expect`."
        yield from ("format = 1", f"kernel = {_quoted(self.kernel)}", "", "[program]")
        if sources := request.sources or list(filter(None, [self._launch.code.file])):
            yield f"sources = {_listed([os.path.relpath(file, folder) for file in sources])}"
        for key, words in (("flags", request.flags), ("args" if request.sources else "command", request.words)):
            if words:
                yield f"{key} = {_listed([word.replace('{', '{{').replace('}', '}}') for word in words])}"
        if (cwd := os.path.relpath(request.cwd, folder)) != ".":
            yield f"cwd = {_quoted(cwd)}"
        scalars = [
            f"{a.name} = {a.value:g}"
            for a in self._launch.arguments
            if a.name and not a.pointer and a.value is not None
        ]
        if scalars:
            yield from ("", f"# Expressions can use the kernel's scalar arguments. In this run: {', '.join(scalars)}.")

    def _tensor_lines(self) -> Iterator[str]:
        for tensor in self._tensors:
            use = tensor.use
            yield from ("", f"[tensors.{tensor.name}]" + ("  # The kernel wrote it." if use.change else ""))
            if tensor.name != use.name:
                yield f"arg = {use.position}"
            yield (
                'dtype = "uint8"  # A guess: the program does not say.'
                if use.dtype is None
                else f'dtype = "{use.dtype.name}"'
            )
            yield f"shape = {_quoted(', '.join(tensor.shape))}" + ("  # A guess." if tensor.is_guess else "")
            if use.change:
                yield f"# expect = {_quoted(self._suggestion(tensor))}"
        if packed := [f"`{a.name}`" for a in self._launch.structs if a.name]:
            yield from ("", f'# For a pointer inside {listing(packed)}, add a tensor with `read = "argument.member"`.')

    def _suggestion(self, output: _Tensor) -> str:
        inputs = [tensor for tensor in self._tensors if not tensor.use.change]
        if len(inputs) == 2 and all(len(tensor.shape) == 2 for tensor in (*inputs, output)):
            a, b = inputs
            for shape, suffix in ((b.shape, ""), (b.shape[::-1], ".T")):
                if a.shape[1] == shape[0] and output.shape == (a.shape[0], shape[1]):
                    return f"{a.name} @ {b.name}{suffix}"
        return f"a NumPy expression of {listing([tensor.name for tensor in inputs or [output]])}"

    def _stage(self, stage: SketchedStage) -> str:
        lines = ["", f"[[stage]]  # {stage.remark}", f'name = "{stage.name}"', f"{stage.side} = {_quoted(stage.text)}"]
        lines += [f"occurrence = {stage.occurrence}"] if stage.occurrence else []
        for variable, source in stage.buffers.items():
            keys = {"from": source, **self._spelled_out(variable)}
            given = ", ".join(f"{key} = {_quoted(value)}" for key, value in keys.items() if value)
            lines.append(f"buffers.{variable.name} = " + (f"{{ {given} }}" if given else "{}"))
        return "\n".join(lines) + "\n"

    def _spelled_out(self, variable: Variable) -> dict[str, str | None]:
        """Debuggers know less of the arrays in kernels that Python compiles."""
        is_from_python = self._launch.code.file is not None and self._launch.code.file.suffix == ".py"
        if not is_from_python or not variable.is_array or (variable.dtype and not variable.is_shared):
            return {}
        return {"dtype": variable.dtype, "shape": variable.shape}

    def _is_usable(self, text: str, path: Path) -> bool:
        try:
            # A copy of an earlier stage's buffer is not known with this stage alone.
            recipe = parse_recipe(re.sub(r'from = "\w+",? ?', "", text), path)
            for anchor in anchors.resolve(self._tree, recipe).values():
                if not self._request.sources:
                    unmarked(anchor)
        except InputError:
            return False
        return True


def _chosen(timeline: Timeline, kernel: str | None) -> Step:
    """Of several kernels, the first with the most buffers: those that only fill or convert have fewer."""
    if launches := [step for step in timeline.examined if step.arguments]:
        return max(launches, key=lambda step: len(step.uses))
    found = rules.find(timeline, kernel=kernel, env=os.environ)
    raise InputError(
        "there is no launch to write a recipe for: "
        + (found[0].message if found else "the program launched no kernel of its own that has arguments"),
        detail=found[0].evidence if found else None,
        hint="`gpudbg scan` with the same arguments says more.",
    )


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _listed(words: list[str]) -> str:
    return f"[{', '.join(map(_quoted, words))}]"
