import importlib.util
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gpudbg

torch = pytest.importorskip("torch")
pytest.importorskip("triton")

from tests.explaining import kernels  # noqa: E402


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def random(request):
    generator = torch.Generator().manual_seed(0)
    return lambda *shape: torch.randn(shape, generator=generator).to(request.param)


def softmax(x):
    return torch.softmax(x, -1)


def with_zero_padding(x):
    return kernels.softmax(x, padding=0.0)


def test_a_right_kernel_is_clean(random):
    x = random(4, 100)
    verdict = gpudbg.explain(kernels.softmax, softmax, (x,))
    assert verdict, verdict
    assert (verdict.backend, verdict.trace.status) == (("cuda", "agrees") if x.is_cuda else ("sim", "unchecked"))


def test_a_wrong_kernel_gets_its_line_and_can_be_shown_and_saved(random, tmp_path):
    verdict = gpudbg.explain(with_zero_padding, softmax, (random(4, 100),), capture=tmp_path / "run.gpudbg")
    assert not verdict and (verdict.verdict, verdict.kernel) == ("corrupt", "softmax_kernel")
    assert any("other=PADDING" in each.text and each.file == kernels.__file__ for each in verdict.blame)
    assert "columns < width" in str(verdict) and "columns &lt; width" in verdict._repr_html_()
    assert json.loads(verdict.to_json())["first_bad"]["buffer"] == "result"
    assert gpudbg.check(tmp_path / "run.gpudbg").blame == verdict.blame
    assert gpudbg.open_capture(tmp_path / "run.gpudbg").array("launch", "x").shape == (4, 100)


def test_a_wrong_stride_is_told_in_the_users_terms(random):
    verdict = gpudbg.explain(lambda x: kernels.softmax(x, stride=100), softmax, (random(4, 116)[:, :100],))
    assert verdict.patterns[0].message.endswith("`x` with a stride of 100 along axis 0, but `x.stride(0)` is 116")
    assert "tl.load" in verdict.blame[0].text and "`x.stride(0)` is 116" in verdict.blame[0].why


def test_the_backward_pass_is_checked_when_an_argument_needs_a_gradient(random):
    x = random(100).requires_grad_()
    assert gpudbg.explain(kernels.Triple.apply, lambda x, _: 3 * x, (x, 3.0))
    verdict = gpudbg.explain(kernels.Triple.apply, lambda x, _: 3 * x, (x, 2.0))
    assert (verdict.first_bad.buffer, verdict.coverage.launch) == ("x.grad", 1)
    assert gpudbg.explain(kernels.Triple.apply, lambda x, _: 3 * x, (x, 2.0), backward=False)
    assert x.grad is None


def test_a_module_may_be_the_reference(random):
    x = random(4, 100)
    module = torch.nn.Linear(100, 100, bias=False).to(x.device)
    torch.nn.init.eye_(module.weight)
    verdict = gpudbg.explain(lambda x: kernels.scale(x, 1.0), module, (x,))
    assert verdict and not any("float64" in remark for remark in verdict.remarks), verdict


def test_every_configuration_is_tabulated(random):
    verdict = gpudbg.explain(kernels.double, lambda x: 2 * x, (random(256),), all_configs=True)
    rows = [(each.configuration.split()[0], each.verdict, each.wrong) for each in verdict.configurations]
    assert rows == [("BLOCK=32", "clean", 0), ("BLOCK=64", "corrupt", 128), ("BLOCK=16", "skipped", 0)]
    assert "tl.arange(0, 32)" in verdict.blame[0].text and "BLOCK=64" in str(verdict)
    assert len(kernels.double_kernel.configs) == 3


@pytest.mark.gpu
def test_only_the_launch_that_the_autotuner_chose_is_judged():
    kernels.double_kernel.cache.clear()
    x = torch.randn(256, device="cuda")
    assert gpudbg.explain(kernels.double, lambda x: 2 * x, (x,)).remarks[-1].startswith("`double_kernel` ran with")
    (key,) = kernels.double_kernel.cache
    kernels.double_kernel.cache[key] = kernels.double_kernel.configs[1]
    verdict = gpudbg.explain(kernels.double, lambda x: 2 * x, (x,))
    assert (verdict.verdict, verdict.coverage.launch) == ("corrupt", 0)


