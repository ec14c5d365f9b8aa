import pytest

from gpudbg.source.kernels import find_kernel, kernel_names
from tests.source.sources import make_tree


@pytest.mark.parametrize(
    ("text", "parameters"),
    [
        ("__global__ void k(void) {}", ()),
        (
            'extern "C" { __global__ void k(const float* __restrict__ a, unsigned int, unsigned n) {} }',
            ("a", None, "n"),
        ),
        ("namespace a::b { template <int N = f(2)> __global__ void __launch_bounds__(N, 2) k(T<N, 2> t) {} }", ("t",)),
        (
            "template <bool B = 1 < 2> __global__ void k(const Params, ns::Type, int n = 1 << 2, int m = 0) {}",
            (None, None, "n", "m"),
        ),
        ("__global__ __attribute__((foo(1))) void k(float (*rows)[4], float x[N]) {}", ("rows", "x")),
        ("[[using a: b]] static __global__ auto k(const __grid_constant__ Map map) -> void {}", ("map",)),
        ("template <> __global__ void k<Tile<4>>(half* p) {}", ("p",)),
        ("CUTLASS_GLOBAL void k(typename Op::Params params) {}", ("params",)),
        ("ENTRY void k(int n) {}", ("n",)),
        ("template <class... A> __global__ void k(int n, A... rest) {}", ("n", None)),
        ("__global__ void k(int a,\n#if B\nint b,\n#endif\nint c) {}", ("a", None)),
        ("__global__ void k(int a, int b) {}\n__global__ void k(int a, float c) {}", ("a", None)),
        ("__global__ void k(int);\nvoid k(float host) {}\n__global__ void k(int n) {}", ("n",)),
        ("struct ALIGN(8) S { S() : a{1}, b(2) {} int operator()(int) { } };\n__global__ void k(S s) {}", ("s",)),
    ],
)
def test_parameters(tmp_path, text, parameters):
    assert find_kernel(make_tree(tmp_path, text), "k").parameters == parameters


def test_a_kernel_in_a_header(tmp_path):
    header = "// __global__ void old() {}\ntemplate <class T>\n__global__ void k(T* p)\n{\n}\n__device__ void f() {}"
    tree = make_tree(tmp_path, "#include <h.h>\nint main() {}", {"inc/h.h": header}, ["-I", "inc"])
    found = find_kernel(tree, "k")
    assert (found.file, found.line, found.last_line) == (tmp_path / "inc/h.h", 3, 5)
    assert kernel_names(tree) == ["k"]
    assert find_kernel(tree, "ns::k<a::b>") == found
    assert [find_kernel(tree, name) for name in ("main", "f", "old")] == [None, None, None]
