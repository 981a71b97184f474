"""Files that ONNX Runtime's optimisers and its quantiser wrote give ONNX Runtime's results."""

import numpy as np
import onnx
import onnxruntime_tools as tools
import pytest
from onnx import helper
from onnx_cases.case import Draw
from onnx_models import assert_close, assert_matches_peer, make_graph, make_model, peer_outputs
from test_onnx_models import download, sentences

import runnel

node = helper.make_node
MICROSOFT = "com.microsoft"


def distance(actual, expected):
    return np.linalg.norm(actual.astype(np.float64) - expected)


def assert_nodes_match(model, inputs, device):
    """Runs each node alone on ONNX Runtime's operands; an integer may round the other way."""
    graph = model.graph
    names = [name for each in graph.node for name in each.output if name]
    exposed = onnx.ModelProto()
    exposed.CopyFrom(model)
    del exposed.graph.output[:]
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    values = inputs | dict(zip(names, peer_outputs(exposed, inputs), strict=True))
    constants = {t.name: onnx.numpy_helper.to_array(t) for t in graph.initializer}
    for each in graph.node:
        fed, held = ({n: d[n] for n in each.input if n in d} for d in (values, constants))
        alone = make_model(make_graph([each], fed, [n for n in each.output if n], held))
        del alone.opset_import[:]
        alone.opset_import.extend(model.opset_import)
        for name, actual in runnel.Session(alone.SerializeToString(), device).run(fed).items():
            rounds = "Quantize" in each.op_type or each.op_type.startswith("Q")
            assert_close(actual, values[name], slack=int(rounds and actual.dtype.kind in "iu"))


def check(source, tool, inputs, folder, device, exact=True):
    """Returns the com.microsoft operators of the rewritten file."""
    path = folder / "rewritten.onnx"
    tool(source, path, inputs)
    model = onnx.load(path)
    if exact:
        assert_matches_peer(model, inputs, device=device)
    else:  # roundings that fall the other way spread, so the yardstick is the rewrite's own error
        (truth,), (expected,) = (peer_outputs(m, inputs) for m in (onnx.load(source), model))
        (actual,) = runnel.Session(path, device).run(inputs).values()
        assert distance(actual, expected) < distance(expected, truth)
    return {each.op_type for each in model.graph.node if each.domain == MICROSOFT}


def check_quantised(source, tool, inputs, folder, device):
    operators = check(source, tool, inputs, folder, device, exact=False)
    assert_nodes_match(onnx.load(folder / "rewritten.onnx"), inputs, device)
    return operators


# ---- A convolutional network ----


@pytest.fixture
def network(tmp_path):
    d = Draw("network", 17, 0)
    weights = {
        "w1": d.floats(16, 3, 3, 3) / 5,
        "b1": d.floats(16),
        "w2": d.floats(16, 16, 1, 1) / 4,
    }
    weights |= {"w3": d.floats(32, 40) / 5, "b3": d.floats(40), "w4": d.floats(40, 50) / 6}
    nodes = [
        node("Conv", ["x", "w1", "b1"], ["conv"], pads=[1] * 4),
        node("Relu", ["conv"], ["relu"]),
        node("MaxPool", ["relu"], ["pool"], kernel_shape=[2, 2], strides=[2, 2]),
        node("Conv", ["pool", "w2"], ["mixed"]),
        node("Sigmoid", ["mixed"], ["gate"]),
        node("Mul", ["mixed", "gate"], ["swish"]),
        node("Add", ["swish", "pool"], ["sum"]),
        node("LeakyRelu", ["mixed"], ["leaky"]),
        node("Concat", ["sum", "leaky"], ["both"], axis=1),
        node("AveragePool", ["both"], ["smooth"], kernel_shape=[2, 2]),
        node("GlobalAveragePool", ["smooth"], ["means"]),
        node("Flatten", ["means"], ["features"]),
        node("Gemm", ["features", "w3", "b3"], ["hidden"]),
        node("Tanh", ["hidden"], ["bounded"]),
        node("MatMul", ["bounded", "w4"], ["y"]),
    ]
    inputs = {"x": d.floats(4, 3, 12, 12)}
    model = make_model(make_graph(nodes, inputs, ["y"], weights), 17)
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", 1, [4, 50]))
    onnx.save(model, tmp_path / "source.onnx")
    return tmp_path / "source.onnx", inputs


def test_optimised_network(network, tmp_path, chosen_device):
    source, inputs = network
    found = [check(source, t, inputs, tmp_path, chosen_device) for t in tools.OPTIMISERS.values()]
    assert set().union(*found) >= {"FusedConv", "FusedGemm"}


