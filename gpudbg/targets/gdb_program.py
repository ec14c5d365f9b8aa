"""What gdb, cuda-gdb and rocgdb have in common: starting a program, waiting, places and expressions."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import signal
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from gpudbg.dtypes import Array
from gpudbg.errors import InputError, ToolError
from gpudbg.mi import inferior
from gpudbg.mi.debugger import GdbProcess, Reply
from gpudbg.mi.records import console, quote
from gpudbg.targets.base import Command, Ended, GlobalMemory, Missing, Settings
from gpudbg.targets.datatypes import TypeDescription, TypeReader
from gpudbg.verdict import Fault

_SETUP = (
    "-fix-breakpoint-script-output",
    "-fix-multi-location-breakpoint-output",
    "-gdb-set confirm off",
    "-gdb-set pagination off",
    "-gdb-set width 0",
    "-gdb-set debuginfod enabled off",
    "-gdb-set auto-load python-scripts off",
    "-gdb-set max-value-size unlimited",
    "-gdb-set print elements unlimited",
    "-gdb-set print repeats unlimited",
    "-gdb-set print frame-arguments none",
    "-gdb-set print thread-events off",
    "-gdb-set breakpoint pending off",
    console("handle SIGPIPE SIGUSR1 SIGUSR2 SIGHUP SIG32 SIG33 SIG34 SIG35 nostop noprint pass"),
    console(f"set exec-wrapper /bin/sh {inferior.Launcher.SCRIPT}"),
)
_NOT_THE_USERS = re.compile(
    r"^/usr/(?:include|lib|local/cuda|src/debug/|src/[^/]+-\d)|/targets/[\w-]+/include/|/nvidia/cu\d+/|/sysdeps/"
    r"|^/opt/rocm"
)
"""Distributions' sources lie in /usr/src/debug or /usr/src/NAME-VERSION. A container's /usr/src/app is the user's."""
_LARGEST_DISK_BLOCK = 1 << 16
_INTERRUPT_TIMEOUT = 20.0


@dataclass(frozen=True)
class GdbStop:
    fields: dict[str, Any]
    """Of the `*stopped` record."""
    cause: Literal["event", "interrupt", "hang"]

    @property
    def signal(self) -> str | None:
        """The signal that the program got, unless gpudbg sent it or it only marks a stop."""
        name = self.fields.get("signal-name")
        return None if name in ("SIGINT", "SIGTRAP", "0") else name


