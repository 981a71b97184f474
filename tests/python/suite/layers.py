"""Pieces that many cases share. They are continuous, so a rounding error stays small."""

import math


def activation(g, x):
    return g.pick(
        g.Relu,
        g.Relu,
        g.Sigmoid,
        g.Tanh,
        g.HardSwish,
        g.HardSigmoid,
        g.Elu,
        g.Softplus,
        lambda x: g.Clip(x, 0, 6),
        lambda x: g.Clip(x, -0.5, 0.75),
        lambda x: g.LeakyRelu(x, alpha=g.pick(0.1, -0.5, 2.0)),
        lambda x: g.Gelu(x, approximate=g.pick("none", "tanh")),
        lambda x: g.Mul(x, g.Sigmoid(x)),
        lambda x: g.PRelu(x, g.weights(g.broadcastable(x.shape), x.dtype, -1, 1)),
    )(x)


def arithmetic(g, x):
    """Combines x with a new operand, on either side."""
    op = g.pick("Add", "Add", "Sub", "Mul", "Max", "Min", "Div")
    whole = g.chance(0.3) and all(isinstance(size, int) for size in x.shape)
    shape = x.shape if whole else g.broadcastable(x.shape)
    if op == "Div":
        return g.Div(x, g.operand(shape, x.dtype, 0.5, 2))
    return g.node(op, *g.shuffled([x, g.operand(shape, x.dtype, -1.5, 1.5)]))


def epilogue(g, x):
    """Up to three elementwise steps, which should fuse into whatever made x."""
    for _ in range(g.pick(0, 0, 1, 1, 2, 3)):
        x = g.pick(activation, arithmetic)(g, x)
    return x


def batch_norm(g, x):
    scale, bias, mean = (g.weights([x.shape[1]], x.dtype, -1, 1) for _ in range(3))
    return g.BatchNormalization(x, scale, bias, mean, g.weights([x.shape[1]], x.dtype, 0.5, 2))


def conv(g, x, filters, size=1, stride=1, group=1):
    """Keeps the extents, apart from the stride."""
    rank = x.rank - 2
    shape = [filters, x.shape[1] // group, *[size] * rank]
    weights = g.factor(shape, x.dtype, math.prod(shape[1:]), constant=1)
    bias = g.weights([filters], x.dtype, -1, 1) if g.chance(0.7) else None
    pads = [(size - 1) // 2] * rank + [size // 2] * rank
    return g.Conv(x, weights, bias, pads=pads, strides=[stride] * rank, group=group)


def dense(g, x, width):
    y = g.MatMul(x, g.factor([x.shape[-1], width], x.dtype, x.shape[-1], constant=1))
    return g.Add(y, g.weights([width], x.dtype, -1, 1)) if g.chance(0.7) else y


def image(g, shape, dtype="float32"):
    """An input [N, C, spatial...], which half of the time arrives channels-last."""
    if g.chance():
        return g.input(shape, dtype)
    last = len(shape) - 1
    x = g.input([shape[0], *shape[2:], shape[1]], dtype)
    return g.Transpose(x, perm=[0, last, *range(1, last)])


def either_layout(g, y):
    return g.Transpose(y, perm=[0, *range(2, y.rank), 1]) if g.chance() else y
