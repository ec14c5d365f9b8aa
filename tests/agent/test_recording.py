"""`record`, `replay`, and `check` on a recording."""

import contextlib
import re
import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import gpudbg
from gpudbg.capture.file import open_capture, save_capture
from gpudbg.errors import InputError
from gpudbg.investigate.options import Options
from gpudbg.program.command_line import CommandLine
from gpudbg.progress import Progress
from gpudbg.scan.record import AgentProgram, left_out_of
from gpudbg.targets import nvcc
from gpudbg.targets.agent.code import KernelCode
from gpudbg.targets.agent.events import LoadedKernel
from gpudbg.targets.agent.images import architecture_of, images_in, symbols_in
from gpudbg.targets.cuda.backend import CudaBackend
from gpudbg.ui.session.session import Session
from gpudbg.ui.tui.app import GpudbgApp
from tests import machine
from tests.agent.commands import PROGRAMS, line_of, run, run_json

SOURCE = PROGRAMS / "normalise.cu"
RECIPE = """kernel = "normalise"
[program]
recording = "{}"
[tensors]
x = {{ arg = 0, shape = "4096" }}
variance = {{ arg = 1, shape = "4096" }}
y = {{ arg = 2, shape = "4096", expect = "2 * x / np.sqrt(abs(variance))" }}
"""


def test_a_saved_launch_replays_bit_for_bit_and_is_right_with_the_fix(stand_in, tmp_path):
    assert run("scan", "--save", "nan.gpudbg", "--", *stand_in.words())[0] == 1
    code, text = run("replay", "nan.gpudbg")
    assert code == 0 and text.startswith("identical")
    assert run("replay", "nan.gpudbg", "--source", stand_in.words()[1])[0] == 1
    report = run_json("replay", "nan.gpudbg", "--source", stand_in.words(fixed=True)[1], "--output", "fixed.gpudbg")
    assert report["tensors"] == [{"name": "arg2", "differing": 1, "non_finite": 0, "non_finite_recorded": 1}]
    for name, verdict in (("nan", "corrupt"), ("fixed", "clean")):
        (tmp_path / "recipe.toml").write_text(RECIPE.format(f"{name}.gpudbg"))
        assert gpudbg.check("recipe.toml").verdict == verdict


def test_a_struct_a_table_of_pointers_and_a_variable_are_held(stand_in):
    run("record", "--kernel", "gather", "--output", "gather.gpudbg", "--", *stand_in.words())
    (recorded,) = open_capture("gather.gpudbg").runs
    assert len(recorded.recording.whole.after) == 1
    assert sorted(each.contents.size for each in recorded.recording.memory) == [8, *[16384] * 4]
    assert run_json("replay", "gather.gpudbg")["differing_bytes"] == 0


def test_a_replay_that_differs_says_so(stand_in):
    run("record", "--kernel", "gather", "--output", "gather.gpudbg", "--", *stand_in.words())
    capture = open_capture("gather.gpudbg")
    memory = capture.runs[0].recording.memory
    memory[:] = [each for each in memory if not each.variable]
    save_capture(capture, "gather.gpudbg")
    code, text = run("replay", "gather.gpudbg")
    assert code == 1 and text.startswith("different")


def test_a_recording_is_traced_with_no_gpu(stand_in, tmp_path, monkeypatch):
    run("record", "--when", "nan", "--output", "nan.gpudbg", "--", *stand_in.words("graph"))
    monkeypatch.delenv("LD_LIBRARY_PATH")
    (tmp_path / "recipe.toml").write_text(RECIPE.format("nan.gpudbg"))
    for path in ("nan.gpudbg", "recipe.toml"):
        verdict = gpudbg.check(path, trace=True)
        assert (verdict.verdict, verdict.trace.status) == ("corrupt", "agrees")
        assert (str(SOURCE), line_of(SOURCE, "The fault.")) in [(each.file, each.line) for each in verdict.blame]


def test_memory_past_the_limit_is_listed(stand_in):
    request = CommandLine.parse(stand_in.words(), [], PROGRAMS)
    capture = AgentProgram(request, Options(), Progress(), "normalise", limit=30_008).record(0)
    assert sum(size for _, size in capture.runs[0].recording.whole.left_out) == 3 * 16384 - 30_000
    assert "were left out" in left_out_of(capture)[0]


@pytest.mark.parametrize(
    ("choice", "words"),
    [(["--kernel", "normalize"], "normalise"), (["--launch", 120], "It made 120"), (["--rank", 3], "in rank 3")],
)
def test_a_launch_that_is_not_made_leaves_the_old_file(stand_in, tmp_path, choice, words):
    (tmp_path / "old.gpudbg").write_text("old")
    with pytest.raises(InputError, match=words):
        run("record", *choice, "--output", "old.gpudbg", "--", *stand_in.words())
    assert (tmp_path / "old.gpudbg").read_text() == "old"


def test_a_recording_whose_memory_is_not_bytes_is_refused(stand_in):
    run("record", "--output", "first.gpudbg", "--", *stand_in.words())
    capture = open_capture("first.gpudbg")
    capture.runs[0].recording.whole.binary = np.zeros((2, 2))
    save_capture(capture, "first.gpudbg")
    with pytest.raises(InputError, match="not bytes"):
        run("replay", "first.gpudbg")


