"""Watches stages by taps: the kernel logs them to device memory, and the debugger arms and reads the log."""

from gpudbg.collect.taps.statements import FLAGS, PREAMBLE, edits
from gpudbg.collect.taps.watcher import TapWatcher

__all__ = ["FLAGS", "PREAMBLE", "TapWatcher", "edits"]
