"""Index maps, and their text. The text is Python, and means the same in C."""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from gpudbg.dtypes import Array

VISIT_NAMES = ("bx", "by", "bz", "it")


@dataclass(frozen=True)
class Term:
    """`variable // unit % radix * factor`. The variable's top digit has no radix."""

    variable: str
    unit: int
    radix: int | None
    factor: int

    def digit(self, names: Mapping[str, Array]) -> Array:
        quotient = names[self.variable] // self.unit
        return quotient if self.radix is None else quotient % self.radix

    def __str__(self) -> str:
        """Without the factor's sign."""
        factor = abs(self.factor)
        digit = self.variable + (f" // {self.unit}" * (self.unit > 1)) + (f" % {self.radix}" * bool(self.radix))
        if factor == 1:
            return digit
        return f"{factor}*{digit}" if digit == self.variable else f"{digit} * {factor}"


@dataclass(frozen=True)
class Mix:
    """A constant and some terms, added (and perhaps wrapped round) or XORed."""

    terms: tuple[Term, ...] = ()
    constant: int = 0
    xor: bool = False
    wrap: int | None = None

    def __call__(self, names: Mapping[str, Array]) -> Array:
        start = np.full(next(iter(names.values())).shape, self.constant)
        parts = (term.digit(names) * term.factor for term in self.terms)
        total: Array = functools.reduce(operator.xor if self.xor else operator.add, parts, start)
        return total if self.wrap is None else total % self.wrap

    @property
    def is_sum(self) -> bool:
        return not self.xor and self.wrap is None

    def __str__(self) -> str:
        if self.xor:
            return "(" + " ^ ".join(map(str, (*self.terms, *[self.constant] * bool(self.constant)))) + ")"
        parts = [(term.factor < 0, str(term)) for term in self.terms]
        parts += [(self.constant < 0, str(abs(self.constant)))] * bool(self.constant)
        # A leading minus would bind to the variable, and change what `//` and `%` give.
        parts.sort(key=lambda part: part[0])
        text = "".join(f" {'-' if negative else '+'} {part}" for negative, part in parts)
        text = text.removeprefix(" + ") if text.startswith(" + ") else f"0{text}"
        return text if self.wrap is None else f"({text}) % {self.wrap}"


@dataclass(frozen=True)
class Axis:
    """One subscript of the source: where the visit's tile starts, plus the cell's place in the tile."""

    start: Mix | None
    """None when the starts follow no rule."""
    within: Mix

    def __str__(self) -> str:
        if self.start is None:
            return "?" if self.within == Mix() else f"? + {self.within}"
        if self.within.is_sum:
            return str(Mix(self.start.terms + self.within.terms, self.start.constant + self.within.constant))
        return str(self.within) if self.start == Mix() else f"{self.start} + {self.within}"


def merged(terms: Iterable[Term]) -> tuple[Term, ...]:
    """The same terms, with digits that count on from each other joined, largest factor first."""
    joined: list[Term] = []
    for term in sorted(terms, key=lambda term: term.unit):
        for position, low in enumerate(joined):
            if low.radix and (low.variable, low.unit * low.radix, low.factor * low.radix) == (
                term.variable,
                term.unit,
                term.factor,
            ):
                joined[position] = dataclasses.replace(low, radix=term.radix and low.radix * term.radix)
                break
        else:
            joined += [term] * bool(term.factor)
    return tuple(sorted(joined, key=lambda term: -abs(term.factor)))


def by_warp(axes: tuple[Axis, ...], wave_size: int) -> tuple[Axis, ...]:
    """With `warp` and `lane` for `tid`, if the map treats the two apart."""

    def renamed(term: Term) -> Term:
        reach = term.unit * (term.radix or 0)
        if term.variable == "tid" and term.unit % wave_size == 0:
            return dataclasses.replace(term, variable="warp", unit=term.unit // wave_size)
        if term.variable == "tid" and reach and wave_size % reach == 0:
            return dataclasses.replace(term, variable="lane", radix=None if reach == wave_size else term.radix)
        return term

    terms = [tuple(map(renamed, axis.within.terms)) for axis in axes]
    if any(term.variable == "tid" for each in terms for term in each):
        return axes
    return tuple(
        Axis(axis.start, dataclasses.replace(axis.within, terms=each)) for axis, each in zip(axes, terms, strict=True)
    )
