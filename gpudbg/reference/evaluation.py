"""Evaluates what a recipe expects, on the tensors that one run was launched with."""

from __future__ import annotations

import contextlib
import io
import sys
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from gpudbg import dtypes
from gpudbg.capture.model import Launch, Reading, Run
from gpudbg.dtypes import Array
from gpudbg.errors import InputError
from gpudbg.geometry import Dim
from gpudbg.large_arrays import cell_by_cell
from gpudbg.recipe.expressions import evaluate, evaluate_sizes
from gpudbg.recipe.schema import Tensor
from gpudbg.reference import names, operations, sums, syntax
from gpudbg.reference.arguments import require_agreement
from gpudbg.reference.cache import ModelCache, read_only

_SHADOWABLE = frozenset({"np", "tile", "gpu"})


class Unread(Exception):
    """The value of a name that could not be read from the program. Raised when an expression needs it."""

    def __init__(self, problem: str, advice: str = "Write the expression without it, or try another --method.") -> None:
        super().__init__(problem)
        self.advice = advice


@dataclass(frozen=True)
class Value:
    array: Array
    terms: int = 0
    """The length of the longest sum that went into it; 0 when none was seen."""
    products: tuple[sums.Product, ...] = ()
    """The first and the last matrix product that went into it."""

    @property
    def product(self) -> sums.Product | None:
        """The matrix product that went into it, when there was just one."""
        return self.products[0] if len(self.products) == 1 else None


@dataclass(frozen=True)
class Scope:
    """The names that change from visit to visit."""

    builtins: Mapping[str, Any] = field(default_factory=dict)
    variables: Mapping[str, Any] = field(default_factory=dict)


