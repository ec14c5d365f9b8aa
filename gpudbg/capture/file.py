"""The capture file: a zip of a JSON manifest and `.npy` members.

manifest.json    `format`, `written_by`, the array members' CRC-32 `checksums`, the table of `arrays`, and the `capture`
manifest.sha256  the manifest's SHA-256
arrays/N.npy     raw bytes, as a flat uint8 array

Each row of `arrays` is [member, byte offset, dtype, shape]. The data is little-endian and row-major, with a byte for
each 4-bit element. `capture` follows the classes in `model`, with a row's number in place of each array, and "nan",
"inf" and "-inf" for those numbers. A recording is a capture of one run whose `recording` has the part `whole`.

A capture may come from a stranger. Opening one runs nothing, and every size is checked before it is trusted.
"""

from __future__ import annotations

import hashlib
import os
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from gpudbg import files
from gpudbg.capture import arrays, consistency
from gpudbg.capture.arrays import MIB, ArrayLocation
from gpudbg.capture.json_values import to_builtins
from gpudbg.capture.model import Capture
from gpudbg.dtypes import Array
from gpudbg.errors import InputError, ToolError
from gpudbg.version import VERSION

FORMAT = 1
MAX_FILE_BYTES = 16 << 30
MAX_MANIFEST_BYTES = 128 * MIB
MAX_INFLATED_BYTES = 32 * MIB
"""Of all compressed array members together. The rest are stored as they are, which is also the fast way."""
MAX_MEMBERS = 20_000

_MANIFEST = "manifest.json"
_DIGEST = "manifest.sha256"
_MOST_TO_COMPRESS = 8 * MIB
"""Enough for a small capture. Random floats take a twentieth of a second a megabyte, and hardly shrink."""
_UPGRADES: dict[int, Callable[[bytes], bytes]] = {}
"""For each older format, the function that turns its manifest into the next format's."""
_MemberReader = Callable[[zipfile.ZipFile, zipfile.ZipInfo], Array]


class _Version(msgspec.Struct):
    format: int


class _Manifest(msgspec.Struct):
    checksums: list[int]
    arrays: list[ArrayLocation]
    capture: msgspec.Raw


def is_capture(path: Path) -> bool:
    """Whether the file is meant as a capture. A damaged one counts, so that it is not called a bad recipe."""
    if path.suffix == ".gpudbg":
        return True
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return file.read(4) == b"PK\x03\x04"
    except OSError:
        return False


def save_capture(capture: Capture, path: str | os.PathLike[str]) -> None:
    packer = arrays.Packer()
    contents = to_builtins(capture, packer.number)
    with files.replacing(Path(path)) as file, zipfile.ZipFile(file, "w") as archive:
        checksums, room = [], _MOST_TO_COMPRESS
        for number, data in enumerate(packer.members):
            compress = len(data) <= room
            room -= len(data) * compress
            checksums.append(arrays.write_member(archive, _info(arrays.member_name(number), compress), data))
        head = {"format": FORMAT, "written_by": f"gpudbg {VERSION}", "checksums": checksums}
        manifest = msgspec.json.encode({**head, "arrays": packer.entries, "capture": contents})
        if len(manifest) > MAX_MANIFEST_BYTES or sum(map(len, packer.members)) > MAX_FILE_BYTES - (1 << 30):
            raise ToolError(
                f"the capture is too large for a file, so {path} was not written",
                hint="Capture less: one block (--block), one iteration (--iteration), or smaller sizes (--set).",
            )
        archive.writestr(_info(_MANIFEST, compress=True), manifest)
        archive.writestr(_info(_DIGEST, compress=False), hashlib.sha256(manifest).hexdigest())


def _info(name: str, compress: bool) -> zipfile.ZipInfo:
    """A zip entry with no date, so that equal captures give equal files."""
    info = zipfile.ZipInfo(name)
    info.compress_type = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
    info.external_attr = 0o644 << 16
    return info


def open_capture(path: str | os.PathLike[str]) -> Capture:
    """Reads a capture, whose arrays are then read-only. Raises InputError unless it is whole and consistent.

    >>> open_capture("run.gpudbg").array("exit", "C").shape
    (128, 128)
    """
    return _open(Path(path), arrays.read_member)


def open_unverified(path: Path) -> Capture:
    """Opens a capture quickly at any size. Large arrays are only mapped, so damage to them goes unnoticed."""
    return _open(path, arrays.map_member)


