"""The source, with the stages and the lines between the last good one and the first bad one marked."""

from __future__ import annotations

from functools import lru_cache
from pathlib import PurePath
from typing import ClassVar

from rich.syntax import Syntax
from textual import events
from textual.binding import Binding, BindingType
from textual.content import Content

from gpudbg.capture.model import Place
from gpudbg.session.halt import place_in_sight
from gpudbg.tui.scene import STATUS_STYLES, Ask, Pane, text
from gpudbg.view.listing import Listing, listing
from gpudbg.view.palette import STATUS_MARKS

_LONGEST_LINE = 400


class Source(Pane, can_focus=True):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "move(-1)", show=False),
        Binding("down,j", "move(1)", show=False),
        Binding("pageup", "move(-10)", show=False),
        Binding("pagedown", "move(10)", show=False),
        Binding("enter", "add_stage", "Add a stage here"),
    ]

    listing: Listing | None = None
    line = 1
    """The cursor's."""
    _top = 1

    def depends_on(self) -> object:
        focus = self.scene.focus
        return (focus and (focus.atlas, focus.spot.stage), self.scene.halt)

    def redraw(self) -> None:
        focus = self.scene.focus
        place = place_in_sight(focus, self.scene.halt) if focus else None
        self.listing = listing(focus.atlas, place.file) if focus and place else None
        self.border_title = text(PurePath(place.file).name if place else "source")
        if place and self.listing:
            self.line = place.line
            self._frame()
        self.refresh()

    def on_resize(self) -> None:
        self._frame()

    def on_focus(self) -> None:
        self.refresh()

    def on_blur(self) -> None:
        self.refresh()

    def render(self) -> Content:
        if self.listing is None:
            return text()
        last = min(self._top + self.size.height - 1, len(self.listing.lines))
        return Content("\n").join(self._line(self.listing, number) for number in range(self._top, last + 1))

    def action_move(self, lines: int) -> None:
        if self.listing:
            self.line = max(min(self.line + lines, len(self.listing.lines)), 1)
            self._top = min(max(self._top, self.line - self.size.height + 1), self.line)
            self.refresh()

    def action_add_stage(self) -> None:
        if self.listing:
            self.post_message(Ask(f"stage {PurePath(self.listing.file).name}:{self.line} as ", edit=True))

    def on_click(self, event: events.Click) -> None:
        self.action_move(self._top + event.get_content_offset_capture(self).y - self.line)
        if event.chain > 1:
            self.action_add_stage()

    def on_mouse_scroll_up(self) -> None:
        self.action_move(self._top - 2 - self.line)

    def on_mouse_scroll_down(self) -> None:
        self.action_move(self._top + self.size.height + 1 - self.line)

    def _frame(self) -> None:
        """Shows as many of the suspect lines as fit with the cursor's."""
        if self.listing is None:
            return
        room, suspects = self.size.height, self.listing.suspects
        first, last = (min(suspects), max(suspects)) if self.line in suspects else (self.line, self.line)
        top = first - max(room - (last - first + 1), 0) // 2
        top = min(max(top, self.line - room + 1), self.line)
        self._top = max(min(top, len(self.listing.lines) - room + 1), 1)

    def _line(self, source: Listing, number: int) -> Content:
        focus, halt, width = self.scene.focus, self.scene.halt, self.size.width
        assert focus
        halted = halt and halt.place == Place(source.file, number)
        suspect = number in source.suspects
        line = text(
            (f"{number:>{len(str(len(source.lines)))}}", "bold reverse" if self._is_cursor(number) else "$text-muted"),
            ("▶", "bold $text-accent") if halted else ("▌", "$text-error") if suspect else " ",
        ) + _highlighted(source.lines[number - 1][:_LONGEST_LINE], self.app.current_theme.dark)
        tag = text()
        if stage := source.stages.get(number):
            status = focus.atlas.stages[stage]
            tag = text((f" ◂ {stage} {STATUS_MARKS[status]}", STATUS_STYLES[status]))
        line = line.truncate(max(width - tag.cell_length, 1), ellipsis=True, pad=True) + tag
        if self._is_cursor(number):
            return line.stylize_before("on $primary 25%")
        return line.stylize_before("on $error 12%") if suspect else line

    def _is_cursor(self, number: int) -> bool:
        return self.has_focus and number == self.line


@lru_cache(maxsize=1024)
def _highlighted(line: str, dark: bool) -> Content:
    syntax = Syntax("", "cuda", theme="github-dark" if dark else "xcode", background_color="default")
    coloured = syntax.highlight(line)
    spans = (
        (span.start, span.end, colour.get_truecolor().hex)
        for span in coloured.spans
        if not isinstance(span.style, str) and (colour := span.style.color)
    )
    content = Content(line)
    for start, end, colour_name in spans:
        content = content.stylize(colour_name, start, end)
    return content
