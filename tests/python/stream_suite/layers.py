"""Layers that can stream. Each takes and gives a sequence [batch, channels, time]."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from .net import Sequence, layer

END = 2**62


def like(x, name):
    return Sequence(name, x.channels)


def convolve(net, x, size=1, channels=None, group=1, **attributes):
    channels = channels or net.pick(2, 4, 6)
    fan_in = x.channels // group * size
    weights = net.weights(channels, x.channels // group, size, fan_in=fan_in)
    y = net.Conv(x, weights, net.weights(channels), group=group, **attributes)
    return Sequence(y, channels)


def keep_length(net, x):
    """A conv with random look-ahead."""
    size, dilation = net.number(1, 4), net.number(1, 3)
    before = net.number(0, (size - 1) * dilation)
    pads = [before, (size - 1) * dilation - before]
    return convolve(net, x, size, x.channels, dilations=[dilation], pads=pads)


def stride_of(net):
    stride = net.pick(1, 1, 2, 3) if net.stride < 12 else 1
    net.stride *= stride
    return stride


def time_last(net, x, channels):
    return Sequence(net.Transpose(x, perm=[0, 2, 1]), channels)


def time_middle(net, x):
    return net.Transpose(x, perm=[0, 2, 1])


# ---- Windows ----


@layer
def conv(net, x):
    size, pads = net.number(1, 5), [net.number(0, 6), net.number(0, 4)]
    group = net.pick(1, 2, x.channels)
    window = {"strides": [stride_of(net)], "dilations": [net.number(1, 4)], "pads": pads}
    y = convolve(net, x, size, group * net.pick(2, 4) // min(group, 2), group, **window)
    return like(y, net.Tanh(y))


@layer
def same_conv(net, x):
    stride = stride_of(net)
    net.divisible.append((x.name, stride))
    mode = net.pick("SAME_UPPER", "SAME_LOWER")
    return convolve(net, x, net.number(1, 5), strides=[stride], auto_pad=mode)


@layer
def image_conv(net, x):
    """Time is the height or the width of a picture."""
    swap = {"perm": net.pick([0, 1, 2, 3], [0, 1, 3, 2])}
    picture = net.Transpose(net.Reshape(x, [0, x.channels // 2, 2, -1]), **swap)
    weights = net.weights(2, x.channels // 2, 3, 3, fan_in=9)
    y = net.Conv(picture, weights, net.weights(2), pads=[1, 1, 1, 1])
    return Sequence(net.Reshape(net.Transpose(y, **swap), [0, 4, -1]), 4)


@layer
def pool(net, x):
    size = net.number(1, 4)
    window = {
        "kernel_shape": [size],
        "strides": [stride_of(net)],
        "pads": [net.number(0, size - 1), net.number(0, size - 1)],
        "ceil_mode": net.pick(0, 1),
    }
    if net.pick(True, False):
        return like(x, net.MaxPool(x, **window))
    return like(x, net.AveragePool(x, count_include_pad=net.pick(0, 1), **window))


@layer
def deconv(net, x):
    x = net.pick(keep_length, lambda net, x: x)(net, x)
    size, stride = net.number(1, 5), net.number(1, 3)
    y = net.ConvTranspose(
        x,
        net.weights(x.channels, 4, size, fan_in=x.channels),
        net.weights(4),
        strides=[stride],
        dilations=[net.pick(1, 1, 2)],
        pads=[net.number(0, size - 1), net.number(0, size - 1)],
        output_padding=[net.number(0, stride - 1)],
    )
    return Sequence(y, 4)


@layer
def overlap_add(net, x):
    hop = net.number(1, 3)
    length = net.Unsqueeze(net.Add(net.Mul(net.length(x), hop), 3 - hop), [0])
    picture = net.Concat([1], length, axis=0)
    y = net.Col2Im(convolve(net, x, channels=6), picture, [1, 3], strides=[1, hop])
    return Sequence(net.Squeeze(y, [2]), 2)


@layer
def stft(net, x):
    size, hop = net.pick(4, 6), stride_of(net)
    signal = net.Transpose(net.ReduceMean(x, [1]), perm=[0, 2, 1])
    spectra = net.STFT(signal, hop, net.weights(size), size)
    return time_last(net, net.Reshape(spectra, [0, 0, -1]), size + 2)


@layer
def unfold(net, x):
    """Windows as a gather, which meet weights on the rows or on the contracted axis."""
    size, dilation = net.number(2, 4), net.pick(1, 2)
    padded = net.Pad(x, [0, 0, (size - 1) * dilation, 0, 0, 0])
    picks = net.Add(net.Unsqueeze(net.positions(x), [1]), np.arange(size) * dilation)
    windows = net.Transpose(net.Gather(padded, picks, axis=2), perm=[0, 2, 1, 3])
    if net.pick(True, False):
        y, channels = net.MatMul(windows, net.weights(size, 1)), x.channels
    else:
        y = net.MatMul(net.Transpose(windows, perm=[0, 1, 3, 2]), net.weights(x.channels, 2))
        channels = 2 * size
    return time_last(net, net.Reshape(y, [0, 0, -1]), channels)


# ---- Moving frames ----


@layer
def pad(net, x):
    mode = net.pick("constant", "edge", "reflect")
    amounts = [0, net.pick(0, 2) * (mode != "reflect"), net.number(0, 5), 0, 0, net.number(0, 4)]
    fill = net.pick(0.0, 1.5) if mode == "constant" else None
    y = Sequence(net.Pad(x, amounts, fill, mode=mode), x.channels + amounts[1])
    return net.pick(conv, pool, keep_length, lambda net, y: y, valid_conv, valid_conv)(net, y)


def valid_conv(net, x):
    return convolve(net, x, net.number(2, 5), strides=[stride_of(net)])


@layer
def pad_to_multiple(net, x):
    missing = net.Unsqueeze(net.Mod(net.Neg(net.length(x)), 4), [0])
    y = net.Pad(x, net.Concat([0] * 5, missing, axis=0), 0.5)
    return keep_length(net, like(x, y))


@layer
def crop(net, x):
    end = net.pick(END, -1, -3)
    return like(x, net.Slice(x, [net.number(0, 3)], [end], [2], [stride_of(net)]))


@layer
def bottleneck(net, x):
    """Down, up, and cut back to the length of the input."""
    down = convolve(net, x, 3, strides=[2], pads=[2, 0])
    up = net.ConvTranspose(down, net.weights(down.channels, x.channels, 4, fan_in=8), strides=[2])
    return like(x, net.Add(x, net.Slice(up, [0], net.Unsqueeze(net.length(x), [0]), [2])))


@layer
def between_ends(net, x):
    shape = (net.batch, x.channels, net.number(1, 4))
    start = net.pick(
        lambda: np.zeros(shape, np.float32), lambda: net.weights(*shape), lambda: net.input(*shape)
    )()
    ends = net.pick([], [net.weights(*shape)])
    y = like(x, net.Concat(start, x, *ends, axis=2))
    return net.pick(valid_conv, lambda net, y: y)(net, y)


@layer
def split_frames(net, x):
    y = net.Reshape(time_middle(net, convolve(net, x, channels=4)), [0, -1, 2])
    return time_last(net, y, 2)


@layer
def join_frames(net, x):
    net.stride *= 2
    missing = net.Unsqueeze(net.Mod(net.length(x), 2), [0])
    even = net.Pad(keep_length(net, x), net.Concat([0] * 5, missing, axis=0))
    y = net.Reshape(time_middle(net, even), [0, -1, 2 * x.channels])
    return time_last(net, y, 2 * x.channels)


@layer
def resize(net, x):
    scale = net.pick(2, 3, 0.5)
    net.stride *= 2 if scale < 1 else 1
    mode = net.pick("nearest", "linear", "cubic")
    rule = net.pick("asymmetric", "half_pixel")
    net.tolerance = max(net.tolerance, 3e-4)
    scales = np.float32([1, 1, scale])
    return like(x, net.Resize(x, None, scales, mode=mode, coordinate_transformation_mode=rule))


# ---- Frame by frame ----


@layer
def branches(net, x):
    left, right = keep_length(net, x), keep_length(net, keep_length(net, x))
    if net.pick(True, False):
        return Sequence(net.Concat(left, x, axis=1), 2 * x.channels)
    return like(x, net.Add(net.Mul(left, net.Sigmoid(right)), x))


@layer
def time_in_batch(net, x):
    order = net.pick([0, 2, 1], [2, 0, 1])
    rows = net.Reshape(net.Transpose(x, perm=order), [-1, x.channels])
    y = net.Gemm(rows, net.weights(x.channels, 4), net.weights(4))
    y = net.LayerNormalization(net.Softmax(y), net.weights(4), net.weights(4), epsilon=0.1)
    y = net.Reshape(y, [net.batch, -1, 4] if order[0] == 0 else [-1, net.batch, 4])
    return Sequence(net.Transpose(y, perm=np.argsort(order).tolist()), 4)


@layer
def conditioned(net, x):
    """Inputs without time, and constants, expanded to the length."""
    gain = net.Expand(net.Tanh(net.input(net.batch, x.channels, 1)), net.Shape(x))
    half = numpy_helper.from_array(np.float32([0.5]))
    return like(x, net.Add(net.Mul(x, gain), net.ConstantOfShape(net.Shape(x), value=half)))


@layer
def rotate(net, x):
    angles = net.Mul(net.Cast(net.positions(x), to=TensorProto.FLOAT), net.weights(x.channels, 1))
    net.tolerance = max(net.tolerance, 1e-3)
    return like(x, net.Add(net.Mul(x, net.Cos(angles)), net.Sin(angles)))


@layer
def lookup(net, x):
    """Indices from data, whose junk must not fail a step."""
    flags = net.Cast(net.Greater(net.Abs(keep_length(net, x)), 100.0), to=TensorProto.INT64)
    return like(x, net.Add(x, net.Gather(net.weights(2), flags)))


# ---- States ----


@layer
def recurrent(net, x):
    operator, gates = net.pick(("RNN", 1), ("GRU", 3), ("LSTM", 4))
    steps = net.Transpose(net.pick(keep_length, lambda net, x: x)(net, x), perm=[2, 0, 1])
    shape = (1, net.batch, 4)
    first = net.pick(lambda: None, lambda: net.weights(*shape), lambda: net.input(*shape))()
    y = getattr(net, operator)(
        steps,
        net.weights(1, gates * 4, x.channels, fan_in=x.channels),
        net.weights(1, gates * 4, 4, fan_in=16),
        net.weights(1, gates * 8),
        None,
        first,
        hidden_size=4,
    )
    return Sequence(net.Transpose(net.Squeeze(y, [1]), perm=[1, 2, 0]), 4)


@layer
def scan(net, x):
    tag = str(len(net.nodes))
    state, frame, mixed, new, out = (name + tag for name in ("s", "f", "m", "n", "o"))
    nodes = [
        helper.make_node("Add", [state, frame], [mixed]),
        helper.make_node("Tanh", [mixed], [new]),
        helper.make_node("Mul", [new, frame], [out]),
    ]
    ports = [
        helper.make_tensor_value_info(n, TensorProto.FLOAT, None) for n in (state, frame, new, out)
    ]
    _, y = net.Scan(
        net.weights(net.batch, x.channels),
        keep_length(net, x),
        outputs=2,
        body=helper.make_graph(nodes, "body", ports[:2], ports[2:]),
        num_scan_inputs=1,
        scan_input_axes=[2],
        scan_output_axes=[2],
    )
    return like(x, y)


@layer
def cumulative(net, x):
    total = net.CumSum(net.Tanh(keep_length(net, x)), 2, exclusive=net.pick(0, 1))
    return like(x, net.Tanh(net.Mul(total, 0.1)))


# ---- Attention ----


def visible(net, x):
    """A mask [queries, keys]: a band, chunks, or all the past."""
    keys = net.positions(x)
    queries = net.Unsqueeze(keys, [1])
    kind = net.pick("band", "chunks", "causal")
    if kind == "causal" and net.stride == 1 and len(net.nodes) < 60:
        net.options["capacity"] = 200
        return net.LessOrEqual(keys, queries)
    if kind == "chunks":
        size = net.pick(2, 3, 4)
        keys, queries = net.Div(keys, size), net.Div(queries, size)
    distance = net.Sub(queries, keys)
    ahead = net.pick(0, 0, 2) if kind == "band" else 0
    return net.And(net.GreaterOrEqual(distance, -ahead), net.Less(distance, net.number(1, 6)))


@layer
def attention(net, x):
    def heads(source, count):
        y = net.Reshape(convolve(net, source, channels=2 * count), [0, count, 2, -1])
        return net.Transpose(y, perm=[0, 1, 3, 2])

    query, late, mask = heads(x, 2), keep_length(net, x), visible(net, x)
    way = net.pick("operator", "select", "add")
    if way == "operator":
        shared = net.pick(1, 2)
        y = net.Attention(query, heads(late, shared), heads(x, shared), mask)
    else:
        scores = net.MatMul(query, net.Transpose(heads(late, 2), perm=[0, 1, 3, 2]))
        if way == "select":
            scores = net.Where(mask, net.Mul(scores, 0.5), float("-inf"))
        else:
            scores = net.Add(net.Div(scores, 2.0), net.Where(mask, 0.0, net.pick(-1e4, -1e9)))
        y = net.MatMul(net.Softmax(scores), heads(x, 2))
    return Sequence(net.Reshape(net.Transpose(y, perm=[0, 1, 3, 2]), [0, 4, -1]), 4)
