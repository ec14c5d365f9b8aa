"""Each ability, tried on known.cu against the known answer. Starting a program is slow, so several share a run."""

from __future__ import annotations

import contextlib
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gpudbg.errors import InputError
from gpudbg.investigate.api import examine, verdict_of
from gpudbg.investigate.options import Options
from gpudbg.progress import Progress
from gpudbg.selftest.bench import (
    HANG_TIMEOUT,
    SOURCE,
    AbilityAbsent,
    Bench,
    SelfTestRow,
    WrongAnswer,
    line_of,
    require,
    require_kind,
    site,
)
from gpudbg.targets import registry
from gpudbg.targets.base import Arrival, Debugger, Ended, Exit, Interrupted, Missing, Position, Read, read_bytes
from gpudbg.verdict import Fault

_THREADS, _FACTOR, _BLOCK = 96, 2.5, (1, 0, 0)
_INPUT = np.arange(2 * _THREADS, dtype=np.float32).reshape(2, _THREADS)
_NAMES = ["in", "out", "n", "factor"]


def self_test(backend: str, debugger: Sequence[str] | None, transcript: Path, progress: Progress) -> list[SelfTestRow]:
    bench = Bench(registry.load(backend, debugger), transcript, progress)
    if not bench.attempt("build", bench.build):
        return bench.rows
    for scene in (_Launch, _Stops):
        with contextlib.ExitStack() as stack:
            bench.attempt_all(scene(bench, stack).trials)
    bench.attempt("step a line", partial(_step, bench))
    bench.attempt("device fault", partial(_fault, bench))
    bench.attempt("failed API call", partial(_failed_call, bench))
    bench.attempt("interrupt", partial(_interrupt, bench))
    options = Options(
        backend,
        "taps",
        timeout=HANG_TIMEOUT,
        debugger=tuple(debugger or ()) or None,
        transcript=transcript,
        trace=False,
    )
    bench.attempt("whole check by taps", partial(_check, options))
    return bench.rows


class _Launch:
    """One run of the optimised build, from the kernel's entry to its exit."""

    def __init__(self, bench: Bench, stack: contextlib.ExitStack) -> None:
        self._bench, self._stack = bench, stack
        self._input, self._bias = _INPUT.copy(), 0
        self.trials: dict[str, Callable[[], str]] = {
            "stop at a launch": self._enter,
            "arguments": self._arguments,
            "read global memory": self._read,
            "write global memory": self._write,
            "device variables": self._variable,
            "stop at the exit": self._exit,
        }

    def _enter(self) -> str:
        self._target, entry = self._stack.enter_context(self._bench.entered("known", debug=False))
        require((entry.grid, entry.block), ((2, 1, 1), (_THREADS, 1, 1)), "grid and block")
        return f"{entry.device}, waves of {entry.wave_size}"

    def _arguments(self) -> str:
        found = self._target.arguments(_NAMES)
        require([each.pointer or each.value for each in found], [True, True, _INPUT.size, _FACTOR], "arguments")
        return "of an optimised kernel"

    def _tensor(self, name: str) -> list[float]:
        raw = require_kind(read_bytes(self._target, self._target.address_of(name), _INPUT.nbytes), bytes)
        return list(np.frombuffer(raw, np.float32).tolist())

    def _read(self) -> str:
        require(self._tensor("in"), _INPUT.ravel().tolist(), "the input")
        require(self._tensor("out"), [0] * _INPUT.size, "the output before the kernel")
        return ""

    def _write(self) -> str:
        self._target.write_global(self._target.address_of("in"), (_INPUT + 2).tobytes())
        self._input += 2
        return ""

    def _variable(self) -> str:
        found = self._target.find_globals("bias")
        require(len(found), 1, "variables called `bias`")
        self._target.write_global(found[0], np.int32(1000).tobytes())
        self._bias = 1000
        return ""

    def _exit(self) -> str:
        address = self._target.address_of("out")
        require_kind(self._target.resume(), Exit)
        found = np.frombuffer(require_kind(read_bytes(self._target, address, _INPUT.nbytes), bytes), np.float32)
        wanted = self._input[:, ::-1] + _FACTOR * self._input + (np.arange(_THREADS) % 3 == 2) + self._bias
        require(found.tolist(), wanted.ravel().tolist(), "the output")
        return "the kernel saw what was written"


