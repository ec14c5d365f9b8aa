"""Follows a program's calls into the CUDA driver. Each stop costs about 35 ms, so there are as few as can be."""

from __future__ import annotations

import contextlib
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gpudbg.mi.records import console
from gpudbg.targets import python
from gpudbg.targets.base import Command, Ended, Settings
from gpudbg.targets.calls import CallStop, FollowedCall, RefusedAccess
from gpudbg.targets.cuda.faults import LATE_EXCEPTION, fault_at, parse_failure
from gpudbg.targets.cuda.signatures import SIGNATURES
from gpudbg.targets.cuda.target import PASS_LAUNCHES, STOP_AT_LAUNCHES, CudaTarget
from gpudbg.targets.elf import ElfSymbol
from gpudbg.targets.following import ARGUMENTS, GUARD, UNNAMED, GdbFollower
from gpudbg.targets.gdb_program import GdbStop, readable_mapping
from gpudbg.verdict import Fault

_SETUP = (
    # Otherwise some eighty breakpoints are taken out and put back at every stop.
    "set breakpoint always-inserted on",
    r"catch load libcuda\.so",
    f"handle {python.SIGNAL} nostop noprint pass",
)
GUARDED = ("cuMemAlloc_v2", "cuMemAllocManaged")
_STREAM_IN_CONFIG = 32
"""The offset in a CUlaunchConfig."""
_DRIVER = re.compile(r"libcuda\.so|libcudart")
_LIBRARY = re.compile(r"libtorch_|libc10|libcu(?:blas|dnn|fft|rand|sparse|solver|tensor)|libnccl|libtensorflow|jax|xla")
_FRAMEWORK_KERNEL = re.compile(r"cupyx?_")


def is_frameworks_own(libraries: Sequence[str], kernel: str = "") -> bool:
    """Says whether a launch is a framework's, by the files of its host stack, innermost first, or by its name."""
    caller = next((name for name in libraries if not _DRIVER.search(name)), "")
    return bool(_LIBRARY.search(Path(caller).name) or _FRAMEWORK_KERNEL.match(kernel))


def is_host_memory(pid: int | None, address: int) -> bool:
    """Leaves out managed memory, which the host can read too: it is mapped from the driver's own device."""
    mapping = readable_mapping(pid, address)
    return mapping is not None and "/dev/nvidia" not in mapping


class CudaFollower(GdbFollower, CudaTarget):
    def __init__(self, debugger: Sequence[str], command: Command, settings: Settings) -> None:
        with contextlib.ExitStack() as stack:
            self._stacks = python.Stacks(Path(stack.enter_context(tempfile.TemporaryDirectory())) / "stacks")
            super().__init__(
                debugger, self._stacks.applied_to(command) if python.is_python(command) else command, settings
            )
            stack.callback(super().close)
            self.debugger.send([PASS_LAUNCHES, *map(console, _SETUP)])
            self._closing = stack.pop_all()
        self.begin_following()
        self.pools_memory = self.is_python
        # Python's own start takes seconds, and the framework's launches count too.
        self.affordable_launches = 64 if self.is_python else 3
        self._has_driver = False
        self._handle = 0
        self._frameworks_own: set[int] = set()
        self._just_ended: FollowedCall | None = None
        self._unplaced: FollowedCall | None = None

    def close(self) -> None:
        self._closing.close()

    def run_to_next_stop(self) -> GdbStop | Ended | Fault:
        launch, self._just_ended = self._just_ended, None
        stopped = self._continue()
        if self._unplaced and (place := self._stacks.place()):
            self._unplaced.file, self._unplaced.line = str(self._cwd / place[0]), place[1]
        self._unplaced = None
        # A warp can end before its bad store fails. cuda-gdb then tells of nothing, and kills the program.
        if (isinstance(stopped, GdbStop) and not stopped.fields) or (
            launch and isinstance(stopped, Ended) and "SIGKILL" in stopped.how
        ):
            return Fault("exception", LATE_EXCEPTION, *((launch.file, launch.line) if launch else ()))
        return stopped

    def prepare(self, call: FollowedCall, function: str, frames: list[dict[str, Any]]) -> bool:
        if function in GUARDED and not self.is_python and 0 < call.size < 1 << 48:
            call.guard = 0 if self.evaluate(f"{ARGUMENTS[1]} = {call.size + GUARD}").error else GUARD
        if call.kind != "launch":
            return self.is_python and call.kind in ("copy", "memset")
        has_config = function.startswith("cuLaunchKernelEx")
        if has_config:
            call.stream = self.number(f"*(unsigned long*)({ARGUMENTS[0]}+{_STREAM_IN_CONFIG})") or 0
        self._handle = self.number(ARGUMENTS[has_config]) or 0
        if (
            is_frameworks_own([frame.get("from", "program") for frame in frames])
            or self._handle in self._frameworks_own
        ):
            return False
        self.debugger.ask(STOP_AT_LAUNCHES)
        return True

    def conclude(self, call: FollowedCall, code: int) -> None:
        if code and not call.error:
            call.error = f"{UNNAMED} {code}"
        if call.kind == "launch":
            self.debugger.ask(PASS_LAUNCHES)
            self._just_ended = call
        # Here, unlike at the call's start, no breakpoint stands that the handler would come back to.
        if self._stacks.is_ready and not self.debugger.attempt(console(f"queue-signal {python.SIGNAL}")).error:
            self._unplaced = call

    def handle_stop(self, stopped: GdbStop) -> CallStop | Fault | None:
        if stopped.fields.get("reason") == "solib-event":
            self._has_driver = True
            self.break_on(SIGNATURES)
            return None
        if stopped.signal == "CUDA API ERROR":
            self.saw_api_error = True
            failure = parse_failure(str(stopped.fields.get("signal-meaning", "")))
            return failure and self.failed(stopped, failure.call, failure.error, is_launch="Launch" in failure.call)
        if fault := fault_at(self, stopped, "the program had not ended"):
            return fault
        if (focus := stopped.fields.get("CudaFocus")) and (call := self.launching()):
            self.debugger.ask(PASS_LAUNCHES)
            self._frame = stopped.fields["frame"]
            if self.is_python and _FRAMEWORK_KERNEL.match(self._frame["func"]):
                self._frameworks_own.add(self._handle)
                return None
            call.entry = self.enter(focus, self._frame)
            return CallStop("entered", call)
        return None

    def kernel_file(self) -> str | None:
        file: str | None = self._frame.get("fullname")
        return file

    def stray(self, fault: Fault) -> RefusedAccess | None:
        return None

    def variable_at(self, address: int) -> ElfSymbol | None:
        symbols = self._entry.module.symbols if self._entry.module else []
        return next(
            (symbol for symbol in symbols if symbol.address and 0 <= address - symbol.address < symbol.size), None
        )

    def is_host_memory(self, address: int) -> bool:
        return is_host_memory(self.pid, address)

    def has_loaded_driver(self) -> bool:
        return self._has_driver

    def caller_frames(self, frames: list[dict[str, Any]]) -> list[dict[str, Any]]:
        return [] if self.is_python else super().caller_frames(frames)
