"""The contract of a back end. Focus, stop modes, MI text and vendor quirks stay behind it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, runtime_checkable

import numpy as np

from gpudbg.dtypes import Array, DType
from gpudbg.errors import InputError
from gpudbg.geometry import Dim3, Space
from gpudbg.progress import Progress
from gpudbg.targets.races import Race
from gpudbg.verdict import Fault


@dataclass(frozen=True)
class Requirement:
    """One line of `gpudbg doctor`."""

    name: str
    found: str | None
    """Its version or path; None when it is absent."""
    fix: str
    needed_to: str = "run"
    """`build`, `run`, or for something optional what it adds."""


@dataclass(frozen=True)
class Build:
    sources: tuple[Path, ...]
    """Absolute paths. Headers among them are not compiled on their own."""
    flags: tuple[str, ...]
    cwd: Path
    debug: bool
    """True for variables and breakpoints that can be trusted; False for the optimised build."""
    edits: Mapping[Path, str] = field(default_factory=dict)
    """Text to compile in place of these files, which stay untouched."""
    threads: int | None = None
    """The block size that must still fit in the registers, of which taps and debug code use more."""
    links: bool = True
    """False for the object file of the one source, in place of an executable."""
    objects: tuple[Path, ...] = ()
    """To link with the sources."""


@dataclass(frozen=True)
class Command:
    words: tuple[str, ...]
    cwd: Path
    env: Mapping[str, str] = field(default_factory=dict)
    """Added to gpudbg's own environment."""


@dataclass(frozen=True)
class Settings:
    hang_timeout: float = 60.0
    """Seconds that the program may run without a stop before it counts as hung."""
    reverse: bool = False
    transcript: Path | None = None
    progress: Progress = field(default_factory=Progress)


@dataclass(frozen=True)
class Argument:
    name: str | None
    type: str
    pointer: bool
    value: int | float | None
    """A pointer's address or a scalar's value; None for a struct, or when it cannot be read."""
    dtype: DType | None = None
    """Of the scalar, or of what the pointer points to."""
    shape: tuple[int, ...] | None = None
    """Of a dense array that carries its own."""


@dataclass(frozen=True)
class DeviceAllocation:
    """A range of device memory that a kernel can reach, with what it held at the launch."""

    address: int
    size: int
    contents: Array | None = None
    """Its bytes, as uint8. None when they were not read."""
    variable: str | None = None
    """The symbol of a `__device__` or `__constant__` variable, as the kernel's code spells it."""

    @property
    def addresses(self) -> range:
        return range(self.address, self.address + self.size)


DeviceCode = tuple[str, ...]
"""The text of each module of a program: PTX, or LLVM IR for AMD."""
KnownMemory = Sequence[tuple[int, Array]]
"""The address and the flat uint8 contents of each range that has been read already."""
RECORDED_BYTES = 64 << 20
"""The most memory that `LaunchTarget.record` reads by default. cuda-gdb takes half a second for it."""


@dataclass(frozen=True)
class KernelLaunch:
    """One launch of a kernel, before any of it has run. What a target has not read is None or empty."""

    kernel: str
    """The name as the debugger prints it, such as `gemm<float, 8>`."""
    grid: Dim3
    block: Dim3
    wave_size: int
    device: str
    debug_build: bool | None = None
    """Whether the kernel was built for debugging."""
    process: int | None = None
    """The id of the process that made the launch."""
    rank: int | None = None
    """That process's rank in a distributed job."""
    symbol: str | None = None
    """The kernel's mangled name."""
    code: str | None = None
    """The text of the kernel's PTX module."""
    dynamic_shared: int | None = None
    """In bytes."""
    cluster: Dim3 | None = None
    """The blocks in a cluster, if the launch has clusters."""
    raw_arguments: tuple[bytes, ...] | None = None
    memory: tuple[DeviceAllocation, ...] = ()
    """The kernel's variables, and the memory that they and the arguments lead to."""
    number: int | None = None
    """Of a recorded launch: how many launches of its kernel came before it."""
    cooperative: bool = False
    binary: bytes = b""
    """The cubin, fat binary or PTX that the driver loaded."""
    parameters: tuple[tuple[str | None, str], ...] = ()
    """Each parameter's name and C type, which is empty where it is not known."""


@dataclass(frozen=True)
class Exit:
    """The kernel has ended, and its output can be read."""


