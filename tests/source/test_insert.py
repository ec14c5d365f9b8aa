"""Inserted code is judged by compiling and running it."""

import subprocess

import pytest

from gpudbg.source.anchors import Anchor
from gpudbg.source.insert import insert
from gpudbg.source.points import Point
from gpudbg.source.shadow import write_shadow
from tests import machine
from tests.source.sources import anchor, make_tree

PROGRAM = r"""
#ifndef __CUDACC__
#define __global__
#define __device__
#endif
extern "C" int printf(const char*, ...);
#define UNROLL _Pragma("GCC unroll 2")
#define KERNEL_LOOP(i, n) for (int i = 0; i < n; i++)
#define say(what) printf("%s@%s:%d\n", #what, __FILE__, __LINE__)
template <class F> __device__ void twice(F f) { f(); f(); }
__global__ void k(int n) {
  say(a); say(b);
  if (n < 0) say(c); else if (n) say(d); else say(e);
  if (n) if (n < 0) say(f); else say(g);
#ifndef NO_PRAGMAS
#pragma GCC unroll 2
#endif
  for (int i = 0; i < 2; i++)
    UNROLL
    for (int j = 0; j < 2; j++) say(h);
  int count = 0;
  do say(i); while (++count < 2);
  while (count--) { if (count) continue; say(j); }
  switch (n) {
    case 0: say(k);
    case 1: case 2: say(l);
    default: { say(m); break; }
  }
  twice([&] { say(n); });
  KERNEL_LOOP(i, 2) say(o);
#if 1 < 0
  say(p);
#elif defined(NEVER)
  say(q);
#else
  say(r);
#endif
  if (n < 0)
#ifdef NEVER
    say(s);
#else
    say(t);
#endif
  struct Pair { int x, y; } pair = {1, 2};
  if constexpr (sizeof(pair) > 1) [[likely]] {
    say(u);
    // end of if
  }
  say(v);
}
#ifndef __CUDACC__
int main() { k(1); }
#endif
"""
MULTILINE = '#line 900 "elsewhere"\nprintf("tap\\n");  // note'


def run(tree, edits, folder):
    copy = write_shadow(tree, edits, folder / "shadow").path(folder / "k.cu")
    subprocess.run([machine.tool("g++"), "-std=c++20", "-xc++", copy, "-o", folder / "k"], check=True)
    return subprocess.run([folder / "k"], check=True, capture_output=True, text=True).stdout.splitlines()


def everywhere(tree, text):
    function = tree.outline(tree.cwd / "k.cu").functions[1]
    points = [
        Point(function, statement, side)
        for statement in function.body.walk()
        if statement.parent and not statement.is_lambda and statement.parent.kind != "switch"
        for side in ("before", "after")
    ]
    return [
        (Anchor(None, function.file, 0, "", None, None, False, each), text) for each in points if not each.obstacle()
    ]


@pytest.mark.parametrize("text", ['printf("tap\\n");', MULTILINE])
def test_code_round_every_statement_changes_no_flow_line_or_file(tmp_path, text):
    tree = make_tree(tmp_path, PROGRAM)
    plain = run(tree, {}, tmp_path)
    tapped = run(tree, insert(tree, everywhere(tree, text), "#include <cstddef>"), tmp_path)
    assert plain[0] == f"a@{tmp_path / 'k.cu'}:12"
    assert [line for line in tapped if line != "tap"] == plain
    assert tapped.count("tap") > 2 * len(plain)


def test_each_statement_runs_just_where_its_anchor_is(tmp_path):
    tree = make_tree(tmp_path, PROGRAM)
    places = [
        ("after", "say(a)"),
        ("before", "say(c)"),
        ("before", "else if (n)"),
        ("after", "say(d)"),
        ("before", "for (int i = 0; i < 2"),
        ("after", "for (int j"),
        ("after", "do say"),
        ("before", "case 2:"),
        ("after", "say(n)"),
        ("before", "say(o)"),
        ("before", "say(t)"),
        ("before", "// end of if"),
    ]
    insertions = [(anchor(tree, **{side: text}), f"say({number});") for number, (side, text) in enumerate(places)]
    trace = " ".join(line.partition("@")[0] for line in run(tree, insert(tree, insertions), tmp_path))
    assert trace == "a 0 b 2 d 3 g 4 h h 5 h h 5 i i 6 j 7 l m n 8 n 8 9 o 9 o r u 11 v"


def test_a_marker_stays_in_its_own_branch(tmp_path):
    tree = make_tree(tmp_path, PROGRAM.replace("say(p);", "say(p);\n// off").replace("say(r);", "say(r);\n// on"))
    insertions = [(anchor(tree, before=f"// {name}"), f"say({name});") for name in ("on", "off")]
    trace = [line.partition("@")[0] for line in run(tree, insert(tree, insertions), tmp_path)]
    assert trace[-5:] == ["o", "r", "on", "u", "v"]


@pytest.mark.parametrize("statement", ["(void)0;", MULTILINE])
def test_nvcc_accepts_the_edits(tmp_path, statement):
    text = PROGRAM.replace("GCC unroll", "unroll").replace(
        'extern "C" int printf(const char*, ...);', "#include <cstdio>"
    )
    line = text[: text.index("say(v);")].count("\n") + 1
    tree = make_tree(tmp_path, text.replace("say(v);", f"static_assert(__LINE__ == {line});"))
    copy = write_shadow(tree, insert(tree, everywhere(tree, statement)), tmp_path / "shadow").path(tmp_path / "k.cu")
    command = [machine.tool("nvcc"), "-std=c++20", "-ptx", copy, "-o", tmp_path / "k.ptx"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "pragma" not in result.stderr