def test_quantised_network(network, tmp_path, chosen_device):
    source, inputs = network
    found = set()
    for tool in tools.QUANTISERS.values():
        found |= check_quantised(source, tool, inputs, tmp_path, chosen_device)
    assert found >= {"DynamicQuantizeMatMul", "QGemm", "QLinearAdd", "QLinearConcat", "QLinearConv"}


def test_a_file_for_one_cpu_is_refused_with_advice(network, tmp_path):
    source, inputs = network
    path = tmp_path / "all.onnx"
    tools.optimiser(tools.Level.ORT_ENABLE_ALL)(source, path, inputs)
    if not any(each.domain.endswith("nchwc") for each in onnx.load(path).graph.node):
        pytest.skip("ONNX Runtime has no blocked layout for this CPU")
    with pytest.raises(runnel.Error, match="save the file at ORT_ENABLE_EXTENDED"):
        runnel.Session(path)


def test_quantised_softmax_divides_by_its_scale(chosen_device):
    """ONNX Runtime multiplies by floor(1 / scale), which for the usual 1 / 255 is 254."""
    inputs = {"x": np.uint8([[255, 0, 0], [9, 9, 9]])}
    constants = {
        "step": np.array(1, "f"),
        "zero": np.array(0, "B"),
        "scale": np.array(1 / 255, "f"),
    }
    operands = ["x", "step", "zero", "scale", "zero"]
    softmax = node("QLinearSoftmax", operands, ["y"], domain=MICROSOFT, axis=1, opset=13)
    model = make_model(make_graph([softmax], inputs, ["y"], constants))
    y = runnel.Session(model.SerializeToString(), chosen_device).run(inputs)["y"]
    assert y.tolist() == [[255, 0, 0], [85, 85, 85]]


# ---- Operators that ONNX Runtime runs only on GPUs, against what they stand for ----


def first(name):
    return node("Transpose", [name], [f"{name}'"], perm=[0, 3, 1, 2])


def last(name, result="y"):
    return node("Transpose", [name], [result], perm=[0, 2, 3, 1])


IMAGE, GROUP_NORM = (2, 5, 3, 6), {"gain": [6], "bias": [6]}
SPELT_OUT = [
    (
        node("GemmFastGelu", ["x", "w", "b"], ["y"], domain=MICROSOFT),
        {"x": [2, 3, 4], "w": [4, 5], "b": [5]},
        [
            node("MatMul", ["x", "w"], ["p"]),
            node("FastGelu", ["p", "b"], ["y"], domain=MICROSOFT),
        ],
    ),
    (
        node("BiasAdd", ["x", "b", "skip"], ["y"], domain=MICROSOFT),
        {"x": [2, 3, 4], "b": [4], "skip": [2, 3, 4]},
        [node("Sum", ["x", "b", "skip"], ["y"])],
    ),
    (
        node("BiasSplitGelu", ["x", "b"], ["y"], domain=MICROSOFT),
        {"x": [2, 3, 8], "b": [8]},
        [
            node("Add", ["x", "b"], ["s"]),
            node("Split", ["s"], ["left", "right"], axis=2, num_outputs=2),
            node("Gelu", ["right"], ["gate"]),
            node("Mul", ["left", "gate"], ["y"]),
        ],
    ),
    (
        node("NhwcConv", ["x", "w", "b"], ["y"], domain=MICROSOFT, pads=[1, 0, 1, 0]),
        {"x": IMAGE, "w": [4, 3, 2, 6], "b": [4]},
        [
            first("x"),
            first("w"),
            node("Conv", ["x'", "w'", "b"], ["c"], pads=[1, 0, 1, 0]),
            last("c"),
        ],
    ),
    (
        node("NhwcFusedConv", ["x", "w", "", "z"], ["y"], domain=MICROSOFT, activation="Relu"),
        {"x": IMAGE, "w": [4, 6, 3, 2], "z": [2, 3, 2, 4]},
        [
            first("x"),
            first("z"),
            node("FusedConv", ["x'", "w", "", "z'"], ["c"], domain=MICROSOFT, activation="Relu"),
            last("c"),
        ],
    ),
    (
        node("GroupNorm", ["x", *GROUP_NORM], ["y"], domain=MICROSOFT, groups=2, channels_last=0),
        {"x": [2, 6, 5, 3], **GROUP_NORM},
        [node("GroupNormalization", ["x", *GROUP_NORM], ["y"], num_groups=2)],
    ),
    (
        node(
            "SkipGroupNorm",
            ["x", *GROUP_NORM, "skip", "b"],
            ["y", "s"],
            domain=MICROSOFT,
            groups=3,
            activation=1,
        ),
        {"x": IMAGE, **GROUP_NORM, "skip": [2, 6], "b": [6]},
        [
            node("Constant", [], ["axes"], value_ints=[1, 2]),
            node("Unsqueeze", ["skip", "axes"], ["spread"]),
            node("Sum", ["x", "spread", "b"], ["s"]),
            first("s"),
            node("GroupNormalization", ["s'", *GROUP_NORM], ["n"], num_groups=3),
            node("QuickGelu", ["n"], ["silu"], domain=MICROSOFT, alpha=1.0),
            last("silu"),
        ],
    ),
    (node("MemcpyFromHost", ["x"], ["y"]), {"x": [3]}, [node("Identity", ["x"], ["y"])]),
    (node("MemcpyToHost", ["x"], ["y"]), {"x": [3]}, [node("Identity", ["x"], ["y"])]),
]


