import io

import numpy as np
import pytest

from gpudbg import dtypes
from gpudbg.arrayfiles import load_array, load_arrays, parse_shape
from gpudbg.errors import InputError

VALUES = np.arange(6, dtype=np.float32).reshape(2, 3)


def saved(*arrays, save=np.save, **named):
    file = io.BytesIO()
    save(file, *arrays, **named)
    return file.getvalue()


@pytest.mark.parametrize("values", [VALUES, VALUES.astype(">f4"), np.asfortranarray(VALUES), VALUES > 2, np.float32(3)])
def test_npy(tmp_path, values):
    np.save(tmp_path / "a.npy", values)
    loaded = load_array(tmp_path / "a.npy")
    assert loaded.dtype.isnative
    assert loaded.tolist() == values.tolist()


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_a_type_that_numpy_forgets_must_be_given(tmp_path, name):
    dtype = dtypes.parse(name)
    np.save(tmp_path / "a.npy", VALUES.astype(dtype))
    np.save(tmp_path / "bits.npy", dtypes.bits(VALUES.astype(dtype)))
    with pytest.raises(InputError, match=f"--dtype {name}"):
        load_array(tmp_path / "a.npy")
    for file in ("a.npy", "bits.npy"):
        assert load_array(tmp_path / file, dtype).astype(np.float32).tolist() == VALUES.tolist()


def test_npz(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", x=VALUES, y=-VALUES)
    assert list(load_arrays(tmp_path / "a.npz")) == ["x", "y"]
    assert load_array(tmp_path / "a.npz", member="y")[1, 2] == -5
    with pytest.raises(InputError, match="Name one of x, y"):
        load_array(tmp_path / "a.npz")
    with pytest.raises(InputError, match="Did you mean `x`"):
        load_array(tmp_path / "a.npz", member="X")


def test_raw_with_two_values_a_byte(tmp_path):
    (tmp_path / "a.bin").write_bytes(b"\x21\x03")
    assert load_array(tmp_path / "a.bin", dtypes.parse("u4"), (3,)).astype(int).tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("name", "content", "dtype", "shape", "cause"),
    [
        ("a.npy", b"", None, None, "empty"),
        ("a.npy", saved(VALUES)[:-3], None, None, "truncated: .* takes 24 bytes, and 21 are there"),
        ("a.npy", saved(VALUES)[:20], None, None, "header is truncated"),
        ("a.npy", saved(VALUES) * 2, None, None, "more follows"),
        ("a.npy", saved(VALUES).replace(b"(2, 3), }      ", b"(2, 9999999), }"), None, None, "truncated"),
        ("a.npy", saved(np.array([{}])), None, None, "pickled"),
        ("a.npy", saved(np.array(["text"])), None, None, "type <U4"),
        ("a.npy", saved(np.zeros(2, "f4,f4")), None, None, "plain array"),
        ("a.npy", VALUES.tobytes(), None, None, "not a .npy file"),
        ("a.npy", saved(VALUES), None, (4,), r"cannot be made \(4,\)"),
        ("a.npz", saved(VALUES, save=np.savez)[:-30], None, None, "truncated"),
        ("a.npz", saved(save=np.savez), None, None, "no arrays"),
        ("a.bin", VALUES.tobytes(), None, None, "--dtype"),
        ("a.bin", VALUES.tobytes(), "f16", (2, 3), "24 bytes, .* takes 12"),
        ("a.bin", b"12345", "f32", None, "not a whole number"),
        ("a.pt", b"PK\3\4", "f32", None, "does not read .pt"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_cause_is_named(tmp_path, name, content, dtype, shape, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=cause) as raised:
        load_array(tmp_path / name, dtype and dtypes.parse(dtype), shape)
    assert name in raised.value.place


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("name", "save"), [("a.npy", np.save), ("a.npz", np.savez), ("a.npz", np.savez_compressed)])
def test_damage_anywhere_gives_an_array_or_a_message(tmp_path, name, save):
    whole, random, refused = saved(VALUES, save=save), np.random.default_rng(0), 0
    for at in range(len(whole)):
        for content in (whole[:at], whole[:at] + random.bytes(1) + whole[at + 1 :]):
            (tmp_path / name).write_bytes(content)
            try:
                assert load_array(tmp_path / name).nbytes == VALUES.nbytes
            except InputError:
                refused += 1
    assert refused > len(whole)


def test_a_missing_file_has_near_matches(tmp_path):
    np.save(tmp_path / "reference.npy", VALUES)
    with pytest.raises(InputError, match=r"Did you mean `reference\.npy`"):
        load_array(tmp_path / "refrence.npy")


def test_shapes():
    assert {parse_shape(text) for text in ("64,128", "64x128", "(64, 128)", "64 128")} == {(64, 128)}
    for text in ("", "0,3", "-1", "M,N"):
        with pytest.raises(InputError, match="not a shape"):
            parse_shape(text)
