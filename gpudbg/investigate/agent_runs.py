"""Chooses what serves each run of a check on a GPU: the agent, a replay of the first launch, or the debugger."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gpudbg import dtypes
from gpudbg.capture.model import Run
from gpudbg.collect.plan import Plan
from gpudbg.collect.run import LiveRun
from gpudbg.errors import GpudbgError, ToolError
from gpudbg.investigate.options import Options
from gpudbg.program.background import in_background
from gpudbg.program.kernel_program import KernelProgram
from gpudbg.targets.agent import images
from gpudbg.targets.agent.library import AgentUnavailable
from gpudbg.targets.agent.recorded_targets import ReplayTarget
from gpudbg.targets.agent.replayer import Replayer
from gpudbg.targets.agent.target import AgentTarget, NeedsDebugger
from gpudbg.targets.base import Command, DeviceAllocation, KernelLaunch, KnownMemory, LaunchTarget, Settings
from gpudbg.targets.cuda.visibility import require_a_visible_gpu
from gpudbg.targets.triton.backend import TritonBackend


def can_use_agent(program: KernelProgram, options: Options) -> bool:
    if isinstance(program.backend, TritonBackend):
        return False
    return options.allows_agent and program.backend.name == "cuda" and program.recipe.program.recording is None


class NoReplay(ToolError):
    """The taps of a kernel that was rebuilt alone cannot run. What the other runs showed still counts."""

    def __init__(self, reason: str) -> None:
        hint = "Give `sources` and `flags` in place of `command`, or build with -G for --method breakpoints."
        super().__init__(f"The stages were not watched. {reason}", hint=hint)


@dataclass(frozen=True)
class _FirstLaunch:
    launch: KernelLaunch
    command: Command


class AgentRuns:
    """The first run is the user's program. Later ones are replays of its launch, if a trial replay gives the same bits.

    Whatever goes wrong under the agent raises NeedsDebugger, so that a fault is always the debugger's to describe.
    """

    on_gpu = True

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._expected: KnownMemory | None = None
        """The first launch's tensors at its exit."""
        self._first: _FirstLaunch | None = None
        self._replayer: Future[Replayer | None] | None = None
        self._may_replay = self._is_kernel_alone = False

    @staticmethod
    def serves(plan: Plan) -> bool:
        return plan.probes.method != "breakpoints" and not plan.poison_shared

    def run_to_entry(self, live: LiveRun) -> None:
        self._may_replay, self._is_kernel_alone = live.plan.purpose != "output", live.executable.is_kernel_alone
        with _else_the_debugger():
            live.start(self, self._settings)
            self.require_no_fault(live.run)
            if live.plan.follow and isinstance(live.target, AgentTarget) and live.run.launch:
                self._keep(live, live.target, live.run.launch.number)

    def ended(self, live: LiveRun, *, is_replay_likely: bool) -> None:
        """Takes note of a run whose kernel has ended."""
        self.require_no_fault(live.run)
        if live.plan.follow and live.run.at_exit:
            expected = live.dense_tensors(live.run.at_exit)
            self._expected = expected if len(expected) == len(live.run.at_exit) else None
        if is_replay_likely:
            self._try_replay()

    @staticmethod
    def require_no_fault(run: Run) -> None:
        if run.fault:
            raise NeedsDebugger

    def start(self, command: Command, settings: Settings) -> LaunchTarget:
        require_a_visible_gpu(command)
        if self._may_replay and self._first and (replayer := self._proven_replayer()):
            launch, is_same_code = self._first.launch, command == self._first.command
            try:
                replayer.load([launch.binary] if is_same_code else images.images_in(Path(command.words[0])))
                if replayer.lost_variables:
                    raise ToolError(f"it lacks the variable `{replayer.lost_variables[0]}`")
                return ReplayTarget(launch, replayer)
            except GpudbgError as error:
                if self._is_kernel_alone:
                    raise NoReplay(f"The kernel with taps cannot be replayed: {error.message}.") from error
        return AgentTarget(command, settings)

    def close(self) -> None:
        """Ends the replay's process, which would hold the GPU."""
        trial, self._replayer, self._first = self._replayer, None, None
        if trial and wait([trial]) and not trial.exception() and (replayer := trial.result()):
            replayer.close()

    def can_replay(self) -> bool:
        return self._proven_replayer() is not None

    def _proven_replayer(self) -> Replayer | None:
        return trial.result() if (trial := self._try_replay()) else None

    def _try_replay(self) -> Future[Replayer | None] | None:
        """Begins the trial in the background, unless it has been begun or the launch could not be kept whole."""
        if self._replayer is None and (first := self._first) and (expected := self._expected):
            self._replayer = in_background(lambda: self._faithful_replayer(first.launch, expected))
        return self._replayer

    def _keep(self, live: LiveRun, target: AgentTarget, number: int) -> None:
        known = live.dense_tensors(live.run.at_launch)
        if launch := target.whole_launch(known):
            tensors = [DeviceAllocation(address, octets.size, octets) for address, octets in known]
            launch = replace(launch, memory=(*tensors, *launch.memory), number=number)
            self._first = _FirstLaunch(launch, live.executable.command)

    def _faithful_replayer(self, launch: KernelLaunch, expected: KnownMemory) -> Replayer | None:
        """A race, a texture or a pointer that was not followed makes a replay differ. The program is then run again."""
        with contextlib.suppress(GpudbgError), contextlib.ExitStack() as on_failure:
            replayer = on_failure.enter_context(contextlib.closing(Replayer(launch, self._settings)))
            replayer.load([launch.binary])
            replayer.restore()
            if replayer.run() is None and all(_holds(replayer, expected)):
                on_failure.pop_all()
                return replayer
        return None


def _holds(replayer: Replayer, expected: Sequence[tuple[int, dtypes.Array]]) -> Iterator[bool]:
    for address, octets in expected:
        found = np.empty_like(octets)
        yield not replayer.read_into(address, found) and dtypes.same_bits(found, octets)


@contextlib.contextmanager
def _else_the_debugger() -> Iterator[None]:
    try:
        yield
    except NoReplay:
        raise
    except AgentUnavailable as error:
        raise NeedsDebugger(error.remark) from error
    except GpudbgError as error:
        raise NeedsDebugger from error
