"""Measures the OpenCL back end against its targets. The exit status is 1 if one is missed.

    python bench/opencl.py [counts] [start] [speed] [--device NAME] [--tune] [--no-peer]

`counts` runs MobileNetV2 under Oclgrind, for its launches, its arena and the elements that its 1x1
convs load for each multiply-add. `start` runs it on the device with an empty kernel cache, and then
in new processes with the cache that this filled. RUNNEL_OPENCL_FAMILY chooses whose kernels these
are.

`speed` holds MobileNetV2 against empty launches, ResNet-50 against the device's rate of
multiply-adds, and both against tinygrad; and it measures the CPU's load during long runs. Times are
medians from submit to completion with the tensors on the device. Its targets are meant for a card:
a driver that computes on the CPU misses most of them. It needs the dev build's opencl_speed.
"""

from __future__ import annotations

import argparse
import importlib.metadata
import json
import math
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import workloads
from opencl_peer import median_seconds

import runnel

MAX_LAUNCHES = 57
MAX_ARENA_RATIO = 1.2
MAX_LOADS_PER_MULTIPLY_ADD = 0.5
MAX_FIRST_RESULT_SECONDS = 0.15
MAX_OVER_EMPTY_LAUNCHES = 1.5
MIN_SHARE_OF_CEILING = 0.3
MAX_CORES = 0.1
LONG_RUN_SECONDS = 0.01
WARM_STARTS = 3
FLOAT_BYTES = 4

PARTS = ["counts", "start", "speed"]
SPEED_PROGRAM = Path(runnel.__file__).parents[2] / "bench" / "opencl_speed"
PEER_PROGRAM = Path(__file__).with_name("opencl_peer.py")
BOARD = ["--compute-units", "4", "--max-wgsize", "64", "--local-mem-size", "4096"]
LAUNCH_HEADING = "Instructions executed for kernel"

Report = dict[str, Any]


def run_here(model: str, device: str, cache: str) -> Report:
    """The plan, with the seconds from the open device to the first result, and of a second run."""
    options = {"strict": True, "cache_dir": cache}
    runnel.Session(model, device, **options)  # opens the device for the process; plans nothing
    inputs = {"x": workloads.example_input("mobilenet_v2")}
    start = time.perf_counter()
    session = runnel.Session(model, device, **options)
    result = session.run(inputs)["y"]
    first = time.perf_counter() - start
    report: Report = {**session.plan(), "first": first}
    if not any("Oclgrind" in found["description"] for found in runnel.devices()):
        start = time.perf_counter()
        session.run(inputs)
        report["steady"] = time.perf_counter() - start
        expected = runnel.Session(model, "cpu").run(inputs)["y"]
        np.testing.assert_allclose(result, expected, atol=1e-3 * np.abs(expected).max())
    return report


def run_apart(model: str, device: str, cache: str, under: Sequence[str] = ()) -> tuple[Report, str]:
    """What run_here gives in a new process, and what that process prints."""
    with tempfile.NamedTemporaryFile("r") as file:
        arguments = ["--model", model, "--device", device, "--child", cache, file.name]
        printed = subprocess.check_output([*under, sys.executable, __file__, *arguments], text=True)
        return json.load(file), printed


def tensor_shapes(graph: onnx.GraphProto) -> dict[str, list[int]]:
    shapes = {weights.name: list(weights.dims) for weights in graph.initializer}
    for value in graph.value_info:
        shapes[value.name] = [axis.dim_value for axis in value.type.tensor_type.shape.dim]
    return shapes


def most_bytes_alive(graph: onnx.GraphProto, step_names: set[str]) -> int:
    """From the file's shapes. A node without a step of its own is part of the step before it, and
    what only that step reads is never stored. The model's inputs and outputs are not counted."""
    shapes = tensor_shapes(graph)
    born: dict[str, int] = {}
    last_read: dict[str, int] = {}
    step = 0
    for node in graph.node:
        step += node.name in step_names
        last_read.update({name: step for name in node.input if born.get(name, step) < step})
        if node.op_type != "Constant":
            born.update(dict.fromkeys(node.output, step))
    return FLOAT_BYTES * max(
        sum(
            math.prod(shapes[name]) for name, last in last_read.items() if born[name] <= now <= last
        )
        for now in range(step + 1)
    )


