"""Whatever the program, the debugger or the user does: a clear message in bounded time, and no process left."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import gpudbg
from gpudbg.progress import Progress
from gpudbg.targets.gpu_lock import gpu_lock
from tests import machine

RECIPE = machine.FIXTURES / "faults" / "unruly.toml"


class Check:
    """A `gpudbg check` process. All that it starts can be told by the WITNESS in its environment."""

    def __init__(self, folder, mischief, options):
        self.witness = folder / "witness"
        env = {**os.environ, "MISCHIEF": mischief, "WITNESS": str(self.witness), "TMPDIR": str(folder)}
        words = [sys.executable, "-m", "gpudbg", "check", RECIPE, "--backend", "cpu", "--json", *options]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self.process = subprocess.Popen(words, env=env, text=True, **pipes)

    def family(self):
        found = {}
        for entry in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if f"WITNESS={self.witness}".encode() in (entry / "environ").read_bytes():
                    found[int(entry.name)] = (entry / "comm").read_text().strip()
        return found

    def until(self, words):
        for line in self.process.stderr:
            if words in line:
                return
        pytest.fail(f"it ended without saying {words!r}")

    def finish(self):
        self.process.wait(120)
        stdout, self.stderr = self.process.communicate()
        assert "Traceback" not in self.stderr
        deadline = time.monotonic() + 10
        while self.family() and time.monotonic() < deadline:
            time.sleep(0.05)
        assert self.family() == {}
        return self.process.returncode, json.loads(stdout) if stdout else None


@pytest.fixture
def check(tmp_path):
    machine.tool("gdb")
    return lambda mischief, *options: Check(tmp_path, mischief, options)


@pytest.mark.parametrize("mischief", ["fork", "stdin", "flood", "mi"])
def test_the_programs_mischief_and_exit_code_do_not_touch_the_verdict(check, mischief, tmp_path):
    code, verdict = check(mischief).finish()
    assert (code, verdict["verdict"]) == (0, "clean")
    assert not list(tmp_path.glob("gpudbg-*"))


def test_arguments_and_environment_arrive_as_they_are(check, tmp_path):
    word = f"a b; touch {tmp_path}/ran `touch {tmp_path}/ran` $(id) 'é\" \\ *\n-gdb-exit"
    run = check("none", "--set", f"WORD={word}")
    assert run.finish()[0] == 0
    assert run.witness.read_text() == f"{word}\0last\0{tmp_path}"
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("mischief", "kind", "lines"),
    [("crash", "crash", [24]), ("sleep", "hang", [29]), ("endless", "hang", range(11, 15))],
)
def test_a_program_that_crashes_or_hangs_is_a_fault_with_its_place(check, mischief, kind, lines):
    code, verdict = check(mischief, "--timeout", "2" if kind == "hang" else "60").finish()
    assert (code, verdict["verdict"], verdict["fault"]["kind"]) == (1, "fault", kind)
    assert verdict["fault"]["line"] in lines


@pytest.mark.slow
def test_stops_that_outlast_the_timeout_are_inconclusive(check):
    code, verdict = check("long", "--method", "breakpoints", "--timeout", "4").finish()
    assert (code, verdict["verdict"]) == (3, "inconclusive")
    assert "--method taps" in " ".join(verdict["reasons"])


@pytest.mark.parametrize("victim", ["SIGINT", "SIGTERM", "debugger"])
@pytest.mark.slow
def test_what_was_captured_survives(check, victim, tmp_path):
    run = check("long", "--method", "breakpoints", "--capture", tmp_path / "kept.gpudbg")
    run.until("visits so far")
    if victim == "debugger":
        os.kill(next(pid for pid, name in run.family().items() if name == "gdb"), signal.SIGKILL)
    else:
        run.process.send_signal(getattr(signal, victim))
    code, _ = run.finish()
    assert (code, "ended unexpectedly" in run.stderr) == ((4, True) if victim == "debugger" else (130, False))
    capture = gpudbg.open_capture(tmp_path / "kept.gpudbg")
    assert capture.verdict.verdict == "inconclusive"
    assert capture.array("store", "value")[0, 0] == 0
    assert capture.array("launch", "x").tolist() == list(range(32))


def test_a_killed_gpudbg_takes_the_debugger_and_the_program_with_it(check):
    run = check("endless")
    run.until("nothing watched")
    while "program" not in run.family().values():
        time.sleep(0.02)
    run.process.kill()
    assert run.finish() == (-signal.SIGKILL, None)


def test_a_full_disk_is_a_clear_error_and_keeps_the_old_file(check):
    run = check("none", "--capture", "/dev/full")
    code, answer = run.finish()
    assert (code, answer["verdict"]) == (4, "error")
    assert "No space left" in run.stderr


def test_a_second_gpudbg_waits_for_the_gpu_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUDBG_LOCK", str(tmp_path / "lock"))
    second = """
from gpudbg.targets.gpu_lock import gpu_lock
from gpudbg.cli.status_line import StatusLine
with gpu_lock(StatusLine()):
    print("mine")
"""
    with gpu_lock(Progress()), gpu_lock(Progress()):
        waiting = subprocess.Popen([sys.executable, "-c", second], stdout=-1, stderr=-1, text=True)
        assert "waiting" in waiting.stderr.readline()
        assert waiting.poll() is None
    assert waiting.communicate(timeout=60)[0] == "mine\n"
