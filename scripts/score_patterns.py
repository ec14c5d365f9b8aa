"""Plant each kind of mistake at random shapes and dtypes, and count how often it is named.

    python scripts/score_patterns.py [CASES_A_KIND] [SEED]

The mistakes are synthetic, and were written together with the detectors.
"""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpudbg import dtypes
from gpudbg.dtypes import Array, DType
from gpudbg.judge.comparison.compare import compare
from gpudbg.judge.comparison.tolerance import Tolerance
from gpudbg.judge.patterns import Evidence, diagnose

DTYPES = [dtypes.parse(name) for name in ("f32", "f32", "f16", "bf16", "f64", "i32")]


@dataclass
class Plot:
    """A right result, for a mistake to be planted in."""

    random: np.random.Generator
    dtype: DType
    style: str
    shape: tuple[int, int]
    context: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.expected = self.data()

    def data(self, shape: tuple[int, ...] | None = None) -> Array:
        shape, random = shape or self.shape, self.random
        if self.style == "small integers":
            return random.integers(-4, 5, shape).astype(float)
        if self.style == "integers":
            return random.integers(-120, 120, shape).astype(float)
        return random.uniform(0.1, 1, shape) if self.style == "positive" else random.normal(0, 3, shape)

    def between(self, low: int, high: int) -> int:
        return int(self.random.integers(low, high + 1))

    def one_of(self, *choices: Any) -> Any:
        return choices[self.random.integers(len(choices))]

    def use(self, dtype: str | None = None, shape: tuple[int, int] | None = None) -> None:
        """For a mistake that cannot happen in just any array."""
        self.dtype, self.shape = dtypes.parse(dtype) if dtype else self.dtype, shape or self.shape
        self.expected = self.data()

    def somewhere(self, values: Array | float) -> Array:
        """Those values in all cells, a scattering, some rows or a block; never just at an edge."""
        height, width = self.shape
        mask = np.zeros(self.shape, bool)
        row, column = self.between(1, height // 3), self.between(1, width // 3)
        match self.between(0, 3):
            case 0:
                mask[:] = True
            case 1:
                mask = self.random.random(self.shape) < 0.3
            case 2:
                mask[row : row + height // 3] = True
            case _:
                mask[row : row + height // 2, column : column + width // 2] = True
        return np.where(mask, values, self.expected)


def unwritten(plot: Plot) -> Array:
    plot.context["before"] = plot.data().astype(plot.dtype)
    return plot.somewhere(dtypes.widen(plot.context["before"]))


def zeros(plot: Plot) -> Array:
    return plot.somewhere(0)


def non_finite(plot: Plot) -> Array:
    plot.use(plot.one_of("f16", "bf16", "f32", "f64"))
    return plot.somewhere(plot.one_of(np.nan, np.inf, -np.inf))


def transposed(plot: Plot) -> Array:
    if plot.between(0, 2):
        return plot.expected.T.reshape(plot.shape)
    side = plot.one_of(4, 8, 16)
    plot.use(shape=(side * plot.between(2, 6), side * plot.between(2, 6)))
    return plot.expected.reshape(-1, side, plot.shape[1] // side, side).transpose(0, 3, 2, 1).reshape(plot.shape)


def shifted(plot: Plot) -> Array:
    axis = plot.one_of(None, 0, 1)
    return np.roll(plot.expected, plot.one_of(-1, 1) * plot.between(1, plot.shape[axis or 0] // 3), axis)


def wrong_stride(plot: Plot) -> Array:
    height, width = plot.shape
    pitch = width + plot.one_of(-1, 1) * plot.between(1, min(8, width // 2))
    offsets = np.arange(height)[:, None] * pitch + np.arange(width)
    memory = np.concatenate([plot.expected.ravel(), plot.data().ravel()])
    if plot.between(0, 1):
        return np.asarray(memory[offsets])
    memory[:] = 0
    memory[offsets] = plot.expected
    return memory[: height * width].reshape(plot.shape)


def swizzled(plot: Plot) -> Array:
    plot.use(shape=(8 * plot.between(2, 12), plot.one_of(32, 64, 128)))
    bits, base = plot.between(1, 3), plot.between(0, 3)
    offsets = np.arange(plot.expected.size).reshape(plot.shape)
    moved: Array = plot.expected.take(offsets ^ (offsets >> plot.between(3, 5) & (2**bits - 1) << base))
    return moved


def permuted(plot: Plot) -> Array:
    if axis := plot.between(0, 2):
        return plot.random.permutation(plot.expected, axis - 1)
    return plot.random.permutation(plot.expected.ravel()).reshape(plot.shape)


def stale(plot: Plot) -> Array:
    tiles = [(f"iteration {number}", plot.data()) for number in range(4)]
    plot.context["elsewhere"] = lambda: tiles
    return plot.somewhere(plot.one_of(*tiles)[1])


def other_tensor(plot: Plot) -> Array:
    plot.context["tensors"] = {"A": plot.data(), "B": plot.data()}
    return plot.somewhere(plot.context["tensors"][plot.one_of("A", "B")])


def wrong_dtype(plot: Plot) -> Array:
    written, read = plot.one_of("f16 f32", "bf16 f32", "f16 bf16", "bf16 f16", "f32 f16", "f32 i32", "f64 f32").split()
    plot.use(read)
    raw = plot.expected.astype(dtypes.parse(written)).tobytes().ljust(plot.expected.size * 8, b"\0")
    return np.frombuffer(raw, plot.dtype, plot.expected.size).reshape(plot.shape)


def repeated_byte(plot: Plot) -> Array:
    fill = np.frombuffer(bytes([plot.between(1, 254)]) * 8, plot.dtype, 1)
    return np.where(np.isnan(plot.somewhere(np.nan)), fill, plot.expected.astype(plot.dtype))


def prefix_only(plot: Plot) -> Array:
    right = np.arange(plot.expected.size).reshape(plot.shape) < plot.expected.size // plot.one_of(2, 4, 8)
    return np.where(right, plot.expected, plot.one_of(0, plot.data()))


def edge(plot: Plot) -> Array:
    tile = plot.one_of(8, 16, 32)
    rows, columns = plot.one_of((1, 0), (0, 1), (1, 1))
    height, width = tile * plot.between(2, 4), tile * plot.between(2, 4)
    plot.use(shape=(height + rows * plot.between(1, tile - 1), width + columns * plot.between(1, tile - 1)))
    actual: Array = np.zeros(plot.shape) + plot.one_of(0, plot.data())
    actual[:height, :width] = plot.expected[:height, :width]
    return actual


def scaled(plot: Plot) -> Array:
    factors = (2, 3, -1, 32) if dtypes.is_integer(plot.dtype) else (2, 0.5, -1, 0.125, 32, plot.random.uniform(1.2, 9))
    return plot.somewhere(plot.expected * plot.one_of(*factors))


def added_to_old(plot: Plot) -> Array:
    plot.context["before"] = plot.data().astype(plot.dtype)
    return plot.somewhere(plot.expected + dtypes.widen(plot.context["before"]))


def missing_terms(plot: Plot) -> Array:
    step, steps = plot.one_of(4, 8, 16), plot.between(3, 16)
    if plot.style == "integers":
        plot.style = "small integers"
    left, right = plot.data((plot.shape[0], step * steps)), plot.data((step * steps, plot.shape[1]))
    plot.expected, plot.context["operands"] = left @ right, (left, right)
    counts = np.ones(step * steps)
    tile = plot.between(1, steps - 1) * step
    way = plot.one_of("tail", "tile", "doubled")
    counts[slice(-plot.between(3, 2 * step), None) if way == "tail" else slice(tile, tile + step)] = 0
    counts[tile - step : tile] += way == "doubled"
    product: Array = left * counts @ right
    return product


def unclassified(plot: Plot) -> Array:
    noise = plot.data()
    return plot.somewhere(plot.one_of(noise, plot.expected + noise, plot.expected * noise))


MISTAKES: dict[str, Callable[[Plot], Array]] = {
    plant.__name__.replace("_", "-"): plant
    for plant in (
        *(unwritten, zeros, non_finite, transposed, shifted, wrong_stride, swizzled, permuted, stale, other_tensor),
        *(wrong_dtype, repeated_byte, prefix_only, edge, scaled, added_to_old, missing_terms, unclassified),
    )
}


def trials(kind: str, count: int, seed: int) -> Iterator[tuple[str, str]]:
    """The top-ranked kind, or `not corrupt`, and a line about the case."""
    for number in range(count):
        random = np.random.default_rng([seed, number, *kind.encode()])
        dtype = DTYPES[random.integers(len(DTYPES))]
        styles = ["small integers", "integers", *([] if dtypes.is_integer(dtype) else ["normal", "normal", "positive"])]
        height, width = (int(2 ** random.uniform(3, 7.5)) for _ in range(2))
        plot = Plot(random, dtype, str(random.choice(styles)), (height, width))
        with np.errstate(all="ignore"):
            actual = MISTAKES[kind](plot).astype(plot.dtype)
        expected = plot.expected.astype(plot.one_of(plot.dtype, float))
        result = compare(actual, expected, Tolerance())
        about = f"{kind} #{number}: {plot.style}, {actual.dtype} against {expected.dtype}, {plot.shape}"
        if result.wrong is None:
            yield "not corrupt", f"{about}: {result.rounding}"
        else:
            top = diagnose(Evidence(actual, expected, result.wrong, result.limit, **plot.context))[0]
            yield top.kind, f"{about}: {top.kind}: {top.message}"


def grade(planted: str, named: str) -> str:
    return "right" if named == planted else "silent" if named in ("unclassified", "not corrupt") else "wrong"


def main(count: int = 200, seed: int = 0) -> None:
    total: Counter[str] = Counter()
    print(f"{'planted':16}{'right':>7}{'silent':>7}{'wrong':>7}")
    for kind in MISTAKES:
        results = list(trials(kind, count, seed))
        grades = Counter(grade(kind, named) for named, _ in results)
        total += grades
        print(f"{kind:16}{grades['right']:7}{grades['silent']:7}{grades['wrong']:7}")
        for about in [about for named, about in results if named != kind][:5]:
            print(f"    {about}", file=sys.stderr)
    print(f"{'all':16}" + "".join(f"{total[name] / total.total():7.1%}" for name in ("right", "silent", "wrong")))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
