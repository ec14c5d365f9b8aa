"""Runs the programs of one launch from the kernel's source, as it is or with some statements replaced."""

from __future__ import annotations

import ast
import contextlib
import inspect
import math
import operator
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from types import ModuleType
from typing import Any

import numpy as np

from gpudbg import dtypes
from gpudbg.arrayfiles.frameworks import to_numpy
from gpudbg.explaining.tiles.language import BUILTINS, FUNCTIONS
from gpudbg.explaining.tiles.statements import VALUE, KernelStatement, compiled, definition_of, statements_of, walk
from gpudbg.explaining.tiles.values import BlockPointer, PointerTile, StorageCells, StoreLog, TileArray, tile
from gpudbg.explaining.triton_launches.launch import Descriptor, TensorView, TritonLaunch
from gpudbg.geometry import Dim3

Variables = dict[str, Any]
WORK_OF_A_CALL, WORK_OF_A_STATEMENT = 2_000, 2_000
"""Work is counted and not timed, so that every machine gives the same lines. A unit is about a nanosecond."""
_MOST_REMEMBERED = 1 << 25
"""Cells in the results that are kept, so that a statement which an edit does not reach need not run again."""


class CannotEvaluate(Exception):
    """The kernel uses what the evaluator lacks, or an edit has made one that Triton would refuse."""


class TooMuchWork(CannotEvaluate):
    """An edited loop does not end, or the launch is too large to evaluate."""


@contextlib.contextmanager
def evaluating() -> Iterator[None]:
    """Goes round the user's code and edits of it, which may raise anything, so that only CannotEvaluate comes out."""
    try:
        yield
    except CannotEvaluate:
        raise
    except Exception as error:
        raise CannotEvaluate from error


@dataclass(frozen=True, eq=False)
class EditedLaunch:
    """How an evaluation departs from the launch."""

    texts: Mapping[KernelStatement, str] = field(default_factory=dict)
    arguments: Mapping[str, Any] = field(default_factory=dict)
    grid: Dim3 | None = None
    zeroed: int | None = None
    """A storage that is filled with zeros first."""


AS_IT_IS = EditedLaunch()


class KernelFunction:
    """A kernel, or a `triton.jit` function that it calls."""

    def __init__(self, evaluator: Evaluator, function: Any) -> None:
        self._evaluator, self.python = evaluator, function.fn
        self.signature = inspect.signature(self.python)
        self.definition = definition_of(self.python)
        self.body = statements_of(self.definition.body, self.python.__code__.co_filename)

    @cached_property
    def scope(self) -> Variables:
        """Its globals, and what it closes over."""
        outer = {**self.python.__globals__, **inspect.getclosurevars(self.python).nonlocals}
        used = {name for statement in walk(self.body) for name in statement.reads}
        used |= {name for name, value in outer.items() if type(value).__name__ == "constexpr"}  # An edit may use them.
        own = {name: self._evaluator.translated(outer[name]) for name in used & outer.keys()}
        return {"__builtins__": self._evaluator.builtins, **own}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        bound = self.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return self._evaluator.call(self, dict(bound.arguments))


class _Module:
    def __init__(self, evaluator: Evaluator, module: ModuleType) -> None:
        self._evaluator, self._module = evaluator, module

    def __getattr__(self, name: str) -> Any:
        vars(self)[name] = found = self._evaluator.translated(getattr(self._module, name))
        return found


