"""`gpudbg.watch`, with the real agent on the stand-in. The driver stays loaded, so each case has its process."""

import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import gpudbg
from gpudbg.sim import front_ends
from gpudbg.sim.executor import run_grid
from gpudbg.sim.program import Dispatch, Region
from gpudbg.targets.agent.library import NATIVE
from tests import machine
from tests.agent.commands import PROGRAMS, line_of, run_json

SOURCE, LOOP = PROGRAMS / "normalise.cu", PROGRAMS / "watched.py"
PRELUDE = """
import os, pickle, sys, threading, warnings, gpudbg, pytest
from watched import Loop, cu, cu_with_the_gil
warnings.simplefilter("error")
"""


@pytest.fixture
def program(stand_in, tmp_path):
    def run(text, *, fixed=False):
        environment = {**os.environ, "PYTHONPATH": f"{PROGRAMS}:{machine.ROOT}", "TMPDIR": str(tmp_path)}
        command = [sys.executable, "-c", PRELUDE + textwrap.dedent(text), stand_in.words(fixed=fixed)[1]]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120, check=False)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    return run


@pytest.mark.parametrize(("blocking", "driver", "steps"), [(True, "cu", 20), (False, "cu_with_the_gil", 21)])
def test_it_raises_with_both_lines_and_a_recording_that_replays(program, blocking, driver, steps):
    text = program(f"""
        with pytest.raises(gpudbg.NonFiniteError) as raised, gpudbg.watch("nan.gpudbg", blocking={blocking}):
            loop = Loop({driver})
            for _ in range(40):
                loop.step()
        assert loop.steps == {steps} and not cu.stand_in_has_subscriber()
        assert (cu.stand_in_stream_waits() > 0) == {blocking}
        print(pickle.loads(pickle.dumps(raised.value)))
    """)
    assert text.startswith("launch 41, `normalise`, is the first to make NaN or infinity, in `y`\n")
    assert f"watched.py:{line_of(LOOP, 'The launch.')}\n" in text and "variance[1234] = -0.25" in text
    assert f"normalise.cu:{line_of(SOURCE, 'The fault.')}\n" in text
    assert run_json("replay", "nan.gpudbg")["differing_bytes"] == 0


def test_a_block_round_each_step_finds_a_nan_in_its_last_launch_and_can_be_entered_again(program):
    program("""
        loop, errors = Loop(), []
        for step in range(40):
            try:
                with gpudbg.watch():
                    loop.step()
            except gpudbg.NonFiniteError as error:
                errors.append((step, error))
        ((step, error),) = errors
        assert step == 20 and error.finding.suspicion and "its code was not found" in str(error)
        assert error.recording.parent.stat().st_mode & 0o077 == 0
    """)


def test_the_correct_form_runs_as_it_would_alone_also_with_threads_and_a_fork(program):
    program(
        """
        loops = [Loop(cu_with_the_gil) for _ in range(3)]
        with gpudbg.watch():
            threads = [threading.Thread(target=lambda loop=loop: [loop.step() for _ in range(40)]) for loop in loops]
            [each.start() for each in threads], [each.join() for each in threads]
            with warnings.catch_warnings(action="ignore"):
                if not os.fork():
                    loops[0].step(), os._exit(0)
            assert os.wait()[1] == 0
        assert [loop.steps for loop in loops] == [40] * 3
        """,
        fixed=True,
    )


def test_an_error_that_the_block_swallows_is_raised_at_its_end_even_with_no_room_for_the_recording(program):
    program("""
        with pytest.raises(gpudbg.NonFiniteError, match="not recorded.*No space") as raised, gpudbg.watch("/dev/full"):
            loop = Loop()
            for _ in range(40):
                try:
                    loop.step()
                except Exception:
                    pass
        assert raised.value.recording is None and raised.value.finding.kernel_line
    """)


def test_an_error_that_arrives_as_the_block_ends_still_detaches(program):
    program("""
        import ctypes, functools
        with pytest.raises(gpudbg.NonFiniteError), gpudbg.watch(blocking=True):
            loop = Loop()
            [loop.step() for _ in range(20)], loop.launch(loop.shrink, loop.variance, loop.counts)
            pointers = (ctypes.c_void_p * 3)(*map(ctypes.addressof, (loop.x, loop.variance, loop.y)))
            launch = functools.partial(cu.cuLaunchKernel, loop.normalise, 32, 1, 1, 128, 1, 1, 0, None, pointers)
            type("Tensor", (), {"__truediv__": launch})() / None  # An operator, after which Python does not look.
        assert not cu.stand_in_has_subscriber()
    """)


