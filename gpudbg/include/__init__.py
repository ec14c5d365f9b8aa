"""The C++ headers that gpudbg ships."""

from pathlib import Path

FOLDER = Path(__file__).resolve().parent
"""Holds gpudbg_tap.h."""
