"""From a launch and the wrong outputs to the lines at which they can be mended."""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpudbg.errors import describe_failure
from gpudbg.explaining.source_edits.goals import MendGoal, OwnOutputs, WantedOutput
from gpudbg.explaining.source_edits.mistakes import FAR_FETCHED
from gpudbg.explaining.source_edits.search import WORK, EditSearch
from gpudbg.explaining.source_edits.sites import KernelSites
from gpudbg.explaining.source_edits.wording import as_blame, of_other_places, of_what_it_replaces, wrong_stride
from gpudbg.explaining.tiles.evaluator import CannotEvaluate, Evaluator
from gpudbg.explaining.triton_launches.launch import TensorView, TritonLaunch
from gpudbg.geometry import Dim3
from gpudbg.judge.blame.leads import MOST_LINES, first_lines
from gpudbg.verdict import Blame


@dataclass(frozen=True)
class Mended:
    blame: tuple[Blame, ...] = ()
    stride: str | None = None
    """What the first line does with which tensor, if its mistake is a stride."""
    helped: tuple[Blame, ...] = ()
    """With no `blame`: the lines at which an edit takes most of the error away, or a far-fetched one all."""
    writers: tuple[Dim3, ...] = ()
    """Of a large grid: the cheapest programs that write wrong cells. It takes two to show a race."""
    failure: str | None = None
    """A fault of gpudbg's own that cut the search short."""


def mend_own_outputs(
    launch: TritonLaunch, tensors: Mapping[str, TensorView], targets: Sequence[WantedOutput], seconds: float
) -> Mended:
    """For a launch that wrote the `targets` itself. `tensors` are its arguments, by the names that the user knows."""
    storages = {each.view.storage for each in targets}
    # An argument that is changed in place and returned is two outputs, whose cells must not count twice.
    targets = list({each.view: each for each in sorted(targets, key=lambda each: each.wrong.any())}.values())
    return _search(lambda: OwnOutputs(Evaluator(launch, storages), targets), tensors, seconds, WORK)


def mend_later_outputs(
    launch: TritonLaunch, steps: Sequence[Any], targets: Sequence[WantedOutput], seconds: float, share: float
) -> Mended:
    """For a launch from whose results the `steps` computed the `targets`. It gets a `share` of a search's work."""
    from gpudbg.explaining.source_edits.downstream import LaterOutputs

    return _search(lambda: LaterOutputs(launch, steps, targets), launch.pointers, seconds, int(share * WORK))


@np.errstate(all="ignore")
def _search(make_goal: Callable[[], MendGoal], tensors: Mapping[str, TensorView], seconds: float, work: int) -> Mended:
    deadline = time.monotonic() + seconds
    try:
        goal = make_goal()
        found = _mended(goal, tensors, deadline, work) if goal.is_believed else Mended()
    except CannotEvaluate:
        return Mended()
    except Exception as error:  # The trace's own evidence remains.
        return Mended(failure=describe_failure(error))
    return replace(found, writers=() if goal.is_whole else tuple(goal.writers[:2]))


def _mended(goal: MendGoal, tensors: Mapping[str, TensorView], deadline: float, work: int) -> Mended:
    with warnings.catch_warnings(action="ignore"):  # Python's, about edits that make no sense.
        ratios = [ratio for each in goal.targets if (ratio := each.ratio())]
        kernel = KernelSites(goal.evaluator, dict(tensors), ratios[:1])
        search = EditSearch(goal, kernel, deadline, work)
        mends = search.mends()
        # A far-fetched edit, such as another tile size, may only hide a race.
        if not mends or mends[0].weight <= FAR_FETCHED:
            helping = mends[:1] or search.partial_mends()[:MOST_LINES]
            return Mended(helped=tuple(as_blame(each, kernel, goal) for each in helping), failure=search.failure)
        blame = [as_blame(mend, kernel, goal) for mend in mends]
        blame[2:2] = of_other_places(mends[0], kernel, goal)
        blame += of_what_it_replaces(mends[0], kernel, goal)
        return Mended(tuple(first_lines(blame)), wrong_stride(mends[0].edit, kernel))
