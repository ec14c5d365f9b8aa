"""Plain `scan` and `check`, which try the agent first."""

import json
import re
import shlex

import pytest

import gpudbg
from gpudbg.targets.agent import job
from tests.agent.commands import PROGRAMS, Debugged, line_of, run, run_json

pytestmark = pytest.mark.usefixtures("no_debugger")
SOURCE = PROGRAMS / "normalise.cu"


def scanned(*words):
    return run_json("scan", "--backend", "cuda", "--kernel", "normalise", "--", *words)


@pytest.mark.parametrize("first_step", [2895, 2800])
def test_scan_finds_the_kernels_line_in_an_early_or_a_late_launch(stand_in, first_step):
    report = scanned(*stand_in.words(), first_step)
    (finding,) = report["findings"]
    assert finding["message"].startswith(f"launch {3 * (2900 - first_step) + 1}, `normalise`")
    assert finding["kernel_line"] == line_of(SOURCE, "The fault.")
    assert report["timeline"][0]["call"] == "cuMemAlloc"


def test_scan_applies_its_other_rules(stand_in):
    (finding,) = scanned(*stand_in.words("unset", fixed=True))["findings"]
    assert finding["kind"] == "unset-input" and "`x`" in finding["message"]


def test_a_long_correct_program_is_clean_and_says_what_was_covered(stand_in):
    report = scanned(*stand_in.words(fixed=True), 2800)
    assert (report["verdict"], report["coverage"]["launches"]) == ("clean", 360)
    assert any("other rules were applied to the first" in remark for remark in report["remarks"])


def test_a_wrapped_program_is_searched_first(stand_in):
    report = scanned("sh", "-c", f"{shlex.join(stand_in.words())}; true")
    assert (report["verdict"], report["timeline"]) == ("corrupt", [])


@pytest.mark.parametrize("how", ["failed-call", "fault", "crash"])
def test_whatever_fails_in_a_scan_goes_to_the_debugger(stand_in, how):
    with pytest.raises(Debugged):
        scanned(*stand_in.words(how, fixed=True))


def checked(words, tmp_path, **options):
    (tmp_path / "recipe.toml").write_text(
        f'kernel = "normalise"\n[program]\ncommand = {json.dumps(words)}\n[tensors]\n'
        'x = { arg = 0, shape = "4096" }\nvariance = { arg = 1, shape = "4096" }\n'
        'y = { arg = 2, shape = "4096", expect = "2 * x / np.sqrt(abs(variance))" }\n'
    )
    return gpudbg.check("recipe.toml", backend="cuda", **options)


def test_check_runs_the_program_once_and_repeats_by_replay(stand_in, tmp_path):
    words = ["sh", "-c", f"echo >> starts; {shlex.join(stand_in.words('graph'))}; true"]
    verdict = checked(words, tmp_path, launch=20, repeat=3, capture="run.gpudbg")
    assert (verdict.verdict, verdict.first_bad.stage) == ("corrupt", "exit")
    runs = gpudbg.open_capture("run.gpudbg").runs
    assert [(run.purpose, run.launch.number) for run in runs[:3]] == [("output", 20), ("repeat", 20), ("repeat", 20)]
    assert (tmp_path / "starts").read_text() == "\n"


@pytest.mark.parametrize("how", ["failed-call", "fault"])
def test_whatever_fails_in_a_check_goes_to_the_debugger(stand_in, tmp_path, how):
    with pytest.raises(Debugged):
        checked(stand_in.words(how), tmp_path)


def test_all_launches_go_to_the_debugger_when_the_agent_misses_a_graph(stand_in, tmp_path, monkeypatch):
    monkeypatch.setenv("STAND_IN_IGNORES_CHANGES", "1")
    assert checked(stand_in.words("warm-graph"), tmp_path, trace=False).verdict == "clean"
    with pytest.raises(Debugged):
        checked(stand_in.words("warm-graph"), tmp_path, launch="all", trace=False)


def test_a_fault_that_only_the_search_meets_is_reported(stand_in):
    faulty, right = (shlex.join(stand_in.words(how, fixed=True)) for how in ("fault", ""))
    report = scanned("sh", "-c", f"if [ -e ran ]; then exec {right}; else touch ran; exec {faulty}; fi")
    assert (report["verdict"], report["findings"][0]["kind"]) == ("fault", "device-fault")


def test_with_no_cupti_the_debugger_serves(stand_in, tmp_path, monkeypatch):
    monkeypatch.delenv("GPUDBG_CUPTI")
    monkeypatch.setattr(job, "find_cupti", lambda: None)
    with pytest.raises(Debugged):
        checked(stand_in.words(), tmp_path)
    with pytest.raises(Debugged):
        scanned(*stand_in.words())


def test_init_writes_a_recipe_that_checks_with_no_debugger(stand_in, tmp_path):
    words = ("sh", "-c", f"{shlex.join(stand_in.words(fixed=True))}; true")
    assert run("init", "--backend", "cuda", "--kernel", "normalise", "--", *words)[0] == 0
    recipe = tmp_path / "normalise.toml"
    text = recipe.read_text()
    assert "[tensors.variance]" in text and "[tensors.y]  # The kernel wrote it." in text and 'shape = "4096"' in text
    recipe.write_text(re.sub(r"# expect = .*", 'expect = "2 * x / np.sqrt(variance)"', text, count=1))
    assert gpudbg.check(recipe, backend="cuda").verdict == "clean"


def test_whatever_fails_in_init_goes_to_the_debugger(stand_in):
    with pytest.raises(Debugged):
        run("init", "--backend", "cuda", "--", *stand_in.words("fault"))
