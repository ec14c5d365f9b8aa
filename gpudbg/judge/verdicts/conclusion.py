"""From the findings of all runs to one verdict. It needs no recipe. docs/verdicts.md states the rules."""

from __future__ import annotations

from gpudbg.capture.model import Capture, Finding
from gpudbg.judge import provenance
from gpudbg.judge.sequence import Event
from gpudbg.judge.verdicts import doubts, explain, ranking, remarks
from gpudbg.judge.verdicts.case import Case
from gpudbg.verdict import LastGood, Origin, Outcome, StageResult, Status, Verdict, worst


def conclude(capture: Capture) -> Verdict:
    case = Case(capture)
    stages = tuple(_stage(case, name) for name in ("launch", *case.pipeline, "exit"))
    reasons = () if case.bad or case.faulted else doubts.reasons(case, stages)
    outcome: Outcome = "fault" if case.faulted else "corrupt" if case.bad else "inconclusive" if reasons else "clean"
    watcher = case.bad.run if case.bad and case.bad.block else case.watched[-1] if case.watched else None
    return Verdict(
        verdict=outcome,
        kernel=capture.kernel,
        backend=capture.backend,
        device=next((run.device for run in capture.runs if run.device), None),
        method=watcher.method if watcher else "none",
        coverage=case.coverage,
        stages=stages,
        first_bad=explain.first_bad(capture, case.bad) if case.bad else None,
        last_good=_last_good(capture, case.good),
        patterns=ranking.patterns(case),
        fault=case.faulted.fault if case.faulted else None,
        reasons=reasons,
        remarks=remarks.remarks(case),
        suspect=provenance.suspect(capture) if _is_unexplained(case) else None,
    )


def _is_unexplained(case: Case) -> bool:
    """Whether the output went wrong under watching, and no stage did."""
    return case.bad is not None and case.bad.stage == "exit" and not any(map(case.missed_the_bug, case.watched))


def _last_good(capture: Capture, good: Event | None) -> LastGood | None:
    if good is None:
        return None
    file, line = explain.place(capture, good.stage)
    return LastGood(good.stage, good.block, good.iteration, file, line, tuple(good.having("right")))


def _stage(case: Case, name: str) -> StageResult:
    events = [event for event in case.events if event.stage == name]
    status = _end_status(case, name, events) if name in ("launch", "exit") else _status(case, name, events)
    origin = _origin(case, name, events) if status == "wrong" else None
    visits, bound = case.coverage.visits.get(name, 0), _bound(events) if status == "right" else None
    return StageResult(name, status, visits, *explain.place(case.capture, name), origin, bound)


def _bound(events: list[Event]) -> str | None:
    """The first that allows any difference, of the buffers that passed."""
    passed = ((name, event.readings[name].finding) for event in events for name in event.having("right"))
    return next(
        (f"`{name}` {one.tolerance}" for name, one in passed if one and one.tolerance not in (None, "exact")), None
    )


def _end_status(case: Case, name: str, events: list[Event]) -> Status:
    status = worst(event.status for event in events)
    stopped = case.launched is None if name == "launch" else any(run.fault for run in case.plain or case.runs)
    return "unreached" if stopped and status != "wrong" else status


def _status(case: Case, name: str, events: list[Event]) -> Status:
    if events:
        is_unexplained = not (case.bad or case.faulted) and any(map(doubts.has_unexplained_absence, events))
        is_skipped = name in case.bypassed or name in case.unexplained_skips
        return "missing" if is_unexplained or is_skipped else worst(event.status for event in events)
    counts = [count for run in case.watched for count in run.counts if count.stage == name]
    if counts and not any(count.expected for count in counts):
        return "seen"
    return "unreached" if any(name in run.stages and not run.cut_short for run in case.watched) else "unexamined"


def _origin(case: Case, name: str, events: list[Event]) -> Origin | None:
    if case.bad is None or case.bad.stage == name:
        return "born" if case.bad else None
    findings = _wrong_findings(events)
    # What is no copy of the earlier buffer that `from` names went wrong after that buffer, right or not.
    if any(finding.source and finding.source not in case.bad.run.at_launch for finding in findings):
        return "born"
    origins = {finding.origin for finding in findings}
    # A first error that only `from` or `visits` shows was unknown when the later ones were put to the test.
    was_known = any(finding.origin == "born" for finding in _wrong_findings([case.bad]))
    if "born" in origins and was_known and case.varied is None:
        return "born"
    return "inherited" if "inherited" in origins and "born" not in origins else None


def _wrong_findings(events: list[Event]) -> list[Finding]:
    findings = (reading.finding for event in events for reading in event.readings.values())
    return [finding for finding in findings if finding and finding.status == "wrong"]
