"""Each kind of evidence finds its line from the output's model alone, on real nvcc's PTX."""

import pytest

import gpudbg
from gpudbg.judge.blame import leads, mending
from gpudbg.judge.blame.leads import Lead
from gpudbg.sim.operations import SourceLine
from gpudbg.source.context import LineContext, NameOrigin
from tests import machine

SOURCE = machine.FIXTURES / "blame" / "kernels.cu"
LINES = SOURCE.read_text().splitlines()
MODELS = {
    "tail": "np.broadcast_to(x.sum(axis=1, keepdims=True), x.shape)",
    "formula": "(np.sqrt(x * x + 1) - 3) / (np.sqrt(x * x + 1) - x * 0.25) * (x * x)",
    "special_case": "3 * np.where(x < 0, np.expm1(x), x)",
    "stale_slot": "np.broadcast_to((x * x).sum(axis=1, keepdims=True), x.shape)",
    "gather": "x[:, order]",
}


def line_of(text):
    return next(number for number, line in enumerate(LINES, 1) if line.endswith(text))


def check(kernel, folder):
    machine.tool("nvcc")
    (folder / "r.toml").write_text(
        f"""kernel = "{kernel}"
        program = {{ sources = ["{SOURCE}"], cwd = "{SOURCE.parent}", args = "{kernel}" }}
        [tensors]
        x = {{ shape = "4, 40" }}
        order = {{ shape = "40" }}
        y = {{ shape = "4, 40", expect = "{MODELS.get(kernel, "2 * x")}" }}"""
    )
    verdict = gpudbg.check(folder / "r.toml", backend="cpu", trace=True)
    assert (verdict.verdict, verdict.trace.status) == ("corrupt", "agrees")
    return verdict


@pytest.mark.parametrize(
    ("kernel", "why"),
    [
        ("pitch", "y[1,0] is made from x[0,32], and the model uses x[1,0]."),
        ("tail", "The model uses x[0,32] for y[0,0], and the kernel does not. Nothing in its block reads it."),
        ("formula", "The last values that the model has too are those of line 31."),
        ("special_case", "The wrong cells, such as y[0,2], go through line 41, and the right ones do not."),
        ("guard", "Nothing writes y[0,39]."),
        ("gather", "y[0,1] is made from x[0,3], and the model uses x[0,7]."),
        ("swapped", "did reach tile["),
        ("stale_slot", "more than once"),
        ("few_blocks", "Nothing writes y[3,8]. The grid has 4x1x1 blocks"),
    ],
)
def test_the_trace_and_the_model_alone_find_the_line(kernel, why, tmp_path, monkeypatch):
    monkeypatch.setattr(mending, "leads", lambda *arguments: [])
    blamed = {each.line: each.why for each in check(kernel, tmp_path).blame}
    assert len(blamed) <= 3 and why in blamed[line_of(f"// {kernel}")]


@pytest.mark.parametrize(
    ("kernel", "edit"),
    [("tail", "rounds up"), ("guard", "`<=` for the test"), ("gather", "1"), ("swapped", "swapped")],
)
def test_an_edit_that_mends_the_output_is_told_at_its_line(kernel, edit, tmp_path):
    blamed = {each.line: each for each in check(kernel, tmp_path).blame}[line_of(f"// {kernel}")]
    assert blamed.text == " ".join(LINES[blamed.line - 1].split())
    assert edit in blamed.why and "would be right" in blamed.why


def test_a_constant_that_the_line_does_not_show_is_told_as_the_compilers():
    assert mending._numbers_in("if (count2 > 1) y = 0.50f * x[16];") == {"1", "0.5", "16"}


def test_evenly_spread_weak_evidence_blames_no_line():
    def ranked(*weights):
        return [Lead(SourceLine("k.cu", number), weight, "") for number, weight in enumerate(weights)]

    assert not leads.narrows(ranked(1, 1, 0.98, 0.97, 0.95))
    assert not leads.narrows([])
    assert leads.narrows(ranked(1, 0.9, 0.9, 0.5, 0.4))
    assert len(leads.best(ranked(3, 0.5, 0.4))) == 1


