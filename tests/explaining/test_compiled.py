"""`torch.compile`. With no GPU, Inductor still writes and compiles Triton kernels, and the simulator runs them."""

import pytest

import gpudbg

torch = pytest.importorskip("torch")
pytest.importorskip("triton")

from gpudbg.explaining.triton_launches import inductor  # noqa: E402
from gpudbg.explaining.triton_launches.launch import is_generated  # noqa: E402
from gpudbg.explaining.triton_launches.simulated_gpu import compiling_for  # noqa: E402


@pytest.fixture(params=[pytest.param("cpu", marks=pytest.mark.slow), pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, monkeypatch, tmp_path_factory):
    # A shared cache would hold the places of another checkout.
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "torchinductor_tests"))
    torch._dynamo.reset()
    if request.param == "cuda":
        yield "cuda"
        return
    from torch._inductor import config, scheduler
    from torch._inductor.runtime import triton_helpers, triton_heuristics
    from triton.backends.compiler import GPUTarget
    from triton.compiler import CompiledKernel

    monkeypatch.setattr(triton_heuristics, "GPUTarget", lambda *_: GPUTarget("cuda", 90, 32))
    monkeypatch.setattr(triton_helpers, "set_driver_to_cpu", lambda: None)
    monkeypatch.setattr(triton_heuristics.CachingAutotuner, "bench", lambda *_, **__: 1.0)
    monkeypatch.setattr(CompiledKernel, "_init_handles", lambda _: None)
    monkeypatch.setattr(CompiledKernel, "run", lambda *_: None)
    monkeypatch.setattr(scheduler, "has_triton", lambda: True)
    with config.patch(cpu_backend="triton", compile_threads=1), compiling_for("sm_90"):
        yield "cpu"


def reference(x, w):
    return x * torch.rsqrt((x * x).mean(-1, keepdim=True) + 1e-6) * w


def norm(x, w):
    square = (x * x).sum(-1, keepdim=True)
    return x * torch.rsqrt(square / x.shape[0] + 1e-6) * w


def arguments(device):
    generator = torch.Generator().manual_seed(0)
    return tuple(torch.randn(shape, generator=generator).to(device) for shape in ((8, 200), (200,)))


@pytest.mark.parametrize("is_warm", [False, True])
def test_the_generated_line_comes_with_the_users(device, is_warm):
    function, args = torch.compile(norm), arguments(device)
    if is_warm:
        function(*args)
    verdict = gpudbg.explain(function, reference, args)
    assert verdict.verdict == "corrupt" and verdict.kernel.startswith("triton_"), verdict
    first = verdict.blame[0]
    assert is_generated(first.file), verdict
    assert (first.callers[-1].file, first.callers[-1].line) == (__file__, norm.__code__.co_firstlineno + 2), verdict


def test_with_no_place_from_inductor_the_users_line_is_the_call(device, monkeypatch):
    monkeypatch.setattr(inductor, "users_line", lambda: None)
    function = torch.compile(norm)
    verdict = gpudbg.explain(lambda x, w: function(x, w), reference, arguments(device))
    assert verdict.blame[0].callers[-1].file == __file__, verdict


def test_a_right_function_is_clean_and_traced_forward_and_backward(device):
    x, w = (each.requires_grad_() for each in arguments(device))
    verdict = gpudbg.explain(torch.compile(reference), reference, (x, w))
    assert verdict and verdict.trace.blocks and "not recorded" not in str(verdict), verdict


def test_a_tuning_trial_leaves_no_trace_in_a_kernel_that_works_in_place(device):
    x = torch.arange(4096.0, device=device)
    verdict = gpudbg.explain(torch.compile(lambda x: x.add_(1).sin()), lambda x: x.add_(1).sin(), (x,))
    assert verdict and verdict.trace.blocks, verdict


def test_the_line_is_found_behind_a_library_call_and_the_function_stays_compiled(device):
    function = torch.compile(lambda x, w: norm(x, w) @ x.T)
    for _ in range(2):
        verdict = gpudbg.explain(function, lambda x, w: reference(x, w) @ x.T, arguments(device))
        assert verdict.verdict == "corrupt" and verdict.trace.blocks, verdict
        assert verdict.blame[0].callers[-1].line == norm.__code__.co_firstlineno + 2, verdict


def test_a_kernel_that_serves_two_lines_is_named_with_that_of_the_mended_launch(device):
    def twice(x, w, square):
        first = (x @ square) * w + 3
        second = (first @ square) * w + 3
        return second @ square

    def meant(x, w, square):
        return ((x @ square * w + 2) @ square * w + 3) @ square

    x, w = arguments(device)
    verdict = gpudbg.explain(torch.compile(twice), meant, (x, w, torch.eye(200, device=device).flip(0)))
    assert verdict.blame[0].callers[-1].line == twice.__code__.co_firstlineno + 1, verdict


def test_a_compiled_reference_stays_compiled():
    graphs = []
    compiled = torch.compile(lambda x: 2 * x, backend=lambda graph, _: graphs.append(graph) or graph)
    assert gpudbg.explain(lambda x: x + x, compiled, (torch.ones(4),))
    before = len(graphs)
    compiled(torch.ones(2, 2, dtype=torch.int32))
    assert len(graphs) == before + 1


def test_a_place_from_inductors_cache_is_held_to_the_file():
    text, line = "square = (x * x).sum(-1, keepdim=True)", norm.__code__.co_firstlineno + 1
    assert inductor._as_it_is_now(__file__, "1", text).line == line
    assert inductor._as_it_is_now(__file__, str(line), "square = x * x") is None


@pytest.mark.gpu
def test_a_cuda_graph_is_left_alone_and_said_to_be():
    torch._dynamo.reset()
    verdict = gpudbg.explain(torch.compile(norm, mode="reduce-overhead"), reference, arguments("cuda"))
    assert verdict.verdict == "corrupt" and any("CUDA graph" in each for each in verdict.remarks), verdict
