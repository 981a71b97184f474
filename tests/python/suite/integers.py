"""Integer convolutions and matrix products, and quantised graphs."""

import math

import numpy as np

from . import layers, windows
from .elementwise import drawn_from
from .graph import INTEGERS, case, random_array
from .reductions import matrix_sizes

BYTES = ("uint8", "int8")

# Without VNNI, ONNX Runtime adds pairs of products in 16 bits, which full-range weights saturate.
SAFE_WEIGHTS = (-64, 63)


def zero_point(g, dtype, shape=()):
    """Near the middle of the type's range."""
    middle = 128 if dtype == "uint8" else 0
    return random_array(g.rng, shape, dtype, middle - 20, middle + 20)


def scale(g, typical, shape=()):
    return random_array(g.rng, shape, "float32", 0.7 * typical, 1.4 * typical)


def integer_conv_shapes(g):
    attributes = windows.window(g, g.pick(1, 2, 2, 2))
    groups, depth, filters = g.pick(
        (1, g.size(65), g.size(65)), (g.size(65), 1, 1), (g.integer(2, 3), g.size(9), g.size(9))
    )
    shape, weights = windows.conv_shapes(g, attributes, groups, depth, filters)
    return shape, weights, {**attributes, "group": groups}


@case
def integer_matmul(g):
    m, n, k = matrix_sizes(g)
    left, right = g.pick(*BYTES), g.pick(*BYTES)
    g.onnxruntime_is_right = False  # see SAFE_WEIGHTS
    x = g.input([*g.integers(g.integer(0, 1), 1, 2), min(m, 65), k], left)
    weights = g.operand([k, n], right, constant=0.7)
    zeros = [zero_point(g, left), zero_point(g, right, g.pick((), (n,)))] if g.chance(0.8) else []
    return g.MatMulInteger(x, weights, *zeros)


@case
def wide_integer_matmul(g):
    m, n, k = (g.size(33) for _ in range(3))
    dtype = g.pick("int32", "int64")
    return g.MatMul(g.input([m, k], dtype, -5000, 5000), g.operand([k, n], dtype, -5000, 5000))


@case
def integer_conv(g):
    shape, weights, attributes = integer_conv_shapes(g)
    dtype = g.pick(*BYTES)
    x, kernel = layers.image(g, shape, dtype), g.operand(weights, dtype, constant=0.8)
    zeros = [zero_point(g, dtype), zero_point(g, dtype)] if g.chance(0.8) else []
    return layers.either_layout(g, g.ConvInteger(x, kernel, *zeros, **attributes))


def exact_step(g, x):
    """An elementwise step that has one right answer, whatever x's type."""
    if x.dtype.kind == "f":  # whole numbers, which float32 holds exactly
        return g.cast(g.node(g.pick("Floor", "Round"), g.Mul(x, 0.25)), "int32")
    other = g.operand(g.broadcastable(x.shape), x.dtype, -100, 100)
    return g.pick(
        lambda: g.node(g.pick("Add", "Sub", "Mul", "Min", "Max", "BitwiseXor"), x, other),
        lambda: g.Where(g.node(g.pick("Less", "Equal", "GreaterOrEqual"), x, other), other, x),
        lambda: g.node(g.pick("Div", "Mod"), x, g.pick(2, 3, 16)),
        lambda: g.Clip(x, 3, 90),
        lambda: g.cast(x, g.pick(*INTEGERS)),
        lambda: g.cast(g.cast(x, "int16"), "float32"),
    )()


@case
def integer_epilogue(g):
    """Fused steps must wrap in their own types, not in the type that a kernel holds them in."""
    g.onnxruntime_is_right = g.survives_half = False  # see integer_pairs
    x = layers.image(g, [1, g.size(33), g.size(9), g.size(9)], "uint8")
    y = g.pick(
        lambda: g.ConvInteger(x, g.weights([g.size(33), x.shape[1], 1, 1], "uint8")),
        lambda: g.ConvInteger(x, g.weights([x.shape[1], 1, 1, 1], "uint8"), group=x.shape[1]),
        lambda: g.MatMulInteger(x, g.weights([x.shape[3], g.size(33)], "int8")),
        lambda: g.ReduceMax(x, g.axes(x)),
        lambda: g.ArgMin(x, axis=g.axis(x)),
        lambda: x,
    )()
    for _ in range(g.integer(1, 6)):
        y = exact_step(g, y)
    return y


