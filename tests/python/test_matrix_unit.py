"""Runs the float16 kernels for NVIDIA's matrix units against the reference kernels: on a card if
there is one, and on tests/cuda_simulator. Each case names the kernels that must run it.

    pytest tests/python/test_matrix_unit.py --seeds 20 -k simulator
"""

import math
import os
import re

import numpy as np
import pytest
from onnx import TensorProto
from suite import compare
from suite.graph import Graph

import runnel

CASES = {}
KERNELS = {}
CARD_SEEDS = 3
LARGE = 3e6  # multiply-adds for each multiprocessor, as in src/gpu/mma/large.c


def case(*kernels):
    def register(function):
        CASES[function.__name__] = function
        KERNELS[function.__name__] = kernels
        return function

    return register


def is_simulated():
    return "SIMULATOR_FOLDER" in os.environ


# ---- Layers ----


def image(g, channels, extents, dtype="float32"):
    """Channels-last in memory, as it would be after any earlier layer."""
    x = g.input([g.integer(1, 2), *extents, channels], dtype)
    return g.Transpose(x, perm=[0, x.rank - 1, *range(1, x.rank - 1)])


def channels_last(g, y):
    return g.Transpose(y, perm=[0, *range(2, y.rank), 1])


def conv(g, x, columns, taps, group=1, **attributes):
    shape = [columns, x.shape[1] // group, *taps]
    weights = g.factor(shape, x.dtype, math.prod(shape[1:]), constant=1)
    bias = g.weights([columns], x.dtype) if g.chance(0.8) else None
    return g.Conv(x, weights, bias, group=group, **attributes)


def any_conv(g, x, columns, group=1):
    rank = x.rank - 2
    window = {"strides": g.integers(rank, 1, 2), "dilations": g.integers(rank, 1, 2)}
    pads = g.integers(2 * rank, 0, 3)
    return conv(g, x, columns, g.integers(rank, 1, 3), group, pads=pads, **window)


def depthwise(g, x):
    taps, channels = g.pick([3, 3], [3, 3], [5, 5], [2, 3]), x.shape[1]
    return conv(g, x, channels, taps, channels, strides=g.integers(2, 1, 2), auto_pad="SAME_UPPER")


def expansion(g, extents):
    y = conv(g, image(g, g.pick(8, 16, 40), extents), g.pick(20, 32, 72), [1, 1])
    return g.Clip(g.Add(y, g.input([y.shape[1], 1, 1])), -1, 6)


def dense(g, x, columns):
    product = g.MatMul(x, g.factor([x.shape[-1], columns], x.dtype, x.shape[-1], constant=1))
    return g.Add(product, g.weights([columns], x.dtype))


def attend(g, q, k, v, mask=None):
    scores = g.Mul(g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2])), 0.125)
    return g.MatMul(g.Softmax(g.Add(scores, mask) if mask else scores), v)


def padding_mask(rng, shape):
    mask = np.where(rng.random(shape) < 0.7, -np.inf, 0).astype(np.float32)
    mask[..., -1] = 0
    return mask


# ---- Cases ----


@case("mma_conv")
def window_of_any_form(g):
    x = image(g, g.pick(8, 24, 32, 96), g.integers(2, 5, 15), "float16")
    y = channels_last(g, any_conv(g, x, g.pick(4, 20, 48, 132)))
    return g.Relu(g.Add(y, g.input(y.shape, y.dtype)))


@case("mma_conv")
def odd_channels(g):
    x = image(g, g.pick(1, 5, 12, 35), g.integers(g.integer(1, 2), 5, 20))
    return g.Sigmoid(channels_last(g, any_conv(g, x, g.pick(1, 7, 18, 33))))


@case("mma_conv")
def planar_stem(g):
    x = g.input([g.integer(1, 2), g.pick(2, 3), *g.integers(2, 9, 30)])
    return channels_last(g, any_conv(g, x, g.pick(16, 24)))


@case("mma_conv")
def groups(g):
    count = g.integer(2, 5)
    x = image(g, count * g.pick(4, 8, 16), g.integers(2, 5, 9), "float16")
    return channels_last(g, any_conv(g, x, count * g.pick(3, 8, 20), count))


