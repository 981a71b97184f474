"""What a case is made of. A case is a function of a Draw that returns a Node."""

import numpy as np
from onnx import helper
from onnx_models import make_graph, make_model

CASES = {}


def case(*operators):
    """Registers a case for each of the operators; the Draw says which one is meant."""

    def register(function):
        CASES.update(dict.fromkeys(operators, function))
        return function

    return register


def ints(values):
    return np.array(values, np.int64)


class Node:
    """An input is an array, or None if it is left out; so is an attribute."""

    def __init__(self, *inputs, outputs=1, slack=0, constants=False, **attributes):
        self.inputs = list(inputs)
        while self.inputs[-1] is None:
            self.inputs.pop()
        self.outputs = [f"y{i}" for i in range(outputs)] if isinstance(outputs, int) else outputs
        self.slack, self.constants = slack, constants
        self.attributes = {name: value for name, value in attributes.items() if value is not None}


class Draw:
    def __init__(self, operator, opset, seed):
        self.operator, self.opset = operator, opset
        self.rng = np.random.default_rng([seed, opset, *operator.encode()])

    def int(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def ints(self, low, high, count):
        return [self.int(low, high) for _ in range(count)]

    def flag(self):
        return self.int(0, 1)

    def pick(self, *choices):
        return choices[self.int(0, len(choices) - 1)]

    def maybe(self, value):
        return self.pick(value, None)

    def since(self, opset, value):
        return value if self.opset >= opset else None

    def shape(self, least_rank=1, most_rank=4):
        return self.ints(1, 5, self.int(least_rank, most_rank))

    def axis(self, rank):
        return self.int(-rank if self.opset >= 11 else 0, rank - 1)

    def axes(self, rank):
        chosen = self.rng.permutation(rank)[: self.int(1, rank)].tolist()
        return [axis - rank if self.opset >= 11 and self.flag() else axis for axis in chosen]

    def floats(self, *shape):
        return np.asarray(self.rng.standard_normal(shape, np.float32))

    def uniform(self, low, high, *shape):
        return np.asarray(self.rng.uniform(low, high, shape), np.float32)

    def integers(self, low, high, *shape, dtype=np.int64):
        return np.asarray(self.rng.integers(low, high + 1, shape), dtype)

    def bytes(self, dtype, *shape):
        """Signed ones stay small: on x86, ONNX Runtime saturates sums of large products."""
        low, high = (0, 255) if dtype == np.uint8 else (-63, 63)
        return self.integers(low, high, *shape, dtype=dtype)

    def quantised(self, dtype, *shape, scales=()):
        """Integers, their scale and their zero point."""
        return (
            self.bytes(dtype, *shape),
            self.uniform(0.01, 0.03, *scales),
            self.bytes(dtype, *scales),
        )

    def model(self):
        """The model, its inputs and its slack. Any input but the first may be a constant."""
        node = CASES[self.operator](self)
        names = ["" if value is None else f"x{i}" for i, value in enumerate(node.inputs)]
        inputs, constants = {}, {}
        for name, value in zip(names, node.inputs, strict=True):
            if name:
                (constants if inputs and (node.constants or self.flag()) else inputs)[name] = (
                    np.asarray(value)
                )
        domain, _, operator = self.operator.rpartition(".")
        proto = helper.make_node(operator, names, node.outputs, domain=domain, **node.attributes)
        graph = make_graph([proto], inputs, [name for name in node.outputs if name], constants)
        return make_model(graph, self.opset), inputs, node.slack
