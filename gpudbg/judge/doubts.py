"""Why a check in which nothing was wrong may still prove little. Each reason says what to do."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from gpudbg.capture.model import Capture, Finding, Run
from gpudbg.dtypes import is_integer
from gpudbg.judge import contents
from gpudbg.judge.coverage import absent_threads
from gpudbg.judge.sequence import Event, exit_of
from gpudbg.verdict import Coverage, StageResult


def findings_by_buffer(events: list[Event]) -> dict[tuple[str, str], list[tuple[Event, Finding]]]:
    found: dict[tuple[str, str], list[tuple[Event, Finding]]] = defaultdict(list)
    for event in events:
        for name, reading in event.readings.items():
            if reading.finding is not None:
                found[event.stage, name].append((event, reading.finding))
    return found


def about_readings(events: list[Event]) -> Iterator[str]:
    for (stage, name), cases in findings_by_buffer(events).items():
        findings = [finding for _, finding in cases]
        for doubt in next((finding.doubts for finding in findings if finding.doubts), ()):
            yield f"`{name}` at `{stage}`: {doubt}"
        # A tile beyond the edge is all zeros by right, so one visit that zeros would fail is enough.
        passed = [finding for finding in findings if finding.status == "right"]
        if passed and all(finding.zeros_would_pass for finding in passed):
            yield (
                f"`{name}` at `{stage}` would pass if it held only zeros ({passed[0].tolerance}). "
                "Tighten `atol`, or use inputs that give larger values (--inputs random)."
            )
        if all(finding.status == "unexamined" for finding in findings):
            yield f"`when` and `where` leave nothing of `{name}` to judge at `{stage}`. Loosen them, or choose another --block."


def about_stages(stages: tuple[StageResult, ...], covered: Coverage, watched: list[Run]) -> Iterator[str]:
    looked_at = {name for run in watched for name in run.stages}
    for stage in stages[1:-1]:
        if stage.status == "unreached":
            option = "--block or --iteration" if covered.iterations else "--block"
            yield (
                f"No thread that was watched came to `{stage.name}` ({covered.summary}). "
                f"Move its anchor to code that runs, or choose another {option}."
            )
    if skipped := [f"`{stage.name}`" for stage in stages[1:-1] if not stage.visits and stage.name not in looked_at]:
        yield f"No run watched {', '.join(skipped)}. Check the recipe again, to the end."


def about_absent_threads(events: list[Event]) -> dict[str, str]:
    """By stage. A thread that skips a stage may have skipped its work, and only a right output shows otherwise."""
    return {
        event.stage: (
            f"Some threads never came to `{event.stage}`, and no right output shows that they had nothing to do. "
            "Say which threads count with `when` or `where`, or give the output an `expect`."
        )
        for event in events
        if absent_threads(event) and exit_of(event.run).status != "right"
    }


def about_expectations(events: list[Event]) -> Iterator[str]:
    findings = [reading.finding for event in events for reading in event.readings.values() if reading.finding]
    if any(finding.expected is not None or finding.doubts for finding in findings):
        return
    if any(finding.status == "copied" for finding in findings):
        yield (
            "`from` shows that values were copied, but a regular and wrong map passes too. "
            "Give the output an `expect`, or compare with a good run (--against)."
        )
    else:
        yield "Nothing was expected, so nothing was checked. Add an `expect`, or compare with a good run (--against)."


def about_constant_inputs(run: Run, events: list[Event]) -> Iterator[str]:
    """All-equal values hide every mistake of place."""
    findings = [reading.finding for event in events for reading in event.readings.values() if reading.finding]
    used = {name for finding in findings for name in (*finding.uses, finding.source)}
    declared = {
        name for name, reading in run.at_launch.items() if reading.finding and reading.finding.expected is not None
    }
    tensors = {
        name: reading for name, reading in run.at_launch.items() if name not in declared and reading.values.size > 1
    }
    outputs = {
        name for name, reading in run.at_exit.items() if reading.finding and reading.finding.expected is not None
    }
    outputs |= {name for name in tensors if not contents.is_unchanged(tensors[name], run.at_exit.get(name))}
    # An output that is also read, such as an accumulator, counts only when the kernel has no other input.
    inputs = (used & tensors.keys()) - outputs or used & tensors.keys() or tensors.keys() - outputs
    constant = {name: value for name in sorted(inputs) if (value := contents.constant(tensors[name])) is not None}
    if len(constant) < len(inputs):
        constant = {name: value for name, value in constant.items() if not is_integer(tensors[name].values.dtype)}
    if constant:
        listed = ", ".join(f"`{name}` is all {value}" for name, value in constant.items())
        can_fill = not any(is_integer(tensors[name].values.dtype) for name in constant)
        advice = (
            "Run it with --inputs random."
            if can_fill
            else "Give the program inputs that vary: --inputs spares integers."
        )
        yield f"Constant inputs ({listed}) hide any value that is in the wrong place. {advice}"


def about_the_back_end(capture: Capture, plain: list[Run]) -> Iterator[str]:
    if not capture.on_gpu:
        if capture.backend_was_automatic:
            yield (
                "It passed on the CPU back end, which was chosen only because no GPU can be used here. "
                "Run it on a GPU, or pass --backend cpu to accept the CPU."
            )
        return
    exits = [exit_of(run) for run in plain if run.optimised and run.at_exit]
    if not exits and any(run.at_exit for run in plain):
        yield "Only a debug build was run, and that can cure a bug. Check the optimised build too."
    elif not exits:
        yield (
            "No output was read from the optimised build with nothing watched, and watching can cure a bug. "
            "List the output under [tensors], with an `expect`."
        )
    elif all(event.status in ("seen", "unexamined") for event in exits):
        yield "Watching can cure a bug, so `clean` needs a right output from the optimised build. Give the output an `expect`."