@case("mma_conv")
def long_sum(g):
    x = image(g, g.pick(200, 256, 544), g.integers(2, 2, 5), "float16")
    return channels_last(g, conv(g, x, g.pick(16, 40), [3, 3], pads=[1] * 4))


@case("mma_conv")
def many_rows(g):
    """Enough to keep the device busy, so that operands are staged. Warpgroups need whole octets."""
    side = 22 if is_simulated() else 160
    x = image(g, g.pick(64, 72), [side, side + g.integer(0, 5)], "float16")
    return channels_last(g, conv(g, x, g.pick(116, 124), [2, 2], pads=[1, 0, 0, 1]))


def large_extents(g, work_per_pixel):
    """Of an image with enough multiply-adds for the device to count the product as large."""
    pixels = max(
        LARGE * (4 if is_simulated() else 144) / work_per_pixel, 520 if is_simulated() else 16500
    )
    if 2048 < pixels <= 8192 or 32768 < pixels <= 131072:
        pixels = 8200 if pixels <= 8192 else 131080  # open extents count as a quarter of the limit
    width = g.integer(9, 40)
    return [math.ceil(pixels / width), width]


@case("wgmma_conv")
def large_with_shared_patch(g):
    channels, columns, taps = g.pick(64, 128, 192), g.pick(40, 64, 136, 256), g.integers(2, 2, 3)
    x = image(g, channels, large_extents(g, channels * columns * math.prod(taps)), "float16")
    y = conv(g, x, columns, taps, dilations=g.integers(2, 1, 2), auto_pad="SAME_LOWER")
    return g.Relu(channels_last(g, y))


@case("wgmma_conv")
def large_window_of_any_form(g):
    channels, columns = g.pick(40, 64, 136), g.pick(48, 128, 200)
    x = image(g, channels, large_extents(g, channels * columns), "float16")
    window = {"strides": g.pick([1, 2], [2, 1]), "pads": g.integers(4, 1, 2)}
    return channels_last(g, conv(g, x, columns, g.pick([1, 2], [3, 1], [2, 2]), **window))


@case("wgmma_conv")
def large_groups(g):
    count, channels, columns = g.integer(2, 3), g.pick(40, 64), g.pick(48, 72)
    x = image(g, count * channels, large_extents(g, count * channels * columns * 3), "float16")
    return channels_last(
        g, conv(g, x, count * columns, [3, g.pick(1, 3)], count, auto_pad="SAME_UPPER")
    )


@case("wgmma_conv")
def large_with_residual(g):
    terms, columns = g.pick(64, 200, 704), g.pick(64, 256, 328)
    y = dense(g, g.input([*large_extents(g, terms * columns), terms], "float16"), columns)
    return g.Relu(g.Add(y, g.input(y.shape, y.dtype)))


@case("wgmma_conv")
def large_with_shortcut(g):
    """Both convs are one sum, whichever comes first."""
    columns, stride, channels = g.pick(64, 200), g.integer(1, 2), [g.pick(64, 192) for _ in "ab"]
    extents = large_extents(g, min(channels) * columns)
    x = g.Transpose(g.input([2, *extents, channels[0]], "float16"), perm=[0, 3, 1, 2])
    wide = g.input([2, *(stride * extent for extent in extents), channels[1]], "float16")
    paths = [(x, 1), (g.Transpose(wide, perm=[0, 3, 1, 2]), stride)][:: g.pick(1, -1)]
    a, b = (conv(g, source, columns, [1, 1], strides=[step] * 2) for source, step in paths)
    return channels_last(g, g.Relu(g.Add(a, b)))


@case("wgmma_conv", "wgmma_conv")
def large_with_addend_used_twice(g):
    x = g.input([*large_extents(g, 128 * 128), 128], "float16")
    a, b = dense(g, x, 128), dense(g, g.input(x.shape, x.dtype), 128)
    return g.Mul(g.Add(a, b), g.pick(a, b))


@case("wgmma_conv")
def large_with_few_rows(g):
    x = g.input([g.integer(65, 128), g.pick(512, 600)], "float16")
    return g.Gelu(dense(g, x, g.pick(136, 256) if is_simulated() else 2304))


