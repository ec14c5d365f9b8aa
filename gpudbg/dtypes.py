"""Element types: their spellings, and the way from raw device bytes to NumPy and back.

A 4-bit element takes a whole byte in NumPy, and half a byte on the device, low nibble first.
"""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from gpudbg.errors import InputError, suggest
from gpudbg.geometry import ceil_div, round_up

Array = NDArray[Any]
Mask = NDArray[np.bool_]
DType = np.dtype[Any]

POISON = 0xFF
"""All ones is a NaN in nearly every floating-point type, with a payload that no arithmetic gives."""

_SPELLINGS = {
    "bool": "",
    "int8": "i8 s8 char",
    "int16": "i16 s16 short",
    "int32": "i32 s32 int",
    "int64": "i64 s64 long",
    "uint8": "u8 byte uchar",
    "uint16": "u16 ushort",
    "uint32": "u32 uint unsigned",
    "uint64": "u64 ulong size_t",
    "float16": "f16 fp16 half",
    "float32": "f32 fp32 float single",
    "float64": "f64 fp64 double",
    "complex64": "c64 cfloat",
    "complex128": "c128 cdouble",
    "bfloat16": "bf16",
    "float8_e4m3fn": "e4m3 e4m3fn fp8_e4m3 f8e4m3",
    "float8_e4m3fnuz": "e4m3fnuz fp8_e4m3_fnuz",
    "float8_e5m2": "e5m2 fp8_e5m2 f8e5m2",
    "float8_e5m2fnuz": "e5m2fnuz fp8_e5m2_fnuz",
    "float8_e8m0fnu": "e8m0 fp8_e8m0",
    "float4_e2m1fn": "e2m1 fp4 fp4_e2m1",
    "int4": "i4 s4",
    "uint4": "u4",
}
NAMES = tuple(_SPELLINGS)
_BY_SPELLING = {spelling: name for name, more in _SPELLINGS.items() for spelling in (name, *more.split())}
_PIECE = 1 << 18
_PACKED = ("float4_e2m1fn", "int4", "uint4")


def parse(spelling: str, place: str | None = None) -> DType:
    """The dtype that `half`, `fp16`, `torch.float16` or `uint32_t` names."""
    bare = re.sub(r"^(?:\w+(?:\.|::))*(?:__)?(?:nv_|hip_)?", "", spelling.strip().lower())
    name = _BY_SPELLING.get(bare) or _BY_SPELLING.get(bare.removesuffix("_t"))
    if name is None:
        raise InputError(f"unknown dtype `{spelling}`", place=place, hint=suggest(bare, NAMES, "dtypes"))
    dtype: DType = np.dtype(getattr(ml_dtypes, name, name))
    return dtype


def struct(members: Sequence[tuple[str, DType, tuple[int, ...], int]]) -> DType:
    """Lays members out as C does. Each has a name, an element type, a shape and an alignment."""
    offsets, end = [], 0
    for _, element, shape, alignment in members:
        offsets.append(round_up(end, alignment))
        end = offsets[-1] + element.itemsize * math.prod(shape)
    names, formats = [each[0] for each in members], [(each[1], each[2]) for each in members]
    size = round_up(end, max(each[3] for each in members))
    return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": size})


def joined(members: Mapping[str, Array], rank: int) -> Array:
    """Makes a structured array of members that have their first `rank` axes in common."""
    (shape,) = {each.shape[:rank] for each in members.values()}
    whole = np.empty(shape, [(name, each.dtype, each.shape[rank:]) for name, each in members.items()])
    for name, each in members.items():
        whole[name] = each
    return whole


@cache
def is_known(dtype: DType) -> bool:
    """Says whether it is one of NAMES. NumPy works a dtype's name out each time, so these answers are kept."""
    return dtype.name in NAMES


@cache
def is_float(dtype: DType) -> bool:
    return "float" in dtype.name


@cache
def is_integer(dtype: DType) -> bool:
    return "int" in dtype.name or dtype.kind == "b"


@cache
def bit_width(dtype: DType) -> int:
    return 4 if dtype.name in _PACKED else 8 * dtype.itemsize


def byte_size(dtype: DType, shape: tuple[int, ...]) -> int:
    """How many bytes such an array takes on the device."""
    return ceil_div(math.prod(shape) * bit_width(dtype), 8)


def decode(raw: bytes | Array, dtype: DType) -> Array:
    """Device bytes as elements. The last axis of a uint8 array holds the bytes."""
    octets = np.frombuffer(raw, np.uint8) if isinstance(raw, bytes) else np.ascontiguousarray(raw)
    if dtype.name in _PACKED:
        octets = np.stack([octets & 0xF, octets >> 4], axis=-1).reshape(*octets.shape[:-1], -1)
    return octets.view(dtype)


def encode(values: Array) -> bytes:
    """Elements as device bytes, in row-major order."""
    if values.dtype.name not in _PACKED:
        return values.tobytes()
    nibbles = np.pad(bits(values).ravel() & 0xF, (0, values.size % 2))
    return bytes((nibbles[0::2] | nibbles[1::2] << 4).astype(np.uint8))


def octets(values: Array) -> Array:
    """Elements as a flat array of device bytes, which is a view where it can be."""
    if values.dtype.name in _PACKED:
        return np.frombuffer(encode(values), np.uint8)
    return np.ascontiguousarray(values).reshape(-1).view(np.uint8)


def bits(values: Array) -> Array:
    """A view of each element's bits, for comparisons that must tell one NaN or zero from another."""
    size = values.dtype.itemsize
    return values.view(f"u{size}" if size <= 8 else f"V{size}")


def same_bits(one: Array, other: Array) -> bool:
    """Whether two arrays have the same bits. It compares a piece at a time, and stops at the first difference."""
    if one is other:
        return True
    if (one.shape, one.itemsize) != (other.shape, other.itemsize):
        return False
    first, second = bits(one).reshape(-1), bits(other).reshape(-1)
    return all(np.array_equal(first[at : at + _PIECE], second[at : at + _PIECE]) for at in range(0, one.size, _PIECE))


def widen(values: Array) -> Array:
    """The same numbers in a dtype that NumPy computes with safely: float64, complex128 or a 64-bit integer."""
    if values.dtype.kind == "c":
        return values.astype(np.complex128, copy=False)
    if is_float(values.dtype):
        with np.errstate(invalid="ignore"):
            return values.astype(np.float64, copy=False)
    return values if values.dtype == np.uint64 else values.astype(np.int64, copy=False)


def as_doubles(values: Array) -> Array:
    """The values as float64, integers too. Complex ones become complex128, and so keep their imaginary parts."""
    return values.astype(np.complex128 if values.dtype.kind == "c" else np.float64)
