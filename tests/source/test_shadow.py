import subprocess

import pytest

from gpudbg.source.shadow import write_shadow
from tests import machine
from tests.source.sources import make_tree

HEADER = (
    b"\xef\xbb\xbf#pragma once\r\n// gr\xf6\xdfe\r\nconst char* file = __FILE__; int line = __LINE__, value = 1;\r\n"
)
MAIN = 'extern "C" int printf(const char*, ...);\nint main() { printf("%s:%d %d", file, line, value); }\n'


@pytest.mark.parametrize(
    ("includes", "flags"),
    [
        ('#include "inc/h.h"', []),
        ("#include <h.h>", ["-Iinc"]),
        ('#include "h.h"', ["-iquote", "empty/../inc"]),
        ("#include <h.h>", ["--include-path=empty,inc"]),
        ("", ["-include", "inc/h.h"]),
        ('#include "empty/../inc/h.h"', []),
        ('#include "inc/h.h"\n#include "link/h.h"', []),
        ('#define NAME "inc/h.h"\n#include NAME', []),
        ("#define IN(name) <inc/name.h>\n#include IN(h)", ["-I."]),
        ("#include NAME", ['-DNAME="inc/h.h"']),
    ],
)
def test_the_compiler_reads_the_edited_header_under_its_own_name(tmp_path, includes, flags):
    folder = tmp_path / 'mes "données" $x'
    (folder / "empty").mkdir(parents=True)
    (folder / "link").symlink_to("inc")
    tree = make_tree(folder, f"{includes}\n{MAIN}", {"inc/h.h": HEADER}, flags)
    header = folder / "inc/h.h"
    shadow = write_shadow(tree, {header: tree.files[header].replace("= 1", "= 2")}, tmp_path / "shadow")
    command = [machine.tool("g++"), *shadow.flags(flags), "-xc++", shadow.path(folder / "k.cu"), "-o", tmp_path / "k"]
    subprocess.run(command, check=True, cwd=folder)
    assert subprocess.check_output([tmp_path / "k"], text=True) == f"{header}:3 2"
    assert tree.complete
    assert header.read_bytes() == HEADER
    assert b"gr\xf6\xdfe" in shadow.path(header).read_bytes()


def test_an_absolute_include_is_led_to_the_rewritten_copy(tmp_path):
    tree = make_tree(tmp_path, f'#include "{tmp_path}/h.h"\n', {"h.h": "before\n"})
    shadow = write_shadow(tree, {}, tmp_path / "shadow", lambda path, text: text.replace("before\n", "after\n"))
    assert "\nafter" in subprocess.check_output(
        [machine.tool("g++"), "-E", "-xc++", shadow.path(tmp_path / "k.cu")], text=True
    )


def test_a_header_that_cannot_be_followed_is_still_found(tmp_path):
    text = "#define QUOTE(name) #name\n#include QUOTE(h.h)\n"
    tree = make_tree(tmp_path, text, {"h.h": "found\n"})
    shadow = write_shadow(tree, {}, tmp_path / "shadow")
    command = [machine.tool("g++"), *shadow.flags([]), "-E", "-xc++", shadow.path(tmp_path / "k.cu")]
    assert not tree.complete
    assert "\nfound" in subprocess.check_output(command, text=True)


@pytest.mark.parametrize("flag", ["@options.txt", "-Xcompiler=-Iinc"])
def test_flags_that_hide_include_folders_make_the_tree_incomplete(tmp_path, flag):
    assert not make_tree(tmp_path, "", flags=[flag]).complete


def test_system_headers_are_not_copied(tmp_path):
    tree = make_tree(tmp_path, "#include <stdio.h>\n// #include what you use\n", {"sys/stdio.h": ""}, ["-Isys"])
    assert (list(tree.files), tree.complete) == ([tmp_path / "k.cu"], True)
