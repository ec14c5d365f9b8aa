"""The changes that are tried at a site, by kind."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from gpudbg.dtypes import Array, DType
from gpudbg.judge.blame.mends.mistakes import FOR_FLOATS, INSTEAD, OPERATORS, SHUFFLES, UNARY
from gpudbg.judge.blame.mends.sites import OtherValue, Site, Sites
from gpudbg.sim import operations as ops
from gpudbg.sim.operations import Arithmetic
from gpudbg.sim.variants import Change, Patch

COMMON, USUAL, RARER, RARE = 1.15, 1.0, 0.85, 0.62
"""How plausible a kind of mistake is, for choosing among lines that can each be mended."""
FIRST_GUESS = 1 / 32
"""The relative size of the trial change from which a factor or an offset is estimated."""
MOST_COPIES = 32
_INVERSES: dict[str, Arithmetic] = {"/": "mul", "-": "add"}


@dataclass(frozen=True, eq=False)
class Edit:
    site: Site
    change: Change
    plausibility: float
    words: str
    """Completes "With ... here"."""
    solved: tuple[str, float] | None = None
    """For a factor or an offset whose amount is searched for: which of the two, and the amount."""
    is_of_type: bool = False
    """Whether it reads the value as another type, which some declaration may have chosen."""
    also: Edit | None = None
    """The other half of a swap."""
    is_of_operator: bool = False
    copies: tuple[Edit, ...] = ()
    """The same change at the line's other calls and unrolled passes."""
    undoes: tuple[Arithmetic, int] | None = None
    """For a factor or a term that it takes out: the operation that would have put it in, and its register."""

    @property
    def patches(self) -> list[Patch]:
        others = (patch for each in (self.also, *self.copies) if each for patch in each.patches)
        return [Patch(self.site.numbers, self.site.position, self.change), *others]


def _typed(site: Site, function: Callable[[Array, Callable[[int], Array]], Any]) -> Change:
    def change(bits: Array, read: Callable[[int], Array]) -> Array:
        return np.asarray(function(bits.view(site.dtype), read)).astype(site.dtype, copy=False).view(bits.dtype)

    return change


def _unary(site: Site, function: Callable[[Array], Any]) -> Change:
    return _typed(site, lambda value, read: function(value))


def _from_registers(site: Site, function: Callable[..., Any], *registers: int) -> Change:
    return _typed(site, lambda value, read: function(*map(read, registers)))


def solved(site: Site, how: str, amount: float) -> Edit:
    """Multiplies a float by 1 + amount, or adds the amount."""
    scale, offset = (1 + amount, 0.0) if how == "factor" else (1.0, amount)
    words = f"{site.name} times {scale:.5g}" if how == "factor" else f"{site.name} + {offset:.5g}"
    if site.constant:
        words = f"{float(site.name) * scale + offset:.5g} for {site.name}"
    return Edit(
        site, _typed(site, lambda v, read: v * scale + offset), USUAL if site.constant else RARE, words, (how, amount)
    )


def tweaks(sites: Sites, site: Site) -> Iterator[Edit]:
    """Another constant, or one more or less of something."""
    if site.constant and site.kind in ("integer", "float"):
        for value in (-math.inf, math.inf) if site.kind == "float" else _constants(sites, site):
            yield Edit(
                site,
                _unary(site, partial(np.full_like, fill_value=np.array(value).astype(site.dtype))),
                USUAL,
                f"{value:g} for {site.name}",
            )
    for form, function in UNARY[site.kind].items():
        words = form.format(site.name)
        if site.constant and site.kind == "integer":
            words = f"{function(sites.trace.initial[site.register].view(site.dtype)[:1])[0]} for {site.name}"
        yield Edit(site, _unary(site, function), USUAL if site.constant else RARER, words)
    for name in ("int8", "uint8", "int16", "uint16") if site.kind == "integer" and not site.constant else ():
        narrowed = _unary(site, operator.methodcaller("astype", name))
        yield Edit(site, narrowed, RARER, f"{site.name} as {name}", is_of_type=True)
    if site.dtype.kind == "f":
        sizes = np.abs(sites.values(site.register, site.steps, after=site.position is None).view(site.dtype))
        typical = float(np.median(sizes[np.isfinite(sizes)])) if np.isfinite(sizes).any() else 0.0
        yield solved(site, "factor", FIRST_GUESS)
        yield solved(site, "offset", FIRST_GUESS * (typical or 1))


