"""Makes a capture of one Triton launch, and has it traced as `gpudbg check` would."""

from __future__ import annotations

import inspect
import linecache
import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
from msgspec import structs

from gpudbg.arrayfiles.frameworks import to_numpy
from gpudbg.capture.model import Capture, Finding, Launch, MemoryRange, Place, Reading, Recording, Run, TensorAddress
from gpudbg.errors import GpudbgError
from gpudbg.explaining.calls import gradient_of
from gpudbg.explaining.roles import TensorRole, changed_cells
from gpudbg.explaining.source_edits.api import Mended
from gpudbg.explaining.triton_launches.launch import TritonLaunch
from gpudbg.investigate.selection import corner_blocks
from gpudbg.investigate.tracing import SECONDS_WHEN_RIGHT, trace_capture
from gpudbg.judge.blame.leads import first_lines
from gpudbg.judge.comparison.tolerance import Tolerance
from gpudbg.judge.runs import Judge
from gpudbg.judge.sequence import status_of
from gpudbg.judge.trace.memory import dispatch_of, tensor_cells
from gpudbg.judge.verdicts.conclusion import conclude
from gpudbg.recipe.schema import ProgramTable, Recipe, Tensor
from gpudbg.reference.protocol import Reference
from gpudbg.sim.executor import Limits, simulate
from gpudbg.sim.front_ends import source_files
from gpudbg.sim.operations import Atomic
from gpudbg.targets.gdb_program import is_users_file

_COMPILERS = ("triton", "torch", "cupy", "numba", "numba_cuda")


def capture_of(launch: TritonLaunch, roles: Mapping[str, TensorRole], findings: Mapping[str, Finding]) -> Capture:
    """`findings` are those of the outputs, by the names that they have in `roles`."""
    run = Run("output", "none", optimised=True, device=launch.device)
    run.launch = Launch(launch.kernel, launch.number, launch.grid, launch.block, launch.warp_size, launch.scalars)
    addresses = {}
    for name, role in roles.items():
        copy = launch.storages[role.view.storage]
        tensor = role.view.read(copy.before)
        before = to_numpy(tensor.contiguous())
        after = to_numpy(role.view.read(copy.after).contiguous()) if copy.is_changed else before
        run.at_launch[name] = Reading(before, "global", finding=Finding("seen"))
        run.at_exit[name] = Reading(after, "global", finding=findings.get(name) or Finding("seen"))
        strides = None if tensor.is_contiguous() else role.view.strides
        addresses[name] = TensorAddress(launch.address_of(role.view), strides)
    filled = {
        role.view.storage: run.at_launch[name].values.nbytes
        for name, role in roles.items()
        if not addresses[name].strides
    }
    memory = [
        MemoryRange(copy.address, to_numpy(copy.before))
        for storage, copy in launch.storages.items()
        if filled.get(storage) != len(copy.before)
    ]
    memory += [MemoryRange(launch.scratch.start, np.zeros(len(launch.scratch), np.uint8))] if launch.scratch else []
    memory += launch.other_memory
    arguments, sources = [np.frombuffer(raw, np.uint8) for raw in launch.arguments], user_sources(launch)
    run.recording = Recording(
        launch.ptx, launch.symbol or launch.kernel, arguments, addresses, memory, launch.shared, launch.cluster, sources
    )
    run.recording.parameters = launch.parameters
    run.recording.indirect = _indirect_inputs(launch, roles)
    return Capture(
        launch.kernel,
        "sim" if launch.is_simulated else "cuda",
        on_gpu=not launch.is_simulated,
        places=_places(launch, sources),
        sources=sources,
        runs=[run],
    )


