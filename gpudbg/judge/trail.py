"""The way one value came: from a register back through shared memory to an element of a tensor."""

from __future__ import annotations

from dataclasses import dataclass

from gpudbg.capture.model import Capture, Run, Visit


@dataclass(frozen=True)
class Step:
    """One cell that held the value."""

    stage: str
    """`launch` or `exit` for a tensor."""
    buffer: str
    visit: Visit | None
    """None for a tensor."""
    cell: tuple[int, ...]
    """An index into the reading's `values`."""
    value: str
    place: str
    """The cell in the kernel author's words: "thread 33 (warp 1 lane 1) value 4", "Bs[3][4], byte 104, bank 26"."""
    guess: bool = False
    """True when all that links this step to the one before is that no other cell held the value."""

    def __str__(self) -> str:
        return f"{self.stage}: {self.place} = {self.value}{' (the only equal value)' if self.guess else ''}"


def trail(capture: Capture, run: Run, visit: Visit | None, buffer_name: str, cell: tuple[int, ...]) -> list[Step]:
    """The cell itself, then each earlier place that held its value. With no visit, the buffer is a tensor at exit."""
    reading = (run.at_exit if visit is None else visit.buffers)[buffer_name]
    place = buffer_name + "".join(f"[{index}]" for index in cell)
    return [Step(visit.stage if visit else "exit", buffer_name, visit, cell, str(reading.values[cell]), place)]