@case("wgmma_conv", "wgmma_conv", "warp_norm")
def large_feed_forward(g):
    """Few rows, and the norm adds up parts of the second sum."""
    x = g.input([g.integer(65, 130), g.pick(512, 600) if is_simulated() else 768], "float16")
    y = dense(
        g, g.Relu(dense(g, x, 1280 if is_simulated() else 3072)), 72 if is_simulated() else 768
    )
    return g.LayerNormalization(y, g.weights([y.shape[1]], x.dtype))


@case("interleave", "wgmma_conv")
def large_planar_stem(g):
    channels, columns, side = g.pick(3, 3, 7, 12), g.pick(48, 64), g.pick(6, 7)
    height, width = large_extents(g, channels * columns * side * side)
    strides, dilations = [g.integer(1, 2), g.pick(1, 2, 2, 3, 4, 8)], [1, g.pick(1, 1, 1, 2)]
    x = g.input([1, channels, strides[0] * height + side, strides[1] * width + 2 * side])
    window = {"strides": strides, "dilations": dilations, "pads": g.integers(4, 0, 3)}
    return channels_last(g, conv(g, x, columns, [side, side], **window))


@case("interleave", "wgmma_conv")
def large_rows_of_floats(g):
    terms, columns = g.pick(100, 256, 333), g.pick(64, 200)
    return dense(g, g.input([*large_extents(g, terms * columns), terms]), columns)


@case("mma_conv")
def short_sum(g):
    return dense(g, g.input([g.integer(2, 8), 64], "float16"), 12)


@case("mma_conv")
def classifier(g):
    terms, classes = g.pick(72, 1280), g.pick(10, 100)
    weights = g.factor([classes, terms], "float32", terms, constant=1)
    return g.Gemm(g.input([1, terms]), weights, g.weights([classes]), transB=1)


@case("mma_conv")
def strided_rows(g):
    x = g.input([*g.integers(3, 4, 9), g.pick(16, 40)], "float16")
    rows = g.Slice(x, [1, 0, 1], [9, 9, 9], [0, 1, 2], g.integers(3, 1, 3))
    return dense(g, rows, g.pick(8, 52))


@case("mma_conv")
def free_extents(g):
    x = image(g, 16, [g.free(7, 12, 1), g.free(9, 6, 30)], "float16")
    return channels_last(g, conv(g, x, 24, [3, 3], strides=[1, 2], auto_pad="SAME_UPPER"))


def symmetric_bytes(g, shape):
    """Weights, and their zero point."""
    dtype = g.pick("int8", "uint8")
    return g.weights(shape, dtype), np.array(128 * (dtype == "uint8"), dtype)


def zero_point(g, x):
    return np.array(g.pick(0, 3, 127, -100 if x.dtype == np.int8 else 200), x.dtype)


@case("mma_conv")
def conv_of_bytes(g):
    count, channels = g.pick(1, 1, 2), g.pick(16, 48, 128)
    x = image(g, count * channels, g.integers(2, 5, 15), g.pick("int8", "uint8"))
    weights, zero = symmetric_bytes(g, [count * g.pick(3, 16, 40), channels, *g.integers(2, 1, 3)])
    window = {"strides": g.integers(2, 1, 2), "pads": g.integers(4, 0, 2), "group": count}
    return channels_last(g, g.ConvInteger(x, weights, zero_point(g, x), zero, **window))


@case("mma_conv")
def matmul_of_bytes(g):
    x = g.input([g.pick(1, 30, 500), g.pick(32, 80, 1024)], g.pick("int8", "uint8"))
    weights, zero = symmetric_bytes(g, [x.shape[1], g.pick(5, 64, 128)])
    y = g.MatMulInteger(x, weights, zero_point(g, x), zero)
    return g.Add(y, g.weights([y.shape[1]], "int32"))


