"""What kind of mistake the wrong cells show."""

from __future__ import annotations

from gpudbg.judge.patterns.evidence import Evidence, Sibling, Source
from gpudbg.verdict import Pattern

__all__ = ["Evidence", "Sibling", "Source", "diagnose"]


def diagnose(evidence: Evidence) -> list[Pattern]:
    """The patterns that fit, best first. Never empty."""
    if not evidence.actual[evidence.wrong].any():
        return [Pattern("zeros", "the wrong cells are all zero")]
    return [Pattern("unclassified", "no known pattern fits")]
