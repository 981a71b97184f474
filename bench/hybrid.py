"""Times the hybrid language model: a token beside a copy of memory, a prompt beside transformers.

    python bench/hybrid.py [--device cuda | cpu] [--type float16 | float32 | int4] [--no-peer]

The model is hybrid_lm.py's, and takes its options. A token is timed at a context of 2,048, from
NumPy ids to NumPy logits. Its bandwidth is the weights' bytes over that time, and a copy's counts
the bytes read and written. The peer has the same sizes with random weights of its own, in float16
on CUDA, and also gives only the last token's logits. So the check is another: the prompt at once
must give the logits that it gives with its last tokens decoded. The CPU uses one thread. The exit
status is 1 if that fails, or if float16 on CUDA misses a target.
"""

from __future__ import annotations

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import hybrid_lm
import numpy as np
from gated_delta import copier, medians
from numpy.typing import NDArray

import runnel

MIN_SHARE_OF_COPY = 0.45
MIN_PROMPT_SPEED_UP = 2
MAX_ERROR = {"float32": 1e-4, "float16": 2e-2, "int4": 0.1}  # relative to the logits' norm
TOKENS = 32
COPY_BYTES = 256 << 20
PROMPT_ROUNDS = 3


class Decoder:
    def __init__(self, path: Path, device: str, capacity: int) -> None:
        model = runnel.Model(path)
        pasts = [port.name for port in model.inputs if port.name.startswith("past")]
        state = {f"present.{name.partition('.')[2]}": name for name in pasts}
        self.session = runnel.Session(
            model, device, threads=1, strict=True, state=state, capacity=capacity
        )
        self.length = 0

    def step(self, ids: NDArray[np.int64]) -> NDArray[np.float32]:
        inputs = {
            "input_ids": ids[None],
            "position_ids": np.tile(self.length + np.arange(len(ids)), (3, 1, 1)),
            "attention_mask": np.ones((1, self.length + len(ids)), np.int64),
        }
        self.length += len(ids)
        return np.asarray(self.session.run(inputs, ["logits"])["logits"])

    def prompt(self, ids: NDArray[np.int64]) -> NDArray[np.float32]:
        self.session.reset()
        self.length = 0
        return self.step(ids)


def peer_prompt(
    sizes: hybrid_lm.Sizes, ids: NDArray[np.int64], device: str
) -> Callable[[], object]:
    import torch
    import transformers

    config = transformers.Qwen3_5TextConfig(
        num_hidden_layers=sizes.layers,
        vocab_size=sizes.vocabulary,
        hidden_size=sizes.width,
        intermediate_size=sizes.mlp_width,
        linear_num_key_heads=sizes.delta_heads,
        linear_num_value_heads=sizes.delta_heads,
        linear_key_head_dim=sizes.delta_width,
        linear_value_head_dim=sizes.delta_width,
        linear_conv_kernel_dim=sizes.conv_taps,
        num_attention_heads=sizes.query_heads,
        num_key_value_heads=sizes.cache_heads,
        head_dim=sizes.head_width,
        tie_word_embeddings=True,
    )
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    dtype = torch.float16 if device == "cuda" else torch.float32
    with torch.device(device):
        model = transformers.Qwen3_5ForCausalLM(config).to(dtype).eval()
    tokens = torch.from_numpy(ids[None])
    return lambda: model(tokens.to(device), use_cache=True, logits_to_keep=1).logits.cpu()


def seconds_of(run: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    run(*arguments)
    return time.perf_counter() - start


def judge(label: str, figure: float, least: float, applies: bool) -> bool:
    """Prints the figure, and returns whether it misses a target that applies."""
    is_missed = applies and figure < least
    verdict = f"; target {least}x {'MISSED' if is_missed else 'met'}" if applies else ""
    print(f"{label}: {figure:.2f}x{verdict}")
    return is_missed


def main() -> int:
    parser = argparse.ArgumentParser(description="Time the hybrid language model.")
    hybrid_lm.add_arguments(parser)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--context", type=int, default=2048)
    parser.add_argument("--no-peer", dest="peer", action="store_false", help="skip transformers")
    arguments = parser.parse_args()
    device, sizes = arguments.device, hybrid_lm.Sizes(arguments.layers, arguments.vocabulary)
    if not TOKENS < arguments.context <= sizes.positions:
        parser.error(f"the context must be above {TOKENS} and at most {sizes.positions}")
    has_targets = (device, arguments.type) == ("cuda", "float16")

    path = hybrid_lm.onnx_path(sizes, arguments.type)
    decoder = Decoder(path, device, arguments.context)
    ids = np.random.default_rng(0).integers(0, sizes.vocabulary, arguments.context)
    want = decoder.prompt(ids).astype(np.float64)
    decoder.prompt(ids[:-TOKENS])
    token = statistics.median(seconds_of(decoder.step, one) for one in ids[-TOKENS:-1, None])
    error = np.linalg.norm(decoder.step(ids[-1:]) - want) / np.linalg.norm(want)
    is_wrong = not error <= MAX_ERROR[arguments.type]
    print(next(d["description"] for d in runnel.devices() if d["name"].startswith(device)))
    print(
        f"{path.parent.name}, context {len(ids)}; error {error:.1e} {'WRONG' * is_wrong}".rstrip()
    )

    rate = path.with_name(hybrid_lm.WEIGHTS_FILE).stat().st_size / token
    copy_rate = 2 * COPY_BYTES / medians([copier(np.ones(COPY_BYTES, np.uint8), device)])[0]
    label = f"token {1e3 * token:.3f} ms, {rate / 1e9:.0f} GB/s, copy {copy_rate / 1e9:.0f} GB/s"
    is_missed = judge(label, rate / copy_rate, MIN_SHARE_OF_COPY, has_targets)

    runs: list[Callable[[], object]] = [lambda: decoder.prompt(ids)]
    runs += [peer_prompt(sizes, ids, device)] if arguments.peer else []
    rounds = [[seconds_of(run) for run in runs] for _ in range(1 + PROMPT_ROUNDS)]
    ours, *theirs = np.median(rounds[1:], axis=0)
    label = f"prompt {1e3 * ours:.1f} ms"
    if theirs:
        label += f", transformers {1e3 * theirs[0]:.1f} ms"
        is_missed |= judge(label, theirs[0] / ours, MIN_PROMPT_SPEED_UP, has_targets)
    else:
        print(label)
    return int(is_wrong or is_missed)


if __name__ == "__main__":
    sys.exit(main())
