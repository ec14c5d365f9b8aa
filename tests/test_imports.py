"""Imports point one way, and commands that show no interface do not pay for one."""

import ast
import collections
import graphlib
import subprocess
import sys

import pytest

import gpudbg
from tests import machine

BASE = {
    "errors",
    "geometry",
    "dtypes",
    "files",
    "progress",
    "wording",
    "verdict",
    "arrayfiles",
    "cpu_limits",
    "fragments",
    "hip",
    "large_arrays",
    "version",
}
DIRECTLY_BELOW = {
    "mi": [],
    "sim": [],
    "recipe": [],
    "capture": [],
    "source": ["recipe"],
    "targets": ["mi", "sim", "source"],
    "instrument": ["targets", "capture"],
    "program": ["instrument", "reference"],
    "collect": ["program"],
    "reference": ["recipe", "capture"],
    "judge": ["reference", "sim", "source"],
    "ui.view": ["judge"],
    "diff": ["judge"],
    "assertions": ["diff"],
    "ui.report": ["ui.view"],
    "investigate": ["collect", "judge"],
    "selftest": ["investigate"],
    "bisection": ["investigate"],
    "scan": ["investigate"],
    "explaining": ["investigate", "diff", "ui.report"],
    "watching": ["scan", "explaining"],
    "pytest_plugin": ["explaining"],
    "ui.session": ["bisection", "ui.report"],
    "ui.tui": ["ui.session"],
    "ui.shell": ["ui.session"],
    "cli": ["ui.tui", "ui.shell", "selftest", "scan", "diff"],
}


def below(part):
    return {part}.union(*map(below, DIRECTLY_BELOW.get(part, [])))


def part_of(module):
    """gpudbg.judge.runs belongs to `judge`, and gpudbg.ui.tui.app to `ui.tui`."""
    words = [*module.split("."), ""]
    return ".".join(words[1 : 3 if words[1] == "ui" else 2])


@pytest.fixture(scope="module")
def modules():
    """The syntax tree of each module, by its dotted name."""
    paths = (path.relative_to(machine.ROOT) for path in (machine.ROOT / "gpudbg").rglob("*.py"))
    return {
        ".".join(path.with_suffix("").parts).removesuffix(".__init__"): ast.parse((machine.ROOT / path).read_text())
        for path in paths
    }


@pytest.fixture(scope="module")
def imports(modules):
    """The modules of gpudbg that each imports, also inside functions and under TYPE_CHECKING."""

    def imported(tree):
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom):
                assert node.level == 0, "a relative import"
                names = (f"{node.module}.{alias.name}" for alias in node.names)
                yield from (name if name in modules else node.module for name in names)
            elif isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)

    return {name: set(imported(tree)) & modules.keys() for name, tree in modules.items()}


def test_imports_point_one_way(imports):
    wrong = []
    for module, used in imports.items():
        if module not in ("gpudbg", "gpudbg.__main__", "gpudbg.ui"):
            part = part_of(module)
            assert part in BASE or part in DIRECTLY_BELOW
            wrong += [f"{module} imports {name}" for name in used if part_of(name) not in BASE | below(part)]
    assert wrong == []


def test_no_imports_form_a_circle(imports):
    assert set(graphlib.TopologicalSorter(imports).static_order()) == imports.keys()


def test_no_public_class_name_is_used_twice(modules):
    """Only the vendors' folders may share one, among themselves: they mirror each other on purpose."""
    homes = collections.defaultdict(list)
    for module, tree in modules.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                homes[node.name].append(module)
    vendors = tuple(f"gpudbg.targets.{vendor}." for vendor in ("cuda", "rocm", "cpu"))
    doubled = {name: found for name, found in homes.items() if len(found) > 1}
    assert {name: found for name, found in doubled.items() if not all(each.startswith(vendors) for each in found)} == {}


@pytest.mark.parametrize("words", [["--help"], ["check", "--help"], ["diff", "--help"], ["demo", "--backend", "cpu"]])
def test_commands_without_an_interface_import_none(words):
    done = subprocess.run([sys.executable, "-X", "importtime", "-m", "gpudbg", *words], capture_output=True, check=True)
    assert b"click" in done.stderr
    assert b"textual" not in done.stderr and b"prompt_toolkit" not in done.stderr


def test_the_public_names_are_those_in_the_manual():
    manual = (machine.ROOT / "docs" / "python.md").read_text()
    for name in gpudbg.__all__:
        assert getattr(gpudbg, name) and f"gpudbg.{name}" in manual
