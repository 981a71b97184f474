"""Cases of elementwise operators and conversions."""

import numpy as np

from .case import QUANTIZED, SCALED_FORMS, generates, without
from .writer import Scale, numpy_type, table

PLAIN_FORMS = without(*QUANTIZED)


def broadcast_pair(case):
    shape = case.shape(1, 4, extent=7)
    other = [case.choice(extent, extent, 1) for extent in shape][case.int(0, len(shape)) :]
    return (shape, other) if case.flag() else (other, shape)


def operands(case, same_scale=False):
    return [
        case.input(s, scale=None if same_scale else case.new_scale()) for s in broadcast_pair(case)
    ]


@generates("ADD", "MUL", forms=(*SCALED_FORMS, "int16", "q_int16/powers of two"))
@generates("SUB", forms=(*SCALED_FORMS, "q_int16/powers of two"))
def sum_or_product(case):
    clamps = case.dtype.kind in "fi" or case.quantized
    options = table(f"{case.op.title()}Options", fusedActivationFunction=clamps * case.activation())
    if case.weight_form:
        shape, scales = case.shape(), [Scale(2.0**-12), Scale(2.0 ** -case.int(12, 14))]
        case.node([case.input(shape, scale=s) for s in scales], case.output(scales[0]), options)
    else:
        case.node(operands(case), case.output(case.new_scale(8)), options)


@generates("DIV", forms=SCALED_FORMS)
@generates("FLOOR_DIV", "FLOOR_MOD", forms=PLAIN_FORMS)
def quotient(case):
    left, right = broadcast_pair(case)
    divisor = case.input(right, *case.choice((0.5, 4), (-4, -0.5)))
    if case.op == "DIV":
        case.steps = case.quantized  # LiteRT multiplies by a rounded reciprocal
        options = table("DivOptions", fusedActivationFunction=case.activation())
        # It also overflows on quantised dividends of a few steps, or of minus a power of two.
        dividend = case.input(left, 0.5 if case.quantized else -4, 4)
        case.node([dividend, divisor], case.output(case.new_scale(8)), options)
    else:
        case.node([case.input(left), divisor])


@generates("SQUARED_DIFFERENCE", forms=SCALED_FORMS)
def squared_difference(case):
    case.node(operands(case), case.output(case.new_scale(40)))


@generates("MAXIMUM", "MINIMUM", "ATAN2", "LOGICAL_AND", "LOGICAL_OR", "BITWISE_XOR", "RIGHT_SHIFT")
def plain_binary(case):
    shape = case.shape()
    case.node(
        [case.input(shape), case.input(shape)] if case.op == "ATAN2" else operands(case, True)
    )


@generates("ADD_N", "STABLEHLO_ADD", "STABLEHLO_MULTIPLY", "STABLEHLO_MAXIMUM", "STABLEHLO_MINIMUM")
@generates("STABLEHLO_AND")
def same_shapes(case):
    shape = case.shape()
    case.node([case.input(shape) for _ in range(case.int(2, 4) if case.op == "ADD_N" else 2)])


@generates("POW")
def power(case):
    left, right = broadcast_pair(case)
    case.node([case.input(left, 0.1, 2), case.input(right, 0, 1)])


@generates("PRELU", forms=(*without("int8", "uint8", "int16", "q_int16"), "q_int16/int8"))
def prelu(case):
    shape = case.shape(2, 4)
    slopes, _ = case.weights([*[1] * case.int(0, len(shape) - 1), shape[-1]])
    case.node([case.input(shape), slopes], case.output(case.new_scale()))


@generates("EQUAL", "NOT_EQUAL", forms=SCALED_FORMS)
@generates("LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL", forms=(*SCALED_FORMS, "int16"))
def comparison(case):
    shares_scale = case.dtype == np.int16 or case.flag()
    scales = [case.scale, case.scale if shares_scale else case.new_scale()]
    pairs = zip(broadcast_pair(case), scales, strict=True)
    case.node([case.input(s, -0.3, 0.3, scale) for s, scale in pairs], case.graph.output(bool))


@generates("SELECT", "SELECT_V2")
def select(case):
    left, right = broadcast_pair(case)
    if case.op == "SELECT":
        left = right = case.shape()
    mask = case.rng.random(case.choice(left, left[:1]) if case.op == "SELECT" else right) < 0.5
    output = case.output(shape=np.broadcast_shapes(left, right))
    case.node([case.graph.input(mask), case.input(left), case.input(right)], output)


