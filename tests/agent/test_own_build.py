"""`compile_commands` on the cuda back end. The stand-in runs no device code, so no tap records anything here."""

import json
import re
import subprocess

import pytest

import gpudbg
from gpudbg.errors import InputError, ToolError
from gpudbg.targets import nvcc
from gpudbg.targets.agent.replayer import Replayer
from gpudbg.targets.cuda.backend import CudaBackend
from tests.agent.commands import PROGRAMS, line_of

SOURCE = PROGRAMS / "normalise.cu"
STAGE = '[[stage]]\nname = "index"\nafter = "int i ="\noccurrence = 1\nvars = ["i"]\n'
pytestmark = pytest.mark.slow


@pytest.fixture
def checked(stand_in, tmp_path, monkeypatch):
    """The program's own code has no lines, as in a Release build, and the recipe names no source."""
    monkeypatch.delenv("GPUDBG_NO_AGENT", raising=False)
    monkeypatch.setattr(CudaBackend, "requirements", lambda _: [])
    host, ptx, _ = stand_in.words()
    (tmp_path / "plain.ptx").write_text(re.sub(r"\.(?:loc|file)\s.*", "", (stand_in.folder / ptx).read_text()))
    (tmp_path / "flags.rsp").write_text("-O3 -arch=sm_90")
    words = [nvcc.find_tool("nvcc"), "--options-file", "flags.rsp", "-c", str(SOURCE), "-o", "k.o"]
    subprocess.run(words, check=True)
    (tmp_path / "compile_commands.json").write_text(
        json.dumps([{"directory": ".", "file": str(SOURCE), "arguments": words}])
    )

    def check(stages=""):
        (tmp_path / "recipe.toml").write_text(
            f'kernel = "normalise"\nlaunch = 2\n[program]\ncommand = ["{host}", "plain.ptx", "", "2898"]\n'
            'compile_commands = "."\n[tensors]\nx = { shape = "4096" }\nvariance = { shape = "4096" }\n'
            f'y = {{ shape = "4096", expect = "2 * x / np.sqrt(abs(variance))" }}\n{stages}'
        )
        return gpudbg.check("recipe.toml", backend="cuda", trace=True)

    return check


def test_the_users_binary_gets_argument_names_and_blame(checked):
    verdict = checked()
    assert (verdict.verdict, verdict.trace.status) == ("corrupt", "agrees")
    assert line_of(SOURCE, "The fault.") in [each.line for each in verdict.blame]


def test_the_tapped_kernel_is_compiled_alone_and_given_to_a_replay(checked, monkeypatch):
    loaded, load = [], Replayer.load
    monkeypatch.setattr(Replayer, "load", lambda self, code, *rest: (loaded.extend(code), load(self, code, *rest)))
    with pytest.raises(InputError, match="without this version's taps"):  # The stand-in has no variable but `gain`.
        checked(STAGE)
    assert b"gpudbg_tap" in loaded[-1]


def test_with_no_faithful_replay_the_output_is_still_judged_and_blamed(checked, monkeypatch):
    monkeypatch.setattr(Replayer, "restore", lambda _: None)
    verdict = checked(STAGE)
    assert (verdict.verdict, verdict.first_bad.stage, verdict.stages[1].status) == ("corrupt", "exit", "unexamined")
    assert verdict.blame
    assert any("stages were not watched" in each for each in verdict.remarks)


def test_a_tapped_kernel_that_cannot_be_loaded_is_told_as_that(checked, monkeypatch):
    load = Replayer.load

    def load_but_not_taps(self, code):
        if b"gpudbg_tap" in code[0]:
            raise ToolError("it is for another GPU")
        load(self, code)

    monkeypatch.setattr(Replayer, "load", load_but_not_taps)
    verdict = checked(STAGE)
    assert verdict.blame and any("cannot be replayed: it is for another GPU" in each for each in verdict.remarks)
