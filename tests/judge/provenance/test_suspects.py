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
        (("A", "unswizzled"), "a_tile", "in swizzled order, unlike `b_tile`"),
    ],
)
@pytest.mark.parametrize("make", [distinct, few])
def test_the_map_that_does_not_fit_is_named(bug, buffer, reason, make):
    found = gemm(bug, make=make)
    assert found.verdict.first_bad.stage == "exit"
    assert f"look at `{buffer}`" in provenance.suspect(found.capture)
    assert reason in provenance.suspect(found.capture)


def test_a_right_kernel_has_no_suspect_and_every_map_becomes_an_expect():
    assert provenance.suspect(gemm().capture) is None
    for name in ("b_global", "Bs", "b_tile"):
        assert gemm().judged_by_its_expect(name) == {"right"}
