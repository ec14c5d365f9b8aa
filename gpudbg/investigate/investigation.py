"""One check of a recipe: the search chooses each plan, and the executor runs it."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Collection
from dataclasses import replace
from functools import partial

from gpudbg.capture.model import Capture, Purpose, Run
from gpudbg.collect.plan import Plan, inputs_of
from gpudbg.collect.run import INTERRUPTED, LiveRun
from gpudbg.collect.whole_launch import launch_in, open_recording
from gpudbg.errors import GpudbgError, InputError, Mistakes
from gpudbg.geometry import Dim3
from gpudbg.instrument.base import Probes
from gpudbg.investigate.agent_runs import NoReplay, can_use_agent
from gpudbg.investigate.all_launches import LaunchSurvey
from gpudbg.investigate.executor import BuildError, Executor, Stopped
from gpudbg.investigate.options import Options
from gpudbg.investigate.search import StageSearch
from gpudbg.investigate.type_errors import note_type_errors
from gpudbg.judge import provenance
from gpudbg.judge.runs import preflight
from gpudbg.judge.unlisted import with_unlisted_tensors
from gpudbg.judge.verdicts.conclusion import conclude
from gpudbg.program.kernel_program import KernelProgram
from gpudbg.program.structs import with_struct_members
from gpudbg.progress import Progress
from gpudbg.recipe.schema import ALL_LAUNCHES, Recipe
from gpudbg.source.needs_gpu import cpu_limits
from gpudbg.source.python import python_kernel
from gpudbg.source.tree import SourceTree
from gpudbg.targets import registry
from gpudbg.targets.agent.recorded_backend import RecordedBackend
from gpudbg.targets.agent.target import NeedsDebugger
from gpudbg.targets.base import Backend
from gpudbg.targets.triton.backend import TritonBackend
from gpudbg.verdict import Verdict


def load_program(recipe: Recipe, options: Options, *, optimise: bool = True) -> KernelProgram:
    """Reads the recipe's sources for the chosen back end, and raises InputError for any mistake that they show."""
    recipe = options.applied_to(recipe)
    program = KernelProgram(recipe, backend_for(recipe, options), optimise=optimise)
    program.recipe = with_unlisted_tensors(program.recipe, program.pointer_names)
    written, mistakes = program.recipe, Mistakes()
    with mistakes.noting():
        program.recipe = with_struct_members(written, program.tree, program.anchors)
    note_type_errors(program, mistakes)
    preflight(written, program.argument_names, mistakes)
    return program


def backend_for(recipe: Recipe, options: Options) -> Backend:
    if recipe.program.recording is None:
        backend = registry.choose(options.backend, options.debugger)
        return TritonBackend(on_gpu=backend.on_gpu) if _is_for_triton(recipe, backend, options) else backend
    if options.backend not in ("auto", "cuda"):
        raise InputError(f"a recording cannot run on the {options.backend} back end", hint="Leave --backend out.")
    recorded = open_recording(recipe.program.recording)
    launch, after = launch_in(recorded)
    if isinstance(recipe.launch, int) and recipe.launch not in (0, launch.number):
        raise InputError(f"the recording is of launch {launch.number}, not {recipe.launch}", hint="Leave `launch` out.")
    reads_back = recipe.program.is_prebuilt and recipe.inputs is None
    return RecordedBackend(launch, after, recorded.sources, reads_back=reads_back, was_simulated=not recorded.on_gpu)


def _is_for_triton(recipe: Recipe, backend: Backend, options: Options) -> bool:
    """A GPU's agent or debugger serves a Triton kernel too, but sees no tiles, `constexpr`s or tuning trials."""
    program = recipe.program
    files = [file for file in program.sources if file.suffix == ".py"]
    kernel = python_kernel(SourceTree(files, (), program.cwd), recipe.kernel) if files and program.command else None
    if kernel is None or not kernel.is_triton or options.backend in ("cpu", "rocm") or backend.name == "rocm":
        return False
    names_a_constant = any(re.search(rf"\b{name}\b", recipe.text + str(recipe.launch)) for name in kernel.constants)
    return not backend.on_gpu or bool(recipe.stages) or names_a_constant or len(kernel.definition.decorator_list) > 1


def blank_capture(program: KernelProgram, options: Options) -> Capture:
    """Gives a capture with the program's places and sources, and no run."""
    recipe, backend = program.recipe, program.backend
    return Capture(
        recipe.kernel,
        backend.name,
        backend.on_gpu,
        backend_was_automatic=options.backend == "auto" and recipe.program.recording is None,
        recipe_name=str(recipe.path),
        recipe_text=recipe.text,
        params=dict(recipe.params),
        places=program.places(),
        sources=program.sources(),
        cpu_limits=cpu_limits(program.tree, recipe.kernel) if program.backend.name == "cpu" else [],
    )


