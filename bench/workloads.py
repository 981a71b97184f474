"""The benchmarks' models, as PyTorch modules with seeded random weights and as ONNX files.

    python bench/workloads.py mobilenet_v2 resnet50 [--batch N]

exports them to a cache folder and prints their paths. Every model has one float32 input, `x`, and
one output, `y`. PyTorch is imported only when a module has to be built.
"""

from __future__ import annotations

import argparse
import os
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import torch

IMAGE_MODELS = (
    "mobilenet_v2",
    "resnet50",
    "resnet18",
    "efficientnet_b0",
    "mobilenet_v3_large",
    "regnet_y_800mf",
    "googlenet",
    "squeezenet1_1",
    "convnext_tiny",
    "vit_b_16",
)
NAMES = (*IMAGE_MODELS, "bert_base")

IMAGE_SHAPE = (3, 224, 224)
TOKEN_SHAPE = (128, 768)
CALIBRATION_BATCH = 4
OPSET = 17


def input_shape(name: str, batch: int = 1) -> tuple[int, ...]:
    return (batch, *(IMAGE_SHAPE if name in IMAGE_MODELS else TOKEN_SHAPE))


def example_input(name: str, batch: int = 1, seed: int = 1) -> NDArray[np.float32]:
    return np.random.default_rng(seed).standard_normal(input_shape(name, batch), dtype=np.float32)


def build(name: str) -> torch.nn.Module:
    """The model in evaluation mode, on the CPU, with the same weights at every call."""
    import torch

    if name not in NAMES:
        raise ValueError(f"no workload is named {name!r}; there are {', '.join(NAMES)}")
    torch.manual_seed(0)
    model = _image_model(name) if name in IMAGE_MODELS else _bert_encoder()
    model.requires_grad_(False)
    _randomise_uniform_parameters(model)
    _calibrate_batch_norms(model, name)
    return model.eval()


def onnx_path(name: str, batch: int = 1) -> Path:
    """The model's ONNX file, which is exported if the cache lacks it."""
    path = cache_folder() / f"{name}_b{batch}.onnx"
    if not path.exists():
        _export(name, batch, path)
    return path


def cache_folder() -> Path:
    cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(cache) / "runnel" / "workloads"


def _image_model(name: str) -> torch.nn.Module:
    import torchvision

    options = {"aux_logits": False, "init_weights": True} if name == "googlenet" else {}
    model: torch.nn.Module = torchvision.models.get_model(name, **options)
    return model


def _bert_encoder() -> torch.nn.Module:
    import torch
    import transformers

    class Encoder(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.layers = transformers.BertModel(transformers.BertConfig()).encoder

        def forward(self, x: torch.Tensor) -> torch.Tensor:
            hidden: torch.Tensor = self.layers(x).last_hidden_state
            return hidden

    return Encoder()


def _randomise_uniform_parameters(model: torch.nn.Module) -> None:
    """Gains start as ones, and biases and some heads as zeros, which would hide faults."""
    import torch

    for name, parameter in model.named_parameters():
        if parameter.min() != parameter.max():
            continue
        if name.endswith("layer_scale"):
            parameter.uniform_(0.05, 0.2)
        elif parameter.max() == 0:
            parameter.normal_(0, 0.05)
        else:
            parameter.uniform_(0.5, 1.0)

    # With half of its units off, a deep random network magnifies rounding errors as no trained one
    # does, and could not be checked in float16.
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.bias.add_(module.weight)


def _calibrate_batch_norms(model: torch.nn.Module, name: str) -> None:
    """Takes their statistics from one batch, so that activations neither vanish nor overflow."""
    import torch

    norms = [module for module in model.modules() if isinstance(module, torch.nn.BatchNorm2d)]
    if not norms:
        return
    model.eval()
    for norm in norms:
        norm.momentum = 1.0
        norm.train()
    model(torch.from_numpy(example_input(name, CALIBRATION_BATCH, seed=0)))


def _export(name: str, batch: int, path: Path) -> None:
    import torch

    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(f".{os.getpid()}.partial")
    with warnings.catch_warnings(), torch.enable_grad():
        warnings.simplefilter("ignore")  # the tracing exporter is deprecated, but far quicker
        torch.onnx.export(
            build(name).requires_grad_(),  # or attention takes a fused path that has no export
            (torch.from_numpy(example_input(name, batch)),),
            str(partial),
            input_names=["x"],
            output_names=["y"],
            opset_version=OPSET,
            dynamo=False,
        )
    partial.replace(path)


def main() -> None:
    parser = argparse.ArgumentParser(description="Export benchmark models to ONNX.")
    parser.add_argument("names", nargs="+", choices=NAMES)
    parser.add_argument("--batch", type=int, default=1)
    arguments = parser.parse_args()
    for name in arguments.names:
        print(onnx_path(name, arguments.batch))


if __name__ == "__main__":
    main()
