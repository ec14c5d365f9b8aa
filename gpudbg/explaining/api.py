"""`gpudbg.explain`: a function and its reference in, a verdict out."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import structs

from gpudbg import diff
from gpudbg.arrayfiles.frameworks import is_torch_tensor
from gpudbg.capture.model import Capture
from gpudbg.errors import InputError
from gpudbg.explaining.calls import CallArguments, Named, fresh_copies, is_array, is_unchanged, poisoned_allocations
from gpudbg.explaining.captures import user_sources
from gpudbg.explaining.driver_launches import DriverObserver, may_have_other_kernels
from gpudbg.explaining.explanation import Explanation
from gpudbg.explaining.inquiry import CallInquiry
from gpudbg.explaining.observed_call import ObservedCall
from gpudbg.explaining.references import ReferenceFunction
from gpudbg.explaining.triton_launches import inductor
from gpudbg.explaining.triton_launches.observer import LaunchObserver
from gpudbg.explaining.triton_launches.simulated_gpu import DEFAULT_ARCH, SimulationEnded, require_arch
from gpudbg.investigate.api import require_capture_place
from gpudbg.investigate.options import DEFAULT_TIMEOUT
from gpudbg.judge.comparison.tolerance import Tolerance
from gpudbg.judge.trace.traced import user_lines
from gpudbg.verdict import ConfigurationResult, Fault, Outcome, Verdict
from gpudbg.wording import listing, short_place

_WORST_FIRST: tuple[Outcome, ...] = ("corrupt", "fault", "inconclusive", "clean")


def explain(
    function: Callable[..., Any],
    reference: Callable[..., Any],
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    backward: bool | None = None,
    all_configs: bool | None = None,
    arch: str | None = None,
    atol: float | None = None,
    rtol: float | None = None,
    exact: bool | None = None,
    precision: str | None = None,
    terms: int | None = None,
    trace: bool = True,
    timeout: float = DEFAULT_TIMEOUT,
    capture: str | os.PathLike[str] | None = None,
) -> Explanation:
    """Calls both functions on copies of the arguments, and finds the lines of the Triton kernel that make them differ.

    With CPU tensors the kernels are compiled for `arch` and run in the simulator. docs/python.md has the keywords.

    >>> verdict = gpudbg.explain(softmax, lambda x: torch.softmax(x, -1), args=(torch.randn(8, 100),))
    >>> verdict.verdict, verdict.blame[0].text
    ('corrupt', 'x = tl.load(x_ptr + row * stride + columns, mask=mask, other=0.0)')
    """
    if is_array(args) or not isinstance(args, Sequence):
        raise InputError(f"`args` is a {type(args).__name__}", hint="Give a tuple, such as args=(x,).")
    if not callable(function) or not callable(reference):
        hint = "To compare two results, use gpudbg.assert_close."
        raise InputError("`function` and `reference` must both be functions", hint=hint)
    if not timeout > 0:
        raise InputError(f"timeout is {timeout}", hint="Give a number of seconds above 0.")
    if capture is not None:
        require_capture_place(Path(capture))
    tolerance = diff.checked(Tolerance(exact, atol, rtol, precision, terms))
    arguments = CallArguments(function, args, kwargs or {})
    arch = _simulated_arch(arguments, arch)
    expected = ReferenceFunction(reference, arguments, backward)
    subject = _Subject(function, arguments, expected, tolerance, arch, timeout)
    if all_configs or (all_configs is None and arch):
        explanation = _in_every_configuration(subject, trace)
    else:
        explanation = subject.explain(LaunchObserver(arch, timeout), trace)
    if capture is not None:
        explanation.save(capture)
    return explanation


def _simulated_arch(arguments: CallArguments, arch: str | None) -> str | None:
    """Returns None where the kernels run on a real GPU."""
    if arch is not None:
        require_arch(arch)
        return arch
    if tensors := list(filter(is_torch_tensor, arguments.arrays.values())):
        return None if any(tensor.is_cuda for tensor in tensors) else DEFAULT_ARCH
    return None if "torch" not in sys.modules or sys.modules["torch"].cuda.is_available() else DEFAULT_ARCH


@dataclass(frozen=True)
class _Subject:
    function: Callable[..., Any]
    arguments: CallArguments
    reference: ReferenceFunction
    tolerance: Tolerance
    arch: str | None
    timeout: float

    def explain(self, observer: LaunchObserver, trace: bool) -> Explanation:
        try:
            call = replace(self._call(observer), repeat=functools.cache(lambda: self._taped(observer.another())))
        except SimulationEnded as ended:
            return of_unfinished_launch(ended)
        if inductor.is_in_use() and observer.sees_inductor is False:  # The function itself began to use it.
            return self.explain(observer.another(), trace)
        if trace and may_have_other_kernels(observer):
            return self.explain(DriverObserver(), trace)
        if isinstance(observer, DriverObserver):
            observer.take_shapes([*call.outputs.values(), *call.given.values()])
            call = replace(call, repeat=None)
        return CallInquiry(call, self.reference, self.tolerance).explain(self.timeout if trace else None)

    def _call(self, observer: LaunchObserver, tape: Any = None) -> ObservedCall:
        given = fresh_copies(self.reference.arrays)
        with contextlib.ExitStack() as watching:
            if isinstance(observer, DriverObserver) or ("torch" in sys.modules and importlib.util.find_spec("triton")):
                watching.enter_context(observer.active())
            if "torch" in sys.modules:
                watching.enter_context(poisoned_allocations())
            with tape or contextlib.nullcontext():
                results = self.arguments.call(self.function, given)
        return ObservedCall(_name_of(self.function), given, self._outputs(results, given), observer)

    def _taped(self, observer: LaunchObserver) -> ObservedCall | None:
        from gpudbg.explaining.tape import CompilingTape

        tape = CompilingTape()
        observer.calls = tape.calls
        try:
            return replace(self._call(observer, tape), calls=tape.calls)
        except Exception:  # The user's code may not run under a tape. The first run's verdict stands without it.
            return None

    def _outputs(self, results: Named, given: Named) -> Named:
        """Pairs what the function gave with the reference's outputs. One that returns nothing writes to arguments."""
        reference = self.reference
        returned = [name for name in reference.outputs if name not in reference.changed]
        if returned and not results:
            written = [array for name, array in given.items() if not is_unchanged(array, reference.arrays[name])]
            results = dict(zip(returned, written, strict=True)) if len(written) == len(returned) else {}
        if returned and results.keys() != set(returned):
            gives = listing([f"`{name}`" for name in results] or ["nothing"])
            message = f"the function gives {gives}, and the reference {listing([f'`{name}`' for name in returned])}"
            raise InputError(message, hint="Have both return the same results, with a lambda round one if need be.")
        outputs = {name: results[name] for name in returned} | {name: given[name] for name in reference.changed}
        for name, output in outputs.items():
            if (shape := tuple(np.shape(output))) != (wanted := reference.expected[name].shape):
                message = f"`{name}` has the shape {shape}, and the reference's has {wanted}"
                raise InputError(message, hint="Check the code round the kernel, or reshape the reference's result.")
        if not any(reference.expected[name].size for name in outputs):
            raise InputError("the results are empty, so there is nothing to compare", hint="Give larger arguments.")
        return outputs


