"""A kernel's arguments, with the program stopped at its entry."""

from __future__ import annotations

from collections.abc import Sequence

from gpudbg import dtypes
from gpudbg.backends.base import Argument, Missing
from gpudbg.backends.gdb import GdbTarget
from gpudbg.errors import InputError, suggest
from gpudbg.mi.records import console


def read_arguments(target: GdbTarget, names: Sequence[str | None]) -> list[Argument]:
    found = [_argument(target, name) for name in _declared(target)]
    # gdb leaves out an argument without a name, which would shift the positions.
    if len(found) + names.count(None) == len(names):
        for position, name in enumerate(names):
            if name is None:
                found.insert(position, Argument(None, "", False, None))
    return found


def address_in(target: GdbTarget, expression: str) -> int:
    found = target.describe(expression)
    is_address = found is not None and (found.pointer or (found.size == 8 and not found.shape))
    address = target.number(found.expression) if found and is_address else None
    if address is not None:
        return address
    reason = target.evaluate(expression).error or "it is not a pointer"
    if reason.startswith("No symbol"):
        hint = suggest(expression, _declared(target), "arguments")
        raise InputError(f"the kernel has no argument `{expression}`", hint=hint)
    raise InputError(f"cannot read `{expression}` at launch: {reason}", hint="Correct the tensor's `read`.")


def _declared(target: GdbTarget) -> list[str]:
    frames = target.debugger.ask("-stack-list-arguments --no-values 0 0").fields["stack-args"]
    return [name for name in frames[0]["args"] if not name.endswith("@entry")]


def _argument(target: GdbTarget, name: str) -> Argument:
    found = target.describe(name if name.isidentifier() else f"'{name}'")
    if found is None:
        return Argument(name, "", False, None)
    if found.pointer:
        return Argument(name, found.type, True, target.number(found.expression), found.dtype)
    if found.shape or found.dtype is None:
        return Argument(name, found.type, False, None)
    reply = target.debugger.attempt(console(f"dump binary value argument {found.expression}"))
    raw = target.dumped("argument", found.size, reply)
    value = None if isinstance(raw, Missing) else dtypes.widen(dtypes.decode(raw, found.dtype)).item()
    return Argument(name, found.type, False, value, found.dtype)
