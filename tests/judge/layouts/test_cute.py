import math

import numpy as np
import pytest
import tensor_layouts
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from gpudbg.errors import InputError
from gpudbg.judge.layouts.cute import Swizzle, parse_layout, parse_swizzle

seeded = settings(derandomize=True, deadline=None, max_examples=100, database=None)
leaves = st.tuples(st.integers(1, 4), st.integers(0, 64))
trees = st.recursive(leaves, lambda inner: st.lists(inner, min_size=1, max_size=3), max_leaves=5)
swizzles = st.builds(
    lambda bits, base, more: (bits, base, bits + more), st.integers(0, 3), st.integers(0, 4), st.integers(0, 2)
)


def half(tree, which):
    return tree[which] if isinstance(tree, tuple) else tuple(half(branch, which) for branch in tree)


def printed(numbers, mark, gap):
    if isinstance(numbers, int):
        return f"{mark}{numbers}"
    return "(" + f",{gap}".join(printed(number, mark, gap) for number in numbers) + ")"


@seeded
@given(trees, st.sampled_from(["", "_"]), st.sampled_from(["", " ", "\n"]), st.none() | swizzles, st.integers(0, 9))
def test_a_printed_layout_gives_the_offsets_that_tensor_layouts_does(tree, mark, gap, swizzle, start):
    shape, stride = half(tree, 0), half(tree, 1)
    text = f"{printed(shape, mark, gap)}:{printed(stride, mark, gap)}"
    layout = parse_layout("Sw<{},{},{}> o {}{} o {}".format(*swizzle, mark, start, text) if swizzle else text)
    assume(math.prod(layout.shape) <= 256)
    theirs = tensor_layouts.Layout(shape, stride)
    expected = [theirs(index) for index in range(tensor_layouts.size(theirs))]
    if swizzle:
        expected = [tensor_layouts.Swizzle(*swizzle)(start + offset) for offset in expected]
    assert len(layout.shape) == (len(tree) if isinstance(tree, list) else 1)
    assert layout.offsets().ravel(order="F").tolist() == expected


@seeded
@given(st.lists(st.sampled_from([*"(),:_-018 o<>", "Sw<3,3,3>", " o ", "smem_ptr[16b](unset)", "(_2,_2)", "4:1"])))
def test_any_text_is_a_layout_or_one_clear_error(pieces):
    try:
        assert parse_layout("".join(pieces)).shape
    except InputError as error:
        assert error.hint


@seeded
@given(swizzles, st.booleans())
def test_a_swizzle_undoes_itself(numbers, upwards):
    bits, base, shift = numbers
    swizzle, offsets = parse_swizzle(f"{bits},{base},{-shift if upwards else shift}"), np.arange(4096)
    assert np.array_equal(swizzle(swizzle(offsets)), offsets)
    assert np.array_equal(swizzle(offsets), offsets) == (bits == 0)


@pytest.mark.parametrize("text", ["Sw<2,3,4>", "2, 3, 4", "Swizzle<2, 3, 4>", "cute::Swizzle<2,3,4>{}", "S<2,3,4>"])
def test_spellings_of_a_swizzle(text):
    assert parse_swizzle(text) == Swizzle(2, 3, 4)


@pytest.mark.parametrize(
    "prefix",
    [
        "Sw<3,3,3> o _0 o ",
        "Sw<3,4,3> o smem_ptr[16b](unset) o ",
        "Sw<3,4,3>_smem_ptr[16b](0x7f5a00000400) o ",
        "smem_ptr[16b](0x7f5a00000410) o Sw<3,3,3> o _0 o ",
        "ptr[16b]((nil)) o Sw<3,3,3> o 0 o ",
    ],
)
def test_the_128_byte_swizzle_of_halves_in_each_printed_form(prefix):
    row, column = np.indices((8, 64))
    assert np.array_equal(parse_layout(prefix + "(_8,_64):(_64,_1):\n").offsets(), row * 64 + (column ^ row * 8))


def test_a_swizzled_pointer_swizzles_its_own_address_too():
    offsets = parse_layout("Sw<3,4,3>_smem_ptr[16b](0x7f5a00000480) o _64:_1").offsets()
    assert np.array_equal(offsets, np.arange(64) ^ 8)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(8,8)", "shape:stride"),
        ("(8,8):(8,(1,2))", "not nested alike"),
        ("(8,0):(1,8)", "size 0"),
        ("(8,8):(_1@0,_1@1)", "shape:stride"),
        ("Sw<3,3,2> o 8:1", "not a swizzle that CuTe allows"),
        ("8:1 o 8:1", "cannot read `8:1`"),
    ],
)
def test_bad_layouts(text, message):
    with pytest.raises(InputError, match=message):
        parse_layout(text)
