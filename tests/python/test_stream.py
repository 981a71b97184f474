"""Streams: what they refuse, how late their frames come, and their state."""

import struct
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto
from stream_suite import Net, assert_frames_equal, joined, push_in_chunks, streamed
from stream_suite.layers import END, convolve, time_middle
from tflite_suite.writer import Model, Scale, table

import runnel


def check(net, *outputs, length=37, **options):
    stream, feeds = net.stream(*outputs, **options), net.feeds(length)
    assert_frames_equal(streamed(stream, feeds, net.rng), net.whole(feeds, *outputs), 1e-3)
    return stream


def one_sequence(channels=4):
    net = Net("fixed", batch=1)
    return net, net.sequence(channels)


def attend(net, x, mask, name=None):
    """Self-attention; `mask` is a function of the queries' and keys' positions, or None."""
    scores, keys = net.MatMul(time_middle(net, x), x), net.positions(x)
    if mask:
        scores = net.Where(mask(net.Unsqueeze(keys, [1]), keys), scores, float("-inf"))
    return time_middle(net, net.MatMul(net.Softmax(scores), time_middle(net, x), name=name))


def band(net, behind, ahead=0):
    return lambda q, k: net.And(
        net.LessOrEqual(k, net.Add(q, ahead)), net.GreaterOrEqual(k, net.Sub(q, behind))
    )


def causal_conv(net, x, size=3, dilation=1):
    return convolve(net, x, size, x.channels, dilations=[dilation], pads=[(size - 1) * dilation, 0])


# ---- Refusals ----


def backward_rnn(net, x):
    steps, w = net.Transpose(x, perm=[2, 0, 1]), net.weights(1, 4, 4)
    return net.RNN(steps, w, w, hidden_size=4, direction="reverse", name="culprit")


def by_length(net, x):
    return net.Div(x, net.Cast(net.length(x), to=TensorProto.FLOAT), name="culprit")


def before_the_last(net, x):
    """The length may clamp the index of a frame, but not one that is used as a number too."""
    index = net.Min(net.Add(net.positions(x), 1), net.Sub(net.length(x), 1), name="culprit")
    return net.Add(net.Gather(x, index, axis=2), net.Cast(index, to=TensorProto.FLOAT))


def centre_crop(net, x):
    start = net.Unsqueeze(net.Div(net.length(x), 2), [0])
    return net.Slice(x, start, [END], [2], name="culprit")


def stretched(net, x):
    rule = {"mode": "linear", "coordinate_transformation_mode": "align_corners"}
    return net.Resize(x, None, np.float32([1, 1, 2]), name="culprit", **rule)


ONES = np.ones(4, np.float32)
REFUSALS = {
    "softmax runs over all of time": lambda net, x: net.Softmax(x, axis=2, name="culprit"),
    "reduces over all of time": lambda net, x: net.Sub(x, net.ReduceMean(x, [2], name="culprit")),
    "normalises over all of time": lambda net, x: net.InstanceNormalization(
        x, ONES, ONES, name="culprit"
    ),
    "runs backward through time": backward_rnn,
    "backward through time": lambda net, x: net.CumSum(x, 2, reverse=1, name="culprit"),
    "no mask that hides the future": lambda net, x: attend(net, x, None, "culprit"),
    "has no mask that hides": lambda net, x: attend(net, x, net.LessOrEqual, "culprit"),
    "sums over all of time": lambda net, x: net.MatMul(x, time_middle(net, x), name="culprit"),
    "a number that depends on the total length": by_length,
    "uses a number that depends": before_the_last,
    "depends on the total length": centre_crop,
    "does not walk forward": lambda net, x: net.Slice(x, [-1], [-END], [2], [-1], name="culprit"),
    "from a fixed place": lambda net, x: net.Add(x, net.Slice(x, [-1], [END], [2], name="culprit")),
    "after the end of another": lambda net, x: net.Concat(x, x, axis=2, name="culprit"),
    "at a fixed rate": stretched,
    "pads the start with the end": lambda net, x: net.Pad(
        x, [0, 0, 1, 0, 0, 0], mode="wrap", name="culprit"
    ),
    "cuts the time axis apart": lambda net, x: net.Reshape(x, [1, 8, -1], name="culprit"),
    "depends on the data": lambda net, x: net.NonZero(x, name="culprit"),
    "cannot reshape": lambda net, x: net.Reshape(x, [1, 4, 50], name="culprit"),
}