def _constants(sites: Sites, site: Site) -> list[int]:
    """The small constants of the kernel, its launch's sizes, and their neighbours by a power of two."""
    dispatch = sites.trace.team.dispatch
    used = {
        value for register, value in sites.program.constants.items() if register in sites.readers and 1 < value < 4096
    }
    own = sites.program.constants[site.register]
    return sorted(
        {*sorted(used)[:12], *dispatch.block, 32, 2 * own + 1, own + 2, own - 2} if abs(own) < 2**30 else {-1}
    )


def operators(sites: Sites, site: Site) -> Iterator[Edit]:
    """Another operator, or none. Each copy that the compiler made of it has its own registers, and so its own patch."""
    if site.position is None and len(site.numbers) <= MOST_COPIES:
        operations = {number: sites.program.operations[number] for number in site.numbers}
        copies = (replace(site, numbers=(number,), register=each.outputs[0]) for number, each in operations.items())
        for first, *others in zip(*map(partial(_other_operators, sites), copies, operations.values()), strict=False):
            yield replace(first, is_of_operator=True, copies=tuple(others))


def _other_operators(sites: Sites, site: Site, operation: ops.Operation) -> Iterator[Edit]:
    inputs = operation.inputs
    if isinstance(operation, ops.Select):
        swapped = _from_registers(site, partial(_other_choice, site.dtype), *inputs)
        yield Edit(site, swapped, USUAL, "the two choices swapped")
    # Only an unoptimised build keeps the lane and the operand apart.
    for name, source in SHUFFLES.items() if isinstance(operation, ops.Shuffle) and len(inputs) == 4 else ():
        shuffled = partial(_shuffled, source, sites.trace.team.warp_size, site.dtype)
        yield Edit(site, _from_registers(site, shuffled, *inputs[:3]), USUAL, f"{name} for the shuffle")
    if not isinstance(operation, ops.Compute):
        return
    sizes, given = [sites.program.sizes[register] for register in inputs], operation.types[1]
    for register, size, side in zip(inputs, sizes, ("first", "second", "third"), strict=False):
        if size == sites.program.sizes[site.register] and operation.meaning != "convert":
            alone = _from_registers(site, operator.methodcaller("view", site.dtype), register)
            yield Edit(site, alone, RARER, f"{site.name}'s {side} operand alone")
    if operation.meaning == "convert" and sizes[0] and given.kind in "iu":
        other = operator.methodcaller("astype", f"{'iu'[given.kind == 'i']}{given.itemsize}")
        yield Edit(site, _from_registers(site, other, inputs[0]), USUAL, "the other signedness", is_of_type=True)
    if len(sizes) != 2 or not all(sizes) or given.itemsize != sizes[0]:
        return
    types = [np.dtype(f"i{size}") if given.kind in "iu" else given for size in sizes]
    for name in INSTEAD.get(operation.meaning, ()):
        if given.kind in "iu" or name in FOR_FLOATS:
            change = _from_registers(site, partial(_on_types, OPERATORS[name], types), *inputs)
            plausibility = COMMON if name.endswith("rounds up") else USUAL
            yield Edit(site, change, plausibility, f"{name if ' ' in name else f'`{name}`'} for {site.name}")
    if sizes[0] == sizes[1] and operation.meaning in ("sub", "div", "rem", "shl", "shr"):
        reverse = _from_registers(site, lambda a, b: operation.function(b, a).view(site.dtype), *inputs)
        yield Edit(site, reverse, USUAL, f"the operands of {site.name} swapped")


def _shuffled(
    source: Callable[[Array, Array], Array], width: int, dtype: DType, bits: Array, *operands: Array
) -> Array:
    """A thread keeps its own value when the lane that it would read is outside the warp."""
    lane, operand = (each.astype(np.int64) for each in operands)
    other = source(lane, operand)
    moves = np.where((other >= 0) & (other < width), other - lane, 0)
    return bits.take(np.arange(bits.size) + moves, mode="clip").view(dtype)


def _other_choice(dtype: DType, yes: Array, no: Array, test: Array) -> Array:
    return np.where(test, no, yes).view(dtype)


def _on_types(function: Callable[[Array, Array], Array], types: list[Any], one: Array, other: Array) -> Array:
    return function(one.view(types[0]), other.view(types[1]))


