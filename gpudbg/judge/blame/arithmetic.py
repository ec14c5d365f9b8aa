"""What the values behind a wrong cell show by themselves: an overflow, or the right result on its way to the cell."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from gpudbg.dtypes import is_float
from gpudbg.judge.blame.leads import Lead
from gpudbg.judge.blame.routes import first_computation
from gpudbg.judge.blame.scene import JudgedOutput
from gpudbg.judge.blame.slices import CellSlice
from gpudbg.judge.blame.steering import Steering
from gpudbg.sim import operations as ops
from gpudbg.sim.origins import MEMORY, Datum
from gpudbg.sim.trace import LAUNCH

OVERFLOW = 2.5
SPOILS, STORES = 1.0, 0.9
"""The weights of the step after the right value, and of the store, which may have been meant to take that value."""
NEAREST = 2000
"""How many of a cell's values are looked at, from the cell backwards."""
SAME, CLEARLY_OFF = 2e-6, 1e-3
"""Relative errors: of a value that is the expected one, and the least of a cell for which that is telling."""


def overflows(steering: Steering, made: CellSlice) -> Iterator[Lead]:
    """A 32-bit product that wraps and is then made a float. A hash wraps on purpose, but shifts or masks first."""
    scene, int32 = steering.scene, np.dtype(np.int32)
    for datum, operation in _computed(made):
        user = made.user[datum]
        if operation.meaning != "mul" or operation.types[:2] != (int32, int32) or user is None:
            continue
        after = scene.trace.operation(user.step)
        if isinstance(after, ops.Compute) and after.meaning == "convert" and is_float(after.types[0]):
            factors = [int(scene.origins.number(each, int32)) for each in made.sources[datum]]
            result = int(scene.origins.number(datum, int32))
            if math.prod(factors) != result and (line := scene.line_of(datum.step)):
                product = " * ".join(f"{each:,}" for each in factors)
                yield Lead(line, OVERFLOW, f"For {made.label}, {product} overflows 32 bits here, and gives {result:,}.")
                return


def spoiled(steering: Steering, output: JudgedOutput, made: CellSlice) -> Iterator[Lead]:
    """Where the cell's expected value is computed on the way, and then changed."""
    if np.iscomplexobj(output.actual) or np.iscomplexobj(output.expected):
        return
    scene = steering.scene
    expected, actual = float(output.expected.flat[made.cell]), float(output.actual.flat[made.cell])
    if (
        not math.isfinite(expected)
        or expected == round(expected)
        or math.isclose(actual, expected, rel_tol=CLEARLY_OFF)
    ):
        return
    for datum, operation in _computed(made):
        dtype = operation.types[0]
        if is_float(dtype) and math.isclose(float(scene.origins.number(datum, dtype)), expected, rel_tol=SAME):
            right, after = scene.line_of(datum.step), first_computation(scene, made.path(datum))
            if right and after and (line := scene.line_of(after.step)):
                why = f"Line {right.line} computes the right value for {made.label}, {expected:.7g}."
                yield Lead(line, SPOILS, f"{why} This line changes it.")
                if (store := scene.line_of(max(made.roots).step)) and store != line:
                    yield Lead(store, STORES, f"{why} This line stores another.")
            return


def _computed(made: CellSlice) -> Iterator[tuple[Datum, ops.Compute]]:
    for datum in made.felt[:NEAREST]:
        operation = None if datum.step == LAUNCH or datum.register == MEMORY else made.scene.trace.operation(datum.step)
        if isinstance(operation, ops.Compute) and operation.types[0].itemsize == datum.size:
            yield datum, operation
