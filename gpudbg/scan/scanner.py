"""Runs the program that a command line names, and follows its calls."""

from __future__ import annotations

from gpudbg.errors import InputError
from gpudbg.instrument.base import Instrumentation
from gpudbg.investigate.options import Options
from gpudbg.program.build import build_program
from gpudbg.program.command_line import CommandLine
from gpudbg.progress import Progress
from gpudbg.scan.recorder import Recorder, Watch
from gpudbg.scan.sources import Sources
from gpudbg.scan.timeline import Timeline
from gpudbg.targets import python, registry
from gpudbg.targets.agent.follower import AgentFollower
from gpudbg.targets.agent.library import AgentUnavailable
from gpudbg.targets.agent.target import NeedsDebugger
from gpudbg.targets.base import Settings
from gpudbg.targets.calls import CanFollow, Follower
from gpudbg.targets.cuda.visibility import require_a_visible_gpu


class Scanner:
    def __init__(self, request: CommandLine, options: Options, progress: Progress) -> None:
        self.request, self._progress = request, progress
        self.backend = backend = registry.choose(options.backend, options.debugger)
        if not isinstance(backend, CanFollow):
            raise InputError(
                f"the {backend.name} back end cannot follow a program's calls yet",
                hint="Give the sources and --backend cpu, which builds HIP too.",
            )
        if not backend.on_gpu and not request.sources:
            raise InputError(
                ("no GPU was found, and " if options.backend == "auto" else "")
                + "the CPU back end runs only programs that it builds",
                hint="Name the sources in place of the command: `FILE.cu -- ARGUMENTS`.",
            )
        registry.require(backend, "run", *(("build",) if request.sources else ()))
        self._follow = backend.follow
        self.uses_agent = backend.name == "cuda" and options.allows_agent
        self.no_agent: AgentUnavailable | None = None
        self._settings = Settings(options.timeout, transcript=options.transcript, progress=progress)
        if request.sources:
            progress.doing("compiling")
        changes = Instrumentation(request.flags_for_following(backend.name), debug=not request.sources)
        self.command = build_program(request.program(), backend, changes)
        self._sources = Sources(request.sources or python.scripts(self.command), request.flags, request.cwd)

    def record(self, watch: Watch, until: int | None = None, *, to_non_finite: bool = False) -> Timeline:
        """Records one run: to its end, or else to the launch `until`, or to the first that makes NaN or infinity.

        Ctrl-C ends it too, and gives a timeline that is `interrupted`.
        """
        self._progress.doing("starting the program")
        if self.uses_agent:
            try:
                require_a_visible_gpu(self.command)
                return self._record(AgentFollower(self.command, self._settings), watch, until, to_non_finite)
            except (NeedsDebugger, AgentUnavailable) as need:
                self.no_agent = need if isinstance(need, AgentUnavailable) else None
                self.uses_agent = False
                self._progress.doing("starting the program again, under the debugger")
        return self._record(self._follow(self.command, self._settings), watch, until, to_non_finite)

    def _record(self, follower: Follower, watch: Watch, until: int | None, to_non_finite: bool) -> Timeline:
        recorder = Recorder(follower, watch, self._sources, self._progress)
        try:
            for step in recorder.launches():
                is_last = until is not None and step.number >= until and step.arguments
                if is_last or (to_non_finite and step.makes_non_finite):
                    break
        except KeyboardInterrupt:
            recorder.mark_interrupted()
        finally:
            follower.close()
        return recorder.timeline
