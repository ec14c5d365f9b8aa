"""Tries edits, the likeliest kinds first, and then more on the lines next to one that can be mended."""

from __future__ import annotations

import ast
import itertools
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from gpudbg.errors import describe_failure
from gpudbg.explaining.source_edits import mistakes
from gpudbg.explaining.source_edits.goals import MendGoal, Score
from gpudbg.explaining.source_edits.launching import of_launch
from gpudbg.explaining.source_edits.sites import KernelSites, SourceEdit, Surroundings
from gpudbg.explaining.tiles.evaluator import CannotEvaluate, KernelFunction

WORK = 10_000_000_000
"""Of one search."""
AFTER_A_MEND = {mistakes.USUAL: 300_000_000, mistakes.RARER: 1_000_000_000, 0.6: 2_500_000_000, 0: 5_000_000_000}
"""The work that goes to other lines after a mend that weighs more than so much. An odd one is often not the best."""
WORK_OF_AN_EDIT = 80_000
"""What it costs to compile one, and to see whether it changes anything."""
HELPS = 0.7
"""The progress from which an edit that leaves cells wrong is evidence against its line."""
WORSE = 9.0
"""A mend is dropped when it leaves so many times the squared error of the best. It only comes near."""
ORPHANING = 0.32
"""What an edit loses in plausibility when it takes away the last use of a variable."""
_WORD = re.compile(r"\w+")


@dataclass(frozen=True)
class Mend:
    edit: SourceEdit
    score: Score
    weight: float
    """How plausible the edit is, or for one that leaves cells wrong, its progress."""
    statements: int
    """How many the edited kernel ran."""


