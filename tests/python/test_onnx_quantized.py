"""Deep models from ONNX Runtime's quantiser, layer by layer.

End to end, one rounding that falls the other way grows to several percent, which would hide a
fault. So here each layer gets the integers that it had in ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx_models import assert_close, peer_outputs, port
from stream_suite import Net

import runnel

quantization = pytest.importorskip("onnxruntime.quantization")
TOKENS, WIDTH, BLOCKS = 32, 32, 3


def encoder():
    net = Net("encoder")
    net.opset = 17
    y = net.input(1, TOKENS, WIDTH)

    def linear(x):
        return net.Add(net.MatMul(x, net.weights(WIDTH, WIDTH, fan_in=WIDTH)), net.weights(WIDTH))

    for _ in range(BLOCKS):
        scores = net.MatMul(linear(y), net.Transpose(linear(y), perm=[0, 2, 1]))
        y = net.Add(y, net.MatMul(net.Softmax(net.Mul(scores, 0.1)), linear(y)))
        y = net.Conv(y, net.weights(TOKENS, TOKENS, 3, fan_in=3 * TOKENS), pads=[1, 1])
        y = net.LayerNormalization(net.Mul(y, net.Sigmoid(y)), net.weights(WIDTH))
    model, feeds = onnx.load_from_string(net.model(y)), net.feeds(1)
    model.graph.output[0].CopyFrom(port(y, feeds["x"]))
    return model, feeds


def quantised(form, kind, path):
    model, feeds = encoder()
    integers = quantization.QuantType[kind]

    class Calibration(quantization.CalibrationDataReader):
        left = iter([feeds])

        def get_next(self):
            return next(self.left, None)

    # Signed weights get 7 bits: on x86, ONNX Runtime saturates sums of larger products.
    details = {"weight_type": integers, "reduce_range": kind == "QInt8"}
    if form == "dynamic":
        quantization.quantize_dynamic(model, path, **details)
    else:
        details |= {"activation_type": integers, "per_channel": kind == "QInt8"}
        form = quantization.QuantFormat[form]
        quantization.quantize_static(model, path, Calibration(), form, **details)
    return onnx.load(path), feeds


def every_tensor(model, feeds):
    shown = onnx.load_from_string(model.SerializeToString())
    names = [name for node in model.graph.node for name in node.output]
    del shown.graph.output[:]
    shown.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return dict(zip(names, peer_outputs(shown, feeds), strict=True))


def cut_at(model, tensors):
    """Each of these becomes an input, and what made it an output with "ours " before its name."""
    for node in model.graph.node:
        node.output[:] = [f"ours {name}" if name in tensors else name for name in node.output]
    model.graph.input.extend(port(name, value) for name, value in tensors.items())
    model.graph.output.extend(onnx.ValueInfoProto(name=f"ours {name}") for name in tensors)


@pytest.mark.parametrize("kind", ["QUInt8", "QInt8"])
@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_each_layer_is_within_a_rare_step(form, kind, chosen_device, tmp_path):
    model, feeds = quantised(form, kind, tmp_path / "model.onnx")
    wanted, last = every_tensor(model, feeds), model.graph.output[0].name
    layers = {name: x for name, x in wanted.items() if x.itemsize == 1 and x.size > 1}
    assert len(layers) >= 2 * BLOCKS
    cut_at(model, layers)
    got = runnel.Session(model.SerializeToString(), chosen_device).run(feeds | layers)
    for name, want in layers.items():
        steps = np.abs(got[f"ours {name}"].astype(int) - want)
        assert steps.max() <= 1 and steps.mean() < 0.005, name
    assert_close(got[last], wanted[last])
