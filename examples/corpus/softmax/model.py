import numpy as np


def numerators(x):
    return np.exp(x - x.max(-1, keepdims=True))


def by_thread(row, fill):
    """Column t has the values that thread t visits."""
    return np.pad(row, (0, -len(row) % 128), constant_values=fill).reshape(-1, 128)
