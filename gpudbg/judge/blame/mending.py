"""Chooses the build and the blocks on which mends are tried, and turns what helped into leads."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from gpudbg.errors import GpudbgError
from gpudbg.geometry import Dim3
from gpudbg.judge.blame.leads import Lead, strongest
from gpudbg.judge.blame.mends import search
from gpudbg.judge.blame.mends.scoring import can_be_scored
from gpudbg.judge.blame.mends.search import Trial, TrialBlocks
from gpudbg.judge.blame.mends.sites import Site, Sites
from gpudbg.judge.blame.scene import JudgedOutput, Scene, cell_label
from gpudbg.judge.blame.steering import Steering
from gpudbg.judge.trace.traced import TracedRun
from gpudbg.sim import front_ends
from gpudbg.sim import operations as ops
from gpudbg.sim.executor import Limits, simulate
from gpudbg.sim.trace import Trace
from gpudbg.wording import plural

FEWEST_EDITS = 200
"""A kernel that is too long for so many is left to the other evidence."""
TWIN_STEPS, TWIN_BYTES = 3, 1 << 27
"""The unoptimised build takes about so many times the steps, or more. Its trace is given up at this size."""
ONCE_PLACED = 0.12
"""The share of the work that covers the lines of one access."""
ENOUGH_CELLS, MOST_THREADS = 6, 256
"""Many edits mend a few cells by chance, so blocks are added until they have so many wrong cells, or threads."""
MENDED, HELPED = 3.0, 1.5
"""The weight of an edit that leaves no cell wrong, and the most for one that only helps."""
FITTED = 0.7
"""The most plausible that an amount fitted to the error is as a mend: it makes up for many a mistake elsewhere."""
OTHER_KIND = 0.35
"""Where the inputs differ from the model's, the indices are tried first, and otherwise the arithmetic on data."""
DECLARES, RETYPES, ADJOINS = 0.55, 1.3, 0.5
"""The share of an edit's weight for a constant on its line, for the type that it changes, and for the next line."""
DEFINES = 0.7
"""The share of the line that sets the variable which an edit changes."""
UNDONE = 1.5
"""An edit that takes a factor or a term out again points at the line that puts it in."""
CALL, ONE_CALL = 0.55, 1.05
"""The share of a helper's call. A constant that is wrong at just one of its calls comes from that call."""
BY_CHANCE = 4
"""Among thousands of edits some mend a cell by chance, so a mend counts in full only from so many cells on."""
OTHER_END = 0.65
"""An edit of a shared array's reader may only make up for a mistake of its writer, or the reverse."""
_INTEGER_TYPE = re.compile(r"\b(?:u?int\d+_t|char|short|unsigned|size_t)\b")


def is_worth_a_twin(trace: Trace) -> bool:
    return _variants_of_one_block(trace) >= TWIN_STEPS * FEWEST_EDITS


def _variants_of_one_block(trace: Trace) -> int:
    return search.WORK * len(trace.team.blocks) // search.work_of_a_variant(trace)


def leads(
    steering: Steering,
    traced: TracedRun,
    outputs: Sequence[JudgedOutput],
    so_far: Sequence[Lead],
    inputs_differ: bool,
    is_placed: bool = False,
) -> list[Lead]:
    """`outputs` are the right ones too, since a mend must not break them. `so_far` says which lines to try first.

    `is_placed` says that the other evidence has found the very access, so that a short search will do.
    """
    if not any(each.wrong.any() and can_be_scored(each) for each in outputs):
        return []
    scene = steering.scene
    added_to = _added_to(scene)
    owned = [each for each in outputs if each.tensor.name not in added_to and can_be_scored(each)]
    outputs = owned if any(each.wrong.any() for each in owned) else outputs
    first = next(each for each in outputs if each.wrong.any())
    blocks = scene.trace.team.blocks if first.tensor.name in added_to else _blocks(scene, first)
    trace = trace_for_trials(traced, blocks)
    if trace is None:
        return []
    sites = sites_in(steering, traced, trace)
    weights = {lead.place: lead.weight for lead in so_far}
    floor = 0.15 * max(weights.values(), default=1)
    few = TrialBlocks(scene, trace, outputs)

    @functools.cache
    def everywhere() -> TrialBlocks:
        if len(trace.team.blocks) == len(scene.trace.team.blocks):
            return few
        return TrialBlocks(
            scene, simulate(trace.team.dispatch, scene.trace.team.blocks, Limits(scene.seconds_left)), outputs
        )

    def suspicion(site: Site) -> float:
        is_likely_kind = site.kind != "float" if inputs_differ else sites.carries_data(site)
        return (floor + weights.get((site.line.file, site.line.line), 0)) * (1 if is_likely_kind else OTHER_KIND)

    return of_trials(
        steering,
        sites,
        search.search(sites, few, everywhere, suspicion, ONCE_PLACED if is_placed else 1),
        few.scoring.example,
    )


