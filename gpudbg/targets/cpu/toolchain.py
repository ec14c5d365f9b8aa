"""Builds a program with g++ against the runtime, which is itself built once, into the cache."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from gpudbg.errors import ToolError
from gpudbg.files import cache_folder, writing_to_cache
from gpudbg.hip import wave_size
from gpudbg.source.tree import INCLUDE, SourceTree
from gpudbg.targets import checksums, tools
from gpudbg.targets.base import Build
from gpudbg.targets.building import cached_build, locked, run_build
from gpudbg.targets.cpu.refusals import is_toolkit_header, refusal_for
from gpudbg.targets.cpu.rewrite import rewrite

RUNTIME = Path(__file__).absolute().with_name("runtime")

_COMMON = ("-fno-pie", "-fcf-protection=none", "-pipe")
_PROGRAM = (
    *_COMMON,
    "-g",
    "-w",
    "-fdiagnostics-color=never",
    "-ftrack-macro-expansion=0",  # An error inside one of the runtime's macros gets the line that uses it.
    # What a GPU compiler lets pass, or defines.
    "-fno-strict-aliasing",
    "-fwrapv",
    "-ffp-contract=off",
    # An out-of-range cast or shift calls the runtime. -Wp hides this from the driver, which would link libubsan.
    "-Wp,-fsanitize=float-cast-overflow,-fsanitize=shift-exponent",
    # Every load and store calls the runtime's check.
    "-fsanitize=kernel-address",
    "--param=asan-instrumentation-with-call-threshold=0",
    "--param=asan-globals=0",
    "--param=asan-stack=0",
    "-U_FORTIFY_SOURCE",
)
_RELEASE = ("-O2", "-fno-optimize-sibling-calls", "-fno-crossjumping", "-fno-tree-tail-merge")
"""Like calls stay apart, since merged ones would all be reported at one line."""
_WRAPPED = ("memcpy", "memset", "malloc", "free", "_Znwm", "_Znam", "_ZdlPv", "_ZdlPvm", "_ZdaPv", "_ZdaPvm")

_ALIASES = {
    "gpudbg_cpu.h": "cuda.h cuda_runtime.h cuda_runtime_api.h cuda_profiler_api.h builtin_types.h driver_types.h "
    "device_functions.h device_launch_parameters.h device_atomic_functions.h math_functions.h vector_types.h "
    "vector_functions.h driver_functions.h device_double_functions.h cuda_device_runtime_api.h "
    "sm_20_atomic_functions.h sm_32_atomic_functions.h sm_35_atomic_functions.h sm_60_atomic_functions.h "
    "sm_20_intrinsics.h sm_30_intrinsics.h sm_32_intrinsics.h sm_35_intrinsics.h sm_61_intrinsics.h "
    "hip/hip_vector_types.h",
    "hip/hip_runtime.h": "hip/hip_runtime_api.h",
    "cuda_fp16.h": "cuda_fp16.hpp hip/hip_fp16.h",
    "cuda_bf16.h": "cuda_bf16.hpp",
    "hip/hip_bf16.h": "hip/hip_bfloat16.h",
}
"""For each of the runtime's headers, the other names that programs include it by."""

_GPU_FLAG_WITH_VALUE = re.compile(
    r"-(?:arch|code|gencode|Xptxas|Xnvlink|Xcudafe|ccbin|maxrregcount|rdc|cudart|x|mllvm|t|diag-suppress"
    r"|ftz|fmad|prec-div|prec-sqrt|default-stream)|--(?:gpu-architecture|gpu-code|generate-code|ptxas-options"
    r"|compiler-bindir|maxrregcount|relocatable-device-code|cudart|threads|diag-suppress|ftz|fmad|prec-div"
    r"|prec-sqrt|default-stream|offload-arch|amdgpu-target|rocm-path)"
)
_GPU_FLAG = re.compile(
    r"-G|-O\w*|-g\w*|--?(?:device-debug|lineinfo|generate-line-info|use_fast_math|expt-[\w-]+|extended-lambda|restrict"
    r"|src-in-ptx|res-usage|resource-usage|allow-unsupported-compiler|forward-unknown-to-host-compiler|keep)"
    r"|-Wno-deprecated-gpu-targets|-f(?:no-)?gpu-.*|-m(?:no-)?(?:wavefrontsize64|cumode|unsafe-fp-atomics)"
    r"|-l(?:cu(?:da|blas|dnn|fft|rand|solver|sparse)|nv|nccl|hip|amdhip|roc)\w*|--?Werror(?:=.*)?|all-warnings"
)


