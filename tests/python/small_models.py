"""Tiny ONNX models for the tests of the Python package and the command."""

import numpy as np
from onnx import helper, numpy_helper


def port(name, dtype, shape):
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape
    )


def model(nodes, inputs, outputs, weights=None, metadata=None):
    """The bytes of a model."""
    constants = [numpy_helper.from_array(value, name) for name, value in (weights or {}).items()]
    graph = helper.make_graph(nodes, "test", inputs, outputs, constants)
    proto = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    helper.set_model_props(proto, metadata or {})
    return proto.SerializeToString()


def one_node(op, dtype, shape, names=("x", "y"), metadata=None):
    """A node whose output has its input's type and shape."""
    x, y = names
    node = helper.make_node(op, [x], [y])
    return model([node], [port(x, dtype, shape)], [port(y, dtype, shape)], metadata=metadata)


def identity(dtype, shape, **details):
    return one_node("Identity", dtype, shape, **details)


def difference(shape=("n",)):
    """y = a - b"""
    a, b, y = (port(name, np.float32, shape) for name in "aby")
    return model([helper.make_node("Sub", ["a", "b"], ["y"])], [a, b], [y])
