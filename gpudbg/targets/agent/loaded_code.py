"""Finds the code of a kernel in gpudbg's own process, which the agent may not have seen being loaded.

An extension has it in its library. Triton, CuPy and Numba keep an object for each kernel. The last two keep no PTX
with lines, so they compile that object's source again, and a trace is believed only if it agrees with the run.
"""

from __future__ import annotations

import contextlib
import gc
import hashlib
import json
import linecache
import mmap
import re
import sys
import traceback
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from gpudbg.errors import ToolError
from gpudbg.files import cache_folder
from gpudbg.targets import nvcc
from gpudbg.targets.agent.code import KernelCode, extracted
from gpudbg.targets.agent.events import LoadedKernel
from gpudbg.targets.agent.images import images_in
from gpudbg.targets.agent.library import find_cuda_header
from gpudbg.targets.cuda.follower import is_frameworks_own
from gpudbg.targets.cuda.frameworks import Declared, NumbaArray, cuda_parameters
from gpudbg.targets.symbols import plain_name
from gpudbg.wording import shortened

_ELF = b"\x7fELF"
_REBUILD = 'Build it with `-lineinfo` and with PTX, as TORCH_CUDA_ARCH_LIST="9.0+PTX" or `-arch=sm_90` gives'


class CodeInProcess(KernelCode):
    """Must be made at the kernel's first event, when the code that launches it is on the stack."""

    def __init__(self, kernel: LoadedKernel) -> None:
        super().__init__(kernel)
        libraries = kernel.link.calling_files()
        self.is_frameworks_own = is_frameworks_own(libraries, kernel.name)
        self._libraries = [] if self.is_frameworks_own else list(dict.fromkeys(libraries))
        self._why_not = ""
        # The agent forgets what was loaded when it detaches. PyTorch's own C++ kernels come in images of megabytes.
        is_large = self.is_frameworks_own and kernel.symbol.startswith("_Z")
        self._loaded = None if is_large else self._loaded_image()

    @cached_property
    def image(self) -> bytes:
        loaded = self._loaded_image() if self._loaded is None else self._loaded
        return loaded or self._image_in_a_library() or self._tritons_image()

    @cached_property
    def ptx(self) -> str:
        try:
            return self._ptx_of_image() or self._cupys_ptx() or self._numbas_ptx()
        except Exception as error:  # Their compilers may raise anything.
            self._why_not = f"its source could not be compiled again: {shortened(str(error), 200)}"
            return ""

    @property
    def name(self) -> str:
        """As the user calls the kernel."""
        return str(self._numba.py_func.__name__) if self._numba else plain_name(self._kernel.name)

    @property
    def why_no_lines(self) -> str | None:
        """Says why there is no PTX with lines, and what to do about it."""
        if self.source_file:
            return None
        if self.ptx:
            return 'its PTX has no lines. Build it with `-lineinfo`, as `extra_cuda_cflags=["-lineinfo"]` does'
        if self._why_not or not self.image:
            return self._why_not or "its code was not found in any library, nor in Triton, CuPy or Numba"
        if not self.image.startswith(_ELF) and not nvcc.find_tool("cuobjdump"):
            return "cuobjdump, which unpacks its PTX, is not installed: `pip install 'gpudbg[agent]'`"
        return f"it was built with no PTX. {_REBUILD}"

    def parameters(self, count: int, names: Sequence[str | None] = ()) -> Declared:
        declared: Declared = ()
        if self._numba:
            declared = _numba_parameters(self._numba)
        elif self._cupy and not self._kernel.symbol.startswith("_Z"):
            declared = cuda_parameters(self._kernel.symbol, self._cupy[0].code)
        return declared if len(declared) == count else super().parameters(count, names)

    def _image_in_a_library(self) -> bytes:
        """Looks in the innermost library on the stack that names the kernel, as its launch stub does."""
        symbol = self._kernel.symbol.encode()
        for library in (Path(each) for each in self._libraries if _holds(each, b".nv_fatbin\0", symbol + b"\0")):
            for image in images_in(library):
                parts = (part for option in ("-xelf", "-xptx") for part in extracted(image, option).values())
                if symbol in image or any(symbol in part for part in parts):  # They may be compressed.
                    return image
        return b""

    def _tritons_image(self) -> bytes:
        kernels = () if self._kernel.symbol.startswith("_Z") else _instances("triton", "CompiledKernel")
        loaded = (each for each in kernels if getattr(each, "function", None) == self._kernel.function)
        return next((bytes(each.asm["cubin"]) for each in loaded), b"")

    @cached_property
    def _cupy(self) -> list[Any]:
        """The RawKernels of this name, one for each source."""
        kernels = () if self.is_frameworks_own else _instances("cupy", "RawKernel")
        named = (each for each in kernels if each.name == self._kernel.symbol and each.code)
        return list({(each.code, each.options): each for each in named}.values())

    @cached_property
    def _numba(self) -> Any:
        kernels = () if self.is_frameworks_own else _instances("numba", "_Kernel")
        return next((each for each in kernels if getattr(each, "entry_name", None) == self._kernel.symbol), None)

    def _cupys_ptx(self) -> str:
        if len(self._cupy) > 1:
            self._why_not = f"{len(self._cupy)} different CuPy kernels have its name. Rename it, or delete the others"
        return cupy_ptx(self._cupy[0], self.device[1]) if len(self._cupy) == 1 else ""

    def _numbas_ptx(self) -> str:
        return numba_ptx(self._numba, self.device[1]) if self._numba else ""


