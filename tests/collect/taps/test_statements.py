from gpudbg.collect.taps.statements import key_of, statement
from gpudbg.recipe.schema import Buffer, Stage


def stage(*reads, vars=()):
    buffers = tuple(Buffer(name=f"b{number}", place="", read=read) for number, read in enumerate(reads))
    return Stage(name="lds", place="", buffers=buffers, vars=vars)


def test_an_expression_is_tapped_once_however_it_is_spaced():
    assert statement(stage("a[i + 1]", "a[i+1]", "k", vars=("k",))) == 'GPUDBG_TAP("lds", a[i+1], k);'
    assert key_of("lds", "a[i + 1]") == key_of("lds", "a[i+1]") != key_of("tile", "a[i+1]")


def test_a_comma_that_would_split_the_macro_gets_parentheses():
    assert statement(stage("(Pair<int, 2>*)p", "cast<int, 2>(p)")).endswith("(Pair<int, 2>*)p, (cast<int, 2>(p)));")


def test_no_buffers_and_many_buffers():
    assert statement(stage()) == 'GPUDBG_TAP("lds");'
    assert statement(stage(*(f"v{number}" for number in range(17)))).endswith('v15); GPUDBG_TAP("lds", v16);')
