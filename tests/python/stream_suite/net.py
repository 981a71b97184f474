"""Builds an ONNX model over sequences [batch, channels, time] from seeded random choices."""

import zlib
from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx
from onnx import helper, numpy_helper

import runnel

LAYERS = {}


def layer(function):
    """Registers a function from a Net and a Sequence to a Sequence."""
    LAYERS[function.__name__] = function
    return function


@dataclass(frozen=True)
class Sequence:
    name: str
    channels: int


class Net:
    """`net.Relu(x)` adds a node and returns its output's name, and so on for every operator.

    An operand is a name, a Sequence, None, an array, a list of int64, or a float.
    """

    def __init__(self, *seed, batch=None):
        self.rng = np.random.default_rng([zlib.crc32(str(part).encode()) for part in seed])
        self.batch = batch or self.pick(1, 1, 2)
        self.nodes, self.constants, self.outputs = [], [], []
        self.inputs = {}  # name: (shape with None for time, type, frames for one of x)
        self.options = {}
        self.divisible = []  # sequences, with a number that must divide their length
        self.stride = 1
        self.opset = 23
        self.tolerance = 1e-4

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def number(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def weights(self, *shape, fan_in=1):
        return (self.rng.standard_normal(shape) / np.sqrt(fan_in)).astype(np.float32)

    def input(self, *shape, dtype=np.float32, rate=1):
        name = f"x{len(self.inputs) or ''}"
        self.inputs[name] = (shape, np.dtype(dtype), rate)
        return name

    def sequence(self, channels, rate=1):
        return Sequence(self.input(self.batch, channels, None, rate=rate), channels)

    def __getattr__(self, operator):
        if not operator[0].isupper():
            raise AttributeError(operator)
        return partial(self._add, operator)

    def _operand(self, value):
        if value is None or isinstance(value, str | Sequence):
            return getattr(value, "name", value or "")
        dtype = {float: np.float32, int: np.int64, list: np.int64}.get(type(value))
        name = f"c{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def _add(self, operator, *operands, outputs=1, name=None, **attributes):
        name = name or f"{operator}{len(self.nodes)}"
        results = [f"{name}_{i}" for i in range(outputs)]
        names = [self._operand(operand) for operand in operands]
        self.nodes.append(helper.make_node(operator, names, results, name, **attributes))
        return results[0] if outputs == 1 else results

    def length(self, x, axis=2):
        return self.Gather(self.Shape(x), axis)

    def positions(self, x, axis=2):
        return self.Range(0, self.length(x, axis), 1)

    def model(self, *outputs):
        ports = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)
            for name, (shape, dtype, _) in self.inputs.items()
        ]
        names = [getattr(y, "name", y) for y in outputs or self.outputs]
        results = [onnx.ValueInfoProto(name=name) for name in dict.fromkeys(names)]
        graph = helper.make_graph(self.nodes, "net", ports, results, self.constants)
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, ir_version=10, opset_imports=opsets).SerializeToString()

    @property
    def axes(self):
        return {n: shape.index(None) for n, (shape, *_) in self.inputs.items() if None in shape}

    def stream(self, *outputs, device="cpu", **options):
        options = {"threads": 1, **self.options, **options}
        return runnel.Stream(self.model(*outputs), self.axes, device, **options)

    def whole(self, feeds, *outputs):
        return runnel.Session(self.model(*outputs), "cpu", threads=1).run(feeds)

    def feeds(self, length):
        def draw(shape, dtype, rate):
            shape = [length * rate if extent is None else extent for extent in shape]
            if dtype.kind == "f":
                return self.rng.standard_normal(shape).astype(dtype)
            return self.rng.integers(0, 10, shape).astype(dtype)

        return {name: draw(*facts) for name, facts in self.inputs.items()}

    def __str__(self):
        return "\n".join(helper.printable_node(node) for node in self.nodes)


def random_net(first, seed, depth):
    """The named layer and some others, in random order, with an output or two."""
    net = Net(first, seed)
    names = [first, *(net.pick(*LAYERS) for _ in range(depth - 1))]
    x = net.sequence(net.pick(2, 4, 6))
    for name in net.rng.permutation(names):
        x = LAYERS[name](net, x)
        if net.rng.random() < 0.15:
            net.outputs.append(x)
    net.outputs.append(x)
    return net