def sites_in(steering: Steering, traced: TracedRun, trace: Trace) -> Sites:
    scene, kernel = steering.scene, next((line.chain()[-1] for line in steering.lines if line), None)
    recorded = traced.run.recording.parameters if traced.run.recording else []
    return Sites(scene, trace, recorded or (scene.context(kernel.file).parameters(kernel.line) if kernel else []))


def of_trials(
    steering: Steering, sites: Sites, trials: Sequence[Trial], cell: tuple[JudgedOutput, int] | None
) -> list[Lead]:
    """`cell` is a wrong one, for the reasons to name."""
    most = max((trial.mended for trial in trials if trial.is_whole), default=0)
    best: dict[object, Trial] = {}
    for trial in sorted(trials, key=lambda trial: -_weight(trial, most)):
        best.setdefault((trial.edit.site.line, trial.edit.is_of_type, trial.edit.undoes), trial)
    found = [lead for trial in best.values() for lead in _of_trial(steering, sites, trial, most, cell)]
    return strongest(
        [*found, *(lead for trial in trials if trial.is_whole for lead in _definitions(steering, trial, most))]
    )


def _definitions(steering: Steering, trial: Trial, most: int) -> Iterator[Lead]:
    """A variable that is set once, and mends the output when changed at its use, may be wrong where it is set."""
    edit = trial.edit
    for site in (edit.site, *([edit.also.site] if edit.also else [])):
        context = steering.scene.context(site.line.file)
        origins = context.origins(site.line.line, site.name.strip("`")) if site.position is not None else []
        if len(origins) == 1 and origins[0].line != site.line.line:
            why = f"With {edit.words} {_place(steering, site)}, every wrong cell that was traced would be right."
            line = replace(site.line, line=origins[0].line)
            yield Lead(line, _weight(trial, most) * DEFINES, f"{why} This line sets {site.name}.")


def _place(steering: Steering, site: Site, name: str = "") -> str:
    """Says when an edit is not one of the text.

    A Python kernel has only an optimised build, whose lines share instructions. Any compiler folds constants.
    """
    line, text = site.line, steering.scene.context(site.line.file).text(site.line.line)
    name, is_folded = name or f"line {line.line}", site.constant and site.name.lstrip("-") not in _numbers_in(text)
    return f"in the code compiled from {name}" if is_folded or line.file.endswith(".py") else f"on {name}"


def _weight(trial: Trial, most_mended: int) -> float:
    if trial.is_whole:
        certainty = min(1, (trial.mended + 1) / (BY_CHANCE + 1))
        return MENDED * certainty * trial.edit.plausibility * (0.4 + 0.6 * trial.mended / most_mended)
    return HELPED * trial.edit.plausibility * trial.progress**2 * (0.5 if most_mended else 1)


