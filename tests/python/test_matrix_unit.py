"""Runs the float16 kernels for NVIDIA's matrix units against the reference kernels: on a card if
there is one, and on tests/cuda_simulator. Each case names the kernels that must run it.

    pytest tests/python/test_matrix_unit.py --seeds 20 -k simulator
"""

import math
import os

import numpy as np
import pytest
import simulator
from suite import compare
from suite.graph import Graph

import runnel

CASES = {}
KERNELS = {}
CARD_SEEDS = 3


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
    """Enough to keep the device busy, so that operands are staged."""
    side = 22 if is_simulated() else 160
    x = image(g, g.pick(64, 72), [side, side + g.integer(0, 5)], "float16")
    return channels_last(g, conv(g, x, g.pick(120, 128), [2, 2], pads=[1, 0, 0, 1]))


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


@case("warp_norm")
def layer_norm(g):
    width = g.pick(4, 20, 96, 132, 768)
    return g.LayerNormalization(g.input([g.size(), width]), g.weights([width]))


# ---- Running them ----


def problem_of(name, seed, device, **options):
    """What is wrong with the case on this device, or None."""
    graph = Graph(name, seed, CASES)
    model = graph.model().SerializeToString()
    reference = runnel.Session(model, device="cpu" if name == "many_rows" else "reference")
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
        usual = CARD_SEEDS if "card" in metafunc.fixturenames else 1
        asked = metafunc.config.getoption("seeds") or str(usual)
        metafunc.parametrize("seed", range(*map(int, asked.split(":"))))


@pytest.fixture
def card():
    for device in runnel.devices():
        if device["name"].startswith("cuda") and "(sm_7" not in device["description"]:
            return device["name"]
    pytest.skip("no NVIDIA card of compute capability 8.0 or later")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("simulator")


@pytest.fixture(scope="module")
def simulated(folder):
    with simulator.start(folder) as process:
        yield process


@pytest.mark.parametrize("name", CASES)
def test_on_card(card, name, seed):
    assert not (problem := problem_of(name, seed, card)), problem


@pytest.mark.parametrize("name", CASES)
def test_on_simulator(simulated, name, seed):
    assert not (problem := simulated.submit(problem_of, name, seed, "cuda").result()), problem


def test_many_rows_are_staged(simulated, folder):
    assert not simulated.submit(problem_of, "many_rows", 0, "cuda").result()
    assert any("#define STAGED 1" in source.read_text() for source in folder.glob("*.cu"))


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
