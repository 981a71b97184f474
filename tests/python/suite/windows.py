"""Convolutions, pools and resizing."""

import math

import numpy as np

from . import layers
from .graph import case

MOST_PRODUCTS = 8_000_000  # of one convolution, so that the reference kernel stays quick


def span(size, dilation):
    return (size - 1) * dilation + 1


def window(g, rank, dilated=True):
    """Draws the attributes of a sliding window."""
    if g.chance():  # as most networks have it
        size, stride = g.pick(1, 3, 3, 3, 5, 7) if rank < 3 else 3, g.pick(1, 1, 2)
        size = size if rank < 4 else 2
        pads = g.pick([size // 2] * 2 * rank, [(size - 1) // 2] * 2 * rank, [0] * 2 * rank)
        sizes, strides, dilations = [size] * rank, [stride] * rank, [1] * rank
    else:
        sizes, strides = g.integers(rank, 1, 4 if rank < 4 else 2), g.integers(rank, 1, 3)
        dilations = [g.pick(1, 1, 2, 3) if dilated and rank < 4 else 1 for _ in range(rank)]
        pads = [g.integer(0, size - 1) for size in sizes * 2]
    return {"kernel_shape": sizes, "strides": strides, "dilations": dilations, "pads": pads}


def extents(g, attributes, most_pixels):
    """Spatial extents in which the window fits at least once."""
    sizes, dilations, pads = (attributes[key] for key in ("kernel_shape", "dilations", "pads"))
    rank = len(sizes)
    longest = max(int(min(most_pixels, g.pick(100, 1_000, 5_000)) ** (1 / rank)), 1)
    return [
        max(g.integer(1, longest), span(sizes[k], dilations[k]) - pads[k] - pads[rank + k])
        for k in range(rank)
    ]


def spatial_rank(g):
    return g.pick(1, 2, 2, 2, 2, 3)


def conv_shapes(g, attributes, groups, depth, group_filters):
    """The shapes of a convolution's input and weights."""
    weights = [groups * group_filters, depth, *attributes["kernel_shape"]]
    batch = g.pick(1, 1, 1, 2, 3)
    most_pixels = min(MOST_PRODUCTS // math.prod(weights), 200_000 // weights[0]) // batch
    return [batch, groups * depth, *extents(g, attributes, most_pixels)], weights


def convolve(g, attributes, groups, depth, group_filters):
    shape, weights = conv_shapes(g, attributes, groups, depth, group_filters)
    x = layers.image(g, shape, g.float_type())
    bias = g.operand(weights[:1], x.dtype, constant=0.85) if g.chance(0.7) else None
    if max(attributes["dilations"]) == 1 and g.chance(0.15):
        attributes = {**attributes, "pads": None, "auto_pad": g.pick("SAME_UPPER", "SAME_LOWER")}
        # With a stride beyond the window, it shifts the window by a negative padding.
        g.onnxruntime_is_right = max(attributes["strides"]) <= min(attributes["kernel_shape"])
    kernel = g.factor(weights, x.dtype, math.prod(weights[1:]))
    y = g.Conv(x, kernel, bias, group=groups, **attributes)
    y = layers.batch_norm(g, y) if g.chance(0.2) else y
    return layers.either_layout(g, layers.epilogue(g, y))


@case
def conv(g):
    return convolve(g, window(g, spatial_rank(g)), 1, g.size(65), g.size(129))


@case
def pointwise_conv(g):
    strides = [g.pick(1, 1, 1, 2)] * 2
    attributes = {"kernel_shape": [1, 1], "strides": strides, "dilations": [1, 1], "pads": [0] * 4}
    return convolve(g, attributes, 1, g.pick(g.size(), 8 * g.integer(1, 80)), g.size())


@case
def stem_conv(g):
    return convolve(g, window(g, 2), 1, g.pick(1, 3, 3, 4), g.size(64))


@case
def wide_conv(g):
    """Channels in multiples of 8, where Winograd and matrix units apply."""
    pads, strides = [g.pick(1, 1, 0)] * 4, [g.pick(1, 1, 1, 2)] * 2
    attributes = {"kernel_shape": [3, 3], "strides": strides, "dilations": [1, 1], "pads": pads}
    return convolve(g, attributes, 1, 8 * g.integer(1, 12), 8 * g.integer(1, 12))


@case
def depthwise_conv(g):
    return convolve(g, window(g, spatial_rank(g)), g.size(129), 1, g.pick(1, 1, 1, 1, 2, 3))


@case
def grouped_conv(g):
    return convolve(g, window(g, spatial_rank(g)), g.integer(2, 5), g.size(17), g.size(17))


@case
def deep_conv(g):
    """More weights than fit in a cache, or in one pass over the sums."""
    size = g.pick(1, 1, 3)
    depth, filters = g.shuffled([g.pick(256, 320, 515, 1280 // size), g.pick(64, 100, 272)])
    x = layers.image(g, [1, depth, g.integer(1, 14 // size + 3), g.integer(1, 14 // size + 3)])
    y = layers.conv(g, x, filters, size, g.pick(1, 1, 2))
    return layers.either_layout(g, layers.epilogue(g, y))


@case
def conv_of_many_tiles(g):
    """Enough work for a 3x3 convolution to be worth a transform, with ragged edges."""
    x = layers.image(g, [g.pick(1, 1, 2), g.integer(16, 72), *g.integers(2, 7, 30)])
    shape = [g.integer(16, 72), x.shape[1], 3, 3]
    pads = g.pick([1] * 4, g.integers(4, 0, 2))
    y = g.Conv(x, g.factor(shape, x.dtype, 9 * x.shape[1]), g.weights(shape[:1]), pads=pads)
    return layers.either_layout(g, layers.epilogue(g, y))


@case
def depthwise_between_pointwise(g):
    """A back end may run two of the three as one step."""
    attributes = window(g, 2)
    spatial = extents(g, attributes, 2_500)
    x = layers.image(g, [g.pick(1, 1, 2), g.size(33), *spatial])
    wide = layers.epilogue(g, layers.conv(g, x, g.size(129)))
    shape = [wide.shape[1], 1, *attributes["kernel_shape"]]
    weights = g.factor(shape, x.dtype, math.prod(shape[1:]), constant=1)
    y = g.Conv(wide, weights, g.weights(shape[:1]), group=shape[0], **attributes)
    y = layers.epilogue(g, y)
    y = layers.conv(g, y, g.size(33)) if g.chance() else y
    y = layers.either_layout(g, y)
    return [y, wide] if g.chance(0.15) else y


@case
def conv_of_large_image(g):
    channels = g.pick(3, 8, 16, 20)
    x = layers.image(g, [1, channels, g.integer(50, 130), g.integer(50, 130)])
    filters, group = g.pick((g.pick(4, 8, 16), 1), (channels, channels))
    y = layers.conv(g, x, filters, g.pick(1, 3, 3), g.integer(1, 2), group)
    return layers.either_layout(g, layers.epilogue(g, y))


@case
def conv_with_odd_window(g):
    """Patches, long filters, wide dilation, and windows that hold nothing but padding."""
    patch = g.pick(4, 7, 16)
    sizes, strides, dilations, pads = g.pick(
        ([patch] * 2, [patch] * 2, [1, 1], [0] * 4),
        ([g.integer(8, 64)], [g.pick(1, 5, 32)], [1], g.integers(2, 0, 7)),
        (g.shuffled([1, 7]), [1, 1], [1, 1], g.integers(4, 0, 3)),
        ([3, 3], [1, 1], [patch] * 2, [patch] * 4),
        (g.integers(2, 1, 3), g.integers(2, 1, 2), [1, 1], g.integers(4, 0, 5)),
    )
    attributes = {"kernel_shape": sizes, "strides": strides, "dilations": dilations, "pads": pads}
    return convolve(g, attributes, *g.pick((1, g.size(17), g.size(33)), (g.size(33), 1, 1)))


@case
def conv_of_many_axes(g):
    return convolve(g, window(g, g.integer(4, 6)), g.integer(1, 2), g.size(5), g.size(9))


@case
def deconv(g):
    rank = spatial_rank(g)
    attributes = window(g, rank)
    depthwise = g.chance(0.2)
    groups = g.size(33) if depthwise else g.pick(1, 1, 1, 2, 3)
    depth, group_filters = (1, 1) if depthwise else (g.size(33), g.size(33))
    sizes, strides = attributes["kernel_shape"], attributes["strides"]
    weights = [groups * depth, group_filters, *sizes]
    most_pixels = min(MOST_PRODUCTS // math.prod(weights), 2_000) // math.prod(strides)
    spatial = map(max, extents(g, attributes, most_pixels), sizes)
    x = layers.image(g, [g.integer(1, 2), groups * depth, *spatial], g.float_type())
    y = g.ConvTranspose(
        x,
        g.factor(weights, x.dtype, depth * math.prod(sizes)),
        g.weights([groups * group_filters], x.dtype) if g.chance(0.7) else None,
        group=groups,
        output_padding=[g.integer(0, stride - 1) for stride in strides],
        **attributes,
    )
    return layers.either_layout(g, layers.epilogue(g, y))


def pool_input(g, attributes, dtype):
    """Long enough that no window holds padding alone, which ONNX leaves undefined."""
    spans = map(span, attributes["kernel_shape"], attributes["dilations"])
    spatial = list(map(max, extents(g, attributes, 2_000), spans))
    return layers.image(g, [g.integer(1, 2), g.size(65), *spatial], dtype)


def pooled(g, op, x, attributes):
    if g.chance(0.4):  # ONNX's shape inference is not to be trusted here, so nothing may rely on it
        return g.node(op, x, ceil_mode=1, **attributes)
    y = g.node(op, x, **attributes)
    return layers.either_layout(g, layers.epilogue(g, y) if y.dtype.kind == "f" else y)


@case
def max_pool(g):
    attributes = window(g, spatial_rank(g))
    x = pool_input(g, attributes, g.pick("float32", "float32", "float16", "int8", "uint8"))
    return pooled(g, "MaxPool", x, attributes)


@case
def average_pool(g):
    attributes = window(g, spatial_rank(g))
    x = pool_input(g, attributes, g.float_type())
    return pooled(g, "AveragePool", x, {**attributes, "count_include_pad": g.integer(0, 1)})


@case
def wide_pool(g):
    x = layers.image(g, [1, g.size(33), g.integer(13, 24), g.integer(13, 24)])
    size = g.pick(5, 9, 13)
    attributes = g.pick(
        {"kernel_shape": [size] * 2, "pads": [size // 2] * 4},
        {"kernel_shape": x.shape[2:]},
        {"kernel_shape": [1, x.shape[3]]},
    )
    return pooled(g, g.pick("MaxPool", "AveragePool"), x, attributes)


@case
def resize(g):
    x = layers.image(g, [g.integer(1, 2), g.size(33), g.size(33) + 1, g.size(33) + 1])
    mode = g.pick("nearest", "linear", "linear", "cubic")
    rule = g.pick("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel")
    attributes = {"mode": mode, "coordinate_transformation_mode": rule}
    if mode == "nearest":  # only with exact scales is the side on which a tie falls certain
        attributes["coordinate_transformation_mode"] = g.pick("half_pixel", "asymmetric")
        attributes["nearest_mode"] = g.pick("floor", "ceil", "round_prefer_floor")
    if mode == "nearest" or g.chance():
        factors = [g.pick(1, 2, 2, 4, 0.5 if size % 2 == 0 else 2) for size in x.shape[2:]]
        y = g.Resize(x, None, np.array([1, 1, *factors], np.float32), **attributes)
    else:
        y = g.Resize(x, None, None, [*x.shape[:2], *g.integers(2, 2, 50)], **attributes)
    return layers.either_layout(g, layers.epilogue(g, y))


@case
def resize_other_ranks(g):
    rank = g.pick(1, 3)
    x = g.input(
        [1, g.size(9), *g.integers(rank, 2, 9)], g.pick("float32", "float32", "uint8", "int32")
    )
    scales = np.array([1, 1, *(g.pick(1, 2, 4) for _ in range(rank))], np.float32)
    return g.Resize(
        x, None, scales, mode=g.pick("nearest", "linear") if x.dtype == "float32" else "nearest"
    )