class Model:
    """Evaluates a recipe's expressions on one run's tensors and arguments."""

    def __init__(self, cache: ModelCache, run: Run, launch: Launch) -> None:
        require_agreement(cache.recipe, launch)
        self.cache = cache
        self.run = run
        self.launch = launch
        self.tensors = frozenset(tensor.name for tensor in cache.recipe.tensors)
        self._structs: dict[str, list[Tensor]] = {}
        for tensor in (each for each in cache.recipe.tensors if each.member):
            self._structs.setdefault(tensor.whole_name, []).append(tensor)
        self._uses: dict[str, tuple[str, ...]] = {}
        self._is_patched = False
        self._given = {**cache.definitions, **cache.recipe.params, **launch.scalars}
        self._builtins = {"np": np, "tile": names.tile, "load": cache.load}
        self._builtins |= {"gridDim": Dim(*launch.grid), "blockDim": Dim(*launch.block)}
        self._stand_ins: Mapping[str, Array] = {}
        self._is_quiet = False
        self._observer: operations.Observer | None = None

    def uses(self, text: str) -> tuple[str, ...]:
        if text not in self._uses:
            used = syntax.free_names(text)
            members = {each.name for name in used for each in self._structs.get(name, ())}
            self._uses[text] = tuple(sorted(used & self.tensors | members))
        return self._uses[text]

    def uses_data(self, text: str) -> bool:
        """Whether its value may depend on the inputs, rather than only on the launch and the visit."""
        return bool(syntax.names(text) & {"load", *self.tensors, *self._structs, *self.cache.definitions})

    def constants(self, text: str) -> list[float]:
        """Returns the floating-point literals, params and arguments that the expression may use."""
        given = (self._given.get(name) for name in syntax.names(text))
        literals = (one for tree in syntax.reached_by(text, self.cache.source) for one in syntax.float_literals(tree))
        return [*literals, *(one for one in given if isinstance(one, float))]

    def copied_from(self, text: str, variables: tuple[str, ...] = ()) -> frozenset[str] | None:
        shadowed = _SHADOWABLE & {*self.tensors, *variables, *self._given}
        if self._given.get("np") is np:
            shadowed -= {"np"}
        return syntax.copied_from(text, self.tensors.difference(variables), shadowed)

    def identity(self, tensor: str) -> Hashable:
        """Returns a key that is equal for the same contents at launch, in any run."""
        reading = self.run.at_launch.get(tensor)
        if reading is None or not _is_whole(reading):
            return object()
        values = reading.values
        # The cache keeps the array, so that its id is not used again.
        content = self.run.hashes.get(f"tensor:{tensor}") or id(self.cache.results.setdefault(id(values), values))
        return (content, values.dtype, values.shape)

    @cached_property
    def conditions(self) -> Hashable:
        """A key that is equal for runs with the same inputs, grid and arguments."""
        launch = self.launch
        return (*map(self.identity, sorted(self.tensors)), launch.grid, launch.block, repr(launch.scalars))

    def numbered(self, tensor: str) -> Array:
        """Returns its cells' row-major numbers, from 1 so that they differ from the zeros round a tile."""
        values = self.run.at_launch[tensor].values
        if len(self.cache.numbers) < values.size:
            # One array serves all tensors of about this size, because filling fresh memory is slow.
            sizes = (reading.values.size for reading in self.run.at_launch.values())
            count = max(size for size in sizes if size <= 2 * values.size)
            self.cache.numbers = np.arange(1, count + 1, dtype=np.int32 if count < 2**31 else np.int64)
        return read_only(self.cache.numbers[: values.size].reshape(values.shape))

    def tensor(self, name: str) -> Array:
        """Returns a tensor as an expression sees it: read-only, and widened to 64 bits. Raises Unread."""
        if name in self._stand_ins:
            return self._stand_ins[name]
        reading = self.run.at_launch.get(name)
        if reading is None or not _is_whole(reading):
            raise Unread(f"`{name}` could not be read at launch" + (f" ({reading.reason})" if reading else ""))
        key = ("tensor", self.identity(name))
        if key not in self.cache.results:
            values = reading.values
            widened = partial(np.array, dtype=_wide(values))
            self.cache.results[key] = values != 0 if values.dtype == bool else cell_by_cell(widened, values)
        return read_only(self.cache.results[key])

    def _structured(self, members: list[Tensor]) -> Array:
        """Returns an array of structs as an expression sees it, with each member widened. Raises Unread."""
        key = ("structs", *((each.name, self.identity(each.name)) for each in members))
        is_as_read = not self._stand_ins and not self._is_patched
        if not is_as_read or (whole := self.cache.results.get(key)) is None:
            rank = len(evaluate_sizes(members[0].shape or "", self._given, key="shape", place=members[0].place))
            whole = dtypes.joined({str(each.member): self.tensor(each.name) for each in members}, rank)
        if is_as_read:
            self.cache.results[key] = whole
        return read_only(whole)

    @contextlib.contextmanager
    def standing_in(self, tensors: Mapping[str, Array]) -> Iterator[None]:
        """Evaluates with these in place of the tensors of the same names."""
        before, self._stand_ins = self._stand_ins, {**self._stand_ins, **tensors}
        try:
            yield
        finally:
            self._stand_ins = before

    @contextlib.contextmanager
    def observed_by(self, observer: operations.Observer) -> Iterator[None]:
        """Has the observer make each operation of an `expect` or `at_launch`, and give its result."""
        self._observer = observer
        try:
            yield
        finally:
            self._observer = None

    @contextlib.contextmanager
    def quiet(self) -> Iterator[None]:
        """Drops what the model prints. In a diagnosis that would be many times over, and of made-up values."""
        before, self._is_quiet = self._is_quiet, True
        try:
            yield
        finally:
            self._is_quiet = before

    @contextlib.contextmanager
    def patched(self, tensor: str, index: Array, values: Array) -> Iterator[None]:
        """Evaluates as if the tensor had held `values` at the row-major `index`."""
        self.tensor(tensor)
        cells = self.cache.results["tensor", self.identity(tensor)].flat
        before = cells[index]
        with np.errstate(invalid="ignore"):
            cells[index] = dtypes.widen(values)
        was_patched, self._is_patched = self._is_patched, True
        try:
            yield
        finally:
            cells[index], self._is_patched = before, was_patched

    def value(self, text: str, scope: Scope, *, key: str, place: str) -> Value:
        """Evaluates an expression. Raises Unread if it needs a name that has no value.

        >>> model.value("tile(A, (2, 2), (0, it))", Scope({"it": 1}), key="expect", place="gemm.toml:9").array
        array([[2., 3.], [6., 7.]])
        """
        builtins = {**self._builtins, **scope.builtins}
        found = {"gpu": SimpleNamespace(**builtins), **builtins, **self._given}
        found |= dict.fromkeys(self.tensors) | dict(scope.variables)
        for name in syntax.free_names(text):
            if name in self.tensors and name not in scope.variables:
                found[name] = self.tensor(name)
            elif name in self._structs and name not in scope.variables:
                found[name] = self._structured(self._structs[name])
            elif isinstance(unread := found.get(name), Unread):
                raise unread
        watcher = self.cache.sums
        watcher.clear()
        # Standard output is for results, and a model's author may have left a `print` in.
        printing = sys.stderr if syntax.free_names(text) & self.cache.definitions.keys() else sys.stdout
        with np.errstate(all="ignore"), contextlib.redirect_stdout(io.StringIO() if self._is_quiet else printing):
            if self._observer is not None and key in ("expect", "at_launch"):
                return self._observed(self._observer, text, found, place)
            try:
                result = eval(sums.instrumented(f"({text}\n)", "<recipe>", "eval"), {**found, sums.NAME: watcher})
            except (Exception, SystemExit):
                result = self._explain_failure(text, found, key, place)
        return Value(as_numbers(result, key, place), watcher.terms, tuple(watcher.products))

    def _observed(self, observer: operations.Observer, text: str, found: dict[str, Any], place: str) -> Value:
        cache = self.cache
        again = cache.observable_definitions
        found |= {name: again[name] for name, one in cache.definitions.items() if found[name] is one and name in again}
        code = operations.instrumented(f"({text}\n)", "<recipe>", "eval")
        cache.hook.observer = observer
        try:
            result = eval(code, {**found, operations.NAME: cache.hook})
        except IndexError as error:
            raise InputError("`expect` indexes out of range", place=place) from error
        finally:
            cache.hook.reset()
        return Value(np.asarray(observer.finish(result)))

    def whole_value(self, text: str, *, key: str, place: str) -> Value:
        """Evaluates an expression that belongs to no visit, once for all runs on the same inputs."""
        if self._stand_ins or self._observer:
            return self.value(text, Scope(), key=key, place=place)
        launch = self.launch
        known = (text, *map(self.identity, self.uses(text)), launch.grid, launch.block, repr(launch.scalars))
        if known not in self.cache.results:
            self.cache.results[known] = self.value(text, Scope(), key=key, place=place)
        value: Value = self.cache.results[known]
        return value

    def _explain_failure(self, text: str, found: dict[str, Any], key: str, place: str) -> Any:
        """Evaluates the text as it was written, so that the message speaks of that."""
        try:
            return evaluate(text, found, key=key, place=place)
        except InputError as error:
            cause, model = error.__cause__, self.cache.recipe.model
            if cause and model and (line := names.place_in(model, cause)):
                error.detail = f"It failed at {line}."
            elif isinstance(cause, NameError) and cause.name in names.PER_THREAD:
                error.hint = f"`{cause.name}` exists only for a per-thread buffer with no layout."
            raise


def _is_whole(reading: Reading) -> bool:
    return reading.valid is None or bool(reading.valid.all())


def _wide(values: Array) -> dtypes.DType:
    return dtypes.widen(np.zeros(1, values.dtype)).dtype


def as_numbers(result: Any, key: str, place: str) -> Array:
    """Returns what a model gave as an array, and refuses anything but numbers."""
    if isinstance(result, np.ndarray) and np.ma.is_masked(result):
        raise InputError(
            f"`{key}` gives masked values", place=place, hint="Fill them, and leave them out with `where`."
        )
    try:
        array = np.asarray(result)
    except (TypeError, ValueError, RuntimeError):
        array = np.array(None)
    if array.dtype.kind not in "biufc" and array.dtype.name not in dtypes.NAMES:
        shown = repr(result)
        raise InputError(
            f"`{key}` gives {shown if len(shown) < 60 else f'a {type(result).__name__}'}",
            place=place,
            hint="It must give a number or an array of numbers.",
        )
    return array
