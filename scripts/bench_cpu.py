"""Times `gpudbg.check` on one block of a hundred, on the CPU back end, by both methods.

The aim: it costs at most twice the same block alone, plus the program's own run. Compiling is not timed.

    python scripts/bench_cpu.py
"""

from __future__ import annotations

import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import gpudbg
from gpudbg.backends import registry
from gpudbg.backends.base import Build
from gpudbg.geometry import Dim3
from gpudbg.recipe.load import load_recipe

RECIPE = Path(__file__).resolve().parent.parent / "examples" / "tile_gemm" / "tile_gemm.toml"
ALONE = {"M": 64, "N": 64, "K": 64}
HUNDRED = {"M": 640, "N": 640, "K": 64}
BLOCK = (7, 5, 0)
REPEATS = 3


def best_seconds(work: Callable[[], object]) -> float:
    """The first run also compiles, and so is not the best."""
    times = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def check(method: str, params: dict[str, int], block: Dim3) -> None:
    verdict = gpudbg.check(RECIPE, backend="cpu", method=method, params=params, block=block)
    if verdict.first_bad is None or (verdict.first_bad.stage, verdict.first_bad.block) != ("tile", block):
        sys.exit(f"by {method}, the example's bug was not found in block {block}: {verdict.first_bad}")


def own_run_seconds() -> float:
    """The optimised build with no debugger."""
    program = load_recipe(RECIPE).program
    built = registry.load("cpu").build(Build(program.sources, program.flags, RECIPE.parent, debug=False))
    return best_seconds(lambda: subprocess.run([built, *map(str, HUNDRED.values())], capture_output=True, check=False))


def main() -> None:
    own = own_run_seconds()
    print(f"the program's own run, 100 blocks: {own:.2f} s")
    print(f"{'method':12} {'alone':>8} {'1 of 100':>9} {'allowed':>8} {'ratio':>6}")
    for method in ("breakpoints", "taps"):
        alone = best_seconds(partial(check, method, ALONE, (0, 0, 0)))
        among = best_seconds(partial(check, method, HUNDRED, BLOCK))
        allowed = 2 * alone + own
        print(f"{method:12} {alone:7.2f}s {among:8.2f}s {allowed:7.2f}s {among / allowed:6.2f}")


if __name__ == "__main__":
    main()
