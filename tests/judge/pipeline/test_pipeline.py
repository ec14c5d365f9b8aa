"""The pipeline that a trace gives: its names, its index maps, its marks, and how it is drawn."""

import json
from pathlib import Path

import pytest

import gpudbg
from gpudbg.judge.blame import account, mending
from gpudbg.judge.pipeline import holdings
from gpudbg.ui.report.html import write_report
from gpudbg.ui.report.text import print_verdict
from tests import machine

SOURCE = Path(__file__).with_name("gemm.cu")
BUGS = ["none", "global_row", "shared_slot", "read_column", "store_row", "scale", "tail"]
STAGES = """
[[stage]]
name = "shared"
after = "__syncthreads();  // full"
buffers.Bs = { expect = "tile(B, (8, 8), (it, bx))" }
[[stage]]
name = "registers"
before = "for (int k = 0; k < 8; k++) sum"
buffers.right = { expect = "tile(B, (8, 8), (it, bx))[v, tid % 8]" }
"""


@pytest.fixture(autouse=True)
def quick_and_strict(monkeypatch):
    """Trying edits is most of blame's cost, and no evidence for a mark."""
    monkeypatch.setenv("GPUDBG_TRACEBACK", "1")
    monkeypatch.setattr(mending, "is_worth_a_twin", lambda trace: False)
    monkeypatch.setattr(mending, "leads", lambda *arguments: [])


def check(folder, bug, stages="", **options):
    machine.tool("nvcc")
    (folder / "r.toml").write_text(
        f"""kernel = "gemm"
        program = {{ sources = ["{SOURCE}"], args = "{BUGS.index(bug)} 48" }}
        [tensors]
        A = {{ shape = "16, K" }}
        B = {{ shape = "K, 16" }}
        C = {{ shape = "16, 16", expect = "A @ B" }}
        {stages}"""
    )
    return gpudbg.check(folder / "r.toml", backend="cpu", trace=True, **options)


def marks(path):
    return " ".join(each.name + {None: "", "right": "+", "wrong": "!"}[each.status] for each in path.stages)


def test_each_stage_has_the_users_name_its_line_and_an_exact_map(tmp_path):
    verdict = check(tmp_path, "none")
    assert verdict.verdict == "clean"
    assert [(each.kind, each.variable, each.line, each.map) for each in verdict.pipeline[1].stages] == [
        ("global", "b", 15, "b[tid] = B[8*it + tid // 8][8*bx + tid % 8]"),
        ("shared", "Bs", 17, "Bs[i] = B[8*it + i // 8][8*bx + i % 8]"),
        ("registers", "right", 21, "right[tid][v] = B[8*it + v][8*bx + lane % 8]"),
        ("arithmetic", "sum", 22, None),
        ("output", None, 26, "C[8*by + tid // 8][8*bx + tid % 8] = value[tid]"),
    ]
    assert marks(verdict.pipeline[0]) == "a As left fma C+"


@pytest.mark.parametrize(
    ("bug", "of_a", "of_b"),
    [
        ("global_row", "a+ As+ left+", "b! Bs! right!"),
        # The model cannot tell a wrong store from a wrong read, unless a right cell comes from the same slot.
        ("shared_slot", "a+ As+ left+", "b Bs right!"),
        ("store_row", "a As left", "b Bs right"),
        ("scale", "a+ As+ left+", "b+ Bs+ right+"),
        ("tail", "a! As! left!", "b! Bs! right!"),
    ],
)
@pytest.mark.slow
def test_a_mark_needs_evidence(tmp_path, bug, of_a, of_b):
    assert [marks(path) for path in check(tmp_path, bug).pipeline] == [f"{of_a} fma C!", f"{of_b} fma C!"]


def test_the_pipeline_is_drawn_and_kept_and_the_older_fields_mean_what_they_did(tmp_path, capsys):
    verdict = check(tmp_path, "read_column", capture=tmp_path / "c.gpudbg")
    assert (verdict.first_bad.stage, [each.name for each in verdict.stages]) == ("exit", ["launch", "exit"])
    assert gpudbg.check(tmp_path / "c.gpudbg").pipeline == verdict.pipeline
    wrong = json.loads(verdict.to_json())["pipeline"][1]["stages"][2]
    assert wrong["expected"] == "B[0,4], which the model uses for C[0,4]. Warp 0 lane 4 has B[0,0]"
    print_verdict(verdict)
    text = capsys.readouterr().out
    assert "B ─ b ✓ ─ Bs ✓ ─ right ✗ ─ fma ─ C ✗" in text and "right[tid][v] = B[8*it + v][8*bx + lane % 4]" in text
    write_report(gpudbg.open_capture(tmp_path / "c.gpudbg"), tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert 'class="wrong first" title="registers">right ✗' in page and "As[i] = A[8*by + i // 8]" in page


def test_a_long_loop_says_how_far_its_maps_were_checked(tmp_path, monkeypatch):
    monkeypatch.setattr(holdings, "MOST_STEPS", 70)
    *copies, _, output = check(tmp_path, "none").pipeline[1].stages
    assert all(1 < each.passes < 6 and "8*it" in each.map for each in copies)
    assert output.passes is None and output.map


def test_with_stages_and_no_blame_only_the_lines_behind_the_wrong_buffer_are_named(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(account, "find", lambda traced, hazards: account.Account())
    verdict = check(tmp_path, "read_column", STAGES)
    assert (verdict.last_good.line, verdict.first_bad.line) == (18, 22)
    assert [each.line for each in verdict.look_at] == [19, 21]
    print_verdict(verdict)
    text = capsys.readouterr().out
    assert "gemm.cu:19, 21: the lines" in text and "shared ✓ ─ registers ✗" in text
