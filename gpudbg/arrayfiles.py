"""Arrays from .npy, .npz and raw binary files. Nothing is unpickled, and nothing is guessed."""

from __future__ import annotations

import ast
import math
import re
import zipfile
import zlib
from pathlib import Path
from typing import IO

import numpy as np

from gpudbg import dtypes
from gpudbg.dtypes import Array, DType
from gpudbg.errors import InputError, suggest

Shape = tuple[int, ...]

_NPY, _ZIP = b"\x93NUMPY", b"PK"
_LONGEST_HEADER = 1 << 16
_READ_SIZE = 1 << 24
_OTHER_FORMATS = (".pt", ".pth", ".pkl", ".pickle", ".safetensors", ".h5", ".csv", ".txt", ".json", ".gpudbg", ".gz")


def load_array(path: Path, dtype: DType | None = None, shape: Shape | None = None, member: str | None = None) -> Array:
    """The one array in a file, or the named member of a .npz."""
    arrays = load_arrays(path, dtype, shape, member)
    if len(arrays) > 1:
        raise InputError(f"it holds {len(arrays)} arrays", place=str(path), hint=f"Name one of {', '.join(arrays)}.")
    return next(iter(arrays.values()))


def load_arrays(
    path: Path, dtype: DType | None = None, shape: Shape | None = None, member: str | None = None
) -> dict[str, Array]:
    """A .npz file's members by name, or another file's array under its stem.

    `dtype` is for files that do not state theirs: raw bytes, and the void or integer .npy that stands for bfloat16.
    """
    place = str(path)
    try:
        with path.open("rb") as file:
            start = file.peek(len(_NPY))[: len(_NPY)]
            if not start:
                raise InputError("the file is empty", place=place, hint="Check what wrote it.")
            if path.suffix == ".npz" or (
                start.startswith(_ZIP) and dtype is None and path.suffix not in _OTHER_FORMATS
            ):
                arrays = _members(file, place, dtype, member)
            elif member is not None:
                raise InputError(f"it is not a .npz file, so it has no member `{member}`", place=place)
            elif start == _NPY or path.suffix == ".npy":
                arrays = {path.stem: _npy(file, place, dtype)}
            else:
                arrays = {path.stem: _raw(file, path, dtype, shape)}
    except OSError as error:
        near = [] if path.exists() or not path.parent.is_dir() else [other.name for other in path.parent.glob("*.np?")]
        hint = suggest(path.name, near, "array files there") if near else None
        raise InputError(f"cannot read it: {error.strerror or error}", place=place, hint=hint) from error
    return {name: _reshaped(values, shape, place) for name, values in arrays.items()}


def parse_shape(text: str) -> Shape:
    """`64,128`, `64x128` or `(64, 128)`."""
    sizes = re.split(r"\s*[,x×]\s*|\s+", text.strip("()[], "))
    if not all(re.fullmatch(r"[0-9]{1,18}", size) and int(size) for size in sizes) or len(sizes) > 32:
        raise InputError(f"`{text}` is not a shape", hint="Give sizes of 1 or more, such as 64,128.")
    return tuple(map(int, sizes))


def _reshaped(values: Array, shape: Shape | None, place: str) -> Array:
    if shape is not None and values.size != math.prod(shape):
        raise InputError(
            f"it has shape {values.shape}, which cannot be made {shape}", place=place, hint="Check --shape."
        )
    return values if shape is None else values.reshape(shape)


def _raw(file: IO[bytes], path: Path, dtype: DType | None, shape: Shape | None) -> Array:
    place = str(path)
    if path.suffix in _OTHER_FORMATS:
        raise InputError(f"gpudbg does not read {path.suffix} files", place=place, hint="Save it with numpy.save.")
    if dtype is None:
        hint = "If it is raw binary, give --dtype and --shape."
        raise InputError("it is not a .npy or .npz file, so its dtype is not known", place=place, hint=hint)
    raw = file.read()
    if shape is not None and len(raw) != (needed := dtypes.byte_size(dtype, shape)):
        message = f"it has {len(raw):,} bytes, and {shape} of {dtype.name} takes {needed:,}"
        raise InputError(message, place=place, hint="Check --dtype and --shape, and that the file is whole.")
    if len(raw) % dtype.itemsize:
        message = f"its {len(raw):,} bytes are not a whole number of {dtype.name} values"
        raise InputError(message, place=place, hint="Check --dtype, and that the file is whole.")
    return dtypes.decode(raw, dtype)[: None if shape is None else math.prod(shape)]


