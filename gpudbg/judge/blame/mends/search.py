"""Tries edits on a few blocks, the likeliest first, and those that mend them on all the traced blocks."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpudbg.dtypes import Array
from gpudbg.judge.blame.mends import edits
from gpudbg.judge.blame.mends.edits import Edit
from gpudbg.judge.blame.mends.scoring import Scoring
from gpudbg.judge.blame.mends.sites import Site, Sites
from gpudbg.judge.blame.scene import JudgedOutput, Scene
from gpudbg.sim.operations import SourceLine
from gpudbg.sim.trace import Trace
from gpudbg.sim.variants import run_variants

BATCH_THREADS, BATCH_BYTES = 1 << 14, 1 << 26
"""The most threads and global memory of the variants that run at once."""
WORK = 2_000_000_000
"""Steps times threads, over all variants. It is counted and not timed, so that every machine gives the same lines."""
WORK_OF_AN_EDIT = 150_000
"""What it costs to make an edit and to score it, in the same units."""
AFTER_A_MEND = 0.5
"""The share of the work that goes to finding other lines that would do too."""
NEAR_A_MEND = 3.0
"""The suspicion of a line that makes or uses a value whose change mends the output. It may be the true fault."""
REFINEMENTS = 3
"""How often a factor or an offset is estimated anew."""
LEAST_PROGRESS = 0.2


@dataclass(frozen=True)
class Trial:
    edit: Edit
    mended: int
    left: int
    progress: float
    """From 0 for no better to 1 for all right."""

    @property
    def is_whole(self) -> bool:
        return self.mended > 0 and self.left == 0


def work_of_a_variant(trace: Trace) -> int:
    return len(trace) * trace.team.size + 2 * trace.memory.global_size + WORK_OF_AN_EDIT


class TrialBlocks:
    """Blocks on which edits are tried."""

    def __init__(self, scene: Scene, trace: Trace, outputs: Sequence[JudgedOutput]) -> None:
        self.scene = scene
        self.trace = trace
        self.scoring = Scoring(trace, outputs)
        self.batch = max(1, min(BATCH_THREADS // trace.team.size, BATCH_BYTES // trace.memory.global_size))
        self.work = 0

    def run(self, wanted: Iterable[Edit], refinements: int = REFINEMENTS) -> list[Trial]:
        """The trials of the edits that helped."""
        trials, refined, wanted = [], list[Edit](), iter(wanted)
        while self.scene.seconds_left > 0 and (batch := list(itertools.islice(wanted, self.batch))):
            self.work += len(batch) * work_of_a_variant(self.trace)
            deadline = time.monotonic() + self.scene.seconds_left
            outcomes = self.scoring.of(run_variants(self.trace, [edit.patches for edit in batch], deadline))
            for place, edit in enumerate(batch):
                trial = Trial(edit, int(outcomes.mended[place]), int(outcomes.left[place]), outcomes.progress[place])
                if trial.is_whole or trial.progress > LEAST_PROGRESS:
                    trials.append(trial)
                if edit.solved and refinements and not trial.is_whole:
                    refined += self._refined(edit, outcomes.response[place])
        return trials + (self.run(refined, refinements - 1) if refined else [])

    def _refined(self, edit: Edit, response: Array) -> Iterator[Edit]:
        """The amount that a straight line through this trial predicts, if that would explain most of the error."""
        assert edit.solved
        known = np.isfinite(response) & np.isfinite(self.scoring.wanted)
        response, wanted = response[known], self.scoring.wanted[known]
        # With fewer cells, some amount would fit at any line.
        if np.count_nonzero(wanted) >= 4 and response.any():
            with np.errstate(all="ignore"):
                ratio = (response.conj() @ wanted).real / (response.conj() @ response).real
                if np.linalg.norm(wanted - ratio * response) < 0.6 * np.linalg.norm(wanted) and abs(ratio - 1) > 1e-6:
                    yield edits.solved(edit.site, edit.solved[0], float(edit.solved[1] * ratio))


def search(
    sites: Sites,
    few: TrialBlocks,
    everywhere: Callable[[], TrialBlocks],
    suspicion: Callable[[Site], float],
    share: float = 1.0,
) -> list[Trial]:
    """Returns the trials that helped. One that is whole is so on all the traced blocks. `share` is of the work."""
    near_a_mend: set[SourceLine] = set()
    best: dict[SourceLine, float] = {}

    def promise(step: tuple[edits.Kind, Site]) -> float:
        kind, site = step
        if site.kind == "pointer" and kind is edits.revivals:
            return math.inf  # An array that is never used is telling, and has few places where it could be.
        if best.get(site.line, 0) >= (edits.RARER if kind is edits.insertions else edits.USUAL):
            return 0  # It could give its line no more weight than that has.
        return edits.KINDS[kind] * (NEAR_A_MEND if site.line in near_a_mend else suspicion(site))

    def planned() -> Iterator[Edit]:
        while plan:
            kind, site = plan.pop()
            yield from kind(sites, site)

    plan = sorted(((kind, site) for site in sites.all for kind in edits.KINDS), key=promise)
    wanted = _distinct(sites, planned())
    trials: list[Trial] = []
    limit = int(share * WORK)
    while few.work < limit and few.scene.seconds_left > 0 and (batch := list(itertools.islice(wanted, few.batch))):
        found = few.run(batch)
        if (whole := [trial.edit for trial in found if trial.is_whole]) and (wide := everywhere()) is not few:
            before = wide.work
            partial = (replace(each, progress=each.progress / 2) for each in found if not each.is_whole)
            found = [*wide.run(whole), *partial]
            few.work += wide.work - before
        if mends := [trial.edit for trial in found if trial.is_whole]:
            for edit in mends:
                near_a_mend.update((edit.site.line, *sites.adjoining(edit.site)))
                best[edit.site.line] = max(best.get(edit.site.line, 0), edit.plausibility)
            plan.sort(key=promise)
            limit = min(limit, few.work + int(AFTER_A_MEND * WORK))
        trials += found
    return trials


def _distinct(sites: Sites, wanted: Iterable[Edit]) -> Iterator[Edit]:
    """Drops the edits that, on a sample of the trace, change nothing or just what an earlier one did."""
    effects = set()
    for edit in wanted:
        site = edit.site
        steps = sites.steps(site.numbers[0])
        before = sites.values(site.register, steps, after=site.position is None)
        with np.errstate(all="ignore"):
            after = edit.change(before, lambda register: sites.values(register, steps))  # noqa: B023
        effect = (site.numbers, len(edit.copies), site.position, hash(after.tobytes()), edit.also and edit.also.site)
        if np.array_equal(before, after) and not edit.copies:
            # A test may go the other way, or an operand be other than 0, just in the passes that the sample lacks.
            if (site.kind == "truth" or edit.is_of_operator) and len(sites.trace.steps_of(site.numbers[0])) > len(
                steps
            ):
                yield edit
        elif effect not in effects:
            effects.add(effect)
            yield edit
