"""`gpudbg.watch` with no GPU, and `replay --source` on the Triton launch that it records."""

import math
import runpy
import sys

import pytest

import gpudbg
from gpudbg.collect.whole_launch import launch_in
from gpudbg.investigate.options import Options
from gpudbg.program.command_line import CommandLine
from gpudbg.progress import Progress
from gpudbg.scan.record import AgentProgram
from gpudbg.sim import front_ends
from gpudbg.sim.executor import run_grid
from gpudbg.sim.program import Dispatch, Region
from gpudbg.targets.agent.in_process import has_gpu
from gpudbg.targets.agent.triton_source import with_triton_kernel
from tests import machine

torch = pytest.importorskip("torch")
pytest.importorskip("triton")
EXAMPLE = machine.EXAMPLES / "watch" / "train.py"
TEXT = EXAMPLE.read_text()


@pytest.fixture(scope="module", autouse=True)
def with_no_gpu():
    if has_gpu():
        pytest.skip("a GPU is watched by the agent")


@pytest.fixture(scope="module")
def error():
    with pytest.raises(gpudbg.NonFiniteError) as raised:
        runpy.run_path(str(EXAMPLE))
    yield raised.value
    raised.value.recording.unlink()
    raised.value.recording.parent.rmdir()


def test_the_example_names_both_lines_and_its_recording_is_traced_again(error):
    lines, finding = TEXT.splitlines(), error.finding
    assert "standardise_kernel[" in lines[finding.line - 1] and "lacks an epsilon" in lines[finding.kernel_line - 1]
    assert "0 / 0" in finding.evidence and "in the simulator" in str(error) and not finding.suspicion
    verdict = gpudbg.check(error.recording, trace=True)
    assert (verdict.verdict, verdict.backend, verdict.blame[0].line) == ("corrupt", "sim", finding.kernel_line)


def test_a_recipe_on_the_recording_claims_no_gpu(error, tmp_path):
    (recipe := tmp_path / "r.toml").write_text(
        f"""kernel = "standardise_kernel"
        program.recording = "{error.recording}"
        tensors.x = {{ arg = 0, shape = "8, 64" }}
        tensors.y = {{ arg = 1, shape = "8, 64", expect = "(x - x.mean(1)[:, None]) / (x.std(1)[:, None] + 1e-9)" }}"""
    )
    verdict = gpudbg.check(recipe, trace=True)
    assert (verdict.verdict, verdict.backend, verdict.trace.status) == ("corrupt", "sim", "unchecked")
    assert any("no GPU run to confirm it" in each for each in verdict.remarks)


def test_with_no_gpu_a_scan_for_nan_points_to_watch():
    words = [sys.executable, "-c", "pass"]
    program = AgentProgram(CommandLine.parse(words, [], EXAMPLE.parent), Options(), Progress())
    report = program.scan()
    assert report.verdict == "inconclusive"
    assert report.reasons[0].startswith("No GPU was found") and "gpudbg.watch()" in report.reasons[0]
    with pytest.raises(gpudbg.GpudbgError) as raised:
        program.record(0)
    assert raised.value.hint.startswith("No GPU was found")


def rebuilt(error, tmp_path, text, flags=("WIDTH=64",)):
    (source := tmp_path / "edited kernel.py").write_bytes(text.encode())
    return with_triton_kernel(source, flags, launch_in(gpudbg.open_capture(error.recording))[0], "90a")


@pytest.mark.parametrize(("epsilon", "nans"), [("", 64), (" + EPSILON", 0)])
def test_the_edited_kernel_is_compiled_for_the_recorded_launch_and_its_program_does_not_run(
    error, tmp_path, capsys, epsilon, nans
):
    text = TEXT.replace("sqrt(variance", f"sqrt(variance{epsilon}") + "EPSILON = tl.constexpr(1e-5)\n"
    text = text.replace("@triton.jit", "@triton.autotune(configs(), [])\n@triton.jit")
    launch = rebuilt(error, tmp_path, "\ufeff" + text.replace("\n", "\r\n"))
    regions = [Region(each.address, each.contents) for each in launch.memory]
    program = front_ends.lower(launch.code, launch.symbol)
    ended = run_grid(Dispatch(program, launch.grid, launch.block, launch.raw_arguments, regions, launch.dynamic_shared))
    y = ended.read(int.from_bytes(launch.raw_arguments[1], "little"), 8 * 64 * 4).view("f4")
    assert sum(map(math.isnan, y)) == nans and y[:64].std() == pytest.approx(1, 1e-3)
    assert launch.binary.startswith(b"\x7fELF") and not capsys.readouterr().out


@pytest.mark.parametrize(
    ("old", "new", "flags", "words"),
    [
        ("", "", (), "--flag WIDTH=64"),
        ("", "", ("WIDHT=64",), "Did you mean `WIDTH`"),
        ("", "", ("-O3",), "gives no value"),
        ("def standardise_kernel", "def other", (), "has no Triton kernel"),
        ("x_ptr, y_ptr", "y_ptr, x_ptr", (), "no longer takes"),
        ("def ", "deaf ", (), "not Python"),
        ("tl.sqrt", "tl.root", ("WIDTH=64",), "cannot compile"),
    ],
)
def test_a_source_that_does_not_fit_the_recording_is_refused(error, tmp_path, old, new, flags, words):
    with pytest.raises(gpudbg.GpudbgError, match=words):
        rebuilt(error, tmp_path, TEXT.replace(old, new), flags)


@pytest.mark.parametrize(
    ("work", "words"),
    [
        (lambda x: (x - 1).log_(), None),
        (lambda x: (x - 2).log_(), "`aten.log_` is the first to make NaN"),
        (lambda x: (x * 100).exp(), "`aten.exp` is the first to make infinity"),
        (lambda x: torch._foreach_div_([x], 0.0), "`aten._foreach_div_` is the first to make infinity"),
        (lambda x: (x.requires_grad_() - 1).sqrt().sum().backward(), "`aten.div` is the first to make infinity"),
        (lambda x: x.masked_fill(x > 1, -math.inf).softmax(0), None),
        (lambda x: x.masked_fill(x > 0, -math.inf).softmax(0), "softmax` is the first to make NaN"),
        (lambda x: (x.masked_fill(x < 2, -math.inf) * 3e38).softmax(0), "`aten.mul` is the first to make infinity"),
        (lambda x: x.masked_fill(x < 2, -math.inf).mul_(3e38), "`aten.mul_` is the first to make infinity"),
        (lambda x: (-x.masked_fill(x < 2, -math.inf), x.masked_fill(x < 2, -math.inf).abs_(), x - -math.inf), None),
        (lambda x: torch.empty(9999).copy_(x[0]).clamp(max=math.inf), None),
    ],
)
def test_pytorchs_operators_are_tested_and_a_mask_is_no_finding(work, words):
    x = torch.tensor([1.0, 2.0])
    try:
        with gpudbg.watch():
            work(x)
    except gpudbg.NonFiniteError as error:
        assert words and words in str(error) and error.finding.line == work.__code__.co_firstlineno
    else:
        assert words is None


def test_a_nan_from_outside_the_block_is_not_blamed_on_it():
    x = torch.tensor([math.nan])
    with pytest.warns(RuntimeWarning, match="was given NaN"), gpudbg.watch():
        x + 1
