"""The goal for a launch whose results are computed on from, by PyTorch or by later kernels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from gpudbg.arrayfiles.frameworks import to_numpy
from gpudbg.explaining.source_edits.goals import AGREEING, SLACK, WATCHED_PROGRAMS, WHOLE_GRID_WORK, Score, WantedOutput
from gpudbg.explaining.tape import OperatorCall
from gpudbg.explaining.tiles.evaluator import AS_IT_IS, EditedLaunch, Evaluator, evaluating
from gpudbg.explaining.triton_launches.launch import TensorView, TritonLaunch
from gpudbg.geometry import Dim3
from gpudbg.investigate.selection import every_block

Step = OperatorCall | TritonLaunch
Storages = dict[int, Any]
"""Flat `uint8` tensors on the CPU, by the real addresses of the storages that they stand for."""
WORK_OF_AN_OPERATOR = 150_000


def steps_after(launch: TritonLaunch, launches: Sequence[TritonLaunch], calls: Sequence[OperatorCall]) -> list[Step]:
    """Gives the later launches and operators that the launch's results reach, in their order."""
    later: list[tuple[int, int, Step]] = [(at, 1, call) for at, call in enumerate(calls) if at >= launch.calls_before]
    later += [(each.calls_before, 0, each) for each in launches[launches.index(launch) + 1 :]]
    reached, found = written_by(launch), []
    for *_, step in sorted(later, key=lambda each: each[:2]):
        if not reached.isdisjoint(_read_by(step)) and (written := written_by(step)):
            reached |= written
            found.append(step)
    return found


def written_by(step: Step) -> set[int]:
    if isinstance(step, TritonLaunch):
        return {storage for storage, copy in step.storages.items() if copy.is_changed}
    made = {TensorView.of(tensor).storage for tensor in step.outputs}
    return made if step.operator._schema.is_mutable else made - _read_by(step)


def _read_by(step: Step) -> set[int]:
    if isinstance(step, TritonLaunch):
        return set(step.storages)
    return {TensorView.of(tensor).storage for tensor in step.inputs}


class LaterOutputs:
    """Each trial runs the whole grid and all that follows, so it serves small tensors only."""

    is_whole = True
    writers: Sequence[Dim3] = ()

    def __init__(self, launch: TritonLaunch, steps: Sequence[Step], targets: Sequence[WantedOutput]) -> None:
        self.evaluator, self._steps, self.targets = Evaluator(launch), steps, targets
        self._later = {each: Evaluator(each, set(each.storages)) for each in steps if isinstance(each, TritonLaunch)}
        self._most_work, self.right_storages = WHOLE_GRID_WORK, set[int]()
        outputs = self._outputs(AS_IT_IS, watch=True)
        self._as_it_is = self._score(outputs)
        found = [
            target.agreement(np.arange(values.size), values, is_undefined=False)
            for target, values in zip(targets, outputs, strict=True)
        ]
        self._most_work = SLACK * self.evaluator.work
        same, wrong = map(sum, zip(*found, strict=True))
        self.is_believed = same >= max(AGREEING * wrong, 1)

    def attempt(self, variant: EditedLaunch) -> tuple[Score, float]:
        score = self._score(self._outputs(variant, watch=False))
        return score, score.progress_from(self._as_it_is)

    def _score(self, outputs: list[Any]) -> Score:
        pairs = zip(self.targets, outputs, strict=True)
        return sum((target.score(np.arange(values.size), values) for target, values in pairs), Score())

    def _outputs(self, variant: EditedLaunch, *, watch: bool) -> list[Any]:
        limit = self.evaluator.work + self._most_work
        storages = self._left_by(self.evaluator, variant, limit, watch=watch)
        for step in self._steps:
            if isinstance(step, OperatorCall):
                self.evaluator.work += WORK_OF_AN_OPERATOR + sum(4 * each.numel() for each in step.inputs)
                _replay(step, storages)
                continue
            later = self._later[step]
            for storage in storages.keys() & step.storages.keys():
                later.octets[storage][:] = storages[storage].numpy()
            later.work = self.evaluator.work
            storages |= self._left_by(later, AS_IT_IS, limit, watch=False)
            self.evaluator.work = later.work
        views = (each.view for each in self.targets)
        return [to_numpy(view.read(storages[view.storage])).ravel() for view in views]

    def _left_by(self, evaluator: Evaluator, variant: EditedLaunch, limit: int, *, watch: bool) -> Storages:
        try:
            evaluator.prepare(variant)
            # The last programs have the tails, and no index of 0.
            programs = every_block(variant.grid or evaluator.launch.grid)[::-1]
            for number, program in enumerate(programs):
                evaluator.run(program, variant, limit - evaluator.work, watch=watch and number < 8 * WATCHED_PROGRAMS)
            return {each: torch.from_numpy(evaluator.octets[each].copy()) for each in written_by(evaluator.launch)}
        finally:
            evaluator.memory.undo()


def _replay(call: OperatorCall, storages: Storages) -> None:
    for tensor in call.outputs:
        if (storage := TensorView.of(tensor).storage) not in storages:
            whole = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())
            storages[storage] = whole.to("cpu", copy=True)

    def value_of(tensor: Any) -> Any:
        view = TensorView.of(tensor)
        return view.read(storages[view.storage]) if view.storage in storages else tensor.detach().cpu()

    args, kwargs = tree_map_only(torch.Tensor, value_of, (call.args, call.kwargs))
    with evaluating():
        replayed = OperatorCall(call.operator, args, kwargs, call.operator(*args, **kwargs))
        for tensor, value in zip(call.outputs, replayed.outputs, strict=True):
            value_of(tensor).copy_(value)
