"""Runs inside a program that a recipe names, and lets `TritonTarget` stop it at each Triton launch."""

from __future__ import annotations

import contextlib
import json
import os
import traceback
from collections.abc import Callable, Iterator
from dataclasses import replace
from multiprocessing.connection import Client, Connection
from pathlib import Path
from typing import Any
from unittest import mock

from gpudbg import dtypes
from gpudbg.arrayfiles.frameworks import to_numpy
from gpudbg.dtypes import Array
from gpudbg.errors import GpudbgError, InputError
from gpudbg.explaining.triton_launches.launch import Descriptor, TensorView, TritonLaunch
from gpudbg.explaining.triton_launches.observer import LaunchObserver
from gpudbg.explaining.triton_launches.simulated_gpu import DEFAULT_ARCH, SimulationEnded
from gpudbg.instrument.triton import LOG, TAP
from gpudbg.targets.base import Argument
from gpudbg.targets.triton import messages, tile_log
from gpudbg.targets.triton.messages import AtEntry, AtExit, Fetch, Resume, TapRequest
from gpudbg.verdict import Fault

FIRST_WORDS, MOST_WORDS = 1 << 17, 1 << 26
"""Of the taps' log. A launch that needs more than the first is run again, with what it needs."""
_forever = contextlib.ExitStack()


def serve() -> None:
    """Is called as the program starts."""
    is_simulated, seconds, configurations = json.loads(os.environ[messages.SETTINGS])
    _forever.enter_context(_Server(DEFAULT_ARCH if is_simulated else None, seconds, configurations).active())