class GdbProgram:
    """A program under a debugger.

    The debugger works in `folder`, so that the files it dumps and the scripts it loads have plain names.
    """

    _memory: GlobalMemory

    def __init__(
        self, debugger: Sequence[str], command: Command, settings: Settings, setup: Sequence[str] = ()
    ) -> None:
        self.settings = settings
        self._pid: int | None = None
        self.rank = rank_in({**os.environ, **command.env})
        self._started = False
        self._interrupt = threading.Event()
        words = inferior.resolve(command.words, command.cwd, command.env)
        self.temporary = str(command.cwd / command.env.get("TMPDIR", tempfile.gettempdir()))
        env = {"SHELL": os.environ.get("SHELL", "/bin/sh"), **command.env}
        with contextlib.ExitStack() as stack:
            self.folder = Path(tempfile.mkdtemp(prefix="gpudbg-"))
            stack.callback(shutil.rmtree, self.folder, ignore_errors=True)
            self._launcher = inferior.Launcher(self.folder, words[1:], command.cwd, env)
            stack.callback(self._launcher.close)
            self.debugger = GdbProcess(
                [*debugger, "--nx", "--quiet", "--interpreter=mi3"],
                cwd=self.folder,
                # It starts the program through $SHELL, and cuda-gdb must share TMPDIR with it.
                env={**os.environ, "SHELL": "/bin/sh", "TMPDIR": self.temporary},
                transcript=settings.transcript,
                reply_timeout=max(settings.hang_timeout, _INTERRUPT_TIMEOUT),
            )
            stack.callback(self.debugger.close)
            # An older debugger lacks some of these settings, and does without them.
            loaded = self.debugger.send([*_SETUP, *setup, f"-file-exec-and-symbols {quote(words[0])}"])[-1]
            if loaded.error is not None:
                raise InputError(f"{self.debugger.name} cannot load the program: {loaded.error}", hint="Rebuild it.")
            self._resources = stack.pop_all()

    def is_users(self, file: str) -> bool:
        return is_users_file(file)

    def send_interrupt(self) -> None:
        if self.pid is not None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGINT)

    # Running.

    @property
    def pid(self) -> int | None:
        if self._pid is None:
            started = [notice for notice in self.debugger.notices if notice.name == "thread-group-started"]
            self._pid = int(started[-1].fields["pid"]) if started else None
        return self._pid

    def go(self, command: str | None = None, *, before: Sequence[str] = ()) -> GdbStop | Ended:
        """Starts or continues the program, or runs another `-exec-` command, and waits for the stop."""
        return (
            self.resume_without_waiting(command or ("-exec-continue" if self._started else "-exec-run"), before)
            or self.wait()
        )

    def resume_without_waiting(self, command: str, before: Sequence[str] = ()) -> Ended | None:
        """Starts or continues the program, and gives Ended if it did not start."""
        reply = self.debugger.send([*before, command])[-1]
        if reply.error is not None:
            if "During startup program" in reply.error:
                return Ended(f"did not start ({reply.error})", self._launcher.output())
            raise ToolError(
                f"{self.debugger.name} cannot run the program: {reply.error}",
                detail="\n".join(list(self.debugger.chatter)[-6:]),
                hint="In a container, add --cap-add=SYS_PTRACE. `gpudbg doctor --self-test` checks the set-up.",
            )
        self._started = True
        return None

    def wait(self) -> GdbStop | Ended:
        deadline = time.monotonic() + self.settings.hang_timeout
        cause: Literal["event", "interrupt", "hang"] = "event"
        _ = self.pid  # before later notices push it out
        while (stop := self.debugger.next_stop(0.1)) is None:
            if cause != "event" and time.monotonic() > deadline:
                raise ToolError(
                    f"{self.debugger.name} did not stop the program within {_INTERRUPT_TIMEOUT:g} s of an interrupt",
                    hint="The program or the debugger hangs, and both have been ended. Try again.",
                )
            if cause == "event" and (self._interrupt.is_set() or time.monotonic() > deadline):
                cause = "interrupt" if self._interrupt.is_set() else "hang"
                deadline = time.monotonic() + _INTERRUPT_TIMEOUT
                self.send_interrupt()
        fields, reason = stop.fields, str(stop.fields.get("reason"))
        if ended := self.ending(fields):
            return ended
        # Another stop can overtake the signal, which then comes as an event that means nothing.
        if cause == "interrupt" and self._interrupt.is_set():
            self._interrupt.clear()
        return GdbStop(fields, "event" if reason == "breakpoint-hit" and cause == "hang" else cause)

    def ending(self, fields: dict[str, Any]) -> Ended | None:
        """Parses a `*stopped` record of the program's end. None for any other."""
        reason = str(fields.get("reason"))
        if reason == "exited-signalled":
            how = f"was killed by {fields.get('signal-name')}"
        elif reason.startswith("exited"):
            how = f"exited with code {int(fields.get('exit-code', '0'), 8)}"
        else:
            return None
        return Ended(how, self._launcher.output(), children=self.children())

    def children(self) -> int:
        """Counts the processes that the program has started. The debugger lets each one go."""
        return self.debugger.announced["Detaching after"]

    def interrupt(self) -> None:
        self._interrupt.set()

    def close(self) -> None:
        self._resources.close()

    def read_into(self, address: int, buffer: Array) -> Missing | None:
        return self._memory.read_into(address, buffer)

    def write_global(self, address: int, data: bytes) -> None:
        self._memory.write_global(address, data)

    # Places.

    def users_place(self, options: str = "") -> tuple[str | None, int | None]:
        """Gives the innermost frame of the selected thread that is in the user's own source."""
        frames = self.debugger.attempt(f"-stack-list-frames {options} 0 60").fields.get("stack", [])
        for frame in self.users_frames(frames):
            return frame.get("fullname") or frame["file"], int(frame["line"])
        return None, None

    def users_frames(self, frames: list[dict[str, Any]]) -> list[dict[str, Any]]:
        return [frame for frame in frames if "line" in frame and self.is_users(frame.get("fullname") or frame["file"])]

    def threads(self) -> list[str]:
        listed = self.debugger.ask("-thread-list-ids").record.text
        return sorted(set(re.findall(r'\bthread-id="(\d+)"', listed)), key=int)

    def stacks(self) -> Iterator[tuple[str, list[dict[str, Any]]]]:
        """Selects each host thread in turn, and yields it with its frames."""
        for thread in self.threads():
            reply = self.debugger.send([f"-thread-select {thread}", "-stack-list-frames 0 80"])[-1]
            yield thread, reply.fields.get("stack", [])

    def is_host_memory(self, address: int) -> bool:
        """Says whether the program itself can read there. Ranges that the driver only reserves cannot be read."""
        return readable_mapping(self.pid, address) is not None

    def crash(self, gdb_stop: GdbStop) -> Fault:
        printed = self._launcher.output().strip().splitlines()[-1:]
        message = f"the program got {gdb_stop.signal} ({gdb_stop.fields.get('signal-meaning', 'a signal')})"
        return Fault(
            "crash", message + "".join(f"; it last printed: {line[:200]}" for line in printed), *self.users_place()
        )

    def hang(self, what: str) -> str:
        return f"{what} after {self.settings.hang_timeout:g} s. If it is only slow, raise --timeout"

    # Expressions.

    def evaluate(self, expression: str) -> Reply:
        return self.debugger.attempt(f"-data-evaluate-expression {quote(expression)}")

    def number(self, expression: str) -> int | None:
        """Evaluates an integer or an address. None when it cannot be read."""
        return number_in(self.evaluate(f"(unsigned long long)({expression})"))

    def describe(self, expression: str) -> TypeDescription | None:
        return TypeReader(self._ptype, lambda what: self.number(f"sizeof({what})")).describe(expression)

    def console(self, command: str) -> str:
        reply = self.debugger.attempt(console(command))
        return reply.printed if reply.error is None else reply.error

    def dumped(self, name: str, size: int, reply: Reply | None = None) -> bytes | Missing:
        """Takes the bytes that a `dump` command left in the file `name`."""
        buffer = np.empty(size, np.uint8)
        return self.load_dump(name, buffer, reply) or buffer.tobytes()

    def load_dump(self, name: str, buffer: Array, reply: Reply | None = None) -> Missing | None:
        """Fills `buffer` from the file that a `dump` command left, and deletes the file.

        Bulk data goes by file, because MI text is slow to parse.
        """
        path = self.folder / name
        try:
            missing = Missing(reply.error.strip()) if reply and reply.error else _load(path, buffer)
            if missing:
                self._require_room(path)
            return missing
        finally:
            path.unlink(missing_ok=True)

    def _require_room(self, dump: Path) -> None:
        """Raises ToolError if a failed dump cannot be made longer: then the disk is at fault, and not the address."""
        try:
            with dump.open("ab") as file:
                file.write(bytes(_LARGEST_DISK_BLOCK))
        except OSError as error:
            raise ToolError(
                f"{self.debugger.name} cannot write what it reads to {self.folder.parent}: {error.strerror}",
                hint="Make room there, or set TMPDIR to another folder.",
            ) from error

    def _ptype(self, what: str) -> str | None:
        reply = self.debugger.attempt(console(f"ptype /rmt {what}"))
        return reply.printed if reply.error is None else None


