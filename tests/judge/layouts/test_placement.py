import numpy as np
import pytest

from gpudbg import dtypes
from gpudbg.errors import InputError
from gpudbg.judge.layouts import placement, validate
from gpudbg.recipe.schema import Buffer

tid = np.arange(128)[:, None]
group, part = tid % 32 // 4, tid % 4


def buffer(**keys):
    return Buffer(name="x", place="r.toml:7", read="x", **keys)


def placed(stored, logical, space="thread", dtype="f16", wave_size=32, **keys):
    return placement(buffer(**keys), stored, space, wave_size, logical, dtypes.parse(dtype))


def test_a_plain_buffer_has_no_placement():
    for logical in (None, (), (64, 16), (16, 64), (64, 1), (64, 8)):
        assert placed((64, 16), logical, "shared") is None
    assert placed((64, 5), (64, 4), "thread") is None


@pytest.mark.parametrize("keys", [{}, {"layout": "(_4,_16):(_17,_1)"}])
def test_padding_is_in_no_tile(keys):
    found = placed((4, 17), (4, 16), "shared", **keys)
    assert np.array_equal(found.index[:, :16], np.arange(64).reshape(4, 16))
    assert (found.index[:, 16] == -1).all()


@pytest.mark.parametrize("stored", [(64, 16), (1024,)])
@pytest.mark.parametrize("keys", [{}, {"layout": "(64,16):(16,1)"}])
def test_a_swizzle_moves_row_major_offsets(stored, keys):
    r, c = np.indices((64, 16))
    found = placed(stored, (64, 16), "shared", swizzle="Sw<2,2,2>", **keys)
    assert (found.logical_shape, found.group, found.index.shape) == ((64, 16), None, stored)
    assert np.array_equal(found.index.reshape(64, 16)[r, c ^ r % 4 * 4], r * 16 + c)


def test_a_layout_on_registers_describes_each_threads_own_array():
    found = placed((128, 6), (2, 3), layout="ptr[16b](0x7ffc10) o (_2,_3):(_1,_2)")
    assert found.group == 1
    assert found.index.tolist() == [[0, 3, 1, 4, 2, 5]] * 128


