"""What the author of a Triton kernel may have meant in place of an expression or a statement."""

from __future__ import annotations

import ast
import copy
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace

from gpudbg.explaining.source_edits.sites import Donor, Expression, SourceEdit, Surroundings, kind_of, operand
from gpudbg.explaining.tiles.evaluator import EditedLaunch
from gpudbg.explaining.tiles.statements import KernelStatement, walk
from gpudbg.verdict import CodeLine

TELLING, USUAL, RARER, RARE, FAR_FETCHED = 1.2, 1.0, 0.85, 0.7, 0.55
"""How plausible a kind of mistake is. It is telling when it is a notorious one, or explains an unused variable."""
Meant = Iterator[tuple[str, float]]
"""Expressions for a site, each with its plausibility."""

_SIGNS: dict[type, str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%", ast.LShift: "<<",
    ast.RShift: ">>", ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^", ast.And: "and", ast.Or: "or",
}  # fmt: skip
_LIKE_SIGNS = ("+ - *", "* /", "// % *", "/ //", "<< >>", "& | ^", "and or")
_LIKE_FUNCTIONS = (
    "exp exp2", "log log2", "sqrt rsqrt", "sum max min", "maximum minimum", "argmax argmin", "sin cos",
    "floor ceil", "store atomic_add", "program_id num_programs",
)  # fmt: skip
_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_FLOATS = ("0.0", "1.0", "float('-inf')", "float('inf')", "-1.0", "0.5", "2.0")
_OF_A_FLOAT = (
    "-{}", "{} * {}", "1 / {}", "1 - {}", "{} + 1", "{} - 1", "2 * {}", "0.5 * {}", "tl.abs({})", "tl.sqrt({})",
    "tl.exp({})", "tl.log({})", "tl.sigmoid({})", "tl.maximum({}, 0.0)", "{} * 1.44269504", "{} * 0.69314718",
    "{} + 0.5", "tl.floor({} + 0.5)", "tl.where({} == float('-inf'), 0.0, {})", "tl.where({} == 0, 1.0, {})",
)  # fmt: skip
_OF_AN_INTEGER = ("{} + 1", "{} - 1", "2 * {}", "{} // 2", "-{}", "tl.maximum({}, 0)", "{}.to(tl.int64)", "{} & 15")
_RANGES = ((-127, 127), (-128, 127), (0, 255), (-448, 448), (-8, 7), (0, 15))
"""Of the types that values are quantised to."""
_MOST_CELLS_TO_TURN = 1024
"""A row that is made a column may be multiplied by another row."""


def _like(groups: tuple[str, ...], word: str) -> list[str]:
    return [other for group in map(str.split, groups) if word in group for other in group if other != word]


def _called(node: ast.AST) -> str:
    return getattr(node.func, "attr", getattr(node.func, "id", "")) if isinstance(node, ast.Call) else ""


def _for(donor: Donor, plausibility: float) -> float:
    return TELLING if donor.is_unused else plausibility if donor.is_name else 0.85 * plausibility


def operators(site: Expression) -> Meant:
    """Another operator or function, an operand that is too many, or brackets in the wrong place."""
    match node := site.node:
        case ast.BinOp(left=left, op=op, right=right) | ast.BoolOp(op=op, values=[left, right]) if type(op) in _SIGNS:
            a, sign, b = operand(left), _SIGNS[type(op)], operand(right)
            yield from ((f"{a} {other} {b}", USUAL) for other in _like(_LIKE_SIGNS, sign))
            yield from ((f"{b} {sign} {a}", USUAL), (a, RARER), (b, RARER))
            if sign == "//":
                yield f"tl.cdiv({a}, {b})", TELLING
            if isinstance(left, ast.BinOp) and (inner := _SIGNS.get(type(left.op))):
                yield f"{operand(left.left)} {inner} ({operand(left.right)} {sign} {b})", RARER
                yield f"({operand(left.left)} {sign} {b}) {inner} {operand(left.right)}", RARER
            if isinstance(right, ast.BinOp) and (inner := _SIGNS.get(type(right.op))):
                yield f"({a} {sign} {operand(right.left)}) {inner} {operand(right.right)}", RARER
            if isinstance(left, ast.Call) and len(left.args) == 1 and not left.keywords:
                yield f"{ast.unparse(left.func)}({operand(left.args[0])} {sign} {b})", RARER
        case ast.Compare(left=left, comparators=[right]):
            yield from ((f"{operand(left)} {sign} {operand(right)}", USUAL) for sign in _COMPARISONS)
        case ast.UnaryOp():
            yield operand(node.operand), USUAL
        case ast.Subscript(slice=ast.Tuple(elts=[one, other])) if max(site.shape, default=0) <= _MOST_CELLS_TO_TURN:
            yield f"{operand(node.value)}[{ast.unparse(other)}, {ast.unparse(one)}]", USUAL
        case ast.IfExp():
            yield ast.unparse(ast.IfExp(node.test, node.orelse, node.body)), USUAL
        case ast.Attribute(attr="T"):
            yield operand(node.value), USUAL
        case ast.Call():
            yield from _calls(site, node)


