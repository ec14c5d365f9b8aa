"""`gpudbg scan` and `gpudbg init`: what one run shows with no recipe."""