@pytest.mark.parametrize("reason", REFUSALS)
def test_refusal_names_the_node_and_the_reason(reason):
    net, x = one_sequence()
    with pytest.raises(runnel.Error, match=f"'culprit'.*{reason}"):
        net.stream(REFUSALS[reason](net, x))


def test_a_last_state_is_no_output_of_a_stream():
    net, x = one_sequence()
    w = net.weights(1, 4, 4)
    every, last = net.RNN(net.Transpose(x, perm=[2, 0, 1]), w, w, hidden_size=4, outputs=2)
    with pytest.raises(runnel.Error, match=r"when the sequence has ended.*'outputs'"):
        net.stream(every, last)
    stream = runnel.Stream(net.model(every, last), net.axes, "cpu", outputs=[every])
    assert [port.name for port in stream.outputs] == [every]


def test_a_length_that_the_model_refuses_fails_the_flush_and_keeps_the_lane():
    net, x = one_sequence()
    y = net.Reshape(time_middle(net, x), [1, -1, 8], name="pairs")
    stream, feeds = net.stream(y), net.feeds(6)
    pieces = push_in_chunks(stream, feeds, net.rng, stop=5)
    with pytest.raises(runnel.Error, match=r"cannot end after 5 frames.*'pairs'"):
        stream.flush()
    pieces += [*push_in_chunks(stream, feeds, net.rng, start=5), stream.flush()]
    assert_frames_equal(joined(stream, pieces), net.whole(feeds, y))


def test_wrong_calls_say_why():
    net, x = one_sequence()
    y = net.Add(x, net.input(1, 4, 1))
    for axes, reason in [
        ({}, "needs the option 'axes'"),
        ({"x": 3}, "no axis 3"),
        ({"z": 0}, "'z'"),
    ]:
        with pytest.raises(runnel.Error, match=reason):
            runnel.Stream(net.model(y), axes, "cpu")
    stream, feeds = net.stream(y, lanes=2), net.feeds(1)
    calls = {
        "no lane 2": lambda: stream.push(feeds, 2),
        "no input 'z'": lambda: stream.push({"z": 0}),
        r"shape is \[1,3,1\]": lambda: stream.push({"x": feeds["x"][:, :3]}),
        "type is float64": lambda: stream.push({"x": feeds["x"].astype(float)}),
        "'x1' of lane 0 is missing": lambda: stream.push({"x": feeds["x"]}),
        "named twice": lambda: stream.push_many([1, 1], {n: [v, v] for n, v in feeds.items()}),
        "has been flushed": lambda: (stream.flush(1), stream.push(feeds, 1)),
    }
    for reason, call in calls.items():
        with pytest.raises(runnel.Error, match=reason):
            call()


# ---- Latency ----


def chunks(net, size):
    return lambda q, k: band(net, 2)(net.Div(q, size), net.Div(k, size))


def padded_conv(mode):
    return lambda net, x: convolve(net, type(x)(net.Pad(x, [0, 0, 4, 0, 0, 0], mode=mode), 4), 5)


def chomped(net, x):
    return net.Slice(convolve(net, x, 3, pads=[2, 2]), [0], [-2], [2])


