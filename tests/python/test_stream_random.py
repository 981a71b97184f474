"""Streams random models: pushes and a flush must equal the whole run.

    pytest tests/python/test_stream_random.py --device cuda --seeds 50 -k attention

Builds with assertions fill what no real frame may depend on with NaN.
"""

import numpy as np
import pytest
from stream_suite import LAYERS, assert_frames_equal, joined, random_net, streamed
from stream_suite.feeding import chunk_of

import runnel

QUICK_GPU_LAYERS = ("conv", "attention", "recurrent")


def pytest_generate_tests(metafunc):
    asked = metafunc.config.getoption("seeds")
    on_gpu = "gpu" in metafunc.fixturenames
    seeds = range(*map(int, asked.split(":"))) if asked else range(1 if on_gpu else 4)
    slow = [pytest.mark.slow] if on_gpu and not asked else []
    cases = [
        pytest.param(name, seed, marks=[] if name in QUICK_GPU_LAYERS else slow)
        for name in LAYERS
        for seed in seeds
    ]
    metafunc.parametrize("layer, seed", cases)


def whole_runs(net, lengths):
    """Inputs and outputs at or a little above these lengths, where the model takes one. A
    pool over an empty sequence gives infinities, which leave nothing to compare."""
    checked = [name for name, _ in net.divisible]
    session = runnel.Session(net.model(*net.outputs, *checked), "cpu", threads=1)
    runs = []
    for least in lengths:
        for length in range(least, least + 2 * net.stride):
            feeds = net.feeds(length)
            try:
                results = session.run(feeds)
            except runnel.Error:
                continue
            outputs = {y.name: results[y.name] for y in net.outputs}
            if all(
                results[name].shape[2] % divisor == 0 for name, divisor in net.divisible
            ) and all(y.size and np.isfinite(y).all() for y in outputs.values()):
                runs.append((feeds, outputs))
                break
    if not runs:
        pytest.skip("no length suits all of these layers")
    return runs


def open_stream(net, **options):
    print(net, options)
    if "capacity" in net.options:
        net.options["capacity"] = 200 + net.stride * 6
    return net.stream(pulse=net.pick(1, 2, 3, 7), **options)


def check_single_lane(net, device):
    stream = open_stream(net, device=device)
    for feeds, want in whole_runs(net, [1, 2, 3, *net.rng.integers(4, 40, 4), 150]):
        assert_frames_equal(streamed(stream, feeds, net.rng), want, net.tolerance)


def check_lanes(net, device):
    """Sequences start in whichever lane is free, and lanes pause at random."""
    stream = open_stream(net, device=device, lanes=net.pick(2, 3, 5))
    waiting = whole_runs(net, [*net.rng.integers(4, 60, 6), 150])
    running = {}  # lane: [inputs, outputs, frames pushed, pieces]
    while waiting or running:
        free = [lane for lane in range(stream.lanes) if lane not in running]
        if waiting and free and net.pick(True, False):
            running[net.pick(*free)] = [*waiting.pop(), 0, []]
        frames = net.pick(stream.pulse, stream.pulse, 1, 5)
        for lane, (feeds, want, pushed, pieces) in list(running.items()):
            if pushed + frames > feeds["x"].shape[2]:
                pieces.append(
                    stream.push(chunk_of(stream, feeds, pushed, feeds["x"].shape[2]), lane)
                )
                got = joined(stream, [*pieces, stream.flush(lane)])
                assert_frames_equal(got, want, net.tolerance)
                stream.reset(lane)
                del running[lane]
        lanes = [lane for lane in net.rng.permutation(list(running)) if net.rng.random() < 0.8]
        if lanes:
            push_together(stream, lanes, running, frames)


def push_together(stream, lanes, running, frames):
    chunks = [chunk_of(stream, running[n][0], running[n][2], running[n][2] + frames) for n in lanes]
    outputs = stream.push_many(lanes, {name: [c[name] for c in chunks] for name in chunks[0]})
    for row, lane in enumerate(lanes):
        running[lane][2] += frames
        running[lane][3].append({name: rows[row] for name, rows in outputs.items()})


def test_one_layer(each_device, layer, seed):
    check_single_lane(random_net(layer, seed, 1), each_device)


def test_several_layers(chosen_device, layer, seed):
    check_single_lane(random_net(layer, seed, 4), chosen_device)


def test_lanes(chosen_device, layer, seed):
    check_lanes(random_net(layer, seed, 3), chosen_device)


def test_gpu(gpu, layer, seed):
    check_single_lane(random_net(layer, seed, 1), gpu)


def test_saved_state_continues_at_another_pulse(chosen_device, layer, seed):
    net = random_net(layer, seed, 3)
    first, second = open_stream(net), open_stream(net, device=chosen_device, lanes=2)
    for feeds, want in whole_runs(net, [20, 150]):
        length = feeds["x"].shape[2]
        cut = net.number(0, length)
        pieces = [first.push(chunk_of(first, feeds, 0, cut))]
        second.restore(first.save(), 1)
        pieces += [second.push(chunk_of(first, feeds, cut, length), 1), second.flush(1)]
        assert_frames_equal(joined(first, pieces), want, net.tolerance)
        first.reset()