@case
def quantize(g):
    """Scales that are powers of two make the quotients exact, and some of them ties."""
    dtype = g.pick(*BYTES, *BYTES, "int16", "uint16")
    x = g.input(g.shape(empty=0), draw=drawn_from(np.arange(-2000, 2000) / 8))
    axis = g.axis(x)
    shape = g.pick((), (x.shape[axis],))
    scales = np.asarray(2.0 ** g.rng.integers(-2, 3, shape), np.float32)
    zeros = random_array(g.rng, shape, dtype, -100, 100)
    stored = g.QuantizeLinear(x, scales, zeros, axis=axis)
    return g.pick(stored, g.DequantizeLinear(stored, scales, zeros, axis=axis))


@case
def dequantized_weights(g):
    """Float arithmetic on weights that are stored as integers."""
    m, n, k = matrix_sizes(g)
    dtype, shape = g.pick(*BYTES), g.pick((), (n,))
    scales = scale(g, 1 / 74 / math.sqrt(k), shape)
    weights = g.DequantizeLinear(
        g.weights([k, n], dtype), scales, zero_point(g, dtype, shape), axis=1
    )
    return layers.epilogue(g, g.MatMul(g.input([m, k]), weights))


class Quantized:
    """Stored integers with their scale and zero point. Real values are of the order of 1."""

    def __init__(self, g, dtype, make):
        self.g = g
        self.parameters = scale(g, 1 / 50), zero_point(g, dtype)
        self.stored = make(self.parameters)
        g.slack = 1

    def real(self):
        return self.g.DequantizeLinear(self.stored, *self.parameters)

    def like(self, real):
        """Quantises another tensor to the same type, with parameters of its own."""
        return Quantized(self.g, self.stored.dtype, lambda p: self.g.QuantizeLinear(real, *p))


def quantized_input(g, shape, dtype):
    return Quantized(g, dtype, lambda _: g.input(shape, dtype))


def weights_and_bias(g, x, shape, axis):
    """Each as the operands of a DequantizeLinear."""
    g.same_on_all_devices = True  # a product with these runs in integers
    filters = shape[axis]
    per_filter = g.pick((), (filters,))
    scales = scale(g, 1 / 50 / math.sqrt(math.prod(shape) / filters), per_filter)
    zeros = np.zeros(per_filter, np.int8) if per_filter or g.chance() else zero_point(g, "int8")
    weights = g.weights(shape, "int8", *SAFE_WEIGHTS), scales, zeros
    bound = int(0.5 / (x.parameters[0] * scales.max()))
    bias = g.weights([filters], "int32", -bound, bound), np.asarray(x.parameters[0] * scales)
    return weights, bias


def clipped(g, x):
    return g.pick(g.Identity, g.Relu, lambda x: g.Clip(x, 0, 1.5))(x)


@case
def qdq_conv(g):
    shape, weight_shape, attributes = integer_conv_shapes(g)
    x = quantized_input(g, shape, g.pick(*BYTES))
    weights, bias = weights_and_bias(g, x, weight_shape, axis=0)
    bias = g.DequantizeLinear(*bias, axis=0) if g.chance(0.8) else None
    y = g.Conv(x.real(), g.DequantizeLinear(*weights, axis=0), bias, **attributes)
    return x.like(clipped(g, y)).stored


@case
def qdq_deconv(g):
    groups, depth, filters = g.pick((1, g.size(33), g.size(33)), (2, 3, 9), (g.size(17), 1, 1))
    x = quantized_input(g, [g.integer(1, 2), groups * depth, *g.integers(2, 3, 9)], g.pick(*BYTES))
    step = scale(g, 1 / 500)
    weights = g.weights([groups * depth, filters, *g.integers(2, 1, 4)], "int8", *SAFE_WEIGHTS)
    bias = g.weights([groups * filters], "int32", -999, 999), np.asarray(x.parameters[0] * step)
    y = g.ConvTranspose(
        x.real(),
        g.DequantizeLinear(weights, step),
        g.DequantizeLinear(*bias) if g.chance() else None,
        group=groups,
        strides=g.integers(2, 1, 3),
        pads=g.integers(4, 0, 1),
    )
    return x.like(clipped(g, y)).stored


