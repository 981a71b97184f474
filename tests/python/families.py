"""Tiny decoders of well-known families with random weights, and two public exporters for them."""

import tokenizers
import torch
import transformers
from onnxruntime_genai.models import builder

# The builder takes any layer that is as wide as the vocabulary for the last.
VOCABULARY, LAYERS, WINDOW = 100, 2, 12
COMMON = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 128,
    "bos_token_id": 0,
    "eos_token_id": 1,
    "pad_token_id": 0,
}
ALTERNATING = {"sliding_window": WINDOW, "layer_types": ["sliding_attention", "full_attention"]}

# Each has transformers' type of model, and what its configuration adds.
FAMILIES = {
    "llama": ("llama", {}),
    "mistral": ("mistral", {"sliding_window": WINDOW}),
    "qwen2": ("qwen2", {}),
    "qwen3": ("qwen3", {"head_dim": 32}),
    "gemma": ("gemma", {"num_key_value_heads": 1}),
    "gemma2": (
        "gemma2",
        ALTERNATING | {"attn_logit_softcapping": 2.0, "query_pre_attn_scalar": 16},
    ),
    "gemma3": ("gemma3_text", ALTERNATING | {"query_pre_attn_scalar": 16}),
    "phi3": ("phi3", {"original_max_position_embeddings": 128}),
    "gpt2": ("gpt2", {"num_key_value_heads": 4}),
}


def random_model(family):
    """Its weights keep activations near 1, so that a fault in any layer shows."""
    kind, own = FAMILIES[family]
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **COMMON | own)
    attention = "eager" if family in ("gemma2", "gpt2") else "sdpa"  # only eager has a soft cap
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention)
    for parameter in model.requires_grad_(False).parameters():
        if parameter.ndim == 1:
            parameter.uniform_(0.2, 0.8)
        else:
            parameter.normal_(0, 1.5 * parameter[0].numel() ** -0.5)
    return model.eval()


def export_with_builder(model, folder, precision, provider, *options):
    words = tokenizers.models.WordLevel({str(i): i for i in range(VOCABULARY)}, unk_token="0")
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizers.Tokenizer(words))
    for part in (model, tokenizer):
        part.save_pretrained(folder / "source")
    job = None, str(folder / "source"), str(folder), precision, provider, str(folder / "cache")
    builder.create_model(*job, **builder.parse_extra_options(*job, ["hf_token=false", *options]))


class Step(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, ids, mask, positions, *past):
        cache = transformers.DynamicCache()
        for layer in range(LAYERS):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        out = self.model(ids, attention_mask=mask, position_ids=positions, cache=cache)
        return out.logits, *[x for layer in cache.layers for x in (layer.keys, layer.values)]


def export_with_torch(model, folder, dynamo, opset):
    """The caches grow by Concat."""
    caches = [f"{layer}.{kind}" for layer in range(LAYERS) for kind in ("key", "value")]
    names = ["input_ids", "attention_mask", "position_ids"]
    names += [f"past_key_values.{name}" for name in caches]
    ones = [torch.ones(2, length, dtype=torch.long) for length in (3, 8, 3)]
    axes = [{0: "batch", 1: label} for label in ("tokens", "total", "tokens")]
    past_axes = [{0: "batch", 2: "past"}] * len(caches)
    past_shape = 2, model.config.num_key_value_heads, 5, model.config.head_dim
    torch.onnx.export(
        Step(model).eval(),
        (*ones, *[torch.randn(past_shape, dtype=model.dtype) for _ in caches]),
        folder / "model.onnx",
        input_names=names,
        output_names=["logits"] + [f"present.{name}" for name in caches],
        dynamo=dynamo,
        opset_version=opset,
        dynamic_shapes=(*axes, tuple(past_axes)) if dynamo else None,
        dynamic_axes=None if dynamo else dict(zip(names, axes + past_axes, strict=True)),
    )
