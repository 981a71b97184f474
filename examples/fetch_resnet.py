"""Downloads microsoft/resnet-50 from Hugging Face and saves it as an ONNX classifier.

    fetch_resnet.py OUT.onnx

The graph is built from the published weights, so PyTorch is not needed. The class names and the
input's scaling go into the model's metadata, where `runnel run` looks for them.
"""

import json
import sys
from pathlib import Path
from typing import Any

import onnx
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import load_file

REPOSITORY = "microsoft/resnet-50"
IMAGE_SHAPE = (1, 3, 224, 224)


class Network:
    """Collects nodes. A layer's method takes the name of its input and returns its output's."""

    def __init__(self, weights: dict[str, NDArray[Any]]) -> None:
        self.weights = weights
        self.nodes: list[onnx.NodeProto] = []

    def add(self, op: str, name: str, inputs: list[str], **attributes: Any) -> str:
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def conv(self, x: str, name: str, stride: int = 1, relu: bool = True) -> str:
        kernel = f"{name}.convolution.weight"
        pads = [self.weights[kernel].shape[-1] // 2] * 4
        x = self.add("Conv", name, [x, kernel], strides=[stride] * 2, pads=pads)
        parts = ("weight", "bias", "running_mean", "running_var")
        statistics = [f"{name}.normalization.{part}" for part in parts]
        x = self.add("BatchNormalization", f"{name}.norm", [x, *statistics])
        return self.add("Relu", f"{name}.relu", [x]) if relu else x

    def bottleneck(self, x: str, name: str, stride: int) -> str:
        y = self.conv(x, f"{name}.layer.0")
        y = self.conv(y, f"{name}.layer.1", stride)
        y = self.conv(y, f"{name}.layer.2", relu=False)
        if f"{name}.shortcut.convolution.weight" in self.weights:
            x = self.conv(x, f"{name}.shortcut", stride, relu=False)
        return self.add("Relu", f"{name}.relu", [self.add("Add", f"{name}.sum", [x, y])])

    def resnet(self, x: str, depths: list[int]) -> str:
        x = self.conv(x, "resnet.embedder.embedder", stride=2)
        x = self.add("MaxPool", "pool", [x], kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        for stage, depth in enumerate(depths):
            for layer in range(depth):
                stride = 2 if stage > 0 and layer == 0 else 1
                x = self.bottleneck(x, f"resnet.encoder.stages.{stage}.layers.{layer}", stride)
        x = self.add("Flatten", "features", [self.add("GlobalAveragePool", "average", [x])])
        x = self.add("Gemm", "logits", [x, "classifier.1.weight", "classifier.1.bias"], transB=1)
        return self.add("Softmax", "probabilities", [x])


def fetch_json(name: str) -> Any:
    return json.loads(Path(hf_hub_download(REPOSITORY, name)).read_bytes())


def build_model() -> onnx.ModelProto:
    config, scaling = fetch_json("config.json"), fetch_json("preprocessor_config.json")
    labels = [config["id2label"][str(i)] for i in range(len(config["id2label"]))]
    network = Network(load_file(hf_hub_download(REPOSITORY, "model.safetensors")))
    output = network.resnet("image", config["depths"])

    used = {name for node in network.nodes for name in node.input}
    graph = helper.make_graph(
        network.nodes,
        REPOSITORY,
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, IMAGE_SHAPE)],
        [helper.make_tensor_value_info(output, TensorProto.FLOAT, [1, len(labels)])],
        [numpy_helper.from_array(w, name) for name, w in network.weights.items() if name in used],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    metadata = {
        "labels": "\n".join(labels),
        "input_mean": ",".join(f"{255 * value:g}" for value in scaling["image_mean"]),
        "input_std": ",".join(f"{255 * value:g}" for value in scaling["image_std"]),
    }
    helper.set_model_props(model, metadata)
    return model


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    path = Path(sys.argv[1])
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(build_model(), path)


if __name__ == "__main__":
    main()