def _members(file: IO[bytes], place: str, dtype: DType | None, member: str | None) -> dict[str, Array]:
    try:
        with zipfile.ZipFile(file) as archive:
            names = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
            if not names:
                raise InputError("it holds no arrays", place=place, hint="Save them with numpy.savez.")
            if member is not None and member not in names:
                raise InputError(f"it has no member `{member}`", place=place, hint=suggest(member, names, "members"))
            arrays = {}
            for name in names if member is None else [member]:
                with archive.open(f"{name}.npy") as inner:
                    arrays[name] = _npy(inner, f"{place}:{name}", dtype)
            return arrays
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, UnicodeDecodeError) as error:
        message = f"it is truncated, damaged or not a .npz file ({error})"
        raise InputError(message, place=place, hint="Write it again.") from error


def _npy(file: IO[bytes], place: str, dtype: DType | None) -> Array:
    description, fortran, shape = _header(file, place)
    stored = _element_type(description, dtype, place)
    needed = math.prod(shape) * stored.itemsize
    # A piece at a time, so that a damaged header cannot ask for all the memory there is.
    raw = bytearray()
    while len(raw) < needed and (piece := file.read(min(_READ_SIZE, needed - len(raw)))):
        raw += piece
    if len(raw) < needed:
        message = f"it is truncated: {shape} of {stored.name} takes {needed:,} bytes, and {len(raw):,} are there"
        raise InputError(message, place=place, hint="Write it again.")
    if file.read(1):
        message = f"more follows its array of shape {shape}"
        raise InputError(message, place=place, hint="Save one array a file, or use numpy.savez.")
    values = np.frombuffer(raw, stored).reshape(shape, order="F" if fortran else "C")
    return values if stored.isnative else values.astype(stored.newbyteorder())


def _header(file: IO[bytes], place: str) -> tuple[object, bool, Shape]:
    """NumPy's own reader rejects the `<f1` that it writes for float8_e5m2."""
    start = file.read(len(_NPY) + 2)
    if not _NPY.startswith(start[: len(_NPY)]):
        hint = "If it is raw binary, name it .bin and give --dtype and --shape."
        raise InputError("it is not a .npy file: it does not begin as one", place=place, hint=hint)
    length = int.from_bytes(file.read(2 if start[-2:-1] == b"\x01" else 4), "little")
    try:
        text = file.read(min(length, _LONGEST_HEADER))
        header = ast.literal_eval(text.decode("latin-1"))
        description, fortran, shape = header["descr"], header["fortran_order"], tuple(header["shape"])
        if len(text) == length and len(shape) <= 32 and all(type(size) is int and 0 <= size < 2**48 for size in shape):
            return description, bool(fortran), shape
    except (ValueError, SyntaxError, TypeError, KeyError, RecursionError, MemoryError):
        pass
    raise InputError("its .npy header is truncated or damaged", place=place, hint="Write it again.")


def _element_type(description: object, asked: DType | None, place: str) -> DType:
    known = re.fullmatch(
        r"[<>|=]?(b1|[iu][1248]|f[1248]|c8|c16|V[12])", description if isinstance(description, str) else ""
    )
    if known is None:
        what = (
            "pickled Python objects, which gpudbg never loads"
            if description == "|O"
            else f"elements of type {description}"
        )
        raise InputError(f"it holds {what}", place=place, hint="Save a plain array of numbers, of 64 bits or fewer.")
    code, size = known[1], int(known[1][1:])
    numpy_lacks_it = asked is not None and asked.type.__module__ != "numpy" and asked.itemsize == size
    if asked is not None and numpy_lacks_it and (code[0] in "Vui" or code == "f1") and known[0][0] != ">":
        return asked
    if code[0] == "V" or code == "f1":
        likely = "bfloat16" if size == 2 else "float8_e5m2" if code == "f1" else "float8_e4m3fn"
        message = f"it holds {size}-byte values of no stated type: NumPy saves {likely} that way"
        raise InputError(message, place=place, hint=f"Give --dtype {likely}, or whichever {size}-byte type it is.")
    return np.dtype(known[0])
