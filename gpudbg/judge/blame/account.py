"""Gathers the evidence on a few wrong cells, and gives the lines that it points at."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from gpudbg import dtypes
from gpudbg.capture.model import CellEvidence
from gpudbg.dtypes import Array
from gpudbg.judge.blame import arithmetic, dependence, leads, mending, routes, spectrum
from gpudbg.judge.blame.cell_evidence import cell_evidence
from gpudbg.judge.blame.first_difference import against_good_build
from gpudbg.judge.blame.formulas import Unvouched, Vouching
from gpudbg.judge.blame.hazard_lines import explain_the_values, of_hazards
from gpudbg.judge.blame.indexing import Astray, Indexing
from gpudbg.judge.blame.leads import Lead
from gpudbg.judge.blame.probing import ModelProbe
from gpudbg.judge.blame.scene import JudgedOutput, Scene
from gpudbg.judge.blame.slices import CellSlice
from gpudbg.judge.blame.steering import Steering
from gpudbg.judge.blame.unwritten import left_out
from gpudbg.judge.trace.precision_loss import precision_loss
from gpudbg.judge.trace.traced import TracedRun
from gpudbg.sim.hazards import TraceHazard
from gpudbg.source.lexer import excerpt
from gpudbg.verdict import Blame, CodeLine

WRONG_CELLS, CELLS_A_SIDE = 3, 8
"""How many wrong cells are asked of the model, and how many wrong and right ones are compared with each other."""
DATA_BUDGET = 40_000
"""No further cell is sliced once the slices hold so many data."""
AFTER_A_RACE = 0.2
"""What is left of the evidence from values, when a race made them differ from run to run."""
SURELY_OFF = 1e-4
"""Where the run has NaN, the simulator's cell counts as wrong only with a relative error beyond this."""
LOSS = 3.0
"""The weight of the line that loses the precision. What made its values so large may still be another line."""


@dataclass
class Account:
    blame: list[Blame] = field(default_factory=list)
    path: str | None = None
    """The way of one input that should not have reached the wrong cell."""
    depends_on: list[CodeLine] = field(default_factory=list)
    """When the evidence does not narrow to three lines: those that a wrong cell was made on."""
    astray: list[Astray] = field(default_factory=list)
    as_modelled: set[str] = field(default_factory=set)
    """The inputs of which each wrong cell that was looked into uses just the elements that the model does."""
    mend: float = 0.0
    """How plausible the best edit is that leaves no cell wrong."""
    cells: list[CellEvidence] = field(default_factory=list)


@np.errstate(all="ignore")
def find(traced: TracedRun, hazards: Sequence[TraceHazard]) -> Account:
    """Returns the lines to blame for the run's wrong outputs or its fault, as far as the evidence narrows them."""
    scene = Scene(traced)
    inquiry = _Inquiry(Steering(scene), traced)
    groups = [of_hazards(inquiry.steering, hazards)]
    judged = inquiry.judged = list(judged_outputs(traced))
    outputs = [output for output in judged if output.wrong.any()]
    if differences := against_good_build(inquiry.steering, traced, outputs):
        return Account([as_blame(scene, lead) for lead in leads.best(leads.summed([*groups, differences]))])
    is_racy = traced.status == "differs" and explain_the_values(inquiry.steering, hazards)
    for output in outputs:
        if scene.seconds_left > 0 or output is outputs[0]:
            groups.append(leads.reweighed(inquiry.of_output(output), (AFTER_A_RACE if is_racy else 1) / len(outputs)))
    losses = [precision_loss(traced, output.tensor.name) for output in outputs if not inquiry.has_mismatch]
    lossy = [Lead(line, LOSS, loss.sentence) for loss in losses if loss and (line := scene.line_of(loss.step))]
    ranked = leads.summed([*groups, lossy])
    mend = 0.0
    # Trials fill unset memory with NaN, so they go wrong as the real run did, though the trace does not.
    is_repeatable = traced.status != "differs" or any(_is_unset_memory(each) for each in hazards[:1])
    if (outputs and is_repeatable) or (inquiry.inputs_differ and not is_racy):
        is_placed = bool(inquiry.astray) and all(each.is_cleared for each in inquiry.astray)
        mends = mending.leads(inquiry.steering, traced, judged, ranked, inquiry.inputs_differ, is_placed)
        mend = max((lead.mend for lead in mends), default=0.0)
        ranked = leads.with_mends(ranked, mends)
    if not leads.narrows(ranked):
        return Account(depends_on=inquiry.lines_behind(ranked), astray=inquiry.astray, mend=mend, cells=inquiry.cells)
    blame = [as_blame(scene, lead) for lead in leads.best(ranked)]
    return Account(blame, inquiry.path, [], inquiry.astray, inquiry.modelled - inquiry.doubted, mend, inquiry.cells)