def _of_trial(
    steering: Steering, sites: Sites, trial: Trial, most: int, cell: tuple[JudgedOutput, int] | None
) -> Iterator[Lead]:
    """The edit's line, and those that could have the same effect with a change that was not tried."""
    edit, weight, line = trial.edit, _weight(trial, most), trial.edit.site.line
    if trial.is_whole and cell:
        label, others = cell_label(cell[0].tensor, cell[1]), trial.mended - 1
        result = (
            f"{label} would be right"
            + f", and so would the {plural(others, 'other wrong cell')} that were traced" * (others > 0)
        )
    else:
        result = (
            f"{plural(trial.mended, 'wrong cell')} would be right" if trial.mended else "the errors would be smaller"
        )
    mend = (min(edit.plausibility, FITTED) if edit.solved else edit.plausibility) * trial.is_whole
    yield Lead(line, weight, f"With {edit.words} {_place(steering, edit.site, 'this line')}, {result}.", mend)
    why, context = f"With {edit.words} {_place(steering, edit.site)}, {result}.", steering.scene.context(line.file)
    for other, share in steering.name_lines(line, context.names(line.line), deepest=1).items():
        if edit.is_of_type and _INTEGER_TYPE.search(context.text(other.line)):
            yield Lead(other, weight * RETYPES, f"{why} This line chooses that type.")
        elif (other.file, other.line) not in sites.lines_with_code:
            yield Lead(other, weight * DECLARES * share, f"{why} That line uses what this one declares.")
    for other in sites.lines_applying(*edit.undoes) if edit.undoes and trial.is_whole else ():
        yield Lead(other, weight * UNDONE, f"{why} That undoes what this line does, so it may apply to too much.")
    if line.caller:
        share = ONE_CALL if sites.has_other_calls(edit.site) and edit.site.constant else CALL
        yield Lead(line.caller, weight * share, f"{why} This line is the call.")
    if edit.also:
        yield Lead(edit.also.site.line, weight * 0.95, why)
    if edit.site.kind == "integer":
        for other, array in steering.other_ends(line):
            yield Lead(other, weight * OTHER_END, f"{why} The two lines have to agree on the order of `{array}`.")
    for other in sites.adjoining(edit.site):
        yield Lead(
            other, weight * ADJOINS * steering.complexity(other), f"{why} That value passes through this line too."
        )


def _added_to(scene: Scene) -> set[str | None]:
    """The tensors that atomics write, or whose cells they may hand out, so that no block can be judged alone."""
    trace = scene.trace
    atomics = {
        trace.numbers[step]: access.locations.item(0)
        for step, access in trace.writes.items()
        if isinstance(trace.operation(step), ops.Atomic) and access.locations.item(0) < trace.memory.shared_base
    }
    results = {register for number in atomics for register in trace.program.operations[number].outputs}
    hands_out = any(not results.isdisjoint(operation.inputs) for operation in trace.program.operations)
    return {*scene.tensors} if hands_out else set(map(scene.array_at, atomics.values()))


def _blocks(scene: Scene, output: JudgedOutput) -> list[Dim3]:
    """Some that wrote wrong cells, or lie nearest to them."""
    team = scene.trace.team
    wrong, first = output.wrong.reshape(-1), int(output.wrong.argmax())
    written = [scene.touched(output.tensor, writes=True, block=number) for number in range(len(team.blocks))]
    counts = [int(wrong[cells].sum()) for cells in written]

    def promise(number: int) -> tuple[int, ...]:
        distance = 0 if counts[number] else int(np.abs(written[number] - first).min(initial=wrong.size))
        # Where `blockIdx` is 0, a wrong use of it is hidden, and many wrong edits work.
        return counts[number] > 0, -distance, int(np.count_nonzero(team.blocks[number])), counts[number]

    chosen, *others = sorted(range(len(team.blocks)), key=promise, reverse=True)
    numbers = [chosen]
    for number in others:
        if 0 < sum(counts[each] for each in numbers) < ENOUGH_CELLS and len(numbers) * team.stride < MOST_THREADS:
            numbers.append(number)
    return [team.blocks[number] for number in numbers]


def trace_for_trials(traced: TracedRun, blocks: list[Dim3]) -> Trace | None:
    """Of the unoptimised build where that is at hand and short enough, and else of the real one."""
    recording, dispatches = traced.run.recording, [traced.dispatch]
    if _variants_of_one_block(traced.trace) < FEWEST_EDITS * len(blocks):
        return None
    if recording and recording.unoptimised_ptx:
        with contextlib.suppress(GpudbgError):
            twin = front_ends.lower(recording.unoptimised_ptx, recording.entry)
            dispatches.insert(0, replace(traced.dispatch, program=twin))
    for dispatch in dispatches:
        trace = simulate(dispatch, blocks, Limits(memory=TWIN_BYTES))
        if trace.ending.kind == "finished" and search.WORK // search.work_of_a_variant(trace) >= FEWEST_EDITS:
            return trace
    return None


def _numbers_in(text: str) -> set[str]:
    return {f"{float(each):g}" for each in re.findall(r"(?<![\w.])(?:\d+\.?\d*|\.\d+)(?:e-?\d+)?", text)}
