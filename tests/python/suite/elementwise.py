"""Elementwise operators: each alone, on special values, and in chains."""

import numpy as np
from onnx import TensorProto

from . import layers
from .graph import INTEGERS, case, random_array

UNBOUNDED = (-6, 6)
DOMAINS = {
    **dict.fromkeys(["Neg", "Abs", "Sign", "Floor", "Ceil", "Round", "Exp", "Erf"], UNBOUNDED),
    **dict.fromkeys(["Sin", "Cos", "Atan", "Sinh", "Cosh", "Tanh", "Asinh"], UNBOUNDED),
    **dict.fromkeys(["Sigmoid", "Softplus", "Softsign", "Selu", "Mish", "Gelu"], UNBOUNDED),
    **dict.fromkeys(["Sqrt", "Log", "Reciprocal"], (0.01, 50)),
    **dict.fromkeys(["Asin", "Acos", "Atanh"], (-0.99, 0.99)),
    "Tan": (-1.4, 1.4),
    "Acosh": (1.01, 50),
}
COMPARISONS = ("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual")


def drawn_from(values, dtype="float32"):
    return lambda rng, shape: np.asarray(rng.choice(np.array(values, dtype), shape))


def broadcast_pair(g):
    shape = g.shape(g.integer(0, 6))
    return g.shuffled([g.pick(shape, g.broadcastable(shape)), g.broadcastable(shape)])


@case
def float_functions(g):
    shape, dtype = g.shape(), g.float_type()
    ops = g.shuffled(list(DOMAINS))[:3]
    return [g.node(op, g.input(shape, dtype, *DOMAINS[op])) for op in ops]


@case
def saturating_functions(g):
    """Far from zero, a careless formula gives inf / inf."""
    magnitudes = [0, 1e-6, 0.5, 9, 17, 45, 88, 89, 104, 710, 1e4]
    x = g.input(g.shape(), draw=drawn_from([*magnitudes, *np.negative(magnitudes)]))
    op = g.pick("Tanh", "Sigmoid", "Erf", "Softplus", "Elu", "Mish", "Gelu", "HardSwish")
    return g.Gelu(x, approximate=g.pick("none", "tanh")) if op == "Gelu" else g.node(op, x)


@case
def special_values(g):
    shape = g.shape()
    draw = drawn_from([np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1, 0.5, 1.5, 2.5, -2.5])
    x, y = g.input(shape, draw=draw), g.input(shape, draw=draw)
    unary = g.pick("IsNaN", "IsInf", "Round", "Floor", "Abs", "Sqrt", "Log", "Exp", "Tanh")
    binary = g.pick("Add", "Mul", "Div", "Min", "Max", *COMPARISONS)
    return g.node(unary, x), g.node(binary, x, y)


@case
def float_pairs(g):
    left, right = broadcast_pair(g)
    dtype = g.pick("float32", "float32", "float32", "float16", "float64")
    op = g.pick("Add", "Sub", "Mul", "Div", "Min", "Max", "Pow", "Mod")
    if op == "Pow" and g.chance():
        return g.Pow(g.input(left, dtype, 0.25, 3), g.pick(2, 3, 0.5, -1, 0, 1, -0.5, 1.5))
    if op == "Mod":
        return g.Mod(g.input(left, dtype, -9, 9), g.input(right, dtype, 0.5, 2), fmod=1)
    x = g.input(left, dtype, 0.25 if op == "Pow" else -3, 3)
    return g.node(op, x, g.operand(right, dtype, 0.5 if op == "Div" else -2, 2))


@case
def integer_pairs(g):
    left, right = broadcast_pair(g)
    dtype = g.pick("int32", "int64", *INTEGERS)
    op = g.pick("Add", "Sub", "Mul", "Min", "Max", "BitwiseAnd", "BitwiseOr", "BitwiseXor")
    g.onnxruntime_is_right = False  # some of its builds compare only 32 bits of an int64
    return g.node(op, g.input(left, dtype), g.operand(right, dtype))