def test_with_sources_a_recipe_replays_the_rebuilt_kernel(stand_in, tmp_path, monkeypatch):
    run("record", "--when", "nan", "--output", "nan.gpudbg", "--", *stand_in.words())
    monkeypatch.setattr(CudaBackend, "requirements", lambda _: [])
    recipe = RECIPE.format("nan.gpudbg").replace("[tensors]", f'sources = ["{SOURCE}"]\n[tensors]')
    (tmp_path / "recipe.toml").write_text(recipe.replace("arg = 0, ", ""))
    verdict = gpudbg.check("recipe.toml", trace=True)
    assert (verdict.verdict, verdict.first_bad.wrong, verdict.trace.status) == ("corrupt", 1, "agrees")
    with pytest.raises(InputError, match="sizes"):
        gpudbg.bisect("recipe.toml", shrink="N")


@pytest.mark.parametrize("choice", [["--when", "nan"], ["--kernel", "shrink"], ["--kernel", "gather"]], ids=" ".join)
@pytest.mark.asyncio
async def test_the_tui_opens_a_recording(stand_in, choice):
    run("record", *choice, "--output", "launch.gpudbg", "--", *stand_in.words())
    with contextlib.closing(Session(Options())) as session:
        session.open(Path("launch.gpudbg"))
        async with GpudbgApp(session, None).run_test(size=(120, 40)) as pilot:
            await pilot.pause()
            assert session.capture.kernel in pilot.app.export_screenshot()


def test_the_cubin_and_the_ptx_are_taken_from_a_fat_binary(tmp_path):
    machine.tool(nvcc.find_tool("cuobjdump") or "cuobjdump")
    architectures = ["-gencode=arch=compute_80,code=sm_80", "-gencode=arch=compute_90,code=[sm_90,compute_90]"]
    subprocess.run(
        [nvcc.find_tool("nvcc"), "-fatbin", "-lineinfo", *architectures, SOURCE, "-o", tmp_path / "k"], check=True
    )
    link = SimpleNamespace(program="program", image=lambda _: ((tmp_path / "k").read_bytes(), "", ""))
    code = KernelCode(LoadedKernel(link, 0, 0, "_Z6shrinkPfPi", "shrink(float*, int*)"))
    code.device = ("H100", "90")
    assert (code.source_file, architecture_of("", code.cubin)) == (str(SOURCE), "90")


def test_symbols_that_depend_on_their_file_are_found_in_a_rebuilt_copy(tmp_path):
    text = """namespace lib { static __device__ int gain, offset; }
    namespace { __device__ int count; __global__ void add(int* y) { *y = lib::gain++ + lib::offset++ + count++; } }
    void launch() { add<<<1, 1>>>(nullptr); }"""
    built = []
    for name in ("kernel", "copy"):
        (tmp_path / f"{name}.cu").write_text(text)
        words = ["-c", "-Xfatbin=-compress=false", f"{name}.cu", "--keep"]
        subprocess.run([nvcc.find_tool("nvcc"), *words], cwd=tmp_path, check=True)
        built.append(re.findall(r"(?:\.global .align 4 .u32|\.entry) (\w+)", (tmp_path / f"{name}.ptx").read_text()))
    assert len(built[0]) == 4 and not set(built[0]) & set(built[1])
    (image,) = images_in(tmp_path / "copy.o")
    assert symbols_in(image, [*built[0], "absent"]) == [*built[1], "absent"]


def test_statics_that_demangle_alike_are_not_taken_for_each_other():
    def statics(file):
        return [f"_ZZN13_INTERNAL_{file}3addEvE5count{scope}" for scope in ("", "_0")]

    assert symbols_in("\0".join(statics("new")).encode(), statics("old")) == statics("old")
    assert symbols_in(statics("new")[0].encode(), statics("old")[:1]) == statics("new")[:1]


def test_a_source_in_another_folder_is_rebuilt(stand_in, tmp_path):
    run("scan", "--save", "nan.gpudbg", "--", *stand_in.words())
    (tmp_path / "src").mkdir()
    (tmp_path / "src" / "kernel.cu").write_text(SOURCE.read_text())
    assert run_json("replay", "nan.gpudbg", "--source", "src/kernel.cu", "--flag", "-DFIXED")["rebuilt"]


@pytest.mark.slow
def test_an_extensions_source_is_rebuilt_with_pytorchs_headers(stand_in, tmp_path):
    pytest.importorskip("torch")
    run("scan", "--save", "nan.gpudbg", "--", *stand_in.words())
    (tmp_path / "half.h").write_text("#include <c10/util/Half.h>\nstatic_assert(sizeof(c10::Half) == 2);\n")
    (tmp_path / "extension.cu").write_text(f'#include "half.h"\n{SOURCE.read_text()}')
    run("replay", "nan.gpudbg", "--source", "extension.cu", "--flag", "-DFIXED", "--output", "again.gpudbg")
    assert "abs.f32" in open_capture("again.gpudbg").runs[0].recording.ptx
