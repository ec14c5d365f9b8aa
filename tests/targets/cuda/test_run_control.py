"""Run control, live on a GPU and elsewhere against the MI of such a run.

When the commands change, record it anew:

    GPUDBG_RECORD=tests/fixtures/run_control scripts/test -m gpu tests/targets/cuda
"""

import contextlib
import lzma
import os
import re
import shutil
import sys
from collections import Counter
from pathlib import Path

import pytest

from gpudbg.targets import registry
from gpudbg.targets.base import BreakpointSite, Build, Command, Ended, Exit, KernelLaunch, Settings
from gpudbg.targets.cuda.target import CudaTarget
from tests import machine

FOLDER = machine.FIXTURES / "run_control"
SOURCE = FOLDER / "divergent.cu"


def line_of(comment):
    return next(n for n, line in enumerate(SOURCE.read_text().splitlines(), 1) if line.endswith(f"// {comment}"))


SITES = [BreakpointSite(name, SOURCE, line_of(name), line_of(name), "test") for name in ("inner", "thirds")]


@pytest.fixture(params=["recorded", pytest.param("live", marks=pytest.mark.gpu)])
def start(request, tmp_path, monkeypatch):
    @contextlib.contextmanager
    def started(name, blocks, mode=0, *, debug=True, python=True, hang_timeout=30):
        transcript = tmp_path / "transcript"
        if request.param == "recorded":
            monkeypatch.setenv("GPUDBG_LOCK", str(tmp_path / "lock"))
            program = shutil.which("true")
            debugger = [sys.executable, str(Path(__file__).with_name("replay.py")), str(FOLDER / f"{name}.mi.xz")]
        else:
            backend = registry.load("cuda")
            program = str(backend.build(Build((SOURCE,), (), FOLDER, debug)))
            debugger = backend.debugger if python else [machine.tool("cuda-gdb-minimal")]
        command = Command((program, str(blocks), str(mode)), FOLDER)
        with contextlib.closing(CudaTarget(debugger, command, Settings(hang_timeout, transcript=transcript))) as target:
            assert target.has_python == python
            target.transcript = transcript
            try:
                yield target
            finally:
                if request.param == "live" and (folder := os.environ.get("GPUDBG_RECORD")):
                    text = transcript.read_text().replace(program, "/src/program").replace(str(FOLDER), "/src")
                    Path(folder, f"{name}.mi.xz").write_bytes(lzma.compress(text.encode()))

    return started


def visits_until_exit(target, blocks):
    target.watch(SITES, blocks)
    seen = Counter()
    while isinstance(stop := target.resume(), list):
        seen.update((arrival.stage, arrival.block, thread) for arrival in stop for thread in arrival.threads)
    assert stop == Exit()
    return seen


def expected_visits(blocks):
    stages = {"inner": range(56), "thirds": range(0, 56, 3)}
    return {(stage, block, thread): 2 for stage, threads in stages.items() for block in blocks for thread in threads}


@pytest.mark.parametrize("python", [True, False], ids=["python", "plain"])
def test_each_visit_counts_once(start, python):
    with start("visits" if python else "visits-plain", 6, python=python) as target:
        entry = target.run_to_launch("divergent")
        assert (entry.kernel, entry.grid, entry.block) == ("demo::divergent<float>", (6, 1, 1), (64, 1, 1))
        blocks = [(1, 0, 0), (2, 0, 0), (5, 0, 0)]
        assert visits_until_exit(target, blocks) == expected_visits(blocks)
        sent = re.findall(r"^-> \d+(.*)", target.transcript.read_text(), re.MULTILINE)
        assert {sent[n - 1] for n, command in enumerate(sent) if command == "-exec-continue"} == {"-thread-select 1"}


def test_a_block_that_starts_late_in_a_large_grid(start):
    with start("far-block", 9000) as target:
        assert isinstance(target.run_to_launch("divergent"), KernelLaunch)
        assert visits_until_exit(target, [(8900, 0, 0)]) == expected_visits([(8900, 0, 0)])


def test_a_kernel_that_is_never_launched(start):
    with start("no-launch", 1, debug=False) as target:
        ended = target.run_to_launch("divergence")
        assert isinstance(ended, Ended)
        assert (ended.how, ended.kernels) == ("exited with code 0", ("other", "demo::divergent<float>"))
        assert (target.debugger.announced["Detaching after"], ended.children) == (1, 0), "the driver's helper"


@pytest.mark.parametrize(
    ("mode", "comment", "kind", "words"),
    [
        (1, "exception", "exception", "Illegal Address"),
        (2, "hang", "hang", "the kernel had not ended after 3 s"),
        (3, "failed call", "api-error", "cudaMemset returned cudaErrorInvalidValue"),
        (4, "failed launch", "api-error", "cudaLaunchKernel returned"),
    ],
)
def test_faults_have_their_place(start, mode, comment, kind, words):
    with start(comment.replace(" ", "-"), 2, mode, debug=False, hang_timeout=3 if kind == "hang" else 30) as target:
        stop = target.run_to_launch("divergent")
        fault = target.resume() if isinstance(stop, KernelLaunch) else stop
        assert (fault.kind, Path(fault.file).name, fault.line) == (kind, SOURCE.name, line_of(comment))
        assert words in fault.message
        assert (fault.block is not None) == (kind != "api-error")


def test_an_exception_that_comes_after_its_thread_has_ended_is_not_lost(start):
    with start("late-exception", 2, 5, debug=False) as target:
        target.run_to_launch("divergent")
        fault = target.resume()
        assert (fault.kind, Path(fault.file).name) == ("exception", SOURCE.name)
        assert fault.line in (line_of("exception"), line_of("failed launch"))