def test_a_tv_layout_counts_down_the_columns():
    found = placed((128, 4), (16, 8), tv_layout="((_4,_8),(_2,_2)):((_32,_1),(_16,_8))")
    v = np.arange(4)
    assert found.group == 32
    assert np.array_equal(found.index, (group + v // 2 * 8) * 8 + part * 2 + v % 2)


def test_a_tv_layout_may_give_two_threads_the_same_values():
    found = placed((4, 2), (2, 2), tv_layout="((2,2),2):((0,1),2)")
    assert (found.group, found.index.tolist()) == (None, [[0, 1], [0, 1], [2, 3], [2, 3]])


def test_fragments_fill_the_tile_by_rows_or_by_columns():
    i, j, r = np.unravel_index(np.arange(32), (2, 4, 4))
    index = (i * 16 + group + r // 2 * 8) * 32 + j * 8 + part * 2 + r % 2
    assert np.array_equal(placed((128, 32), (32, 32), dtype="f32", layout="mma.m16n8k16.c").index, index)
    swapped = index.reshape(128, 2, 4, 4).swapaxes(1, 2).reshape(128, 32)
    assert np.array_equal(placed((128, 32), (32, 32), dtype="f32", layout="mma.m16n8k16.c.colmajor").index, swapped)


def test_b_either_way_round():
    v = np.arange(16)
    n, k = v // 4 * 8 + group, part * 2 + v // 2 % 2 * 8 + v % 2
    assert np.array_equal(placed((128, 4), (16, 8), layout="mma.m16n8k16.b").index, (k * 8 + n)[:, :4])
    assert np.array_equal(placed((128, 4), (8, 16), layout="mma.m16n8k16.b").index, (n * 16 + k)[:, :4])
    assert np.array_equal(placed((128, 16), (16, 32), layout="mma.m16n8k16.b.kn").index, k * 32 + n)
    assert np.array_equal(placed((128, 16), (32, 16), layout="mma.m16n8k16.b.nk").index, n * 16 + k)


@pytest.mark.parametrize(
    ("logical", "corners"), [((16, 16), [0, 128, 8, 136]), ((32, 8), [0, 64, 128, 192]), ((8, 32), [0, 8, 16, 24])]
)
def test_ldmatrix_takes_the_arrangement_that_fits(logical, corners):
    assert placed((32, 8), logical, layout="ldmatrix.x4").index[0, ::2].tolist() == corners


@pytest.mark.parametrize(
    ("name", "wave_size", "threads"),
    [("mma.m16n8k16.a", 32, 32), ("mfma.32x32x8.c", 64, 64), ("wgmma.m64n32k16.c", 32, 128)],
)
def test_the_group_is_known_before_the_tile_is(name, wave_size, threads):
    dtype = "f16" if name.endswith("a") else "f32"
    assert placed((256, 16), None, dtype=dtype, wave_size=wave_size, layout=name).group == threads


@pytest.mark.parametrize(
    ("stored", "logical", "keys", "message"),
    [
        ((32, 4), (16, 16), {"layout": "mma.m16n8k16.a", "dtype": "u32"}, "not uint32"),
        ((32, 4), (16, 8), {"layout": "mma.m16n8k8.a", "dtype": "u32"}, "not uint32"),
        ((32, 6), (16, 16), {"layout": "mma.m16n8k16.a"}, "8 values, but the variable has 6"),
        ((32, 8), (32, 16), {"layout": "mma.m16n8k16.a"}, "cannot make up the 32 x 16"),
        ((32, 16), (32, 16), {"layout": "mma.m16n8k16.b"}, "either way round"),
        ((32, 4), (8, 16), {"layout": "mma.m16n8k16.b.kn"}, "cannot make up"),
        ((64, 8), (16, 16), {"layout": "mma.m16n8k16.a", "wave_size": 64}, "warps of 32"),
        ((16, 16), (16, 16), {"layout": "mma.m16n8k16.a", "space": "shared"}, "one shared array"),
        ((32, 4), (16, 16), {"tv_layout": "(32,4):(4,1)"}, "0 to 127, but the tile is 16 x 16"),
        ((32, 8), (16, 8), {"tv_layout": "(32,4):(4,1)"}, "32 threads with 8"),
        ((64,), (8, 8), {"layout": "(8,8):(9,1)", "space": "shared"}, "offsets 0 to 70"),
        ((64,), (8, 8), {"layout": "(8,8):(7,1)", "space": "shared"}, r"both \(0, 7\) and \(1, 0\) at offset 7"),
        ((64,), (4, 16), {"layout": "(8,8):(8,1)", "space": "shared"}, "8 x 8, but `expect` gives 4 x 16"),
        ((64,), None, {"layout": "(99999,99999):(1,1)", "space": "shared"}, "only 64 elements"),
        ((64,), None, {"layout": "smem_ptr[32b](unset) o 64:1", "space": "shared"}, "32-bit elements"),
        ((8, 8), (4, 4), {"swizzle": "1,1,1", "space": "shared"}, "8 x 8, but `expect` gives 4 x 4"),
    ],
)
def test_a_layout_that_does_not_fit_is_an_error(stored, logical, keys, message):
    with pytest.raises(InputError, match=message) as caught:
        placed(stored, logical, **keys)
    assert caught.value.place == "r.toml:7"
    assert caught.value.hint


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"layout": "mma.m16n8k16.aa"}, "Did you mean `mma.m16n8k16.a`"),
        ({"layout": "wgmma.m64n12k16.c"}, "unknown layout"),
        ({"layout": "mma.m16n8k16.a.nk"}, "Only a B operand"),
        ({"swizzle": "128B"}, "not a swizzle"),
        ({"tv_layout": "(4,8,2):(1,4,32)"}, "two modes"),
        ({"tv_layout": "(4,8):(1,4)", "swizzle": "1,1,1"}, "cannot go with"),
        ({"layout": "Sw<1,1,1> o 8:1", "swizzle": "1,1,1"}, "as well"),
    ],
)
def test_validate_needs_no_shapes(keys, message):
    with pytest.raises(InputError, match=message):
        validate(buffer(**keys))