@dataclass(frozen=True)
class Ended:
    """The program is gone."""

    how: str
    """ "exited with code 1", "was killed by SIGKILL"."""
    output: str
    """The end of what it printed."""
    kernels: tuple[str, ...] = ()
    """Those that it launched."""
    children: int = 0
    """How many processes it started that were not followed."""

    @property
    def has_succeeded(self) -> bool:
        return self.how == "exited with code 0"

    @property
    def last_words(self) -> str:
        """A sentence with the last line that it printed, after a space. Empty if it printed nothing."""
        return "".join(f" It last printed: {line[:200]}" for line in self.output.strip().splitlines()[-1:])

    def unseen_launch(self, kernel: str | None) -> str:
        """Says that a launch which was not seen may have been a child's, and what to do."""
        return (
            f"No launch{f' of `{kernel}`' if kernel else ''} was seen, but the program started other processes, which "
            "are not followed. Name the program that launches the kernel, or have its wrapper `exec` it."
        )


@dataclass(frozen=True)
class Interrupted:
    """`LaunchTarget.interrupt` stopped the program. It can be resumed."""


@dataclass(frozen=True)
class BreakpointSite:
    """A source line to stop at. The debugger may move the stop down as far as `last_line`, and no further."""

    stage: str
    file: Path
    line: int
    last_line: int
    place: str
    """For messages."""


@dataclass(frozen=True)
class Arrival:
    """Threads of one wave that are at a site now. It is of no use after the next `resume`."""

    stage: str
    block: Dim3
    threads: tuple[int, ...]
    """Flat numbers in the block, x fastest."""
    code: int
    """The address of the stop. Template instances and inlined copies differ in it, and so may their types."""
    handle: Hashable = None
    """How the target finds these threads again."""


@dataclass(frozen=True)
class Variable:
    """What an expression is, with a struct that holds one array unwrapped."""

    expression: str
    type: str
    dtype: DType | None
    shape: tuple[int, ...]
    size: int
    """In bytes. For a pointer, `dtype`, `shape`, `size` and `space` describe one of what it points to."""
    pointer: bool
    space: Space
    """Where it lies; `thread` for registers, private memory and computed values."""


@dataclass(frozen=True)
class Read:
    arrival: Arrival
    variable: Variable
    size: int
    per_thread: bool


@dataclass(frozen=True)
class Missing:
    reason: str


@dataclass(frozen=True)
class Data:
    chunks: Sequence[bytes | Missing]
    """Exactly `Read.size` bytes for each of the arrival's threads, or once when not `per_thread`."""
    addresses: frozenset[int] = frozenset()
    """When not `per_thread`: where the arrival's threads each take it to lie."""


@dataclass(frozen=True)
class Position:
    file: str
    line: int
    arrival: Arrival
    """The threads that stepped, to read from. Its `stage` is empty."""


Stop = list[Arrival] | Exit | Fault | Ended | Interrupted


class GlobalMemory(Protocol):
    def read_into(self, address: int, buffer: Array) -> Missing | None:
        """Fills a flat uint8 array from global memory. After a Missing, what the array holds means nothing."""

    def write_global(self, address: int, data: bytes) -> None:
        """Writes to global memory, and raises ToolError unless the bytes read back the same."""


def read_bytes(memory: GlobalMemory, address: int, size: int) -> bytes | Missing:
    """Reads a small range of global memory. For a large one, `read_into` saves a copy."""
    buffer = np.empty(size, np.uint8)
    return memory.read_into(address, buffer) or buffer.tobytes()


def read_while_readable(memory: GlobalMemory, addresses: range) -> Array:
    """Reads from the start of a range for as far as memory can be read, which halving a failed read finds."""
    contents, done = np.empty(len(addresses), np.uint8), 0
    step = len(addresses) if addresses and not memory.read_into(addresses.start, contents[:1]) else 0
    while step := min(step, len(addresses) - done):
        if memory.read_into(addresses.start + done, contents[done : done + step]):
            step //= 2
        else:
            done, step = done + step, 2 * step
    return contents[:done]


