"""`--dry-run`: what a check would do, from the recipe and the sources alone."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpudbg.errors import InputError
from gpudbg.investigate.options import Options
from gpudbg.investigate.search import choose_method
from gpudbg.program.kernel_program import KernelProgram
from gpudbg.recipe.expressions import evaluate_sizes
from gpudbg.recipe.schema import Checked, Recipe
from gpudbg.reference.estimate import expected_visits
from gpudbg.source.lexer import excerpt
from gpudbg.targets.base import KernelLaunch

_USUAL_BLOCK = KernelLaunch("", (1, 1, 1), (128, 1, 1), 32, "")


@dataclass(frozen=True)
class BufferPreview:
    name: str
    read: str
    declaration: str | None
    dtype: str | None
    shape: tuple[int, ...] | str | None
    """Text when it needs the kernel's arguments; None when the program's own type gives it."""
    expect: str | None


@dataclass(frozen=True)
class StagePreview:
    name: str
    file: str
    line: int
    statement: str
    visits: int | None
    buffers: list[BufferPreview]


@dataclass(frozen=True)
class Preview:
    kernel: str
    backend: str
    method: str
    tensors: list[BufferPreview]
    stages: list[StagePreview]
    estimated_seconds: dict[str, float]
    """By method, for one block of 128 threads, with neither compiling nor the program's own time.

    It is empty for a back end with no debugger, where the time is all the program's own.
    """


def preview(program: KernelProgram, options: Options) -> Preview:
    recipe, method = program.recipe, choose_method(program, options)
    tensors = [_item(recipe, tensor, None, tensor.expect) for tensor in recipe.tensors]
    shapes = {item.name: item.shape for item in tensors if isinstance(item.shape, tuple)}
    stages = []
    for anchor in program.anchors.values():
        buffers = [
            _item(
                recipe, each, anchor.declaration(each.read), each.expect or (each.source and f"a copy of {each.source}")
            )
            for each in anchor.stage.buffers
        ]
        visits = expected_visits(recipe, anchor.stage, shapes, {})
        stages.append(
            StagePreview(anchor.stage.name, str(anchor.file), anchor.line, excerpt(anchor.text), visits, buffers)
        )
    seconds = _estimated_seconds(program, sum(stage.visits or 1 for stage in stages))
    return Preview(recipe.kernel, program.backend.name, method if stages else "none", tensors, stages, seconds)


def _estimated_seconds(program: KernelProgram, stops: int) -> dict[str, float]:
    backend = program.backend
    if not backend.has_breakpoints:
        return {}
    one_run = backend.breakpoint_seconds(_USUAL_BLOCK, [], 0)
    seconds = {"breakpoints": one_run + backend.breakpoint_seconds(_USUAL_BLOCK, [(0, 0, 0)], stops)}
    if program.can_tap:
        seconds["taps"] = 2 * one_run
    return {method: round(each, 1) for method, each in seconds.items()}


def _item(recipe: Recipe, checked: Checked, declaration: str | None, expect: str | None) -> BufferPreview:
    shape: tuple[int, ...] | str | None = checked.shape
    if checked.shape is not None:
        try:
            shape = evaluate_sizes(checked.shape, recipe.params, key="shape", place=checked.place)
        except InputError as error:
            if not isinstance(error.__cause__, NameError):
                raise
    dtype = None if checked.dtype is None else checked.dtype.name
    if checked.member and isinstance(checked.struct, np.dtype):
        member = checked.struct[checked.member]
        dtype = member.base.name + "".join(f"[{size}]" for size in member.shape)
    return BufferPreview(checked.name, checked.read, declaration and excerpt(declaration), dtype, shape, expect)
