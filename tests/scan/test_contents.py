"""Guessing an element type must not take ordinary data for a mistake."""

import numpy as np
import pytest

from gpudbg.scan.contents import MARKER, summarise

RANDOM = np.random.default_rng(0)
SIZE = 512


@pytest.mark.parametrize(
    "values",
    [
        *(RANDOM.normal(0, scale, SIZE).astype(np.float32) for scale in (1e-12, 1e-3, 1, 1e12)),
        *(np.arange(SIZE).astype(dtype) for dtype in (np.float32, np.float64, np.int32)),
        *(np.full(SIZE, value, np.float32) for value in (0, 1, np.nan, 1e-30)),
        RANDOM.integers(0, 2, SIZE).astype(np.float32),
        RANDOM.integers(-(2**31), 2**31, SIZE).astype(np.int32),
        RANDOM.integers(1_700_000_000, 1_800_000_000, SIZE).astype(np.int32),
        np.tile(np.float32([0, 1]), SIZE),
        np.eye(32, dtype=np.float32),
    ],
)
def test_ordinary_data_looks_like_its_own_type(values):
    assert summarise(values.tobytes(), values.dtype).looks_like is None


@pytest.mark.parametrize(
    ("values", "taken_as"),
    [
        (RANDOM.integers(-100, 100, SIZE).astype(np.int32), np.float32),
        (np.arange(SIZE), np.float64),
        (RANDOM.random(SIZE), np.float32),
        (np.arange(SIZE, dtype=np.float64), np.float32),
        (RANDOM.random(SIZE, np.float32), np.int32),
    ],
)
def test_bytes_of_another_type_are_recognised(values, taken_as):
    assert summarise(values.tobytes(), np.dtype(taken_as)).looks_like == values.dtype.name


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, np.float64])
def test_the_marker_is_unwritten_and_not_nan(dtype):
    itemsize = np.dtype(dtype).itemsize
    found = summarise(bytes(16 * itemsize) + (MARKER * 100)[: 21 * itemsize], np.dtype(dtype))
    assert (found.cells, found.unwritten, found.first_unwritten, found.nan, found.infinite) == (37, 21, 16, 0, 0)


def test_one_narrow_cell_with_the_markers_bits_is_data():
    assert summarise(bytes(8) + MARKER + bytes(14), np.dtype(np.int16)).unwritten == 0
