"""Whole scans of two programs, each of which acts out the case that its argument names."""

import json
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import gpudbg
from gpudbg.scan.rules.own_failure import tells_of_failure
from gpudbg.targets import registry
from gpudbg.targets.base import Build
from tests import machine
from tests.scan.programs import places, scanned

SOURCES = Path(__file__).parent / "sources"
ORDER, OUTCOMES = SOURCES / "order.cu", SOURCES / "outcomes.cu"


def promised(source, case):
    """The finding that a comment in the source promises for this case."""
    lines = enumerate(source.read_text().splitlines(), 1)
    return [(line.split()[-1], str(source), number) for number, line in lines if f"// {case}: " in line]


@pytest.mark.parametrize(
    ("source", "case"),
    [
        *((ORDER, case) for case in ("pageable", "pageable, async", "pinned memset, async", "elements")),
        *((OUTCOMES, case) for case in ("overflow", "log of zero", "zero by zero")),
    ],
    ids=lambda value: getattr(value, "stem", value),
)
def test_a_mistake_is_found_at_its_line(backend, source, case, tmp_path):
    assert places(scanned(backend, tmp_path, source, case)) == promised(source, case) != []


@pytest.mark.parametrize(
    "case",
    [
        "pageable, blocking stream",
        "pageable, waited",
        "before a pageable copy",
        "pinned memset",
        "managed memset",
        "managed variable",
        "device variable",
        "a quarter",
    ],
)
def test_what_cuda_promises_is_clean(backend, case, tmp_path):
    report = scanned(backend, tmp_path, ORDER, case)
    assert (report.verdict, report.findings, report.remarks) == ("clean", (), ()), report


def test_like_launches_keep_their_own_lines_in_a_build_for_the_gpu(tmp_path):
    machine.tool("nvcc")
    program = registry.load("cuda").build(Build((ORDER,), (), tmp_path, debug=False))
    code = subprocess.check_output([machine.tool("objdump"), "--disassemble=main", program], text=True)
    calls = re.findall(r"^ *(\w+):.*\tcall .*twice", code, re.MULTILINE)
    chains = subprocess.check_output([machine.tool("addr2line"), "--inlines", "-e", program, *calls], text=True)
    launches = {number for number, line in enumerate(ORDER.read_text().splitlines(), 1) if "twice<<<" in line}
    assert launches <= set(map(int, re.findall(r"order\.cu:(\d+)", chains)))


def test_like_launches_keep_their_own_lines_on_the_cpu(tmp_path):
    launch = "{ k<<<1, 32>>>(x, y); cudaDeviceSynchronize(); return 0; }"
    (tmp_path / "k.cu").write_text(
        f'#include "{SOURCES}/buffers.h"\n'
        "__global__ void k(const float* x, float* y) { y[threadIdx.x] = x[threadIdx.x] / x[threadIdx.x]; }\n"
        "int main(int, char** words) { float *x = counting<float>(32), *y = allocated<float>(32);\n"
        + "".join(f"if (words[1][0] == '{case}') {launch}\n" for case in "ace")
        + "}\n"
    )
    assert [scanned("cpu", tmp_path, "k.cu", case).findings[0].line for case in "ae"] == [4, 6]


def test_a_managed_variable_must_be_waited_for(tmp_path):
    case = "managed variable, not waited"
    assert places(scanned("cpu", tmp_path, ORDER, case)) == promised(ORDER, case)


def test_a_plain_global_is_still_a_host_pointer(tmp_path):
    (remark,) = scanned("cpu", tmp_path, ORDER, "host variable").remarks
    assert remark.startswith("`unused` is a host pointer")


@pytest.mark.parametrize(
    ("source", "case", "reason"),
    [
        (ORDER, "elements, perhaps", "sets only the first 64"),
        (OUTCOMES, "packed", "the bits of another type"),
        (OUTCOMES, "punned", "the bits of another type"),
        (OUTCOMES, "unpacked", "casts bits"),
        (OUTCOMES, "exit code", "exited with code 1"),
        (OUTCOMES, "says so", "`Test FAILED`"),
        (OUTCOMES, "child", "started other processes"),
    ],
    ids=lambda value: getattr(value, "stem", value),
)
@pytest.mark.slow
def test_what_is_neither_proved_nor_ruled_out_is_inconclusive(source, case, reason, tmp_path):
    report = scanned("cpu", tmp_path, source, case)
    assert (report.verdict, report.findings) == ("inconclusive", ())
    assert [reason in each for each in report.reasons] == [True]


