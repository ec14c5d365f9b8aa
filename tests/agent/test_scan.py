"""`scan --nan`, with the real agent in a program that runs on the stand-in."""

import shlex
import sys
from pathlib import Path

import pytest

from gpudbg.capture.file import open_capture
from gpudbg.targets.agent.library import AgentUnavailable
from tests.agent.commands import PROGRAMS, line_of, run, run_json

SOURCE, HOST = PROGRAMS / "normalise.cu", PROGRAMS.parent / "stand_in" / "host.cpp"


def test_it_names_the_launch_both_lines_and_the_input(stand_in):
    report = run_json("scan", "--nan", "--", *stand_in.words())
    (finding,) = report["findings"]
    assert (report["verdict"], finding["kind"], finding["suspicion"]) == ("corrupt", "non-finite", False)
    assert finding["message"].startswith("launch 61, `normalise`,")
    assert (finding["file"], finding["line"]) == (str(HOST), line_of(HOST, "The launch."))
    assert (finding["kernel_file"], finding["kernel_line"]) == (str(SOURCE), line_of(SOURCE, "The fault."))
    assert "[1234] = -0.25" in finding["evidence"] and "1 is NaN" in finding["evidence"]


@pytest.mark.parametrize("how", ["", "graph", "fork"])
def test_the_correct_form_is_clean_and_every_launch_runs_once(stand_in, how):
    report = run_json("scan", "--nan", "--", *stand_in.words(how, fixed=True))
    assert (report["verdict"], report["coverage"]) == ("clean", {"launches": 120, "examined": 120, "complete": True})


def test_a_program_that_closes_the_agents_descriptor_is_clean_only_if_nothing_was_lost(stand_in):
    report = run_json("scan", "--nan", "--", *stand_in.words("reuse"))
    assert report["verdict"] == "inconclusive" and not report["coverage"]["complete"]
    assert any("lost its connection" in reason for reason in report["reasons"])
    assert run_json("scan", "--nan", "--", *stand_in.words("reuse", fixed=True))["verdict"] == "clean"


def test_a_kernels_launches_are_counted_on_when_another_module_is_unloaded(stand_in):
    run("scan", "--save", "nan.gpudbg", "--", *stand_in.words("unload"))
    assert open_capture(Path("nan.gpudbg")).runs[0].launch.number == 20


def test_a_launch_in_a_graph_is_found(stand_in):
    code, text = run("scan", "--nan", "--", *stand_in.words("graph"))
    assert code == 1 and "launch 61 (in a graph), `normalise`" in text
    assert f"normalise.cu:{line_of(SOURCE, 'The fault.')}" in text


def test_a_graph_is_left_alone_where_the_driver_would_run_it_twice(stand_in, monkeypatch):
    monkeypatch.setenv("STAND_IN_IGNORES_CHANGES", "1")
    report = run_json("scan", "--nan", "--", *stand_in.words("graph"))
    assert report["verdict"] == "inconclusive" and not report["coverage"]["complete"]
    assert any("graph was not followed" in reason for reason in report["reasons"])
    assert not any("exited with" in reason for reason in report["reasons"])


def test_of_two_ranks_behind_a_shell_the_faulty_one_is_named(stand_in):
    script = f"RANK=0 {shlex.join(stand_in.words(fixed=True))} & RANK=1 {shlex.join(stand_in.words())}; wait"
    (finding,) = run_json("scan", "--nan", "--", "sh", "-c", script)["findings"]
    assert finding["rank"] == 1 and "of rank 1" in finding["message"]
    assert run_json("scan", "--rank", 0, "--", "sh", "-c", script)["verdict"] == "clean"


def test_the_python_line_is_that_of_a_child(stand_in, tmp_path):
    child = tmp_path / "child.py"
    child.write_text(
        "import ctypes as c, sys\n"
        "cu, module, f = c.CDLL('libcuda.so.1'), c.c_void_p(), c.c_void_p()\n"
        "cu.cuInit(0), cu.cuModuleLoadData(c.byref(module), open(sys.argv[1], 'rb').read())\n"
        "cu.cuModuleGetFunction(c.byref(f), module, b'_Z9normalisePKfS0_Pf')\n"
        "arrays = [c.c_void_p() for _ in range(3)]\n"
        "[cu.cuMemAlloc_v2(c.byref(each), 128) for each in arrays]\n"
        "cu.cuLaunchKernel(f, 1, 1, 1, 32, 1, 1, 0, None, (c.c_void_p * 3)(*map(c.addressof, arrays)), None)\n"
    )
    parent = "import subprocess, sys; subprocess.run([sys.executable, *sys.argv[1:]])"
    (finding,) = run_json("scan", "--nan", "--", sys.executable, "-c", parent, child, stand_in.words()[1])["findings"]
    assert (finding["file"], finding["line"]) == (str(child), 7)
    assert "0 / 0" in finding["evidence"]


@pytest.mark.parametrize(
    ("how", "verdict", "words"),
    [
        ("crash", "inconclusive", "killed by SIGABRT"),
        ("hang", "inconclusive", "launched nothing for 1 s"),
        ("fault", "fault", "illegal address"),
    ],
)
def test_a_program_that_ends_badly_is_not_clean(stand_in, how, verdict, words):
    report = run_json("scan", "--nan", "--timeout", 1 if how == "hang" else 60, "--", *stand_in.words(how, fixed=True))
    assert report["verdict"] == verdict and words in str(report)


def test_a_kernel_that_is_never_launched_is_not_clean(stand_in):
    report = run_json("scan", "--nan", "--kernel", "other", "--", *stand_in.words())
    assert report["reasons"] == ["No launch of `other` was seen."]


def test_beside_a_profiler_it_says_why_it_cannot_load(stand_in, monkeypatch):
    monkeypatch.setenv("STAND_IN_HAS_PROFILER", "1")
    with pytest.raises(AgentUnavailable, match="profiler"):
        run("scan", "--nan", "--", *stand_in.words())
