import pytest

from gpudbg.errors import InputError
from gpudbg.recipe.reads import check_read, root_name


@pytest.mark.parametrize(
    ("expression", "root"),
    [
        ("a", "a"),
        ("tile.thread_buf_.data[i * 2 + 1]", "tile"),
        ("*params->ptr", "params"),
        ("(half*)(smem + 16)", "smem"),
        ("(const Element *)&frag.x[0]", "frag"),
        ("(half(*)[16])smem", "smem"),
        ("(T)x", "x"),
        ("(x) - 1", "x"),
        ("float(x) / 2.f", "x"),
        ("reinterpret_cast<Array<half, 8>*>(p)[k >> (n & 1)]", "p"),
        ("i < n ? a[i] : 0", "i"),
        ("sizeof(float) * n", "n"),
        ("ns::table", None),
        ("größe", "größe"),
    ],
)
def test_allowed(expression, root):
    check_read(expression)
    assert root_name(expression) == root


@pytest.mark.parametrize(
    "expression",
    [
        *("a = 1", "a += 1", "a <<= 1", "a >>= 1", "a or_eq 1", "i++", "--i", "new int", "a, b"),
        *("f()", "a.data()", "t(i, j)", "(f)(x)", "(*f)(x)", "get<0>(t)", "a[0](1)", "f<g<1>>(x)", "[]{}"),
        *("a\nb", "a\rb", "a; b", "$pc", '"text"', "a // b", "a /* b */", "a#", "a@4", "a\\"),
        *("a[", "a)", ")a(", "a[1)", "a +", ""),
    ],
)
def test_refused(expression):
    with pytest.raises(InputError, match=r"^k\.toml:3: `read` cannot be"):
        check_read(expression, "k.toml:3")


def test_registers_and_lds_offsets_stand_alone():
    for expression in ("$v4", "$a[0:3]", "local#0x400", "local#0"):
        check_read(expression)
        assert root_name(expression) is None
    for expression in ("$v4 + 1", "$pc", "$a[3:0]", "$v4=1", "local#As", "local#010", "private_lane#0"):
        with pytest.raises(InputError, match="stands alone"):
            check_read(expression)
    with pytest.raises(InputError):
        check_read("$v4", key="vars")
