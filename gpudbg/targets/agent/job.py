"""Runs a command with the agent in each of its processes that uses CUDA, and gives their events one at a time."""

from __future__ import annotations

import contextlib
import os
import re
import selectors
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gpudbg.errors import ToolError
from gpudbg.mi import children, inferior
from gpudbg.targets import python
from gpudbg.targets.agent.events import AgentEvent, LoadedKernel, read_event
from gpudbg.targets.agent.library import AgentUnavailable, built_library, find_cupti
from gpudbg.targets.agent.link import LOST_LINK, AgentLink, LinkBroken
from gpudbg.targets.base import Command, Ended, Interrupted, Settings
from gpudbg.verdict import Fault
from gpudbg.wording import plural

STOP_AT_EXIT = 1
_INJECTION = "CUDA_INJECTION64_PATH"
_WORK = re.compile(b"Launch|Memcpy|Memset")
"""A framework tries other calls to see if they fail."""
_KEPT_OUTPUT = 16384
_POLL_SECONDS = 0.02
_SERVE = "import ctypes, sys; ctypes.CDLL(sys.argv[1]).gpudbg_serve()"


class AgentJob:
    """The process that an event comes from stays stopped until the next one is asked for. Others run on.

    >>> with contextlib.closing(AgentJob(command, Settings())) as job:
    ...     kernel = job.next_event()
    ...     kernel.link.watch(kernel.id, stops=True)
    ...     job.next_event().shape.grid
    (2, 1, 1)
    """

    def __init__(
        self,
        command: Command | None,
        settings: Settings,
        *,
        report_failures: bool = False,
        report_calls: Sequence[str] = (),
    ) -> None:
        """With no command it starts a process that only serves requests. Raises AgentUnavailable.

        `report_calls` names functions of the driver to stop in, and needs `report_failures`.
        """
        self._report_calls = report_calls
        self._is_python = command is not None and python.is_python(command)
        self.links: list[AgentLink] = []
        self._gaps: list[str] = []
        self._settings, self._report_failures = settings, report_failures
        self._kernels: dict[tuple[AgentLink, int], LoadedKernel] = {}
        self._stopped: AgentLink | None = None
        self._output, self._is_released = b"", False
        self._interrupt = threading.Event()
        library = built_library()
        with contextlib.ExitStack() as stack:
            self.folder = Path(tempfile.mkdtemp(prefix="gpudbg-"))
            stack.callback(shutil.rmtree, self.folder, ignore_errors=True)
            self._selector = stack.enter_context(selectors.DefaultSelector())
            self._listener = stack.enter_context(_listen_in(self.folder))
            self.python_stacks = python.Stacks(self.folder / "stacks")
            if command is None:
                command = Command((sys.executable, "-I", "-S", "-c", _SERVE, str(library)), self.folder)
            else:
                command = self.python_stacks.applied_to(_injected(command, library))
            self.cwd = command.cwd
            self._child = _start(command, self.folder)
            assert self._child.process.stdout
            self._selector.register(stack.enter_context(self._child.process.stdout), selectors.EVENT_READ)
            self._selector.register(self._listener, selectors.EVENT_READ)
            stack.callback(self._end_processes)
            self._held = stack.pop_all()

    @property
    def gaps(self) -> list[str]:
        """Says why some launches were not followed."""
        return list(dict.fromkeys([*self._gaps, *[LOST_LINK] * self.has_lost_a_link]))

    @property
    def has_lost_a_link(self) -> bool:
        return not self._is_released and any(link.was_lost for link in self.links)

    def close(self) -> None:
        self._held.close()

    def interrupt(self) -> None:
        self._interrupt.set()

    def release(self) -> None:
        """Lets every process run on as it would alone, until `close` ends them. There are no more events."""
        self._is_released = True
        for connection in (self._listener, *(link.connection for link in self._open_links())):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def server(self) -> AgentLink:
        """Waits for the process of a job with no command."""
        deadline = time.monotonic() + self._settings.hang_timeout
        while not self.links:
            if self._child.process.poll() is not None or time.monotonic() > deadline:
                raise AgentUnavailable("its process did not start", self._output.decode(errors="replace"))
            self._ready_links()
        self.links[0].receive()
        return self.links[0]

    def next_event(self, answer: int = 0, *, launches_count: bool = True) -> AgentEvent:
        """Lets the stopped process go on, and waits. A job that launches nothing for the timeout gives a `hang`.

        At a launch's entry, the answer STOP_AT_EXIT has it stop again. At an allocation, it is bytes to add.
        Without `launches_count`, only an event keeps the job from counting as hung.
        """
        if self._stopped:
            with contextlib.suppress(LinkBroken):
                self._stopped.go(answer)
            self._stopped = None
        launches, deadline = -1, time.monotonic() + self._settings.hang_timeout
        while not self._interrupt.is_set():
            had_ended = self._child.process.poll() is not None
            ready = self._ready_links(wait=not had_ended or bool(self._open_links()))
            for link in ready:
                if event := self._receive(link):
                    self._stopped = link
                    return event
            if had_ended and not self._open_links():
                return self._ended()
            if (now := sum(link.counts.launches for link in self.links)) != launches:
                launches, deadline = now, time.monotonic() + self._settings.hang_timeout if launches_count else deadline
                self._settings.progress.doing(f"following the program: {plural(now, 'launch')}")
            if time.monotonic() > deadline:
                return Fault("hang", f"the program launched nothing for {self._settings.hang_timeout:g} s")
        self._interrupt.clear()
        return Interrupted()

    def _open_links(self) -> list[AgentLink]:
        return [key.data for key in self._selector.get_map().values() if key.data]

    def _ready_links(self, *, wait: bool = True) -> list[AgentLink]:
        """Waits a moment, takes new connections and output, and lists the links that have something to say."""
        ready = self._selector.select(_POLL_SECONDS * wait)
        for key, _ in ready:
            if key.fileobj is self._listener:
                self.links.append(AgentLink(self._listener.accept()[0], self.folder, self._settings.hang_timeout))
                self._selector.register(self.links[-1].connection, selectors.EVENT_READ, self.links[-1])
            elif key.data is None:
                more = os.read(key.fd, 1 << 20)
                self._output = (self._output + more)[-_KEPT_OUTPUT:]
                if not more:
                    self._selector.unregister(key.fileobj)
        return [key.data for key, _ in ready if key.data]

    def _receive(self, link: AgentLink) -> AgentEvent | None:
        try:
            word, fields = link.receive()
            if word == "hello" and fields[0]:
                raise AgentUnavailable(os.fsdecode(fields[0]))
            if word == "hello":
                link.start_counting()
                link.report(self._report_calls)
                link.go(self._report_failures)
            elif word == "gap":
                self._gaps.append(fields[0].decode())
                link.go()
            elif word == "failed" and self._is_python and not _WORK.search(fields[0]):
                link.go()
            elif event := read_event(link, word, fields, self._kernels):
                return event
            else:
                link.go()
        except LinkBroken:
            self._selector.unregister(link.connection)
            link.close()
        return None

    def _ended(self) -> Ended:
        code = self._child.process.returncode
        names = {each.value: each.name for each in signal.Signals}
        how = f"exited with code {code}" if code >= 0 else f"was killed by {names.get(-code, f'signal {-code}')}"
        kernels = tuple(dict.fromkeys(kernel.name for kernel in self._kernels.values()))
        return Ended(how, self._output.decode(errors="replace"), kernels)

    def _end_processes(self) -> None:
        """Ends every rank, so that none waits for a peer. torchrun gives each a session of its own."""
        self._child.kill(descendants=True)
        for link in self._open_links():
            link.kill()
            link.close()


