"""Carries blame across launches: weighs the calls that wrote a kernel's inputs against that kernel's own lines.

Each suspect gets a strength on the scale of a mend's plausibility. The strongest has the first lines, and the checked
kernel wins a tie.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from gpudbg.capture.model import Capture, Finding, History, Reading, Run, TraceResult
from gpudbg.dtypes import Mask, as_doubles, is_float
from gpudbg.geometry import volume
from gpudbg.investigate import analyses
from gpudbg.investigate.traced_blocks import BlockTracer
from gpudbg.judge.blame import account, leads, mending
from gpudbg.judge.blame.hazard_lines import of_hazards
from gpudbg.judge.blame.leads import Lead
from gpudbg.judge.blame.mends.edits import RARE, RARER, USUAL
from gpudbg.judge.blame.scene import JudgedOutput, Scene, cell_label
from gpudbg.judge.blame.steering import Steering
from gpudbg.judge.blame.unwritten import left_out
from gpudbg.judge.runs import Judge
from gpudbg.judge.trace.agreement import compare_with_run
from gpudbg.judge.trace.memory import TensorCells, dispatch_of, tensor_cells
from gpudbg.judge.trace.traced import TracedRun
from gpudbg.judge.upstream import trials
from gpudbg.judge.upstream.chain import UNKNOWN, Chain
from gpudbg.judge.upstream.goal import Goal
from gpudbg.judge.upstream.inputs import Input, InputSearch
from gpudbg.judge.upstream.launches import MOST_THREADS, SimulatedLaunch, bytes_read, cells_of, location_of
from gpudbg.judge.upstream.model_values import ModelValue, model_values, rounding_of
from gpudbg.reference.protocol import Reference
from gpudbg.sim import operations as ops
from gpudbg.sim.hazards import TraceHazard
from gpudbg.sim.trace import Trace
from gpudbg.source.lexer import excerpt
from gpudbg.verdict import Blame, Hazard, InputWriter, TraceStatus, Verdict
from gpudbg.wording import plural

Twin = Callable[[str], str | None]
"""Compiles the unoptimised PTX that has this entry, which takes a second and is needed only for blame."""

SURE = (RARER + USUAL) / 2
"""The strength of a call that left an input wrong or unset. Only a usual mistake elsewhere outweighs it."""
DOUBTFUL = (RARE + RARER) / 2
"""Of a hazard that did not show in the run."""
KNOWN_WRONG = 0.2
"""What is added for the calls behind an input that is known to be wrong."""
MOST_WRITERS = 6


@dataclass
class _Suspect:
    strength: float
    blame: list[Blame]
    number: int
    """Of the call."""
    way: Sequence[Input] = ()
    """The inputs from the checked kernel's to the one that this call wrote."""
    hazards: list[Hazard] = field(default_factory=list)


def may_lie_upstream(traced: TracedRun) -> bool:
    """Says whether an input fails its `at_launch`, or the blocks read memory that the model of a wrong output lacks."""
    run, trace = traced.run, traced.trace
    assert run.recording
    if _wrong_names(run.at_launch):
        return True
    named = _named_by_models(traced)
    if not _wrong_names(run.at_exit) or (traced.good and not named):
        return False
    read = bytes_read(trace)
    for name in named & traced.tensors.keys():
        read[trace.memory.location(traced.tensors[name].address) :][: traced.tensors[name].size] = False
    spans = [(trace.memory.location(each.address), each.size) for each in traced.tensors.values()]
    spans += [(location_of(trace, each), each.contents.size) for each in run.recording.memory]
    return any(read[start : start + size].any() for start, size in spans)


def _named_by_models(traced: TracedRun) -> set[str]:
    models = filter(None, map(traced.reference, _wrong_names(traced.run.at_exit)))
    return {name for each in models for name in each.inputs}


def _wrong_names(readings: Mapping[str, Reading]) -> list[str]:
    return [name for name, each in readings.items() if each.finding and each.finding.wrong is not None]


