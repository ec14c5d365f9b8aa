"""Times `gpudbg scan` of 1,000 launches against an idle debugger, and with --pytorch the start-up under PyTorch."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from timing import wall_seconds

from gpudbg.targets import registry
from gpudbg.targets.base import Build, Command, KernelLaunch, Settings

ROOT = Path(__file__).resolve().parent.parent
SOURCE = ROOT / "tests" / "fixtures" / "scan" / "launches.cu"
TRITON = (sys.executable, str(ROOT / "examples" / "python" / "triton_normalise.py"))


def run(words: Sequence[str], expected: int = 0) -> None:
    done = subprocess.run(words, capture_output=True, text=True, check=False)
    if done.returncode != expected:
        sys.exit(f"{' '.join(words)} exited with {done.returncode}:\n{done.stdout}{done.stderr}")


def launches(name: str, rounds: int) -> None:
    backend = registry.choose(name)
    program = str(backend.build(Build((SOURCE,), (), ROOT, debug=False)))
    debugger = ("cuda-gdb" if backend.on_gpu else "gdb", "--nx", "--batch", "-ex", "run", "--args")
    scan = (sys.executable, "-m", "gpudbg", "scan", "--backend", backend.name, "--")
    subject = program if backend.on_gpu else str(SOURCE)
    idle = wall_seconds(lambda: run([*debugger, program, "1000"]), rounds)
    # 3 is `inconclusive`: a scan that skipped launches is never clean.
    scanned = wall_seconds(lambda: run([*scan, subject, "1000"], 3), rounds)
    print(f"1,000 launches on {backend.name}: idle debugger {idle:.2f} s, scan {scanned:.2f} s, {scanned / idle:.2f}x")


def pytorch(rounds: int) -> None:
    def to_first_kernel() -> None:
        target = registry.load("cuda").start(Command(TRITON, ROOT), Settings())
        try:
            assert isinstance(target.run_to_launch("normalise"), KernelLaunch)
        finally:
            target.close()

    alone, stopped = wall_seconds(lambda: run(TRITON), rounds + 1), wall_seconds(to_first_kernel, rounds)
    print(f"PyTorch with Triton: whole run alone {alone:.1f} s, to the kernel {stopped:.1f} s, {stopped / alone:.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--pytorch", action="store_true")
    options = parser.parse_args()
    launches(options.backend, options.rounds)
    if options.pytorch:
        pytorch(options.rounds)


if __name__ == "__main__":
    os.environ["GPUDBG_NO_AGENT"] = "1"  # This times the debugger, and bench_agent.py the agent.
    main()
