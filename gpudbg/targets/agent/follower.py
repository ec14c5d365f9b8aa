"""Follows a program's calls through the agent, for `scan`'s rules.

It handles runs in which nothing fails. A failed call, a fault or a crash raises NeedsDebugger, which describes them.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Collection, Generator, Iterator, Sequence
from dataclasses import replace

from gpudbg.dtypes import Array
from gpudbg.errors import ToolError
from gpudbg.targets import python
from gpudbg.targets.agent.callers import find_caller
from gpudbg.targets.agent.code import KernelCode
from gpudbg.targets.agent.events import AgentLaunch, DriverCall, LoadedKernel
from gpudbg.targets.agent.job import AgentJob
from gpudbg.targets.agent.link import AgentLink, LinkBroken
from gpudbg.targets.agent.reading import describe_launch
from gpudbg.targets.agent.target import NeedsDebugger
from gpudbg.targets.base import Argument, Command, Ended, Missing, Settings
from gpudbg.targets.calls import CallStop, FollowedCall, Kind, RefusedAccess
from gpudbg.targets.cuda.follower import GUARDED, is_frameworks_own, is_host_memory
from gpudbg.targets.cuda.signatures import SIGNATURES
from gpudbg.targets.elf import ElfSymbol
from gpudbg.targets.following import GUARD, plain_call_name, stream_meant
from gpudbg.verdict import Fault

_CAPTURE = {"cuStreamBeginCapture": 1, "cuStreamEndCapture": -1}
_CAPTURE_CALLS = [name for name in SIGNATURES if "Capture" in name] + ["cuStreamEndCapture", "cuStreamEndCapture_ptsz"]


class AgentFollower:
    """Follows the first process that uses the GPU."""

    affordable_launches = 64
    """Following a launch costs little, but reading its buffers takes milliseconds."""

    def __init__(self, command: Command, settings: Settings) -> None:
        self.pools_memory = python.is_python(command)
        self._kinds: Collection[Kind] = {each.kind for each in SIGNATURES.values()}
        self._job = AgentJob(command, settings, report_failures=True, report_calls=self._names())
        self._followed: AgentLink | None = None
        self._codes: dict[LoadedKernel, KernelCode | None] = {}
        """None for a framework's own kernel."""
        self._pending: dict[int, FollowedCall] = {}
        """By thread."""
        self._launched: FollowedCall
        self._captures = 0

    @property
    def _link(self) -> AgentLink:
        assert self._followed
        return self._followed

    def moments(self) -> Iterator[CallStop | Fault | Ended]:
        answer = 0
        try:
            while not isinstance(event := self._job.next_event(answer), Ended):
                answer = 0
                if not isinstance(event, DriverCall | LoadedKernel | AgentLaunch):
                    raise NeedsDebugger
                self._followed = self._followed or event.link
                if event.link is not self._followed:
                    event.link.report(())
                elif isinstance(event, LoadedKernel):
                    self._add_kernel(event)
                else:
                    answer = yield from (self._launch(event) if isinstance(event, AgentLaunch) else self._call(event))
        except LinkBroken as error:
            raise NeedsDebugger from error
        if not event.how.startswith("exited") or not self._codes or self._job.has_lost_a_link:
            raise NeedsDebugger
        others = sum(bool(link.counts.launches) for link in self._job.links if link is not self._followed)
        yield Ended(event.how, event.output, event.kernels, others)

    def listen(self, kinds: Collection[Kind]) -> None:
        self._kinds = kinds
        self._link.report(self._names())
        for kernel in self._codes:
            self._link.watch(kernel.id, stops="launch" in kinds)

    def arguments(self, names: Sequence[str | None]) -> list[Argument]:
        try:
            arguments = self._code.arguments(self._entered.arguments, names)
        except ToolError as error:
            raise NeedsDebugger from error
        # Only the debug information tells what a struct or a vector is made of.
        if any(each.pointer and each.dtype is None and not re.search(r"void|\*.*\*", each.type) for each in arguments):
            raise NeedsDebugger
        return arguments

    def kernel_file(self) -> str | None:
        file = self._code.source_file
        if file is None and not self.pools_memory and b".debug_line\0" in self._code.cubin:
            raise NeedsDebugger
        return file

    def variable_at(self, address: int) -> ElfSymbol | None:
        variables = self._code.variables.items() if address else ()
        return next((ElfSymbol(name, at.start, len(at)) for name, at in variables if address in at), None)

    def is_host_memory(self, address: int) -> bool:
        return is_host_memory(self._link.pid, address)

    def stray(self, fault: Fault) -> RefusedAccess | None:
        return None

    def has_loaded_driver(self) -> bool:
        return True

    def read_into(self, address: int, buffer: Array) -> Missing | None:
        return self._link.read_into(address, buffer)

    def write_global(self, address: int, data: bytes) -> None:
        self._link.write_global(address, data)

    def close(self) -> None:
        self._job.close()

    def _names(self) -> list[str]:
        """Lists the driver's functions to stop in. Launches have stops of their own."""
        wanted = (name for name, each in SIGNATURES.items() if each.kind in self._kinds and each.kind != "launch")
        return [*wanted, *_CAPTURE_CALLS]

    def _add_kernel(self, kernel: LoadedKernel) -> None:
        libraries = kernel.link.calling_files()
        self._job.python_stacks.skip()
        is_passed_over = is_frameworks_own(libraries, kernel.name if self.pools_memory else "")
        self._codes[kernel] = None if is_passed_over else KernelCode(kernel)
        kernel.link.watch(kernel.id, stops="launch" in self._kinds)

    def _launch(self, stop: AgentLaunch) -> Generator[CallStop, None, int]:
        """Gives 1 to have the launch stop at its exit too."""
        if stop.error:
            raise NeedsDebugger
        if stop.when == "exit":
            yield CallStop("returned", self._launched)
            return 0
        call = self._launched = self._placed(FollowedCall("launch", stop.origin.name or "cuLaunchKernel"))
        call.stream = stream_meant(stop.stream, "", stop.origin.thread)
        yield CallStop("called", call)
        code = self._codes[stop.kernel]
        if code is None or "launch" not in self._kinds:
            return 0
        self._entered, self._code = stop, code
        call.entry = replace(describe_launch(stop, code), debug_build=b".debug_info\0" in code.cubin)
        yield CallStop("entered", call)
        return 1

    def _call(self, event: DriverCall) -> Generator[CallStop, None, int]:
        """Gives the bytes to add to an allocation, which show writes past its end."""
        thread, was_capturing = event.origin.thread, self._captures > 0
        if event.has_returned:
            self._captures += sum(step for name, step in _CAPTURE.items() if event.name.startswith(name))
        # Reading memory would break a capture.
        if was_capturing or event.name not in SIGNATURES:
            return 0
        signature = SIGNATURES[event.name]
        fields = dict(zip(signature.arguments.split(), struct.unpack("6Q", event.parameters), strict=False))
        if event.has_returned:
            if (call := self._pending.pop(thread, None)) and not event.error:
                self._complete(call, {name[1:]: at for name, at in fields.items() if name.startswith("*")})
                yield CallStop("returned", call)
            return 0
        call = FollowedCall(signature.kind, event.origin.name or plain_call_name(event.name))
        call.memory, call.width, call.is_async = signature.memory, signature.width, "Async" in event.name
        for name, value in fields.items():
            if name.isalpha():
                setattr(call, name, value)
        call.size, call.value, call.flags = call.size * call.width, call.value % 256**call.width, call.flags % 2**32
        call.stream = stream_meant(call.stream, event.name, thread)
        call.guard = GUARD if event.name in GUARDED and not self.pools_memory and 0 < call.size < 1 << 48 else 0
        if call.kind in ("allocate", "create stream"):
            self._pending[thread] = call
        yield CallStop("called", self._placed(call))
        return call.guard

    def _complete(self, call: FollowedCall, results: dict[str, int]) -> None:
        for name, address in results.items():
            found = self._link.host_word(address)
            # A pitched allocation is given its rows, and returns their size.
            setattr(call, name, found * call.size if name == "size" else found)
        if call.guard and len(self._link.allocation_at(call.to) or ()) < call.size + call.guard:
            raise NeedsDebugger  # The driver did not heed the larger size.

    def _placed(self, call: FollowedCall) -> FollowedCall:
        call.file, call.line, call.caller = find_caller(self._job, self._link)
        return call