LATENCIES = {
    "causal conv": (lambda net, x: causal_conv(net, causal_conv(net, x), 3, 64), 0, 1),
    "pad and conv": (padded_conv("constant"), 0, 1),
    "edge and conv": (padded_conv("edge"), 0, 1),
    "reflection and conv": (padded_conv("reflect"), 4, 1),
    "conv and chomp": (chomped, 0, 1),
    "centred conv": (lambda net, x: convolve(net, x, 5, pads=[2, 2]), 2, 1),
    "stride": (lambda net, x: convolve(net, x, 3, strides=[11], pads=[2, 0]), 0, 11),
    "band": (lambda net, x: attend(net, x, band(net, 3000, 3)), 3, 1),
    "chunks": (lambda net, x: attend(net, attend(net, x, chunks(net, 8)), chunks(net, 8)), 0, 8),
}


@pytest.mark.parametrize("name", LATENCIES)
def test_frames_come_as_soon_as_the_model_allows(name):
    net, x = one_sequence()
    build, latency, pulse = LATENCIES[name]
    y = build(net, x)
    stream = check(net, y)
    assert (stream.latency, stream.pulse) == (latency, pulse)
    feeds = net.feeds(88)
    ((ready,), (whole,)) = stream.push(feeds).values(), net.whole(feeds, y).values()
    assert whole.shape[2] - ready.shape[2] == latency


def test_only_strided_same_padding_is_assumed():
    net, x = one_sequence()
    same = {"auto_pad": "SAME_UPPER", "name": "halve"}
    assert net.stream(convolve(net, x, 3, auto_pad="SAME_UPPER")).assumed_padding is None
    assert (
        check(net, convolve(net, x, 3, strides=[2], **same), length=36).assumed_padding == "halve"
    )


# ---- Kinds of model ----


def test_inputs_and_outputs_at_different_rates():
    net, x = one_sequence()
    fast = net.sequence(4, rate=160)
    slow = net.Add(x, convolve(net, fast, 200, 4, strides=[160], pads=[40, 0]))
    stream = check(net, slow, net.Relu(fast), length=9, pulse=2)
    assert [port.shape[2] for port in stream.inputs] == [2, 320]


@pytest.mark.parametrize("length", [1, 2, 37])
def test_edge_padding_spelled_as_a_concat(length):
    net, x = one_sequence()
    first, last = net.Slice(x, [0], [1], [2]), net.Slice(x, [-1], [END], [2])
    parts = [net.Tile(first, [1, 1, 2]), first, x, net.Expand(last, [1, 4, 2])]
    y = convolve(net, type(x)(net.Concat(*parts, axis=2), 4), 6)
    assert check(net, y, length=length).latency == 2


def flat_and_back(net, frame):
    wide = net.Expand(net.Reshape(frame, [1, 8]), [3, 8])
    return net.Transpose(net.Reshape(wide, [3, 2, 4]), perm=[1, 0, 2])


def flipped(net, x, axis):
    return net.Slice(x, [-1], [-END], [axis], [-1])


# From a frame of [2, time, 4] to repeats of it, and to what only has their shape.
REPEATS = {
    "tiled twice": lambda net, frame: net.Tile(net.Tile(frame, [1, 2, 1]), [1, 3, 1]),
    "flattened": flat_and_back,
    "flipped twice": lambda net, frame: flipped(net, flipped(net, frame, 2), 2),
}
LOOKALIKES = {
    "flipped": lambda net, frame: flipped(net, frame, 2),
    "transposed": lambda net, frame: net.Reshape(net.Transpose(frame), [2, 1, 4]),
    "one channel": lambda net, frame: net.Expand(net.Slice(frame, [0], [1], [2]), [2, 1, 4]),
    "interleaved": lambda net, frame: net.Reshape(net.Tile(frame, [3, 1, 1]), [2, 3, 4]),
}


