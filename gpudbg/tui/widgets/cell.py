"""The cell under the cursor, and its trail back through the stages."""

from __future__ import annotations

from textual.content import Content

from gpudbg.tui.scene import Ask, Pane, labelled, text
from gpudbg.view import facts
from gpudbg.view.sheet import Kind

_LABEL_WIDTH = 9


class Cell(Pane):
    def depends_on(self) -> object:
        return self.scene.focus

    def redraw(self) -> None:
        focus = self.scene.focus
        index = facts.stored_index(focus.sheet, focus.cursor) if focus and focus.sheet else None
        self.border_title = text(facts.subscript(focus.spot.buffer, index) if focus and index is not None else "cell")
        self.refresh()

    def render(self) -> Content:
        focus = self.scene.focus
        if focus is None or focus.sheet is None:
            return text()
        sheet = focus.sheet
        verdict = sheet.cells(sheet.order.stored(focus.cursor)[None]).error.kinds[0]
        styles = {"got": {Kind.WRONG: "bold $text-error", Kind.NUMBER: "bold $text-success"}.get(verdict, "bold")}
        rows = [(label, text((body, styles.get(label, "")))) for label, body in facts.cell_facts(sheet, focus.cursor)]
        trail = [text((str(step), "$text-accent")) for step in facts.cell_trail(sheet, focus.cursor)]
        if trail and len(rows) >= self.size.height:
            del rows[4:]
        rows += [("" if number else "trail", step) for number, step in enumerate(trail)]
        rows += [(label, text(body)) for label, body in facts.sheet_facts(sheet)]
        if len(lines := labelled(rows, self.size.width, _LABEL_WIDTH)) > self.size.height:
            lines = [
                (text((label.ljust(_LABEL_WIDTH), "$text-muted")) + body).truncate(self.size.width, ellipsis=True)
                for label, body in rows
            ]
        return Content("\n").join(lines)

    def on_click(self) -> None:
        self.post_message(Ask("back"))
