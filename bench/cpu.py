"""Times runnel on the CPU beside its peers, and prints each figure with its target.

    python bench/cpu.py [WORKLOAD | FOLDER]... [--only GLOB]... [--threads N]... [--json FILE]

It always has MobileNetV2 as ONNX and as TFLite, ResNet-50, BERT-base, quantised MiniLM, and the
checks `matmul`, `scaling`, `call` and `load`; --only picks among all of these by name. A WORKLOAD
is a further name from workloads.py. A FOLDER holds model.*, inputs.npz and perhaps the expected
outputs.npz, or else such folders and a manifest.json with their types and tolerances.

A speed-up is over the fastest of ONNX Runtime, LiteRT and tract that runs the file. OpenVINO is
shown beside them. Outputs are compared first. Each thread count gets a new process, pinned to as
many cores, where the engines take turns, with a pause for the last one's threads to stop spinning.
Times are medians. The exit status is 1 if a result is wrong or a target is missed.
"""

from __future__ import annotations

import argparse
import ctypes
import fnmatch
import importlib
import importlib.metadata
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import cpu_cases
import numpy as np
import onnx
import peers

import runnel

MODELS = ("mobilenet_v2", cpu_cases.MOBILENET_TFLITE, "resnet50", "bert_base", cpu_cases.MINILM)

# The least speed-ups: the geometric mean, and any one model's.
TARGETS = {"float": (1.25, 0.95), "integer": (1.1, 0.9)}
MIN_SHARE_OF_CEILING = 0.88
MIN_SCALING = 1.8
MAX_CALL_MICROSECONDS = 5

ROUNDS = 5
SPIN_SECONDS = 0.06

T = TypeVar("T")


@dataclass
class Result:
    model: str
    threads: int
    kind: str
    correct: bool = False
    error: float = 0  # the worst output's, relative to its norm
    runnel_ms: float = 0
    peer: str = ""  # the fastest rival, if any runs the file
    peer_ms: float = 0
    peers_ms: dict[str, float] = field(default_factory=dict)
    refusals: dict[str, str] = field(default_factory=dict)

    @property
    def speed_up(self) -> float:
        return self.peer_ms / self.runnel_ms


@dataclass
class Figure:
    name: str
    value: float
    target: float
    is_limit: bool = False  # else the target is the least

    @property
    def is_met(self) -> bool:
        return self.value <= self.target if self.is_limit else self.value >= self.target

    def __str__(self) -> str:
        bound = f"{'at most' if self.is_limit else 'at least'} {self.target:.4g}"
        return f"{self.name:66}{self.value:8.3f}  {bound:16}{'' if self.is_met else 'MISSED'}"


def take_turn(engine: Callable[[], object], seconds: float) -> list[float]:
    engine()
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while not times or time.perf_counter() < deadline:
        start = time.perf_counter()
        engine()
        times.append(time.perf_counter() - start)
    return times


def race(engines: Sequence[Callable[[], object]], threads: int, seconds: float) -> list[float]:
    """Each engine's median seconds."""
    times: list[list[float]] = [[] for _ in engines]
    for _ in range(ROUNDS):
        for engine, own in zip(engines, times, strict=True):
            time.sleep(SPIN_SECONDS if threads > 1 else 0)
            own += take_turn(engine, seconds / ROUNDS / len(engines))
    return [statistics.median(own) for own in times]


def relative_error(got: peers.Tensors, want: peers.Tensors) -> float:
    errors = [
        np.linalg.norm(got[name].astype(np.float64) - expected)
        / max(float(np.linalg.norm(expected.astype(np.float64))), 1e-30)
        for name, expected in want.items()
    ]
    return float(np.max(errors))


def measure(name: str, threads: int, seconds: float, chosen: list[peers.Peer]) -> Result:
    case = cpu_cases.load(name)
    result = Result(Path(name).name, threads, "integer" if case.is_quantised else "float")
    try:
        session = runnel.Session(case.path, device="cpu", threads=threads, **case.options)
        got = session.run(case.inputs)
    except runnel.Error as error:
        result.refusals["runnel"] = str(error)
        return result

    engines, outputs = {}, []
    for peer in chosen:
        try:
            if not (path := case.path_for(peer)):
                continue
            engine = peer.load(path, case.inputs, threads)
            outputs.append(engine())
            engines[peer] = engine
        except Exception as error:  # each has errors of its own
            result.refusals[peer.name] = str(error)
    from_peer = outputs[0] if outputs else {}
    if expected := case.expected or from_peer:
        result.correct, result.error = case.is_right(got, from_peer), relative_error(got, expected)

    ours, *theirs = race([lambda: session.run(case.inputs), *engines.values()], threads, seconds)
    result.runnel_ms = 1e3 * ours
    result.peers_ms = {peer.name: 1e3 * own for peer, own in zip(engines, theirs, strict=True)}
    rivals = [(result.peers_ms[peer.name], peer.name) for peer in engines if peer.is_rival]
    result.peer_ms, result.peer = min(rivals, default=(0, ""))
    return result


