"""The boundary between running a kernel and judging it: what was read, as plain data."""
