import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpudbg.errors import InputError
from gpudbg.recipe.load import load_recipe
from gpudbg.source.anchors import resolve
from gpudbg.source.insert import insert
from gpudbg.source.kernels import find_kernel
from gpudbg.source.tree import SourceTree
from tests import machine
from tests.source.sources import anchor, kernel, make_tree

GEMM = machine.FIXTURES / "gemm"


def refusal(tree, **keys):
    with pytest.raises(InputError) as raised:
        anchor(tree, **keys)
    return str(raised.value)


def test_the_gemm_fixture():
    recipe = load_recipe(GEMM / "gemm.toml")
    anchors = resolve(SourceTree(recipe.program.sources, (), GEMM), recipe)
    assert {name: each.line for name, each in anchors.items()} == {"tile": 21, "lds": 27, "warp": 35, "accumulate": 41}
    assert anchors["warp"].text == "if (scalar < 0)"
    assert anchors["lds"].declaration("(half*)As[1]") == "__shared__ half As[BM][BK];"


@pytest.mark.parametrize(
    ("body", "keys", "line", "text"),
    [
        ("a( 1,\n\t2 );", {"before": "a(1, 2)"}, 2, "a( 1, 2 );"),
        ("a(1, // one\n2);", {"after": "a(1, 2)"}, 3, "a(1, 2);"),
        ("max = 1;\nx = 10;\nx = 1;", {"before": "x = 1"}, 4, "x = 1;"),
        ("f(x == 1);\nint x = 2;", {"before": "x ="}, 3, "int x = 2;"),
        ("int x = 0;\nx = 0;", {"before": "x = 0"}, 3, "x = 0;"),
        ('// a();\n/* a(); */\nputs("a();");\nputs(R"x(")\na();)x");\na();', {"before": "a();"}, 7, "a();"),
        ("char c = '\"'; int m = 1'000;\na();", {"before": "a()"}, 3, "a();"),
        ("// goes on \\\na();\na();", {"before": "a()"}, 4, "a();"),
        ("#if 0\na(); { it's\n#endif\na();", {"before": "a()"}, 5, "a();"),
        ("a();\na();  // second", {"before": "a(); // second"}, 3, "a();"),
        ("a();\n// mark\nb();", {"before": "// mark"}, 4, "b();"),
        ("a();\n/* S:1 */\nb();\n// S:12\nc();", {"before": "S:1"}, 4, "b();"),
        ("if (n) a();  // mark\nb();", {"before": "// mark"}, 2, "if (n)"),
        ("for (;;) {\na();\n// mark\n}", {"before": "// mark"}, 5, "}"),
        ("for (;;) {\na();\n}", {"after": "for (;;)"}, 4, "for (;;)"),
        ("a();\nb();\nc();", {"after": "a(); b();"}, 3, "b();"),
        ("if (n) a();\nelse if (m) b();", {"before": "else if (m)"}, 3, "if (m)"),
        ("#pragma unroll\nfor (;;) a();", {"before": "#pragma unroll for"}, 3, "for (;;)"),
        ("each([&](int i) {\na(i);\n});", {"before": "a(i)"}, 3, "a(i);"),
        ("SYNC()\nint x = 1;", {"before": "int x"}, 3, "int x = 1;"),
        ("#if A\nif (n) {\n#else\nif (m) {\n#endif\na();\n}\nb();", {"before": "b()"}, 9, "b();"),
        ("a();\nb(); c();", {"line": "k.cu:3"}, 3, "b();"),
        ("a(1,\n2);", {"line": "3"}, 2, "a(1, 2);"),
        ("a();\n\nb();", {"line": "k.cu:3"}, 4, "b();"),
        ("if (n) {\na();\n} else {\nb();\n}", {"line": "k.cu:4"}, 5, "b();"),
        ("#if A\na();\n#else\na();\n#endif", {"before": "a()", "occurrence": 2}, 5, "a();"),
        ('a();\nGPUDBG_TAP( "s", x);\nGPUDBG_TAP("s", y);', {}, 3, 'GPUDBG_TAP( "s", x);'),
    ],
)
def test_finds_the_statement(tmp_path, body, keys, line, text):
    found = anchor(make_tree(tmp_path, kernel(body)), **keys)
    assert (found.line, found.text, found.is_tap) == (line, text, not keys)