def _name_of(function: Callable[..., Any]) -> str:
    owner = getattr(function, "__self__", None)
    named = owner if isinstance(owner, type) else function
    return str(getattr(named, "__name__", type(named).__name__))


def _in_every_configuration(subject: _Subject, trace: bool) -> Explanation:
    """Runs the function once for each configuration of its autotuners, and explains the first of the worst."""
    rows: list[ConfigurationResult] = []
    worst: Explanation | None = None
    count = 1
    while len(rows) < count:
        observer = LaunchObserver(subject.arch, subject.timeout, choice=len(rows))
        try:
            found = subject.explain(observer, trace and not (worst is not None and worst.verdict == "corrupt"))
        except Exception as error:
            # The autotuner passes over such a configuration too.
            if type(error).__name__ not in ("OutOfResources", "CompileTimeAssertionFailure", "PTXASError"):
                raise
            if worst is None and len(rows) + 1 >= max(count, observer.most_configurations):
                raise
            row = ConfigurationResult("", "skipped")
        else:
            row = ConfigurationResult("", found.verdict, found.first_bad.wrong if found.first_bad else 0)
            if worst is None or _WORST_FIRST.index(found.verdict) < _WORST_FIRST.index(worst.verdict):
                worst = found
        rows.append(structs.replace(row, configuration="; ".join(observer.chosen.values())))
        count = max(count, observer.most_configurations)
    assert worst is not None
    return (
        Explanation.of(structs.replace(worst.capture.verdict or worst, configurations=tuple(rows)), worst.capture)
        if count > 1
        else worst
    )


def of_unfinished_launch(ended: SimulationEnded) -> Explanation:
    launch, ending = ended.launch, ended.ending
    lines = user_lines(ending.line, user_sources(launch)) if ending.line else []
    file, line = (lines[0].file, lines[0].line) if lines else (None, None)
    verdict = Verdict("inconclusive", launch.kernel, "sim", launch.device)
    if ending.kind in ("fault", "deadlock"):
        fault = Fault("exception" if ending.kind == "fault" else "hang", ending.message, file, line)
        verdict = structs.replace(verdict, verdict="fault", fault=fault)
    else:
        advice = "Use smaller tensors, a longer `timeout`, or a GPU." if ending.kind == "limit" else "Run it on a GPU."
        place = f", at {short_place(file, line)}" if file else ""
        verdict = structs.replace(verdict, reasons=(f"{ended.message}{place}. {advice}",))
    return Explanation.of(verdict, Capture(launch.kernel, "sim", on_gpu=False))
