"""From the findings of all runs to one verdict. It needs no recipe. docs/verdicts.md states the rules."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

from gpudbg.capture.model import Capture, Run
from gpudbg.geometry import show
from gpudbg.judge import doubts, explain, reruns, sequence
from gpudbg.judge.coverage import coverage
from gpudbg.judge.sequence import Event, exit_of, launch_of, same_inputs
from gpudbg.verdict import Fault, LastGood, Origin, Outcome, Pattern, StageResult, Status, Verdict, worst

_ENDS = ("launch", "exit")


def conclude(capture: Capture) -> Verdict:
    return _Case(capture).verdict()


class _Case:
    def __init__(self, capture: Capture) -> None:
        self.capture = capture
        self.names = [name for name in capture.places if name not in _ENDS]
        self.plain = [run for run in capture.runs if run.purpose in ("output", "repeat")]
        self.poisons = [run for run in capture.runs if run.purpose == "poison"]
        self.all_watched = [run for run in capture.runs if run.purpose == "stages"]
        self.failing = [run for run in self.plain if run.fault or exit_of(run).status == "wrong"]
        self.watched = self._telling_runs()
        self.runs = [*self.plain, *self.watched]
        self.sequences = sequence.sequences(self.watched, self.names)
        visits = _without_reread([event for events in self.sequences for event in events])
        self.events = [*map(launch_of, self.runs), *visits, *map(exit_of, self.runs)]
        self.launch = next((run.launch for run in self.runs if run.launch), None)
        self.coverage = coverage(self.launch, self.watched, self.events)

    def _escaped(self, run: Run) -> bool:
        """Whether the bug that shows with nothing watched did not happen in this watched run."""
        return bool(self.failing) and run.fault is None and exit_of(run).status in ("right", "rounding")

    def _is_artefact(self, run: Run) -> bool:
        """Stops make a kernel slow, and a debug build makes it large: neither is the kernel's fault."""
        ended = bool(self.plain) and not any(other.fault for other in self.plain)
        return run.purpose == "stages" and ended and run.fault is not None and run.fault.kind != "exception"

    def _telling_runs(self) -> list[Run]:
        """Leaves out a watched run that missed the bug or broke down, when another method did better."""

        def has_wrong_visit(run: Run) -> bool:
            readings = (reading for visit in run.visits for reading in visit.buffers.values())
            return any(sequence.status_of(reading) == "wrong" for reading in readings)

        sound = [run for run in self.all_watched if not self._escaped(run) and not self._is_artefact(run)]
        found = any(map(has_wrong_visit, sound))

        def is_replaced(run: Run) -> bool:
            if self._is_artefact(run):
                return any(other.method != run.method for other in sound)
            return self._escaped(run) and bool(sound) and (found or not has_wrong_visit(run))

        return [run for run in self.all_watched if not is_replaced(run)]

    @cached_property
    def faulted(self) -> Run | None:
        """A watched run if there is one, because a debug build gives the better place."""
        runs = [run for run in self.runs if run.fault and not self._is_artefact(run)]
        return next((run for run in runs if run.fault and run.fault.line is not None), runs[0] if runs else None)

    @cached_property
    def varied(self) -> reruns.Difference | None:
        return next(filter(None, (reruns.difference(self.plain[0], run) for run in self.plain)), None)

    def _twins(self, run: Run) -> list[Run]:
        """The runs that differ from this one only in not being watched."""
        return [other for other in self.plain if other.reverse == run.reverse and same_inputs(other, run)]

    @cached_property
    def cured(self) -> bool:
        """The output is wrong whenever nothing is watched, and right whenever something is."""
        ended = [run for run in self.watched if run.at_exit]
        twins = [twin for run in ended for twin in self._twins(run)]
        all_wrong = bool(twins) and all(exit_of(twin).status == "wrong" for twin in twins)
        return all_wrong and all(map(self._escaped, ended))

    @cached_property
    def worst_moment(self) -> tuple[Event, list[Event]] | None:
        """The first wrong event, and those that can be trusted to have come before it."""
        for run in self.runs:
            if launch_of(run).status == "wrong":
                return launch_of(run), []
        for events, at in sequence.earliest_first(self.sequences):
            if events[at].status == "wrong":
                return events[at], [] if self._escaped(events[at].run) else [launch_of(events[at].run), *events[:at]]
        bad = next((exit_of(run) for run in self.runs if exit_of(run).status == "wrong"), None)
        if bad is None or self.cured:
            return None
        alike = [run for run in self.watched if exit_of(run).status == "wrong" and same_inputs(run, bad.run)]
        return bad, [launch_of(bad.run), *self._first_sequence(alike, None)]

    def _first_sequence(self, runs: list[Run], fault: Fault | None) -> list[Event]:
        """That of the lowest block, or of the one that faulted, as far as these runs saw it."""
        chosen = set(map(id, runs))
        for events in self.sequences:
            if fault is None or fault.block in (None, events[0].block):
                if own := [event for event in events if id(event.run) in chosen]:
                    return own
        return []

    def _last_good(self) -> LastGood | None:
        if self.worst_moment is not None:
            before = self.worst_moment[1]
        elif self.faulted is not None:
            faulty = [run for run in self.watched if run.fault]
            before = [launch_of(self.faulted), *self._first_sequence(faulty, self.faulted.fault)]
        else:
            return None
        good = next((event for event in reversed(before) if event.status == "right"), None)
        if good is None:
            return None
        file, line = explain.place(self.capture, good.stage)
        return LastGood(good.stage, good.block, good.iteration, file, line, tuple(good.having("right")))

    def _patterns(self) -> tuple[Pattern, ...]:
        if self.worst_moment is None and not self.cured:
            return ()
        bad = self.worst_moment[0] if self.worst_moment else exit_of(self.failing[0])
        found = list(explain.patterns(bad))
        if wrong := bad.having("wrong"):
            proof = reruns.unwritten(bad, wrong[0], self.poisons)
            if proof is not None:
                races = [pattern for pattern in found if pattern.kind == "race"]
                found = [*races, proof, *(one for one in found if one.kind not in ("race", "unwritten", "zeros"))]
        if self.varied is not None and bad.stage != "launch":
            found.insert(0, reruns.race(self.plain[0], self.varied))
        return tuple([pattern for pattern in found if pattern.kind != "unclassified"] or found)

    @cached_property
    def absences(self) -> dict[str, str]:
        return {} if self.worst_moment or self.faulted else doubts.about_absent_threads(self.events)

    @cached_property
    def stages(self) -> tuple[StageResult, ...]:
        results = []
        for name in ("launch", *sequence.pipeline(self.sequences, self.names), "exit"):
            events = [event for event in self.events if event.stage == name]
            status = "missing" if name in self.absences else self._status(name, events)
            visits = self.coverage.visits.get(name, 0)
            origin = self._origin(name, events) if status == "wrong" else None
            results.append(StageResult(name, status, visits, *explain.place(self.capture, name), origin))
        return tuple(results)

    def _status(self, name: str, events: list[Event]) -> Status:
        if name in _ENDS:
            status = worst(event.status for event in events)
            stopped = self.launch is None if name == "launch" else any(run.fault for run in self.plain or self.runs)
            return "unreached" if stopped and status != "wrong" else status
        if events:
            return worst(event.status for event in events)
        counts = [count for run in self.watched for count in run.counts if count.stage == name]
        if counts and not any(count.expected for count in counts):
            return "seen"
        return "unreached" if any(name in run.stages and not run.cut_short for run in self.watched) else "unexamined"

    def _origin(self, name: str, events: list[Event]) -> Origin | None:
        if self.worst_moment is not None and self.worst_moment[0].stage == name:
            return "born"
        findings = (reading.finding for event in events for reading in event.readings.values())
        origins = {finding.origin for finding in findings if finding and finding.status == "wrong"}
        return "born" if "born" in origins else "inherited" if "inherited" in origins else None

    def _limits(self) -> Iterator[str]:
        """What weakens any verdict."""
        yield from self.capture.doubts
        for run in self.runs:
            yield from run.doubts
            if run.cut_short:
                yield run.cut_short
            if run.fault and self._is_artefact(run):
                other = "taps" if run.method == "breakpoints" else "breakpoints"
                yield f"The kernel failed only while it was watched: {run.fault.message.rstrip('.')}. Try --method {other}."
        if first := next((run for run in self.runs if run.launch), None):
            yield from doubts.about_constant_inputs(first, self.events)

    def _reasons(self) -> Iterator[str]:
        if self.cured:
            yield self._vanished()
        elif changed := self.changed_by_watching:
            yield f"{changed} So the stages say little about the real run. Give the output an `expect`."
        yield from self._limits()
        if self.launch is None:
            yield "The kernel's launch was not seen. Check `kernel` and `launch`."
            return
        yield from doubts.about_expectations(self.events)
        yield from doubts.about_stages(self.stages, self.coverage, self.watched)
        yield from doubts.about_readings(self.events)
        yield from self.absences.values()
        if any(run.at_launch and not (run.at_exit or run.cut_short or run.fault) for run in self.runs):
            yield "The kernel's end was not seen, so its output was not read. Run it again with a longer --timeout."
        if not self.cured:
            yield from doubts.about_the_back_end(self.capture, self.plain)

    def _vanished(self) -> str:
        bad = exit_of(self.failing[0])
        first = explain.first_bad(self.capture, bad)
        untried = [
            method for method in ("taps", "breakpoints") if all(run.method != method for run in self.all_watched)
        ]
        advice = f"Try --method {untried[0]}, or fewer stages." if untried else "Watch fewer stages, or one --block."
        return (
            f"The {'optimised ' * bad.run.optimised}build's output is wrong ({first.wrong:,} of {first.total:,} values of "
            f"`{first.buffer}`), but watching cured it, so the stages prove nothing. "
            f"A race or undefined behaviour does this. {advice}"
        )

    @cached_property
    def changed_by_watching(self) -> str | None:
        if self.varied is None:
            for run in self.all_watched:
                if changed := next(filter(None, (reruns.difference(twin, run) for twin in self._twins(run)[:1])), None):
                    return f"Watching by {run.method} changed the output: {changed} differ from those of the unwatched run."
        return None

    def _remarks(self, outcome: Outcome) -> Iterator[str]:
        if outcome in ("corrupt", "fault"):
            yield from self._remarks_on_the_bug()
            yield from self._limits()
        elif self.varied is not None and not self.cured:
            yield f"The output varies from run to run on the same inputs: {self.varied} changed."
        if any(run.launch and not same_inputs(run, self.runs[0]) for run in self.runs[1:] if self.runs[0].launch):
            yield "The program's inputs differ from run to run, so each run was judged on its own, and none compared."
        for poison in self.poisons if self.plain else ():
            yield from reruns.poison_remarks(self.plain[0], poison, steady=self.varied is None)
        for (stage, name), cases in doubts.findings_by_buffer(self.events).items():
            for event, finding in [case for case in cases if case[1].remarks][:1]:
                where = f" (block {show(event.block)}, iteration {event.iteration})" if event.block else ""
                yield from (f"`{name}` at `{stage}`{where}: {remark}" for remark in finding.remarks)
        yield from self.capture.remarks
        if not self.capture.on_gpu:
            yield "This ran on the CPU back end, which proves nothing about a GPU."

    def _remarks_on_the_bug(self) -> Iterator[str]:
        bad = self.worst_moment[0] if self.worst_moment else None
        if self.faulted and self.faulted.purpose == "stages" and self.plain and not any(r.fault for r in self.plain):
            yield "It faults only while it is watched. Undefined behaviour can hide in an optimised build."
        if bad is None:
            return
        exits = [exit_of(run).status for run in self.runs if run.at_exit]
        if bad.stage != "exit" and exits and set(exits) == {"right"}:
            key = "`at_launch`" if bad.stage == "launch" else "`visits`" if bad.miscount else "`expect`"
            is_race = any(pattern.kind == "race" for pattern in explain.patterns(bad))
            culprit = "the stage's place" if is_race else f"the {key}"
            yield f"The output is right, so {culprit} may be at fault, rather than the kernel."
        if self.changed_by_watching:
            yield self.changed_by_watching
        if any(map(self._escaped, self.watched)):
            yield "The output was right in the run that was watched, so the stages that were right there prove nothing."
        if self.varied is None and self.plain and (steady := reruns.steadiness(self.plain)):
            yield steady

    def verdict(self) -> Verdict:
        bad = self.worst_moment[0] if self.worst_moment else None
        reasons = () if bad or self.faulted else tuple(dict.fromkeys(self._reasons()))
        outcome: Outcome = "fault" if self.faulted else "corrupt" if bad else "inconclusive" if reasons else "clean"
        # The reasons should cover every such case. This is the rule itself, in case a finding lacks its doubt.
        statuses = {stage.status for stage in self.stages}
        if outcome == "clean" and ("right" not in statuses or statuses & {"wrong", "missing", "rounding", "unreached"}):
            outcome, reasons = "inconclusive", ("Not all that was expected could be judged. Check the recipe again.",)
        shown = bad.run if bad and bad.block else self.watched[-1] if self.watched else None
        return Verdict(
            verdict=outcome,
            kernel=self.capture.kernel,
            backend=self.capture.backend,
            device=next((run.device for run in self.capture.runs if run.device), None),
            method=shown.method if shown else "none",
            coverage=self.coverage,
            stages=self.stages,
            first_bad=explain.first_bad(self.capture, bad) if bad else None,
            last_good=self._last_good(),
            patterns=self._patterns(),
            fault=self.faulted.fault if self.faulted else None,
            reasons=reasons,
            remarks=tuple(dict.fromkeys(self._remarks(outcome))),
        )


def _without_reread(events: list[Event]) -> list[Event]:
    """Leaves out a visit with missing values that another run, by another method, read whole."""
    whole = {
        (event.stage, event.block, event.iteration) for event in events if event.status != "missing" and event.visit
    }
    return [e for e in events if e.status != "missing" or (e.stage, e.block, e.iteration) not in whole]
