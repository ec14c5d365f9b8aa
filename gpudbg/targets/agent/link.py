"""The connection to the agent in one process. native/requests.cpp is its other end."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import socket
import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpudbg.dtypes import Array
from gpudbg.errors import ToolError
from gpudbg.geometry import Dim3
from gpudbg.targets.base import Missing
from gpudbg.targets.gdb_program import rank_in

_PIECE = 8 << 20
"""Memory is copied in pieces, so that the agent's buffer in the program stays small."""
_COUNTS = struct.Struct("4Q")
_WORD = 8
_WORLD_SIZES = ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")
MOST_RANKS = 1 << 20
LOST_LINK = "the agent lost its connection while the program ran on, as when that closes all its files"


class LinkBroken(ToolError):
    """The process has ended, or does not answer."""


class DriverError(ToolError):
    def __init__(self, function: str, code: int) -> None:
        super().__init__(f"{function} failed with {error_name(code)}")
        self.code = code


def error_name(code: int) -> str:
    names = {
        1: "invalid value",
        2: "out of memory",
        100: "no device",
        209: "no code for this GPU",
        500: "not found",
        700: "illegal address",
        701: "too many registers or threads",
        710: "device-side assert",
        715: "illegal instruction",
        716: "misaligned address",
        719: "launch failure",
        801: "not supported",
    }
    return f"CUDA error {code}" + (f" ({names[code]})" if code in names else "")


class LaunchCounts(NamedTuple):
    launches: int
    tested: int
    """Those whose writes were compared with patterns on the device."""
    cut: int
    """Those that could reach more memory than was compared."""


class BitPattern(NamedTuple):
    """Matches a 32-bit word whose bits under the mask have this value."""

    mask: int
    value: int


class TestedWindow(NamedTuple):
    addresses: range
    before: int
    after: int
    """Where its contents are kept. Unless the program has gone on, those from after the launch are still in place."""


@dataclass(frozen=True)
class Result:
    """In a call to the driver, stands for a pointer through which the call returns so many bytes."""

    size: int = _WORD


@dataclass(frozen=True)
class LaunchShape:
    grid: Dim3
    block: Dim3
    cluster: Dim3 | None
    dynamic_shared: int
    cooperative: bool


