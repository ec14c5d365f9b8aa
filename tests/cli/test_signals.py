import subprocess
import sys

PROGRAM = """
import signal, time
from gpudbg.cli import signals

class Finalized:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)

signals.install()
try:
    Finalized()
    time.sleep(60)
except KeyboardInterrupt:
    print("interrupted")
"""


def test_an_interrupt_that_lands_in_a_finalizer_is_not_lost():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr) == ("interrupted\n", "")
