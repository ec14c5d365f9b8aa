"""Device code for a replay to load, from a program that was built or from a source file alone."""

from __future__ import annotations

import importlib.util
import re
import struct
import sysconfig
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gpudbg.errors import InputError, ToolError
from gpudbg.source.tree import SourceTree
from gpudbg.targets import nvcc
from gpudbg.targets.base import Build
from gpudbg.targets.building import cached_build
from gpudbg.targets.elf import ElfImage
from gpudbg.targets.symbols import demangled

FAT_BINARY = b"\x50\xed\x55\xba"
_INCLUDES_PYTORCH = re.compile(r'#\s*include\s*[<"](?:torch|ATen|c10)/')
_OF_ONE_FILE = re.compile("_GLOBAL__N_|_INTERNAL_")
_HEADER = struct.Struct("<4sHHQ")
"""Of a fat binary: those four bytes, a version, the size of the header, and the size of what follows."""


def images_in(program: Path) -> list[bytes]:
    """Gives each fat binary of an executable, or else the file itself, which is then a cubin or PTX."""
    data = program.read_bytes()
    section = ElfImage(data).section(".nv_fatbin") if data.startswith(b"\x7fELF") else b""
    images, start = [], 0
    while start + _HEADER.size <= len(section):
        magic, _, header, size = _HEADER.unpack_from(section, start)
        if magic == FAT_BINARY:
            images.append(section[start : start + header + size])
        start += max(header + size, 8) if magic == FAT_BINARY else 8
    return images or [data]


def compile_cubin(build: Build, architecture: str) -> Path:
    """Compiles the device code of a build's one .cu file, which needs no `main`. Its PTX is kept beside the result."""
    compiler, sources = nvcc.find_tool("nvcc"), [each for each in build.sources if each.suffix == ".cu"]
    if compiler is None:
        raise ToolError("nvcc is not installed, so the kernel cannot be rebuilt", hint=nvcc.INSTALL)
    if len(sources) != 1:
        raise InputError("a recorded kernel is rebuilt from one .cu file", hint="Name the one that instantiates it.")

    def command(units: list[Path], flags: list[str], output: Path) -> list[str]:
        own = [] if nvcc.names_architecture(flags) else [f"-arch=sm_{architecture}"]
        own += [] if "-G" in flags else ["-G" if build.debug else "-lineinfo"]
        keep = ["--keep", "--keep-dir", str(output.parent)]
        return [compiler, "-cubin", *own, *map(str, units), *flags, *keep, "-o", str(output)]

    headers = (each for each in build.sources if each.suffix in (".h", ".cuh", ".hpp"))
    return cached_build(replace(build, sources=(*sources, *headers)), compiler=[compiler], command=command)


def extension_flags(source: Path) -> list[str]:
    """Gives the flags that PyTorch builds an extension with, if the file includes PyTorch's headers."""
    tree = SourceTree([source], (), Path.cwd())
    if not any(_INCLUDES_PYTORCH.search(tree.files[file]) for file in tree.own_files):
        return []
    if not importlib.util.find_spec("torch"):
        raise ToolError(f"{source.name} needs PyTorch's headers", hint="Run gpudbg where PyTorch is installed.")
    from torch.utils import cpp_extension

    folders = (*cpp_extension.include_paths(), sysconfig.get_path("include"))
    system = (word for folder in folders for word in ("-isystem", folder))
    return [*system, *cpp_extension.COMMON_NVCC_FLAGS, "-std=c++20", "-DTORCH_EXTENSION_NAME=extension"]


def architecture_of(ptx: str, binary: bytes) -> str:
    """Finds what a recorded kernel was compiled for, such as `90a`. ptxas leaves its options in a cubin."""
    named = re.search(rb"-arch (?:sm_|compute_)(\d+[af]?)", binary) or re.search(rb"\.target\s+sm_(\w+)", ptx.encode())
    return named[1].decode() if named else nvcc.DEFAULT_ARCHITECTURE


def symbols_in(image: bytes, symbols: Sequence[str]) -> list[str]:
    """Finds symbols in rebuilt code. That of a `static` variable, or in an anonymous namespace, depends on its file."""
    if not any(map(_OF_ONE_FILE.search, symbols)):
        return list(symbols)
    found = sorted(filter(_OF_ONE_FILE.search, {name.decode() for name in re.findall(rb"_Z\w+", image)}))
    names = [re.sub(r"_INTERNAL_\w+::", "", name) for name in demangled([*symbols, *found])]
    # Statics of one name in one function demangle alike. A wrong match would get the other's contents.
    counts = Counter(theirs := names[len(symbols) :])
    by_name = {name: each for name, each in zip(theirs, found, strict=True) if counts[name] == 1}
    return [each if each in found else by_name.get(name, each) for each, name in zip(symbols, names, strict=False)]
