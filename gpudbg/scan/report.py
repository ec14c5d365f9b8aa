"""A scan's answer. These fields are the `--json` output, so they can be added to but not changed."""

from __future__ import annotations

import json

import msgspec

from gpudbg.verdict import EXIT_CODES, Outcome

INTERRUPTED = "The scan was interrupted. This is what it had seen by then."


class ReportedFinding(msgspec.Struct, frozen=True):
    kind: str
    message: str
    file: str | None
    line: int | None
    function: str | None
    """The one that made the call."""
    evidence: str | None
    fix: str | None
    suspicion: bool
    kernel_file: str | None = None
    kernel_line: int | None = None
    """The line inside the kernel, where a trace has found it."""
    rank: int | None = None


class TimelineRow(msgspec.Struct, frozen=True):
    call: str
    what: str
    file: str | None
    line: int | None
    times: int = 1


class ScanCoverage(msgspec.Struct, frozen=True):
    launches: int
    """How many were followed, from the first on."""
    examined: int
    """Of those, the ones whose buffers were read."""
    complete: bool


class ScanReport(msgspec.Struct, frozen=True):
    verdict: Outcome
    findings: tuple[ReportedFinding, ...]
    timeline: tuple[TimelineRow, ...]
    coverage: ScanCoverage
    backend: str
    reasons: tuple[str, ...] = ()
    """Why no finding proves little: what was not seen, and what may or may not be meant."""
    remarks: tuple[str, ...] = ()
    interrupted: bool = False

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.verdict]

    def with_remarks(self, *remarks: str) -> ScanReport:
        return msgspec.structs.replace(self, remarks=(*self.remarks, *remarks))

    def to_json(self) -> str:
        return json.dumps(msgspec.to_builtins(self), separators=(",", ":"))
