"""Products read their rings in place: for any lanes, the frames are right and no step copies.

pytest tests/python/test_stream_rings.py --device opencl
"""

import numpy as np
import pytest
from stream_suite import Net, assert_frames_equal, joined
from stream_suite.feeding import chunk_of
from stream_suite.layers import Sequence, convolve, time_middle

WIDTH, TAPS, LENGTH = 32, 8, 24
CASES = {}


def case(function):
    """Registers a function of a Net and frames [1, time, WIDTH]."""
    CASES[function.__name__] = function
    return function


def dense(net, x, depth=WIDTH, columns=16):
    return net.MatMul(x, net.weights(depth, columns, fan_in=depth))


def conv(net, x, size, dilation, group=1):
    window = {"dilations": [dilation], "pads": [(size - 1) * dilation, 0]}
    channels_first = Sequence(time_middle(net, x), WIDTH)
    return time_middle(net, convolve(net, channels_first, size, WIDTH, group, **window))


def windows(net, x, axis=1):
    """The last TAPS frames for each frame, on a new axis after time."""
    pads = [TAPS - 1 if k == axis else 0 for k in range(6)]
    picks = net.Add(net.Unsqueeze(net.positions(x, axis), [1]), np.arange(TAPS))
    return net.Gather(net.Pad(x, pads), picks, axis=axis)


def transposed(net, x):
    return net.Transpose(x, perm=[0, 1, 3, 2])


@case
def dilated_conv(net, x):
    return conv(net, x, 3, 5)


@case
def overlapping_conv(net, x):
    return conv(net, x, 4, 1)


@case
def grouped_conv(net, x):
    return conv(net, x, 2, 3, group=2)


@case
def depthwise_conv(net, x):
    return conv(net, x, 5, 2, group=WIDTH)


