"""The taps that gpudbg writes into a source, and the keys by which it knows them again."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING

from gpudbg.include import FOLDER
from gpudbg.recipe.schema import Stage

if TYPE_CHECKING:
    from gpudbg.source.anchors import Anchor
    from gpudbg.source.tree import SourceTree

PREAMBLE = "#include <gpudbg_tap.h>"
FLAGS = ("-DGPUDBG_TAPS", f"-I{FOLDER}")
_MOST_IN_A_MACRO = 16


def edits(tree: SourceTree, anchors: Mapping[str, Anchor]) -> list[tuple[Anchor, str]]:
    """What to insert at each stage, but for those where the user has written the taps."""
    return [(anchor, statement(anchor.stage)) for anchor in anchors.values() if not anchor.is_tap]


def statement(stage: Stage) -> str:
    expressions = [*(buffer.read for buffer in stage.buffers), *stage.vars]
    # An expression that two buffers read is tapped once, or its iterations would count double.
    arguments = list({key_of(stage.name, expression): _argument(expression) for expression in expressions}.values())
    name = stage.name.replace("\\", "\\\\").replace('"', "\\042")
    starts = range(0, max(len(arguments), 1), _MOST_IN_A_MACRO)
    lists = [", ".join([f'"{name}"', *arguments[start : start + _MOST_IN_A_MACRO]]) for start in starts]
    return " ".join(f"GPUDBG_TAP({text});" for text in lists)


def key_of(stage: str, expression: str = "") -> int:
    """As `keys_of` in tap_keys.h."""
    key = 0xCBF29CE484222325
    for octet in f"{stage}\0{''.join(_argument(expression).split())}".encode():
        key = (key ^ octet) * 0x100000001B3 % 2**64
    return key


def _argument(expression: str) -> str:
    """On one line, and in parentheses if the preprocessor would split it."""
    text = outside = " ".join(expression.split())
    while (shorter := re.sub(r"\([^()]*\)", "", outside)) != outside:
        outside = shorter
    return f"({text})" if "," in outside else text
