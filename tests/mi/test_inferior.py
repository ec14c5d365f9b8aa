import contextlib
import subprocess
import sys

import pytest

from gpudbg.errors import InputError
from gpudbg.mi.inferior import Launcher, resolve


def script(folder, name, first_line):
    (folder / name).write_text(f"{first_line}\n")
    (folder / name).chmod(0o755)
    return folder / name


def test_a_script_gets_its_interpreter(tmp_path):
    path = script(tmp_path, "run", "#!/bin/sh -e")
    assert resolve(["./run", "x"], tmp_path, {}) == ["/bin/sh", "-e", str(path), "x"]


@pytest.mark.parametrize("first_line", ["#!", "#!./run"])
def test_a_script_that_leads_to_no_interpreter_is_an_error(tmp_path, first_line):
    script(tmp_path, "run", first_line)
    with pytest.raises(InputError, match="names no interpreter"):
        resolve(["./run"], tmp_path, {})


@pytest.mark.usefixtures("many_open_files")
def test_a_talkative_program_is_not_held_up_in_a_process_with_many_open_files(tmp_path):
    with contextlib.closing(Launcher(tmp_path, ["-c", "print('x' * 1000000, 'end')"], tmp_path, {})) as launcher:
        subprocess.run(["/bin/sh", tmp_path / Launcher.SCRIPT, sys.executable], check=True, timeout=20)
        assert launcher.output().endswith("x end\n")
