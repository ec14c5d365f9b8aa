"""Reads a stage's variables, registers and LDS offsets in the active lanes of a wave."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from gpudbg.errors import InputError
from gpudbg.geometry import Space
from gpudbg.mi.debugger import Reply
from gpudbg.mi.records import console, quote
from gpudbg.recipe.reads import lds_offset, registers
from gpudbg.targets.base import Arrival, Data, Missing, Read, Variable
from gpudbg.targets.datatypes import FIXED_PATH, TypeDescription
from gpudbg.targets.gdb import GdbTarget
from gpudbg.targets.rocm.memory import Address, RocmMemory
from gpudbg.targets.rocm.waves import Lanes, WaveDispatch, lanes_of

_NAME = re.compile(r"(?<![\w.])(?<!->)[^\W\d][\w:]*")
_NOT_IN_MEMORY = re.compile(r"not located in memory|lvalue|[Aa]ddress requested")


class Variables:
    """For one dispatch."""

    def __init__(self, target: GdbTarget, memory: RocmMemory, dispatch: WaveDispatch) -> None:
        self._target, self._memory, self._dispatch = target, memory, dispatch

    def locate_place(self, arrival: Arrival, expression: str) -> Variable:
        """Registers, or an LDS offset."""
        if lds_offset(expression) is not None:
            return Variable(expression, "LDS offset", None, (), 1, pointer=True, space="shared")
        names = registers(expression)
        if isinstance(rows := self._registers(lanes_of(arrival), names), Missing):
            raise InputError(
                f"cannot read `{expression}` at stage `{arrival.stage}`: {rows.reason}",
                hint="A wave has only the registers that its kernel uses. See the kernel's disassembly.",
            )
        return Variable(expression, "registers", np.dtype(np.int32), (len(names),), 4 * len(names), False, "thread")

    def space_of(self, arrival: Arrival, variable: TypeDescription) -> Space:
        lanes = lanes_of(arrival)
        (address,) = self._addresses(lanes, [_pointer_to(variable)])
        if address is None:
            # A pointer that is optimised out here says nothing of its space, and its values will be missing.
            return "global" if variable.pointer else "thread"
        return address.kind

    def require_known_lds(self, arrival: Arrival, expression: str) -> None:
        """Refuses a doubtful LDS address. Some compilers record 0 for every LDS variable.

        No address is believed that another variable has too. Address 0 must also be that of a variable that fills
        LDS, or of one beside others that lie elsewhere.
        """
        lanes = lanes_of(arrival)
        used = list(dict.fromkeys(_NAME.findall(expression)))
        for name, offset in self._recorded_offsets(lanes, used).items():
            neighbours = [other for other in self._target.names_in_scope(arrival) if other != name]
            others = self._recorded_offsets(lanes, neighbours).values()
            is_likely = offset or others or self._target.number(f"sizeof({name})") == self._dispatch.shared_size
            if offset in others or not is_likely:
                raise InputError(
                    f"cannot tell where `{name}` lies at stage `{arrival.stage}`: the debug information puts it at "
                    f"LDS address {offset}, as some compilers do for every __shared__ variable",
                    hint="Read it through a pointer or a reference in the kernel, give its offset "
                    '(`read = "local#0x400"`, with `dtype` and `shape`), use taps, '
                    "or let gpudbg build the program from `sources`.",
                )

    def read(self, read: Read) -> Data:
        lanes, expression = lanes_of(read.arrival), read.variable.expression
        if names := registers(expression):
            rows = self._registers(lanes, names)
            return Data([rows if isinstance(rows, Missing) else rows[lane][: read.size] for lane in lanes.lanes])
        places = self._places(lanes, read.variable)
        if places is None:
            return Data(self._values(lanes, read))
        if not read.per_thread:
            offsets = frozenset(place.offset for place in places if isinstance(place, Address))
            return Data(self._contents(lanes, places[:1], read.size), offsets)
        first = places[0]
        if isinstance(first, Address) and first.space == "private_lane" and len(places) > 2 and len(set(places)) == 1:
            chunks = self._memory.read_across(lanes, first, read.size, self._dispatch.wave_size)
            if chunks is not None:
                return Data(chunks)
        return Data(self._contents(lanes, places, read.size))

    def _places(self, lanes: Lanes, variable: Variable) -> list[Address | Missing] | None:
        """Finds where the data lies for each lane. None for a value that is in registers, or computed."""
        if (offset := lds_offset(variable.expression)) is not None:
            return [Address("local", offset)] * len(lanes.lanes)
        pointer = _pointer_to(variable)
        (reply,) = self._evaluate(lanes, [pointer])
        if not variable.pointer and _NOT_IN_MEMORY.search(reply.error or ""):
            return None
        first = Address.parse(reply)
        # No pointer or reference is on the way to such an address, so the lanes cannot differ in it.
        if first and not first.is_generic and not variable.pointer and FIXED_PATH.fullmatch(variable.expression):
            return [first] * len(lanes.lanes)
        commands = [f"-data-evaluate-expression {lanes.options(lane)} {quote(pointer)}" for lane in lanes.lanes[1:]]
        return [Address.parse(each) or _why(each) for each in (reply, *self._target.debugger.send(commands))]

    def _contents(self, lanes: Lanes, places: Sequence[Address | Missing], size: int) -> list[bytes | Missing]:
        wanted = [(lane, place) for lane, place in zip(lanes.lanes, places, strict=False) if isinstance(place, Address)]
        found = iter(self._memory.read(lanes, wanted, size))
        return [next(found) if isinstance(place, Address) else place for place in places]

    def _values(self, lanes: Lanes, read: Read) -> list[bytes | Missing]:
        asked = lanes.lanes if read.per_thread else lanes.lanes[:1]
        dumps = [
            console(f"dump binary value lane{lane} {read.variable.expression}", lanes.options(lane)) for lane in asked
        ]
        values = [
            self._target.dumped(f"lane{lane}", max(read.variable.size, read.size), reply)
            for lane, reply in zip(asked, self._target.debugger.send(dumps), strict=True)
        ]
        return [_plain(value.reason) if isinstance(value, Missing) else value[: read.size] for value in values]

    def _registers(self, lanes: Lanes, names: Sequence[str]) -> list[bytes] | Missing:
        """Reads registers in every lane, active or not. A vector register prints as an array, a value a lane."""
        rows = []
        for name, reply in zip(names, self._evaluate(lanes, names), strict=True):
            listed = re.fullmatch(r"\{(-?\d+(?:, -?\d+)*)\}", reply.fields.get("value", ""))
            if listed is None or listed[1].count(",") + 1 < self._dispatch.wave_size:
                return Missing(reply.error or f"the wave has no register {name}")
            rows.append([int(number) for number in listed[1].split(",")][: self._dispatch.wave_size])
        return [values.tobytes() for values in np.array(rows).T.astype("<i4")]

    def _recorded_offsets(self, lanes: Lanes, names: Sequence[str]) -> dict[str, int]:
        """Gives the offsets of those variables that the debug information puts in LDS."""
        found = zip(names, self._addresses(lanes, [f"&{name}" for name in names]), strict=True)
        return {name: at.offset for name, at in found if at and at.space == "local" and not at.is_generic}

    def _addresses(self, lanes: Lanes, pointers: Sequence[str]) -> list[Address | None]:
        return [Address.parse(reply) for reply in self._evaluate(lanes, pointers)]

    def _evaluate(self, lanes: Lanes, expressions: Sequence[str]) -> list[Reply]:
        return self._target.debugger.send(
            [f"-data-evaluate-expression {lanes.options()} {quote(expression)}" for expression in expressions]
        )


def _pointer_to(variable: Variable | TypeDescription) -> str:
    """Gives the variable's address with no cast, which would drop the address space."""
    return variable.expression if variable.pointer else f"&({variable.expression})"


def _why(reply: Reply) -> Missing:
    return _plain(reply.error or f"its address is {reply.fields.get('value')}")


def _plain(reason: str) -> Missing:
    return Missing("optimised out" if "optimized out" in reason else reason)
