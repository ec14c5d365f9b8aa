import numpy as np


def neighbours(u):
    """The sum of the six cells round each cell."""
    padded = np.pad(u, 1)
    return sum(np.roll(padded, by, axis) for axis in range(3) for by in (-1, 1))[1:-1, 1:-1, 1:-1]


def with_halo(u, bx, by, bz):
    return np.pad(u, (1, 9))[4 * bz :, 4 * by :, 8 * bx :][:6, :6, :10]
