"""Weights that stay packed: which kernels read them, the memory that they take, and what the common
suite (suite/blocks.py) is too small or too well-formed for."""

import importlib
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from command_line import Command
from onnx import TensorProto, helper
from suite import blocks, compare
from suite.graph import Graph

import runnel

BFLOAT16, FLOAT8 = map(
    helper.tensor_dtype_to_np_dtype, (TensorProto.BFLOAT16, TensorProto.FLOAT8E4M3FN)
)
DEPTH, COLUMNS = 1056, 518


def build(case, seed=0):
    return Graph(case.__name__, seed, {case.__name__: case})


def open_session(graph, device="cpu", **options):
    return runnel.Session(graph.model().SerializeToString(), device=device, **options)


def kernels_of(session):
    return [step["kernel"] for step in session.plan()["steps"]]


def any_rows(g, dtype="float32", draw=None):
    return g.input([g.free(1, 6, 201), DEPTH], dtype, draw=draw)


# ---- Large products, at each number of rows ----


def scaled_by_column(g):
    """A pass would fold the factor into weights that were floats."""
    y = blocks.matmul_nbits(g, any_rows(g), COLUMNS, 4, 32)
    return g.Mul(y, g.weights([COLUMNS]))


def rounded_to_int8(g):
    x = any_rows(g, draw=blocks.exact_in_int8)
    return g.Tanh(blocks.matmul_nbits(g, x, COLUMNS, 4, 32, accuracy_level=4))


def eight_bits(g):
    return blocks.matmul_nbits(g, any_rows(g), COLUMNS, 8, 128)