class LaunchTarget(GlobalMemory, Protocol):
    """A running program that can be stopped at a kernel's entry and at its exit, which is all that taps need.

    Every method can raise ToolError, and none waits without a deadline.

        launch = target.run_to_launch("scale")       # KernelLaunch(kernel="scale", grid=(2, 1, 1), ...)
        target.arguments(["out", "n"])               # [Argument("out", "float *", True, 0x7f...), ...]
        address = target.address_of("out")
        target.resume()                              # Exit()
        target.read_into(address, np.empty(1024, np.uint8))
    """

    def run_to_launch(self, kernel: str) -> KernelLaunch | Fault | Ended | Interrupted:
        """Runs to the next launch of a kernel with this plain name, in any namespace or template instance."""

    def arguments(self, names: Sequence[str | None]) -> list[Argument]:
        """Gives the kernel's arguments, at its entry. `names` come from the source, for builds that have none."""

    def address_of(self, expression: str) -> int:
        """Evaluates a pointer expression over the arguments, after `arguments`. Raises InputError."""

    def find_globals(self, name: str) -> list[int]:
        """Gives the address of each loaded device variable with this C name, at the kernel's entry."""

    def record(
        self, launch: KernelLaunch, code: DeviceCode, known: KnownMemory = (), limit: int = RECORDED_BYTES
    ) -> KernelLaunch:
        """Gives the launch with its code, raw arguments and memory. Call it at the entry, after `arguments`.

        `memory` leaves out what is `known`, and has no contents for what lies past `limit` bytes. A ToolError says
        why the launch cannot be recorded, and leaves the program able to go on.
        """

    def poison_shared(self, blocks: Collection[Dim3]) -> None:
        """Has the shared memory of these blocks filled with 0xFF bytes before they start."""

    def resume(self) -> Stop:
        """Runs to the kernel's exit, or in a Debugger to the next threads that arrive at a watched site.

        Each thread's pass through a watched site is in exactly one arrival, in its own order.
        """

    def interrupt(self) -> None:
        """Makes a wait in another thread return `Interrupted`."""

    def close(self) -> None:
        """Ends the program and whatever watches it. Safe to call twice."""


@runtime_checkable
class Debugger(LaunchTarget, Protocol):
    """A target that can also stop inside a kernel, read variables there, and step."""

    def watch(self, sites: Sequence[BreakpointSite], blocks: Collection[Dim3], *, poison_shared: bool = False) -> None:
        """Stops these blocks at these sites from now on, and no others. It can be called at any stop.

        Raises InputError for a site that has no device code. With `poison_shared`, the shared memory of
        these blocks is filled with 0xFF bytes before they start.
        """

    def locate(self, arrival: Arrival, expression: str) -> Variable:
        """Raises InputError, with the near matches, when the expression means nothing there."""

    def read(self, reads: Sequence[Read]) -> list[Data]: ...

    def names_in_scope(self, arrival: Arrival) -> list[str]: ...

    def step(self, arrival: Arrival) -> Position | Stop:
        """Moves these threads on by a source line. Sites that any thread reaches meanwhile are not lost."""

    def console(self, command: str) -> str:
        """Runs a command in the debugger's own language, and gives what it prints."""


@runtime_checkable
class KnowsAllocations(Protocol):
    """A target that keeps the program's memory itself. A GPU's debugger sees only which pages are mapped."""

    def allocation_at(self, address: int) -> range | None: ...


@runtime_checkable
class StopsAtAnyKernel(Protocol):
    """A target that can wait for several kernels at once."""

    def run_to_any_launch(self, kernels: Sequence[str]) -> KernelLaunch | Fault | Ended | Interrupted:
        """As `run_to_launch`, for whichever of these comes next."""


def as_debugger(target: LaunchTarget) -> Debugger:
    """Gives the target's breakpoints and stepping, or raises InputError when it has none."""
    if not isinstance(target, Debugger):
        raise InputError("this back end cannot stop inside a kernel", hint="Use --method taps, or another back end.")
    return target


RaceFinder = Callable[[Command, str, int, float], list[Race]]
"""From a command, a kernel's name, a launch's number and a timeout to that launch's races in shared memory."""


class StartsTargets(Protocol):
    """The part of a back end that a run needs."""

    on_gpu: bool

    def start(self, command: Command, settings: Settings) -> LaunchTarget: ...


class Backend(Protocol):
    name: str
    on_gpu: bool
    can_reverse: bool
    """Whether `Settings.reverse` runs the threads in the opposite order."""
    has_breakpoints: bool
    """Whether its targets are Debuggers."""
    finds_shared_by_name: bool
    """False where the debug information may give a `__shared__` variable a wrong address."""
    find_races: RaceFinder | None
    """The vendor's own race checker, where one is installed."""

    def requirements(self) -> list[Requirement]: ...

    def build(self, build: Build) -> Path:
        """Builds the executable, or takes it from the cache. Safe to call from several threads."""

    def ptx(self, program: Build | Command) -> DeviceCode:
        """Gives the PTX, with lines, of a build or of the user's own program. It runs nothing, and raises ToolError."""

    def start(self, command: Command, settings: Settings) -> LaunchTarget: ...

    def breakpoint_seconds(self, entry: KernelLaunch, blocks: Collection[Dim3], visits: int) -> float:
        """Estimates the time to watch these blocks, each of which passes stages `visits` times in all."""
