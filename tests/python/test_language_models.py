"""Exported language models against transformers."""

import importlib
import itertools
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
from test_onnx_models import CACHE

import runnel

pytestmark = pytest.mark.slow

PROMPT, STEPS = 15, 20
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = [{"role": "user", "content": "What is the capital of France, and what is it known for?"}]


def built(precision):
    """SmolLM2 as onnxruntime-genai's builder exports it, with GroupQueryAttention."""
    folder = CACHE / f"smollm2_{precision}"
    if not folder.exists():
        pytest.importorskip("onnxruntime_genai")
        unfinished = folder.with_suffix(".part")
        command = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-m", SMOLLM]
        command += ["-p", precision, "-e", "cpu", "-o", unfinished, "-c", CACHE / "downloads"]
        subprocess.run([*command, "--extra_options", "hf_token=false"], check=True)
        unfinished.rename(folder)
    return folder


def test_smollm_gives_the_text_of_transformers(chosen_device):
    transformers = pytest.importorskip("transformers")
    source = {"pretrained_model_name_or_path": SMOLLM, "cache_dir": CACHE / "downloads"}
    tokenizer = transformers.AutoTokenizer.from_pretrained(**source)
    peer = transformers.AutoModelForCausalLM.from_pretrained(**source, dtype="float32")
    prompt = tokenizer.apply_chat_template(
        QUESTION, add_generation_prompt=True, return_tensors="pt"
    )
    tokens = peer.generate(**prompt, max_new_tokens=48, do_sample=False)[0]
    expected = tokenizer.decode(tokens[prompt["input_ids"].shape[1] :], skip_special_tokens=True)

    model = runnel.LanguageModel(built("fp32"), chosen_device, strict=True)
    pieces = list(model.generate(QUESTION, max_tokens=48))
    assert "".join(pieces) == expected
    assert len(pieces) > 20
    assert model.session.plan()["plans_built"] == 2


def test_smollm_makes_sense_at_four_bits(chosen_device):
    """The question is short: so small a model, rounded so plainly, rambles in any engine."""
    question = [{"role": "user", "content": "What is the capital of France?"}]
    text = "".join(runnel.generate(built("int4"), question, chosen_device, max_tokens=48))
    assert text.startswith("The capital of France is Paris")


@pytest.fixture(scope="module")
def families():
    pytest.importorskip("onnxruntime_genai")
    return importlib.import_module("families")


def logits_of(peer, ids):
    import torch

    return peer(torch.tensor(ids)).logits.numpy()


def check_generation(peer, folder, device, count, tolerance):
    """Each token is the peer's choice too, or as good but for rounding."""
    prompt = [5, 9, 2, 6]
    model = runnel.LanguageModel(folder, device, capacity=len(prompt) + count - 1)
    tokens = list(model.generate_tokens(prompt, max_tokens=count, stop=[]))
    assert model.session.plan()["plans_built"] == 2
    logits = logits_of(peer, [prompt + tokens])[0, len(prompt) - 1 : -1]
    np.testing.assert_allclose(logits[np.arange(count), tokens], logits.max(1), atol=tolerance)
    with pytest.raises(runnel.Error, match="its capacity is"):
        list(model.generate_tokens(prompt, max_tokens=count + 1, stop=[]))


def padded_batch(left):
    """Three texts, and the mask and positions of their prompts and what follows."""
    texts = np.random.default_rng(0).integers(2, 90, (3, PROMPT + STEPS))
    mask = np.ones_like(texts)
    for row, count in enumerate([0, 4, 9]):
        mask[row, slice(0, count) if left else slice(PROMPT - count, PROMPT)] = 0
    return texts, mask, np.maximum(mask.cumsum(1) - 1, 0)


def pairs_of(model):
    return {
        port.name: port.name.replace("present", "past_key_values")
        for port in model.outputs
        if port.name != "logits"
    }


