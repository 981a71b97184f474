"""Times runnel on an NVIDIA GPU in float16, beside PyTorch at its best.

    python bench/gpu.py [WORKLOAD...] [--batch N] [--no-peer] [--tune] [--json FILE]

The peer is torch.compile with freezing, channels-last and float16, replayed as a CUDA graph. It
gets its input already in that type and layout, while runnel reads the float32 tensor that the ONNX
file declares. Both are first checked against PyTorch in float32. Times are medians on the host's
clock: from submit to completion with the tensors on the device, and from NumPy array to NumPy
array. The exit status is 1 if a result is wrong or a target is missed.

torch.compile is slow, so each workload is prepared in a process of its own. They are then timed
one at a time, with the others idle.
"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass
from pathlib import Path
from threading import Barrier

import numpy as np
import torch
import workloads
from numpy.typing import NDArray

import runnel

# The least speed-up over the peer, by workload and batch.
TARGETS = {
    ("mobilenet_v2", 1): 2.7,
    ("resnet50", 1): 2.3,
    ("bert_base", 1): 1.5,
    ("mobilenet_v2", 64): 1.3,
    ("resnet50", 64): 1.3,
}

MAX_ERROR = 1e-2  # relative to the norm of the float32 result
ROUNDS = 10
SECONDS_PER_TURN = 0.02
WARM_UP_RUNS = 5


@dataclass
class Engine:
    on_device: Callable[[], object]
    host_to_host: Callable[[], NDArray[np.float32]]
    device_output: torch.Tensor


@dataclass
class Result:
    error: float
    device_us: float
    host_us: float


def runnel_engine(name: str, x: NDArray[np.float32], like: torch.Tensor, tune: bool) -> Engine:
    path = workloads.onnx_path(name, len(x))
    on_device, on_host = (
        runnel.Session(path, device="cuda", precision="f16", strict=True, tune=tune)
        for _ in range(2)
    )
    output = torch.full_like(like, float("nan"))
    on_device.bind({"x": torch.from_numpy(x).cuda()}, {"y": output})
    torch.cuda.synchronize()
    return Engine(on_device.run_bound, lambda: np.asarray(on_host.run({"x": x})["y"]), output)


def peer_engine(model: torch.nn.Module, x: NDArray[np.float32]) -> Engine:
    from torch._inductor import config

    config.freezing = True
    torch.backends.cudnn.benchmark = True
    half_input = torch.from_numpy(x).cuda().half()
    model.half()
    if x.ndim == 4:
        half_input = half_input.contiguous(memory_format=torch.channels_last)
        model.to(memory_format=torch.channels_last)
    compiled = torch.compile(model)

    stream = torch.cuda.Stream()
    torch.cuda.synchronize()
    torch.cuda.set_stream(stream)
    for _ in range(WARM_UP_RUNS):
        compiled(half_input)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        output: torch.Tensor = compiled(half_input)

    def on_device() -> None:
        graph.replay()
        stream.synchronize()

    def host_to_host() -> NDArray[np.float32]:
        half_input.copy_(torch.from_numpy(x).cuda())
        graph.replay()
        return np.asarray(output.float().cpu())

    return Engine(on_device, host_to_host, output)


def checked_error(label: str, engine: Engine, want: torch.Tensor) -> float:
    """The larger error of the engine's two ways to run, once they have warmed up."""
    for _ in range(WARM_UP_RUNS):
        from_host = torch.from_numpy(engine.host_to_host()).cuda()
        engine.on_device()
    got = torch.stack([from_host, engine.device_output.float()])
    error = float((got - want).flatten(1).norm(dim=1).max() / want.flatten().square().sum().sqrt())
    if not error <= MAX_ERROR:
        raise RuntimeError(f"{label} is off by {error:.2g} of the float32 result")
    return error


def prepare(name: str, arguments: argparse.Namespace) -> dict[str, tuple[Engine, float]]:
    x = workloads.example_input(name, arguments.batch)
    model = workloads.build(name).cuda()
    torch.backends.cudnn.allow_tf32 = False
    want = model(torch.from_numpy(x).cuda())
    engines = {"runnel": runnel_engine(name, x, want, arguments.tune)}
    if arguments.peer:
        engines["peer"] = peer_engine(model, x)
    return {label: (e, checked_error(label, e, want)) for label, e in engines.items()}