def _open(path: Path, read_member: _MemberReader) -> Capture:
    if not path.is_file():
        problem = f"{path} is not a file" if path.exists() else f"there is no file {path}"
        raise InputError(problem, hint="`gpudbg check RECIPE --capture FILE` writes a capture.")
    try:
        with path.open("rb") as file, zipfile.ZipFile(file) as archive:
            _check_sizes(archive, os.fstat(file.fileno()).st_size)
            return _read(archive, path, read_member)
    except PermissionError as error:
        raise InputError(f"cannot read {path}: {error.strerror}", hint="Check the file's permissions.") from error
    # zipfile raises RuntimeError for encryption, and NotImplementedError and OSError for headers that make no sense.
    except (ValueError, RuntimeError, OSError, EOFError, zipfile.BadZipFile, zlib.error, msgspec.MsgspecError) as error:
        reason = "it is cut short, or not a capture" if "not a zip file" in str(error) else str(error)
        raise InputError(
            f"cannot open {path} as a capture: {reason[:300] or 'it is cut short'}",
            hint="Copy it again, or make it again with `gpudbg check RECIPE --capture FILE`.",
        ) from error


def _check_sizes(archive: zipfile.ZipFile, file_size: int) -> None:
    members = archive.infolist()
    if not {_MANIFEST, _DIGEST} & set(archive.namelist()):
        raise ValueError(f"it is a zip file with no {_MANIFEST}")
    if any(info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for info in members):
        raise ValueError("it uses a compression that gpudbg does not write")
    stored = sum(info.file_size for info in members if info.compress_type == zipfile.ZIP_STORED)
    if stored > file_size:
        raise ValueError("its members claim more bytes than it has")
    manifest = _member(archive, _MANIFEST)
    deflated = [info for info in members if info.compress_type == zipfile.ZIP_DEFLATED and info is not manifest]
    for what, amount, limit in (
        ("bytes", file_size, MAX_FILE_BYTES),
        ("members", len(members), MAX_MEMBERS),
        ("bytes of manifest", manifest.file_size, MAX_MANIFEST_BYTES),
        ("bytes in compressed arrays", sum(info.file_size for info in deflated), MAX_INFLATED_BYTES),
    ):
        if amount > limit:
            raise ValueError(f"it has {amount:,} {what}, and the limit is {limit:,}")


def _member(archive: zipfile.ZipFile, name: str) -> zipfile.ZipInfo:
    try:
        return archive.getinfo(name)
    except KeyError:
        raise ValueError(f"it lacks {name}") from None


def _text(archive: zipfile.ZipFile, name: str) -> bytes:
    info = _member(archive, name)
    with archive.open(info) as member:
        # With no size, zipfile would inflate all that there is before it looked at the size that was claimed.
        return member.read(info.file_size + 1)


def _read(archive: zipfile.ZipFile, path: Path, read_member: _MemberReader) -> Capture:
    text = _text(archive, _MANIFEST)
    version = msgspec.json.decode(text, type=_Version).format
    if version > FORMAT:
        raise InputError(
            f"{path} is a capture of format {version}, and gpudbg {VERSION} reads formats up to {FORMAT}",
            hint="Upgrade gpudbg.",
        )
    if version != FORMAT and version not in _UPGRADES:
        raise ValueError(f"there is no format {version}")
    if _text(archive, _DIGEST).strip() != hashlib.sha256(text).hexdigest().encode():
        raise ValueError("its manifest was changed after it was written")
    for older in range(version, FORMAT):
        text = _UPGRADES[older](text)
    manifest = msgspec.json.decode(text, type=_Manifest)
    if len(manifest.checksums) > MAX_MEMBERS:
        raise ValueError("its manifest lists more members than it has")
    members = []
    for number, checksum in enumerate(manifest.checksums):
        info = _member(archive, arrays.member_name(number))
        if checksum != info.CRC:
            raise ValueError(f"{info.filename} was changed after it was written")
        members.append(read_member(archive, info))
    capture = _decode(manifest.capture, arrays.unpack(manifest.arrays, members))
    consistency.check(capture)
    return capture


def _decode(text: msgspec.Raw, table: list[Array]) -> Capture:
    def array(_: type, number: Any) -> Array:
        if type(number) is not int or not 0 <= number < len(table):
            raise ValueError("no such array")
        return table[number]

    # Not strict, so that "nan" and "inf" are read as numbers where a number is due.
    return msgspec.json.decode(text, type=Capture, dec_hook=array, strict=False)
