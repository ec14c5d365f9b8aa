"""What a verdict's reader should know besides. A remark never changes the verdict."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from gpudbg.geometry import show, volume
from gpudbg.judge.sequence import Event, exit_of, findings_by_buffer, same_inputs
from gpudbg.judge.verdicts import doubts, explain, ranking, reruns
from gpudbg.judge.verdicts.case import Case
from gpudbg.wording import short_place

_ONLY_ON_A_GPU = re.compile(r"#\s*if(?:def)?\s[^\n!<|]*__CUDA_ARCH__[^\n<|]*\n[^#]*(?:#\s*pragma[^#]*)*#\s*endif")
"""A conditional that has no #else."""
_DIFFERS_ON_A_GPU = re.compile(r"#\s*(?:el)?if[^\n]*__CUDA_ARCH__")
_INDIRECT_UPDATE = re.compile(r"\w\[[^][;\n]*\[[^][;\n]*\][^][;\n]*\] *(?:\+\+|--|[-+|]=)")
"""As `bins[data[i]]++`, where the data decide whether two threads meet."""


def remarks(case: Case) -> tuple[str, ...]:
    found: list[str] = []
    if case.bad is not None:
        found += _on_the_bug(case, case.bad)
    if case.faulted is not None and case.plain and not any(run.fault for run in case.plain):
        found.append("It faults only while it is watched. Undefined behaviour can hide in an optimised build.")
    if case.bad or case.faulted:
        found += doubts.limits(case)
    found += [*_on_the_runs(case), *_on_the_readings(case), *case.capture.remarks]
    if not case.capture.on_gpu:
        found += _on_the_cpu(case.capture.sources, has_failed=bool(case.bad or case.faulted))
    return tuple(dict.fromkeys(found))


def _on_the_bug(case: Case, bad: Event) -> Iterator[str]:
    finding = None if bad.miscount else bad.readings[bad.having("wrong")[0]].finding
    is_inferred = finding is not None and finding.formula is not None
    if is_inferred and not explain.is_race(bad):
        yield "`from` takes most cells to be as meant. The mistake may be in those, or in what reads the others."
    if bad.stage != "exit" and {exit_of(run).status for run in case.runs if run.at_exit} == {"right"}:
        key = "`at_launch`" if bad.stage == "launch" else "`visits`" if bad.miscount else "`expect`"
        key = "`from`" if is_inferred else key
        culprit = f"{key} or the stage's place" if explain.is_race(bad) else key
        yield f"The output is right, so the {culprit} may be at fault, rather than the kernel."
    for stage in case.bypassed:
        yield f"Some threads never came to `{stage}`, and some output was never written: check what keeps them away."
    if case.changed_by_watching:
        yield doubts.changed(case.changed_by_watching)
    if any(map(case.missed_the_bug, case.watched)):
        yield "The output was right in the run that was watched, so the stages that were right there prove nothing."
    elif bad.stage == "exit" and case.watched:
        covered = case.coverage
        if covered.iterations or (covered.grid and len(covered.blocks) < volume(covered.grid)):
            yield "No watched stage is wrong, so the error may begin in a block or an iteration that was not."
    if case.varied is not None and ranking.is_alike_in_both_orders(case, bad):
        yield f"The output also depends on the order of the threads ({case.varied}), but `{bad.stage}` does not."
    if case.varied is None and (steady := reruns.steadiness(case.plain)):
        yield steady


def _on_the_runs(case: Case) -> Iterator[str]:
    if case.varied is not None and case.faulted and case.bad is None:
        yield f"The output varies between runs on the same inputs: {case.varied} changed."
    if case.launched and any(run.at_launch and not same_inputs(run, case.launched) for run in case.runs):
        yield "The program's inputs differ from run to run, so each run was judged on its own, and none compared."
    if not (case.bad or case.faulted) and {event.stage for event in case.events if event.having("right")} == {"launch"}:
        yield "Only `at_launch` was judged, and nothing that the kernel computed. Give the output an `expect`."
    for poison in case.runs_for("poison"):
        if twin := next((run for run in case.plain if run.reverse == poison.reverse), None):
            yield from reruns.poison_remarks(twin, poison, steady=case.varied is None)
        yield from reruns.unset_shared(poison, case.events)


def _on_the_readings(case: Case) -> Iterator[str]:
    """Of each buffer, the first visit that has anything to remark on."""
    for (stage, name), cases in findings_by_buffer(case.events).items():
        # A map or a count taken from a half-written buffer says nothing.
        if case.bad and case.bad.stage == stage and explain.is_race(case.bad):
            continue
        for event, finding in [one for one in cases if one[1].remarks][:1]:
            is_general = event.block is None or all(other.remarks == finding.remarks for _, other in cases)
            where = (
                "" if is_general or not event.block else f" (block {show(event.block)}, iteration {event.iteration})"
            )
            yield from (f"`{name}` at `{stage}`{where}: {remark}" for remark in finding.remarks)
    for run in () if case.runs_for("poison") else case.plain[:1]:
        for name in reruns.right_from_the_start(run):
            yield f"`{name}` was right already at launch, so a kernel that never wrote it would pass too."


def _on_the_cpu(sources: Mapping[str, str], *, has_failed: bool) -> Iterator[str]:
    if place := _first_place(_ONLY_ON_A_GPU if has_failed else _DIFFERS_ON_A_GPU, sources):
        result = "That may be the cause." if has_failed else "That code was not checked."
        yield f"The CPU back end leaves out code that needs `__CUDA_ARCH__`, as at {place}. {result}"
    yield "This ran on the CPU back end, which proves nothing about a GPU."
    if not has_failed and (place := _first_place(_INDIRECT_UPDATE, sources)):
        yield f"Threads take turns there, so if {place} needs an atomic, that cannot show."


def _first_place(pattern: re.Pattern[str], sources: Mapping[str, str]) -> str | None:
    for file, text in sources.items():
        if found := pattern.search(text):
            return short_place(file, text.count("\n", 0, found.start()) + 1)
    return None
