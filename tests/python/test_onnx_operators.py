"""Random single operators against ONNX Runtime, in each version since opset 7. ONNX's node tests
cover only the newest versions, and few combinations of attributes."""

import numpy as np
import pytest
from onnx import defs, helper
from onnx.reference import ReferenceEvaluator
from onnx_cases import CASES
from onnx_cases.case import Draw
from onnx_models import assert_matches_peer, make_graph, make_model

import runnel

OLDEST_OPSET = 7
NEWEST_PEER_OPSET = 21  # later versions of these operators only add types
SEEDS = 6


def opsets_of(operator):
    """One opset for each version of the operator."""
    if "." in operator:
        return [17]
    versions = {
        max(schema.since_version, OLDEST_OPSET)
        for schema in defs.get_all_schemas_with_history()
        if (schema.domain, schema.name, schema.deprecated) == ("", operator, False)
    }
    return sorted(version for version in versions if version <= NEWEST_PEER_OPSET)


@pytest.mark.parametrize("operator", CASES)
def test_operator_matches_onnx_runtime(operator, chosen_device, request):
    first, _, end = (request.config.getoption("seeds") or str(SEEDS)).rpartition(":")
    opsets = opsets_of(operator)
    assert opsets
    for opset in opsets:
        for seed in range(int(first or 0), int(end)):
            model, inputs, slack = Draw(operator, opset, seed).model()
            try:
                assert_matches_peer(model, inputs, device=chosen_device, slack=slack)
            except Exception as error:
                error.add_note(
                    f"opset {opset}, seed {seed}: {helper.printable_node(model.graph.node[0])}"
                )
                raise


def test_a_real_signal_has_real_outer_bins(chosen_device):
    """Vocoders take their phase, which the sign of a rounding error would flip."""
    inputs = {"x": Draw("DFT", 17, 0).floats(50, 20, 1)}
    node = helper.make_node("DFT", ["x"], ["y"], onesided=1)
    model = make_model(make_graph([node], inputs, ["y"]), 17)
    y = runnel.Session(model.SerializeToString(), chosen_device).run(inputs)["y"]
    assert y[:, 1:-1].all()
    assert not y[:, [0, -1], 1].any()


def assert_matches_reference(node, inputs, opset, device):
    """For what ONNX Runtime lacks."""
    model = make_model(make_graph([node], inputs, node.output), opset)
    (expected,) = ReferenceEvaluator(model).run(None, inputs)
    (actual,) = runnel.Session(model.SerializeToString(), device).run(inputs).values()
    np.testing.assert_allclose(actual, expected, rtol=1e-5, strict=True)


# Elements and bytes of a block.
GGUF_FORMATS = {
    "q4_0": (32, 18), "q4_1": (32, 20), "q5_0": (32, 22), "q5_1": (32, 24), "q8_0": (32, 34),
    "q8_1": (32, 36), "iq4_nl": (32, 18), "mxfp4": (32, 17), "q2_k": (256, 84), "q3_k": (256, 110),
    "q4_k": (256, 144), "q5_k": (256, 176), "q6_k": (256, 210), "q8_k": (256, 292),
}  # fmt: skip


@pytest.mark.skipif(not defs.has("DequantizePacked"), reason="this version of onnx lacks it")
@pytest.mark.parametrize("name", GGUF_FORMATS)
def test_gguf_format(name, chosen_device):
    elements, size = GGUF_FORMATS[name]
    data = np.random.default_rng(0).integers(0, 256, 6 * size, np.uint8)
    node = helper.make_node(
        "DequantizePacked", ["x"], ["y"], format=f"gguf:{name}", shape=[3, 2 * elements]
    )
    with np.errstate(all="ignore"):  # random scales include infinities
        assert_matches_reference(node, {"x": data}, 29, chosen_device)


def test_conv_integer_with_a_zero_point_for_each_filter(chosen_device):
    d = Draw("ConvInteger", 10, 0)
    x, _, x_zero = d.quantised(np.uint8, 1, 4, 5, 5)
    w, _, w_zero = d.quantised(np.uint8, 6, 2, 3, 3, scales=(6,))
    inputs = {"x": x, "w": w, "x_zero": x_zero, "w_zero": w_zero}
    node = helper.make_node("ConvInteger", list(inputs), ["y"], group=2, pads=[1, 0, 1, 1])
    assert_matches_reference(node, inputs, 10, chosen_device)