@np.errstate(all="ignore")
def ask_of_cell(traced: TracedRun, name: str, cell: int) -> CellEvidence | None:
    """Asks the model about one cell that the traced blocks wrote. Gives None if nothing is expected of its tensor."""
    inquiry = _Inquiry(Steering(Scene(traced)), traced)
    for output in judged_outputs(traced):
        if output.tensor.name == name:
            inquiry.of_cell(output, CellSlice(inquiry.scene, inquiry.steering, output.tensor, cell), {})
    return next(iter(inquiry.cells), None)


def _is_unset_memory(hazard: TraceHazard) -> bool:
    return hazard.kind == "unset-read" and hazard.location is not None


def for_hazards(traced: TracedRun, hazards: Sequence[TraceHazard]) -> list[Blame]:
    """Returns the lines to blame in a run whose output came out right in spite of its hazards."""
    scene = Scene(traced)
    return [as_blame(scene, lead) for lead in leads.best(leads.summed([of_hazards(Steering(scene), hazards)]))]


def judged_outputs(traced: TracedRun) -> Iterator[JudgedOutput]:
    for name, tensor in traced.tensors.items():
        reading, wrong = traced.run.at_exit.get(name), traced.wrong(name)
        if (
            reading
            and reading.finding
            and (wrong.any() or tensor.written(traced.trace).any())
            and (reference := traced.reference(name))
        ):
            expected, ours = np.broadcast_to(reference.evaluate().array, tensor.shape), tensor.values(traced.trace)
            yield JudgedOutput(tensor, reading.values, ours, expected, wrong, reading.finding.judged, reference)


def as_blame(scene: Scene, lead: Lead) -> Blame:
    line, *callers = lead.line.chain()
    chain = tuple(CodeLine(each.file, each.line) for each in callers)
    return Blame(line.file, line.line, lead.why, chain, excerpt(scene.context(line.file).text(line.line)))


