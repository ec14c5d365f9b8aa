import numpy as np

from gpudbg.judge.runs import Judge
from tests.judge import simulated as sim

X = np.arange(12, dtype=np.float32).reshape(3, 4)


def run():
    return sim.run({"X": X, "Y": np.zeros(3, np.float32)}, {"Y": X.sum(axis=1)})


def test_a_reference_is_evaluated_again_on_stand_ins():
    reference = Judge(sim.recipe([sim.tensor("X"), sim.tensor("Y", "X.sum(axis=1)[:, None]")])).reference(run(), "Y")
    assert list(reference.inputs) == ["X"] and reference.inputs["X"].dtype == np.float64
    assert reference.evaluate({"X": 2 * reference.inputs["X"]}).array.tolist() == [12, 44, 76]
    assert reference.evaluate().array.tolist() == [6, 22, 38]


def test_a_good_capture_is_a_reference_with_no_inputs():
    recipe = sim.recipe([sim.tensor("X"), sim.tensor("Y")])
    reference = Judge(recipe, sim.judged(recipe, run())).reference(run(), "Y")
    assert not reference.inputs and reference.evaluate().array.tolist() == [6, 22, 38]
    assert Judge(recipe).reference(run(), "Y") is None
