import json
import subprocess
import sys

import numpy as np
import pytest
from ml_dtypes import bfloat16
from safetensors.numpy import save_file

E = np.random.default_rng(0).normal(size=(32, 48)).astype(np.float32)


@pytest.fixture
def run(tmp_path):
    np.save(tmp_path / "ref.npy", E)
    np.save(tmp_path / "doubled.npy", E * 2)
    np.save(tmp_path / "half.npy", E.astype(np.float16).astype(np.float32))
    np.save(tmp_path / "short.npy", E[:5])
    np.save(tmp_path / "empty.npy", E[:0])
    np.savez(tmp_path / "both.npz", good=E, bad=-E)
    E.astype(bfloat16).tofile(tmp_path / "out.bin")
    save_file({"layer:0": E, "other": -E}, tmp_path / "all.safetensors")
    # Eight characters a line, so that the text is also a whole number of float32 values.
    np.savetxt(tmp_path / "cpu.log", 1 + abs(E).ravel(), "%.5f")
    np.savetxt(tmp_path / "gpu.log", 1 + abs(E).ravel() + 4 * (np.arange(E.size) == 27), "%.5f")
    np.savetxt(tmp_path / "four.csv", E, "%.4f", delimiter=",")
    np.savetxt(tmp_path / "one.txt", E, "%.1f")

    def run(arguments):
        command = [sys.executable, "-m", "gpudbg", "diff", *arguments.split()]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    return run


@pytest.mark.parametrize(
    ("arguments", "code", "verdict", "words"),
    [
        ("doubled.npy ref.npy", 1, "corrupt", '"kind":"scaled"'),
        ("half.npy ref.npy", 3, "inconclusive", "float16"),
        ("half.npy ref.npy --precision fp16", 0, "clean", "float16 arithmetic"),
        ("out.bin ref.npy --dtype bf16 --shape 32,48", 0, "clean", "32 x 48 bfloat16"),
        ("out.bin ref.npy --dtype f16", 1, "corrupt", "bfloat16 bits read as float16"),
        ("both.npz:bad ref.npy", 1, "corrupt", "wrong sign"),
        ("all.safetensors:layer:0 ref.npy", 0, "clean", "32 x 48 float32"),
        ("gpu.log cpu.log --dtype float32", 1, "corrupt", '"wrong":1,"total":1536'),
        ("four.csv ref.npy", 0, "clean", "only to the 4 decimal places that were printed"),
        ("doubled.npy four.csv", 1, "corrupt", '"wrong":1536'),
        ("one.txt ref.npy", 3, "inconclusive", "too few to tell"),
        ("both.npz both.npz", 0, "clean", "`bad`"),
        ("both.npz ref.npy", 2, "error", "FILE:NAME"),
        ("short.npy ref.npy", 2, "error", "shapes differ"),
        ("empty.npy empty.npy", 2, "error", "empty"),
        ("ref.npy ref.npy --dtype bf16", 2, "error", "say that they hold float32"),
        ("doubled.npy ref.npy --report ref.npy", 2, "error", "would replace"),
    ],
)
def test_json_and_exit_codes(run, arguments, code, verdict, words):
    result = run(f"{arguments} --json")
    assert (result.returncode, json.loads(result.stdout)["verdict"]) == (code, verdict)
    assert words in result.stdout


def test_a_dump_that_begins_with_many_zeros_keeps_its_digits(run, tmp_path):
    expected = np.concatenate([np.zeros(40_000), 1000 + 100 * abs(np.tile(E.ravel(), 30))]).astype(np.float32)
    np.save(tmp_path / "long.npy", expected)
    np.savetxt(tmp_path / "right.txt", expected, "%g")
    np.savetxt(tmp_path / "wrong.txt", expected + 0.4 * (np.arange(expected.size) == 7), "%g")
    assert "only to the 6 digits" in run("right.txt long.npy").stdout
    assert run("wrong.txt long.npy").returncode == 1


def test_text_and_report(run, tmp_path):
    result = run("doubled.npy ref.npy --report page.html")
    assert "scaled: the values are 2 times the expected ones" in result.stdout
    assert "2 times the expected ones" in (tmp_path / "page.html").read_text()
