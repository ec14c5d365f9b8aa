"""What is remembered between analyses is only what cannot have changed."""

import numpy as np

from gpudbg.judge.error_analysis.memo import InputMemo


def counted(function):
    def wrapper(*arguments):
        wrapper.calls += 1
        return function(*arguments)

    wrapper.calls = 0
    return wrapper


def test_each_view_of_an_input_is_computed_once_and_the_result_may_be_changed():
    matrix = np.arange(16.0).reshape(4, 4)
    memo, negative = InputMemo([matrix[:]]), counted(np.negative)
    for _ in range(3):
        for view in (matrix, matrix.T, matrix[:2], matrix[2:], matrix.view(np.int64)):
            found = memo.call(negative, view)
            assert np.array_equal(found, -view)
            found[...] = 7
    assert negative.calls == 5


def test_an_array_of_the_models_own_is_not_remembered():
    matrix, own = np.ones((2, 2)), np.ones((2, 2))
    memo = InputMemo([matrix])
    memo.call(np.matmul, matrix, own)
    own *= 3
    assert (memo.call(np.matmul, matrix, own) == 6).all()


def test_a_large_result_is_not_kept():
    line = np.ones(2048)
    memo, outer = InputMemo([line]), counted(np.outer)
    for _ in range(2):
        memo.call(outer, line, line)
    assert outer.calls == 2