def _calls(site: Expression, call: ast.Call) -> Meant:
    name, arguments = _called(call), [operand(each) for each in call.args]

    def changed(**fields: object) -> str:
        return ast.unparse(ast.Call(**{"func": call.func, "args": call.args, "keywords": call.keywords, **fields}))  # type: ignore[arg-type]

    yield from ((changed(func=ast.Name(f"tl.{other}")), USUAL) for other in _like(_LIKE_FUNCTIONS, name))
    if name in ("min", "max") and isinstance(call.func, ast.Name):
        yield changed(func=ast.Name("max" if name == "min" else "min")), USUAL
    for one, other in itertools.combinations(range(len(call.args)), 2):
        swapped = list(call.args)
        swapped[one], swapped[other] = swapped[other], swapped[one]
        yield changed(args=swapped), USUAL
    if not site.is_store and name != "load":
        fitting = (each for each in site.around.sites if each.parent is call and each.shape == site.shape)
        yield from ((each.text, RARER) for each in fitting if each.kind == site.kind and not each.is_constant)
    if isinstance(call.func, ast.Attribute) and name == "to":
        yield operand(call.func.value), RARER
    if name == "cdiv":
        yield " // ".join(arguments), RARER
    if name == "dot":
        yield changed(args=call.args[:2], keywords=[]), RARER
        yield from ((f"tl.dot({', '.join(arguments[:2])}, {each})", USUAL) for each in site.around.statement.writes)
    if name == "store" and len(call.args) > 1 and isinstance(total := call.args[1], ast.BinOp):
        for old, term in itertools.permutations((total.left, total.right)):
            if isinstance(total.op, ast.Add) and (_called(old) == "load" or isinstance(old, ast.Name)):
                yield changed(func=ast.Name("tl.atomic_add"), args=[call.args[0], term, *call.args[2:]]), USUAL
    if name == "zeros":
        yield from ((f"{site.text} + {number}", RARER) for number in _FLOATS)
    if name == "load":
        kept = [each for each in call.keywords if each.arg != "other"]
        for number in _FLOATS[:4]:
            yield changed(keywords=[*kept, ast.keyword("other", ast.Name(number))]), TELLING
    if name in ("load", "store"):
        kept = [each for each in call.keywords if each.arg != "boundary_check"]
        yield changed(keywords=[*kept, ast.keyword("boundary_check", ast.Name("(0, 1)"))]), USUAL
        yield changed(keywords=[]), RARE
    if len(call.args) == 1 and isinstance(inner := call.args[0], ast.BinOp) and type(inner.op) in _SIGNS:
        yield f"{changed(args=[inner.left])} {_SIGNS[type(inner.op)]} {operand(inner.right)}", RARER


