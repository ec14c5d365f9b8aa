"""From a recipe to a verdict through a real compiler and a real debugger."""

import os
import shutil
import subprocess

import numpy as np
import pytest

import gpudbg
from tests import machine

KERNELS = machine.FIXTURES / "kernels"
ROWS = KERNELS / "rows.toml"
GEMM = machine.FIXTURES / "gemm" / "gemm.toml"
METHODS = pytest.mark.parametrize("method", ["breakpoints", "taps"])


def variant(tmp_path, *changes):
    """The recipe with some text replaced. It names the same source, so builds are shared."""
    text = ROWS.read_text().replace('"rows.cu"]', f'"{KERNELS}/rows.cu"]\ncwd = "{KERNELS}"')
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    (tmp_path / "rows.toml").write_text(text)
    return tmp_path / "rows.toml"


def statuses(verdict):
    return {stage.name: stage.status for stage in verdict.stages}


@METHODS
def test_a_correct_kernel_is_clean_and_its_capture_holds_the_values(backend, method, tmp_path):
    verdict = gpudbg.check(ROWS, backend=backend, method=method, capture=tmp_path / "run.gpudbg")
    assert (verdict.verdict, verdict.method) == ("clean", method), verdict
    assert verdict.coverage.visits == {"start": 2, "shared": 6, "registers": 6}
    capture = gpudbg.open_capture(tmp_path / "run.gpudbg")
    kept = capture.array("registers", "kept", block=(1, 0, 0), iteration=2)
    assert np.array_equal(kept[:32, 0], capture.array("launch", "X")[1, 64:])
    assert kept.mask[32:].all()
    assert gpudbg.check(tmp_path / "run.gpudbg") == verdict


@METHODS
def test_the_search_finds_one_iteration_of_one_block_in_a_large_grid(backend, method):
    verdict = gpudbg.check(ROWS, backend=backend, method=method, params={"BUG": 1, "ROWS": 200})
    bad = verdict.first_bad
    assert (bad.stage, bad.buffer, bad.block, bad.iteration, bad.vars) == (
        "shared",
        "chunk",
        (170, 0, 0),
        1,
        {"k0": 32},
    )
    assert (verdict.last_good.stage, verdict.last_good.iteration) == ("registers", 0)
    assert verdict.patterns[0].kind == "stale"


@METHODS
def test_a_later_launch_block_and_iteration(backend, method):
    params = {"LAUNCHES": 3}
    verdict = gpudbg.check(
        ROWS, backend=backend, method=method, params=params, launch="scale > 1.2", block=1, iteration=0
    )
    assert (verdict.verdict, verdict.coverage.launch, verdict.coverage.blocks) == ("clean", 2, ((1, 0, 0),)), verdict
    assert verdict.coverage.visits == {"start": 1, "shared": 1, "registers": 1}


def test_a_failure_that_the_debug_build_cures_is_followed_with_taps(backend):
    verdict = gpudbg.check(ROWS, backend=backend, method="breakpoints", params={"BUG": 2})
    assert (verdict.verdict, verdict.first_bad.stage, verdict.method) == ("corrupt", "exit", "taps"), verdict
    assert any("vanished" in remark for remark in verdict.remarks)


def test_poison_shows_what_nothing_wrote(backend):
    verdict = gpudbg.check(ROWS, backend=backend, params={"BUG": 3, "ROWS": 8})
    assert (verdict.first_bad.stage, verdict.first_bad.wrong, verdict.patterns[0].kind) == ("exit", 4, "unwritten")


def test_later_runs_get_the_first_runs_inputs(backend, tmp_path):
    recipe = variant(tmp_path, ("[params]", 'env = { VARY = "1" }\n[params]'))
    assert gpudbg.check(recipe, backend=backend, params={"ROWS": 100}, capture=tmp_path / "c").verdict == "clean"
    assert len({run.hashes["tensor:X"] for run in gpudbg.open_capture(tmp_path / "c").runs}) == 1


