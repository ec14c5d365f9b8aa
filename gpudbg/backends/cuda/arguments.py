"""A kernel's arguments at its entry: by name in a debug build, and from the parameter bank in a release build."""

from __future__ import annotations

import re
import struct
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from gpudbg.backends.arguments import NamedArguments
from gpudbg.backends.base import Argument
from gpudbg.backends.cuda.cubin import Cubin, Parameter
from gpudbg.backends.datatypes import scalar_dtype
from gpudbg.backends.gdb import GdbTarget
from gpudbg.backends.symbols import parameter_types
from gpudbg.errors import ToolError
from gpudbg.mi.records import console


class KernelEntry(NamedArguments):
    """Made at the entry stop, with the focus on the device."""

    HINT_WITHOUT_STAND_IN = (
        "Add `-g` to its build (the kernel stays optimised), or give the tensor's position with `arg`."
    )

    def __init__(self, target: GdbTarget, declared: Sequence[str]) -> None:
        super().__init__(target)
        self._declared = declared
        said = target.console("info symbol $pc")
        place = re.match(r"(.*?)(?: \+ \d+)? in section \.text\.(\S+) of (.+)", said)
        self.signature, self._symbol, self._image = place.groups() if place else ("", "", "")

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
            return [self._named_argument(name) for name in self._declared]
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
            argument = self._scalar(name, type_name, dtype, f"*(@parameter char*){slot.address}@{slot.size}")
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
        signature = self.signature
        if "(" not in signature:  # extern "C": only the host's debug information has them.
            listed = self._target.console(f"info functions -n ^{signature}")
            declared = re.search(rf"\b{re.escape(signature)}\(.*\)(?=;)", listed)
            signature = declared[0] if declared else ""
        return parameter_types(signature)
