"""What only a GPU can run, and the error that names it."""

from __future__ import annotations

import re

from gpudbg.errors import InputError, ToolError

REFUSED = "gpudbg: cannot run"
"""Begins the compiler errors that the rewrite and the runtime's headers cause on purpose."""

_LIBRARIES = {
    r"cublas\w*\.h": "cuBLAS",
    r"cudnn\w*\.h": "cuDNN",
    r"cufft\w*\.h": "cuFFT",
    r"curand\w*\.h": "cuRAND",
    r"cusparse\w*\.h": "cuSPARSE",
    r"cusolver\w*\.h": "cuSOLVER",
    r"nccl\.h": "NCCL",
    r"nvrtc\.h": "NVRTC",
    r"mma\.h": "WMMA (mma.h)",
    r"cuda_fp[468]\.h|hip/hip_fp[468]\.h": "8-bit and narrower floats",
    r"cuda_(?:pipeline|awbarrier)\w*\.h": "asynchronous copies and barriers",
    r"(?:hip/hip_)?cooperative_groups\b.*": "cooperative groups",
    r"cuda/.*": "libcu++",
    r"thrust/.*": "Thrust",
    r"cub/.*": "CUB",
    r"cutlass/.*|cute/.*": "CUTLASS",
    r"(?:hip|roc)(?:blas|blaslt|fft|rand|sparse|solver|wmma|cub|prim)\b.*": "ROCm's libraries",
}
_CAUSES = {
    rf"{REFUSED} (.+)": "{}",
    r"\W((?:__builtin_amdgcn_|cu[A-Z]|cuda[A-Z]|hip[A-Z]|CU[a-z]|__[a-z])\w*)\W+"
    r"(?:was not declared|has not been declared|does not name a type)": "`{}`",
}
_HINT = "Use a GPU back end, or give the CPU other code under `#ifdef GPUDBG_CPU`."


def library_of(header: str) -> str | None:
    return next((name for pattern, name in _LIBRARIES.items() if re.fullmatch(pattern, header)), None)


def refusal(thing: str, place: str | None) -> InputError:
    thing = thing.replace("inline assembly", "inline PTX or GPU assembly")
    return InputError(f"the CPU back end cannot run {thing}", place=place, hint=_HINT)


def refusal_for(failure: ToolError) -> InputError | None:
    """When a build's first error comes from something that the runtime lacks."""
    first = (failure.detail or "").partition("\n")[0]
    absent = re.search(r"fatal error: (\S+): No such file", first)
    if absent and (library := library_of(absent[1])):
        return refusal(library, failure.place)
    for pattern, wording in _CAUSES.items():
        if cause := re.search(pattern, first):
            return refusal(wording.format(cause[1]), failure.place)
    return None
