"""Ways in which public kernels are written and launched, each of which once misled the explanation."""

import pytest

import gpudbg

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")

import triton.language as tl  # noqa: E402
from triton.tools.tensor_descriptor import TensorDescriptor  # noqa: E402

from gpudbg.explaining import inquiry  # noqa: E402
from gpudbg.explaining.source_edits import api  # noqa: E402
from gpudbg.explaining.triton_launches.observer import LaunchObserver  # noqa: E402
from gpudbg.judge.blame import dependence, mending  # noqa: E402
from tests.explaining import kernels  # noqa: E402


def randn(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


@triton.jit
def shift_both_kernel(a_ptr, b_ptr, shift_ptr):
    cells = tl.program_id(0) * 32 + tl.arange(0, 32)
    a_ptr = a_ptr + cells
    b_ptr = b_ptr + cells
    a, b, shift = tl.load(a_ptr), tl.load(b_ptr), tl.load(shift_ptr + cells)
    tl.store(a_ptr, a - shift)
    tl.store(b_ptr, b + shift)


def test_an_edit_that_stores_over_the_wrong_values_is_no_mend():
    def first_of_both(a, shift):
        shift_both_kernel[(4,)](a, randn(128, seed=2), shift)
        return a

    blame = gpudbg.explain(first_of_both, lambda a, shift: a.add_(shift), (randn(128), randn(128, seed=1))).blame
    assert "`a + shift` for `a - shift`" in blame[0].why and "all 128 wrong" in blame[0].why, blame
    assert not any("`a_ptr` for" in each.why for each in blame), blame


def test_a_kernel_that_is_launched_after_its_warmup_is_seen():
    def softmax(x):
        y = torch.empty_like(x)
        compiled = kernels.softmax_kernel.warmup(x, y, 100, 100, 0.0, grid=(1,))
        compiled._init_handles()
        assert compiled.n_regs
        compiled[(len(x), 1, 1)](x, y, 100, 100, 0.0)
        return y

    first = gpudbg.explain(softmax, lambda x: torch.softmax(x, axis=1), (randn(4, 100),)).blame[0]
    assert "`other=float('-inf')`" in first.why, first


def test_a_kept_launcher_serves_the_observer_of_the_moment():
    x, y = randn(64), torch.empty(64)
    with LaunchObserver("sm_90").active() as outer:
        launcher = kernels.scale_kernel.warmup(x, y, 64, 2.0, grid=(1,))[(1, 1, 1)]
        with LaunchObserver("sm_90").active() as inner:
            launcher(x, y, 64, 2.0)
    assert (len(outer.launches), len(inner.launches)) == (0, 1) and y.equal(2 * x)


@triton.jit
def as_descriptor(given):
    if isinstance(given, tl.tensor_descriptor):
        return given
    else:
        return tl.make_tensor_descriptor(given, [64, 16], [16, 1], [16, 16])


@triton.jit
def causal_kernel(q_tiles, k_tiles, v_tiles, out_ptr):
    first, steps = tl.program_id(0) * 16, tl.arange(0, 16)
    q = as_descriptor(q_tiles).load([first, 0])
    top, total = tl.full([16], float("-inf"), tl.float32), tl.full([16], 1.0, tl.float32)
    acc = tl.zeros([16, 16], tl.float32)
    for start in range(0, first + 16, 16):
        scores = tl.dot(q, k_tiles.load([start, 0]).T)
        scores += tl.where(first + steps[:, None] >= start + steps[None, :], 0, -1e6)
        new_top = tl.maximum(top, tl.max(scores, 1))
        weights = (scores - new_top[:, None]).exp()
        decay = tl.exp(top - new_top)
        acc = tl.dot(weights.to(tl.float16), v_tiles.load([start, 0]), acc * decay[:, None])
        total = total + tl.sum(weights, 1)
        top = new_top
    tl.store(out_ptr + (first + steps[:, None]) * 16 + steps[None, :], acc / total[:, None])


def test_scaled_rows_have_their_sums_tried_before_the_work_runs_out(monkeypatch):
    def function(*tensors):
        out = torch.empty_like(tensors[0])
        causal_kernel[(4,)](*(TensorDescriptor.from_tensor(each, [16, 16]) for each in tensors), out)
        return out

    def reference(q, k, v):
        return (q @ k.T).masked_fill(torch.ones(64, 64).triu(1) > 0, float("-inf")).softmax(-1) @ v

    arguments = tuple(randn(64, 16, seed=seed).half() / 2 for seed in range(3))
    monkeypatch.setattr(api, "WORK", api.WORK // 30)
    first = gpudbg.explain(lambda q, k, v: function(q, k, v), reference, arguments).blame[0]
    assert "`total * decay` for `total`" in first.why, first


@triton.jit
def lower_softmax_kernel(x_ptr, y_ptr):
    row, columns = tl.program_id(0), tl.arange(0, 32)
    x = tl.load(x_ptr + row * 32 + columns, mask=columns <= row, other=float("-inf"))
    powers = tl.exp(x * 0.3 - tl.max(x, 0) * 0.3)
    tl.store(y_ptr + row * 32 + columns, powers / (tl.sum(powers, 0) + 1))


def test_an_input_that_cancels_out_in_the_model_too_is_no_evidence(monkeypatch):
    def function(x):
        lower_softmax_kernel[(4,)](x, y := torch.empty_like(x))
        return y

    monkeypatch.setattr(inquiry, "mend_own_outputs", lambda *_: api.Mended())
    monkeypatch.setattr(dependence, "MOST_STEPS_TO_REPEAT", 0)
    monkeypatch.setattr(mending, "leads", lambda *_: [])
    above = torch.full((4, 32), float("-inf")).triu(1)
    verdict = gpudbg.explain(function, lambda x: (0.3 * x + above).softmax(-1), (randn(4, 32),))
    assert verdict.blame and not any("does not use" in each.why for each in verdict.blame), verdict


@triton.jit
def column_sums_kernel(x_ptr, y_ptr, stride_xr, stride_xc, stride_yb):
    pointers = x_ptr + tl.arange(0, 32) * stride_xc + tl.program_id(0) * 4 * stride_xr
    total = tl.zeros([32], tl.float32)
    for _ in range(4):
        total += tl.load(pointers)
        pointers += stride_xc
    tl.store(y_ptr + tl.program_id(0) * stride_yb + tl.arange(0, 32), total)


def test_of_equal_strides_the_one_of_the_same_tensor_is_named():
    def sums(x):
        column_sums_kernel[(2,)](x, y := torch.empty(2, 32), 32, 1, 32)
        return y

    first = gpudbg.explain(sums, lambda x: x.view(2, 4, 32).sum(1), (randn(8, 32),)).blame[0]
    assert "`stride_xr` for `stride_xc`" in first.why, first


@triton.jit
def put_kernel(x_ptr, y_ptr, HOW: tl.constexpr):
    cells = tl.arange(0, 64)
    x = tl.load(x_ptr + cells)
    if HOW == "atomic":
        tl.atomic_add(y_ptr + cells, x)
    else:
        tl.store(y_ptr + cells, x + (tl.load(y_ptr + cells) if HOW == "load" else x * x))


@pytest.mark.parametrize("how", ["atomic", "load", "never"])
def test_old_values_explain_the_error_only_if_the_kernel_reads_them(how):
    def put(x):
        put_kernel[(1,)](x, y := x * x, how)
        return y

    verdict = gpudbg.explain(put, torch.clone, (randn(64),))
    assert (verdict.patterns[0].kind == "added-to-old") == (how != "never"), verdict
