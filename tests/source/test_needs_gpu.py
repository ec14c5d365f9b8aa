import pytest

from gpudbg.source.needs_gpu import cpu_limits
from gpudbg.source.tree import SourceTree

ARCH = "\n#if __CUDA_ARCH__ >= 800\n{}\n#endif\n"


@pytest.mark.parametrize(
    ("before", "body", "kinds"),
    [
        ("", ARCH.format("y[t] = 1;"), "device-code"),
        ("", ARCH.format("y[t] = 1;\n#else\n__trap();"), "device-code"),
        ("", "\n#if defined(__CUDACC__) || defined(__HIPCC__)  // GPU\ny[t] = 1;\n#endif\n", "device-code"),
        ("", "\n#ifndef __CUDA_ARCH__\nreturn;\n#endif\n", "device-code"),
        ("__device__ int f() {" + ARCH.format("return 1;") + "return 0; }", "y[t] = f();", "device-code"),
        (ARCH.format("#define STEP 2\n#else\n#define STEP 1"), "y[t] = STEP;", "device-code"),
        ("__device__ int unused() {" + ARCH.format("return 1;") + "return 0; }", "y[t] = 1;", ""),
        ("", "\n#ifdef GPUDBG_CPU\ny[t] = 1;\n#elif __CUDA_ARCH__ >= 800\ny[t] = 1;\n#endif\n", ""),
        ("", "\n#ifdef __HIPCC__\ny[t] = 64;\n#else\ny[t] = 32;\n#endif\n", ""),
        ("", ARCH.format("#pragma unroll") + "for (int i = 0; i < 4; i++) y[t] += i;", ""),
        ("", "\n#if !defined(__CUDA_ARCH__) || (__CUDA_ARCH__ >= 800)\ny[t] = 1;\n#endif\n", ""),
        ("", "volatile int* v = y; v[t] += v[t + 2]; v[t] += v[t + 1];", "lanes-in-step"),
        ("", "volatile int* v = y; for (int o = 16; o; o /= 2) v[t] += v[t + o];", "lanes-in-step"),
        ("", "((volatile int*)y)[t] = t; int next = ((volatile int*)y)[t + 1];", "lanes-in-step"),
        ("__device__ void f(volatile int* s, int t) { s[t] = 1; s[t] = s[t ^ 1]; }", "f(y, t);", "lanes-in-step"),
        ("extern __shared__ volatile int s[];", "s[t] = 1; y[t] = s[31 - t];", "lanes-in-step"),
        ("", "volatile int* v = y; for (int o = 16; o; o /= 2) { v[t] += v[t + o]; __syncwarp(); }", ""),
        ("", "y[t] += y[t + 2]; y[t] += y[t + 1];", ""),
        ("", "while (atomicAdd(y, 0) < gridDim.x) {}", "spin-wait"),
        ("", "volatile int* flag = y; int seen; do { seen = *flag; } while (!seen);", "spin-wait"),
        ("__device__ int f(int* p) { return *(volatile int*)p; }", "for (;;) if (f(y)) break;", "spin-wait"),
        ("", "for (int i = 0; i < t; i++) atomicAdd(y, 1); while (t) t--;", ""),
    ],
)
def test_what_the_kernel_counts_on(tmp_path, before, body, kinds):
    (tmp_path / "k.cu").write_text(f"{before}\n__global__ void k(int* y) {{ int t = threadIdx.x; {body} }}\n")
    tree = SourceTree([tmp_path / "k.cu"], [], tmp_path)
    assert {limit.kind for limit in cpu_limits(tree, "k")} == set(kinds.split())


def test_a_flag_makes_a_program_hip_as_a_suffix_does(tmp_path):
    (tmp_path / "k.cpp").write_text("__global__ void k(int* y) {\n#ifdef __HIPCC__\n*y = 64;\n#endif\n}\n")
    tree = SourceTree([tmp_path / "k.cpp"], ["--offload-arch=gfx942"], tmp_path)
    assert [limit.kind for limit in cpu_limits(tree, "k")] == ["device-code"]
