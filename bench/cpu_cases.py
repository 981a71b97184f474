"""The models that bench/cpu.py times, with their inputs, and what counts as a right result."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import peers
import tflite_export
import workloads
from peers import Tensors

MOBILENET_TFLITE = "mobilenet_v2_tflite"
MINILM = "minilm_quantised"
MINILM_REPOSITORY = "Xenova/all-MiniLM-L6-v2"
MINILM_TOKENS = 128


@dataclass
class Case:
    path: Path
    inputs: Tensors
    expected: Tensors | None = None  # else what the first peer gives
    is_quantised: bool = False
    spreads: dict[str, float] = field(default_factory=dict)  # between good engines, by output
    options: dict[str, Any] = field(default_factory=dict)

    def path_for(self, peer: peers.Peer) -> Path | None:
        """No rival reads a frozen graph from Python, so LiteRT gets it converted."""
        if self.path.suffix in peer.suffixes:
            return self.path
        if self.path.suffix != ".pb" or ".tflite" not in peer.suffixes:
            return None
        shapes = {name: list(array.shape) for name, array in self.inputs.items()}
        return tflite_export.from_frozen_graph(self.path, shapes, self.options["outputs"])

    def is_right(self, got: Tensors, from_peer: Tensors) -> bool:
        """Tight for floats. A quantised model gets a little over what separates good engines."""
        for name, expected in (self.expected or from_peer).items():
            want = expected.astype(np.float64)
            spread = self.spreads.get(name)
            if spread is None:
                spread = np.abs(from_peer.get(name, want) - want).max()
            if expected.dtype.kind == "f":
                limit = 3 * spread + 1e-5 + 1e-4 * np.abs(want).max() + 1e-3 * np.abs(want)
            else:
                limit = max(2, 1.5 * spread) if self.is_quantised else 0
            if got[name].shape != want.shape or not np.all(np.abs(got[name] - want) <= limit):
                return False
        return True


def expand(names: list[str]) -> Iterator[str]:
    """A folder of folders stands for each of them."""
    for name in names:
        inner = sorted(Path(name).glob("*/inputs.npz"))
        yield from [str(path.parent) for path in inner] or [name]


def load(name: str) -> Case:
    if name in workloads.NAMES:
        return Case(workloads.onnx_path(name), {"x": workloads.example_input(name)})
    if name == MOBILENET_TFLITE:
        image = workloads.example_input("mobilenet_v2").transpose(0, 2, 3, 1).copy()
        return Case(tflite_export.keras_twins("MobileNetV2")[1], {"x": image})
    return _minilm() if name == MINILM else _folder(Path(name))


def _minilm() -> Case:
    """The float model says what is right, and the peer how far quantisation may stray from it."""
    from huggingface_hub import hf_hub_download

    exact, quantised = (
        Path(hf_hub_download(MINILM_REPOSITORY, f"onnx/{file}.onnx"))
        for file in ("model", "model_quantized")
    )
    ids = np.random.default_rng(1).integers(1000, 20000, (1, MINILM_TOKENS))
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
    return Case(quantised, inputs, peers.onnx_runtime(exact, inputs, 1)(), is_quantised=True)


def _folder(folder: Path) -> Case:
    path = next(folder.glob("model.*"), None)
    if not path:
        raise SystemExit(f"{folder} is neither a workload nor a folder with a model")
    case = Case(path, dict(np.load(folder / "inputs.npz")))
    if (folder / "outputs.npz").exists():
        case.expected = dict(np.load(folder / "outputs.npz"))
    if path.suffix == ".pb":  # a frozen graph does not say where it starts and ends
        case.options = {"inputs": list(case.inputs), "outputs": list(case.expected or ())}

    types = {array.dtype.name for array in case.inputs.values()}
    manifest = folder.parent / "manifest.json"
    for entry in json.loads(manifest.read_text()) if manifest.exists() else ():
        if entry["name"] == folder.name:
            types = set(entry["dtypes"])
            common = entry.get("peer_spread_builtin") or 0
            case.spreads = {
                output["name"]: max(output.get("peer_spread") or 0, common)
                for output in entry["outputs"]
            }
    case.is_quantised = not types.isdisjoint({"int8", "uint8"})
    return case
