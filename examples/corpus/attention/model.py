import numpy as np


def scores(q, k):
    """Query by key, with later keys masked out."""
    products = q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1])
    return np.where(np.tri(q.shape[-2], dtype=bool), products, -np.inf)


def weights(q, k, keys):
    """The softmax's numerators when only the first `keys` keys have been seen."""
    seen = scores(q, k)[..., :keys]
    return np.exp(seen - seen.max(-1, keepdims=True))
