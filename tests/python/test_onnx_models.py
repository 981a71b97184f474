"""Published models, untouched, against ONNX Runtime at three input sizes each.

They are downloaded or exported once, into runnel-tests in the user's cache folder.
"""

import os
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import runnel

pytestmark = pytest.mark.slow

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "runnel-tests"


def download(repository, file):
    return pytest.importorskip("huggingface_hub").hf_hub_download(repository, file)


def exported(name, load, example, free_axes):
    """The path of the export of load(transformers), whose `example` inputs come by keyword."""
    path = CACHE / name / "model.onnx"
    if path.exists():
        return path
    torch = pytest.importorskip("torch")
    module = load(pytest.importorskip("transformers")).eval()
    module.config.use_cache = False
    unfinished = CACHE / f"{name}.part"
    unfinished.mkdir(parents=True, exist_ok=True)
    torch.onnx.export(
        module,
        (),
        unfinished / path.name,
        kwargs={key: torch.from_numpy(value) for key, value in example.items()},
        dynamic_shapes={
            key: dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for key, axes in free_axes.items()
        },
    )
    unfinished.rename(path.parent)
    return path


def both_results(path, inputs_of, sizes, device):
    """Yields (name, ours, theirs) for each output at each size, all from one session."""
    peer = onnxruntime.InferenceSession(str(path))
    session = runnel.Session(path, device)
    for size in sizes:
        inputs = inputs_of(size)
        results = session.run(inputs)
        for port, expected in zip(peer.get_outputs(), peer.run(None, inputs), strict=True):
            actual = results[port.name]
            assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
            yield f"{port.name} at {size}", actual, expected


def check(path, inputs_of, sizes, device):
    for name, actual, expected in both_results(path, inputs_of, sizes, device):
        slack = 1e-4 * np.abs(expected).max()
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=slack, err_msg=name)


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def tokens(low, high, *shape):
    return np.random.default_rng(0).integers(low, high, shape)


def sentences(shape):
    mask = np.ones(shape, np.int64)
    mask[1:, shape[1] // 2 :] = 0
    return {
        "input_ids": tokens(1000, 20000, *shape),
        "attention_mask": mask,
        "token_type_ids": np.zeros(shape, np.int64),
    }


SENTENCE_SHAPES = [(1, 7), (3, 33), (1, 256)]


def test_minilm(chosen_device):
    path = download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    check(path, sentences, SENTENCE_SHAPES, chosen_device)


def test_minilm_quantised(chosen_device):
    """Roundings that fall the other way spread, so the yardstick is quantisation's own error."""
    path = download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
    exact = onnxruntime.InferenceSession(download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    results = both_results(path, sentences, SENTENCE_SHAPES, chosen_device)
    for shape, (name, actual, expected) in zip(SENTENCE_SHAPES, results, strict=True):
        (truth,) = exact.run(None, sentences(shape))
        own_error = np.linalg.norm(expected - truth)
        assert np.linalg.norm(actual - expected) < own_error, name
        assert np.linalg.norm(actual - truth) < 1.1 * own_error, name


def test_piper_voice(chosen_device):
    def phonemes(count):
        return {
            "input": tokens(3, 60, 1, count),
            "input_lengths": np.array([count]),
            "scales": np.array([0, 1, 0], np.float32),  # noise, duration, noise of the duration
        }

    path = download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    for name, actual, expected in both_results(path, phonemes, [3, 17, 40], chosen_device):
        assert np.linalg.norm(actual - expected) < 1e-3 * np.linalg.norm(expected), name


def whisper(transformers):
    return transformers.WhisperModel.from_pretrained("openai/whisper-tiny")


def test_whisper_encoder(chosen_device):
    def audio(batch):  # the model takes 30 seconds and no other length
        return {"input_features": noise(batch, 80, 3000)}

    path = exported(
        "whisper-tiny-encoder", lambda t: whisper(t).encoder, audio(2), {"input_features": [0]}
    )
    check(path, audio, [1, 2, 3], chosen_device)


def test_whisper_decoder(chosen_device):
    def text(shape):
        return {
            "input_ids": tokens(0, 50000, *shape),
            "encoder_hidden_states": noise(shape[0], 1500, 384),
        }

    free_axes = {"input_ids": [0, 1], "encoder_hidden_states": [0]}
    path = exported("whisper-tiny-decoder", lambda t: whisper(t).decoder, text((2, 5)), free_axes)
    check(path, text, [(1, 1), (2, 9), (1, 100)], chosen_device)


def test_vit(chosen_device):
    def images(batch):
        return {"pixel_values": noise(batch, 3, 224, 224)}

    def load(transformers):
        return transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")

    path = exported("vit-base", load, images(2), {"pixel_values": [0]})
    check(path, images, [1, 2, 3], chosen_device)


def test_detr(chosen_device):
    def image(size):
        return {"pixel_values": noise(1, 3, *size)}

    def load(transformers):
        return transformers.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")

    path = exported("detr-resnet-50", load, image((256, 320)), {"pixel_values": [2, 3]})
    check(path, image, [(224, 224), (193, 301), (416, 320)], chosen_device)
