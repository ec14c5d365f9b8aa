"""Finds a reading in a capture by the names that a user knows, or says what there is to choose from."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from gpudbg.dtypes import Array, Mask
from gpudbg.errors import InputError, suggest
from gpudbg.geometry import Dim3, launch_order, show

if TYPE_CHECKING:
    from gpudbg.capture.model import Capture, Reading, Visit

Block = int | Sequence[int]
# In quotes, because numpy.ma is slow to import.
Masked: TypeAlias = "np.ma.MaskedArray[Any, Any]"


def _tensors(capture: Capture, stage: str) -> dict[str, Reading]:
    """From the first run that has them, which is the one with nothing watched."""
    own = (run for run in capture.runs if run.purpose in ("output", "stages"))
    return next(filter(None, (run.at_launch if stage == "launch" else run.at_exit for run in own)), {})


def _visits(capture: Capture) -> list[Visit]:
    """Later runs first: a stage is watched again only when the first look missed the bug."""
    return [visit for run in reversed(capture.runs) if run.purpose == "stages" for visit in run.visits]


def stages(capture: Capture) -> dict[str, tuple[str, ...]]:
    watched = {visit.stage: tuple(visit.buffers) for visit in _visits(capture)}
    found = {"launch": tuple(_tensors(capture, "launch")), **watched, "exit": tuple(_tensors(capture, "exit"))}
    return {name: buffers for name, buffers in found.items() if buffers or name in watched}


def _require_stage(capture: Capture, stage: str) -> None:
    if stage not in (known := stages(capture)):
        raise InputError(f"the capture holds nothing from a stage `{stage}`", hint=suggest(stage, known, "stages"))


def visits(capture: Capture, stage: str) -> list[tuple[Dim3, int]]:
    _require_stage(capture, stage)
    found = {(visit.block, visit.iteration) for visit in _visits(capture) if visit.stage == stage}
    return sorted(found, key=lambda visit: (launch_order(visit[0]), visit[1]))


def _reading(
    capture: Capture, stage: str, buffer: str, block: Block | None, iteration: int | None
) -> tuple[Reading, Mask]:
    """With the cells that belong to threads that came."""
    visit = None
    if stage in ("launch", "exit"):
        _require_stage(capture, stage)
        if block is not None or iteration is not None:
            raise InputError(f"`{stage}` has no blocks or iterations", hint="Leave out `block` and `iteration`.")
        readings = _tensors(capture, stage)
    else:
        visit = _visit(capture, stage, block, iteration)
        readings = visit.vars | visit.buffers
    if buffer not in readings:
        raise InputError(f"stage `{stage}` has no buffer `{buffer}`", hint=suggest(buffer, readings, "buffers"))
    found = readings[buffer]
    came = visit.arrived[:, None] if visit and found.space == "thread" else np.True_
    return found, np.broadcast_to(came, found.values.shape)


def _visit(capture: Capture, stage: str, block: Block | None, iteration: int | None) -> Visit:
    found = [visit for visit in _visits(capture) if visit.stage == stage]
    if not found:
        _require_stage(capture, stage)
    blocks = sorted({visit.block for visit in found}, key=launch_order)
    given = [] if block is None else np.ravel(block).tolist()
    wanted = tuple(given + [0] * (3 - len(given))) if given else blocks[0]
    if wanted not in blocks:
        listed = ", ".join(map(show, blocks[:12])) + (", ..." if len(blocks) > 12 else "")
        raise InputError(f"the capture has no block {wanted} at `{stage}`", hint=f"Its blocks are {listed}.")
    by_iteration = {visit.iteration: visit for visit in reversed(found) if visit.block == wanted}
    if iteration is not None and iteration not in by_iteration:
        raise InputError(
            f"the capture has no iteration {iteration} of `{stage}` in block {wanted}",
            hint=f"Its iterations there run from {min(by_iteration)} to {max(by_iteration)}.",
        )
    return by_iteration[min(by_iteration) if iteration is None else iteration]


def _masked(values: Array, came: Mask, shown: Mask | None) -> Masked:
    # NumPy has no default fill value for bfloat16 and its kin.
    fill = np.zeros(1, values.dtype)[0] if values.dtype.kind == "V" else None
    return np.ma.MaskedArray(values, ~(came if shown is None else came & shown), fill_value=fill)


def actual(capture: Capture, stage: str, buffer: str, block: Block | None, iteration: int | None) -> Masked:
    found, came = _reading(capture, stage, buffer, block, iteration)
    return _masked(found.values, came, found.valid)


def expected(capture: Capture, stage: str, buffer: str, block: Block | None, iteration: int | None) -> Masked:
    found, came = _reading(capture, stage, buffer, block, iteration)
    if found.finding is None or found.finding.expected is None:
        raise InputError(f"nothing was expected of `{buffer}` at `{stage}`", hint="Give it an `expect` in the recipe.")
    return _masked(found.finding.expected, came, found.finding.judged)