def in_shuffled_groups(g):
    groups = g.rng.permutation(np.arange(DEPTH, dtype=np.int32) // 32)
    return blocks.matmul_nbits(g, any_rows(g), COLUMNS, 4, 32, groups)


def dequantized_to_half(g):
    operands = blocks.blocked_operands(g, [DEPTH, COLUMNS], 0, 32, "float16", ["INT4"])
    return g.MatMul(any_rows(g, "float16"), g.DequantizeLinear(*operands, axis=0, block_size=32))


def halves(g):
    return g.MatMul(any_rows(g, "float16"), g.factor([DEPTH, COLUMNS], "float16", DEPTH, 1))


def floats(g):
    return g.MatMul(g.input([1, DEPTH]), g.factor([DEPTH, COLUMNS], "float32", DEPTH, 1))


# The most bits that each may take for a weight, with its scales, zero points and padding.
BITS = {
    scaled_by_column: 6.5,
    rounded_to_int8: 6.5,
    eight_bits: 9.5,
    in_shuffled_groups: 6.5,
    dequantized_to_half: 5.5,
    halves: 17,
}


def assert_right(graph, got, want, half=False):
    for name in want:
        problem = compare.difference(got[name], want[name], half or graph.uses("float16"))
        assert problem is None, f"{name} {problem}\n{graph}"


def check_on_gpu(case, device, **options):
    """Returns the last kernel at each number of rows, and the bits for a weight."""
    graph = build(case)
    session, cpu = open_session(graph, device, strict=True, **options), open_session(graph)
    kernels = []
    for inputs in graph.runs(repeats=1):
        assert_right(graph, session.run(inputs), cpu.run(inputs), bool(options))
        kernels.append(kernels_of(session)[-1])
    return kernels, 8 * session.plan()["bytes_packed"] / (DEPTH * COLUMNS)


@pytest.mark.parametrize("case", BITS)
def test_every_number_of_rows_shares_the_packed_weights(case):
    graph = build(case)
    alone, shared = open_session(graph, threads=1), open_session(graph, threads=5)
    oracle = compare.oracle(graph)
    for inputs in graph.runs(repeats=1):
        results = alone.run(inputs)
        assert_right(graph, results, oracle(inputs))
        assert kernels_of(alone)[-1].startswith("packed")
        for name, array in shared.run(inputs).items():
            assert array.tobytes() == results[name].tobytes()
    assert 4 < 8 * alone.plan()["bytes_packed"] / (DEPTH * COLUMNS) < BITS[case]


@pytest.mark.slow
@pytest.mark.parametrize("case", [scaled_by_column, eight_bits, dequantized_to_half])
def test_on_gpu(gpu, case):
    kernels, bits = check_on_gpu(case, gpu)
    assert kernels == ["packed_matvec", "packed_matmul", "packed_matmul"]
    assert bits < BITS[case]


def test_floats_on_simulator(simulated):
    assert simulated.submit(check_on_gpu, floats, "cuda").result()[0] == ["matvec"]


@pytest.mark.slow
@pytest.mark.parametrize("case", [scaled_by_column, eight_bits, dequantized_to_half])
def test_on_simulator(simulated, case):
    """With halves, the kernels of the matrix unit must leave these weights alone."""
    kernels, bits = simulated.submit(check_on_gpu, case, "cuda", precision="f16").result()
    assert kernels == ["packed_matvec", "packed_matmul", "packed_matmul"]
    assert bits < BITS[case]


def check_embedding(seed, device):
    graph = build(blocks.packed_embedding, seed)
    session, inputs = open_session(graph, device, strict=True), next(graph.runs())
    assert_right(graph, session.run(inputs), compare.oracle(graph)(inputs))
    return kernels_of(session)


def test_embedding_on_simulator(simulated):
    assert "packed_gather" in simulated.submit(check_embedding, 0, "cuda").result()


# ---- Particular forms ----


def test_a_tied_table_is_held_once():
    def tied(g):
        codes = g.weights([512, 4, 16], "uint8")
        scales, sizes = g.weights([512, 4]), {"bits": 4, "block_size": 32}
        operands = g.Reshape(codes, [512, 64]), g.input([1], "int64", 0, 511), scales
        x = g.contrib("GatherBlockQuantized", *operands, results=[("float32", [1, 128])], **sizes)
        results = [("float32", [1, 512])]
        return g.contrib("MatMulNBits", x, codes, scales, results=results, K=128, N=512, **sizes)

    graph = build(tied)
    session = open_session(graph)
    session.run(next(graph.runs()))
    assert "packed_gather" in kernels_of(session)
    assert 1 <= session.plan()["bytes_packed"] / (512 * 4 * (16 + 4)) < 1.1


@pytest.mark.parametrize("level", [0, 1, 2, 3, 4])
def test_only_accuracy_level_4_may_round_the_activations(level):
    def product(g):
        return blocks.matmul_nbits(g, g.input([3, 256]), 64, 4, 32, accuracy_level=level)

    graph = build(product)
    inputs = next(graph.runs())
    (got,), (want,) = (open_session(graph, d).run(inputs).values() for d in ("cpu", "reference"))
    assert np.abs(got - want).max() < (0.02 if level == 4 else 1e-5)


def test_verify_allows_for_rounded_activations(tmp_path):
    """One huge activation meets weights of zero, and rounds the rest of its group away."""

    def product(g):
        codes = g.rng.integers(0, 16, (8, 1, 32))
        codes[..., 0] = 8
        operands = g.input([1, 32]), blocks.pack(codes, 4), g.weights([8, 1])
        sizes = {"K": 32, "N": 8, "block_size": 32, "accuracy_level": 4}
        return g.contrib("MatMulNBits", *operands, results=[("float32", [1, 8])], **sizes)

    onnx.save(build(product).model(), tmp_path / "model.onnx")
    np.save(tmp_path / "x.npy", np.float32([[1000, *np.linspace(-9, 9, 31)]]))
    Command(tmp_path)("verify", "model.onnx", "x.npy", "--device=cpu")


def test_groups_with_packed_zero_points(each_device):
    """The suite leaves these out, since its oracle misreads them."""
    rng = np.random.default_rng(0)
    codes, zeros = rng.integers(0, 16, (5, 48)), rng.integers(0, 16, (5, 3))
    scales, groups = rng.random((5, 3), np.float32), rng.permutation(48).astype(np.int32) // 16

    def product(g):
        operands = blocks.pack(codes.reshape(5, 3, 16), 4), scales, blocks.pack(zeros, 4), groups
        sizes = {"K": 48, "N": 5, "block_size": 16, "results": [("float32", [2, 5])]}
        return g.contrib("MatMulNBits", g.input([2, 48]), *operands, **sizes)

    graph = build(product)
    inputs = next(graph.runs())
    (x,), (y,) = inputs.values(), open_session(graph, each_device).run(inputs).values()
    np.testing.assert_allclose(y, x @ ((codes - zeros[:, groups]) * scales[:, groups]).T, atol=1e-4)


def test_bfloat16_weights_stay_narrow():
    weights = np.random.default_rng(0).standard_normal((300, 128)).astype(BFLOAT16)

    def product(g):
        x = g.cast(g.input([1, 300], draw=blocks.exact_in_int8), BFLOAT16)
        return g.cast(g.MatMul(x, weights), "float32")

    graph = build(product)
    session, inputs = open_session(graph), next(graph.runs())
    (x,), (y,) = inputs.values(), session.run(inputs).values()
    np.testing.assert_allclose(y, x @ weights.astype(np.float32), rtol=2**-8, atol=1e-4)
    assert session.plan()["bytes_packed"] == weights.nbytes


@pytest.mark.parametrize("block, scale_shape", [(16, [5, 3]), (0, [5, 1]), (0, [1, 1])])
def test_a_table_of_small_floats(each_device, block, scale_shape):
    rng = np.random.default_rng(0)
    table = rng.standard_normal((5, 40)).astype(FLOAT8)
    scales = rng.random(scale_shape, np.float32)

    def lookup(g):
        operands = table, g.input([3], "int64"), scales
        results = [("float32", [3, 40])]
        return g.contrib("GatherBlockQuantized", *operands, results=results, block_size=block)

    graph = build(lookup)
    (name,) = next(graph.runs())
    (got,) = open_session(graph, each_device).run({name: np.array([-1, 5, 2])}).values()
    whole = table.astype(np.float32) * scales.repeat(block or 40, 1)[:, :40]
    np.testing.assert_array_equal(got, [whole[-1], np.zeros(40), whole[2]])


def run_product(**changes):
    """A sound MatMulNBits of 32 by 3, but for the operands and attributes in `changes`."""
    operands = {
        "codes": np.zeros((3, 2, 8), np.uint8),
        "scales": np.ones((3, 2), np.float32),
        "zeros": None,
        "groups": None,
        "bias": np.float32([1, 2, 3]),
    }
    given = [changes.pop(name, usual) for name, usual in operands.items()]
    attributes = {"K": 32, "N": 3, "block_size": 16, **changes}

    def product(g):
        x = g.input([1, 32])
        return g.contrib("MatMulNBits", x, *given, results=[("float32", [1, 3])], **attributes)

    graph = build(product)
    return open_session(graph).run(next(graph.runs())).popitem()[1]


def test_empty_weights_leave_the_bias():
    np.testing.assert_array_equal(run_product(codes=np.zeros((0, 2, 8), np.uint8)), [[1, 2, 3]])


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"bits": 3}, "weights of 3 bits"),
        ({"block_size": 0}, "'block_size' is 0"),
        ({"K": 2**31 - 1, "N": 2**31 - 1}, "too (large|many)|do not hold"),
        ({"weight_prepacked": 1}, "prepacked"),
        ({"codes": np.zeros((3, 2, 7), np.uint8)}, r"do not hold uint4\[3, ?32\]"),
        ({"scales": np.ones(5, np.float32)}, "reshape|view"),
        ({"zeros": np.zeros(2, np.uint8)}, "do not hold"),
        ({"groups": np.full(32, 2, np.int32)}, "names group 2 of 2"),
    ],
)
def test_a_faulty_product_is_refused(changes, message):
    with pytest.raises(runnel.Error, match=message):
        run_product(**changes)


