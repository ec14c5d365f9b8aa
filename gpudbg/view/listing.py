"""The source as the verdict sees it: where the stages stand, and which lines are under suspicion."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

from gpudbg.capture.model import Place
from gpudbg.view.atlas import ENDS, Atlas
from gpudbg.view.numbers import printable


@dataclass(frozen=True)
class Listing:
    file: str
    lines: list[str]
    """Safe to print."""
    stages: Mapping[int, str]
    """By line number."""
    suspects: frozenset[int]
    """The lines from the last good stage to the first bad one."""


def listing(atlas: Atlas, file: str) -> Listing:
    capture = atlas.capture
    text = capture.sources.get(file, "").removesuffix("\n")
    lines = [printable(line) for line in re.split(r"\r?\n", text)] if text else []
    # The built-in stages give way to one of the user's on the same line.
    places = sorted(capture.places.items(), key=lambda item: item[0] not in ENDS)
    stages = {place.line: name for name, place in places if place.file == file}
    return Listing(file, lines, stages, _suspects(atlas, file))


def place_of(atlas: Atlas, stage: str) -> Place | None:
    places = atlas.capture.places
    return places.get(stage) or next(iter(places.values()), None)


def _suspects(atlas: Atlas, file: str) -> frozenset[int]:
    verdict, places = atlas.verdict, atlas.capture.places
    if verdict and verdict.fault and verdict.fault.file == file and verdict.fault.line:
        return frozenset({verdict.fault.line})
    if verdict is None or verdict.first_bad is None or verdict.first_bad.stage == "launch":
        return frozenset()
    start = places.get(verdict.last_good.stage if verdict.last_good else "launch")
    end = places.get(verdict.first_bad.stage)
    if end is None or end.file != file:
        return frozenset()
    if start is None or start.file != file:
        return frozenset({end.line})
    if start.line <= end.line:
        return frozenset(range(start.line, end.line + 1))
    # The way led round a loop, whose ends are not known here, so the kernel's stand in for them.
    first, last = (places[name].line if name in places and places[name].file == file else None for name in ENDS)
    return frozenset((*range(start.line, (last or start.line) + 1), *range(first or end.line, end.line + 1)))
