"""The commands that step through a trace, checked against the worked example's own inputs and layouts."""

import random
import shutil
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import pytest

import gpudbg
from gpudbg.capture.file import open_capture
from gpudbg.errors import InputError
from gpudbg.investigate.options import Options
from gpudbg.ui.session import dispatch
from gpudbg.ui.session.replies import Cue
from gpudbg.ui.session.session import Session
from gpudbg.ui.shell.printer import Printer
from tests import machine
from tests.ui.session import traced
from tests.ui.view import captures

MOVES = """back, back, back, forward, forward, users, address, unused, next line, prev line, next barrier, prev barrier,
next iteration, prev iteration, next row, prev row, next term, prev term, fold, shared, shared, hazard, blame, why,
first, next, next stage, prev stage, thread 37, order, source, next buffer, line 13, line 24, show launch, show"""


def do(session, *lines):
    for line in lines:
        dispatch.execute(session, line)
    return session.browser.focus.moment


def chosen(moment):
    row = moment.rows[moment.chosen]
    return row.name, float(row.value), row.line and row.line.line


@pytest.fixture
def session():
    return traced.session_on(traced.gemm())


@pytest.fixture(scope="module")
def inputs():
    return [traced.gemm().array("launch", name).data.astype(float) for name in "AB"]


def test_the_tree_folds_the_sum_and_opens_the_branch_that_differs(session, inputs):
    A, B = inputs
    moment = do(session, "blame")
    assert [(row.name, row.state, row.differs) for row in moment.rows] == [
        ("C[0,32]", "open", True),
        ("c_tile", "open", True),
        ("a_tile", "closed", False),
        ("b_tile", "open", True),
        ("Bs[0]", "open", True),
        ("b_global", "open", True),
        ("B[0,0]", "leaf", True),
    ]
    total, operand = moment.rows[1], moment.rows[3]
    assert (float(total.value), total.model, total.summary) == (
        A[0] @ B[0],
        f"model {A[0] @ B[32]:g}",
        "sum of 64 products",
    )
    assert (chosen(moment), operand.model) == (("b_tile", B[0, 0], 50), f"model B[32,0] = {B[32, 0]:g}")


def test_a_rows_other_values_are_the_other_terms_of_the_sum(session, inputs):
    do(session, "blame")
    leaves = [do(session, "next term").rows[-1] for _ in range(64)]
    assert {row.name: float(row.value) for row in leaves} == {f"B[0,{k}]": inputs[1][0, k] for k in range(64)}


def test_a_right_cell_has_no_branch_that_differs(session):
    moment = do(session, "cell 3,5", "why")
    assert moment.rows[0].model == f"model {moment.rows[0].value}" and not any(row.differs for row in moment.rows)


def test_with_a_recipe_the_model_is_asked_about_any_wrong_cell(inputs):
    session = traced.session_on(traced.gemm())
    assert "B[" not in do(session, "cell 7,45", "why").rows[-1].model
    session.edited_recipe = type(session.edited_recipe).of_file(traced.GEMM / "no_stages.toml")
    leaf = do(session, "why").rows[-1]
    assert (leaf.name, leaf.model) == ("B[13,0]", f"model B[45,0] = {inputs[1][45, 0]:g}")


def test_blame_does_not_outlast_the_model_that_it_rests_on(session):
    do(session, "tolerance atol=0.5")
    assert session.capture.verdict.blame
    do(session, "expect C = A @ B.T + 1e6")
    verdict = session.capture.verdict
    assert (verdict.verdict, verdict.blame, verdict.path) == ("corrupt", (), None)
    assert verdict.pipeline and not any(stage.status for path in verdict.pipeline for stage in path.stages)


def test_a_cell_outside_the_traced_blocks_has_its_own_block_traced(inputs):
    capture = traced.gemm()
    summary = msgspec.structs.replace(capture.verdict.trace, blocks=((0, 0, 0),))
    capture = replace(capture, verdict=msgspec.structs.replace(capture.verdict, trace=summary))
    moment = do(traced.session_on(capture), "cell 127,127", "why")
    assert moment.when.startswith("block (1,1,0)") and float(moment.rows[0].value) == inputs[0][127] @ inputs[1][127]


