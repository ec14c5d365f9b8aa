"""The back end of a recipe whose program is a recording."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from gpudbg.geometry import Dim3
from gpudbg.targets import nvcc, registry
from gpudbg.targets.agent import images
from gpudbg.targets.agent.recorded_targets import RecordedTarget, ReplayTarget
from gpudbg.targets.agent.replayer import Replayer
from gpudbg.targets.base import (
    Build,
    Command,
    DeviceAllocation,
    DeviceCode,
    KernelLaunch,
    LaunchTarget,
    RaceFinder,
    Requirement,
    Settings,
)


class RecordedBackend:
    """With `reads_back`, the first run is the recorded one, which needs no GPU. Every other run is a replay.

    A launch that was simulated, and is only read back, has been on no GPU. The back end then goes by the name `sim`.
    """

    can_reverse = False
    has_breakpoints = False
    finds_shared_by_name = True
    find_races: RaceFinder | None = None

    def __init__(
        self,
        launch: KernelLaunch,
        after: Sequence[DeviceAllocation],
        sources: Mapping[str, str],
        *,
        reads_back: bool,
        was_simulated: bool,
    ) -> None:
        self.on_gpu = not (reads_back and was_simulated)
        self.name = "cuda" if self.on_gpu else "sim"
        self._launch, self._after, self.sources, self._reads_back = launch, after, sources, reads_back
        self._needs_gpu = not reads_back
        self._built: set[str] = set()

    def requirements(self) -> list[Requirement]:
        fix = "Without `sources`, `inputs` and --repeat, a recording is checked with no GPU."
        gpus = (need for need in registry.load("cuda").requirements() if need.name == registry.GPU)
        return [replace(need, fix=fix) for need in gpus] if self._needs_gpu else []

    def build(self, build: Build) -> Path:
        cubin = images.compile_cubin(build, images.architecture_of(self._launch.code or "", self._launch.binary))
        self._built.add(str(cubin))
        return cubin

    def ptx(self, program: Build | Command) -> DeviceCode:
        return nvcc.kept_ptx(self.build(program)) if isinstance(program, Build) else ()

    def start(self, command: Command, settings: Settings) -> LaunchTarget:
        reads_back, self._reads_back = self._reads_back, False
        if reads_back:
            return RecordedTarget(self._launch, self._after)
        code = images.images_in(Path(command.words[0])) if command.words[0] in self._built else [self._launch.binary]
        with contextlib.ExitStack() as on_failure:
            replayer = on_failure.enter_context(contextlib.closing(Replayer(self._launch, settings)))
            replayer.load(code)
            target = ReplayTarget(self._launch, replayer, replayer.close)
            on_failure.pop_all()
        return target

    def breakpoint_seconds(self, entry: KernelLaunch, blocks: Collection[Dim3], visits: int) -> float:
        return math.inf
