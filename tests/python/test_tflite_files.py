"""The TFLite file format: ports, signatures, metadata, forms of storage, and damage."""

import contextlib
import io
import zipfile

import flatbuffers
import numpy as np
import pytest
from tflite_suite.case import Case
from tflite_suite.oracle import LiteRT, assert_like_litert, assert_matches
from tflite_suite.writer import ABSENT, Model, Scale, table

import runnel

F32 = np.float32


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def dense_layer(model, x, weights):
    main = model.main
    inputs = [main.input(x, F32, name="x"), weights, ABSENT]
    main.node("FULLY_CONNECTED", inputs, main.output(F32, name="y"), table("FullyConnectedOptions"))


# Ports and signatures


def test_ports_have_declared_forms_and_distinct_names():
    model = Model()
    main = model.main
    x = main.parameter(np.int8, [1, 3], Scale(0.5, -3), name=None, shapeSignature=[-1, 3])
    for _ in range(2):
        main.node("DEQUANTIZE", [x], main.output(F32, name="twin"))
    session = runnel.Session(model.bytes(), device="cpu")

    (port,) = session.inputs
    assert (port.name, port.type, port.shape) == ("tensor_0", "int8", (-1, 3))
    assert (port.quantization.scales, port.quantization.zero_points) == ((0.5,), (-3,))
    results = session.run({port.name: np.full((4, 3), 5, np.int8)})
    assert list(results) == ["twin", "twin#2"]
    np.testing.assert_array_equal(results["twin#2"], np.full((4, 3), 4.0))


def test_signatures_choose_the_subgraph(each_device):
    model = Model()
    for key, op, graph in (("negate", "NEG", model.main), ("square", "SQUARE", model.subgraph())):
        x, y = graph.parameter(F32, [1], name=f"{key}_x:0"), graph.output(F32, name=f"{key}_y:0")
        graph.node(op, [x], y)
        model.signature(key, graph, {"value": x}, {"result": y})
    content, three = model.bytes(), np.array([3], F32)

    assert runnel.Session(content, device=each_device).run({"negate_x:0": three}) == {
        "negate_y:0": -3
    }
    session = runnel.Session(content, device=each_device, signature="square")
    assert session.run({"square_x:0": three}) == {"square_y:0": 9}
    assert session.metadata["signatures"] == "negate\nsquare"
    assert session.metadata["signature.square.inputs"] == "value=square_x:0"
    assert session.metadata["signature.negate.outputs"] == "result=negate_y:0"
    with pytest.raises(runnel.Error, match="no signature 'cube'; the model has negate, square"):
        runnel.Model(content, signature="cube")


def test_unknown_operators_are_listed_at_once():
    model = Model()
    main = model.main
    x = main.parameter(F32, [1])
    main.node("FlexErfc", [x], main.output(F32), b"")
    main.node("Homemade", [x], main.output(F32), b"")
    main.node("MULTINOMIAL", [x], main.output(F32))
    main.node("RESHAPE", [main.parameter("string", [1])], main.output("string"))
    main.node("SIN", [x], main.output(F32))
    model.root.operatorCodes[-1].builtinCode = 999
    with pytest.raises(runnel.Error) as caught:
        runnel.Session(model.bytes(), device="cpu")
    for words in ("FlexErfc (a Flex", "Homemade (", "MULTINOMIAL (", "(strings", "BUILTIN_999 ("):
        assert words in str(caught.value)


# Metadata


def flat_table(builder, fields):
    """A table from {field: value}: bytes, strings, tables, and lists of floats or tables."""

    def child(value):
        if isinstance(value, str):
            return builder.CreateString(value)
        if isinstance(value, dict):
            return flat_table(builder, value)
        if isinstance(value[0], float):
            return builder.CreateNumpyVector(np.array(value, F32))
        items = [child(item) for item in value]
        builder.StartVector(4, len(items), 4)
        for item in reversed(items):
            builder.PrependUOffsetTRelative(item)
        return builder.EndVector()

    offsets = {k: child(value) for k, value in fields.items() if not isinstance(value, int)}
    builder.StartObject(max(fields) + 1)
    for field, value in fields.items():
        if field in offsets:
            builder.PrependUOffsetTRelativeSlot(field, offsets[field], 0)
        else:
            builder.PrependUint8Slot(field, value, 0)
    return builder.EndObject()


