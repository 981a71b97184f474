"""Runs a model in LiteRT, and compares results."""

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import runnel

REFERENCE_KERNELS = OpResolverType.BUILTIN_REF
OPTIMIZED_KERNELS = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
DEFAULT_KERNELS = OpResolverType.AUTO  # with XNNPACK

FLOAT_TOLERANCES = {"float16": 4e-3, "bfloat16": 3e-2, "float64": 1e-6}


class LiteRT:
    """LiteRT behind the interface of a runnel session."""

    def __init__(self, content, kernels=REFERENCE_KERNELS):
        self.interpreter = Interpreter(model_content=content, experimental_op_resolver_type=kernels)

    def run(self, feeds):
        interpreter = self.interpreter
        inputs = interpreter.get_input_details()
        for port in inputs:
            if tuple(port["shape"]) != feeds[port["name"]].shape:
                interpreter.resize_tensor_input(port["index"], feeds[port["name"]].shape)
        interpreter.allocate_tensors()
        for port in inputs:
            interpreter.set_tensor(port["index"], feeds[port["name"]])
        interpreter.invoke()
        return {port["name"]: self.read(port) for port in interpreter.get_output_details()}

    def read(self, port):
        if 0 in port["shape"]:  # get_tensor refuses those
            return np.empty(port["shape"], port["dtype"])
        return self.interpreter.get_tensor(port["index"])


def assert_matches(got, want, steps=0, slack=0.0):
    """Integers may differ by `steps`; floats by rounding, plus `slack`."""
    assert got.keys() == want.keys(), f"outputs {list(got)} are not {list(want)}"
    for name, expected in want.items():
        actual, expected = got[name], np.asarray(expected)
        forms = [f"{array.dtype}{array.shape}" for array in (actual, expected)]
        assert forms[0] == forms[1], f"{name}: {forms[0]} is not {forms[1]}"
        if expected.dtype.kind in "biu":
            difference = np.abs(actual.astype(object) - expected.astype(object))
            assert np.max(difference, initial=0) <= steps, f"{name}: {actual} is not {expected}"
            continue
        tolerance = FLOAT_TOLERANCES.get(expected.dtype.name, 2e-5)
        wide = np.complex128 if expected.dtype.kind == "c" else np.float64
        actual, expected = actual.astype(wide), expected.astype(wide)
        largest = np.max(np.abs(expected), initial=0, where=np.abs(expected) < 1e30)
        absolute = tolerance * max(largest, 1) + slack
        np.testing.assert_allclose(actual, expected, tolerance, absolute, err_msg=name)


def assert_like_litert(model, device, runs=None, kernels=REFERENCE_KERNELS, **tolerance):
    """Feeds one session of each engine the same `runs`, and returns runnel's session."""
    content = model.bytes()
    oracle, session = LiteRT(content, kernels), runnel.Session(content, device=device)
    for feeds in runs or [model.main.feeds]:
        assert_matches(session.run(feeds), oracle.run(feeds), **tolerance)
    return session
