"""A program that says itself that it has failed. That proves nothing about its kernels, but rules out `clean`."""

from __future__ import annotations

import re
from collections.abc import Iterator

from gpudbg.scan.timeline import Timeline
from gpudbg.targets.base import Ended

_FAILURE = re.compile(
    r"\b(?:fail(?:s|ed|ures?)?|mismatch(?:es|ed)?|incorrect|wrong|(?<!not )differ(?! by))\b"
    r"|(?:\bnot|n't) (?:match|pass(?:ed)?|equal|close|correct|ok)\b"
    r"|^\W*(?:\w+ )?error\b(?!\W*\d)|\b[1-9]\d* errors\b|\berrors *[:=] *[1-9]",
    re.IGNORECASE,
)
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_NONE_FAILED = re.compile(
    r"\b(?:no|0|zero|without) +(?:\w+ +)?\w+|\w+ *[:=] *(?:0(?:\.0*)?|none|false)(?![\w.])", re.IGNORECASE
)
"""As in `0 tests failed`, `no error` and `mismatches: 0`."""


def doubts(timeline: Timeline) -> Iterator[str]:
    if not isinstance(end := timeline.end, Ended):
        return
    lines = _COLOUR.sub("", end.output).strip().splitlines()
    told = next(filter(tells_of_failure, lines), None)
    advice = "To find wrong values, start with `gpudbg init`."
    if told is not None:
        yield f"The program reports a failure: `{told.strip()[:200]}`. It {end.how}. {advice}"
    elif not end.has_succeeded:
        printed = "".join(f" It last printed `{line.strip()[:200]}`." for line in lines[-1:])
        yield f"The program {end.how}.{printed} {advice}"


def tells_of_failure(line: str) -> bool:
    """Whether a line of output reads as `Test FAILED` does, and not as `0 failed` or `max error: 1e-7`."""
    return _FAILURE.search(_NONE_FAILED.sub("", line)) is not None
