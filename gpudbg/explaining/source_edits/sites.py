"""The expressions of a kernel that an edit could replace, and the values that it could use."""

from __future__ import annotations

import ast
import copy
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from gpudbg.explaining.tiles.evaluator import EditedLaunch, Evaluator
from gpudbg.explaining.tiles.statements import VALUE, KernelStatement, walk
from gpudbg.explaining.tiles.values import BlockPointer, PointerTile
from gpudbg.explaining.triton_launches.launch import TensorView
from gpudbg.verdict import CodeLine

Kind = Literal["integer", "float", "truth", "pointer", "block"]
HOLE = "_hole_"
_MOST_SAMPLES = 5
_MAXIMUM, _TAKEN = re.compile(r"= [\w.]*max(?:imum)?\("), re.compile(r"exp2?\(.*? - (\w+)")
_PLAIN = (ast.Name, ast.Constant, ast.Call, ast.Subscript, ast.Attribute)
_UNEDITED_KEYWORDS = ("order", "dtype", "cache_modifier", "eviction_policy", "num_stages", "allow_tf32")


@dataclass(frozen=True, eq=False)
class SourceEdit:
    variant: EditedLaunch
    place: CodeLine
    plausibility: float
    words: str
    """Completes "With ... on this line"."""
    site: Expression | None = None
    new: str = ""
    """The expression that takes the site's place."""
    also: tuple[CodeLine, ...] = ()
    """Other lines at which it could be made as well."""


@dataclass(frozen=True)
class Donor:
    """A value that an edit can bring into a statement."""

    text: str
    kind: Kind
    shape: tuple[int, ...]
    is_unused: bool = False
    is_name: bool = True


def kind_of(value: Any) -> Kind | None:
    if isinstance(value, PointerTile | BlockPointer):
        return "pointer" if isinstance(value, PointerTile) else "block"
    if not isinstance(value, np.ndarray | np.generic | int | float):
        return None
    kinds: dict[str, Kind] = {"b": "truth", "i": "integer", "u": "integer"}
    return kinds.get(np.asarray(value).dtype.kind, "float")


def operand(node: ast.expr) -> str:
    """Gives its text, in brackets unless it binds tighter than any operator."""
    return ast.unparse(node) if isinstance(node, _PLAIN) else f"({ast.unparse(node)})"


def fingerprint(values: Iterable[Any]) -> int:
    return hash(tuple(map(_contents, values)))


def _contents(value: Any) -> object:
    if isinstance(value, BlockPointer):
        parts = (value.shape, value.strides, value.offsets or (), value.block_shape)
        return _contents(value.base), *(int(number) for part in parts for number in part)
    if isinstance(value, PointerTile):
        return value.buffer.storage, _contents(value.elements)
    array = np.asarray(value)
    return array.shape, (array.astype(np.int64) if array.dtype.kind in "iu" else array).tobytes()


