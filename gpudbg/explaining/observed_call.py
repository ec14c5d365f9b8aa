"""One run of the user's function, with the launches that it made."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from gpudbg.explaining.calls import Named
from gpudbg.explaining.triton_launches.observer import LaunchObserver


@dataclass(frozen=True)
class ObservedCall:
    title: str
    given: Named
    """The copies of the arguments that it was called with."""
    outputs: Named
    observer: LaunchObserver
    calls: Sequence[Any] | None = None
    """PyTorch's operators, if a tape recorded them."""
    repeat: Callable[[], ObservedCall | None] | None = None
    """Runs it again with a tape. The first run has none, since the user's code may not run under one."""

    def with_tape(self) -> ObservedCall | None:
        return self if self.calls is not None else self.repeat() if self.repeat else None
