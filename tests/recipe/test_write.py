import tomllib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpudbg.errors import InputError
from gpudbg.recipe.draft import Draft, literal
from gpudbg.recipe.load import load_recipe

COMMENTED = """\
# The GEMM's recipe.
kernel = "k"  # plain name

[program]
sources = ["k.cu"]

# Sizes.
[params]
M = 128  # rows

# First the loads.
[[stage]]
name = "load"
before = "a;"
buffers.As = { expect = "A" }  # shared

# Then the sums.
[[stage]]
name = "sum"
before = "b;"
"""
STYLES = {
    "dotted": COMMENTED,
    "headers": 'kernel = "k"\n[program]\nsources = "k.cu"\n[program.env]\nX = "1"\n[tensors.A]\nshape = 4\n'
    '[[stage]]\nname = "load"\n[stage.buffers.As]\nexpect = "A"\n[[stage]]\nname = "sum"\n[stage.buffers]\nc = {}',
    "inline": 'kernel = "k"\nprogram = { sources = ["k.cu"] }\n'
    'stage = [\n{ name = "load", buffers = { As = { expect = "A" } } },\n{ name = "sum" }]\n',
    "all dotted": 'kernel = "k"\nprogram.sources = ["k.cu"]\nparams.M = 1\n'
    '[[stage]]\nname = "load"\nbuffers.As.expect = "A"\n[[stage]]\nname = "sum"\nbuffers = ["c"]\n',
}


@pytest.fixture
def path(tmp_path):
    (tmp_path / "k.cu").touch()
    return tmp_path / "k.toml"


def test_a_new_recipe_reads_like_one_written_by_hand(path):
    draft = Draft.new(path, "k")
    draft.add_stage("lds", {"before": 'puts("x")'})
    draft.set_buffer("lds", "a[0]", {"from": "A", "dtype": "half"})
    draft.set_buffer("lds", "As", {})
    draft.set_stage("lds", {"vars": ["k0"]})
    draft.set_tensor("A", {"shape": "M"})
    draft.set_program({"sources": ["k.cu"]})
    draft.set_flags(["-O2"], "cuda")
    draft.set_params({"M": 64})
    draft.set_top({"block": "1,0,0", "iteration": 2})
    draft.save()
    assert path.read_text() == (
        'format = 1\nkernel = "k"\nblock = "1,0,0"\niteration = 2\n\n'
        '[program]\nsources = ["k.cu"]\ncuda.flags = ["-O2"]\n\n[params]\nM = 64\n\n'
        '[tensors]\nA = { shape = "M" }\n\n'
        '[[stage]]\nname = "lds"\nbefore = \'puts("x")\'\nvars = ["k0"]\n'
        'buffers."a[0]" = { from = "A", dtype = "half" }\nbuffers.As = {}\n'
    )
    assert load_recipe(path).blocks == ((1, 0, 0),)


def test_comments_stay_with_what_they_describe(path):
    draft = Draft(COMMENTED, path)
    draft.set_params({"M": 64, "N": 2})
    draft.set_buffer("load", "As", {"atol": 0.5})
    draft.set_buffer("load", "Bs", {})
    draft.set_tensor("A", {"shape": "M"})
    assert draft.text == COMMENTED.replace(
        "M = 128  # rows\n", 'M = 64  # rows\nN = 2\n\n[tensors]\nA = { shape = "M" }\n'
    ).replace('"A" }  # shared\n', '"A", atol = 0.5 }  # shared\nbuffers.Bs = {}\n')


def test_a_removed_stage_takes_only_its_own_comment(path):
    draft = Draft(COMMENTED, path)
    draft.remove_stage("load")
    assert draft.text == COMMENTED[: COMMENTED.index("# First")] + COMMENTED[COMMENTED.index("# Then") :]


@pytest.mark.parametrize("style", STYLES)
def test_every_edit_works_in_every_style_of_toml(path, style):
    draft = Draft(STYLES[style], path)
    draft.set_top({"inputs": "ones"})
    draft.set_env({"Y": "2"})
    draft.set_flags(["-DX=" + literal("{M}")])
    draft.set_params({"N": 3})
    draft.set_tensor("A", {"shape": "N", "dtype": "f32"})
    draft.set_buffer("load", "As", {"expect": None})
    draft.set_buffer("load", "Bs", {"from": "A"})
    draft.set_buffer("sum", "acc", {"expect": "A"})
    draft.remove_buffer("sum", "c")
    draft.add_stage("last", {"line": "k.cu:3"})
    recipe = draft.recipe()
    assert (recipe.inputs, recipe.program.env["Y"], recipe.program.flags) == ("ones", "2", ("-DX={M}",))
    assert (recipe.params["N"], recipe.tensors[0].shape) == (3, "N")
    assert [{each.name: each.expect or each.source for each in stage.buffers} for stage in recipe.stages] == [
        {"As": None, "Bs": "A"},
        {"acc": "A"},
        {},
    ]
    draft.remove_stage("load")
    assert [stage.name for stage in draft.recipe().stages] == ["sum", "last"]


def test_paths_follow_a_recipe_to_another_folder(path):
    (path.parent / "model.py").touch()
    (path.parent / "out").mkdir()
    draft = Draft(COMMENTED, path)
    draft.set_top({"model": "model.py"})
    draft.set_buffer("load", "As", {"expect": "load('ref.npy')[it]"})
    before = draft.recipe()
    draft.save(path.parent / "out" / "small.toml")
    after = load_recipe(draft.path)
    assert (after.model, after.program.sources, after.program.cwd) == (
        before.model,
        before.program.sources,
        path.parent,
    )
    assert after.stages[0].buffers[0].expect == "load('../ref.npy')[it]"
    assert tomllib.loads(draft.text_at(path))["program"] == {"sources": ["k.cu"]}


def test_a_draft_that_would_not_load_leaves_the_file_alone(path):
    path.write_text(COMMENTED)
    draft = Draft(COMMENTED, path)
    draft.set_buffer("load", "As", {"from": "A"})
    with pytest.raises(InputError, match="cannot be used together"):
        draft.save()
    assert path.read_text() == COMMENTED


def test_windows_line_ends_are_kept(path):
    Draft(COMMENTED.replace("\n", "\r\n"), path).save()
    assert path.read_bytes() == COMMENTED.replace("\n", "\r\n").encode()


def test_an_unknown_or_repeated_stage_is_refused(path):
    draft = Draft(COMMENTED, path)
    with pytest.raises(InputError, match="Did you mean `load`"):
        draft.remove_stage("laod")
    with pytest.raises(InputError, match="already"):
        draft.add_stage("sum", {})


@settings(derandomize=True, deadline=None, max_examples=60)
@given(style=st.sampled_from(list(STYLES)), name=st.text(min_size=1), value=st.text())
def test_any_text_is_written_as_itself(tmp_path_factory, style, name, value):
    draft = Draft(STYLES[style], tmp_path_factory.getbasetemp() / "k.toml")
    draft.set_buffer("load", name, {"expect": value})
    assert tomllib.loads(draft.text)["stage"][0]["buffers"][name]["expect"] == value


def test_the_compile_commands_are_found_from_another_folder(path):
    draft = Draft('kernel = "k"\n[program]\ncommand = "build/app"\ncompile_commands = "build"\n', path)
    program = tomllib.loads(draft.text_at(path.parent / "out" / "small.toml"))["program"]
    assert (program["cwd"], program["compile_commands"]) == ("..", "../build")