@case
def qdq_matmul(g):
    m, n, k = matrix_sizes(g)
    x = quantized_input(g, [m, k], g.pick(*BYTES))
    flipped = g.integer(0, 1)
    weights, bias = weights_and_bias(g, x, [n, k] if flipped else [k, n], axis=1 - flipped)
    weights = g.DequantizeLinear(*weights, axis=1 - flipped)
    if flipped or g.chance():
        y = g.Gemm(x.real(), weights, g.DequantizeLinear(*bias, axis=0), transB=flipped)
    else:
        y = g.MatMul(x.real(), weights)
    return x.like(clipped(g, y)).stored


@case
def qlinear_conv(g):
    shape, weight_shape, attributes = integer_conv_shapes(g)
    x = quantized_input(g, shape, g.pick(*BYTES))
    weights, (bias, _) = weights_and_bias(g, x, weight_shape, axis=0)
    result = scale(g, 1 / 50), zero_point(g, x.stored.dtype)
    return g.QLinearConv(x.stored, *x.parameters, *weights, *result, bias, **attributes)


@case
def qdq_network(g):
    """Scales are powers of two, so that floats and integers agree exactly through every layer."""
    g.survives_half = False
    dtype, step = g.pick(*BYTES), np.float32(1 / 32)

    def requantized(x):
        zero = zero_point(g, dtype)
        return g.DequantizeLinear(g.QuantizeLinear(x, step, zero), step, zero)

    def convolved(x, filters, size, group=1):
        shape = [filters, x.shape[1] // group, size, size]
        exponent = -5 - int(math.log2(math.prod(shape[1:])) / 2)
        scales = np.float32(2.0 ** (exponent - g.rng.integers(0, 2, filters)))
        weights = g.DequantizeLinear(g.weights(shape, "int8", *SAFE_WEIGHTS), scales, axis=0)
        bias = g.DequantizeLinear(g.weights([filters], "int32", -999, 999), step * scales, axis=0)
        return clipped(g, g.Conv(x, weights, bias, pads=[size // 2] * 4, group=group))

    values = [requantized(layers.image(g, [1, g.size(17), g.integer(3, 12), g.integer(3, 12)]))]
    for _ in range(g.integer(2, 5)):
        layer = g.pick(
            lambda x: convolved(x, g.size(33), g.pick(1, 3)),
            lambda x: convolved(x, x.shape[1], 3, group=x.shape[1]),
            lambda x: g.Add(x, requantized(convolved(x, x.shape[1], 1))),
            lambda x: g.Concat(x, g.pick(*values), axis=1),
            lambda x: g.MaxPool(x, kernel_shape=[3, 3], pads=[1] * 4),
            lambda x: g.Slice(g.Pad(x, [0, 0, 1, 0, 0, 0, 0, 0]), [0], [-1], [2]),
        )
        values.append(requantized(layer(values[-1])))
    return values[-1], g.pick(*values)


@case
def qdq_others(g):
    shape, dtype = [g.integer(1, 2), g.size(33), g.size(17) + 2, g.size(17) + 2], g.pick(*BYTES)
    x, other = quantized_input(g, shape, dtype), quantized_input(g, shape, dtype)
    pool = {"kernel_shape": [3, 3], "strides": [g.integer(1, 2)] * 2, "pads": [g.integer(0, 1)] * 4}
    y = g.pick(
        lambda x: g.node(g.pick("Add", "Mul"), x, other.real()),
        lambda x: g.Concat(x, other.real(), axis=g.axis(x)),
        lambda x: g.node(g.pick("MaxPool", "AveragePool"), x, **pool),
        lambda x: g.Pad(x, [0, 0, 1, 2, 0, 0, 2, 1]),
        lambda x: g.Transpose(x, perm=g.shuffled(range(4))),
        lambda x: layers.activation(g, x),
        g.GlobalAveragePool,
    )(x.real())
    if g.chance():  # with equal parameters on both sides, the integers can pass straight through
        return g.QuantizeLinear(y, *x.parameters)
    return x.like(y).stored
