"""Evaluates a recipe's Python expressions, and turns what they raise into a message about the recipe."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from functools import lru_cache
from types import CodeType
from typing import Any

from gpudbg.errors import GpudbgError, InputError, suggest


@lru_cache(maxsize=1024)
def _compiled(text: str) -> CodeType:
    # The brackets let an expression run over several lines.
    return compile(f"({text}\n)", "<recipe>", "eval")


def evaluate(text: str, names: Mapping[str, Any], *, key: str, place: str) -> Any:
    """The value of the recipe's `key = "text"`. An InputError's `__cause__` is what the expression raised."""
    try:
        return eval(_compiled(text), dict(names))
    except GpudbgError as error:
        error.place = error.place or place
        raise
    except NameError as error:
        raise InputError(
            f"`{key}` uses the unknown name `{error.name}`",
            place=place,
            hint=suggest(error.name or "", names),
        ) from error
    except (Exception, SystemExit) as error:
        reason = error.msg if isinstance(error, SyntaxError) else f"{type(error).__name__}: {error}"
        raise InputError(f'`{key} = "{text}"` failed: {reason}', place=place, hint="Correct the expression.") from error


def evaluate_sizes(text: str, names: Mapping[str, Any], *, key: str, place: str) -> tuple[int, ...]:
    """A shape or strides: whole numbers that are not negative."""
    value = evaluate(text, names, key=key, place=place)
    try:
        sizes = tuple(map(operator.index, value if isinstance(value, tuple | list) else (value,)))
    except TypeError:
        sizes = (-1,)
    if any(size < 0 for size in sizes):
        raise InputError(
            f'`{key} = "{text}"` gives {value!r}',
            place=place,
            hint="It needs whole numbers, none negative, with commas between them. Divide with `//`.",
        )
    return sizes
