"""The record of one run. It is plain data, and every finding is a function of it."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from pathlib import Path

from gpudbg import dtypes
from gpudbg.backends.base import Argument, Ended
from gpudbg.backends.calls import Call, Stray
from gpudbg.backends.symbols import plain_name
from gpudbg.dtypes import DType
from gpudbg.scan.contents import Change, Contents
from gpudbg.verdict import Fault


@dataclass(eq=False)
class Allocation:
    call: Call
    name: str
    """Of the first kernel argument that it was, or else its number."""
    freed_by: Call | None = None

    def holds(self, address: int) -> bool:
        return self.call.to <= address < self.end

    @property
    def end(self) -> int:
        return self.call.to + self.call.size


@dataclass(frozen=True)
class Spot:
    """An address, as things stood when a call used it."""

    address: int
    allocation: Allocation | None = None
    is_freed: bool = False

    @property
    def offset(self) -> int:
        return self.address - self.allocation.call.to if self.allocation else 0

    @property
    def on_device(self) -> bool:
        return self.allocation is not None and self.allocation.call.memory != "pinned"


@dataclass(eq=False)
class Use:
    """A pointer argument of one launch."""

    name: str
    position: int
    spot: Spot
    dtype: DType | None = None
    is_const: bool = False
    is_host: bool = False
    size: int = 0
    """Bytes to the end of the array, or else to the next argument or the end of the allocation."""
    before: Contents | None = None
    after: Contents | None = None
    change: Change | None = None
    overrun: int = 0
    """Bytes past the end of the allocation that the launch wrote, at least."""

    @property
    def is_float(self) -> bool:
        return self.dtype is not None and dtypes.is_float(self.dtype)

    @property
    def itemsize(self) -> int:
        return 1 if self.dtype is None else self.dtype.itemsize


@dataclass(eq=False)
class Step:
    call: Call
    to: Spot = Spot(0)
    source: Spot = Spot(0)
    number: int = 0
    """For a launch: how many came before it."""
    after_gap: bool = False
    """Whether calls before it went unseen."""
    arguments: list[Argument] = field(default_factory=list)
    uses: list[Use] = field(default_factory=list)
    file: Path | None = None
    """The kernel's source."""
    may_spell_infinity: bool = True
    copied: Contents | None = None
    """What a copy to the host took, as the type that a kernel last took it for."""
    used_by: tuple[Step, Use] | None = None
    """For a copy to the host: the last launch that had the buffer."""

    @property
    def kernel(self) -> str:
        return plain_name(self.call.entry.kernel) if self.call.entry else "a kernel"

    @property
    def integers(self) -> list[int]:
        return [each.value for each in self.arguments if not each.pointer and isinstance(each.value, int)]

    @property
    def makes_non_finite(self) -> Use | None:
        """The output that gets NaN or infinity which no input held. A mask or a fill has them on purpose."""
        inputs = [use.before for use in self.uses if use.before]
        for use in self.uses:
            made = use.change
            if made is None or made.first_non_finite is None or any(contents.nan for contents in inputs):
                continue
            if not made.nan and (made.only_minus_infinity or any(contents.infinite for contents in inputs)):
                continue
            is_alone = not any(other.is_float for other in self.uses if other is not use)
            is_given = any(each.value == math.inf for each in self.arguments)
            is_fill = is_alone and made.infinite >= 0.9 * made.cells and (is_given or self.may_spell_infinity)
            if made.nan or not is_fill:
                return use
        return None


@dataclass
class Timeline:
    steps: list[Step] = field(default_factory=list)
    end: Fault | Ended | None = None
    """None when gpudbg ended the run."""
    stray: Stray | None = None
    pooled: bool = False
    """Whether buffers are cut from larger allocations."""
    gap: str | None = None
    """Why the calls from some launch on were not all followed."""
    non_finite_in_gap: bool = False
    cut_buffers: list[str] = field(default_factory=list)
    """Those that were not read whole."""
    has_driver: bool = True

    def take_places_from(self, other: Timeline) -> None:
        """Python tells a call's line only once the program runs on, so a run that is ended at a launch lacks it."""
        for own, known in zip(self.of("launch"), other.of("launch"), strict=False):
            if own.call.file is None and not known.after_gap and own.kernel == known.kernel:
                own.call.file, own.call.line = known.call.file, known.call.line

    def of(self, *kinds: str) -> list[Step]:
        return [step for step in self.steps if step.call.kind in kinds]

    @property
    def examined(self) -> list[Step]:
        return [step for step in self.of("launch") if step.call.entry]
