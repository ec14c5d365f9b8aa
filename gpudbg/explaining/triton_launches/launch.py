"""One launch, with copies of its memory from before and after. `driver_launches` gives other kernels' this form too."""

from __future__ import annotations

import os
import re
import sys
import traceback
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import numpy as np

from gpudbg.capture.model import MemoryRange
from gpudbg.geometry import Dim3, padded
from gpudbg.targets.base import DeviceAllocation, KernelLaunch
from gpudbg.verdict import CodeLine

FIRST_ADDRESS, ADDRESS_STEP = 1 << 45, 1 << 36
"""The simulator gets each storage at an address of its own, far from the others. So an access that leaves a tensor
never lands in another by chance, and every run gives the same answer."""
_IR_FILE = re.compile(r"!DIFile\(.*\)")


@dataclass(frozen=True)
class TensorView:
    """Where a PyTorch tensor lies in its storage. The offset and the strides count elements."""

    storage: int
    """The storage's real address."""
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: Any

    @classmethod
    def of(cls, tensor: Any) -> TensorView:
        address = tensor.untyped_storage().data_ptr()
        return cls(address, tensor.storage_offset(), tuple(tensor.shape), tuple(tensor.stride()), tensor.dtype)

    def read(self, octets: Any) -> Any:
        """Returns the tensor as it is in a copy of its storage."""
        whole = octets[: len(octets) - len(octets) % self.dtype.itemsize]
        return whole.view(self.dtype).as_strided(self.shape, self.strides, self.offset)


@dataclass(frozen=True)
class Descriptor:
    """A tensor descriptor that the host made."""

    base: TensorView
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    block_shape: tuple[int, ...]
    padding: str


@dataclass(eq=False)
class StorageCopy:
    """A storage that a launch was given. The three tensors are flat `uint8`, on the storage's device."""

    address: int
    """In the simulator."""
    live: Any
    """The storage itself. Holding it keeps its real address from being used again."""
    before: Any
    after: Any
    """The same object as `before` if the launch changed nothing."""

    @property
    def is_changed(self) -> bool:
        return self.after is not self.before


@dataclass(eq=False)
class TritonLaunch:
    kernel: str
    ptx: str
    """Or LLVM IR, for an AMD architecture."""
    definition: CodeLine
    grid: Dim3
    block: Dim3
    cluster: Dim3 | None
    shared: int
    device: str
    is_simulated: bool
    makes_pointers: bool
    """Whether it turns numbers into pointers, as with a table of them. What those point to is not copied."""
    warp_size: int = 32
    symbol: str = ""
    """The kernel's name in `ptx`, where that is mangled."""
    other_memory: tuple[MemoryRange, ...] = ()
    """What it can reach beside `storages`, such as `__device__` variables, as that was before it."""
    number: int = 0
    """Among the launches of the same kernel, tuning trials aside."""
    arguments: list[bytes] = field(default_factory=list)
    parameters: list[str | None] = field(default_factory=list)
    """The name of each of `arguments`."""
    scalars: dict[str, int | float] = field(default_factory=dict)
    """The numbers that it was given, `constexpr`s among them."""
    pointers: dict[str, TensorView] = field(default_factory=dict)
    storages: dict[int, StorageCopy] = field(default_factory=dict)
    """By their real addresses."""
    scratch: range = range(0)
    """The addresses of the memory that the kernel builds tensor descriptors in."""
    function: Any = None
    """The `JITFunction`."""
    values: dict[str, Any] = field(default_factory=dict)
    """Each parameter's argument, with a `TensorView` for a tensor and a `Descriptor` for a descriptor."""
    caller: CodeLine | None = None
    """The line that launched it."""
    calls_before: int = 0
    """How many operators a tape had recorded by then."""

    @property
    def size(self) -> int:
        """The bytes that keeping it costs."""
        return sum(len(copy.before) * (2 + copy.is_changed) for copy in self.storages.values())

    def address_of(self, view: TensorView) -> int:
        return self.storages[view.storage].address + view.offset * int(view.dtype.itemsize)

    def add_pointer(self, name: str, tensor: Any) -> int:
        """Copies the tensor's storage, unless that is done, and returns the tensor's address in the simulator."""
        view = TensorView.of(tensor)
        if not view.storage:
            return 0
        if view.storage not in self.storages:
            live = octets_of(tensor)
            # The kernel was compiled for the real alignment.
            address = FIRST_ADDRESS + (len(self.storages) + 1) * ADDRESS_STEP + view.storage % 16
            before = live.clone()
            self.storages[view.storage] = StorageCopy(address, live, before, before)
        self.pointers[name] = view
        return self.address_of(view)

    def at_entry(self) -> KernelLaunch:
        """Describes it as a target would. Of its memory, that has only the scratch."""
        scratch = DeviceAllocation(self.scratch.start, len(self.scratch), np.zeros(len(self.scratch), np.uint8))
        return KernelLaunch(
            self.kernel,
            self.grid,
            self.block,
            self.warp_size,
            self.device,
            symbol=self.kernel,
            code=self.ptx,
            dynamic_shared=self.shared,
            cluster=self.cluster,
            raw_arguments=tuple(self.arguments),
            parameters=tuple((name, "") for name in self.parameters),
            memory=(scratch,) if self.scratch else (),
        )

    def note_changes(self) -> None:
        for copy in self.storages.values():
            if not copy.live.equal(copy.before):
                copy.after = copy.live.clone()


