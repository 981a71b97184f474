"""The ways in which an ONNX file can hold a model, and what happens when it is damaged."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node
from onnx_cases import CASES
from onnx_cases.case import Draw
from onnx_models import assert_matches_peer, make_graph, make_model

import runnel

X = np.float32([[1, -2, 3], [-4, 5, -6]])


def run(model, **inputs):
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return runnel.Session(source, "cpu").run(inputs)


def returning(tensor):
    """A model whose output y is the given initializer."""
    graph = make_graph([make_node("Identity", ["w"], ["y"])], {}, ["y"])
    sparse = isinstance(tensor, onnx.SparseTensorProto)
    (graph.sparse_initializer if sparse else graph.initializer).append(tensor)
    return make_model(graph, 21)


# ---- Functions ----


def function(name, inputs, outputs, nodes, **more):
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("local", 1)]
    return helper.make_function("local", name, inputs, outputs, nodes, opsets, **more)


def referring(node, name, argument, kind=onnx.AttributeProto.FLOAT):
    node.attribute.append(onnx.AttributeProto(name=name, ref_attr_name=argument, type=kind))
    return node


def test_functions_take_arguments_defaults_and_absent_inputs():
    leaky = referring(make_node("LeakyRelu", ["x"], ["t"]), "alpha", "slope")
    inner = function(
        "Inner",
        ["x", "low", "high"],
        ["y", "t"],
        [leaky, make_node("Clip", ["t", "low", "high"], ["y"])],
        attribute_protos=[helper.make_attribute("slope", 0.5)],
    )
    call = referring(make_node("Inner", ["x"], ["y"], domain="local"), "slope", "factor")
    outer = function("Outer", ["x"], ["y"], [call], attributes=["factor"])
    nodes = [
        make_node("Inner", ["x", "", "t"], ["capped", "default"], domain="local"),
        make_node("Outer", ["x"], ["passed_on"], domain="local", factor=2.0),
    ]
    graph = make_graph(nodes, {"x": X}, ["capped", "default", "passed_on"], {"t": np.float32(2)})
    results = run(make_model(graph, functions=[inner, outer]), x=X)
    assert results["default"].tolist() == [[1, -1, 3], [-2, 5, -3]]
    assert results["capped"].tolist() == [[1, -1, 2], [-2, 2, -3]]
    assert results["passed_on"].tolist() == [[1, -4, 3], [-8, 5, -12]]


def test_overloads_are_told_apart():
    forms = [
        function("F", ["x"], ["y"], [make_node(op, ["x"], ["y"])], overload=op)
        for op in ("Abs", "Neg")
    ]
    nodes = [make_node("F", ["x"], [op], domain="local", overload=op) for op in ("Abs", "Neg")]
    results = run(make_model(make_graph(nodes, {"x": X}, ["Abs", "Neg"]), functions=forms), x=X)
    np.testing.assert_array_equal(results["Abs"], abs(X))
    np.testing.assert_array_equal(results["Neg"], -X)


def test_a_function_that_calls_itself_is_an_error():
    call = make_node("F", ["x"], ["y"], domain="local")
    model = make_model(
        make_graph([call], {"x": X}, ["y"]), 18, [function("F", ["x"], ["y"], [call])]
    )
    with pytest.raises(runnel.Error, match="nest more than"):
        run(model, x=X)


# ---- Weights ----


def external(location, offset):
    tensor = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=X.shape)
    tensor.data_location = TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value=location)
    tensor.external_data.add(key="offset", value=str(offset))
    return returning(tensor).SerializeToString()


def test_external_data_beyond_four_gigabytes(tmp_path):
    offset = 2**32 + 1  # misaligned too; the file is a hole up to there
    with (tmp_path / "weights").open("wb") as file:
        file.seek(offset)
        file.write(X.tobytes())
    (tmp_path / "model.onnx").write_bytes(external("weights", offset))
    np.testing.assert_array_equal(run(tmp_path / "model.onnx")["y"], X)


@pytest.mark.parametrize(
    ("location", "offset", "words"),
    [
        ("weights", 1, "'weights' is truncated"),
        ("weights", -1, "damaged offset"),
        ("absent", 0, "absent"),
        ("../weights", 0, r"\.\./weights"),
    ],
)
def test_bad_external_data_is_named(tmp_path, location, offset, words):
    folder = tmp_path / "model"
    folder.mkdir()
    for place in (tmp_path, folder):
        (place / "weights").write_bytes(X.tobytes())
    (folder / "model.onnx").write_bytes(external(location, offset))
    with pytest.raises(runnel.Error, match=words):
        run(folder / "model.onnx")


def sparse(indices):
    values = numpy_helper.from_array(np.float32([7, 8]), "w")
    return returning(
        helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), [2, 3])
    )


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_initializer(indices):
    assert run(sparse(indices))["y"].tolist() == [[0, 7, 0], [0, 0, 8]]


@pytest.mark.parametrize("indices", [[1, 6], [[0, 3], [1, 2]], [1]])
def test_damaged_sparse_initializer(indices):
    with pytest.raises(runnel.Error, match="sparse tensor is damaged"):
        run(sparse(indices))


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize(
    "name",
    ["INT4", "UINT4", "INT2", "FLOAT4E2M1", "FLOAT8E5M2", "BFLOAT16", "INT16", "UINT32", "DOUBLE"],
)
def test_stored_types(name, raw):
    code = getattr(TensorProto, name)
    numbers = [0, 1, 1, 2, 1] if name.startswith("U") else [0, 1, -1, -2, 1]
    array = np.array(numbers).astype(helper.tensor_dtype_to_np_dtype(code))
    tensor = (
        numpy_helper.from_array(array, "w") if raw else helper.make_tensor("w", code, [5], array)
    )
    y = run(returning(tensor))["y"]
    assert (y.dtype, y.astype(np.float32).tolist()) == (array.dtype, numbers)


def test_constant_nodes_of_every_form():
    forms = {"value_int": 3, "value_ints": [3], "value_float": 0.5, "value_floats": [0.5, 1.5]}
    nodes = [make_node("Constant", [], [name], **{name: value}) for name, value in forms.items()]
    results = run(make_model(make_graph(nodes, {}, forms)))
    assert {name: y.tolist() for name, y in results.items()} == forms


# ---- What a model says about itself ----


def unary_model(*operators, opset=18):
    nodes = [make_node(op, ["x"], [op]) for op in operators]
    return make_model(make_graph(nodes, {"x": X}, operators), opset)


def test_metadata():
    model = unary_model("Abs")
    helper.set_model_props(model, {"labels": "cat\ndog", "empty": ""})
    assert runnel.Model(model.SerializeToString()).metadata == {"labels": "cat\ndog", "empty": ""}


def test_a_future_opset_is_taken_as_the_newest():
    y = run(unary_model("Softmax", opset=99), x=X)["Softmax"]
    np.testing.assert_allclose(y.sum(-1), 1, rtol=1e-6)


def test_an_opset_before_7_is_refused_where_it_differs():
    model = make_model(make_graph([make_node("Add", ["x", "x"], ["y"])], {"x": X}, ["y"]), 6)
    with pytest.raises(runnel.Error, match=r"Add.*so old an opset"):
        run(model, x=X)


def test_all_unknown_operators_are_named_at_once():
    with pytest.raises(runnel.Error, match=r"(?s)(?=.*Levitate)(?=.*Teleport)") as caught:
        run(unary_model("Levitate", "Abs", "Teleport"), x=X)
    assert caught.value.status == runnel.Status.UNSUPPORTED


def test_a_map_is_refused_but_the_other_outputs_can_be_had():
    model = unary_model("Abs")
    model.graph.node.append(make_node("ZipMap", ["Abs"], ["map"], domain="ai.onnx.ml"))
    model.opset_import.add(domain="ai.onnx.ml", version=1)
    scores = helper.make_tensor_type_proto(TensorProto.FLOAT, [])
    maps = helper.make_sequence_type_proto(helper.make_map_type_proto(TensorProto.INT64, scores))
    model.graph.output.add(name="map", type=maps)
    with pytest.raises(runnel.Error, match="ZipMap") as caught:
        run(model, x=X)
    assert caught.value.status == runnel.Status.UNSUPPORTED
    session = runnel.Session(model.SerializeToString(), "cpu", outputs=["Abs"])
    np.testing.assert_array_equal(session.run({"x": X})["Abs"], abs(X))


def test_strings_matter_only_where_they_are_read():
    model = unary_model("Abs")
    model.graph.initializer.append(numpy_helper.from_array(np.array(["cat"], object), "label"))
    np.testing.assert_array_equal(run(model, x=X)["Abs"], abs(X))
    model.graph.output.add(name="label")
    with pytest.raises(runnel.Error, match="'label': string tensors"):
        run(model, x=X)


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ([("Abs", ["z"], ["y"])], "nothing defines the tensor 'z'"),
        ([("Abs", ["x"], ["y"]), ("Neg", ["x"], ["y"])], "'y' is defined twice"),
        ([("Add", ["x"], ["y"])], "Add 'y': input 1 is missing"),
        ([("Abs", ["x", "x"], ["y"])], "at most 1 inputs"),
        ([("SequenceEmpty", [], ["s"]), ("Abs", ["s"], ["y"])], "input 0 is no tensor"),
    ],
)
def test_a_faulty_graph_is_explained(nodes, words):
    with pytest.raises(runnel.Error, match=words):
        run(make_model(make_graph([make_node(*node) for node in nodes], {"x": X}, ["y"])), x=X)


def test_an_optimised_and_quantised_file_matches_onnx_runtime(tmp_path):
    quantization = pytest.importorskip("onnxruntime.quantization")
    d = Draw("Conv", 18, 0)
    nodes = [
        make_node("Conv", ["x", "w"], ["a"], pads=[1] * 4),
        make_node("Add", ["a", "x"], ["b"]),
        make_node("Sigmoid", ["b"], ["c"]),
        make_node("GlobalAveragePool", ["c"], ["d"]),
        make_node("Flatten", ["d"], ["e"]),
        make_node("Gemm", ["e", "v", "bias"], ["y"]),
    ]
    inputs = {"x": d.floats(1, 4, 6, 6)}
    weights = {"w": 0.2 * d.floats(4, 4, 3, 3), "v": d.floats(4, 5), "bias": d.floats(5)}
    graph = make_graph(nodes, inputs, [], weights)
    graph.output.append(helper.make_tensor_value_info("y", TensorProto.FLOAT, [1, 5]))

    class Calibration(quantization.CalibrationDataReader):
        feeds = iter([inputs])

        def get_next(self):
            return next(self.feeds, None)

    path, unsigned = tmp_path / "quantised.onnx", quantization.QuantType.QUInt8
    form = quantization.QuantFormat.QOperator
    quantization.quantize_static(
        make_model(graph), path, Calibration(), form, activation_type=unsigned, weight_type=unsigned
    )
    model = onnx.load(path)
    assert {"QLinearConv", "QLinearAdd", "QGemm"} <= {node.op_type for node in model.graph.node}
    assert_matches_peer(model, inputs, slack=0.03)


# ---- Damage ----

# Either small or beyond any limit: a number in between is a sound request for a great deal of work.
EXTREMES = [0, -1, 2, 13, 2**41, -(2**41), 2**62, -(2**63), 2**63 - 1]


def with_an_extreme_attribute(model, rng):
    model = onnx.ModelProto.FromString(model.SerializeToString())
    for attribute in model.graph.node[0].attribute:
        number = EXTREMES[rng.integers(len(EXTREMES))]
        if attribute.ints and rng.random() < 0.4:
            attribute.ints[rng.integers(len(attribute.ints))] = number
        elif attribute.HasField("i") and rng.random() < 0.4:
            attribute.i = number
    return model.SerializeToString()


@pytest.mark.parametrize("operator", CASES)
def test_damage_gives_an_error_or_a_result(operator):
    """Most of the worth of this lies in running it on a build with sanitizers."""
    rng = np.random.default_rng(0)
    model, inputs, _ = Draw(operator, 9 if operator == "Upsample" else 20, 0).model()
    intact = model.SerializeToString()
    expected = runnel.Session(intact, "reference").run(inputs)
    nodes_end = intact.index(b"graph")
    for trial in range(30):
        damaged = bytearray(intact if trial % 2 else with_an_extreme_attribute(model, rng))
        if trial % 2:
            damaged[rng.integers(nodes_end)] ^= 1 << rng.integers(7)  # the eighth joins numbers
        try:
            results = runnel.Session(damaged, "reference").run(inputs)
        except runnel.Error as error:
            assert str(error)
        else:
            assert len(results) <= len(expected)
