"""The right values at the wrong offset, or read with the wrong stride."""

from __future__ import annotations

import itertools
from functools import partial

import numpy as np

from gpudbg.dtypes import Array, Mask
from gpudbg.judge.comparison.cells import numbers
from gpudbg.judge.patterns.array_diff import ArrayDiff
from gpudbg.judge.patterns.frames import MOST, Frame, Move, search
from gpudbg.large_arrays import PIECE, in_threads
from gpudbg.verdict import Pattern
from gpudbg.wording import listing, plural

_NEIGHBOURS = 12
_MOST_CANDIDATES = 256
_NEAR = sorted(itertools.product(range(-4, 5), repeat=2), key=lambda shift: abs(shift[0]) + abs(shift[1]))[1:]
_IN_RUNS = np.array(list(itertools.product((-1, 1, -2, 2), 2 ** np.arange(12, 2, -1))))
"""A scan that is inclusive for exclusive, or a shuffle from the next lane, goes wrong a block or a warp at a time."""


def shifted(diff: ArrayDiff, frame: Frame) -> Pattern | None:
    rows, columns = frame.place(diff.probe)
    anchors = {rows.size * part // 6 for part in (1, 3, 5)}
    found = [(rows[at], columns[at], _offsets_of(diff, frame, at)) for at in anchors if rows[at] >= 0]
    shifts = [np.stack([there // frame.width - row, there % frame.width - column], 1) for row, column, there in found]
    in_two = np.concatenate([_NEAR, *shifts])
    in_two = in_two[in_two @ (frame.width, 1) != 0]
    along = in_two @ (frame.width, 1)

    def in_memory(by: Array | int, rows: Array, columns: Array) -> Array:
        return frame.offset(rows, columns) + by

    def within_rows(down: Array | int, right: Array | int, rows: Array, columns: Array) -> Array:
        return frame.inside(rows + down, columns + right)

    def round_the_end(by: Array, rows: Array, columns: Array) -> Array:
        return in_memory(by, rows, columns) % frame.flat.size

    def round_each_axis(down: Array, right: Array, rows: Array, columns: Array) -> Array:
        return frame.offset((rows + down) % frame.height, (columns + right) % frame.width)

    if rule := search(diff, frame, in_memory, along, frame.flat.size):
        beyond = _beyond_the_edge(diff, frame, partial(in_memory, rule[0]))
        return _shift_pattern(diff, frame, *_in_rows(rule[0], frame), _rest(beyond))
    if rule := search(diff, frame, within_rows, in_two, frame.flat.size):
        beyond = _beyond_the_edge(diff, frame, partial(within_rows, rule[0], rule[1]))
        # What lies past a row's end is the next row, unless a guard puts its one value there.
        if not _rest(beyond) or np.unique(diff.got[beyond]).size == 1:
            return _shift_pattern(diff, frame, rule[0], rule[1], _rest(beyond))
    # Half a turn is no shift: the two halves have changed places.
    turns = in_two[(2 * abs(in_two) < (frame.height, frame.width)).all(axis=1)]
    if rule := search(diff, frame, round_each_axis, turns, frame.flat.size):
        return _shift_pattern(diff, frame, rule[0], rule[1], ", wrapping round at the ends")
    if rule := search(diff, frame, round_the_end, along[2 * abs(along) < frame.flat.size], frame.flat.size):
        return _shift_pattern(diff, frame, *_in_rows(rule[0], frame), ", wrapping round at the end")

    def within_runs(by: Array, run: Array, rows: Array, columns: Array) -> Array:
        return np.where((columns + by) // run == columns // run, frame.inside(rows, columns + by), -1)

    if rule := search(diff, frame, within_runs, _IN_RUNS[_IN_RUNS[:, 1] < frame.width]):
        return Pattern("shifted", f"{_shift_pattern(diff, frame, 0, rule[0]).message}, within each run of {rule[1]}")
    return None


def _in_rows(offset: int, frame: Frame) -> tuple[int, int]:
    """Split an offset into the nearest number of rows, and the columns that remain."""
    down = round(offset / frame.width)
    return down, offset - down * frame.width


def _beyond_the_edge(diff: ArrayDiff, frame: Frame, move: Move) -> Mask:
    """Which of the sampled wrong cells the move would fetch from outside the frame."""
    return ~frame.prediction(move)(diff.sample)[1]


def _rest(beyond: Mask) -> str:
    """Own up to the wrong cells that a shift does not explain, if they are many."""
    return "" if 1 - beyond.mean() >= MOST else f", except for the {beyond.mean():.0%} that this puts past the edge"


def _offsets_of(diff: ArrayDiff, frame: Frame, at: int) -> Array:
    """Where the frame has the value of one cell of the probe, with that cell's wrong neighbours beside it."""
    row, column = int(diff.probe.rows[at]), int(diff.probe.columns[at])
    start = max(0, column - _NEIGHBOURS // 2)
    beside = start + np.flatnonzero(diff.wrong[row, start : start + _NEIGHBOURS])
    cells = diff.cells(row * diff.wrong.shape[1] + np.array([column, *beside[beside != column]]))
    homes, values = frame.offset(*frame.place(cells)), numbers(cells.of(diff.actual))
    slack = np.broadcast_to(
        2 * diff.evidence.limit.allowance(values, cells.index) + 2 * diff.unit * abs(values), values.shape
    )

    def found_from(first: int) -> Array:
        piece = numbers(frame.flat[first : first + 4 * PIECE]).real
        there = first + np.flatnonzero((piece >= values[0].real - slack[0]) & (piece <= values[0].real + slack[0]))
        for home, value, allowed in zip(homes[1:], values[1:], slack[1:], strict=True):
            if there.size <= 1:
                break
            there = there[abs(numbers(frame.flat.take(there + (home - homes[0]), mode="clip")) - value) <= allowed]
        return there

    offsets = np.concatenate(in_threads(found_from, range(0, frame.flat.size, 4 * PIECE)))
    return offsets[np.argsort(abs(offsets - homes[0]), kind="stable")[:_MOST_CANDIDATES]]


def _shift_pattern(diff: ArrayDiff, frame: Frame, down: int, right: int, proviso: str = "") -> Pattern:
    if frame.height == 1:
        down, right = 0, right + down * frame.width
    steps = [
        f"{plural(abs(step), noun)} {'further on' if step > 0 else 'back'}"
        for step, noun in ((down, frame.row), (right, frame.column))
        if step
    ]
    distance = listing(steps) + (f" in {frame.name}" if frame.name else "")
    if frame.home is None and down * frame.width + right < 0 and diff.count >= 16:
        sources = frame.offset(diff.sample.rows + down, diff.sample.columns + right)
        if sources.min() >= 0 and not diff.wrong.ravel()[sources].any():
            return Pattern(
                "stale", f"{diff.subject} a second copy of the values {distance}, as if a tile was not reloaded"
            )
    return Pattern("shifted", f"{diff.subject} the values that lie {distance}{proviso}")


def repeated(diff: ArrayDiff, frame: Frame) -> Pattern | None:
    """Name a first tile that comes again and again, as from a pointer that never moves on."""
    if frame.home is not None:
        return None
    row, column = divmod(int(diff.wrong.argmax()), frame.width)
    for first, size, noun, move in (
        (row, frame.height, frame.row, lambda period, r, c: frame.offset(r % period, c)),
        (column, frame.width, frame.column, lambda period, r, c: frame.offset(r, c % period)),
    ):
        periods = np.arange(first, max(first - 4, 0), -1)
        if rule := search(diff, frame, move, periods[periods * 2 < size]):
            if rule[0] == 1:
                return Pattern("wrong-stride", f"every {noun} holds {noun} 0's values: a stride of 0")
            return Pattern(
                "stale", f"the first {plural(rule[0], noun)} come again and again, as if an offset never moved on"
            )
    return None


def wrong_stride(diff: ArrayDiff, frame: Frame) -> Pattern | None:
    if frame.pitch is None:
        return None
    of = f"{frame.name} was " if frame.name else ""
    if frame.height > 1 and (words := _wrong_pitch(diff, frame, frame.pitch)):
        return Pattern("wrong-stride", of + words)
    if frame.pitch != frame.width:
        return None
    steps = np.arange(2, 9)
    for verb, move in (
        ("read", lambda step, r, c: frame.offset(r, c) * step),
        ("read", lambda step, r, c: frame.offset(r, c * step)),
        ("written", lambda step, r, c: np.where(frame.offset(r, c) % step, -1, frame.offset(r, c) // step)),
    ):
        rule = search(diff, frame, move, steps) if verb == "read" or not frame.is_source else None
        if rule and (verb == "read" or _gaps_are_unwritten(diff, frame, partial(move, *rule))):
            return Pattern("wrong-stride", f"{of}{verb} with a stride of {rule[0]} elements, not 1")
    return None


def _gaps_are_unwritten(diff: ArrayDiff, frame: Frame, move: Move) -> bool:
    """Whether the cells that a store with this stride would skip are as they were before."""
    gaps = ~frame.prediction(move)(diff.sample)[1]
    held, before = diff.sample.of(diff.actual)[gaps], diff.evidence.before
    if np.unique(numbers(held)).size <= 1:
        return True
    # At its last visit, a buffer may have been another slot of a ring.
    if before is None or before.shape != diff.shape or diff.evidence.space != "global":
        return diff.evidence.space != "thread" or diff.evidence.copy_of is not None
    return bool(np.array_equal(numbers(held), numbers(diff.sample.of(diff.matrix(before))[gaps]), equal_nan=True))


def _wrong_pitch(diff: ArrayDiff, frame: Frame, right: int) -> str | None:
    width, what = frame.width, "row pitch" if frame.row == "row" else "stride between threads"
    pitches = np.unique([*range(max(1, width - 1024), width + 1024), *_likely_pitches(frame)])
    pitches = pitches[pitches <= 8 * max(*frame.values.shape, right)]

    def read(apart: int) -> str | None:
        def move(pitch: Array, top: Array, rows: Array, columns: Array) -> Array:
            offsets: Array = top * apart + (rows - top) * pitch + columns
            return offsets if apart == width else frame.inside(*np.divmod(offsets, apart))

        others = pitches[pitches != apart]
        # A tile's own address may be right, with only the steps from its first row wrong.
        homes = np.zeros(1, int) if frame.home is None else frame.home[frame.home >= 0]
        for top in {0, int(homes.min(initial=frame.flat.size)) // width}:
            if rule := search(diff, frame, move, np.stack([others, np.full_like(others, top)], 1)):
                return f"read with a {what} of {rule[0]}, not {apart}"
        return None

    def written() -> str | None:
        others = pitches[pitches != right]

        def move(pitch: Array | int, rows: Array, columns: Array) -> Array:
            return frame.inside(*np.divmod(rows * right + columns, pitch))

        rule = search(diff, frame, move, others)
        if rule and _gaps_are_unwritten(diff, frame, partial(move, rule[0])):
            return f"written with a {what} of {rule[0]}, not {right}"
        return None

    if frame.is_source:
        return read(right)
    # A padded output that is written without its padding also looks like an input that is read with it.
    return (read(width) or written()) if right == width else (written() or read(width))


def wrong_plane_pitch(diff: ArrayDiff, frame: Frame) -> Pattern | None:
    if len(frame.shape) < 3 or frame.pitch != frame.width:
        return None
    height, right = frame.shape[-2], frame.shape[-2] * frame.width
    sides = {side + padding for side in frame.shape for padding in range(-2, 9) if side + padding > 0}
    pitches = np.array(sorted({0, *sides, *(one * other for one in sides for other in sides)} - {right}))
    rule = search(diff, frame, lambda pitch, r, c: r // height * pitch + frame.offset(r % height, c), pitches)
    of = f"{frame.name} was " if frame.name else ""
    return Pattern("wrong-stride", f"{of}read with a plane pitch of {rule[0]}, not {right}") if rule else None


def _likely_pitches(frame: Frame) -> list[int]:
    """Beyond those near the right one: the other side's length, bytes for elements, and round numbers."""
    sides = [
        side * times // parts for side in frame.values.shape for times in (1, 2, 3, 4, 8) for parts in (1, 2, 4, 8)
    ]
    return [pitch for pitch in (*sides, *range(64, 2 * max(frame.values.shape), 64)[:1024]) if pitch]
