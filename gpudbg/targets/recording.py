"""Completes a KernelLaunch at the kernel's entry with all that the simulator needs to run it again."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Protocol

import numpy as np

from gpudbg.dtypes import Array
from gpudbg.errors import InputError, ToolError
from gpudbg.geometry import round_up
from gpudbg.targets.base import (
    DeviceAllocation,
    DeviceCode,
    GlobalMemory,
    KernelLaunch,
    KnownMemory,
    Missing,
    read_bytes,
    read_while_readable,
)
from gpudbg.targets.nvcc import DEFAULT_ARCHITECTURE, best_architecture
from gpudbg.targets.symbols import demangled, without_parameters

if TYPE_CHECKING:
    from gpudbg.sim.program import Symbol

_TABLE_BYTES = 1 << 16
"""So much behind each pointer is searched for further pointers, as in a batch's table of matrices."""
_MOST_POINTERS = 1024
_LOWEST_POINTER, _HIGHEST_POINTER = 1 << 32, 1 << 48
_NEIGHBOURHOOD = 1 << 40
"""A program's device memory lies within this distance. A word in a table that points further away is a number."""

Extent = Callable[[int, range | None, int], range | None]
_PAGE = 2 << 20
"""A GPU's driver maps device memory in pages of this size, and reads fail only outside them."""
MARGIN = 256 << 10
"""So much is read on each side of a tensor, so that a kernel which strays a little can still be simulated."""


class LaunchReader(Protocol):
    """What only a target knows about the launch that it is stopped at."""

    def raw_arguments(self, sizes: Sequence[int]) -> list[bytes]:
        """Reads the bytes of each argument, which the PTX says have these sizes. Raises ToolError."""

    def variable_address(self, symbol: Symbol) -> int | None:
        """Finds a `__device__` or `__constant__` variable. None leaves it with the initial value in the PTX."""

    def extent(self, address: int, tensor: range | None, limit: int) -> range | None:
        """Finds the memory around a pointer, which lies in `tensor` if that is given. None if it points to none."""


def record_launch(
    launch: KernelLaunch,
    code: DeviceCode,
    reader: LaunchReader,
    memory: GlobalMemory,
    known: KnownMemory,
    limit: int,
    architecture: str = DEFAULT_ARCHITECTURE,
) -> KernelLaunch:
    """Adds the code, the raw arguments and the memory to a launch that has its `symbol`. Raises ToolError."""
    from gpudbg.sim import front_ends

    assert launch.symbol
    try:
        module, entry = find_entry(code, launch.symbol, architecture)
        symbols = front_ends.lower(module, entry).symbols.values()
    except InputError as error:
        raise ToolError(f"the kernel's code cannot be read: {error.message}") from error
    arguments = reader.raw_arguments([symbol.size or 0 for symbol in symbols if symbol.space == "argument"])
    reach = ReachableMemory(reader.extent, memory, known, limit)
    for symbol in symbols:
        if symbol.space in ("global", "constant") and symbol.size and (address := reader.variable_address(symbol)):
            reach.add_variable(symbol.name, address, symbol.size)
    reach.follow(pointer for raw in arguments for pointer in pointers_in(np.frombuffer(raw, np.uint8)))
    return replace(launch, symbol=entry, code=module, raw_arguments=tuple(arguments), memory=tuple(reach.found))


def find_entry(code: DeviceCode, symbol: str, architecture: str) -> tuple[str, str]:
    """Finds the module and the PTX name of the kernel with this mangled name. Raises ToolError unless there is one.

    g++ and nvcc mangle `static` and anonymous namespaces differently, so the demangled names are compared too.
    """
    from gpudbg.sim import front_ends

    entries = [(module, entry) for module in code for entry in front_ends.entries(module)]
    found = [(module, entry) for module, entry in entries if entry == symbol]
    if not found:
        wanted, *names = demangled([symbol, *(entry for _, entry in entries)])
        for spelling in (str, without_parameters):
            found = found or [
                pair for pair, name in zip(entries, names, strict=True) if spelling(name) == spelling(wanted)
            ]
    best = best_architecture([_architecture_of(module) for module, _ in found], architecture)
    found = [(module, entry) for module, entry in found if _architecture_of(module) == best]
    # A template is instantiated alike in every file that launches it. Two static kernels may have only the name alike.
    if len({_instructions_of(*pair) for pair in found}) != 1:
        name = without_parameters(demangled([symbol])[0])
        problem = f"{len(found)} files have a different kernel `{name}`" if found else f"there is no PTX for `{name}`"
        raise ToolError(problem)
    return found[0]


def _architecture_of(module: str) -> str:
    target = re.search(r"^\.target\s+sm_(\w+)", module, re.MULTILINE)
    return target[1] if target else DEFAULT_ARCHITECTURE


