"""Compiled kernels, each correct and with one small mistake. They share one build."""

import pytest

import gpudbg
from tests import machine

SOURCE = machine.FIXTURES / "tolerance" / "subtle.cu"
TILE = "32, 128"
ADAM = "y - 1e-4 * (.1 * x / (1 - .9**5)) / (np.sqrt((.999 * 0 + .001 * x * x) / (1 - .999**5)) + 1e-8)"
SRGB = "np.rint(255 * np.where((c := x.clip(0, 1)) <= .0031308, 12.92 * c, 1.055 * c ** (1 / 2.4) - .055))"
KERNELS = [
    ("long_sum", "n", 1, "x.sum()", "corrupt"),
    ("serial_scan", "n", "n", "np.cumsum(x)", "corrupt"),
    ("small_bias", TILE, TILE, "x + b", "corrupt"),
    ("adam", TILE, TILE, ADAM, "corrupt"),
    ("quantise", "n", "n", "np.clip(np.rint(x / 0.0233), -127, 127)", "corrupt"),
    ("mix_bits", TILE, TILE, "(h := x * np.uint32(2654435761)) ^ (h >> 15)", "corrupt"),
    ("rotate", TILE, TILE, "x * np.cos(np.arange(700, 732)[:, None] * 1e4 ** (-np.arange(128) / 128))", "corrupt"),
    ("sliding_mean", TILE, TILE, "np.stack([x[:, max(0, t - 15) : t + 1].mean(1) for t in range(128)], 1)", "corrupt"),
    ("half_products", TILE, 32, "np.einsum('rk,k', x, b)", "corrupt"),
    ("mish", TILE, TILE, "x * np.tanh(np.log1p(np.exp(x)))", "corrupt"),
    ("srgb", TILE, TILE, SRGB, "corrupt"),
    ("skewness", TILE, 32, "((x - x.mean(1, keepdims=True)) ** 3).mean(1) / x.std(1) ** 3", "corrupt"),
    ("soft_cap", TILE, TILE, "30 * np.tanh(x / 30)", "inconclusive"),
]


@pytest.mark.parametrize(("kernel", "x", "y", "expect", "when_broken"), KERNELS, ids=[one[0] for one in KERNELS])
@pytest.mark.slow
def test_it_is_clean_until_it_is_broken(tmp_path, kernel, x, y, expect, when_broken):
    machine.tool("gdb")
    (recipe := tmp_path / "r.toml").write_text(f"""kernel = "{kernel}"
        program = {{ sources = ["{SOURCE}"], args = ["{kernel}", "{{BUG}}"], cwd = "{SOURCE.parent}" }}
        params.BUG = 0
        [tensors]
        x.shape = "{x}"
        {"b.shape = 128" if kernel in ("small_bias", "half_products") else ""}
        y = {{ shape = "{y}", expect = "{expect}" {', precision = "float16"' * (kernel == "half_products")} }}""")
    verdicts = (gpudbg.check(recipe, backend="cpu", params={"BUG": bug}, trace=False) for bug in (0, 1))
    assert [one.verdict for one in verdicts] == ["clean", when_broken]