def test_a_mask_is_passed_over_and_the_launches_behind_it_in_the_ring_are_still_tested(program):
    program("""
        import numpy as np
        with pytest.raises(gpudbg.NonFiniteError, match=r"variance.1234. = -0.25"), gpudbg.watch():
            loop = Loop()
            [loop.step() for _ in range(19)]
            loop.x = loop.array(np.array([-np.inf] + [1] * 4095, "f4"))
            loop.step(), loop.step()
    """)


@pytest.mark.parametrize("skipped", range(4))
def test_a_gpu_that_lags_gives_the_same_launch_and_recording_at_most_four_launches_late(program, skipped):
    program(f"""
        os.environ["STAND_IN_LAGS"] = "1"
        loop, later = Loop(), 0
        with pytest.raises(gpudbg.NonFiniteError, match="launch {41 + skipped}, `normalise`"), gpudbg.watch("n.gpudbg"):
            other = Loop()
            [other.launch(other.shrink, other.variance, other.counts) for _ in range({skipped})]
            [loop.step() for _ in range(21)]
            for later in range(1, 9):
                loop.launch(loop.normalise, loop.y, loop.x, loop.variance)
        assert 0 < later <= 4
    """)


def test_a_launch_costs_one_more_call_that_queues_work(program):
    program(
        """
        loop = Loop()
        with gpudbg.watch():
            loop.step(), loop.step()
            before = cu.stand_in_launches_and_events()
            [loop.step() for _ in range(25)]
            assert cu.stand_in_launches_and_events() - before == 2 * 50
        """,
        fixed=True,
    )


def test_the_driver_is_asked_about_an_address_again_only_when_memory_may_have_changed(program):
    program("""
        import ctypes as c, numpy as np
        loop = Loop()
        with pytest.raises(gpudbg.NonFiniteError, match="normalise"), gpudbg.watch():
            loop.step(), loop.step(), loop.step(), loop.step()
            before = cu.stand_in_range_queries()
            loop.step(), loop.step()
            assert cu.stand_in_range_queries() == before
            first, negative = (loop.array(np.full(4096, -1, "f4")) for _ in range(2))
            future = c.c_void_p(2 * negative.value - first.value)
            arguments = (c.c_void_p * 3)(*map(c.addressof, (loop.x, negative, future)))
            assert cu.cuLaunchKernel(loop.normalise, 0, 1, 1, 128, 1, 1, 0, None, arguments, None)
            assert loop.array(np.ones(4096, "f4")).value == future.value
            loop.launch(loop.normalise, loop.x, negative, future)
    """)


def test_memory_that_a_collection_frees_on_gpudbgs_thread_is_not_read_again(program):
    program("""
        import ctypes as c, numpy as np
        from gpudbg.watching import on_gpu
        loop, describe = Loop(), on_gpu.CodeInProcess
        stale = loop.array(np.ones(4096, "f4"))
        arguments = (c.c_void_p * 3)(*map(c.addressof, (loop.y, loop.x, stale)))
        with warnings.catch_warnings(action="ignore"), gpudbg.watch():
            [loop.launch(loop.shrink, stale, loop.counts) for _ in range(6)]
            on_gpu.CodeInProcess = lambda kernel: (cu.cuMemFree_v2(stale), describe(kernel))[1]
            assert cu.cuLaunchKernel(loop.normalise, 0, 1, 1, 128, 1, 1, 0, None, arguments, None)
        assert not cu.cuCtxSynchronize()
    """)


@pytest.mark.parametrize("lags", [False, True])
def test_what_follows_a_launch_is_not_taken_for_its_work_and_does_not_hide_it(program, lags):
    program(f"""
        import ctypes as c
        os.environ.update({{"STAND_IN_LAGS": "1"}} if {lags} else {{}})
        loop = Loop()
        with gpudbg.watch():
            loop.step()
            for at, octet in enumerate(b"\\xff\\xff\\xff\\x7f"):
                cu.cuMemsetD8_v2(c.c_void_p(loop.y.value + at), octet, 1)
            loop.launch(loop.shrink, loop.variance, loop.counts), cu.cuMemFree_v2(loop.counts)
        assert not cu.cuCtxSynchronize()
        with pytest.raises(gpudbg.NonFiniteError), gpudbg.watch():
            loop = Loop()
            [loop.step() for _ in range(21)], cu.cuMemsetD8_v2(loop.y, 0, 4 * 4096)
    """)


@pytest.mark.parametrize("lags", [False, True])
def test_a_refused_launch_hides_no_other_and_a_fault_is_not_waited_for(program, lags):
    program(f"""
        import ctypes as c
        os.environ.update({{"STAND_IN_LAGS": "1"}} if {lags} else {{}})
        with pytest.raises(gpudbg.NonFiniteError, match="launch 41"), gpudbg.watch():
            loop = Loop()
            [loop.step() for _ in range(21)]
            pointers = (c.c_void_p * 2)(*map(c.addressof, (loop.variance, loop.counts)))
            cu.cuLaunchKernel(loop.shrink, 0, 1, 1, 128, 1, 1, 0, None, pointers, None)
        with pytest.warns(RuntimeWarning) as doubts, gpudbg.watch():
            loop.step(), loop.launch(loop.shrink, c.c_void_p(8), loop.counts), [loop.step() for _ in range(5)]
        assert any("illegal address" in str(each.message) for each in doubts)
    """)


