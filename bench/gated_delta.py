"""Times one step of the gated delta rule beside a copy of its state.

    python bench/gated_delta.py [--device cpu | cuda] [--batch N] [--heads N] [--tokens N]

The step has a float32 state that stays in the session, and includes the norms of q and k, the scale
and beta's sigmoid. It is first checked against a recurrence in float64. The CPU uses one thread,
beside NumPy's copy; CUDA needs PyTorch for its tensors and its copy. Times are medians from submit
to completion. The exit status is 1 if the result is wrong, or if on CUDA one token takes more than
1.2 times as long as the copy.
"""

from __future__ import annotations

import argparse
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import hybrid_lm
import numpy as np
from numpy.typing import NDArray

import runnel

WIDTH = 128
MAX_ERROR = 1e-5  # relative to the norm of the result
MAX_COPIES = 1.2
ROUNDS = 10
SECONDS_PER_TURN = 0.05

Tensors = dict[str, NDArray[np.float32]]


def on_device(array: NDArray[Any], device: str) -> Any:
    if device == "cpu":
        return array
    import torch

    tensor = torch.from_numpy(array).cuda()
    torch.cuda.synchronize()
    return tensor


def copier(array: NDArray[Any], device: str) -> Callable[[], object]:
    """A function that copies as much memory, and returns when that is done."""
    source, target = on_device(array, device), on_device(array.copy(), device)
    if device == "cpu":
        return lambda: np.copyto(target, source)
    import torch

    return lambda: (target.copy_(source), torch.cuda.synchronize())


def medians(runs: Sequence[Callable[[], object]]) -> list[float]:
    """In seconds. The runs alternate, so that any drift falls on all of them."""
    samples: list[list[float]] = [[] for _ in runs]
    for _ in range(ROUNDS):
        for run, times in zip(runs, samples, strict=True):
            run()
            end_of_turn = time.perf_counter() + SECONDS_PER_TURN
            while (start := time.perf_counter()) < end_of_turn:
                run()
                times.append(time.perf_counter() - start)
    return [statistics.median(times) for times in samples]


def step_model(inputs: Tensors) -> bytes:
    g, (batch, tokens, heads) = hybrid_lm.Graph(), inputs["g"].shape
    for name, array in inputs.items():
        g.port(name, np.float32, *array.shape)
    rest = "past", "g", g.node("Sigmoid", "b")
    y = hybrid_lm.gated_delta(g, "qkv", rest, "present", heads, WIDTH, np.float32)
    g.nodes("Identity", [y], ["y"])
    g.port("y", np.float32, batch, tokens, heads * WIDTH, is_output=True)
    g.port("present", np.float32, *inputs["past"].shape, is_output=True)
    return g.serialised()


def recurrence(inputs: Tensors, runs: int) -> NDArray[np.float64]:
    """The last batch row's output, after that many runs on the same tokens."""
    qkv, state, g, b = (inputs[name][-1].astype(np.float64) for name in ("qkv", "past", "g", "b"))
    q, k, v = qkv.reshape(len(qkv), 3, -1, 1, WIDTH).swapaxes(0, 1)
    q, k = (x / np.linalg.norm(x, axis=-1, keepdims=True) for x in (q, k))
    kept, beta, y = np.exp(g)[..., None, None], 1 / (1 + np.exp(-b))[..., None, None], v.copy()
    for t in list(range(len(qkv))) * runs:
        state *= kept[t]
        state += k[t].swapaxes(1, 2) * (beta[t] * (v[t] - k[t] @ state))
        y[t] = q[t] @ state * WIDTH**-0.5
    return np.asarray(y.reshape(len(qkv), -1))


def main() -> int:
    parser = argparse.ArgumentParser(description="Time the gated delta step beside a copy.")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--heads", type=int, default=32)
    parser.add_argument("--tokens", type=int, default=1)
    arguments = parser.parse_args()
    device, batch, tokens, heads = (
        getattr(arguments, name) for name in ("device", "batch", "tokens", "heads")
    )

    rng = np.random.default_rng(0)
    inputs = {
        "qkv": rng.standard_normal((batch, tokens, 3 * heads * WIDTH), np.float32),
        "past": rng.standard_normal((batch, heads, WIDTH, WIDTH), np.float32),
        "g": -1e-3 * rng.random((batch, tokens, heads), np.float32),
        "b": rng.standard_normal((batch, tokens, heads), np.float32),
    }
    session = runnel.Session(
        step_model(inputs), device, threads=1, strict=True, state={"present": "past"}
    )
    y = on_device(np.asarray(session.run(inputs, ["y"])["y"]), device)
    session.bind({name: on_device(inputs[name], device) for name in ("qkv", "g", "b")}, {"y": y})
    session.run_bound(())
    want = recurrence(inputs, runs=2)
    error = np.linalg.norm(np.array(y[-1].tolist()) - want) / np.linalg.norm(want)

    step, copy = medians([lambda: session.run_bound(()), copier(inputs["past"], device)])
    is_missed = device == "cuda" and tokens == 1 and step > MAX_COPIES * copy
    problem = "WRONG" if not error <= MAX_ERROR else "MISSED" if is_missed else ""
    print(next(d["description"] for d in runnel.devices() if d["name"].startswith(device)))
    print(f"batch {batch}, {heads} heads of {WIDTH}x{WIDTH}, tokens {tokens}; error {error:.1e}")
    print(
        f"step {1e6 * step:.1f} us, copy {1e6 * copy:.1f} us: {step / copy:.2f}x {problem}".rstrip()
    )
    return int(bool(problem))


if __name__ == "__main__":
    sys.exit(main())
