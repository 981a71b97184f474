"""Writes the fuzzer's seeds, from the generators of the tests: seeds.py FOLDER [TARGET...]"""

import importlib.util
import io
import struct
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import runnel

sys.path.insert(0, str(Path(__file__).parents[1] / "python"))

LARGEST_SEED = 16 << 10


def onnx() -> Iterator[bytes]:
    import onnx_cases
    import stream_suite
    import suite
    from onnx.backend.test.case.node import collect_testcases
    from onnx_cases.case import Draw
    from stream_suite.net import random_net
    from suite.graph import Graph
    from test_onnx_operators import opsets_of

    for operator in onnx_cases.CASES:
        for opset in opsets_of(operator):
            yield Draw(operator, opset, 0).model()[0].SerializeToString()
    for name in suite.CASES:
        for seed in range(3):
            yield Graph(name, seed).model().SerializeToString()
    for name in stream_suite.LAYERS:
        yield random_net(name, 0, 1).model()
    for case in collect_testcases():  # for the operators that our generators leave to these
        if "expanded" not in case.name:
            yield case.model.SerializeToString()


def tflite() -> Iterator[bytes]:
    from test_tflite_files import sparse_model
    from tflite_suite.case import GENERATORS, Case

    for op, (_, forms) in GENERATORS.items():
        for seed, form in enumerate(forms):
            if form.startswith(("float32", "q_", "int32")) or len(forms) < 4:
                yield Case(op, form, seed).model.bytes()
    for layout in (((1, 4), "Uint16Vector"), ((2, 1), "Int32Vector", True)):
        yield sparse_model(np.random.default_rng(0), np.float32, *layout)[0].bytes()


def tensorflow() -> Iterator[bytes]:
    from tensorflow_suite.writer import Graph

    g = Graph()
    x = g.input("x", [1, -1, 4, 2])
    weights = np.ones((2, 2, 2, 2), np.float32)
    g.Sum(g.Relu(g.Conv2D(x, weights, strides=[1, 1, 1, 1], padding="SAME")), [3])
    yield g.bytes()
    if not importlib.util.find_spec("tensorflow"):
        print("without TensorFlow (requirements-full.txt), its target gets only one seed")
        return

    from tensorflow_suite import networks, operators, oracle

    for generator in operators.GENERATORS.values():
        for seed in range(2):
            function, *arrays = generator(operators.Dice(seed))
            yield oracle.trace(function, arrays, strip=True).content
    for make in (*networks.SMALL.values(), *networks.DILATED.values()):
        for dataflow in (True, False):
            yield oracle.freeze(*make(), dataflow=dataflow).content
    for build, runs in networks.FIRST_GENERATION.values():
        yield oracle.build_v1(build, runs).content


def nnef() -> Iterator[bytes]:
    import re

    import test_nnef_operators as cases
    from nnef_models import archive

    for listed, tract in ((cases.STANDARD, False), (cases.TRACT, True)):
        for index, case in enumerate(listed):
            files, _ = cases.case_files(case, tract)
            # Outside an archive the text is free to change its length, but has no weights.
            text = files["graph.nnef"].replace(b"variable<", b"constant<")
            yield re.sub(rb"label = '\w+'", b"value = [0.5]", text)
            if len(files) > 1:
                yield archive(files, "w" if index % 4 else "w:gz").rstrip(b"\0") + bytes(1024)
    for step in cases.CELLS.values():
        yield archive(cases.scan_model(step, 3, 1)[0]).rstrip(b"\0") + bytes(1024)


def arrays() -> Iterator[np.ndarray]:
    for dtype in ("<f4", ">f8", "<f2", "?", ">i2", "u1", "<i8", "<c8", "V2"):
        for shape in ((), (0, 2), (2, 3, 2)):
            yield np.zeros(shape, dtype, order="F" if ">" in dtype else "C")


def saved(save, *values, **named) -> bytes:
    file = io.BytesIO()
    save(file, *values, **named)
    return file.getvalue()


def npy() -> Iterator[bytes]:
    for index, array in enumerate(arrays()):
        yield saved(np.lib.format.write_array, array, version=(1 + index % 3, 0))


def npz() -> Iterator[bytes]:
    for array in arrays():
        yield saved(np.savez, x=array, y=np.ones(2))
        yield saved(np.savez_compressed, x=array)


def cache() -> Iterator[bytes]:
    return (bytes(range(size)) for size in (1, 16, 17, 200))


def state() -> Iterator[bytes]:
    import stream_suite
    from stream_suite.net import random_net

    for name in stream_suite.LAYERS:
        net = random_net(name, 0, 1)
        model = net.model()
        stream = runnel.Stream(model, net.axes, "cpu", capacity=64)
        for _ in range(2):
            yield struct.pack("<I", len(model)) + model + stream.save()[:-8]
            stream.push(net.feeds(9))


def structured(target: str) -> Iterator[bytes]:
    """Loops, calls and sparse weights, and graphs with something for the passes to do."""
    import greedy_models
    import large_graphs

    for name, (make, _) in greedy_models.MODELS.items():
        if name.startswith(f"{target}_"):
            yield make()
    if write := large_graphs.WRITERS.get(target):
        yield getattr(greedy_models, f"{target}_calls")(2, 2)
        for shape in ("transposes", "constants", "wide", "skips"):
            yield write(large_graphs.network(shape, 8))


def main(folder: str, *targets: str) -> None:
    for make in (onnx, tflite, tensorflow, nnef, npy, npz, cache, state):
        if targets and make.__name__ not in targets:
            continue
        seeds = Path(folder, make.__name__)
        seeds.mkdir(parents=True, exist_ok=True)
        for index, seed in enumerate((*make(), *structured(make.__name__))):
            if len(seed) <= LARGEST_SEED:
                (seeds / f"seed-{index}").write_bytes(seed)


if __name__ == "__main__":
    main(*sys.argv[1:])
