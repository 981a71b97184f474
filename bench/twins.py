"""Times a network in two formats: a model must run within 10% of its ONNX or TFLite twin's time.

    python bench/twins.py [NAME...] [--device NAME] [--threads N] [--seconds S]

Files are exported once, to the workloads' cache folder. The exit status is 1 if a model is too
slow, or if its result is not its twin's.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cpu
import nnef_export
import numpy as np
import tflite_export
import workloads

import runnel

MAX_RATIO = 1.1
MAX_ERROR = 1e-3


def export_torch(name: str, path: Path) -> None:
    import torch

    nnef_export.from_torch(
        workloads.build(name), [torch.tensor(workloads.example_input(name))], path
    )


def nnef_twins(name: str, writer: str) -> tuple[Path, Path]:
    original = cpu.apart(1, workloads.onnx_path, name)
    path = workloads.cache_folder() / f"{name}_{writer}.nnef.tar"
    if not path.exists() and writer == "torch":
        cpu.apart(1, export_torch, name, path)
    elif not path.exists():
        cpu.apart(1, nnef_export.from_onnx, original, path)
    return path, original


# Each gives a model and its twin, with one float32 input of a fixed shape and one output.
TWINS: dict[str, Callable[[], tuple[Path, Path]]] = {
    "mobilenet_v2_pb": partial(tflite_export.keras_twins, "MobileNetV2"),
    "inception_v3_pb": partial(tflite_export.keras_twins, "InceptionV3"),
    "efficientnet_b0_pb": partial(tflite_export.keras_twins, "EfficientNetB0"),
    **{
        f"{name}_{writer}_nnef": partial(nnef_twins, name, writer)
        for name in ("mobilenet_v2", "efficientnet_b0", "resnet50")
        for writer in ("torch", "tract")
    },
    "bert_base_torch_nnef": partial(nnef_twins, "bert_base", "torch"),  # tract cannot write it
}


def engine(path: Path, device: str, threads: int) -> Callable[[], dict[str, np.ndarray]]:
    model = runnel.Model(path)
    [port] = model.inputs
    x = np.random.default_rng(1).standard_normal(port.shape or (), np.float32)
    return partial(runnel.Session(model, device=device, threads=threads).run, {port.name: x})


def compare(name: str, device: str, threads: int, seconds: float) -> bool:
    paths = TWINS[name]()
    engines = [engine(path, device, threads) for path in paths]
    [got], [want] = (run().values() for run in engines)
    error = cpu.relative_error({"y": got}, {"y": want})
    own, twin = cpu.race(engines, threads, seconds)
    passed = own <= MAX_RATIO * twin and error <= MAX_ERROR
    print(
        f"{name}: {own * 1e3:.2f} ms, as {paths[1].suffix} {twin * 1e3:.2f} ms, "
        f"ratio {own / twin:.2f}, difference {error:.0e}{'' if passed else '  MISSED'}"
    )
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(TWINS))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=4, help="for each pair")
    args = parser.parse_args()
    if unknown := set(args.names) - set(TWINS):
        parser.error(f"there is no twin {', '.join(unknown)}")
    results = [
        compare(name, args.device, args.threads, args.seconds) for name in args.names or TWINS
    ]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
