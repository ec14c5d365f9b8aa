"""Findings from timelines that are written by hand, for what the CPU back end cannot stage."""

from gpudbg.backends.base import Ended, Entry
from gpudbg.backends.calls import Call
from gpudbg.scan import rules
from gpudbg.scan.timeline import Allocation, Spot, Step, Timeline, Use

ENDED = Ended("exited with code 0", "")


def launch(name, *uses):
    return Step(Call("launch", "launch", "a.cu", 9, entry=Entry(name, (1, 1, 1), (32, 1, 1), 32, "GPU")), uses=[*uses])


def test_a_hidden_gpu_is_the_reason_for_no_launch():
    timeline = Timeline([Step(Call("start", "cuInit", error="driver error 100"))], ENDED)
    (finding,) = rules.find(timeline, env={"CUDA_VISIBLE_DEVICES": ""})
    assert (finding.kind, finding.fix) == ("no-launch", "Unset CUDA_VISIBLE_DEVICES.")
    assert "hides every GPU" in finding.evidence and "cuInit" in finding.evidence


def test_a_program_that_never_loads_the_driver_may_lack_gpu_support():
    (finding,) = rules.find(Timeline([], ENDED, has_driver=False))
    assert "built without GPU support" in finding.evidence


def test_a_kernel_that_was_passed_over_may_be_the_one_asked_for():
    assert rules.find(Timeline([launch("other"), Step(Call("launch", "launch"))], ENDED), kernel="mine") == []


def test_a_graph_is_not_taken_for_no_launch():
    assert rules.find(Timeline([Step(Call("graph", "cuGraphLaunch"))], ENDED, gap="a graph")) == []


def test_a_write_to_the_guard_is_told_at_the_allocation():
    allocation = Allocation(Call("allocate", "cudaMalloc", "a.cu", 4, to=4096, size=100), "y")
    (finding,) = rules.find(Timeline([launch("k", Use("y", 0, Spot(4096, allocation), overrun=8))], ENDED))
    assert (finding.kind, finding.at.line) == ("too-small", 4)