class _Stops:
    """One run of the debug build. Everything is read as the threads arrive, and compared afterwards."""

    _OWN = ("scaled", "pair", "tid + 1", "$v40")
    _SHARED = ("to_left", "to_right", "left", "right", "to_unwritten")

    def __init__(self, bench: Bench, stack: contextlib.ExitStack) -> None:
        self._bench, self._stack = bench, stack
        self._values: dict[str, dict[int, list[Any]]] = defaultdict(lambda: defaultdict(list))
        self._errors: dict[str, Exception] = {}
        self.trials: dict[str, Callable[[], str]] = {
            "stop at stages": self._run,
            "divergent lanes": self._loop,
            "thread variables": self._locals,
            "shared memory": partial(self._shared, "to_left", "to_right"),
            "shared memory by name": self._shared_by_name,
            "poison shared memory": self._poison,
        }
        if bench.backend.name == "rocm":
            self.trials["vector registers"] = self._register

    def _run(self) -> str:
        target = self._stack.enter_context(self._bench.stopped_in("known"))
        target.watch([site("full"), site("loop")], [_BLOCK], poison_shared=True)
        visitors: list[int] = []
        while isinstance(stop := target.resume(), list):
            for arrival in stop:
                require(arrival.block, _BLOCK, "the block that stopped")
                at_first = arrival.stage == "full"
                for expression in (*self._OWN, *self._SHARED * (not visitors)) if at_first else ("turn",):
                    self._note(target, arrival, expression)
                visitors += arrival.threads * at_first
        require_kind(stop, Exit)
        require(sorted(visitors), list(range(_THREADS)), "the threads that arrived")
        return "each thread once"

    def _note(self, target: Debugger, arrival: Arrival, expression: str) -> None:
        try:
            if expression not in self._errors:
                count = 8 if expression == "to_unwritten" else _THREADS if expression in self._SHARED else None
                for thread, values in _read(target, arrival, expression, count).items():
                    self._values[expression][thread] += values
        except Exception as error:  # It belongs to the row of this expression.
            self._errors[expression] = error

    def _require(self, expression: str, wanted: Sequence[list[Any]]) -> None:
        """Checks what was read against `wanted`, which has a list for each thread, or one for the block."""
        if expression in self._errors:
            raise self._errors[expression]
        require([self._values[expression][thread] for thread in range(len(wanted))], wanted, f"`{expression}`")

    def _loop(self) -> str:
        self._require("turn", [list(range(tid % 3)) for tid in range(_THREADS)])
        return "each visit once, in order"

    def _locals(self) -> str:
        self._require("scaled", (_FACTOR * _INPUT[1, :, None]).tolist())
        self._require("pair", [[tid, -tid] for tid in range(_THREADS)])
        self._require("tid + 1", [[tid + 1] for tid in range(_THREADS)])
        return "scalars, arrays and expressions"

    def _shared(self, left: str, right: str) -> str:
        self._require(left, [_INPUT[1].tolist()])
        self._require(right, [(_FACTOR * _INPUT[1]).tolist()])
        return "two arrays"

    def _shared_by_name(self) -> str:
        if not self._bench.backend.finds_shared_by_name and isinstance(self._errors.get("left"), InputError):
            raise AbilityAbsent(
                "this compiler does not say where each lies; it matters only in programs that you build"
            )
        return self._shared("left", "right")

    def _poison(self) -> str:
        self._require("to_unwritten", [[-1] * 8])
        return ""

    def _register(self) -> str:
        self._require("$v40", [[7 * tid] for tid in range(_THREADS)])
        return "$v40, in every lane"


def _read(target: Debugger, arrival: Arrival, expression: str, count: int | None = None) -> dict[int, list[Any]]:
    """Reads each thread's values, or with `count` so many shared ones, which are given as thread 0's."""
    variable = target.locate(arrival, expression)
    require(variable.space, "shared" if count else "thread", f"the space of `{expression}`")
    (data,) = target.read([Read(arrival, variable, 4 * count if count else variable.size, not count)])
    found = {}
    for thread, chunk in zip([0] if count else arrival.threads, data.chunks, strict=True):
        if isinstance(chunk, Missing):
            raise WrongAnswer(f"`{expression}` is missing: {chunk.reason}")
        found[thread] = np.frombuffer(chunk, variable.dtype).tolist()
    return found


def _step(bench: Bench) -> str:
    with bench.stopped_in("known") as target:
        target.watch([site("full")], [_BLOCK])
        stop = target.step(require_kind(target.resume(), list)[0])
        while isinstance(stop, list):  # Other waves came meanwhile.
            stop = target.step(stop[0])
        position = require_kind(stop, Position)
        require(position.line, line_of("next"), "the line")
        wanted = {tid: [_FACTOR * (_THREADS + tid)] for tid in position.arrival.threads}
        require(_read(target, position.arrival, "sum"), wanted, "`sum` after the step")
    return ""


def _fault(bench: Bench) -> str:
    with bench.entered("wild", debug=True) as (target, _):
        fault = require_kind(target.resume(), Fault)
    require((fault.kind, fault.block), ("exception", _BLOCK), "the fault and its block")
    return "at its line" if fault.line == line_of("wild") else f"at line {fault.line}, for line {line_of('wild')}"


def _failed_call(bench: Bench) -> str:
    with bench.started("bad-call", debug=False) as target:
        stop = target.run_to_launch("known")
    if isinstance(stop, Ended) and stop.has_succeeded:
        raise AbilityAbsent("the debugger does not stop there, so it shows only in what the program prints")
    fault = require_kind(stop, Fault)
    require(fault.kind, "api-error", "the fault")
    return ""


def _interrupt(bench: Bench) -> str:
    with bench.entered("spin", debug=False) as (target, _):
        threading.Timer(0.3, target.interrupt).start()
        require_kind(target.resume(), Interrupted)
    return "an endless kernel"


def _check(options: Options) -> str:
    verdict = verdict_of(examine(SOURCE.with_suffix(".toml"), options, {}, Progress()))
    statuses = [stage.status for stage in verdict.stages[1:]]
    require((verdict.verdict, statuses), ("clean", ["right", "right"]), "the verdict, the stage and the exit")
    return "clean"
