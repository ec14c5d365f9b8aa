"""A check's trace: which blocks, whether it agrees with the run, and that it never spoils the verdict."""

import json

import msgspec
import numpy as np
import pytest

import gpudbg
from gpudbg.capture.file import save_capture
from gpudbg.capture.model import TensorAddress
from gpudbg.investigate import analyses, tracing
from gpudbg.investigate import rejudge as rejudging
from gpudbg.recipe.load import load_recipe
from gpudbg.sim.hazards import TraceHazard
from gpudbg.targets import nvcc
from gpudbg.ui.report.html import write_report
from gpudbg.ui.report.text import print_verdict
from gpudbg.verdict import Blame, CodeLine, Hazard
from tests import machine

FOLDER = machine.FIXTURES / "tracing"
SOURCE = str(FOLDER / "kernels.cu")
RACE = Hazard("race", SOURCE, 7, CodeLine(SOURCE, 6), "<b>two threads")


def recipe(folder, kernel, x="8192", y="8192", expect="2 * x"):
    machine.tool("nvcc")
    (folder / "r.toml").write_text(
        f"""kernel = "{kernel.removesuffix("_short")}"
        program = {{ sources = ["{SOURCE}"], cwd = "{FOLDER}", args = "{kernel}" }}
        tensors = {{ x = {{ shape = "{x}" }}, y = {{ shape = "{y}", expect = "{expect}" }} }}"""
    )
    return folder / "r.toml"


def check(path, backend="cpu", **options):
    return gpudbg.check(path, backend=backend, trace=True, **options)


