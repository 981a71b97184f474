"""The layers of networks: products, windows, norms, resampling and recurrent cells."""

import numpy as np

from .case import Node, case, ints


@case("MatMul")
def matmul(d):
    left = d.pick([4], [3, 4], [2, 1, 3, 4])
    return Node(d.floats(*left), d.floats(*d.pick([4], [4, 2], [5, 4, 2])))


@case("Gemm")
def gemm(d):
    a, b, flips = d.floats(3, 4), d.floats(4, 3), (d.flag(), d.flag())
    c = d.floats(*d.pick([], [3], [1, 3], [3, 1], [3, 3]))
    return Node(
        a.T.copy() if flips[0] else a,
        b.T.copy() if flips[1] else b,
        d.maybe(c) if d.opset >= 11 else c,
        transA=flips[0],
        transB=flips[1],
        alpha=d.maybe(0.5),
        beta=d.maybe(2.0),
    )


def window(d, rank, dilates=True):
    kernel = d.ints(2, 3, rank)
    attributes = {"kernel_shape": kernel, "strides": d.ints(1, 2, rank)}
    if d.int(0, 2) == 0:
        return attributes | {"auto_pad": d.pick("VALID", "SAME_UPPER", "SAME_LOWER")}
    dilations = d.ints(1, 2, rank) if dilates else None
    return attributes | {"pads": d.ints(0, 1, 2 * rank), "dilations": dilations}


def convolution(d):
    """The shapes of an image and of weights, and the attributes."""
    rank, groups = d.int(1, 3), d.int(1, 3)
    attributes = window(d, rank) | {"group": groups}
    weights = [2 * groups, d.int(1, 3), *attributes["kernel_shape"]]
    return [2, groups * weights[1], *d.ints(5, 8, rank)], weights, attributes


@case("Conv")
def conv(d):
    image, weights, attributes = convolution(d)
    return Node(d.floats(*image), d.floats(*weights), d.maybe(d.floats(weights[0])), **attributes)


@case("ConvTranspose")
def conv_transpose(d):
    image, weights, attributes = convolution(d)
    bias, image[1] = d.floats(image[1]), weights[0]
    strides = attributes["strides"]
    if "pads" in attributes:
        attributes["output_padding"] = [d.int(0, stride - 1) for stride in strides]
        if d.flag():
            del attributes["pads"]
            attributes["output_shape"] = [
                s * n - 1 for s, n in zip(strides, image[2:], strict=True)
            ]
    return Node(d.floats(*image), d.floats(*weights), d.maybe(bias), **attributes)


@case("AveragePool", "LpPool", "MaxPool")
def pool(d):
    rank = d.int(1, 3)
    dilates_since = {"AveragePool": 19, "LpPool": 18, "MaxPool": 10}[d.operator]
    attributes = window(d, rank, d.opset >= dilates_since)
    attributes["ceil_mode"] = d.since(18 if d.operator == "LpPool" else 10, d.flag())
    if d.operator == "AveragePool":
        attributes["count_include_pad"] = d.flag()
    elif d.operator == "LpPool":
        attributes["p"] = d.int(1, 3)
    elif d.opset >= 8:
        attributes |= {"outputs": 2, "storage_order": d.flag()}
    return Node(d.floats(2, 3, *d.ints(5, 8, rank)), **attributes)


@case("BatchNormalization")
def batch_norm(d):
    spatial = d.flag() if d.opset < 9 else None
    shape = [3, 4] if spatial == 0 else [3]
    parameters = (d.uniform(0.5, 2, *shape) for _ in range(4))
    return Node(d.floats(2, 3, 4), *parameters, spatial=spatial, epsilon=d.maybe(0.1))


@case("InstanceNormalization")
def instance_norm(d):
    return Node(d.floats(2, 3, *d.ints(2, 4, d.int(1, 3))), d.floats(3), d.floats(3))


@case("LRN")
def lrn(d):
    return Node(d.floats(2, 6, 3, 3), size=d.pick(1, 3, 5), alpha=0.5, beta=0.6, bias=2.0)


@case("Upsample")
def upsample(d):
    x, scales = d.floats(1, 2, 3, 4), [1.0, 1.0, d.pick(1.0, 1.5, 3.0), d.pick(2.0, 2.6)]
    mode = d.pick("nearest", "linear")
    return (
        Node(x, scales=scales, mode=mode) if d.opset < 9 else Node(x, np.float32(scales), mode=mode)
    )