def octets_of(tensor: Any) -> Any:
    """Gives a tensor's whole storage as flat `uint8`, with no copy."""
    import torch

    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())


def launch_of(function: Any, compiled: Any, grid: Any, device: str, *, is_simulated: bool) -> TritonLaunch:
    """Describes a launch of a compiled `JITFunction`, as yet with no arguments."""
    metadata, code = compiled.metadata, function.fn.__code__
    x, y, z = padded([int(size) for size in grid], 1)
    return TritonLaunch(
        metadata.name,
        _device_code(compiled.asm, code.co_filename),
        CodeLine(code.co_filename, code.co_firstlineno),
        (x * metadata.num_ctas, y, z),
        (metadata.num_warps * metadata.target.warp_size, 1, 1),
        (metadata.num_ctas, 1, 1) if metadata.num_ctas > 1 else None,
        metadata.shared,
        device,
        is_simulated,
        "tt.int_to_ptr" in compiled.asm.get("ttir", ""),
        metadata.target.warp_size,
        function=function,
        caller=caller_of(sys._getframe()),
    )


def caller_of(innermost: FrameType | None) -> CodeLine | None:
    """Gives the innermost line of a stack that is neither a framework's nor generated."""
    # PyTorch runs wrappers that it has compiled from text. They are in no module, but are named after its files.
    torchs = tuple(f"{folder}/" for folder in getattr(sys.modules.get("torch"), "__path__", ()))
    for frame, line in traceback.walk_stack(innermost) if innermost else ():
        file, package = frame.f_code.co_filename, str(frame.f_globals.get("__name__")).partition(".")[0]
        if package not in ("gpudbg", "triton", "torch") and not is_generated(file) and not file.startswith(torchs):
            return CodeLine(file, line)
    return None


def is_generated(file: str) -> bool:
    """Says whether `torch.compile` wrote it."""
    folder = os.environ.get("TORCHINDUCTOR_CACHE_DIR")
    return "/torchinductor_" in file or file.startswith(("<eval_with_key", *([f"{folder}/"] if folder else ())))


def _device_code(forms: Any, file: str) -> str:
    if "ptx" in forms:
        return _with_file(forms["ptx"], file)
    # As in `_with_file`. The kernel's file is the module's first.
    name = "".join(chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:02X}" for byte in file.encode())
    return _IR_FILE.sub(lambda _: f'!DIFile(filename: "{name}", directory: "")', forms["llir"], count=1)


def _with_file(ptx: str, file: str) -> str:
    """Names the kernel's file. Triton's cache ignores paths, so the PTX may come from a copy that lay elsewhere."""
    head, mark, rest = ptx.partition('\t.file\t1 "')
    if not mark:
        return ptx
    cached = rest.partition('"')[0]
    head = head.replace(f"@[ {cached.rpartition('/')[2]}:", f"@[ {file.rpartition('/')[2]}:")
    return head + mark + file + rest[len(cached) :]