def describe(result: Result, chosen: list[peers.Peer]) -> str:
    start = f"{result.model:26}{result.kind:8}{result.threads:7}"
    if "runnel" in result.refusals:
        return f"{start}  WRONG: {result.refusals['runnel']}"
    cells = [f"{result.runnel_ms:.4f}"]
    for name in (peer.name for peer in chosen):
        absent = "fails" if name in result.refusals else "-"
        cells.append(f"{result.peers_ms[name]:.4f}" if name in result.peers_ms else absent)
    cells.append(f"{result.speed_up:.2f}x" if result.peer else "-")
    return start + "".join(f"{cell:>13}" for cell in cells) + ("" if result.correct else "  WRONG")


def measure_all(
    names: list[str], threads: int, seconds: float, chosen: list[peers.Peer]
) -> list[Result]:
    results = []
    for name in names:
        results.append(measure(name, threads, seconds, chosen))
        print(describe(results[-1], chosen), flush=True)
    return results


def summarise(results: list[Result], threads: int) -> Iterator[Figure]:
    for kind, (mean, least) in TARGETS.items():
        rows = [r for r in results if r.kind == kind and r.threads == threads and r.peer]
        if rows:
            name, worst = f"{kind}, {threads} thread(s)", min(rows, key=lambda r: r.speed_up)
            speed_up = statistics.geometric_mean(r.speed_up for r in rows)
            yield Figure(f"{name}: geometric mean of {len(rows)} speed-ups", speed_up, mean)
            yield Figure(f"{name}: the least, {worst.model}", worst.speed_up, least)


def one_node(operator: str, x: Any, *constants: Any) -> runnel.Session:
    names = [f"constant{i}" for i in range(len(constants))]
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node(operator, ["x", *names], ["y"])],
        operator,
        [onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, x.shape)],
        [onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)],
        list(map(onnx.numpy_helper.from_array, constants, names)),
    )
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)])
    return runnel.Session(model.SerializeToString(), device="cpu", threads=1)


def compile_ceiling() -> Callable[[], float]:
    """A few milliseconds of nothing but multiply-adds, which returns its number of operations."""
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_name("ceiling.c"), Path(folder, "ceiling.so")
        flags = ["-O2", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"]
        environment = dict(os.environ)
        if "hide_avx512" in environment.pop("LD_PRELOAD", ""):  # which GCC does not survive
            flags.append("-mno-avx512f")
        command = [os.environ.get("CC", "cc"), *flags, str(source), "-o", str(library)]
        subprocess.run(command, check=True, env=environment)
        loop = ctypes.CDLL(str(library)).multiply_add
    loop.restype = ctypes.c_double
    arguments = ctypes.c_long(1 << 21), ctypes.c_float(0.5), ctypes.byref(ctypes.c_float())
    return lambda: float(loop(*arguments))


def check_matmul(seconds: float) -> list[Figure]:
    size = 1024
    a, b = np.random.default_rng(1).standard_normal((2, size, size), dtype=np.float32)
    session, ceiling = one_node("MatMul", a, b), compile_ceiling()
    np.testing.assert_allclose(session.run({"x": a})["y"][::97], a[::97] @ b, atol=1e-3)
    session.bind({"x": a}, {"y": np.empty_like(a)})  # which spares `run`'s copy of the result
    ours, bound, best = race(
        [lambda: session.run({"x": a}), session.run_bound, ceiling], 1, seconds
    )
    rate, peak = 2e-9 * size**3 / ours, 1e-9 * ceiling() / best
    name = (
        f"1024^3 matmul: {rate:.1f} GFLOP/s ({rate * ours / bound:.1f} bound), ceiling {peak:.1f}"
    )
    return [Figure(name, rate / peak, MIN_SHARE_OF_CEILING)]


def check_scaling(seconds: float) -> list[Figure]:
    case = cpu_cases.load("resnet50")
    one, two = (runnel.Session(case.path, device="cpu", threads=count) for count in (1, 2))
    alone, paired = race([lambda: one.run(case.inputs), lambda: two.run(case.inputs)], 2, seconds)
    return [Figure("ResNet-50: two threads over one", alone / paired, MIN_SCALING)]


def check_call(seconds: float) -> list[Figure]:
    inputs = {"x": np.ones(4, np.float32)}
    session = one_node("Relu", inputs["x"])
    [call] = race([lambda: session.run(inputs)], 1, seconds / 4)
    return [Figure("one-node call, microseconds", 1e6 * call, MAX_CALL_MICROSECONDS, True)]


def memory_megabytes(field_name: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field_name)) * 1024e-6


