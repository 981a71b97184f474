"""Operators whose steps depend on one another: scans, sorts, recurrences and transforms."""

import numpy as np

from .elementwise import drawn_from
from .graph import case


@case
def cumulative_sum(g):
    x = g.input(g.shape(), g.pick("float32", "int32", "int64"), -9, 9)
    flags = {"exclusive": g.integer(0, 1), "reverse": g.integer(0, 1)}
    return g.CumSum(x, np.int64(g.axis(x)), **flags)


@case
def top_k(g):
    g.stays_on_gpu = False
    dtype = g.pick("float32", "float32", "int32", "int64")
    x = g.input(g.shape(empty=0), dtype, draw=drawn_from(range(-9, g.pick(0, 999)), dtype))
    axis = g.axis(x)
    count = g.pick(1, x.shape[axis], g.integer(1, x.shape[axis]))
    return g.TopK(x, [count], axis=axis, largest=g.integer(0, 1), outputs=2)


@case
def fourier_transform(g):
    g.stays_on_gpu = False
    length = g.pick(g.size(), g.integer(1, 100), 400, 512)
    g.onnxruntime_is_right = length.bit_count() == 1  # at other lengths it is off by 1e-4 or so
    x = g.input([g.size(5), length, g.integer(1, 2)])
    onesided = x.shape[2] == 1 and g.chance()
    inverse = not onesided and g.chance()
    return g.DFT(x, None, np.int64(1), inverse=int(inverse), onesided=int(onesided))


@case
def recurrent(g):
    op, gates = g.pick(("RNN", 1), ("GRU", 3), ("LSTM", 4))
    direction, ways = g.pick(("forward", 1), ("reverse", 1), ("bidirectional", 2))
    steps, batch, width, size = g.size(9), g.size(5), g.size(33), g.size(33)
    operands = [
        g.input([steps, batch, width]),
        g.factor([ways, gates * size, width], "float32", width),
        g.factor([ways, gates * size, size], "float32", size),
        g.weights([ways, 2 * gates * size]) if g.chance(0.7) else None,
        g.input([batch], "int32", 1, steps) if g.chance(0.4) else None,
    ]
    states = 2 if op == "LSTM" else 1
    operands += [g.input([ways, batch, size]) if g.chance() else None for _ in range(states)]
    extra = {"linear_before_reset": g.integer(0, 1)} if op == "GRU" else {}
    return g.node(op, *operands, hidden_size=size, direction=direction, outputs=1 + states, **extra)


@case
def suppression(g):
    """Whole coordinates and a limit that no overlap equals leave nothing to rounding."""
    g.stays_on_gpu = False
    batch, classes, count = g.integer(1, 2), g.integer(1, 3), g.size()
    boxes = g.input([batch, count, 4], draw=drawn_from(range(12)))

    def distinct_scores(rng, shape):
        return (rng.random(shape).argsort() / 256).astype(np.float32)

    scores = g.input([batch, classes, count], draw=distinct_scores)
    limits = np.float32([g.pick(0.1001, 0.5001)]), np.float32([g.pick(-1, 0.0625)])
    return g.NonMaxSuppression(boxes, scores, [g.size(33)], *limits)
