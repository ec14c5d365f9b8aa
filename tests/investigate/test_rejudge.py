"""A capture that is judged by another recipe answers only for what it holds."""

import pytest

import gpudbg
from tests import machine

RECIPE = f"""kernel = "scatter"
program.sources = ["{machine.FIXTURES / "kernels" / "quiet.cu"}"]
harness = {{ grid = 2, block = 64 }}
params = {{ mistake = 0 }}
tensors.x = {{ dtype = "float32", shape = "8, 8" }}
tensors.y = {{ dtype = "float32", shape = "8, 8", expect = "x" }}
[[stage]]
name = "index"
before = "y[place] ="
buffers.place = {{ expect = "tid" }}
"""


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    machine.tool("gdb")
    folder = tmp_path_factory.mktemp("rejudge")
    (folder / "r.toml").write_text(RECIPE)
    gpudbg.check(folder / "r.toml", backend="cpu", block=1, capture=folder / "run.gpudbg")
    return folder / "run.gpudbg"


def judged(capture, text):
    capture.with_name("new.toml").write_text(text)
    return gpudbg.check(capture, judge_by=capture.with_name("new.toml"))


@pytest.mark.parametrize("key", ["launch = 1", "block = 0", "iteration = 3", 'inputs = "ones"'])
def test_a_recipe_that_asks_for_another_run_is_inconclusive(capture, key):
    verdict = judged(capture, f"{key}\n{RECIPE}")
    assert verdict.verdict == "inconclusive" and f"`{key.split()[0]}` is not what was captured" in verdict.reasons[0]


@pytest.mark.parametrize("key", ["", "launch = 0", "block = 1", "iteration = 0"])
def test_one_that_asks_for_what_was_captured_is_judged(capture, key):
    assert judged(capture, f"{key}\n{RECIPE}").verdict == "clean"


def test_another_value_of_a_param_is_inconclusive(capture):
    assert "`mistake` is not what" in judged(capture, RECIPE.replace("mistake = 0", "mistake = 1")).reasons[0]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('expect = "x"', 'strides = "1, 8", expect = "x.T"'),
        ('expect = "tid"', 'read = "place + 1", expect = "tid + 1"'),
    ],
)
def test_what_would_be_read_in_another_way_is_not_called_wrong(capture, old, new):
    verdict = judged(capture, RECIPE.replace(old, new))
    assert verdict.verdict == "inconclusive" and "in another way" in verdict.reasons[0]