def test_results_in_place_and_in_an_argument(random):
    x = random(100)
    before = x.clone()
    assert gpudbg.explain(lambda x: kernels.scale(x, 2.0, out=x), lambda x: x.mul_(2), (x,))
    assert gpudbg.explain(lambda x: kernels.scale(x, 2.0, out=x), lambda x: x.mul_(3), (x,)).blame
    assert x.equal(before)

    def into(x, out):
        kernels.scale(x, 2.0, out)

    assert gpudbg.explain(into, lambda x, out: 2 * x, (x,), {"out": torch.zeros_like(x)})


def test_an_argument_that_only_the_function_changes_is_said_not_to_be_judged():
    def spoiling(x, flags):
        flags[0] = 1
        return 2 * x

    verdict = gpudbg.explain(spoiling, lambda x, flags: 2 * x, (torch.ones(4), torch.zeros(4)))
    assert verdict and any("also changes `flags`, and the reference" in each for each in verdict.remarks)
    assert "also changes" not in str(gpudbg.explain(lambda x: x.mul_(2), lambda x: 2 * x, (torch.ones(4),)))


@pytest.mark.parametrize("view", [np.transpose, np.flipud, lambda x: x[:, :3], lambda x: np.broadcast_to(x[0], (4, 6))])
def test_a_numpy_argument_keeps_its_strides(view):
    def ignoring_strides(x):
        return 2 * np.lib.stride_tricks.as_strided(x, strides=(x.shape[1] * x.itemsize, x.itemsize))

    x = view(np.arange(1, 25, dtype=np.float32).reshape(4, 6))
    assert gpudbg.explain(lambda x: 2 * x, lambda x: x + x, (x,))
    assert gpudbg.explain(ignoring_strides, lambda x: x + x, (x,)).verdict == "corrupt"


def test_the_writer_is_found_through_casts_and_transposes(random):
    def function(x):
        return {"right": kernels.scale(x, 2.0), "wrong": with_zero_padding(x).T.contiguous().double()}

    verdict = gpudbg.explain(function, lambda x: {"right": 2 * x, "wrong": softmax(x).T}, (random(4, 100),), atol=1e-5)
    assert (verdict.kernel, verdict.first_bad.buffer) == ("softmax_kernel", "result['wrong']")


def test_of_launches_that_write_parts_the_wrong_one_is_found(random):
    def by_rows(x):
        y = torch.empty_like(x)
        for row, factor in enumerate([2.0, -2.0, 2.0]):
            kernels.scale(x[row], factor, y[row])
        return y

    verdict = gpudbg.explain(by_rows, lambda x: 2 * x, (random(3, 64),))
    assert (verdict.coverage.launch, verdict.first_bad.wrong) == (1, 64) and "* factor" in verdict.blame[0].text


def test_a_launch_that_rewrites_an_earlier_ones_cells_is_not_blamed(random):
    def twice(x):
        y = kernels.scale(x, -2.0)
        return kernels.scale(y, 2.0, out=y)

    verdict = gpudbg.explain(twice, lambda x: 4 * x, (random(64),))
    assert not verdict.blame and "either launch may be at fault" in verdict.remarks[0]


def test_a_fault_in_an_earlier_launch_is_found_there(random):
    verdict = gpudbg.explain(
        lambda x: kernels.scale(with_zero_padding(x), 2.0), lambda x: 2 * softmax(x), (random(4, 100),)
    )
    assert "other=PADDING" in verdict.blame[0].text and "lie in `softmax_kernel`" in verdict.remarks[0]


def test_a_tape_has_only_the_functions_own_operators():
    from gpudbg.explaining.calls import poisoned_allocations
    from gpudbg.explaining.tape import OperatorTape

    with poisoned_allocations(), OperatorTape() as tape:
        made = torch.empty(4)
    assert made.isnan().all() and not any(call.operator._schema.is_mutable for call in tape.calls)


def test_a_fault_that_may_lie_in_an_earlier_launch_is_said_to(random):
    verdict = gpudbg.explain(lambda x: kernels.scale(kernels.scale(x, 2.0), 2.0), torch.cos, (random(64),))
    assert verdict.verdict == "corrupt" and not verdict.blame
    assert "which `scale_kernel` wrote" in verdict.remarks[0]


