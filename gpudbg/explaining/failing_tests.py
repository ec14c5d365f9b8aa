"""`pytest --gpudbg`: runs a test that failed once more, watches it, and explains the comparison that fails."""

from __future__ import annotations

import contextlib
import hashlib
import importlib.util
import inspect
import io
import re
import sys
import tempfile
import traceback
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

import pytest

from gpudbg.arrayfiles.frameworks import is_torch_tensor
from gpudbg.errors import describe_failure
from gpudbg.explaining.calls import RESULT, CallArguments, leaves, same_values
from gpudbg.explaining.driver_launches import DriverObserver, may_have_other_kernels
from gpudbg.explaining.explanation import Explanation
from gpudbg.explaining.inquiry import CallInquiry
from gpudbg.explaining.observed_call import ObservedCall
from gpudbg.explaining.references import ReferenceFunction
from gpudbg.explaining.roles import find_writer
from gpudbg.explaining.triton_launches.observer import LaunchObserver
from gpudbg.explaining.triton_launches.simulated_gpu import DEFAULT_ARCH
from gpudbg.investigate.options import DEFAULT_TIMEOUT
from gpudbg.judge.comparison.tolerance import Tolerance

Compared = tuple[Any, Any]
"""The two tensors of a comparison."""

_COMPARES = re.compile(r"(?!test).*(?:close|equal)")
"""The names of functions such as `assert_close`, whose first two arguments are compared."""


class FailureExplainer:
    """A test that passes is not watched, so with a GPU it runs exactly as it does with no option."""

    def __init__(self, config: pytest.Config) -> None:
        if not importlib.util.find_spec("torch"):
            raise pytest.UsageError("--gpudbg is for tests that use PyTorch, which is not installed.")
        import torch

        self._config, self._has_triton = config, importlib.util.find_spec("triton") is not None
        self._arch = None if torch.cuda.is_available() else DEFAULT_ARCH
        if self._arch and self._has_triton:
            simulating = contextlib.ExitStack()
            simulating.enter_context(LaunchObserver(self._arch, DEFAULT_TIMEOUT, keeps=False).active())
            config.add_cleanup(simulating.close)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        restore_randomness = _randomness()
        try:
            return (yield)
        except AssertionError as failure:
            if not item.get_closest_marker("xfail") and (note := self._note(item, failure, restore_randomness)):
                failure.add_note(f"\ngpudbg: {note}")
            raise

    def _note(self, item: pytest.Item, failure: AssertionError, restore_randomness: Callable[[], None]) -> str | None:
        afterwards = _randomness()
        try:
            restore_randomness()
            return self._explained(item, failure) if _may_compare_tensors(failure) else None
        except Exception as error:  # The test's own failure must come through.
            return f"this failure could not be explained: {describe_failure(error)}"
        finally:
            afterwards()

    def _explained(
        self, item: pytest.Item, failure: AssertionError, driver: DriverObserver | None = None
    ) -> str | None:
        from gpudbg.explaining.tape import OperatorTape

        observer, tape, pair = driver or LaunchObserver(self._arch, DEFAULT_TIMEOUT), OperatorTape(), None
        observer.calls = tape.calls
        watching = observer.active() if self._has_triton or driver else contextlib.nullcontext()
        restore_randomness = _randomness()
        try:
            with watching, tape, contextlib.redirect_stdout(io.StringIO()):
                item.runtest()
        except AssertionError as again:
            if _place(again) == _place(failure):
                pair = _compared_in(again) or tape.failed_comparison
        except (Exception, pytest.fail.Exception, pytest.skip.Exception):
            pass  # It failed in another way this time, which the note below says.
        if pair is not None and may_have_other_kernels(observer):
            restore_randomness()
            return self._explained(item, failure, DriverObserver())
        if pair is not None:
            if driver:
                driver.take_shapes([*pair, *(tensor for call in tape.calls for tensor in call.inputs)])
            explanation, note = _explain_pair(item.name, pair, observer, tape.calls)
        elif (pair := _compared_in(failure)) is not None:
            explanation, _ = _explain_pair(item.name, pair, LaunchObserver(None), [])
            note = "The test did not fail in the same way when it was run again, so no launch was seen."
        else:
            return None
        if explanation.verdict == "clean":
            note += " The two differ by no more than rounding does, so the test may ask for too much."
        explanation = explanation.with_remark(note.strip())
        explanation.save(path := self._capture_path(item))
        return f"{explanation}\n  capture     gpudbg tui {path}"

    def _capture_path(self, item: pytest.Item) -> Path:
        cache = getattr(self._config, "cache", None)
        folder = cache.mkdir("gpudbg") if cache else Path(tempfile.mkdtemp(prefix="gpudbg-"))
        name = re.sub(r"[^\w.-]+", "-", item.name, flags=re.ASCII)[:60].strip("-")
        return folder / f"{name}-{hashlib.sha256(item.nodeid.encode()).hexdigest()[:8]}.gpudbg"


