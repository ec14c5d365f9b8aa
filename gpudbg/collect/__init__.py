"""A target and a plan in, a run out: by breakpoints or by taps."""
