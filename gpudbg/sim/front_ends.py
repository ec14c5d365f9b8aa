"""Chooses the front end for a module of device code, which is PTX or LLVM IR for AMDGPU."""

from __future__ import annotations

import re

from gpudbg.sim import llvm, ptx
from gpudbg.sim.llvm import module as ir
from gpudbg.sim.llvm.datatypes import NotLowered
from gpudbg.sim.llvm.variables import IrVariables
from gpudbg.sim.program import Program, Symbol
from gpudbg.sim.ptx.parser import parse_module
from gpudbg.sim.ptx.syntax import Unsupported
from gpudbg.sim.ptx.variables import SymbolTable
from gpudbg.sim.ptx_files import files_by_number

_INLINE_ASSEMBLY = re.compile(r"// begin inline asm.*?// end inline asm", re.DOTALL)
_LINE_MARK = re.compile(r"\.loc\s.*")
_HEADER = 200


def entries(code: str) -> list[str]:
    """The kernels that the module defines, as the compiler spells them."""
    return llvm.entries(code) if ir.is_amdgpu_ir(code) else ptx.entries(code)


def lower(code: str, entry: str) -> Program:
    """The program of one kernel. Raises InputError if the module is malformed, or lacks the kernel."""
    return llvm.lower(code, entry) if ir.is_amdgpu_ir(code) else ptx.lower(_without_drifting_lines(code), entry)


def _without_drifting_lines(code: str) -> str:
    """Drops the `.loc`s inside inline assembly. Triton 3.9's LLVM counts the assembly's lines on from the source's."""
    if "LLVM NVPTX" not in code[:_HEADER]:
        return code
    return _INLINE_ASSEMBLY.sub(lambda block: _LINE_MARK.sub("", block[0]), code)


def source_files(code: str) -> list[str]:
    """The files that the module's lines lie in."""
    return ir.source_files(code) if ir.is_amdgpu_ir(code) else list(files_by_number(code).values())


def variable_names(code: str) -> set[str]:
    """The variables that the module declares outside its functions."""
    return set((ir.index_module(code) if ir.is_amdgpu_ir(code) else parse_module(code)).variables)


def variable(code: str, name: str) -> Symbol | None:
    """One of those, with its initial value. None if there is none of that name that the simulator can hold."""
    try:
        if ir.is_amdgpu_ir(code):
            return IrVariables(ir.index_module(code), Program("")).symbol(name)
        return SymbolTable(parse_module(code), Program("")).of_module(name)
    except (NotLowered, Unsupported):
        return None