def build_program(compiler: str, build: Build) -> Path:
    runtime = _runtime(compiler)
    left_out = _left_out_headers(build, runtime)

    def command(units: list[Path], flags: list[str], output: Path) -> list[str]:
        return [
            compiler,
            "-std=gnu++17",
            *_PROGRAM,
            *(("-O0",) if build.debug else _RELEASE),
            "-DGPUDBG_CPU",
            f"-DGPUDBG_CPU_WAVE={wave_size(build.sources, build.flags)}",
            f"-I{runtime / 'include'}",
            "-include",
            "gpudbg_cpu.h",
            *("-x", "c++", *map(str, units), "-x", "none"),
            *(map(str, (*build.objects, runtime / "runtime.o")) if build.links else ["-c"]),
            *host_flags(flags),
            *(("-idirafter", str(left_out)) if left_out else ()),
            "-no-pie",
            "-pthread",
            "-Wl," + ",".join(f"--wrap={name}" for name in _WRAPPED),
            *("-o", str(output)),
        ]

    try:
        return cached_build(build, compiler=[compiler], command=command, rewrite=rewrite)
    except ToolError as failure:
        raise refusal_for(failure) or failure from None


def is_runtimes(file: str) -> bool:
    return re.search(r"/cpu-runtime-[0-9a-f]+/", file) is not None


def host_flags(flags: Sequence[str]) -> Iterator[str]:
    """Picks the flags that g++ can take. The rest tune a GPU's compiler, or link its libraries."""
    words = iter(flags)
    for word in words:
        name, has_value, value = word.partition("=")
        if name in ("-Xcompiler", "--compiler-options"):
            yield from host_flags(re.findall(r"[^,\s]+", value if has_value else next(words, "")))
        elif name in ("-std", "--std"):
            standard = value if has_value else next(words, "")
            if not standard.endswith(("03", "11", "14")):  # The runtime's headers need C++17.
                yield f"-std={standard}"
        elif _GPU_FLAG_WITH_VALUE.fullmatch(name):
            if not has_value:
                next(words, None)
        elif not _GPU_FLAG.fullmatch(word):
            yield word


def _left_out_headers(build: Build, runtime: Path) -> Path | None:
    """Writes a stand-in for each toolkit header that the sources name, in a folder to search after all others."""
    texts = SourceTree(build.sources, build.flags, build.cwd).files.values()
    named = {include[1][1:-1] for text in texts for include in INCLUDE.finditer(text)}
    names = sorted(name for name in named if is_toolkit_header(name) and not (runtime / "include" / name).exists())
    if not names:
        return None
    folder = runtime / f"left-out-{hashlib.sha256(os.fsencode(' '.join(names))).hexdigest()[:16]}"
    with locked(folder), writing_to_cache():
        for header in (folder / name for name in names if not (folder / name).exists()):
            header.parent.mkdir(parents=True, exist_ok=True)
            header.write_text("#include <gpudbg_cpu/left_out.h>\n")
    return folder


def _runtime(compiler: str) -> Path:
    """Builds the runtime once, and gives its folder, whose name changes with whatever it depends on."""
    folder = cache_folder() / f"cpu-runtime-{_fingerprint(compiler)}"
    with locked(folder), writing_to_cache():
        if not checksums.is_intact(folder):
            shutil.rmtree(folder / "include", ignore_errors=True)
            _build_runtime(compiler, folder)
            headers = (file for file in (folder / "include").rglob("*") if file.is_file())
            checksums.record(folder, [folder / "runtime.o", *headers])
    return folder


def _build_runtime(compiler: str, folder: Path) -> None:
    _write_headers(folder / "include")
    start = [compiler, "-std=gnu++17", *_COMMON]
    intrinsics = RUNTIME / "intrinsics.cpp"  # Hundreds of one-line functions, on which -O2 only spends time.
    run_build([*start, "-O1", "-c", str(intrinsics), "-o", "intrinsics.o"], folder)
    others = sorted(str(source) for source in RUNTIME.glob("*.cpp") if source != intrinsics)
    run_build([*start, *_RELEASE, "-r", *others, "intrinsics.o", "-o", "runtime.o"], folder)


@cache
def _fingerprint(compiler: str) -> str:
    digest = hashlib.sha256(os.fsencode(f"{compiler} {tools.output_of(compiler, '--version')}"))
    for file in (Path(__file__), *sorted(RUNTIME.rglob("*.*"))):
        digest.update(file.read_bytes())
    return digest.hexdigest()[:16]


def _write_headers(folder: Path) -> None:
    shutil.copytree(RUNTIME / "include", folder, copy_function=shutil.copyfile)
    for header, aliases in _ALIASES.items():
        for alias in aliases.split():
            (folder / alias).write_text(f"#include <{header}>\n")
    names = sorted(set(re.findall(r"\bcuda([A-Z]\w+)", (folder / "gpudbg_cpu" / "api.h").read_text())))
    (folder / "gpudbg_hip_names.h").write_text("".join(f"#define hip{name} cuda{name}\n" for name in names))
