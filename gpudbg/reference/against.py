"""`--against`: a known-good capture as the model for whatever has no `expect`."""

from __future__ import annotations

from gpudbg import dtypes
from gpudbg.capture.model import Capture, Reading, Run, Visit
from gpudbg.geometry import show
from gpudbg.recipe.schema import Recipe, Tensor
from gpudbg.reference import syntax
from gpudbg.reference.evaluation import Unread


class GoodCapture:
    """Looks up expected values in those runs of a good capture that had this run's inputs and geometry."""

    def __init__(self, good: Capture, recipe: Recipe, run: Run) -> None:
        candidates = [other for other in good.runs if other.purpose in ("output", "stages") and not other.fault]
        differences = [_difference(recipe, run, other) for other in candidates]
        runs = [other for other, difference in zip(candidates, differences, strict=True) if difference is None]
        self.problem: str | None = None
        """Why it cannot serve as the model, with what to do."""
        if good.verdict is not None and good.verdict.verdict in ("corrupt", "fault"):
            self.problem = f"The --against capture is itself `{good.verdict.verdict}`. Capture a run that is right."
        elif not runs:
            why = differences[0] if differences else "it has no finished run"
            self.problem = (
                f"The --against capture was not used, because {why}. "
                "Make both runs with the same sizes and inputs: --inputs random gives the same ones every time."
            )
        self.recorded = next((other for other in runs if other.recording and other.at_exit), None)
        self._exit = next((other for other in runs if other.at_exit), None)
        self._visits = {(one.stage, one.block, one.iteration): one for other in runs for one in other.visits}

    def changes(self, tensor: str) -> bool:
        """Tells whether the good kernel wrote to that tensor."""
        if self._exit is None or tensor not in self._exit.at_launch.keys() & self._exit.at_exit.keys():
            return False
        return not dtypes.same_bits(self._exit.at_launch[tensor].values, self._exit.at_exit[tensor].values)

    def same_reading(self, visit: Visit | None, name: str, reading: Reading) -> Reading:
        """Returns the same buffer at the same visit, or the same tensor at exit. Raises Unread."""
        if visit is None:
            found, where = self._exit.at_exit.get(name) if self._exit else None, ""
        else:
            other = self._visits.get((visit.stage, visit.block, visit.iteration))
            found = other.buffers.get(name) if other else None
            where = f" for block {show(visit.block)}, iteration {visit.iteration}"
        if found is None:
            raise Unread(
                f"the --against capture does not hold it{where}", "Capture the good run with the same options."
            )
        if (found.values.shape, found.values.dtype) != (reading.values.shape, reading.values.dtype):
            held = f"{found.values.dtype.name} of shape {found.values.shape}"
            raise Unread(
                f"in the --against capture it is {held}", "Give it an `expect`, or read it the same way in both."
            )
        return found


def _difference(recipe: Recipe, run: Run, good: Run) -> str | None:
    if run.launch is None or good.launch is None:
        return "it saw no launch"
    shapes = [f"{show(launch.grid)} blocks of {show(launch.block)} threads" for launch in (good.launch, run.launch)]
    if shapes[0] != shapes[1]:
        return f"it launched {shapes[0]}, and this run {shapes[1]}"
    for name in sorted(run.launch.scalars.keys() & good.launch.scalars.keys()):
        if repr(run.launch.scalars[name]) != repr(good.launch.scalars[name]):
            return f"its `{name}` was {good.launch.scalars[name]}, and this run's is {run.launch.scalars[name]}"
    if not recipe.tensors:
        return "the recipe lists no tensors, so nothing shows that the inputs are the same"
    for tensor in recipe.tensors:
        # What an output held beforehand is no input, where the recipe says that the result does not depend on it.
        is_output = tensor.expect is not None and tensor.whole_name not in syntax.names(tensor.expect)
        if not is_output and not _began_alike(tensor, run, good):
            return f"its `{tensor.name}` held other values at launch"
    return None


def _began_alike(tensor: Tensor, run: Run, good: Run) -> bool:
    if tensor.kernel is None:
        digest = run.hashes.get(f"tensor:{tensor.name}")
        return digest is not None and digest == good.hashes.get(f"tensor:{tensor.name}")
    # An earlier kernel's tensor has no hash.
    one, other = run.at_launch.get(tensor.name), good.at_launch.get(tensor.name)
    if one is None or other is None or one.valid is not None or other.valid is not None:
        return False
    return dtypes.same_bits(one.values, other.values)
