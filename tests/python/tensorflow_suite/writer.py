"""Writes a GraphDef field by field, without TensorFlow."""

import struct
from dataclasses import dataclass

import numpy as np

TYPES = {"float32": 1, "int32": 3, "uint8": 4, "str": 7, "int64": 9, "bool": 10, "float16": 19}


def varint(number):
    number &= 2**64 - 1
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    if isinstance(value, float):
        return varint(number << 3 | 5) + struct.pack("<f", value)
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    value = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(value)) + value


def repeated(number, values):
    return b"".join(field(number, value) for value in values)


def dims(shape):
    return field(3, 1) if shape is None else repeated(2, [field(1, extent) for extent in shape])


@dataclass
class Raw:
    """An attribute's message, already encoded."""

    message: bytes


def shape(extents):
    return Raw(field(7, dims(extents)))


def function(name):
    return Raw(field(10, field(1, name)))


def tensor(type_name, extents, elements):
    """`elements` are the encoded fields that hold them."""
    return Raw(field(8, field(1, TYPES[type_name]) + field(2, dims(extents)) + elements))


def attribute(value):
    if isinstance(value, Raw):
        return value.message
    if isinstance(value, np.ndarray):
        return tensor(value.dtype.name, value.shape, field(4, value.tobytes())).message
    if isinstance(value, list):
        return field(1, field(3, b"".join(map(varint, value))))
    if isinstance(value, type):
        return field(6, TYPES[np.dtype(value).name])
    return field({str: 2, int: 3, float: 4, bool: 5}[type(value)], value)


class Graph:
    """`graph.Relu(x)` adds a node and returns its name. An array as an input becomes a Const."""

    def __init__(self, version=1000):
        self.nodes, self.functions, self.version = [], [], version

    def __getattr__(self, op):
        return lambda *inputs, **attrs: self.node(op, *inputs, **attrs)

    def node(self, op, *inputs, name=None, **attrs):
        inputs = [self.reference(x) for x in inputs]
        name = name or f"{op}_{len(self.nodes)}"
        entries = [field(1, key) + field(2, attribute(value)) for key, value in attrs.items()]
        self.nodes.append(
            field(1, name) + field(2, op) + repeated(3, inputs) + repeated(5, entries)
        )
        return name

    def reference(self, x):
        if isinstance(x, str):
            return x
        return self.Const(value=np.asarray(x if hasattr(x, "dtype") else np.int32(x)))

    def input(self, name, extents=None, dtype=np.float32):
        return self.Placeholder(name=name, dtype=dtype, shape=shape(extents))

    def define(self, name, arguments, body, results):
        """A function whose nodes are those of the graph `body`."""
        names = [f"result_{i}" for i in range(len(results))]
        signature = field(1, name) + repeated(2, [field(1, argument) for argument in arguments])
        signature += repeated(3, [field(1, result) for result in names])
        returns = [field(1, n) + field(2, r) for n, r in zip(names, results, strict=True)]
        self.functions.append(field(1, signature) + repeated(3, body.nodes) + repeated(4, returns))
        return function(name)

    def bytes(self):
        library = field(2, repeated(1, self.functions))
        return repeated(1, self.nodes) + library + field(4, field(1, self.version))
