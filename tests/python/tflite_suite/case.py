"""A random model of one operator, in one form of storage."""

import zlib

import numpy as np

from .oracle import REFERENCE_KERNELS
from .writer import Model, Scale, numpy_type

QUANTIZED = ("q_uint8", "q_int8", "q_int16")
FORMS = (
    *("float32", "float16", "bfloat16", "float64", "complex64", "bool"),
    *("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64"),
    *QUANTIZED,
)


def without(*excluded):
    return tuple(form for form in FORMS if form not in excluded)


# LiteRT takes narrow integers for quantised ones in most arithmetic, even if they have no scale.
SCALED_FORMS = without("int8", "uint8", "int16")

# The forms of operators with weights: the activations' form, then after "/" the weights'.
WEIGHTED_FORMS = (
    *("float32", "float16", "float32/int8", "float32/int8 per channel", "float32/int4 per channel"),
    *("q_uint8", "q_int8/int8", "q_int8/int8 per channel", "q_int8/int4 per channel"),
    *("q_int16/int8", "q_int16/int8 per channel", "q_int16/int8 per channel, int32 bias"),
    "q_int16/int4 per channel",
)

GENERATORS = {}


def generates(*ops, forms=FORMS):
    """Registers a function that fills a Case with a node of any of these operators."""

    def register(function):
        GENERATORS.update(dict.fromkeys(ops, (function, forms)))
        return function

    return register


class Case:
    def __init__(self, op, form, seed):
        self.op, self.form = op, form
        self.rng = np.random.default_rng([seed, zlib.crc32(f"{op} {form}".encode())])
        activations, _, self.weight_form = form.partition("/")
        self.quantized = activations in QUANTIZED
        self.dtype = numpy_type(activations.removeprefix("q_"))
        self.hybrid = bool(self.weight_form) and not self.quantized
        self.model = Model()
        self.graph = self.model.main
        self.scale = self.new_scale()  # for operators that leave the scale alone

        self.steps = 0  # by which integers may differ from LiteRT's
        self.slack = 0.12 * self.hybrid  # the same for floats; LiteRT rounds these inputs to 8 bits
        self.kernels = REFERENCE_KERNELS
        self.runs = 1
        GENERATORS[op][0](self)

    # Random choices

    def int(self, low, high):
        """From `low` to `high` inclusive."""
        return int(self.rng.integers(low, high + 1))

    def flag(self):
        return bool(self.int(0, 1))

    def choice(self, *options):
        return options[self.int(0, len(options) - 1)]

    def shape(self, low_rank=1, high_rank=4, extent=5):
        return [self.int(1, extent) for _ in range(self.int(low_rank, high_rank))]

    def axis(self, rank):
        return self.int(-rank, rank - 1)

    def activation(self):
        return self.int(0, 3)

    def new_scale(self, reach=4.0):
        """A scale with which the type covers about [-reach, reach]; None unless quantised."""
        if not self.quantized:
            return None
        limits = np.iinfo(self.dtype)
        scale = reach * self.rng.uniform(1.4, 2.6) / (limits.max - limits.min)
        middle = (limits.min + limits.max + 1) // 2
        return Scale(scale, 0 if self.dtype == np.int16 else middle + self.int(-30, 30))

    def fixed_scale(self, scale, zero_of_uint8):
        """An output scale that the operator dictates, given for 8 bits."""
        if not self.quantized:
            return None
        if self.dtype == np.int16:
            return Scale(2.0**-15)
        return Scale(scale, zero_of_uint8 - (128 if self.dtype == np.int8 else 0))

    def values(self, shape, low=-4.0, high=4.0, scale=None):
        """Numbers that stand for reals in [low, high]; plain integers reach 5 times as far."""
        real = self.rng.uniform(low, high, shape)
        if self.dtype == np.bool_:
            return real > (low + high) / 2
        if self.dtype.kind == "c":
            return np.asarray(real + 1j * self.rng.uniform(low, high, shape), self.dtype)
        if self.dtype.kind not in "iu":
            return np.asarray(real).astype(self.dtype)
        scale = scale or self.scale or Scale(0.2)
        limits = np.iinfo(self.dtype)
        stored = np.ceil(real / scale.scale) + scale.zero
        stored = stored if self.quantized or limits.min else np.abs(stored)
        return np.asarray(np.clip(stored, limits.min, limits.max), self.dtype)

    # Tensors

    def input(self, shape, low=-4.0, high=4.0, scale=None):
        scale = scale or self.scale
        return self.graph.input(self.values(shape, low, high, scale), scale=scale)

    def output(self, scale=None, **fields):
        return self.graph.output(self.dtype, scale or self.scale, **fields)

    def ints(self, values, wide=False):
        """Integers that steer the operator: stored in the file, or given at run time."""
        make = self.graph.constant if self.int(0, 2) else self.graph.input
        return make(values, np.int64 if wide and self.flag() else np.int32)

    def weights(self, shape, channel_axis=0, reach=0.5):
        """Returns a constant in the weights' form, and its scales."""
        if not self.weight_form:
            scale = self.new_scale(reach)
            values = self.values(shape, -reach, reach, scale)
            return self.graph.constant(values, scale=scale), scale and scale.scale
        largest = 7 if "int4" in self.weight_form else 127
        count = shape[channel_axis] if "per channel" in self.weight_form else 1
        scale = Scale(reach * self.rng.uniform(0.5, 1.5, count) / largest, 0, channel_axis)
        values = self.rng.integers(-largest, largest + 1, shape, np.int8)
        if largest == 7:
            return self.graph.narrow(values, 4, scale), scale.scale
        return self.graph.constant(values, scale=scale), scale.scale

    def bias(self, count, weight_scales):
        real = self.rng.uniform(-1, 1, count)
        if not self.quantized:
            return self.graph.constant(real, self.dtype)
        scale = np.float32(self.scale.scale) * np.float32(weight_scales)
        return self.graph.constant(real / scale, self.bias_type(), Scale(scale))

    def bias_type(self):
        return np.int64 if self.dtype == np.int16 and "int32" not in self.weight_form else np.int32

    def node(self, inputs, outputs=None, options=None, **fields):
        """The node under test. By default it has one output like its input."""
        outputs = self.output() if outputs is None else outputs
        self.graph.node(self.op, inputs, outputs, options, **fields)