class EditSearch:
    def __init__(self, goal: MendGoal, kernel: KernelSites, deadline: float, work: int = WORK) -> None:
        self._goal, self._kernel, self._deadline = goal, kernel, deadline
        self._limit = goal.evaluator.work + work
        self.failure: str | None = None
        """A fault of gpudbg's own that kept some edits from being tried."""
        self._begun: set[tuple[Surroundings, int]] = set()
        self._mends: list[Mend] = []
        self._partial: list[Mend] = []

    def mends(self) -> list[Mend]:
        """Returns the best for each line that has one, the most plausible first."""
        # Most mistakes are in addresses.
        statements = sorted(
            self._kernel.behind_stores(self._goal.right_storages), key=lambda each: not self._is_address(each)
        )
        if all(np.isfinite(each.real[each.wrong]).all() for each in self._goal.targets):
            statements = [each for each in statements if not each.only_steadies_a_softmax]
        self._try(of_launch(self._kernel))
        # With large tiles the work runs out in the first round, so what the error points at goes before.
        likely = _of_rows(statements) if any(each.has_scaled_rows() for each in self._goal.targets) else []
        plan = (*itertools.product((0, 1), likely), *itertools.product(range(len(mistakes.ROUNDS)), statements))
        for number, around in plan:
            count = len(self._mends)
            self._try(self._edits(around, number))
            # The lines round a far-fetched mend would take the work that the others' likely edits need.
            if any(mend.weight > mistakes.FAR_FETCHED for mend in self._mends[count:]):
                self._try(self._elsewhere(max(self._mends[count:], key=lambda mend: mend.weight).edit, statements))
                near = [each for each in statements if _adjoin(each, around)]
                for later, other in itertools.product(range(len(mistakes.ROUNDS) - 1), near):
                    self._try(self._edits(other, later))
        least = min((each.score.error for each in self._mends), default=0)
        close = [each for each in self._mends if each.score.error <= WORSE * least + 1e-4 * each.score.right]
        best: dict[object, Mend] = {}
        for mend in sorted(close, key=lambda mend: (mend.statements, -mend.weight)):
            # A loop that runs longer than it needs to is saved by its masks, and is not what was meant.
            shortest = best.setdefault(mend.edit.place, mend)
            best[mend.edit.place] = replace(shortest, weight=max(shortest.weight, mend.weight))
        return sorted(best.values(), key=lambda mend: -mend.weight)

    def partial_mends(self) -> list[Mend]:
        """Of the edits that `mends` tried and that only helped, returns the best for each line."""
        best: dict[object, Mend] = {}
        for mend in sorted(self._partial, key=lambda mend: -mend.weight):
            best.setdefault(mend.edit.place, mend)
        return list(best.values())

    def _is_address(self, around: Surroundings) -> bool:
        return any(site.kind == "pointer" for site in around.sites)

    def _weight(self, edit: SourceEdit) -> float:
        if edit.site is None:
            return edit.plausibility
        around = edit.site.around
        (text,) = edit.variant.texts.values()
        uses = self._kernel.uses[around.function]
        words = set(_WORD.findall(text))
        is_orphaning = edit.plausibility < mistakes.TELLING and any(
            uses[name] == 1 and name in around.variables for name in set(around.statement.reads) - words
        )
        # A value that is only handed on could be changed as well where it is made or used.
        callee = around.function.scope.get(getattr(getattr(edit.site.parent, "func", None), "id", ""))
        is_handed_on = isinstance(edit.site.parent, ast.Tuple) or isinstance(callee, KernelFunction)
        # Of edits that are otherwise alike, the one of the shortest expression is the easiest to have missed.
        return edit.plausibility - ORPHANING * is_orphaning - is_handed_on / 100 - len(edit.site.text) / 10_000

    def _edits(self, around: Surroundings, number: int) -> Iterator[SourceEdit]:
        if (around, number) in self._begun or self._is_spent():
            return
        self._begun.add((around, number))
        for site in around.sites:
            meant = [each for family in mistakes.ROUNDS[number] for each in family(site)]
            for new, plausibility in sorted(meant, key=lambda each: -each[1]):
                self._goal.evaluator.work += WORK_OF_AN_EDIT
                if site.is_worth_trying(new):
                    yield site.edit(new, plausibility)
        if number == 1:
            yield from mistakes.of_statement(around)

    def _elsewhere(self, edit: SourceEdit, statements: list[Surroundings]) -> Iterator[SourceEdit]:
        """A term or a factor that was left out can often be put in at any of several lines."""
        if edit.site is None or not edit.new.startswith(f"{edit.site.operand} "):
            return
        for site in (each for around in statements for each in around.sites if not each.is_constant):
            new = site.operand + edit.new.removeprefix(edit.site.operand)
            if (site.kind == "float") == (edit.site.kind == "float") and site.kind and site.is_worth_trying(new):
                yield site.edit(new, edit.plausibility)

    def _is_spent(self) -> bool:
        return self._goal.evaluator.work > self._limit or time.monotonic() > self._deadline

    def _try(self, edits: Iterator[SourceEdit]) -> None:
        try:
            self._try_each(edits)
        except Exception as error:  # A statement that edits cannot be made for must not cost the others.
            self.failure = describe_failure(error)

    def _try_each(self, edits: Iterator[SourceEdit]) -> None:
        evaluator = self._goal.evaluator
        for edit in edits:
            if self._is_spent():
                return
            evaluator.work += WORK_OF_AN_EDIT
            before = evaluator.statements
            try:
                score, progress = self._goal.attempt(edit.variant)
            except CannotEvaluate:
                continue
            if edit.site and score.mended_at_first:
                edit.site.forget(edit.new)
            if HELPS <= progress < 1:
                self._partial.append(Mend(edit, score, progress, 0))
            elif progress == 1:
                self._mends.append(mend := Mend(edit, score, self._weight(edit), evaluator.statements - before))
                # The launch is tried first, and an argument can make up for many a mistake in the kernel.
                weight = mend.weight if edit.variant.texts else mistakes.FAR_FETCHED
                more = next(work for least, work in AFTER_A_MEND.items() if weight > least)
                self._limit = min(self._limit, evaluator.work + more)


def _of_rows(statements: list[Surroundings]) -> list[Surroundings]:
    """Gives those that compute one number for each row of a tile, from the last to the first."""
    axes = {each: [len(site.shape) for site in each.sites if site.kind == "float"] for each in statements}
    most = max(itertools.chain(*axes.values()), default=0)
    return [
        each for each in reversed(statements) if axes[each] and each.sites[0].kind == "float" and axes[each][0] < most
    ]


def _adjoin(one: Surroundings, other: Surroundings) -> bool:
    a, b = one.statement, other.statement
    return one.function is other.function and (a is b or bool({*a.writes} & {*b.reads} or {*b.writes} & {*a.reads}))