def test_constant_inputs_prove_nothing_until_they_are_replaced(backend, tmp_path):
    recipe = variant(tmp_path, ("[params]", 'env = { CONSTANT = "1" }\n[params]'))
    verdict = gpudbg.check(recipe, backend=backend)
    assert (verdict.verdict, "--inputs" in verdict.reasons[0]) == ("inconclusive", True)
    assert gpudbg.check(recipe, backend=backend, inputs="random").verdict == "clean"


def test_stops_that_would_take_too_long_are_not_begun(backend, tmp_path):
    recipe = variant(tmp_path, ("visits = 1", "visits = 1000000"))
    verdict = gpudbg.check(recipe, backend=backend, method="breakpoints")
    assert verdict.verdict == "inconclusive"
    assert (statuses(verdict)["shared"], statuses(verdict)["exit"]) == ("unexamined", "right")
    assert "--method taps" in verdict.reasons[0]


def test_no_launch_is_a_fault_that_shows_what_the_program_printed(backend):
    verdict = gpudbg.check(ROWS, backend=backend, params={"LAUNCHES": 0})
    assert (verdict.verdict, verdict.fault.kind) == ("fault", "no-launch")
    assert "launched 0" in verdict.fault.message


def test_strides_and_positions(tmp_path):
    tensors = 'X = { read = "params.x", dtype = "float32", shape = "ROWS, 96" }'
    more = '\nT = { read = "params.x + 1", dtype = "f32", shape = "3, ROWS", strides = "2, 96" }'
    more += "\nZ = { arg = 1, shape = 2 }"
    gpudbg.check(variant(tmp_path, (tensors, tensors + more)), backend="cpu", capture=tmp_path / "c")
    capture = gpudbg.open_capture(tmp_path / "c")
    assert np.array_equal(capture.array("launch", "T"), capture.array("launch", "X")[:, 1:7:2].T)
    assert np.array_equal(capture.array("exit", "Z"), capture.array("exit", "y"))


def test_the_cpu_chosen_by_auto_never_says_clean():
    if not machine.why_no_gpu():
        pytest.skip("auto chooses the GPU here")
    verdict = gpudbg.check(ROWS)
    assert (verdict.verdict, verdict.backend) == ("inconclusive", "cpu")


def test_a_capture_is_judged_again_by_another_recipe(tmp_path):
    gpudbg.check(ROWS, backend="cpu", params={"ROWS": 3}, capture=tmp_path / "c")
    wrong = variant(tmp_path, ("X[bx, k0 : k0 + 32]", "X[bx, :32]"))
    bad = gpudbg.check(tmp_path / "c", judge_by=wrong).first_bad
    assert (bad.stage, bad.iteration) == ("shared", 1)
    moved = variant(tmp_path, ('before = "kept.both.data[0] ="', 'before = "kept.both.data[1] ="'))
    assert gpudbg.check(tmp_path / "c", judge_by=moved).verdict == "inconclusive"


def test_a_good_run_is_the_model(tmp_path):
    recipe = variant(tmp_path, (', expect = "X[bx, k0 : k0 + 32]"', ""))
    gpudbg.check(recipe, backend="cpu", params={"ROWS": 200}, block=170, capture=tmp_path / "good")
    bad = gpudbg.check(
        recipe, backend="cpu", params={"ROWS": 200, "BUG": 1}, block=170, against=tmp_path / "good"
    ).first_bad
    assert (bad.stage, bad.iteration) == ("shared", 1)


@pytest.mark.parametrize(
    ("change", "options", "words"),
    [
        (('kernel = "rows"', 'kernel = "row"'), {}, "Did you mean `rows`"),
        (("\ny = {", "\nY = {"), {}, "Did you mean `y`"),
        (("buffers.kept", "buffers.kep"), {}, "Did you mean `kept`"),
        (('shape = "ROWS, 96"', 'shape = "ROWS, 960"'), {}, "past the end of its allocation"),
        (('shape = "32", ', ""), {}, "pointer"),
        (("buffers.kept = {", 'buffers.kept = { shape = "3",'), {}, "takes 12 bytes"),
        (("format", "format"), {"block": "2"}, r"no block \(2,0,0\)"),
        (("format", "format"), {"launch": 1}, "the program made 1"),
        (("ROWS = 2", "ROWS = 2\nscale = 3"), {}, "scale"),
    ],
)
def test_bad_input_says_what_to_do(tmp_path, change, options, words):
    with pytest.raises(gpudbg.InputError, match=words) as raised:
        gpudbg.check(variant(tmp_path, change), backend="cpu", **options)
    assert raised.value.hint


