"""Runs a command, and searches all its processes for the first NaN: alone, or beside the scans of other ranks."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from msgspec import structs

from gpudbg.scan.non_finite.report import report_of
from gpudbg.scan.non_finite.search import NonFiniteSearch, SearchResult
from gpudbg.scan.ranks import RankFolder, RankResult, ranks_named
from gpudbg.scan.report import ScanReport
from gpudbg.targets.agent.callers import Caller, find_caller
from gpudbg.targets.agent.code import KernelCode
from gpudbg.targets.agent.events import AgentLaunch, LoadedKernel
from gpudbg.targets.agent.job import AgentJob
from gpudbg.targets.agent.link import AgentLink, LaunchCounts
from gpudbg.targets.base import Command, Ended, Interrupted, Settings
from gpudbg.verdict import Fault

_POLL_SECONDS = 0.25
"""For the shared folder, which may be on a file server."""
_ENDED_BY_A_PEER = Fault("hang", "another rank went wrong")


class JobSearch:
    """`names_of` finds a kernel's parameter names in its source. Raises AgentUnavailable.

    >>> JobSearch(command, Settings(), names_of, None, None, RECORDING_LIMIT).run().found.stop.kernel.name
    'normalise'
    """

    def __init__(
        self,
        command: Command,
        settings: Settings,
        names_of: Callable[[LoadedKernel, Caller], Sequence[str | None]],
        kernel: str | None,
        rank: int | None,
        limit: int,
    ) -> None:
        self._command, self._settings, self._names_of = command, settings, names_of
        self._kernel, self._rank = kernel, rank
        self._search = NonFiniteSearch(self, settings, kernel, rank, limit)
        self._codes: dict[LoadedKernel, KernelCode] = {}
        self._folder: RankFolder | None = None
        self._joined: dict[int, RankResult] = {}
        self._released_by: AgentLaunch | None = None

    def run(self) -> SearchResult:
        with contextlib.closing(AgentJob(self._command, self._settings)) as self._job:
            result = self._counted(self._follow(), self._job.links)
        expected = range(max((link.world_size for link in self._job.links), default=0)) if self._rank is None else ()
        if unseen := set(expected) - {link.rank or 0 for link in self._job.links}:
            advice = "For ranks on other machines, start each as `gpudbg scan --ranks FOLDER -- COMMAND`"
            result.gaps.append(f"the job's {ranks_named(unseen)} did not use CUDA here. {advice}")
        return result

    def run_as_part(self, folder: RankFolder) -> ScanReport:
        """Writes each rank's result to the folder, and reports on those ranks."""
        self._folder = folder
        folder.create()
        with contextlib.closing(AgentJob(self._command, self._settings)) as self._job, self._ending_with_peers(folder):
            result = self._follow()
            if isinstance(result.end, Interrupted) and folder.has_job_ended:
                result.end = _ENDED_BY_A_PEER
            if not self._joined:
                return report_of(result, self._kernel)
            has_ended_well = isinstance(result.end, Ended) and result.end.has_succeeded
            order = None if has_ended_well or result.end is _ENDED_BY_A_PEER else folder.take_order()
            try:
                results = [self._write(folder, each, result, order) for each in self._joined.values()]
            finally:
                if order == 0:
                    folder.end_job()
            # A launcher kills the other ranks when one ends, and the first may still be tracing.
            deadline = time.monotonic() + self._settings.hang_timeout
            while order and not folder.has_job_ended and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)
        report = structs.replace(folder.merged(results), interrupted=isinstance(result.end, Interrupted))
        return report.with_remarks(f"This is {ranks_named(self._joined)}. With no command, --ranks merges them all.")

    def code_of(self, kernel: LoadedKernel) -> KernelCode:
        return self._codes.setdefault(kernel, KernelCode(kernel))

    def caller_of(self, stop: AgentLaunch) -> Caller:
        return find_caller(self._job, stop.link)

    def names_of(self, kernel: LoadedKernel, caller: Caller) -> Sequence[str | None]:
        return self._names_of(kernel, caller)

    def release(self, stop: AgentLaunch) -> bool:
        """Lets ranks go, so that no collective waits for the trace. A program with no peers stays where it is."""
        if stop.link.rank is None:
            return False
        if self._folder:
            self._folder.take_order()
        self._released_by = stop
        self._job.release()
        return True

    def _follow(self) -> SearchResult:
        result = self._search.result
        try:
            while not result.is_over:
                event = self._job.next_event()
                if self._folder and isinstance(event, LoadedKernel):
                    self._join(self._folder, event.link)
                self._search.take(event)
        except KeyboardInterrupt:
            result.end = Interrupted()
        return result

    def _join(self, folder: RankFolder, link: AgentLink) -> None:
        if (rank := link.rank or 0) not in self._joined:
            self._joined[rank] = folder.join(rank, link.world_size)

    def _counted(self, result: SearchResult, links: Iterable[AgentLink]) -> SearchResult:
        counts = [link.counts for link in links]
        total = LaunchCounts(*map(sum, zip((0, 0, 0), *counts, strict=True)))
        return replace(result, counts=total, processes=sum(bool(each.launches) for each in counts), gaps=self._job.gaps)

    def _write(self, folder: RankFolder, joined: RankResult, result: SearchResult, order: int | None) -> RankResult:
        """Writes one rank's share of what was found here."""
        result = self._counted(result, (link for link in self._job.links if (link.rank or 0) == joined.rank))
        stop = result.found.stop if result.found else result.failed[0] if result.failed else self._released_by
        if stop and (stop.link.rank or 0) != joined.rank:
            result, order = replace(result, found=None, failed=None, end=_ENDED_BY_A_PEER), None
        elif not stop and len(self._joined) > 1:
            order = None  # The command failed as a whole, and does not say in which of its ranks.
        written = structs.replace(joined, report=report_of(result, self._kernel), order=order)
        folder.write(written, result.found.recording if result.found else None)
        return written

    @contextlib.contextmanager
    def _ending_with_peers(self, folder: RankFolder) -> Iterator[None]:
        """Interrupts the job when a rank elsewhere has gone wrong, so that none is left to wait for that one."""
        is_done = threading.Event()

        def poll() -> None:
            while not is_done.wait(_POLL_SECONDS):
                # Until a rank has joined, the folder may be that of an earlier job.
                if self._joined and folder.has_job_ended:
                    self._job.interrupt()

        threading.Thread(target=poll, daemon=True).start()
        try:
            yield
        finally:
            is_done.set()