def constants(site: Expression) -> Meant:
    if site.is_constant and site.kind in ("integer", "float"):
        value = site.values[0]
        numbers = (value + 1, value - 1, value * 2, value // 2, 0, 1, -value) if site.kind == "integer" else (-value,)
        yield from ((each, USUAL) for each in (*map(str, numbers), *_FLOATS[: 7 if site.kind == "float" else 4]))
        yield from ((f"{value * factor:.6g}", RARER) for factor in site.around.kernel.factors if site.kind == "float")
    elif site.kind == "truth":
        yield f"~{site.operand}" if site.shape else f"not {site.operand}", RARER
    elif site.kind == "integer" and isinstance(site.node, ast.Name):
        yield from (("0", RARE), ("1", RARE))


def substitutions(site: Expression) -> Meant:
    """Another variable."""
    if site.kind is None:
        return
    is_leaf = isinstance(site.node, ast.Name | ast.Subscript)
    is_number = site.kind == "float" and site.is_constant and math.isfinite(site.values[0])
    kinds = ("integer", "float") if is_number else (site.kind,)
    if isinstance(site.parent, ast.BinOp) and ast.dump(site.parent.left) == ast.dump(site.parent.right):
        is_leaf = False  # A square is seldom written by mistake.
    donors = site.around.donors if site.kind == "block" else site.around.fitting(site.shape, *kinds)
    for donor in donors:
        if donor.kind in kinds and (donor.kind == "block" or donor.shape == site.shape):
            yield site.name_for(donor), _for(donor, USUAL if is_leaf else RARER if site.is_constant else RARE)
    for donor in site.around.donors if site.kind == "integer" and not site.shape else ():
        if donor.kind == "integer" and len(donor.shape) == 1 and isinstance(site.parent, ast.BinOp):
            yield donor.text, _for(donor, RARE)


def functions(site: Expression) -> Meant:
    """A step that was left out, and needs no other value."""
    if site.is_constant or site.kind not in ("integer", "float"):
        return
    for form in _OF_A_FLOAT if site.kind == "float" else _OF_AN_INTEGER:
        yield form.replace("{}", site.operand), RARER if form.endswith(" 1") and site.kind == "integer" else RARE
    if site.kind == "float":
        yield f"{site.operand}.to(tl.float32)", RARE
    for low, high in _RANGES if isinstance(site.parent, ast.Attribute | ast.Assign) and site.shape else ():
        yield f"tl.minimum(tl.maximum({site.text}, {low}), {high})", RARER
    if len(site.shape) == 2 and site.shape[0] == site.shape[1]:
        yield f"tl.trans({site.text})", RARER


def masks(site: Expression) -> Meant:
    """A mask that was left out, or a part of one."""
    around, node = site.around, site.node
    if isinstance(node, ast.Call) and node.args and _called(node) in ("load", "store", "atomic_add"):
        has_mask = len(node.args) > 1 + site.is_store or any(each.arg == "mask" for each in node.keywords)
        pointers = None if has_mask else around.values(ast.unparse(node.args[0]))
        for mask, is_known in around.conditions(tuple(pointers[0].shape)) if pointers else ():
            for other in ("",) if site.is_store else (", other=0.0", ", other=float('-inf')"):
                yield f"{site.text[:-1]}, mask={mask}{other})", USUAL if is_known else RARER
    elif site.kind == "truth" and not isinstance(site.parent, ast.BinOp):
        shapes = {site.shape, *(each.shape for each in around.sites if each.kind == "pointer" and site.shape)}
        for mask, is_known in around.conditions(max(shapes, key=lambda shape: (len(shape), sum(shape)))):
            yield f"{site.operand} & {mask}", USUAL if is_known else RARER


def choices(site: Expression) -> Meant:
    """A `tl.where` that was left out. It is tried on what is assigned or passed on, not on each part of that."""
    if site.kind == "float" and not site.is_constant and isinstance(site.parent, ast.Assign | ast.AugAssign | ast.Call):
        is_assigned = not isinstance(site.parent, ast.Call)
        for mask, is_known in site.around.conditions(site.shape):
            for other in ("0.0", "float('-inf')"):
                yield f"tl.where({mask}, {site.text}, {other})", (RARER if is_known else RARE) + 0.02 * is_assigned


def terms(site: Expression, *, unused: bool = False) -> Meant:
    """A term or a factor that was left out."""
    if site.kind not in ("integer", "float", "pointer") or (site.is_constant and site.values[0] != 0):
        return
    forms = {
        "integer": ("{} + {}", "{} * {}", "{} - {}", "{} // {}", "{} % {}", "tl.minimum({}, {})"),
        "float": ("{} * {}", "{} + {}", "{} - {}", "{} / {}", "tl.maximum({}, {})"),
        "pointer": ("{} + {}",),
    }[site.kind]
    for donor in site.around.fitting(site.shape, "integer", *["float"] * (site.kind == "float")):  # type: ignore[arg-type]
        is_count = site.kind == "float" and donor.kind == "integer"
        if donor.is_unused == unused and (donor.is_name or site.kind != "float") and not (is_count and donor.shape):
            for form in ("{} / {}", "{} * {}", "{} - {}") if is_count else forms:
                yield form.format(site.operand, donor.text), _for(donor, RARE)


def revivals(site: Expression) -> Meant:
    """A use for an argument or a variable that the kernel has and never uses."""
    yield from terms(site, unused=True)
    yield from products(site, unused=True)
    for load in site.around.loads_of_unused_tensors if site.kind == "float" else ():
        if isinstance(site.parent, ast.Assign):
            yield load, TELLING
        yield from ((f"{site.operand} {sign} {load}", TELLING) for sign in "+*")


def extents(site: Expression) -> Meant:
    """An index that is added as it is, and needs the size of two axes."""
    is_added = isinstance(site.parent, ast.BinOp) and isinstance(site.parent.op, ast.Add)
    parameters = site.around.function.signature.parameters
    if is_added and site.kind == "integer" and isinstance(site.node, ast.Name) and site.text not in parameters:
        sizes = [name for name in parameters if kind_of(site.around.variables.get(name)) == "integer"]
        for one, other in itertools.combinations((each for each in sizes if "stride" not in each), 2):
            yield f"{site.text} * {one} * {other}", RARER


def factors(site: Expression) -> Meant:
    """A scale that was left out: one number, or one for each row."""
    if site.kind == "float" and not site.is_constant and not isinstance(getattr(site.parent, "op", None), ast.Mult):
        for donor in site.around.fitting(site.shape, "float"):
            if donor.is_name and (donor.shape != site.shape or len(site.shape) < 2):
                yield from ((f"{site.operand} {sign} {donor.text}", _for(donor, RARER)) for sign in "*/")


def products(site: Expression, *, unused: bool = False) -> Meant:
    """A term of two variables that was left out: an index times a stride, or a difference of lengths."""
    is_whole = not isinstance(site.parent, ast.BinOp)
    if site.kind in ("integer", "pointer") and is_whole and not site.is_constant:
        scalars = [each for each in site.around.fitting((), "integer") if each.is_name or "program" in each.text]
        for one, other in itertools.combinations(scalars, 2):
            if (one.is_unused or other.is_unused) == unused:
                plausibility = USUAL if unused else FAR_FETCHED
                yield f"{site.operand} + {one.text} * {other.text}", plausibility
                for a, b in ((one, other), (other, one)) if isinstance(site.parent, ast.Compare) else ():
                    yield f"{site.operand} + {a.text} - {b.text}", plausibility


def tests(site: Expression) -> Meant:
    """A test of another thing, in another way."""
    if isinstance(node := site.node, ast.Compare):
        for donor in site.around.fitting((), "integer"):
            for sign in _COMPARISONS if donor.is_name else ():
                yield f"{operand(node.left)} {sign} {donor.text}", _for(donor, RARE)
    if site.kind == "truth" and not site.shape and site.around.statement.body:
        yield from (("True", RARE), ("False", RARE))


def formulas(site: Expression) -> Meant:
    """Two variables in place of a number that is assigned."""
    if site.kind == "integer" and not site.shape and isinstance(site.parent, ast.Assign):
        scalars = [each.text for each in site.around.fitting((), "integer") if each.is_name]
        for one, other in itertools.permutations(scalars, 2):
            yield from ((f"{one} {sign} {other}", RARE) for sign in ("-", "*", "//", "%", "+"))


def bare_numbers(site: Expression) -> Meant:
    """The likelier half of `formulas`."""
    if site.is_constant or isinstance(site.node, ast.Name):
        yield from formulas(site)


def rescales(site: Expression) -> Meant:
    """The factor by which an online softmax updates what its loop carries."""
    if site.kind == "float" and site.text in site.around.statement.writes:
        rows = [each for each in site.around.fitting(site.shape, "float") if each.is_name]
        powers = {name for each in walk(site.around.function.body) if "exp" in each.text for name in each.writes}
        yield from ((f"{site.text} * {each.text}", USUAL) for each in rows if each.text.partition("[")[0] in powers)
        for one, other in itertools.permutations(rows, 2):
            for name in ("exp", "exp2") if one.shape == other.shape and len(set(one.shape) - {1}) < 2 else ():
                yield f"{site.text} * tl.{name}({one.text} - {other.text})", USUAL


def of_statement(around: Surroundings) -> Iterator[SourceEdit]:
    """Another kind of assignment, a statement that is too many or too early, or two variables that changed places."""
    statement, node = around.statement, around.statement.node
    if isinstance(node, ast.AugAssign) and (sign := _SIGNS.get(type(node.op))):
        for meant in ("", *_like(_LIKE_SIGNS, sign)):
            text = f"{ast.unparse(node.target)} {meant}= {ast.unparse(node.value)}"
            yield around.edit(text, USUAL, f"`{meant}=` for `{sign}=`")
    elif isinstance(node, ast.Assign) and len(statement.writes) == 1 and statement.writes[0] in around.variables:
        yield around.edit(f"{statement.writes[0]} += {ast.unparse(node.value)}", USUAL, "`+=` for `=`")
    if not statement.body:
        yield around.edit("pass", RARE, "no statement")
    leaves = [each for each in around.sites if isinstance(each.node, ast.Name) and each.node is not _target(node)]
    for one, other in itertools.combinations(leaves, 2):
        if one.kind == other.kind and one.shape == other.shape and one.tried.isdisjoint(other.tried):
            swapped = copy.deepcopy(statement.action, {id(one.node): other.node, id(other.node): one.node})
            yield around.edit(ast.unparse(swapped), USUAL, f"`{one.text}` and `{other.text}` swapped", one.node.lineno)
    for name in {each.text: each for each in leaves if sum(each.text == at.text for at in leaves) > 1}.values():
        for new, plausibility in substitutions(name):
            same = {id(each.node): ast.Name(new) for each in leaves if each.text == name.text}
            text = ast.unparse(copy.deepcopy(statement.action, same))
            yield around.edit(text, 0.95 * plausibility, f"`{new}` for each `{name.text}`", name.node.lineno)
    yield from _delays(around)
    yield from _advances(around)


def _target(node: ast.stmt) -> ast.expr | None:
    return node.target if isinstance(node, ast.AugAssign) else None


def _block_of(around: Surroundings) -> list[KernelStatement]:
    body = around.function.body
    blocks = [body, *(block for each in walk(body) for block in (each.body, each.orelse))]
    return next(block for block in blocks if around.statement in block)


def _delays(around: Surroundings) -> Iterator[SourceEdit]:
    """An update that comes before the last use of the old value."""
    statement, block = around.statement, _block_of(around)
    if not statement.body and any(name in around.variables for name in statement.writes):
        for later in block[block.index(statement) + 1 :]:
            if not later.body and not set(statement.writes).isdisjoint(later.reads):
                edit = around.edit("pass", RARER, f"the statement moved after line {later.node.lineno}")
                yield replace(edit, variant=EditedLaunch({statement: "pass", later: f"{later.text}\n{statement.text}"}))


def _advances(around: Surroundings) -> Iterator[SourceEdit]:
    """A pointer, an index or a running value that a loop reads, and never moves on."""
    statement = around.statement
    loops = [each for each in walk(around.function.body) if isinstance(each.node, ast.For | ast.While)]
    loop = next((each for each in reversed(loops) if statement in walk(each.body)), None)
    if loop is None or (last := loop.body[-1]).body:
        return
    written = {name for each in walk([loop]) for name in each.writes} | {
        ast.unparse(getattr(loop.node, "target", ast.Name("")))
    }
    scalars = [each.text for each in around.fitting((), "integer") if each.is_name and each.text not in written]
    products = [each.text[1:-1] for each in around.fitting((), "integer") if each.text.startswith("(")]
    ends = tuple(CodeLine(statement.file, each.node.lineno) for each in (last, loop))
    for site in around.sites:
        if not isinstance(site.node, ast.Name) or site.text in written:
            continue
        name, steps = site.text, list[str]()
        if site.kind == "block":
            steps = [
                f"{name} = tl.advance({name}, {at})" for each in scalars for at in (f"({each}, 0)", f"(0, {each})")
            ]
        elif site.kind == "pointer" or (site.kind == "integer" and site.shape):
            amounts = (*scalars, *map(" * ".join, itertools.combinations(scalars, 2)))
            steps = [f"{name} += {amount}" for amount in (*products, *amounts)]
        elif site.kind == "float":
            newer = (each for each in around.fitting(site.shape, "float") if each.text in written)
            steps = [f"{name} = {each.text}" for each in newer]
        for step in steps:
            edit = around.edit("", USUAL, f"`{step}` at the end of the loop, for the `{name}`")
            yield replace(edit, variant=EditedLaunch({last: f"{last.text}\n{step}"}), also=ends)


Family = Callable[[Expression], Meant]
ROUNDS: tuple[tuple[Family, ...], ...] = (
    (operators, constants, substitutions),
    (revivals, masks, rescales, factors),
    (functions, choices, tests, bare_numbers, extents),
    (terms,),
    (products, formulas),
)
"""In the order of their chance of a mend for each edit. `of_statement` goes with the second."""