def _load(dump: Path, buffer: Array) -> Missing | None:
    try:
        with dump.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            file.readinto(buffer.data)
    except OSError as error:
        return Missing(f"the debugger's dump is lost: {error.strerror}")
    return None if size == buffer.size else Missing(f"a short read: {size:,} of {buffer.size:,} bytes")


def is_users_file(file: str) -> bool:
    # The C library's debug information, where it is installed, has relative names.
    return file.startswith("/") and not _NOT_THE_USERS.search(file)


def readable_mapping(pid: int | None, address: int) -> str | None:
    """Gives the line of a process's memory map that holds the address, if it can be read."""
    with contextlib.suppress(OSError):
        ranges = re.finditer(r"^(\w+)-(\w+) r.*", Path(f"/proc/{pid}/maps").read_text(errors="replace"), re.M)
        return next((line[0] for line in ranges if int(line[1], 16) <= address < int(line[2], 16)), None)
    return None


def rank_in(environment: Mapping[str, str]) -> int | None:
    """Finds the rank that torchrun, Open MPI, MPICH or Slurm has given the process."""
    given = (environment.get(name, "") for name in ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"))
    return next((int(rank) for rank in given if rank.isdecimal()), None)


def number_in(reply: Reply) -> int | None:
    digits = re.match(r"-?(?:0x[0-9a-f]+|\d+)\b", reply.fields.get("value", ""))
    return int(digits[0], 0) if digits else None