def with_metadata(model, concatenated=False):
    normalization = {0: 1, 1: {0: [127.5], 1: [58.5, 57.0, 0.25]}}
    files = [{0: "notes.txt", 2: 1}, {0: "labels.txt", 2: 2}]
    builder = flatbuffers.Builder()
    builder.Finish(
        flat_table(builder, {3: [{2: [{4: [normalization]}], 3: [{6: files}]}]}), b"M001"
    )
    buffer = model.buffer(np.frombuffer(builder.Output(), np.uint8))
    model.root.metadata = [table("Metadata", name="TFLITE_METADATA", buffer=buffer)]

    file = io.BytesIO(b"" if concatenated else model.bytes())
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr(zipfile.ZipInfo("notes.txt"), "not these")
        archive.writestr(zipfile.ZipInfo("labels.txt"), "cat\ndog\n")
    return model.bytes() * concatenated + file.getvalue()


@pytest.mark.parametrize("concatenated", [False, True])
def test_labels_and_normalisation(concatenated):
    metadata = runnel.Model(with_metadata(Case("SIN", "float32", 0).model, concatenated)).metadata
    assert metadata == {"labels": "cat\ndog\n", "input_mean": "127.5", "input_std": "58.5,57,0.25"}


# Forms of storage


def test_buffers_after_the_flatbuffer(each_device):
    model = Case("CONV_2D", "float32", 0).model
    want = LiteRT(model.bytes()).run(model.main.feeds)
    start, tail = 4097, b""  # odd, so that the weights are misaligned too
    for buffer in model.root.buffers[1:]:
        buffer.offset, buffer.size = start + len(tail), len(buffer.data)
        tail, buffer.data = tail + buffer.data.tobytes(), None
    content = model.bytes().ljust(start, b"\0") + tail
    assert_matches(runnel.Session(content, device=each_device).run(model.main.feeds), want)
    with pytest.raises(runnel.Error, match="truncated"):
        runnel.Model(content[:-1])


