"""Puts what the agent's search found into a scan's report."""

from __future__ import annotations

from collections.abc import Iterator

from gpudbg.scan.non_finite.search import FirstNonFinite, SearchResult
from gpudbg.scan.report import INTERRUPTED, ReportedFinding, ScanCoverage, ScanReport
from gpudbg.targets.agent.callers import Caller
from gpudbg.targets.agent.events import AgentLaunch
from gpudbg.targets.agent.link import error_name
from gpudbg.targets.base import Ended, Interrupted
from gpudbg.targets.symbols import names_kernel, plain_name
from gpudbg.verdict import Fault, Outcome
from gpudbg.wording import listing, plural, short_place

_NAMES_SHOWN = 3
FIX = "Look for a division by zero, an overflow, or the root or logarithm of a negative number."
FIX_AN_INPUT = "No tested launch wrote it. Look at what the host copied there, and for memory that nothing has set."


def report_of(result: SearchResult, kernel: str | None) -> ScanReport:
    findings = tuple(_findings(result))
    reasons = () if findings else tuple(reasons_of(result, kernel))
    verdict: Outcome = "corrupt" if result.found else "fault" if findings else "inconclusive" if reasons else "clean"
    is_interrupted = isinstance(result.end, Interrupted)
    coverage = ScanCoverage(result.counts.launches, result.counts.tested, not (result.gaps or is_interrupted))
    return ScanReport(verdict, findings, (), coverage, "cuda", reasons, tuple(_remarks(result)), is_interrupted)


def launch_named(stop: AgentLaunch) -> str:
    rank = stop.link.rank
    where = ("" if rank is None else f" of rank {rank}") + " (in a graph)" * stop.in_graph
    return f"launch {stop.number:,}{where}, `{plain_name(stop.kernel.name)}`,"


def _findings(result: SearchResult) -> Iterator[ReportedFinding]:
    if result.found:
        yield finding_of(result.found)
    if result.failed:
        stop, caller = result.failed
        message = f"{launch_named(stop)} or work before it, ended with {error_name(stop.error)}"
        fix = "Without --nan, `gpudbg scan` has the debugger place it."
        yield ReportedFinding("device-fault", message, *caller, None, fix, False, rank=stop.link.rank)


def finding_of(found: FirstNonFinite) -> ReportedFinding:
    change, birth, trace = found.output.change, found.birth, found.recording.trace
    assert change and found.output.dtype is not None and trace
    guessed = "" if found.output.is_declared else f", taken as {found.output.dtype.name}"
    evidence = f"Of the values that it writes{guessed}, {change.tally}. "
    evidence += f"The first is element {change.first_non_finite:,}. "
    evidence += (
        f"{birth.why} {trace.summary.reason}" if birth else f"They may come from an input. {trace.summary.reason}"
    )
    is_passed_on = birth is not None and birth.origin == "input"
    verb = "write" if is_passed_on else "make"
    return ReportedFinding(
        "non-finite",
        f"{launch_named(found.stop)} is the first to {verb} NaN or infinity, in `{found.name}`",
        *found.caller,
        evidence,
        FIX_AN_INPUT if is_passed_on else FIX,
        suspicion=birth is None or is_passed_on,
        kernel_file=birth.line.file if birth and birth.line else None,
        kernel_line=birth.line.line if birth and birth.line else None,
        rank=found.stop.link.rank,
    )


def reasons_of(result: SearchResult, kernel: str | None) -> Iterator[str]:
    end, counts = result.end, result.counts
    if isinstance(end, Interrupted):
        yield INTERRUPTED
    if isinstance(end, Fault):
        yield f"It was ended early, because {end.message}."
    if isinstance(end, Ended) and not end.has_succeeded:
        yield f"The program {end.how}.{end.last_words}"
    if kernel and not any(names_kernel(name, kernel) for name in result.kernels):
        yield f"No launch of `{kernel}` was seen."
    elif not counts.tested:
        yield "No launch that can write floating-point values was seen."
    yield from (f"{gap[0].upper()}{gap[1:]}." for gap in result.gaps)
    if counts.cut:
        yield f"In {plural(counts.cut, 'launch')}, only the first GiB behind a pointer was tested."
    if result.untraced_infinity:
        yield f"{_first_infinity(*result.untraced_infinity)} With no trace of it, that may be an overflow or be meant."
    if result.given_up:
        yield f"Integers of {_names(result.given_up)} kept looking like NaN or infinity, so its test was given up."
    if kernels := result.meant.get("NaN"):
        yield f"{_names(kernels)} wrote NaN that may be meant, as a fill's is, and so may hide one that is not."


def _remarks(result: SearchResult) -> Iterator[str]:
    if result.counts.launches and not result.found:
        processes = f" in {result.processes} processes" if result.processes > 1 else ""
        yield (
            f"{result.counts.tested:,} of {plural(result.counts.launches, 'launch')}{processes} were tested on the GPU "
            "for new NaN and infinity behind their pointers. The rest write no floats, are collectives, or were not "
            "chosen."
        )
    if result.found and result.untraced_infinity:
        yield f"{_first_infinity(*result.untraced_infinity)} The NaN may come from that."
    for special in ("minus infinity", "infinity"):
        if (kernels := result.meant.get(special)) and not (special == "infinity" and result.untraced_infinity):
            yield f"{_names(kernels)} wrote {special}, which was taken for a mask or a fill."
    if result.thinned:
        yield f"Other data of {_names(result.thinned)} kept looking like NaN, so not all its values were tested."


def _first_infinity(stop: AgentLaunch, caller: Caller) -> str:
    place = f", at {short_place(caller.file, caller.line)}" if caller.file else ""
    return f"L{launch_named(stop)[1:]} is the first to write infinity{place}."


def _names(kernels: list[str]) -> str:
    names = [f"`{name}`" for name in dict.fromkeys(kernels)]
    return listing(
        [*names[:_NAMES_SHOWN], *([plural(len(names) - _NAMES_SHOWN, "other")] * (len(names) > _NAMES_SHOWN))]
    )
