"""Reads a launch whole while its process is stopped: the code, the arguments and the memory that they reach."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from gpudbg.dtypes import Array
from gpudbg.targets.agent.code import KernelCode
from gpudbg.targets.agent.events import AgentLaunch
from gpudbg.targets.agent.link import AgentLink
from gpudbg.targets.base import GlobalMemory, KernelLaunch, KnownMemory, Missing
from gpudbg.targets.recording import MARGIN, ReachableMemory, pointers_in

WARP_SIZE = 32
_SMALL_ALLOCATION = 32 << 20
"""One up to this size is read whole. PyTorch cuts its small tensors from allocations of 2 and 20 MiB."""


def describe_launch(stop: AgentLaunch, code: KernelCode) -> KernelLaunch:
    """Gives what the stop itself tells of a launch, which is all but its code and its memory."""
    kernel, shape = stop.kernel, stop.shape
    return KernelLaunch(
        kernel.name,
        shape.grid,
        shape.block,
        WARP_SIZE,
        code.device[0],
        process=kernel.link.pid,
        rank=kernel.link.rank,
        symbol=kernel.symbol,
        dynamic_shared=shape.dynamic_shared,
        cluster=shape.cluster,
        raw_arguments=stop.arguments,
        cooperative=shape.cooperative,
    )


def extent_around(allocation: range | None, address: int, tensor: range | None) -> range | None:
    """Chooses what to read of a pointer's allocation: a tensor with margins, or from the pointer to the end."""
    if allocation is None or (tensor is None and len(allocation) <= _SMALL_ALLOCATION):
        return allocation
    start, stop = (tensor.start, tensor.stop + MARGIN) if tensor else (address, allocation.stop)
    return range(max(start - MARGIN, allocation.start), min(stop, allocation.stop))


def read_whole_launch(
    stop: AgentLaunch, code: KernelCode, limit: int, known: KnownMemory = (), names: Sequence[str | None] = ()
) -> KernelLaunch:
    """Reads a launch at its entry, or as it began if the stop is a `match`. At most `limit` bytes are read."""
    link = stop.link

    def extent(address: int, tensor: range | None, _: int) -> range | None:
        return extent_around(link.allocation_at(address), address, tensor)

    memory: GlobalMemory = TestedMemory(link, "before") if stop.when == "match" else link
    reach = ReachableMemory(extent, memory, known, limit)
    for symbol, addresses in code.variables.items():
        reach.add_variable(symbol, addresses.start, len(addresses))
    reach.follow(argument_pointers(stop.arguments))
    return replace(
        describe_launch(stop, code),
        binary=code.cubin or code.image,
        parameters=code.parameters(len(stop.arguments), names),
        memory=tuple(reach.found),
    )


def argument_pointers(arguments: Sequence[bytes]) -> list[int]:
    return [pointer for raw in arguments for pointer in pointers_in(np.frombuffer(raw, np.uint8))]


class TestedMemory:
    """Memory as it was before or after a tested launch, as far as the agent has a copy. The rest is as it is now."""

    def __init__(self, link: AgentLink, when: Literal["before", "after"]) -> None:
        copies = ((each.addresses, getattr(each, when)) for each in link.windows())
        self._link, self._windows = link, [(window, copy) for window, copy in copies if copy != window.start]

    def read_into(self, address: int, buffer: Array) -> Missing | None:
        missing = self._link.read_into(address, buffer)
        for window, copy in self._windows:
            start, stop = max(window.start, address), min(window.stop, address + buffer.size)
            if start < stop and not missing:
                missing = self._link.read_into(copy + start - window.start, buffer[start - address : stop - address])
        return missing

    def write_global(self, address: int, data: bytes) -> None:
        raise AssertionError("the past is not written")
