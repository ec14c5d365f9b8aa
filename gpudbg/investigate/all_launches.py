"""For `--launch all`: one run judges the output of every launch, and says which launches get a whole check."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from gpudbg.capture.model import Run
from gpudbg.judge.sequence import exit_of, failed
from gpudbg.wording import listing, plural

MOST_CHECKED_WHOLE = 8
"""A whole check starts the program anew for each of its runs, and passes over all the launches before its own."""


@dataclass
class LaunchSurvey:
    """What the outputs of a kernel's launches showed. It keeps none of their tensors."""

    count: int = 0
    failing: int | None = None
    """The first launch that is wrong or faults. The survey ends there."""
    unproven: list[int] = field(default_factory=list)
    """The launches whose output was not shown to be right."""
    first_of_each_kind: dict[Hashable, int] = field(default_factory=dict)
    cut_short: str | None = None

    @classmethod
    def of(cls, runs: Iterable[Run]) -> LaunchSurvey:
        survey = cls()
        for number, run in enumerate(runs):
            if failed(run):
                survey.failing = number
            if failed(run) or run.cut_short or run.launch is None:
                survey.cut_short = run.cut_short
                break
            survey.count, launch = number + 1, run.launch
            if exit_of(run).status != "right" or run.written_outside:
                survey.unproven.append(number)
            survey.first_of_each_kind.setdefault((launch.kernel, launch.grid, launch.block), number)
        return survey

    def to_check_whole(self) -> list[int]:
        """Gives the failing launch, or all if they are few, or else the unproven and one of each grid and block."""
        if self.failing is not None:
            return [self.failing]
        if self.count <= MOST_CHECKED_WHOLE:
            return list(range(self.count))
        telling = dict.fromkeys([0, *self.unproven, *self.first_of_each_kind.values(), self.count - 1])
        return sorted(list(telling)[:MOST_CHECKED_WHOLE])

    def doubts(self) -> list[str]:
        """Says what stands in the way of `clean` when no whole check found anything wrong."""
        if self.failing is not None:
            return [f"Launch {self.failing} failed in one run, and not in the next. Check it with --repeat 5."]
        doubts = [f"The check ended after {plural(self.count, 'launch')}. {self.cut_short}"] if self.cut_short else []
        if left := sorted(set(self.unproven) - set(self.to_check_whole())):
            doubts.append(
                f"Nothing was shown right in {plural(len(left), 'launch')}, the first of which is {left[0]}. "
                f"Give the output an `expect`, or check that one with --launch {left[0]}."
            )
        return doubts

    def coverage(self) -> str:
        if self.failing is not None or self.cut_short or self.count > MOST_CHECKED_WHOLE:
            whole = listing([str(number) for number in sorted({0, *self.to_check_whole()})])
            return f"The output of {plural(self.count, 'launch')} was judged. Stages and trace are of launch {whole}."
        return f"All {self.count:,} launches were checked." if self.count > 1 else "The only launch was checked."