# The range of each function's inputs, and the reach of its results.
FUNCTIONS = {
    **dict.fromkeys(("ABS", "NEG", "SIGN", "FLOOR", "CEIL", "ROUND", "LOGICAL_NOT"), (-4, 4, 4)),
    **dict.fromkeys(("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1", "LEAKY_RELU"), (-8, 8, 4)),
    **dict.fromkeys(("ELU", "GELU", "HARD_SWISH", "LOGISTIC", "TANH"), (-4, 4, 4)),
    **dict.fromkeys(("SIN", "COS"), (-4, 4, 1)),
    **dict.fromkeys(("SQRT", "RSQRT", "LOG"), (0.4, 4, 2.5)),
    "SQUARE": (-2, 2, 4),
    "EXP": (-4, 1, 4),
}

# Runnel rounds the true function where LiteRT truncates, interpolates or uses fixed point. The
# steps between them, by operator and bytes an element:
APPROXIMATED = {
    ("HARD_SWISH", 1): 1,
    ("RSQRT", 1): 1,
    ("SQRT", 1): 1,
    ("SQRT", 2): 1,
    **{(op, 2): 16 for op in ("LOGISTIC", "TANH", "RSQRT", "LOG", "EXP", "GELU")},
}


@generates(*FUNCTIONS, forms=SCALED_FORMS)
def function(case):
    low, high, reach = FUNCTIONS[case.op]
    options = {
        "LEAKY_RELU": table("LeakyReluOptions", alpha=case.rng.uniform(0.01, 1.5)),
        "GELU": table("GeluOptions", approximate=case.flag()),
    }
    scales = {"LOGISTIC": case.fixed_scale(1 / 256, 0), "TANH": case.fixed_scale(1 / 128, 128)}
    case.steps = case.quantized * APPROXIMATED.get((case.op, case.dtype.itemsize), 0)
    if case.op == "NEG" and case.quantized:  # LiteRT negates the stored numbers
        scales["NEG"] = case.scale = Scale(2 * case.scale.scale)
    output = case.output(scales.get(case.op, case.new_scale(reach)))
    case.node([case.input([*case.shape(0, 3), 50], low, high)], output, options.get(case.op))


@generates("CAST", forms=[f"{source}/{target}" for source in PLAIN_FORMS for target in PLAIN_FORMS])
def cast(case):
    case.slack = 0
    target = numpy_type(case.weight_form)
    low = 0 if target.kind == "u" else -4  # C leaves the rest undefined
    case.node([case.input(case.shape(), low, 4)], case.graph.output(target))


@generates("BITCAST", forms=PLAIN_FORMS)
def bitcast(case):
    target = numpy_type(case.choice("uint8", "int16", "uint32", "int64"))
    parts = target.itemsize // case.dtype.itemsize
    case.node([case.input(case.shape() + [parts] * (parts > 1))], case.graph.output(target))


TARGETS = ("uint8", "int8", "int16", "int32", "int8 per channel")


@generates("QUANTIZE", forms=[f"{a}/{b}" for a in ("float32", *QUANTIZED) for b in TARGETS])
def quantize(case):
    shape, target = [*case.shape(1, 2), 20], numpy_type(case.weight_form.split()[0])
    axis = case.int(0, len(shape) - 1)
    count = shape[axis] if "per channel" in case.weight_form and not case.quantized else 1
    scales = case.rng.uniform(4, 10, count) / 2.0 ** min(8 * target.itemsize, 20)
    zeros = case.rng.integers(0, 100, count) * (target.itemsize == 1)
    case.node([case.input(shape)], case.graph.output(target, Scale(scales, zeros, axis), shape))


@generates("DEQUANTIZE", forms=("float16", *QUANTIZED, "q_int8/int8 per channel", "q_int8/int4"))
def dequantize(case):
    shape = case.shape(2, 4)
    x = case.weights(shape, case.int(0, 1))[0] if case.weight_form else case.input(shape)
    case.node([x], case.graph.output(np.float32))


@generates("FAKE_QUANT", forms=["float32"])
def fake_quant(case):
    low, high = -case.rng.uniform(0, 3), case.rng.uniform(0.1, 3)
    options = table("FakeQuantOptions", min=low, max=high, numBits=case.choice(4, 8))
    case.node([case.input(case.shape())], options=options)


@generates("REAL", "IMAG", "COMPLEX_ABS", forms=["complex64"])
def complex_part(case):
    case.node([case.input(case.shape())], case.graph.output(np.float32))


@generates("RFFT2D", forms=["float32"])
def rfft2d(case):
    lengths = case.ints([2 ** case.int(0, 3), 2 ** case.int(1, 4)])
    case.node([case.input(case.shape(2, 4, extent=9)), lengths], case.graph.output(np.complex64))
