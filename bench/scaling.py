"""Shows that loading and planning grow linearly with the number of nodes, in every format.

    PYTHONPATH=build/dev/python:tests/python python bench/scaling.py [--nodes 10000 100000]

Times are the processor's. Each model runs on a small stack, which recursion to the graph's depth
would overflow. The exit status is 1 if a node of the largest model takes three times as long as one
of the smallest.
"""

import argparse
import importlib
import itertools
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import runnel

STACK_BYTES = 512 << 10
graphs = importlib.import_module("large_graphs")


def measure(content: bytes, inputs: list[str]) -> tuple[float, float]:
    """Seconds to load, and to plan and run once."""
    start = time.thread_time()
    model = runnel.Model(content)
    loaded = time.thread_time()
    runnel.Session(model, "cpu", threads=1).run(dict.fromkeys(inputs, graphs.X))
    return loaded - start, time.thread_time() - loaded


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--formats", nargs="+", choices=graphs.WRITERS, default=graphs.WRITERS)
    parser.add_argument("--shapes", nargs="+", choices=graphs.SHAPES, default=graphs.SHAPES)
    arguments = parser.parse_args()

    threading.stack_size(STACK_BYTES)
    print(f"{'load + plan, ms':24}", *(f"{count:>16,}" for count in arguments.nodes), " per node")
    worst = 0.0
    for name, shape in itertools.product(arguments.formats, arguments.shapes):
        if shape == "branches" and name != "onnx":
            continue
        print(f"{name:11} {shape:12}", end="")
        per_node = []
        for count in arguments.nodes:
            net = graphs.network(shape, count)
            with ThreadPoolExecutor(1) as thread:
                load, plan = thread.submit(measure, graphs.WRITERS[name](net), net.inputs).result()
            print(f" {load * 1e3:8.0f} +{plan * 1e3:6.0f}", end="", flush=True)
            per_node.append((load + plan) / count)
        worst = max(worst, per_node[-1] / per_node[0])
        print(f" {per_node[-1] / per_node[0]:8.1f}x")
    return int(worst > 3)


if __name__ == "__main__":
    sys.exit(main())
