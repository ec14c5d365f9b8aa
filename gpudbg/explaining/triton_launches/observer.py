"""Takes each launch from Triton itself, with no debugger, and tells the autotuner's trials from the real launch."""

from __future__ import annotations

import contextlib
import functools
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence, Sized
from typing import Any
from unittest import mock

from gpudbg.errors import GpudbgError, describe_failure
from gpudbg.explaining.triton_launches import inductor
from gpudbg.explaining.triton_launches.arguments import pack_arguments
from gpudbg.explaining.triton_launches.launch import TritonLaunch, launch_of
from gpudbg.explaining.triton_launches.simulated_gpu import compiling_for, run_in_simulator
from gpudbg.sim import front_ends
from gpudbg.wording import assignments

MOST_BYTES = 8 << 30
"""Of the copies of memory. Beyond it the earliest launches are dropped."""

_lowered = functools.lru_cache(maxsize=16)(front_ends.lower)
_active: list[LaunchObserver] = []


class LaunchObserver:
    """Records the Triton launches that are made while it is active.

    >>> with LaunchObserver(arch="sm_90").active() as observer:
    ...     softmax(torch.randn(4, 100))
    >>> [launch.kernel for launch in observer.launches]
    ['softmax_kernel']
    """

    def __init__(self, arch: str | None, seconds: float = 60.0, choice: int | None = None, keeps: bool = True) -> None:
        """With an `arch`, the simulator runs the kernels. With a `choice`, each autotuner takes that configuration."""
        self.arch, self._seconds, self._keeps = arch, seconds, keeps
        # Simulated times mean nothing, so there is no tuning.
        self._choice = 0 if arch and choice is None else choice
        self.launches: deque[TritonLaunch] = deque()
        self.counts = Counter[str]()
        self.unrecorded: list[str] = []
        """Why launches that ran on the GPU are not among `launches`."""
        self.most_configurations = 1
        self.chosen: dict[str, str] = {}
        """For each kernel with several configurations, the one that ran."""
        self.on_launch: Callable[[TritonLaunch], None] = self._keep
        """Is given each launch when it has run."""
        self.calls: Sized = ()
        """The operators on a tape that is active too."""
        self.sees_inductor: bool | None = None
        """Whether `torch.compile` was in use early enough to be observed. None until it is active."""
        self._is_trial = False
        self._tuner: Any = None
        self._candidates: list[Any] = []

    def another(self) -> LaunchObserver:
        """Gives one with the same settings, for a second run."""
        return LaunchObserver(self.arch, self._seconds, self._choice, self._keeps)

    @contextlib.contextmanager
    def active(self) -> Iterator[LaunchObserver]:
        from triton.compiler import CompiledKernel
        from triton.runtime.autotuner import Autotuner
        from triton.runtime.jit import JITFunction

        with (
            compiling_for(self.arch) if self.arch else contextlib.nullcontext(),
            _around(JITFunction, "run", self._launch),
            _around(CompiledKernel, "__getitem__", _runner),
            _around(Autotuner, "run", self._tune),
            _around(Autotuner, "_bench", self._try),
            self._around_inductor(),
        ):
            _active.append(self)
            try:
                yield self
            finally:
                _active.remove(self)

    def _around_inductor(self) -> contextlib.AbstractContextManager[Any]:
        # The import takes seconds in a program that does not compile.
        self.sees_inductor = self._keeps and inductor.is_in_use()
        if self.sees_inductor:
            with contextlib.suppress(ImportError):
                from torch._inductor.runtime.triton_heuristics import CachingAutotuner

                return _around(CachingAutotuner, "run", self._launch_generated)
        return contextlib.nullcontext()

    def _launch_generated(self, run: Callable[..., Any], tuner: Any, /, *args: Any, **kwargs: Any) -> None:
        import torch
        from torch.utils._python_dispatch import _disable_current_modes

        start = functools.partial(run, tuner, *args, **kwargs)
        if inductor.is_a_trial() or (not self.arch and torch.cuda.is_current_stream_capturing()):
            start()
            return
        with _disable_current_modes():
            launch = self._begin_generated(start, tuner, args, kwargs)
            self._finish(launch, start)
            if not launch and self.arch:
                start()

    def _begin_generated(
        self, start: Callable[[], None], tuner: Any, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> TritonLaunch | None:
        why = "`torch.compile` runs it in a CUDA graph. Compile with the default `mode`"
        if not inductor.is_in_cuda_graph():
            inductor.finish_tuning(tuner, start, (*args, *kwargs.values()))
            try:
                found = inductor.generated_launch(tuner, args, kwargs)
                launch = (
                    self._begin(found.function, found.compiled, found.grid, found.values) if all(found.grid) else None
                )
                if launch:
                    launch.caller = inductor.users_line() or launch.caller
                return launch
            except Exception as error:
                why = describe_failure(error).rstrip(".")
        self.counts[tuner.fn.__name__] += 1
        self.unrecorded.append(f"gpudbg cannot see inside `{tuner.fn.__name__}`: {why}")
        return None

    def _tune(self, run: Callable[..., Any], tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
        if len(tuner.configs) < 2:
            return run(tuner, *args, **kwargs)
        tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
        self._candidates = candidates = list(tuner.prune_configs(kwargs))
        self.most_configurations = max(self.most_configurations, len(candidates))
        offered = tuner.configs if self._choice is None else [candidates[min(self._choice, len(candidates) - 1)]]
        # An autotuner with one configuration neither times it nor remembers it.
        with mock.patch.object(tuner, "configs", offered), mock.patch.object(self, "_tuner", tuner):
            return run(tuner, *args, **kwargs)

    def _try(self, bench: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        with mock.patch.object(self, "_is_trial", True):
            return bench(*args, **kwargs)

    def _launch(
        self, run: Callable[..., Any], function: Any, /, *args: Any, grid: Any, warmup: bool, **kwargs: Any
    ) -> Any:
        from torch.utils._python_dispatch import _disable_current_modes

        if warmup or self._passes_over():
            return run(function, *args, grid=grid, warmup=warmup, **kwargs)
        # The hooks, which may zero an output, must run once and before the memory is copied.
        for hook in function.pre_run_hooks:
            hook(*args, **kwargs)
        with mock.patch.object(function, "pre_run_hooks", []), _disable_current_modes():
            if self._tuner:
                self.chosen[function.__name__] = _described(self._tuner.best_config)
            compiled = run(function, *args, grid=grid, warmup=True, **kwargs)
            bound = function.signature.bind(*args, **{k: v for k, v in kwargs.items() if k in function.arg_names})
            bound.apply_defaults()
            sizes = grid(dict(bound.arguments)) if callable(grid) else grid
            launch = self._begin(function, compiled, sizes, bound.arguments) if all(sizes) else None

            def start(observer: LaunchObserver | None = None, other: Any = None, **more: Any) -> None:
                """Launches on the GPU, or has an observer launch another kernel with these arguments and more."""
                launching = (
                    functools.partial(observer._launch, run, other) if observer else functools.partial(run, function)
                )
                launching(*args, grid=sizes, warmup=False, **kwargs, **more)

            self._finish(launch, start)
        return compiled

    def _launch_compiled(self, compiled: Any, grid: Any, args: Sequence[Any], run: Callable[[], None]) -> None:
        """For `kernel.warmup(...)[grid](*args)`, which goes past the `JITFunction`."""
        from torch.utils._python_dispatch import _disable_current_modes

        function = compiled.src.fn

        def start(observer: LaunchObserver | None = None, other: Any = None, **more: Any) -> None:
            if observer is None:
                return run()
            names = {"num_warps", "num_ctas", "num_stages"} - {*function.arg_names}
            options = {name: getattr(compiled.metadata, name) for name in names}
            observer._launch(type(other).run.unobserved, other, *args, grid=grid, warmup=False, **options, **more)

        with _disable_current_modes():
            values = dict(zip(function.arg_names, args, strict=True))
            self._finish(self._begin(function, compiled, grid, values) if all(grid) else None, start)

    def _passes_over(self) -> bool:
        import torch

        return self._is_trial or (not self.arch and torch.cuda.is_current_stream_capturing())

    def _finish(self, launch: TritonLaunch | None, start: Callable[..., None]) -> None:
        self._execute(launch, start)
        if launch and self._keeps:
            launch.note_changes()
            self.on_launch(launch)

    def _execute(self, launch: TritonLaunch | None, start: Callable[..., None]) -> None:
        if not self.arch:
            start()
        elif launch:
            run_in_simulator(launch, _lowered(launch.ptx, launch.kernel), self._seconds)

    def _begin(self, function: Any, compiled: Any, grid: Any, values: dict[str, Any]) -> TritonLaunch | None:
        import torch

        name = compiled.metadata.name
        self.counts[name] += 1
        if "ptx" not in compiled.asm and not self.arch:
            self.unrecorded.append(f"`{name}` was not compiled to PTX")
            return None
        device = self.arch or torch.cuda.get_device_name()
        launch = launch_of(function, compiled, grid, device, is_simulated=bool(self.arch))
        launch.number, launch.calls_before = self.counts[name] - 1, len(self.calls)
        try:
            pack_arguments(launch, compiled, _lowered(launch.ptx, name), values)
        except GpudbgError as error:
            if self.arch:
                raise
            self.unrecorded.append(error.message)
            return None
        return launch

    def _keep(self, launch: TritonLaunch) -> None:
        self.launches.append(launch)
        while len(self.launches) > 1 and sum(each.size for each in self.launches) > MOST_BYTES:
            self.unrecorded.append(f"`{self.launches.popleft().kernel}` ran before the last {MOST_BYTES >> 30} GiB")


def _runner(runner_for: Callable[..., Any], compiled: Any, grid: Any) -> Callable[..., None]:
    """A program may keep what `compiled[grid]` gives, so that looks for its observer at each call."""

    def runner(*args: Any, stream: int | None = None) -> None:
        import torch

        names = getattr(getattr(compiled.src, "fn", None), "arg_names", None)  # One from IR has no function.
        if not _active or names is None or len(names) != len(args) or _active[-1]._passes_over():
            return runner_for(compiled, grid)(*args, stream=stream)  # type: ignore[no-any-return]

        def run() -> None:
            # The memory is copied on PyTorch's stream, which another does not wait for.
            wait = (lambda: None) if stream is None else torch.cuda.synchronize
            wait()
            runner_for(compiled, grid)(*args, stream=stream)
            wait()

        _active[-1]._launch_compiled(compiled, tuple(grid[:3]), args, run)

    compiled._init_handles()
    return runner


def _described(config: Any) -> str:
    return assignments({**config.kwargs, "num_warps": config.num_warps, "num_stages": config.num_stages})


def _around(owner: type, name: str, hook: Callable[..., Any]) -> contextlib.AbstractContextManager[Any]:
    """Has `hook` called in place of a method, with Triton's own method first, even inside another observer."""
    method = getattr(owner, name)
    method = getattr(method, "unobserved", method)

    def observed(*args: Any, **kwargs: Any) -> Any:
        return hook(method, *args, **kwargs)

    vars(observed)["unobserved"] = method
    return mock.patch.object(owner, name, observed)
