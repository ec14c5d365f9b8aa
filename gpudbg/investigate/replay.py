"""`gpudbg replay`: runs a recorded launch alone, and compares what it leaves with what was recorded."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from gpudbg import dtypes
from gpudbg.capture.file import save_capture
from gpudbg.capture.model import Capture
from gpudbg.collect.whole_launch import capture_of, launch_in, open_recording
from gpudbg.errors import InputError
from gpudbg.files import INCLUDE_FOLDER
from gpudbg.investigate.api import require_capture_place
from gpudbg.program.background import in_background
from gpudbg.targets import nvcc
from gpudbg.targets.agent import images
from gpudbg.targets.agent.recorded_targets import HeldMemory
from gpudbg.targets.agent.replayer import Replayer
from gpudbg.targets.agent.triton_source import with_triton_kernel
from gpudbg.targets.base import Build, DeviceAllocation, KernelLaunch, Settings
from gpudbg.verdict import Fault


class ReplayedTensor(msgspec.Struct, frozen=True):
    name: str
    differing: int
    """The values whose bits are not the recorded launch's."""
    non_finite: int
    """The NaN and infinite values that this launch wrote."""
    non_finite_recorded: int


class ReplayReport(msgspec.Struct, frozen=True):
    """These fields are the `--json` output, so they can be added to but not changed."""

    kernel: str
    device: str
    rebuilt: bool
    differing_bytes: int | None
    """In all recorded memory. None after a fault."""
    tensors: tuple[ReplayedTensor, ...] = ()
    """Those that either launch changed."""
    fault: Fault | None = None
    remarks: tuple[str, ...] = ()

    @property
    def exit_code(self) -> int:
        """A rebuilt kernel is meant to differ, and fails only by a fault or a new NaN or infinity."""
        has_failed = any(each.non_finite for each in self.tensors) if self.rebuilt else self.differing_bytes != 0
        return int(has_failed or self.fault is not None)


def replay(
    path: Path, settings: Settings, source: Path | None = None, flags: Sequence[str] = (), output: Path | None = None
) -> ReplayReport:
    """Runs the recording's own code, or that of `source`. `output` gets the recording of this launch.

    >>> replay(Path("nan.gpudbg"), Settings()).differing_bytes
    0
    """
    if output:
        require_capture_place(output)
    if source and (not source.is_file() or source.suffix not in (".cu", ".py", ".ptx", ".cubin")):
        hint = "Give the .cu file that instantiates the kernel, Triton's .py file, or a .ptx or .cubin."
        raise InputError(f"{source} is no source to rebuild the kernel from", hint=hint)
    recorded = open_recording(path)
    launch, after = launch_in(recorded)
    settings.progress.doing("compiling" if source else "replaying")
    rebuilding = in_background(lambda: _with_code_of(source, flags, launch) if source else launch)
    with contextlib.closing(Replayer(launch, settings)) as replayer:
        launch = replace(rebuilding.result(), device=replayer.device)
        replayer.load([launch.binary] if launch.binary else [], launch.symbol)
        replayer.restore()
        remarks = tuple(_remarks(launch, replayer, recorded))
        if fault := replayer.run():
            return ReplayReport(launch.kernel, launch.device, bool(source), None, fault=fault, remarks=remarks)
        kept = tuple(each for each in launch.memory if each.variable not in replayer.lost_variables)
        run = recorded.runs[0]
        assert run.recording and run.recording.whole
        types = {at.address: run.at_launch[name].values.dtype for name, at in run.recording.tensors.items()}
        again = capture_of(replace(launch, memory=kept), replayer, run.recording.whole.caller, types)
    if output:
        save_capture(again, output)
    differing = _differing_bytes(kept, after, launch_in(again)[1])
    tensors = tuple(_tensors(recorded, again))
    return ReplayReport(launch.kernel, launch.device, bool(source), differing, tensors, remarks=remarks)


def _with_code_of(source: Path, flags: Sequence[str], launch: KernelLaunch) -> KernelLaunch:
    architecture = images.architecture_of(launch.code or "", launch.binary)
    if source.suffix == ".py":
        return with_triton_kernel(source, flags, launch, architecture)
    if source.suffix == ".cu":
        flags = (*images.extension_flags(source), *flags, f"-I{INCLUDE_FOLDER}")
        built = images.compile_cubin(Build((source.resolve(),), flags, Path.cwd(), debug=False), architecture)
        binary, code = built.read_bytes(), next(iter(nvcc.kept_ptx(built)), "")
    else:
        binary = source.read_bytes()
        code = binary.decode(errors="replace") if source.suffix == ".ptx" else ""
    return replace(launch, binary=binary, code=code, symbol=images.symbols_in(binary, [launch.symbol or ""])[0])


def _remarks(launch: KernelLaunch, replayer: Replayer, recorded: Capture) -> Iterator[str]:
    if size := sum(each.size for each in launch.memory if each.contents is None):
        yield f"The recording leaves out {size / 2**20:,.1f} MiB that the kernel can reach."
    for symbol in replayer.lost_variables:
        yield f"The code has no variable `{symbol}` of the recorded size, so its contents were not restored."
    if replayer.device != recorded.runs[0].device:
        yield f"It was recorded on another GPU: {recorded.runs[0].device}."


def _differing_bytes(
    before: Sequence[DeviceAllocation], one: Sequence[DeviceAllocation], other: Sequence[DeviceAllocation]
) -> int:
    ends, count = (HeldMemory([*before, *one]), HeldMemory([*before, *other])), 0
    for each in before:
        contents = np.zeros((2, each.size if each.contents is not None else 0), np.uint8)
        for end, buffer in zip(ends, contents, strict=True):
            end.read_into(each.address, buffer)
        count += int(np.count_nonzero(contents[0] != contents[1]))
    return count


def _tensors(recorded: Capture, again: Capture) -> Iterator[ReplayedTensor]:
    first, second = recorded.runs[0], again.runs[0]
    for name in (name for name in first.at_exit if name in second.at_exit):
        before = dtypes.bits(first.at_launch[name].values)
        ends = (second.at_exit[name].values, first.at_exit[name].values)
        written = [values[dtypes.bits(values) != before] for values in ends]
        if any(each.size for each in written):
            differing = int(np.count_nonzero(dtypes.bits(ends[0]) != dtypes.bits(ends[1])))
            counts = (int(np.count_nonzero(~np.isfinite(dtypes.widen(each)))) for each in written)
            yield ReplayedTensor(name, differing, *counts)
