"""`gpudbg init`, and the recipes that it writes."""

import subprocess
import sys
from pathlib import Path

import pytest

import gpudbg
from tests import machine
from tests.scan.programs import drafted

KERNEL = machine.EXAMPLES / "python" / "torch_matmul.cu"
MAIN = """
#include <cstdlib>
#include <vector>
float* random_on_device(int n) {
  std::vector<float> values(n);
  for (float& value : values) value = rand() / float(RAND_MAX);
  float* copy;
  cudaMalloc(&copy, 4 * n);
  cudaMemcpy(copy, values.data(), 4 * n, cudaMemcpyHostToDevice);
  return copy;
}
int main(int argc, char**) {
  launch_matmul(random_on_device(16 * 24), random_on_device(24 * 40), random_on_device(16 * 40), 16, 40, 24, argc > 1);
}
"""


def run(cwd, *words):
    done = subprocess.run(
        [sys.executable, "-m", "gpudbg", *words], cwd=cwd, capture_output=True, text=True, check=False
    )
    assert "Traceback" not in done.stderr
    return done


def test_init_and_one_line_find_a_wrong_tile_load(tmp_path):
    (tmp_path / "matmul.cu").write_text(KERNEL.read_text() + MAIN)
    recipe = drafted("cpu", tmp_path / "matmul.toml", "matmul.cu", "{bug}")
    assert 'expect = "A @ B"' in recipe.read_text() and 'shape = "K, N"  # A guess.' in recipe.read_text()
    verdict = gpudbg.check(recipe, backend="cpu")
    assert (verdict.verdict, verdict.suspect.stage, verdict.suspect.buffer) == ("corrupt", "barrier_1", "Bs")
    assert "iteration 2" in verdict.suspect.reason
    recipe.write_text(recipe.read_text().replace('args = ["{{bug}}"]', ""))
    assert gpudbg.check(recipe, backend="cpu").verdict == "clean"


def test_a_recipe_with_stages_in_helpers_and_dynamic_shared_memory_runs(tmp_path):
    recipe = drafted("cpu", tmp_path / "smooth.toml", Path(__file__).parent / "sources" / "helpers.cu")
    text = recipe.read_text()
    assert 'buffers.window = { from = "in_", shape = "blockDim.x + 2 * radius" }' in text
    assert 'buffers.scratch = { shape = "32" }' in text
    expected = "np.convolve(in_, np.ones(2 * radius + 1), 'same').reshape(2, 32).sum(1)"
    recipe.write_text(text.replace("a NumPy expression of in_", expected))
    assert gpudbg.check(recipe, backend="cpu").verdict == "clean"


def test_a_recipe_runs_as_it_stands_and_is_not_overwritten(tmp_path):
    words = ("init", "--backend", "cpu", machine.EXAMPLES / "symptoms" / "partly_written.cu", "--", "fixed")
    assert run(tmp_path, *words).returncode == 0
    written = (tmp_path / "twice.toml").read_text()
    assert gpudbg.check(tmp_path / "twice.toml", backend="cpu").verdict == "inconclusive"
    again = run(tmp_path, *words)
    assert (again.returncode, (tmp_path / "twice.toml").read_text()) == (2, written) and "--force" in again.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["scan"], "there is no program to run"),
        (["scan", "absent.cu"], "there is no file"),
        (["scan", "--backend", "cpu", "--", "true"], "runs only programs that it builds"),
        (["scan", "--flag", "-O2", "--", "true"], "--flag is for sources"),
        (["scan", "train.py"], "-- python train.py"),
        (["scan", "--backend", "sim", "--", "true"], "cannot follow"),
        (["init", "--backend", "cpu", machine.EXAMPLES / "symptoms" / "cpu_fallback.cu"], "without launching a kernel"),
    ],
)
def test_bad_input_gets_one_clear_error(tmp_path, words, message):
    done = run(tmp_path, *words)
    assert done.returncode == 2 and message in done.stderr


GREEK = """
__global__ void reverse(const float* λ, float* out, int n) {
  __shared__ float μ[32];
  μ[threadIdx.x] = λ[threadIdx.x];
  __syncthreads();
  out[threadIdx.x] = μ[31 - threadIdx.x];
}
int main() {
  float *in, *out, values[32];
  for (int i = 0; i < 32; i++) values[i] = i + 0.5f;
  cudaMalloc(&in, sizeof values);
  cudaMalloc(&out, sizeof values);
  cudaMemcpy(in, values, sizeof values, cudaMemcpyHostToDevice);
  reverse<<<1, 32>>>(in, out, 32);
  cudaDeviceSynchronize();
}
"""


def test_names_that_are_not_ascii_give_a_recipe_that_runs(tmp_path):
    (tmp_path / "reverse.cu").write_text(GREEK)
    recipe = drafted("cpu", tmp_path / "reverse.toml", "reverse.cu")
    text = recipe.read_text()
    assert 'buffers."μ" = { from = "λ" }' in text, text
    recipe.write_text(text.replace("a NumPy expression of λ", "λ[::-1]"))
    assert gpudbg.check(recipe, backend="cpu").verdict == "clean"
