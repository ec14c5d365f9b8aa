"""Faults are planted in right programs of several kernels, and only the last kernel is checked."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

import gpudbg
from gpudbg.collect import earlier_tensors
from gpudbg.errors import InputError
from gpudbg.targets import nvcc
from tests import machine

PROGRAMS = Path(__file__).parent / "programs"
WEIGHTS_AT_LAUNCH = ('weights = { shape = "16"', 'weights = { at_launch = "3 * np.arange(16) + 1", shape = "16"')
SUM_AT_LAUNCH = ('s = { shape = "1"', 's = { at_launch = "x.sum()", shape = "1"')


@dataclass(frozen=True)
class Fault:
    program: str
    right: str
    wrong: str
    writers: tuple = ()
    """The calls on the way to the fault."""
    recipe: tuple = ("", "")
    blamed: str | None = None
    """A part of the line, where that is not the edited one."""


UPSTREAM = {
    "a loop that ends early": Fault("share", "i < 64", "i < 63", ("total",)),
    "an input that fails its at_launch": Fault("share", "i < 64", "i < 63", ("total",), SUM_AT_LAUNCH),
    "an index that the model lacks": Fault("routing", "[row] = slot", "[row] = token", ("build_routes",)),
    "the first of three kernels": Fault(
        "norm", "c = 0; c < cols; c++) sum", "c = 1; c < cols; c++) sum", ("squares", "centre")
    ),
    "the second of three kernels": Fault("norm", "c = half", "c = 0", ("squares",)),
    "behind a copy": Fault("sums", "stride > 0", "stride > 1", ("cudaMemcpy", "block_sums")),
    "a stride, in a grid too large to trace whole": Fault("layer", "b[k * N + c]", "b[c * K + k]", ("matmul",)),
    "through a device variable": Fault("layer", "c < N; c++", "c < N; c += 2", ("average",)),
    "in a later launch": Fault("softmax", "d = 16", "d = 8", ("stats", "stats")),
    "a race": Fault("sums", "__syncthreads();", "", ("cudaMemcpy", "block_sums"), blamed="tile["),
    "a grid that is too small": Fault("norm", "squares<<<rows,", "squares<<<rows - 1,", ("squares",)),
    "a copy's offset": Fault("sums", "staged + 4, sums + 4", "staged + 4, sums + 1", ("cudaMemcpy",)),
    "a memset's count": Fault("counts", "bins, 0, 16 * sizeof(int)", "bins, 0, 16", ("cudaMemset",)),
    "a copy's count": Fault("counts", "host, 16 * sizeof(int)", "host, 16", ("cudaMemcpy",)),
    "a copy's count, at launch": Fault(
        "counts", "host, 16 * sizeof(int)", "host, 16", ("cudaMemcpy",), WEIGHTS_AT_LAUNCH
    ),
}
IN_THE_CHECKED_KERNEL = {
    "which the earlier kernel could make up for": Fault("share", "/ *s;", "/ (*s + 1);"),
    "after two right kernels": Fault("norm", "+ 1]) / cols", "+ 1]) / (cols - 1)"),
    "in the use of an index": Fault("routing", "token = slot / TOP_K", "token = slot % TOP_K"),
    "that leaves its input as it is": Fault("scan", "+= totals[blockIdx.x]", "+= totals[0]"),
    "after right copies": Fault("sums", "staged[2 * threadIdx.x + 1]", "staged[2 * threadIdx.x]"),
    "after a right memset": Fault("counts", "weights[key]", "weights[key / 2]"),
}


def cases(faults, quick):
    return [
        pytest.param(each, id=name, marks=[] if name in quick else pytest.mark.slow) for name, each in faults.items()
    ]


@pytest.fixture
def plant(tmp_path):
    machine.tool(nvcc.find_tool("nvcc") or "nvcc")

    def planted(fault):
        shutil.copytree(PROGRAMS, tmp_path, dirs_exist_ok=True)
        source, recipe = (tmp_path / f"{fault.program}.{suffix}" for suffix in ("cu", "toml"))
        for file, (old, new) in ((source, (fault.right, fault.wrong)), (recipe, fault.recipe)):
            assert not old or file.read_text().count(old) == 1
            file.write_text(file.read_text().replace(old, new))
        return recipe

    return planted


def lines_of(verdict):
    return [each.text for each in verdict.blame]


@pytest.mark.parametrize("fault", cases(UPSTREAM, ["a loop that ends early", "a memset's count"]))
def test_the_first_line_is_in_the_call_that_made_the_input_wrong(plant, fault, backend):
    verdict = gpudbg.check(plant(fault), backend=backend, trace=True)
    assert verdict.verdict == "corrupt"
    assert (fault.blamed or fault.wrong) in lines_of(verdict)[0]
    assert tuple(each.name for each in verdict.writers) == fault.writers


@pytest.mark.parametrize("fault", cases(IN_THE_CHECKED_KERNEL, ["which the earlier kernel could make up for"]))
def test_right_calls_before_a_faulty_kernel_are_not_accused(plant, fault):
    verdict = gpudbg.check(plant(fault), backend="cpu", trace=True)
    first, last = (each.line for each in verdict.stages)
    assert any(fault.wrong in line for line in lines_of(verdict))
    assert all(first <= each.line <= last for each in verdict.blame)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["the first of three kernels", "a copy's offset", "a memset's count"])
def test_it_works_in_the_simulator(plant, name):
    fault = UPSTREAM[name]
    assert fault.wrong in lines_of(gpudbg.check(plant(fault), backend="sim", trace=True))[0]


@pytest.mark.slow
def test_a_capture_gives_the_same_blame_with_no_compiler(plant, tmp_path, monkeypatch):
    recipe, file = plant(UPSTREAM["the second of three kernels"]), tmp_path / "run.gpudbg"
    verdict = gpudbg.check(recipe, backend="cpu", trace=True, capture=file)
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(nvcc, "find_tool", lambda _: None)
    again = gpudbg.check(file, judge_by=recipe, trace=True)
    assert (again.blame, again.writers) == (verdict.blame, verdict.writers)
    assert "c = 0" in lines_of(again)[0]


def test_a_right_program_is_clean_and_is_not_followed(plant, tmp_path):
    verdict = gpudbg.check(plant(Fault("norm", "", "")), backend="cpu", trace=True, capture=tmp_path / "run.gpudbg")
    assert (verdict.verdict, verdict.writers) == ("clean", ())
    assert gpudbg.open_capture(tmp_path / "run.gpudbg").history is None


@pytest.mark.parametrize(
    ("program", "edit", "message"),
    [
        ("norm", ("x = {", 'x = { read = "nothing",'), "has no argument `nothing`"),
        ("norm", ('kernel = "scale"', 'kernel = "scale"\ninputs = "ones"'), "has no part in the output"),
        ("norm", ("x = {", 'x = { kernel = "scale",'), "names the checked kernel itself"),
        ("sums", ('input = { kernel = "block_sums"', 'input = { kernel = "other"'), "was not launched before"),
        ("sums", ('shape = "4, 128"', 'shape = "4, 128", expect = "0"'), "`kernel`"),
    ],
)
def test_an_earlier_tensor_that_cannot_be_had_is_refused(plant, program, edit, message):
    with pytest.raises(InputError, match=message):
        gpudbg.check(plant(Fault(program, "", "", recipe=edit)), backend="cpu")


@pytest.mark.slow
def test_a_kernel_that_ignores_an_input_comes_before_an_edit_that_would_do_without_it(plant):
    verdict = gpudbg.check(plant(Fault("softmax", " - m[r])", ")")), backend="cpu", trace=True)
    assert "* l[r]" in lines_of(verdict)[0]
    assert verdict.writers[0].tensor == "m" and "never read" in verdict.writers[0].message


@pytest.mark.slow
def test_data_that_differ_from_run_to_run_give_no_false_verdict_and_are_still_followed(plant, tmp_path):
    def checked(fault):
        recipe, header = plant(fault), tmp_path / "host.h"
        header.write_text("#include <unistd.h>\n" + header.read_text().replace("state = 1;", "state = getpid();"))
        return gpudbg.check(recipe, backend="cpu", trace=True)

    assert checked(Fault("norm", "", "")).verdict in ("clean", "inconclusive")
    assert "c = 0" in lines_of(checked(UPSTREAM["the second of three kernels"]))[0]


def test_an_earlier_tensor_is_missing_where_the_target_stops_at_one_kernel(plant, monkeypatch):
    monkeypatch.setattr(earlier_tensors, "StopsAtAnyKernel", int)
    verdict = gpudbg.check(plant(Fault("norm", "", "")), backend="cpu")
    assert verdict.verdict == "inconclusive"
    assert "one kernel only" in verdict.to_json()


def test_a_good_capture_serves_a_recipe_with_an_earlier_kernels_tensor(plant, tmp_path):
    gpudbg.check(plant(Fault("sums", "", "")), backend="cpu", capture=tmp_path / "good.gpudbg")
    fault = replace(IN_THE_CHECKED_KERNEL["after right copies"], recipe=(', expect = "input.sum(1)"', ""))
    assert gpudbg.check(plant(fault), backend="cpu", against=tmp_path / "good.gpudbg").verdict == "corrupt"
