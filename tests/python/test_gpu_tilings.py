"""Tensors large enough to reach the ways of sharing out work that the random suite's do not."""

import numpy as np
import onnx.parser
import pytest
from onnx import helper, numpy_helper

import runnel

# Operator, the shapes of its two factors, and attributes. Sizes are ragged on purpose.
PRODUCTS = {
    "wide": ("MatMul", (20011, 52), (52, 250), {}),
    "deep": ("MatMul", (3, 1101, 301), (3, 301, 252), {}),
    "transposed": ("Gemm", (150, 7001), (250, 150), {"transA": 1, "transB": 1}),
    "padded": ("Conv", (3, 36, 61, 59), (120, 36, 3, 3), {"pads": [1, 1, 2, 0]}),
    "grouped": ("Conv", (1, 80, 45, 47), (208, 40, 3, 3), {"group": 2}),
    "shallow": ("Conv", (1, 3, 131, 127), (64, 3, 7, 7), {"strides": [2, 2]}),
    "spread": ("ConvTranspose", (2, 40, 51, 49), (40, 56, 3, 3), {"strides": [2, 2]}),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", PRODUCTS)
def test_large_product(gpu, name):
    """Small whole numbers add up exactly in any order, so any slip shows."""
    op, x_shape, w_shape, attributes = PRODUCTS[name]
    random = np.random.default_rng(0)
    x, w = (random.integers(-3, 4, shape).astype(np.float32) for shape in (x_shape, w_shape))
    graph = helper.make_graph(
        [helper.make_node(op, ["x", "w"], ["y"], **attributes)],
        name,
        [helper.make_tensor_value_info("x", 1, x_shape)],
        [helper.make_tensor_value_info("y", 1, None)],
        [numpy_helper.from_array(w, "w")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
    got, want = (
        runnel.Session(model.SerializeToString(), device=device, strict=True).run({"x": x})["y"]
        for device in (gpu, "cpu")
    )
    np.testing.assert_allclose(got, want, atol=0.05)  # the CPU may use Winograd's method


@pytest.mark.parametrize(
    "op, function, dtype",
    [
        ("ReduceMean", np.mean, "float32"),
        ("ReduceMax", np.max, "int8"),
        ("ReduceSum", np.sum, "int32"),
    ],
)
def test_long_reduction(gpu, op, function, dtype):
    x = np.random.default_rng(0).integers(-99, 50, (301, 1, 211)).astype(dtype)
    x[-1, 0, -1] = 127
    name = "float" if dtype == "float32" else dtype
    model = onnx.parser.parse_model(
        f"""<ir_version: 9, opset_import: ["": 19]>
        g ({name}[301, 1, 211] x) => ({name} y) {{ y = {op}<keepdims = 0>(x) }}"""
    )
    session = runnel.Session(model.SerializeToString(), device=gpu, strict=True)
    np.testing.assert_allclose(session.run({"x": x})["y"], function(x), rtol=1e-6)
    assert session.plan()["steps"][0]["kernel"] == "reduce_slices"
