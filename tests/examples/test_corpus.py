import json

import pytest
from click.testing import CliRunner

from gpudbg.verdict import Fault, FirstBad, Pattern, Verdict
from scripts import score_corpus
from scripts.score_corpus import Bug, Case, Score
from tests.sweeps import sampled

CASES = score_corpus.cases()
# It counts as a miss in the score, and a wrong name for it still fails here.
UNNAMED_ON_A_GPU = {"reduce.relies_on_lockstep"}


@pytest.mark.parametrize("case", sampled([case for case in CASES if not case.bug], every=3), ids=lambda case: case.name)
def test_a_correct_kernel_is_clean(backend, case):
    verdict = score_corpus.score(case, backend).verdict
    assert verdict.verdict == "clean", verdict


@pytest.mark.parametrize("case", sampled([case for case in CASES if case.bug], every=5), ids=lambda case: case.name)
def test_a_planted_bug_is_placed_and_named(backend, case):
    result = score_corpus.score(case, backend)
    assert result.stage_right, result.verdict
    may_be_unnamed = backend != "cpu" and case.name in UNNAMED_ON_A_GPU
    assert result.kind_right or (may_be_unnamed and result.kind == "unclassified"), result.verdict


def test_the_corpus_covers_every_class():
    bugs = [case.bug for case in CASES if case.bug]
    assert len(bugs) >= 40
    assert len({bug.family for bug in bugs}) == 10
    assert all(bug.faults or (bug.stage and bug.buffers and bug.patterns) for bug in bugs)


def test_totals_count_each_kind_of_miss():
    broken = Case("k", "k.bug", Bug("layout", "a", "b", stage="lds", buffers=("As",), patterns=("shifted",)))
    correct = Case("k", "k.correct")

    def corrupt(stage, buffer, *kinds):
        bad = FirstBad(stage, buffer, (0, 0, 0), 0, "k.cu", 1, wrong=1, total=2)
        return Verdict("corrupt", first_bad=bad, patterns=tuple(Pattern(kind, "") for kind in kinds))

    results = [
        Score(broken, corrupt("lds", "As", "shifted"), 0, {"memcheck": 2, "racecheck": None}),
        Score(broken, corrupt("lds", "As", "permuted", "shifted"), 0, {"memcheck": 0, "racecheck": 0}),
        Score(broken, corrupt("lds", "Bs", "shifted"), 0, {"memcheck": 0, "racecheck": None}),
        Score(broken, corrupt("exit", "As", "shifted"), 0),
        Score(broken, Verdict("clean"), 0),
        Score(correct, Verdict("clean"), 0),
        Score(correct, Verdict("inconclusive"), 0),
        Score(correct, Verdict("fault", fault=Fault("hang", "")), 0),
    ]
    assert score_corpus.totals(results) == {
        "first bad stage right": (2, 5),
        "stage and pattern right": (1, 5),
        "clean on a broken kernel": (1, 5),
        "clean on a correct kernel": (1, 3),
        "false alarms": (1, 3),
        "compute-sanitizer reports on a broken kernel": (1, 2),
    }


@pytest.mark.parametrize("backend", ["cpu"], indirect=True)
def test_the_command_prints_a_table_and_keeps_the_verdicts(backend, tmp_path):
    words = ["--backend", backend, "--only", "quantised_dot.correct", "--json", str(tmp_path / "scores.json")]
    done = CliRunner().invoke(score_corpus.main, words)
    assert done.exit_code == 0, done.output
    assert "| quantised_dot.correct |  | clean |" in done.output
    assert json.loads((tmp_path / "scores.json").read_text())["totals"]["false alarms"] == [0, 1]
