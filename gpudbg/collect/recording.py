"""Records a launch at the kernel's entry, so that the simulator can run its blocks later, on any machine."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from gpudbg import dtypes
from gpudbg.capture.model import MemoryRange, Reading, Recording, TensorAddress
from gpudbg.collect.tensors import DeviceTensor
from gpudbg.targets.base import DeviceCode, KernelLaunch, KnownMemory, LaunchTarget


def record(
    target: LaunchTarget,
    launch: KernelLaunch,
    code: DeviceCode,
    tensors: Sequence[DeviceTensor],
    readings: Mapping[str, Reading],
    sources: Mapping[str, str],
) -> Recording:
    """Reads all that the launch depends on, except the tensors that `readings` hold. Raises ToolError."""
    read = [each for each in tensors if readings[each.tensor.name].valid is None]
    addresses = {each.tensor.name: TensorAddress(each.address, each.strides) for each in read}
    return recording_of(target.record(launch, code, dense_tensors(tensors, readings)), addresses, sources)


def recording_of(whole: KernelLaunch, tensors: dict[str, TensorAddress], sources: Mapping[str, str]) -> Recording:
    from gpudbg.sim.front_ends import source_files  # Only a run that is traced needs the simulator.

    assert whole.code and whole.symbol and whole.raw_arguments is not None
    files = [file for file in map(os.path.normpath, source_files(whole.code)) if file in sources]
    return Recording(
        whole.code,
        whole.symbol,
        [np.frombuffer(argument, np.uint8) for argument in whole.raw_arguments],
        tensors,
        [MemoryRange(each.address, each.contents, each.variable) for each in whole.memory if each.contents is not None],
        whole.dynamic_shared or 0,
        whole.cluster,
        {file: sources[file] for file in users_files(files)},
        parameters=[name for name, _ in whole.parameters] if any(name for name, _ in whole.parameters) else [],
    )


def users_files(files: Sequence[str]) -> list[str]:
    """Leaves out the plumbing of CUTLASS, CuTe and CK Tile, so that their lines are told at the call."""
    return [file for file in files if not _is_cutlass_plumbing(Path(file)) and not _is_ck_plumbing(file)] or list(files)


def _is_ck_plumbing(file: str) -> bool:
    """Its loops, containers, buffer views and launcher. The pipelines under `ops` are what a user of CK Tile edits."""
    return "/ck_tile/core/" in file or "/ck_tile/host/" in file


def _is_cutlass_plumbing(file: Path) -> bool:
    """All of CuTe, and all of CUTLASS but its kernels and the main loops and epilogues that they are made of."""
    if file.parent.name in ("kernel", "collective", "threadblock"):
        return False
    folders = (folder for folder in file.parents if folder.name in ("cutlass", "cute"))
    return any((folder.parent / "cutlass" / "cutlass.h").is_file() for folder in folders)


def dense_tensors(tensors: Sequence[DeviceTensor], readings: Mapping[str, Reading]) -> KnownMemory:
    """Gives the memory that the readings hold. The gaps of a strided tensor are in none, so it is left out."""
    dense = ((each.address, readings[each.tensor.name]) for each in tensors if each.strides is None)
    return [(address, dtypes.octets(reading.values)) for address, reading in dense if reading.valid is None]
