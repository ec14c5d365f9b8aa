"""The two ways gpudbg can fail. The command line turns them into one message and an exit code."""

from __future__ import annotations

import contextlib
import difflib
import os
from collections.abc import Iterable, Iterator
from typing import ClassVar


class GpudbgError(Exception):
    """What went wrong, where (`file:line`), what to do about it, and a tool's own output if that helps."""

    exit_code: ClassVar[int] = 4

    def __init__(
        self, message: str, *, place: str | None = None, hint: str | None = None, detail: str | None = None
    ) -> None:
        super().__init__(message)
        self.message = message
        self.place = place
        self.hint = hint
        self.detail = detail

    def __str__(self) -> str:
        headline = f"{self.place}: {self.message}" if self.place else self.message
        return "\n".join(part for part in (headline, self.detail, self.hint) if part)


class InputError(GpudbgError):
    """The recipe, a file or an option is wrong."""

    exit_code = 2


class ToolError(GpudbgError):
    """The compiler, the debugger or gpudbg failed."""

    exit_code = 4


class Mistakes:
    """Gathers a recipe's mistakes to tell them at once, because each try may cost a long build."""

    def __init__(self) -> None:
        self._errors: list[InputError] = []

    def add(self, error: InputError) -> None:
        if all((each.place, each.message) != (error.place, error.message) for each in self._errors):
            self._errors.append(error)

    @contextlib.contextmanager
    def noting(self) -> Iterator[None]:
        """Keeps the InputError that ends the block, and goes on after it."""
        try:
            yield
        except InputError as error:
            self.add(error)

    def raise_all(self) -> None:
        """Raises the first, with the others after its hint."""
        if not self._errors:
            return
        first, *others = self._errors
        if others:
            more = ["The recipe also has these mistakes:", *map(str, others)]
            first.hint = "\n".join([*filter(None, [first.hint]), "", *more])
        raise first


def suggest(wrong: str, known: Iterable[str], noun: str = "names") -> str:
    """A hint that offers the near matches of `wrong`, or else the choices there are."""
    choices = list(dict.fromkeys(known))
    near = [choice for choice in choices if choice.lower() == wrong.lower()]
    near = near or difflib.get_close_matches(wrong, choices, n=3)
    if near:
        return f"Did you mean {' or '.join(f'`{choice}`' for choice in near)}?"
    if not choices:
        return f"There are no {noun}."
    return f"The {noun} are {', '.join(choices[:20])}{', ...' if len(choices) > 20 else ''}."


def describe_failure(error: BaseException) -> str:
    """Puts a failure in a sentence. With GPUDBG_TRACEBACK, one of gpudbg's own is raised instead."""
    if isinstance(error, GpudbgError):
        first_line = f" ({error.detail.splitlines()[0].strip()})" if error.detail else ""
        return f"{error.message}{first_line}. {error.hint or ''}".strip()
    if os.environ.get("GPUDBG_TRACEBACK"):
        raise error
    return f"{type(error).__name__}: {str(error)[:200]}."