@case("map", "mma_conv")
def matmul_of_bfloats(g):
    """Its numbers are beyond the range of halves."""
    x = g.Cast(g.input([g.size(), g.pick(24, 256)], "float32", -1e6, 1e6), to=TensorProto.BFLOAT16)
    weights = g.Cast(g.weights([x.shape[1], g.pick(7, 48)]), to=TensorProto.BFLOAT16)
    return g.Cast(g.MatMul(x, weights), to=TensorProto.FLOAT)


@case("mma_conv_window")
def expansion_and_depthwise(g):
    y = channels_last(g, depthwise(g, expansion(g, g.integers(2, 3, 24))))
    return g.Relu(g.Add(y, g.input(y.shape)))


@case("mma_conv_window")
def expansion_of_free_extents(g):
    x = g.Transpose(g.input([1, g.free(14, 4, 20), g.free(9, 10, 3), 8]), perm=[0, 3, 1, 2])
    return channels_last(g, depthwise(g, g.Relu(conv(g, x, 20, [1, 1]))))


@case("mma_conv_window")
def stem_and_pool(g):
    x = g.input([g.integer(1, 2), 3, *g.integers(2, 17, 40)])
    y = conv(g, x, g.pick(16, 36), [7, 7], strides=[2, 2], pads=[3] * 4)
    if g.chance(0.3):
        return channels_last(g, g.AveragePool(y, kernel_shape=[2, 3], strides=[2, 2]))
    return channels_last(g, g.MaxPool(y, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4))


@case("mma_conv_window")
def expansion_and_mean(g):
    return g.GlobalAveragePool(expansion(g, g.integers(2, 2, 8)))


@case("patch_window")
def depthwise_alone(g):
    x = image(g, g.pick(4, 24, 40), [g.pick(3, 14, g.free(9, 20)), g.integer(3, 20)], "float16")
    return g.Relu(channels_last(g, depthwise(g, x)))


@case("mma_attention")
def cross_attention(g):
    heads, queries, keys = g.integer(1, 3), g.size(50), g.pick(5, 16, 70, 150)
    width = g.pick(8, 40, 64, 128)
    q = g.input([2, heads, queries, width], "float16")
    k = g.input([2, g.pick(1, heads), keys, width], "float16")
    return attend(g, q, k, g.input([2, heads, keys, g.pick(24, width)], "float16"))


@case("mma_attention")
def attention_of_any_width(g):
    queries, keys = g.size(40), g.pick(5, 16, 70)
    key_width, value_width = (g.pick(3, 20, 26, 136, 256, 300) for _ in range(2))
    dtype = g.pick("float16", "float32")
    q, k = (
        g.factor([1, 2, n, key_width], dtype, key_width**0.5, constant=0) for n in (queries, keys)
    )
    return attend(g, q, k, g.input([1, 2, keys, value_width], dtype))


@case("mma_conv", "mma_attention", "mma_conv", "warp_norm")
def transformer_layer(g):
    tokens, heads, width = g.pick(20, 33, g.free(40, 9, 17)), g.integer(2, 3), g.pick(16, 64)
    x = g.input([2, tokens, heads * width])
    mask = g.input([2, 1, 1, tokens], draw=padding_mask)
    q, k, v = (
        g.Transpose(g.Reshape(dense(g, x, heads * width), [2, -1, heads, width]), perm=[0, 2, 1, 3])
        for _ in range(3)
    )
    mixed = g.Transpose(attend(g, q, k, v, mask), perm=[0, 2, 1, 3])
    y = g.Add(dense(g, g.Reshape(mixed, [2, -1, heads * width]), heads * width), x)
    return g.LayerNormalization(y, g.weights([heads * width]), g.weights([heads * width]))


@case("mma_attention")
def queries_masked_throughout(g):
    q, k, v = (g.input([2, 20, 16]) for _ in range(3))
    mask = g.input([2, 20, 1], draw=padding_mask_of_queries)
    weights = g.Softmax(g.Add(g.MatMul(q, g.Transpose(k, perm=[0, 2, 1])), mask))
    return g.MatMul(g.Where(g.IsNaN(weights), np.float32(0), weights), v)


def padding_mask_of_queries(rng, shape):
    return padding_mask(rng, shape[:-1])[..., None]