def test_a_build_error_has_its_place(tmp_path):
    shutil.copy(ROWS, tmp_path)
    (tmp_path / "rows.cu").write_text((KERNELS / "rows.cu").read_text().replace("sum * scale", "sum * scael"))
    with pytest.raises(gpudbg.ToolError, match="scael") as raised:
        gpudbg.check(tmp_path / "rows.toml", backend="cpu")
    assert raised.value.place == f"{tmp_path}/rows.cu:42"


def test_a_capture_never_replaces_another_kind_of_file(tmp_path):
    recipe = variant(tmp_path)
    with pytest.raises(gpudbg.InputError, match="is not a capture"):
        gpudbg.check(recipe, backend="cpu", capture=recipe)
    assert recipe.read_text().startswith("format")


@pytest.mark.gpu
class TestTheUsersOwnBuild:
    @staticmethod
    def recipe(tmp_path, flags, stages=True):
        shutil.copy(KERNELS / "rows.cu", tmp_path)
        subprocess.run(
            [machine.tool("nvcc"), "-arch=native", *flags, "rows.cu", "-o", "rows"], cwd=tmp_path, check=True
        )
        text = ROWS.read_text().replace('flags = ["-DBUG={BUG}"]\nargs = [', 'command = ["./rows", ')
        text = text.replace('buffers.chunk = { shape = "32", expect = "X[bx, k0 : k0 + 32]" }', "")
        (tmp_path / "rows.toml").write_text(text if stages else text[: text.index("[[stage]]")])
        return tmp_path / "rows.toml"

    def test_line_breakpoints_fire_once_at_a_loops_header(self, tmp_path):
        verdict = gpudbg.check(self.recipe(tmp_path, ["-g", "-G"]))
        assert verdict.coverage.visits == {"start": 2, "shared": 6, "registers": 6}
        assert (statuses(verdict)["registers"], verdict.verdict) == ("right", "inconclusive")
        unread, build = verdict.reasons
        assert "`STEP` could not be read" in unread and "debug build" in build

    def test_a_release_build_has_tensors_but_no_stages(self, tmp_path):
        recipe = self.recipe(tmp_path, ["-O3", "-g"])
        with pytest.raises(gpudbg.InputError, match="no debug information"):
            gpudbg.check(recipe)
        recipe.write_text(recipe.read_text().partition("[[stage]]")[0])
        assert gpudbg.check(recipe).verdict == "clean"
        os.utime(tmp_path / "rows", (0, 0))
        with pytest.raises(gpudbg.InputError, match="older than its source"):
            gpudbg.check(recipe)

    def test_a_build_with_no_debug_information_at_all(self, tmp_path):
        shutil.copy(GEMM.with_suffix(".cu"), tmp_path)
        build = 'build = "nvcc -arch=native -O3 gemm.cu -o gemm"\ncommand = ["./gemm", '
        (tmp_path / "gemm.toml").write_text(GEMM.read_text().partition("[[stage]]")[0].replace("args = [", build))
        assert gpudbg.check(tmp_path / "gemm.toml").verdict == "clean"


@pytest.mark.gpu
def test_a_cuda_gdb_without_python():
    verdict = gpudbg.check(
        GEMM, method="breakpoints", params={"M": 64, "N": 64, "K": 32}, debugger=["cuda-gdb-minimal"]
    )
    assert (verdict.verdict, set(verdict.coverage.visits.values())) == ("clean", {2}), verdict


@pytest.mark.gpu
@METHODS
@pytest.mark.parametrize("attempt", range(10))
def test_every_block_of_a_tensor_core_gemm(method, attempt):
    verdict = gpudbg.check(GEMM, method=method, params={"M": 512, "N": 512})
    assert (verdict.verdict, len(verdict.coverage.blocks)) == ("clean", 64), verdict
    assert set(verdict.coverage.visits.values()) == {64 * 4}