class _Inquiry:
    def __init__(self, steering: Steering, traced: TracedRun) -> None:
        self.steering = steering
        self.scene = steering.scene
        self.traced = traced
        self.judged: Sequence[JudgedOutput] = ()
        self.path: str | None = None
        self.slices: list[CellSlice] = []
        self.astray: list[Astray] = []
        self.cells: list[CellEvidence] = []
        self.modelled: set[str] = set()
        self.doubted: set[str] = set()
        self.inputs_differ = False
        self.has_mismatch = False
        """Whether a cell lacks an input that the model uses, which no rounding explains."""

    def of_output(self, output: JudgedOutput) -> list[Lead]:
        scene, wrong = self.scene, output.wrong.reshape(-1)
        written = np.unique(scene.touched(output.tensor, writes=True))
        groups = []
        if (cell := self._unwritten_cell(output, written)) is not None:
            self.inputs_differ = True
            kernel = self.traced.verdict.kernel or ""
            groups.append(left_out(self.steering, output.tensor, cell, kernel.partition("<")[0].rpartition("::")[2]))
        wrong_cells = self._slices(output, _telling(output, written[wrong[written]], self.traced))
        asked = wrong_cells[:WRONG_CELLS]
        probes: dict[int, tuple[ModelProbe, Vouching]] = {}
        by_cell = [self.of_cell(output, made, probes) for made in asked if scene.seconds_left > 0 or made is asked[0]]
        groups += [leads.reweighed(found, 1 / len(by_cell)) for found in by_cell]
        right = written[~wrong[written]]
        right_cells = self._slices(output, _spread(right[output.expected.reshape(-1)[right] != 0]))
        groups.append(leads.reweighed(spectrum.only_one_side(self.steering, wrong_cells, right_cells), 0.6))
        return leads.summed(groups)

    def lines_behind(self, ranked: Sequence[Lead]) -> list[CodeLine]:
        """Those that the first wrong cell was made on, and those that steer them."""
        lines = {self.steering.lines[number] for made in self.slices[:1] for number in made.operations}
        lines |= {lead.line for lead in ranked if lead.weight >= ranked[0].weight / 2}
        return sorted({CodeLine(line.file, line.line) for line in lines if line}, key=lambda at: (at.file, at.line))

    def _unwritten_cell(self, output: JudgedOutput, written: Array) -> int | None:
        """A wrong cell that no block wrote, as far as the trace or the real run shows."""
        run, name, team = self.traced.run, output.tensor.name, self.scene.trace.team
        unwritten = output.wrong.copy().reshape(-1)
        unwritten[written] = False
        if len(team.blocks) < np.prod(team.dispatch.grid):
            unwritten &= (dtypes.bits(run.at_launch[name].values) == dtypes.bits(run.at_exit[name].values)).reshape(-1)
            if output.wrong.reshape(-1)[written].any() and unwritten.sum() < 0.1 * output.wrong.sum():
                return None
        return int(unwritten.argmax()) if unwritten.any() else None

    def _slices(self, output: JudgedOutput, cells: list[int]) -> list[CellSlice]:
        found = []
        for cell in cells:
            if self.slices and (
                sum(len(made.user) for made in self.slices) > DATA_BUDGET or self.scene.seconds_left < 0
            ):
                break
            found.append(CellSlice(self.scene, self.steering, output.tensor, cell))
            self.slices.append(found[-1])
        return found

    def of_cell(
        self, output: JudgedOutput, made: CellSlice, probes: dict[int, tuple[ModelProbe, Vouching]]
    ) -> list[Lead]:
        scene, steering = self.scene, self.steering
        block = max(made.roots).thread // scene.trace.team.stride
        if block not in probes:
            probe = ModelProbe(scene, output, block, made.cell)
            probes[block] = probe, Vouching(steering, probe)
        probe, vouching = probes[block]
        mismatches = dependence.mismatches(scene, probe, made)
        indexing = Indexing(steering, output, made, mismatches, self.judged or [output])
        astray = leads.summed(
            leads.reweighed(indexing.of_mismatch(each), len(mismatches) ** -0.5) for each in mismatches
        )
        if not astray and (pair := dependence.wrong_pair(scene, probe, made)):
            astray = indexing.of_pair(pair)
            self.doubted |= probe.inputs.keys()
        self.astray += indexing.astray
        self.modelled |= {name for name in probe.inputs if made.inputs(scene.tensors[name], felt=True)}
        is_sure = made.is_whole and probe.can_evaluate
        self.doubted |= {each.tensor.name for each in mismatches} if is_sure else probe.inputs.keys()
        self.inputs_differ |= bool(astray)
        self.has_mismatch |= any(each.missing is not None for each in mismatches)
        if indexing.path and not self.path:
            self.path = routes.describe_path(scene, indexing.path)
        unvouched = Unvouched(steering, vouching, made, _relative_error(output, made.cell))
        self.cells.append(cell_evidence(mismatches, unvouched))
        on_the_way = [*arithmetic.spoiled(steering, output, made), *arithmetic.overflows(steering, made)]
        return leads.summed([astray, leads.reweighed(unvouched.leads(), 0.25 if astray else 1.0), on_the_way])


def _relative_error(output: JudgedOutput, cell: int) -> float:
    actual, expected = complex(output.actual.flat[cell]), complex(output.expected.flat[cell])
    error = abs(actual - expected) / max(abs(expected), abs(actual), 1e-300)
    return error if np.isfinite(error) else 1.0


def _telling(output: JudgedOutput, cells: Array, traced: TracedRun) -> list[int]:
    """The first of the wrong cells, the worst, and others spread among them. Each is wrong in the simulator too."""
    with np.errstate(all="ignore"):
        expected = dtypes.as_doubles(output.expected.reshape(-1)[cells])
        real = dtypes.as_doubles(output.real.reshape(-1)[cells])
        ours = np.nan_to_num(np.abs(dtypes.as_doubles(output.actual.reshape(-1)[cells]) - expected), nan=np.inf)
        is_off = ours > SURELY_OFF * np.abs(expected)
        keep = (ours >= np.nan_to_num(np.abs(real - expected), nan=np.inf) / 4) | ~np.isfinite(real) & is_off
    if not keep.any():
        return []
    cells, ours = cells[keep], ours[keep]
    return list(dict.fromkeys([int(cells[0]), int(cells[ours.argmax()]), *_spread(cells)]))[:CELLS_A_SIDE]


def _spread(cells: Array) -> list[int]:
    return [int(cell) for cell in np.random.default_rng(0).choice(cells, min(cells.size, CELLS_A_SIDE), replace=False)]
