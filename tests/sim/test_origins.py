"""Following values backwards with `Origins` and forwards with `Taint`. The two must tell the same story."""

import numpy as np
import pytest

from gpudbg.sim import operations as ops
from gpudbg.sim.origins import MEMORY, Datum, Origins
from gpudbg.sim.shadow import Taint
from gpudbg.sim.trace import LAUNCH
from tests.sim.launching import COUNT, INPUT, X, Y, output, trace_of

FILE = "executor.cu"
ROW_AND_COLUMN = {*range(32, 48), *range(5, 256, 16)}
CASES = [
    ("reverses_and_scales", 64, 3, {60, 200}),
    ("reverses_and_scales", 64, 50, set()),
    ("packs_halves", 64, 40, {80, 81}),
    ("shuffles_and_selects", 64, 33, {34}),
    ("shuffles_and_selects", 64, 50, {50}),
    ("sums_atomically", 64, 0, set(range(64))),
    ("multiplies", 32, 2 * 16 + 5, ROW_AND_COLUMN),
    ("copies_asynchronously", 64, 30, {165}),
    ("copies_asynchronously", 64, 1, set()),
]
"""The kernel, its threads, a cell of `y`, and the cells of `x` that it is made from."""


def inputs_behind(origins, location, size):
    start = origins.trace.memory.location(X)
    data = origins.ancestry(origins.in_memory(location, size))
    offsets = (each.offset - start for each in data if (each.step, each.register) == (LAUNCH, MEMORY))
    return {offset // 4 for offset in offsets if 0 <= offset < 4 * COUNT}


def cell(trace, address, index):
    return trace.memory.location(address) + 4 * index


@pytest.mark.parametrize(("kernel", "threads", "index", "expected"), CASES)
def test_an_output_is_followed_back_to_its_inputs(kernel, threads, index, expected):
    trace = trace_of(FILE, kernel, threads=threads)
    assert inputs_behind(Origins(trace), cell(trace, Y, index), 4) == expected


@pytest.mark.parametrize(("kernel", "threads", "index", "expected"), CASES)
def test_an_input_is_followed_forwards_to_the_same_outputs(kernel, threads, index, expected):
    trace = trace_of(FILE, kernel, threads=threads)
    for source in {*sorted(expected)[:2], 0, 34, 61, 252}:
        taint = Taint(trace)
        taint.mark(Datum(LAUNCH, 0, MEMORY, cell(trace, X, source), 4))
        taint.run()
        assert taint.memory[cell(trace, Y, index) :][:4].any() == (source in expected)


def test_halves_that_change_places_are_kept_apart():
    trace = trace_of(FILE, "packs_halves")
    assert [inputs_behind(Origins(trace), cell(trace, Y, 40) + offset, 2) for offset in (0, 2)] == [{81}, {80}]


def test_an_atomic_returns_what_the_threads_before_it_added():
    trace = trace_of(FILE, "sums_atomically")
    assert output(trace)[4] == INPUT[:3].sum()
    assert inputs_behind(Origins(trace), cell(trace, Y, 4), 4) == {0, 1, 2}


def test_the_terms_of_a_product_add_up_to_it():
    trace = trace_of(FILE, "multiplies", threads=32)
    origins = Origins(trace)
    data = origins.ancestry(origins.in_memory(cell(trace, Y, 37), 4))
    product = next(each for each in data if isinstance(trace.operation(each.step), ops.MatrixProduct))
    pairs, _ = origins.terms(product)
    assert len(pairs) == 16
    half = np.dtype("float16")
    assert sum(float(origins.number(a, half)) * float(origins.number(b, half)) for a, b in pairs) == output(trace)[37]


def test_a_store_gives_its_thread_value_address_and_condition():
    trace = trace_of(FILE, "reverses_and_scales")
    origins = Origins(trace)
    [stored] = origins.in_memory(cell(trace, Y, 3), 4)
    assert (stored.thread, origins.number(stored, np.dtype("float32"))) == (3, INPUT[60] * INPUT[200])
    assert [origins.bits(each) for each in origins.address_sources(stored)] == [Y + 12]
    step, predicate = origins.condition(stored.step, 3)
    assert isinstance(trace.operation(step), ops.Branch)
    assert sorted(origins.bits(each) for each in origins.sources(predicate)) == [3, 48]


def test_memory_is_known_at_any_moment():
    trace = trace_of(FILE, "reverses_and_scales")
    origins, location = Origins(trace), cell(trace, Y, 3)
    [stored] = origins.in_memory(location, 4)
    assert [each.step for each in origins.in_memory(location, 4, stored.step)] == [LAUNCH]
