import lzma

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpudbg.mi import records
from tests import machine

seeded = settings(derandomize=True, deadline=None, max_examples=300)
RECORDED = [
    line
    for path in sorted((machine.FIXTURES / "run_control").glob("*.mi.xz"))
    for line in lzma.decompress(path.read_bytes()).decode().splitlines()
    if not line.startswith("->") and len(line) < 2000
]


def test_a_result_has_its_token_and_fields():
    record = records.parse('12^done,bkpt={number="1",groups=["i1"]},stack=[frame={level="0"},frame={level="1"}]')
    assert (record.kind, record.name, record.token) == ("result", "done", 12)
    assert record.fields == {"bkpt": {"number": "1", "groups": ["i1"]}, "stack": [{"level": "0"}, {"level": "1"}]}


def test_every_recorded_stop_is_understood():
    stops = [records.parse(line) for line in RECORDED if line.startswith("*stopped")]
    assert len(stops) > 20
    assert all("reason" in stop.fields for stop in stops)


def test_a_breakpoints_commands_do_not_hang_the_parser():
    fields = records.parse('=breakpoint-modified,bkpt={number="1",script={"a","b"},times="2"}').fields
    assert fields["bkpt"] == {"number": "1", "script": ["a", "b"], "times": "2"}


@pytest.mark.parametrize(
    "text", ['^done,"Command requires CUDA focus.\\n"', '^done,a={b="1"', '^done,a=["1"}', "^done,a="]
)
def test_a_record_that_breaks_the_grammar_has_no_fields(text):
    assert records.parse(text).fields == {}


def test_bytes_that_are_not_utf8_do_not_lose_the_record():
    assert records.parse('^done,file="caf\\351.cu",line="3"').fields["line"] == "3"
    assert records.parse('~"caf\\303\\251\\n"').text == "café\n"


@seeded
@given(st.text(st.characters(exclude_categories=["Cs"])))
def test_quoted_text_is_one_line_and_comes_back_whole(text):
    assert "\n" not in records.quote(text)
    assert records.parse("~" + records.quote(text)).text == text


@seeded
@given(st.sampled_from(RECORDED), st.integers(0, 2000), st.integers(0, 12), st.text('{}[]",=\\a1', max_size=3))
def test_a_damaged_record_is_parsed_or_has_no_fields(line, start, length, inserted):
    start %= len(line) + 1
    record = records.parse(line[:start] + inserted + line[start + length :])
    assert isinstance(record.fields, dict)
