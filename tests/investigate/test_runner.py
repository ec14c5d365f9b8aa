"""The second run starts while the first is judged, and further passes stop when they can change nothing."""

import pytest

import gpudbg
from gpudbg.investigate.options import Options
from gpudbg.investigate.search import Investigation
from gpudbg.progress import Progress
from gpudbg.recipe.load import load_recipe
from tests.investigate.test_check import ROWS, variant


def logged(path, skipped=(), **params):
    """An investigation, and a list that gains each start and close of a debugger with the number of runs so far."""
    search = Investigation(load_recipe(path, params), Options("cpu", "taps"), Progress())
    search.skipped, events, start = skipped, [], search.runner.backend.start

    def logging_start(*arguments):
        target, close = start(*arguments), []
        events.append(("start", len(search.capture.runs)))
        close.append(target.close)
        target.close = lambda: close and (events.append("close"), close.pop()())
        return target

    search.runner.backend.start = logging_start
    return search, events


@pytest.mark.parametrize(("skipped", "later"), [((), [("start", 3), "close"]), (("repeat",), [])])
def test_the_run_that_starts_early_is_used_and_debuggers_take_turns(skipped, later):
    search, events = logged(ROWS, skipped, BUG=1, ROWS=200)
    bad = search.run().first_bad
    assert (bad.stage, bad.block, bad.iteration) == ("shared", (170, 0, 0), 1)
    assert events == [("start", 1), "close", ("start", 1), "close", *later]


def test_it_is_ended_and_forgotten_when_judging_fails(tmp_path):
    search, events = logged(variant(tmp_path, ("X.sum(1) * scale", "X.sum(7)")))
    with pytest.raises(gpudbg.InputError, match="axis 7"):
        search.run()
    assert (events, len(search.capture.runs)) == ([("start", 1), "close"] * 2, 1)


def test_a_full_log_is_not_followed_past_the_first_wrong_visit(tmp_path):
    small_log = ('"-DBUG={BUG}"', '"-DBUG={BUG}", "-DGPUDBG_TAP_LOG_MIB=1"')
    whole = gpudbg.check(variant(tmp_path, small_log), backend="cpu", params={"ROWS": 128}, capture=tmp_path / "c")
    assert (whole.verdict, len(whole.coverage.blocks)) == ("clean", 128)
    assert len(gpudbg.open_capture(tmp_path / "c").runs) > 3
    wrong = variant(tmp_path, small_log, ("row + STEP - 32", "row + 1"))
    cut = gpudbg.check(wrong, backend="cpu", params={"ROWS": 128}, capture=tmp_path / "c")
    assert (cut.first_bad.stage, cut.first_bad.block) == ("start", (0, 0, 0))
    assert len(gpudbg.open_capture(tmp_path / "c").runs) == 3
    assert len(cut.coverage.blocks) < 128
    assert any("left out" in remark for remark in cut.remarks)
