"""AMD GPUs: hipcc and rocgdb. Written from ROCgdb's source, and not yet run against a real rocgdb.

The tests' stand-in for rocgdb was written from the same source, so where that was misread the two are wrong together.
If `gpudbg doctor --self-test` fails on real hardware, suspect the assumption beside the failing row first:

stop at a launch      `-dispatch-info`, `-lane-info` and `info symbol` print as the source suggests
stop at the exit      with `AMD_SERIALIZE_KERNEL=3`, the launch call returns only after the kernel has ended;
                      device memory can be read through a host thread, and a waiting kernel sees what was written
shared memory         `-data-read-memory-bytes` takes `local#`, and a pointer's value gives its LDS offset
poison shared memory  `-data-write-memory-bytes` takes `local#`
vector registers      a vector register prints as a list with a value for each lane
whole check by taps   the taps and their log work on an AMD GPU

No row tests that a read fails outside an allocation's pages, which is how their extent is found. If it does not,
the trace is `unchecked` or `unsupported`.
"""
