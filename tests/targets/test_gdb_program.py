import pytest

from gpudbg.targets.gdb_program import is_users_file


@pytest.mark.parametrize(
    ("file", "is_users"),
    [
        ("/home/me/gemm.cu", True),
        ("/usr/src/app/gemm.cu", True),
        ("/usr/src/debug/glibc/stdlib/abort.c", False),
        ("/usr/src/glibc-2.39-0ubuntu8/stdlib/abort.c", False),
        ("/usr/local/cuda/include/cuda_runtime.h", False),
        ("./stdlib/abort.c", False),
    ],
)
def test_whose_a_file_is(file, is_users):
    assert is_users_file(file) == is_users
