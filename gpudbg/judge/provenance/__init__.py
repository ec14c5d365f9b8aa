"""The key `from`: where each value of a buffer came from, and by what map. docs/provenance.md states the rules.

`evidence` looks values up in the source, `fitting` finds a map in what it learns, `inference` tests that map on the
real values, and `tracing` writes the findings. `routes` reads findings back, for `suspect` and `as_expect`.
"""

from gpudbg.judge.provenance.codes import index_passes
from gpudbg.judge.provenance.expects import as_expect
from gpudbg.judge.provenance.suspects import suspect
from gpudbg.judge.provenance.tracing import trace

__all__ = ["as_expect", "index_passes", "suspect", "trace"]
