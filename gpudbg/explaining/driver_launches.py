"""Records the launches of extensions, CuPy and Numba, which reach the driver with no hook in Python, by the agent."""

from __future__ import annotations

import contextlib
import importlib.util
import sys
import threading
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gpudbg.arrayfiles.frameworks import is_torch_tensor
from gpudbg.capture.model import MemoryRange
from gpudbg.dtypes import Array
from gpudbg.errors import GpudbgError, ToolError, describe_failure
from gpudbg.explaining.calls import as_tensor
from gpudbg.explaining.triton_launches.launch import StorageCopy, TensorView, TritonLaunch, caller_of
from gpudbg.explaining.triton_launches.observer import LaunchObserver
from gpudbg.source import kernels
from gpudbg.source.tree import SourceTree
from gpudbg.targets.agent.code import typed_arguments
from gpudbg.targets.agent.events import AgentLaunch, LoadedKernel
from gpudbg.targets.agent.in_process import InProcessAgent, has_loaded_driver
from gpudbg.targets.agent.job import STOP_AT_EXIT
from gpudbg.targets.agent.link import AgentLink, error_name
from gpudbg.targets.agent.loaded_code import CodeInProcess
from gpudbg.targets.agent.reading import argument_pointers, read_whole_launch
from gpudbg.verdict import CodeLine

_MOST_OF_A_LAUNCH = 2 << 30
"""In bytes. Its memory is copied to the host twice."""


def may_have_other_kernels(observer: LaunchObserver) -> bool:
    """Says whether a run is worth making again with the agent: it used no Triton, and may have used a GPU."""
    return not observer.counts and not isinstance(observer, DriverObserver) and has_loaded_driver()


class DriverObserver(LaunchObserver):
    """Passes over the frameworks' own kernels. The driver knows no shapes, so each pointer is flat until `take_shapes`.

    >>> with DriverObserver().active() as observer:
    ...     y = extension.softmax(x)
    >>> observer.take_shapes([x, y])
    """

    def __init__(self) -> None:
        super().__init__(None)
        self._thread = threading.get_ident()
        self._codes: dict[LoadedKernel, CodeInProcess] = {}
        self._names: dict[LoadedKernel, tuple[str | None, ...]] = {}
        self._begun: TritonLaunch | None = None

    @contextlib.contextmanager
    def active(self) -> Iterator[LaunchObserver]:
        agent = None
        try:
            if not importlib.util.find_spec("torch"):
                raise ToolError("gpudbg reads a launch's arrays with PyTorch, which is not installed")
            importlib.import_module("torch")
            starting = InProcessAgent(self._answer)
            starting.attach()
            agent = starting
        except ToolError as error:
            self.unrecorded.append(error.message)
        try:
            yield self
        finally:
            if agent:
                agent.detach()
                self.unrecorded += [*agent.gaps, *([describe_failure(agent.failure)] if agent.failure else ())]

    def take_shapes(self, arrays: Iterable[Any]) -> None:
        """Gives each pointer the shape of the array that it is: PyTorch's by address, and others by their bytes."""
        known = list(arrays) if self.launches else []
        tensors = {each.data_ptr(): each for each in reversed(known) if is_torch_tensor(each) and each.numel()}
        sizes = {TensorView.of(each).storage: each.untyped_storage().nbytes() for each in tensors.values()}
        others = sorted(
            (as_tensor(each) for each in known if not is_torch_tensor(each)), key=lambda each: -each.numel()
        )
        for launch in reversed(self.launches):
            # A pool gives a freed address to a storage of another size.
            keys = {
                at: at if sizes.setdefault(at, len(copy.before)) == len(copy.before) else -(len(copy.before) << 64 | at)
                for at, copy in launch.storages.items()
            }
            for name, view in launch.pointers.items():
                tensor = tensors.get(launch.address_of(view))
                if tensor is not None and TensorView.of(tensor).storage == keys[view.storage]:
                    launch.pointers[name] = TensorView.of(tensor)
                else:
                    shaped = _with_shape_of(others, view, launch.storages[view.storage])
                    launch.pointers[name] = replace(shaped, storage=keys[view.storage])
            launch.storages = {keys[at]: copy for at, copy in launch.storages.items()}

    def _answer(self, event: LoadedKernel | AgentLaunch) -> int:
        if isinstance(event, LoadedKernel):
            self._codes[event] = CodeInProcess(event)
            event.link.watch(event.id, stops=not self._codes[event].is_frameworks_own)
            return 0
        name = self._codes[event.kernel].name
        try:
            if event.error:
                raise ToolError(f"of {error_name(event.error)}")
            if event.when == "exit":
                self._end(event.link)
                return 0
            self.counts[name] += 1
            self._begun = self._begin_launch(event, self._codes[event.kernel], name)
        except GpudbgError as error:
            self.unrecorded.append(f"gpudbg cannot see inside `{name}`, because {error.message}")
            return 0
        return STOP_AT_EXIT

    def _begin_launch(self, stop: AgentLaunch, code: CodeInProcess, name: str) -> TritonLaunch:
        import torch

        if why := code.why_no_lines:
            raise ToolError(why)
        extents = _storages_behind(argument_pointers(stop.arguments), stop.link)
        if sum(map(len, set(extents.values()))) > _MOST_OF_A_LAUNCH:
            raise ToolError(f"its arguments reach more than {_MOST_OF_A_LAUNCH >> 30} GiB. Use smaller arrays")
        known = [(each.start, _read(stop.link, each)) for each in dict.fromkeys(extents.values())]
        if stop.kernel not in self._names:
            self._names[stop.kernel] = _parameter_names(name, code.source_file)
        whole = read_whole_launch(stop, code, _MOST_OF_A_LAUNCH, known, self._names[stop.kernel])
        launch = TritonLaunch(
            name,
            code.ptx,
            CodeLine("", 0),
            whole.grid,
            whole.block,
            whole.cluster,
            stop.shape.dynamic_shared,
            whole.device,
            is_simulated=False,
            makes_pointers=False,
            symbol=stop.kernel.symbol,
            caller=caller_of(sys._current_frames().get(self._thread)),
            number=self.counts[name] - 1,
            arguments=list(stop.arguments),
        )
        held = (each for each in whole.memory if each.contents is not None)
        launch.other_memory = tuple(MemoryRange(each.address, each.contents, each.variable) for each in held)  # type: ignore[arg-type]
        for address, octets in known:
            before = torch.from_numpy(octets)
            launch.storages[address] = StorageCopy(address, before, before, before)
        arguments = typed_arguments(stop.arguments, whole.parameters)
        launch.parameters = [each.name for each in arguments]
        launch.scalars = {a.name: a.value for a in arguments if a.name and not a.pointer and a.value is not None}
        for position, (argument, raw) in enumerate(zip(arguments, stop.arguments, strict=False)):
            for number, pointer in enumerate(each for each in argument_pointers([raw]) if each in extents):
                dtype = getattr(torch, argument.dtype.name, None) if argument.pointer and argument.dtype else None
                label = (argument.name or f"arg{position}") + ("" if argument.pointer else f"_{number}")
                launch.pointers[label] = _flat_view(pointer, extents, dtype or torch.uint8)
        return launch

    def _end(self, link: AgentLink) -> None:
        import torch

        assert self._begun
        for copy in self._begun.storages.values():
            now = torch.from_numpy(_read(link, range(copy.address, copy.address + len(copy.before))))
            copy.live = copy.after = copy.before if now.equal(copy.before) else now
        self.on_launch(self._begun)


