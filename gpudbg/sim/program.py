"""A kernel as a front end hands it to the executor, and one launch of it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from gpudbg.dtypes import Array
from gpudbg.geometry import Dim3
from gpudbg.sim.operations import Operation

SHARED_WINDOW, LOCAL_WINDOW, WINDOW_SIZE = 0xFE << 48, 0xFF << 48, 1 << 32
"""Where shared and local memory lie among generic addresses. No real pointer is that high."""
RANK_SHIFT = 24
"""A shared address holds the block's rank in its cluster from this bit up, as on the hardware."""

Builtin = Literal[
    "thread", "block", "block_size", "grid_size", "lane", "warp", "dynamic_shared", "total_shared",
    "cluster", "cluster_count", "cluster_size", "block_in_cluster", "rank", "ranks",
]  # fmt: skip
"""The first four, and `cluster` to `block_in_cluster`, have three axes. The others have the axis 0 alone."""
BUILTIN_NAMES = {"thread": "threadIdx", "block": "blockIdx", "block_size": "blockDim", "grid_size": "gridDim"}
"""As a kernel's source spells them."""


@dataclass(frozen=True)
class Symbol:
    """A variable in memory. A `constant` or an `argument` gets a global address below 2^32."""

    name: str
    """As the compiler spells it, and unique in the program."""
    label: str
    """As the user spells it."""
    space: Literal["global", "constant", "argument", "shared", "local"]
    size: int | None
    """None for dynamic shared memory, whose size the launch gives."""
    align: int
    initial: bytes = b""
    pointers: Mapping[int, tuple[str, int]] = field(default_factory=dict)
    """By offset in `initial`: the symbol, and the offset in it, whose address lies there."""


@dataclass(eq=False)
class Program:
    name: str
    operations: list[Operation] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)
    """Each register's bytes: 1, 2, 4 or 8, or 0 for a predicate, which a `Move` counts as one byte."""
    constants: dict[int, int] = field(default_factory=dict)
    builtins: dict[int, tuple[Builtin, int]] = field(default_factory=dict)
    addresses: dict[int, str] = field(default_factory=dict)
    """The registers that hold the address of a symbol, in its own space."""
    symbols: dict[str, Symbol] = field(default_factory=dict)
    """The arguments among them are in the kernel's order."""
    warp_size: int = 32
    in_lockstep: bool = False
    """Whether a warp's lanes do each operation together, as on AMD's GPUs, so that they need no barrier among them."""
    cluster: Dim3 | None = None
    """The cluster size that the kernel itself demands."""


@dataclass(frozen=True, eq=False)
class Region:
    """Global memory as it was at launch. Regions may overlap, as a tensor and its allocation do."""

    address: int
    data: Array
    """Flat `uint8`. The simulator works on a copy."""
    name: str | None = None
    """Of a tensor; None for other memory. A `__device__` or `__constant__` variable has its symbol's name."""


@dataclass(frozen=True, eq=False)
class Dispatch:
    """All that a launch's result depends on."""

    program: Program
    grid: Dim3
    block: Dim3
    arguments: Sequence[bytes]
    """Each argument's raw bytes."""
    regions: Sequence[Region] = ()
    dynamic_shared: int = 0
    cluster: Dim3 | None = None
    shared_fill: int = 0
    """The byte that `run_grid` fills each block's shared memory with."""
