"""Values that are there, but make no sense: those of another type, NaN and infinity."""

from __future__ import annotations

from collections.abc import Iterator

from gpudbg.scan.finding import ScanFinding, place
from gpudbg.scan.timeline import ApiCall, PointerArgument, Timeline


def wrong_types(timeline: Timeline, *, casts_bits: bool = False) -> Iterator[ScanFinding]:
    for number, step in enumerate(timeline.steps):
        for use in step.uses if step.code.casts_bits == casts_bits else ():
            if use.before and use.before.looks_like and _computes_with(step, use, timeline.pooled):
                yield from _wrong_type(step, use, timeline.steps[:number])


def _computes_with(step: ApiCall, use: PointerArgument, pooled: bool) -> bool:
    """Whether the kernel does arithmetic on the buffer, and does not just overwrite it or move its bits."""
    if use.is_only_written or (pooled and use.change and not use.is_const):
        return False
    outputs = [other.after for other in step.uses if other.change and other.after]
    return not any(use.before and output.checksum == use.before.checksum for output in outputs)


def _wrong_type(step: ApiCall, use: PointerArgument, earlier: list[ApiCall]) -> Iterator[ScanFinding]:
    """Reports bytes of another type that the host has just put there. A kernel may reuse a buffer as any type."""
    assert use.before and use.spot.allocation
    address = use.spot.address
    copies = [each for each in earlier if each.call.kind == "copy" and each.to.address == address]
    since = earlier[earlier.index(copies[-1]) :] if copies else earlier
    is_reused = any(other.spot == use.spot for each in since for other in each.uses)
    if is_reused or not (copies or use.spot.allocation.call.memory == "managed"):
        return
    source = f"{copies[-1].call.name} at {place(copies[-1].call)} put them there; " if copies else ""
    yield ScanFinding(
        "wrong-type",
        step.call,
        f"`{step.kernel}` takes `{use.name}` as {use.dtype}, but its bytes look like {use.before.looks_like}",
        f"Convert the data to {use.dtype} before the copy: a copy or a cast keeps the bits.",
        source + use.before.example,
        is_suspicion=True,
        buffer=use.spot.allocation,
    )


def non_finite(step: ApiCall, timeline: Timeline) -> ScanFinding:
    use = step.makes_non_finite
    assert use and use.change
    made = use.change
    saw_all = not timeline.cut_buffers and all(each.uses for each in timeline.of("launch"))
    among = "" if saw_all else ", of those that were read,"
    inputs = "they may come from an input that was not read" if step.has_unread_memory else "its inputs had none"
    return ScanFinding(
        "non-finite",
        step.call,
        f"launch {step.number:,}, `{step.kernel}`, is the first{among} to make NaN or infinity, in `{use.name}`",
        "Look for a division by zero, an overflow, or the root or logarithm of a negative number.",
        f"of the values that it writes, {made.tally}; the first is element {made.first_non_finite:,}; {inputs}",
        is_suspicion=step.has_unread_memory,
        buffer=use.spot.allocation,
    )


def doubts(timeline: Timeline) -> Iterator[str]:
    for step in timeline.examined:
        for use in step.non_finite_outputs:
            # One with no such reason comes here only when its second run was interrupted, or gave no NaN.
            why = step.why_meant(use)
            yield f"`{step.kernel}` puts NaN or infinity in `{use.name}`." + (
                f" {why}, so that may be meant." if why else ""
            )
    for finding in wrong_types(timeline, casts_bits=True):
        yield f"{finding.message}. The kernel casts bits, so that may be meant."