@case
def integer_division(g):
    left, right = broadcast_pair(g)
    dtype = g.pick("int32", "int64", *INTEGERS)
    divisors = [1, 2, 3, 7, 100] + ([-2, -3, -100] if dtype.startswith("int") else [])
    x = g.input(left, dtype, -(2**50), 2**50)
    y = g.input(right, dtype, draw=drawn_from(divisors, dtype))
    return g.Div(x, y), g.Mod(x, y, fmod=g.integer(0, 1))


@case
def integer_functions(g):
    shape, signed = g.shape(), g.pick("int32", "int64")
    unsigned = g.pick("uint8", "uint32", "uint64")
    x, bits = g.input(shape, signed, -9, 9), g.input(shape, unsigned)
    distance = g.operand(g.broadcastable(shape), unsigned, 0, 8 * bits.dtype.itemsize - 1)
    return g.pick(
        lambda: g.node(g.pick("Neg", "Abs", "Sign", "BitwiseNot"), x),
        lambda: g.Clip(x, -3, 5),
        lambda: g.Pow(x, g.operand(g.broadcastable(shape), signed, 0, 6)),
        lambda: g.BitShift(bits, distance, direction=g.pick("LEFT", "RIGHT")),
    )()


@case
def compare_and_select(g):
    left, right = broadcast_pair(g)
    dtype = g.pick("float32", "float32", "int32", "int64", "uint8")
    x, y = (g.input(shape, dtype, draw=drawn_from(range(4), dtype)) for shape in (left, right))
    mask = g.node(g.pick(*COMPARISONS), x, y)
    if g.chance():
        other = g.operand(g.broadcastable(mask.shape), "bool")
        mask = g.node(g.pick("And", "Or", "Xor"), g.Not(mask), other)
    chosen = g.Where(mask, x, g.operand(right, dtype))
    return [mask, chosen] if g.chance() else chosen


@case
def casts(g):
    types = ("float32", "float32", "float16", "float64", "bool", *INTEGERS)
    source, middle, target = (np.dtype(g.pick(*types)) for _ in range(3))
    # ONNX leaves a float that does not fit its integer type undefined.
    if "f" in (source.kind, middle.kind):
        bounds = (0 if "u" in (source.kind, middle.kind, target.kind) else -127, 127)
    else:
        bounds = (-60_000, 60_000) if target == "float16" else ()
        middle = source if target == "float16" else middle
    g.survives_half = target != "float32" or source.itemsize == 1
    g.onnxruntime_is_right = False  # it drops a cast to float16 that another cast follows

    def draw(rng, shape):
        values = random_array(rng, shape, source, *bounds)
        return np.where(rng.random(shape) < 0.1, source.type(0), values)

    return g.cast(g.cast(g.input(g.shape(), source, draw=draw), middle), target)


@case
def round_trip_through_a_narrow_float(g):
    """The rounding must survive the fusion of the two casts."""
    g.onnxruntime_is_right = g.survives_half = False
    narrow = g.pick(TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.FLOAT8E4M3FN)
    g.stays_on_gpu = narrow == TensorProto.FLOAT16
    x = g.input(g.shape(), low=-400, high=400)
    return g.cast(g.Mul(g.cast(g.Cast(x, to=narrow), "float32"), 2**20), "int32")


@case
def elementwise_web(g):
    """Results are read several times, and some of them are outputs."""
    values = [g.input(g.shape())]
    for _ in range(g.pick(3, 8, 8, 40)):
        x = g.pick(values[-1], g.pick(*values))
        if g.chance(0.3):
            values.append(g.Mul(g.node(g.pick("Add", "Sub", "Max"), x, g.pick(*values)), 0.5))
        else:
            values.append(g.pick(layers.activation, layers.arithmetic)(g, x))
    return values[-1], g.pick(*values[1:])
