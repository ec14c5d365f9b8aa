"""Watches a block with no GPU: Triton's kernels run in the simulator, and each of PyTorch's operators is tested."""

from __future__ import annotations

import contextlib
import importlib.util
import math
import sys
import traceback
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map

from gpudbg.capture.model import Capture, Place
from gpudbg.collect.whole_launch import capture_of
from gpudbg.explaining.calls import bits_of
from gpudbg.explaining.torch_modes import OperatorMode
from gpudbg.explaining.triton_launches.launch import TritonLaunch
from gpudbg.explaining.triton_launches.observer import LaunchObserver
from gpudbg.explaining.triton_launches.simulated_gpu import DEFAULT_ARCH
from gpudbg.investigate.options import DEFAULT_TIMEOUT
from gpudbg.investigate.recorded_trace import trace_recording
from gpudbg.scan.non_finite.patterns import Special
from gpudbg.scan.non_finite.report import FIX, FIX_AN_INPUT
from gpudbg.scan.non_finite.search import mark_wrong
from gpudbg.scan.report import ReportedFinding
from gpudbg.targets.agent.recorded_targets import HeldMemory
from gpudbg.targets.base import DeviceAllocation
from gpudbg.targets.python import is_library_file
from gpudbg.watching.error import error_for
from gpudbg.wording import plural, short_place

_OWN_FOLDER = str(Path(__file__).parents[1])
_C_TYPES = {
    torch.float16: "half",
    torch.bfloat16: "bfloat16",
    torch.float32: "float",
    torch.float64: "double",
    torch.float8_e4m3fn: "fp8_e4m3",
    torch.float8_e5m2: "fp8_e5m2",
    torch.bool: "bool",
    torch.int8: "char",
    torch.int16: "short",
    torch.int32: "int",
    torch.int64: "long",
    torch.uint8: "unsigned char",
    torch.uint16: "unsigned short",
    torch.uint32: "unsigned int",
    torch.uint64: "unsigned long",
}
_TESTED = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


@contextlib.contextmanager
def watching_on_cpu(save: Path | None) -> Iterator[None]:
    observer = LaunchObserver(DEFAULT_ARCH, DEFAULT_TIMEOUT)
    observer.on_launch = lambda launch: _test_launch(launch, save)
    with observer.active() if importlib.util.find_spec("triton") else contextlib.nullcontext(), _OperatorTest():
        yield


