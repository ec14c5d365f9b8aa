"""Stands in for the GPU: Triton compiles for a named architecture, and the simulator runs what it made."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gpudbg.errors import InputError, ToolError, suggest
from gpudbg.explaining.triton_launches.launch import TritonLaunch
from gpudbg.sim.executor import Limits, run_grid
from gpudbg.sim.program import Dispatch, Program, Region
from gpudbg.sim.trace import Ending

DEFAULT_ARCH = "sm_90"
_SHARED_KIB = {"sm_80": 163, "sm_86": 99, "sm_89": 99, "sm_90": 227, "gfx90a": 64, "gfx942": 64, "gfx950": 160}
"""The most shared memory that a block may have, by the vendors' guides."""
_PROCESSORS = 8
"""Persistent kernels size their grids by this. With few, a small problem still gives each block several tiles."""
_REGISTERS = 64
"""What a compiled kernel's `n_regs` says, which such kernels size their grids by too. Only a driver knows it."""
_MARGIN = 1 << 20
"""Bytes round each tensor. As in PyTorch's pool, an access there does not fault, so the trace can explain it."""


class SimulationEnded(ToolError):
    """A kernel did not come to its end in the simulator, so its caller cannot go on."""

    def __init__(self, launch: TritonLaunch, ending: Ending) -> None:
        super().__init__(f"`{launch.kernel}` did not end in the simulator: {ending.message.rstrip('.')}")
        self.launch, self.ending = launch, ending


def require_arch(arch: str) -> None:
    if arch not in _SHARED_KIB:
        raise InputError(f"the simulator has no architecture `{arch}`", hint=suggest(arch, _SHARED_KIB, "ones"))


class _Driver:
    """What Triton and the code round a kernel ask of a driver."""

    def __init__(self, arch: str) -> None:
        self.arch, self.utils = arch, self
        self._warp_size = 64 if arch.startswith("gfx") else 32

    def get_current_device(self) -> str:
        """Triton keeps compiled kernels by this key, so they stay apart from those of a real GPU."""
        return self.arch

    def get_current_stream(self, device: object = None) -> int:
        return 0

    def get_current_target(self) -> Any:
        from triton.backends.compiler import GPUTarget

        if self.arch.startswith("gfx"):
            return GPUTarget("hip", self.arch, self._warp_size)
        return GPUTarget("cuda", int(self.arch.removeprefix("sm_")), self._warp_size)

    def get_active_torch_device(self) -> Any:
        import torch

        return torch.device("cpu")

    def launcher_cls(self, source: Any, metadata: Any) -> Callable[..., None]:
        def refuse(*_: Any) -> None:
            raise ToolError(f"the simulator runs `{metadata.name}` only as `kernel[grid](...)`, and not by its `run`")

        return refuse

    def load_binary(self, *_: Any) -> tuple[None, None, int, int, int]:
        """The module, the function, the registers, the spills, and the most threads."""
        return None, None, _REGISTERS, 0, 1024

    def get_device_properties(self, device: object = None) -> dict[str, int]:
        shared = _SHARED_KIB[self.arch] << 10
        return {
            "max_shared_mem": shared,
            "multiprocessor_count": _PROCESSORS,
            "max_num_regs": 1 << 16,
            "warpSize": self._warp_size,
        }


@contextlib.contextmanager
def compiling_for(arch: str) -> Iterator[None]:
    from triton.runtime import driver

    # Asking for `driver.active` would look for a GPU.
    before = driver._active
    driver.set_active(_Driver(arch))
    try:
        yield
    finally:
        driver.set_active(before)


def run_in_simulator(launch: TritonLaunch, program: Program, seconds: float) -> None:
    """Runs every block, and writes the results to the launch's tensors. Raises SimulationEnded."""
    import torch
    from triton.runtime.errors import OutOfResources

    if launch.shared > (most := _SHARED_KIB[launch.device] << 10):
        raise OutOfResources(launch.shared, most, "shared memory")
    regions = [Region(copy.address, copy.before.cpu().numpy()) for copy in launch.storages.values()]
    margins = [Region(each.address - _MARGIN, np.zeros(each.data.size + 2 * _MARGIN, np.uint8)) for each in regions]
    regions += [Region(launch.scratch.start, np.zeros(len(launch.scratch), np.uint8))] if launch.scratch else []
    dispatch = Dispatch(
        program, launch.grid, launch.block, launch.arguments, margins + regions, launch.shared, launch.cluster
    )
    trace = run_grid(dispatch, Limits(seconds))
    if trace.ending.kind == "fault" and launch.makes_pointers:
        message = "it follows a pointer that is not one of its tensor arguments"
        raise SimulationEnded(launch, Ending("unsupported", message, trace.ending.line))
    if trace.ending.kind != "finished":
        raise SimulationEnded(launch, trace.ending)
    for copy in launch.storages.values():
        copy.live.copy_(torch.from_numpy(trace.read(copy.address, len(copy.live))))
