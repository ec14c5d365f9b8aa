"""`gpudbg init`: a first recipe, from a run, a trace of it, and the kernel's source."""

from __future__ import annotations

import keyword
import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from gpudbg.errors import GpudbgError, InputError, describe_failure
from gpudbg.investigate.options import Options
from gpudbg.program.command_line import CommandLine
from gpudbg.progress import Progress
from gpudbg.recipe.draft import literal
from gpudbg.recipe.load import parse_recipe
from gpudbg.recipe.schema import Recipe
from gpudbg.recipe.toml_edit import spell, spell_key
from gpudbg.scan import confirming, rules, shapes
from gpudbg.scan.recorder import Watch
from gpudbg.scan.scanner import Scanner
from gpudbg.scan.sketch import cpp, python
from gpudbg.scan.sketch.lines import Line, SourceVariable, own_text
from gpudbg.scan.sketch.stage_text import StageWriter, commented
from gpudbg.scan.sketch.stages import Sketch, SketchedStage
from gpudbg.scan.sketch.traced import TracedSketch
from gpudbg.scan.timeline import ApiCall, PointerArgument, Timeline
from gpudbg.scan.traced_launch import TracedLaunch
from gpudbg.source import kernels
from gpudbg.source.python import python_kernel
from gpudbg.source.tree import SourceTree
from gpudbg.targets.base import Ended
from gpudbg.wording import listing

_EXPECTS_ARE_FITTED = "\n# Each stage's `expect` is what the kernel did at these sizes, in a run that was right.\n"


@dataclass(frozen=True)
class _Tensor:
    use: PointerArgument
    shape: tuple[str, ...]
    remark: str = ""
    """Where the shape comes from, unless the program gives it."""

    @property
    def name(self) -> str:
        return _tensor_name(self.use)