class _OperatorTest(OperatorMode):
    """An operator makes a value if its result has it and its operands do not. Minus infinity is taken for a mask."""

    def run_operator(self, operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        name = str(operator.overloadpacket)
        if operator.is_view or "empty" in name or name in ("aten.resize_", "aten.set_"):
            return operator(*args, **kwargs)
        given = _specials_in((args, {key: value for key, value in kwargs.items() if key != "out"}))
        is_masked = given == {"minus infinity"} and operator.namespace == "aten"
        unmasked = _unmasked((args, kwargs)) if is_masked and operator._schema.is_mutable else None
        result = operator(*args, **kwargs)
        outputs = _outputs(operator, args, result)
        written = _specials_in(outputs)
        overflows = "infinity" in written and not given
        if is_masked and "infinity" in written:
            overflows = _is_infinite_again(outputs, operator, *(unmasked or _unmasked((args, kwargs))))
        if ("NaN" in written and "NaN" not in given) or overflows:
            message = f"the operator `{name}` is the first to make {'NaN' if 'NaN' in written else 'infinity'}"
            held = "infinity, but no NaN" if "NaN" in written else "minus infinity, but it is made without that too"
            evidence = f"Its operands hold {held if given else 'only finite values'}."
            remark = "With no GPU, only a Triton kernel's launch is recorded."
            finding = ReportedFinding("non-finite", message, *_users_line(), None, evidence, FIX, False)
            raise error_for(finding, None, None, [remark])
        if "NaN" in written and not operator._schema.is_mutable:
            doubt = "It was passed in, or made on purpose or by code that is not seen, and may hide a new one."
            warnings.warn(f"gpudbg.watch: An operator was given NaN. {doubt}", RuntimeWarning, stacklevel=1)
        return result


def _outputs(operator: Any, args: Sequence[Any], result: Any) -> list[Any]:
    return list(tree_leaves(result if result is not None or not operator._schema.is_mutable else args[0]))


def _unmasked(operands: Any) -> Any:
    """Copies the operands, with -1 for each minus infinity."""

    def unmasked(value: Any) -> Any:
        if _is_tested(value):
            return value.detach().nan_to_num(math.nan, math.inf, -1.0)
        if isinstance(value, torch.Tensor | torch.Generator):
            return value.clone() if isinstance(value, torch.Tensor) else value.clone_state()
        return -1.0 if isinstance(value, float) and value == -math.inf else value

    return tree_map(unmasked, operands)


def _is_infinite_again(outputs: list[Any], operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Says whether a cell is infinity also from these unmasked operands. That of `-mask` is not, but an overflow is."""
    with torch.random.fork_rng(devices=[]), contextlib.suppress(RuntimeError):
        again = _outputs(operator, args, operator(*args, **kwargs))
        pairs = ((one, other) for one, other in zip(outputs, again, strict=True) if _is_tested(one))
        return any(one.shape == other.shape and (one.isposinf() & other.isposinf()).any() for one, other in pairs)
    return False


def _is_tested(value: Any) -> bool:
    is_dense = isinstance(value, torch.Tensor) and value.dtype in _TESTED and value.layout == torch.strided
    return bool(is_dense and not value.is_meta and not value.is_nested and value.numel())


def _specials_in(values: Any) -> set[Special]:
    found: set[Special] = set()
    for value in tree_leaves(values):
        if _is_tested(value):
            ends = [float(end) for end in torch.aminmax(value.detach())]
        else:
            ends = [value] if isinstance(value, float) else []
        for end in (end for end in ends if not math.isfinite(end)):
            found.add("NaN" if math.isnan(end) else "infinity" if end > 0 else "minus infinity")
    return found


def _test_launch(launch: TritonLaunch, save: Path | None) -> None:
    for view in (each for each in launch.pointers.values() if each.dtype in _TESTED):
        copy = launch.storages[view.storage]
        after = view.read(copy.after)
        written = after[bits_of(after) != bits_of(view.read(copy.before))] if copy.is_changed else None
        if not (specials := _specials_in(written) - {"minus infinity"}):
            continue
        special, (file, line) = min(specials), _users_line()
        recording = _recording_of(launch, Place(file, line) if file and line else None)
        name = mark_wrong(recording, launch.address_of(view), special)
        birth = trace_recording(recording, DEFAULT_TIMEOUT)
        if birth and birth.origin == "constant":
            if special == "NaN":
                message = f"`{launch.kernel}`, at {short_place(file, line)}, wrote NaN that its source spells."
                warnings.warn(f"gpudbg.watch: {message} That may hide a new one.", RuntimeWarning, stacklevel=1)
            continue
        assert written is not None and recording.trace
        count, is_made = int((~written.isfinite()).sum()), not birth or birth.origin == "computed"
        place = (birth.line.file, birth.line.line) if birth and birth.line else (None, None)
        finding = ReportedFinding(
            "non-finite",
            f"`{launch.kernel}` is the first to {'make' if is_made else 'write'} NaN or infinity, in `{name}`",
            file,
            line,
            None,
            f"It writes {plural(count, 'such value')}. {birth.why if birth else recording.trace.summary.reason}",
            FIX if is_made else FIX_AN_INPUT,
            not (birth and is_made),
            *place,
        )
        raise error_for(
            finding, recording, save, [f"There is no GPU, so it ran in the simulator, for {launch.device}."]
        )


def _recording_of(launch: TritonLaunch, caller: Place | None) -> Capture:
    def memory(when: str) -> list[DeviceAllocation]:
        held = ((copy.address, getattr(copy, when).numpy()) for copy in launch.storages.values())
        return [DeviceAllocation(address, octets.size, octets) for address, octets in held]

    def c_type(name: str | None, size: int) -> str:
        if name in launch.pointers and size == 8:
            return f"{_C_TYPES.get(launch.pointers[name].dtype, 'void')}*"
        kinds = {(int, 4): "int", (int, 8): "long", (float, 4): "float", (float, 8): "double"}
        return kinds.get((type(launch.scalars.get(name or "")), size), "bool" if size == 1 else "")

    sizes = map(len, launch.arguments[:-2])  # The last two are Triton's own.
    entry = launch.at_entry()
    entry = replace(
        entry,
        memory=(*memory("before"), *entry.memory),
        number=launch.number,
        binary=launch.ptx.encode(),
        parameters=tuple((name, c_type(name, size)) for name, size in zip(launch.parameters, sizes, strict=False)),
    )
    return replace(
        capture_of(entry, HeldMemory([*entry.memory, *memory("after")]), caller), backend="sim", on_gpu=False
    )


def _users_line() -> tuple[str | None, int | None]:
    places = ((frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(sys._getframe()))
    is_users = (each for each in places if not is_library_file(each[0]) and not each[0].startswith(_OWN_FOLDER + "/"))
    return next(is_users, (None, None))