@case("Resize")
def resize(d):
    x = d.floats(1, 2, *d.ints(5, 9, 2))
    scales = np.float32([1, 1, d.pick(0.3, 0.5, 0.7, 1.5), d.pick(0.6, 1, 2, 2.3)])
    if d.opset < 11:
        return Node(x, scales, mode=d.pick("nearest", "linear"))
    mode, empty = d.pick("nearest", "linear", "cubic"), np.float32([])
    rules = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    attributes = {
        "mode": mode,
        "coordinate_transformation_mode": d.pick(*rules, d.since(19, "half_pixel_symmetric")),
        "nearest_mode": d.pick("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
        "exclude_outside": d.flag() if mode == "cubic" else None,
        "antialias": d.since(18, d.flag()) if mode != "nearest" else None,
    }
    if d.flag():
        return Node(x, empty, scales, **attributes)
    return Node(
        x, empty, empty if d.opset < 13 else None, ints([1, 2, *d.ints(1, 14, 2)]), **attributes
    )


@case("GridSample")
def grid_sample(d):
    prefix = "bi" if d.opset < 20 else ""
    mode = d.pick(prefix + "linear", "nearest", prefix + "cubic")
    rank = d.int(2, 3) if d.opset >= 20 and mode != "cubic" else 2
    return Node(
        d.floats(2, 3, *d.ints(2, 5, rank)),
        d.uniform(-2.5, 2.5, 2, *d.ints(2, 4, rank), rank),
        mode=mode,
        padding_mode=d.pick("zeros", "border", "reflection"),
        align_corners=d.flag(),
    )


def regions(d, count):
    corners = d.uniform(-2, 12, count, 2)
    return np.concatenate([corners, corners + d.uniform(0, 14, count, 2)], 1)


@case("RoiAlign")
def roi_align(d):
    return Node(
        d.floats(2, 3, 9, 11),
        regions(d, 4),
        d.integers(0, 1, 4),
        mode=d.pick("avg", "max"),
        output_height=d.int(1, 3),
        output_width=d.int(1, 3),
        sampling_ratio=d.pick(0, 1, 2, 5),
        spatial_scale=d.pick(0.5, 1.0),
        coordinate_transformation_mode=d.since(16, d.pick("half_pixel", "output_half_pixel")),
    )


@case("MaxRoiPool")
def max_roi_pool(d):
    table = np.concatenate([d.integers(0, 1, 4, 1, dtype=np.float32), regions(d, 4)], 1)
    return Node(d.floats(2, 3, 9, 11), table, pooled_shape=d.ints(1, 3, 2), spatial_scale=0.7)


@case("RNN", "GRU", "LSTM")
def recurrent(d):
    gates, functions = {"RNN": (1, 1), "GRU": (3, 2), "LSTM": (4, 3)}[d.operator]
    direction = d.pick("forward", "reverse", "bidirectional")
    ways, steps, batch, width = 1 + (direction == "bidirectional"), d.pick(1, 4, 20), 3, 4
    inputs = [
        d.floats(steps, batch, 5),
        0.4 * d.floats(ways, gates * width, 5),
        0.2 * d.floats(ways, gates * width, width),
        d.maybe(d.floats(ways, 2 * gates * width)),
        d.maybe(d.integers(1, steps, batch, dtype=np.int32)),
        d.maybe(d.floats(ways, batch, width)),
    ]
    attributes = {"direction": direction, "hidden_size": width, "outputs": 2}
    if d.operator == "GRU":
        attributes["linear_before_reset"] = d.flag()
    if d.operator == "LSTM":
        inputs.append(d.maybe(d.floats(ways, batch, width)))
        attributes["outputs"] = 3
    if d.flag():
        return Node(*inputs, **attributes)

    names = [d.pick("Tanh", "Sigmoid", "HardSigmoid", "Softsign") for _ in range(ways * functions)]
    if d.operator == "RNN":  # ONNX Runtime gives each of its activations an alpha, used or not
        names = [d.pick("Relu", "HardSigmoid", "Softsign")] * ways
    if count := names.count("HardSigmoid"):
        attributes["activation_alpha"] = d.uniform(0.1, 0.4, count).tolist()
        attributes["activation_beta"] = d.uniform(0.3, 0.6, count).tolist()
    if d.operator == "LSTM":
        inputs.append(d.maybe(0.3 * d.floats(ways, 3 * width)))
        attributes["input_forget"] = d.flag()
    return Node(*inputs, activations=names, clip=d.maybe(0.8), **attributes)


@case("QuantizeLinear", "DequantizeLinear")
def quantise(d):
    scales, attributes = (), {}
    if d.opset >= 21 and d.flag():
        block = d.pick(2, 4)
        scales, attributes = (2, -(-6 // block), 3), {"axis": 1, "block_size": block}
    elif d.opset >= 13 and d.flag():
        scales, attributes = (3,), {"axis": -1}
    x, scale, zero = d.quantised(d.pick(np.uint8, np.int8), 2, 6, 3, scales=scales)
    x = 2 * d.floats(*x.shape) if d.operator.rpartition(".")[2] == "QuantizeLinear" else x
    return Node(x, scale, d.maybe(zero), **attributes)


@case("DynamicQuantizeLinear")
def quantise_dynamically(d):
    return Node(d.floats(*d.shape()) * d.pick(0, 1, 1, 1), outputs=3)


@case("MatMulInteger")
def matmul_integer(d):
    a, _, a_zero = d.quantised(np.uint8, *d.shape(1, 3), 7)
    b, _, b_zero = d.quantised(d.pick(np.uint8, np.int8), 7, 5, scales=d.pick((), (5,)))
    return Node(a, b, d.maybe(a_zero), d.maybe(b_zero))


@case("ConvInteger")
def conv_integer(d):
    image, weights, attributes = convolution(d)
    (x, _, x_zero), (w, _, w_zero) = d.quantised(np.uint8, *image), d.quantised(np.uint8, *weights)
    return Node(x, w, d.maybe(x_zero), d.maybe(w_zero), **attributes)


@case("QLinearMatMul")
def qlinear_matmul(d):
    a, b = d.quantised(np.uint8, 2, 3, 7), d.quantised(np.int8, 7, 5, scales=d.pick((), (5,)))
    return Node(*a, *b, np.float32(0.2), np.uint8(120), slack=1)


@case("QLinearConv")
def qlinear_conv(d):
    image, weights, attributes = convolution(d)
    w, w_scale, _ = d.quantised(np.int8, *weights, scales=d.pick((), weights[:1]))
    bias = d.maybe(d.integers(-9000, 9000, weights[0], dtype=np.int32))
    result = np.float32(0.2), np.uint8(120)
    x = d.quantised(np.uint8, *image)
    return Node(*x, w, w_scale, np.int8(0), *result, bias, slack=1, **attributes)
