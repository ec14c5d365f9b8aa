"""Imports point one way, and commands that show no interface do not pay for one."""

import ast
import subprocess
import sys

import pytest

import gpudbg
from tests import machine

BASE = {"errors", "geometry", "dtypes", "files", "progress", "wording", "verdict", "include", "arrayfiles"}
DIRECTLY_BELOW = {
    "mi": [],
    "recipe": [],
    "capture": [],
    "source": ["recipe"],
    "backends": ["mi", "source"],
    "collect": ["backends", "capture"],
    "judge": ["recipe", "capture"],
    "view": ["judge"],
    "diff": ["judge"],
    "report": ["view"],
    "investigate": ["collect", "judge"],
    "selftest": ["investigate"],
    "bisection": ["investigate"],
    "scan": ["investigate"],
    "session": ["bisection", "report"],
    "tui": ["session"],
    "shell": ["session"],
    "cli": ["tui", "shell", "selftest", "scan", "diff"],
}


def below(part):
    return {part}.union(*map(below, DIRECTLY_BELOW.get(part, [])))


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        yield from (name.split(".")[1] for name in names if name.startswith("gpudbg."))


def test_imports_point_one_way():
    package, wrong = machine.ROOT / "gpudbg", []
    for path in package.rglob("*.py"):
        part = path.relative_to(package).parts[0].removesuffix(".py")
        if not part.startswith("__"):
            assert part in BASE or part in DIRECTLY_BELOW
            allowed = BASE | below(part) | {"__version__"}
            wrong += [f"{path.relative_to(package)} imports {name}" for name in set(imported_parts(path)) - allowed]
    assert wrong == []


@pytest.mark.parametrize("words", [["--help"], ["check", "--help"], ["diff", "--help"], ["demo", "--backend", "cpu"]])
def test_commands_without_an_interface_import_none(words):
    done = subprocess.run([sys.executable, "-X", "importtime", "-m", "gpudbg", *words], capture_output=True, check=True)
    assert b"click" in done.stderr
    assert b"textual" not in done.stderr and b"prompt_toolkit" not in done.stderr


def test_the_public_names_are_those_in_the_manual():
    manual = (machine.ROOT / "docs" / "python.md").read_text()
    for name in gpudbg.__all__:
        assert getattr(gpudbg, name) and f"gpudbg.{name}" in manual
