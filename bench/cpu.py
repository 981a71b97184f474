"""Times runnel on the CPU, beside ONNX Runtime or LiteRT at their best.

    python bench/cpu.py [WORKLOAD | FOLDER]... [--threads N]... [--seconds S] [--json FILE]

A WORKLOAD is a name from workloads.py. A FOLDER holds model.onnx or model.tflite, inputs.npz, and
perhaps the expected outputs.npz. The peer of an ONNX file is ONNX Runtime with all optimisations,
and that of a TFLite file is LiteRT with XNNPACK. Outputs are compared first. The process is pinned
to as many cores as there are threads, and the engines take turns, with a pause for the other's
threads to stop spinning. Times are medians from NumPy arrays to NumPy arrays. The exit status is 1
if a result is wrong or a target is missed.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import workloads
from numpy.typing import NDArray

import runnel

Tensors = Mapping[str, NDArray[Any]]
Engine = Callable[[], Tensors]

# The least speed-up over the peer.
TARGETS = {"mobilenet_v2": 0.8, "resnet50": 0.8}

# Relative to the norm of the expected output. Good engines differ by more on quantised models, so
# where a folder says what is expected, runnel may also be this many times as far off as the peer.
MAX_ERROR = 1e-3
PEER_ERROR_FACTOR = 3

ROUNDS = 7
SPIN_SECONDS = 0.06


@dataclass
class Result:
    model: str
    threads: int
    peer: str
    error: float
    correct: bool
    runnel_ms: float
    peer_ms: float

    @property
    def speed_up(self) -> float:
        return self.peer_ms / self.runnel_ms

    @property
    def problem(self) -> str:
        if not self.correct:
            return "WRONG"
        return "MISSED" if self.speed_up < TARGETS.get(self.model, 0) else ""


@dataclass
class Peer:
    name: str
    run: Engine


def onnx_runtime(path: Path, inputs: Tensors, threads: int) -> Peer:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return Peer(
        f"ONNX Runtime {onnxruntime.__version__}",
        lambda: dict(zip(names, session.run(names, inputs), strict=True)),
    )


def litert(path: Path, inputs: Tensors, threads: int) -> Peer:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(path), num_threads=threads)
    fed = [(port["index"], inputs[port["name"]]) for port in interpreter.get_input_details()]
    for index, array in fed:
        interpreter.resize_tensor_input(index, array.shape)
    interpreter.allocate_tensors()
    outputs = [(port["name"], port["index"]) for port in interpreter.get_output_details()]

    def run() -> Tensors:
        for index, array in fed:
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        return {name: interpreter.get_tensor(index) for name, index in outputs}

    return Peer(f"LiteRT {version('ai-edge-litert')}", run)


def find_model(name: str) -> tuple[Path, Tensors]:
    if name in workloads.NAMES:
        return workloads.onnx_path(name), {"x": workloads.example_input(name)}
    for path in (Path(name, "model.onnx"), Path(name, "model.tflite")):
        if path.exists():
            return path, dict(np.load(Path(name, "inputs.npz")))
    raise SystemExit(f"{name} is neither a workload nor a folder with an ONNX or TFLite model")


def relative_error(got: Tensors, want: Tensors) -> float:
    errors = [
        np.linalg.norm(got[name].astype(np.float64) - expected)
        / max(float(np.linalg.norm(expected.astype(np.float64))), 1e-30)
        for name, expected in want.items()
    ]
    return float(np.max(errors))


def take_turn(engine: Engine, seconds: float) -> list[float]:
    engine()
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while not times or time.perf_counter() < deadline:
        start = time.perf_counter()
        engine()
        times.append(time.perf_counter() - start)
    return times


def measure(name: str, threads: int, seconds: float) -> Result:
    path, inputs = find_model(name)
    session = runnel.Session(path, device="cpu", threads=threads)
    peer = (litert if path.suffix == ".tflite" else onnx_runtime)(path, inputs, threads)
    stored, from_peer = Path(name, "outputs.npz"), peer.run()
    expected = dict(np.load(stored)) if stored.exists() else from_peer
    error = relative_error(session.run(inputs), expected)
    correct = error <= max(MAX_ERROR, PEER_ERROR_FACTOR * relative_error(from_peer, expected))

    engines: list[Engine] = [lambda: session.run(inputs), peer.run]
    times: list[list[float]] = [[] for _ in engines]
    for _ in range(ROUNDS):
        for engine, own in zip(engines, times, strict=True):
            time.sleep(SPIN_SECONDS if threads > 1 else 0)
            own += take_turn(engine, seconds / ROUNDS / len(engines))
    ours, theirs = (1e3 * statistics.median(own) for own in times)
    return Result(Path(name).name, threads, peer.name, error, correct, ours, theirs)


def pin(cores: list[int]) -> None:
    """Threads that start later inherit this."""
    if sys.platform == "linux":
        os.sched_setaffinity(0, cores)


def describe_processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.split(":")[1].strip() for line in lines if line.startswith("model name")]
    device = next(device for device in runnel.devices() if device["name"] == "cpu")
    return ", ".join([*names[:1], device["description"]])


def main() -> int:
    parser = argparse.ArgumentParser(description="Time runnel on the CPU beside its peers.")
    parser.add_argument("models", nargs="*", default=list(TARGETS), metavar="WORKLOAD | FOLDER")
    parser.add_argument("--threads", type=int, action="append", help="default: 1 and 2")
    parser.add_argument("--seconds", type=float, default=3, help="of timing for each row")
    parser.add_argument("--json", type=Path, help="also write the results here")
    arguments = parser.parse_args()

    print(describe_processor())
    print(f"{'model':26}{'threads':>8}{'error':>9}{'runnel ms':>11}{'peer ms':>10}{'speed-up':>10}")
    cores = sorted(os.sched_getaffinity(0)) if sys.platform == "linux" else []
    results: list[Result] = []
    for threads in arguments.threads or [1, 2]:
        pin(cores[-threads:])
        for name in arguments.models:
            r = measure(name, threads, arguments.seconds)
            results.append(r)
            figures = f"{r.error:9.1e}{r.runnel_ms:11.3f}{r.peer_ms:10.3f}{r.speed_up:9.2f}x"
            print(f"{r.model:26}{threads:8}{figures}  {r.peer} {r.problem}".rstrip(), flush=True)
        mean = statistics.geometric_mean(r.speed_up for r in results if r.threads == threads)
        print(f"{'geometric mean':26}{threads:8}{mean:39.2f}x")
    if arguments.json:
        arguments.json.write_text(json.dumps([asdict(r) for r in results], indent=2) + "\n")
    return int(any(r.problem for r in results))


if __name__ == "__main__":
    sys.exit(main())
