"""Cases of convolutions, matrix products, pools, resizing, reductions and normalisations."""

import numpy as np

from .case import SCALED_FORMS, WEIGHTED_FORMS, generates
from .oracle import OPTIMIZED_KERNELS
from .writer import ABSENT, Scale, table, type_code

SAME, VALID = 0, 1


def window(case, axes, dilates=True):
    """Options, taps and input extents for the spatial axes, which are named like "HW"."""
    options = {"padding": case.choice(SAME, VALID), "fusedActivationFunction": case.activation()}
    taps, extents = [], []
    for axis in axes:
        dilation = case.int(1, 2) if dilates else 1
        options[f"stride{axis}"] = case.int(1, 3)
        if dilates:
            options[f"dilation{axis}Factor"] = dilation
        taps.append(case.int(1, 3))
        extents.append((taps[-1] - 1) * dilation + case.int(1, 6))
    return options, taps, extents


def bias_option(case):
    return {"quantizedBiasType": type_code(case.bias_type()) if case.dtype == np.int16 else 0}


@generates("CONV_2D", forms=WEIGHTED_FORMS)
def conv(case):
    options, taps, extents = window(case, "HW")
    groups = 1 if case.hybrid else case.choice(1, 1, 2)
    channels, filters = case.int(1, 9), groups * case.int(2, 9)
    x = case.input([case.int(1, 2), *extents, channels * groups])
    weights, scales = case.weights([filters, *taps, channels])
    options = table("Conv2DOptions", **options, **bias_option(case))
    case.node([x, weights, case.bias(filters, scales)], case.output(case.new_scale(8)), options)


# With 16 bits, LiteRT reads packed int4 weights as if they were int8.
@generates("DEPTHWISE_CONV_2D", forms=[f for f in WEIGHTED_FORMS if "q_int16/int4" not in f])
def depthwise_conv(case):
    options, taps, extents = window(case, "HW")
    channels, multiplier = case.int(2, 19), case.choice(1, 1, 2, 3)
    x = case.input([case.int(1, 2), *extents, channels])
    weights, scales = case.weights([1, *taps, channels * multiplier], channel_axis=3)
    bias = case.bias(channels * multiplier, scales)
    options = table("DepthwiseConv2DOptions", **options, depthMultiplier=multiplier)
    case.node([x, weights, bias], case.output(case.new_scale()), options)


@generates("CONV_3D")
def conv_3d(case):
    options, taps, extents = window(case, "DHW")
    channels, filters = case.int(1, 4), case.int(1, 4)
    weights, scales = case.weights([*taps, channels, filters])
    inputs = [case.input([case.int(1, 2), *extents, channels]), weights, case.bias(filters, scales)]
    case.node(inputs[: case.int(2, 3)], options=table("Conv3DOptions", **options))


