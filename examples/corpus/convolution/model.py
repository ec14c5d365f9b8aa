import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def filtered(image, taps):
    return np.einsum("yxrc,rc->yx", sliding_window_view(image, taps.shape), taps)