def test_the_text_gives_what_has_no_instruction():
    context, use = LineContext(str(SOURCE), SOURCE.read_text()), line_of("sum += x[row * cols + col];")
    assert context.headers(use) == [use, use - 2]
    assert context.origins(use - 2, "rounds") == [NameOrigin("rounds", line_of("// tail"), "int")]
    assert context.index_names(use, "x") == ["x", "row", "cols", "col"]
    assert context.end_before(use, use + 2) == use + 1
    assert context.launches("few_blocks") == [line_of("// few_blocks")]


@pytest.mark.parametrize(
    ("name", "line", "why"),
    [
        ("adamw_step", 27, "That undoes what this line does"),
        ("embedding_bag", 14, "This line gives `acc` no value."),
        ("plane_wave_expand", 27, "With `+` for the difference"),
        ("rgb_to_nv12", 29, "Up to this line, that value also serves cells that are right."),
        ("row_cumsum", 31, "Waiting after this line would order them."),
        ("best_candidate", 27, "With `at` for the loaded value"),
        ("expert_router", 54, "Line 38 computes the right value"),
        ("fake_quant_backward", 39, "1,048,575 * 5,000 overflows 32 bits"),
        ("layer_norm", 22, "This line is the call."),
        ("motion_score", 9, "With 2 for 1"),
        ("multiply_reduce", 35, "This line overwrites it."),
        ("particle_drag", 7, "With `__shfl_xor_sync` for the shuffle"),
        ("rgba_to_nv12", 30, "This line takes up its neighbour, and leaves it out."),
        ("ctc_first_beam", 18, "overlap in `arena`"),
        ("row_layernorm", 32, "would be right"),
        ("upsample3d_grad", 20, "With `w1` for"),
        ("splat_depth_range", 30, "With `last` left as it was"),
        ("unpack_w4_tile", 32, "Up to this line, that value also serves cells that are right."),
    ],
)
@pytest.mark.slow
def test_a_reported_kind_of_bug_has_its_line_and_its_reason(name, line, why):
    machine.tool("nvcc")
    (recipe,) = SOURCE.parent.glob(f"reports/*/{name}/recipe.toml")
    verdict = gpudbg.check(recipe, backend="cpu", trace=True)
    assert why in {each.line: each.why for each in verdict.blame}[line]


@pytest.mark.slow
def test_an_unset_element_points_at_the_store_that_missed_it(monkeypatch):
    machine.tool("nvcc")
    monkeypatch.setattr(mending, "leads", lambda *arguments: [])
    (recipe,) = SOURCE.parent.glob("reports/*/plaquette_action/recipe.toml")
    blamed = {each.line: each.why for each in gpudbg.check(recipe, backend="cpu", trace=True).blame}
    assert blamed[30].endswith("This line decides which elements of `partial` are written.")


def test_the_text_knows_branches_of_the_preprocessor_and_the_end_of_a_pass():
    text = """__global__ void k(float* y, int n) {
      float sum, scale = 2;
      for (int i = 0; i < n; i++) {
    #ifdef FIXED
        sum = 0;
    #else
        sum += scale;
        sum *= 2;
    #endif
        y[i] = sum;
      }
    }"""
    context = LineContext("k.cu", text)
    assert [context.branch_lines(line) for line in (5, 7, 10)] == [[5], [7, 8], []]
    assert context.uninitialised(7) == [NameOrigin("sum", 2, "float")]
    assert (context.end_of_pass(7, 5), context.end_of_pass(7, 2)) == (10, None)


@pytest.mark.slow
def test_the_line_that_sets_a_variable_is_blamed_with_its_use():
    machine.tool("nvcc")
    recipe = machine.EXAMPLES / "reports" / "blind" / "sh_encode_backward" / "recipe.toml"
    blamed = {each.line: each.why for each in gpudbg.check(recipe, backend="cpu", trace=True).blame}
    assert blamed[11].endswith("This line sets `width`.") and 12 in blamed
