"""The agent in gpudbg's own process, for `watch` and `explain`. native/in_process.cpp is its other end.

CUPTI's callbacks can be subscribed to at any time, so CUDA may be in use already. A thread answers the stops.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import socket
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import ClassVar

from gpudbg.targets.agent.events import AgentLaunch, LoadedKernel, read_event
from gpudbg.targets.agent.library import AgentUnavailable, built_library, find_cupti
from gpudbg.targets.agent.link import LOST_LINK, AgentLink, LaunchCounts, LinkBroken

_DRIVER = "libcuda.so.1"


def has_loaded_driver() -> bool:
    with contextlib.suppress(OSError):
        return bool(ctypes.CDLL(_DRIVER, os.RTLD_NOLOAD))
    return False


def has_gpu() -> bool:
    """Says whether the driver finds an NVIDIA GPU. Asking initialises it."""
    with contextlib.suppress(OSError):
        return not ctypes.CDLL(_DRIVER).cuInit(0)
    return False


class InProcessAgent:
    """Calls `answer` for each event while it is attached, on a thread of its own and with the launching one stopped.

    It can attach many times, and what was asked of a kernel still holds. A newer one takes its place for good.

    >>> agent = InProcessAgent(print)
    >>> agent.attach(), launch(), agent.detach()
    """

    _newest: ClassVar[InProcessAgent | None] = None
    _is_attached: bool

    def __init__(self, answer: Callable[[LoadedKernel | AgentLaunch], int | None]) -> None:
        """`answer` gives what AgentJob.next_event takes. Raises AgentUnavailable."""
        if "GPUDBG_AGENT" in os.environ:
            raise AgentUnavailable("the program already runs under gpudbg")
        if self._newest and self._newest.is_usable and self._newest._is_attached:
            raise AgentUnavailable("`watch` or `explain` is already using it")
        self._library, self._cupti = _loaded_library(), _cupti()
        self._answer, self._process, self._is_attached = answer, os.getpid(), False
        self.gaps: list[str] = []
        """Why some launches were not followed."""
        self.failure: Exception | None = None
        """What `answer` raised, or the loss of the link. The agent has done nothing since."""
        ours, agents = socket.socketpair()
        self._library.gpudbg_connect(agents.detach())
        InProcessAgent._newest = self
        threading.Thread(target=self._serve, args=(ours,), name="gpudbg agent", daemon=True).start()

    @property
    def is_usable(self) -> bool:
        return self._newest is self and self._process == os.getpid() and self.failure is None

    @property
    def counts(self) -> LaunchCounts:
        """Since it last attached."""
        return LaunchCounts(*self._library.gpudbg_counts().contents[:-1])

    def attach(self, *, defers: bool = False) -> None:
        """With `defers`, a match is told a few launches late, and the host does not wait for each test."""
        if self._is_attached:
            raise AgentUnavailable("`watch` or `explain` is already using it")
        thread = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThreadState_Get", ctypes.pythonapi))()
        if problem := self._library.gpudbg_attach(self._cupti, ctypes.c_void_p(thread), defers):
            raise AgentUnavailable(os.fsdecode(problem))
        self._is_attached = True

    def detach(self) -> None:
        """Events of deferred tests may still come during this call."""
        self._is_attached = False
        if self._process == os.getpid():  # A forked child cannot use its parent's context.
            self._library.gpudbg_detach()
            if self._library.gpudbg_counts().contents[-1] and not self.failure:
                self.failure = LinkBroken(LOST_LINK)

    def _serve(self, connection: socket.socket) -> None:
        self._library.gpudbg_ignore_this_thread()
        kernels: dict[tuple[AgentLink, int], LoadedKernel] = {}
        with contextlib.closing(AgentLink(connection, Path(), None)) as link, contextlib.suppress(LinkBroken):
            link.learn_rank(os.environ)
            while True:
                word, fields = link.receive()
                if word == "gap":
                    self.gaps.append(fields[0].decode())
                    link.go()
                    continue
                try:
                    event = read_event(link, word, fields, kernels)
                    assert isinstance(event, LoadedKernel | AgentLaunch)
                    link.go(self._answer(event) or 0)
                except Exception as error:  # The program runs on, and is told later.
                    self.failure = error
                    return


@cache
def _loaded_library() -> ctypes.CDLL:
    library = ctypes.CDLL(str(built_library()))
    library.gpudbg_attach.restype = ctypes.c_char_p
    library.gpudbg_counts.restype = ctypes.POINTER(ctypes.c_uint64 * (len(LaunchCounts._fields) + 1))
    return library


def _cupti() -> bytes:
    if not (cupti := os.environ.get("GPUDBG_CUPTI") or find_cupti()):
        raise AgentUnavailable("CUPTI is not installed")
    return os.fsencode(cupti)
