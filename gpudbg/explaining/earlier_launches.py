"""Looks for the fault in the launches that a wrong output was computed from, by PyTorch or by later kernels."""

from __future__ import annotations

import time
from collections.abc import Callable

from gpudbg.arrayfiles.frameworks import is_torch_tensor
from gpudbg.explaining.observed_call import ObservedCall
from gpudbg.explaining.source_edits.api import Mended, mend_later_outputs
from gpudbg.explaining.source_edits.goals import WantedOutput
from gpudbg.explaining.triton_launches.launch import TensorView, TritonLaunch

MOST_LAUNCHES = 4
MOST_BYTES = 32 << 20
"""Of the launches' memory. Each trial computes all of it again."""


def mend_earlier_launch(
    call: ObservedCall,
    target_of: Callable[[str, TensorView], WantedOutput],
    seconds: float,
    writer: TritonLaunch | None,
) -> tuple[TritonLaunch, Mended] | None:
    """Returns a launch and its mends. `writer` left the wrong output, and has been tried already.

    An edit that only helps does not count, since the fault may as well lie in what comes after the kernel.
    `investigate.upstream` cannot serve here: it needs the device code of every call, and PyTorch's operators have none.
    """
    launches = list(call.observer.launches)
    count = launches.index(writer) if writer else len(launches)
    has_source = any(each.function is not None for each in launches[:count])
    if not has_source or sum(each.size for each in launches) > MOST_BYTES or not (taped := call.with_tape()):
        return None
    from gpudbg.explaining.source_edits.downstream import steps_after, written_by

    launches, deadline = list(taped.observer.launches), time.monotonic() + seconds
    outputs = {name: output for name, output in taped.outputs.items() if is_torch_tensor(output)}
    targets = [target_of(name, TensorView.of(output)) for name, output in outputs.items()]
    suspects = []
    for launch in launches[:count]:
        steps = steps_after(launch, launches, taped.calls or ())
        written = written_by(launch).union(*map(written_by, steps))
        reached = [each for each in targets if each.view.storage in written]
        if launch.function is not None and any(each.wrong.any() for each in reached):
            suspects.append((launch, steps, reached))
    suspects = suspects[-MOST_LAUNCHES:]
    for launch, steps, reached in suspects:
        left = deadline - time.monotonic()
        if (found := mend_later_outputs(launch, steps, reached, left, 1 / len(suspects))).blame:
            return launch, found
    return None
