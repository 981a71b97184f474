"""Operators that work along axes: reductions, softmax, norms and matrix products."""

import math

import numpy as np

from . import layers
from .elementwise import drawn_from
from .graph import case


@case
def float_reduce(g):
    op = g.pick("Sum", "Mean", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSumExp")
    shape = g.shape(empty=0.1 if op in ("Sum", "L1") else 0)
    long = math.prod(shape) > 2_000
    if op == "Prod":
        shape = g.integers(len(shape), 1, 3)
    g.survives_half = not long or op in ("Mean", "Max", "Min")  # a sum may pass 65504
    dtype = g.float_type() if g.survives_half else "float32"
    x = g.input(shape, dtype, *((0.8, 1.2) if op == "Prod" else (-1, 2)))
    y = g.node("Reduce" + op, x, g.axes(x), keepdims=g.integer(0, 1))
    return layers.epilogue(g, y) if op in ("Mean", "Max", "Min") else y


@case
def integer_reduce(g):
    op = g.pick("Sum", "Max", "Min", "Mean")
    narrow = ["int8", "uint8"] if op in ("Max", "Min") else []
    x = g.input(g.shape(empty=0), g.pick("int32", "int64", *narrow), -1000, 1000)
    return g.node("Reduce" + op, x, g.axes(x), keepdims=g.integer(0, 1))


@case
def arg_reduce(g):
    dtype = g.pick("float32", "float32", "int32", "uint8")
    draw = drawn_from(range(g.pick(3, 200)), dtype)  # with ties
    x = g.input(g.shape(empty=0), dtype, draw=draw)
    flags = {"keepdims": g.integer(0, 1), "select_last_index": g.integer(0, 1)}
    return g.node(g.pick("ArgMax", "ArgMin"), x, axis=g.axis(x), **flags)


@case
def global_pool(g):
    shape = [g.integer(1, 3), g.size(), *(g.size(17) for _ in range(g.integer(1, 3)))]
    x = layers.image(g, shape, g.float_type())
    return layers.epilogue(g, g.pick(g.GlobalAveragePool, g.GlobalMaxPool)(x))


@case
def softmax(g):
    offset = g.pick(0, 0, 100, -100)  # the exponentials overflow unless the maximum is taken off
    x = g.input(g.shape(), g.float_type(), offset - 5, offset + 5)
    return layers.epilogue(g, g.pick(g.Softmax, g.LogSoftmax)(x, axis=g.pick(-1, g.axis(x))))


@case
def masked_softmax(g):
    x = g.input([*g.shape(2, empty=0)[:1], g.size()])
    mask = np.where(g.rng.random(x.shape[1]) < 0.5, g.pick(-np.inf, -1e4), 0).astype(x.dtype)
    mask[g.integer(0, x.shape[1] - 1)] = 0
    return g.Softmax(g.Add(x, mask))


@case
def layer_norm(g):
    shape = [*g.shape(g.integer(0, 2), empty=0)[:2], g.pick(8, 15, 33, 64, 129, 768)]
    shape[:-1] = [min(size, 17) for size in shape[:-1]]
    offset = g.pick(0, 0, 3)
    x = g.input(shape, g.float_type(), offset - 2, offset + 2)
    axis = g.pick(-1, g.axis(x))
    scale, bias = (g.operand(shape[axis:], x.dtype, constant=0.8) for _ in range(2))
    return layers.epilogue(g, g.LayerNormalization(x, scale, g.pick(bias, None), axis=axis))


@case
def spelled_out_norm(g):
    """As exporters write layer and RMS norms. Sometimes a step in between is an output too."""
    x = g.input([g.size(5), g.size(17), g.pick(8, 15, 33, 64, 129)])
    axes = g.pick([-1], [-1], [1, 2])
    deviation = g.Sub(x, g.ReduceMean(x, axes)) if g.chance() else x
    squares = g.Pow(deviation, 2) if g.chance() else g.Mul(deviation, deviation)
    spread = g.Sqrt(g.Add(g.ReduceMean(squares, axes), g.pick(1e-5, 0.1)))
    y = g.Div(deviation, spread) if g.chance() else g.Mul(deviation, g.Reciprocal(spread))
    y = layers.epilogue(g, y)
    return y, g.pick(y, y, deviation, spread)


@case
def image_norm(g):
    groups = g.size(8)
    channels = groups * g.size(9)
    spatial = [g.size(17) + 7, *(g.size(9) for _ in range(g.integer(0, 2)))]
    x = layers.image(g, [g.integer(1, 2), channels, *spatial])
    scale, bias = g.weights([channels]), g.weights([channels])
    y = g.pick(
        lambda: g.InstanceNormalization(x, scale, bias),
        lambda: g.GroupNormalization(x, scale, bias, num_groups=groups),
        lambda: layers.batch_norm(g, x),
    )()
    return layers.either_layout(g, y)


def matrix_sizes(g):
    m, n, k = (g.pick(g.size(33), g.size(), g.integer(1, 300)) for _ in range(3))
    return g.pick(m, m, 1), n, g.pick(k, k, k, k, g.integer(300, 1100))


@case
def matmul(g):
    (m, n, k), dtype = matrix_sizes(g), g.float_type()
    batch = g.integers(g.pick(0, 0, 1, 2, 3) if m * n * k < 100_000 else 0, 1, 3)
    left = g.pick([k], *[[*g.broadcastable(batch), m, k]] * 6)
    right = g.pick([k], [k, n], [k, n], *[[*g.broadcastable(batch), k, n]] * 4)
    x = g.operand(left, dtype, constant=0.1)
    return layers.epilogue(g, g.MatMul(x, g.factor(right, dtype, k, constant=0.6)))


@case
def matmul_of_moved_operands(g):
    """Transposes, slices and scales, which a product may absorb."""
    batch, m, n, k = g.integer(1, 3), g.size(65), g.size(65), g.size(65)

    def operand(rows, columns):
        order = g.shuffled(range(3))
        stored = [(batch, rows, columns + 2)[order.index(axis)] for axis in range(3)]
        if g.chance(0.7):
            stored[order[2]] = columns
        x = g.Transpose(g.factor(stored, "float32", math.sqrt(k), constant=0.2), perm=order)
        x = g.Slice(x, [-columns], [2**31], [2])
        return layers.arithmetic(g, x) if g.chance(0.3) else x

    left = operand(m, k)
    y = g.MatMul(left, operand(k, n) if g.chance(0.8) else g.Transpose(left, perm=[0, 2, 1]))
    return g.Transpose(layers.epilogue(g, y), perm=g.shuffled(range(3)))


@case
def along_a_free_axis(g):
    """From 1 to past every size for which a kernel might be specialised."""
    length = g.free(g.integer(2, 32), 1, g.integer(33, 512), g.integer(513, 1100))
    x = g.input(g.shuffled([length, g.size(33)]))
    return g.pick(
        lambda: g.Softmax(x, axis=g.axis(x)),
        lambda: g.node(g.pick("ReduceMean", "ReduceMax"), x, g.axes(x)),
        lambda: g.ArgMax(x, axis=g.axis(x)),
        lambda: g.Transpose(layers.arithmetic(g, x)),
        lambda: g.Concat(x, g.Relu(x), axis=g.axis(x)),
        lambda: g.Pad(x, g.integers(4, 0, 2), mode=g.pick("constant", "edge")),
        lambda: g.MatMul(g.Softmax(x), g.Transpose(x)),
        lambda: g.MeanVarianceNormalization(g.Concat(x, g.Add(x, 1), axis=1), axes=[1]),
    )()


@case
def empty_matmul(g):
    m, n, k = g.shuffled([0, g.size(17), g.size(17)])
    return g.Add(g.MatMul(g.input([m, k]), g.operand([k, n])), g.weights([n]))


@case
def gemm(g):
    (m, n, k), dtype = matrix_sizes(g), g.float_type()
    flip_a, flip_b = g.integers(2, 0, 1)
    a = g.input([k, m] if flip_a else [m, k], dtype)
    b = g.factor([n, k] if flip_b else [k, n], dtype, k, constant=0.7)
    c = g.operand(g.pick([n], g.broadcastable([m, n])), dtype) if g.chance(0.8) else None
    factors = {"alpha": g.pick(1.0, 0.5), "beta": g.pick(1.0, -2.0)}
    return layers.epilogue(g, g.Gemm(a, b, c, transA=flip_a, transB=flip_b, **factors))