# ---- A pretrained model ----


@pytest.fixture
def decode(monkeypatch):
    """bench/decode.py, which exports the model and steps both engines through it."""
    pytest.importorskip("onnxruntime_genai")
    monkeypatch.syspath_prepend(Path(__file__).resolve().parents[2] / "bench")
    return importlib.import_module("decode")


def with_float_activations(folder, copy):
    model = onnx.load(folder / "model.onnx")
    for node in model.graph.node:
        for attribute in node.attribute:
            if attribute.name == "accuracy_level":
                attribute.i = 1
    onnx.save(model, copy / "model.onnx")
    shutil.copy(folder / "genai_config.json", copy)
    return copy


@pytest.mark.slow
def test_smollm2_at_4_bits(decode, tmp_path):
    """Rounding activations to 8 bits magnifies last-bit differences. So the engines must agree
    closely without it, and with it runnel must stay about as near to that result as its peer."""
    folder, capacity = decode.exported(), 64
    tokenizer = pytest.importorskip("tokenizers").Tokenizer.from_file(
        str(folder / "tokenizer.json")
    )
    chat = "<|im_start|>user\nWhat is the capital of France?<|im_end|>\n<|im_start|>assistant\n"
    ours = decode.Runnel(folder, 2, capacity)
    steps = decode.greedy_steps(ours, np.array(tokenizer.encode(chat).ids), 16)
    text = tokenizer.decode(np.concatenate(steps[1:]).tolist())
    assert text.startswith("The capital of France is Paris")
    assert ours.session.plan()["bytes_packed"] < 1.05 * (folder / "model.onnx.data").stat().st_size

    def logits(engine, folder):
        return decode.replay(engine(folder, 2, capacity), steps)[0]

    exact = with_float_activations(folder, tmp_path)
    want = logits(decode.OnnxRuntime, exact)
    assert decode.relative_error(logits(decode.Runnel, exact), want) < 1e-4
    peer_error = decode.relative_error(logits(decode.OnnxRuntime, folder), want)
    assert decode.relative_error(decode.replay(ours, steps)[0], want) < 1.5 * peer_error
