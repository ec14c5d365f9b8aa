"""`gpudbg.check`: a recipe or a capture in, a verdict out."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import wait
from pathlib import Path

from gpudbg.capture.file import is_capture, open_capture, save_capture
from gpudbg.capture.model import Capture
from gpudbg.collect.whole_launch import is_recording
from gpudbg.errors import InputError, ToolError
from gpudbg.files import require_writable
from gpudbg.instrument.base import Probes
from gpudbg.investigate.investigation import Investigation, load_program
from gpudbg.investigate.options import DEFAULT_TIMEOUT, Options, parse_block
from gpudbg.investigate.search import choose_method
from gpudbg.judge.verdicts.conclusion import conclude
from gpudbg.progress import Progress
from gpudbg.recipe.load import load_recipe
from gpudbg.recipe.schema import Inputs, Param
from gpudbg.verdict import Verdict

PathLike = str | os.PathLike[str]


def check(
    recipe: PathLike,
    *,
    backend: str = "auto",
    method: str = "auto",
    params: Mapping[str, Param] | None = None,
    block: str | int | Sequence[int] | None = None,
    iteration: int | None = None,
    launch: int | str | None = None,
    inputs: Inputs | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    repeat: int = 1,
    against: PathLike | None = None,
    capture: PathLike | None = None,
    judge_by: PathLike | None = None,
    debugger: Sequence[str] | None = None,
    trace: bool | None = None,
) -> Verdict:
    """Runs a recipe, or opens a capture, as `gpudbg check` does. Raises InputError and ToolError.

    >>> verdict = gpudbg.check("gemm.toml", params={"K": 128})
    >>> verdict.verdict, verdict.first_bad.stage
    ('corrupt', 'tile')
    """
    blocks = () if block is None else (parse_block(block),)
    good, keep, judge = (None if path is None else Path(path) for path in (against, capture, judge_by))
    options = Options(
        backend,
        method,
        blocks,
        iteration,
        launch,
        inputs,
        timeout,
        repeat,
        good,
        tuple(debugger or ()) or None,
        trace=trace,
    )
    return verdict_of(examine(Path(recipe), options, params or {}, Progress(), keep=keep, judge_by=judge))


def examine(
    path: Path,
    options: Options,
    params: Mapping[str, Param],
    progress: Progress,
    *,
    keep: Path | None = None,
    judge_by: Path | None = None,
) -> Capture:
    """Runs a recipe or opens a capture, and gives the judged capture. It is saved to `keep` even if the run fails."""
    if keep is not None:
        require_capture_place(keep)
    if not path.is_file() or not is_capture(path):
        if judge_by is not None:
            raise InputError(f"--recipe is for a capture, and {path} is none", hint="Leave --recipe out.")
        program = load_program(load_recipe(path, params), options)
        return _investigate(Investigation(program, options, progress), progress, keep)
    capture = _reopen(path, options, params, judge_by)
    if keep is not None:
        save_capture(capture, keep)
    return capture


def verdict_of(capture: Capture) -> Verdict:
    return capture.verdict or conclude(capture)


def prebuild(
    recipe: PathLike, *, backend: str = "auto", method: str = "auto", params: Mapping[str, Param] | None = None
) -> None:
    """Fills the cache with what `check` will need, and runs nothing."""
    options = Options(backend, method)
    program = load_program(load_recipe(Path(recipe), params or {}), options)
    stages = program.recipe.stages
    probes = Probes(choose_method(program, options) if stages else "none", stages)
    builds = [program.start_build(Probes()), program.start_build(probes)]
    if options.traces:
        wait([program.ptx])  # A check goes on without it, so its failure is not raised here.
    for building in builds:
        building.result()


def require_capture_place(path: Path) -> None:
    require_writable(path)
    if path.is_file() and path.stat().st_size and path.suffix != ".gpudbg" and not is_capture(path):
        raise InputError(f"{path} exists and is not a capture", hint="Choose another name, such as run.gpudbg.")


def _investigate(investigation: Investigation, progress: Progress, keep: Path | None) -> Capture:
    try:
        investigation.run()
    except (ToolError, KeyboardInterrupt):
        capture = investigation.capture
        # A finished capture is worth more than a broken one, so that goes beside it.
        if keep is not None and any(run.at_launch for run in capture.runs):
            partial = keep.with_suffix(".partial.gpudbg") if keep.is_file() else keep
            save_capture(capture, partial)
            progress.remark(f"What was captured so far is in {partial}.")
        raise
    if keep is not None:
        progress.doing(f"writing {keep}")
        save_capture(investigation.capture, keep)
    return investigation.capture


def _reopen(path: Path, options: Options, params: Mapping[str, Param], judge_by: Path | None) -> Capture:
    # These bring in all of blame, which a run with --no-trace need not wait for.
    from gpudbg.investigate.recorded_trace import trace_recording
    from gpudbg.investigate.rejudge import rejudge

    chosen = {"--set": params, "--block": options.blocks, "--inputs": options.inputs}
    chosen_too = {"--iteration": options.iteration, "--launch": options.launch}
    if names := [*(n for n, v in chosen.items() if v), *(n for n, v in chosen_too.items() if v is not None)]:
        raise InputError(f"{names[0]} needs a new run, and {path} is a capture", hint="Check the recipe instead.")
    capture = open_capture(path)
    if is_recording(capture):
        if judge_by is not None:
            hint = f'Give the recipe `recording = "{path}"` under [program], and check the recipe.'
            raise InputError(f"{path} is a recording, whose tensors have no shapes to judge", hint=hint)
        if options.traces:
            trace_recording(capture, options.timeout)
    if judge_by is None and options.against is not None:
        raise InputError("--against on a capture needs its recipe too", hint="Add --recipe FILE.")
    if judge_by is not None:
        known = load_recipe(judge_by).params
        recipe = load_recipe(judge_by, {name: value for name, value in capture.params.items() if name in known})
        rejudge(capture, recipe, open_capture(options.against) if options.against else None, options)
    return capture
