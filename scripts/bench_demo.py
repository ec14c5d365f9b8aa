"""Times `gpudbg demo` on the CPU back end, on two cores, beside gpudbg's own start."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from functools import partial

from timing import wall_seconds


def gpudbg(*words: str) -> None:
    subprocess.run([sys.executable, "-m", "gpudbg", *words], capture_output=True, check=True)


def main() -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    with tempfile.TemporaryDirectory() as cache:
        os.environ["GPUDBG_CACHE"] = cache
        demo = partial(gpudbg, "demo", "--backend", "cpu")
        cold = wall_seconds(demo, repeats=1)
        built = wall_seconds(demo)
        start = wall_seconds(partial(gpudbg, "demo", "--help"))
    print(f"with nothing built  {cold:5.2f} s")
    print(f"once built          {built:5.2f} s, {built / start:.1f} times gpudbg's start ({start:.2f} s)")


if __name__ == "__main__":
    main()
