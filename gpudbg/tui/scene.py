"""What the widgets draw, and how they ask for something else."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from textual.content import Content
from textual.message import Message
from textual.widget import Widget

from gpudbg.session.browser import Focus
from gpudbg.session.halt import Halt
from gpudbg.verdict import Status
from gpudbg.view.numbers import printable

MUTED = "$foreground 60%"
STATUS_STYLES: dict[Status, str] = {
    "right": "$text-success",
    "copied": "$text-success",
    "seen": "$foreground",
    "rounding": "$text-warning",
    "missing": "$text-warning",
    "wrong": "bold $text-error",
    "unreached": "$text-warning",
    "unexamined": MUTED,
}


@dataclass(frozen=True)
class Scene:
    focus: Focus | None = None
    halt: Halt | None = None
    """Where the program is stopped, if it is."""
    busy: str | None = None
    """The slow command that is under way."""
    unsaved: bool = False


class Ask(Message):
    """Runs a command line, or with `edit` puts it in the prompt to be finished."""

    def __init__(self, line: str, *, edit: bool = False) -> None:
        super().__init__()
        self.line = line
        self.edit = edit


class Pane(Widget):
    scene = Scene()

    def show(self, scene: Scene) -> None:
        before = self.depends_on()
        self.scene = scene
        if self.depends_on() != before:
            self.redraw()

    def depends_on(self) -> object:
        """The part of the scene that this pane draws. Redrawing the rest at each key would be slow."""
        return self.scene

    def redraw(self) -> None:
        self.refresh()


def text(*parts: str | tuple[str, str]) -> Content:
    """Pieces of foreign text, each with a style or none."""
    return Content.assemble(
        *(printable(part) if isinstance(part, str) else (printable(part[0]), part[1]) for part in parts)
    )


def labelled(rows: Iterable[tuple[str, Content]], width: int, label_width: int) -> list[Content]:
    """Lines with the labels in a column, and long text wrapped beside them."""
    lines = []
    for label, body in rows:
        for number, line in enumerate(body.wrap(max(width - label_width, 8))):
            lines.append(text(((label if number == 0 else "").ljust(label_width), MUTED)) + line)
    return lines
