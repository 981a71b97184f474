"""The CPU's drivers at sizes that span several of their blocks, which the common suite is too small
for: against the oracle, with each instruction set, and bit for bit across thread counts."""

import itertools

import numpy as np
import pytest
from onnx import TensorProto
from suite import CASES, compare
from suite.elementwise import drawn_from
from suite.graph import Graph, random_array

import runnel

SEEDS = 4


def conv(g, x, filters, size, groups=1, **attributes):
    depth = x.shape[1] // groups
    sizes = [size] * (x.rank - 2)
    weights = g.factor([filters, depth, *sizes], "float32", depth * np.prod(sizes), constant=1)
    attributes.setdefault("pads", [size // 2] * 2 * len(sizes))
    return g.Conv(x, weights, g.weights([filters]), group=groups, **attributes)


def any_epilogue(g, y):
    return g.pick(
        lambda: y,
        lambda: g.Relu(g.Add(y, g.input(y.shape))),
        lambda: g.Mul(y, g.Sigmoid(y)),
        lambda: g.PRelu(y, g.weights([y.shape[1]] + [1] * (y.rank - 2))),
    )()


def inverted_residual(g):
    x = g.input([g.pick(1, 2), g.pick(8, 19), g.integer(30, 70), g.pick(9, 57, 230)])
    channels, stride = g.pick(48, 67, 96), g.pick(1, 2)
    wide = conv(g, x, channels, 1)
    wide = g.Clip(wide, 0.0, 6.0) if g.chance() else g.HardSwish(wide)
    return any_epilogue(g, conv(g, wide, channels, g.pick(3, 5), channels, strides=[stride] * 2))


def long_depthwise(g):
    x = g.input([1, 40, g.integer(900, 3000)])
    return any_epilogue(g, conv(g, x, 40, 20, 40, dilations=[g.pick(1, 16)], pads=[300, 0]))


def stream_of_depthwise(g):
    """Many lanes of a few frames, as a row or as a column."""
    channels, size, dilation = g.pick(40, 500), g.integer(2, 9), g.pick(1, 3)
    frames = (size - 1) * dilation + g.integer(1, 4)
    shape = g.pick(lambda x: [x], lambda x: [x, 1], lambda x: [1, x])
    x = g.input([g.pick(1, 37), channels, *shape(frames)])
    weights = g.factor([channels, 1, *shape(size)], "float32", size, constant=1)
    return any_epilogue(g, g.Conv(x, weights, group=channels, dilations=shape(dilation)))


def few_channels(g):
    x = g.input([1, g.pick(3, 4), g.integer(20, 40), g.integer(20, 40)])
    channels = g.integer(5, 8)
    narrow = g.Relu(conv(g, conv(g, x, channels, 3), channels, 1))
    return any_epilogue(g, conv(g, narrow, channels, 3, channels))


def dynamic_range_vector(g):
    depth, columns, dtype = g.integer(200, 300), g.integer(170, 300), g.pick("int8", "uint8")
    flipped, shape = g.integer(0, 1), g.pick((), (columns,))
    scales = random_array(g.rng, shape, "float32", 5e-4, 1e-3)
    codes = g.weights([columns, depth] if flipped else [depth, columns], dtype)
    zeros = np.full(shape, g.integer(0, 127), dtype)
    weights = g.DequantizeLinear(codes, scales, zeros, axis=1 - flipped)
    return g.Relu(g.Gemm(g.input([1, depth]), weights, transB=flipped))


def many_tiles(g):
    x = g.input([g.pick(1, 2), g.pick(32, 45), g.integer(30, 60), g.integer(30, 60)])
    return any_epilogue(g, conv(g, x, g.pick(40, 64), 3, pads=g.integers(4, 0, 2)))


def few_tiles(g):
    return any_epilogue(g, conv(g, g.input([1, g.pick(128, 250), 7, 8]), g.pick(100, 256), 3))


def deep_product(g):
    rows, depth, columns = g.pick(1, 13, 150), g.integer(2000, 3500), g.integer(100, 400)
    y = g.MatMul(g.input([rows, depth]), g.factor([depth, columns], "float32", depth, 0.5))
    return any_epilogue(g, y)


def page_aligned_rows(g):
    rows, depth = g.integer(9, 150), g.pick(1024, 2048)
    weights = g.factor([depth, g.integer(520, 600)], "float32", depth, 1)
    return any_epilogue(g, g.MatMul(g.input([rows, depth]), weights))


def tall_product(g):
    rows, depth, columns = g.integer(500, 3000), g.integer(3, 40), g.pick(3, 24, 700)
    return any_epilogue(
        g, g.MatMul(g.input([rows, depth]), g.weights([depth, columns], low=-1, high=1))
    )


def thin_conv(g):
    x = g.input([1, g.pick(27, 32), g.integer(1000, 5000)])
    return any_epilogue(g, conv(g, x, g.integer(1, 3), 5, dilations=[g.pick(1, 9)]))


def mostly_padding(g):
    """Windows that reach far beyond the image, or that skip most of a padded copy."""
    rank, groups = g.integer(1, 3), g.pick(1, 2)
    x = g.input([g.pick(1, 3), groups * g.pick(17, 96), *(g.integer(5, 13) for _ in range(rank))])
    dilations = [g.pick(1, 4, 14) for _ in range(rank)]
    pads = [d + g.integer(0, 2) for d in dilations * 2]
    strides = [g.integer(1, 3) for _ in range(rank)]
    filters = groups * g.pick(12, 70)
    y = conv(g, x, filters, 3, groups, dilations=dilations, pads=pads, strides=strides)
    return any_epilogue(g, y)


def small_groups(g):
    size, channels = g.pick(2, 4, 8), g.pick(16, 48)
    x = g.input([g.pick(1, 2), channels, g.integer(9, 30), g.integer(9, 30)])
    y = conv(g, x, channels, g.pick(1, 3), channels // size, strides=[g.pick(1, 2)] * 2)
    return any_epilogue(g, y)


def volume_depthwise(g):
    x = g.input([1, 32, g.integer(3, 6), g.integer(5, 12), g.integer(5, 12)])
    return any_epilogue(g, conv(g, x, 32, 3, 32, strides=[1, *[g.pick(1, 2)] * 2]))


def pool_across_channels(g):
    """Local response normalisation, as PyTorch writes it."""
    x = g.input([g.pick(1, 2), 1, g.integer(8, 20), g.integer(9, 30), g.integer(9, 30)])
    return g.AveragePool(x, kernel_shape=g.pick([5, 1, 1], [1, 1, 3], [2, 1, 2]))


def tall_norm(g):
    x = conv(g, g.input([1, 4, g.integer(10, 30), g.integer(10, 30)]), g.pick(40, 300), 1)
    y = g.InstanceNormalization(x, g.weights([x.shape[1]]), g.weights([x.shape[1]]))
    return conv(g, y, 8, 1)


def quantised_elements(g):
    """One input of bytes goes through a table, and two through a formula."""

    def parameters():
        dtype = g.pick("int8", "uint8")
        return np.float32(g.pick(1 / 16, 1 / 64)), np.array(g.integer(0, 127), dtype)

    def real():
        scale, zero = parameters()
        return g.DequantizeLinear(g.input(shape, zero.dtype.name), scale, zero)

    shape = [g.integer(30, 50), g.integer(40, 90)]
    x = real()
    return g.QuantizeLinear(g.Mul(x, g.Abs(x) if g.chance() else real()), *parameters())


def transposed_depthwise(g):
    x, size = g.input([1, 40, g.integer(9, 40), g.integer(9, 120)]), g.integer(2, 4)
    weights = g.factor([40, g.pick(1, 2), size, size], "float32", size * size)
    return g.ConvTranspose(
        x, weights, group=40, strides=g.integers(2, 1, 3), pads=g.integers(4, 0, 1)
    )


def wide_cell(g):
    cell, gates = g.pick((g.GRU, 3), (g.LSTM, 4))
    x, size = g.input([5, g.pick(1, 3), 16]), g.pick(200, 256)
    weights = [g.factor([1, gates * size, depth], "float32", depth, 1) for depth in (16, size)]
    return cell(x, *weights, hidden_size=size)


def transposed_factors(g):
    q, k, v = (g.input([2, 70, 3, 24], low=-1, high=1) for _ in range(3))
    scores = g.MatMul(g.Transpose(q, perm=[0, 2, 1, 3]), g.Transpose(k, perm=[0, 2, 3, 1]))
    return g.MatMul(g.Tanh(scores), g.Transpose(v, perm=[0, 2, 1, 3]))


def byte_convolution(g):
    x = g.input([1, g.pick(3, 32, 51), g.integer(40, 70), g.integer(40, 70)], "uint8")
    weights = g.weights([g.pick(24, 70), x.shape[1], 3, 3], "uint8")
    return g.ConvInteger(x, weights, np.uint8(3), np.uint8(250), pads=[1, 1, 1, 0])


def long_top_k(g):
    """Many ties, among them both zeros, and infinities."""
    values = [*range(-999, 999), -0.0, np.inf, -np.inf]
    x = g.input([3, g.integer(2000, 9000), g.pick(1, 2)], draw=drawn_from(values))
    count = g.pick(1, 7, 32, 33, 300, x.shape[1])
    return g.TopK(x, [count], axis=1, largest=g.integer(0, 1), outputs=2)[0]


def phased_deconv(g):
    """Each stride divides its size, so blocks of outputs are a plain conv's."""
    rank = g.integer(1, 3)
    x = g.input([g.pick(1, 2), g.pick(5, 20), *g.integers(rank, 7, (300, 30, 9)[rank - 1])])
    strides = g.integers(rank, 1, 4)
    sizes = [stride * g.integer(2, 3) for stride in strides]
    pads = [g.integer(0, size - 1) for size in sizes * 2]
    filters = g.pick(1, 3, 6)
    weights = g.factor([x.shape[1], filters, *sizes], "float32", x.shape[1] * 3**rank, constant=1)
    bias = [g.weights([filters])] if g.chance() else []
    return any_epilogue(g, g.ConvTranspose(x, weights, *bias, strides=strides, pads=pads))


def overlap_add(g):
    """An inverse STFT whose hop does not divide its window."""
    x, size = g.input([1, 18, g.integer(3, 30)]), g.pick(2048, 4096)
    weights = g.factor([18, g.pick(1, 2), size], "float32", 18 * 9, constant=1)
    return g.ConvTranspose(x, weights, strides=[441], pads=[g.pick(0, size // 2), 0])


def separate_axes(g):
    x = g.input(g.integers(5, 2, 12))
    axes = g.pick([0, 2], [1, 3, 4], [0, 2, 4], [0, 1, 3])
    return g.node(g.pick("ReduceSum", "ReduceMean", "ReduceMin", "ReduceMax"), x, axes)


def short_rows(g):
    x = g.input([g.pick(1, 3), g.integer(300, 9000), g.integer(2, 4)])
    return g.pick(lambda: g.ReduceSum(x, [2]), lambda: g.Softmax(x), lambda: g.LogSoftmax(x))()


def many_spectra(g):
    length = g.pick(256, 512, 2048)  # at other lengths the oracle is not exact enough
    return g.DFT(g.input([g.integer(9, 70), length, 2]), None, np.int64(1), inverse=g.integer(0, 1))


def byte_pool(g):
    x = g.input([g.pick(1, 2), g.pick(16, 37, 64), *g.integers(2, 9, 50)], g.pick("int8", "uint8"))
    window = {"kernel_shape": g.integers(2, 2, 7), "strides": g.integers(2, 1, 2), "pads": [1] * 4}
    return g.MaxPool(x, **window)


def rows_of_bytes(g):
    """Those that start and end on words move as words."""
    x = g.input([g.integer(2, 300), g.pick(8, 12, 30, 9000)], g.pick("uint8", "int8"))
    start = g.pick(0, 1, 4)
    return g.Concat(g.Slice(x, [start], [start + g.pick(3, 4)], [1]), x, axis=1)


def volume_pool(g):
    x = g.input([2, g.pick(1, 19), *g.integers(3, 9, 30)])
    window = {"kernel_shape": g.integers(3, 2, 5), "strides": g.integers(3, 1, 2), "pads": [1] * 6}
    return g.node(g.pick("MaxPool", "AveragePool"), x, **window)


KERNELS = {
    long_top_k: "select and merge",
    phased_deconv: ("window gemm", "winograd"),
    overlap_add: "gemm and sum",
    separate_axes: "fold columns",
    short_rows: ("fold columns", "columns"),
    many_spectra: "butterflies",
    byte_pool: "fold windows",
    rows_of_bytes: "move",
    volume_pool: "fold windows",
    inverted_residual: "gemm into depthwise",
    long_depthwise: "depthwise",
    stream_of_depthwise: "depthwise in place",
    few_channels: "gemm into depthwise",
    dynamic_range_vector: "packed_matvec",
    many_tiles: "winograd 4x4",
    few_tiles: "winograd",
    deep_product: "gemm",
    page_aligned_rows: "gemm",
    tall_product: "gemm",
    small_groups: ("grouped gemm", "window gemm", "gemm"),  # by the width of a vector
    volume_depthwise: "grouped gemm",
    pool_across_channels: "fold windows",
    tall_norm: "columns",
    thin_conv: "window gemm",
    mostly_padding: "window gemm",
    quantised_elements: ("byte table", "formula"),
    transposed_depthwise: "depthwise",
    wide_cell: "gemm and cell",
    transposed_factors: "gemm",
    byte_convolution: "window gemm",
}
LARGE_CASES = {case.__name__: case for case in KERNELS}


def open_session(graph, device="cpu", **options):
    return runnel.Session(graph.model().SerializeToString(), device=device, **options)


def expect_close(graph, got, want):
    for name in want:
        problem = compare.difference(got[name], want[name], graph.uses("float16"), graph.slack)
        assert problem is None, f"{name} {problem}\n{graph}"


def describe_cpu():
    return next(device for device in runnel.devices() if device["name"] == "cpu")["description"]


@pytest.fixture
def use_kernels(monkeypatch, tmp_path_factory):
    """The package opens a device once for each cache folder, so each choice gets its own."""

    def use(name):
        if name == "avx2" and "avx" not in describe_cpu():
            pytest.skip("this processor has no AVX2")
        monkeypatch.setenv("RUNNEL_CPU_ISA", name)
        monkeypatch.setenv("RUNNEL_CACHE_DIR", str(tmp_path_factory.getbasetemp() / f"isa_{name}"))

    return use


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("name", LARGE_CASES)
@pytest.mark.parametrize("isa", ["", "avx2", "plain"], ids=["best", "avx2", "plain"])
def test_large_case(name, seed, isa, use_kernels):
    use_kernels(isa)
    graph = Graph(name, seed, LARGE_CASES)
    inputs = next(graph.runs())
    alone = open_session(graph, threads=1)
    results = alone.run(inputs)
    expect_close(graph, results, compare.oracle(graph)(inputs))
    kernels = [step["kernel"] for step in alone.plan()["steps"]]
    assert any(kernel.startswith(KERNELS[LARGE_CASES[name]]) for kernel in kernels), kernels
    assert "reference" not in kernels

    for threads in (2, 5):
        for output, shared in open_session(graph, threads=threads).run(inputs).items():
            assert shared.tobytes() == results[output].tobytes()


def best_class(g):
    return g.ArgMax(g.input([2, 21, 30, 40]), axis=g.pick(1, 3))


def thresholded_conv(g):
    x = g.input([1, 8, 20, 20], draw=drawn_from(range(-9, 9)))
    sums = g.Conv(x, np.ones([16, 8, 3, 3], np.float32))
    return g.Cast(g.Greater(sums, 0.5), to=TensorProto.INT64)


def masked_product(g):
    y = g.MatMul(g.input([30, 40]), g.factor([40, 50], "float32", 40, 1))
    mask = g.input(y.shape, "int64", draw=drawn_from([0, 1], "int64"))
    return g.Tanh(g.Mul(y, g.Cast(mask, to=TensorProto.FLOAT)))


@pytest.mark.parametrize("case", [best_class, thresholded_conv, masked_product])
def test_a_cast_of_int64_slows_nothing_else(case):
    graph = Graph(case.__name__, 0, {case.__name__: case})
    inputs = next(graph.runs())
    session = open_session(graph)
    expect_close(graph, session.run(inputs), compare.oracle(graph)(inputs))
    steps = session.plan()["steps"]
    assert [step["op"] for step in steps if step["kernel"] == "reference"] == ["map"]


@pytest.mark.parametrize("inverse", [0, 1])
@pytest.mark.parametrize("length", [1, 2, 3, 8, 30, 49, 97, 400, 960, 1009, 8192])
def test_transforms_of_any_length(length, inverse):
    def case(g):
        return g.DFT(g.input([5, length, 2]), None, np.int64(1), inverse=inverse)

    graph = Graph("transform", 0, {"transform": case})
    inputs = next(graph.runs())
    [got], [x] = open_session(graph).run(inputs).values(), inputs.values()
    want = (np.fft.ifft if inverse else np.fft.fft)(x @ np.array([1, 1j]))
    assert np.linalg.norm(got @ np.array([1, 1j]) - want) < 1e-6 * np.linalg.norm(want)


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("count", [1, 5, 32, 33, 200])
def test_top_k_with_ties_and_nan(count, largest):
    def case(g):
        x = g.input([9, 1000], draw=drawn_from([*range(-99, 99), -0.0, np.inf, -np.inf, np.nan]))
        return g.TopK(x, [count], largest=largest, outputs=2)[1]

    graph = Graph("ties", 0, {"ties": case})
    inputs = next(graph.runs())
    got, want = (open_session(graph, name).run(inputs) for name in ("cpu", "reference"))
    np.testing.assert_equal(got, want)


@pytest.mark.parametrize("name", CASES)
def test_plain_kernels(name, use_kernels):
    use_kernels("plain")
    for seed in range(2):
        graph = Graph(name, seed)
        inputs = next(graph.runs())
        want = open_session(graph, "reference").run(inputs)
        expect_close(graph, open_session(graph, threads=2).run(inputs), want)


@pytest.mark.parametrize("isa", ["", "avx2", "plain"], ids=["best", "avx2", "plain"])
@pytest.mark.parametrize("left", ["uint8", "int8"])
@pytest.mark.parametrize("right", ["uint8", "int8"])
@pytest.mark.parametrize("layer", ["matmul", "conv", "depthwise"])
def test_extreme_bytes_never_saturate(isa, left, right, layer, use_kernels):
    """Any two of these products overflow 16 bits, in one direction or the other."""
    use_kernels(isa)
    depth, rows = 67, 9
    for a, a_zero, b, b_zero in itertools.product(
        *(extremes for dtype in (left, right) for extremes in byte_extremes(dtype))
    ):
        x_shape, weight_shape, terms = {
            "matmul": ([rows, depth], [depth, 35], depth),
            "conv": ([1, depth, 3, rows], [35, depth, 3, 3], 9 * depth),
            "depthwise": ([1, depth, 3, rows], [depth, 1, 3, 3], 9),
        }[layer]
        operands = np.full(weight_shape, b), a_zero, b_zero

        def case(g, x_shape=x_shape, operands=operands):
            if layer == "matmul":
                return g.MatMulInteger(g.input(x_shape, left), *operands)
            groups = depth if layer == "depthwise" else 1
            return g.ConvInteger(g.input(x_shape, left), *operands, group=groups)

        graph = Graph(layer, 0, {layer: case})
        session = open_session(graph, threads=1)
        [sums] = session.run(dict.fromkeys(next(graph.runs()), np.full(x_shape, a))).values()
        assert np.all(sums == terms * (int(a) - int(a_zero)) * (int(b) - int(b_zero)))
        assert all(step["kernel"] != "reference" for step in session.plan()["steps"])


def byte_extremes(dtype):
    """Values, and zero points."""
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return np.array([low, high], dtype), np.array([low, (low + high + 1) // 2, high], dtype)


def test_the_environment_chooses_the_kernels(use_kernels):
    use_kernels("plain")
    assert "plain kernels" in describe_cpu()
    use_kernels("abacus")
    with pytest.raises(runnel.Error, match="RUNNEL_CPU_ISA is 'abacus'"):
        open_session(Graph("few_tiles", 0, LARGE_CASES))