def first_result(package: str, threads: int) -> tuple[float, float]:
    """The ms and the peak MB from ResNet-50's file to its first result, beyond the import's."""
    importlib.import_module(package)
    case = cpu_cases.load("resnet50")
    resident, start = memory_megabytes("VmRSS"), time.perf_counter()
    if package == "runnel":
        runnel.Session(case.path, device="cpu", threads=threads).run(case.inputs)
    else:
        peers.onnx_runtime(case.path, case.inputs, threads)()
    return 1e3 * (time.perf_counter() - start), memory_megabytes("VmHWM") - resident


def check_load(threads: int) -> Iterator[Figure]:
    packages = ("runnel", "onnxruntime")
    runs = [[apart(threads, first_result, name, threads) for name in packages] for _ in range(3)]
    for what, (ours, theirs) in zip(("ms", "peak MB"), np.median(runs, 0).T, strict=True):
        name = f"ResNet-50 loaded and run, {threads} thread(s): {what}, against ONNX Runtime"
        yield Figure(name, float(ours), float(theirs), True)


def pin(threads: int) -> None:
    if sys.platform == "linux":
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-threads:])


def apart(threads: int, function: Callable[..., T], *arguments: object) -> T:
    """Calls a function in a new process, since engines size their pools of threads only once."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), pin, (threads,)) as process:
        return process.submit(function, *arguments).result()


def print_heading(chosen: list[peers.Peer]) -> None:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.split(":")[1].strip() for line in lines if line.startswith("model name")]
    device = next(device for device in runnel.devices() if device["name"] == "cpu")
    versions = [f"{peer.name} {importlib.metadata.version(peer.package)}" for peer in chosen]
    print(", ".join([*names[:1], device["description"], *versions]))
    columns = ["runnel ms", *(peer.name for peer in chosen), "speed-up"]
    print(f"{'model':34}threads" + "".join(f"{column:>13}" for column in columns), flush=True)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Time runnel on the CPU beside its peers.")
    parser.add_argument("models", nargs="*", metavar="WORKLOAD | FOLDER")
    parser.add_argument("--only", action="append", metavar="GLOB", help="of models and checks")
    parser.add_argument("--skip", action="append", default=[], metavar="PACKAGE", help="of a peer")
    parser.add_argument("--threads", type=int, action="append", help="default: 1 and 2")
    parser.add_argument("--seconds", type=float, default=1.5, help="of timing for each row")
    parser.add_argument("--json", type=Path, help="also write the models' results here")
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    counts, seconds = arguments.threads or [1, 2], arguments.seconds
    chosen = [peer for peer in peers.PEERS if peer.package not in arguments.skip]
    if absent := [peer.package for peer in chosen if not peer.is_installed]:
        raise SystemExit(f"install these peers, or leave them out with --skip: {' '.join(absent)}")

    def is_wanted(name: str) -> bool:
        return any(fnmatch.fnmatch(Path(name).name, glob) for glob in arguments.only or ["*"])

    print_heading(chosen)
    names = list(filter(is_wanted, dict.fromkeys(cpu_cases.expand([*MODELS, *arguments.models]))))
    results: list[Result] = []
    figures: list[Figure] = []
    for threads in counts:
        results += apart(threads, measure_all, names, threads, seconds, chosen) if names else []
        figures += summarise(results, threads)
    checks = {"matmul": (1, check_matmul), "scaling": (2, check_scaling), "call": (1, check_call)}
    for threads, check in (checks[name] for name in filter(is_wanted, checks)):
        figures += apart(threads, check, 2 * seconds)
    for threads in counts if is_wanted("load") and sys.platform == "linux" else ():
        figures += check_load(threads)

    print("", *(str(figure).rstrip() for figure in figures), sep="\n")
    if arguments.json:
        arguments.json.write_text(json.dumps([asdict(r) for r in results], indent=2) + "\n")
    return int(not all(r.correct for r in results) or not all(f.is_met for f in figures))


if __name__ == "__main__":
    sys.exit(main())