@pytest.mark.parametrize(
    ("fused", "shapes", "nodes"), SPELT_OUT, ids=[case[0].op_type for case in SPELT_OUT]
)
def test_gpu_operator(fused, shapes, nodes, chosen_device):
    d = Draw(fused.op_type, 21, 0)
    inputs = {name: d.floats(*shape) for name, shape in shapes.items()}
    model, plain = (make_model(make_graph(n, inputs, fused.output), 21) for n in ([fused], nodes))
    actual = runnel.Session(model.SerializeToString(), chosen_device).run(inputs)
    assert_close(list(actual.values()), peer_outputs(plain, inputs))


# ---- Transformers ----


def small_transformer(kind):
    """A module with random weights, and its inputs."""
    transformers, rng = pytest.importorskip("transformers"), np.random.default_rng(0)
    sizes = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
    sizes |= {"initializer_range": 0.05, "attn_implementation": "eager"}
    if kind == "vit":
        config = transformers.ViTConfig(image_size=32, patch_size=8, intermediate_size=128, **sizes)
        pixels = rng.standard_normal((2, 3, 32, 32), np.float32)
        return transformers.ViTModel(config), {"pixel_values": pixels}
    text = sentences((2, 9)) | {"input_ids": rng.integers(0, 100, (2, 9))}
    if kind == "bert":
        config = transformers.BertConfig(vocab_size=100, intermediate_size=128, **sizes)
        return transformers.BertModel(config), text
    config = transformers.GPT2Config(vocab_size=100, use_cache=False, **sizes)
    return transformers.GPT2LMHeadModel(config), text


@pytest.fixture(scope="module", params=["bert", "gpt2", "vit"])
def transformer(request, tmp_path_factory):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    inner, inputs = small_transformer(request.param)

    class ByPosition(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = inner

        def forward(self, *values):
            return self.inner(**dict(zip(inputs, values, strict=True)))[0]

    path = tmp_path_factory.mktemp(request.param) / "source.onnx"
    example = tuple(map(torch.from_numpy, inputs.values()))
    torch.onnx.export(ByPosition().eval(), example, path, input_names=list(inputs), dynamo=False)
    return request.param, path, inputs


@pytest.mark.slow
def test_optimised_transformer(transformer, tmp_path, chosen_device):
    kind, source, inputs = transformer
    found = set()
    for tool in (*tools.OPTIMISERS.values(), tools.transformers_optimiser(kind)):
        found |= check(source, tool, inputs, tmp_path, chosen_device)
    assert found >= {"FusedMatMul", "SkipLayerNormalization"}


@pytest.mark.slow
def test_quantised_transformer(transformer, tmp_path, chosen_device):
    kind, source, inputs = transformer
    fused_first = tools.chain(tools.transformers_optimiser(kind), tools.dynamic, tools.extended)
    found = set()
    for tool in (*tools.QUANTISERS.values(), fused_first):
        found |= check_quantised(source, tool, inputs, tmp_path, chosen_device)
    assert found >= {"DynamicQuantizeMatMul", "QLinearAdd", "QLinearSoftmax"}


@pytest.mark.slow
def test_minilm_with_attention_fused(tmp_path, chosen_device):
    """The optimiser knows attention and embeddings in the form that older exporters wrote."""
    source = download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    rest = sentences((3, 33)), tmp_path, chosen_device
    fuse = tools.transformers_optimiser("bert")
    assert check(source, fuse, *rest) >= {"Attention", "BiasGelu", "EmbedLayerNormalization"}
    apart = tools.transformers_optimiser("bert", use_multi_head_attention=True)
    assert "MultiHeadAttention" in check(source, apart, *rest)
    found = check_quantised(source, tools.chain(fuse, tools.dynamic), *rest)
    assert found >= {"QAttention", "QEmbedLayerNormalization"}