@case("mma_conv", "warp_norm")
def long_sum_and_norm(g):
    """The norm adds up parts of the sum."""
    rows, width = g.pick(1, 8, g.free(7, 20)), g.pick(12, 16)
    x = g.input([rows, g.pick(6144, 9216)], "float16")
    weights = g.factor([width, x.shape[1]], x.dtype, x.shape[1], constant=1)
    y = g.Gemm(x, weights, g.pick(None, g.weights([width], x.dtype)), transB=1)
    y = g.Add(g.pick(lambda: y, lambda: dense(g, x, width))(), g.input([rows, width], x.dtype))
    return g.LayerNormalization(y, g.weights([width], x.dtype))


@case("warp_norm")
def layer_norm(g):
    width = g.pick(4, 20, 96, 132, 768)
    return g.LayerNormalization(g.input([g.size(), width]), g.weights([width]))


def scaled_by_convs(g, x, hidden):
    y = conv(g, g.GlobalAveragePool(x), hidden, [1] * (x.rank - 2))
    y = conv(g, g.Mul(y, g.Sigmoid(y)), x.shape[1], [1] * (x.rank - 2))
    return g.Mul(x, g.pick(g.Sigmoid, g.HardSigmoid)(y))


@case("squeeze", "excite")
def squeeze_excite(g):
    extents = g.pick([7, 7], [13, 15], [250], [g.free(5, 19, 2), 9])
    channels = g.pick(4, 24, 72)
    x = g.input([1 if channels > 32 else 2, *extents, channels], g.pick("float16", "float32"))
    x = g.Transpose(x, perm=[0, x.rank - 1, *range(1, x.rank - 1)])
    y = scaled_by_convs(g, x, g.pick(1, 6, 40, 256))
    return channels_last(g, g.Relu(g.Add(y, x)) if g.chance(0.5) else y)


@case("squeeze", "excite")
def squeeze_excite_by_matmuls(g):
    """Each layer's epilogue has an input that differs from image to image."""
    channels, hidden = g.pick(12, 36), g.pick(12, 33)
    x = g.input([2, g.pick(9, 130), channels], "float16")
    y = dense(g, g.ReduceMean(x, [1], keepdims=0), hidden)
    y = g.Relu(g.Add(y, g.input(y.shape, y.dtype)))
    y = g.Gemm(y, g.factor([channels, hidden], x.dtype, hidden, constant=1), transB=1)
    y = g.Tanh(g.Sub(y, g.input(y.shape, y.dtype)))
    return g.Mul(g.Unsqueeze(y, [1]), x)


@case("reduce", "mma_conv", "mma_conv", "map")
def scales_that_are_wanted_too(g):
    x = g.input([2, 90, 8], "float16")
    scales = dense(g, g.Relu(dense(g, g.ReduceMean(x, [1]), 4)), 8)
    return g.Mul(x, scales), scales


# ---- Running them ----


def problem_of(name, seed, device, **options):
    """What is wrong with the case on this device, or None."""
    graph = Graph(name, seed, CASES)
    model = graph.model().SerializeToString()
    is_large = name == "many_rows" or name.startswith("large")
    reference = runnel.Session(model, device="cpu" if is_large else "reference")
    session = runnel.Session(model, device=device, precision="f16", strict=True, **options)
    for inputs in graph.runs(repeats=1 if is_simulated() else 3):
        results = session.run(inputs)
        kernels = tuple(step["kernel"] for step in session.plan()["steps"])
        if kernels != KERNELS[name]:
            return f"ran {kernels}, not {KERNELS[name]}\n{graph}"
        for output, want in reference.run(inputs).items():
            if problem := compare.difference(results[output], want, half=True):
                return f"{output} {problem}\n{graph}"
    return None


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        usual = CARD_SEEDS if "matrix_card" in metafunc.fixturenames else 1
        asked = metafunc.config.getoption("seeds") or str(usual)
        metafunc.parametrize("seed", range(*map(int, asked.split(":"))))


@pytest.fixture
def matrix_card():
    for device in runnel.devices():
        if device["name"].startswith("cuda") and "(sm_7" not in device["description"]:
            return device["name"]
    pytest.skip("no NVIDIA card of compute capability 8.0 or later")


