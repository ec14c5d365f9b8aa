"""The user's program as a LaunchTarget, with the agent in place of a debugger."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from gpudbg.dtypes import Array
from gpudbg.errors import InputError, ToolError, suggest
from gpudbg.geometry import Dim3
from gpudbg.sim.program import Symbol
from gpudbg.targets.agent.code import KernelCode
from gpudbg.targets.agent.events import AgentLaunch, DriverCall, LoadedKernel
from gpudbg.targets.agent.job import STOP_AT_EXIT, AgentJob
from gpudbg.targets.agent.link import error_name
from gpudbg.targets.agent.reading import describe_launch, extent_around, read_whole_launch
from gpudbg.targets.base import (
    RECORDED_BYTES,
    Argument,
    Command,
    DeviceCode,
    Ended,
    Exit,
    Interrupted,
    KernelLaunch,
    KnownMemory,
    Missing,
    Settings,
)
from gpudbg.targets.recording import record_launch
from gpudbg.targets.symbols import names_kernel
from gpudbg.verdict import Fault


class NeedsDebugger(Exception):
    """The check has come to something that only a debugger can do, such as placing a fault."""


def address_by_name(expression: str, arguments: Sequence[Argument]) -> int:
    """Gives an argument that is named outright. Any other expression takes a debugger, and raises InputError."""
    pointers = {each.name: int(each.value) for each in arguments if each.name and each.pointer and each.value}
    if expression not in pointers:
        hint = f"{suggest(expression, pointers, 'pointer arguments')} `arg` gives a tensor by its position."
        raise InputError(f"the kernel has no pointer argument `{expression}`", hint=hint)
    return pointers[expression]


class AgentTarget:
    """The user's program with the agent in it. Launches are those of the first process that makes one of the kernel."""

    def __init__(self, command: Command, settings: Settings) -> None:
        self._job = AgentJob(command, settings, report_failures=True)
        self._codes: dict[LoadedKernel, KernelCode] = {}
        self._names: Sequence[str | None] = ()

    def run_to_launch(self, kernel: str) -> KernelLaunch | Fault | Ended | Interrupted:
        return self.run_to_any_launch([kernel])

    def run_to_any_launch(self, kernels: Sequence[str]) -> KernelLaunch | Fault | Ended | Interrupted:
        while isinstance(event := self._job.next_event(launches_count=False), LoadedKernel | AgentLaunch):
            name = (event if isinstance(event, LoadedKernel) else event.kernel).name
            is_wanted = any(names_kernel(name, each) for each in kernels)
            if isinstance(event, AgentLaunch) and event.when == "entry" and is_wanted:
                if event.error or self._job.gaps:
                    return Fault("exception", "an earlier kernel failed, or an earlier launch was not followed")
                self._stop, self._code, self._link = event, self._codes[event.kernel], event.link
                return describe_launch(event, self._code)
            is_same_process = all(each.link is event.link for each in self._codes if isinstance(event, LoadedKernel))
            if isinstance(event, LoadedKernel) and is_wanted and is_same_process:
                self._codes[event] = KernelCode(event)
                event.link.watch(event.id, stops=True)
        assert not isinstance(event, DriverCall)
        return event

    def arguments(self, names: Sequence[str | None]) -> list[Argument]:
        self._names = names
        self._arguments = self._code.arguments(self._stop.arguments, names)
        return self._arguments

    def address_of(self, expression: str) -> int:
        return address_by_name(expression, self._arguments)

    def find_globals(self, name: str) -> list[int]:
        return [found.start] if (found := self._code.variable(name)) else []

    def record(
        self, launch: KernelLaunch, code: DeviceCode, known: KnownMemory = (), limit: int = RECORDED_BYTES
    ) -> KernelLaunch:
        return record_launch(launch, code or (self._code.ptx,), self, self, known, limit, self._code.device[1])

    def whole_launch(self, known: KnownMemory) -> KernelLaunch | None:
        """Gives all that a replay needs beside what is `known`, or None if some of that cannot be read."""
        launch = read_whole_launch(self._stop, self._code, RECORDED_BYTES, known, self._names)
        is_whole = self._code.knows_variables and all(each.contents is not None for each in launch.memory)
        return replace(launch, binary=self._code.image) if is_whole else None

    def raw_arguments(self, sizes: Sequence[int]) -> list[bytes]:
        if [len(each) for each in self._stop.arguments] != list(sizes):
            raise ToolError("the PTX and the loaded kernel have different parameters", hint="Build the program again.")
        return list(self._stop.arguments)

    def variable_address(self, symbol: Symbol) -> int | None:
        found = None if symbol.pointers else self._code.variable(symbol.name)
        return found.start if found else None

    def extent(self, address: int, tensor: range | None, limit: int) -> range | None:
        return extent_around(self._link.allocation_at(address), address, tensor)

    @property
    def has_missed_launches(self) -> bool:
        return bool(self._job.gaps)

    def poison_shared(self, blocks: Collection[Dim3]) -> None:
        raise NeedsDebugger

    def resume(self) -> Exit | Fault | Ended | Interrupted:
        event = self._job.next_event(STOP_AT_EXIT)
        while isinstance(event, LoadedKernel):  # Of another process.
            event = self._job.next_event()
        assert not isinstance(event, DriverCall)
        if not isinstance(event, AgentLaunch):
            return event
        return Fault("exception", f"the launch ended with {error_name(event.error)}") if event.error else Exit()

    def read_into(self, address: int, buffer: Array) -> Missing | None:
        return self._link.read_into(address, buffer)

    def write_global(self, address: int, data: bytes) -> None:
        self._link.write_global(address, data)

    def interrupt(self) -> None:
        self._job.interrupt()

    def close(self) -> None:
        self._job.close()
