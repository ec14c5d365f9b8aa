import numpy as np


def folded(x, block, width):
    """The block's share of `x` as `width` sums, repeated to fill its 256 threads."""
    share = np.pad(x, (0, -len(x) % 1024)).reshape(-1, 4, 256)[:, block]
    return np.resize(share.reshape(-1, width).sum(0), 256)
