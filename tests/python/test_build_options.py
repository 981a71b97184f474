"""Builds that leave parts out must run with what is left, and name the option for the rest."""

import json

import builds
import nnef_models
import numpy as np
import pytest
from small_models import one_node
from suite.graph import Graph as OnnxGraph
from tensorflow_suite.writer import Graph
from tflite_suite.writer import Model

import runnel

pytestmark = pytest.mark.slow

FORMATS = ("ONNX", "TFLITE", "TENSORFLOW", "NNEF")
PARTS = (*FORMATS, "CPU", "CUDA", "METAL", "OPENCL")
X = np.float32([1, -2, 3])


def negation(part):
    """A model in that format, and its inputs."""
    if part == "ONNX":
        return one_node("Neg", np.float32, [3]), {"x": X}
    if part == "NNEF":
        return nnef_models.archive(nnef_models.model_files("y = -x;", {"x": X})), {"x": X}
    if part == "TENSORFLOW":
        graph = Graph()
        graph.Neg(graph.input("x"))
        return graph.bytes(), {"x": X}
    model = Model()
    model.main.node("NEG", [model.main.input(X)], model.main.output(np.float32))
    return model.bytes(), model.main.feeds


@pytest.mark.parametrize(
    "absent",
    [
        "ONNX TFLITE NNEF CUDA",
        "TFLITE TENSORFLOW NNEF CPU",
        "ONNX TENSORFLOW OPENCL",
        "CUDA METAL OPENCL",
        "ONNX TFLITE TENSORFLOW METAL",
    ],
)
def test_without(absent, tmp_path):
    absent = absent.split()
    switches = [f"RUNNEL_WITH_{part}={'OFF' if part in absent else 'ON'}" for part in PARTS]
    folder = "-".join(["without", *absent]).lower()  # its own, since tests run side by side
    command = [builds.build("release", folder, "CMAKE_BUILD_TYPE=Debug", *switches)]

    devices = json.loads(builds.call(command, "devices", "--json").stdout)
    problems = " ".join(device["problem"] or "" for device in devices)
    for part in ("CPU", "CUDA", "METAL", "OPENCL"):
        assert (f"RUNNEL_WITH_{part}=OFF" in problems) == (part in absent)

    usable = ["auto", *(device["name"] for device in devices if not device["problem"])]
    for part in FORMATS:
        if part in absent:
            with pytest.raises(AssertionError, match=f"RUNNEL_WITH_{part}=OFF"):
                builds.outputs(command, *negation(part), tmp_path)
            continue
        for device in usable:
            [y] = builds.outputs(command, *negation(part), tmp_path, "--device", device).values()
            assert y.tolist() == [-1, 2, -3]


def test_a_build_can_raise_the_rank(tmp_path):
    def many_axes(g):
        x, addend = g.input([2] * 16), g.input([2, 1] * 8)
        return g.ReduceSum(g.Add(g.Transpose(x), addend), [0, 7, 15])

    graph = OnnxGraph("many_axes", 0, {"many_axes": many_axes})
    model, inputs = graph.model().SerializeToString(), next(graph.runs())
    with pytest.raises(runnel.Error, match="12"):
        runnel.Session(model, "cpu").run(inputs)

    x, addend = inputs.values()
    command = [builds.build("release", "rank", "CMAKE_BUILD_TYPE=Debug", "RUNNEL_MAX_RANK=16")]
    for device in json.loads(builds.call(command, "devices", "--json").stdout):
        if not device["problem"]:
            [y] = builds.outputs(
                command, model, inputs, tmp_path, "--device", device["name"]
            ).values()
            np.testing.assert_allclose(y, (x.T + addend).sum((0, 7, 15), keepdims=True), atol=1e-4)
