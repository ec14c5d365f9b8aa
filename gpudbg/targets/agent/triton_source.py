"""Compiles the Triton kernel in a Python file for a recorded launch, without running the program round it."""

from __future__ import annotations

import ast
import contextlib
import importlib.util
import re
import sys
import tokenize
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpudbg.errors import InputError, ToolError, suggest
from gpudbg.geometry import volume
from gpudbg.targets.agent.code import typed_arguments
from gpudbg.targets.base import KernelLaunch
from gpudbg.targets.cuda.frameworks import TRITON_TYPES
from gpudbg.wording import listing

_ALIGNMENT = 16
"""Triton compiles a kernel anew for pointers and integers that are multiples of this."""
_OPTIONS = ("num_stages", "maxnreg", "enable_fp_fusion")
_SIGNATURE_TYPES = {
    c_type: {"f8E4M3FN": "fp8e4nv", "f8E5M2": "fp8e5"}.get(name, "fp" + name[1:] if name[0] == "f" else name)
    for name, c_type in TRITON_TYPES.items()
}
_SIGNLESS = ("*i8", "*i16", "*i32", "*i64")
"""Triton's IR has no signs, so a pointer that was recorded as one of these may be to unsigned numbers."""
_OPCODE = re.compile(r"^\s*(?:@\S+\s+)?([a-z][\w.:]*)\s.*;", re.MULTILINE)


