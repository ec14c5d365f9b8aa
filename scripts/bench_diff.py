"""Time and memory of `diff` on float32 arrays, as ratios to `numpy.testing.assert_allclose` on equal ones.

python scripts/bench_diff.py [SIDE]
"""

from __future__ import annotations

import math
import sys
import tracemalloc
from collections.abc import Callable
from functools import partial

import numpy as np
from timing import cpu_seconds

from gpudbg.diff import diff
from gpudbg.dtypes import Array
from gpudbg.judge.comparison.compare import compare
from gpudbg.judge.comparison.tolerance import Tolerance


def noise(like: Array) -> Array:
    return np.random.default_rng(1).standard_normal(like.shape, np.float32)


def with_cells(expected: Array, index: tuple[slice, slice], value: float) -> Array:
    actual = expected.copy()
    actual[index] = value
    return actual


CASES: dict[str, Callable[[Array], Array]] = {
    "equal": np.copy,
    "within the bound": lambda e: e + np.float32(1e-6) * noise(e),
    "tf32 rounding": lambda e: e + np.float32(3e-4) * noise(e),
    "one cell": lambda e: with_cells(e, np.s_[70:71, 9:10], 99),
    "edge": lambda e: with_cells(e, np.s_[:, -3:], 0),
    "all NaN": lambda e: e * np.nan,
    "scaled": lambda e: e * 2,
    "transposed": lambda e: e.T.copy(),
    "shifted": lambda e: np.roll(e, 5),
    "wrong stride": lambda e: e.take(np.arange(len(e))[:, None] * (len(e) - 8) + np.arange(len(e))),
    "swizzled": lambda e: e.take((offsets := np.arange(e.size).reshape(e.shape)) ^ (offsets >> 3 & 0o70), mode="clip"),
    "permuted": lambda e: np.random.default_rng(1).permutation(e.ravel()).reshape(e.shape),
    "unrelated": noise,
}


def extra_bytes(work: Callable[[], object]) -> int:
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def main(side: int = 4096) -> None:
    large, small = (
        np.random.default_rng(0).standard_normal((n, n), np.float32) for n in (side, round(side / math.sqrt(10)))
    )
    baseline = cpu_seconds(partial(np.testing.assert_allclose, large.copy(), large))
    print(f"{side} x {side}; assert_allclose takes {baseline * 1e3:.0f} ms of CPU time")
    print(f"{'case':18}{'named':14}{'time':>7}{'peak / inputs':>15}{'10x cells':>11}")
    for name, spoil in CASES.items():
        work = partial(diff, spoil(large), large)
        verdict = work().verdict
        assert verdict is not None
        named = verdict.patterns[0].kind if verdict.patterns else verdict.verdict
        taken, peak = cpu_seconds(work), 1 + extra_bytes(work) / (2 * large.nbytes)
        growth = taken / cpu_seconds(partial(diff, spoil(small), small))
        print(f"{name:18}{named:14}{taken / baseline:7.2f}{peak:15.2f}{growth:11.1f}", flush=True)
    # The small arrays may fit the processor's cache where the large ones do not.
    slow, quick = (cpu_seconds(partial(np.array_equal, each.copy(), each)) for each in (large, small))
    print(f"np.array_equal, which only reads them, takes {slow / quick:.1f} times as long for 10x cells")
    tile = large[:64, :16].astype(np.float64)
    for name, actual, exact in (
        ("copy", tile.astype(np.float32), True),
        ("sum", (tile * (1 + 1e-7)).astype(np.float32), False),
    ):
        call = partial(compare, actual, tile, Tolerance(), exact_by_default=exact)
        print(f"a right 64 x 16 {name}: {cpu_seconds(call, 200) * 1e6:.0f} µs")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