class Evaluator:
    """The programs write to `buffers`, and `memory.undo()` takes that back. Raises CannotEvaluate.

    >>> evaluator = Evaluator(launch)
    >>> evaluator.run((0, 0, 0), AS_IT_IS, most_work=10**9)
    >>> [elements.size for _, elements, _ in evaluator.memory.writes]
    [100]
    """

    def __init__(self, launch: TritonLaunch, outputs: set[int] | None = None) -> None:
        """`outputs` are storages that may be written to, beside those that the launch changed."""
        import triton.language

        self.launch, self.memory, self.work, self.statements = launch, StoreLog(), 0, 0
        self._outputs = {key for key, each in launch.storages.items() if each.is_changed} | (outputs or set())
        self.octets = {key: to_numpy(each.before) for key, each in launch.storages.items()}
        self.octets |= {key: self.octets[key].copy() for key in self._outputs}
        self.buffers: dict[tuple[int, Any], StorageCells] = {}
        self.functions: dict[Any, KernelFunction] = {}
        self.builtins: Variables = BUILTINS | {"_is_tile_": lambda value: isinstance(value, TileArray)}
        self.builtins["tl"] = _Module(self, triton.language)
        self._language = FUNCTIONS | {
            "program_id": lambda axis: tile(self._program[axis]),
            "num_programs": lambda axis: tile(self._grid[axis]),
        }
        with evaluating():
            self.kernel: KernelFunction = self.translated(launch.function)
            self.arguments = {name: self.argument(name, value) for name, value in launch.values.items()}
        self.visits: dict[KernelStatement, list[tuple[Dim3, KernelFunction, Variables]]] = {}
        """The variables that each statement met in the programs that were run with `watch`."""
        self.stores: dict[KernelStatement, set[int]] = {}
        """The storages that each wrote to in those."""
        self._known: dict[tuple[Dim3, KernelStatement, int], tuple[list[Any], Variables]] = {}
        self._costs: dict[KernelStatement, int] = {}
        self._room = _MOST_REMEMBERED
        self._begin((0, 0, 0), AS_IT_IS, 0, watch=False)

    def prepare(self, variant: EditedLaunch) -> None:
        """Does what the variant has the host do before the launch."""
        for buffer in self.buffers.values():
            if buffer.storage == variant.zeroed:
                buffer.store(np.arange(buffer.values.size), 0, None)

    def run(self, program: Dim3, variant: EditedLaunch, most_work: float, *, watch: bool = False) -> None:
        self._begin(program, variant, most_work, watch=watch)
        with evaluating():
            self.call(self.kernel, {**self.arguments, **variant.arguments})

    def value_of(self, text: str, program: Dim3, function: KernelFunction, variables: Variables) -> Any:
        """Evaluates an expression for one of `visits`. None if it has no value there."""
        self._begin(program, AS_IT_IS, 10**8, watch=False)
        try:
            return eval(compiled(text, "eval"), function.scope, dict(variables))
        except Exception:  # The text is a guess, and may make no sense.
            return None
        finally:
            self.memory.undo()

    def buffer(self, view: TensorView) -> StorageCells:
        if (key := (view.storage, view.dtype)) not in self.buffers:
            octets, dtype = self.octets[view.storage], dtypes.parse(str(view.dtype))
            values = octets[: octets.size - octets.size % dtype.itemsize].view(dtype)
            self.buffers[key] = StorageCells(view.storage, values, view.storage in self._outputs, self.memory)
        return self.buffers[key]

    def argument(self, name: str, value: Any) -> Any:
        """Gives one of the launch's `values` as the kernel sees it."""
        if isinstance(value, TensorView):
            return PointerTile(self.buffer(value), np.array(value.offset, np.int64))
        if isinstance(value, Descriptor):
            base = self.argument(name, value.base)
            return BlockPointer(base, value.shape, value.strides, None, value.block_shape, value.padding)
        if isinstance(value, tuple):
            return tuple(self.argument(name, part) for part in value)
        is_constant = any(each.name == name and each.is_constexpr for each in self.launch.function.params)
        return tile(value) if type(value) in (int, float) and not is_constant else self.translated(value)

    def translated(self, value: Any) -> Any:
        """Gives what stands for one of Triton's objects here."""
        from triton.language import constexpr, core, dtype
        from triton.runtime.jit import JITFunction

        if isinstance(value, constexpr):
            return self.translated(value.value)
        if isinstance(value, ModuleType):
            return _Module(self, value)
        if isinstance(value, type) and issubclass(value, getattr(core, "tensor_descriptor_base", ())):
            return BlockPointer  # For `isinstance`, by which a kernel takes either a descriptor or a pointer.
        if isinstance(value, dtype):
            return dtypes.parse(_TYPE_NAMES.get(value.name, value.name))
        if str(getattr(value, "__module__", "")).partition(".")[0] == "triton" and (
            function := self._language.get(getattr(value, "__name__", ""))
        ):
            return function
        if isinstance(value, JITFunction):
            if value.fn not in self.functions:
                self.functions[value.fn] = KernelFunction(self, value)
            return self.functions[value.fn]
        return value

    def call(self, function: KernelFunction, variables: Variables) -> Any:
        self.memory.effects += 1  # An edit may lie inside.
        return variables[VALUE] if self._block(function, function.body, variables) else None

    def _begin(self, program: Dim3, variant: EditedLaunch, most_work: float, *, watch: bool) -> None:
        self._program, self._texts, self._is_watching = program, variant.texts, watch
        self._grid, self._may_recall = variant.grid or self.launch.grid, variant.grid is None
        self._has_other_arguments = bool(variant.arguments)
        self._limit, self._passes = self.work + most_work, Counter[KernelStatement]()

    def _block(self, function: KernelFunction, statements: list[KernelStatement], variables: Variables) -> bool:
        """Says whether it returned."""
        for statement in statements:
            self._execute(function, statement, variables)
            if statement.body or statement.orelse:
                for block in self._blocks_of(function, statement, variables):
                    if self._block(function, block, variables):
                        return True
            elif isinstance(statement.node, ast.Return):
                return True
        return False

    def _blocks_of(
        self, function: KernelFunction, statement: KernelStatement, variables: Variables
    ) -> Iterator[list[KernelStatement]]:
        match statement.node:
            case ast.For(target=ast.Name(id=name)):
                for number in variables[VALUE]:
                    variables[name] = number
                    yield statement.body
            case ast.While():
                while variables[VALUE]:
                    yield statement.body
                    self._execute(function, statement, variables)
            case ast.If():
                yield statement.body if variables[VALUE] else statement.orelse
            case _:
                raise NotImplementedError(statement.text)

    def _execute(self, function: KernelFunction, statement: KernelStatement, variables: Variables) -> None:
        self._passes[statement] += 1
        self.statements += 1
        self.work += WORK_OF_A_STATEMENT
        if self.work > self._limit:
            raise TooMuchWork
        key, text = (self._program, statement, self._passes[statement]), self._texts.get(statement)
        inputs = list(map(variables.get, statement.reads))
        if self._is_watching:
            self.visits.setdefault(statement, []).append((self._program, function, dict(variables)))
        known = self._known.get(key) if text is None and self._may_recall else None
        if known and all(map(operator.is_, inputs, known[0])):
            variables.update(known[1])
            return
        effects, written = self.memory.effects, len(self.memory.writes)
        exec(compiled(text or statement.text), function.scope, variables)
        if isinstance(statement.node, ast.Assign):
            for name in statement.writes:
                if type(variables.get(name)) in (int, float):  # Only an annotation keeps it a `constexpr`.
                    variables[name] = tile(variables[name])
        if (cost := self._costs.get(statement)) is None or self._has_other_arguments:  # They may size the tiles.
            cells = max(map(size_of, [*inputs, *map(variables.get, statement.writes)]), default=1)
            cost = statement.calls * (WORK_OF_A_CALL + 2 * cells)
            self._costs.setdefault(statement, cost)
        self.work += cost
        if self._is_watching:
            self.stores.setdefault(statement, set()).update(each[0].storage for each in self.memory.writes[written:])
        if self._is_watching and effects == self.memory.effects and self._room > 0:
            results = {name: variables[name] for name in statement.writes}
            self._known[key] = inputs, results
            self._room -= sum(map(size_of, results.values()))


_TYPE_NAMES = {"int1": "bool", "fp8e4nv": "e4m3", "fp8e5": "e5m2", "fp8e4b8": "e4m3fnuz", "fp8e5b16": "e5m2fnuz"}


def size_of(value: Any) -> int:
    shape = value.block_shape if isinstance(value, BlockPointer) else getattr(value, "shape", ())
    return int(math.prod(shape))