@pytest.mark.parametrize("way", REPEATS | LOOKALIKES)
def test_only_true_repeats_of_a_frame_are_edge_padding(way):
    net = Net("fixed")
    x = net.input(2, None, 4)
    part = (REPEATS | LOOKALIKES)[way](net, net.Slice(x, [0], [1], [1]))
    y = net.Concat(part, x, axis=1)
    if way in REPEATS:
        check(net, y)
    else:
        with pytest.raises(runnel.Error, match="cannot stream"):
            net.stream(y)


@pytest.mark.parametrize("length", [1, 2, 3, 37])
@pytest.mark.parametrize("scale, pulse", [(2, 1), (3, 2), (4, 1)])
def test_linear_interpolation_spelled_as_gathers(length, scale, pulse):
    """As PyTorch exports it. The later frame's index is clamped at 1 and at the last frame."""
    net, x = one_sequence()
    rows = net.Cast(net.Range(0, net.Mul(net.length(x), scale), 1), to=TensorProto.FLOAT)
    place = net.Clip(net.Sub(net.Mul(net.Add(rows, 0.5), 1 / scale), 0.5), 0.0)
    earlier = net.Cast(place, to=TensorProto.INT64)
    later = net.Clip(net.Add(earlier, 1), None, net.Sub(net.length(x), 1))
    low, high = (net.Gather(x, index, axis=2) for index in (earlier, later))
    weight = net.Sub(place, net.Cast(earlier, to=TensorProto.FLOAT))
    check(net, net.Add(low, net.Mul(net.Sub(high, low), weight)), high, length=length, pulse=pulse)


@pytest.mark.parametrize("length", range(1, 5))
def test_a_mean_counts_its_padding_at_lengths_of_either_parity(length):
    net, x = one_sequence()
    window = {"kernel_shape": [2], "strides": [2], "pads": [1, 1], "ceil_mode": 1}
    padded = net.Pad(x, [0, 0, 1, 0, 0, 0], mode="edge")
    check(net, net.AveragePool(padded, count_include_pad=1, **window), length=length)


def test_a_sequence_that_is_empty_on_the_way():
    net, x = one_sequence()
    y = net.Concat(net.weights(1, 4, 4), convolve(net, x, 3, 4), axis=2)
    check(net, convolve(net, type(x)(y, 4), 2, strides=[2]), length=1)


def test_stft_with_a_long_hop_and_reflection():
    net = Net("stft", batch=1)
    padded = net.Pad(net.input(1, None), [0, 200, 0, 200], mode="reflect")
    y = net.STFT(net.Unsqueeze(padded, [2]), 147, net.weights(400), 400)
    assert check(net, y, length=1000).pulse == 147


def test_tokens_with_a_table_of_positions():
    net = Net("tokens", batch=1)
    tokens = net.input(1, None, dtype=np.int64)
    end = net.Unsqueeze(net.length(tokens, 1), [0])
    places = net.Slice(net.weights(64, 4), [0], end, [0])
    x = time_middle(net, net.Add(net.Gather(net.weights(10, 4), tokens), places))
    mask = net.Slice(np.tri(64, dtype=bool), [0, 0], net.Concat(end, end, axis=0), [0, 1])
    check(net, attend(net, x, lambda q, k: mask), capacity=64, length=41, pulse=3)


def test_a_mask_from_counted_positions():
    net, x = one_sequence()
    counted = net.CumSum(net.Expand(1, net.Unsqueeze(net.length(x), [0])), 0)
    check(net, attend(net, x, lambda q, k: band(net, 5)(net.Unsqueeze(counted, [1]), counted)))


def test_attention_over_all_the_past_needs_a_capacity():
    net, x = one_sequence()
    y = attend(net, x, net.GreaterOrEqual)
    with pytest.raises(runnel.Error, match="option 'capacity'"):
        net.stream(y)
    stream = check(net, y, capacity=37)
    stream.push(net.feeds(37))
    with pytest.raises(runnel.Error, match="capacity of 37"):
        stream.push(net.feeds(1))


