"""A kernel's arguments at its entry: by name in a debug build, and from the parameter bank in a release build."""

from __future__ import annotations

import re
import struct
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from gpudbg import dtypes
from gpudbg.backends.base import Argument, Missing
from gpudbg.backends.cuda.cubin import Cubin, Parameter
from gpudbg.backends.datatypes import scalar_dtype, split_list
from gpudbg.backends.gdb import GdbTarget
from gpudbg.errors import InputError, ToolError, suggest
from gpudbg.mi.records import console


class KernelEntry:
    """Made at the entry stop, with the focus on the device."""

    def __init__(self, target: GdbTarget, declared: Sequence[str]) -> None:
        self._target = target
        self._declared = declared
        self._stand_ins: dict[str, str] = {}
        """The debugger's expression for each argument."""
        self._names: list[str] = []
        said = target.console("info symbol $pc")
        place = re.match(r"(.*?)(?: \+ \d+)? in section \.text\.(\S+) of (.+)", said)
        self._signature, self._symbol, self._image = place.groups() if place else ("", "", "")

    @cached_property
    def module(self) -> Cubin | None:
        try:
            return Cubin(Path(self._image.strip()))
        except (OSError, struct.error, ValueError, IndexError):
            return None

    def arguments(self, names: Sequence[str | None]) -> list[Argument]:
        slots = self.module.parameters(self._symbol) if self.module else []
        # An argument without a name is not among the declared ones, which would shift the positions.
        if self._declared and len(slots) <= len(self._declared):
            self._stand_ins = {name: name for name in self._declared}
            self._names = list(self._declared)
            return [self._declared_argument(name) for name in self._declared]
        if self.module is None:
            raise ToolError(
                "cannot find the kernel's arguments: cuda-gdb did not keep the module's image",
                hint="Check that TMPDIR is writable, or build with `-g -G`.",
            )
        types = self._types()
        types = types if len(types) == len(slots) else [""] * len(slots)
        names = names if len(names) == len(slots) else [None] * len(slots)
        self._names = [name for name in names if name]
        return [self._stored_argument(*parts) for parts in zip(names, types, slots, strict=True)]

    def address_of(self, expression: str) -> int:
        text = re.sub(r"(?<![\w.>])[A-Za-z_]\w*", lambda name: self._stand_ins.get(name[0], name[0]), expression)
        found = self._target.describe(text)
        is_address = found is not None and (found.pointer or (found.size == 8 and not found.shape))
        address = self._target.number(found.expression) if found and is_address else None
        if address is not None:
            return address
        root = next((name for name in re.findall(r"\w+", expression) if name in self._names), None)
        if root is None:
            raise InputError(
                f"the kernel has no argument `{expression}`", hint=suggest(expression, self._names, "arguments")
            )
        if root not in self._stand_ins:
            raise InputError(
                f"the program has no debug information about the type of `{root}`, so `{expression}` cannot be read",
                hint="Add `-g` to its build (the kernel stays optimised), or give the tensor's position with `arg`.",
            )
        reason = self._target.evaluate(text).error or "it is not a pointer"
        raise InputError(f"cannot read `{expression}` at launch: {reason}", hint="Correct the tensor's `read`.")

    def _declared_argument(self, name: str) -> Argument:
        found = self._target.describe(name)
        if found is None:
            return Argument(name, "", False, None)
        if found.pointer:
            return Argument(name, found.type, True, self._target.number(found.expression), found.dtype)
        if found.shape or found.dtype is None:
            return Argument(name, found.type, False, None)
        return _scalar(name, found.type, found.dtype, self._bytes(found.expression, found.size))

    def _stored_argument(self, name: str | None, type_name: str, slot: Parameter) -> Argument:
        if type_name.endswith("*") or (not type_name and slot.size == 8):
            address = self._target.number(f"*(@parameter unsigned long*){slot.address}")
            pointee = type_name.removesuffix("*")
            found = self._target.describe(f"({type_name})0") if type_name else None
            if name and found and address is not None:
                self._stand_ins[name] = f"(({type_name}){address})"
            return Argument(name, type_name, True, address, found.dtype if found else scalar_dtype(pointee))
        dtype = scalar_dtype(type_name)
        if dtype is not None and dtype.itemsize == slot.size:
            argument = _scalar(
                name, type_name, dtype, self._bytes(f"*(@parameter char*){slot.address}@{slot.size}", slot.size)
            )
            if name and argument.value is not None:
                self._stand_ins[name] = f"({argument.value})"
            return argument
        # The host's debug information knows the struct. Its members can be read only from a copy.
        copy = f"$gpudbg_argument_{slot.address}"
        if name and type_name and self._target.number(f"sizeof({type_name})") == slot.size:
            reply = self._target.debugger.attempt(console(f"set {copy} = *(@parameter {type_name}*){slot.address}"))
            if reply.error is None:
                self._stand_ins[name] = copy
        return Argument(name, type_name, False, None)

    def _types(self) -> list[str]:
        signature = self._signature
        if "(" not in signature:  # extern "C": only the host's debug information has them.
            listed = self._target.console(f"info functions -n ^{signature}")
            declared = re.search(rf"\b{re.escape(signature)}\(.*\)(?=;)", listed)
            signature = declared[0] if declared else ""
        depth = 0
        for position in reversed(range(len(signature))):
            depth += (signature[position] == ")") - (signature[position] == "(")
            if depth == 0:
                types = split_list(signature[position + 1 : -1])
                return [re.sub(r"\s*\b(?:const|restrict|__restrict__)$", "", name) for name in types]
        return []

    def _bytes(self, expression: str, size: int) -> bytes | Missing:
        reply = self._target.debugger.attempt(console(f"dump binary value argument {expression}"))
        return self._target.dumped("argument", size, reply)


def _scalar(name: str | None, type_name: str, dtype: dtypes.DType, raw: bytes | Missing) -> Argument:
    value = None if isinstance(raw, Missing) else dtypes.widen(dtypes.decode(raw, dtype)).item()
    return Argument(name, type_name, False, value, dtype)