def run_batch(run, model, left):
    """The logits of the tokens that are no padding."""
    texts, mask, positions = padded_batch(left)
    ids, logits = np.take_along_axis(texts, positions, 1), []
    for start, end in itertools.pairwise([0, *range(PROMPT, PROMPT + STEPS + 1)]):
        known = {"input_ids": ids[:, start:end], "position_ids": positions[:, start:end]}
        known["attention_mask"] = mask[:, :end]
        logits.append(run({p.name: known[p.name] for p in model.inputs if p.name in known}))
    return np.concatenate(logits, 1)[mask > 0].astype(np.float32)


def check_batch(folder, device, left, expected, tolerance):
    model = runnel.Model(folder / "model.onnx")
    session = runnel.Session(
        model, device, strict=True, state=pairs_of(model), capacity=PROMPT + STEPS
    )
    logits = run_batch(lambda inputs: session.run(inputs, ["logits"])["logits"], model, left)
    assert np.abs(logits - expected).max() <= tolerance * np.abs(expected).max()
    assert session.plan()["plans_built"] == 2


def batch_logits_of(peer, left):
    """Of each text by itself, with no padding and no cache."""
    texts, mask, positions = padded_batch(left)
    return np.take_along_axis(logits_of(peer, texts), positions[..., None], 1)[mask > 0]


@pytest.mark.parametrize("dynamo, opset", [(False, 17), (True, 18), (True, 23)])
def test_a_thousand_tokens_of_a_pytorch_export(dynamo, opset, families, chosen_device, tmp_path):
    peer = families.random_model("llama")
    families.export_with_torch(peer, tmp_path, dynamo, opset)
    check_generation(peer, tmp_path, chosen_device, 1000, 1e-3)


@pytest.mark.parametrize(
    "family", ["mistral", "qwen2", "qwen3", "gemma", "gemma2", "gemma3", "phi3", "gpt2"]
)
def test_pytorch_exports(family, families, chosen_device, tmp_path):
    peer = families.random_model(family)
    families.export_with_torch(peer, tmp_path, dynamo=False, opset=17)
    check_generation(peer, tmp_path, chosen_device, 40, 1e-3)
    check_batch(tmp_path, chosen_device, True, batch_logits_of(peer, True), 1e-4)


@pytest.mark.parametrize(
    "precision, provider, tolerance", [("fp32", "cpu", 1e-4), ("fp16", "cuda", 2e-2)]
)
@pytest.mark.parametrize("family", ["llama", "qwen2", "qwen3", "gemma", "gemma2", "phi3"])
def test_builder_exports(family, precision, provider, tolerance, families, chosen_device, tmp_path):
    peer = families.random_model(family)
    families.export_with_builder(peer, tmp_path, precision, provider)
    check_generation(peer, tmp_path, chosen_device, 40, 10 * tolerance)
    check_batch(tmp_path, chosen_device, False, batch_logits_of(peer, False), tolerance)


@pytest.mark.parametrize("family", ["llama", "qwen2", "qwen3", "gemma", "gemma2", "phi3"])
def test_builder_exports_at_four_bits(family, families, chosen_device, tmp_path):
    """Against ONNX Runtime, with activations that are not rounded. It refuses padded prompts for a
    cache that slides."""
    peer = families.random_model(family)
    families.export_with_builder(
        peer, tmp_path, "int4", "cpu", "accuracy_level=1", "windowed_kv_cache=false"
    )
    model = runnel.Model(tmp_path / "model.onnx")
    session, pairs, caches = (
        onnxruntime.InferenceSession(tmp_path / "model.onnx"),
        pairs_of(model),
        {},
    )
    for port in session.get_inputs():
        if port.name in pairs.values():
            caches[port.name] = np.zeros((3, port.shape[1], 0, peer.config.head_dim), "f")

    def run(inputs):
        logits, *presents = session.run(["logits", *pairs], inputs | caches)
        caches.update(zip(pairs.values(), presents, strict=True))
        return logits

    check_batch(tmp_path, chosen_device, False, run_batch(run, model, False), 1e-4)