def test_a_graph_runs_once_as_it_is_with_a_warning(program):
    program("""
        import ctypes as c
        loop, graph, executable, count = Loop(), c.c_void_p(), c.c_void_p(), c.c_int()
        with pytest.warns(RuntimeWarning, match="launches of a graph"), gpudbg.watch():
            loop.step()
            cu.cuStreamBeginCapture_v2(None, 0), loop.step(), cu.cuStreamEndCapture(None, c.byref(graph))
            cu.cuGraphInstantiateWithFlags(c.byref(executable), graph, 0), cu.cuGraphLaunch(executable, None)
        cu.cuMemcpyDtoH_v2(c.byref(count), loop.counts, 4)
        assert count.value == 2882
    """)


def test_it_says_what_it_cannot_watch(program):
    program("""
        with pytest.warns(RuntimeWarning, match="No launch that can write"), gpudbg.watch():
            with pytest.raises(gpudbg.ToolError, match="already using it"), gpudbg.watch():
                pass
        os.environ["STAND_IN_HAS_PROFILER"] = "1"
        with pytest.raises(gpudbg.ToolError, match="profiler"), gpudbg.watch():
            pass
    """)


def test_it_says_so_when_the_program_closes_its_descriptor(program):
    program("""
        with pytest.raises(gpudbg.ToolError, match="lost its connection"), gpudbg.watch():
            loop = Loop()
            loop.step()
            links = [each for each in os.scandir("/proc/self/fd") if "socket:" in os.path.realpath(each)]
            os.dup2(os.open(os.devnull, os.O_RDONLY), max(int(each.name) for each in links))
            [loop.step() for _ in range(39)]
        with pytest.raises(gpudbg.NonFiniteError), gpudbg.watch():
            loop = Loop()
            [loop.step() for _ in range(40)]
    """)


def test_a_place_that_cannot_be_written_is_refused_before_the_block(tmp_path):
    with pytest.raises(gpudbg.InputError, match="no folder"):
        gpudbg.watch(tmp_path / "absent" / "nan.gpudbg")


@pytest.mark.parametrize("at", [69, 300, 600, 1023, 1024, 2999])
@pytest.mark.parametrize(
    ("old", "new", "matches"), [(0, 0x7FC00000, True), (0x7FC00000, 0x7FC00000, False), (0, 5, False)]
)
def test_the_devices_own_test_keeps_each_window_and_flags_only_a_new_match(old, new, matches, at):
    """The stand-in has this kernel in C++, so the real one runs here, in the simulator."""
    program, base, width = front_ends.lower((NATIVE / "keep.ptx").read_text(), "gpudbg_keep"), 1 << 40, 3100
    memory = np.zeros((8, width), np.uint32)  # Two windows, their copies from before and after, flags, and a next copy.
    memory[:2], memory[1, at] = np.arange(1, 2 * width + 1).reshape(2, width), old
    rows = base + 4 * width * np.arange(8, dtype=np.uint64)
    windows, patterns = np.zeros((32, 4), np.uint64), np.zeros((32, 2), np.uint32)
    windows[:2] = [[rows[0], 4 * width, rows[2], rows[4]], [rows[1], 4 * (at + 1), rows[3], rows[5]]]
    windows[2] = [rows[1], 4 * width, rows[7], 0]
    patterns[:2] = [[0xFFFFFFFF, 0x7F800000], [0xFFFFFFFF, 0x7FC00000]]

    def keep(tested, kept):
        given = (windows, rows[6], np.uint32(2), patterns, np.uint32(tested), rows[6] + 8, np.uint64(7 + tested))
        arguments, regions = [each.tobytes() for each in given], [Region(base, memory.ravel().view("u1"))]
        trace = run_grid(Dispatch(program, (2, tested + kept, 1), (256, 1, 1), arguments, regions))
        assert trace.ending.kind == "finished"
        return trace.read(base, memory.nbytes).view(np.uint32).reshape(8, width).copy()

    memory = keep(0, 2)
    before, memory[1, at], memory[1, at + 1] = memory[:2].copy(), new, 0x7F800000
    memory = keep(2, 1)
    assert (memory[7] == memory[1]).all() and memory[6, :4].tolist() == [matches, 0, 9, 0]
    before[1, at + 1 :] = memory[1, at + 1 :] = 0
    assert (memory[2:4] == before).all() and (memory[4:6] == memory[:2]).all()
