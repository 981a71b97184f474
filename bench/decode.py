"""Times greedy decoding of a 4-bit language model on the CPU, beside ONNX Runtime at its best.

    python bench/decode.py [FOLDER] [--threads N]... [--prompt N] [--tokens N] [--json FILE]

A FOLDER is an export by onnxruntime-genai's model builder. Without one, SmolLM2-135M-Instruct is
exported at 4 bits to a cache folder. Both engines take the same prompt and then the same tokens,
one a step, with their caches updated in place: ONNX Runtime's through bound buffers that past and
present share, as onnxruntime-genai does it. Logits are compared first. The process is pinned to as
many cores as there are threads, the engines take turns, and times are medians. The exit status is 1
if the logits disagree or runnel decodes more slowly.
"""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import sys
import time
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import workloads
from cpu import SPIN_SECONDS, apart
from numpy.typing import NDArray

import runnel

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ROUNDS = 5

# Relative to the norm of the logits. Where a file allows 8-bit activations, a last-bit difference
# moves some of their roundings, and that grows from layer to layer.
MAX_ERROR = 0.05

Tokens = NDArray[np.int64]
Logits = NDArray[np.float32]


def exported(model: str = MODEL, precision: str = "int4") -> Path:
    """The model's folder, which is exported if the cache lacks it."""
    folder = workloads.cache_folder() / f"{model.split('/')[-1]}_{precision}"
    if not folder.exists():
        partial = folder.with_suffix(".partial")
        command = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-m", model]
        command += ["-p", precision, "-e", "cpu", "-o", str(partial)]
        command += ["-c", str(folder.parent / "downloads"), "--extra_options", "hf_token=false"]
        subprocess.run(command, check=True, stdout=sys.stderr)
        partial.rename(folder)
    return folder


class Decoder:
    """What both engines know of the model: its caches, and how many tokens they hold."""

    def __init__(self, folder: Path) -> None:
        config = json.loads((folder / "genai_config.json").read_text())["model"]
        decoder = config["decoder"]
        self.path = folder / decoder["filename"]
        self.vocabulary = config["vocab_size"]
        self.heads, self.width = decoder["num_key_value_heads"], decoder["head_size"]
        self.caches = {
            f"present.{layer}.{kind}": f"past_key_values.{layer}.{kind}"
            for layer in range(decoder["num_hidden_layers"])
            for kind in ("key", "value")
        }
        self.length = 0

    def reset(self) -> None:
        self.length = 0

    def step(self, tokens: Tokens) -> Logits:
        """The logits of the token that follows these."""
        self.length += len(tokens)
        mask = np.ones((1, self.length), np.int64)
        logits = self.run({"input_ids": tokens[None], "attention_mask": mask})
        return np.asarray(logits[0, -1])

    def run(self, inputs: dict[str, Tokens]) -> Logits:
        raise NotImplementedError

    def empty_cache(self, length: int) -> NDArray[np.float32]:
        return np.zeros((1, self.heads, length, self.width), np.float32)


class Runnel(Decoder):
    def __init__(self, folder: Path, threads: int, capacity: int) -> None:
        super().__init__(folder)
        self.session = runnel.Session(
            self.path, device="cpu", threads=threads, state=self.caches, capacity=capacity
        )

    def reset(self) -> None:
        super().reset()
        self.session.reset()

    def run(self, inputs: dict[str, Tokens]) -> Logits:
        return np.asarray(self.session.run(inputs, ["logits"])["logits"])


class OnnxRuntime(Decoder):
    def __init__(self, folder: Path, threads: int, capacity: int) -> None:
        import onnxruntime

        super().__init__(folder)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3
        self.session = onnxruntime.InferenceSession(self.path, options, ["CPUExecutionProvider"])
        self.binding = self.session.io_binding()
        self.binding.bind_output("logits")
        self.buffers = [self.empty_cache(capacity) for _ in self.caches]
        for (present, past), buffer in zip(self.caches.items(), self.buffers, strict=True):
            shared = onnxruntime.OrtValue.ortvalue_from_numpy(buffer)
            self.binding.bind_ortvalue_input(past, shared)
            self.binding.bind_ortvalue_output(present, shared)

    def run(self, inputs: dict[str, Tokens]) -> Logits:
        for name, array in inputs.items():
            self.binding.bind_cpu_input(name, array)
        logits = np.empty((*inputs["input_ids"].shape, self.vocabulary), np.float32)
        self.binding.bind_output("logits", "cpu", 0, np.float32, logits.shape, logits.ctypes.data)
        self.session.run_with_iobinding(self.binding)
        return logits


