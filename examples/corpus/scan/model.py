import numpy as np


def delayed(x, by):
    return np.pad(x, (by, 0))[: len(x)]


def windows(x, width):
    """Each element plus the `width - 1` before it."""
    return np.cumsum(x) - delayed(np.cumsum(x), width)


def exclusive(x):
    return np.concatenate([delayed(np.cumsum(x[first : first + 256]), 1) for first in range(0, len(x), 256)])
