"""A small Qwen3.5 with random weights, exported by onnxruntime-genai's model builder, against
transformers. Three of its four layers are gated delta, with three value heads to a key head."""

import subprocess
import sys
from collections import Counter

import numpy as np
import pytest

import runnel

pytestmark = pytest.mark.slow

VOCABULARY, PROMPT, STEPS = 200, 37, 32
TEXT_CONFIG = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 16,
    "max_position_embeddings": 128,
    "bos_token_id": 0,
    "eos_token_id": 1,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 10_000.0,
        "partial_rotary_factor": 0.25,
        "mrope_section": [2, 1, 1],
        "mrope_interleaved": True,
    },
}
VISION_CONFIG = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2}


def random_model():
    """Its weights keep activations near 1, and its states remember for tens of tokens, so that a
    fault in any layer shows."""
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.Qwen3_5Config(text_config=TEXT_CONFIG, vision_config=VISION_CONFIG)
    model = transformers.Qwen3_5ForConditionalGeneration(config).requires_grad_(False)
    for name, parameter in model.named_parameters():
        if name.endswith("A_log"):
            parameter.uniform_(-4, -1)
        elif parameter.ndim == 1:
            parameter.uniform_(0.2, 0.8)
        else:
            parameter.normal_(0, 2 * parameter[0].numel() ** -0.5)
    return model.eval()


def export(model, folder):
    import tokenizers
    import transformers

    words = tokenizers.models.WordLevel({str(i): i for i in range(VOCABULARY)}, unk_token="0")
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizers.Tokenizer(words))
    for part in (model, tokenizer):
        part.save_pretrained(folder / "source")
    command = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-p", "fp32", "-e", "cpu"]
    command += ["-i", folder / "source", "-o", folder, "-c", folder / "cache"]
    subprocess.run([*command, "--extra_options", "exclude_embeds=false"], check=True, cwd=folder)
    return folder / "model.onnx"


@pytest.fixture(scope="module")
def qwen(tmp_path_factory):
    """The file, the tokens of each call, and transformers' logits for them."""
    pytest.importorskip("onnxruntime_genai")
    torch = pytest.importorskip("torch")
    model = random_model()
    tokens = np.random.default_rng(0).integers(0, VOCABULARY, (1, PROMPT + STEPS))
    calls, logits, cache = np.split(tokens, range(PROMPT, PROMPT + STEPS), axis=1), [], None
    for ids in calls:
        result = model(torch.from_numpy(ids), cache=cache, use_cache=True)
        cache = result.cache
        logits.append(result.logits.numpy())
    return export(model, tmp_path_factory.mktemp("qwen")), calls, logits


def past_of(present):
    """The builder's names: present.3.key goes to past_key_values.3.key, and the rest to past."""
    return present.replace(
        "present", "past_key_values" if present.endswith(("key", "value")) else "past"
    )


def check_logits(qwen, device, keeps_state):
    path, calls, expected = qwen
    model = runnel.Model(path)
    pairs = {port.name: past_of(port.name) for port in model.outputs if port.name != "logits"}
    options = {"state": pairs, "capacity": PROMPT + STEPS} if keeps_state else {}
    session = runnel.Session(model, device, strict=True, **options)
    pasts = {
        port.name: np.zeros([1, *port.shape[1:]], np.float32)
        if port.name.startswith("past.")
        else np.zeros([1, port.shape[1], 0, TEXT_CONFIG["head_dim"]], np.float32)
        for port in model.inputs
        if port.name in pairs.values()
    }
    length = 0
    for ids, want in zip(calls, expected, strict=True):
        positions = np.tile(length + np.arange(ids.size), (3, 1, 1))
        length += ids.size
        mask = np.ones((1, length), np.int64)
        results = session.run(
            {"input_ids": ids, "position_ids": positions, "attention_mask": mask} | pasts
        )
        pasts = {} if keeps_state else {past: results[name] for name, past in pairs.items()}
        np.testing.assert_allclose(results["logits"], want, rtol=1e-4, atol=5e-4)
        steps = session.plan()["steps"]
        assert not any(step["fallback"] for step in steps)
        ops = Counter(step["op"] for step in steps if step["kernel"] != "reference")
        assert (ops["gated_delta"], ops["causal_conv"]) == (3, 3)
    assert not keeps_state or session.plan()["plans_built"] == 2  # the prompt's, and a token's


@pytest.mark.parametrize("keeps_state", [False, True])
def test_logits_on_cpu(qwen, keeps_state):
    check_logits(qwen, "cpu", keeps_state)


def test_logits_on_gpu(qwen, gpu):
    check_logits(qwen, gpu, keeps_state=True)


def test_logits_on_simulator(qwen, simulated):
    simulated.submit(check_logits, qwen, "cuda", keeps_state=True).result()
