"""Judges a capture again by a recipe, with no run."""

from __future__ import annotations

import tomllib
from typing import Any

from gpudbg.capture.model import Capture
from gpudbg.errors import InputError
from gpudbg.judge import provenance
from gpudbg.judge.runs import judge_run, preflight
from gpudbg.judge.verdicts.conclusion import conclude
from gpudbg.recipe.schema import Recipe
from gpudbg.verdict import Verdict

_WHAT_IS_READ = ("read", "dtype", "shape", "space", "arg", "strides")
_WHERE = ("before", "after", "line", "file", "occurrence")


def rejudge(capture: Capture, recipe: Recipe, against: Capture | None = None) -> Verdict:
    if recipe.kernel != capture.kernel:
        raise InputError(
            f"the capture is of `{capture.kernel}`, and the recipe of `{recipe.kernel}`",
            place=recipe.path.name,
            hint="Use a recipe for the same kernel.",
        )
    preflight(recipe)
    for run in capture.runs:
        judge_run(recipe, capture, run, against)
    provenance.trace(recipe, capture)
    old, new = _reads(capture.recipe_text), _reads(recipe.text)
    for name in new:
        doubt = f"The recipe reads {name} in another way than the capture did, so run it again."
        if old.get(name, new[name]) != new[name] and doubt not in capture.doubts:
            capture.doubts.append(doubt)
    capture.verdict = conclude(capture)
    return capture.verdict


def _reads(text: str) -> dict[str, list[Any]]:
    """The keys that decide what a run collects. The capture's text is parsed as TOML and nothing more."""
    try:
        top = tomllib.loads(text)
        found = {f"`{name}`": [keys.get(key) for key in _WHAT_IS_READ] for name, keys in top.get("tensors", {}).items()}
        for stage in top.get("stage", []):
            for name, keys in stage.get("buffers", {}).items():
                found[f"`{name}` at `{stage['name']}`"] = [*map(stage.get, _WHERE), *map(keys.get, _WHAT_IS_READ)]
    except (tomllib.TOMLDecodeError, AttributeError, KeyError, TypeError, RecursionError):
        return {}
    return found
