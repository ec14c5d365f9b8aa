"""`gpudbg scan`: a run for the rules, another when NaN needs explaining, and the search of every launch for NaN."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import replace

from gpudbg.investigate.options import Options
from gpudbg.program.command_line import CommandLine
from gpudbg.progress import Progress
from gpudbg.scan import rules
from gpudbg.scan.cpu_artefacts import without_cpu_artefacts
from gpudbg.scan.every_launch import EveryLaunch
from gpudbg.scan.finding import ScanFinding, place
from gpudbg.scan.recorder import Watch
from gpudbg.scan.report import INTERRUPTED, ReportedFinding, ScanCoverage, ScanReport
from gpudbg.scan.scanner import Scanner
from gpudbg.scan.timeline import ApiCall, Timeline
from gpudbg.scan.timeline_rows import events
from gpudbg.targets.base import Ended
from gpudbg.targets.calls import FollowedCall
from gpudbg.targets.cuda.visibility import HiddenGpus
from gpudbg.verdict import Outcome
from gpudbg.wording import listing


def scan(
    request: CommandLine, options: Options, progress: Progress, *, kernel: str | None = None, everything: bool = False
) -> ScanReport:
    """Runs a program, and applies the rules to the calls that it made.

    >>> scan(CommandLine.parse(["sum.cu"], [], Path.cwd()), Options("cpu"), Progress()).findings[0].kind
    'memset-elements'
    """
    program = Scanner(request, options, progress)
    search = EveryLaunch(program, options, progress, kernel)
    watch = Watch(kernel, everything, every_launch=everything)
    try:
        if report := search.before_the_rules():
            return report
        timeline = program.record(watch)
    except HiddenGpus as hidden:
        message = "no kernel can be launched, so any work runs on the CPU"
        found = _found(ScanFinding("no-launch", None, message, hidden.hint or "", hidden.message))
        return ScanReport(
            "fault", (found,), (), ScanCoverage(0, 0, False), program.backend.name, (), ("It was not run.",)
        )
    search.after_the_rules(timeline)
    control = _control(program, watch, timeline, progress)
    if control and control.interrupted:
        timeline.interrupted, control = True, None
    findings = rules.find(timeline, control, kernel, os.environ if program.backend.on_gpu else {})
    reasons = [*_reasons(timeline, control), *([] if findings else rules.doubts(timeline, kernel))]
    if program.backend.name == "rocm":
        findings = [replace(each, fix=re.sub(r"\bcuda(?=[A-Z])", "hip", each.fix)) for each in findings]
    if findings and program.backend.name == "cpu":
        findings, doubts = without_cpu_artefacts(findings, timeline, request)
        reasons += doubts
    # On a GPU those are a library's own. The CPU back end has no libraries.
    if not program.backend.on_gpu and (missed := _passed_over(timeline)):
        reasons.append(f"The launch at {place(missed.call)} was passed over, so its buffers were not read.")
    if options.backend == "auto" and not program.backend.on_gpu:
        reasons.append("No GPU was found, so this ran on the CPU back end. Pass --backend cpu if that is enough.")
    launches = [step for step in timeline.of("launch") if not step.after_gap]
    is_complete = timeline.gap is None and not timeline.interrupted
    coverage = ScanCoverage(len(launches), sum(bool(step.arguments) for step in launches), is_complete)
    report = ScanReport(
        _outcome(findings, reasons),
        tuple(map(_found, findings)),
        events(timeline),
        coverage,
        program.backend.name,
        tuple(reasons),
        tuple(_remarks(timeline, has_findings=bool(findings))),
        timeline.interrupted,
    )
    return search.added_to(report, timeline)


def _control(program: Scanner, watch: Watch, timeline: Timeline, progress: Progress) -> Timeline | None:
    """Runs the program again with zeros in new memory, to tell its own NaN from the marker's. None if needless."""
    first = timeline.first_non_finite
    if timeline.interrupted or not (first or timeline.non_finite_in_gap):
        return None
    if not first:
        progress.remark("NaN or infinity appeared in launches that were skipped, so they are searched one by one.")
    zeroed = replace(watch, fill=b"\0", every_launch=True)
    control = program.record(zeroed, first.number if first else None, to_non_finite=True)
    control.take_places_from(timeline)
    return control


def _passed_over(timeline: Timeline) -> ApiCall | None:
    followed = timeline.of("launch") if timeline.gap is None and not timeline.interrupted else []
    return next((step for step in followed if not step.call.entry and not step.call.error), None)


def _outcome(findings: list[ScanFinding], reasons: list[str]) -> Outcome:
    if any(finding.kind in rules.FAULTS for finding in findings):
        return "fault"
    return "corrupt" if findings else "inconclusive" if reasons else "clean"


def _found(finding: ScanFinding) -> ReportedFinding:
    file, line = (finding.at.file, finding.at.line) if finding.at else (None, None)
    function = finding.at.caller if isinstance(finding.at, FollowedCall) else None
    fix = finding.fix or None
    return ReportedFinding(
        finding.kind, finding.message, file, line, function, finding.evidence, fix, finding.is_suspicion
    )


def _reasons(timeline: Timeline, control: Timeline | None) -> Iterator[str]:
    followed = sum(not step.after_gap for step in timeline.of("launch"))
    if timeline.interrupted:
        yield INTERRUPTED
    if timeline.gap and not timeline.was_searched:
        seen = f"Only launches 0 to {followed - 1:,} were followed" if followed else "No launch was followed"
        advice = "" if timeline.of("graph") else " --all follows every one, and --kernel NAME waits for one kernel."
        yield f"{seen}: {timeline.gap}.{advice}"
    if timeline.non_finite_in_gap and not (control and control.first_non_finite) and not timeline.first_non_finite:
        why = "" if control is None else ", but no launch made it when new memory held zeros"
        yield f"NaN or infinity appeared later{why}. Use --all."
    if timeline.cut_buffers:
        yield f"Not all of {_names(timeline.cut_buffers)} was read. --all reads large buffers whole."
    if (
        isinstance(timeline.end, Ended)
        and followed
        and not timeline.was_searched
        and not any(step.call.error or any(use.before for use in step.uses) for step in timeline.of("launch"))
    ):
        yield "No kernel's buffers were read: each was a framework's own, or had no pointer to device memory."


def _remarks(timeline: Timeline, *, has_findings: bool) -> Iterator[str]:
    end = timeline.end
    if isinstance(end, Ended) and end.children and timeline.of("launch") and not timeline.was_searched:
        yield "The program started other processes. Any kernels that they launched were not seen."
    if isinstance(end, Ended) and not end.has_succeeded and has_findings:
        yield f"The program {end.how}.{end.last_words}"
    if not any(step.call.file for step in timeline.steps) and timeline.of("launch") and not timeline.pooled:
        yield "Built with `-g -lineinfo`, which keeps it optimised, it would show file:line and the arguments' names."
    packed = {step.kernel for step in timeline.examined if step.structs}
    if packed:
        yield f"Pointers inside the struct arguments of {_names(sorted(packed))} are not followed."
    strangers = {use.name for step in timeline.examined for use in step.uses if use.is_unknown}
    if strangers and not timeline.pooled:
        yield f"{_names(sorted(strangers))} pointed to memory that no allocation is known for, so that was not read."
    on_host = {use.name for step in timeline.examined for use in step.uses if use.is_host}
    for name in sorted(on_host) if isinstance(end, Ended) else ():
        yield f"`{name}` is a host pointer. It caused no fault here, but it will on a GPU that cannot read host memory."


def _names(names: list[str]) -> str:
    return listing([f"`{name}`" for name in names])
