import importlib.util
from pathlib import Path

import numpy as np
import pytest

import gpudbg

torch = pytest.importorskip("torch")
pytest.importorskip("triton")

from gpudbg.explaining.source_edits.goals import OwnOutputs  # noqa: E402
from gpudbg.explaining.tiles.evaluator import AS_IT_IS, CannotEvaluate, EditedLaunch, Evaluator, TooMuchWork  # noqa: E402
from gpudbg.explaining.tiles.language import FUNCTIONS  # noqa: E402
from gpudbg.explaining.tiles.statements import walk  # noqa: E402
from gpudbg.explaining.tiles.values import PointerTile, StorageCells, StoreLog, tile  # noqa: E402
from gpudbg.explaining.triton_launches.observer import LaunchObserver  # noqa: E402
from gpudbg.investigate.selection import every_block  # noqa: E402
from tests.explaining import kernels, mendable  # noqa: E402

SOURCE = Path(mendable.__file__).read_text()
slow = pytest.mark.slow


def arguments_of(case):
    generator = torch.Generator().manual_seed(1)
    return case.arguments(lambda *shape: torch.randn(shape, generator=generator))


def launch_of(case):
    with LaunchObserver("sm_90").active() as observer:
        case.function(*arguments_of(case))
    return observer.launches[0]


@pytest.mark.parametrize(
    "case", [mendable.GroupedAttention, mendable.WeightGradient, mendable.MeanLoss, mendable.Recurrence]
)
def test_the_source_gives_what_the_compiled_kernel_does_and_can_be_undone(case):
    launch = launch_of(case)
    evaluator = Evaluator(launch)
    with np.errstate(all="ignore"):
        for program in every_block(launch.grid):
            evaluator.run(program, AS_IT_IS, 10**9)
    (view,) = (each for each in launch.pointers.values() if launch.storages[each.storage].is_changed)
    ours, copy = view.read(torch.from_numpy(evaluator.octets[view.storage])), launch.storages[view.storage]
    torch.testing.assert_close(ours, view.read(copy.after), atol=2e-3, rtol=2e-3)
    evaluator.memory.undo()
    assert evaluator.octets[view.storage].tobytes() == copy.before.numpy().tobytes()


def test_an_edited_loop_cannot_run_away():
    evaluator = Evaluator(launch_of(mendable.WeightGradient))
    (loop,) = (each for each in walk(evaluator.kernel.body) if each.body)
    with pytest.raises(TooMuchWork):
        evaluator.run((0, 0, 0), EditedLaunch({loop: "_value_ = range(10_000)"}), 10**7)


@pytest.mark.parametrize(
    "text",
    [
        "column + row",
        "column < row",
        "column // row",
        "pointer + column + row",
        "load(pointer + column, row > 0)",
        "store(pointer + column, 0, row > 0)",
        "load(make_block_ptr(pointer, (1, 1), (1, 1), (0, 0), (2048, 2048), (1, 0)))",
        "dot(column, row)",
        "where(column > 0, row, 0)",
        "maximum(column, row)",
        "fma(column, row, 1)",
        "join(column, row)",
        "broadcast_to(row, 2048, 2048)",
    ],
)
def test_an_edit_cannot_make_a_tile_that_fills_the_memory(text):
    numbers, pointer = FUNCTIONS["arange"](1, 2049), PointerTile(StorageCells(0, np.ones(4), True, StoreLog()), tile(0))
    with pytest.raises(ValueError, match="larger than Triton allows"):
        eval(text, {**FUNCTIONS, "column": numbers[:, None], "row": numbers[None, :], "pointer": pointer})


def test_only_the_evaluators_own_error_comes_from_a_senseless_edit():
    evaluator = Evaluator(launch_of(mendable.WeightGradient))
    with pytest.raises(CannotEvaluate):
        evaluator.run((0, 0, 0), EditedLaunch({evaluator.kernel.body[0]: "tl.no_such_thing()"}), 10**7)


@pytest.mark.parametrize("broken", ["__init__", "attempt"])
def test_a_fault_of_our_own_in_the_search_is_told_and_leaves_the_verdict(broken, monkeypatch):
    monkeypatch.delenv("GPUDBG_TRACEBACK", raising=False)
    monkeypatch.setattr(OwnOutputs, broken, lambda *_: 1 / 0)
    verdict = gpudbg.explain(lambda x: kernels.scale(x, 2.0), lambda x: 3 * x, (torch.arange(100.0),))
    assert verdict.verdict == "corrupt" and "ZeroDivisionError" in verdict.trace.reason


def test_integers_divide_towards_zero_and_an_update_makes_a_new_tile():
    numbers = same = tile(np.int32([-7, 7]))
    numbers += 0
    numbers -= 1
    assert ((same // 2).tolist(), (same % 2).tolist(), numbers.tolist()) == ([-3, 3], [-1, 1], [-8, 6])


def test_a_block_pointer_checks_the_axes_that_it_is_told_to_and_never_leaves_its_storage():
    memory = StoreLog()
    base = PointerTile(StorageCells(0, np.arange(1.0, 7.0), True, memory), np.array(0))
    block = FUNCTIONS["advance"](FUNCTIONS["make_block_ptr"](base, (2, 3), (3, 1), (0, 0), (2, 2), (1, 0)), (0, 2))
    assert FUNCTIONS["load"](block, boundary_check=(1,)).tolist() == [[3, 0], [6, 0]] and not memory.strays
    assert FUNCTIONS["load"](block).tolist() == [[3, 4], [6, 0]] and memory.strays


@pytest.mark.parametrize(
    ("case", "right", "wrong", "words"),
    [
        ("MeanLoss", "tl.atomic_add", "tl.store", "`tl.atomic_add(loss_ptr"),
        ("MeanLoss", "int((labels != 3).sum())", "len(labels)", "With 4 for `count`, which is 6,"),
        ("MeanLoss", "torch.zeros(1)", "torch.empty(1)", "`loss_ptr` zeroed"),
        pytest.param("MeanLoss", "label == ignored or label < 0", "label < 0", "`label == ignored`", marks=slow),
        ("WeightGradient", "total += dy", "total = dy", "With `+=` for `=`"),
        pytest.param("WeightGradient", "tanh(x / cap)", "tanh(x)", "With `x / cap` for `x`", marks=slow),
        pytest.param("GroupedAttention", "head // group", "head % group", "With `head // group`", marks=slow),
        pytest.param("GroupedAttention", "batch * stride_kb + kv_head", "kv_head", "stride_kb", marks=slow),
        pytest.param("GroupedAttention", "alpha = tl.math.exp2", "alpha = tl.exp", "`tl.exp2(top", marks=slow),
        pytest.param("GroupedAttention", "triton.cdiv(length, 16)", "length // 16", "a grid of 2x8x1", marks=slow),
    ],
)
def test_the_edit_that_mends_is_named_at_its_line(case, right, wrong, words, tmp_path):
    (path := tmp_path / "planted.py").write_text(SOURCE.replace(right, wrong))
    spec = importlib.util.spec_from_file_location("planted", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    case = getattr(module, case)
    first = gpudbg.explain(case.function, case.reference, arguments_of(case)).blame[0]
    assert first.line == SOURCE.count("\n", 0, SOURCE.index(right)) + 1 and words in first.why, first