def test_gated_delta_and_its_causal_conv(chosen_device):
    net, x = one_sequence(8)
    late = convolve(net, x, 3, 8, pads=[1, 1])
    mixed = net.CausalConvWithState(late, net.weights(8, 1, 4), activation="silu", outputs=2)[0]
    y = time_middle(net, net.Tanh(mixed))
    gates = net.Sigmoid(net.MatMul(y, net.weights(8, 2)))
    heads = {"q_num_heads": 2, "kv_num_heads": 2, "update_rule": "gated_delta"}
    key = net.Mul(y, 0.4)
    out = net.LinearAttention(y, key, y, None, net.Neg(gates), gates, outputs=2, **heads)[0]
    net.opset = 27
    check(net, out, pulse=3, lanes=2, device=chosen_device)


def test_quantised_onnx_keeps_integers_in_its_rings(chosen_device):
    net, x = one_sequence()

    def rounded(y, zero):
        scaling = (np.float32(0.05), np.int8(zero))
        return net.DequantizeLinear(net.QuantizeLinear(y, *scaling), *scaling)

    weights = net.DequantizeLinear(net.rng.integers(-9, 9, (4, 4, 3), np.int8), np.float32(0.05))
    y = rounded(net.Conv(rounded(x, 7), weights, pads=[1, 1]), -3)
    assert [ring["type"] for ring in check(net, y, device=chosen_device).rings] == ["int8"]


def test_integer_tflite_of_a_fixed_length(chosen_device):
    """Padding is the zero point, and the bits are those of the whole run."""
    rng, model = np.random.default_rng(0), Model()
    graph, scale = model.main, Scale(0.1, 11)
    x = graph.input(rng.integers(-128, 127, (1, 30, 3, 4), np.int8), scale=scale)
    padded = graph.tensor("int8", scale=scale)
    graph.node("PAD", [x, graph.ints([[0, 0], [2, 0], [0, 0], [0, 0]])], padded)
    weights = graph.constant(rng.integers(-9, 9, (4, 3, 3, 4), np.int8), scale=Scale(0.02, 0))
    bias = graph.constant([50, -9, 0, 7], np.int32, Scale(0.002, 0))
    strides = {"padding": 0, "strideW": 1, "strideH": 1}
    options = table("Conv2DOptions", dilationWFactor=1, dilationHFactor=2, **strides)
    y = graph.node("CONV_2D", [padded, weights, bias], graph.tensor("int8", scale=scale), options)
    for op in ("MAX_POOL_2D", "AVERAGE_POOL_2D"):
        options = table("Pool2DOptions", filterWidth=2, filterHeight=3, **strides)
        graph.node(op, [y], graph.output("int8", scale), options)

    want = runnel.Session(model.bytes(), "cpu").run(graph.feeds)
    stream = runnel.Stream(model.bytes(), {graph.name(x): 1}, chosen_device, pulse=4)
    assert_frames_equal(streamed(stream, graph.feeds, rng), want, 0)


def test_an_initial_state_is_read_once_and_a_control_at_every_push():
    net, x = one_sequence()
    y = net.Mul(net.Concat(net.input(1, 4, 2), x, axis=2), net.input(1, 1, 1))
    stream, feeds = net.stream(y, pulse=2), net.feeds(1)
    stream.push(feeds)
    later = {"x": feeds["x"], "x1": feeds["x1"] + 1, "x2": np.float32([[[2]]])}
    (got,) = joined(stream, [stream.push(later), stream.flush()]).values()
    np.testing.assert_allclose(got, 2 * np.concatenate([feeds["x1"], feeds["x"], feeds["x"]], 2))


def test_subnormal_numbers_are_flushed_in_the_stream_alone():
    net, x = one_sequence()
    tiny = np.full((1, 4, 1), 1e-30, np.float32)
    (got,) = net.stream(net.Mul(x, 1e-10)).push({"x": tiny}).values()
    assert not got.any()
    assert (tiny * np.float32(1e-10)).all()


