"""Executes plans: builds what each needs, runs it, judges it and adds it to the capture."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Generator
from concurrent.futures import Future, wait
from dataclasses import replace
from typing import Any

from gpudbg.capture.file import open_capture
from gpudbg.capture.model import Capture, History, Method, Run, TraceResult
from gpudbg.collect.breakpoints import BreakpointWatcher
from gpudbg.collect.history import record_history
from gpudbg.collect.plan import Plan, Watcher
from gpudbg.collect.run import INTERRUPTED, LiveRun
from gpudbg.collect.taps.tiles import TileWatcher
from gpudbg.collect.taps.watcher import TapWatcher
from gpudbg.errors import GpudbgError, ToolError, describe_failure
from gpudbg.geometry import volume
from gpudbg.instrument.base import Probes
from gpudbg.investigate import further_passes
from gpudbg.investigate.agent_runs import AgentRuns, NoReplay
from gpudbg.investigate.early import StartedRun
from gpudbg.investigate.options import Options
from gpudbg.judge.runs import Judge
from gpudbg.judge.sequence import failed
from gpudbg.program.background import alongside, in_background
from gpudbg.program.build import Executable
from gpudbg.program.kernel_program import KernelProgram
from gpudbg.progress import Progress
from gpudbg.targets.agent.target import AgentTarget, NeedsDebugger
from gpudbg.targets.agent.writes import AgentWriteFollower
from gpudbg.targets.base import DeviceCode, KernelLaunch, Settings
from gpudbg.targets.calls import CanFollowWrites
from gpudbg.targets.triton.backend import TritonBackend
from gpudbg.verdict import TraceSummary, Verdict

Lookahead = Callable[[Run, KernelLaunch], list[Plan]]
"""Is called with a run that is at its launch, and gives the plans that are likely to follow it."""

SECONDS_TO_FOLLOW = 5.0
"""After a right launch, the program gets so long to launch the kernel again or to end."""
SECONDS_FOR_A_HISTORY = 30.0
"""The calls before a wrong launch are followed for so long."""
_LARGE_FOR_THE_CPU = 32
"""From this many blocks on, a kernel on the CPU takes longer than the start of a debugger."""
_BUILDS: dict[Method, str] = {"none": "optimised build", "taps": "build with taps", "breakpoints": "debug build"}
_ACTIVITIES = {
    "output": "running the program with nothing watched",
    "repeat": "running the program again",
    "stages": "watching the stages",
    "poison": "running with poisoned outputs",
    "index": "running with index-coded inputs",
}
_JUDGING = "comparing with what is expected"
_LEFT_OUT = "The taps' log filled up. What it lacks was left out where it comes after the first wrong visit."


class Stopped(Exception):
    """`Executor.interrupt` ended the work."""


class BuildError(ToolError):
    """The program does not build with a plan's probes."""


