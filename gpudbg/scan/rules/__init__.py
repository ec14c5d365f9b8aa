"""Findings, as pure functions of a timeline."""

from __future__ import annotations

from collections.abc import Mapping

from gpudbg.scan.finding import Finding
from gpudbg.scan.rules import absence, data, failures, faults, memsets, order
from gpudbg.scan.timeline import Timeline

FAULTS = (
    *("no-launch", "failed-launch", "failed-call", "memset-failed", "memset-range", "memset-freed", "copy-range"),
    *("copy-freed", "host-pointer", "freed-pointer", "misaligned", "out-of-bounds", "device-fault", "hang", "crash"),
)
"""The kinds that make the verdict `fault`. The others make it `corrupt`."""


def find(
    timeline: Timeline, control: Timeline | None = None, kernel: str | None = None, env: Mapping[str, str] = {}
) -> list[Finding]:
    """Causes come before their effects. `control` is a second run, with zeros in place of the marker."""
    found = [*absence.findings(timeline, kernel, env), *failures.findings(timeline)]
    # Where a kernel never ran, its output says nothing more.
    ran = not any(finding.kind in ("no-launch", "failed-launch") for finding in found)
    found += [*faults.findings(timeline), *memsets.findings(timeline), *order.findings(timeline)]
    found += data.findings(timeline, control) if ran else []
    kept: list[Finding] = []
    for finding in found:
        if not any(_repeats(finding, earlier, timeline.pooled) for earlier in kept):
            kept.append(finding)
    return kept


def _repeats(finding: Finding, earlier: Finding, pooled: bool) -> bool:
    if finding.buffer and finding.buffer is earlier.buffer and not pooled:
        return True
    if finding.kind != earlier.kind or finding.at is None or earlier.at is None:
        return False
    is_same_place = (finding.at.file, finding.at.line) == (earlier.at.file, earlier.at.line)
    return is_same_place and (finding.at.line is not None or finding.message == earlier.message)