class Surroundings:
    """One statement, with a few of the times that it ran."""

    def __init__(self, kernel: KernelSites, statement: KernelStatement) -> None:
        self.kernel, self.statement = kernel, statement
        visits = kernel.evaluator.visits[statement]
        of_first = [number for number, visit in enumerate(visits) if visit[0] == visits[0][0]]
        numbers = dict.fromkeys([of_first[-1], 0, len(visits) - 1, *of_first[1:2], len(visits) // 2])
        self.samples = [visits[number] for number in numbers][:_MOST_SAMPLES]
        self.function, self.variables = self.samples[0][1:]

    def values(self, text: str) -> list[Any] | None:
        found = []
        for sample in self.samples:
            if kind_of(value := self.kernel.evaluator.value_of(text, *sample)) is None:
                return None
            found.append(value)
        return found

    @cached_property
    def sites(self) -> list[Expression]:
        action = self.statement.action
        found = [Expression(self, node, parent) for node, parent in _expressions(action)]
        if isinstance(action, ast.AugAssign) and isinstance(action.target, ast.Name):
            found.append(Expression(self, action.target, action))
        return [site for site in found if site.values]

    @cached_property
    def donors(self) -> list[Donor]:
        """One for each distinct value: variables, expressions from elsewhere in the function, and tensors' strides."""
        kernel, function = self.kernel, self.function
        names = [name for name in (*reversed(self.variables), *function.scope) if not name.startswith("_")]
        unused = {name for name in names if not kernel.uses[function][name]}
        unused |= {name for name in kernel.strides if kernel.evaluator.builtins[name] > 1}
        texts = [*sorted(names, key=lambda name: name not in unused), *kernel.expressions[function], *kernel.strides]
        texts += [f"tl.{name}({axis})" for name in ("program_id", "num_programs") for axis in kernel.axes]
        seen, found = set(), []
        for text in texts:
            if (values := self.values(text)) and (kind := kind_of(values[0])):
                is_constant = kind == "truth" and all(np.all(each) for each in values)
                # Two indices may be equal in the samples by chance.
                is_index = kind == "integer" and text in self.variables and text not in function.signature.parameters
                if ((key := fingerprint(values)) not in seen or is_index) and not is_constant:
                    seen.add(key)
                    shape = tuple(values[0].block_shape if kind == "block" else np.shape(values[0]))
                    found.append(Donor(text, kind, shape, text in unused, text in names))
        return found

    @property
    def only_steadies_a_softmax(self) -> bool:
        """Whether it finds the maximum that is taken from the exponents, or gives that its first value.

        Any number would do there but for overflow, and a constant hides every mistake in rescaling.
        """
        maxima = [each for each in walk(self.function.body) if _MAXIMUM.search(each.text)]
        taken = {name for each in walk(self.function.body) for name in _TAKEN.findall(each.text)}
        steadying = [each for each in maxima if taken & {*each.writes}]
        is_first = "inf" in self.statement.text
        is_running = any({*self.statement.writes} & {*each.reads} & taken for each in steadying)
        return self.statement in steadying or (is_first and is_running)

    @cached_property
    def loads_of_unused_tensors(self) -> list[str]:
        """For a pointer that the kernel never uses: the function's other loads with it, and those of one value."""
        unused = [each.text for each in self.donors if each.kind == "pointer" and each.is_unused]
        nodes = (node for each in walk(self.function.body) for node in ast.walk(each.action))
        loads = [
            text for node in nodes if isinstance(node, ast.Call) and (text := ast.unparse(node)).startswith("tl.load(")
        ]
        forms = [re.sub(r"^tl\.load\(\w+", f"tl.load({HOLE}", each) for each in loads]
        forms += [f"tl.load({HOLE} + {each.text})" for each in self.fitting((), "integer") if each.is_name]
        texts = dict.fromkeys(form.replace(HOLE, name) for name in unused for form in (*forms, f"tl.load({HOLE})"))
        return [text for text in texts if self.values(text)]

    def fitting(self, shape: tuple[int, ...], *kinds: Kind) -> Iterator[Donor]:
        """Yields the donors that broadcast to a shape, with the axes that they need for it."""
        for donor in self.donors:
            if donor.kind not in kinds:
                continue
            if len(donor.shape) == 1 < len(shape):
                for axis in (axis for axis, size in enumerate(shape) if size == donor.shape[0]):
                    index = ", ".join(":" if each == axis else "None" for each in range(len(shape)))
                    sizes = tuple(size if each == axis else 1 for each, size in enumerate(shape))
                    yield Donor(f"{donor.text}[{index}]", donor.kind, sizes, donor.is_unused, donor.is_name)
            elif len(donor.shape) in (0, len(shape)) and all(
                own in (1, size) for own, size in zip(donor.shape, shape, strict=False)
            ):
                yield donor

    def conditions(self, shape: tuple[int, ...]) -> Iterator[tuple[str, bool]]:
        """Yields masks for a shape, and whether the kernel has each already. The others compare an index."""
        yield from ((donor.text, True) for donor in self.fitting(shape, "truth"))
        integers = list(self.fitting(shape, "integer"))
        indices = [each for each in integers if each.shape or not shape]
        for index in indices:
            texts = [f"{index.text} < {each.text}" for each in integers if not each.shape and each.is_name]
            texts += [f"{index.text} >= 0"]
            others = (each for each in integers if each.shape not in (index.shape, ()) or each.is_unused)
            texts += [f"{index.text} {sign} {each.text}" for each in others for sign in (">=", "!=")]
            for text in texts:
                if (values := self.values(text)) and 0 < sum(map(np.sum, values)) < sum(map(np.size, values)):
                    yield f"({text})", False

    def edit(self, text: str, plausibility: float, words: str, line: int | None = None) -> SourceEdit:
        statement = self.statement
        place = CodeLine(statement.file, line or statement.node.lineno)
        return SourceEdit(EditedLaunch({statement: text}), place, plausibility, words)


class Expression:
    """One expression of a statement."""

    def __init__(self, around: Surroundings, node: ast.expr, parent: ast.AST) -> None:
        self.around, self.node, self.parent = around, node, parent
        self.text, self.operand = ast.unparse(node), operand(node)
        self.is_store = isinstance(parent, ast.Expr)
        """Whether it is a whole statement, which is there for its effect."""
        self.values = [0] if self.is_store else around.values(self.text) or []
        self.kind = kind_of(self.values[0]) if self.values and not self.is_store else None
        self.shape: tuple[int, ...] = np.shape(self.values[0]) if self.kind not in (None, "block") else ()
        self.is_constant = not any(isinstance(each, ast.Name) and each.id != "float" for each in ast.walk(node))
        self.tried = {fingerprint(self.values)}

    @cached_property
    def template(self) -> str:
        """The statement, with HOLE in its place."""
        action = self.around.statement.action
        if isinstance(action, ast.AugAssign) and self.node is action.target:
            return f"{self.text} = {ast.unparse(ast.BinOp(ast.Name(HOLE), action.op, action.value))}"
        return with_hole(action, self.node)

    def edit(self, new: str, plausibility: float) -> SourceEdit:
        statement = self.around.statement
        variant = EditedLaunch({statement: self.template.replace(HOLE, f"({new})")})
        return SourceEdit(variant, CodeLine(statement.file, self.node.lineno), plausibility, "", self, new)

    def name_for(self, donor: Donor) -> str:
        """Of the parameters that have a donor's value, gives the one that begins most like this: `stride_bk` for
        `stride_bn`, though `stride_cm` is as large."""
        variables, parameters = self.around.variables, self.around.function.signature.parameters
        if donor.is_unused or donor.kind != "integer" or donor.shape or donor.text not in parameters:
            return donor.text
        key = fingerprint(self.around.values(donor.text) or ())
        equal = (
            name
            for name in parameters
            if type(variables[name]) is type(variables[donor.text])
            and fingerprint(self.around.values(name) or ()) == key
        )
        return max(donor.text, *equal, key=lambda name: len(os.path.commonprefix([name, self.text])))  # noqa: RUF071

    def is_worth_trying(self, new: str) -> bool:
        """Says whether it gives values, on the samples, that neither the kernel nor an earlier edit gave."""
        if self.is_store:
            return True
        if not (values := self.around.values(new)) or (key := fingerprint(values)) in self.tried:
            return False
        self.tried.add(key)
        return True

    def forget(self, new: str) -> None:
        """Lets other edits be tried that give the same values on the samples."""
        if values := None if self.is_store else self.around.values(new):
            self.tried.discard(fingerprint(values))


class KernelSites:
    """Of the statements that the evaluator watched."""

    def __init__(self, evaluator: Evaluator, tensors: dict[str, TensorView], ratios: list[float]) -> None:
        """`ratios` are factors by which an output is off."""
        self.evaluator, self.tensors = evaluator, tensors
        self.factors = [ratio**power for ratio in ratios for power in (1, -1, 2, -2)]
        self.axes = [axis for axis, size in enumerate(evaluator.launch.grid) if size > 1]
        functions = list(evaluator.functions.values())
        self.uses = {each: Counter(name for at in walk(each.body) for name in at.reads) for each in functions}
        self.expressions = {each: _index_expressions(each.body) for each in functions}
        self.labels: dict[str, str] = {}
        """What the user calls each of `strides`, which are names that the kernel does not have."""
        for name, view in tensors.items():
            for axis in (axis for axis, size in enumerate(view.shape) if size > 1):
                self.labels[key := f"_stride_{len(self.labels)}_"] = f"{name}.stride({axis})"
                evaluator.builtins[key] = view.strides[axis]
        self.strides = list(self.labels)
        is_own = {each: not each.python.__module__.startswith("triton.") for each in functions}
        self.statements = [
            Surroundings(self, statement) for statement, visits in evaluator.visits.items() if is_own[visits[0][1]]
        ]

    def behind_stores(self, ignored: set[int]) -> list[Surroundings]:
        """Leaves out the kernel's own statements that serve only to write the `ignored` storages."""
        stores, kernel = self.evaluator.stores, self.evaluator.kernel
        own = [each.statement for each in self.statements if each.function is kernel]
        needed = {each for each in own if each.body or not (stores.get(each) or each.writes)}
        needed |= {each for each in own if stores.get(each, set()) - ignored}
        while more := {
            each for each in own if each not in needed and any({*each.writes} & {*user.reads} for user in needed)
        }:
            needed |= more
        return [each for each in self.statements if each.function is not kernel or each.statement in needed]


def _expressions(parent: ast.AST) -> Iterator[tuple[ast.expr, ast.AST]]:
    """Yields each expression that is read, with its parent. The axes in a subscript are no values."""
    if isinstance(parent, ast.keyword) and parent.arg in _UNEDITED_KEYWORDS:
        return
    is_number = isinstance(parent, ast.UnaryOp) and isinstance(parent.operand, ast.Constant)
    for node in [parent.value] if isinstance(parent, ast.Subscript) else ast.iter_child_nodes(parent):
        if isinstance(node, ast.expr) and not isinstance(getattr(node, "ctx", None), ast.Store) and not is_number:
            yield node, parent
        yield from _expressions(node)


def _index_expressions(statements: list[KernelStatement]) -> list[str]:
    """Gives the sums, products, tests and ranges that read no memory, and that no variable holds."""
    nodes = (
        node
        for statement in walk(statements)
        for node, parent in _expressions(statement.action)
        if isinstance(node, ast.BinOp | ast.Compare) or ast.unparse(node).startswith("tl.arange")
        if not isinstance(parent, ast.Assign) or statement.writes == (VALUE,)
    )
    return list(dict.fromkeys(text for text in map(operand, nodes) if "load(" not in text and len(text) < 40))


def with_hole(action: ast.stmt, node: ast.expr) -> str:
    return ast.unparse(copy.deepcopy(action, {id(node): ast.Name(HOLE)}))