def test_lanes_hold_what_the_layout_gives_each(session, inputs):
    lanes = do(session, "blame").lanes[50]
    assert list(map(float, lanes.words)) == [inputs[1][lane // 4, lane % 4 * 2] for lane in range(32)]


def test_users_and_the_way_back(session):
    stored = do(session, "blame", "back")
    users = do(session, "users")
    assert [(row.name, row.line.line, row.summary) for row in users.rows] == [("b_tile", 50, "in threads 0, 32")]
    assert [row.line.line for row in do(session, "users").rows] == [69]
    assert do(session, "forward", "forward").rows == stored.rows


def test_an_address_leads_to_the_threads_index(session):
    moment = do(session, "blame", "address")
    assert moment.title == "why thread 32 reads Bs[0]"
    leaves = set()
    for _ in range(40):
        closed = [number for number, row in enumerate(moment.rows) if row.state == "closed"]
        moment = do(session, f"row {closed[0] + 1}", "fold") if closed else moment
        leaves |= {(row.name, row.value) for row in moment.rows if row.state == "leaf"}
    assert {("threadIdx.x", "32"), ("K", "64")} <= leaves and any(name == "&Bs" for name, _ in leaves)


def test_an_unused_input_is_followed_as_far_as_it_got(session):
    moment = do(session, "blame", "unused")
    assert [(row.name, row.line.line) for row in moment.rows[1:]] == [
        ("b_global", 27),
        ("Bs[512]", 39),
        ("b_tile", 50),
        ("c_tile", 69),
        ("C[32,0]", 72),
    ]
    assert moment.remark == "It ends in 64 cells from C[32,0] to C[63,32]."
    assert do(session, "unused B[100,0]").remark == "Nothing in this block reads it."


def test_time_runs_both_ways_by_line_barrier_and_iteration(session):
    first = do(session, "blame", "prev barrier")
    ahead = [do(session, "next line") for _ in range(9)]
    assert [each.place.line for each in (first, *ahead)] == [40, 46, 47, 49, 50, 69, 70, 38, 39, 40]
    assert [do(session, "prev line").step for _ in range(9)] == [each.step for each in (first, *ahead[:-1])][::-1]
    assert do(session, "next barrier", "next barrier").step == ahead[-1].step
    passes = [do(session, "line 50"), *(do(session, "next iteration") for _ in range(3))]
    assert [each.when[-18:] for each in passes] == [f"iteration {number} of 0-3" for number in range(4)]
    with pytest.raises(InputError, match="no later iteration"):
        do(session, "next iteration")
    assert do(session, "forward").title == "where C[0,32] came from"


def test_any_thread_of_any_traced_block_can_be_followed(session, inputs):
    moment = do(session, "blame", "line 39", "next iteration", "thread 70 1,0,0")
    assert moment.when == "block (1,0,0) thread 70 (warp 2 lane 6) · iteration 1 of 0-3"
    assert chosen(moment)[1:] == (inputs[1][64 + 35, 16], 39)


def test_shared_memory_by_value_source_and_writer(session, inputs):
    plain = np.arange(64 * 16)
    element = plain ^ (plain >> 3 & 8)
    rows, columns = element // 16, 32 + element % 16
    do(session, "blame", "next iteration", "next iteration")
    maps = [do(session, "shared") and session.browser.focus.sheet.reading.values for _ in range(3)]
    np.testing.assert_array_equal(maps, [inputs[1][rows, columns], rows * 64 + columns, element // 8])
    leaf = do(session, "cell 20,3", "why").rows[-1]
    assert leaf.name == f"B[{rows[643]},{columns[643]}]"
    do(session, "line 26", "shared Bs value")
    assert not session.browser.focus.sheet.reading.valid.any()
    do(session, "shared off")
    assert (session.browser.focus.spot.name, session.browser.focus.cursor) == ("exit.C", (0, 32))


def test_derived_stages_are_places_to_go(session):
    assert chosen(do(session, "show Bs"))[2] == 39
    assert [do(session, "next stage").place.line for _ in range(3)] == [50, 69, 72]
    assert do(session, "next stage") is None and session.browser.focus.spot.stage == "launch"


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("blame 9", "there is no 9"),
        ("blame x", "not a number"),
        ("row 99", "no row 99"),
        ("thread 128", "no thread 128"),
        ("thread 0 5,0,0", "was not traced"),
        ("line other.cu:3", "no file `other.cu`"),
        ("line 9999", "no code"),
        ("unused B", "not an element"),
        ("unused Z[0]", "no tensor `Z`"),
        ("unused B[128,0]", "no cell"),
        ("shared Cs", "no shared array `Cs`"),
        ("hazard", "no hazards"),
        ("ask", "never run"),
    ],
)
def test_a_wrong_command_says_why_and_changes_nothing(session, line, complaint):
    before = do(session, "blame")
    with pytest.raises(InputError, match=complaint):
        do(session, line)
    assert session.browser.focus.moment is before


def test_a_capture_with_no_trace_says_so():
    with pytest.raises(InputError, match="has no trace"):
        do(traced.session_on(captures.of_every_kind()), "why")


def test_the_shell_prints_the_tree_once_and_then_each_row(session, capsys):
    printer, printed = Printer(session), []
    for line in ("blame", "back", "source"):
        (reply,) = dispatch.execute(session, line)
        printer.reply(reply)
        printed.append(capsys.readouterr().out)
    assert "sum of 64 products" in printed[0] and "tile_gemm.cu:50  read_tile(b_tile, Bs);" in printed[0]
    assert "Bs[0] = -17" in printed[1] and "c_tile" not in printed[1]
    assert "39▶" in printed[2] and "lanes" in printed[2]


@pytest.mark.parametrize("name", ["gemm", "normalise", "gather"])
def test_no_order_of_moves_breaks_it(name, capsys):
    session = traced.session_on(traced.gemm() if name == "gemm" else open_capture(traced.RECORDINGS / f"{name}.gpudbg"))
    printer, shown = Printer(session), 0
    for line in random.Random(1).choices(MOVES.split(","), k=150):
        try:
            replies = dispatch.execute(session, line)
        except InputError:
            continue
        list(map(printer.reply, replies))
        shown += Cue.TRACE in replies
    assert shown > 20


@pytest.mark.slow
def test_the_hardware_is_asked_by_a_stage_that_save_keeps(backend, tmp_path):
    """On a GPU, this is the live check against cuda-gdb."""
    machine.tool("nvcc")
    shutil.copytree(traced.GEMM, tmp_path, dirs_exist_ok=True)
    session, recipe = Session(Options(backend=backend, trace=True)), tmp_path / "no_stages.toml"
    try:
        session.open(recipe)
        do(session, "set M=64 N=64 K=32", "run", "cell 0,32", "why", "line tile_gemm.cu:50")
        said = dispatch.execute(session, "ask")[-1]
        assert "`b_tile` after tile_gemm.cu:50, in iteration 1: 2,048 of 2,048 values are as simulated." in said
        held = session.browser.focus.sheet.reading.values
        assert held[32, 0] == session.capture.array("launch", "B")[0, 16]
        assert do(session, "forward").place.line == 50 and session.browser.focus.spot.name == "exit.C"
        do(session, "line 39")
        assert "`Bs` after tile_gemm.cu:39, in iteration 1: 1,024 of 1,024" in dispatch.execute(session, "ask")[-1]
        do(session, "save")
    finally:
        session.close()
    stages = gpudbg.check(recipe, backend=backend).stages
    assert [(each.name, Path(each.file).name) for each in stages if each.visits and each.name.startswith("after")] == [
        ("after39", "tile_gemm.cu"),
        ("after50", "tile_gemm.cu"),
    ]


@pytest.mark.slow
def test_a_written_stages_cell_is_found_in_the_trace_and_not_guessed():
    machine.tool("nvcc")
    session = Session(Options(backend="cpu", trace=True))
    session.open(traced.GEMM / "tile_gemm.toml")
    do(session, "run")
    assert session.browser.focus.spot.name == "tile.b_tile"
    moment = do(session, "back")
    assert moment.when.startswith("block (0,0,0) thread 32") and {"Bs[0]", "B[0,0]"} < {row.name for row in moment.rows}
    assert do(session, "show lds.Bs", "goto 1,0,0 2", "order logical", "cell 40,3", "why").rows[-1].name == "B[104,35]"
