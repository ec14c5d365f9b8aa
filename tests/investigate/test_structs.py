"""Arrays of structs, from the recipe to the blame."""

import shutil

import numpy as np
import pytest

import gpudbg
from gpudbg.errors import InputError
from gpudbg.program.declared_types import DeclaredTypes
from gpudbg.source.tree import SourceTree
from tests import machine

FOLDER = machine.FIXTURES / "structs"
RECIPE = FOLDER / "blocks.toml"


@pytest.mark.parametrize("method", ["taps", pytest.param("breakpoints", marks=pytest.mark.slow)])
def test_a_right_kernel_is_clean_and_its_capture_has_structured_arrays(backend, method, tmp_path):
    saved = tmp_path / "blocks.gpudbg"
    verdict = gpudbg.check(RECIPE, backend=backend, method=method, capture=saved)
    assert verdict.verdict == "clean", verdict
    capture = gpudbg.open_capture(saved)
    x = capture.array("launch", "x")
    assert (x.shape, x.dtype["d"], x.dtype["qs"]) == ((8,), np.float16, np.dtype((np.uint8, 16)))
    assert x["qs"][1, 2] == (18 * 73 + 19) % 256
    assert (capture.array("shared", "staged", block=0)["qs"] == x["qs"][:4]).all()
    assert (capture.expected("exit", "summaries")["first"] == x["qs"][:, 0] & 15).all()
    assert gpudbg.check(saved, judge_by=RECIPE).verdict == "clean"


def test_a_wrong_member_is_named(backend, tmp_path):
    folder = shutil.copytree(FOLDER, tmp_path / "structs")
    gpudbg.check(RECIPE, backend=backend, capture=tmp_path / "blocks.gpudbg")
    (folder / "blocks.py").write_text((FOLDER / "blocks.py").read_text().replace("0.1 *", "0.11 *"))
    verdict = gpudbg.check(tmp_path / "blocks.gpudbg", judge_by=folder / "blocks.toml")
    assert (verdict.verdict, verdict.first_bad.buffer) == ("corrupt", "summaries.total")


@pytest.mark.slow
def test_the_trace_agrees_and_the_blame_names_the_member(backend):
    machine.tool("nvcc")
    right = gpudbg.check(RECIPE, backend=backend, trace=True)
    assert (right.verdict, right.trace.status, right.hazards) == ("clean", "agrees", ())
    wrong = gpudbg.check(RECIPE, backend=backend, params={"SCALE_OF": "0"}, trace=True)
    assert (wrong.verdict, wrong.trace.status, wrong.hazards) == ("corrupt", "agrees", ())
    assert "staged[SCALE_OF].d" in wrong.blame[0].text and "x.d[" in wrong.blame[0].why


def struct_in(text, tmp_path, *flags):
    (tmp_path / "types.cu").write_text(text)
    return DeclaredTypes(SourceTree([tmp_path / "types.cu"], flags, tmp_path)).struct("S")


def test_a_struct_is_laid_out_as_the_compiler_does(tmp_path):
    text = "constexpr int N = 3;\nstruct S { char a; half2 b; /* ; */ unsigned short c[N][M], d; double e; bool f; };"
    found = struct_in(text, tmp_path, "-DM=2")
    assert ([found.fields[name][1] for name in found.names], found.itemsize) == ([0, 4, 8, 20, 24, 32], 40)


@pytest.mark.parametrize(
    "text",
    [
        "struct S { int a : 4; float b; };",
        "struct S { int* a; float b; };",
        "struct S { char a; alignas(16) float b; };",
        "struct alignas(16) S { char a; float b; };",
        "struct S { char a; float b; } __attribute__((packed));",
        "typedef struct __align__(16) { char a; float b; } S;",
        "#pragma pack(1)\nstruct S { char a; float b; };",
        "struct S : Base { char a; float b; };",
        "template <class T> struct S { char a; float b; };",
        "struct S { char a; union { int b; float c; }; };",
        "struct S { char a;\n#ifdef WIDE\nint b;\n#endif\n};",
        "#if A\ntypedef half T;\n#else\ntypedef float T;\n#endif\nstruct S { char a; T b; };",
        "#if A\n#define N 2\n#else\n#define N 4\n#endif\nstruct S { char a[N]; };",
        "#define N 2 + 2\nstruct S { char a[N * 2]; };",
        "#define N N\nstruct S { char a[N]; };",
        "struct S { float a; double4 b; };",
        "struct S { static float a; char b; };",
    ],
)
def test_a_struct_that_is_not_plain_is_never_guessed(text, tmp_path):
    assert struct_in(text, tmp_path) is None


def test_all_type_errors_come_before_any_build(tmp_path, monkeypatch):
    monkeypatch.setattr("gpudbg.program.kernel_program.build_program", pytest.fail)
    folder = shutil.copytree(FOLDER, tmp_path / "structs")
    source = folder / "blocks.cu"
    source.write_text(
        source.read_text().replace("  const int t =", "  __shared__ float sums[WEIGHTS][2];\n  const int t =")
    )
    more = """
buffers.y = {}
buffers.sums = { shape = "64, 2" }
buffers.again = { read = "sums", layout = "(32,2):(4,1)", expect = "z" }
buffers.other = { read = "mine", dtype = "struct absent" }
"""
    (folder / "blocks.toml").write_text(RECIPE.read_text() + more)
    with pytest.raises(InputError) as raised:
        gpudbg.check(folder / "blocks.toml", backend="cpu")
    for mistake in ("`y` is a pointer", "takes 512 bytes", "reaches offsets 0 to 125", "name `z`", "define `absent`"):
        assert mistake in str(raised.value)

    (folder / "blocks.toml").write_text(RECIPE.read_text().replace("float32", "flot32"))
    with pytest.raises(InputError, match=r"(?s)toml:9: unknown dtype.*toml:10: unknown dtype"):
        gpudbg.check(folder / "blocks.toml", backend="cpu")
