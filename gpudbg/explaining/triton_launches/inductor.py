"""What `torch.compile` knows of a launch. Its kernels have launchers of their own, and never reach `JITFunction.run`.

All of this is private to PyTorch, so a failure here costs only the record of the launch.
"""

from __future__ import annotations

import functools
import inspect
import linecache
import re
import sys
import traceback
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any
from unittest import mock

from gpudbg.explaining.triton_launches.launch import is_generated, octets_of
from gpudbg.verdict import CodeLine

_FRAME = re.compile(r'File "(.+)", line (\d+), in .+\n(.+)')


@dataclass(frozen=True)
class GeneratedLaunch:
    function: Any
    compiled: Any
    grid: Sequence[int]
    values: dict[str, Any]
    """For each parameter of the kernel."""


def is_in_use() -> bool:
    return "torch._dynamo" in sys.modules


def is_a_trial() -> bool:
    """Inductor times some kernels while it compiles."""
    from torch._guards import CompileContext

    return CompileContext.try_get() is not None


def finish_tuning(tuner: Any, start: Callable[[], None], arguments: Iterable[Any]) -> None:
    """A kernel's first run chooses its configuration. This makes that run, and takes back what it wrote."""
    if len(tuner.launchers) == 1 and not tuner.inductor_meta.get("coordinate_descent_tuning"):
        return
    tensors = (getattr(each, "base", each) for each in arguments)  # A descriptor has one.
    copies = [(live := octets_of(each), live.clone()) for each in tensors if hasattr(each, "untyped_storage")]
    start()
    for live, before in copies:
        live.copy_(before)


def generated_launch(tuner: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> GeneratedLaunch:
    """Describes what a `CachingAutotuner` that has made its choice will launch."""
    from torch._inductor.runtime.triton_heuristics import GridExpr

    (launcher,) = tuner.launchers
    result = _compiled(tuner, launcher)
    given = dict(inspect.signature(launcher).bind(*args, **kwargs).arguments)
    known = {**result.compile_meta["constants"], **given}
    grid = GridExpr.from_meta(tuner.inductor_meta, launcher.config).eval_slow(given)
    return GeneratedLaunch(tuner.fn, result.kernel, grid, {name: known[name] for name in tuner.fn.arg_names})


def is_in_cuda_graph() -> bool:
    """Even its first, plain run allocates from the graph's pool, and fails if a copy of memory stays there."""
    return any(frame.f_globals.get("__name__") == "torch._inductor.cudagraph_trees" for frame, _ in _stack())


def users_line() -> CodeLine | None:
    """Gives the line of the last operator that was fused into the kernel which is being launched."""
    from torch._inductor.codecache import PyCodeCache

    file, line = next(((f.f_code.co_filename, n) for f, n in _stack() if is_generated(f.f_code.co_filename)), ("", 0))
    starts, stacks = PyCodeCache.linemaps.get(file) or ((), ())
    stack = stacks[at - 1] if (at := bisect_right(starts, line)) else None
    home = sys.modules["torch"].__path__[0]
    frames = [each for each in _FRAME.findall(stack or "") if not each[0].startswith(f"{home}/")]
    return _as_it_is_now(*frames[-1]) if frames else None


def _as_it_is_now(file: str, line: str, text: str) -> CodeLine | None:
    """Inductor's cache ignores places, so they may be those of an older text, or of another program."""
    in_use = {frame.f_code.co_filename for frame, _ in _stack()}
    in_use |= {vars(each).get("__file__") for each in list(sys.modules.values()) if type(each) is ModuleType}
    same = [number for number, each in enumerate(linecache.getlines(file), 1) if each.strip() == text.strip()]
    found = [int(line)] if int(line) in same else same
    return CodeLine(file, found[0]) if file in in_use and len(found) == 1 else None


def allocators() -> list[tuple[ModuleType, str]]:
    """Gives the functions by which the code that is already generated gets its memory."""
    cache = getattr(sys.modules.get("torch._inductor.codecache"), "PyCodeCache", None)
    names = ("empty_strided_cuda", "empty_strided_cpu")
    return [(module, name) for module in getattr(cache, "modules", ()) for name in names if hasattr(module, name)]


@functools.lru_cache(maxsize=256)
def _compiled(tuner: Any, launcher: Any) -> Any:
    """A static launcher keeps only the binary. Triton's cache has the rest, or else it is compiled again."""
    from torch._inductor.runtime.triton_heuristics import StaticTritonCompileResult

    if tuner.fn.fn is None:  # It came from a worker process, or from the cache on disk.
        tuner.fn = tuner._reload_kernel().fn
    with mock.patch.object(StaticTritonCompileResult, "can_statically_launch", return_value=None):
        return tuner._precompile_config(launcher.config)


def _stack() -> Iterator[tuple[Any, int]]:
    return traceback.walk_stack(sys._getframe())
