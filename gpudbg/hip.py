"""Tells a HIP program from a CUDA one."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path


def names_amd_architecture(flag: str) -> bool:
    return flag.startswith(("--offload-arch", "--amdgpu-target", "--cuda-gpu-arch"))


def is_hip(sources: Sequence[Path], flags: Sequence[str]) -> bool:
    """Says whether a program is for AMD's GPUs: a source ends in .hip, or a flag names one of them."""
    return any(source.suffix == ".hip" for source in sources) or any(map(names_amd_architecture, flags))


def wave_size(sources: Sequence[Path], flags: Sequence[str]) -> int:
    """Gives a program's `warpSize`. AMD's GPUs have waves of 64, but from gfx10 on they must be asked for."""
    is_rdna = any(re.search(r"\bgfx1\d{3}\b", flag) for flag in flags) and "-mwavefrontsize64" not in flags
    return 64 if is_hip(sources, flags) and not is_rdna else 32