def with_triton_kernel(source: Path, flags: Sequence[str], launch: KernelLaunch, architecture: str) -> KernelLaunch:
    """Gives the launch with the code of the edited kernel. `flags` are its `constexpr`s, such as `BLOCK=1024`."""
    if not importlib.util.find_spec("triton"):
        raise ToolError(f"Triton is not installed, so {source.name} cannot be compiled", hint="pip install triton")
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    if not launch.parameters or not all(name and kind for name, kind in launch.parameters):
        hint = "For a Triton kernel, give the .cubin in its cache. For another, give its .cu file."
        raise InputError("the recording does not name a Triton kernel's parameters", hint=hint)
    kernel, given = _kernel_in(source, launch.kernel), dict(map(_parsed, flags))
    options = {name: given.pop(name) for name in _OPTIONS if name in given and name not in kernel.arg_names}
    options |= {"num_warps": volume(launch.block) // launch.wave_size, "num_ctas": volume(launch.cluster or (1, 1, 1))}
    target = GPUTarget("cuda", int(architecture.rstrip("af")), launch.wave_size)
    pointers = [name for name, kind in launch.parameters if name and kind.endswith("*")]
    told = {name: _pointer_type(name, given.pop(name)) for name in pointers if name in given}
    signature, constants, attributes = _specialised(kernel, launch, given)

    def compiled_with(unsigned: Sequence[str]) -> Any:
        types = signature | told | {name: signature[name].replace("i", "u") for name in unsigned}
        try:
            return triton.compile(ASTSource(kernel, types, constants, attributes), target, options)
        except Exception as error:
            raise ToolError(f"Triton cannot compile `{launch.kernel}`", place=str(source), detail=str(error)) from error

    in_doubt = {name: kind for name, kind in signature.items() if kind in _SIGNLESS and name not in told}
    compiled = _with_recorded_signs(compiled_with, in_doubt, launch.code or "")
    if compiled.metadata.num_warps != options["num_warps"]:
        raise InputError(f"`{launch.kernel}` now needs another block size", hint="Record the changed program.")
    return replace(
        launch, binary=compiled.asm["cubin"], code=compiled.asm["ptx"], dynamic_shared=compiled.metadata.shared
    )


def _with_recorded_signs(compiled_with: Callable[[Sequence[str]], Any], in_doubt: dict[str, str], recorded: str) -> Any:
    """Where the signs change the code, takes the build whose instructions for them are those of the recorded PTX."""
    signed = compiled_with(())
    builds = {signed.asm["ptx"]: signed}

    def changes_the_code(unsigned: Sequence[str]) -> bool:
        with contextlib.suppress(ToolError):  # Triton refuses a division with mixed signs.
            build = compiled_with(unsigned)
            return builds.setdefault(build.asm["ptx"], build) is not signed
        return True

    telling = [name for name in in_doubt if changes_the_code([name])]
    if not telling:
        return signed
    changes_the_code(telling)
    real, counts = _opcodes(recorded), {ptx: _opcodes(ptx) for ptx in builds}
    varying = {name for one in counts.values() for other in counts.values() for name in one - other}
    fitting = [ptx for ptx, own in counts.items() if all(own[name] == real[name] for name in varying)]
    if len(fitting) == 1:
        own = counts.pop(fitting[0])
        # That the recording lacks an instruction proves nothing, since the edit may have brought that in.
        if own == real or all(own - other for other in counts.values()):
            return builds[fitting[0]]
    name, bits = telling[0], in_doubt[telling[0]].removeprefix("*i")
    raise InputError(
        f"the recording does not show whether the numbers at {listing([f'`{each}`' for each in telling])} are signed",
        hint=f"Give each tensor's type, as in `--flag {name}=tl.int{bits}` or `--flag {name}=tl.uint{bits}`.",
    )


def _opcodes(ptx: str) -> Counter[str]:
    return Counter(_OPCODE.findall(ptx))


def _pointer_type(name: str, dtype: Any) -> str:
    if not (parts := re.fullmatch(r"(u?)int(8|16|32|64)", str(dtype))):
        raise InputError(
            f"`{name}` is a pointer, and {dtype} is no type of integers", hint="Give one such as tl.uint8."
        )
    return f"*{parts[1] or 'i'}{parts[2]}"


def _parsed(flag: str) -> tuple[str, Any]:
    import triton.language as tl

    name, _, text = flag.partition("=")
    with contextlib.suppress(ValueError, SyntaxError, AttributeError):
        return name, getattr(tl, text[3:]) if text.startswith("tl.") else ast.literal_eval(text)
    raise InputError(
        f"--flag {flag} gives no value", hint="Write it as in Python: BLOCK=64, CAUSAL=True, T=tl.float16."
    )


def _specialised(kernel: Any, launch: KernelLaunch, given: dict[str, Any]) -> tuple[dict[str, str], Any, Any]:
    """Takes the types and alignments from the recorded arguments. What Triton compiled in must be `given`."""
    recorded = {each.name: each for each in typed_arguments(launch.raw_arguments or (), launch.parameters)}
    if [name for name in kernel.arg_names if name in recorded] != list(recorded):
        message = f"`{launch.kernel}` no longer takes {listing([f'`{name}`' for name in recorded])}, in that order"
        raise InputError(message, hint="Keep the kernel's parameters as they were, or record the changed program.")
    compiled_in = [each for each in kernel.params if each.name not in recorded]
    constants = {each.name: each.default for each in compiled_in if each.is_constexpr and each.has_default} | given
    names = [each.name for each in compiled_in]
    if unknown := next((name for name in given if name not in names), None):
        raise InputError(f"`{launch.kernel}` has no constant `{unknown}`", hint=suggest(unknown, names, "constants"))
    if lacking := [name for name in names if name not in constants]:
        raise InputError(
            f"a recording does not hold what Triton compiled in: {listing([f'`{name}`' for name in lacking])}",
            hint=f"Give each as in `--flag {lacking[0]}=64`. An argument that is no constexpr was 1 or None.",
        )
    signature, attributes = dict.fromkeys(kernel.arg_names, "constexpr"), {}
    for name, argument in recorded.items():
        element = argument.type.removesuffix("*")
        kind = _SIGNATURE_TYPES.get(bare := element.removeprefix("unsigned "), element)
        declared = kernel.params[kernel.arg_names.index(name)].annotation_type
        is_unsigned = bare != element or declared.lstrip("*k") == kind.replace("i", "u")
        signature[name] = "*" * argument.pointer + (kind.replace("i", "u") if is_unsigned else kind)
        if type(argument.value) is int and argument.value % _ALIGNMENT == 0:
            attributes[(kernel.arg_names.index(name),)] = [["tt.divisibility", _ALIGNMENT]]
    return signature, constants, attributes


def _kernel_in(source: Path, name: str) -> Any:
    path, space = source.resolve(), {"__name__": source.stem}
    try:
        with tokenize.open(path) as file:
            statements = list(_definitions(ast.parse(file.read(), str(path))))
    except (SyntaxError, ValueError) as error:
        raise InputError(f"it is not Python: {error}", place=str(source), hint="Mend it, and replay again.") from error
    sys.path.insert(0, str(path.parent))
    try:
        for statement in statements:
            # If the kernel needs what fails here, Triton says that it is not defined.
            with contextlib.suppress(Exception):
                exec(compile(ast.Module([statement], []), str(path), "exec"), space)
    finally:
        sys.path.remove(str(path.parent))
    kernels = [each.name for each in statements if isinstance(each, ast.FunctionDef) and each.name in space]
    if name not in kernels:
        raise InputError(f"{source} has no Triton kernel `{name}`", hint=suggest(name, kernels, "kernels"))
    return space[name]


def _definitions(module: ast.Module) -> Iterator[ast.stmt]:
    """Yields the imports, the constants, and the kernels without their autotuners."""
    for statement in module.body:
        if isinstance(statement, ast.FunctionDef):
            statement.decorator_list = [each for each in statement.decorator_list if _callee(each).endswith("jit")]
            yield from [statement] if statement.decorator_list else ()
        elif isinstance(statement, ast.Assign | ast.AnnAssign):
            calls = (each for each in ast.walk(statement) if isinstance(each, ast.Call))
            yield from [statement] if all(_callee(each).endswith("constexpr") for each in calls) else ()
        elif isinstance(statement, ast.Import | ast.ImportFrom):
            yield statement


def _callee(node: ast.expr) -> str:
    return ast.unparse(node.func if isinstance(node, ast.Call) else node)