@pytest.mark.parametrize("name", CASES)
def test_on_card(matrix_card, name, seed):
    assert not (problem := problem_of(name, seed, matrix_card)), problem


def test_replayed_branches_give_what_launches_in_a_row_do(matrix_card):
    """There are more launches than one set of branches holds, and tensors share memory."""

    def branches(g):
        x = image(g, 32, [20, 20], "float16")
        for _ in range(12):
            arms = [conv(g, x, 8, [side] * 2, auto_pad="SAME_UPPER") for side in (1, 3, 5, 7)]
            x = g.Concat(*(conv(g, g.Relu(arm), 8, [1, 1]) for arm in arms), axis=1)
        return x

    graph = Graph("branches", 0, {"branches": branches})
    session = runnel.Session(graph.model().SerializeToString(), device=matrix_card, strict=True)
    inputs = next(graph.runs())
    first, *replayed = (next(iter(session.run(inputs).values())) for _ in range(50))
    assert first.std() > 0 and all(np.array_equal(first, result) for result in replayed)


@pytest.mark.parametrize("name", CASES)
def test_on_simulator(simulated, name, seed):
    assert not (problem := simulated.submit(problem_of, name, seed, "cuda").result()), problem


def verdicts(name):
    graph = Graph(name, 0, CASES)
    model = graph.model().SerializeToString()
    session = runnel.Session(model, "cuda", precision="f16", verify=True)
    session.run(next(graph.runs()))
    return session.plan()["steps"]


def test_verify_judges_a_block_of_several_nodes(simulated):
    last = simulated.submit(verdicts, "squeeze_excite_by_matmuls").result()[-1]
    assert last["kernel"] == "excite" and 0 < last["error"] < last["tolerance"]


def spread_of_nan(device):
    """Where the result is NaN for one such pixel: on the device, and on the CPU."""

    def stem(g):
        x = g.input([1, 3, 8, 1100])
        return conv(g, x, 64, [7, 7], strides=[2, 2], pads=[3] * 4)

    graph = Graph("stem", 0, {"stem": stem})
    inputs = next(graph.runs())
    next(iter(inputs.values()))[0, 1, 4, 100] = np.nan
    model = graph.model().SerializeToString()
    sessions = [runnel.Session(model, device=device, precision="f16"), runnel.Session(model, "cpu")]
    masks = [np.isnan(*session.run(inputs).values()) for session in sessions]
    assert "interleave" in [step["kernel"] for step in sessions[0].plan()["steps"]]
    return masks


def test_nan_stays_within_the_windows_that_hold_it(simulated):
    got, want = simulated.submit(spread_of_nan, "cuda").result()
    assert want.any() and np.array_equal(got, want)


def test_many_rows_are_staged(simulated, simulator_folder):
    assert not simulated.submit(problem_of, "many_rows", 0, "cuda").result()
    assert any("#define STAGED 1" in source.read_text() for source in simulator_folder.glob("*.cu"))


def test_a_long_sum_is_split(simulated, simulator_folder):
    assert not simulated.submit(problem_of, "long_sum_and_norm", 0, "cuda").result()
    assert any(
        re.search("#define PARTS [2-9]", cu.read_text()) for cu in simulator_folder.glob("*.cu")
    )


def compilations_with_tuning(cache_dir):
    graph = Graph("short_sum", 0, CASES)
    options = {"device": "cuda", "precision": "f16", "tune": True, "cache_dir": cache_dir}
    session = runnel.Session(graph.model().SerializeToString(), **options)
    session.run(next(graph.runs()))
    return session.plan()["kernels_compiled"]


def test_tuning_tries_rivals_and_remembers_the_winner(simulated, tmp_path):
    assert simulated.submit(compilations_with_tuning, str(tmp_path)).result() > 1
    options = {"tune": True, "cache_dir": str(tmp_path)}
    assert not simulated.submit(problem_of, "short_sum", 0, "cuda", **options).result()
    choices = [
        path for path in tmp_path.rglob("*") if path.is_file() and b".so" not in path.read_bytes()
    ]
    assert len(choices) == 1