class Executor:
    """Runs plans on one program. It decides nothing about what to run next. The caller closes it.

    >>> (run,) = executor.execute(Plan("output"))
    >>> run.at_exit["C"].finding.status
    'wrong'
    """

    def __init__(
        self, program: KernelProgram, capture: Capture, options: Options, progress: Progress, *, use_agent: bool = False
    ) -> None:
        """With `use_agent`, any method can raise NeedsDebugger."""
        self._settings = Settings(options.timeout, transcript=options.transcript, progress=progress)
        self._agent = AgentRuns(self._settings) if use_agent else None
        self._program, self._capture, self._options, self._progress = program, capture, options, progress
        self._judge = Judge(program.recipe, open_capture(options.against) if options.against else None)
        self._latest: LiveRun | None = None
        self._early: list[StartedRun] = []
        self._stopping = threading.Event()
        self.has_missed_launches = False
        """Whether the agent could not follow all that the program did after the checked launch."""

    def execute(self, plan: Plan, lookahead: Lookahead | None = None) -> list[Run]:
        """Runs and judges a plan, in several passes if the taps' log overflows. A tentative plan may give no run."""
        runs: list[Run] = []
        plans = [plan]
        while plans:
            live = self._run_pass(plans.pop(0), lookahead)
            self._raise_if_interrupted()
            if self._is_dropped(live):
                return []
            runs.append(live.run)
            if isinstance(live.watcher, TapWatcher):
                plans[:0] = live.watcher.remainder
            plans = self._still_needed(plans, runs)
        return runs

    def each_launch(self, plan: Plan) -> Generator[Run, None, None]:
        """Yields a judged run for every launch in one execution of the program, and keeps none in the capture."""
        deadline = time.monotonic() + self._options.timeout
        with contextlib.closing(self._begin(plan).live) as live:
            while True:
                self._run_to_exit(live)
                self._raise_if_interrupted()
                Judge(self._program.recipe, self._judge.against).judge_run(self._capture, live.run)
                yield live.run
                self._progress.doing("judging the output of every launch")
                if not live.next_launch():
                    if _has_missed_launches(live):
                        raise NeedsDebugger
                    return
                if time.monotonic() > deadline:
                    live.cut_short("The rest would take a longer --timeout.")

    def open(self, plan: Plan) -> LiveRun:
        """Gives a run that is stopped at the kernel's entry, unless it never got there. The caller closes it."""
        live = self._begin(plan).live
        self._capture.runs.append(live.run)
        return live

    def build(self, probes: Probes) -> Executable:
        building = self._program.start_build(probes)
        self._progress.doing("building" if self._program.is_prebuilt else f"compiling the {_BUILDS[probes.method]}")
        self._wait_for(building)
        if isinstance(error := building.exception(), ToolError):
            raise BuildError(error.message, place=error.place, hint=error.hint, detail=error.detail) from error
        if building.result().is_kernel_alone and not (self._agent and self._agent.can_replay()):
            raise NoReplay(
                "Taps in a kernel of your own build need the agent, and a replay of the launch that gives the same "
                "bits, which a race, a texture or a strided tensor prevents."
            )
        return building.result()

    def judge(self, run: Run) -> None:
        self._judge.judge_run(self._capture, run)

    def trace(self, verdict: Verdict) -> None:
        """Traces the first run's launch, if that was recorded, and adds the result to the capture."""
        if not self._capture.runs or (recording := self._capture.runs[0].recording) is None:
            if self._options.traces and self._capture.trace is None:
                self._capture.trace = TraceResult(TraceSummary("unchecked", (), "The kernel was not seen to start."))
            return
        from gpudbg.investigate.tracing import trace_capture  # It is a third of all that a check would import.

        self._progress.doing("tracing blocks in the simulator")
        recipe, compile_twin = self._program.recipe, self._program.unoptimised_ptx
        # With any of these, the program's own calls did not make the inputs.
        follow = None if recipe.inputs or recipe.harness or recipe.program.recording else self._history
        tracing = in_background(
            lambda: trace_capture(self._capture, verdict, self._judge, self._options.timeout, compile_twin, follow)
        )
        self._wait_for(tracing)
        self._capture.trace, recording.memory = tracing.result()

    def _history(self) -> History:
        program = self._program
        follower = program.backend.follow_writes if isinstance(program.backend, CanFollowWrites) else None
        if (follow := AgentWriteFollower if self._agent else follower) is None:
            raise ToolError("on a GPU that takes the agent, which did not make this check's runs")
        self._progress.doing("following the calls that wrote the inputs")
        settings = replace(self._settings, hang_timeout=min(SECONDS_FOR_A_HISTORY, self._options.timeout))
        executable, code = program.start_build(Probes()).result(), program.ptx_of_all_kernels()
        try:
            return record_history(program.recipe, executable, follow, settings, code, program.source_texts())
        except NeedsDebugger as error:
            raise ToolError("the agent could not follow the program's calls") from error
        finally:
            self._progress.doing("tracing earlier launches in the simulator")

    def interrupt(self) -> None:
        """Makes the work in another thread raise Stopped."""
        self._stopping.set()
        if self._latest is not None:
            self._latest.interrupt()

    def close(self) -> None:
        """Ends the runs that were started early and not used, and the process that replays."""
        self._close_early_runs()
        if self._agent:
            self._agent.close()

    def _close_early_runs(self) -> None:
        while self._early:
            self._early.pop().close()

    def _run_pass(self, plan: Plan, lookahead: Lookahead | None) -> LiveRun:
        started = self._begin(plan)
        live = started.live
        upcoming: list[Plan] = []
        try:
            if lookahead and live.entry:
                upcoming = lookahead(live.run, live.entry)
            while upcoming and self._can_overlap_kernels(live):
                self._start_early(upcoming.pop(0), to_the_end=True)
            self._latest = live
            if started.finishing:
                started.finishing.result()
            else:
                self._run_to_exit(live)
            if self._agent and self._agent.serves(plan):
                self._agent.ended(live, is_replay_likely=bool(upcoming))
        except BaseException as error:
            upcoming = []
            if started.finishing:
                started.close()  # Its thread must be done with the run before that is judged.
            if isinstance(error, ToolError):
                live.run.cut_short = f"The run broke off: {error.message}."
            raise
        finally:
            self._finish_run(live, upcoming)
        return live

    def _begin(self, plan: Plan) -> StartedRun:
        """Takes the run that was started early for this plan, or else starts one."""
        early = next((each for each in self._early if each.serves(plan)), None)
        if early is None and self._program.backend.on_gpu:
            self._close_early_runs()  # A GPU takes one debugger at a time.
        code = self._program.ptx if plan.record else None
        started = early or StartedRun(LiveRun(self._program.recipe, self.build(plan.probes), plan))
        if code:
            self._progress.doing("compiling PTX for the trace")
            self._wait_for(code)
        live = self._latest = started.live
        self._raise_if_interrupted()
        self._early = [each for each in self._early if each is not early]
        self._progress.doing(_ACTIVITIES[plan.purpose] + (" in the opposite thread order" if plan.reverse else ""))
        try:
            if early is None:
                self._run_to_entry(live)
            if code and live.entry:
                self._record(live, code)
            if started.finishing is None:
                live.watch(plan, self._watcher(plan))
        except BaseException:
            live.run.cut_short = "The run ended before the kernel began."
            self._capture.runs.append(live.run)
            live.close()
            raise
        if plan.purpose == "output":
            self._capture.remarks += live.remarks
        return started

    def _record(self, live: LiveRun, code: Future[DeviceCode]) -> None:
        try:
            live.record(code.result(), self._program.source_texts())
        except Exception as error:
            reason = f"The launch was not recorded: {describe_failure(error)}"
            self._capture.trace = TraceResult(TraceSummary("unsupported", (), reason))

    def _finish_run(self, live: LiveRun, upcoming: list[Plan]) -> None:
        """Adds the run to the capture and judges it, while its debugger ends and the next one starts."""
        live.end()
        if self._is_dropped(live):
            live.close()
            return
        self._capture.runs.append(live.run)
        followed = threading.Event()
        with alongside(lambda: self._judge_and_stop_following(live, followed)):
            try:
                if live.plan.follow and live.entry and not (live.run.fault or live.run.cut_short):
                    live.follow()
                    self.has_missed_launches = _has_missed_launches(live)
            finally:
                followed.set()
                live.close()
            self._progress.doing(_JUDGING)
            if upcoming and not (live.run.fault or live.run.cut_short):
                self._start_early(upcoming[0], to_the_end=False)
                self._progress.doing(_JUDGING)

    def _judge_and_stop_following(self, live: LiveRun, followed: threading.Event) -> None:
        """Judges a run. What the program does after the kernel matters only if that was right, and only for a while."""
        seconds = 0.0
        try:
            self.judge(live.run)
            seconds = 0.0 if failed(live.run) else min(SECONDS_TO_FOLLOW, self._options.timeout)
        finally:
            if live.plan.follow and not followed.wait(seconds):
                live.interrupt()

    def _can_overlap_kernels(self, live: LiveRun) -> bool:
        """Says whether runs go side by side: on a large CPU grid with named blocks, none needs another's result."""
        is_large = live.entry is not None and volume(live.entry.grid) >= _LARGE_FOR_THE_CPU
        return is_large and not self._program.backend.on_gpu and bool(self._program.recipe.blocks)

    def _start_early(self, plan: Plan, *, to_the_end: bool) -> None:
        """Runs reach their launches in turn, so only kernels overlap, and never what a program does to files."""
        # If the run is needed after all, `_begin` meets the same error and reports it.
        with contextlib.suppress(GpudbgError), contextlib.ExitStack() as on_failure:
            live = self._latest = LiveRun(self._program.recipe, self.build(plan.probes), plan)
            on_failure.callback(live.close)
            self._raise_if_interrupted()
            self._run_to_entry(live)
            if to_the_end:
                live.watch(plan, self._watcher(plan))
            self._early.append(StartedRun(live, in_background(lambda: self._run_to_exit(live)) if to_the_end else None))
            on_failure.pop_all()

    def _run_to_entry(self, live: LiveRun) -> None:
        if self._agent and self._agent.serves(live.plan):
            self._agent.run_to_entry(live)
            return
        if self._agent:
            self._agent.close()  # The debugger wants the GPU to itself.
        live.start(self._program.backend, self._settings)

    def _run_to_exit(self, live: LiveRun) -> None:
        timeout = self._options.timeout
        deadline = time.monotonic() + timeout
        while live.advance():
            self._progress.doing(f"watching the stages by breakpoints: {len(live.run.visits)} visits so far")
            if live.interrupted:
                live.cut_short(INTERRUPTED)
            elif time.monotonic() > deadline:
                live.cut_short(
                    f"The stops took more than {timeout:g} s, so the kernel was not watched to its end. "
                    "Use --method taps, one --block or --iteration, smaller sizes, or a longer --timeout."
                )

    def _is_dropped(self, live: LiveRun) -> bool:
        run = live.run
        return (
            live.plan.tentative
            and bool(run.fault and run.fault.kind == "hang")
            and run.seconds >= self._options.timeout
        )

    def _still_needed(self, plans: list[Plan], runs: list[Run]) -> list[Plan]:
        needed = further_passes.still_needed(plans, runs) if plans else []
        if any(plan not in needed for plan in plans) and _LEFT_OUT not in self._capture.remarks:
            self._capture.remarks.append(_LEFT_OUT)
        if needed:
            self._progress.remark("The taps' log is full, so the rest takes another pass.")
        return needed

    def _watcher(self, plan: Plan) -> Watcher | None:
        recipe, probes = self._program.recipe, plan.probes
        if probes.method == "breakpoints":
            return BreakpointWatcher(recipe, plan, self._program.breakpoints(probes.stages))
        by_taps = TileWatcher if isinstance(self._program.backend, TritonBackend) else TapWatcher
        return by_taps(recipe, plan) if probes.method == "taps" else None

    def _wait_for(self, work: Future[Any]) -> None:
        while not wait([work], 0.1).done:
            self._raise_if_interrupted()

    def _raise_if_interrupted(self) -> None:
        if self._stopping.is_set():
            self._stopping.clear()
            raise Stopped


def _has_missed_launches(live: LiveRun) -> bool:
    return isinstance(live.target, AgentTarget) and live.target.has_missed_launches
