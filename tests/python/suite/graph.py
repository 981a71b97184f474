"""Builds an ONNX model, and the inputs for it, from a seeded source of random choices."""

import math
import zlib
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import onnx
from onnx import helper, numpy_helper, shape_inference

IR_VERSION = 10
OPSET = 21
CONTRIB = "com.microsoft"

# On both sides of the vector widths and tile sizes that kernels are likely to have.
AWKWARD_SIZES = (
    1,
    2,
    3,
    4,
    5,
    7,
    8,
    9,
    12,
    15,
    16,
    17,
    24,
    31,
    32,
    33,
    48,
    63,
    64,
    65,
    96,
    129,
    256,
)

INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")

CASES = {}


def case(function):
    """Registers a function that takes an empty Graph, and returns the model's output or outputs."""
    assert function.__name__ not in CASES
    CASES[function.__name__] = function
    return function


@dataclass(frozen=True)
class Tensor:
    name: str
    dtype: np.dtype
    shape: tuple  # a label stands for a free extent, and None for an unknown one

    @property
    def rank(self):
        return len(self.shape)


def onnx_type(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def random_array(rng, shape, dtype, low=None, high=None):
    """Uniform in [low, high]. Without bounds floats are normal, and integers span their type."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if dtype.kind == "f":
        values = rng.standard_normal(shape) if low is None else rng.uniform(low, high, shape)
        return np.asarray(values, dtype)
    limits = np.iinfo(dtype)
    low, high = (limits.min, limits.max) if low is None else (max(low, limits.min), high)
    return np.asarray(rng.integers(low, min(high, limits.max), shape, dtype, endpoint=True))


class Graph:
    """A model under construction. `g.Relu(x)` adds a node, and so on for every ONNX operator.

    An operand is a Tensor, None if it is omitted, or the data of a constant: an array, a list of
    int64, or a number of the first operand's type.
    """

    def __init__(self, name, seed, cases=CASES):
        self.rng = np.random.default_rng([zlib.crc32(name.encode()), seed])

        # What a case may say about itself.
        self.stays_on_gpu = True  # no step may fall back to the CPU
        self.survives_half = True  # rounding what it computes to float16 changes the results little
        self.onnxruntime_is_right = True  # else the onnx package's evaluator is the oracle
        self.slack = 0  # the steps by which requantising may move an integer output
        self.same_on_all_devices = False  # the slack is only towards the reference kernels

        self._nodes = []
        self._constants = {}
        self._inputs = {}  # each with the function that draws its data
        self._free = {}
        self._tensors = []
        outputs = cases[name](self)
        self.outputs = [outputs] if isinstance(outputs, Tensor) else list(dict.fromkeys(outputs))

        # Where a model leaves its extents open, kernels take them as arguments.
        self._hides_extents = self.chance(0.25)

    # ---- Random choices ----

    def integer(self, low, high):
        return int(self.rng.integers(low, high, endpoint=True))

    def integers(self, count, low, high):
        return [self.integer(low, high) for _ in range(count)]

    def chance(self, probability=0.5):
        return bool(self.rng.random() < probability)

    def pick(self, *choices):
        return choices[self.integer(0, len(choices) - 1)]

    def size(self, limit=AWKWARD_SIZES[-1]):
        return self.pick(*(size for size in AWKWARD_SIZES if size <= limit))

    def shape(self, rank=None, empty=0.04):
        """Mostly small; sometimes big enough to be split over threads, or empty."""
        rank = self.integer(1, 5) if rank is None else rank
        budget = self.pick(60, 2_000, 2_000, 150_000)
        dims = []
        for _ in range(rank):
            dims.append(self.size(budget // math.prod(dims)))
        if dims and self.chance(0.15):
            dims[0] = self.integer(1, budget // math.prod(dims[1:]))
        if dims and self.chance(empty):
            dims[0] = 0
        return self.shuffled(dims)

    def shuffled(self, items):
        return [items[i] for i in self.rng.permutation(len(items))]

    def axis(self, x):
        return self.integer(-x.rank, x.rank - 1)

    def axes(self, x):
        return self.shuffled(range(x.rank))[: self.integer(1, x.rank)]

    def broadcastable(self, shape):
        """A shape that broadcasts to `shape`."""
        kept = shape[self.pick(0, 0, self.integer(0, len(shape))) :]
        return [size if isinstance(size, int) and self.chance(0.6) else 1 for size in kept]

    def float_type(self):
        return self.pick(*["float32"] * 5, "float16")

    def any_type(self):
        return self.pick(*["float32"] * 5, "float16", "float64", "bool", "uint8", "int32", "int64")

    def free(self, *sizes):
        """An extent that takes each of `sizes` in turn, from run to run."""
        label = f"free{len(self._free)}"
        self._free[label] = sizes
        return label

    # ---- Tensors ----

    def input(self, shape, dtype="float32", low=None, high=None, draw=None):
        """`draw(rng, shape)` replaces random_array as the source of each run's data."""
        tensor = self._tensor(dtype, shape)
        self._inputs[tensor] = draw or partial(random_array, dtype=dtype, low=low, high=high)
        return tensor

    def constant(self, array):
        tensor = self._tensor(array.dtype, array.shape)
        self._constants[tensor.name] = numpy_helper.from_array(np.asarray(array), tensor.name)
        return tensor

    def weights(self, shape, dtype="float32", low=None, high=None):
        return self.constant(random_array(self.rng, shape, dtype, low, high))

    def operand(self, shape, dtype="float32", low=None, high=None, constant=0.5):
        """Weights with probability `constant`, else an input."""
        return (self.weights if self.chance(constant) else self.input)(shape, dtype, low, high)

    def factor(self, shape, dtype, terms, constant=0.85):
        """An operand that keeps a sum of `terms` products near 1."""
        bound = math.sqrt(3 / max(terms, 1))
        return self.operand(shape, dtype, -bound, bound, constant)

    def _tensor(self, dtype, shape):
        self._tensors.append(Tensor(f"t{len(self._tensors)}", np.dtype(dtype), tuple(shape)))
        return self._tensors[-1]

    def uses(self, dtype):
        return any(tensor.dtype == dtype for tensor in self._tensors)

    # ---- Nodes ----

    def __getattr__(self, op):
        if not op[0].isupper():
            raise AttributeError(op)
        return partial(self.node, op)

    def node(self, op, *operands, outputs=1, **attributes):
        """Returns a Tensor, or a list of them if `outputs` is more than 1."""
        inputs = [self._as_tensor(operand, operands[0]) for operand in operands]
        names = [f"t{len(self._tensors) + i}" for i in range(outputs)]
        node = helper.make_node(op, [x.name if x else "" for x in inputs], names, **attributes)
        node.name = f"{op}_{names[0]}"
        self._nodes.append(node)
        types = {x.name: _describe(x).type for x in inputs if x}
        data = {name: self._constants[name] for name in types if name in self._constants}
        schema = onnx.defs.get_schema(op, OPSET)
        inferred = shape_inference.infer_node_outputs(schema, node, types, data)
        if op == "GroupNormalization":  # onnx 1.23 infers no shape for it
            inferred = {names[0]: types[inputs[0].name]}
        results = [self._tensor(*_dtype_and_shape(inferred[name])) for name in names]
        return results if outputs > 1 else results[0]

    def contrib(self, op, *operands, results, **attributes):
        """The same for the com.microsoft domain. `results` has each output's type and shape."""
        inputs = [self._as_tensor(operand, operands[0]) for operand in operands]
        outputs = [self._tensor(*result) for result in results]
        names = [[x.name if x else "" for x in side] for side in (inputs, outputs)]
        name = f"{op}_{outputs[0].name}"
        self._nodes.append(helper.make_node(op, *names, name, domain=CONTRIB, **attributes))
        return outputs if len(outputs) > 1 else outputs[0]

    def _as_tensor(self, operand, first):
        if operand is None or isinstance(operand, Tensor):
            return operand
        if isinstance(operand, list):
            return self.constant(np.array(operand, np.int64))
        if isinstance(operand, np.ndarray | np.generic):
            return self.constant(operand)
        return self.constant(np.array(operand, first.dtype))

    def cast(self, x, dtype):
        return self.Cast(x, to=onnx_type(dtype))

    # ---- The finished case ----

    def model(self):
        inputs = self._inputs
        if self._hides_extents:
            inputs = [replace(x, shape=(None,) * x.rank) for x in inputs]
        graph = helper.make_graph(
            self._nodes,
            "case",
            [_describe(x) for x in inputs],
            [helper.make_tensor_value_info(y.name, onnx_type(y.dtype), None) for y in self.outputs],
            list(self._constants.values()),
        )
        opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid(CONTRIB, 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)

    def runs(self, repeats=3):
        """Fresh inputs for each run. In 3 repeats, a size is planned, recorded and replayed."""
        turns = max((len(sizes) for sizes in self._free.values()), default=1)
        for turn in list(range(turns)) * repeats:
            extents = {label: sizes[turn % len(sizes)] for label, sizes in self._free.items()}
            yield {
                x.name: draw(self.rng, [extents.get(size, size) for size in x.shape])
                for x, draw in self._inputs.items()
            }

    def __str__(self):
        def show(name):
            x = self._tensors[int(name[1:])]
            data = self._constants.get(name)
            if data and math.prod(x.shape) <= 8:
                return f"{x.dtype}({numpy_helper.to_array(data).tolist()})"
            return f"{'const' if data else name}:{x.dtype}{list(x.shape)}"

        lines = []
        for node in self._nodes:
            operands = [show(name) if name else "None" for name in node.input]
            operands += [f"{a.name}={helper.get_attribute_value(a)}" for a in node.attribute]
            lines.append(f"{', '.join(node.output)} = {node.op_type}({', '.join(operands)})")
        lines.append("return " + ", ".join(y.name for y in self.outputs))
        return "\n".join(lines + ["with the inputs' extents left open"] * self._hides_extents)


def _describe(x):
    return helper.make_tensor_value_info(x.name, onnx_type(x.dtype), x.shape)


def _dtype_and_shape(type_proto):
    tensor = type_proto.tensor_type
    shape = [
        d.dim_value if d.HasField("dim_value") else d.dim_param or None for d in tensor.shape.dim
    ]
    return helper.tensor_dtype_to_np_dtype(tensor.elem_type), shape
