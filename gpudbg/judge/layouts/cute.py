"""CuTe's layouts and swizzles, read from the text that `cute::print` writes."""

from __future__ import annotations

import ast
import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpudbg.dtypes import Array
from gpudbg.errors import InputError

_SWIZZLE = r"(?:cute::)?(?:Swizzle|Sw|S)<(?P<bits>\d+),(?P<base>\d+),(?P<shift>-?\d+)>(?:\{\})?"
_POINTER = r"\w*?ptr\[(?P<width>\d+)b\]\((?P<address>[^)]*\)?)\)"
_LAYOUT_HINT = "Paste it as `cute::print` writes it, such as `Sw<3,3,3> o _0 o (_64,_16):(_16,_1)`."


@dataclass(frozen=True)
class Swizzle:
    """XORs `bits` bits of an offset, from bit `base` up, with those that lie `shift` bits higher."""

    bits: int
    base: int
    shift: int

    def __call__(self, offset: Array) -> Array:
        moved = offset & (((1 << self.bits) - 1) << (self.base + max(self.shift, 0)))
        return np.asarray(offset ^ (moved >> self.shift if self.shift >= 0 else moved << -self.shift))


@dataclass(frozen=True)
class Layout:
    """A map from coordinates to element offsets."""

    modes: tuple[tuple[tuple[int, int], ...], ...]
    """For each top-level mode, the size and stride of its parts, fastest first."""
    swizzle: Swizzle | None = None
    start: int = 0
    """What is added before the swizzle."""
    width: int | None = None
    """The bits of an element, where a pointer says so."""
    address: int | None = None
    """Set when the swizzle acts on byte addresses and not on element offsets."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(math.prod(size for size, _ in mode) for mode in self.modes)

    def offsets(self) -> Array:
        """The offset of every coordinate, as an array of `shape`."""
        offsets = np.array(self.start, np.int64)
        for mode in self.modes:
            along = np.zeros(1, np.int64)
            for size, stride in mode:
                along = np.add.outer(np.arange(size) * stride, along).ravel()
            offsets = np.add.outer(offsets, along)
        if self.swizzle is None:
            return offsets
        if self.address is None or self.width is None:
            return self.swizzle(offsets)
        octets, spare_bits = np.divmod(offsets * self.width, 8)
        moved: Array = ((self.swizzle(self.address + octets) - self.address) * 8 + spare_bits) // self.width
        return moved


def parse_swizzle(text: str) -> Swizzle:
    """From `Sw<3,3,3>`, `Swizzle<3,3,3>` or `3,3,3`."""
    bare = re.sub(r"\s", "", text)
    match = re.fullmatch(_SWIZZLE, bare if "<" in bare else f"Sw<{bare}>")
    if match is None:
        raise InputError(f"`{text}` is not a swizzle", hint="Write it as CuTe does, such as `Sw<3,3,3>`.")
    return _swizzle(match)


def parse_layout(text: str) -> Layout:
    """From a printed layout, composed layout or tensor."""
    # `print_tensor` ends its first line with a colon.
    *prefixes, last = (re.sub(r"\s", "", part) for part in re.split(r"\bo\b", text.rstrip().removesuffix(":")))
    swizzle, start, width, address = None, 0, None, None
    for prefix in prefixes:
        rest = prefix
        if swizzle is None and (match := re.match(_SWIZZLE + "_?", rest)):
            swizzle, rest = _swizzle(match), rest[match.end() :]
        if match := re.fullmatch(_POINTER, rest):
            width = int(match["width"]) or None
            if swizzle is not None:
                digits = re.match(r"(?:0x)?([0-9a-fA-F]{1,16})\b", match["address"])
                address = int(digits[1], 16) % 2**48 if digits else 0
        elif re.fullmatch(r"_?-?\d{1,12}", rest):
            start += int(rest.lstrip("_"))
        elif rest or not prefix:
            raise InputError(f"cannot read `{prefix}` in the layout `{text}`", hint=_LAYOUT_HINT)
    return Layout(_modes(last, text), swizzle, start, width, address)


def _swizzle(match: re.Match[str]) -> Swizzle:
    swizzle = Swizzle(int(match["bits"]), int(match["base"]), int(match["shift"]))
    if abs(swizzle.shift) < swizzle.bits or swizzle.bits + swizzle.base + abs(swizzle.shift) > 48:
        raise InputError(
            f"`{match[0]}` is not a swizzle that CuTe allows",
            hint="In `Sw<B,M,S>`, B bits from bit M up are XORed with those S bits higher, so S is at least B.",
        )
    return swizzle


def _modes(pair: str, text: str) -> tuple[tuple[tuple[int, int], ...], ...]:
    try:
        if not re.fullmatch(r"(?:_?-?\d{1,12}(?!\d)|[(),:])+", pair):
            raise ValueError(pair)
        # The comma makes `(8)` a tuple, as it is to CuTe.
        shape, stride = (ast.literal_eval(half.replace("_", "").replace(")", ",)")) for half in pair.split(":"))
    except (ValueError, SyntaxError):
        raise InputError(f"`{text}` is not a layout of the form `shape:stride`", hint=_LAYOUT_HINT) from None
    _parts(shape, stride, text)
    if isinstance(shape, int):
        shape, stride = (shape,), (stride,)
    return tuple(_parts(*mode, text) for mode in zip(shape, stride, strict=True))


def _parts(shape: Any, stride: Any, text: str) -> tuple[tuple[int, int], ...]:
    if isinstance(shape, int) and isinstance(stride, int):
        if shape < 1:
            raise InputError(f"the layout `{text}` has a mode of size {shape}", hint=_LAYOUT_HINT)
        return ((shape, stride),)
    if isinstance(shape, int) or isinstance(stride, int) or len(shape) != len(stride):
        raise InputError(f"the shape and the stride of `{text}` are not nested alike", hint=_LAYOUT_HINT)
    return tuple(part for pair in zip(shape, stride, strict=True) for part in _parts(*pair, text))
