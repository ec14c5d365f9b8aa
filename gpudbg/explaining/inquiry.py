"""From one run of a function to its verdict: judges the outputs, and traces the launches that wrote them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from msgspec import structs

from gpudbg import diff
from gpudbg.arrayfiles.frameworks import to_numpy
from gpudbg.capture.model import Capture, Finding, Reading, Run
from gpudbg.dtypes import Array
from gpudbg.explaining import captures
from gpudbg.explaining.calls import gradient_of, is_unchanged
from gpudbg.explaining.earlier_launches import mend_earlier_launch
from gpudbg.explaining.explanation import Explanation
from gpudbg.explaining.observed_call import ObservedCall
from gpudbg.explaining.outputs import judge_output, with_precision_of
from gpudbg.explaining.references import OutputReference, ReferenceFunction
from gpudbg.explaining.roles import TensorRole, changed_cells, find_writer, roles_in, share_of_the_fault
from gpudbg.explaining.source_edits.api import Mended, mend_own_outputs
from gpudbg.explaining.source_edits.goals import WantedOutput
from gpudbg.explaining.strides import WrongStride, wrong_stride
from gpudbg.explaining.triton_launches.launch import TensorView, TritonLaunch, is_generated
from gpudbg.judge.blame.leads import first_lines
from gpudbg.judge.comparison.compare import compare
from gpudbg.judge.comparison.precision import narrowest, parse_precision, precision_of
from gpudbg.judge.comparison.tolerance import Tolerance
from gpudbg.judge.patterns import Evidence, diagnose
from gpudbg.judge.verdicts.conclusion import conclude
from gpudbg.judge.verdicts.inconclusive import of_hazards
from gpudbg.reference.protocol import ArrayReference, Reference
from gpudbg.verdict import Blame, Pattern, Verdict
from gpudbg.wording import listing, plural

MOST_KERNELS = 8
"""So many different kernels are traced for hazards, beside those that wrote an output."""


class CallInquiry:
    """Judges a call's outputs when it is made. `explain` then traces."""

    def __init__(self, call: ObservedCall, reference: ReferenceFunction, tolerance: Tolerance) -> None:
        self._call, self._reference, self._launches = call, reference, list(call.observer.launches)
        self._asked, self._tolerance = tolerance, with_precision_of(self._launches, tolerance)
        self._actual = {name: to_numpy(output) for name, output in call.outputs.items()}
        judged = {
            name: judge_output(name, self._actual[name], reference, tolerance, self._tolerance) for name in call.outputs
        }
        self._findings = {name: each.finding for name, each in judged.items()}
        self._limits = {name: each.limit for name, each in judged.items()}
        found = ((name, find_writer(self._launches, output)) for name, output in call.outputs.items())
        self._writers = {name: writer for name, writer in found if writer}
        self._strides: dict[TritonLaunch, WrongStride] = {}
        self._earlier: dict[TritonLaunch | None, TritonLaunch] = {}
        """For a launch that only passed a fault on, or None for PyTorch: the launch that can be mended."""
        self._parts: dict[str, Finding] = {}
        """Where launches write parts of a wrong output: the finding for the part of the one in `_writers`."""
        for name, (_, view) in self._writers.items():
            finding = self._findings[name]
            if finding.wrong is not None and (share := share_of_the_fault(self._launches, view, finding.wrong)):
                self._writers[name] = share[0], view
                self._parts[name] = replace(finding, judged=share[1], wrong=finding.wrong & share[1])

    def explain(self, seconds: float | None) -> Explanation:
        """Traces each launch for up to so many seconds, or with None traces nothing."""
        traced: dict[TritonLaunch, Capture] = {}
        for launch in self._worth_tracing() if seconds else ():
            traced[launch] = capture = self._traced(launch, seconds or 0)
            if capture.verdict and capture.verdict.verdict == "corrupt":
                return self._of_launch(launch, capture, capture.verdict, seconds or 0)
        return self._of_outputs(traced, seconds)

    def _suspects(self) -> set[TritonLaunch]:
        return {launch for name, (launch, _) in self._writers.items() if self._findings[name].status != "right"}

    def _worth_tracing(self) -> list[TritonLaunch]:
        """The writers of suspect outputs in launch order, the other writers, and each other kernel once."""
        suspects = self._suspects()
        writers = {launch for launch, _ in self._writers.values()}
        others = {launch.ptx: launch for launch in self._launches if all(launch.ptx != each.ptx for each in writers)}
        ordered = sorted((each for each in self._launches if each in writers), key=lambda each: each not in suspects)
        return [*ordered, *list(others.values())[-MOST_KERNELS:]]

    def _roles(self, launch: TritonLaunch) -> dict[str, TensorRole]:
        outputs = {name: view for name, (writer, view) in self._writers.items() if writer is launch}
        return roles_in(launch, self._call.given, self._reference.arrays, outputs)

    def _traced(self, launch: TritonLaunch, seconds: float) -> Capture:
        roles = self._roles(launch)
        outputs = {name: role.output for name, role in roles.items() if role.output}
        inputs = tuple(role.input for role in roles.values() if role.input)
        findings = self._findings | self._parts
        capture = captures.capture_of(launch, roles, {name: findings[each] for name, each in outputs.items()})
        seemed_right = all(findings[each].wrong is None for each in outputs.values())
        run, mended = capture.runs[0], self._mended(launch, roles, seconds)
        for name in outputs:
            self._diagnose(launch, roles, name, run, mended)

        def reference_of(name: str) -> Reference | None:
            if name not in outputs:
                return None
            expected = self._findings[outputs[name]].expected
            if expected is not None and (not inputs or expected is not self._reference.expected[outputs[name]]):
                return ArrayReference(expected)
            slack = findings[outputs[name]].bound if self._has_exact_inputs(launch, roles) else None
            return OutputReference(self._reference, outputs[name], inputs, slack)

        captures.trace(capture, reference_of, self._asked, seconds, mended)
        for name, output in outputs.items():
            if output not in self._parts:
                self._findings[output] = run.at_exit[name].finding or self._findings[output]
        if seemed_right and capture.trace and (blame := self._mended(launch, roles, seconds).blame):
            capture.trace.blame = list(blame)  # Only the rerun in float64 has shown that it is wrong.
            capture.verdict = conclude(capture)
        return capture

    def _mended(self, launch: TritonLaunch, roles: dict[str, TensorRole], seconds: float) -> Mended:
        """Tries edits of the launch's own source, and then of the launches that it reads from."""
        findings = self._findings | self._parts
        targets = [self._target(role.output, role.view, findings) for role in roles.values() if role.output]
        if launch.function is None or not any(each.wrong.any() for each in targets):
            return Mended()
        own = mend_own_outputs(launch, {name: role.view for name, role in roles.items()}, targets, seconds)
        if own.blame or not (earlier := mend_earlier_launch(self._call, self._whole_target, seconds, launch)):
            return own
        self._earlier[launch], mended = earlier
        return replace(mended, writers=own.writers)

    def _whole_target(self, name: str, view: TensorView) -> WantedOutput:
        return self._target(name, view, self._findings)

    def _target(self, name: str, view: TensorView, findings: dict[str, Finding]) -> WantedOutput:
        finding, actual = findings[name], self._actual[name].reshape(-1)
        expected = self._reference.expected[name] if finding.expected is None else finding.expected
        wrong = np.zeros(actual.size, bool) if finding.wrong is None else finding.wrong.reshape(-1)
        judged = None if finding.judged is None else finding.judged.reshape(-1)
        precision = precision_of(actual.dtype)
        if precision and self._tolerance.precision:
            precision = narrowest(precision, parse_precision(self._tolerance.precision))
        return WantedOutput(name, view, actual, expected.reshape(-1), wrong, judged, precision)

    def _has_exact_inputs(self, launch: TritonLaunch, roles: dict[str, TensorRole]) -> bool:
        """Says whether the launch and the reference begin from the very same numbers, with no rounding before."""
        reference = self._reference

        def is_exact(role: TensorRole) -> bool:
            if role.input:
                return bool(role.view.dtype == reference.arrays[role.input].dtype)
            is_scratch = changed_cells(launch, role.view) is not None and launch is self._launches[0]
            return bool(role.output) or is_scratch or not role.view.dtype.is_floating_point

        return reference.is_exact and not reference.why_not_float64 and all(map(is_exact, roles.values()))

    def _diagnose(
        self, launch: TritonLaunch, roles: dict[str, TensorRole], name: str, run: Run, mended: Mended
    ) -> None:
        output, reading = roles[name].output or "", run.at_exit[name]
        finding = reading.finding
        if finding is None or finding.wrong is None or finding.expected is None:
            return

        def matches(actual: Array, expected: Array) -> bool:
            return compare(actual, expected, self._tolerance).wrong is None

        others = {other: each.values for other, each in run.at_launch.items() if other != name}
        evidence = Evidence(reading.values, finding.expected, finding.wrong, self._limits[output], name, tensors=others)
        stride = None if mended.blame else wrong_stride(launch, roles, name, self._reference, matches)
        if mended.stride:
            finding.patterns = (Pattern("wrong-stride", mended.stride),)
        elif stride:
            finding.patterns = (Pattern("wrong-stride", stride.sentence),)
            self._strides.setdefault(launch, stride)
        else:
            evidence = replace(evidence, before=run.at_launch[name].values, judged=finding.judged)
            finding.patterns = tuple(diagnose(replace(evidence, may_read_before=lambda: captures.may_read(run, name))))

    def _of_launch(self, launch: TritonLaunch, capture: Capture, verdict: Verdict, seconds: float) -> Explanation:
        """The verdict when this launch left an output wrong."""
        remarks, hazards = [], list(verdict.hazards)
        if launch in self._strides and (first := self._strides[launch].blame(launch, capture)):
            verdict = structs.replace(verdict, blame=tuple(first_lines([first, *verdict.blame])), depends_on=())
        verdict = structs.replace(verdict, blame=_with_users_line(verdict.blame, self._earlier.get(launch, launch)))
        earlier = self._launches[: self._launches.index(launch)]
        roles, suspects = self._roles(launch), self._suspects()
        for name, role in roles.items():
            if role.output in self._parts:
                remarks.append(f"Several launches write parts of `{name}`, and only this one's cells are counted.")
                continue
            maker = next((each for each in reversed(earlier) if changed_cells(each, role.view) is not None), None)
            if maker is None or role.input or launch in self._earlier:
                continue
            if role.output:
                remarks.append(
                    f"`{maker.kernel}` wrote to `{name}` earlier, and the reference gives only the end result. "
                    "So either launch may be at fault, and no line is blamed."
                )
                verdict = structs.replace(verdict, blame=(), path=None, pipeline=())
            elif not any(view == role.view for _, view in self._writers.values()):
                remarks.append(
                    f"The kernel is also given `{name}`, which `{maker.kernel}` wrote and the reference does not "
                    "return, so the fault may lie in that kernel. To check it, have both functions return it."
                )
                # Its lines cannot be held to inputs that it lacks, or that come from a launch in doubt.
                has_no_inputs = not any(each.input for each in roles.values())
                if has_no_inputs or maker in suspects:
                    verdict = structs.replace(verdict, blame=(), path=None)
                if (made := self._traced(maker, seconds).verdict) is not None:
                    hazards += [hazard for hazard in made.hazards if hazard not in hazards]
        if mended := self._earlier.get(launch):
            remarks.append(f"The lines lie in `{mended.kernel}`, whose results this launch computes on from.")
        elsewhere = [
            f"`{name}`"
            for name, finding in self._findings.items()
            if finding.wrong is not None and self._writers.get(name, (None,))[0] is not launch
        ]
        remarks += [f"Also wrong, and not written by this launch: {listing(elsewhere)}."] if elsewhere else []
        remarks += self._on_the_run()
        remarks += [each.replace("Run it with --inputs random", "Use random ones") for each in verdict.remarks]
        return Explanation.of(structs.replace(verdict, hazards=tuple(hazards), remarks=tuple(remarks)), capture)

    def _of_outputs(self, traced: dict[TritonLaunch, Capture], seconds: float | None) -> Explanation:
        """The verdict when nothing is wrong, or no traced launch wrote what is."""
        for name, finding in self._findings.items():
            if finding.wrong is not None and finding.expected is not None and not finding.patterns:
                evidence = Evidence(self._actual[name], finding.expected, finding.wrong, self._limits[name], name)
                finding.patterns = tuple(diagnose(evidence))
        verdict = diff.conclude(self._call.title, self._actual, self._findings)
        is_wrong = verdict.verdict == "corrupt"
        if seconds and is_wrong and (earlier := mend_earlier_launch(self._call, self._whole_target, seconds, None)):
            self._earlier[None], mended = earlier
            verdict = structs.replace(verdict, blame=_with_users_line(mended.blame, self._earlier[None]))
        verdicts = [capture.verdict for capture in traced.values() if capture.verdict]
        hazards = tuple(dict.fromkeys(hazard for each in verdicts for hazard in each.hazards))
        remarks = (*self._on_unseen_outputs(), *self._on_the_run(), *verdict.remarks)
        verdict = structs.replace(verdict, hazards=hazards, remarks=remarks)
        if hazards and verdict.verdict != "corrupt":
            reasons = (reason.replace("--no-trace", "trace=False") for reason in of_hazards(hazards))
            verdict = structs.replace(verdict, verdict="inconclusive", reasons=(*reasons, *verdict.reasons))
        if self._launches:
            launch = self._launches[-1]
            verdict = structs.replace(verdict, backend="sim" if launch.is_simulated else "cuda", device=launch.device)
        if verdicts:
            # The trace that says least speaks for all.
            summary = min(
                (each.trace for each in verdicts), key=lambda each: (bool(each.blocks), each.status == "agrees")
            )
            verdict = structs.replace(verdict, trace=summary)
        readings = {
            name: Reading(values, "global", finding=self._findings[name]) for name, values in self._actual.items()
        }
        run = Run("output", "none", optimised=True, at_exit=readings)
        return Explanation.of(verdict, Capture(self._call.title, backend="", on_gpu=False, runs=[run]))

    def _on_unseen_outputs(self) -> Iterator[str]:
        unseen = [f"`{name}`" for name in self._actual if name not in self._writers]
        if unseen and not self._launches:
            yield (
                "gpudbg saw no launch that it can look inside, so it only compared the values. It follows Triton's "
                "kernels, and on an NVIDIA GPU those of extensions, CuPy and Numba."
            )
        elif mended := self._earlier.get(None):
            yield (
                f"PyTorch computes the wrong values from what `{mended.kernel}` wrote. The lines lie in that "
                "kernel, but a mistake in the PyTorch code after it could look the same."
            )
        elif unseen:
            yield (
                f"No recorded launch left {listing(unseen)} as the function returned it: other code computed it, "
                "which gpudbg cannot see inside, so no line can be blamed there. To check a kernel's own output, have "
                "both functions return that."
            )

    def _changed_and_not_judged(self) -> Iterator[str]:
        """Such an argument may be scratch memory. A backward pass often reuses the gradient that it is fed."""
        for name, array in self._call.given.items():
            is_judged = any(array is output for output in self._call.outputs.values())
            if not (is_judged or name.endswith(gradient_of("")) or is_unchanged(array, self._reference.arrays[name])):
                yield name

    def _on_the_run(self) -> Iterator[str]:
        observer = self._call.observer
        if len(observer.counts) > 1 or observer.counts.total() > 1:
            counts = listing([f"{count:,} of `{name}`" for name, count in observer.counts.items()])
            yield f"The function made {plural(observer.counts.total(), 'launch')}: {counts}."
        yield from (f"`{name}` ran with {chosen}." for name, chosen in observer.chosen.items())
        yield from (f"A launch was not recorded: {why}." for why in dict.fromkeys(observer.unrecorded))
        if names := [f"`{name}`" for name in self._changed_and_not_judged()]:
            yield f"The function also changes {listing(names)}, and the reference does not. That was not judged."
        if why := self._reference.why_not_float64:
            yield f"The reference ran in its own precision, since it fails in float64: {why.rstrip('.')}."


def _with_users_line(blame: Sequence[Blame], launch: TritonLaunch) -> tuple[Blame, ...]:
    """Adds the user's line to each that `torch.compile` wrote. It is the launch's, as one kernel may serve several."""
    caller = launch.caller
    return tuple(
        structs.replace(each, callers=(*each.callers, caller)) if caller and is_generated(each.file) else each
        for each in blame
    )