def medians_us(runs: list[Callable[[], object]]) -> list[float]:
    """Alternates between the runs, so that any drift of the clocks falls on all of them."""
    samples: list[list[float]] = [[] for _ in runs]
    for _ in range(ROUNDS):
        for run, times in zip(runs, samples, strict=True):
            run()
            end_of_turn = time.perf_counter() + SECONDS_PER_TURN
            while (start := time.perf_counter()) < end_of_turn:
                run()
                times.append(time.perf_counter() - start)
    return [statistics.median(times) * 1e6 for times in samples]


def measure(
    name: str, arguments: argparse.Namespace, ready: Barrier, turn: AbstractContextManager[object]
) -> dict[str, Result]:
    torch.set_num_threads(max(1, (os.cpu_count() or 1) // len(arguments.names)))
    torch.set_grad_enabled(False)
    try:
        try:
            engines = prepare(name, arguments)
        finally:
            ready.wait()
        with turn:
            on_device = medians_us([engine.on_device for engine, _ in engines.values()])
            on_host = medians_us([engine.host_to_host for engine, _ in engines.values()])
    except Exception as failure:
        # Some of PyTorch's exceptions cannot be unpickled, which would fail every workload.
        raise RuntimeError(f"{type(failure).__name__}: {failure}") from None
    finally:
        ready.wait()  # freeing device memory would disturb the workload being timed
    return {
        label: Result(error, on_device[i], on_host[i])
        for i, (label, (_, error)) in enumerate(engines.items())
    }


def report(name: str, batch: int, results: dict[str, Result]) -> bool:
    """Prints a workload's lines, and returns whether it meets its target."""
    for label, result in results.items():
        print(
            f"{name:20}{label:8}{result.device_us:12.1f}{result.host_us:14.1f}{result.error:10.1e}"
        )
    if "peer" not in results:
        return True
    ratio = results["peer"].device_us / results["runnel"].device_us
    host_ratio = results["peer"].host_us / results["runnel"].host_us
    target = TARGETS.get((name, batch))
    met = target is None or ratio >= target
    verdict = f"    target {target}x {'met' if met else 'MISSED'}" if target else ""
    print(f"{name:20}{'ratio':8}{ratio:11.2f}x{host_ratio:13.2f}x{verdict}")
    return met


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Time runnel on CUDA beside PyTorch.")
    parser.add_argument(
        "names",
        nargs="*",
        default=["mobilenet_v2", "resnet50"],
        metavar="WORKLOAD",
        help=", ".join(workloads.NAMES),
    )
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--no-peer", dest="peer", action="store_false", help="time runnel alone")
    parser.add_argument("--tune", action="store_true", help="let runnel time its candidates")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no NVIDIA GPU")
    count = len(arguments.names)
    context = multiprocessing.get_context("spawn")
    results = {}
    with context.Manager() as manager, ProcessPoolExecutor(count, context) as pool:
        ready, turn = manager.Barrier(count), manager.Lock()
        jobs = {
            name: pool.submit(measure, name, arguments, ready, turn) for name in arguments.names
        }
        for name, job in jobs.items():
            if failure := job.exception():
                print(f"{name}: {failure}", file=sys.stderr)
            else:
                results[name] = job.result()

    print(
        f"{torch.cuda.get_device_name()}, batch {arguments.batch}, float16; runnel "
        f"{runnel.__version__}, PyTorch {torch.__version__}, CUDA {torch.version.cuda}"
    )
    print(f"{'':28}{'device, us':>12}{'to host, us':>14}{'error':>10}")
    met = [report(name, arguments.batch, result) for name, result in results.items()]
    if arguments.json:
        arguments.json.write_text(json.dumps(results, default=asdict, indent=2))
    return 0 if all(met) and len(results) == count else 1


if __name__ == "__main__":
    sys.exit(main())