def image_conv(net, x, group):
    image = net.Transpose(net.Reshape(x, [1, -1, 4, 8]), perm=[0, 3, 1, 2])
    weights = net.weights(8, 8 // group, 2, 3, fan_in=48)
    y = net.Conv(image, weights, pads=[1, 1, 0, 1], group=group)
    return net.Transpose(y, perm=[0, 2, 3, 1])


@case
def padded_image_conv(net, x):
    return image_conv(net, x, 1)


@case
def padded_depthwise_conv(net, x):
    return image_conv(net, x, 8)


@case
def integer_conv(net, x):
    codes = net.QuantizeLinear(net.Round(x), np.float32(1), np.uint8(9))
    weights = net.rng.integers(-9, 9, (16, WIDTH, 3), np.int8)
    y = net.ConvInteger(time_middle(net, codes), weights, np.uint8(9), pads=[4, 0], dilations=[2])
    return time_middle(net, y)


@case
def turning_on_the_rows(net, x):
    return dense(net, windows(net, x))


@case
def turning_on_the_contracted_axis(net, x):
    return dense(net, transposed(net, windows(net, x)), TAPS)


@case
def flattened(net, x):
    return dense(net, net.Reshape(windows(net, x), [1, -1, TAPS * WIDTH]), TAPS * WIDTH)


@case
def transposed_and_flattened(net, x):
    rows = net.Reshape(transposed(net, windows(net, x)), [1, -1, TAPS * WIDTH])
    return dense(net, rows, TAPS * WIDTH)


@case
def time_last_on_the_contracted_axis(net, x):
    return dense(net, net.Transpose(windows(net, time_middle(net, x), 2), perm=[0, 2, 1, 3]), TAPS)


@case
def time_last_on_the_rows(net, x):
    return dense(net, net.Transpose(windows(net, time_middle(net, x), 2), perm=[0, 2, 3, 1]))


@case
def both_factors(net, x):
    past = windows(net, x)
    return net.MatMul(past, transposed(net, past))


@case
def right_factor(net, x):
    return net.MatMul(net.Unsqueeze(dense(net, x, columns=TAPS), [2]), windows(net, x))


@case
def attention(net, x):
    def heads(perm):
        return net.Transpose(net.Reshape(dense(net, x), [1, -1, 2, 8]), perm=perm)

    scores = net.MatMul(heads([0, 2, 1, 3]), heads([0, 2, 3, 1]))
    keys = net.positions(x, 1)
    age = net.Sub(net.Unsqueeze(keys, [1]), keys)
    bias = net.Where(net.And(net.GreaterOrEqual(age, 0), net.Less(age, 7)), 0.0, -1e4)
    y = net.MatMul(net.Softmax(net.Add(scores, bias)), heads([0, 2, 1, 3]))
    return net.Transpose(y, perm=[0, 2, 1, 3])


def assert_in_place(name, steps):
    """Where a ring has another layout than its source, a copy lays out the new frames."""
    assert "ring_read" not in [step["op"] for step in steps]
    copies = [step for step in steps if step["kernel"] in ("copy", "move")]
    assert not copies or name == "attention" or name.startswith("time_last")


def push_pulse(stream, lanes, feeds, pieces):
    starts = {lane: len(pieces[lane]) * stream.pulse for lane in lanes}
    chunks = [chunk_of(stream, feeds[n], i, i + stream.pulse)["x"] for n, i in starts.items()]
    ((name, rows),) = stream.push_many(lanes, {"x": chunks}).items()
    for lane, row in zip(lanes, rows, strict=True):
        pieces[lane].append({name: row})


def assert_lanes_equal(net, y, stream, feeds, pieces, tolerance):
    for feed, own in zip(feeds, pieces, strict=True):
        if own:
            want = net.whole(chunk_of(stream, feed, 0, len(own) * stream.pulse), y)
            assert_frames_equal(joined(stream, own), want, tolerance)


def check(name, device, pulse, groups, **options):
    """Feeds each group of lanes in turn, and returns the kernels that took."""
    net = Net(name, batch=1)
    x = net.input(1, None, WIDTH)
    y = CASES[name](net, x if name == "integer_conv" else net.Relu(dense(net, x, columns=WIDTH)))
    stream = net.stream(y, device=device, pulse=pulse, lanes=4, strict=True, **options)
    feeds = [net.feeds(LENGTH * pulse) for _ in range(stream.lanes)]
    pieces, kernels = [[] for _ in feeds], set()
    for lanes in groups * (LENGTH // len(groups)):
        push_pulse(stream, lanes, feeds, pieces)
        assert_in_place(name, steps := stream.plan()["steps"])
        kernels |= {step["kernel"] for step in steps}
    assert_lanes_equal(net, y, stream, feeds, pieces, 1e-2 if options else 1e-4)
    return kernels


EVERY_PLAN = [[2], [3, 1], [0, 1, 2, 3], [1, 2, 3]]
SOME_LANES = [[3, 1], [1, 2]]


def quick(*names):
    return [pytest.param(n, marks=[] if n in names else [pytest.mark.slow]) for n in CASES]


@pytest.mark.parametrize("pulse", [1, 3, 10])
@pytest.mark.parametrize("name", CASES)
def test_every_plan(chosen_device, name, pulse):
    check(name, chosen_device, pulse, EVERY_PLAN)


@pytest.mark.parametrize("name", quick("dilated_conv", "turning_on_the_contracted_axis"))
def test_a_gpu_writes_the_ring_as_it_makes_the_frames(gpu, name):
    assert "ring_write" not in check(name, gpu, 3, SOME_LANES)


@pytest.mark.slow
def test_steps_that_touch_rings_are_tuned(gpu, tmp_path):
    net = Net("tuned", batch=1)
    y = dilated_conv(net, dense(net, net.input(1, None, WIDTH), columns=WIDTH))
    stream = net.stream(y, device=gpu, pulse=4, tune=True, cache_dir=str(tmp_path))
    feeds = net.feeds(LENGTH)
    assert_frames_equal(stream.push(feeds), net.whole(feeds, y))
    assert stream.plan()["kernels_compiled"] > len(stream.plan()["steps"])


@pytest.mark.parametrize("name", quick("dilated_conv"))
def test_halves_on_the_simulator(simulated, name):
    kernels = simulated.submit(check, name, "cuda", 3, SOME_LANES, precision="f16").result()
    assert "ring_write" not in kernels
    assert name != "attention" or "mma_attention" in kernels


def check_many_lanes(columns):
    """Enough rows for the matrix unit's operands to be staged, from lanes at two positions."""
    net = Net("many", batch=1)
    x = net.input(1, None, WIDTH)
    wide = Sequence(time_middle(net, net.Relu(dense(net, x, columns=64))), 64)
    y = convolve(net, wide, 4, columns, dilations=[9], pads=[27, 0])
    stream = net.stream(y, device="cuda", pulse=16, lanes=64, precision="f16", strict=True)
    feeds, pieces = [net.feeds(64) for _ in range(64)], [[] for _ in range(64)]
    for lanes in [range(40), *[range(64)] * 3]:
        push_pulse(stream, lanes, feeds, pieces)
    assert_lanes_equal(net, y, stream, feeds[30:50], pieces[30:50], 1e-2)
    return [step["op"] for step in stream.plan()["steps"]]


@pytest.mark.slow
@pytest.mark.parametrize("columns, mark", [(124, "STAGED 1"), (128, "TAPS_IN_ONE_PIECE 1")])
def test_many_lanes_are_staged_from_the_ring(simulated, simulator_folder, columns, mark):
    assert "ring_read" not in simulated.submit(check_many_lanes, columns).result()
    sources = [source.read_text() for source in simulator_folder.glob("*.cu")]
    assert any(f"#define {mark}" in text and "WINDOW_LOADS(x" in text for text in sources)
