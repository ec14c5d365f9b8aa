"""The benchmarks' stopwatch."""

from __future__ import annotations

import time
from collections.abc import Callable


def wall_seconds(work: Callable[[], object], repeats: int = 3) -> float:
    """The best of so many, for work that other processes do."""
    return min(_seconds(work, time.perf_counter) for _ in range(repeats))


def cpu_seconds(work: Callable[[], object], repeats: int = 3) -> float:
    """The best of so many, for work in this process."""
    return min(_seconds(work, time.process_time) for _ in range(repeats))


def _seconds(work: Callable[[], object], clock: Callable[[], float]) -> float:
    started = clock()
    work()
    return clock() - started
