"""The agent with the real driver, CUPTI and frameworks."""

import importlib.util
import shlex
import subprocess
import sys

import pytest

from tests.agent.commands import PROGRAMS, line_of, run, run_json

pytestmark = pytest.mark.gpu
SOURCE, TRAIN = PROGRAMS / "normalise.cu", PROGRAMS / "train.py"
PYTORCH = {
    **{how: (sys.executable, TRAIN, how) for how in ("plain", "bfloat16", "extension", "graph", "compile", "spawn")},
    "shell": ("sh", "-c", f'{shlex.join([sys.executable, str(TRAIN)])} plain "$1"; true', "sh"),
    "ranks": (sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2, TRAIN, "ranks"),
}


def require(*modules):
    if not all(map(importlib.util.find_spec, modules)):
        pytest.skip(f"needs {' and '.join(modules)}")


@pytest.mark.parametrize("how", ["stream", "graph"])
def test_a_cuda_program_from_its_nan_to_the_fix(how, tmp_path):
    file = tmp_path / "nan.gpudbg"
    (finding,) = run_json("scan", "--save", file, SOURCE, "--", how)["findings"]
    assert finding["kernel_line"] == line_of(SOURCE, "The fault.") and "variance[1234] = -0.25" in finding["evidence"]
    assert run_json("replay", file)["differing_bytes"] == 0
    assert run("replay", file, "--source", SOURCE, "--flag", "-DFIXED")[0] == 0
    assert run_json("scan", "--nan", "--flag", "-DFIXED", SOURCE, "--", how)["verdict"] == "clean"


@pytest.mark.parametrize("how", PYTORCH)
def test_pytorch(how):
    require("torch", "triton")
    (finding,) = run_json("scan", "--nan", "--", *PYTORCH[how])["findings"]
    assert finding["file"] == str(TRAIN) and finding["kernel_line"] and "= -0.25" in finding["evidence"]
    assert finding["rank"] == (1 if how == "ranks" else None)
    assert run_json("scan", "--nan", "--", *PYTORCH[how], "fixed")["verdict"] == "clean"


@pytest.mark.parametrize(("module", "name"), [("jax", "train_jax.py"), ("torch", "transformer.py")])
def test_a_frameworks_own_kernel(module, name):
    require(module)
    (finding,) = run_json("scan", "--nan", "--", sys.executable, PROGRAMS / name, "faulty")["findings"]
    assert finding["line"] == line_of(PROGRAMS / name, "The launch.")
    assert not run_json("scan", "--nan", "--", sys.executable, PROGRAMS / name, "fixed")["findings"]


@pytest.mark.parametrize("words", [("plain",), ("plain", "blocking"), ("bfloat16",), ("extension",)], ids=" ".join)
def test_watch_round_each_step_after_the_kernel_was_loaded(words, tmp_path):
    require("torch", "triton")
    command = [sys.executable, TRAIN, *words, "watch"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    source = PROGRAMS / "normalise_op.cu" if "extension" in words else TRAIN
    assert f"{source.name}:{line_of(source, 'The fault.')}\n" in done.stderr and "= -0.25" in done.stderr
    assert run_json("replay", tmp_path / "nan.gpudbg")["differing_bytes"] == 0
    subprocess.run([*command, "fixed"], cwd=tmp_path, check=True)


def test_the_ranks_of_torchrun_each_under_a_scan_of_its_own(tmp_path):
    require("torch", "triton")
    # Another worker may be running `test_pytorch[ranks]`, which has the default port.
    launcher = [sys.executable, "-m", "torch.distributed.run", "--master-port=29501", "--nproc-per-node", "2", "-m"]
    subprocess.run(
        [*launcher, "gpudbg", "scan", "--ranks", tmp_path, "--", sys.executable, TRAIN, "ranks"], check=False
    )
    first, *_ = run_json("scan", "--ranks", tmp_path)["findings"]
    assert (first["rank"], first["kernel_line"]) == (1, line_of(TRAIN, "The fault."))


@pytest.mark.parametrize("expandable", [False, True])
def test_watch_with_other_calls_between_launches(expandable, tmp_path, monkeypatch):
    require("torch")
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", f"expandable_segments:{expandable}")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    subprocess.run([sys.executable, PROGRAMS / "between_launches.py"], check=True)
