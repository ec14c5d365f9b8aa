"""Starts the debugged program with its own input and output, so that nothing it does can pass for MI."""

from __future__ import annotations

import os
import select
import shlex
import shutil
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

from gpudbg.errors import InputError

_KEPT_BYTES = 16384


def resolve(words: Sequence[str], cwd: Path, env: Mapping[str, str]) -> list[str]:
    """The words with an absolute executable first. A debugger cannot load a script, so that gets its interpreter."""
    search = env.get("PATH") or os.environ.get("PATH")
    found = shutil.which(str(cwd / words[0]) if "/" in words[0] else words[0], path=search)
    if found is None:
        local = f" Write `./{words[0]}` for the one in {cwd}." if (cwd / words[0]).is_file() else ""
        raise InputError(
            f"there is no program `{words[0]}`, or it is not executable",
            hint=f"Build it, or correct the command.{local}",
        )
    with Path(found).open("rb") as file:
        start = file.readline(256)
    if start.startswith(b"#!"):
        return resolve([*os.fsdecode(start[2:]).strip().split(None, 1), found, *words[1:]], cwd, env)
    return [str(Path(found).absolute()), *words[1:]]


class Launcher:
    """A script for the debugger's `exec-wrapper`. The program's words reach the shell only through it, quoted."""

    SCRIPT = "launch.sh"

    def __init__(self, folder: Path, arguments: Sequence[str], cwd: Path, env: Mapping[str, str]) -> None:
        pipe = folder / "output"
        os.mkfifo(pipe)
        lines = [
            f"exec </dev/null >{shlex.quote(str(pipe))} 2>&1",
            f"cd {shlex.quote(str(cwd))} || exit 127",
            *(f"export {shlex.quote(f'{name}={value}')}" for name, value in env.items()),
            f'exec "$1" {shlex.join(arguments)}',
        ]
        (folder / self.SCRIPT).write_bytes(os.fsencode("\n".join(lines) + "\n"))
        self._pipe = os.open(pipe, os.O_RDWR | os.O_NONBLOCK)
        self._tail = b""
        self._lock = threading.Lock()
        self._closing = False
        self._drainer = threading.Thread(target=self._drain, daemon=True)
        self._drainer.start()

    def output(self) -> str:
        """The end of what the program has printed."""
        self._take()
        return self._tail.decode(errors="replace")

    def close(self) -> None:
        if not self._closing:
            self._closing = True
            self._take()
            os.write(self._pipe, b"\n")
            self._drainer.join(5)
            os.close(self._pipe)

    def _drain(self) -> None:
        while not self._closing:
            select.select([self._pipe], [], [], 1)
            self._take()

    def _take(self) -> None:
        with self._lock:
            try:
                self._tail = (self._tail + os.read(self._pipe, 1 << 20))[-_KEPT_BYTES:]
            except BlockingIOError:
                return