def test_the_kernel_and_what_it_calls_come_first(tmp_path):
    header = (
        "#define CALL inner<4>()\n__device__ void unused() { a(); }\n"
        "template <int N> DEVICE_INLINE void inner() { a(); }\n__device__ void outer() { CALL; }\n"
    )
    text = '#include "h.h"\n__global__ void other() { a(); }\n' + kernel("outer();") + "int main() { a(); }"
    found = anchor(make_tree(tmp_path, text, {"h.h": header}), before="a()")
    assert (found.file.name, found.line) == ("h.h", 3)


def test_libraries_are_searched_last_unless_named(tmp_path):
    library = {"lib/l.h": "__device__ void f() { a(); b(); }\n__device__ void g() { b(); }"}
    tree = make_tree(tmp_path, "#include <l.h>\n" + kernel("a(); f();"), library, ["-Ilib"])
    assert anchor(tree, before="a()").file.name == "k.cu"
    assert anchor(tree, before="a()", file="lib/l.h").file.name == "l.h"
    assert anchor(tree, before="b()").line == 1


def test_a_device_lambda_in_host_code_is_device_code(tmp_path):
    tree = make_tree(tmp_path, kernel("") + "int main() { run([=] __device__ (int i) { a(i); }); }")
    assert anchor(tree, before="a(i)").line == 4


@pytest.mark.parametrize(
    ("text", "keys", "parts"),
    [
        (
            kernel("#if A\na();\n#else\na();\n#endif"),
            {"before": "a()"},
            ["2 times", "1. k.cu:3", "2. k.cu:5", "occurrence"],
        ),
        (kernel("a();"), {"before": "a()", "occurrence": 2}, ["matches once", "no occurrence 2"]),
        (kernel("float scalar = n;"), {"before": "float scaler ="}, ["matches nothing", "k.cu:2  float scalar = n;"]),
        (kernel("// a();"), {"before": "a();"}, ["matches nothing"]),
        (kernel("") + "template <class TA> int f() { a(); }", {"before": "a()"}, ["k.cu:4", "host code (`f`)"]),
        (kernel("") + "__global__ void j() { a(); }", {"before": "a()"}, ["in the kernel `j`, not `k`"]),
        ("int a = 1;\n" + kernel(""), {"before": "int a"}, ["k.cu:1", "file scope"]),
        ("\n" + kernel("a();"), {"line": "1"}, ["file scope"]),
        ("#define A \\\n a();\n" + kernel("A"), {"before": "a()"}, ["k.cu:2", "macro definition"]),
        (kernel("#if 0\na();\n#endif"), {"before": "a()"}, ["#if branch that is off"]),
        (kernel("return;"), {"after": "return"}, ["nothing runs after", "`before`"]),
        (kernel("x =\n#if A\n1;\n#else\n2;\n#endif"), {"after": "x ="}, ["different #if branches"]),
        (kernel("a();"), {"line": "k.cu:40"}, ["has 3 lines"]),
        (kernel("a();"), {"line": "kk.cu:2"}, ["Did you mean `k.cu`"]),
        (kernel("a();"), {}, ["no `before`, `after` or `line`", 'GPUDBG_TAP("s"']),
    ],
)
def test_says_why_there_is_no_one_place(tmp_path, text, keys, parts):
    message = refusal(make_tree(tmp_path, text), **keys)
    assert message.startswith("k.toml:5: ")
    assert [part for part in parts if part not in message] == []


SCOPES = "__constant__ float table[4] = {1};\n" + kernel(
    "float acc[4], *p = out;\n{ int gone; }\nauto (*rows)[4] = cast(out);\nTile<float, 2> tile{n};\n"
    "for (int i = 0; i < n; i++) {\nhere();\nint late = 0;\n}"
)


@pytest.mark.parametrize(
    ("read", "declaration"),
    [
        ("p[1]", "float acc[4], *p = out;"),
        ("tile.data", "Tile<float, 2> tile{n};"),
        ("rows", "auto (*rows)[4] = cast(out);"),
        ("i", "int i = 0;"),
        ("out + n", "float* out"),
        ("table", "__constant__ float table[4] = {1};"),
        ("threadIdx.x", None),
    ],
)
def test_names_in_scope_and_their_declarations(tmp_path, read, declaration):
    assert anchor(make_tree(tmp_path, SCOPES), reads=[read], before="here()").declaration(read) == declaration