@pytest.mark.parametrize(
    ("kernel", "verdict"),
    [
        ("y[t] = t % 2 ? x[t] : -INFINITY;", "clean"),
        ("float most = -INFINITY; y[t] = fmaxf(most, x[t]) + logf(x[t]);", "inconclusive"),
    ],
)
def test_minus_infinity_is_a_mask_only_where_it_is_stored(kernel, verdict, tmp_path):
    (tmp_path / "k.cu").write_text(
        f'#include <cmath>\n#include "{SOURCES}/buffers.h"\n'
        f"__global__ void k(const float* x, float* y) {{ int t = threadIdx.x; {kernel} }}\n"
        "int main() { k<<<1, 32>>>(counting<float>(32), allocated<float>(32)); }\n"
    )
    assert scanned("cpu", tmp_path, "k.cu").verdict == verdict


def test_the_words_that_tell_of_a_failure():
    failures = ["Test FAILED", "Result = FAIL", "Mismatch at 3: 1.0 vs 0", "Error: bad sum", "12 errors", "errors: 3"]
    failures += ["CUDA error: invalid argument", "0 passed, 2 failed", "Results do not match", "10 mismatches"]
    failures += ["Verification: NOT OK", "Results differ", "outputs don't match"]
    others = ["no error", "PASSED", "0 errors", "max error: 1e-7", "Error: 0.00001", "3 passed, 0 failed", "errors = 0"]
    others += ["mismatches: 0", "No mismatches found", "0 tests failed", "max abs error 0.001", "Error = 2.5e-6"]
    others += ["0 values differ", "results differ by at most 1e-7", "outputs do not differ"]
    assert [line for line in failures + others if tells_of_failure(line)] == failures


@pytest.mark.parametrize(("case", "verdict"), [("child", "inconclusive"), ("nothing", "fault")])
def test_check_says_no_launch_only_when_it_saw_every_process(case, verdict, tmp_path):
    (tmp_path / "r.toml").write_text(
        f'kernel = "twice"\n[program]\nsources = ["{OUTCOMES}"]\nargs = ["{case}"]\n'
        '[tensors]\nx = { shape = "64" }\ny = { shape = "64", expect = "2 * x" }\n'
    )
    found = gpudbg.check(tmp_path / "r.toml", backend="cpu")
    assert found.verdict == verdict
    assert any("started other processes" in reason for reason in found.reasons) == (case == "child")


def test_a_program_that_only_copies_has_no_launch(backend, tmp_path):
    """On a GPU the driver starts a process for the debugger, which is no child of the program's own."""
    assert [finding.kind for finding in scanned(backend, tmp_path, OUTCOMES, "only copies").findings] == ["no-launch"]


def test_an_interrupted_scan_prints_what_it_saw(tmp_path):
    words = [sys.executable, "-m", "gpudbg", "scan", OUTCOMES, "--backend", "cpu", "--json", "--", "waits"]
    with subprocess.Popen(words, cwd=tmp_path, stdout=subprocess.PIPE) as process:
        while not (tmp_path / "waiting").exists() and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        report = json.loads(process.communicate()[0])
    assert (process.returncode, report["verdict"], report["coverage"]["complete"]) == (130, "inconclusive", False)
    assert "twice" in [row["call"] for row in report["timeline"]]


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("wrapper", "verdict"),
    [
        (["env", "A=1"], "clean"),
        (["sh", "-c", 'exec "$0" "$1"'], "clean"),
        (["sh", "-c", '"$0" "$1"; true'], "inconclusive"),
        (["timeout", "60"], "inconclusive"),
    ],
    ids=["env", "exec", "fork", "timeout"],
)
@pytest.mark.parametrize("has_agent", [True, False], ids=["agent", "debugger"])
def test_a_wrapper_never_gives_no_launch(wrapper, verdict, has_agent, tmp_path, monkeypatch):
    monkeypatch.setenv("GPUDBG_NO_AGENT", "" if has_agent else "1")
    verdict = "clean" if has_agent else verdict  # The agent follows a child.
    program = registry.load("cuda").build(Build((OUTCOMES,), (), tmp_path, debug=False))
    report = scanned("cuda", tmp_path, *wrapper, program, "right")
    assert (report.verdict, report.findings) == (verdict, ()), report