class _Server(LaunchObserver):
    def __init__(self, arch: str | None, seconds: float, configurations: dict[str, int]) -> None:
        super().__init__(arch, seconds, keeps=False)
        self._configurations = configurations
        self._link: Connection | None = None

    def _tune(self, run: Callable[..., Any], tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
        with mock.patch.object(self, "_choice", self._configurations.get(tuner.base_fn.__name__, self._choice)):
            return super()._tune(run, tuner, *args, **kwargs)

    def _execute(self, launch: TritonLaunch | None, start: Callable[..., None]) -> None:
        if launch is None or (link := self._connected()) is None:
            return super()._execute(launch, start)
        link.send(self._entry(launch))
        while isinstance(order := link.recv(), Fetch):
            link.send({each.address: to_numpy(each.before) for each in launch.storages.values()})
        if not isinstance(order, Resume):
            return super()._execute(launch, start)
        try:
            link.send(self._resumed(launch, order, start))
        except SimulationEnded as ended:
            link.send(_fault_or_error(ended))
        except GpudbgError as error:
            link.send((type(error).__name__, error.message, error.hint, error.detail))
        except Exception as error:
            said = str(error).partition("\n")[0].rstrip(".")
            if not self.arch and "CUDA" in said:
                link.send(Fault("exception", f"{said}. `--backend sim` gives its line."))
            else:
                link.send(
                    ("ToolError", f"`{launch.kernel}` could not be launched: {said}", None, traceback.format_exc())
                )
        link.recv()

    def _connected(self) -> Connection | None:
        """gpudbg takes one process, and any other runs on by itself."""
        if self._link is None:
            with contextlib.suppress(OSError):
                self._link = Client(os.environ[messages.SOCKET])
        return self._link

    def _entry(self, launch: TritonLaunch) -> AtEntry:
        values = dict(_flat(launch.values))
        device = f"simulated {launch.device}" if launch.is_simulated else launch.device
        entry = replace(launch.at_entry(), device=device, process=os.getpid())
        arguments = [found for name, value in values.items() if (found := _argument(launch, name, value))]
        strides = {name: value.strides for name, value in values.items() if isinstance(value, TensorView)}
        tuner = self._tuner
        chosen = self._candidates.index(tuner.best_config) if tuner and tuner.best_config in self._candidates else None
        return AtEntry(entry, arguments, strides, launch.definition.file, chosen)

    def _resumed(self, launch: TritonLaunch, order: Resume, start: Callable[..., None]) -> AtExit:
        import torch

        for copy in launch.storages.values():
            if copy.address in order.written:
                copy.live.copy_(copy.before.copy_(torch.from_numpy(order.written[copy.address])))
        log = self._tapped(launch, order.request, start) if order.request else super()._execute(launch, start)
        launch.note_changes()
        return AtExit({each.address: to_numpy(each.after) for each in launch.storages.values() if each.is_changed}, log)

    def _tapped(self, launch: TritonLaunch, request: TapRequest, start: Callable[..., None]) -> Array:
        import torch
        from triton.compiler.errors import CompilationError

        kernel, words = _tapped_copy(launch), FIRST_WORDS
        device = next((each.live.device for each in launch.storages.values()), "cpu" if self.arch else "cuda")
        while words <= MOST_WORDS:
            log = torch.from_numpy(tile_log.empty_log(request, launch.grid, words)).to(device)
            try:
                start(LaunchObserver(self.arch, self._seconds, keeps=False), kernel, **{LOG: log})
            except CompilationError as error:
                hint = "Each `read` and each of `vars` must be a tile or a number that exists at its stage."
                reason = str(error.error_message or error.__cause__).strip().splitlines()[-1]
                raise InputError(f"the kernel does not compile with its stages: {reason}", hint=hint) from None
            if (lacking := int(log[tile_log.CURSOR]) - len(log)) <= 0:
                return to_numpy(log[: int(log[tile_log.CURSOR])])
            words += lacking
            for copy in launch.storages.values():
                copy.live.copy_(copy.before)
        message = f"the stages' tiles take {words >> 17:,} MiB, and the taps' log has up to {MOST_WORDS >> 17}"
        raise InputError(message, hint="Watch one --block or one --iteration.")


def _tapped_copy(launch: TritonLaunch) -> Any:
    from gpudbg.explaining.triton_launches.tap import tap

    path, original = Path(os.environ[messages.TAPS]), launch.function.fn
    closed_over = zip(original.__code__.co_freevars, original.__closure__ or (), strict=True)
    scope = {**original.__globals__, **{name: cell.cell_contents for name, cell in closed_over}, TAP: tap}
    exec(compile(path.read_bytes(), path, "exec"), scope)
    return scope[launch.kernel]


def _flat(values: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """A recipe calls `strides[0]` `strides_0`, and a descriptor's first size `desc_shape_0`."""
    for name, value in values.items():
        if isinstance(value, Descriptor):
            yield from _flat({name: value.base, f"{name}_shape": value.shape, f"{name}_stride": value.strides})
        elif isinstance(value, tuple):
            yield from _flat({f"{name}_{number}": part for number, part in enumerate(value)})
        else:
            yield name, value


def _argument(launch: TritonLaunch, name: str, value: Any) -> Argument | None:
    if isinstance(value, TensorView) and value.storage:
        dtype = dtypes.parse(str(value.dtype))
        return Argument(name, f"{dtype.name} *", True, launch.address_of(value), dtype, value.shape)
    value = getattr(value, "value", value)  # Of a `tl.constexpr`.
    if isinstance(value, int | float):
        return Argument(name, type(value).__name__, False, value if isinstance(value, float) else int(value))
    return None


def _fault_or_error(ended: SimulationEnded) -> object:
    ending, file = ended.ending, ended.launch.definition.file
    line = next((each.line for each in (ending.line.chain() if ending.line else ()) if each.file == file), None)
    if ending.kind in ("fault", "deadlock"):
        is_placed = line is not None and file != os.environ.get(messages.TAPS)
        place = (file, line) if is_placed else (None, None)
        return Fault("exception" if ending.kind == "fault" else "hang", ending.message, *place)
    hint = "Use smaller sizes, or raise --timeout." if ending.kind == "limit" else "Run it on a GPU."
    return "ToolError", ended.message, hint, None
