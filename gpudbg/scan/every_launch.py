"""Joins the search of every launch for NaN, which the agent makes on the GPU, to a scan's rules."""

from __future__ import annotations

import mmap

from msgspec.structs import replace

from gpudbg.investigate.options import Options
from gpudbg.program.build import binary_of
from gpudbg.progress import Progress
from gpudbg.scan.record import AgentProgram
from gpudbg.scan.report import ReportedFinding, ScanReport
from gpudbg.scan.scanner import Scanner
from gpudbg.scan.timeline import Timeline
from gpudbg.targets.agent.library import AgentUnavailable
from gpudbg.targets.base import Ended

_ONLY_NAN = "The scan ended at that launch, and did not apply its other rules. Scan again when it is mended."
_NOT_PLACED = "A second run did not show it. Scan again, or if a child process launches the kernel, scan that alone."


class EveryLaunch:
    """A program with CUDA code of its own is searched after the rules, if they left launches unread or met a NaN.

    Any other, such as Python or a launcher of ranks, is searched first, since the rules see little of it.
    """

    def __init__(self, program: Scanner, options: Options, progress: Progress, kernel: str | None) -> None:
        self._program, self._options, self._progress, self._kernel = program, options, progress, kernel
        self._can_search = program.uses_agent
        self._report: ScanReport | None = None

    def before_the_rules(self) -> ScanReport | None:
        """Gives the scan's whole report, if the search has found a NaN or was interrupted."""
        if self._can_search and not self._has_own_kernels() and (report := self._search()):
            if report.verdict == "corrupt":
                return report.with_remarks(_ONLY_NAN)
            return report if report.interrupted else None
        return None

    def after_the_rules(self, timeline: Timeline) -> None:
        if not isinstance(timeline.end, Ended) or timeline.interrupted:
            return
        is_partial = timeline.gap or timeline.end.children or len(timeline.examined) < len(timeline.of("launch"))
        if is_partial or timeline.first_non_finite:
            self._search()
        if self._report and self._report.coverage.launches and self._report.verdict != "fault":
            timeline.was_searched = True
            timeline.non_finite_in_gap &= self._report.verdict != "corrupt"

    def added_to(self, report: ScanReport, timeline: Timeline) -> ScanReport:
        if self._program.no_agent:
            report = report.with_remarks(self._program.no_agent.remark)
        searched = self._report
        if searched and searched.verdict == "fault" and not report.findings:
            # It lay in a process that the rules do not follow, or it does not come in every run.
            findings = tuple(replace(each, fix=_NOT_PLACED) for each in searched.findings)
            return replace(report, verdict="fault", findings=findings, reasons=())
        if searched is None or not timeline.was_searched:
            return replace(report, interrupted=True) if searched and searched.interrupted else report
        findings = tuple(self._with_kernel_line(each, searched) for each in report.findings)
        # Where the rules have read the launch that makes it, they know more of what is meant.
        if not findings and not any(step.non_finite_outputs for step in timeline.examined):
            findings = searched.findings
        reasons = report.reasons + (() if findings else searched.reasons)
        verdict = (
            report.verdict if report.findings else "corrupt" if findings else "inconclusive" if reasons else "clean"
        )
        read = f"The other rules were applied to the first {report.coverage.launches:,} launches of one process."
        is_partial = not findings and report.coverage.launches < searched.coverage.launches
        return replace(
            report,
            verdict=verdict,
            findings=findings,
            coverage=report.coverage if report.findings else searched.coverage,
            reasons=reasons,
            remarks=(*report.remarks, *searched.remarks, *[read] * is_partial),
            interrupted=report.interrupted or searched.interrupted,
        )

    @staticmethod
    def _with_kernel_line(finding: ReportedFinding, searched: ScanReport) -> ReportedFinding:
        """Takes the search's finding for the rules' own, if it is of the same line and has been traced."""
        place = (finding.kind, finding.file, finding.line)
        traced = (each for each in searched.findings if each.kernel_line and each.line)
        return next((each for each in traced if (each.kind, each.file, each.line) == place), finding)

    def _has_own_kernels(self) -> bool:
        with binary_of(self._program.command).open("rb") as file:
            if not file.read(1):
                return False
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as image:
                return image.find(b".nv_fatbin\0") >= 0 or image.find(b"libcuda.so") >= 0

    def _search(self) -> ScanReport | None:
        if self._can_search and not self._program.no_agent:
            self._can_search = False
            try:
                self._report = AgentProgram(self._program.request, self._options, self._progress, self._kernel).scan()
            except AgentUnavailable as error:
                self._program.uses_agent, self._program.no_agent = False, error
        return self._report