def trace(
    capture: Capture,
    reference_of: Callable[[str], Reference | None],
    tolerance: Tolerance,
    seconds: float,
    mended: Mended,
) -> None:
    """Gives the capture its trace and its verdict. A rerun in float64 may change its findings."""
    judge = _FunctionJudge(capture, reference_of, tolerance)
    judge.known_blame = mended.blame
    judge.recipe = replace(judge.recipe, blocks=mended.writers)
    capture.trace, kept = trace_capture(capture, conclude(capture), judge, seconds)
    # The edits hold even where the simulator cannot run the kernel.
    traced = capture.trace.blame
    lines = mended.blame or (*mended.helped[:1], *traced[:2], *mended.helped[1:], *traced[2:])
    capture.trace.blame = first_lines(lines)
    capture.trace.depends_on = [] if lines else capture.trace.depends_on
    if mended.failure:
        reason = f"{capture.trace.summary.reason} Not every edit of the source was tried: {mended.failure}"
        capture.trace.summary = structs.replace(capture.trace.summary, reason=reason)
    run = capture.runs[0]
    assert run.recording
    run.recording = replace(run.recording, memory=kept)
    capture.verdict = conclude(capture)


def may_read(run: Run, name: str) -> bool:
    """Says no if the grid's first and last blocks write wrong cells of an output, and read nothing of it."""
    assert run.launch
    tensor, finding = tensor_cells(run)[name], run.at_exit[name].finding
    assert finding and finding.wrong is not None
    try:
        trace = simulate(dispatch_of(run), corner_blocks(run.launch.grid)[:2], Limits(SECONDS_WHEN_RIGHT))
    except GpudbgError:
        return True
    if trace.ending.kind != "finished" or not (tensor.written(trace) & finding.wrong).any():
        return True
    start = trace.memory.location(tensor.address)
    updates = (access for step, access in trace.writes.items() if isinstance(trace.operation(step), Atomic))
    accesses = (*trace.reads.values(), *updates)
    return any(((start <= each.locations) & (each.locations < start + tensor.size)).any() for each in accesses)


def user_sources(launch: TritonLaunch) -> dict[str, str]:
    """Reads the files that the kernel's code comes from, a framework's aside. A notebook's cells are among them."""
    files = (file for file in source_files(launch.ptx) if not is_a_compilers(file))
    if launch.symbol:
        files = (file for file in files if is_users_file(file))
    return {os.path.normpath(file): text for file in files if (text := "".join(linecache.getlines(file)))}


def is_a_compilers(file: str) -> bool:
    """Triton's cache is shared between environments, so its code may name the files of another installation."""
    homes = [Path(module.__file__ or "").parent for name in _COMPILERS if (module := sys.modules.get(name))]
    return any(map(Path(file).is_relative_to, homes)) or any(f"-packages/{name}/" in file for name in _COMPILERS)


def _indirect_inputs(launch: TritonLaunch, roles: Mapping[str, TensorRole]) -> list[str]:
    """Any argument may lie behind a tensor that the kernel only reads. A backward pass reads its gradient itself."""
    others = (role.view for role in roles.values() if not role.input and not role.output)
    if not any(view.dtype.is_floating_point and changed_cells(launch, view) is None for view in others):
        return []
    return [name for name, role in roles.items() if role.input and not role.input.endswith(gradient_of(""))]


def _places(launch: TritonLaunch, sources: Mapping[str, str]) -> dict[str, Place]:
    file, first = os.path.normpath(launch.definition.file), launch.definition.line
    if file not in sources:
        return {}
    length = len(inspect.getblock(sources[file].splitlines(keepends=True)[first - 1 :]))
    return {"launch": Place(file, first), "exit": Place(file, first + length - 1)}


class _FunctionJudge(Judge):
    """Gives the tracer a function's outputs in place of a recipe's `expect`s."""

    def __init__(self, capture: Capture, reference_of: Callable[[str], Reference | None], tolerance: Tolerance) -> None:
        given = {"exact": tolerance.exact, "atol": tolerance.atol, "rtol": tolerance.rtol}
        # A function gets its scalars unrounded, so the rerun in float64 is no finer than the bound that these failed.
        in_doubt = {
            name for name, reading in capture.runs[0].at_exit.items() if status_of(reading) in ("wrong", "rounding")
        }
        tensors = tuple(
            Tensor(name=name, place="", read=name, expect="reference" if name in in_doubt else None, **given)  # type: ignore[arg-type]
            for name in capture.runs[0].at_exit
        )
        program = ProgramTable(place="", cwd=Path())
        super().__init__(Recipe(path=Path(), text="", kernel=capture.kernel, program=program, tensors=tensors))
        self._reference_of = reference_of

    def reference(self, run: Run, name: str) -> Reference | None:
        return self._reference_of(name)