@pytest.fixture(scope="module")
def scattered(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scattered")
    return check(recipe(folder, "scattered"), capture=folder / "c.gpudbg"), folder / "c.gpudbg"


def rejudge(scattered, folder, expect):
    return check(scattered[1], judge_by=recipe(folder, "scattered", expect=expect))


def test_the_block_that_really_wrote_the_wrong_cells_is_traced(scattered):
    verdict, _ = scattered
    assert (verdict.verdict, verdict.trace.status, verdict.trace.blocks[0]) == ("corrupt", "agrees", (45, 0, 0))
    assert "the same 512 values as the CPU." in verdict.trace.reason
    assert json.loads(verdict.to_json())["trace"].keys() == {"status", "blocks", "reason"}


def test_a_capture_traces_again_with_no_compiler_and_keeps_only_the_memory_that_was_reached(scattered, monkeypatch):
    verdict, path = scattered
    monkeypatch.setenv("PATH", "")
    assert gpudbg.check(path) == verdict == check(path, judge_by=path.with_name("r.toml"))
    recording = gpudbg.open_capture(path).runs[0].recording
    assert 512 <= sum(each.contents.size for each in recording.memory) <= 8192
    assert "blockIdx.x == 45" in recording.sources[SOURCE]
    assert gpudbg.check(path, judge_by=path.with_name("r.toml"), trace=False).trace.status == "off"


@pytest.mark.parametrize(
    "damage",
    [
        {"tensors": {"z": TensorAddress(1 << 40)}},
        {"tensors": {"x": TensorAddress(1 << 40, (1 << 40,))}},
        {"tensors": {"x": TensorAddress(-1)}},
        {"arguments": [np.zeros((2, 2), np.float32)]},
        {"cluster": (0, 1, 1)},
    ],
)
def test_a_recording_that_does_not_fit_its_run_is_refused(scattered, tmp_path, damage):
    capture = gpudbg.open_capture(scattered[1])
    vars(capture.runs[0].recording).update(damage)
    save_capture(capture, tmp_path / "bad.gpudbg")
    with pytest.raises(gpudbg.InputError, match="cannot open"):
        gpudbg.open_capture(tmp_path / "bad.gpudbg")


def test_a_cheap_grid_is_traced_whole_when_cells_are_unwritten(tmp_path):
    trace = check(recipe(tmp_path, "scattered_short")).trace
    assert (trace.status, len(trace.blocks)) == ("agrees", 63)


@pytest.mark.parametrize("function", ["sin", "cos"])
def test_a_last_bit_that_the_formula_magnifies_is_no_difference(tmp_path, function):
    trace = check(recipe(tmp_path, "large_angle", "128", "128", f"np.{function}(10000 ** x)")).trace
    assert trace.status == "agrees" and "within rounding" in trace.reason


def test_sums_that_all_blocks_add_to_are_compared_over_the_whole_grid(tmp_path, backend):
    verdict = check(recipe(tmp_path, "total", y="1", expect="y + x.sum()"), backend)
    assert (verdict.trace.status, verdict.trace.blocks) == ("agrees", ((0, 0, 0), (1, 0, 0), (63, 0, 0)))


def test_a_fused_multiply_add_is_no_difference(tmp_path):
    trace = check(recipe(tmp_path, "cancelling_sum", "128", "128", "x * x + y")).trace
    assert trace.status == "agrees" and "within rounding" in trace.reason


def test_nor_is_one_that_only_ptxas_fuses(tmp_path, backend):
    path, kept = recipe(tmp_path, "cancelling", "128", "128", "x * x - y"), tmp_path / "c.gpudbg"
    assert check(path, backend, capture=kept).trace.status == "agrees"
    capture = gpudbg.open_capture(kept)
    run, capture.on_gpu = capture.runs[0], True
    x, y = (run.at_launch[name].values.astype(np.float64) for name in "xy")
    run.at_exit["y"].values = (x * x - y).astype(np.float32)
    save_capture(capture, kept)
    trace = check(kept, judge_by=path).trace
    assert trace.status == "agrees" and "within rounding" in trace.reason


def test_a_trace_that_differs_is_not_believed(tmp_path, monkeypatch):
    overflow = TraceHazard("overflow", 0, 0, "only in the simulator")
    monkeypatch.setattr(analyses, "find_hazards", lambda _: [overflow])
    verdict = check(recipe(tmp_path, "other_on_a_gpu", "128", "128"))
    assert (verdict.verdict, verdict.trace.status, verdict.hazards) == ("clean", "differs", ())
    assert "y[0] is 3.0 in the simulator and 2.0 in the run" in verdict.trace.reason


def test_what_stops_the_trace_is_named_and_leaves_the_verdict(tmp_path, monkeypatch):
    path = recipe(tmp_path, "unknown_instruction", "128", "128")
    untraced, lacking = gpudbg.check(path, backend="cpu", trace=False), check(path)
    assert "tex." in lacking.trace.reason and "kernels.cu:29" in lacking.trace.reason
    monkeypatch.setattr(nvcc, "find_tool", lambda name: None)
    no_compiler = check(path)
    assert "pip install" in no_compiler.trace.reason
    for verdict in (lacking, no_compiler):
        assert verdict.trace.status == "unsupported"
        assert msgspec.structs.replace(verdict, trace=untraced.trace) == untraced


def test_a_failure_of_our_own_in_the_trace_leaves_the_verdict(scattered, tmp_path, monkeypatch):
    monkeypatch.delenv("GPUDBG_TRACEBACK", raising=False)
    monkeypatch.setattr(analyses, "find_hazards", lambda _: 1 / 0)
    broken = rejudge(scattered, tmp_path, "2 * x")
    assert (broken.verdict, broken.trace.status) == ("corrupt", "agrees") and "ZeroDivision" in broken.trace.reason
    monkeypatch.setattr(tracing, "dispatch_of", lambda _: 1 / 0)
    assert rejudge(scattered, tmp_path, "2 * x").first_bad == scattered[0].first_bad


def test_another_model_is_traced_anew_though_the_same_cells_are_wrong(scattered, tmp_path, monkeypatch):
    capture, traces = gpudbg.open_capture(scattered[1]), []
    monkeypatch.setattr(rejudging, "trace_capture", lambda *_: (traces.append(1) or capture.trace, []))
    for expect, count in (("2 * x + 50", 1), ("50 + x + x", 1), ("2 * x + 70", 2)):
        rejudging.rejudge(capture, load_recipe(recipe(tmp_path, "scattered", expect=expect)))
        assert len(traces) == count


def test_a_hazard_with_a_right_output_is_inconclusive(scattered, tmp_path, monkeypatch):
    right = "2 * x + (np.arange(8192) // 128 == 37 * 45 % 64)"
    assert rejudge(scattered, tmp_path, right).verdict == "clean"
    monkeypatch.setattr(analyses, "find_hazards", lambda _: [TraceHazard("race", 0, 0, "two threads")])
    verdict = rejudge(scattered, tmp_path, right)
    assert (verdict.verdict, verdict.hazards[0].file) == ("inconclusive", SOURCE) and "`race`" in verdict.reasons[0]


def test_the_text_and_the_page_show_blame_hazards_and_trace(scattered, tmp_path, capsys):
    capture = gpudbg.open_capture(scattered[1])
    blame = Blame(SOURCE, 7, "it adds one", (CodeLine(SOURCE, 40),))
    capture.verdict = msgspec.structs.replace(capture.verdict, blame=(blame,), hazards=(RACE,))
    print_verdict(capture.verdict)
    write_report(capture, tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    for shown in (capsys.readouterr().out, page):
        assert all(
            part in shown
            for part in ("kernels.cu:7", "called from kernels.cu:40", "it adds one", "kernels.cu:6", "agrees in blocks")
        )
    assert "&lt;b&gt;two threads" in page