@np.errstate(all="ignore")
def blame_across_launches(
    capture: Capture, judge: Judge, traced: TracedRun, own_mend: float, result: TraceResult, twin: Twin | None
) -> None:
    """Adds the inputs' writers to the result of the checked kernel's trace, and puts any stronger suspect first."""
    history = capture.history
    if history is None:
        return
    at_launch = bool(_wrong_names(history.run.at_launch))
    if (goal := _goal_of(history, judge, traced, at_launch)) is None:
        return
    inquiry = _Inquiry(history, goal, twin)
    inputs = inquiry.wrong_at_launch() if at_launch else inquiry.search.of_launch(goal.chain.last)
    suspects = sorted(inquiry.suspects(inputs), key=lambda each: (-each.strength, -each.number))
    strength = max(own_mend, DOUBTFUL * any(each.kind in analyses.UNDEFINED for each in result.hazards))
    # An earlier kernel can often be edited to do without what this one forgets to use.
    ignored = [] if at_launch else inquiry.search.ignored_by(goal.chain.last)
    strength = USUAL + KNOWN_WRONG if ignored else strength
    own = _Suspect(0 if at_launch else strength, result.blame, goal.chain.last)
    if at_launch and not {each.tensor.name for each in inputs} <= _named_by_models(traced):
        own.blame = []  # The wrong input may be all that is wrong with the output.
    first, *others = sorted([own, *suspects], key=lambda each: -each.strength)
    rivals = [each for each in others if each.strength >= min(RARER, first.strength)]
    rivals += [own] * (own is not first and (at_launch or first.strength < RARER))
    lines = [*first.blame[:1], *[each.blame[0] for each in rivals if each.blame][:1], *first.blame[1:]]
    result.blame = leads.first_lines(lines)
    if first is not own or at_launch:
        result.path, result.depends_on, result.look_at, result.cells = None, [], [], []
        result.hazards += first.hazards
    is_settled = first is not own or first.strength >= RARER
    beside = (each for each in (*ignored, *inputs) if first is own or first.number in inquiry.search.makers(each))
    told = list(dict.fromkeys([*(beside if len(first.way) <= 1 else ()), *first.way]))[:MOST_WRITERS]
    result.writers = [inquiry.writer_of(each, is_settled=is_settled) for each in told]
    for file in (*(each.file for each in result.blame), *(each.file or "" for each in result.writers)):
        if text := inquiry.sources.get(file):
            capture.sources.setdefault(file, text)


def _goal_of(history: History, judge: Judge, traced: TracedRun, at_launch: bool) -> Goal | None:
    run, tensors = history.run, tensor_cells(history.run)
    outputs, bounds = [], []
    for name, reading in (run.at_launch if at_launch else run.at_exit).items():
        model = judge.reference_at_launch(run, name) if at_launch else judge.reference(run, name)
        if model and name in tensors and (finding := reading.finding):
            expected = np.broadcast_to(model.evaluate().array, reading.values.shape)
            wrong = np.zeros(expected.shape, bool) if finding.wrong is None else finding.wrong
            values = reading.values
            outputs.append(JudgedOutput(tensors[name], values, values, expected, wrong, finding.judged, model))
            # A cell that passed may stay as far off as it is.
            error = np.where(wrong, 0, np.nan_to_num(np.abs(as_doubles(values) - expected)))
            bound = rounding_of(expected, values.dtype) if finding.bound is None else finding.bound
            bounds.append(np.maximum(bound, error))
    if not any(each.wrong.any() for each in outputs):
        return None
    given = {name for each in outputs if each.wrong.any() for name in each.reference.inputs}
    trace = traced.trace
    adds_up = any(isinstance(each, ops.Atomic) for each in trace.program.operations)
    is_small = volume(traced.dispatch.grid) * volume(traced.dispatch.block) <= MOST_THREADS
    chain = Chain(history, given, () if adds_up and is_small else trace.team.blocks, traced.deadline)
    return Goal(chain, outputs, bounds, at_launch=at_launch)


