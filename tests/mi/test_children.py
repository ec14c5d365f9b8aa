import subprocess
from pathlib import Path

import pytest

from gpudbg.mi import children


def test_the_exit_code_and_both_streams_come_back():
    assert children.run(["sh", "-c", "echo one; echo two >&2; exit 3"], timeout=20) == (3, "one\ntwo\n")


def test_a_command_that_runs_too_long_is_ended(tmp_path):
    with pytest.raises(subprocess.TimeoutExpired):
        children.run(["sh", "-c", "exec sleep 600"], timeout=0.1, cwd=tmp_path)
    assert not any(link.resolve() == tmp_path for link in Path("/proc").glob("[0-9]*/cwd") if link.exists())


def test_a_build_that_leaves_a_server_behind_is_not_waited_for():
    assert children.run(["sh", "-c", "sleep 600 & echo built"], timeout=5) == (0, "built\n")