@generates("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE", forms=WEIGHTED_FORMS)
def transpose_conv(case):
    axes = "HW" if case.op == "TRANSPOSE_CONV" else "DHW"
    options, taps, extents = window(case, axes, dilates=len(axes) == 3)
    batch, channels, filters = case.int(1, 2), case.int(1, 6), case.int(2, 6)
    small = []
    for axis, size, extent in zip(axes, taps, extents, strict=True):
        lost = (size - 1) * options.get(f"dilation{axis}Factor", 1) * (options["padding"] == VALID)
        small.append(-(-(extent - lost) // options[f"stride{axis}"]))
    if len(axes) == 2:
        weights, scales = case.weights([filters, *taps, channels])
        options = table("TransposeConvOptions", **options, **bias_option(case))
    else:
        weights, scales = case.weights([*taps, filters, channels], channel_axis=3)
        options = table("Conv3DOptions", **options)
    inputs = [case.ints([batch, *extents, filters]), weights, case.input([batch, *small, channels])]
    inputs += [case.bias(filters, scales)] * case.flag()
    case.node(inputs, case.output(case.new_scale(8)), options)


@generates("FULLY_CONNECTED", forms=WEIGHTED_FORMS)
def fully_connected(case):
    depth, units = 2 * case.int(1, 20), case.int(2, 20)
    x = case.input([*case.shape(0, 3, extent=3), depth])
    weights, scales = case.weights([units, depth])
    bias = case.bias(units, scales) if case.int(0, 3) else ABSENT
    options = table("FullyConnectedOptions", keepNumDims=case.flag(), **bias_option(case))
    options.fusedActivationFunction = case.activation()
    case.node([x, weights, bias], case.output(case.new_scale(8)), options)


@generates("BATCH_MATMUL", forms=(*SCALED_FORMS, "float32/int8"))
def batch_matmul(case):
    options = table("BatchMatMulOptions", adjX=case.flag(), adjY=case.flag())
    # With two batch axes, LiteRT's hybrid kernel takes the scales of the wrong rows.
    batch, (rows, depth, columns) = case.shape(0, 2 - case.hybrid, 3), case.shape(3, 3, extent=12)
    other = [case.choice(extent, 1) for extent in batch][case.int(0, len(batch)) :]
    left = case.input(batch + ([depth, rows] if options.adjX else [rows, depth]))
    shape = other + ([columns, depth] if options.adjY else [depth, columns])
    right = case.weights(shape)[0] if case.hybrid else case.input(shape, -1, 1, case.new_scale(1))
    case.node([left, right], case.output(case.new_scale(12)), options)


@generates("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D", forms=SCALED_FORMS)
def pool(case):
    options, (height, width), extents = window(case, "HW", dilates=False)
    options = table("Pool2DOptions", filterHeight=height, filterWidth=width, **options)
    case.node([case.input([case.int(1, 2), *extents, case.int(1, 19)])], options=options)


@generates("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def resize(case):
    bilinear = case.op == "RESIZE_BILINEAR"
    corners, centres = case.choice((False, False), (True, False), (False, True))
    name = "ResizeBilinearOptions" if bilinear else "ResizeNearestNeighborOptions"
    options = table(name, alignCorners=corners, halfPixelCenters=centres)
    case.steps = bilinear and case.dtype == np.uint8  # LiteRT computes that one in floats
    size = case.ints(case.shape(2, 2, extent=17))
    case.node([case.input(case.shape(4, 4, extent=7)), size], options=options)


@generates("SUM", "MEAN", "REDUCE_PROD", forms=SCALED_FORMS)
@generates("REDUCE_MAX", "REDUCE_MIN", "REDUCE_ANY", "REDUCE_ALL")
def reduction(case):
    product = case.op == "REDUCE_PROD"
    shape = case.shape(1, 2, extent=2) if product else case.shape()
    axes = case.ints([case.axis(len(shape)) for _ in range(case.int(1, 3))])
    rescales = case.op in ("SUM", "MEAN", "REDUCE_PROD")
    case.steps = product and case.quantized and 2  # LiteRT rounds after every factor
    output = case.output(case.new_scale(8) if rescales else None)
    options = table("ReducerOptions", keepDims=case.flag())
    case.node(
        [case.input(shape, -1.5, 1.5) if product else case.input(shape), axes], output, options
    )


@generates("ARG_MAX", "ARG_MIN")
def arg_reduction(case):
    shape, index_type = case.shape(), case.choice(np.int32, np.int64)
    name = "ArgMaxOptions" if case.op == "ARG_MAX" else "ArgMinOptions"
    inputs = [case.input(shape), case.ints([case.axis(len(shape))], wide=True)]
    case.node(inputs, case.graph.output(index_type), table(name, outputType=type_code(index_type)))


@generates("CUMSUM")
def cumsum(case):
    shape, options = (
        case.shape(),
        table("CumsumOptions", exclusive=case.flag(), reverse=case.flag()),
    )
    case.node([case.input(shape), case.ints(case.axis(len(shape)))], options=options)


@generates("TOPK_V2")
def top_k(case):
    shape = case.shape(extent=9)
    outputs = [case.output(), case.graph.output(case.choice(np.int32, np.int16))]
    case.node([case.input(shape), case.ints(case.int(1, shape[-1]))], outputs)


@generates("SOFTMAX", forms=(*SCALED_FORMS, "q_int8/to int16", "q_uint8/to int16"))
def softmax(case):
    # LiteRT approximates exp and the reciprocal: for 16 bits, by interpolating in 512 values.
    case.steps = 8 if case.dtype == np.int16 else 1
    if case.weight_form:
        output = case.graph.output(np.int16, Scale(2.0**-16, -32768))
    else:
        output = case.output(case.fixed_scale(1 / 256, 0))
    options = table("SoftmaxOptions", beta=case.choice(1.0, 0.6))
    case.node([case.input([*case.shape(0, 3), case.int(1, 40)])], output, options)


@generates("LOG_SOFTMAX", forms=SCALED_FORMS)
def log_softmax(case):
    case.steps = 1
    case.node([case.input(case.shape(extent=9))], case.output(case.fixed_scale(1 / 16, 255)))


@generates("L2_NORMALIZATION", forms=SCALED_FORMS)
def l2_normalization(case):
    x = case.input([*case.shape(0, 3), case.int(1, 40)], *case.choice((-4, 4), (-0.1, 0.1)))
    case.node([x], case.output(case.fixed_scale(1 / 128, 128)), table("L2NormOptions"))


@generates("LOCAL_RESPONSE_NORMALIZATION")
def local_response_normalization(case):
    bias, alpha, beta = case.rng.uniform(0.2, 2, 3)
    options = table("LocalResponseNormalizationOptions", bias=bias, alpha=alpha, beta=beta)
    options.radius = case.int(0, 6)
    case.kernels = OPTIMIZED_KERNELS  # the reference kernel leaves out the last neighbour
    case.node([case.input(case.shape(4, 4, extent=7))], options=options)


def random_boxes(rng, count):
    corners = rng.uniform(0, 1, (count, 2))
    return np.hstack([corners, corners + rng.uniform(0.2, 0.8, (count, 2))]).astype(np.float32)


@generates("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5", forms=("float32", "float32/soft"))
def non_max_suppression(case):
    graph, count, case.slack = case.graph, case.int(1, 40), 0
    inputs = [graph.input(random_boxes(case.rng, count)), case.input([count], 0, 1)]
    inputs += [graph.ints(case.int(1, 24)), case.input([], 0.2, 0.7), case.input([], 0, 0.5)]
    outputs = [graph.output(np.int32)]
    if case.op.endswith("V5"):
        inputs.append(graph.constant(0.3 if case.weight_form else 0, np.float32))
        outputs.append(case.output())
    case.node(inputs, [*outputs, graph.output(np.int32)])
