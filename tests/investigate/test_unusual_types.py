"""Complex numbers, four-bit values and an unusual path, from the harness's inputs to the blamed line."""

import shutil

import pytest

import gpudbg
from tests import machine

pytestmark = pytest.mark.filterwarnings("error::numpy.exceptions.ComplexWarning")
REALS = {"complex64": "float", "complex128": "double"}


@pytest.fixture(autouse=True)
def with_trace(monkeypatch):
    monkeypatch.delenv("GPUDBG_NO_TRACE")


def check(folder, kernel, tensors, flags):
    machine.tool("nvcc")
    folder.mkdir(exist_ok=True)
    shutil.copy(machine.FIXTURES / "kernels" / "complex.cu", folder)
    (folder / "recipe.toml").write_text(
        f"""kernel = "{kernel}"
        program = {{ sources = ["complex.cu"], flags = "{flags}" }}
        harness = {{ grid = 2, block = 32 }}
        [tensors]
        {tensors}"""
    )
    return gpudbg.check(folder / "recipe.toml", backend="sim")


def multiply(folder, dtype, mistake):
    tensors = f"""x = {{ dtype = "{dtype}", shape = 66 }}
        y = {{ dtype = "{dtype}", shape = 64, expect = "x[:64] * x[1:65]" }}"""
    return check(folder, "multiply", tensors, f"-DREAL={REALS[dtype]} -DMISTAKE={mistake}")


def test_a_right_complex_kernel_is_clean(tmp_path):
    assert multiply(tmp_path, "complex64", mistake=0).verdict == "clean"


@pytest.mark.parametrize(
    ("dtype", "mistake", "line"), [("complex64", 1, 13), ("complex128", 1, 13), ("complex64", 2, 9)]
)
@pytest.mark.slow
def test_a_wrong_complex_kernel_gets_its_line(tmp_path, dtype, mistake, line):
    verdict = multiply(tmp_path, dtype, mistake)
    assert (verdict.verdict, verdict.blame[0].line) == ("corrupt", line)
    assert 11 not in [each.line for each in verdict.blame if "would be right" in each.why]


def test_an_output_of_four_bit_values_is_analysed_to_the_end(tmp_path):
    tensors = """x = { dtype = "uint8", shape = 128 }
        y = { dtype = "uint4", shape = 128, expect = "x" }"""
    verdict = check(tmp_path, "pack", tensors, "-DREAL=float -DMISTAKE=0")
    assert (verdict.verdict, verdict.blame[0].line) == ("corrupt", 23)
    assert "not analysed" not in verdict.trace.reason


def test_a_folder_with_an_accent_in_its_name_hides_no_line(tmp_path):
    blamed = multiply(tmp_path / "josé", "complex64", mistake=2).blame[0]
    assert (blamed.file, blamed.line) == (str(tmp_path / "josé" / "complex.cu"), 9)