def _listen_in(folder: Path) -> socket.socket:
    listener, descriptor = socket.socket(socket.AF_UNIX), os.open(folder, os.O_PATH)
    try:
        listener.bind(f"/proc/self/fd/{descriptor}/socket")  # The folder's own path may be too long for a socket.
    except OSError as error:
        listener.close()
        raise AgentUnavailable(f"no socket can be made in {folder}: {error.strerror}") from error
    finally:
        os.close(descriptor)
    listener.listen()
    return listener


def _injected(command: Command, library: Path) -> Command:
    environment = {**os.environ, **command.env}
    if environment.get(_INJECTION):
        raise AgentUnavailable(f"{_INJECTION} already names another tool")
    cupti = environment.get("GPUDBG_CUPTI") or find_cupti()
    if not cupti:
        raise AgentUnavailable("CUPTI is not installed")
    # Otherwise JAX takes three quarters of the GPU as one allocation, all of which its kernels could reach.
    pool = {"XLA_PYTHON_CLIENT_PREALLOCATE": environment.get("XLA_PYTHON_CLIENT_PREALLOCATE", "false")}
    return replace(command, env={**command.env, **pool, _INJECTION: str(library), "GPUDBG_CUPTI": str(cupti)})


def _start(command: Command, folder: Path) -> children.Child:
    try:
        return children.Child(
            inferior.resolve(command.words, command.cwd, command.env),
            cwd=command.cwd,
            env={**os.environ, **command.env, "GPUDBG_AGENT": str(folder)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
    except OSError as error:
        raise ToolError(f"cannot run `{command.words[0]}`: {error.strerror}", hint="Try it by hand.") from error
