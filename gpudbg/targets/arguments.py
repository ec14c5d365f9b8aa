"""A kernel's arguments at its entry. Where the debugger cannot read one by name, a target gives it a stand-in."""

from __future__ import annotations

import re

from gpudbg import dtypes
from gpudbg.errors import InputError, suggest
from gpudbg.mi.records import console
from gpudbg.targets.base import Argument, Missing
from gpudbg.targets.gdb_program import GdbProgram

_NAME = r"(?<![\w.>])[^\W\d]\w*"
"""Not a member's."""


class NamedArguments:
    HINT_WITHOUT_STAND_IN = "Give the tensor's position with `arg`."

    def __init__(self, target: GdbProgram) -> None:
        self._target = target
        self._stand_ins: dict[str, str] = {}
        """The debugger's expression for each argument."""
        self._names: list[str] = []

    def address_of(self, expression: str) -> int:
        used = [name for name in re.findall(_NAME, expression) if name in self._names]
        if unknown := [name for name in used if name not in self._stand_ins]:
            raise InputError(
                f"the debug information does not tell what `{unknown[0]}` holds, so `{expression}` cannot be read",
                hint=self.HINT_WITHOUT_STAND_IN,
            )
        text = re.sub(_NAME, lambda name: self._stand_ins.get(name[0], name[0]), expression)
        found = self._target.describe(text)
        if found is None and "[" in text:
            # The `operator[]` of a std::array is inlined, so the debugger has none to call.
            found = self._target.describe(text.replace("[", "._M_elems["))
        is_address = found is not None and (found.pointer or (found.size == 8 and not found.shape))
        address = self._target.number(found.expression) if found and is_address else None
        if address is not None:
            return address
        if not used:
            raise InputError(
                f"the kernel has no argument `{expression}`", hint=suggest(expression, self._names, "arguments")
            )
        reason = self._target.evaluate(text).error or "it is not a pointer"
        raise InputError(f"cannot read `{expression}` at launch: {reason}", hint="Correct the tensor's `read`.")

    def _named_argument(self, name: str) -> Argument:
        found = self._target.describe(self._stand_ins[name]) if name in self._stand_ins else None
        if found is None:
            return Argument(name, "", False, None)
        if found.pointer:
            return Argument(name, found.type, True, self._target.number(found.expression), found.dtype)
        if found.shape or found.dtype is None:
            return Argument(name, found.type, False, None)
        return self._scalar(name, found.type, found.dtype, found.expression)

    def _scalar(self, name: str | None, type_name: str, dtype: dtypes.DType, expression: str) -> Argument:
        reply = self._target.debugger.attempt(console(f"dump binary value argument {expression}"))
        raw = self._target.dumped("argument", dtype.itemsize, reply)
        value = None if isinstance(raw, Missing) else dtypes.widen(dtypes.decode(raw, dtype)).item()
        return Argument(name, type_name, False, value, dtype)
