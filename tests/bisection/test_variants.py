from dataclasses import replace

import pytest

from gpudbg.bisection.variants import Variants, shrinkable
from gpudbg.errors import InputError
from gpudbg.recipe.load import parse_recipe
from gpudbg.recipe.schema import Legal

RECIPE = """kernel = "k"
block = "9,9"

[program]
sources = ["k.cu"]
flags = "-I inc -D A -DTILE={T} -Xptxas -O1 --use_fast_math lib.a -lineinfo -lm"  # Kept.
cpu.flags = ["-DHOST"]
cuda.flags = ["-arch=sm_90"]
env = { FAST = "1", SLOW = "{M}" }

[params]
M = 128
T = 16
name = "x"

[tensors]
A = { shape = "M" }
"""


@pytest.fixture
def load(tmp_path):
    (tmp_path / "k.cu").touch()
    return lambda more="", **overrides: parse_recipe(RECIPE + more, tmp_path / "r.toml", overrides)


def test_a_flag_and_its_value_go_together_and_paths_are_not_searched(load):
    variants = Variants(load(), "cpu", ())
    assert variants.flags(variants.start) == (
        "-D A",
        "-DTILE=16",
        "-Xptxas -O1",
        "--use_fast_math",
        "-lineinfo",
        "-DHOST",
    )
    bare = variants.recipe(replace(variants.start, switches=())).program
    assert (bare.flags_for("cpu"), bare.env) == (("-I", "inc", "lib.a", "-lm"), {})
    assert bare.backend_flags["cuda"] == ("-arch=sm_90",)


def test_the_first_case_is_the_recipe_itself(load):
    variants = Variants(load(), "cpu", ("M",))
    assert variants.draft(variants.start).text == RECIPE


def test_a_smaller_case_keeps_overrides_and_fields_but_not_the_block(load):
    variants = Variants(load(T=8), "cpu", ("M",))
    draft = variants.draft(replace(variants.start, sizes=(3,), switches=variants.start.switches[1:], inputs="ones"))
    recipe = draft.recipe()
    assert (recipe.params["T"], recipe.program.env["SLOW"], recipe.blocks, recipe.inputs) == (8, "3", (), "ones")
    assert "-DTILE={T}" in draft.text
    assert "# Kept." in draft.text


def test_a_block_from_the_command_line_is_written(load):
    variants = Variants(replace(load(), blocks=((1, 2, 0),), iteration=3), "cpu", ())
    recipe = variants.recipe(variants.start)
    assert (recipe.blocks, recipe.iteration) == (((1, 2, 0),), 3)


def test_which_params_shrink_unasked(load):
    assert shrinkable(load()) == ["M"]
    listed = load("[shrink]\nT = [32, 8]\nM = { step = 64 }")
    assert shrinkable(listed) == ["T", "M"]
    assert listed.legal == {"T": Legal(values=(8, 32)), "M": Legal(64, 64)}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("m = {}", "Did you mean `M`"),
        ("name = {}", "not a param with a whole number"),
        ("M = { step = 0 }", "a whole number from 1"),
        ("M = { lest = 1 }", "Did you mean `least`"),
        ("M = []", "a list of whole numbers"),
        ("M = 64", "must be a table"),
    ],
)
def test_wrong_legal_values(load, line, message):
    with pytest.raises(InputError, match=message):
        load(f"[shrink]\n{line}")


@pytest.mark.parametrize(("name", "message"), [("m", "Did you mean `M`"), ("name", "Only a whole number")])
def test_what_cannot_shrink(load, name, message):
    with pytest.raises(InputError, match=message):
        Variants(load(), "cpu", (name,))
