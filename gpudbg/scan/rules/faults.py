"""What stopped the program, and writes past the end of a buffer."""

from __future__ import annotations

from collections.abc import Iterator

from gpudbg.geometry import show
from gpudbg.scan.finding import Finding, origin, place
from gpudbg.scan.timeline import Step, Timeline, Use
from gpudbg.verdict import Fault
from gpudbg.wording import short_place

_NEAR = 256
"""A write so far past the end has run off it. One further off has a wild index."""
_WIDEST_ACCESS = 16


def findings(timeline: Timeline) -> Iterator[Finding]:
    for step in timeline.examined:
        yield from (_too_small(step, use, use.overrun) for use in step.uses if use.overrun)
    fault = timeline.end
    if not isinstance(fault, Fault):
        return
    if fault.kind == "hang":
        fix = "Look for a loop or a barrier that some threads never leave."
        yield Finding("hang", fault, fault.message, fix, is_suspicion=True)
    elif fault.kind != "exception":
        is_bad_address = "SEGV" in fault.message or "device memory" in fault.message
        yield Finding("crash", fault, fault.message, "Host code cannot use a device pointer." * is_bad_address)
    else:
        launch = next((step for step in timeline.of("launch")[-1:] if not timeline.gap), None)
        yield (launch and _bad_argument(launch, fault, timeline)) or _bad_access(launch, fault)


def _too_small(step: Step, use: Use, past: int) -> Finding:
    allocation = use.spot.allocation
    assert allocation
    size = allocation.call.size
    fix = "Allocate more, or keep the kernel's index below the count."
    if size in step.integers and use.itemsize > 1:
        fix = f"{size:,} is the number of elements: allocate that times {use.itemsize} bytes."
    message = f"`{use.name}` is too small: `{step.kernel}` writes past its {size:,} bytes"
    evidence = f"the launch at {place(step.call)} wrote {past:,} bytes or more beyond the end"
    return Finding("too-small", allocation.call, message, fix, evidence, buffer=allocation)


def _bad_argument(launch: Step, fault: Fault, timeline: Timeline) -> Finding | None:
    stray, where = timeline.stray, f" at {short_place(fault.file, fault.line)}" if fault.file else ""
    evidence = f"the kernel faulted{where}: {fault.message}"
    for use in launch.uses:
        allocation = use.spot.allocation
        if use.is_host:
            message = f"`{launch.kernel}` is given a host pointer for `{use.name}`"
            fix = "Pass the pointer that cudaMalloc gave, and copy the data there."
            return Finding("host-pointer", launch.call, message, fix, evidence)
        if allocation and allocation.freed_by and use.spot.is_freed:
            message = f"`{launch.kernel}` is given `{use.name}`, which was freed at {place(allocation.freed_by)}"
            return Finding("freed-pointer", launch.call, message, "Free it after the launch.", evidence)
    if stray and stray.is_write and 0 <= stray.offset - stray.allocation_size < _NEAR:
        sizes = {use: use.spot.allocation.call.size for use in launch.uses if use.spot.allocation and not use.is_const}
        if len(fitting := [use for use, size in sizes.items() if size == stray.allocation_size]) == 1:
            return _too_small(launch, fitting[0], stray.offset - stray.allocation_size + fitting[0].itemsize)
    return None


def _bad_access(launch: Step | None, fault: Fault) -> Finding:
    uses, at = launch.uses if launch else [], fault if fault.file or not launch else launch.call
    who = f"block {show(fault.block)}, thread {show(fault.thread)}" if fault.block and fault.thread else ""
    text = fault.message.lower()
    if "misaligned" in text:
        odd = [
            f"`{use.name}` is {use.spot.address % 16} bytes past a multiple of 16"
            for use in uses
            if use.spot.address % _WIDEST_ACCESS
        ]
        fix = "A vector access needs an address that is a multiple of its size: pad the offset, or load by element."
        return Finding("misaligned", at, fault.message, fix, "; ".join(filter(None, [*odd, who])) or None)
    if "address" not in text:
        return Finding("device-fault", at, fault.message, "", who or None)
    facts = [f"`{use.name}` is null" for use in uses if not use.spot.address]
    facts += [
        f"nothing has written `{use.name}`" for use in uses if use.is_const and use.before and use.before.is_unwritten
    ]
    if not facts and launch and len(uses) <= 3:
        facts = [f"`{use.name}`: {origin(use.spot.allocation)}" for use in uses if use.spot.allocation]
    fix = "Check the index against the buffer's size, and guard the threads beyond the edge."
    return Finding("out-of-bounds", at, fault.message, fix, "; ".join(filter(None, [who, *facts])) or None)
