"""Finds the code in a kernel that counts on something which the CPU back end lacks."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import takewhile

from gpudbg.cpu_limits import CpuLimit, LimitKind
from gpudbg.hip import is_hip
from gpudbg.source.kernels import definitions, reachable
from gpudbg.source.lexer import Directive, Tokens
from gpudbg.source.outline import Function, Outline
from gpudbg.source.tree import SourceTree

_ONLY_THE_COMPILER = r"#\s*(?:el)?if(?:n?def)?(?=.*{})(?:defined|__(?:CUDA|HIP)CC__|[ \t()|!])+(?:$|/)"
"""A condition that asks nothing but whether this compiler builds the file."""
_CUDA_MACROS = rf"__CUDA_ARCH|{_ONLY_THE_COMPILER.format('__CUDACC__')}"
_HIP_MACROS = rf"__HIP_DEVICE_COMPILE__|__gfx\d|{_ONLY_THE_COMPILER.format('__HIPCC__')}"
_SAME_ON_A_RECENT_GPU = re.compile(
    r"#(?:el)?if(?:!defined__CUDA_ARCH__\|\|__CUDA_ARCH__>=?\d+|defined__CUDA_ARCH__&&__CUDA_ARCH__<\d+)"
)
"""Conditions that ask only whether the GPU is too old, without their spaces and brackets."""
_POLL = re.compile(r"atomic[A-Z]\w+|__nanosleep|__ldc[gv]|volatile")
_SYNC = re.compile(r"\w*(?:sync|barrier)\w*", re.IGNORECASE)
_LOOPS = ("for", "while", "do")


def cpu_limits(tree: SourceTree, kernel: str) -> list[CpuLimit]:
    """List the limits that the kernel, or a function that it may call, runs into.

    >>> cpu_limits(tree, "reduce")
    [CpuLimit(kind='lanes-in-step', file='/src/reduce.cu', line=14)]
    """
    # The other vendor's macros are not defined on the GPU either.
    macros = _HIP_MACROS if is_hip(tree.own_files, tree.flags) else _CUDA_MACROS
    if not any(re.search(f"__CUDA|__HIP|__gfx|{_POLL.pattern}", text) for text in tree.files.values()):
        return []
    reached = reachable(tree, definitions(tree, kernel), list(tree.files))
    functions = sorted(reached, key=lambda function: (function.file, function.first))
    found = [limit for file in tree.files for limit in _device_code(tree.outline(file), functions, macros)]
    found += [limit for function in functions for limit in _lanes_in_step(function)]
    return [*found, *_spin_waits(functions)]


def _device_code(outline: Outline, functions: Sequence[Function], macros: str) -> Iterator[CpuLimit]:
    """Yield each conditional on the GPU's macros that decides what one of these functions does."""
    tokens = outline.tokens
    used = {word for function in functions for word in function.tokens.words[function.opening : function.last]}
    own = [function for function in functions if function.outline is outline]
    for condition, end in _conditionals(tokens):
        text = tokens.code[condition.start : condition.end]
        if not re.search(macros, text) or _SAME_ON_A_RECENT_GPU.fullmatch(re.sub(r"[\s()\\]", "", text)):
            continue
        first, stop = tokens.index_from(condition.end), tokens.index_from(end)
        has_code = first < stop and any(first <= function.last and function.first < stop for function in own)
        defined = re.findall(r"#\s*define\s+(\w+)", tokens.code[condition.end : end])
        if has_code or used.intersection(defined):
            yield CpuLimit("device-code", str(outline.file), tokens.line_at(condition.start))


def _conditionals(tokens: Tokens) -> Iterator[tuple[Directive, int]]:
    """Yield each #if and #elif with the offset of its #endif, except where `GPUDBG_CPU` chooses the code on purpose."""
    opened: list[list[Directive]] = []
    for directive in tokens.directives:
        if directive.name.startswith("if"):
            opened.append([directive])
        elif opened and directive.name.startswith("elif"):
            opened[-1].append(directive)
        elif opened and directive.name == "endif":
            is_meant = any("GPUDBG_CPU" in tokens.code[each.start : each.end] for group in opened for each in group)
            yield from ((condition, directive.start) for condition in opened.pop() if not is_meant)


def _volatile_names(function: Function) -> set[str]:
    """The variables that the function, or its file's top level, declares or casts as `volatile`."""
    tokens, names = function.tokens, set()
    for index, word in enumerate(tokens.words):
        if word == "volatile" and function.outline.function_at(index) in (function, None):
            rest = list(takewhile(lambda each: each not in "[=,;()", tokens.words[index : index + 12]))
            is_cast = rest[-1] == "*"
            names.add(tokens[index + len(rest) + 1] if is_cast else rest[-1])
    return set(filter(str.isidentifier, names))


def _lanes_in_step(function: Function) -> Iterator[CpuLimit]:
    """Yield the first place where a volatile array is written, then used at another index with no barrier."""
    names = _volatile_names(function)
    loops = [range(each.head, each.last + 1) for each in function.body.walk() if each.kind in _LOOPS] if names else []
    # A loop's body is followed by itself.
    for indices in (range(function.opening, function.last), *([*loop, *loop] for loop in loops)):
        if (index := _unordered_access(function, indices, names)) is not None:
            yield _limit("lanes-in-step", function, index)
            return


def _unordered_access(function: Function, indices: Sequence[int], names: set[str]) -> int | None:
    tokens = function.tokens
    written: dict[str, list[str]] = {}
    being_written: dict[str, list[str]] = {}
    for index in indices:
        word, opening = tokens[index], index + 1 + (tokens[index + 1] == ")")
        if word == ";":
            written, being_written = written | being_written, {}
        elif _SYNC.fullmatch(word):
            written = {}
        elif word in names and tokens[opening] == "[":
            after = tokens.after(opening)
            subscript = tokens.words[opening:after]
            if written.get(word, subscript) != subscript:
                return index
            if re.match(r"[-+*/|&^]?=(?!=)", "".join(tokens.words[after : after + 3])):
                being_written[word] = subscript
    return None


def _spin_waits(functions: Sequence[Function]) -> Iterator[CpuLimit]:
    """Yield each loop with no count that reads what another thread may change, itself or by a call."""

    def polls(function: Function, words: Sequence[str]) -> bool:
        return any(map(_POLL.fullmatch, words)) or not _volatile_names(function).isdisjoint(words)

    helpers = {function.name for function in functions if polls(function, [*function.mentions])}
    for function in functions:
        for loop in function.body.walk():
            words = function.tokens.words[loop.head : loop.last + 1]
            has_no_count = loop.kind in ("while", "do") or (loop.kind == "for" and words[2:3] == [";"])
            if has_no_count and (helpers.intersection(words) or polls(function, words)):
                yield _limit("spin-wait", function, loop.head)


def _limit(kind: LimitKind, function: Function, index: int) -> CpuLimit:
    return CpuLimit(kind, str(function.file), function.tokens.line(index))
