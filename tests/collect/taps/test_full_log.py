"""A whole check whose loop takes several logs."""

import pytest

import gpudbg

SOURCE = """
#include <cuda_runtime.h>
__global__ void steps(float* out) {
  __shared__ float chunk[10000];
  for (int step = 0; step < 60; step++) {
    for (int i = 0; i < 10000; i++) chunk[i] = step + i;
    *out = chunk[1];
  }
}
int main() {
  float* out;
  cudaMalloc(&out, sizeof(float));
  steps<<<1, 1>>>(out);
  return cudaDeviceSynchronize();
}
"""
RECIPE = """
kernel = "steps"
program = { sources = ["steps.cu"], flags = ["-DGPUDBG_TAP_LOG_MIB=1"] }
params = { STEPS = 60 }
tensors.out = { shape = "1", expect = "60" }

[[stage]]
name = "step"
before = "*out ="
visits = "STEPS"
buffers.chunk = { expect = "it + np.arange(10000)" }
"""


@pytest.fixture(scope="module")
def recipe(tmp_path_factory):
    folder = tmp_path_factory.mktemp("steps")
    (folder / "steps.cu").write_text(SOURCE)
    (folder / "steps.toml").write_text(RECIPE)
    return folder / "steps.toml"


def test_the_passes_together_cover_all_iterations(recipe):
    verdict = gpudbg.check(recipe, backend="cpu", method="taps")
    assert (verdict.verdict, verdict.coverage.visits, verdict.coverage.iterations) == ("clean", {"step": 60}, None)


def test_a_loop_that_stops_short_is_miscounted_in_the_last_pass(recipe):
    verdict = gpudbg.check(recipe, backend="cpu", method="taps", params={"STEPS": 61})
    assert verdict.verdict == "corrupt"
    assert (verdict.first_bad.buffer, verdict.first_bad.iteration) == ("visits", 60)
    assert "from iteration" in verdict.patterns[0].message