def test_a_step_writes_to_the_callers_arrays(chosen_device):
    net, x = one_sequence()
    y = causal_conv(net, x)
    stream = net.stream(y, lanes=4, pulse=5, device=chosen_device)
    feeds, out = [net.feeds(5) for _ in range(3)], np.empty((3, 1, 4, 5), np.float32)
    stream.push_many([3, 0, 1], {"x": np.stack([f["x"] for f in feeds])}, {y.name: out})
    for row, feed in zip(out, feeds, strict=True):
        assert_frames_equal({y.name: row}, net.whole(feed, y))


# ---- Saved state ----


def stateful_net():
    net, x = one_sequence()
    y = causal_conv(net, convolve(net, x, 3, 4, pads=[1, 1], strides=[2]), 3, 5)
    y = attend(net, y, band(net, 6))
    w = net.weights(1, 4, 4, fan_in=16)
    net.outputs = [net.RNN(net.Transpose(y, perm=[2, 0, 1]), w, w, hidden_size=4)]
    return net, net.feeds(80)


def sealed(body):
    checksum = 0xCBF29CE484222325
    for byte in body:
        checksum = (checksum ^ byte) * 0x100000001B3 % 2**64
    return body + struct.pack("<Q", checksum)


def finish(stream, feeds, start, net):
    return [*push_in_chunks(stream, feeds, net.rng, start=start), stream.flush()]


@pytest.mark.parametrize("position", [2**31 - 3, 2**32 - 3, 2**40 + 1])
def test_positions_pass_32_bits(chosen_device, position):
    net, feeds = stateful_net()
    stream = net.stream(device=chosen_device)
    pieces, state = push_in_chunks(stream, feeds, net.rng, stop=41), stream.save()
    stream.restore(sealed(state[:24] + struct.pack("<q", position) + state[32:-8]))
    got = joined(stream, pieces + finish(stream, feeds, 41, net))
    assert_frames_equal(got, net.whole(feeds))


def test_a_state_of_version_1_continues():
    net, feeds = stateful_net()
    stream = net.stream(pulse=6)
    stream.restore(Path(__file__).with_name("stream_state_v1.bin").read_bytes())  # after 41 frames
    ((got,), (want,)) = (
        joined(stream, finish(stream, feeds, 41, net)).values(),
        net.whole(feeds).values(),
    )
    assert len(got) == 20
    np.testing.assert_allclose(got, want[20:], atol=1e-4)


def test_a_state_moves_between_a_gpu_in_halves_and_the_cpu(gpu):
    net, feeds = stateful_net()
    first, second = net.stream(device=gpu, precision="f16", pulse=4), net.stream()
    pieces = push_in_chunks(first, feeds, net.rng, stop=41)
    second.restore(first.save())
    assert_frames_equal(
        joined(first, pieces + finish(second, feeds, 41, net)), net.whole(feeds), 0.05
    )


def test_a_bad_state_is_refused_and_leaves_the_lane():
    net, feeds = stateful_net()
    stream = net.stream()
    pieces, state = push_in_chunks(stream, feeds, net.rng, stop=41), stream.save()
    other, x = one_sequence()
    bad = [
        ("not the saved state", b""),
        ("version 2", state[:8] + b"\2" + state[9:]),
        ("another model", other.stream(causal_conv(other, x)).save()),
        ("damaged", state[:-1]),
        ("damaged", state[:100] + bytes([state[100] ^ 1]) + state[101:]),
        ("damaged", sealed(state[:-12])),
        ("damaged", sealed(state[:32] + struct.pack("<q", 2**39) + state[40:-8])),
        ("damaged", sealed(state[:24] + struct.pack("<q", 2**62) + state[32:-8])),
    ]
    for reason, data in bad:
        with pytest.raises(runnel.Error, match=reason):
            stream.restore(data)
    assert_frames_equal(joined(stream, pieces + finish(stream, feeds, 41, net)), net.whole(feeds))