class AgentLink:
    """Requests can be made only while the process is stopped at an event, and until `go`.

    >>> link.call("cuModuleGetGlobal_v2", Result(), Result(), module, b"table\\0")
    [140728263507968, 4000]
    """

    def __init__(self, connection: socket.socket, folder: Path, timeout: float | None) -> None:
        connection.settimeout(timeout)
        self.connection, self._folder, self._timeout = connection, folder, timeout
        self._reader = connection.makefile("rb")
        self._counts = folder / f"counts-{id(self)}"
        self.pid: int = struct.unpack("3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]
        self.program = ""
        self.rank: int | None = None
        self.world_size = 0
        """How many ranks its job has, if its launcher says."""
        with contextlib.suppress(OSError):
            self.program = str(Path(f"/proc/{self.pid}/exe").readlink())
            variables = os.fsdecode(Path(f"/proc/{self.pid}/environ").read_bytes()).split("\0")
            self.learn_rank(dict(each.partition("=")[::2] for each in variables))

    def learn_rank(self, environment: Mapping[str, str]) -> None:
        self.rank = rank_in(environment)
        sizes = (environment.get(name, "") for name in _WORLD_SIZES)
        self.world_size = min(next((int(size) for size in sizes if size.isdecimal()), 0), MOST_RANKS)

    def receive(self) -> tuple[str, list[Any]]:
        """Reads an event or a reply: its word, and its fields as numbers and bytes."""
        with self._talking():
            line = self._reader.readline()
            if not line.endswith(b"\n"):
                raise EOFError
            word, *fields = line.decode().split()
            return word, [bytes.fromhex(each[1:]) if each.startswith("x") else int(each) for each in fields]

    def go(self, answer: int = 0) -> None:
        self._send("go", int(answer))

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.kill(self.pid, signal.SIGKILL)

    def close(self) -> None:
        self._reader.close()
        self.connection.close()

    def start_counting(self) -> None:
        try:
            self._counts.write_bytes(bytes(_COUNTS.size))
        except OSError as error:
            raise ToolError(f"cannot write in {self._folder}: {error.strerror}", hint="Set TMPDIR.") from error
        if not self._ask("counts", id(self))[0]:
            raise ToolError(f"the program cannot map a file in {self._folder}", hint="Set TMPDIR to a local folder.")

    @property
    def counts(self) -> LaunchCounts:
        """Can be read at any time, also after the process has ended."""
        return LaunchCounts(*self._shared_words()[:-1])

    @property
    def was_lost(self) -> bool:
        """Says whether the process has run on without gpudbg, and so may have made launches that were not seen."""
        return bool(self._shared_words()[-1])

    def watch(self, kernel: int, *, stops: bool = False, patterns: Sequence[BitPattern] = ()) -> None:
        """Has a kernel's launches stop at their entry, or else when they have written a word that matches."""
        self._ask("watch", kernel, int(stops), *(number for pattern in patterns for number in pattern))

    def report(self, functions: Sequence[str]) -> None:
        """Has the process stop in these functions of the driver, and in no others."""
        self._ask("report", *functions)

    def host_word(self, address: int) -> int:
        """Reads a result that the driver has just returned through this pointer."""
        return int(self._ask("word", address)[0])

    def call(self, function: str, *arguments: int | bytes | memoryview | Result) -> list[int]:
        """Calls the driver, and gives each Result as a number. Bytes are passed by pointer. Raises DriverError."""
        self._call(function, arguments)
        results = (self._read(each.size) for each in arguments if isinstance(each, Result))
        return [int.from_bytes(each, "little") for each in results]

    def read_into(self, address: int, buffer: Array) -> Missing | None:
        """Reads an allocation at a time, since the driver refuses a copy that spans two."""
        try:
            for start, size in self._pieces(address, buffer.size):
                self._call("cuMemcpyDtoH_v2", (Result(size), address + start, size))
                self._read_into(buffer[start : start + size].data)
        except DriverError as error:
            return Missing(error.message)
        return None

    def write_global(self, address: int, data: bytes | memoryview) -> None:
        for start, size in self._pieces(address, len(data)):
            self._call("cuMemcpyHtoD_v2", (address + start, memoryview(data)[start : start + size], size))
        self.call("cuCtxSynchronize")  # The copy may still be under way, and not every stream waits for it.

    def allocation_at(self, address: int) -> range | None:
        start, size = self._ask("allocation", address)
        return range(start, start + size) or None

    def windows(self) -> list[TestedWindow]:
        """Lists the memory that was compared for the launch that has matched."""
        rows = np.reshape(self._ask("windows"), (-1, 4)).tolist()
        return [TestedWindow(range(address, address + size), *copies) for address, size, *copies in rows]

    def python_caller(self) -> tuple[str, int]:
        """Gives the file and line of the launch that has matched. Only the agent in gpudbg's own process notes them."""
        file, line = self._ask("caller")
        return os.fsdecode(file), line

    def image(self, kernel: int) -> tuple[bytes, str, str]:
        """Gives a kernel's code as it was loaded, or else the file that it was loaded from, and Triton's cache."""
        size, path, triton_cache = self._ask("image", kernel)
        return self._read(size), os.fsdecode(path), os.fsdecode(triton_cache)

    def stack(self) -> list[tuple[str, int]]:
        """Gives each frame's file and the address in it, innermost first. A Python program also writes its own."""
        fields = self._ask("stack")
        return [(os.fsdecode(file) or self.program, at) for file, at in zip(fields[::2], fields[1::2], strict=True)]

    def calling_files(self) -> list[str]:
        """Lists the files of the stack, without those that have brought the call to the agent."""
        return [file for file, _ in self.stack() if not re.search("libgpudbg_agent|libcupti", file)]

    def launch(self, function: int, shape: LaunchShape, arguments: Sequence[bytes]) -> None:
        sizes = (*shape.grid, *shape.block, shape.dynamic_shared, *(shape.cluster or (0, 0, 0)), int(shape.cooperative))
        self._send("launch", function, *sizes, *map(len, arguments), data=arguments)
        if code := self.receive()[1][0]:
            raise DriverError("the launch", code)

    def _shared_words(self) -> tuple[int, ...]:
        return _COUNTS.unpack(self._counts.read_bytes() if self._counts.exists() else bytes(_COUNTS.size))

    def _pieces(self, address: int, size: int) -> Iterator[tuple[int, int]]:
        start = 0
        while start < size:
            piece = min(size - start, _PIECE)
            with contextlib.suppress(DriverError):
                base, length = self.call("cuMemGetAddressRange_v2", Result(), Result(), address + start)
                piece = min(piece, base + length - address - start)
            yield start, piece
            start += piece

    def _call(self, function: str, arguments: Sequence[int | bytes | memoryview | Result]) -> None:
        words = (
            each if isinstance(each, int) else f"o{each.size}" if isinstance(each, Result) else f"i{len(each)}"
            for each in arguments
        )
        self._send("call", function, *words, data=[each for each in arguments if isinstance(each, bytes | memoryview)])
        if code := self.receive()[1][0]:
            raise DriverError(function, code)

    def _ask(self, *words: str | int) -> list[Any]:
        self._send(*words)
        return self.receive()[1]

    def _send(self, *words: str | int, data: Sequence[bytes | memoryview] = ()) -> None:
        with self._talking():
            for part in (" ".join(map(str, words)).encode() + b"\n", *data):
                self.connection.sendall(part, socket.MSG_NOSIGNAL)

    def _read(self, size: int) -> bytes:
        buffer = bytearray(size)
        self._read_into(memoryview(buffer))
        return bytes(buffer)

    def _read_into(self, buffer: memoryview) -> None:
        with self._talking():
            if self._reader.readinto(buffer) != len(buffer):
                raise EOFError

    @contextlib.contextmanager
    def _talking(self) -> Iterator[None]:
        try:
            yield
        except TimeoutError as error:
            raise LinkBroken(f"the GPU did not answer in {self._timeout or 0:g} s", hint="Raise --timeout.") from error
        except (OSError, EOFError, ValueError) as error:
            raise LinkBroken(f"process {self.pid} ended while gpudbg was reading from it") from error