def test_what_other_code_computed_gets_its_pattern_and_no_line(random):
    verdict = gpudbg.explain(lambda x: kernels.scale(x, 2.0).roll(1), lambda x: 2 * x, (random(100),))
    assert (verdict.patterns[0].kind, verdict.blame) == ("shifted", ())
    assert "cannot see inside" in verdict.remarks[0]


def test_a_padded_output_is_no_hazard_and_a_lost_mask_is(random):
    def padded(x):
        return kernels.scale(torch.nn.functional.pad(x, (0, 28)), 2.0)[:100]

    assert gpudbg.explain(padded, lambda x: 2 * x, (random(100),))
    verdict = gpudbg.explain(lambda x: kernels.scale(x, 2.0, count=128), lambda x: 2 * x, (random(100),))
    assert verdict.verdict == "inconclusive" and {each.kind for each in verdict.hazards} == {"out-of-bounds"}


def test_tf32_in_the_kernels_code_is_no_fault_but_passes_only_if_it_is_meant(random):
    args = (random(32, 32), random(32, 32))
    verdict = gpudbg.explain(kernels.product, torch.matmul, args)
    assert verdict.verdict == "inconclusive" and 'set precision = "tf32"' in verdict.reasons[0], verdict
    assert gpudbg.explain(kernels.product, torch.matmul, args, precision="tf32")


def test_a_sum_in_half_precision_does_not_pass_as_float32_and_gets_its_line(random):
    x = (16 * random(2, 64)).half()
    verdict = gpudbg.explain(kernels.add_rows, lambda x: x.float().sum(0), (x,))
    assert verdict.verdict == "inconclusive" and "a sum is rounded to float16, at kernels.py" in verdict.reasons[0]
    assert gpudbg.explain(lambda x: kernels.add_rows(x).half(), lambda x: x.sum(0), (x,))


def test_small_cells_are_not_excused_by_large_ones():
    x = np.random.default_rng(0).random(64, np.float32) + 1
    x[:20] *= 1e8

    def suffix_sums(x):
        return np.cumsum(x[::-1])[::-1]

    assert gpudbg.explain(suffix_sums, suffix_sums, (x,))
    verdict = gpudbg.explain(lambda x: x.sum() - np.cumsum(x) + x, suffix_sums, (x,))
    assert verdict.verdict == "corrupt" and "elements 20-" in verdict.first_bad.where, verdict


def test_a_reference_that_rounds_on_purpose_is_believed(random):
    verdict = gpudbg.explain(
        lambda x: kernels.scale(x.bfloat16().float(), 2.0), lambda x: 2 * x.bfloat16().float(), (random(100),)
    )
    assert verdict, verdict


def test_a_small_mistake_is_told_from_rounding(random):
    verdict = gpudbg.explain(lambda x: kernels.softmax(x, padding=-1.5), softmax, (random(4, 127) * 2,))
    assert verdict.verdict == "corrupt" and any("PADDING" in each.text for each in verdict.blame), verdict
    assert torch.get_default_dtype() == torch.float32


def test_descriptors_made_in_the_kernel_and_tuples(random):
    assert gpudbg.explain(kernels.negate_by_descriptors, torch.neg, (random(40, 32),))


def test_a_numpy_reference(random):
    def in_numpy(x):
        powers = np.exp(x.astype(np.float64))
        return powers / powers.sum(-1, keepdims=True)

    assert gpudbg.explain(kernels.softmax, in_numpy, (random(4, 100),))
    assert gpudbg.explain(with_zero_padding, in_numpy, (random(4, 100),)).blame


def test_another_architecture():
    verdict = gpudbg.explain(
        kernels.product, torch.matmul, (torch.randn(32, 32), torch.randn(32, 32)), arch="sm_80", precision="tf32"
    )
    assert verdict and verdict.device == "sm_80"


def test_an_amd_architecture_gives_the_same_line():
    x = torch.randn(4, 100, generator=torch.Generator().manual_seed(0))
    assert gpudbg.explain(kernels.softmax, softmax, (x,), arch="gfx942").device == "gfx942"
    amd, nvidia = (gpudbg.explain(with_zero_padding, softmax, (x,), arch=arch) for arch in ("gfx942", "sm_90"))
    assert (amd.verdict, amd.blame[0].file, amd.blame[0].line) == (
        "corrupt",
        nvidia.blame[0].file,
        nvidia.blame[0].line,
    )


