"""Recipes for Triton kernels. The simulator runs the kernels, tapped ones too, and with `-m gpu` a GPU does."""

import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import gpudbg
from gpudbg.cli import init
from gpudbg.instrument.triton import tapped_copy
from gpudbg.investigate.api import prebuild
from gpudbg.recipe.schema import Buffer, Stage
from gpudbg.source.python import python_kernel
from gpudbg.source.tree import SourceTree
from tests import machine

pytest.importorskip("torch")
pytest.importorskip("triton")

EXAMPLE = machine.ROOT / "examples" / "triton_stages"
BACKENDS = [pytest.param("sim", marks=pytest.mark.slow), pytest.param("cuda", marks=pytest.mark.gpu)]


def copy_of_example(folder, *flags, stages=""):
    (folder / "matmul.py").write_text((EXAMPLE / "matmul.py").read_text())
    words = ", ".join(f'"{word}"' for word in (sys.executable, "matmul.py", *flags))
    text = (EXAMPLE / "matmul.toml").read_text().replace('"python", "matmul.py", "--bug"', words)
    (folder / "matmul.toml").write_text(text + stages)
    return folder / "matmul.toml"


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_first_wrong_tile_is_found_and_its_line_blamed(backend, tmp_path):
    verdict = gpudbg.check(copy_of_example(tmp_path, "--bug"), backend=backend, timeout=600, trace=True)
    bad = verdict.first_bad
    assert (verdict.verdict, bad.stage, bad.buffer, bad.iteration) == ("corrupt", "tiles", "b", 1), verdict
    assert any("b_tile +=" in each.text for each in verdict.blame), verdict.blame
    assert {each.name for path in verdict.pipeline for each in path.stages if each.kind == "shared"} == {"shared"}


@pytest.mark.slow
def test_the_line_is_blamed_in_the_configuration_that_a_gpu_prefers_too(tmp_path):
    recipe, source = copy_of_example(tmp_path, "--bug"), tmp_path / "matmul.py"
    source.write_text(source.read_text().replace("(16, 32)", "(32, 16)"))
    first = gpudbg.check(recipe, backend="sim", timeout=600, trace=True).blame[0]
    assert "b_tile +=" in first.text and "`N` for `K`" in first.why, first


@pytest.mark.parametrize("backend", BACKENDS)
def test_any_value_is_read_as_the_source_has_it_even_in_a_helper(backend, tmp_path):
    stage = """
[[stage]]
name = "loaded"
before = "return tile"
vars = ["rows"]
buffers.inside = {}
buffers.twice = { read = "tile + tile" }
"""
    verdict = gpudbg.check(
        copy_of_example(tmp_path, stages=stage),
        launch="BLOCK == 32 and BUG == 0",
        backend=backend,
        capture=tmp_path / "run.gpudbg",
        timeout=600,
    )
    assert verdict.verdict == "clean", verdict
    capture = gpudbg.open_capture(tmp_path / "run.gpudbg")
    size = capture.runs[0].launch.scalars["BLOCK_K"]
    visits = [each for run in capture.runs for each in run.visits if (each.stage, each.block) == ("loaded", (0, 0, 0))]
    last = visits[-1]
    assert last.iteration == 2 * -(-40 // size) - 1 and last.vars["rows"].values[0, 0] == 40 % size
    assert last.buffers["twice"].values.dtype.name == "float16"
    assert np.array_equal(last.buffers["inside"].values[:, 0], np.arange(size) < 40 % size)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "key"), [("total", "total"), ("Σ", '"Σ"')])
def test_init_writes_the_tensors_and_the_stages(name, key, tmp_path, monkeypatch):
    script = copy_of_example(tmp_path).with_suffix(".py")
    script.write_text(script.read_text().replace("total", name))
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(
        init.command, ["--backend", "sim", "--timeout", "600", "--", sys.executable, "matmul.py"]
    )
    assert result.exit_code == 0, (result.output, result.exception)
    text = Path("matmul_kernel.toml").read_text()
    assert 'A = { dtype = "float16", shape = "M, K" }' in text and f"buffers.{key} = {{}}" in text, text
    prebuild("matmul_kernel.toml", backend="sim")


@pytest.mark.slow
def test_a_variable_that_the_kernel_lacks_is_named(tmp_path):
    stage = '[[stage]]\nname = "early"\nbefore = "total = tl.zeros"\nbuffers.total = {}\n'
    with pytest.raises(gpudbg.InputError, match=r"does not compile with its stages.*total"):
        gpudbg.check(copy_of_example(tmp_path, stages=stage), backend="sim", timeout=600)


@pytest.mark.gpu
def test_a_tuning_trial_is_no_launch_and_every_run_has_the_same_configuration(tmp_path):
    recipe = copy_of_example(tmp_path)
    gpudbg.check(recipe, backend="cuda", repeat=3, capture=tmp_path / "run.gpudbg")
    assert len({run.launch.scalars["BLOCK_K"] for run in gpudbg.open_capture(tmp_path / "run.gpudbg").runs}) == 1
    with pytest.raises(gpudbg.InputError, match="the program made 1,"):
        gpudbg.check(recipe, backend="cuda", launch=1)


def test_a_tap_goes_where_its_stage_is_and_a_helper_gets_the_log():
    kernel = python_kernel(SourceTree([EXAMPLE / "matmul.py"], (), EXAMPLE), "matmul_kernel")
    stage = Stage(name="s", place="", after="for k in", buffers=(Buffer(name="t", place="", read="total"),))
    lines = tapped_copy(kernel, [stage]).splitlines()
    assert lines[-3:-1] == ["    gpudbg_tap(gpudbg_log, 0, 0)", "    gpudbg_tap(gpudbg_log, 1, total)"]
    assert sum("load_tile_tapped(" in line and "gpudbg_log=" in line for line in lines) == 3
    assert not any("autotune" in line for line in lines)
    with pytest.raises(gpudbg.InputError, match="is not Python"):
        tapped_copy(kernel, [Stage(name="s", place="", after="for k in", vars=("a->b",))])