class _Inquiry:
    def __init__(self, history: History, goal: Goal, twin: Twin | None) -> None:
        self._goal, self._chain, self._twin = goal, goal.chain, twin
        self.search = InputSearch(goal, model_values(each.reference for each in goal.outputs if each.wrong.any()))
        self.sources = dict(history.sources)
        for call in history.calls:
            self.sources |= call.recording.sources if call.recording else {}

    def wrong_at_launch(self) -> list[Input]:
        inputs = []
        for output in (each for each in self._goal.outputs if each.wrong.any()):
            found = self.search.make(self._chain.last, output.tensor, np.ones(output.wrong.size, bool))
            found.expected, found.wrong = output.reference, output.wrong.reshape(-1)
            self.search.follow(found)
            inputs.append(found)
        return inputs

    def suspects(self, inputs: Sequence[Input]) -> Iterator[_Suspect]:
        """Where an input is known to be wrong, the launches after it have made the right thing of it."""
        ways = list(_ways(inputs, (), set()))
        known = (way for way in ways if way[-1].is_known_wrong)
        if earliest := min(known, key=lambda way: way[-1].reader, default=None):
            ways = [way for way in ways if way[-1] in earliest or earliest[-1] in way]
        tried: set[int] = set()
        for way in ways:
            is_acquitted = earliest is not None and earliest[-1] not in way
            for each in self._of_input(way[-1], tried, with_launches=not is_acquitted):
                yield replace(each, way=way, strength=each.strength + KNOWN_WRONG * bool(earliest and each.strength))

    def _of_input(self, found: Input, tried: set[int], *, with_launches: bool) -> Iterator[_Suspect]:
        chain, search = self._chain, self.search
        if found.wrong is not None and with_launches:
            number = search.culprit(found, found.wrong)
            suspect = _Suspect(0, [], number) if number == UNKNOWN else self._left_wrong(found, number, found.wrong)
            tried |= {number} if chain.calls[number].launch else set()
            if found.is_known_wrong:
                # One that is mostly the model's value was meant to be it, whatever else would mend the output.
                least = USUAL if found.wrong.mean() <= 1 / 2 else SURE - KNOWN_WRONG
                yield replace(suspect, strength=max(suspect.strength, least))
            elif suspect.strength:
                yield suspect
        elif with_launches and (unset := search.unset_cells(found)) is not None:
            yield self._left_unset(found, search.culprit(found, unset), int(unset.argmax()))
        for number in (each for each in search.makers(found) if each not in tried and not found.is_vouched):
            tried.add(number)
            call, launch = chain.calls[number], chain.launch(number)
            if call.kind in ("copy", "memset") and (words := trials.host_mend(self._goal, number)):
                why = f"With {words}, {self._goal.label} would be right, and so would every other wrong cell."
                yield _Suspect(USUAL, self._at_the_call(number, why), number)
            elif launch and with_launches and call.name != chain.calls[-1].name and not self._is_vouched(launch):
                yield from self._of_launch(number, launch)

    def _is_vouched(self, launch: SimulatedLaunch) -> bool:
        """Whether all that it wrote are values of the model's."""
        written = {name: cells_of(each, launch.marked(launch.writes, each)) for name, each in launch.tensors.items()}
        after = launch.run_with({name: launch.tensors[name] for name in written if written[name].any()}).at_exit
        holds = (self.search.holds_model_value(each.values.ravel(), written[name]) for name, each in after.items())
        return bool(after) and all(holds)

    def _of_launch(self, number: int, launch: SimulatedLaunch) -> Iterator[_Suspect]:
        """Looks for hazards and mends in a launch of whose output nothing is expected."""
        if launch.trace is None:
            return
        traced = self._traced(launch, launch.run_with(launch.tensors), launch.trace, {})
        steering, hazards = Steering(Scene(traced)), self._hazards(traced)
        if hazards:
            blame = self._lines(steering, of_hazards(steering, hazards))
            yield _Suspect(
                DOUBTFUL if launch.agrees else SURE, blame, number, (), analyses.at_user_lines(traced, hazards)
            )
        if launch.agrees:
            mends = trials.kernel_mends(self._goal, number, steering, self._with_twin(launch, traced))
            if strength := max((each.mend for each in mends), default=0):
                yield _Suspect(strength, self._lines(steering, mends), number)

    def _left_wrong(self, found: Input, number: int, wrong: Mask) -> _Suspect:
        """Blames within a launch as a check of it would, now that its output has a reference."""
        assert found.expected
        launch, cell = self._chain.launch(number), int(wrong.argmax())
        expected = found.expected.evaluate().array
        fact = f"{cell_label(found.tensor, cell)} is {found.values[cell]!s} for {expected.flat[cell]:.8g}."
        at_the_call = self._at_the_call(number, f"{fact} {self._coverage(found, number, cell)}")
        if launch is None:
            return _Suspect(0, at_the_call, number)
        tensor, others = _in_the_writer(launch, found.tensor, expected.size)
        run = launch.run_with({**others, tensor.name: tensor})
        is_its_own = (found.writers[: expected.size] <= number).reshape(tensor.shape)
        expected, model = expected.reshape(tensor.shape), found.expected
        model = replace(model, array=expected) if isinstance(model, ModelValue) else model.with_shape(tensor.shape)
        run.at_exit[tensor.name].finding = Finding(
            "wrong", expected, is_its_own, wrong.reshape(tensor.shape) & is_its_own
        )
        assert run.recording
        unnamed = (each for name, each in others.items() if name not in launch.named and is_float(each.dtype))
        if any(launch.marked(launch.reads, each).any() for each in unnamed):
            run.recording.indirect = list(launch.named)
        tracer = BlockTracer(dispatch_of(run), tensor_cells(run), run, self._chain.deadline)
        if (trace := tracer.trace([])).ending.kind != "finished":
            return _Suspect(0, at_the_call, number)
        traced = self._with_twin(launch, self._traced(launch, run, trace, {tensor.name: model}))
        hazards = self._hazards(traced)
        if traced.status == "differs" and not hazards:
            return _Suspect(0, at_the_call, number)
        judged = account.find(traced, hazards)
        strength = max(judged.mend, SURE * bool(hazards))
        return _Suspect(strength, judged.blame or at_the_call, number, (), analyses.at_user_lines(traced, hazards))

    def _left_unset(self, found: Input, number: int, cell: int) -> _Suspect:
        """Blames the call that wrote the rest. If there is none, the reader is as likely at fault."""
        launch, label = self._chain.launch(number), cell_label(found.tensor, cell)
        why = f"{self._goal.label} is made from {label}. {self._coverage(found, number, cell)}"
        blame = self._at_the_call(number, why)
        if launch and launch.trace:
            tensor, others = _in_the_writer(launch, found.tensor, found.values.size)
            traced = self._traced(launch, launch.run_with({**others, tensor.name: tensor}), launch.trace, {})
            steering = Steering(Scene(traced))
            blame = (
                self._lines(steering, left_out(steering, tensor, cell, launch.call.name.rpartition("::")[2])) or blame
            )
        return _Suspect(SURE * (self._chain.calls[number].kind != "allocate"), blame, number)

    def _coverage(self, found: Input, number: int, cell: int) -> str:
        """Says what a call has to do with a cell."""
        call, tensor = self._chain.calls[number], found.tensor
        if call.kind == "allocate":
            return "Nothing has written it since this allocation."
        if found.writers[cell] == number:
            return f"This {call.kind} wrote it."
        if call.launch:
            return "This launch leaves it out."
        start, size = call.written[0].address - tensor.address, call.written[0].contents.size
        return (
            f"This {call.kind} leaves it out: it writes {plural(size, 'byte')} from byte {start:,} of `{tensor.name}`, "
            f"which has {tensor.size:,}."
        )

    def _traced(self, launch: SimulatedLaunch, run: Run, trace: Trace, models: Mapping[str, Reference]) -> TracedRun:
        tensors = tensor_cells(run)
        judged = {name: tensors[name] for name in models}
        is_whole = len(trace.team.blocks) == volume(launch.launch.grid)
        agrees = not compare_with_run(trace, run, judged, whole_grid=is_whole).differing if models else launch.agrees
        verdict = Verdict("corrupt", launch.call.name)
        status: TraceStatus = "agrees" if agrees else "differs"
        return TracedRun(run, trace.team.dispatch, trace, status, tensors, verdict, models.get, self._chain.deadline)

    def _with_twin(self, launch: SimulatedLaunch, traced: TracedRun) -> TracedRun:
        """Keeps the unoptimised code in the history too. Compiling it is not charged to the time for blame."""
        recording, started = launch.recording, time.monotonic()
        if self._twin and recording.unoptimised_ptx is None and mending.is_worth_a_twin(traced.trace):
            recording.unoptimised_ptx = self._twin(recording.entry)
            self._chain.deadline += time.monotonic() - started
        assert traced.run.recording
        traced.run.recording.unoptimised_ptx = recording.unoptimised_ptx
        return replace(traced, deadline=self._chain.deadline)

    @staticmethod
    def _hazards(traced: TracedRun) -> list[TraceHazard]:
        return [each for each in analyses.find_hazards(traced) if each.kind in analyses.UNDEFINED]

    @staticmethod
    def _lines(steering: Steering, found: Iterable[Lead]) -> list[Blame]:
        ranked = leads.summed([list(found)])
        return [account.as_blame(steering.scene, each) for each in leads.best(ranked)]

    def _at_the_call(self, number: int, why: str) -> list[Blame]:
        if (place := self._chain.calls[number].place) is None:
            return []
        text = self.sources.get(place.file, "").splitlines()[place.line - 1 : place.line]
        return [Blame(place.file, place.line, why, (), excerpt("".join(text)))]

    def writer_of(self, found: Input, *, is_settled: bool) -> InputWriter:
        """Tells who wrote an input. Unless the blame has gone there, it also says how to find out more."""
        chain, name = self._chain, found.tensor.name
        number = self.search.culprit(found, found.read if found.wrong is None else found.wrong)
        reader = chain.calls[found.reader]
        subject = f"`{name}` of `{reader.name}`" if reader.launch else f"What {reader.name} copies to `{name}`"
        if not found.read.any():
            state = " The traced blocks never read it."
        elif found.is_known_wrong:
            state = " It is wrong" + (
                ": with the model's own value there, the output is right."
                if isinstance(found.expected, ModelValue)
                else "."
            )
        elif found.is_vouched:
            state = (
                " It holds a value of the model's, but the kernel needs a later one: a step is missing between them."
            )
        else:
            state = "" if is_settled else " The model does not name it, so it may be wrong: an `at_launch` would tell."
        if number == UNKNOWN:
            message = f"{subject} was last written by something that gpudbg did not follow.{state}"
            return InputWriter(name, "unknown", None, None, None, None, message)
        call = chain.calls[number]
        launch = call.launch.number if call.launch else None
        who = f"launch {launch} of `{call.name}`" if call.launch else f"this {call.name}"
        message = f"has not been written since {who}" if call.kind == "allocate" else f"was last written by {who}"
        file, line = (call.place.file, call.place.line) if call.place else (None, None)
        return InputWriter(name, call.kind, call.name, launch, file, line, f"{subject} {message}.{state}")


def _ways(inputs: Iterable[Input], so_far: tuple[Input, ...], seen: set[Input]) -> Iterator[tuple[Input, ...]]:
    """Yields each input behind these once, with those that lead to it."""
    for each in inputs:
        if each not in seen:
            seen.add(each)
            yield (*so_far, each)
            yield from _ways(each.sources, (*so_far, each), seen)


def _in_the_writer(
    launch: SimulatedLaunch, read: TensorCells, cells: int
) -> tuple[TensorCells, dict[str, TensorCells]]:
    """Gives a later call's input under the name that its writer has for it, and that launch's other tensors."""
    tensor = read if np.prod(read.shape) == cells else replace(read, shape=(cells,))
    others = {}
    for name, each in launch.tensors.items():
        if each.address == tensor.address:
            tensor = each if name in launch.named and each.size == tensor.size else replace(tensor, name=name)
        elif not -each.size < each.address - tensor.address < tensor.size:
            others[name] = each
    return replace(tensor, name=tensor.name + "'" * (tensor.name in others)), others
