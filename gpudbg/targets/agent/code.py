"""What a kernel's loaded code tells: its cubin, its PTX, its variables and its parameters."""

from __future__ import annotations

import contextlib
import re
import subprocess
import tempfile
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from gpudbg import dtypes
from gpudbg.errors import ToolError
from gpudbg.files import cache_folder
from gpudbg.mi import children
from gpudbg.sim.ptx_files import files_by_number
from gpudbg.targets import nvcc
from gpudbg.targets.agent.events import LoadedKernel
from gpudbg.targets.agent.images import FAT_BINARY
from gpudbg.targets.agent.link import AgentLink, DriverError, Result
from gpudbg.targets.base import Argument
from gpudbg.targets.cuda.cubin import Cubin
from gpudbg.targets.cuda.frameworks import Declared, declared_parameters, triton_ptx
from gpudbg.targets.datatypes import scalar_dtype
from gpudbg.targets.recording import find_entry
from gpudbg.targets.symbols import parameter_types

_ELF = b"\x7fELF"
_MAJOR, _MINOR = 75, 76
"""The driver's numbers for the two parts of a device's compute capability."""
_COMPILERS_OWN = ("$", "_$", ".", "__unnamed", "_ZTV")
"""Strings and tables of functions, which a module must keep as it is loaded."""


def device_of(link: AgentLink) -> tuple[str, str]:
    """Gives the name and the architecture, such as `90`, of the process's current GPU."""
    (device,) = link.call("cuCtxGetDevice", Result(4))
    (name,) = link.call("cuDeviceGetName", Result(256), 256, device)
    digits = (link.call("cuDeviceGetAttribute", Result(4), part, device)[0] for part in (_MAJOR, _MINOR))
    return name.to_bytes(256, "little").partition(b"\0")[0].decode(errors="replace"), "".join(map(str, digits))


def find_variable(link: AgentLink, module: int, symbol: str) -> range | None:
    try:
        address, size = link.call("cuModuleGetGlobal_v2", Result(), Result(), module, symbol.encode() + b"\0")
    except DriverError:
        return None
    return range(address, address + size)


def typed_arguments(raw: Sequence[bytes], parameters: Declared) -> list[Argument]:
    """Reads each argument as its parameter's type. Eight bytes of no known type are taken for a pointer."""
    arguments = []
    for data, (name, type_name) in zip(raw, parameters, strict=False):
        dtype = scalar_dtype(type_name.removesuffix("*"))
        if len(data) == 8 and (type_name.endswith("*") or not type_name):
            arguments.append(Argument(name, type_name, True, int.from_bytes(data, "little"), dtype))
        elif dtype is not None and dtype.itemsize == len(data):
            arguments.append(Argument(name, type_name, False, dtypes.widen(dtypes.decode(data, dtype)).item(), dtype))
        else:
            arguments.append(Argument(name, type_name, False, None))
    return arguments


