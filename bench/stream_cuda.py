"""The engines whose steps bench/stream.py times in float16 on CUDA.

The peer is the step written by hand, under torch.compile, replayed as a CUDA graph.
On any other device, which serves only to try this script, it runs eagerly on the CPU in float32.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import stream_models
import torch
from torch import Tensor

import runnel

MAX_ERROR = 1e-2  # relative to the norm of the float32 result
WARM_UP_RUNS = 3
GAINS_BY_FREEZING = {"tcn": False, "attention": True}

Step = Callable[[], object]


def runnel_step(name: str, x: Tensor, y: Tensor, device: str) -> Step:
    model, lanes = stream_models.build(name), np.arange(len(x))
    path = stream_models.whole_path(name, model)
    options = {"pulse": model.pulse, "lanes": len(x), "precision": "f16", "strict": True}
    stream = runnel.Stream(path, {"x": model.axis}, device, **options)
    rows = [t[:, None] if t.is_cuda else t[:, None].numpy() for t in (x, y)]
    stream.bind(lanes, {"x": rows[0]}, {"y": rows[1]})
    return stream.step_bound


def peer_step(name: str, x: Tensor, y: Tensor) -> Step:
    model = stream_models.build(name).to(x)
    caches = [cache.to(x) for cache in model.caches(len(x))]

    def advance() -> None:
        for old, new in zip([y, *caches], model.step(x, *caches), strict=True):
            old.copy_(new)

    if not x.is_cuda:
        return advance
    from torch._inductor import config

    config.freezing = GAINS_BY_FREEZING[name]
    torch.backends.cudnn.benchmark = True
    compiled, stream, graph = torch.compile(advance), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(WARM_UP_RUNS):
            compiled()
    with torch.cuda.graph(graph, stream=stream):
        compiled()
    for cache, start in zip(caches, model.caches(len(x)), strict=True):
        cache.copy_(start)
    torch.cuda.synchronize()

    def replay(_owner: object = compiled) -> None:
        """The graph has only the addresses of the weights and caches, which `_owner` keeps."""
        with torch.cuda.stream(stream):
            graph.replay()
        stream.synchronize()

    return replay


def checked_steps(name: str, lanes: int, device: str, count: int) -> dict[str, Step]:
    """Each engine's step on tensors of its own, once `count` steps gave the whole run's frames."""
    on_card = device.startswith("cuda") and torch.cuda.is_available()
    model = stream_models.build(name).to("cuda" if on_card else "cpu")
    torch.backends.cudnn.allow_tf32 = False
    frames = model.frames(lanes, count * model.pulse).to("cuda" if on_card else "cpu")
    want, chunks = model(frames), frames.split(model.pulse, model.axis)
    steps = {}
    for label in ("runnel", "PyTorch"):
        dtype = torch.float16 if on_card and label != "runnel" else torch.float32
        x, y = (torch.zeros(chunks[0].shape, dtype=dtype, device=frames.device) for _ in range(2))
        step = runnel_step(name, x, y, device) if label == "runnel" else peer_step(name, x, y)
        pieces = []
        for chunk in chunks:
            x.copy_(chunk)
            if on_card:
                torch.cuda.synchronize()
            step()
            pieces.append(y.to(torch.float32, copy=True))
        error = float((torch.cat(pieces, model.axis) - want).norm() / want.norm())
        if not error <= MAX_ERROR:
            raise ValueError(f"{label} is off by {error:.2g} of the float32 result on {name}")
        steps[label] = step
    return steps
