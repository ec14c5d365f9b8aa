"""Cases, what a run of one can say, and a memory of what was said."""

from __future__ import annotations

import enum
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

from gpudbg.recipe.schema import Inputs

FLAKY_TRIES = 20
"""A failure that shows one run in three slips through so many once in 3,000 times."""


class Answer(enum.Enum):
    FAILS = "fails"
    PASSES = "passes"
    NEITHER = "neither"
    """A failed build, a refused size, a crash, or some other failure."""


@dataclass(frozen=True)
class Case:
    sizes: tuple[int, ...] = ()
    switches: tuple[int, ...] = ()
    """Which of the recipe's flags and variables are on, by number."""
    inputs: Inputs | None = None

    def with_size(self, axis: int, size: int) -> Case:
        return replace(self, sizes=(*self.sizes[:axis], size, *self.sizes[axis + 1 :]))


Test = Callable[[Case], Answer]


class Oracle:
    """Asks no question twice. One failure settles a case, but it takes `tries` passes to."""

    def __init__(self, test: Test, tries: int = 1) -> None:
        self._test = test
        self.tries = tries
        self.is_flaky = False
        self._settled: dict[Case, Answer] = {}
        self._passes: Counter[Case] = Counter()

    def __call__(self, case: Case) -> Answer:
        while case not in self._settled and self._passes[case] < self.tries:
            self.record(case, self._test(case))
        return self._settled.get(case, Answer.PASSES)

    def record(self, case: Case, answer: Answer) -> None:
        if answer is Answer.PASSES:
            self._passes[case] += 1
        elif answer is Answer.FAILS or case not in self._settled:
            self._settled[case] = answer
        if self._passes[case] and self._settled.get(case) is Answer.FAILS:
            self.suspect_flakiness()

    def repeat(self, case: Case, times: int) -> None:
        """Runs a failing case again, to learn whether a single pass can be believed."""
        for _ in range(times):
            if self._passes and not self.is_flaky:
                self.record(case, self._test(case))

    def suspect_flakiness(self) -> None:
        self.is_flaky, self.tries = True, max(self.tries, FLAKY_TRIES)

    def known(self) -> dict[Case, Answer]:
        return {case: Answer.PASSES for case, count in self._passes.items() if count >= self.tries} | self._settled