class FirstRecipe:
    """Runs a program, and drafts a recipe for its kernel. With `is_right`, what the kernel did is what it should do."""

    def __init__(
        self,
        request: CommandLine,
        options: Options,
        progress: Progress,
        kernel: str | None = None,
        *,
        is_right: bool = False,
    ) -> None:
        program = Scanner(request, options, progress)
        timeline = program.record(Watch(kernel), 0 if kernel else None)
        if timeline.interrupted:
            raise KeyboardInterrupt
        if program.no_agent:
            progress.remark(program.no_agent.remark)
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
        self._sizes = {
            each.name: each.value
            for each in launch.arguments
            if each.name and not each.pointer and isinstance(each.value, int) and not keyword.iskeyword(each.name)
        }
        self._lines = self._source_lines()
        self._traced: TracedLaunch | None = None
        self._expects: confirming.Expects = {}
        self._matched: set[str] = set()
        """The outputs that are what `_product` gives."""
        self._tensors = [self._tensor(use) for use in launch.uses if use.size]
        self._stages: list[SketchedStage] = []
        options = replace(options, backend=program.backend.name)
        if options.traces:
            self._trace(options, progress)
        known = (self._lines, launch.threads // launch.blocks, self._sizes, own_text(self._tree))
        self._stages = (TracedSketch(*known, self._traced) if self._traced else Sketch(*known)).stages()
        if self._traced and request.sources and (is_right or any(map(self._product, self._tensors))):
            self._confirm(replace(options, blocks=tuple(self._traced.blocks)), progress, is_right)
        if is_right and not (self._traced and request.sources):
            progress.remark("No stage gets an `expect`: that needs a trace, and sources that gpudbg builds.")
        elif is_right and not self._expects:
            progress.remark("No stage gets an `expect`: none is seen to copy a tensor by a regular map.")

    @property
    def has_expect(self) -> bool:
        return bool(self._matched)

    def text(self, path: Path) -> str:
        """The text of a recipe that will lie at `path`. Stages that could not be used as they stand are left out."""
        return self._text(path, self._expects, self._matched)

    def _text(self, path: Path, expects: confirming.Expects, outputs: Collection[str]) -> str:
        launch = self._launch
        head = "\n".join([*self._head(path.parent), *self._tensor_lines(outputs)]) + "\n"
        writer = StageWriter(self._tree, head, path, not self._request.sources, expects)
        stages = "".join(map(writer.text, self._stages))
        if stages and writer.is_built_by_user and launch.call.entry and not launch.call.entry.debug_build:
            advice = "\n# The program has no debug information. Build it with `-g -G` to use these stages.\n"
            return head + advice + commented(stages)
        return head + (_EXPECTS_ARE_FITTED if expects else "") + stages

    def _draft(self, expects: confirming.Expects, outputs: Collection[str] = ()) -> Recipe:
        path = self._request.cwd / "draft.toml"
        return parse_recipe(self._text(path, expects, outputs), path)

    def _trace(self, options: Options, progress: Progress) -> None:
        try:
            self._traced = TracedLaunch(self._draft({}), options, progress)
        except Exception as error:
            progress.remark(f"With no trace, shapes and stages are guessed from the text: {describe_failure(error)}")
        self._tensors = [self._tensor(each.use) for each in self._tensors]

    def _confirm(self, options: Options, progress: Progress, is_right: bool) -> None:
        """Gives the stages their `expect`s, if the user says that the run is right or its output shows that."""
        outputs = {each.name for each in self._tensors if each.use.change}
        products = {each.name for each in self._tensors if self._product(each)}
        try:
            capture = confirming.watch(self._draft({}, products), options, progress)
        except GpudbgError as error:
            progress.remark(f"The stages could not be watched, so they get no `expect`: {describe_failure(error)}")
            return
        self._matched = {name for name in products if confirming.is_right_at_exit(capture, name)}
        if is_right or self._matched == outputs:
            self._expects = confirming.confirmed_expects(capture, self._stages, self._draft)

    def _source_lines(self) -> list[Line]:
        arguments = {name: SourceVariable(name, is_readable=False, value=name) for name in self._sizes}
        for use in self._launch.uses:
            dtype = use.dtype.name if use.size and use.dtype is not None else None
            arguments[use.name] = SourceVariable(
                _tensor_name(use), "global", is_array=True, dtype=dtype, is_pointer=True
            )
        if functions := kernels.definitions(self._tree, self.kernel):
            return cpp.lines(self._tree, functions[0], arguments)
        found = python_kernel(self._tree, self.kernel)
        return python.lines(found, self._tree.files[found.file], arguments) if found else []

    def _tensor(self, use: PointerArgument) -> _Tensor:
        if (shape := self._launch.arguments[use.position].shape) is not None:
            return _Tensor(use, tuple(map(str, shape)))
        counts = shapes.element_counts(use, self._launch, self._pooled)
        source = "\n".join(line.text for line in self._lines)
        if traced := self._traced:
            strides = traced.strides(_tensor_name(use))
            if found := shapes.traced_shape(use.name, counts, self._sizes, source, strides, traced.grid):
                return _Tensor(use, found, "From the addresses that the kernel used.")
        return _Tensor(use, shapes.guess_shape(use.name, counts, self._sizes, source), "A guess.")

    def _head(self, folder: Path) -> Iterator[str]:
        request = self._request
        advice = "" if self._matched else " Check the guesses, and say what the output should be with `expect`."
        yield f"# A first recipe, from one run.{advice}"
        yield from ("format = 1", f"kernel = {spell(self.kernel)}", "", "[program]")
        if sources := request.sources or list(filter(None, [self._launch.code.file])):
            yield f"sources = {spell([os.path.relpath(file, folder) for file in sources])}"
        for key, words in (("flags", request.flags), ("args" if request.sources else "command", request.words)):
            if words:
                yield f"{key} = {spell(list(map(literal, words)))}"
        if (cwd := os.path.relpath(request.cwd, folder)) != ".":
            yield f"cwd = {spell(cwd)}"
        scalars = [
            f"{a.name} = {a.value:g}"
            for a in self._launch.arguments
            if a.name and not a.pointer and a.value is not None
        ]
        if scalars:
            yield from ("", f"# Expressions can use the kernel's scalar arguments. In this run: {', '.join(scalars)}.")

    def _tensor_lines(self, matched: Collection[str]) -> Iterator[str]:
        for tensor in self._tensors:
            use = tensor.use
            yield from ("", f"[tensors.{spell_key(tensor.name)}]" + ("  # The kernel wrote it." if use.change else ""))
            if tensor.name != use.name:
                yield f"arg = {use.position}"
            yield (
                'dtype = "uint8"  # A guess: the program does not say.'
                if use.dtype is None
                else f'dtype = "{use.dtype.name}"'
            )
            yield f"shape = {spell(', '.join(tensor.shape))}" + (f"  # {tensor.remark}" if tensor.remark else "")
            if tensor.name in matched:
                yield f"expect = {spell(self._suggestion(tensor))}  # The kernel gave this."
            elif use.change:
                yield f"# expect = {spell(self._suggestion(tensor))}"
        if packed := [f"`{a.name}`" for a in self._launch.structs if a.name]:
            yield from ("", f'# For a pointer inside {listing(packed)}, add a tensor with `read = "argument.member"`.')

    def _suggestion(self, output: _Tensor) -> str:
        inputs = [tensor.name for tensor in self._tensors if not tensor.use.change]
        return self._product(output) or f"a NumPy expression of {listing(inputs or [output.name])}"

    def _product(self, output: _Tensor) -> str | None:
        """The matrix product that has an output's shape, if there is one."""
        inputs = [tensor for tensor in self._tensors if not tensor.use.change]
        if output.use.change and len(inputs) == 2 and all(len(tensor.shape) == 2 for tensor in (*inputs, output)):
            a, b = inputs
            for left, (rows, inner) in ((a.name, a.shape), (f"{a.name}.T", a.shape[::-1])):
                for right, shape in ((b.name, b.shape), (f"{b.name}.T", b.shape[::-1])):
                    if inner == shape[0] and output.shape == (rows, shape[1]):
                        return f"{left} @ {right}"
        return None


def _tensor_name(use: PointerArgument) -> str:
    """A name for the argument that a Python expression can use: `in` becomes `in_`."""
    return f"{use.name}_" if keyword.iskeyword(use.name) else use.name.replace("argument ", "arg")


def _chosen(timeline: Timeline, kernel: str | None) -> ApiCall:
    """Picks the first launch with the most buffers, since kernels that only fill or convert have fewer."""
    if launches := [step for step in timeline.examined if step.arguments]:
        return max(launches, key=lambda step: len(step.uses))
    found = rules.find(timeline, kernel=kernel, env=os.environ)
    if not found and isinstance(timeline.end, Ended) and timeline.end.children:
        raise InputError("there is no launch to write a recipe for", hint=timeline.end.unseen_launch(kernel))
    raise InputError(
        "there is no launch to write a recipe for: "
        + (found[0].message if found else "the program launched no kernel of its own that has arguments"),
        detail=found[0].evidence if found else None,
        hint="`gpudbg scan` with the same arguments says more.",
    )