def cupy_ptx(kernel: Any, architecture: str) -> str:
    """Compiles a RawKernel with NVRTC, as CuPy does but with lines. They are those of the Python file that holds it."""
    from cupy.cuda import nvrtc

    file, line = _place_of(kernel.code)
    own, cuda = Path(sys.modules["cupy"].__file__ or "").parent / "_core" / "include", find_cuda_header()
    headers = (*own.glob("cupy/_cccl/*"), own, *([cuda.parent] if cuda else ()))
    options = [
        *kernel.options,
        "-ftz=true",
        "-lineinfo",
        f"-arch=compute_{architecture}",
        *(f"-I{at}" for at in headers),
    ]
    program = nvrtc.createProgram(
        f"#line {line} {json.dumps(file, ensure_ascii=False)}\n{kernel.code}", "kernel.cu", [], []
    )
    try:
        for module in _instances("cupy", "RawModule"):
            for name in (module.name_expressions or ()) if module.code == kernel.code else ():
                nvrtc.addNameExpression(program, name)
        try:
            nvrtc.compileProgram(program, options)
        except nvrtc.NVRTCError as error:
            raise ToolError(nvrtc.getProgramLog(program)) from error
        return bytes(nvrtc.getPTX(program)).decode(errors="replace").rstrip("\0")
    finally:
        nvrtc.destroyProgram(program)


def numba_ptx(kernel: Any, architecture: str) -> str:
    """Compiles one of Numba's specialised kernels with lines, under the name that it has."""
    from numba import cuda

    is_fast = bool(getattr(kernel.library, "_nvvm_options", {}).get("fastmath"))
    capability = divmod(int(architecture), 10)
    ptx, _ = cuda.compile_ptx(kernel.py_func, tuple(kernel.argtypes), lineinfo=True, fastmath=is_fast, cc=capability)
    (entry,) = re.findall(r"\.entry (\w+)", ptx)
    return str(ptx).replace(entry, kernel.entry_name)


def _numba_parameters(kernel: Any) -> Declared:
    parameters: list[tuple[str | None, str]] = []
    for name, kind in zip(kernel.py_func.__code__.co_varnames, kernel.argtypes, strict=False):
        if not hasattr(kind, "ndim"):
            parameters.append((name, str(kind)))
            continue
        words: list[tuple[str | None, str]] = [(None, "long")] * NumbaArray("", kind.ndim, True).words
        words[NumbaArray.DATA] = (name, f"{kind.dtype}*")
        parameters += words
    return tuple(parameters)


def _place_of(code: str) -> tuple[str, int]:
    """Finds the string in the Python files that are running. One that the program has put together is saved."""
    stacks = (traceback.walk_stack(frame) for frame in sys._current_frames().values())
    for file in dict.fromkeys(frame.f_code.co_filename for stack in stacks for frame, _ in stack):
        before, found, _ = "".join(linecache.getlines(file)).partition(code)
        if found:
            return file, before.count("\n") + 1
    saved = cache_folder() / "cupy" / f"{hashlib.sha256(code.encode()).hexdigest()[:16]}.cu"
    saved.parent.mkdir(parents=True, exist_ok=True)
    saved.write_text(code)
    return str(saved), 1


def _instances(package: str, class_name: str) -> list[Any]:
    """Lists a framework's objects of one class. It keeps no list of them, so the garbage collector is asked."""
    if package not in sys.modules:
        return []
    named = (each for each in gc.get_objects() if type(each).__name__ == class_name)
    return [each for each in named if type(each).__module__.startswith(package)]


def _holds(file: str, *parts: bytes) -> bool:
    with (
        contextlib.suppress(OSError, ValueError),
        Path(file).open("rb") as opened,
        mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as contents,
    ):
        return all(contents.rfind(part) >= 0 for part in parts)
    return False
