"""Compares what the simulated blocks wrote with what the real run left in the same cells."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from gpudbg import dtypes
from gpudbg.capture.model import Finding, Run
from gpudbg.dtypes import Array, DType, Mask
from gpudbg.judge.trace.memory import TensorCells
from gpudbg.sim import operations as ops
from gpudbg.sim.program import Program
from gpudbg.sim.trace import Trace

_WIDE_ROUNDINGS = 256
"""In float32 or float64, room for a sum of thousands of terms in another order, and for an approximate `exp` of 88."""
_NARROW_ROUNDINGS = 2
"""A value that the kernel rounds to fewer bits may land on the other neighbour."""
_TIMES_THE_RUNS_ERROR = 4
"""A right run shows how far rounding takes this kernel from the model. The simulator may be as far the other way."""
_SHARE_OF_AN_ERROR = 0.01
"""A wrong cell that the simulator repeats this closely is wrong in the same way."""
_SHARE_OF_TIES = 0.01
"""Of integers that are rounded from floats, so many may lie near enough to a tie to come out one apart."""


@dataclass(frozen=True)
class Agreement:
    compared: int = 0
    inexact: int = 0
    """The cells that are not bit-equal, but within rounding."""
    differing: int = 0
    example: str = ""


def compare_with_run(trace: Trace, run: Run, tensors: Mapping[str, TensorCells], *, whole_grid: bool) -> Agreement:
    """Compares every cell if the whole grid was simulated, and else those that the traced blocks alone decide.

    >>> compare_with_run(trace, run, tensors, whole_grid=False)
    Agreement(compared=4096, inexact=0, differing=0, example='')
    """
    total, rounded_to = Agreement(), _float_types(trace.program)
    for name, tensor in tensors.items():
        if (after := run.at_exit.get(name)) is None or after.valid is not None:
            continue
        simulated = tensor.values(trace)
        if whole_grid:
            before = run.at_launch[name].values
            is_input = dtypes.same_bits(before, after.values) and dtypes.same_bits(before, simulated)
            cells = tensor.written(trace) if is_input else np.ones(tensor.shape, bool)
        else:
            cells = tensor.written(trace) & ~_updated_atomically(trace, tensor)
        ours, real = simulated[cells], after.values[cells]
        unequal = dtypes.bits(ours) != dtypes.bits(real)
        differs = unequal & ~_is_within_rounding(ours, real, rounded_to) if unequal.any() else unequal
        if differs.any() and after.finding and not dtypes.is_integer(real.dtype):
            differs &= ~_is_small_beside_the_error(ours, real, after.finding, cells)
        example = total.example
        if differs.any() and not example:
            first = int(differs.argmax())
            index = ",".join(map(str, np.unravel_index(np.flatnonzero(cells)[first], tensor.shape)))
            example = f"{name}[{index}] is {ours[first]!s} in the simulator and {real[first]!s} in the run"
        inexact, differing = int((unequal & ~differs).sum()), int(differs.sum())
        total = Agreement(total.compared + ours.size, total.inexact + inexact, total.differing + differing, example)
    return total


def depends_on_order_of_atomics(trace: Trace) -> bool:
    """Says whether the kernel uses what an atomic returned, such as a ticket, which any order of threads may change."""
    operations = trace.program.operations
    returned = {operation.outputs[0] for operation in operations if isinstance(operation, ops.Atomic)}
    return any(not returned.isdisjoint(operation.inputs) for operation in operations)


def _updated_atomically(trace: Trace, tensor: TensorCells) -> Mask:
    """Marks the cells to which blocks that were not traced may have added too."""
    updated = np.zeros(tensor.shape, bool)
    offset = tensor.address - trace.memory.location(tensor.address)
    for step, access in trace.writes.items():
        if isinstance(trace.operation(step), ops.Atomic):
            cells = tensor.cells_at(access.byte_locations().astype(np.int64) + offset)
            updated.reshape(-1)[cells[cells >= 0]] = True
    return updated


def _float_types(program: Program) -> set[DType]:
    def types() -> Iterator[DType]:
        for operation in program.operations:
            if isinstance(operation, ops.Compute):
                yield operation.types[0]
            elif isinstance(operation, ops.MatrixProduct):
                yield from (operation.a.dtype, operation.d.dtype)
            elif isinstance(operation, ops.Atomic):
                yield operation.dtype

    return set(filter(dtypes.is_float, set(types())))


def _is_within_rounding(ours: Array, real: Array, rounded_to: set[DType]) -> Mask:
    """Allows a few roundings of the kernel's narrowest type, at the size of the cell or of a typical cell."""
    with np.errstate(all="ignore"):
        one, other = dtypes.widen(ours), dtypes.widen(real)
        if dtypes.is_integer(ours.dtype):
            is_tie: Mask = (one - other == 1) | (other - one == 1)
            return is_tie & (bool(rounded_to) and is_tie.sum() <= max(_SHARE_OF_TIES * is_tie.size, 1))
        finite = other[np.isfinite(other)]
        typical = np.abs(finite).mean() if finite.size else 0.0
        allowed = max(map(_relative_rounding, rounded_to), default=0.0) * np.maximum(np.abs(other), typical)
        is_close: Mask = (np.abs(one - other) <= allowed) & np.isfinite(other)
        is_close |= (one == other) | (np.isnan(one) & np.isnan(other))
        return is_close


def _is_small_beside_the_error(ours: Array, real: Array, finding: Finding, cells: Mask) -> Mask:
    """Allows what the model shows that rounding can do to a cell, and a small share of a wrong cell's error.

    A formula such as the sine of a large angle magnifies the last bit of what it is given.
    """
    if finding.expected is None:
        return np.zeros(ours.shape, bool)
    with np.errstate(all="ignore"):
        error = np.abs(dtypes.widen(real) - dtypes.widen(finding.expected[cells]))
        is_judged = np.isfinite(error) & (True if finding.judged is None else finding.judged[cells])
        is_wrong = is_judged & (False if finding.wrong is None else finding.wrong[cells])
        if finding.bound is None:
            allowed = np.full(error.shape, _TIMES_THE_RUNS_ERROR * error[is_judged & ~is_wrong].max(initial=0))
        else:
            allowed = np.broadcast_to(finding.bound, cells.shape)[cells].astype(np.float64)
        if is_wrong.any():
            share = _SHARE_OF_AN_ERROR * np.maximum(error, np.median(error[is_wrong]))
            allowed = np.where(is_wrong, np.maximum(allowed, share), allowed)
        is_small: Mask = is_judged & (np.abs(dtypes.widen(ours) - dtypes.widen(real)) <= allowed)
        return is_small


def _relative_rounding(dtype: DType) -> float:
    return float(ml_dtypes.finfo(dtype).eps) * (_WIDE_ROUNDINGS if dtype.itemsize >= 4 else _NARROW_ROUNDINGS)
