"""Compares the inputs that a wrong cell was made from with those that the model uses for it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from gpudbg.dtypes import as_doubles, is_integer
from gpudbg.judge.blame.probing import ModelProbe
from gpudbg.judge.blame.routes import computes
from gpudbg.judge.blame.scene import Scene
from gpudbg.judge.blame.slices import CellSlice
from gpudbg.judge.trace.memory import TensorCells
from gpudbg.sim import operations as ops
from gpudbg.sim.executor import Limits, simulate
from gpudbg.sim.origins import MEMORY, Datum
from gpudbg.sim.program import Region
from gpudbg.sim.trace import LAUNCH

SINGLE_TRIES = 24
"""How many of a tensor's used cells are tried one by one, since a group cannot show that one of them is unused."""
PAIR_TRIES = 4
MOST_STEPS_TO_REPEAT = 10_000


@dataclass(frozen=True)
class Mismatch:
    """How the use of one tensor differs. Each field is one example."""

    tensor: TensorCells
    extra: int | None
    """A cell that the kernel uses, and the model does not."""
    missing: int | None
    """A cell that the model uses, and the kernel did not even look at."""
    used: dict[int, Datum]


@dataclass(frozen=True)
class WrongPair:
    """Two inputs that the kernel multiplies, and the model does not."""

    product: Datum
    factors: tuple[Datum, Datum]


def mismatches(scene: Scene, probe: ModelProbe, made: CellSlice) -> list[Mismatch]:
    """A mismatch for each tensor that the cell uses otherwise than the model."""
    found = []
    for tensor in scene.tensors.values():
        used, missing = made.inputs(tensor, felt=True), None
        if tensor.name not in probe.inputs:
            # What the model does not name may still be right, such as sums that an earlier kernel left.
            # A sum that starts from zero is no use of what the output held.
            is_stale = tensor is made.tensor and any(map(scene.origins.bits, used.values()))
            extra = min(used) if is_stale and probe.inputs else None
        else:
            if made.is_whole and tensor.name not in scene.indirect:
                missing = probe.first_used(made.cell, tensor.name, made.inputs(tensor, felt=False))
            likely = _likely_extras(tensor, used, missing)
            extra = next((cell for cell in likely if probe.unused(made.cell, tensor.name, [cell])), None)
            if extra is not None and missing is None and not _kernel_responds(scene, probe, made, tensor, extra):
                extra = None
        if extra is not None or missing is not None:
            found.append(Mismatch(tensor, extra, missing, used))
    return found


def _kernel_responds(scene: Scene, probe: ModelProbe, made: CellSlice, tensor: TensorCells, cell: int) -> bool:
    """An input may be in the slice and still cancel out, as the score does in a softmax of one element."""
    trace = scene.trace
    if len(trace) > MOST_STEPS_TO_REPEAT:
        # Where the model's cell responds to none of the tensor, it cancels out there too.
        return probe.first_used(made.cell, tensor.name, ()) is not None
    dispatch, (location, size) = trace.team.dispatch, scene.location(tensor, cell)
    before = trace.memory.at_launch()[location : location + size].view(tensor.dtype)
    with np.errstate(all="ignore"):
        other = before.astype(np.int64) ^ 1 if is_integer(tensor.dtype) else as_doubles(before) * 1.5 + 1
        after = other.astype(tensor.dtype)
    changed = Region(int(tensor.addresses(np.array(cell))), after.view(np.uint8))
    block = trace.team.blocks[max(made.roots).thread // trace.team.stride]
    results = [
        made.tensor.values(simulate(each, [block], Limits(scene.seconds_left))).flat[made.cell]
        for each in (dispatch, replace(dispatch, regions=[*dispatch.regions, changed]))
    ]
    return not np.isclose(complex(results[0]), complex(results[1]), rtol=1e-6, atol=0, equal_nan=True)


def _likely_extras(tensor: TensorCells, used: dict[int, Datum], missing: int | None) -> list[int]:
    """Those that may stand in for the missing cell, then the ends of each axis, then some at random."""
    if not used:
        return []
    cells = np.array(sorted(used))
    index = np.array(np.unravel_index(cells, tensor.shape or (1,)))
    likely = []
    if missing is not None:
        apart = np.abs(index - np.array(np.unravel_index(missing, tensor.shape or (1,)))[:, None])
        likely += cells[np.lexsort((apart.sum(axis=0), np.count_nonzero(apart, axis=0)))[:4]].tolist()
    likely += [*cells[index.argmin(axis=1)].tolist(), *cells[::-1][index[:, ::-1].argmax(axis=1)].tolist()]
    likely += np.random.default_rng(0).permutation(cells)[:SINGLE_TRIES].tolist()
    return list(dict.fromkeys(likely))[:SINGLE_TRIES]


def wrong_pair(scene: Scene, probe: ModelProbe, made: CellSlice) -> WrongPair | None:
    """Looks at some products of two inputs, spread over the slice."""
    pairs = list(_products(scene, made))
    for product, (first, second) in pairs[:: max(1, len(pairs) // PAIR_TRIES)][: PAIR_TRIES + 1]:
        factors = first[0], second[0]
        one, other = (_input_cell(scene, probe, factor) for factor in factors)
        if one and other and one != other and probe.combines(made.cell, one, other) is False:
            return WrongPair(product, factors)
    return None


def multiplied_again(scene: Scene, made: CellSlice, mismatch: Mismatch) -> tuple[int, list[list[Datum]]] | None:
    """An input that is a factor more often than most, as when a stale tile is read, with its paths in order of time."""
    cells = {leaf: cell for cell, leaf in mismatch.used.items()}
    uses: dict[int, list[list[Datum]]] = {}
    for product, ways in _products(scene, made):
        for way in (each for each in ways if each[0] in cells):
            uses.setdefault(cells[way[0]], []).append([*way, product])
    usual = np.median([len(each) for each in uses.values()] or [0])
    again = (cell for cell, each in uses.items() if len(each) > usual)
    if (cell := min(again, key=lambda each: abs(each - (mismatch.missing or 0)), default=None)) is None:
        return None
    return cell, [[*way, *made.path(product)] for *way, product in sorted(uses[cell], key=lambda each: each[-1])]


def _products(scene: Scene, made: CellSlice) -> Iterator[tuple[Datum, tuple[list[Datum], list[Datum]]]]:
    """Each product of two inputs, with the copies that brought each of them."""
    for datum in made.felt:
        operation = None if datum.step == LAUNCH or datum.register == MEMORY else scene.trace.operation(datum.step)
        is_product = isinstance(operation, ops.Compute) and operation.meaning in ("mul", "fma")
        if (is_product or isinstance(operation, ops.MatrixProduct)) and (sources := made.sources.get(datum)):
            one, other = (_copies_of_input(scene, made, each) for each in (sources[:2] if is_product else sources[-2:]))
            if one and other:
                yield datum, (one, other)


def _copies_of_input(scene: Scene, made: CellSlice, datum: Datum) -> list[Datum]:
    way = [datum]
    while datum.step != LAUNCH:
        if computes(scene.trace.operation(datum.step)) or len(made.sources.get(datum, ())) != 1:
            return []
        way.append(datum := made.sources[datum][0])
    return way[::-1] if datum.register == MEMORY else []


def _input_cell(scene: Scene, probe: ModelProbe, leaf: Datum) -> tuple[str, int] | None:
    for name in probe.inputs:
        if (cells := scene.cells_at(scene.tensors[name], np.array([leaf.offset]), leaf.size)[0]).size == 1:
            return name, int(cells[0])
    return None
