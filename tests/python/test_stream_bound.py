"""Stream.bind and step_bound, and steps that work on the caller's device tensors where they are."""

import numpy as np
import pytest
from stream_suite import Net, assert_frames_equal
from stream_suite.layers import convolve

import runnel
from runnel._devices import open_device

LANES, CHANNELS, PULSE, STEPS = 4, 4, 4, 9
SHAPE = (LANES, 1, CHANNELS, PULSE)


def residual_block(pads=(4, 0)):
    net = Net("bound", batch=1)
    x = net.sequence(CHANNELS)
    return net, net.Add(convolve(net, x, 3, CHANNELS, dilations=[2], pads=list(pads)), x)


def on_host():
    return np.zeros(SHAPE, np.float32)


def on_cuda():
    return open_device("cuda", []).tensor_like(on_host(), None)


def check(device, way, lanes=range(LANES)):
    """`way` is how the tensors change: "kept", "fresh" for each step, or "shared" by both ends."""
    net, y = residual_block()
    stream = net.stream(y, lanes=LANES, pulse=PULSE, device=device)
    feeds, results, tensors = [net.feeds(STEPS * PULSE) for _ in range(LANES)], [], []
    for frames in np.split(np.stack([feed["x"] for feed in feeds]), STEPS, axis=-1):
        if not tensors or way == "fresh":
            tensors += [on_cuda() if device == "cuda" else on_host() for _ in range(2)]
            source, target = tensors[-2], tensors[-2 if way == "shared" else -1]
            stream.bind(list(lanes), {"x": source}, {y: target})
        if device == "cuda":
            source.copy_from(np.ascontiguousarray(frames))
        else:
            source[...] = frames
        stream.step_bound()
        results.append(target.numpy() if device == "cuda" else target.copy())
    for feed, got in zip(feeds, np.concatenate(results, axis=-1), strict=True):
        assert_frames_equal({y: got}, net.whole(feed, y))


WAYS = [("kept",), ("fresh",), ("shared",), ("kept", [2, 0, 3, 1])]


@pytest.mark.parametrize("way", WAYS, ids=str)
def test_on_cpu(way):
    check("cpu", *way)


@pytest.mark.parametrize("way", WAYS, ids=str)
def test_on_simulator(simulated, way):
    simulated.submit(check, "cuda", *way).result()


@pytest.mark.parametrize("way", WAYS, ids=str)
def test_on_card(card, way):
    check("cuda", *way)


def test_refusals():
    net, y = residual_block()
    stream = net.stream(y, lanes=LANES, pulse=PULSE)
    with pytest.raises(runnel.Error, match="call bind"):
        stream.step_bound()
    with pytest.raises(runnel.Error, match="every output"):
        stream.bind(range(LANES), {"x": on_host()}, {})
    stream.bind([0, 1], {"x": on_host()}, {y: on_host()})
    with pytest.raises(runnel.Error, match="shape"):
        stream.step_bound()

    net, y = residual_block(pads=(2, 2))
    with pytest.raises(runnel.Error, match="without latency"):
        net.stream(y, lanes=LANES, pulse=PULSE).bind([0], {"x": on_host()}, {y: on_host()})
