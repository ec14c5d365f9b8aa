import numpy as np
import pytest

from gpudbg.judge import provenance
from tests.judge.provenance.kernels import distinct, few, gemm


@pytest.mark.parametrize(
    ("bug", "buffer", "reason"),
    [
        (("B", "twin"), "b_tile", "spread over the warps as `a_tile` is, so warps 0 and 1"),
        (("A", "twin"), "a_tile", "spread over the warps as `b_tile` is, so warps 0 and 2"),
        (("B", "half"), "b_tile", "never gets 2,048 of the 4,096 elements of B that `Bs` holds"),
        (("A", "pitch"), "a_global", "wrong pitch"),
        (("B", "stuck"), "b_global", "the same elements of B in every iteration"),
        (("B", "block"), "b_global", "moves with by as `a_global`'s does, and neither with bx"),
        (("A", "block"), "a_global", "moves with bx as `b_global`'s does, and neither with by"),
        (("B", "once"), "b_global", "in block (1,0,0), iteration 2 it holds another part of B"),
        (("A", "unswizzled"), "a_tile", "in swizzled order, unlike `b_tile`"),
    ],
)
@pytest.mark.parametrize("make", [distinct, few])
@pytest.mark.slow
def test_the_map_that_does_not_fit_is_named(bug, buffer, reason, make):
    found = gemm(bug, make=make)
    assert found.verdict.first_bad.stage == "exit"
    assert found.verdict.suspect.buffer == buffer
    assert reason in found.verdict.suspect.reason


def test_a_right_kernel_has_no_suspect_and_every_map_becomes_an_expect():
    assert provenance.suspect(gemm().capture) is None
    for name in ("b_global", "Bs", "b_tile"):
        assert gemm().judged_by_its_expect(name) == {"right"}


def test_a_tile_that_comes_twice_is_the_suspect_though_some_values_are_equal():
    def uniform(shape, seed):
        return np.random.default_rng(seed).uniform(-1, 1, shape).astype(np.float16)

    suspect = gemm(("B", "again"), make=uniform, codes=False).verdict.suspect
    assert suspect.buffer == "b_global" and "block (1,0,0), iteration 2" in suspect.reason
