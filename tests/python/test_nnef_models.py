"""Whole models as torch-to-nnef and tract write them, against PyTorch and the ONNX originals."""

import importlib

import builds
import numpy as np
import onnx
import pytest
import tract
from nnef_models import assert_same

import runnel

pytestmark = pytest.mark.slow

MODELS = builds.ROOT.parent / "shared" / "models"


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    return torch


@pytest.fixture
def writers(monkeypatch):
    monkeypatch.syspath_prepend(builds.ROOT / "bench")
    return importlib.import_module("nnef_export")


@pytest.fixture
def export(writers, tmp_path):
    pytest.importorskip("torch_to_nnef")
    return lambda module, x, **options: writers.from_torch(
        module, [x], tmp_path / "model.nnef.tgz", **options
    )


def check(torch, session, module, *inputs, tolerance=2e-5):
    with torch.no_grad():
        want = torch.utils._pytree.tree_leaves(module(*inputs))
    got = session.run({f"x{i}": x.numpy() for i, x in enumerate(inputs)})
    assert_same(got, [y.numpy() for y in want], tolerance)


def operators_of(session):
    return [step["op"] for step in session.plan()["steps"]]


def test_resnet(torch, export, chosen_device):
    module = pytest.importorskip("torchvision").models.resnet18(num_classes=10)
    module(torch.randn(4, 3, 64, 64))  # so that the batch norms have statistics
    path = export(module, torch.randn(2, 3, 64, 64), dynamic_axes={"x0": {0: "B"}})
    session = runnel.Session(path, chosen_device)
    for batch in (1, 3):
        check(torch, session, module, torch.randn(batch, 3, 64, 64))


@pytest.mark.parametrize("kind", ["LSTM", "GRU", "RNN"])
def test_recurrent_layers(kind, torch, export, chosen_device):
    module = getattr(torch.nn, kind)(10, 24, num_layers=2, bidirectional=True, batch_first=True)
    outputs = 3 if kind == "LSTM" else 2
    path = export(module, torch.randn(2, 7, 10), outputs=outputs, dynamic_axes={"x0": {1: "S"}})
    session = runnel.Session(path, chosen_device)
    for length in (1, 7, 40):
        check(torch, session, module, torch.randn(2, length, 10))
        assert operators_of(session).count("recurrent") == 4


def test_transformer_encoder(torch, export, chosen_device):
    layer = torch.nn.TransformerEncoderLayer(32, 4, 64, activation="gelu", batch_first=True)
    encoder = torch.nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
    module = torch.nn.Sequential(torch.nn.Embedding(50, 32), encoder, torch.nn.Linear(32, 5))
    path = export(module, torch.randint(50, (2, 9)), dynamic_axes={"x0": {1: "S"}})
    session = runnel.Session(path, chosen_device)
    for length in (9, 21):
        check(torch, session, module, torch.randint(50, (2, length)))


@pytest.mark.parametrize("fused", [False, True])
def test_llama(fused, torch, export, chosen_device):
    transformers = pytest.importorskip("transformers")
    sizes = {"vocab_size": 100, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2}
    config = transformers.LlamaConfig(**sizes, num_attention_heads=4, num_key_value_heads=2)

    class Logits(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = transformers.LlamaForCausalLM(config)

        def forward(self, tokens):
            positions = torch.arange(tokens.shape[1])
            mask = torch.where(positions[None] <= positions[:, None], 0.0, -1e9)[None, None]
            return self.model(tokens, attention_mask=mask, use_cache=False).logits

    module = Logits()
    example = torch.randint(100, (1, 6))
    path = export(module, example, dynamic_axes={"x0": {1: "S"}}, reify_sdpa_operator=fused)
    session = runnel.Session(path, chosen_device)
    for length in (1, 13):
        check(torch, session, module, torch.randint(100, (1, length)))


def test_assorted_layers(torch, export, chosen_device):
    nn, functional = torch.nn, torch.nn.functional

    class Assorted(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("window", torch.hann_window(16))
            self.layers = nn.Sequential(
                nn.ReflectionPad2d(1),
                nn.Conv2d(4, 8, 3, dilation=2, groups=2),
                nn.GroupNorm(2, 8),
                nn.PReLU(8),
                nn.ConvTranspose2d(8, 8, 3, stride=2, padding=1),
                nn.Hardswish(),
                nn.ConvTranspose2d(8, 12, 2, groups=2),
                nn.MaxPool2d(3, 2, 1),
                nn.Upsample(scale_factor=2.0, mode="bilinear"),
                nn.AvgPool2d(2),
                nn.PixelShuffle(2),
                nn.ELU(0.5),
            )

        def forward(self, x):
            y = self.layers(x)
            rows = y.flatten(2)
            spectrum = torch.stft(rows[0], 16, 4, window=self.window, return_complex=True)
            return (
                functional.interpolate(y, scale_factor=2.0).flip(2)[..., 1:-1:2],
                rows.cumsum(2).tril().log_softmax(1),
                rows.topk(3).values.masked_fill(rows[..., :3] > 0, 2.0),
                spectrum.abs(),
                torch.einsum("bij,bkj->bik", rows, rows).argmax(1),
            )

    module, x = Assorted(), torch.randn(2, 4, 9, 8)
    session = runnel.Session(export(module, x, outputs=5), chosen_device)
    check(torch, session, module, x, tolerance=1e-4)


def with_fixed_shapes(original, feeds, path):
    """Tract takes the shapes that a model declares at their word."""
    model = onnx.load(original)
    for port in [*model.graph.output, *model.graph.value_info]:
        port.type.tensor_type.ClearField("shape")
    for port in model.graph.input:
        if port.name in feeds:
            shape = port.type.tensor_type.shape
            shape.Clear()
            shape.SetInParent()
            for extent in feeds[port.name].shape:
                shape.dim.add(dim_value=extent)
    onnx.save(model, path)
    return path


@pytest.mark.parametrize("name", sorted(path.parent.name for path in MODELS.glob("*/model.onnx")))
def test_onnx_model_as_tract_writes_it(name, writers, chosen_device, tmp_path):
    original, feeds = MODELS / name / "model.onnx", dict(np.load(MODELS / name / "inputs.npz"))
    fixed = with_fixed_shapes(original, feeds, tmp_path / "model.onnx")
    try:
        writers.from_onnx(fixed, tmp_path / "model.tar")
    except tract.TractError:
        pytest.skip("tract cannot write this model as NNEF")
    want = runnel.Session(original, chosen_device).run(feeds)
    got = runnel.Session(tmp_path / "model.tar", chosen_device).run(feeds)
    assert_same(got, list(want.values()), 1e-4)
