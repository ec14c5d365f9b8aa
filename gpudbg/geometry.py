"""Coordinates of blocks and threads, x fastest."""

from __future__ import annotations

from typing import Literal

Dim3 = tuple[int, int, int]
Space = Literal["global", "shared", "thread"]


def volume(size: Dim3) -> int:
    return size[0] * size[1] * size[2]


def flatten(index: Dim3, size: Dim3) -> int:
    return index[0] + size[0] * (index[1] + size[1] * index[2])


def unflatten(number: int, size: Dim3) -> Dim3:
    return (number % size[0], number // size[0] % size[1], number // (size[0] * size[1]))


def launch_order(index: Dim3) -> Dim3:
    """A sort key that puts the lowest block first."""
    return (index[2], index[1], index[0])


def show(index: Dim3) -> str:
    return f"({index[0]},{index[1]},{index[2]})"
