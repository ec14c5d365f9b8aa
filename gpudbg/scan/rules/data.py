"""What the buffers held before and after each launch, and when they were copied back."""

from __future__ import annotations

from collections.abc import Iterator

from gpudbg.geometry import volume
from gpudbg.scan.finding import Finding, named, origin, place
from gpudbg.scan.timeline import Step, Timeline, Use

_FEWEST_ZEROS = 16
"""A smaller result may well be a count or a flag."""


def findings(timeline: Timeline, control: Timeline | None) -> Iterator[Finding]:
    mistyped = [found for step in timeline.examined for use in step.uses if (found := _wrong_type(step, use, timeline))]
    yield from mistyped
    first, sure = first_non_finite(timeline), first_non_finite(control) if control else None
    if first and control and _only_with_marker(first, sure, control):
        yield from _read_unset(first)
    elif control and sure and not mistyped:
        yield _non_finite(sure, control)
    for step in timeline.examined:
        for use in step.uses:
            if use.is_const and use.before and use.before.is_unwritten and any(each.change for each in step.uses):
                yield _unset_input(step, use, is_sure=False)
    yield from filter(None, (_unwritten_output(step, timeline) for step in timeline.of("copy")))


def first_non_finite(timeline: Timeline) -> Step | None:
    return next((step for step in timeline.examined if step.makes_non_finite), None)


def _only_with_marker(first: Step, sure: Step | None, control: Timeline) -> bool:
    same = [step for step in control.examined if (step.number, step.kernel) == (first.number, first.kernel)]
    return bool(same) and sure is not same[0]


def _read_unset(step: Step) -> Iterator[Finding]:
    """An output holds the marker too, so it is blamed only when no input does."""
    unset = [use for use in step.uses if use.before and use.before.unwritten]
    inputs = [use for use in unset if not use.change and use.before and use.before.is_unwritten]
    inputs = inputs or [use for use in unset if use.before and not use.before.is_unwritten and not use.change]
    if inputs:
        yield _unset_input(step, inputs[0], is_sure=True)
    elif use := step.makes_non_finite:
        yield Finding(
            "unset-input",
            step.call,
            f"`{step.kernel}` reads memory that nothing has set, and that reaches `{use.name}`",
            f"If it adds to `{use.name}`, clear that first: new memory is not zero. Else look for a read past an end.",
            "its result is NaN when new memory holds NaN, and finite when it holds zeros",
            is_suspicion=True,
            buffer=use.spot.allocation,
        )


def _unset_input(step: Step, use: Use, *, is_sure: bool) -> Finding:
    assert use.before and use.spot.allocation
    part = "" if use.before.is_unwritten else f" from element {use.before.first_unwritten:,} on"
    verb = "reads" if is_sure else "is given the input"
    proof = "; the result is NaN when that memory holds NaN, and finite when it holds zeros" if is_sure else ""
    return Finding(
        "unset-input",
        step.call,
        f"`{step.kernel}` {verb} `{use.name}`, but nothing was copied there{part}",
        "Copy it to the device before the launch, and check that copy's direction and size.",
        f"it was allocated at {place(use.spot.allocation.call)}{proof}",
        not is_sure,
        use.spot.allocation,
    )


def _wrong_type(step: Step, use: Use, timeline: Timeline) -> Finding | None:
    """Only for what the host put there: in a pool, or after a kernel, other data may lie in the same bytes."""
    earlier = timeline.steps[: timeline.steps.index(step)] if use.before and use.before.looks_like else []
    copy = next(
        (each for each in reversed(earlier) if each.call.kind == "copy" and each.to.address == use.spot.address), None
    )
    is_managed = use.spot.allocation is not None and use.spot.allocation.call.memory == "managed"
    if (
        not use.before
        or not use.before.looks_like
        or not (copy or is_managed)
        or (use.change and not use.is_const and timeline.pooled)
    ):
        return None
    source = f"{copy.call.name} at {place(copy.call)} put them there; " if copy else ""
    return Finding(
        "wrong-type",
        step.call,
        f"`{step.kernel}` takes `{use.name}` as {use.dtype}, but its bytes look like {use.before.looks_like}",
        f"Convert the data to {use.dtype} before the copy: a copy or a cast keeps the bits.",
        source + use.before.example,
        True,
        use.spot.allocation,
    )


def _non_finite(step: Step, timeline: Timeline) -> Finding:
    use = step.makes_non_finite
    assert use and use.change
    made = use.change
    saw_all = not timeline.cut_buffers and all(each.uses for each in timeline.of("launch"))
    among = "" if saw_all else ", of those that were read,"
    what = " and ".join(
        f"{count:,} {'is' if count == 1 else 'are'} {name}"
        for count, name in ((made.nan, "NaN"), (made.infinite, "infinite"))
        if count
    )
    return Finding(
        "non-finite",
        step.call,
        f"launch {step.number:,}, `{step.kernel}`, is the first{among} to make NaN or infinity, in `{use.name}`",
        "Look for a division by zero, an overflow, or the root or logarithm of a negative number.",
        f"of the values that it writes, {what}; the first is element {made.first_non_finite:,}; its inputs had none",
        buffer=use.spot.allocation,
    )


def _unwritten_output(copy: Step, timeline: Timeline) -> Finding | None:
    found, allocation = copy.copied, copy.source.allocation
    if found is None or allocation is None or copy.call.error:
        return None
    launch, use = copy.used_by if copy.used_by and not copy.after_gap else (None, None)
    at, name = (launch.call, f"`{use.name}`") if launch and use else (copy.call, named(copy.source))
    if found.cells < copy.call.size // (copy.used_by[1].itemsize if copy.used_by else 1):
        name = f"the start of {name}"
    taken = f"{copy.call.name} at {place(copy.call)}"
    fix = "Check the kernel's bounds test and its arguments, and that this is the buffer it writes."
    if found.is_unwritten:
        who = f"`{launch.kernel}` never writes" if launch else "nothing has written"
        evidence = f"{taken} copies back just what the allocation held"
        return Finding("never-written", at, f"{who} {name}", fix, evidence, buffer=allocation)
    if found.unwritten and copy.used_by and copy.used_by[1].dtype is not None:
        written = found.cells - found.unwritten
        entry = copy.used_by[0].call.entry
        if entry and written == volume(entry.grid) * volume(entry.block):
            fix = f"The launch has just {written:,} threads: round the grid's size up."
        message = f"only {written:,} of the {found.cells:,} elements of {name} are written"
        evidence = f"{taken} copies back the rest too, from element {found.first_unwritten:,}"
        return Finding("partly-written", at, message, fix, evidence, True, allocation)
    if launch and use and found.all_zero and found.cells >= _FEWEST_ZEROS and _nothing_changed(timeline):
        evidence = f"{taken} copies back the zeros that it held before; {origin(allocation)}"
        return Finding(
            "never-written", at, f"`{launch.kernel}` leaves {name} all zeros", fix, evidence, True, allocation
        )
    return None


def _nothing_changed(timeline: Timeline) -> bool:
    return not timeline.cut_buffers and not any(use.change for step in timeline.examined for use in step.uses)
