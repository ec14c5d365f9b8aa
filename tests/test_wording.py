import pytest

from gpudbg import wording

FOREIGN = "a[i]\x1b[2J\u202e\udcff\té\nb"


@pytest.mark.parametrize(
    ("make_safe", "shown"),
    [
        (wording.printable, "a[i]\\x1b[2J\\u202e\\udcff  é\nb"),
        (wording.masked, "a[i]?[2J??\té\nb"),
        (wording.on_one_line, "a[i]?[2J?? é b"),
    ],
)
def test_foreign_text_cannot_steer_a_terminal(make_safe, shown):
    assert make_safe(FOREIGN) == shown


def test_bytes_that_were_not_utf_8_are_read_as_latin_1():
    assert wording.readable(b"caf\xe9 \xc3\xa9".decode(errors="surrogateescape") + "\ud800") == "café é\ufffd"


def test_only_text_that_is_too_long_is_shortened():
    assert [wording.shortened(text, 6) for text in ("abcdef", "abcdefg")] == ["abcdef", "abc..."]