def elements_loaded(counts: str) -> float:
    return sum(map(int, re.findall(r"- load \w+ \((\d+) bytes\)", counts))) / FLOAT_BYTES


def multiply_adds(counts: str) -> int:
    calls = re.findall(r"(\d+) - call llvm\.fmuladd\.(?:v(\d+))?f32", counts)
    return sum(int(count) * int(lanes or 1) for count, lanes in calls)


def pointwise_loads(
    graph: onnx.GraphProto, plan: Report, launches: list[str], whole: bool
) -> float:
    """Loads from every kind of memory count. Unless the counts are of whole launches, so do the
    few multiply-adds that a tile wastes beyond a tensor's edge."""
    shapes = tensor_shapes(graph)
    filters = {node.name: shapes[node.input[1]] for node in graph.node if node.op_type == "Conv"}
    ratios, weights = [], []
    for step, counts in zip(plan["steps"], launches, strict=True):
        if step["op"] == "conv" and filters[step["name"]][2:] == [1, 1]:
            needed = step["flops"] / 2
            ratios.append(elements_loaded(counts) / (needed if whole else multiply_adds(counts)))
            weights.append(needed)
    print(f"{len(ratios)} 1x1 convs: from {min(ratios):.3f} to {max(ratios):.3f} loads each")
    return float(np.average(ratios, weights=weights))


def within(what: str, value: float, limit: float) -> bool:
    print(f"{what}: {value:.3g} (at most {limit:g}){'' if value <= limit else ' MISSED'}")
    return value <= limit


def at_least(what: str, value: float, limit: float) -> bool:
    print(f"{what}: {value:.3g} (at least {limit:g}){'' if value >= limit else ' MISSED'}")
    return value >= limit


def counts_are_low(model: str, every_group: bool) -> bool:
    oclgrind = ["oclgrind", "--inst-counts", *BOARD, *([] if every_group else ["--quick"])]
    with tempfile.TemporaryDirectory() as cache:
        plan, printed = run_apart(model, "opencl:0", cache, oclgrind)
    launches = printed.split(LAUNCH_HEADING)[1:]
    graph = onnx.shape_inference.infer_shapes(onnx.load(model)).graph
    alive = most_bytes_alive(graph, {step["name"] for step in plan["steps"]})
    print(f"arena of {plan['arena_bytes']} bytes; at most {alive} are alive at once")
    loads = pointwise_loads(graph, plan, launches, every_group)
    return all(
        [
            within("launches", len(launches), MAX_LAUNCHES),
            within("arena over what is alive", plan["arena_bytes"] / alive, MAX_ARENA_RATIO),
            within("loads per multiply-add in 1x1 convs", loads, MAX_LOADS_PER_MULTIPLY_ADD),
        ]
    )


def start_is_quick(model: str, device: str) -> bool:
    with tempfile.TemporaryDirectory() as cache:
        cold, *warm = (run_apart(model, device, cache)[0] for _ in range(1 + WARM_STARTS))
    first, steady = (min(report[key] for report in warm) for key in ("first", "steady"))
    print(f"cold: {cold['kernels_compiled']} programs compiled, in {cold['first']:.1f} s")
    print(f"a later run takes {steady:.3f} s")
    return all(
        [
            within("programs compiled when warm", sum(r["kernels_compiled"] for r in warm), 0),
            within("seconds to the first result when warm", first, MAX_FIRST_RESULT_SECONDS),
        ]
    )


def measure(device: str, *words: object) -> Report:
    report: Report = json.loads(subprocess.check_output([SPEED_PROGRAM, device, *map(str, words)]))
    return report


def time_on_device(name: str, batch: int, args: argparse.Namespace) -> Report:
    return measure(args.device, "run", workloads.onnx_path(name, batch), *["tune"] * args.tune)


def time_peer(model: Path, x: Any, expected: Any, beam: int) -> Report:
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder) / "x.npy", Path(folder) / "y.npy"]
        np.save(files[0], x)
        np.save(files[1], expected)
        printed = subprocess.check_output(
            [sys.executable, PEER_PROGRAM, model, *files], env=os.environ | {"JITBEAM": str(beam)}
        )
    report: Report = json.loads(printed.splitlines()[-1])
    return report


