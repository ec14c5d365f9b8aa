"""Reads a kernel's tensors at its entry, where a plan may overwrite them, and at its exit."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from gpudbg import dtypes
from gpudbg.capture.model import Reading
from gpudbg.collect.plan import Plan
from gpudbg.collect.tensors import DeviceTensor
from gpudbg.dtypes import Array
from gpudbg.program import inputs
from gpudbg.recipe.schema import Tensor
from gpudbg.targets.base import LaunchTarget, Missing, read_bytes


def read_at_launch(
    target: LaunchTarget, tensors: Sequence[DeviceTensor], plan: Plan
) -> tuple[dict[str, Reading], dict[str, str]]:
    """Gives the tensors the values that the plan asks for, and returns their readings and hashes."""
    # Hashing goes on while the debugger reads the next tensor.
    with ThreadPoolExecutor(1) as hashing:
        readings, digests, changes = {}, {}, []
        for each in tensors:
            name = each.tensor.name
            reading = readings[name] = each.read(target)
            values = _wanted(plan, each.tensor, reading)
            if values is not None and not _share(reading, values):
                changes.append((each, values))
            else:
                digests[name] = hashing.submit(_digest, reading.values)
        for each, values in changes:
            each.write(target, values)
        written = {each.tensor.name: values for each, values in changes}
        for each in tensors:
            name = each.tensor.name
            if name in written or any(each.overlaps(other) for other, _ in changes):
                reading = each.read(target)
                _share(reading, written.get(name, readings[name].values))
                readings[name], digests[name] = reading, hashing.submit(_digest, reading.values)
    return readings, {f"tensor:{name}": digests[name].result() for name in readings}


def _wanted(plan: Plan, tensor: Tensor, found: Reading) -> Array | None:
    if found.valid is not None:
        return None
    given = plan.overwrite.get(tensor.name)
    if given is not None:
        return given if (given.shape, given.dtype) == (found.values.shape, found.values.dtype) else None
    if plan.inputs and inputs.is_input(tensor) and not dtypes.is_integer(found.values.dtype):
        return inputs.filled(plan.inputs, tensor.name, found.values)
    return None


def read_at_exit(
    target: LaunchTarget, tensors: Sequence[DeviceTensor], at_launch: Mapping[str, Reading]
) -> dict[str, Reading]:
    readings = {}
    for each in tensors:
        before, after = at_launch[each.tensor.name], each.read(target)
        # Only now is it clear that the kernel itself keeps within the allocation.
        if after.valid is not None and not isinstance(read_bytes(target, each.address, 1), Missing):
            raise each.too_large()
        _share(after, before.values)
        readings[each.tensor.name] = after
    return readings


def _digest(values: Array) -> str:
    return hashlib.sha256(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data).hexdigest()


def _share(reading: Reading, known: Array) -> bool:
    """Gives the reading the array `known` if it holds the same, so that one copy serves all runs, and says if so."""
    is_same = dtypes.same_bits(reading.values, known)
    if is_same:
        reading.values = known
    return is_same
