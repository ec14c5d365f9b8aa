import pytest

from gpudbg.scan.shapes import guess_shape


@pytest.mark.parametrize(
    ("source", "pitch", "shape"),
    [
        ("A[(k0 + ty) * lda + m]", {"lda": 40}, ("K", "M")),
        ("A[m + lda * k]", {"lda": 40}, ("K", "M")),
        ("A[m * lda + k]", {"lda": 53}, ("M", "K")),
        ("const int lda = M; x = A[k * lda + m];", {}, ("K", "M")),
        ("A[k * M + m]", {}, ("K", "M")),
        ("A[i]", {}, ("M", "K")),
    ],
)
def test_the_last_axis_is_the_size_that_the_pitch_equals(source, pitch, shape):
    count = 40 * 53
    assert guess_shape("A", range(count, count + 1), {"M": 40, "N": 24, "K": 53, **pitch}, source) == shape
