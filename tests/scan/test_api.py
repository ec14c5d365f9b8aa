"""Whole scans of real programs."""

import pytest

from tests import machine
from tests.scan.programs import marked, places, scanned

SYMPTOMS = sorted((machine.EXAMPLES / "symptoms").glob("*.cu"))
FIXTURES = machine.FIXTURES / "scan"
LAUNCHES = FIXTURES / "launches.cu"


@pytest.mark.parametrize("source", SYMPTOMS, ids=lambda source: source.stem)
def test_a_symptom_is_found_at_its_line_and_its_twin_is_clean(backend, source, tmp_path):
    assert places(scanned(backend, tmp_path, source)) == marked(source) != []
    twin = scanned(backend, tmp_path, source, "fixed")
    assert (twin.verdict, twin.findings) == ("clean", ())


def test_habits_of_correct_programs_give_no_finding(backend, tmp_path):
    report = scanned(backend, tmp_path, FIXTURES / "habits.cu", everything=True)
    assert (report.verdict, report.findings) == ("clean", ())


@pytest.mark.parametrize(
    "kind", ["unset-input", "read-too-early", "never-written", "copy-elements", "copy-range", "freed-pointer", "crash"]
)
def test_more_mistakes(kind, tmp_path):
    source = FIXTURES / "mistakes.cu"
    assert places(scanned("cpu", tmp_path, source, kind)) == [each for each in marked(source) if each[0] == kind]


def test_a_scan_that_skips_launches_says_so_and_is_not_clean(tmp_path):
    report = scanned("cpu", tmp_path, LAUNCHES, 200)
    assert (report.verdict, report.findings, report.coverage.complete) == ("inconclusive", (), False)
    assert f"Only launches 0 to {report.coverage.launches - 1} were followed" in report.reasons[0]


def test_all_follows_every_launch(tmp_path):
    report = scanned("cpu", tmp_path, LAUNCHES, 40, everything=True)
    assert (report.verdict, report.coverage.examined) == ("clean", 40)


def test_the_gap_is_searched_for_the_first_launch_that_makes_infinity(backend, tmp_path):
    first = 45 if backend == "cpu" else 12
    (finding,) = scanned(backend, tmp_path, LAUNCHES, 200, first).findings
    assert finding.kind == "non-finite" and finding.message.startswith(f"launch {first}, `relax`, is the first")


def test_a_kernel_that_is_not_launched_gets_the_near_match(tmp_path):
    (finding,) = scanned("cpu", tmp_path, LAUNCHES, 2, kernel="relaxed").findings
    assert (finding.kind, finding.evidence) == ("no-launch", "Did you mean `relax`?")
