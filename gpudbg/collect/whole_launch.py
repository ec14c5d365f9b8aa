"""Puts a launch that the agent has read into a capture, and takes it out again."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from gpudbg import dtypes
from gpudbg.capture.file import open_capture
from gpudbg.capture.model import (
    Capture,
    Launch,
    MemoryRange,
    Place,
    Reading,
    Recording,
    Replayable,
    Run,
    TensorAddress,
)
from gpudbg.dtypes import Array, DType
from gpudbg.errors import InputError, ToolError
from gpudbg.sim.ptx_files import files_by_number
from gpudbg.targets.agent.code import typed_arguments
from gpudbg.targets.agent.reading import argument_pointers
from gpudbg.targets.base import DeviceAllocation, GlobalMemory, KernelLaunch
from gpudbg.targets.gdb_program import is_users_file
from gpudbg.targets.symbols import plain_name

_SOURCE_SUFFIXES = (".cu", ".cuh", ".h", ".hpp", ".inl", ".cpp", ".cc", ".py")


def capture_of(
    launch: KernelLaunch, afterwards: GlobalMemory, caller: Place | None = None, types: Mapping[int, DType] = {}
) -> Capture:
    """Makes a recording from a launch as it began, and from its memory now that it has ended.

    Each pointer of a known type becomes a flat tensor, up to the next pointer. `types` gives more of them, by address.
    """
    assert launch.symbol and launch.raw_arguments is not None and launch.number is not None
    arguments = typed_arguments(launch.raw_arguments, launch.parameters)
    scalars = {each.name: each.value for each in arguments if each.name and not each.pointer and each.value is not None}
    run = Run("output", "none", True, device=launch.device)
    run.launch = Launch(launch.kernel, launch.number, launch.grid, launch.block, launch.wave_size, scalars)
    left_out = [(each.address, each.size) for each in launch.memory if each.contents is None]
    whole = Replayable(np.frombuffer(launch.binary, np.uint8), list(launch.parameters), [], left_out)
    whole.cooperative, whole.rank, whole.caller = launch.cooperative, launch.rank, caller
    raw = [np.frombuffer(each, np.uint8) for each in launch.raw_arguments]
    recording = run.recording = Recording(launch.code or "", launch.symbol, raw, {}, [], launch.dynamic_shared or 0)
    recording.cluster, recording.sources, recording.whole = launch.cluster, _sources_of(recording.ptx), whole
    tensors = _typed_pointers(launch, types)
    for address, before, variable in _cut_at(launch.memory, argument_pointers(launch.raw_arguments)):
        after = np.empty_like(before)
        if missing := afterwards.read_into(address, after):
            raise ToolError(f"the memory cannot be read after the launch: {missing.reason}")
        if address in tensors and not variable and (cells := before.size // tensors[address][1].itemsize):
            name, dtype = tensors[address]
            size = cells * dtype.itemsize
            recording.tensors[name] = TensorAddress(address)
            run.at_launch[name] = Reading(before[:size].view(dtype), "global")
            is_same = np.array_equal(before[:size], after[:size])
            run.at_exit[name] = Reading(run.at_launch[name].values if is_same else after[:size].view(dtype), "global")
            address, before, after = address + size, before[size:], after[size:]
        if before.size:
            recording.memory.append(MemoryRange(address, before, variable))
        if (changed := before != after).any():
            start, stop = int(changed.argmax()), changed.size - int(changed[::-1].argmax())
            whole.after.append(MemoryRange(address + start, after[start:stop]))
    return Capture(plain_name(launch.kernel), "cuda", True, sources=dict(recording.sources), runs=[run])


def is_recording(capture: Capture) -> bool:
    return any(run.launch and run.recording and run.recording.whole for run in capture.runs[:1])


def open_recording(path: Path) -> Capture:
    capture = open_capture(path)
    if not is_recording(capture):
        hint = "Make one with `gpudbg record` or `gpudbg scan --save`."
        raise InputError(f"{path} is the capture of a check, which does not hold its launch whole", hint=hint)
    return capture


def launch_in(capture: Capture) -> tuple[KernelLaunch, list[DeviceAllocation]]:
    """Gives a recording's launch as it began, and what to lay over its memory to have that as it ended."""
    run = capture.runs[0]
    recording, launch = run.recording, run.launch
    assert recording and recording.whole and launch
    whole = recording.whole

    def held(ranges: Sequence[MemoryRange], readings: Mapping[str, Reading]) -> list[DeviceAllocation]:
        tensors = ((at.address, dtypes.octets(readings[name].values)) for name, at in recording.tensors.items())
        found = [DeviceAllocation(each.address, each.contents.size, each.contents, each.variable) for each in ranges]
        return found + [DeviceAllocation(address, octets.size, octets) for address, octets in tensors]

    entry = KernelLaunch(
        launch.kernel,
        launch.grid,
        launch.block,
        launch.wave_size,
        run.device,
        rank=whole.rank,
        symbol=recording.entry,
        code=recording.ptx,
        dynamic_shared=recording.dynamic_shared,
        cluster=recording.cluster,
        raw_arguments=tuple(each.tobytes() for each in recording.arguments),
        memory=(*held(recording.memory, run.at_launch), *(DeviceAllocation(*each) for each in whole.left_out)),
        number=launch.number,
        cooperative=whole.cooperative,
        binary=whole.binary.tobytes(),
        parameters=tuple(whole.parameters),
    )
    return entry, held(whole.after, run.at_exit)


def _typed_pointers(launch: KernelLaunch, types: Mapping[int, DType]) -> dict[int, tuple[str, DType]]:
    """Names each pointer of a known type by its argument, and by its offset if that is a struct."""
    found: dict[int, tuple[str, DType]] = {}
    raw = launch.raw_arguments or ()
    for position, (argument, data) in enumerate(zip(typed_arguments(raw, launch.parameters), raw, strict=False)):
        for pointer in argument_pointers([data]):
            name = argument.name or f"arg{position}"
            name += "" if argument.pointer else f"_{data.index(pointer.to_bytes(8, 'little'))}"
            dtype = types.get(pointer, argument.dtype if argument.pointer else None)
            if dtype is not None and dtypes.bit_width(dtype) >= 8 and pointer % dtype.itemsize == 0:
                found.setdefault(pointer, (name, dtype))
    return found


def _cut_at(memory: Sequence[DeviceAllocation], pointers: Sequence[int]) -> Iterator[tuple[int, Array, str | None]]:
    """Yields the memory that was read, in pieces that begin at the pointers. A variable stays whole."""
    for each in memory:
        inside = () if each.variable else (pointer for pointer in pointers if pointer in each.addresses)
        starts = sorted({each.address, *inside})
        for start, stop in zip(starts, [*starts[1:], each.addresses.stop], strict=True):
            if each.contents is not None:
                yield start, each.contents[start - each.address : stop - each.address], each.variable


def _sources_of(ptx: str) -> dict[str, str]:
    """Reads the user's files that the PTX names, so that a trace can give their lines on another machine."""
    sources = {}
    for file in map(os.path.normpath, files_by_number(ptx).values()):
        if is_users_file(file) and file.endswith(_SOURCE_SUFFIXES) and "-packages/" not in file:
            with contextlib.suppress(OSError):
                sources[file] = Path(file).read_text(errors="replace")
    return sources
