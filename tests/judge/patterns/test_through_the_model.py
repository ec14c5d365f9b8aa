"""Mistakes that show only by evaluating the model again: in any sum, and behind a model's functions."""

from collections import Counter

import numpy as np
import pytest

from gpudbg import dtypes
from tests.judge import simulated as sim

MODEL = """
import numpy as np

def by_rows(x):
    return np.array([row.sum() for row in x])

def scaled_in_place(x, w):
    total = x @ w
    total *= 3
    return total + 5

def window(u, z, y, x):
    return np.pad(u, 1)[z:, y:, x:][:4, :5, :6]

def doubled(u):
    return 2 * u
"""

# Each `expect`, and the same from the sums of X's rows, plain or weighted by w, and their length.
SUMS = {
    "X.sum(axis=1)": lambda plain, weighted, length: plain,
    "np.sum(X.T, 0)[::-1]": lambda plain, weighted, length: plain[::-1],
    "(X * w).mean(-1, keepdims=True)": lambda plain, weighted, length: weighted / length,
    "X @ w": lambda plain, weighted, length: weighted,
    "w.dot(X.T)": lambda plain, weighted, length: weighted,
    "np.einsum('...k,k', X, w)": lambda plain, weighted, length: weighted,
    "np.einsum('ki,k->i', X.T, w)": lambda plain, weighted, length: weighted,
    "X.reshape(len(X), 4, -1).sum((1, 2))": lambda plain, weighted, length: plain,
    "np.arcsinh(X.sum(1) / 1000)": lambda plain, weighted, length: np.arcsinh(plain / 1000),
    "by_rows(X)": lambda plain, weighted, length: plain,
    "scaled_in_place(X, w)": lambda plain, weighted, length: 3 * weighted + 5,
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.py"
    path.write_text(MODEL)
    return path


def patterns(expect, actual, model=None, **inputs):
    """Of a tensor at exit. Empty if it passes."""
    recipe = sim.recipe([*map(sim.tensor, inputs), sim.tensor("Y", expect)], model=model)
    run = sim.run(inputs | {"Y": np.zeros_like(actual)}, {"Y": actual})
    sim.judged(recipe, run)
    return run.at_exit["Y"].finding.patterns


def data(random, shape, dtype):
    styles = [lambda: random.integers(-4, 5, shape), lambda: random.integers(0, 100, shape)]
    if dtypes.is_float(dtype):
        styles += [lambda: random.normal(0, 1, shape), lambda: random.uniform(0, 1, shape)]
        styles += [lambda: random.integers(-9, 10, shape) / 10]
    return styles[random.integers(len(styles))]().astype(dtype)


def some_sum(random, rows):
    """An `expect`, its inputs, and what a kernel gives that counts each term of each row so many times."""
    dtype = dtypes.parse(random.choice(["f32", "f32", "f16", "bf16", "f64", "i8", "i32"]))
    length = 4 * int(2 ** random.uniform(1, 7))
    x, w = data(random, (rows, length), dtype), data(random, length, dtype)
    expect = str(random.choice(list(SUMS)))
    is_whole = dtypes.is_integer(dtype) and "mean" not in expect and "arcsinh" not in expect
    wide = np.int32 if is_whole else np.float64 if dtype == np.float64 else np.float32
    stored = dtype if dtype.name == "bfloat16" else wide

    def kernel(counts=1, values=x):
        terms = (values.astype(wide) * counts).astype(wide)
        return SUMS[expect](terms.sum(1), (terms * w.astype(wide)).sum(1), length).astype(stored)

    return expect, {"X": x, "w": w}, kernel


def miscount(random, way, rows, length):
    k = np.arange(length)
    start = random.integers(1, length - 1)
    run = (k >= start) & (k < random.integers(start + 1, length))
    return {
        "tail": k < start,
        "head": k >= start,
        "half": k < length // 2,
        "stride": k % random.choice([2, 3, 4]) != 1,
        "one of each few": k % 4 == 0,
        "run": ~run if length <= 256 else k // 16 != 2,
        "twice": 1 + (k >= start),
        "shares": k // (length // 2) == np.arange(rows)[:, None] % 2,
    }[way]


def planted(way, count, model, rows=(8, 100)):
    for number in range(count):
        random = np.random.default_rng([number, *way.encode()])
        height = int(random.integers(*rows))
        expect, inputs, kernel = some_sum(random, height)
        found = patterns(expect, kernel(miscount(random, way, *inputs["X"].shape)), model, **inputs)
        yield found[0].kind if found else "passes"


def unrelated(count, model):
    for number in range(count):
        random = np.random.default_rng([number, 1])
        expect, inputs, kernel = some_sum(random, int(random.choice([1, 1, 1, 2, 3, 8, 40])))
        stored, right, x = kernel().dtype, dtypes.widen(kernel()), inputs["X"]
        size = np.abs(right).mean() * 10 ** random.uniform(-4, 0)
        wrong = [
            right + random.normal(0, size, right.shape),
            right + random.integers(-3, 4, right.shape),
            right + random.integers(1, 50),
            right * random.choice([0.5, 0.25, 0.75, 2, -1, random.uniform(0, 2)]),
            np.where(np.arange(right.size) == 0, right + random.normal(0, size), right),
            kernel(values=data(random, x.shape, x.dtype)),
            kernel(values=np.where(random.random(x.shape) < 0.2, data(random, x.shape, x.dtype), x)),
        ][number % 7]
        yield number, patterns(expect, wrong.astype(stored), model, **inputs)


@pytest.mark.parametrize("way", ["tail", "head", "half", "stride", "one of each few", "run", "twice", "shares"])
def test_miscounted_terms_are_named(model, way):
    kinds = Counter(planted(way, 15, model))
    assert kinds["missing-terms"] >= 11
    assert set(kinds) <= {"missing-terms", "unclassified", "passes"}


def test_other_errors_in_a_sum_are_not_missing_terms(model):
    named = [number for number, found in unrelated(140, model) if "missing-terms" in {one.kind for one in found}]
    assert named == []


X = np.random.default_rng(0).normal(size=(12, 96)).astype(np.float32)
K = np.arange(96)


@pytest.mark.parametrize(
    ("counts", "words"),
    [
        (K < 64, "`X.sum(1)` stops after 64 terms of 96"),
        (K > 0, "of the 96 terms of `X.sum(1)`, term 0 is missing"),
        (K % 2 == 0, "odd terms are missing"),
        (K % 32 < 16, "terms 16-31 of every 32 are missing"),
        (K % 8 == 0, "every 8th term is all that was added"),
        (1 + (K // 8 == 3), "terms 24-31 are counted twice"),
        (np.arange(12)[:, None] % 4 == K % 4, "only one of 4 shares of the 96 terms"),
    ],
)
def test_the_message_says_which_terms(counts, words):
    assert words in patterns("X.sum(1)", (X * counts).sum(1).astype(np.float32), X=X)[0].message


def test_one_number_is_enough_only_if_chance_is_unlikely():
    def kind(x):
        return patterns("X.sum()", x.ravel()[:896].sum(keepdims=True), X=x)[0].kind

    assert kind(X) == "missing-terms"
    assert kind(np.rint(X).astype(np.int32)) == kind(np.rint(X)) == kind(np.ones_like(X)) == "unclassified"


def test_terms_that_repeat_are_not_told_apart():
    x = np.tile(X[:, :32], 3)
    assert patterns("X.sum(1)", x[:, 1:].sum(1), X=x)[0].kind == "unclassified"
    assert patterns("X.sum(1)", x[:, :64].sum(1), X=x)[0].kind == "scaled"


def test_a_sum_is_followed_through_rounding_and_clamping():
    x = np.rint(X * 40).astype(np.int32)
    actual = np.maximum(x[:, :80].sum(1) * 1518500250 >> 31, -200).astype(np.int32)
    found = patterns("np.maximum(X.sum(1) * 1518500250 >> 31, -200)", actual, X=x)
    assert "stops after 80 terms" in found[0].message


def test_the_one_sum_at_fault_is_named_among_several():
    actual = X[:, :90].sum(1) / (X * X).sum(1)
    assert "`X.sum(1)` stops after 90" in patterns("X.sum(1) / (X * X).sum(1)", actual, X=X)[0].message


def test_a_model_that_refuses_other_results_is_still_judged(tmp_path):
    (tmp_path / "m.py").write_text("def checked(x):\n    s = x.sum(1)\n    assert (s == sum(x.T)).all()\n    return s")
    x = np.rint(X * 40).astype(np.int32)
    assert patterns("checked(X)", x[:, :80].sum(1), tmp_path / "m.py", X=x)[0].kind == "unclassified"


def window_patterns(model, u, corner, read):
    """Of a shared buffer that should hold a padded window of `u`, and holds `read(z, y, x)` inside it."""
    z, y, x = (axis + first - 1 for axis, first in zip(np.indices((4, 5, 6)), corner, strict=True))
    inside = (np.minimum(np.minimum(z, y), x) >= 0) & (z < u.shape[0]) & (y < u.shape[1]) & (x < u.shape[2])
    visit = sim.visit("s", {"b": sim.shared(np.where(inside, read(z, y, x), 0).astype(u.dtype))})
    stage = sim.stage("s", sim.buffer("b", f"window(U, *{corner})"))
    return sim.judged(
        sim.recipe([sim.tensor("U")], [stage], model=model), sim.run({"U": u}, {}, [visit])
    ).verdict.patterns


@pytest.mark.parametrize("seed", range(12))
def test_a_pitch_is_named_behind_a_function_and_noise_is_not(model, seed):
    random = np.random.default_rng(seed)
    _, height, width = shape = random.integers(7, 20, 3).tolist()
    u = random.uniform(-120, 120, shape).astype(dtypes.parse(random.choice(["f32", "f16", "bf16", "i32", "i8"])))
    corner, less = tuple(random.integers(0, 3, 3).tolist()), int(random.integers(1, 3))

    def read_with(plane, row):
        return window_patterns(model, u, corner, lambda z, y, x: u.take(z * plane + y * row + x, mode="clip"))[0]

    narrow = width - less
    assert f"U was read with a row pitch of {narrow}, not {width}" == read_with(height * narrow, narrow).message
    short = (height - less) * width
    assert f"U was read with a plane pitch of {short}, not {height * width}" == read_with(short, width).message
    noise = window_patterns(model, u, corner, lambda z, y, x: random.choice(u.ravel(), z.shape))
    assert "wrong-stride" not in {one.kind for one in noise}


def test_arithmetic_on_a_tensor_that_counts_up_is_not_taken_for_a_copy(model):
    u = np.arange(1, 401, dtype=np.int32).reshape(20, 20)
    found = patterns("doubled(U)[:8]", 2 * u[:8] + 20, model, U=u)
    assert not any(" U" in one.message for one in found)


def test_a_diagnosis_does_not_repeat_what_the_model_prints(tmp_path, capsys):
    (tmp_path / "m.py").write_text("def loud(x):\n    print('called')\n    return x.sum(1)")
    assert patterns("loud(X)", X[:, :80].sum(1), tmp_path / "m.py", X=X)[0].kind == "missing-terms"
    assert capsys.readouterr() == ("", "called\n")


TABLE = np.random.default_rng(0).normal(size=(16, 32)).astype(np.float32)


@pytest.mark.parametrize("pitch", [32, 36])
def test_a_padded_input_is_read_with_the_wrong_pitch(pitch):
    rows, columns = np.mgrid[4:12, :32]
    visit = sim.visit("s", {"b": sim.shared(np.pad(TABLE, ((0, 0), (0, 2))).take(rows * pitch + columns))})
    recipe = sim.recipe([sim.tensor("T", strides="34, 1")], [sim.stage("s", sim.buffer("b", "T[4:12]"))])
    found = sim.judged(recipe, sim.run({"T": TABLE}, {}, [visit])).verdict.patterns
    assert found[0].message == f"T was read with a row pitch of {pitch}, not 34"


def test_a_padded_output_is_written_with_the_wrong_pitch():
    actual = np.append(2 * TABLE, np.zeros(32, np.float32)).reshape(16, 34)[:, :32].copy()
    recipe = sim.recipe([sim.tensor("T"), sim.tensor("Y", "2 * T", strides="34, 1")])
    found = sim.judged(recipe, sim.run({"T": TABLE, "Y": TABLE * 0}, {"Y": actual})).verdict.patterns
    assert found[0].message == "written with a row pitch of 32, not 34"


def test_an_input_is_never_said_to_be_written():
    actual = np.pad(TABLE, ((0, 0), (0, 2))).ravel()[:512].reshape(16, 32)
    assert patterns("T", actual, T=TABLE)[0].message == "written with a row pitch of 34, not 32"


@pytest.mark.parametrize(
    ("blocks", "mistake", "words"),
    [
        (4, lambda d: d * 15 / 16, "are 15/16 times"),
        (2, lambda d: d * 15 / 16, "no known pattern"),
        (4, lambda d: d + 0.2, "no known pattern"),
        (4, lambda d: d**1.1, "no known pattern"),
    ],
)
def test_other_blocks_bear_out_the_factor_of_a_single_value(blocks, mistake, words):
    visits = [
        sim.visit("s", {"d": sim.private(np.full(sim.THREADS, mistake(TABLE[block].max())))}, block)
        for block in range(blocks)
    ]
    recipe = sim.recipe([sim.tensor("T")], [sim.stage("s", sim.buffer("d", "T[bx].max()"))])
    found = sim.judged(recipe, sim.run({"T": TABLE}, {}, visits, grid=(blocks, 1, 1))).verdict.patterns
    assert words in found[0].message
