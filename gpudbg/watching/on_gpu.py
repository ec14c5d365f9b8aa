"""Watches a block on a GPU: the search of `scan --nan`, with the agent in this process."""

from __future__ import annotations

import ctypes
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import ClassVar

from gpudbg.errors import ToolError, describe_failure
from gpudbg.scan.non_finite import report
from gpudbg.scan.non_finite.search import NonFiniteSearch
from gpudbg.scan.sources import Sources
from gpudbg.targets.agent.callers import Caller
from gpudbg.targets.agent.events import AgentLaunch, LoadedKernel
from gpudbg.targets.agent.in_process import InProcessAgent
from gpudbg.targets.agent.link import error_name
from gpudbg.targets.agent.loaded_code import CodeInProcess
from gpudbg.targets.base import Settings
from gpudbg.targets.symbols import plain_name
from gpudbg.watching.error import NonFiniteError, error_for


class _Process:
    """What has been learned of this process's kernels. It outlasts a block, so that one round each step is cheap."""

    def __init__(self) -> None:
        self.search = NonFiniteSearch(self, Settings())
        self.on_finding: Callable[[], None] = lambda: None
        self.told: set[str] = set()
        self._codes: dict[LoadedKernel, CodeInProcess] = {}
        self.agent = InProcessAgent(self._answer)

    def code_of(self, kernel: LoadedKernel) -> CodeInProcess:
        return self._codes[kernel]

    def caller_of(self, stop: AgentLaunch) -> Caller:
        file, line = stop.link.python_caller()
        return Caller(file, line) if file else Caller(None, None)

    def names_of(self, kernel: LoadedKernel, caller: Caller) -> Sequence[str | None]:
        return Sources((), (), Path.cwd()).kernel(plain_name(kernel.name), self._codes[kernel].source_file).names

    def release(self, stop: AgentLaunch) -> bool:
        return False

    def _answer(self, event: LoadedKernel | AgentLaunch) -> None:
        if isinstance(event, LoadedKernel):
            self._codes[event] = CodeInProcess(event)
            self.search.take(event)
        elif event.error:  # The framework raises its own error for that.
            self.agent.gaps.append(f"a launch was not tested, because of {error_name(event.error)}")
        elif not self.search.result.found:
            self.search.take(event)
            if self.search.result.found:
                self.on_finding()


class GpuWatch:
    """The error is raised in the block's thread when that next runs Python, as KeyboardInterrupt is."""

    _shared: ClassVar[_Process | None] = None

    def __init__(self, save: Path | None, blocking: bool) -> None:
        self._save, self._blocking = save, blocking
        self._error: NonFiniteError | None = None
        self._thread: int | None = None
        """The one in the block."""

    def __enter__(self) -> None:
        if GpuWatch._shared is None or not GpuWatch._shared.agent.is_usable:
            GpuWatch._shared = _Process()
        self._process = process = GpuWatch._shared
        process.agent.attach(defers=not self._blocking)
        process.search.result.found, process.on_finding = None, self._on_finding
        self._error, self._thread = None, threading.get_ident()

    def __exit__(self, kind: object, raised: BaseException | None, traceback: object) -> None:
        self._leave()
        # It was found at the very end, or code in the block has caught it.
        if self._error and not isinstance(raised, NonFiniteError):
            raise self._error
        if raised is not None:
            return
        if failure := self._process.agent.failure:
            raise ToolError(f"gpudbg.watch stopped testing launches: {describe_failure(failure)}") from failure
        for doubt in self._doubts():
            if doubt not in self._process.told:
                self._process.told.add(doubt)
                warnings.warn(f"gpudbg.watch: {doubt}", RuntimeWarning, stacklevel=2)

    def _leave(self) -> None:
        if self._thread is not None:
            self._thread = None
            self._process.agent.detach()

    def _on_finding(self) -> None:
        result = self._process.search.result
        assert result.found
        remarks = list(report.report_of(result, None).remarks)
        code = self._process.code_of(result.found.stop.kernel)
        if not code.is_frameworks_own and code.why_no_lines:
            remarks.append(f"The kernel's line is not known, because {code.why_no_lines}.")
        error = self._error = error_for(report.finding_of(result.found), result.found.recording, self._save, remarks)

        def build(raised: NonFiniteError) -> None:
            self._leave()  # It may be raised as `__exit__` begins, which then does not run.
            NonFiniteError.__init__(raised, str(error), error.finding, error.recording)

        if thread := self._thread:
            # Only a class can be raised in another thread.
            prepared = type("NonFiniteError", (NonFiniteError,), {"__init__": build, "__module__": "gpudbg"})
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(prepared))

    def _doubts(self) -> Iterator[str]:
        """Says why a block that raised nothing may still have made NaN or infinity."""
        result, agent = self._process.search.result, self._process.agent
        result.counts, result.gaps = agent.counts, list(dict.fromkeys(agent.gaps))
        agent.gaps[:] = result.gaps
        return report.reasons_of(result, None)
