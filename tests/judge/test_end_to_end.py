"""The verdict's rules on a real kernel under real gdb. kernels/row_sums.cu numbers the mistakes."""

from pathlib import Path

import pytest

import gpudbg
from gpudbg.judge.verdicts.conclusion import conclude
from tests import machine

RECIPE = Path(__file__).parent / "kernels" / "row_sums.toml"


def check(mistake, **options):
    machine.tool("gdb")
    return gpudbg.check(RECIPE, backend="cpu", params={"mistake": mistake}, **options)


def test_a_correct_kernel_with_a_ragged_edge():
    verdict = check(0)
    assert verdict.verdict == "clean"
    assert verdict.coverage.missing == ("store: 14 threads did not come, in block (1,0,0), iteration 0",)


@pytest.mark.parametrize(
    ("mistake", "bad", "good", "kind", "origins"),
    [
        (1, ("lds", (0, 0, 0), 0), None, "race", ["born", None, None]),
        (2, ("lds", (0, 0, 0), 2), "sum", "missing-terms", ["born", None, None]),
        (3, ("lds", (1, 0, 0), 2), "sum", "stale", ["born", "inherited", "inherited"]),
        (4, ("exit", None, None), "sum", "unwritten", [None, None, None]),
        (7, ("exit", None, None), "store", "added-to-old", [None, None, None]),
    ],
)
def test_mistakes(tmp_path, mistake, bad, good, kind, origins):
    verdict = check(mistake, capture=tmp_path / "run.gpudbg")
    assert (verdict.first_bad.stage, verdict.first_bad.block, verdict.first_bad.iteration) == bad
    assert (verdict.last_good and verdict.last_good.stage, verdict.patterns[0].kind) == (good, kind)
    assert [stage.origin for stage in verdict.stages[1:-1]] == origins
    assert kind != "race" or {pattern.kind for pattern in verdict.patterns} == {"race"}
    assert conclude(gpudbg.open_capture(tmp_path / "run.gpudbg")) == verdict


def test_constant_inputs_prove_little():
    verdict = check(5)
    assert (verdict.verdict, len(verdict.reasons)) == ("inconclusive", 1)
    assert "--inputs random" in verdict.reasons[0]


def test_a_fault_keeps_the_stages_before_it():
    verdict = check(6)
    assert (verdict.verdict, verdict.fault.thread, verdict.last_good.stage) == ("fault", (8, 0, 0), "store")
