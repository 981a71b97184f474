"""Random uses of single operators. A generator gives a function and its arguments."""

import inspect

import numpy as np
import tensorflow as tf

raw = tf.raw_ops
GENERATORS = {}


class Dice:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def int(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def ints(self, low, high, *shape):
        return self.rng.integers(low, high + 1, shape).astype(np.int32)

    def list(self, low, high, count):
        return self.ints(low, high, count).tolist()

    def flag(self):
        return bool(self.int(0, 1))

    def pick(self, *choices):
        return choices[self.int(0, len(choices) - 1)]

    def floats(self, *shape):
        return (2 * self.rng.normal(size=shape)).astype(np.float32)

    def tensor(self, rank):
        return self.floats(*self.list(2, 5, rank))

    def complexes(self, *shape):
        return self.floats(*shape) + 1j * self.floats(*shape)


def generator(function):
    GENERATORS[function.__name__] = function
    return function


def each(names, *arguments, **attrs):
    """Every one of the operators, on arguments in their order."""
    results = []
    for name in names.split():
        op = getattr(raw, name)
        keywords = inspect.signature(op).parameters
        results.append(op(**dict(zip(keywords, arguments, strict=False)), **attrs))
    return results


# ---- Elementwise ----


@generator
def unary(d):
    names = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Erfc Exp Expm1 Floor Log Log1p
        Neg Sigmoid Sign Sin Sinh Sqrt Tan Tanh Round Rint Reciprocal Inv Rsqrt Square Softplus
        Softsign Relu Relu6 LeakyRelu Elu Selu Softmax LogSoftmax ZerosLike OnesLike Snapshot
        StopGradient Shape Size Rank"""
    return lambda x: each(names, x), d.tensor(d.int(1, 3))


@generator
def classes(d):
    x = np.float32([1, np.inf, -np.inf, np.nan, 0])
    return lambda x: each("IsNan IsInf IsFinite", x), d.rng.permutation(x)


BINARY = """Add AddV2 Sub Mul Div Mod TruncateMod Minimum Maximum Equal NotEqual Less LessEqual
    Greater GreaterEqual FloorDiv FloorMod TruncateDiv SquaredDifference"""


@generator
def binary(d):
    return lambda x, y: each(BINARY + " RealDiv Pow Atan2", x, y), d.floats(3, 1, 4), d.floats(2, 4)


@generator
def binary_with_zeros(d):
    x, y = (d.ints(0, 2, 30).astype(np.float32) for _ in range(2))
    return lambda x, y: each("DivNoNan MulNoNan Xdivy Xlogy Xlog1py", x, y), x, y


@generator
def binary_integers(d):
    names = BINARY + " BitwiseAnd BitwiseOr BitwiseXor LeftShift RightShift"
    return lambda x, y: each(names, x, y), d.ints(-50, 50, 3, 8), d.ints(-20, 20, 8) * 2 + 1


@generator
def choices(d):
    def function(c, x, y):
        return [
            *each("Select SelectV2", c, x, y),
            *each("LogicalAnd LogicalOr", c, ~c[::-1]),
            raw.ClipByValue(t=x, clip_value_min=-1.0, clip_value_max=0.5),
            tf.add_n([x, y, x]),
            [tf.cast(x, to) for to in (tf.int32, tf.bool, tf.float64, tf.complex64)],
            tf.bitcast(x, tf.uint8),
        ]

    return function, d.floats(3) > 0, d.floats(3, 3), d.floats(3, 3)


# ---- Windows and layers ----


def window(d, rank, dilates=True):
    steps = [1, *d.list(1, 3, rank), 1]
    if dilates and d.flag():
        return {"strides": [1] * (rank + 2), "dilations": steps, "padding": d.pick("SAME", "VALID")}
    return {"strides": steps, "padding": d.pick("SAME", "VALID")}


@generator
def conv(d):
    attrs, groups = window(d, 2), d.int(1, 2)
    if d.int(0, 3) == 0:
        attrs |= {"padding": "EXPLICIT", "explicit_paddings": [0, 0, *d.list(0, 2, 4), 0, 0]}
    w = d.floats(*d.list(1, 3, 2), 3, 4)
    return lambda x: each("Conv2D", x, w, **attrs), d.floats(2, *d.list(7, 10, 2), 3 * groups)


@generator
def conv_3d(d):
    """TensorFlow's kernel departs from its own SAME rule where a stride exceeds the size by 2."""
    attrs, w = window(d, 3, False), d.floats(*d.list(2, 3, 3), 2, 3)
    return lambda x: each("Conv3D", x, w, **attrs), d.floats(1, *d.list(3, 6, 3), 2)


@generator
def depthwise(d):
    step, w = d.int(1, 2), d.floats(*d.list(1, 3, 2), 3, d.int(1, 3))
    attrs = {"strides": [1, step, step, 1], "padding": d.pick("SAME", "VALID")}
    return lambda x: each("DepthwiseConv2dNative", x, w, **attrs), d.floats(1, 7, 8, 3)


@generator
def deconv(d):
    rank = d.int(2, 3)
    attrs, w = window(d, rank, False), d.floats(*d.list(1, 4, rank), 2, 3)
    shape = [2, *d.list(4, 8, rank), 2]
    [x] = each(f"Conv{rank}D", np.zeros(shape, np.float32), w, **attrs)
    name = "Conv2DBackpropInput" if rank == 2 else "Conv3DBackpropInputV2"
    return lambda x: each(name, shape, w, x, **attrs), d.floats(*x.shape)


@generator
def padded_conv(d):
    pads, w, size = [[0, 0], d.list(0, 2, 2), d.list(0, 2, 2), [0, 0]], d.floats(3, 2, 2, 3), [7, 9]
    attrs = window(d, 2, False) | {"mode": d.pick("REFLECT", "SYMMETRIC")}
    corners = d.flag()
    return lambda x: [
        each("FusedPadConv2D", x, pads, w, **attrs),
        each("FusedResizeAndPadConv2D", x, size, pads, w, resize_align_corners=corners, **attrs),
    ], d.floats(1, 5, 6, 2)


@generator
def pools(d):
    rank = d.int(2, 3)
    attrs = window(d, rank, False) | {"ksize": [1, *d.list(1, 3, rank), 1]}
    names = "MaxPool AvgPool MaxPoolV2" if rank == 2 else "MaxPool3D AvgPool3D"
    return lambda x: each(names, x, **attrs), d.floats(2, *d.list(4, 7, rank), 3)


@generator
def patches(d):
    sizes, strides, rates = ([1, *d.list(1, 3, 2), 1] for _ in range(3))
    padding = d.pick("SAME", "VALID")
    return lambda x: tf.image.extract_patches(x, sizes, strides, rates, padding), d.floats(
        2, 8, 9, 2
    )


@generator
def norms(d):
    gain, bias, mean, variance = d.floats(3), d.floats(3), d.floats(3), d.floats(3) ** 2
    form, training = d.pick("NHWC", "NCHW"), d.flag()
    names = "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3"

    def function(x):
        fused = each(names, x, gain, bias, mean, variance, data_format=form, is_training=training)
        local = each("LRN", x) + each("LRN", x, depth_radius=1, bias=2, alpha=0.1, beta=0.75)
        return [y[0] for y in fused], each("BiasAdd", x, bias, data_format=form), local

    return function, d.floats(2, 3, 4, 3)


@generator
def products(d):
    a, b = d.flag(), d.flag()
    return (
        lambda x, y: [
            each("MatMul", x[0], y[0], transpose_a=a, transpose_b=b),
            each("BatchMatMulV2", x, y, adj_x=a, adj_y=b),
            tf.einsum("bij,ajk->kab", x, y),
            tf.tensordot(x, y, [[1], [2]]),
        ],
        d.floats(2, 3, 3),
        d.floats(1, 3, 3),
    )


@generator
def reductions(d):
    axes, axis, keep = d.pick([], [0], [-1, 1], [0, 1, 2]), d.int(-3, 2), d.flag()
    scan = {"exclusive": d.flag(), "reverse": d.flag()}
    return lambda x: [
        each("Sum Mean Prod Max Min EuclideanNorm", x, tf.constant(axes, tf.int32), keep_dims=keep),
        each("All Any", x > 0, tf.constant(axes, tf.int32), keep_dims=keep),
        each("ArgMax ArgMin", x, axis),
        each("Cumsum Cumprod", x, axis, **scan),
        each("TopKV2", x, 2),
    ], d.tensor(3)


# ---- Movement ----


@generator
def strided_slice(d):
    def bound():
        return d.pick(None, d.int(-6, 6))

    entries = [
        d.pick(d.int(-2, 1), slice(bound(), bound(), d.pick(1, 2, -1, -2))) for _ in range(3)
    ]
    for extra in (..., None, None):
        if d.flag():
            entries.insert(d.int(0, len(entries)), extra)
    return lambda x: x[tuple(entries)], d.tensor(4)


@generator
def movement(d):
    axis, order, pads = d.int(-3, 2), d.rng.permutation(3), d.ints(0, 1, 3, 2)
    shifts, mode = d.list(-7, 7, 2), d.pick("REFLECT", "SYMMETRIC")
    return lambda x: [
        tf.transpose(x, order),
        tf.reverse(x, [axis]),
        tf.concat([x, -x], axis),
        raw.Concat(concat_dim=1, values=[x, x]),
        tf.stack([x, -x], axis),
        tf.unstack(x, axis=axis),
        tf.split(x, [1, -1], axis),
        tf.squeeze(tf.expand_dims(x, axis)),
        tf.slice(x, [1, 0, 1], [-1, 2, 1]),
        tf.tile(x, [2, 1, 3]),
        tf.broadcast_to(x, [2, *x.shape]),
        tf.pad(x, pads, mode),
        tf.pad(x, pads, constant_values=3),
        tf.roll(x, shifts, [axis, 0]),
        tf.reverse_sequence(x, tf.fill(x.shape[:1], 2), 2),
        tf.linalg.band_part(x, shifts[0] % 3 - 1, shifts[1] % 3 - 1),
        raw.ShapeN(input=[x, x[0]], out_type=tf.int64),
        raw.LinSpace(start=x[0, 0, 0], stop=3.0, num=5),
        tf.range(7, axis, -2),
        raw.InvertPermutation(x=tf.constant(order)),
    ], d.tensor(3)


@generator
def blocks(d):
    pads = [d.pick([0, 0], [1, 1], [2, 0]) for _ in range(2)]
    return lambda x: [
        each("SpaceToDepth DepthToSpace", x, 2),
        each("SpaceToBatch BatchToSpace", x, pads, 2),
        each("SpaceToBatchND BatchToSpaceND", x, [2, 2], pads),
    ], d.floats(4, 4, 6, 8)


@generator
def indexing(d):
    axis, batch = d.int(1, 2), d.int(0, 1)
    rows = np.int32([[2], [0]])
    return (
        lambda x, i: [
            tf.gather(x, i, axis=axis, batch_dims=batch),
            raw.Gather(params=x, indices=i),
            tf.gather_nd(x, i),
            tf.one_hot(i, 4),
            tf.one_hot(i, 2, 5, -1, axis),
            tf.scatter_nd(rows, x[:2], [4, 3, 3]),
            each("TensorScatterUpdate TensorScatterAdd TensorScatterMin", x, rows, -x[:2]),
            each("UnsortedSegmentSum UnsortedSegmentMax UnsortedSegmentProd", x, i[:, 0], 4),
            tf.math.segment_sum(x, [0, 0, 2]),
            raw.Bucketize(input=x, boundaries=[-1, 0, 2]),
            raw.MatrixDiag(diagonal=x),
            tf.linalg.set_diag(tf.linalg.diag(x[0]) + x, x[1]),
            tf.dynamic_stitch([[2, 0], 1], [x[:2], x[2]]),
            tf.where(x > 0),
            tf.unique(i[:, 0]),
            raw.ListDiff(x=tf.range(5), y=i[0]),
        ],
        d.floats(3, 3, 3),
        d.ints(0, 2, 3, 2),
    )


# ---- Images and sound ----


@generator
def resize(d):
    size = d.list(1, 14, 2)
    mode = d.pick({}, {"align_corners": True}, {"half_pixel_centers": True})
    return lambda x: [
        each("ResizeBilinear ResizeNearestNeighbor ResizeBicubic", x, size, **mode),
        each("ResizeBilinear ResizeNearestNeighbor", tf.cast(x * 9, tf.int32), size, **mode),
        each("ResizeArea", x, size, align_corners="align_corners" in mode and min(size) > 1),
    ], d.floats(1, *d.list(2, 9, 2), 2)


@generator
def crops(d):
    size, attrs = d.list(1, 4, 2), {"method": d.pick("bilinear", "nearest")}
    return (
        lambda x, boxes, i: each(
            "CropAndResize", x, boxes, i, size, extrapolation_value=9, **attrs
        ),
        d.floats(2, 6, 7, 3),
        d.floats(5, 4) / 6 + 0.5,
        d.ints(0, 1, 5),
    )


@generator
def suppression(d):
    most, pads, sigma = d.int(1, 25), d.flag(), d.pick(0.0, 0.3)
    return (
        lambda *x: [
            each("NonMaxSuppression", *x, most),
            each("NonMaxSuppressionV2", *x, most, 0.2),
            each("NonMaxSuppressionV3", *x, most, 0.2, 0.3),
            each("NonMaxSuppressionV4", *x, most, 0.2, 0.3, pad_to_max_output_size=pads),
            each("NonMaxSuppressionV5", *x, most, 0.2, 0.3, sigma, pad_to_max_output_size=pads),
        ],
        d.floats(20, 4),
        np.abs(d.floats(20)),
    )


@generator
def combined_suppression(d):
    limits = d.int(1, 12), d.int(1, 40), 0.2, 0.3
    attrs = d.pick({}, {"pad_per_class": True}, {"clip_boxes": False})
    boxes = d.floats(2, 10, d.pick(1, 3), 4) / 5 + 0.5
    return (
        lambda *x: each("CombinedNonMaxSuppression", *x, *limits, **attrs),
        boxes,
        d.floats(2, 10, 3),
    )


@generator
def transforms(d):
    length = [d.int(5, 12)]
    return lambda z: [
        each("FFT IFFT Real Imag ComplexAbs Angle Conj Exp", z),
        each("Add Sub Mul", z, z[::-1]),
        tf.signal.rfft(tf.math.real(z), length),
        tf.signal.irfft(z, length),
        tf.complex(tf.math.imag(z), 2.0),
    ], d.complexes(2, 9)


@generator
def speech_features(d):
    size, stride, rate = d.pick(200, 256, 480), d.int(50, 200), d.pick(8000, 16000)
    attrs = d.pick({}, {"filterbank_channel_count": 20, "lower_frequency_limit": 125.0})

    def function(x):
        power = raw.AudioSpectrogram(
            input=x, window_size=size, stride=stride, magnitude_squared=True
        )
        return each("AudioSpectrogram", x, size, stride), each("Mfcc", power, rate, **attrs)

    return function, d.floats(900, 2)


# ---- Quantisation and cells ----


@generator
def fake_quant(d):
    attrs = {"num_bits": d.int(2, 8), "narrow_range": d.flag()}
    low, high = d.floats(4) - 1, d.floats(4) ** 2 + 0.1
    return lambda x: [
        each("FakeQuantWithMinMaxArgs", x, **attrs),
        each("FakeQuantWithMinMaxVars", x, low[0], low[0] + high[0], **attrs),
        each("FakeQuantWithMinMaxVars", x, 0.0, 0.0, **attrs),
        each("FakeQuantWithMinMaxVarsPerChannel", x, low, low + high, **attrs),
    ], d.floats(9, 4)


@generator
def quantize_and_dequantize(d):
    attrs = {"range_given": True, "signed_input": d.flag(), "narrow_range": d.flag()}
    low, high, bits = -(d.floats(4) ** 2), d.floats(4) ** 2, d.int(2, 8)
    return lambda x: [
        each("QuantizeAndDequantizeV4", x, low[0], high[0], round_mode="HALF_UP", **attrs),
        each("QuantizeAndDequantizeV3", x, low, high, bits, axis=1, **attrs),
        each("QuantizeAndDequantizeV2", x, low[1], high[1], num_bits=bits, **attrs),
    ], d.floats(9, 4)


@generator
def dequantize(d):
    stored, kind = d.pick((np.uint8, tf.quint8), (np.int8, tf.qint8))
    weights, low, high = d.ints(0, 255, 12).astype(stored), -d.int(1, 9) / 7, d.int(1, 9) / 3
    return lambda x: [
        x * raw.Dequantize(input=tf.constant(weights, kind), min_range=low, max_range=high, mode=m)
        for m in ("MIN_COMBINED", "MIN_FIRST", "SCALED")
    ], d.floats(12)


@generator
def cells(d):
    cell, hidden = d.floats(2, 4), d.floats(2, 4)
    weights = d.floats(7, 16) / 3, d.floats(4), d.floats(4), d.floats(4), d.floats(16)
    gru = d.floats(7, 8), d.floats(7, 4), d.floats(8), d.floats(4)
    attrs = d.pick({}, {"use_peephole": True}, {"cell_clip": 0.5})
    steps, first_output = np.int64(d.int(3, 5)), d.pick(0, 6)

    def function(x):
        blocks = each("BlockLSTM BlockLSTMV2", steps, x, cell, hidden, *weights, **attrs)
        return [
            [y[:steps] for block in blocks for y in block[first_output:]],
            [block.h for block in blocks],
            each("LSTMBlockCell", x[0], cell, hidden, *weights, forget_bias=0.25, **attrs),
            each("GRUBlockCell", x[0], hidden, *gru),
        ]

    return function, d.floats(5, 2, 3)
