import numpy as np


def unpacked(w):
    return np.stack([w & 15, w >> 4], axis=-1).reshape(len(w), -1).astype(np.int64) - 8