def sparse_constant(graph, matrix, block, index_type="Int32Vector", by_column=False):
    """Stores the rows of blocks, or the columns, with only the blocks that are not all zero."""
    blocked = [axis for axis in range(2) if block[axis] > 1]
    blocks = matrix.reshape(-1, block[0], matrix.shape[1] // block[1], block[1]).swapaxes(1, 2)
    blocks = blocks.swapaxes(0, 1) if by_column else blocks
    present = blocks.any(axis=(2, 3))
    kind = ("Int32Vector", "Uint16Vector", "Uint8Vector").index(index_type) + 1

    listed = table("DimensionMetadata", format=1, arraySegmentsType=kind, arrayIndicesType=kind)
    listed.arraySegments = table(index_type, values=[0, *np.cumsum(present.sum(axis=1))])
    listed.arrayIndices = table(index_type, values=list(np.nonzero(present)[1]))
    inner = [table("DimensionMetadata", denseSize=block[axis]) for axis in blocked]
    sparsity = table("SparsityParameters", blockMap=blocked)
    sparsity.traversalOrder = [int(by_column), int(not by_column), *range(2, 2 + len(blocked))]
    sparsity.dimMetadata = [table("DimensionMetadata", denseSize=len(blocks)), listed, *inner]
    buffer = graph.model.buffer(blocks[present])
    return graph.tensor(matrix.dtype, matrix.shape, buffer=buffer, sparsity=sparsity)


def sparse_model(rng, dtype, *layout):
    model = Model()
    matrix = (rng.uniform(1, 9, (6, 8)) * (rng.random((6, 8)) < 0.2)).astype(dtype)
    sparse = sparse_constant(model.main, matrix, *layout)
    model.main.node("DENSIFY", [sparse], model.main.output(dtype, name="dense"))
    return model, matrix


@pytest.mark.parametrize("dtype", [F32, np.float16, np.int8])
@pytest.mark.parametrize(
    "layout",
    [((1, 1),), ((1, 4), "Uint16Vector"), ((3, 2), "Uint8Vector"), ((2, 1), "Int32Vector", True)],
)
def test_densify(each_device, rng, dtype, layout):
    model, matrix = sparse_model(rng, dtype, *layout)
    for engine in (LiteRT(model.bytes()), runnel.Session(model.bytes(), device=each_device)):
        (dense,) = engine.run({}).values()
        np.testing.assert_array_equal(dense, matrix, strict=True)


def test_sparse_weights_without_densify(each_device, rng):
    model = Model()
    weights = (rng.normal(size=(6, 8)) * (rng.random((6, 8)) < 0.2)).astype(F32)
    dense_layer(model, rng.normal(size=(2, 8)), sparse_constant(model.main, weights, (1, 4)))
    assert_like_litert(model, each_device)


def assert_is_dense_layer(model, device, weights):
    got = runnel.Session(model.bytes(), device=device).run(model.main.feeds)
    assert_matches(got, {"y": (model.main.feeds["x"] @ weights.T).astype(F32)})


def test_blockwise_weights(each_device, rng):
    model = Model()
    stored, scales = rng.integers(-8, 8, (4, 64)), rng.uniform(0.01, 0.1, (4, 2)).astype(np.float16)
    blocks = table("BlockwiseQuantization", scales=model.main.constant(scales), blockSize=32)
    blocks.zeroPoints = ABSENT
    quantization = table("QuantizationParameters", detailsType=2, details=blocks)
    dense_layer(
        model, rng.normal(size=(3, 64)), model.main.narrow(stored, 4, quantization=quantization)
    )
    assert_is_dense_layer(model, each_device, stored * scales.astype(F32).repeat(32, axis=1))


@pytest.mark.parametrize("bits", [2, 4])
def test_narrow_weights_of_an_odd_count(each_device, rng, bits):
    model, stored = Model(), rng.integers(-(1 << bits - 1), 1 << bits - 1, (3, 7))
    dense_layer(model, rng.normal(size=(2, 7)), model.main.narrow(stored, bits, Scale(0.25)))
    assert_is_dense_layer(model, each_device, stored * 0.25)


def test_old_hybrid_weights_are_signed_though_declared_as_uint8(each_device, rng):
    model, stored = Model(), rng.integers(-127, 128, (3, 8), np.int8)
    weights = model.main.constant(stored.view(np.uint8), scale=Scale(0.004))
    dense_layer(model, rng.normal(size=(2, 8)), weights)
    assert_is_dense_layer(model, each_device, stored * F32(0.004))
    assert_like_litert(model, each_device, slack=0.05)


# Damage


def test_every_truncation_is_named_or_harmless():
    model = Case("CONV_2D", "q_int8/int8 per channel", 0).model
    content, refused = model.bytes(), 0
    want = LiteRT(content).run(model.main.feeds)
    for size in range(8, len(content)):
        try:
            session = runnel.Session(content[:size], device="reference")
        except runnel.Error as error:
            assert "truncated" in str(error)
            refused += 1
        else:
            assert_matches(session.run(model.main.feeds), want)
    assert refused > 0.95 * len(content)


def test_a_buffer_too_small_for_its_shape_is_named():
    model = Case("CONV_2D", "float32", 0).model
    model.root.buffers[1].data = model.root.buffers[1].data[:-4]
    with pytest.raises(runnel.Error, match=r"damaged: tensor 1: it needs \d+ bytes"):
        runnel.Model(model.bytes())


@pytest.mark.parametrize("kind", ["CONV_2D", "LSTM", "STRIDED_SLICE", "sparse", "metadata"])
def test_flipped_bits_give_an_error_or_a_result(rng, kind):
    if kind == "sparse":
        model, _ = sparse_model(rng, F32, (3, 2))
    elif kind == "metadata":
        model = Case("SIN", "float32", 0).model
    else:
        model = Case(kind, "float32" if kind == "STRIDED_SLICE" else "q_int8/int8", 0).model
    content = with_metadata(model) if kind == "metadata" else model.bytes()
    trials, ran = 300, 0
    for position in rng.integers(0, len(content), trials):
        damaged = bytearray(content)
        damaged[position] ^= 1 << rng.integers(8)
        with contextlib.suppress(runnel.Error):
            runnel.Session(damaged, device="reference").run(model.main.feeds)
            ran += 1
    assert 0 < ran < trials
