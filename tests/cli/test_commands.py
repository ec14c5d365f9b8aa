"""check, doctor and demo, as a user runs them."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from gpudbg.capture.file import open_capture
from gpudbg.cli import check, demo
from gpudbg.targets import nvcc
from tests import machine

ROWS = machine.FIXTURES / "kernels" / "rows.toml"
EXAMPLE = machine.EXAMPLES / "tile_gemm" / "tile_gemm.toml"


def gpudbg(*words, **env):
    done = subprocess.run(
        [sys.executable, "-m", "gpudbg", *words], capture_output=True, text=True, env={**os.environ, **env}, check=False
    )
    assert "Traceback" not in done.stderr
    return done


def test_json_has_the_promised_fields():
    done = gpudbg("check", EXAMPLE, "--backend", "cpu", "--json")
    verdict = json.loads(done.stdout)
    assert (done.returncode, verdict["verdict"], verdict["backend"], verdict["method"]) == (1, "corrupt", "cpu", "taps")
    bad = {"stage": "tile", "buffer": "b_tile", "block": [0, 0, 0], "iteration": 0, "total": 2048}
    assert verdict["first_bad"].items() >= bad.items()
    assert {"file", "line", "wrong"} <= verdict["first_bad"].keys()
    assert {"stage", "block", "iteration", "file", "line"} <= verdict["last_good"].keys()
    assert verdict["patterns"][0]["kind"] == "permuted"


@pytest.mark.parametrize(
    "words",
    [("check", ROWS, "--report"), ("check", ROWS, "--transcript"), ("doctor", "--self-test", "--transcript")],
    ids=["report", "transcript", "self-test"],
)
def test_a_slip_in_an_outputs_name_costs_no_source(words, tmp_path):
    source = tmp_path / "kernel.cu"
    source.write_text("// Hours of work.\n")
    done = gpudbg(*words, source, "--backend", "cpu")
    assert done.returncode == 2 and "source file" in done.stderr
    assert source.read_text() == "// Hours of work.\n"


def test_several_recipes_all_run_and_the_worst_decides():
    done = gpudbg("check", ROWS, "absent.toml", EXAMPLE, "--backend", "cpu", "--json")
    assert [json.loads(line)["verdict"] for line in done.stdout.splitlines()] == ["clean", "error", "corrupt"]
    assert done.returncode == 2


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--block", "1,x"], "is not a block"),
        (["--set", "ROW=3"], "Did you mean `ROWS`"),
        (["--method", "tap"], "breakpoints"),
        (["--timeout", "0"], "above 0"),
        (["--capture", "/no/such/folder/run.gpudbg"], "there is no folder"),
    ],
)
def test_a_bad_option_is_one_message_and_exit_code_2(words, message):
    done = gpudbg("check", ROWS, "--backend", "cpu", "--json", *words)
    assert (done.returncode, json.loads(done.stdout)["verdict"]) == (2, "error")
    assert message in done.stderr


def test_a_missing_debugger_says_what_to_install_before_any_build(tmp_path):
    done = gpudbg("check", ROWS, "--backend", "cpu", PATH=str(tmp_path), GPUDBG_CACHE=str(tmp_path / "cache"))
    assert (done.returncode, "gdb" in done.stderr, "install" in done.stderr.lower()) == (4, True, True)
    assert not (tmp_path / "cache").exists()


def test_a_dry_run_needs_no_gpu_and_builds_nothing(tmp_path):
    recipe = machine.FIXTURES / "gemm" / "gemm.toml"
    done = gpudbg("check", recipe, "--backend", "cuda", "--dry-run", GPUDBG_CACHE=str(tmp_path / "cache"))
    assert done.returncode == 0
    for words in ("gemm.cu:27", "__shared__ half As[BM][BK]", "(128, 64)", "4 visits", "s by breakpoints"):
        assert words in done.stdout
    assert not (tmp_path / "cache").exists()


def test_a_dry_run_estimates_no_time_for_the_simulator():
    words = ("check", machine.FIXTURES / "gemm" / "gemm.toml", "--backend", "sim", "--dry-run")
    done = gpudbg(*words)
    assert (done.returncode, "4 visits" in done.stdout, "Estimated" in done.stdout) == (0, True, False)
    assert json.loads(gpudbg(*words, "--json").stdout)["estimated_seconds"] == {}


def test_git_bisect_skips_a_commit_on_which_gpudbg_itself_fails(monkeypatch):
    monkeypatch.setattr(check, "examine", lambda *_, **__: 1 / 0)
    assert check.command.main([str(ROWS), "--git-bisect"], standalone_mode=False) == 125
    assert check.command.main([str(ROWS)], standalone_mode=False) == 4


def test_sources_in_a_folder_with_spaces_and_accents_are_left_untouched(tmp_path):
    folder = shutil.copytree(ROWS.parent, tmp_path / "my kérnels $(x) 'a'")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    for method in ("taps", "breakpoints"):
        assert gpudbg("check", folder / ROWS.name, "--backend", "cpu", "--method", method).returncode == 0
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_doctor_says_what_is_missing_and_the_fix(tmp_path):
    assert json.loads(gpudbg("doctor", "--backend", "cpu", "--json").stdout)["backends"]["cpu"]["ready"]
    done = gpudbg("doctor", "--backend", "cpu", PATH=str(tmp_path))
    assert (done.returncode, "missing  gdb" in done.stdout, "fix" in done.stdout) == (4, True, True)


def test_the_demo_names_the_line_and_says_what_to_try(backend):
    machine.tool("nvcc")
    done = gpudbg("demo", "--backend", backend)
    assert (done.returncode, "gpudbg tui" in done.stdout, "recorded" in done.stderr) == (0, True, False)
    assert "tile_gemm.cu:50   read_tile(b_tile, Bs);" in done.stdout


def test_with_no_nvcc_the_demo_traces_a_recorded_run_of_the_example_and_says_so(monkeypatch, capsys):
    recorded = open_capture(EXAMPLE.with_name("recorded.gpudbg"))
    assert recorded.verdict is None and recorded.trace is None
    assert all(EXAMPLE.with_name(file).read_text() == text for file, text in recorded.runs[0].recording.sources.items())
    monkeypatch.setattr(nvcc, "find_tool", lambda name: None)
    assert demo.command.callback(backend="cpu", as_json=True) == 0
    out, err = capsys.readouterr()
    verdict = json.loads(out)
    assert (verdict["blame"][0]["line"], verdict["trace"]["status"]) == (50, "agrees")
    assert [each["status"] for each in verdict["pipeline"][1]["stages"]] == ["right", "right", "wrong", None, "wrong"]
    assert "without nvcc" in err and "was recorded on" in err