def _explain_pair(title: str, pair: Compared, observer: LaunchObserver, calls: Any) -> tuple[Explanation, str]:
    """Takes the tensor that a kernel wrote for the actual one, whichever came first. Also says what was known."""
    from gpudbg.explaining.tape import TapedReference

    launches = list(observer.launches)
    actual, expected = sorted(pair, key=lambda tensor: find_writer(launches, tensor) is None)
    writer = find_writer(launches, actual)
    taped = TapedReference(calls, expected, writer[0]) if writer else None
    function: Callable[..., Any]
    if taped and taped.gives(expected):
        function, inputs = taped, taped.inputs
        note = "The reference was replayed from the test's own PyTorch calls."
    else:
        function, inputs = expected.detach, {}
        note = "Only the reference's result was known, not how it came about. gpudbg.explain can do better." * bool(
            writer
        )
    reference = ReferenceFunction(function, CallArguments(function, (), inputs), backward=False)
    call = ObservedCall(title, inputs, {RESULT: actual.detach()}, observer, calls)
    return CallInquiry(call, reference, Tolerance()).explain(DEFAULT_TIMEOUT), note


def _compared_in(failure: AssertionError) -> Compared | None:
    """Finds the first two tensors that differ among the arguments of the comparison that raised the error."""
    for frame, _ in traceback.walk_tb(failure.__traceback__):
        names = inspect.getargvalues(frame).args
        if _COMPARES.match(frame.f_code.co_name) and len(names) >= 2:
            one, other = (leaves(frame.f_locals.get(name), "") for name in names[:2])
            pairs = [
                (one[key], other[key]) for key in one if is_torch_tensor(one[key]) and is_torch_tensor(other.get(key))
            ]
            if differing := [(a, b) for a, b in pairs if a.shape == b.shape and not same_values(a, b)]:
                return max(differing, key=_relative_difference)
    return None


def _relative_difference(pair: Compared) -> float:
    one, other = (tensor.detach().cpu().double() for tensor in pair)
    return float(((one - other).norm() / other.norm()).nan_to_num(nan=sys.float_info.max))


def _may_compare_tensors(failure: AssertionError) -> bool:
    """Other failures are not worth running a test again for."""
    statement = pytest.ExceptionInfo.from_exception(failure).traceback[-1].statement
    return _compared_in(failure) is not None or re.search(r"\b(?:allclose|equal)\(", str(statement)) is not None


def _place(failure: AssertionError) -> tuple[object, int]:
    frame, line = list(traceback.walk_tb(failure.__traceback__))[-1]
    return frame.f_code, line


def _randomness() -> Callable[[], None]:
    """Returns a function that sets PyTorch's generators back to their present state."""
    import torch

    on_cpu, on_gpus = torch.get_rng_state(), torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []

    def restore() -> None:
        torch.set_rng_state(on_cpu)
        torch.cuda.set_rng_state_all(on_gpus)

    return restore
