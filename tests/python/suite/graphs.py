"""Small networks, and the patterns in which a rewrite is tempting but wrong."""

import math

import numpy as np

from . import layers, movement
from .elementwise import drawn_from
from .graph import case


def residual_block(g, x):
    channels = x.shape[1]
    inner = g.pick(channels, 2 * channels if channels < 40 else 16, g.size(33))
    y = layers.activation(g, layers.conv(g, x, inner))
    y = layers.conv(g, y, inner, g.pick(3, 3, 5), group=g.pick(inner, inner, 1))
    return g.Add(*g.shuffled([x, layers.conv(g, g.Relu(y), channels)]))


def squeeze_and_excite(g, x):
    squeezed = g.Relu(layers.conv(g, g.GlobalAveragePool(x), g.size(9)))
    return g.Mul(x, g.Sigmoid(layers.conv(g, squeezed, x.shape[1])))


def branches(g, x):
    pooled = g.node(g.pick("MaxPool", "AveragePool"), x, kernel_shape=[3, 3], pads=[1] * 4)
    parts = [x, pooled, *(g.Relu(layers.conv(g, x, g.size(17), size)) for size in (1, 3))]
    return g.Concat(*g.shuffled(parts)[: g.integer(2, 3 if x.shape[1] < 40 else 2)], axis=1)


