"""Judges a capture again by a recipe, with no run."""

from __future__ import annotations

import contextlib
import tomllib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from gpudbg import dtypes
from gpudbg.capture.model import Capture
from gpudbg.errors import InputError
from gpudbg.investigate.options import DEFAULT_TIMEOUT, Options
from gpudbg.investigate.tracing import trace_capture
from gpudbg.judge import provenance
from gpudbg.judge.runs import Judge, preflight
from gpudbg.judge.unlisted import with_unlisted_tensors
from gpudbg.judge.verdicts.conclusion import conclude
from gpudbg.program.structs import with_struct_members
from gpudbg.recipe.schema import Buffer, Checked, Recipe, Stage, Tensor
from gpudbg.reference import syntax
from gpudbg.source import anchors
from gpudbg.source.tree import SourceTree
from gpudbg.verdict import Verdict

_WHAT_IS_READ = ("read", "dtype", "shape", "space", "arg", "strides")
_CELLS_COMPARED = 4096
_WHERE = ("before", "after", "line", "file", "occurrence")

_Spot = tuple[str | None, str]
"""A stage and a buffer, or None and a tensor."""


def rejudge(
    capture: Capture, recipe: Recipe, against: Capture | None = None, options: Options | None = None
) -> Verdict:
    """Judges every run again. It traces as `options` say, and with none unless the output is wrong just as before."""
    if recipe.kernel != capture.kernel:
        raise InputError(
            f"the capture is of `{capture.kernel}`, and the recipe of `{recipe.kernel}`",
            place=recipe.path.name,
            hint="Use a recipe for the same kernel.",
        )
    recipe = with_unlisted_tensors(recipe, capture.stages.get("launch", ()))
    preflight(recipe)
    old, new = _keys(capture.recipe_text), _keys(recipe.text)
    old_reads, new_reads = _reads(old), _reads(new)
    changed = [spot for spot, keys in new_reads.items() if old_reads.get(spot, keys) != keys]
    doubts = [f"The recipe reads {_named(spot)} in another way than the capture did" for spot in changed]
    doubts += [f"The recipe's `{key}` is not what was captured" for key in _other_choices(capture, recipe, old, new)]
    capture.doubts += [text for doubt in doubts if (text := f"{doubt}, so run it again.") not in capture.doubts]
    recipe = _without_expectations(recipe, changed) if changed else recipe
    if any("." in name for names in capture.stages.values() for name in names):
        tree = SourceTree(recipe.program.sources, recipe.program.flags_for(capture.backend), recipe.program.cwd)
        recipe = with_struct_members(recipe, tree, anchors.resolve(tree, recipe))
    judge, was_wrong = Judge(recipe, against), wrong_output(capture)
    for run in capture.runs:
        judge.judge_run(capture, run)
    provenance.judge_copies(recipe, capture)
    if options and not options.traces:
        capture.trace = None
    elif (
        capture.runs
        and capture.runs[0].recording
        and (options or (capture.trace and (not was_wrong or wrong_output(capture) != was_wrong)))
    ):
        untraced = conclude(replace(capture, trace=None))
        capture.trace, _ = trace_capture(capture, untraced, judge, options.timeout if options else DEFAULT_TIMEOUT)
    capture.verdict = conclude(capture)
    return capture.verdict


@np.errstate(all="ignore")
def wrong_output(capture: Capture) -> dict[str, tuple[bytes, bytes]]:
    """Gives what a trace's blame rests on: each output's wrong cells, and roughly what the first of them should be."""
    found = {}
    for name, reading in capture.runs[0].at_exit.items() if capture.runs else ():
        if (finding := reading.finding) and finding.wrong is not None:
            cells = np.flatnonzero(finding.wrong)[:_CELLS_COMPARED]
            wanted = np.zeros(0) if finding.expected is None else dtypes.widen(finding.expected.flat[cells])
            # In 32 bits, so that another machine's order of summing makes no difference.
            found[name] = np.packbits(finding.wrong).tobytes(), wanted.astype(np.complex64).tobytes()
    return found


def _keys(text: str) -> dict[str, Any]:
    """Parses a recipe's text as TOML, and evaluates nothing in it."""
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError):
        return {}


def _reads(top: dict[str, Any]) -> dict[_Spot, list[Any]]:
    """Gives the keys that decide what a run collects."""
    found: dict[_Spot, list[Any]] = {}
    with contextlib.suppress(AttributeError, KeyError, TypeError):
        found |= {(None, name): [*map(keys.get, _WHAT_IS_READ)] for name, keys in top.get("tensors", {}).items()}
        for stage in top.get("stage", []):
            for name, keys in stage.get("buffers", {}).items():
                found[stage["name"], name] = [*map(stage.get, _WHERE), *map(keys.get, _WHAT_IS_READ)]
    return found


def _named(spot: _Spot) -> str:
    stage, name = spot
    return f"`{name}` at `{stage}`" if stage else f"`{name}`"


def _other_choices(capture: Capture, recipe: Recipe, old: dict[str, Any], new: dict[str, Any]) -> Iterator[str]:
    """Keys that were edited to ask for another run. An option may have asked for the same when it was captured."""
    watched = [run for run in capture.runs if run.purpose == "stages"]
    iteration = recipe.iteration
    is_met = {
        "launch": any(run.launch and run.launch.number == recipe.launch for run in capture.runs),
        "block": set(recipe.blocks) <= {block for run in watched for block in run.blocks},
        "iteration": iteration is None or any(visit.iteration == iteration for run in watched for visit in run.visits),
        "inputs": False,
    }
    yield from (key for key, met in is_met.items() if old and not met and old.get(key) != new.get(key))
    before, after = (keys.get("params") for keys in (old, new))
    if isinstance(before, dict) and isinstance(after, dict):
        used = capture.params
        yield from (name for name in used if after.get(name, used[name]) not in (used[name], before.get(name)))


def _without_expectations(recipe: Recipe, changed: list[_Spot]) -> Recipe:
    """Drops what is expected of anything read in another way, or computed from it, since it would look wrong."""
    tensors = {name for stage, name in changed if stage is None}

    def rests_on_one(stage: str | None, spec: Checked, *texts: str | None) -> bool:
        return (stage, spec.name) in changed or any(syntax.names(text) & tensors for text in texts if text)

    def tensor(one: Tensor) -> Tensor:
        return replace(one, expect=None, at_launch=None) if rests_on_one(None, one, one.expect, one.at_launch) else one

    def buffer(stage: Stage, one: Buffer) -> Buffer:
        return replace(one, expect=None, source=None) if rests_on_one(stage.name, one, one.expect, one.source) else one

    stages = (replace(stage, buffers=tuple(buffer(stage, one) for one in stage.buffers)) for stage in recipe.stages)
    return replace(recipe, tensors=tuple(map(tensor, recipe.tensors)), stages=tuple(stages))