def _in_reach(sites: Sites, site: Site, *, unused: bool, arguments: bool = False) -> Iterator[OtherValue]:
    """Variables of the site's kind that have a value by then, one for each distinct value."""
    seen = set()
    for other in sites.others:
        if arguments and not sites.is_argument(other.register):
            continue  # Its value, such as the block's size, must not hide an argument that equals it.
        is_fit = other.kind == site.kind != "truth" and other.is_unused == unused and other.register != site.register
        is_visible = other.line is None or other.line.caller is None or other.line.caller == site.line.caller
        if is_fit and is_visible and other.first_step < site.steps[-1]:
            key = sites.values(other.register, site.steps).tobytes()
            if key not in seen:
                seen.add(key)
                yield other


def _with(site: Site, other: OtherValue, function: Callable[[Array, Array], Array]) -> Change:
    return _typed(
        site, lambda v, read: function(v, read(other.register).view(other.dtype).astype(site.dtype, copy=False))
    )


def _in_place_of(site: Site, other: OtherValue) -> Change:
    return _with(site, other, lambda own, theirs: theirs)


def substitutions(sites: Sites, site: Site, *, unused: bool = False) -> Iterator[Edit]:
    """Another variable in place of an operand, or of a value that is loaded."""
    if site.position is not None or isinstance(sites.program.operations[site.numbers[0]], ops.Load):
        for other in _in_reach(sites, site, unused=unused):
            yield Edit(
                site,
                _in_place_of(site, other),
                # To pass over what was loaded may only hide that an earlier kernel stored the wrong thing.
                RARE if site.constant or site.position is None else USUAL,
                f"{other.name} for {site.name}" if other.name != site.name else f"another value of {site.name}",
            )


def other_arguments(sites: Sites, site: Site) -> Iterator[Edit]:
    """One of the kernel's arguments for another, as `width` for `height`. It is a common slip, and cheap to try."""
    if site.position is not None and sites.is_argument(site.register):
        for unused in (True, False):
            for other in _in_reach(sites, site, unused=unused, arguments=True):
                yield Edit(site, _in_place_of(site, other), USUAL, f"{other.name} for {site.name}")


def omissions(sites: Sites, site: Site) -> Iterator[Edit]:
    """An assignment that should not be there: the variable keeps the value that it had."""
    assigned = sites.scene.context(site.line.file).assigned(site.line.line) if site.position is None else []
    for other in _in_reach(sites, site, unused=False) if len(assigned) == 1 else ():
        if other.name == f"`{assigned[0]}`" and other.line != site.line:
            yield Edit(site, _in_place_of(site, other), USUAL, f"{other.name} left as it was")


def insertions(sites: Sites, site: Site, *, unused: bool = False) -> Iterator[Edit]:
    """A term or a factor that was left out."""
    if site.kind in ("integer", "float") and not site.constant:
        for other in _in_reach(sites, site, unused=unused):
            for name in ("+", "*", "-", "/", "min", "^") if site.kind == "integer" else ("+", "*", "-", "/", "max"):
                words = f"{name}({site.name}, {other.name})" if name.isalpha() else f"{site.name} {name} {other.name}"
                undoes = (_INVERSES[name], other.register) if name in _INVERSES and site.kind == "float" else None
                yield Edit(site, _with(site, other, OPERATORS[name]), USUAL if unused else RARE, words, undoes=undoes)


def swaps(sites: Sites, site: Site) -> Iterator[Edit]:
    """Two variables that change places on a line, or on two lines that follow each other."""
    for other in sites.after_on_its_line(site):
        if other.dtype == site.dtype and other.kind == site.kind and other.name != site.name:
            halves = [
                Edit(one, _from_registers(one, operator.methodcaller("view", one.dtype), two.register), USUAL, "")
                for one, two in ((site, other), (other, site))
            ]
            yield replace(halves[0], words=f"{site.name} and {other.name} swapped", also=halves[1])


def revivals(sites: Sites, site: Site) -> Iterator[Edit]:
    """A use for an argument or a variable that the kernel has and never uses."""
    yield from substitutions(sites, site, unused=True)
    yield from insertions(sites, site, unused=True)


Kind = Callable[[Sites, Site], Iterator[Edit]]
KINDS: dict[Kind, float] = {
    operators: 3,
    omissions: 3,
    other_arguments: 5,
    revivals: 1.2,
    tweaks: 1,
    swaps: 0.9,
    substitutions: 0.6,
    insertions: 0.3,
}
"""With the chance of a mend for each edit of the kind, relative to a tweak's."""