class KernelCode:
    """Each part is fetched at its first use, which must be at a stop of the kernel's process."""

    def __init__(self, kernel: LoadedKernel) -> None:
        self._kernel, self._link = kernel, kernel.link
        self._triton_cache = ""

    @cached_property
    def device(self) -> tuple[str, str]:
        return device_of(self._link)

    @cached_property
    def image(self) -> bytes:
        """A cubin, a fat binary or PTX. It is empty if the agent did not see it being loaded."""
        return self._loaded_image()

    def _loaded_image(self) -> bytes:
        image, path, self._triton_cache = self._link.image(self._kernel.id)
        with contextlib.suppress(OSError):
            return Path(f"/proc/{self._link.pid}/cwd", path).read_bytes() if path else image
        return b""

    @cached_property
    def cubin(self) -> bytes:
        """The kernel's machine code for this GPU. It is empty if the driver compiled that, or cuobjdump is missing."""
        if self.image.startswith(_ELF):
            return self.image
        fitting = {}
        for name, cubin in extracted(self.image, "-xelf").items():
            if (architecture := re.search(r"sm_(\d+[a-z]?)", name)) and self._kernel.symbol.encode() in cubin:
                fitting[architecture[1]] = cubin
        best = nvcc.best_architecture(list(fitting), self.device[1])
        is_same_family = best is not None and re.sub(r"\D", "", best)[:-1] == self.device[1][:-1]
        return fitting[best] if best and is_same_family else b""

    @cached_property
    def ptx(self) -> str:
        """The PTX module that has the kernel, or nothing."""
        return self._ptx_of_image()

    def _ptx_of_image(self) -> str:
        if (program := Path(self._link.program)).is_relative_to(cache_folder().resolve()) and nvcc.kept_ptx(program):
            modules = nvcc.kept_ptx(program)
        elif self.image.startswith(_ELF) and self._elf:
            modules = triton_ptx(self._kernel.symbol, self._elf, self._triton_cache)
        else:
            texts = [self.image] if not self.image.startswith(FAT_BINARY) else extracted(self.image, "-xptx").values()
            modules = tuple(module for text in texts for module in nvcc.ptx_modules(text.decode(errors="replace")))
        with contextlib.suppress(ToolError):
            return find_entry(modules, self._kernel.symbol, self.device[1])[0]
        return ""

    @property
    def knows_variables(self) -> bool:
        return bool(self._elf or self.ptx)

    @cached_property
    def variables(self) -> dict[str, range]:
        """The `__device__` and `__constant__` variables of the kernel's module, by symbol."""
        if self._elf:
            symbols = [each.name for each in self._elf.symbols if each.size]
        else:
            symbols = re.findall(r"^[.\w ]*\.(?:global|const) [.\w() ]*? ([\w$]+) ?[\[=;]", self.ptx, re.MULTILINE)
        found = {name: self.variable(name) for name in symbols if not name.startswith(_COMPILERS_OWN)}
        return {name: addresses for name, addresses in found.items() if addresses}

    def variable(self, symbol: str) -> range | None:
        return find_variable(self._link, self._link.call("cuFuncGetModule", Result(), self._kernel.function)[0], symbol)

    def parameters(self, count: int, names: Sequence[str | None] = ()) -> Declared:
        """Gives each parameter's name and type, as far as they are known. `names` come from the source."""
        types = parameter_types(self._kernel.signature)
        if not types and self.image.startswith(_ELF) and self._elf:
            declared = declared_parameters(self._kernel.symbol, self._elf, self._triton_cache)
            if 0 < len(declared) <= count:  # Triton adds arguments of its own at the end.
                return declared
        names = names if len(names) == count else [None] * count
        return tuple(zip(names, types if len(types) == count else [""] * count, strict=True))

    def arguments(self, raw: Sequence[bytes], names: Sequence[str | None]) -> list[Argument]:
        """Gives the arguments as a debugger would. Raises ToolError where only that knows their types or names."""
        parameters = self.parameters(len(raw), names)
        if not all(type_name for _, type_name in parameters):
            raise ToolError("only the debug information has the types of the kernel's arguments")
        if parameters and not any(name for name, _ in parameters) and b".debug_info\0" in self.cubin:
            raise ToolError("only the debug information has the names of the kernel's arguments")
        return typed_arguments(raw, parameters)

    @cached_property
    def source_file(self) -> str | None:
        """The file of the kernel's first line, if its PTX has lines."""
        first = re.search(r"\.loc\s+(\d+)", self.ptx.partition(f".entry {self._kernel.symbol}(")[2])
        return files_by_number(self.ptx).get(int(first[1])) if first else None

    @cached_property
    def _elf(self) -> Cubin | None:
        with contextlib.suppress(ValueError):
            return Cubin(self.cubin) if self.cubin else None
        return None


def extracted(image: bytes, option: str) -> dict[str, bytes]:
    """Has cuobjdump unpack a fat binary, whose parts may be compressed."""
    cuobjdump = nvcc.find_tool("cuobjdump")
    if cuobjdump is None or not image.startswith(FAT_BINARY):
        return {}
    with contextlib.suppress(OSError, subprocess.TimeoutExpired), tempfile.TemporaryDirectory() as folder:
        Path(folder, "image.fatbin").write_bytes(image)
        children.run([cuobjdump, option, "all", "image.fatbin"], cwd=folder, timeout=60)
        return {file.name: file.read_bytes() for file in Path(folder).iterdir() if file.suffix != ".fatbin"}
    return {}
