"""Exported language models against transformers."""

import subprocess
import sys

import numpy as np
import pytest
from test_onnx_models import CACHE

import runnel

pytestmark = pytest.mark.slow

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


def export_with_concat(module, path, dynamo, opset):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")

    class Step(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.module = module

        def forward(self, ids, mask, positions, *past):
            cache = transformers.DynamicCache()
            for layer in range(2):
                cache.update(past[2 * layer], past[2 * layer + 1], layer)
            out = self.module(
                ids, attention_mask=mask, position_ids=positions, past_key_values=cache
            )
            return out.logits, *[x for layer in cache.layers for x in (layer.keys, layer.values)]

    caches = [f"{layer}.{kind}" for layer in range(2) for kind in ("key", "value")]
    names = ["input_ids", "attention_mask", "position_ids"]
    names += [f"past_key_values.{name}" for name in caches]
    ones = [torch.ones(2, length, dtype=torch.long) for length in (3, 8, 3)]
    axes = [{0: "batch", 1: label} for label in ("tokens", "total", "tokens")]
    past_axes = [{0: "batch", 2: "past"}] * len(caches)
    torch.onnx.export(
        Step().eval(),
        (*ones, *[torch.randn(2, 2, 5, 16) for _ in caches]),
        path,
        input_names=names,
        output_names=["logits"] + [f"present.{name}" for name in caches],
        dynamo=dynamo,
        opset_version=opset,
        dynamic_shapes=(*axes, tuple(past_axes)) if dynamo else None,
        dynamic_axes=None if dynamo else dict(zip(names, axes + past_axes, strict=True)),
    )


@pytest.mark.parametrize("dynamo, opset", [(False, 17), (True, 18), (True, 23)])
def test_a_pytorch_export_decodes_with_one_plan(dynamo, opset, chosen_device, tmp_path):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    torch.manual_seed(0)
    sizes = {"vocab_size": 99, "hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(**sizes, **heads, initializer_range=0.2)
    peer = transformers.LlamaForCausalLM(config).eval()
    export_with_concat(peer, tmp_path / "model.onnx", dynamo, opset)

    model, prompt = runnel.LanguageModel(tmp_path, chosen_device, capacity=1024), [5, 9, 2, 6]
    tokens = list(model.generate_tokens(prompt, max_tokens=1000))
    assert model.session.plan()["plans_built"] == 2

    # Each token is the peer's choice too, or as good but for rounding.
    with torch.no_grad():
        logits = peer(torch.tensor([prompt + tokens])).logits[0, len(prompt) - 1 : -1].numpy()
    np.testing.assert_allclose(logits[np.arange(1000), tokens], logits.max(1), atol=1e-3)
