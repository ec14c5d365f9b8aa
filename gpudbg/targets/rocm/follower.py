"""Follows a program's calls into HIP's runtime, and stops at the first wave of each launch."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gpudbg.mi.records import console, quote
from gpudbg.targets import python
from gpudbg.targets.base import Command, Ended, Settings
from gpudbg.targets.calls import CallStop, FollowedCall, RefusedAccess
from gpudbg.targets.elf import ElfSymbol
from gpudbg.targets.following import ARGUMENTS, GUARD, GdbFollower, plain_call_name
from gpudbg.targets.gdb_program import GdbStop, readable_mapping
from gpudbg.targets.rocm import faults
from gpudbg.targets.rocm.launches import kernel_named_by
from gpudbg.targets.rocm.signatures import ERRORS, KERNEL_ARGUMENT, SIGNATURES, WITH_CONFIG
from gpudbg.targets.rocm.target import RocmTarget
from gpudbg.targets.rocm.threads import ThreadStop
from gpudbg.targets.symbols import plain_name
from gpudbg.verdict import Fault

_GUARDED = ("hipMalloc", "hipMallocManaged")
_STREAM_IN_CONFIG = 32
"""The offset in a hipLaunchConfig_t, and in a HIP_LAUNCH_CONFIG."""
_LIBRARY = re.compile(r"libtorch_|libc10|libroc|libhip(?:blas|fft|rand|sparse|solver)|libMIOpen|librccl|jax|xla")
_DEVICE_FILES = re.compile(r"/dev/(?:dri|kfd)")


class RocmFollower(GdbFollower, RocmTarget):
    """While one host thread is in a launch call, the others wait at their next call. So a wave is that launch's."""

    affordable_launches = 3
    LAUNCH_CALLS = ()

    def __init__(self, debugger: Sequence[str], command: Command, settings: Settings) -> None:
        super().__init__(debugger, command, settings)
        self.debugger.attempt(console("catch load libamdhip64"))
        self.begin_following()
        self.pools_memory = python.is_python(command)
        self._has_runtime = False
        self._event = ThreadStop("", None, {})
        self._postponed: list[ThreadStop] = []
        self._gate: str | None = None
        """The breakpoint at the start of `_kernel`, which is being launched."""
        self._kernel = ""
        self._kernel_file: str | None = None

    def run_to_next_stop(self) -> GdbStop | Ended | Fault:
        if not self._started and (ended := self.resume_without_waiting("-exec-run")):
            return ended
        if self._current:
            self._open_gate()  # Until now it has held back every wave, so that the buffers could be read.
        threads = self._threads
        threads.release()
        while not (silence := self._await_event("the program had not ended")):
            event = threads.waiting.popleft()
            if "hiperr-name" not in event.fields and (trouble := self._fault_or_end(event)):
                return trouble
            if event.wave is None and self._launches.caller not in (None, event.thread):
                self._postponed.append(event)
                continue
            self._event = event
            threads.held.append(event.thread)
            self.debugger.send([f"-thread-select {event.thread}"])
            return event.stop
        return silence if isinstance(silence, Fault) else Ended("was interrupted", "")

    def prepare(self, call: FollowedCall, function: str, frames: list[dict[str, Any]]) -> bool:
        """Every call is awaited, since an older rocgdb tells of no failure."""
        name = plain_call_name(function)
        call.waits = call.kind == "copy" and not call.is_async
        if name in _GUARDED and not self.pools_memory and 0 < call.size < 1 << 48:
            call.guard = 0 if self.evaluate(f"{ARGUMENTS[1]} = {call.size + GUARD}").error else GUARD
        if call.kind == "launch":
            self._launches.caller = self._event.thread
            if name in WITH_CONFIG:
                call.stream = self.number(f"*(unsigned long*)({ARGUMENTS[0]}+{_STREAM_IN_CONFIG})") or 0
            is_a_librarys = any(_LIBRARY.search(Path(frame.get("from", "")).name) for frame in frames[1:3])
            if name in KERNEL_ARGUMENT and not is_a_librarys:
                self._close_gate(ARGUMENTS[KERNEL_ARGUMENT[name]])
        return call.kind != "exit"

    def conclude(self, call: FollowedCall, code: int) -> None:
        if code and not call.error and "Query" not in call.name:
            call.error = ERRORS.get(code, f"HIP error {code}")
        if call.kind == "launch":
            self._open_gate()
            self._launches.caller = None
            self._threads.waiting.extend(self._postponed)
            self._postponed.clear()
            if self._current:
                self.require_ended(self._current.dispatch)
                self._current = None

    def handle_stop(self, stopped: GdbStop) -> CallStop | Fault | None:
        event = self._event
        if stopped.fields.get("reason") == "solib-event":
            self._has_runtime = True
            self.break_on(SIGNATURES)
        elif "hiperr-name" in stopped.fields and (failure := faults.failed_call(self, event)):
            if call := self.call_under_way(event.thread):
                call.error = failure.error
                return None
            return self.failed(stopped, *failure, is_launch="Launch" in failure.call)
        elif event.wave and self._gate and stopped.fields.get("bkptno") == self._gate and (call := self.launching()):
            call.entry = self._enter(event, self._kernel, self._gate)
            self._kernel_file = self.users_place(f"--thread {event.thread}")[0]
            return CallStop("entered", call) if call.entry else None
        return None

    def _close_gate(self, handle: str) -> None:
        if named := kernel_named_by(self.debugger, handle, self._event.thread):
            self._kernel = plain_name(named)
            reply = self.debugger.attempt(f"-break-insert -f --function {quote(self._kernel)}")
            self._gate = reply.fields.get("bkpt", {}).get("number")

    def _open_gate(self) -> None:
        gate, self._gate = self._gate, None
        if gate:
            self.debugger.ask(f"-break-delete {gate}")

    def caller_frames(self, frames: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Leaves out clang's launch stub, which has the lines of the kernel itself."""
        return [frame for frame in self.users_frames(frames) if "__device_stub" not in frame.get("func", "")]

    def kernel_file(self) -> str | None:
        return self._kernel_file

    def stray(self, fault: Fault) -> RefusedAccess | None:
        return None

    def variable_at(self, address: int) -> ElfSymbol | None:
        return None

    def is_host_memory(self, address: int) -> bool:
        """Leaves out device memory that the driver has mapped into the program."""
        mapping = readable_mapping(self.pid, address)
        return mapping is not None and not _DEVICE_FILES.search(mapping)

    def has_loaded_driver(self) -> bool:
        return self._has_runtime
