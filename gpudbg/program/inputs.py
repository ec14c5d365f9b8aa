"""What `inputs` puts in a floating-point tensor at launch. Every value is exact in the tensor's dtype."""

from __future__ import annotations

import re
import zlib

import ml_dtypes
import numpy as np

from gpudbg.dtypes import Array, DType
from gpudbg.recipe.schema import Inputs, Tensor


def is_input(tensor: Tensor) -> bool:
    """Says whether the kernel reads the tensor: it has no `expect`, or one that uses its own old values."""
    return tensor.at_launch is None and (
        tensor.expect is None or tensor.whole_name in re.findall(r"\w+", tensor.expect)
    )


def filled(kind: Inputs, name: str, like: Array) -> Array:
    """Makes an array with the shape and dtype of `like`. The same arguments always give the same values."""
    if kind == "ones":
        return np.ones(like.shape, like.dtype)
    if kind == "identity":
        return _identity(like)
    if kind == "index":
        # The count is odd, so rows of a power-of-two length do not repeat when it wraps.
        count = min(2 ** (ml_dtypes.finfo(like.dtype).nmant + 1) + 1, like.size + 1)
        return np.resize(_exact(np.arange(count), like.dtype), like.shape)
    # Eight bits survive a kernel's conversion to bfloat16 or tf32. A zero would hide a dropped term.
    steps = np.arange(1, 129) / 128
    choices = _exact(np.concatenate([-steps, steps]), like.dtype)
    generator = np.random.default_rng(zlib.crc32(name.encode()))

    def drawn() -> Array:
        return np.asarray(choices[generator.integers(len(choices), size=like.shape, dtype=np.uint8)])

    return np.asarray(drawn() + 1j * drawn(), like.dtype) if like.dtype.kind == "c" else drawn()


def _identity(like: Array) -> Array:
    """Makes an identity matrix in the last two axes. A vector counts as one row."""
    rows, columns = (1, 1, *like.shape)[-2:]
    # All bits clear is zero, or the smallest value of a scale type that has no zero.
    values = np.zeros(like.shape, like.dtype)
    if like.size:
        diagonal = np.arange(min(rows, columns))
        values.reshape(-1, rows, columns)[:, diagonal, diagonal] = 1
    return values


def _exact(numbers: Array, dtype: DType) -> Array:
    """Keeps those of the numbers that the dtype holds exactly."""
    converted = numbers.astype(np.float64).astype(dtype)
    kept: Array = converted[converted.astype(np.complex128 if dtype.kind == "c" else np.float64) == numbers]
    return kept
