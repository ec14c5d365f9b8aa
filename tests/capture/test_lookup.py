import numpy as np
import pytest

from gpudbg.errors import InputError
from tests.judge import simulated as sim

X = sim.RowSums.X


@pytest.fixture(scope="module")
def capture():
    return sim.RowSums.capture(("lds", 1, 2))


def test_what_there_is(capture):
    assert capture.stages == {
        "launch": ("X", "Y"),
        "load": ("row",),
        "lds": ("Xs",),
        "sum": ("total",),
        "exit": ("X", "Y"),
    }
    assert capture.visits("lds")[2:4] == [((0, 0, 0), 2), ((1, 0, 0), 0)]
    assert repr(capture) == "<Capture of k on cuda: corrupt; stages launch, load, lds, sum, exit>"


def test_arrays(capture):
    assert capture.array("launch", "X").tolist() == X.tolist()
    assert capture.array("lds", "Xs").tolist() == X[:8, :4].tolist()
    assert capture.expected("lds", "Xs", block=1, iteration=2).tolist() == X[8:, 8:].tolist()
    assert capture.array("lds", "Xs", block=(1, 0, 0), iteration=2)[0, 0] == X[8, 8] + 1000


def test_threads_that_never_came_are_masked_in_both():
    recipe = sim.recipe([sim.tensor("X")], [sim.stage("s", sim.buffer("b", "X[tid]"))])
    visit = sim.visit("s", {"b": sim.private(np.arange(8))}, arrived=np.arange(8) < 6)
    capture = sim.judged(recipe, sim.run({"X": np.arange(6)}, {}, [visit]))
    expected = [0, 1, 2, 3, 4, 5, None, None]
    assert capture.array("s", "b").ravel().tolist() == capture.expected("s", "b").ravel().tolist() == expected


@pytest.mark.parametrize(
    ("arguments", "keys", "words"),
    [
        (("lsd", "Xs"), {}, "Did you mean `lds`"),
        (("lds", "q"), {}, "The buffers are Xs."),
        (("lds", "Xs"), {"block": 2}, "Its blocks are (0,0,0), (1,0,0)."),
        (("lds", "Xs"), {"iteration": 3}, "from 0 to 2"),
        (("exit", "Y"), {"block": 0}, "has no blocks"),
        (("exit", "X"), {}, "nothing was expected of `X` at `exit`"),
    ],
)
def test_errors_list_what_there_is(capture, arguments, keys, words):
    with pytest.raises(InputError) as raised:
        capture.expected(*arguments, **keys)
    assert words in str(raised.value)
