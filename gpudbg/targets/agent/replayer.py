"""Runs a recorded launch alone, in a process of its own.

Its memory gets the addresses that it had, so pointers in structs, tables and TMA descriptors stay as they are.
"""

from __future__ import annotations

import contextlib
import struct
from collections.abc import Iterable, Sequence

import numpy as np

from gpudbg.dtypes import Array
from gpudbg.errors import InputError, ToolError
from gpudbg.geometry import round_up
from gpudbg.targets.agent.code import device_of, find_variable
from gpudbg.targets.agent.images import symbols_in
from gpudbg.targets.agent.job import AgentJob
from gpudbg.targets.agent.link import DriverError, LaunchShape, LinkBroken, Result, error_name
from gpudbg.targets.base import KernelLaunch, Missing, Settings
from gpudbg.verdict import Fault

_PAGE, _RESERVATION = 2 << 20, 32 << 20
"""The driver maps memory in pages, and takes addresses from the system in larger units."""
_ATTEMPTS = 6
"""Each new process has its own libraries at other addresses, which may be the ones that the recording needs."""
_ON_DEVICE_0 = struct.pack("<4i16x", 1, 0, 1, 0)
_READ_AND_WRITE = struct.pack("<3i", 1, 0, 3)
"""A CUmemAllocationProp for ordinary device memory, and a CUmemAccessDesc."""
_MOST_DYNAMIC_SHARED, _LARGE_CLUSTERS = 8, 14
"""Attributes of a function."""


