"""Work that never reached the GPU."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from gpudbg.errors import suggest
from gpudbg.scan.finding import ScanFinding, place
from gpudbg.scan.timeline import Timeline
from gpudbg.targets.base import Ended
from gpudbg.targets.symbols import names_kernel


def findings(timeline: Timeline, kernel: str | None, env: Mapping[str, str]) -> Iterator[ScanFinding]:
    if isinstance(end := timeline.end, Ended) and not end.children:
        yield from _in_this_process(timeline, end, kernel, env)


def doubts(timeline: Timeline, kernel: str | None) -> Iterator[str]:
    """With a child process, which is not followed, a launch that was not seen may still have been made."""
    if isinstance(end := timeline.end, Ended) and end.children:
        for finding in _in_this_process(timeline, end, kernel, {}):
            evidence = f" In the process that was followed: {finding.evidence}" if finding.evidence else ""
            yield end.unseen_launch(kernel) + evidence


def _in_this_process(
    timeline: Timeline, end: Ended, kernel: str | None, env: Mapping[str, str]
) -> Iterator[ScanFinding]:
    launches = timeline.of("launch", "graph")
    if timeline.gap or any(step.call.error for step in launches):
        return
    if kernel and launches:
        # One that was passed over may have been it.
        if all(step.call.entry and not names_kernel(step.call.entry.kernel, kernel) for step in launches):
            others = suggest(kernel, (step.kernel for step in timeline.examined), "kernels that it launched")
            message = f"the program {end.how} without launching `{kernel}`"
            yield ScanFinding("no-launch", None, message, "Check the branch that chooses the kernel.", others)
    elif not launches:
        failed = next((step.call for step in timeline.steps if step.call.error), None)
        reasons = list(_reasons(timeline, end, env))
        message = f"the program {end.how} without launching a kernel"
        message += ", so any work ran on the CPU" if end.has_succeeded else ""
        fix = next((fix for _, fix in reasons if fix), "Check the branch that chooses between the CPU and the GPU.")
        yield ScanFinding("no-launch", failed, message, fix, "; ".join(reason for reason, _ in reasons) or None)


def _reasons(timeline: Timeline, end: Ended, env: Mapping[str, str]) -> Iterator[tuple[str, str | None]]:
    if (visible := env.get("CUDA_VISIBLE_DEVICES")) is not None:
        yield f"CUDA_VISIBLE_DEVICES is {visible!r}", None
    for call in [step.call for step in timeline.steps if step.call.error][:2]:
        fix = "Make that failure stop the program, rather than send it down another path."
        yield f"{call.name} at {place(call)} failed with {call.error}", fix
    if not timeline.has_driver:
        fix = "Use a build with GPU support. If this command only starts the real program, scan that one."
        yield "it never loaded the GPU's driver, so it may be built without GPU support", fix
    elif not any(step.to.on_device for step in timeline.of("copy")):
        yield "nothing was copied to the device", None
    if printed := end.output.strip().splitlines()[-1:]:
        yield f"it last printed: {printed[0][:200]}", None
