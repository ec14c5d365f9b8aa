"""What is known about a wrong buffer. Only the first three fields are needed; each other one lets more be named."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from gpudbg.dtypes import Array, Mask
from gpudbg.geometry import Space
from gpudbg.judge.comparison.tolerance import EXACT, Bound
from gpudbg.judge.layouts.placing import Placement
from gpudbg.judge.patterns.model_sum import Sum


@dataclass(frozen=True)
class CopySource:
    """The tensor, tile or earlier buffer that a buffer should be a copy of."""

    name: str
    values: Array
    """All of it, in its own shape, and in its own dtype if that is known."""
    index: Array
    """Has the buffer's stored shape: the row-major index in `values` that each cell should hold, or -1 for none."""
    strides: tuple[int, ...] | None = None


@dataclass(frozen=True)
class Sibling:
    """Another buffer of the same visit. It needs a `placement` or a `source` to show a borrowed layout."""

    name: str
    actual: Array
    expected: Array | None = None
    placement: Placement | None = None
    source: CopySource | None = None
    copy_of: str | None = None


@dataclass(frozen=True)
class Evidence:
    """Arrays have the stored shape, unless their field says otherwise."""

    actual: Array
    expected: Array
    wrong: Mask
    limit: Bound = EXACT
    """`Comparison.limit`: how close a value must be to count as explained."""
    name: str = "the array"
    space: Space = "global"
    wave_size: int = 32
    judged: Mask | None = None
    strides: tuple[int, ...] | None = None
    """Of a tensor whose recipe gives them."""
    before: Array | None = None
    """What the cells held before: a tensor at launch, or a buffer at its last visit."""
    may_read_before: Callable[[], bool] = lambda: True
    """False if the kernel never reads those values. Is asked only when they fit, since it may take a simulation."""
    poisoned: Mask | None = None
    """From a poison run: the cells whose bytes were all still 0xFF."""
    elsewhere: Callable[[], Iterable[tuple[str, Array]]] = tuple
    """What is expected at other times and places, nearest first. A label is "iteration 3" or "block (1,0,0)"."""
    other_errors: Callable[[], Iterable[tuple[Array, Array]]] = tuple
    """At other visits of this buffer: what its wrong cells hold, and what they should."""
    tensors: Mapping[str, Array] = field(default_factory=dict)
    """The other tensors, in their own shapes."""
    siblings: Sequence[Sibling] = ()
    source: CopySource | None = None
    """For an `expect` that only indexes. With the siblings' sources, it stands in for layouts that the recipe lacks."""
    copy_of: str | None = None
    """What to call the data: the earlier buffer with the same tile ("Bs"). By default the source's name."""
    placement: Placement | None = None
    operands: tuple[Array, Array] | None = None
    """(M, K) and (K, N), when the expected tile is their product, perhaps plus something. With a `placement`,
    (M, N) is its logical shape."""
    sums: Callable[[], Iterable[Sum]] = tuple
    """The sums that went into the expected values, the last first."""
    has_no_sums: bool = False
    """The model computed the expected values from tensors, and summed nothing."""