def _instructions_of(module: str, entry: str) -> str:
    """Gives a kernel's text without the numbers of its labels and files, which differ from module to module."""
    start = re.search(rf"(?:\.entry |^define .*@){re.escape(entry)}\(", module, re.MULTILINE)
    body = module[start.end() :].partition("\n}\n")[0] if start else ""
    return re.sub(r"\.loc\b.*|//.*|\$L__\w+|__local_depot\d+|[!#]\d+", "", body)


def readable_extent(memory: GlobalMemory, address: int, tensor: range | None, limit: int) -> range | None:
    """Gives a tensor with its margins. For another pointer it gives all the pages that follow, up to `limit`."""
    if tensor is None and not _can_read(memory, address):
        return None
    first, stop = (tensor.start, tensor.stop) if tensor else (address, address + 1)
    start = max(first - MARGIN, first - first % _PAGE)
    end = round_up(stop, _PAGE)
    if tensor:
        end = min(stop + MARGIN, end)
    while not tensor and end - start < limit and _can_read(memory, end):
        end += _PAGE
    return range(_furthest_readable(memory, first, start), _furthest_readable(memory, stop - 1, end - 1) + 1)


def _can_read(memory: GlobalMemory, address: int) -> bool:
    return not isinstance(read_bytes(memory, address, 1), Missing)


def _furthest_readable(memory: GlobalMemory, inside: int, wanted: int) -> int:
    """Bisects from a readable address towards another. Managed and pinned memory may end inside a page."""
    if _can_read(memory, wanted):
        return wanted
    while abs(wanted - inside) > 1:
        middle = (inside + wanted) // 2
        inside, wanted = (middle, wanted) if _can_read(memory, middle) else (inside, middle)
    return inside


def pointers_in(raw: Array) -> list[int]:
    """Lists the aligned words that could be addresses. A TMA descriptor begins with its tensor's."""
    words = raw[: min(raw.size, _TABLE_BYTES) // 8 * 8].view(np.uint64)
    return list(dict.fromkeys(words[(words >= _LOWEST_POINTER) & (words < _HIGHEST_POINTER)].tolist()))


class ReachableMemory:
    """Reads, up to a limit, the memory that pointers lead to. `extent` is as in LaunchReader."""

    def __init__(self, extent: Extent, memory: GlobalMemory, known: KnownMemory, limit: int) -> None:
        self._find_extent, self._memory, self._budget = extent, memory, limit
        self._known = [DeviceAllocation(address, contents.size, contents) for address, contents in known]
        self.found: list[DeviceAllocation] = []

    def add_variable(self, name: str, address: int, size: int) -> None:
        self.found.append(DeviceAllocation(address, size, self._read(address, size), name))

    def follow(self, arguments: Iterable[int]) -> None:
        """Reads what the arguments and the variables point to, then what that points to, and so on."""
        in_variables = (pointers_in(each.contents) for each in self.found if each.contents is not None)
        pointers = list(dict.fromkeys([*arguments, *(pointer for some in in_variables for pointer in some)]))
        seen: set[int] = set()
        while pointers := pointers[: _MOST_POINTERS - len(seen)]:
            seen.update(pointers)
            extents = {pointer: extent for pointer in pointers if (extent := self._extent(pointer))}
            self._read_all(sorted(set(extents.values()), key=len))
            behind = (further for pointer in extents for further in self._table_at(pointer))
            pointers = [pointer for pointer in dict.fromkeys(behind) if pointer not in seen]

    def _extent(self, pointer: int) -> range | None:
        tensor = next((each.addresses for each in self._known if pointer in each.addresses), None)
        return self._find_extent(pointer, tensor, self._budget)

    def _read_all(self, extents: Sequence[range]) -> None:
        """Reads the smallest first, and gives each an equal share of what is left, so that none starves the rest."""
        for number, extent in enumerate(extents):
            share = self._budget // (len(extents) - number)
            for gap in list(self._unread_parts(extent)):
                contents = read_while_readable(self._memory, gap[:share])
                size = contents.size
                share, self._budget = share - size, self._budget - size
                if size:
                    self.found.append(DeviceAllocation(gap.start, size, contents))
                if size < len(gap):
                    self.found.append(DeviceAllocation(gap.start + size, len(gap) - size))

    def _unread_parts(self, extent: range) -> Iterator[range]:
        start = extent.start
        for each in sorted([*self._known, *self.found], key=lambda each: each.address):
            if gap := range(start, min(each.address, extent.stop)):
                yield gap
            start = max(start, each.addresses.stop)
        if gap := range(start, extent.stop):
            yield gap

    def _read(self, address: int, size: int) -> Array | None:
        if size > self._budget:
            return None
        self._budget -= size
        contents = np.empty(size, np.uint8)
        return None if self._memory.read_into(address, contents) else contents

    def _table_at(self, pointer: int) -> list[int]:
        for each in (*self._known, *self.found):
            if pointer in each.addresses and each.contents is not None and pointer % 8 == 0:
                words = pointers_in(each.contents[pointer - each.address :])
                return [word for word in words if abs(word - pointer) < _NEIGHBOURHOOD]
        return []
