"""Whole scans of real programs."""

from pathlib import Path

import pytest

from tests import machine
from tests.scan.programs import marked, places, scanned
from tests.sweeps import sampled

SYMPTOMS = sorted((machine.EXAMPLES / "symptoms").glob("*.cu"))
FIXTURES = machine.FIXTURES / "scan"
LAUNCHES = FIXTURES / "launches.cu"
SOURCES = Path(__file__).parent / "sources"


@pytest.mark.parametrize("source", sampled(SYMPTOMS, every=3), ids=lambda source: source.stem)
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
@pytest.mark.slow
def test_more_mistakes(kind, tmp_path):
    source = FIXTURES / "mistakes.cu"
    assert places(scanned("cpu", tmp_path, source, kind)) == [each for each in marked(source) if each[0] == kind]


def test_reused_buffers_and_gaps_that_are_meant_give_no_finding(tmp_path):
    report = scanned("cpu", tmp_path, SOURCES / "meant.cu")
    assert (report.verdict, report.findings) == ("inconclusive", ())
    doubted = [reason.split("`")[1] for reason in report.reasons]
    assert doubted == [
        "trailing_mean",
        "kept",
        "padded",
        "points",
        "interior",
        "sums",
        "scattered",
        "inner",
        "triangle",
    ]


def test_each_mistake_gets_its_own_cause(tmp_path):
    source = SOURCES / "causes.cu"
    report = scanned("cpu", tmp_path, source)
    assert sorted(places(report)) == sorted(marked(source))
    messages = [finding.message for finding in report.findings]
    assert "`dequantise` reads `scales`, but nothing has set 1 of its 2 elements, first element 1" in messages
    assert "`histogram` updates `bins`, but nothing has set it" in messages


@pytest.mark.parametrize(
    ("mistake", "named", "not_named"),
    [
        ("shared", "dynamic shared memory in bytes", "`unused` is null"),
        ("count", "nothing has written `count`", "guard the threads"),
        ("guard", "has the 30 elements that it is told", "too small"),
    ],
)
def test_a_fault_is_not_blamed_on_a_bystander(mistake, named, not_named, tmp_path):
    (finding,) = scanned("cpu", tmp_path, SOURCES / "faults.cu", mistake).findings
    told = f"{finding.message} {finding.evidence} {finding.fix}"
    assert finding.kind == "out-of-bounds" and named in told and not_named not in told


def test_infinity_that_is_worked_out_in_place_is_no_fill(tmp_path):
    (finding,) = scanned("cpu", tmp_path, SOURCES / "faults.cu", "in place").findings
    assert finding.kind == "non-finite"


def test_a_kernel_that_starts_inlined_is_not_passed_over(tmp_path):
    report = scanned("cpu", tmp_path, SOURCES / "faults.cu", "nothing")
    assert (report.verdict, report.coverage.examined) == ("clean", 2)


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


def test_registered_memory_is_no_host_pointer(tmp_path):
    report = scanned("cpu", tmp_path, SOURCES / "registered.cu")
    assert (report.verdict, report.remarks) == ("clean", ())
