"""The streamed workloads: whole-sequence PyTorch modules, each with a step written by hand.

A step takes a few frames and its caches, and returns the output's frames and the new caches. The
first axis of each is the lanes.
"""

from __future__ import annotations

import os
import warnings
from collections.abc import Sequence
from pathlib import Path

import torch
import workloads
from torch import Tensor, nn
from torch.nn import functional

TCN_DILATIONS = [2**i for i in range(8)] * 2


class Streamed(nn.Module):  # type: ignore[misc]
    axis: int  # of time
    pulse: int
    width: int

    def frames(self, lanes: int, count: int) -> Tensor:
        shape = [lanes, self.width]
        shape.insert(self.axis, count)
        return torch.randn(shape, generator=torch.Generator().manual_seed(1))

    def caches(self, lanes: int) -> list[Tensor]:
        raise NotImplementedError

    def step(self, x: Tensor, *caches: Tensor) -> tuple[Tensor, ...]:
        raise NotImplementedError


class Tcn(Streamed):
    """Residual blocks of a causal conv with three taps, a ReLU and a pointwise conv."""

    axis, pulse = 2, 4

    def __init__(self, dilations: Sequence[int] = TCN_DILATIONS) -> None:
        super().__init__()
        self.width = width = 256
        self.reaches = [2 * dilation for dilation in dilations]
        self.dilated = nn.ModuleList(nn.Conv1d(width, width, 3, dilation=d) for d in dilations)
        self.pointwise = nn.ModuleList(nn.Conv1d(width, width, 1) for _ in dilations)

    def forward(self, x: Tensor) -> Tensor:
        for dilated, pointwise, reach in zip(
            self.dilated, self.pointwise, self.reaches, strict=True
        ):
            x = x + pointwise(dilated(functional.pad(x, (reach, 0))).relu())
        return x

    def caches(self, lanes: int) -> list[Tensor]:
        return [torch.zeros(lanes, self.width, reach) for reach in self.reaches]

    def step(self, x: Tensor, *caches: Tensor) -> tuple[Tensor, ...]:
        kept = []
        for dilated, pointwise, cache in zip(self.dilated, self.pointwise, caches, strict=True):
            window = torch.cat([cache, x], 2)
            kept.append(window[:, :, self.pulse :])
            x = x + pointwise(dilated(window).relu())
        return x, *kept


class Layer(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.split = (heads, width // heads)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))
        self.projections = nn.ModuleList(nn.Linear(width, width) for _ in range(3))
        self.mix = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def project(self, x: Tensor) -> list[Tensor]:
        normed, shape = self.norms[0](x), (x.shape[0], -1, *self.split)
        return [p(normed).reshape(shape).transpose(1, 2) for p in self.projections]

    def forward(self, x: Tensor, q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
        mixed = functional.scaled_dot_product_attention(q, k, v, bias)
        x = x + self.mix(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp(self.norms[1](x))


class WindowedAttention(Streamed):
    """Transformer layers in which a frame sees the last 256. The first cache is the keys' bias."""

    axis, pulse, width, window = 1, 1, 512, 256

    def __init__(self, depth: int = 12) -> None:
        super().__init__()
        self.layers = nn.ModuleList(Layer(self.width, 8) for _ in range(depth))

    def forward(self, x: Tensor) -> Tensor:
        positions = torch.arange(x.shape[1], device=x.device)
        age = positions[:, None] - positions
        bias = torch.where((age >= 0) & (age < self.window), 0.0, -torch.inf).to(x.dtype)
        for layer in self.layers:
            x = layer(x, *layer.project(x), bias)
        return x

    def caches(self, lanes: int) -> list[Tensor]:
        heads, width = self.layers[0].split
        past = [torch.zeros(lanes, heads, self.window, width) for _ in range(2 * len(self.layers))]
        return [torch.full((lanes, 1, 1, self.window), -torch.inf), *past]

    def step(self, x: Tensor, *caches: Tensor) -> tuple[Tensor, ...]:
        kept = [functional.pad(caches[0][..., 1:], (0, 1))]
        for layer, keys, values in zip(self.layers, caches[1::2], caches[2::2], strict=True):
            q, k, v = layer.project(x)
            kept += [torch.cat([keys[:, :, 1:], k], 2), torch.cat([values[:, :, 1:], v], 2)]
            x = layer(x, q, *kept[-2:], kept[0])
        return x, *kept


class Step(nn.Module):  # type: ignore[misc]
    def __init__(self, model: Streamed) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor, *caches: Tensor) -> tuple[Tensor, ...]:
        return self.model.step(x, *caches)


MODELS: dict[str, type[Streamed]] = {"tcn": Tcn, "attention": WindowedAttention}


def build(name: str) -> Streamed:
    """In evaluation mode, with the same weights at every call."""
    torch.manual_seed(0)
    model: Streamed = MODELS[name]().eval().requires_grad_(False)
    return model


def whole_path(name: str, model: Streamed) -> Path:
    """An ONNX file from `x` to `y`, with a free time axis."""
    return _exported(f"{name}_whole", model, [model.frames(1, 300)], {"x": {model.axis: "time"}})


def step_path(name: str, model: Streamed) -> Path:
    """An ONNX file for one lane's step, from `x` and the caches to `y` and the new caches."""
    return _exported(f"{name}_step", Step(model), [model.frames(1, model.pulse), *model.caches(1)])


def _exported(
    name: str,
    module: nn.Module,
    inputs: list[Tensor],
    free_axes: dict[str, dict[int, str]] | None = None,
) -> Path:
    path = workloads.cache_folder() / f"{name}.onnx"
    if path.exists():
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(f".{os.getpid()}.partial")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the tracing exporter is deprecated, but far quicker
        torch.onnx.export(
            module,
            tuple(inputs),
            str(partial),
            input_names=["x", *(f"cache{i}" for i in range(1, len(inputs)))],
            output_names=["y", *(f"next{i}" for i in range(1, len(inputs)))],
            dynamic_axes=free_axes,
            opset_version=workloads.OPSET,
            dynamo=False,
        )
    return partial.replace(path)