class Investigation:
    """Searches a program for its first wrong stage. `skipped` names experiments to leave out.

    >>> Investigation(load_program(recipe, options), options, Progress()).run().first_bad.stage
    'tile'
    """

    def __init__(
        self, program: KernelProgram, options: Options, progress: Progress, skipped: Collection[Purpose] = ()
    ) -> None:
        self._options, self._progress, self._skipped = options, progress, skipped
        if program.recipe.program.recording and not registry.has_gpu(registry.load("cuda")):
            self._skipped = (*skipped, "poison", "index")
        self._uses_agent = can_use_agent(program, options)
        self.capture = blank_capture(program, options)
        self._take_up(program)

    def _take_up(self, program: KernelProgram) -> None:
        self._program, self.capture.backend = program, program.backend.name
        self._executor = Executor(program, self.capture, self._options, self._progress, use_agent=self._uses_agent)
        self._search = StageSearch(program, self.capture, self._options, self._progress, self._skipped)

    def run(self) -> Verdict:
        """Makes all the runs. However that ends, `capture` holds what was read until then, and a verdict on it."""
        self._program.require_tools()
        if self.capture.backend_was_automatic and not self.capture.on_gpu:
            where = "in the simulator" if self.capture.backend == "sim" else "on the CPU back end"
            self._progress.remark(f"No GPU was found, so this runs {where}.")
        try:
            return self._check_all_launches() if self._program.recipe.launch == ALL_LAUNCHES else self._check()
        except Stopped:
            self.capture.doubts.append(INTERRUPTED)
        except BaseException as error:
            self.capture.doubts.append(f"The check broke off: {error}" if isinstance(error, Exception) else INTERRUPTED)
            with contextlib.suppress(GpudbgError):
                self._conclude()
            raise
        return self._conclude()

    def interrupt(self) -> None:
        """Makes `run`, in another thread, return a verdict on what there is."""
        self._executor.interrupt()

    def open_live(self, block: Dim3, like: Run | None = None) -> LiveRun:
        """Gives a run by breakpoints that waits at the kernel's entry and is in `capture`. The caller closes it.

        With `like`, it has that run's inputs.
        """
        self._program.require_tools()
        recipe = self._program.recipe
        plan = Plan("stages", Probes("breakpoints", recipe.stages), (block,), inputs=recipe.inputs)
        return self._executor.open(replace(plan, overwrite=inputs_of(like)) if like else plan)

    def keep_source(self, file: str | None) -> None:
        """Adds a file's text to `capture`. A step or a fault can lie in a header that has no stage."""
        if file and (text := self._program.source_text(file)):
            self.capture.sources.setdefault(file, text)

    def _check(self) -> Verdict:
        try:
            self._execute_on_a_back_end_that_builds()
        except NoReplay as error:
            self.capture.doubts.append(f"{error.message} {error.hint}")
        except (InputError, BuildError) as error:
            # A kernel that faults leaves the bounds that its recipe was written for. The fault is the answer.
            if conclude(self.capture).fault is None:
                raise
            where = f"{error.place}: " if error.place else ""
            self.capture.doubts.append(f"The check ended early. {where}{error.message}. {error.hint or ''}".strip())
        self._executor.trace(self._conclude())
        self.capture.verdict = conclude(self.capture)
        return self.capture.verdict

    def _check_all_launches(self) -> Verdict:
        """Checks launches until one fails. `capture` is then that one's, or else the first with a doubt, if any."""
        first = self._check_launch(0)
        afterwards = first.runs[0].afterwards
        is_the_only_one = afterwards == "ended" and not self._executor.has_missed_launches
        if _has_failed(self._conclude()) or afterwards is None or is_the_only_one:
            return self._conclude()
        survey = self._survey(first)
        shown = first
        for number in filter(None, survey.to_check_whole()):
            verdict = self._check_launch(number).verdict
            assert verdict and shown.verdict
            if _has_failed(verdict):
                return verdict
            if (shown.verdict.verdict, verdict.verdict) == ("clean", "inconclusive"):
                shown = self.capture
        self.capture, shown.runs[0].afterwards = shown, None
        shown.doubts += survey.doubts()
        shown.remarks.append(survey.coverage())
        return self._conclude()

    def _survey(self, first: Capture) -> LaunchSurvey:
        blank, plan = replace(first, remarks=[], runs=[]), Plan("output", inputs=self._program.recipe.inputs)
        self._executor = Executor(self._program, blank, self._options, self._progress, use_agent=self._uses_agent)
        try:
            with contextlib.closing(self._executor.each_launch(plan)) as runs:
                return LaunchSurvey.of(runs)
        except NeedsDebugger:
            self._uses_agent = False
            return self._survey(first)

    def _check_launch(self, number: int) -> Capture:
        self.capture = blank_capture(self._program, self._options)
        self._take_up(self._program.at_launch(number))
        self._check()
        return self.capture

    def _execute_on_a_back_end_that_builds(self) -> None:
        """Makes the runs. With no GPU, `auto` turns to the simulator when g++ cannot build the program."""
        try:
            with contextlib.closing(self._executor):
                self._execute_plans()
        except NeedsDebugger as need:
            self._uses_agent, self.capture.trace = False, None
            self.capture.runs, self.capture.doubts, self.capture.remarks = [], [], list(need.args)
            self._take_up(self._program)
            self._execute_on_a_back_end_that_builds()
        except GpudbgError as error:
            may_change = self._options.backend == "auto" and self._options.method != "breakpoints"
            program = self._program.for_simulator(self._options.debugger) if may_change else None
            if program is None:
                raise
            self._progress.remark(f"This goes on in the simulator, because {error.message}.")
            self._take_up(program)
            with contextlib.closing(self._executor):
                self._execute_plans()

    def _execute_plans(self) -> None:
        plans = self._search.plans()
        plan: Plan | None = next(plans)
        while plan is not None:
            try:
                resume = partial(plans.send, self._executor.execute(plan, self._search.lookahead))
            except BuildError as error:
                resume = partial(plans.throw, error)
            plan = None
            with contextlib.suppress(StopIteration):
                plan = resume()

    def _conclude(self) -> Verdict:
        provenance.judge_copies(self._program.recipe, self.capture)
        self.capture.verdict = conclude(self.capture)
        return self.capture.verdict


def _has_failed(verdict: Verdict) -> bool:
    return verdict.verdict in ("corrupt", "fault")
