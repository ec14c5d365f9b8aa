"""`gpudbg record` and `gpudbg scan --nan`: one run of a program with the agent in it."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from gpudbg.capture.file import save_capture
from gpudbg.capture.model import Capture, Place
from gpudbg.collect.whole_launch import capture_of
from gpudbg.errors import InputError, ToolError, suggest
from gpudbg.instrument.base import Instrumentation
from gpudbg.investigate.api import require_capture_place
from gpudbg.investigate.options import Options
from gpudbg.program.build import build_program
from gpudbg.program.command_line import CommandLine
from gpudbg.progress import Progress
from gpudbg.scan.non_finite.job_search import JobSearch
from gpudbg.scan.non_finite.report import launch_named, report_of
from gpudbg.scan.non_finite.search import RECORDING_LIMIT, SearchResult
from gpudbg.scan.ranks import RankFolder
from gpudbg.scan.report import ScanReport
from gpudbg.scan.sources import Sources
from gpudbg.targets import python, registry
from gpudbg.targets.agent.callers import Caller, find_caller
from gpudbg.targets.agent.code import KernelCode
from gpudbg.targets.agent.events import AgentLaunch, LoadedKernel
from gpudbg.targets.agent.job import STOP_AT_EXIT, AgentJob
from gpudbg.targets.agent.link import error_name
from gpudbg.targets.agent.reading import read_whole_launch
from gpudbg.targets.base import Ended, Settings
from gpudbg.targets.cuda.visibility import require_a_visible_gpu
from gpudbg.targets.symbols import names_kernel, plain_name
from gpudbg.verdict import Fault
from gpudbg.wording import plural

_NO_GPU = (
    "No GPU was found, and this command needs NVIDIA's. To find NaN with none, put `with gpudbg.watch():` round the "
    "work of a Python program, or give a .cu file to a plain `gpudbg scan`."
)


class AgentProgram:
    """A command line that runs with the agent in it. `kernel` and `rank` choose among its launches.

    >>> AgentProgram(request, options, Progress(), "gemm").record(3).runs[0].launch.grid
    (16, 16, 1)
    """

    def __init__(
        self,
        request: CommandLine,
        options: Options,
        progress: Progress,
        kernel: str | None = None,
        rank: int | None = None,
        limit: int = RECORDING_LIMIT,
    ) -> None:
        if options.backend not in ("auto", "cuda"):
            hint = "With an NVIDIA GPU, leave --backend out. With none, a plain `gpudbg scan` looks for NaN too."
            raise InputError(f"the agent works with CUDA, not the {options.backend} back end", hint=hint)
        self._kernel, self._rank, self._limit = kernel, rank, limit
        self._settings = Settings(options.timeout, progress=progress)
        backend = registry.load("cuda", options.debugger)
        if request.sources:
            registry.require(backend, "build")
            progress.doing("compiling")
        self._command = build_program(
            request.program(), backend, Instrumentation(request.flags_for_following("cuda"), debug=False)
        )
        require_a_visible_gpu(self._command)
        self._sources = Sources(request.sources or python.scripts(self._command), request.flags, request.cwd)

    def search(self) -> SearchResult:
        return self._job_search().run()

    def scan_into(self, folder: Path) -> ScanReport:
        """Scans the ranks that the command starts here, as part of a job whose others write to that folder too."""
        return self._job_search().run_as_part(RankFolder(folder))

    def _job_search(self) -> JobSearch:
        return JobSearch(self._command, self._settings, self._names, self._kernel, self._rank, self._limit)

    def scan(self, save: Path | None = None) -> ScanReport:
        """Reports the first launch that makes NaN or infinity, and saves its recording."""
        if save:
            require_capture_place(save)
        result = self.search()
        report = self._report_of(result)
        if save and result.found:
            try:
                save_capture(result.found.recording, save)
            except ToolError as error:
                error.detail = f"It was found that {report.findings[0].message}. {report.findings[0].evidence}"
                raise
            remark = f"The launch is recorded in {save}. `gpudbg replay {save}` runs it alone."
            return report.with_remarks(remark, *left_out_of(result.found.recording))
        return report.with_remarks(f"No launch made NaN or infinity, so {save} was not written.") if save else report

    def _report_of(self, result: SearchResult) -> ScanReport:
        report = report_of(result, self._kernel)
        if report.verdict != "inconclusive" or result.counts.launches:
            return report
        return structs.replace(report, reasons=(*_without_a_gpu(), *report.reasons))

    def record_first_non_finite(self) -> Capture:
        result = self.search()
        if result.found is None:
            report = self._report_of(result)
            why = [*(f"But {each.message}." for each in report.findings), *report.reasons]
            message = f"none of {plural(result.counts.tested, 'tested launch')} made NaN or infinity"
            raise InputError(message, hint=" ".join(why) or "Choose a launch with --kernel and --launch.")
        return result.found.recording

    def record(self, number: int) -> Capture:
        """Records the launch with this number among those of the kernel, or among all. Each process counts its own."""
        seen: Counter[int] = Counter()
        with contextlib.closing(AgentJob(self._command, self._settings)) as job:
            while isinstance(event := job.next_event(), LoadedKernel | AgentLaunch):
                if isinstance(event, AgentLaunch):
                    seen[event.link.pid] += 1
                    if seen[event.link.pid] > number:
                        return self._record(job, event, number)
                elif self._rank in (None, event.link.rank or 0):
                    event.link.watch(event.id, stops=not self._kernel or names_kernel(event.name, self._kernel))
            raise self._not_launched(event, number, max(seen.values(), default=0), job.gaps)

    def _record(self, job: AgentJob, stop: AgentLaunch, number: int) -> Capture:
        link, code = stop.link, KernelCode(stop.kernel)
        self._require_success(stop, "before")
        self._settings.progress.doing("reading the launch")
        caller = find_caller(job, link)
        launch = read_whole_launch(stop, code, self._limit, names=self._names(stop.kernel, caller))
        launch = replace(launch, code=code.ptx, number=number if self._kernel else stop.own_number)
        event = job.next_event(STOP_AT_EXIT)
        while isinstance(event, LoadedKernel) or (isinstance(event, AgentLaunch) and event.link is not link):
            event = job.next_event()
        if not isinstance(event, AgentLaunch):
            raise ToolError(f"{launch_named(stop)} did not end", hint="`gpudbg scan` places a hang or a crash.")
        self._require_success(event, "in")
        return capture_of(launch, link, Place(caller.file, caller.line) if caller.file and caller.line else None)

    @staticmethod
    def _require_success(stop: AgentLaunch, where: str) -> None:
        if stop.error:
            message = f"{where} {launch_named(stop)} the program met {error_name(stop.error)}"
            raise ToolError(message, hint="`gpudbg scan` places the fault.")

    def _names(self, kernel: LoadedKernel, caller: Caller) -> Sequence[str | None]:
        return self._sources.kernel(plain_name(kernel.name), caller.file).names

    def _not_launched(self, end: object, number: int, made: int, gaps: list[str]) -> InputError:
        of = (f" of `{self._kernel}`" if self._kernel else "") + (
            "" if self._rank is None else f" in rank {self._rank}"
        )
        hints = [f"It made {made:,}, and they are counted from 0."] if made else _without_a_gpu()
        if isinstance(end, Ended):
            if self._kernel and end.kernels and not made:
                hints.append(suggest(self._kernel, map(plain_name, end.kernels), "kernels that it launched"))
            hints.append(f"It {end.how}.{end.last_words}")
        if isinstance(end, Fault):
            hints.append(f"It was ended, because {end.message}.")
        hints += [f"But {gap}." for gap in gaps]
        return InputError(f"the program made no launch {number:,}{of}", hint=" ".join(hints))


def _without_a_gpu() -> list[str]:
    """Gives the likely reason why no launch was seen, if this machine has no GPU."""
    return [] if registry.has_gpu(registry.load("cuda")) else [_NO_GPU]


def left_out_of(capture: Capture) -> list[str]:
    """Says what a recording lacks, and what follows from that."""
    recording = capture.runs[0].recording
    assert recording and recording.whole
    remarks = []
    if size := sum(size for _, size in recording.whole.left_out):
        remarks.append(
            f"{size / 2**20:,.1f} MiB that its pointers can reach were left out. If the kernel uses them, a replay "
            "faults or differs: raise `gpudbg record --limit`."
        )
    if not recording.whole.binary.size:
        remarks.append("The kernel's code was not seen as it was loaded, so a replay needs --source.")
    return remarks