def test_what_the_simulator_cannot_run_is_inconclusive():
    verdict = gpudbg.explain(kernels.copy_through_a_table, torch.clone, (torch.randn(64),))
    assert verdict.verdict == "inconclusive" and "not one of its tensor arguments" in verdict.reasons[0]


def test_an_access_far_outside_is_a_fault_at_its_line():
    verdict = gpudbg.explain(lambda x: kernels.softmax(x, stride=1 << 24), softmax, (torch.randn(4, 100),))
    assert (verdict.verdict, verdict.fault.line) == ("fault", 11)


@pytest.mark.parametrize(
    ("reference", "keywords", "message"),
    [
        (lambda x: (x, x), {}, "the function gives `result`, and the reference `result.0.` and"),
        (lambda x: x[:2], {}, "has the shape"),
        (lambda x: None, {}, "returns no array"),
        (torch.neg, {"arch": "sm_9"}, "no architecture"),
        (torch.neg, {"backward": True}, "no backward pass"),
        (torch.neg, {"args": torch.ones(2)}, "`args` is a Tensor"),
        (torch.ones(2), {}, "must both be functions"),
    ],
)
def test_mistakes_in_the_call_are_refused(reference, keywords, message):
    with pytest.raises(gpudbg.InputError, match=message):
        gpudbg.explain(torch.neg, reference, **{"args": (torch.ones(4),), **keywords})


def test_nothing_stays_patched_after_an_error():
    from triton.runtime import JITFunction, driver

    before = (JITFunction.run, driver._active, torch.empty, torch.Tensor.new_empty)
    with pytest.raises(ZeroDivisionError):
        gpudbg.explain(lambda x: 1 / 0, torch.neg, (torch.ones(4),))
    assert before == (JITFunction.run, driver._active, torch.empty, torch.Tensor.new_empty)


def test_numpy_alone_needs_neither_pytorch_nor_triton():
    script = """
import sys, numpy, gpudbg
verdict = gpudbg.explain(numpy.transpose, numpy.copy, (numpy.random.rand(8, 8),))
print(verdict.patterns[0].kind, "saw no launch" in verdict.remarks[0], {"torch", "triton"} & sys.modules.keys())
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "transposed True set()\n"


def test_a_line_behind_pytorch_code_comes_with_a_warning_about_that_code(random):
    verdict = gpudbg.explain(lambda x: kernels.scale(x, 2.0) * 2, lambda x: 2 * x, (random(100),))
    assert verdict.patterns[0].kind == "scaled" and "factor" in verdict.blame[0].why
    assert "a mistake in the PyTorch code after it could look the same" in verdict.remarks[0]


def test_autograd_says_which_inputs_a_cell_depends_on():
    from gpudbg.explaining.calls import CallArguments
    from gpudbg.explaining.references import ReferenceFunction

    def function(x, rows):
        return x.mul_(2)[rows].cumsum(-1)

    arguments = CallArguments(function, (torch.ones(3, 3, requires_grad=False), torch.tensor([2, 0])), {})
    reference = ReferenceFunction(function, arguments, None)
    found = reference.gradients("result", reference.inputs, 1)
    assert list(found) == ["x"] and found["x"].tolist() == [[0, 0, 0], [0, 0, 0], [2, 2, 0]]


def test_a_generated_kernels_line_comes_with_the_users_own(tmp_path):
    (path := tmp_path / "torchinductor_me" / "generated.py").parent.mkdir()
    path.write_text(Path(kernels.__file__).read_text())
    spec = importlib.util.spec_from_file_location("generated", path)
    spec.loader.exec_module(generated := importlib.util.module_from_spec(spec))

    def model(x):
        return generated.softmax(x, padding=0.0)

    first = gpudbg.explain(model, softmax, (torch.randn(4, 100, generator=torch.Generator().manual_seed(0)),)).blame[0]
    assert (first.file, first.callers[-1].file) == (str(path), __file__)
    assert first.callers[-1].line == model.__code__.co_firstlineno + 1
