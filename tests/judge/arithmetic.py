"""Matrix products as hardware computes them."""

import numpy as np

from gpudbg import dtypes


def rounded(values, precision):
    """`tf32` rounds to nearest, and `tf32-cut` truncates as tensor cores do."""
    if precision.startswith("tf32"):
        bits = values.astype(np.float32).view(np.uint32) + np.uint32(0 if precision == "tf32-cut" else 0x1000)
        return (bits & np.uint32(0xFFFFE000)).view(np.float32)
    return values.astype(dtypes.parse(precision)).astype(np.float32)


def operands(random, style, rows, columns, terms):
    a, b = random.normal(size=(rows, terms)), random.normal(size=(terms, columns))
    if style == "uniform":
        a, b = random.random(a.shape), random.random(b.shape)
    elif style == "offset":
        a, b = a + 0.5, b + 0.5
    elif style == "scaled rows":
        a = a * 10 ** random.uniform(-1.5, 1, (rows, 1))
    elif style == "softmax":
        a = np.exp(3 * a) / np.exp(3 * a).sum(axis=1, keepdims=True)
    return a.astype(np.float32).astype(float), b.astype(np.float32).astype(float)


def product(a, b, products, sums, step, order):
    """`step` terms at a time are added to a running sum, which is rounded each time."""
    a, b = rounded(a, products), rounded(b, products)
    starts = np.arange(0, len(b), step)
    starts = starts[::-1] if order == "backwards" else starts
    if order == "shuffled":
        starts = np.random.default_rng(0).permutation(starts)
    index = starts[:, None] + np.arange(step)
    parts = (a[:, index].transpose(1, 0, 2) @ b[index]).astype(dtypes.parse(sums))
    while order == "tree" and len(parts) % 2 == 0:
        parts = parts[0::2] + parts[1::2]
    return np.add.accumulate(parts)[-1]