@dataclass
class Result:
    threads: int
    error: float
    prompt_ms: float
    peer_prompt_ms: float
    token_ms: float
    peer_token_ms: float

    @property
    def problem(self) -> str:
        if not self.error <= MAX_ERROR:
            return "WRONG"
        return "MISSED" if self.token_ms > self.peer_token_ms else ""


def replay(decoder: Decoder, steps: list[Tokens]) -> tuple[Logits, list[float]]:
    """The logits and the milliseconds of each step."""
    decoder.reset()
    logits, times = [], []
    for tokens in steps:
        start = time.perf_counter()
        last = decoder.step(tokens)
        times.append(1e3 * (time.perf_counter() - start))
        logits.append(last.copy())
    return np.stack(logits), times


def greedy_steps(decoder: Decoder, prompt: Tokens, count: int) -> list[Tokens]:
    decoder.reset()
    steps = [prompt]
    for _ in range(count):
        steps.append(np.array([decoder.step(steps[-1]).argmax()], np.int64))
    return steps


def relative_error(got: Logits, want: Logits) -> float:
    return float(np.linalg.norm(got - want) / np.linalg.norm(want))


def measure(folder: Path, threads: int, prompt: int, tokens: int) -> Result:
    ours, peer = (engine(folder, threads, prompt + tokens) for engine in (Runnel, OnnxRuntime))
    steps = greedy_steps(
        peer, np.random.default_rng(1).integers(0, ours.vocabulary, prompt), tokens
    )
    error = relative_error(replay(ours, steps)[0], replay(peer, steps)[0])

    rounds: list[list[list[float]]] = [[], []]
    for _ in range(ROUNDS):
        for decoder, own in zip((ours, peer), rounds, strict=True):
            time.sleep(SPIN_SECONDS if threads > 1 else 0)
            own.append(replay(decoder, steps)[1])
    prompts = [statistics.median(times[0] for times in own) for own in rounds]
    each = [statistics.median(t for times in own for t in times[1:]) for own in rounds]
    return Result(threads, error, prompts[0], prompts[1], each[0], each[1])


def main() -> int:
    parser = argparse.ArgumentParser(description="Time 4-bit decoding beside ONNX Runtime.")
    parser.add_argument("folder", nargs="?", type=Path, help=f"default: an export of {MODEL}")
    parser.add_argument("--threads", type=int, action="append", help="default: 1 and 2")
    parser.add_argument("--prompt", type=int, default=128, help="its length in tokens")
    parser.add_argument("--tokens", type=int, default=64, help="to decode after it")
    parser.add_argument("--json", type=Path, help="also write the results here")
    arguments = parser.parse_args()
    folder = arguments.folder or exported()

    print(next(d["description"] for d in runnel.devices() if d["name"] == "cpu"))
    columns = ("prompt ms", "peer", "token ms", "peer", "speed-up")
    print(f"{'threads':>7}{'error':>9}" + "".join(f"{column:>11}" for column in columns))
    results: list[Result] = []
    for threads in arguments.threads or [1, 2]:
        r = apart(threads, measure, folder, threads, arguments.prompt, arguments.tokens)
        results.append(r)
        times = (r.prompt_ms, r.peer_prompt_ms, r.token_ms, r.peer_token_ms)
        figures = "".join(f"{ms:11.2f}" for ms in times) + f"{r.peer_token_ms / r.token_ms:10.2f}x"
        print(f"{threads:7}{r.error:9.1e}{figures} {r.problem}".rstrip(), flush=True)
    if arguments.json:
        arguments.json.write_text(json.dumps([asdict(r) for r in results], indent=2) + "\n")
    return int(any(r.problem for r in results))


if __name__ == "__main__":
    sys.exit(main())
