"""A sketched stage as the text of a recipe."""

from __future__ import annotations

import itertools
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from gpudbg.errors import InputError
from gpudbg.instrument.markers import line_breakpoint
from gpudbg.recipe.load import parse_recipe
from gpudbg.recipe.toml_edit import spell, spell_key
from gpudbg.scan.sketch.stages import SketchedBuffer, SketchedStage
from gpudbg.scan.traced_expects import FittedExpect
from gpudbg.source import anchors
from gpudbg.source.tree import SourceTree

_NUMBERS = re.compile(r"[\d\s,+*()-]+")


@dataclass(frozen=True)
class StageWriter:
    tree: SourceTree
    head: str
    """The recipe up to its stages."""
    path: Path
    is_built_by_user: bool
    """Its stages are then line breakpoints, and the debugger alone has to find each buffer."""
    expects: Mapping[tuple[str, str], FittedExpect] = field(default_factory=dict)
    """By stage and buffer."""

    def text(self, stage: SketchedStage) -> str:
        """The stage as TOML. It is empty if the stage cannot be used, and commented out if it lacks only its sizes."""
        place = self._place(stage)
        if place is None:
            return ""
        buffers = [self._buffer(buffer, stage) for buffer in stage.buffers]
        text = "\n".join(["", f"[[stage]]  # {stage.remark}", *place, *buffers, ""])
        if all(each.startswith("#") for each in buffers):
            return commented(text)
        return text if self._anchor(text) else ""

    def _place(self, stage: SketchedStage) -> list[str] | None:
        """The keys that anchor the stage. Only the anchors know how they count matches, so each occurrence is tried."""
        line = stage.at
        keys = [f'name = "{stage.name}"', f"{stage.side} = {spell(line.text.rstrip(';{: '))}"]
        for occurrence in itertools.count():
            place = [*keys, f"occurrence = {occurrence}"] if occurrence else keys
            anchor = self._anchor("\n".join(["[[stage]]", *place, "buffers = ['threadIdx']"]), anywhere=True)
            if anchor is None and occurrence:
                break
            if anchor and (anchor.file, _position(anchor)) == (line.file, line.position):
                return place
        return None

    def _anchor(self, stage: str, *, anywhere: bool = False) -> anchors.Anchor | None:
        try:
            (anchor,) = anchors.resolve(self.tree, parse_recipe(self.head + stage, self.path)).values()
            if self.is_built_by_user and not anywhere:
                line_breakpoint(anchor)
        except InputError:
            return None
        return anchor

    def _buffer(self, buffer: SketchedBuffer, stage: SketchedStage) -> str:
        variable, source = buffer.variable, buffer.source and buffer.source.name
        keys = {"from": source if buffer.is_filled else None}
        if fitted := self.expects.get((stage.name, variable.name)):
            keys = {"swizzle": fitted.swizzle, "expect": fitted.expect, "where": fitted.where}
        # Debuggers know less of the arrays in kernels that Python compiles.
        is_unknown = stage.at.file.suffix == ".py" and (variable.space == "shared" or not variable.dtype)
        if variable.is_pointer or (variable.is_array and is_unknown):
            keys |= {"dtype": variable.dtype if is_unknown else None, "shape": buffer.shape or "SIZE"}
        given = ", ".join(f"{key} = {spell(value)}" for key, value in keys.items() if value)
        line = f"buffers.{spell_key(variable.name)} = " + (f"{{ {given} }}" if given else "{}")
        if "shape" in keys and not (buffer.shape and (variable.is_dynamic_shared or _NUMBERS.fullmatch(buffer.shape))):
            return f"# {line}  # Give its size in numbers."
        if variable.is_pointer and self.is_built_by_user:
            return f"# {line}  # Sure to be read only if gpudbg builds the program."
        notes = ["The shape is a guess."] if variable.is_dynamic_shared and not buffer.passes else []
        notes += [f"If all of it is filled, add `from = {spell(source)}`."] if source and not buffer.is_filled else []
        return f"{line}  # {' '.join(notes)}" if notes else line


def _position(anchor: anchors.Anchor) -> int:
    return anchor.cpp_point.statement.head if anchor.cpp_point else anchor.line


def commented(text: str) -> str:
    return re.sub(r"(?m)^(?=[^#\n])", "# ", text)
