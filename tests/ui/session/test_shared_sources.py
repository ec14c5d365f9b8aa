"""The map of shared memory by source, late in a loop whose values come by way of branches and another array."""

import numpy as np

import gpudbg
from gpudbg.judge.history.copy_steps import copy_steps
from gpudbg.judge.pipeline.dataflow import Dataflow
from tests import machine
from tests.ui.session import traced

KERNEL = """
__global__ void relay(const float* x, float* out, int rows) {
  __shared__ float first[32], second[32];
  int t = threadIdx.x;
  float ahead = x[t], sum = 0;
#pragma unroll 1
  for (int row = 1; row < rows; row++) {
    first[t] = ahead;
    if (t < 16) ahead = x[32 * row + t];
    __syncthreads();
    second[t] = first[31 - t];
    __syncthreads();
    sum += second[(t + 1) % 32];
  }
  out[t] = sum;
}
"""
RECIPE = """
kernel = "relay"
program = { sources = ["relay.cu"] }
harness = { grid = 1, block = 32 }
params = { rows = 40 }
tensors.x = { dtype = "float32", shape = "40, 32" }
tensors.out = { dtype = "float32", shape = "32" }
"""


def test_each_cell_has_its_source_and_only_its_own_steps_are_replayed(tmp_path):
    machine.tool("nvcc")
    (tmp_path / "relay.cu").write_text(KERNEL)
    (tmp_path / "relay.toml").write_text(RECIPE)
    gpudbg.check(tmp_path / "relay.toml", backend="cpu", trace=True, capture=tmp_path / "run.gpudbg")
    view = traced.session_on(gpudbg.open_capture(tmp_path / "run.gpudbg")).walker.traces.first()
    second, stores = list(view.shared.writes.items())[-1]
    threads = np.arange(32)[::-1]
    for row in (0, 1, 38):
        found = view.shared.elements(view.shared.after(stores[row], second, block=0))
        np.testing.assert_array_equal(found, np.where(threads < 16, 32 * row, 0) + threads)
    flow = Dataflow(view.history.trace)
    assert len(copy_steps(flow, [stores[38]])) == len(copy_steps(flow, [stores[2]]))
