"""What only a comparison of runs can show: a result that varies, that watching changes, or that unset memory does."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from gpudbg import dtypes
from gpudbg.capture.model import Reading, Run
from gpudbg.dtypes import Array, Mask
from gpudbg.geometry import show
from gpudbg.judge.contents import is_unchanged, poisoned
from gpudbg.judge.sequence import Checkpoint, exit_of, same_inputs
from gpudbg.verdict import Pattern

_CELLS_AT_A_TIME = 1 << 18
_NEARLY_ALL = 0.9
"""The share of the wrong cells that must keep the poison for `unwritten` to be their explanation."""


@dataclass(frozen=True)
class Difference:
    run: Run
    tensor: str
    cells: int
    total: int

    def __str__(self) -> str:
        return f"{self.cells:,} of {self.total:,} values of `{self.tensor}`"


def differing(one: Reading, other: Reading) -> Mask:
    """The cells that differ by more than the order of a sum explains. Two values that are both right do not."""
    if (one.values.shape, one.values.dtype) != (other.values.shape, other.values.dtype):
        return np.zeros(one.values.shape, bool)
    found = np.asarray(dtypes.bits(one.values) != dtypes.bits(other.values))
    findings = [reading.finding for reading in (one, other) if reading.finding and reading.finding.expected is not None]
    for mask in (one.valid, other.valid, *(finding.judged for finding in findings)):
        if mask is not None:
            found &= mask
    if len(findings) == 2:
        wrong = [finding.wrong for finding in findings if finding.wrong is not None and finding.status == "wrong"]
        found &= wrong[0] | wrong[-1] if wrong else False
    if not dtypes.is_integer(one.values.dtype) and found.any():
        found[found] = _beyond_noise(one.values[found], other.values[found])
    return found


def _beyond_noise(one: Array, other: Array) -> Mask:
    """Marks the values that differ in half their bits: far more than atomics change, and less than a lost term."""
    noise = min(math.sqrt(float(ml_dtypes.finfo(one.dtype).eps)), 0.05)
    sample = np.abs(dtypes.widen(one[:: max(1, len(one) // 4096)]))
    scale = np.median(sample[np.isfinite(sample)]) if np.isfinite(sample).any() else 0.0
    found = np.empty(len(one), bool)
    with np.errstate(all="ignore"):
        for start in range(0, len(one), _CELLS_AT_A_TIME):
            part = slice(start, start + _CELLS_AT_A_TIME)
            a, b = dtypes.widen(one[part]), dtypes.widen(other[part])
            close = np.abs(a - b) <= noise * np.maximum(np.minimum(np.abs(a), np.abs(b)), scale)
            found[part] = ~(close | (a == b) | (np.isnan(a) & np.isnan(b)))
    return found


def difference(first: Run, run: Run) -> Difference | None:
    """Finds the first tensor whose values at exit differ. Returns None also if the runs cannot be compared."""
    if run is first or not same_inputs(first, run):
        return None
    # Where the recipe says which tensors matter, a workspace may vary as it likes.
    judged = {name: one for name, one in first.at_exit.items() if one.finding and one.finding.expected is not None}
    for name, reading in (judged or first.at_exit).items():
        other = run.at_exit.get(name)
        if other is None or dtypes.same_bits(other.values, reading.values):
            continue
        if cells := int(np.count_nonzero(differing(reading, other))):
            return Difference(run, name, cells, reading.values.size)
    return None


def race(first: Run, varied: Difference) -> Pattern:
    if varied.run.reverse != first.reverse:
        return Pattern("race", f"the result depends on the order of the threads: {varied} change when it is reversed")
    return Pattern("race", f"the result varies from run to run on the same inputs: {varied} changed")


def steadiness(unwatched: list[Run]) -> str | None:
    """Remarks that a wrong output is the same in every run, if there were several."""
    alike = [run for run in unwatched if run.at_exit and same_inputs(unwatched[0], run)]
    if len(alike) < 2 or exit_of(unwatched[0]).status != "wrong":
        return None
    order = ", in either order of the threads" if len({run.reverse for run in alike}) > 1 else ""
    return f"The wrong output is steady: the same in {len(alike)} runs{order}."


def _poison_apart(run: Run, poison: Run) -> bool:
    """Whether the two runs began alike but for the poison."""
    if run.launch is None or poison.launch is None or run.at_launch.keys() != poison.at_launch.keys():
        return False
    alike = (run.launch.grid, run.launch.block) == (poison.launch.grid, poison.launch.block)
    return alike and all(
        run.hashes.get(f"tensor:{name}") == poison.hashes.get(f"tensor:{name}") or poisoned(reading.values).any()
        for name, reading in poison.at_launch.items()
    )


def _never_written(name: str, run: Run, poison: Run) -> Mask:
    """Marks the cells that kept the poison, and kept their value in the ordinary run too: poison can survive `+=`."""
    before, after = run.at_launch[name].values, run.at_exit[name].values
    kept = poisoned(poison.at_launch[name].values) & poisoned(poison.at_exit[name].values)
    return np.asarray(kept & (dtypes.bits(before) == dtypes.bits(after)))


def _comparable(name: str, run: Run, poison: Run) -> bool:
    readings = [tensors.get(name) for one in (run, poison) for tensors in (one.at_launch, one.at_exit)]
    kinds = {reading and (reading.values.shape, reading.values.dtype, reading.valid is None) for reading in readings}
    return len(kinds) == 1 and readings[0] is not None and readings[0].valid is None


def unwritten(point: Checkpoint, name: str, poisons: list[Run]) -> Pattern | None:
    """Gives `unwritten` if nearly all of the reading's wrong cells keep the poison in a run that began with it."""
    finding = point.readings[name].finding
    if finding is None or finding.wrong is None:
        return None
    for poison in (run for run in poisons if _poison_apart(point.run, run)):
        kept = None
        if point.stage == "exit" and _comparable(name, point.run, poison):
            kept = _never_written(name, point.run, poison)
        for visit in poison.visits:
            twin = visit.buffers.get(name)
            if twin and (visit.stage, visit.block, visit.iteration) == point.key:
                kept = poisoned(twin.values) & (True if twin.valid is None else twin.valid)
        if kept is None or kept.shape != finding.wrong.shape:
            continue
        cells, wrong = np.count_nonzero(kept & finding.wrong), np.count_nonzero(finding.wrong)
        if cells and cells >= _NEARLY_ALL * wrong:
            share = "the" if cells == wrong else f"{cells:,} of the"
            return Pattern("unwritten", f"nothing wrote {share} wrong cells: they keep a poison put there beforehand")
    return None