def shuffle_channels(g, x):
    channels = x.shape[1]
    if channels % 2 or not all(isinstance(size, int) for size in x.shape):
        return g.Slice(x, [channels // 3], [channels], [1])
    halves = g.Reshape(x, [x.shape[0], 2, channels // 2, *x.shape[2:]])
    return g.Reshape(g.Transpose(halves, perm=[0, 2, 1, 3, 4]), list(x.shape))


def down_and_up(g, x):
    y = layers.conv(g, x, g.size(17), 3, stride=2)
    if g.chance():
        return g.Resize(y, None, np.float32([1, 1, 2, 2]), mode=g.pick("nearest", "linear"))
    weights = g.factor([y.shape[1], g.size(17), 2, 2], y.dtype, y.shape[1], constant=1)
    return g.ConvTranspose(y, weights, strides=[2, 2])


def conv_block(g, x):
    y = layers.conv(g, x, g.size(48), g.pick(1, 2, 3), g.pick(1, 1, 2))
    return layers.activation(g, layers.batch_norm(g, y) if g.chance() else y)


def padded(g, x):
    """The padding folds into the window only for a convolution, and only if it is zero."""
    top, left, bottom, right = g.integers(4, 1, 2)
    mode = g.pick("constant", "constant", "edge")
    fill = g.pick(None, 0.0, -1.5) if mode == "constant" else None
    y = g.Pad(x, [0, 0, top, left, 0, 0, bottom, right], fill, mode=mode)
    if g.chance():
        return layers.conv(g, y, g.size(17), 3)
    return g.node(
        g.pick("MaxPool", "AveragePool"), y, kernel_shape=[3, 3], pads=[g.integer(0, 1)] * 4
    )


def scaled_before_conv(g, x):
    """A shift does not fold forward through padding."""
    return layers.conv(g, layers.batch_norm(g, x), g.size(17), 3)


def softmax_over_channels(g, x):
    return g.Softmax(x, axis=1)


BLOCKS = (
    residual_block,
    squeeze_and_excite,
    branches,
    shuffle_channels,
    down_and_up,
    conv_block,
    conv_block,
    padded,
    scaled_before_conv,
    softmax_over_channels,
    layers.arithmetic,
)


def network(g, x):
    values = [conv_block(g, x)]
    for _ in range(g.integer(1, 4)):
        values.append(g.pick(*BLOCKS)(g, values[-1]))
    y = values[-1]
    head = g.pick(
        lambda: y,
        lambda: layers.dense(g, g.Flatten(g.GlobalAveragePool(y)), g.size(33)),
        lambda: g.Reshape(g.Transpose(y, perm=[0, 2, 3, 1]), [0, -1, y.shape[1]]),
        lambda: g.Flatten(y),
    )()
    return head, g.pick(head, *values)


@case
def image_network(g):
    shape = [g.pick(1, 1, 2), g.size(9), g.integer(4, 24), g.integer(4, 24)]
    return network(g, layers.image(g, shape, g.float_type()))


@case
def image_network_of_free_size(g):
    batch = g.pick(1, g.free(1, 3, 2))
    height, width = (g.free(*g.integers(3, 1, 20)) for _ in range(2))
    return network(g, layers.image(g, [batch, g.size(9), g.pick(height, height, 8), width]))


@case
def shared_results(g):
    """Each step of conv, batch norm, add and activation may have a second reader."""
    x = layers.image(g, [1, g.size(17), g.size(9), g.size(9)])
    weights = g.factor([x.shape[1], x.shape[1], 3, 3], x.dtype, 9 * x.shape[1], constant=1)
    steps = [g.Conv(x, weights, pads=[1] * 4)]
    steps.append(layers.batch_norm(g, steps[-1]))
    steps.append(g.Add(steps[-1], g.pick(x, *steps)))
    steps.append(layers.activation(g, steps[-1]))
    again = layers.batch_norm(g, g.Conv(g.pick(x, *steps), weights, pads=[1] * 4))
    return g.Sub(steps[-1], again), g.pick(x, weights, *steps)


@case
def result_that_broadcasts(g):
    """What follows is larger than the result, so it cannot be an epilogue."""
    x = g.input([1, g.size(17), 1, g.size(9)])
    y = g.pick(lambda: layers.conv(g, x, g.size(9)), lambda: g.ReduceMax(x, [1]))()
    return g.Relu(g.Add(y, g.operand([g.integer(1, 3), 1, g.integer(2, 5), 1])))


@case
def many_operands(g):
    """More inputs than one kernel can bind."""
    y = layers.conv(g, g.input([1, g.size(9), 5, 6]), g.size(9))
    for _ in range(g.pick(13, 35)):
        y = g.node(
            g.pick("Add", "Sub", "Max"), y, g.input(g.broadcastable(y.shape), low=-1, high=1)
        )
    return y


@case
def attention_block(g):
    heads, depth = g.size(4), g.size(33)
    width = heads * depth
    length = g.pick(g.size(65), g.free(*g.integers(2, 2, 40), 1))
    x = g.input([g.integer(1, 2), length, width])

    def split_heads(order):
        return g.Transpose(g.Reshape(layers.dense(g, x, width), [0, 0, heads, depth]), perm=order)

    scores = g.MatMul(split_heads([0, 2, 1, 3]), split_heads([0, 2, 3, 1]))
    mixed = g.MatMul(g.Softmax(g.Div(scores, math.sqrt(depth))), split_heads([0, 2, 1, 3]))
    y = g.Add(x, g.Reshape(g.Transpose(mixed, perm=[0, 2, 1, 3]), [0, 0, width]))
    hidden = layers.dense(g, y, g.size(65))
    gelu = g.Mul(g.Mul(hidden, g.Add(g.Erf(g.Div(hidden, math.sqrt(2))), 1)), 0.5)
    return layers.dense(g, gelu, width)


@case
def shape_arithmetic(g):
    """Constants that derive from an extent must not outlive it."""
    x = g.input([g.free(2, 1, 5), g.free(*g.integers(3, 1, 40)), g.size(17)])
    length = g.Gather(g.Shape(x), np.int64(1))
    positions = g.cast(g.Range(np.int64(0), length, np.int64(1)), "float32")
    ramp = g.Unsqueeze(g.Div(positions, g.cast(length, "float32")), [1])
    return g.pick(
        lambda: g.Add(x, ramp),
        lambda: g.MatMul(g.Transpose(x, perm=[0, 2, 1]), ramp),
        lambda: g.Div(g.ReduceSum(x, [1]), g.cast(length, "float32")),
        lambda: g.Slice(g.Add(x, ramp), g.Unsqueeze(g.Div(length, 2), [0]), [2**62], [1]),
        lambda: g.Concat(x, g.Expand(ramp, g.Shape(x)), axis=g.axis(x)),
    )()


@case
def growing_cache(g):
    width = g.size(33)
    past, new = g.input([2, g.free(0, 1, 7, 16), width]), g.input([2, 1, width])
    keys = g.Concat(past, layers.dense(g, new, width), axis=1)
    return keys, g.Softmax(g.MatMul(new, g.Transpose(keys, perm=[0, 2, 1])))


@case
def moves_around_conv(g):
    """Whatever the layout inside, axes keep the meaning that the model gave them."""
    x = layers.image(g, [g.integer(1, 2), g.size(9), g.size(9), g.size(9)])
    y = layers.conv(g, x, g.size(17), g.pick(1, 3))
    for _ in range(g.integer(1, 3)):
        y = g.pick(
            *movement.MOVES,
            layers.arithmetic,
            lambda g, y: g.ReduceMean(y, g.axes(y)),
            lambda g, y: g.Softmax(y, axis=g.axis(y)),
            lambda g, y: g.Concat(y, g.Neg(y), axis=g.axis(y)),
            lambda g, y: g.Pad(y, g.integers(2 * y.rank, 0, 1)),
            lambda g, y: g.Gather(y, [0, -1, 0], axis=g.axis(y)),
        )(g, y)
    return layers.conv(g, y, g.size(9), 3) if 3 <= y.rank <= 5 and y.shape[1] < 99 else y


@case
def bytes_into_conv(g):
    pixels = g.input([1, g.integer(3, 33), g.integer(3, 33), g.pick(1, 3)], "uint8")
    x = g.Transpose(g.cast(pixels, "float32"), perm=[0, 3, 1, 2])
    x = g.Div(g.Sub(x, g.weights([x.shape[1], 1, 1], low=100, high=140)), 64)
    return conv_block(g, x)


@case
def false_identities(g):
    """Each looks as if it could be dropped, merged or reordered."""
    g.onnxruntime_is_right = False  # it is not strict about NaN
    x = g.input(g.shape(3, empty=0), draw=drawn_from([np.nan, np.inf, -np.inf, 0, 1, -2.5, 7]))
    wider = np.zeros([2, 1, 1, 1], np.float32)
    return g.pick(
        lambda: g.Mul(x, 0),
        lambda: g.Sub(x, x),
        lambda: g.Div(x, x),
        lambda: g.Equal(x, x),
        lambda: g.Add(x, wider),
        lambda: g.Mul(x, wider + 1),
        lambda: g.Sub(g.constant(np.float32(0)), x),
        lambda: g.Not(g.Less(x, 1)),
        lambda: g.Where(g.Greater(x, 0), x, np.float32(0)),
        lambda: g.Clip(x, 2, -1),
        lambda: g.Max(g.Min(x, -1), 2),
        lambda: g.Clip(g.Relu(x), -3, -1),
        lambda: g.Pow(g.Pow(x, 2), 0.5),
        lambda: g.Mul(g.Sqrt(x), g.Sqrt(x)),
        lambda: g.Exp(g.Log(x)),
        lambda: g.cast(g.cast(x, "bool"), "float32"),
        lambda: g.Sub(g.LeakyRelu(x, alpha=0.5), g.LeakyRelu(x, alpha=0.25)),
        lambda: g.ReduceMax(g.Mul(x, -1), g.axes(x)),
    )()


@case
def nan_stays_where_it_belongs(g):
    """Multiplying what lies beyond a tail by zero spreads it, and a careless maximum loses it."""
    g.onnxruntime_is_right = False  # it is not strict about NaN

    def draw(rng, shape):
        values = rng.standard_normal(shape, np.float32)
        values.flat[rng.integers(values.size)] = np.nan
        return values

    x = g.input([2, g.size(33), g.size(9), g.size(9)], draw=draw)
    y = g.pick(
        lambda: layers.conv(g, x, g.size(17)),
        lambda: layers.conv(g, x, x.shape[1], 3, group=x.shape[1]),
        lambda: layers.dense(g, x, g.size(17)),
        lambda: g.node(g.pick("ReduceMax", "ReduceMin", "ReduceMean"), x, g.axes(x)),
        lambda: g.Softmax(x, axis=g.axis(x)),
    )()
    return g.pick(g.Identity, g.Relu, g.Sigmoid, g.Tanh, lambda y: g.Clip(y, 0, 6))(y)


def joined_with_another(g, x, values):
    """Brings in an earlier value, under x's shape if it has as many elements."""
    other = g.pick(*(y for y in values if math.prod(y.shape) == math.prod(x.shape)))
    other = g.Reshape(other, list(x.shape))
    if g.chance(0.25) and math.prod(x.shape) < 5_000:
        return g.Concat(*g.shuffled([x, other]), axis=g.axis(x))
    return g.Mul(g.node(g.pick("Add", "Sub", "Max"), *g.shuffled([x, other])), 0.5)


def windowed(g, x):
    if not 3 <= x.rank <= 5 or x.shape[1] > 200 or math.prod(x.shape[2:]) * x.shape[0] > 1_000:
        return movement.reshaped(g, x)
    if g.chance(0.3):
        pool = {"kernel_shape": [3] * (x.rank - 2), "pads": [1] * 2 * (x.rank - 2)}
        return g.node(g.pick("MaxPool", "AveragePool"), x, **pool)
    filters, group = g.pick((g.size(17), 1), (x.shape[1], 1), (x.shape[1], x.shape[1]))
    return layers.conv(g, x, filters, g.pick(1, 1, 3), g.pick(1, 1, 2), group)


@case
def anything_goes(g):
    """Any operator after any other, with forks and joins."""
    values = [g.input([g.integer(1, 2), *(g.size(9) for _ in range(g.pick(2, 3, 3, 3)))])]
    steps = (
        *movement.MOVES,
        movement.transposed,
        layers.activation,
        layers.arithmetic,
        *[windowed] * 4,
        *[lambda g, x: joined_with_another(g, x, values)] * 3,
        lambda g, x: layers.dense(g, x, g.pick(min(x.shape[-1], 64), g.size(5))),
        lambda g, x: g.node(g.pick("ReduceMean", "ReduceMax"), x, g.axes(x)[:1]),
        lambda g, x: g.Sub(x, g.ReduceMean(x, g.axes(x))),
        lambda g, x: g.Softmax(x, axis=g.axis(x)),
        lambda g, x: g.Pad(x, [int(g.chance(0.3)) for _ in range(2 * x.rank)]),
        lambda g, x: g.Gather(x, [-1, 0], axis=g.axis(x)),
    )
    for _ in range(g.integer(3, 14)):
        values.append(g.pick(*steps)(g, g.pick(*[values[-1]] * 4, g.pick(*values))))
    return values[-1], g.pick(*values), g.pick(*values)
