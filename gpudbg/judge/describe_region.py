"""Where the wrong cells lie, in words: "warps 1 and 2", "rows 64-127", "the last 3 columns"."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gpudbg.dtypes import Array, Mask
from gpudbg.geometry import Space
from gpudbg.wording import listing, plural

_MOST_RUNS = 4
"""More runs than this are counted, since a list of them is hard to read."""
_SMALLEST_TILE = 8
_NEARLY_ALL = 0.75
"""The share of a row or an array that counts as all of it. Some cells are right by luck."""


def describe(wrong: Mask, space: Space, wave_size: int = 32) -> str:
    """Say where the true cells lie: `describe(np.arange(100) >= 97, "global")` is "the last 3 elements"."""
    count = int(np.count_nonzero(wrong))
    if count in (0, wrong.size):
        return "everywhere" if count else "nowhere"
    if space == "thread" and wrong.ndim == 2:
        return _in_threads(wrong, wave_size)
    if count == 1:
        return f"at [{', '.join(map(str, np.unravel_index(int(wrong.argmax()), wrong.shape)))}]"
    if wrong.ndim == 2 and (shaped := _border(wrong, count) or _tiles(wrong, count) or _triangle(wrong, count)):
        return shaped
    nouns = (
        ["element"] if wrong.ndim == 1 else [*(f"axis-{axis} slice" for axis in range(wrong.ndim - 2)), "row", "column"]
    )
    return _by_axes(wrong, nouns, wrong.size)


def numbered(hit: Mask, noun: str, *, from_end: bool = False) -> str:
    """Name the true places of a line of flags, as "rows 4-7" or "every 4th row"."""
    starts, stops = _runs(hit)
    count = int(np.count_nonzero(hit))
    if from_end and starts.size == 1 and stops[0] == hit.size and count * 2 < hit.size:
        return f"the last {noun if count == 1 else plural(count, noun)}"
    if starts.size > 2 and (periodic := _periodic(starts, stops, hit.size, noun)):
        return periodic
    if starts.size > _MOST_RUNS:
        return f"{plural(count, noun)} from {starts[0]} to {stops[-1] - 1}"
    words = [word for start, stop in zip(starts, stops, strict=True) for word in _run_words(start, stop)]
    return f"{noun}{'' if count == 1 else 's'} {listing(words)}"


def _run_words(start: int, stop: int) -> list[str]:
    return [f"{start}-{stop - 1}"] if stop - start > 2 else [str(number) for number in range(start, stop)]


def _runs(hit: Mask) -> tuple[Array, Array]:
    changes = np.flatnonzero(np.diff(hit, prepend=False, append=False))
    return changes[0::2], changes[1::2]


def _periodic(starts: Array, stops: Array, size: int, noun: str) -> str | None:
    first, period, width = int(starts[0]), int(starts[1] - starts[0]), int(stops[0] - starts[0])
    regular = (np.diff(starts) == period).all() and (stops == np.minimum(starts + width, size)).all()
    if not regular or first + width > period or starts[-1] + period < size:
        return None
    if width > 1:
        return f"{noun}s {listing(_run_words(first, first + width))} of every {period}"
    if period == 2:
        return f"{'odd' if first else 'even'} {noun}s"
    suffix = "th" if 10 < period % 100 < 14 else {1: "st", 2: "nd", 3: "rd"}.get(period % 10, "th")
    return f"every {period}{suffix} {noun}" + (f" from {first}" if first else "")


def _by_axes(wrong: Mask, nouns: Sequence[str], total: int) -> str:
    hits = [np.asarray(wrong.any(axis=tuple(set(range(wrong.ndim)) - {axis}))) for axis in range(wrong.ndim)]
    parts = [
        numbered(hit, noun, from_end=noun in ("row", "column", "element"))
        for hit, noun in zip(hits, nouns, strict=True)
        if not hit.all()
    ]
    if parts:
        return ", ".join(parts)
    return "nearly everywhere" if np.count_nonzero(wrong) > 0.8 * total else "scattered throughout"


def _in_threads(wrong: Mask, wave_size: int) -> str:
    threads, values = wrong.shape
    if threads <= wave_size:
        return _by_axes(wrong, ["lane", "value"], wrong.size)
    by_warp = np.pad(wrong, ((0, -threads % wave_size), (0, 0))).reshape(-1, wave_size, values)
    hit = np.asarray(by_warp.any(axis=2))
    if threads % wave_size and hit[-1, : threads % wave_size].all() and (hit[:-1].all(1) == hit[:-1].any(1)).all():
        by_warp[-1, threads % wave_size :], hit[-1] = wrong[-1], True
    if not np.array_equal(hit, np.outer(hit.any(axis=1), hit.any(axis=0))) and _runs(hit.ravel())[0].size <= 2:
        return _by_axes(wrong, ["thread", "value"], wrong.size)
    return _by_axes(by_warp, ["warp", "lane", "value"], wrong.size)


def _border(wrong: Mask, count: int) -> str | None:
    """Whole rows together with whole columns, which touch every row and column."""
    rows, columns = (np.count_nonzero(wrong, axis=axis) > _NEARLY_ALL * wrong.shape[axis] for axis in (1, 0))
    if not (rows.any() and columns.any()) or count > _NEARLY_ALL * wrong.size or wrong[~rows][:, ~columns].any():
        return None
    return f"{numbered(rows, 'row', from_end=True)} and {numbered(columns, 'column', from_end=True)}"


def _tiles(wrong: Mask, count: int) -> str | None:
    """Name whole tiles that no choice of rows and columns describes, such as the two off the diagonal."""
    # Two quick tests spare most arrays the counting: their rows and columns say it all, or their corner has no tiles.
    if count > _NEARLY_ALL * np.count_nonzero(wrong.any(axis=0)) * np.count_nonzero(wrong.any(axis=1)):
        return None
    if _whole_tiles(wrong[:256, :256]) is None or (tiles := _whole_tiles(wrong)) is None:
        return None
    if np.array_equal(tiles, np.outer(tiles.any(axis=1), tiles.any(axis=0))):
        return None
    sizes = []
    for _ in range(2):
        run = int(np.gcd.reduce(np.flatnonzero((tiles[1:] != tiles[:-1]).any(axis=1)) + 1))
        sizes.append(run * _SMALLEST_TILE)
        tiles = tiles[::run].T
    places = [f"({row},{column})" for row, column in np.argwhere(tiles)[: _MOST_RUNS + 1]]
    which = listing(places) if len(places) <= _MOST_RUNS else f"{', '.join(places[:_MOST_RUNS])} and more"
    return f"{np.count_nonzero(tiles):,} of the {tiles.size:,} tiles of {sizes[0]} x {sizes[1]}: {which}"


def _whole_tiles(wrong: Mask) -> Mask | None:
    """Which of the smallest tiles are wrong, if each is either that or wholly right."""
    height, width = wrong.shape
    rows, columns = np.arange(0, height, _SMALLEST_TILE), np.arange(0, width, _SMALLEST_TILE)
    # `reduceat` is slow down the columns.
    bands = np.pad(wrong, ((0, -height % _SMALLEST_TILE), (0, 0))).reshape(-1, _SMALLEST_TILE, width)
    counts = np.add.reduceat(bands.sum(axis=1, dtype=np.uint8), columns, 1, np.uint8)
    areas = np.outer(np.diff(rows, append=height), np.diff(columns, append=width))
    return counts > 0 if ((counts == 0) | (counts > _NEARLY_ALL * areas)).all() else None


def _triangle(wrong: Mask, count: int) -> str | None:
    side = wrong.shape[0]
    if wrong.shape[1] != side or side < 4:
        return None
    diagonal = int(np.count_nonzero(wrong.diagonal()))
    if count == diagonal:
        return "on the diagonal"
    if not diagonal and count > _NEARLY_ALL * wrong.size:
        return "off the diagonal"
    for words, lines in (("above", wrong), ("below", wrong.T)):
        if count > 0.3 * wrong.size and not any(lines[row, :row].any() for row in range(side)):
            return f"{'on and ' if diagonal else ''}{words} the diagonal"
    return None