def race(name: str, batch: int, args: argparse.Namespace) -> tuple[Report, bool]:
    """Checks and times runnel. Gives its plan with its times, and whether it beats the peer."""
    model, x = workloads.onnx_path(name, batch), workloads.example_input(name, batch)
    expected = runnel.Session(model, "cpu").run({"x": x})["y"]
    session = runnel.Session(model, args.device, strict=True, tune=args.tune)
    result = session.run({"x": x})["y"]
    np.testing.assert_allclose(result, expected, atol=1e-3 * np.abs(expected).max())
    from_host = median_seconds(lambda: session.run({"x": x}))
    own = {**session.plan(), **time_on_device(name, batch, args)}
    description = next(d["description"] for d in runnel.devices() if d["name"] == session.device)
    print(f"{name} at batch {batch} on {description}")
    print(f"runnel: {own['seconds'] * 1e3:.3f} ms; {from_host * 1e3:.3f} from host to host")
    if args.no_peer:
        return own, True

    peer = time_peer(model, x, expected, args.beam)
    if peer["device"].strip() not in description:
        raise RuntimeError(f"tinygrad ran on {peer['device']}; set OCL_ICD_VENDORS")
    print(
        f"tinygrad {importlib.metadata.version('tinygrad')} with a beam of {args.beam}: "
        f"{peer['seconds'] * 1e3:.3f} ms; {peer['from_host'] * 1e3:.3f} from host to host"
    )
    return own, at_least("speed-up over tinygrad", peer["seconds"] / own["seconds"], 1)


def small_runs_are_quick(args: argparse.Namespace) -> bool:
    own, wins = race("mobilenet_v2", 1, args)
    empty = measure(args.device, "empty", len(own["steps"]))["seconds"]
    print(f"{len(own['steps'])} empty launches: {empty * 1e3:.3f} ms")
    return within("time over theirs", own["seconds"] / empty, MAX_OVER_EMPTY_LAUNCHES) and wins


def large_runs_are_efficient(args: argparse.Namespace) -> bool:
    batch = args.batch
    own, met = race("resnet50", batch, args)
    ceiling = measure(args.device, "ceiling")["flops_per_second"]
    flops = sum(step["flops"] for step in own["steps"] if step["op"] in ("conv", "matmul"))
    rate = flops / own["seconds"]
    print(f"{rate / 1e9:.0f} GFLOP/s, of a measured ceiling of {ceiling / 1e9:.0f}")
    met &= at_least("share of the ceiling", rate / ceiling, MIN_SHARE_OF_CEILING)
    while own["seconds"] < LONG_RUN_SECONDS:
        batch *= 2
        own = time_on_device("resnet50", batch, args)
    what = f"cores busy during runs of {own['seconds'] * 1e3:.0f} ms"
    return within(what, own["cores"], MAX_CORES) and met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="|".join(PARTS), help="the default is all")
    parser.add_argument("--device", default="opencl", help="for `start` and `speed`")
    parser.add_argument("--model", help="for `counts` and `start`, in place of workloads.py's")
    parser.add_argument("--tune", action="store_true", help="let runnel time its candidates")
    parser.add_argument("--batch", type=int, default=16, help="of ResNet-50")
    parser.add_argument("--beam", type=int, default=2, help="of tinygrad's search; 0 for none")
    parser.add_argument("--no-peer", action="store_true", help="leave tinygrad out")
    parser.add_argument(
        "--every-group",
        action="store_true",
        help="count in all groups, which takes minutes, not just each launch's first and last",
    )
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    parts = set(args.parts or PARTS)
    if not parts <= set(PARTS):
        parser.error(f"the parts are {', '.join(PARTS)}")
    model = args.model or str(workloads.onnx_path("mobilenet_v2"))
    if args.child:
        cache, report = args.child
        Path(report).write_text(json.dumps(run_here(model, args.device, cache)))
        return 0

    met = "counts" not in parts or counts_are_low(model, args.every_group)
    met &= "start" not in parts or start_is_quick(model, args.device)
    if "speed" in parts:
        met &= small_runs_are_quick(args)
        met &= large_runs_are_efficient(args)
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