@pytest.mark.parametrize(
    ("read", "part"), [("accu[0]", "Did you mean `acc`"), ("late", "not declared until k.cu:9"), ("gone", "has ended")]
)
def test_names_out_of_scope(tmp_path, read, part):
    tree = make_tree(tmp_path, SCOPES)
    assert refusal(tree, reads=[read], before="here()").startswith("k.toml:9: ")
    assert part in refusal(tree, vars=(read,), before="here()")


def test_a_name_that_a_macro_pastes_is_given_the_benefit_of_the_doubt(tmp_path):
    tree = make_tree(tmp_path, "#define TILE(x) float x##_tile[4]\n" + kernel("TILE(a);\nhere();"))
    assert anchor(tree, reads=["a_tile"], before="here()").line == 4


@pytest.mark.parametrize(
    ("body", "keys", "expected"),
    [
        ("a(1,\n2);", {"before": "a("}, (2, 3)),
        ("a();\nfloat x[4];\n\nb();", {"after": "a()"}, (3, 5)),
        ("for (int i = 0; i < n; i++)\na();", {"before": "for"}, (2, 2)),
        ("if (n)\na();", {"before": "a()"}, (3, 3)),
        ("a();", {"after": "a()"}, (3, 3)),
        ("if (n) a();", {"before": "a()"}, "on its line"),
        ("a(); b();", {"after": "a()"}, "on its line"),
        ("while (n)\na();", {"before": "while"}, "every iteration"),
        ("a();\ndo {\nb();\n} while (n);", {"after": "a()"}, "every iteration"),
        ("if (n) {\na();\n}\nb();", {"after": "a()"}, "no line with code"),
        ("if (n) return;\na();", {"after": "a()"}, "no line with code"),
        ("switch (n) {\ncase 0:\na();\ncase 1:\nb();\n}", {"after": "a()"}, "label"),
        ("#if A\na();\n#else\nb();\n#endif", {"after": "a()"}, "#if"),
    ],
)
def test_where_a_line_breakpoint_can_stand(tmp_path, body, keys, expected):
    found = anchor(make_tree(tmp_path, kernel(body)), **keys)
    if isinstance(expected, str):
        assert found.break_lines is None
        assert expected in found.no_break_reason
    else:
        assert found.break_lines == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "latin-1", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_sources_as_editors_save_them(tmp_path, encoding, newline):
    text = kernel("a();\n\ta();  // größe").replace("\n", newline).encode(encoding)
    assert anchor(make_tree(tmp_path, text), before="a(); // größe").line == 3


def test_a_kernel_in_a_python_string(tmp_path):
    path = tmp_path / "k.py"
    path.write_text(f"# it's {{\nsource = r'''\nextern \"C\" {kernel('a();')}'''\n")
    assert anchor(SourceTree([path], (), tmp_path), before="a()").line == 4


PIECES = [*"{}()[];:<>,=*\"'\n", "if", "else", "for", "do", "while", "case", "try", "catch", "operator", "struct"]
PIECES += [
    "a()",
    "a()",
    "x",
    "LOOP(i)",
    "UNROLL",
    "// m\n",
    "/*",
    "\n#if A\n",
    "\n#else\n",
    "\n#endif\n",
    "\n#pragma x\n",
]


@settings(derandomize=True, deadline=None, max_examples=400)
@given(pieces=st.lists(st.sampled_from(PIECES), max_size=25), cut=st.booleans())
def test_half_written_code_gives_an_anchor_or_a_message(tmp_path_factory, pieces, cut):
    text = kernel(" ".join(pieces))
    tree = make_tree(tmp_path_factory.getbasetemp() / "half-written", text[:-2] if cut else text)
    assert find_kernel(tree, "k").parameters == ("out", "n")
    for keys in ({"before": "a()"}, {"after": "a()"}, {"before": "// m"}, {"after": "// m"}, {"line": "2"}):
        with contextlib.suppress(InputError):
            found = anchor(tree, reads=["n"], **keys)
            assert found.declaration("out") is not None
            assert "TAP;" in insert(tree, [(found, "TAP;")])[found.file]
