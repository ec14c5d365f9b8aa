"""Mistakes that look like a pattern in part. It is named only when it explains the cells."""

import numpy as np
import pytest

from gpudbg.diff import diff

random = np.random.default_rng(0)
E = random.normal(size=(128, 128)).astype(np.float32)
JUNK = E + random.uniform(1, 2, E.shape).astype(np.float32)
NIBBLES = random.integers(0, 16, (40, 32)).astype(np.float32)
A, B = random.integers(0, 256, (2, 512))
r, c = np.indices(E.shape)


def verdict(actual, expected=E):
    return diff(actual.astype(expected.dtype), expected).verdict


@pytest.mark.parametrize(
    ("wrong", "where"),
    [
        ((r < 64) != (c < 64), "2 of the 4 tiles of 64 x 64: (0,1) and (1,0)"),
        ((r // 16 + c // 32) % 2 == 1, "16 of the 32 tiles of 16 x 32: (0,1), (0,3), (1,0), (1,2) and more"),
        ((r >= 120) & (c < 90), "the last 8 rows, columns 0-89"),
        ((r == 0) | (r == 127) | (c == 0), "rows 0 and 127 and column 0"),
        ((r >= 32) & ((r < 64) | (r >= 90)), "rows 32-63 and 90-127"),
        ((r >= 32) & (c % 4 != 0), "rows 32-127, columns 1-3 of every 4"),
    ],
)
@pytest.mark.parametrize(("fill", "kind"), [(JUNK, "unclassified"), (0, "zeros")], ids=["junk", "zeros"])
def test_a_region_with_right_parts_is_no_edge_or_prefix(wrong, where, fill, kind):
    found = verdict(np.where(wrong, fill, E))
    assert (found.first_bad.where, [pattern.kind for pattern in found.patterns]) == (where, [kind])


def test_an_edge_of_zeros_may_cross_a_patch_that_should_be_zero():
    expected = np.where((r >= 100) & (c // 30 == 1), 0, E)
    assert verdict(np.where(r >= 120, 0, expected), expected).patterns[0].kind == "edge"


@pytest.mark.parametrize(
    ("actual", "expected", "kind", "words"),
    [
        (np.roll(NIBBLES, 16, 1), NIBBLES, "permuted", "column i holds column i ^ 16's"),
        (np.roll(E, 64, 0), E, "permuted", "row i holds row i ^ 64's"),
        (np.roll(E[:, :48], 24, 1), E[:, :48].copy(), "permuted", "column 0 holds column 24's"),
        (E[np.r_[112:128, 16:112, :16]], E, "permuted", "row 0 holds row 112's"),
        (np.where(c < 64, np.roll(E, 64, 1), JUNK), E, "unclassified", ""),
        (np.roll(E, 40, 1), E, "shifted", "40 columns back, wrapping round"),
        (np.where(c < 64, np.roll(E, 64, 1), 0), E, "shifted", "64 columns further on, except for the"),
        ((A + B) % 256 // 2, ((A + B) // 2).astype(np.uint8), "unclassified", "off by -128"),
    ],
    ids=["nibbles", "halves", "uneven halves", "blocks", "half junk", "rotation", "guarded shift", "a sum that wraps"],
)
def test_what_a_shift_or_a_cast_explains_only_in_part(actual, expected, kind, words):
    best = verdict(actual, expected).patterns[0]
    assert best.kind == kind and words in best.message


def test_among_values_of_one_size_a_wrong_sign_means_something_only_everywhere():
    signs = np.sign(E)
    assert verdict(signs[:, np.arange(128) ^ 5], signs).patterns[0].kind in ("permuted", "swizzled")
    assert verdict(np.sign(E[::-1] * JUNK), signs).patterns[0].kind == "unclassified"
    assert "wrong sign" in verdict(-signs, signs).patterns[0].message