def right_from_the_start(run: Run) -> Iterator[str]:
    """Outputs that held the answer at launch, as after a warm-up launch."""
    for name in exit_of(run).having("right"):
        before, after = run.at_launch.get(name), run.at_exit[name]
        is_computed = after.finding and name not in after.finding.uses and not after.finding.zeros_would_pass
        if before and is_computed and is_unchanged(before, after):
            yield name


def left_over(run: Run, poisons: list[Run]) -> Iterator[tuple[str, int]]:
    """Counts the unwritten cells of outputs that were right at launch. Zeros are left out: the host may set them."""
    for poison in (each for each in poisons if _poison_apart(run, each)):
        for name in right_from_the_start(run):
            reading = run.at_exit[name]
            if reading.finding and _comparable(name, run, poison):
                kept = _never_written(name, run, poison) & (dtypes.bits(reading.values) != 0)
                if cells := np.count_nonzero(kept if reading.finding.judged is None else kept & reading.finding.judged):
                    yield name, int(cells)


def unchanged_and_small(run: Run) -> dict[str, Mask]:
    """Marks the cells of outputs that kept their old value, and are not wrong only because they are so small."""
    found = {}
    for name in (*exit_of(run).having("right"), *exit_of(run).having("rounding")):
        before, after = run.at_launch.get(name), run.at_exit[name]
        finding = after.finding
        if not before or not finding or finding.expected is None or name in finding.uses:
            continue
        kept = np.array(dtypes.bits(before.values) == dtypes.bits(after.values))
        kept &= True if finding.judged is None else finding.judged
        with np.errstate(all="ignore"):
            got = dtypes.widen(after.values[kept])
            wanted = dtypes.widen(finding.expected[kept].astype(after.values.dtype))
            kept[kept] = np.abs(got - wanted) > np.abs(wanted) / 2
        if kept.any():
            found[name] = kept
    return found


def skipped(run: Run, poisons: list[Run]) -> Iterator[tuple[str, int]]:
    """Of those cells: how many the kernel never wrote. The others may have underflowed."""
    for poison in (each for each in poisons if _poison_apart(run, each)):
        for name, small in unchanged_and_small(run).items():
            if _comparable(name, run, poison) and (kept := small & _never_written(name, run, poison)).any():
                yield name, int(np.count_nonzero(kept))


def poison_remarks(run: Run, poison: Run, *, steady: bool) -> Iterator[str]:
    """Tells what changed with poison. These are only remarks, because a kernel may be meant to read its output."""
    if not _poison_apart(run, poison):
        return
    if poison.fault is not None and run.fault is None:
        yield f"With outputs and shared memory poisoned first, the kernel faulted: {poison.fault.message}"
    filled = {name for name in run.at_launch if run.hashes.get(f"tensor:{name}") != poison.hashes.get(f"tensor:{name}")}
    for name, reading in run.at_exit.items():
        finding = reading.finding
        if finding is None or finding.expected is None or filled & set(finding.uses):
            continue
        if not _comparable(name, run, poison):
            continue
        kept = _never_written(name, run, poison) & (True if finding.judged is None else finding.judged)
        # Where they are just the wrong cells, a pattern says so.
        if (cells := np.count_nonzero(kept)) and (finding.wrong is None or not np.array_equal(kept, finding.wrong)):
            yield f"Nothing writes {cells:,} of the {kept.size:,} values of `{name}`: poison put there stayed."
        if steady and (cells := np.count_nonzero(differing(reading, poison.at_exit[name]) & ~kept)):
            yield (
                f"{cells:,} values of `{name}` change when outputs and shared memory are poisoned first, so the kernel "
                "reads memory that it did not set. If the program clears a tensor beforehand, say so with `at_launch`."
            )


def unset_shared(poison: Run, points: list[Checkpoint]) -> Iterator[str]:
    """Names shared buffers with no `expect` that kept the poison. A GPU's leftovers look like any other values."""
    quiet = {
        (point.stage, name)
        for point in points
        for name, reading in point.readings.items()
        if reading.space == "shared" and reading.finding and reading.finding.status == "seen"
    }
    for visit in poison.visits:
        for name, reading in visit.buffers.items():
            if (visit.stage, name) not in quiet or reading.valid is not None:
                continue
            if cells := np.count_nonzero(poisoned(reading.values)):
                quiet.remove((visit.stage, name))
                yield (
                    f"`{name}` at `{visit.stage}`: nothing had written {cells:,} of its {reading.values.size:,} cells "
                    f"in block {show(visit.block)}, iteration {visit.iteration}: poison put there stayed."
                )
