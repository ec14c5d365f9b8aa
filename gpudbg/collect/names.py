"""The names that a shape, a stride or a launch condition may use."""

from __future__ import annotations

from typing import Any, NamedTuple

from gpudbg.capture.model import Launch
from gpudbg.recipe.schema import Recipe


class _Dim(NamedTuple):
    x: int
    y: int
    z: int


def launch_names(recipe: Recipe, launch: Launch) -> dict[str, Any]:
    return {"gridDim": _Dim(*launch.grid), "blockDim": _Dim(*launch.block), **recipe.params, **launch.scalars}
