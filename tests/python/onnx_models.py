"""Builds small ONNX models, and compares runnel with ONNX Runtime on them."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import runnel

IR_VERSION = 10
onnxruntime.set_default_logger_severity(4)


def port(name, example):
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(example.dtype), example.shape
    )


def make_graph(nodes, inputs, outputs, constants=None):
    """`inputs` and `constants` map names to arrays; `outputs` is a list of names."""
    return helper.make_graph(
        nodes,
        "graph",
        [port(name, value) for name, value in inputs.items()],
        [onnx.ValueInfoProto(name=name) for name in outputs],
        [numpy_helper.from_array(value, name) for name, value in (constants or {}).items()],
    )


def make_model(graph, opset=18, functions=()):
    opsets = [("", opset), ("com.microsoft", 1), ("local", 1)]
    return helper.make_model(
        graph,
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid(*opset) for opset in opsets],
        functions=functions,
    )


def peer_outputs(model, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)


def assert_close(actual, expected, slack=0):
    """`slack` is a further absolute difference that is allowed."""
    if isinstance(expected, list):
        for item, expected_item in zip(actual, expected, strict=True):
            assert_close(item, expected_item, slack)
        return
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-4 + slack)
    elif slack:
        np.testing.assert_allclose(actual.astype(np.int64), expected, rtol=0, atol=slack)
    else:
        np.testing.assert_array_equal(actual, expected)


def assert_matches_peer(model, *feeds, device="cpu", slack=0):
    """Runs one session on each of the feeds in turn."""
    session = runnel.Session(model.SerializeToString(), device)
    for inputs in feeds:
        results = session.run(inputs)
        actual = [results[output.name] for output in model.graph.output]
        assert_close(actual, peer_outputs(model, inputs), slack)
