"""Traces a captured launch in the simulator, checks the trace against the real run, and has it analysed.

It needs only the capture. Whatever goes wrong here, the verdict stays what it is with no trace.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

from gpudbg.capture.model import Capture, History, MemoryRange, Run, TraceResult
from gpudbg.errors import GpudbgError, describe_failure
from gpudbg.geometry import volume
from gpudbg.investigate import analyses, upstream
from gpudbg.investigate.exact_check import check_exactly, differs_by_rounding
from gpudbg.investigate.traced_blocks import BlockTracer
from gpudbg.investigate.upstream import Twin
from gpudbg.judge.blame import account, mending
from gpudbg.judge.pipeline import look_at, marks
from gpudbg.judge.runs import Judge
from gpudbg.judge.sequence import failed
from gpudbg.judge.trace import agreement, fusing
from gpudbg.judge.trace.agreement import Agreement, compare_with_run
from gpudbg.judge.trace.memory import TensorCells, dispatch_of, memory_worth_keeping, tensor_cells
from gpudbg.judge.trace.traced import TracedRun, user_lines
from gpudbg.judge.verdicts.conclusion import conclude
from gpudbg.sim.executor import Limits, run_grid, simulate
from gpudbg.sim.hazards import strays_from_no_tensor
from gpudbg.sim.program import Program
from gpudbg.sim.trace import Trace
from gpudbg.verdict import TraceStatus, TraceSummary, Verdict
from gpudbg.wording import plural, short_place

Follow = Callable[[], History]
"""Runs the program again, for the calls that lead up to the launch. Raises GpudbgError."""

SECONDS_WHEN_RIGHT, SECONDS_WHEN_WRONG = 10.0, 30.0
"""The budget for simulating. The analyses then get as much again."""
_MOST_THREADS_TO_RUN_ALL = 1 << 18
"""When all blocks add to the same cells, a grid of up to so many threads is simulated whole to check the trace."""
_DEVICE_ADDRESSES = range(1 << 32, 1 << 48)


@dataclass(frozen=True)
class Belief:
    status: TraceStatus
    reason: str
    is_usable: bool = True
    """Whether the trace is whole enough to analyse."""
    may_differ: bool = False


_MAGNIFIED = Belief(
    "agrees", "The simulator gives the same values as the run, to within rounding that the kernel magnifies."
)


def trace_capture(
    capture: Capture,
    verdict: Verdict,
    judge: Judge,
    timeout: float,
    compile_twin: Twin | None = None,
    follow: Follow | None = None,
) -> tuple[TraceResult, list[MemoryRange]]:
    """Traces the first run's recording, given the verdict with no trace. Also gives the memory that is worth keeping.

    >>> result, _ = trace_capture(capture, conclude(capture), Judge(recipe), timeout=120)
    >>> result.summary.status, result.summary.blocks
    ('agrees', ((0, 0, 0), (1, 0, 0), (0, 1, 0), (1, 1, 0)))
    """
    try:
        return _trace(capture, verdict, judge, timeout, compile_twin, follow)
    except Exception as error:
        summary = TraceSummary("unsupported", (), f"The simulator could not run the kernel: {describe_failure(error)}")
        return TraceResult(summary), memory_worth_keeping(capture.runs[0], None)


def _trace(
    capture: Capture, verdict: Verdict, judge: Judge, timeout: float, compile_twin: Twin | None, follow: Follow | None
) -> tuple[TraceResult, list[MemoryRange]]:
    run = capture.runs[0]
    has_failed = verdict.verdict in ("corrupt", "fault")
    budget = min(SECONDS_WHEN_WRONG if has_failed else SECONDS_WHEN_RIGHT, timeout)
    deadline = time.monotonic() + budget
    dispatch, tensors = dispatch_of(run), tensor_cells(run)
    failing = next((each for each in capture.runs if each.purpose in ("output", "repeat") and failed(each)), run)
    leads = [each.block for each in (verdict.fault, verdict.first_bad) if each and each.block]
    tracer = BlockTracer(dispatch, tensors, failing, deadline, judge.recipe)
    trace = tracer.trace(leads)
    belief = weigh_trace(capture, trace, tensors, budget, deadline)
    reason = belief.reason
    result = TraceResult(TraceSummary(belief.status))
    kept = memory_worth_keeping(run, trace)
    if belief.is_usable:
        if tracer.misses_the_writer(trace):
            reason += " None of these blocks wrote a wrong cell: name one with --block, or give the tensor an `owner`."
        trace = _in_less_memory(trace, run, kept, deadline) if has_failed else trace
        dispatch, reference = trace.team.dispatch, partial(judge.reference, run)
        deadline, good = time.monotonic() + budget, judge.good_recording(run)
        traced = TracedRun(run, dispatch, trace, belief.status, tensors, verdict, reference, deadline, good)
        try:
            hazards = analyses.find_hazards(traced)
            if time.monotonic() > traced.deadline:
                reason += f" The search for hazards stopped after {budget:g} s, so it may have missed some."
            is_undefined = any(each.kind in analyses.UNDEFINED for each in hazards)
            if belief.status == "differs" and not is_undefined and differs_by_rounding(traced, trace):
                belief, traced = _MAGNIFIED, replace(traced, status="agrees")
                reason = belief.reason
            hazards = [each for each in hazards if not belief.may_differ or each.kind in analyses.UNDEFINED]
            result.hazards = analyses.at_user_lines(traced, hazards)
            is_acquitted = False
            if _is_about_the_output(verdict) and not belief.may_differ and not is_undefined:
                # The rerun limits its own work, so that a busy machine does not change a verdict.
                backstop = time.monotonic() + min(SECONDS_WHEN_WRONG, timeout)
                check_exactly(capture, judge.recipe, replace(traced, deadline=backstop))
                is_acquitted = not any(map(failed, capture.runs))
            found = None
            if has_failed and not is_acquitted and judge.known_blame:
                result.blame = list(judge.known_blame)
            elif has_failed and not is_acquitted and (hazards or not belief.may_differ):
                if run.recording and compile_twin and mending.is_worth_a_twin(trace):
                    # CUTLASS takes longer to compile than the whole budget, which must not cost the blame.
                    seconds_left = traced.deadline - time.monotonic()
                    run.recording.unoptimised_ptx = compile_twin(run.recording.entry)
                    traced = replace(traced, deadline=time.monotonic() + seconds_left)
                found = account.find(traced, hazards)
                result.blame, result.path, result.depends_on = found.blame, found.path, found.depends_on
                result.cells = found.cells
            elif hazards:
                result.blame = account.for_hazards(traced, hazards)
            if not belief.may_differ and not judge.known_blame:
                result.look_at = look_at.lines_to_look_at(traced) if has_failed and not result.blame else []
                # With a hazard, the real run need not have moved its data as the trace did.
                result.pipeline = marks.marked_paths(traced, None if hazards else found)
            may_ask = has_failed and not is_acquitted and not verdict.fault and (follow or capture.history)
            if may_ask and upstream.may_lie_upstream(traced):
                reason += _add_history(capture, judge, follow)
                traced = replace(traced, deadline=time.monotonic() + budget)
                upstream.blame_across_launches(capture, judge, traced, found.mend if found else 0, result, compile_twin)
        except Exception as error:
            reason += f" The trace was not analysed to the end: {describe_failure(error)}"
    if not has_failed and failed(run) and (condemned := conclude(replace(capture, trace=None))).verdict == "corrupt":
        # Only the rerun has shown the output wrong, so the blocks that wrote those cells are still to be traced.
        return _trace(capture, condemned, judge, timeout, compile_twin, follow)
    result.summary = TraceSummary(belief.status, tuple(trace.team.blocks), reason)
    return result, kept


def _add_history(capture: Capture, judge: Judge, follow: Follow | None) -> str:
    """Gives the capture a judged history, or else gives a sentence on why it has none."""
    try:
        capture.history = follow() if follow else capture.history
    except GpudbgError as error:
        return (
            f" The kernel reads memory that may be wrong, and its writers were not followed: {describe_failure(error)}"
        )
    if capture.history:
        judge.judge_run(capture, capture.history.run)
    return ""


def _is_about_the_output(verdict: Verdict) -> bool:
    """Says whether nothing failed, or nothing before the output."""
    return verdict.fault is None and (verdict.first_bad is None or verdict.first_bad.stage == "exit")


def _in_less_memory(trace: Trace, run: Run, kept: list[MemoryRange], deadline: float) -> Trace:
    """Traces again on the memory that a capture keeps, if that is under half: blame copies it for each trial."""
    assert run.recording
    dropped = sum(each.contents.size for each in run.recording.memory) - sum(each.contents.size for each in kept)
    if 2 * dropped < trace.memory.size:
        return trace
    dispatch = dispatch_of(replace(run, recording=replace(run.recording, memory=kept)))
    again = simulate(dispatch, trace.team.blocks, Limits(deadline - time.monotonic()))
    return again if again.ending == trace.ending else trace


def weigh_trace(
    capture: Capture, trace: Trace, tensors: Mapping[str, TensorCells], budget: float, deadline: float
) -> Belief:
    """Says how far a trace of the first run can be believed."""
    return _ending(trace, capture.runs[0], budget) or _check_against_run(capture, trace, tensors, deadline)


def _ending(trace: Trace, run: Run, budget: float) -> Belief | None:
    """Says what to believe of a trace or a run that did not come to its end. Gives None when both did."""
    assert run.recording
    ending = trace.ending
    lines = user_lines(ending.line, run.recording.sources) if ending.line else []
    what = f"{ending.message.rstrip('.')}{f', at {short_place(lines[0].file, lines[0].line)}' if lines else ''}"
    if ending.kind == "unsupported":
        return Belief("unsupported", f"The trace ended early: {what}.", is_usable=False)
    if ending.kind == "limit":
        advice = "Try smaller sizes (--set), or one --block."
        return Belief("unchecked", f"The trace was given up, with a budget of {budget:g} s: {what}. {advice}", False)
    if run.fault:
        ours = "" if ending.kind == "finished" else f" The simulator stopped too: {what}."
        return Belief("unchecked", f"The run faulted, so it has no output to compare with.{ours}")
    if ending.kind != "finished":
        return Belief("differs", f"The run ended well, but the simulator stopped: {what}.", is_usable=False)
    strays = strays_from_no_tensor(trace)
    if any(int(address) in _DEVICE_ADDRESSES for stray in strays for address in stray.addresses[[0, -1]]):
        reason = "The blocks reached memory that was not recorded. List every pointer argument under [tensors]."
        return Belief("unchecked", reason, is_usable=False)
    return None


def _check_against_run(capture: Capture, trace: Trace, tensors: Mapping[str, TensorCells], deadline: float) -> Belief:
    if capture.backend == "sim":
        return Belief("unchecked", "The run was simulated too, so there is no real one to compare with.")
    run, dispatch, blocks = capture.runs[0], trace.team.dispatch, trace.team.blocks
    is_whole = len(blocks) == volume(dispatch.grid)
    found = compare_with_run(trace, run, tensors, whole_grid=is_whole)
    runs_all = (
        not found.compared
        and not is_whole
        and volume(dispatch.grid) * volume(dispatch.block) <= _MOST_THREADS_TO_RUN_ALL
    )

    def again(program: Program) -> Agreement | None:
        launch, limits = replace(dispatch, program=program), Limits(deadline - time.monotonic())
        other = run_grid(launch, limits) if runs_all else simulate(launch, blocks, limits)
        is_finished = other.ending.kind == "finished"
        return compare_with_run(other, run, tensors, whole_grid=is_whole or runs_all) if is_finished else None

    if runs_all:
        found = again(dispatch.program) or found
    as_compiled = fusing.fused if capture.on_gpu else fusing.unfused
    if found.differing and (second := again(as_compiled(dispatch.program))) and not second.differing:
        found = replace(second, inexact=found.inexact + found.differing)
    return _belief_in(found, trace, "GPU" if capture.on_gpu else "CPU")


def _belief_in(found: Agreement, trace: Trace, device: str) -> Belief:
    values = plural(found.compared, "value")
    if not found.compared:
        return Belief("unchecked", "These blocks alone decide no cell of a tensor, so there is nothing to compare.")
    if not found.differing:
        how = f", {found.inexact:,} of them to within rounding" if found.inexact else ""
        return Belief("agrees", f"The simulator gives the same {values} as the {device}{how}.")
    difference = f"The simulator and the {device} differ in {found.differing:,} of {values}: {found.example}."
    if agreement.depends_on_order_of_atomics(trace):
        return Belief("unchecked", f"The result depends on the order of atomics. {difference}", may_differ=True)
    return Belief("differs", difference, may_differ=True)
