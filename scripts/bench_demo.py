"""Times `gpudbg demo` on the CPU back end, on two cores, beside gpudbg's own start."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time


def seconds(*words: str) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "gpudbg", *words], capture_output=True, check=True)
    return time.perf_counter() - started


def main() -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    with tempfile.TemporaryDirectory() as cache:
        os.environ["GPUDBG_CACHE"] = cache
        cold = seconds("demo", "--backend", "cpu")
        built = min(seconds("demo", "--backend", "cpu") for _ in range(3))
        start = min(seconds("demo", "--help") for _ in range(3))
    print(f"with nothing built  {cold:5.2f} s")
    print(f"once built          {built:5.2f} s, {built / start:.1f} times gpudbg's start ({start:.2f} s)")


if __name__ == "__main__":
    main()
