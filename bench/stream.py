"""Times the steps of streams beside their peers.

    python bench/stream.py [--models FOLDER] [--only GLOB]...     # one thread of the CPU
    python bench/stream.py --device cuda [--only GLOB]...         # float16, against PyTorch

On the CPU the peers are pulsed tract, and ONNX Runtime with caches as one would write them by hand.
FOLDER has a manifest.json, whose models with a `stream` entry join the TCN in the geometric mean.
On every device, `window` times a dilated conv over 4,096 frames against one over 16.

Outputs are checked first. The engines then take turns, and are called from Python; a peer's
conversions from and to NumPy are not timed. The exit status is 1 if runnel's result is wrong or a
target is missed.
"""

from __future__ import annotations

import argparse
import fnmatch
import itertools
import os
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import stream_cpu
import stream_cuda
import stream_models
import torch

import runnel

CPU_TARGET = 1.5  # over the faster peer, as a geometric mean
CUDA_TARGETS = {("tcn", 1): 2.0, ("tcn", 1024): 3.0, ("attention", 1): 2.0}
WINDOWS, MOST_WINDOW_RATIO = (16, 4096), 1.2
ROUNDS = 10

Step = Callable[[], object]


def medians_us(name: str, steps: Mapping[str, Step], seconds: float) -> dict[str, float]:
    """Alternates between the steps, and prints each one's median and 99th percentile."""
    samples: dict[str, list[float]] = {label: [] for label in steps}
    for _, (label, step) in itertools.product(range(ROUNDS), steps.items()):
        step()  # brings back what the others drove out of the caches
        end_of_turn = time.perf_counter() + seconds / ROUNDS
        while (start := time.perf_counter()) < end_of_turn:
            step()
            samples[label].append(1e6 * (time.perf_counter() - start))
    for label, times in samples.items():
        print(f"{name:26}{label:14}{np.median(times):10.1f}{np.percentile(times, 99):10.1f}")
    return {label: statistics.median(times) for label, times in samples.items()}


def verdict(name: str, ratio: float, target: str, is_met: bool) -> bool:
    print(f"{name:40}{ratio:9.2f}x    target {target} {'met' if is_met else 'MISSED'}")
    return is_met


def endless(step: Callable[[Any], object], chunks: list[Any]) -> Step:
    following = itertools.cycle(chunks).__next__
    return lambda: step(following())


def cpu_speed_up(case: stream_cpu.Case, seconds: float) -> float | None:
    """Over the faster peer; None if neither runs the model."""
    want, engines = case.whole(), {"runnel": stream_cpu.runnel_engine(case)}
    stream_cpu.check(case, engines["runnel"], want, skips_start=False)
    for label, load in stream_cpu.PEERS.items():
        try:
            stream_cpu.check(case, engine := load(case), want, skips_start=True)
            engines[label] = engine
        except Exception as failure:  # each peer has exceptions of its own
            print(f"{case.name:26}{label:14}left out: {str(failure).splitlines()[0][:100]}")
    steps = {n: endless(e.step, list(map(e.prepare, case.chunks()))) for n, e in engines.items()}
    own, *others = medians_us(case.name, steps, seconds).values()
    if others:
        print(f"{case.name:40}{min(others) / own:9.2f}x")
    return min(others) / own if others else None


def check_cpu(wanted: Callable[[str], bool], arguments: argparse.Namespace) -> bool:
    cases = itertools.chain(
        map(stream_cpu.workload, filter(wanted, stream_models.MODELS)),
        stream_cpu.corpus(arguments.models) if arguments.models else (),
    )
    ratios = {c.name: cpu_speed_up(c, arguments.seconds) for c in cases if wanted(c.name)}
    counted = [ratio for name, ratio in ratios.items() if ratio and name != "attention"]
    if not counted:
        return True
    mean = statistics.geometric_mean(counted)
    return verdict(f"geometric mean of {len(counted)}", mean, f"{CPU_TARGET}x", mean >= CPU_TARGET)


def check_gpu(wanted: Callable[[str], bool], arguments: argparse.Namespace) -> bool:
    met = []
    for (model, lanes), target in CUDA_TARGETS.items():
        if wanted(name := f"{model}, {lanes} lane{'s' * (lanes > 1)}"):
            steps = stream_cuda.checked_steps(model, lanes, arguments.device, arguments.steps)
            own, peer = medians_us(name, steps, arguments.seconds).values()
            met.append(verdict(name, peer / own, f"{target}x", peer / own >= target))
    return all(met)


def window_step(frames: int, device: str) -> Step:
    torch.manual_seed(0)
    model = stream_models.Tcn([frames // 2]).eval().requires_grad_(False)
    path = stream_models.whole_path(f"window{frames}", model)
    stream = runnel.Stream(path, {"x": model.axis}, device, pulse=model.pulse, threads=1)
    x = model.frames(1, frames + 64)
    np.testing.assert_allclose(stream.push({"x": x.numpy()})["y"], model(x), atol=1e-3)
    return partial(stream.push, {"x": model.frames(1, model.pulse).numpy()})


def check_window(arguments: argparse.Namespace) -> bool:
    steps = {f"{frames} frames": window_step(frames, arguments.device) for frames in WINDOWS}
    short, long = medians_us("window", steps, arguments.seconds).values()
    is_met = long / short <= MOST_WINDOW_RATIO
    return verdict("window", long / short, f"at most {MOST_WINDOW_RATIO}x", is_met)


def main() -> int:
    parser = argparse.ArgumentParser(description="Time streams beside their peers.")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--models", type=Path, metavar="FOLDER")
    parser.add_argument("--only", action="append", metavar="GLOB", help="pick rows by name")
    parser.add_argument("--seconds", type=float, default=1.0, help="for each engine and model")
    parser.add_argument("--steps", type=int, default=300, help="how many to check on a GPU")
    arguments = parser.parse_args()

    def wanted(name: str) -> bool:
        return any(fnmatch.fnmatch(name, pattern) for pattern in arguments.only or "*")

    on_cpu = arguments.device == "cpu"
    if on_cpu and hasattr(os, "sched_setaffinity"):  # tract has no other bound on its threads
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-1:])
        torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    device = next((d for d in runnel.devices() if d["name"].startswith(arguments.device)), None)
    if not device:
        sys.exit(f"there is no device {arguments.device}; `runnel devices` says why")
    packages = ("onnxruntime", "tract") if on_cpu else ("torch",)
    print(device["description"], *(f"{name} {version(name)}" for name in packages), sep="; ")
    print(f"{'':40}{'median':>10}{'99%, us':>10}")
    met = (check_cpu if on_cpu else check_gpu)(wanted, arguments)
    return 0 if (not wanted("window") or check_window(arguments)) and met else 1


if __name__ == "__main__":
    sys.exit(main())