def _storages_behind(pointers: Iterable[int], link: AgentLink) -> dict[int, range]:
    """Gives the block of PyTorch's pool that each pointer lies in, or else the driver's allocation."""
    cuda = sys.modules["torch"].cuda
    blocks = [
        range(block["address"], block["address"] + block["requested_size"])
        for segment in (cuda.memory_snapshot() if cuda.is_initialized() else ())
        for block in segment["blocks"]
        if block["state"] != "inactive"
    ]
    found = ((at, next((each for each in blocks if at in each), None) or link.allocation_at(at)) for at in pointers)
    return {pointer: extent for pointer, extent in found if extent}


def _read(link: AgentLink, addresses: range) -> Array:
    octets = np.empty(len(addresses), np.uint8)
    if missing := link.read_into(addresses.start, octets):
        raise ToolError(f"its memory cannot be read: {missing.reason}")
    return octets


def _flat_view(pointer: int, extents: dict[int, range], dtype: Any) -> TensorView:
    """Runs to the next pointer, or to the end of the storage."""
    storage = extents[pointer]
    stop = min((other for other in extents if other > pointer and other in storage), default=storage.stop)
    offset, count = (size // dtype.itemsize for size in (pointer - storage.start, stop - pointer))
    return TensorView(storage.start, offset, (count,), (1,), dtype)


def _with_shape_of(arrays: Iterable[Any], view: TensorView, copy: StorageCopy) -> TensorView:
    """Finds the first array whose bytes lie at the pointer. A pool's block is larger than its array."""
    import torch

    start, room = view.offset * view.dtype.itemsize, view.shape[0] * view.dtype.itemsize
    for array in (each for each in arrays if 0 < each.nbytes <= room and view.dtype in (each.dtype, torch.uint8)):
        octets = array.reshape(-1).view(torch.uint8)
        if start % array.itemsize == 0 and any(
            at[start:][: len(octets)].equal(octets) for at in (copy.after, copy.before)
        ):
            return replace(TensorView.of(array), storage=view.storage, offset=start // array.itemsize)
    return view


def _parameter_names(kernel: str, file: str | None) -> tuple[str | None, ...]:
    with contextlib.suppress(GpudbgError):
        if file and (found := kernels.find_kernel(SourceTree([Path(file)], (), Path.cwd()), kernel)):
            return tuple(found.parameters)
    return ()