class Replayer:
    """Holds a launch's memory on the GPU. The caller closes it.

    >>> replayer = Replayer(launch, Settings())
    >>> replayer.load([launch.binary]), replayer.restore(), replayer.run()
    >>> replayer.read_into(address, buffer)
    """

    def __init__(self, launch: KernelLaunch, settings: Settings) -> None:
        self._launch, self._timeout = launch, settings.hang_timeout
        self._moved: dict[range, int] = {}
        """Where each variable of the loaded module now lies, by its recorded addresses."""
        held = [each.addresses for each in launch.memory if each.contents is not None and not each.variable]
        for _ in range(_ATTEMPTS):
            with contextlib.ExitStack() as on_failure:
                self._job = on_failure.enter_context(contextlib.closing(AgentJob(None, settings)))
                self.link = self._job.server()
                if self._map(held):
                    self.device, self.architecture = device_of(self.link)
                    on_failure.pop_all()
                    return
        raise ToolError("the driver does not give the addresses that the recording's memory had", hint="Record again.")

    def close(self) -> None:
        self._job.close()

    def load(self, images: Sequence[bytes], symbol: str | None = None) -> None:
        """Loads the first cubin, fat binary or PTX that has the kernel. Raises ToolError and InputError."""
        variables, failure = [each for each in self._launch.memory if each.variable], "it holds no code"
        recorded = [symbol or self._launch.symbol or "", *(each.variable or "" for each in variables)]
        for image in images:
            kernel, *names = symbols_in(image, recorded)
            try:
                (self._module,) = self.link.call("cuModuleLoadData", Result(), image + b"\0")
                (self._function,) = self.link.call(
                    "cuModuleGetFunction", Result(), self._module, f"{kernel}\0".encode()
                )
                break
            except DriverError as error:
                failure = error.message
        else:
            raise ToolError(f"`{self._launch.kernel}` cannot be loaded on the {self.device}: {failure}")
        self._require_same_parameters()
        for attribute, value in ((_MOST_DYNAMIC_SHARED, self._launch.dynamic_shared), (_LARGE_CLUSTERS, 1)):
            with contextlib.suppress(DriverError):  # The launch then says what is wrong, if anything is.
                self.link.call("cuFuncSetAttribute", self._function, attribute, value or 0)
        self.lost_variables, self._moved = [], {}
        for each, name in zip(variables, names, strict=True):
            if (now := self.variable(name)) and len(now) == each.size:
                self._moved[each.addresses] = now.start
            else:
                self.lost_variables.append(each.variable)

    def variable(self, symbol: str) -> range | None:
        return find_variable(self.link, self._module, symbol)

    def restore(self) -> None:
        """Gives the memory and the loaded module's variables the contents that they had at the launch."""
        for each in self._launch.memory:
            if each.contents is not None and not each.variable:
                self.link.write_global(each.address, np.ascontiguousarray(each.contents).data)
            elif each.contents is not None and each.addresses in self._moved:
                self.write_global(each.address, self._with_moved_pointers(each.contents.tobytes()))

    def run(self) -> Fault | None:
        launch = self._launch
        shape = LaunchShape(launch.grid, launch.block, launch.cluster, launch.dynamic_shared or 0, launch.cooperative)
        try:
            self.link.launch(self._function, shape, list(map(self._with_moved_pointers, launch.raw_arguments or ())))
        except DriverError as error:
            return Fault("api-error", error.message)
        try:
            self.link.call("cuCtxSynchronize")
        except DriverError as error:
            return Fault("exception", f"the kernel ended with {error_name(error.code)}")
        except LinkBroken:
            return Fault("hang", f"the kernel had not ended after {self._timeout:g} s")
        return None

    def read_into(self, address: int, buffer: Array) -> Missing | None:
        return self.link.read_into(self._now_at(address), buffer)

    def write_global(self, address: int, data: bytes) -> None:
        self.link.write_global(self._now_at(address), data)

    def _now_at(self, address: int) -> int:
        return next((now + address - was.start for was, now in self._moved.items() if address in was), address)

    def _with_moved_pointers(self, data: bytes) -> bytes:
        """The driver alone places variables, so a pointer to one must follow it."""
        words = np.frombuffer(data, np.uint64, len(data) // 8)
        moved = words.copy()
        for was, now in self._moved.items():
            inside = (words >= was.start) & (words < was.stop)
            moved[inside] = words[inside] - np.uint64(was.start) + np.uint64(now)
        return moved.tobytes() + data[words.nbytes :]

    def _require_same_parameters(self) -> None:
        sizes: list[int] = []
        with contextlib.suppress(DriverError):
            while True:
                sizes.append(self.link.call("cuFuncGetParamInfo", self._function, len(sizes), Result(), Result())[1])
        recorded = [len(each) for each in self._launch.raw_arguments or ()]
        if sizes != recorded:
            raise InputError(
                f"`{self._launch.kernel}` now takes arguments of {sizes} bytes, and the recording has {recorded}",
                hint="Keep the kernel's parameters as they were, or record the changed program.",
            )

    def _map(self, held: Sequence[range]) -> bool:
        """Makes a context with memory at these addresses, and says whether they could be had."""
        call = self.link.call
        try:
            call("cuInit", 0)
        except DriverError as error:
            hint = "Replaying needs an NVIDIA GPU. `gpudbg check` traces a recording without one."
            raise ToolError(f"there is no GPU to run on: {error.message}", hint=hint) from error
        call("cuCtxSetCurrent", *call("cuDevicePrimaryCtxRetain", Result(), 0))
        for span in _merged(held, _RESERVATION):
            with contextlib.suppress(DriverError):
                if call("cuMemAddressReserve", Result(), len(span), 0, span.start, 0) == [span.start]:
                    continue
            return False
        for span in _merged(held, _PAGE):
            (memory,) = call("cuMemCreate", Result(), len(span), _ON_DEVICE_0, 0)
            call("cuMemMap", span.start, len(span), 0, memory, 0)
            call("cuMemSetAccess", span.start, len(span), _READ_AND_WRITE, 1)
        return True


def _merged(ranges: Iterable[range], unit: int) -> list[range]:
    """Widens ranges to whole units, and joins those that then touch."""
    merged: list[range] = []
    for each in sorted(ranges, key=lambda each: each.start):
        start, stop = each.start // unit * unit, round_up(each.stop, unit)
        if merged and start <= merged[-1].stop:
            start, stop = merged[-1].start, max(stop, merged.pop().stop)
        merged.append(range(start, stop))
    return merged
