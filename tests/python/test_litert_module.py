"""runnel.litert beside the real package: a test that takes `lite` must pass with each."""

import pickle

import numpy as np
import pytest
from ai_edge_litert import interpreter as theirs
from numpy.testing import assert_allclose, assert_array_equal
from test_tflite_control import accumulate, apply, handle, initialize
from tflite_suite.case import Case
from tflite_suite.writer import Model, Scale, table

import runnel.litert as ours

F32 = np.float32
X = np.arange(6, dtype=F32).reshape(2, 3)
GAIN = F32([1, 2, 3])
INPUT, CONSTANT, PRODUCT, OUTPUT = range(4)


@pytest.fixture(params=[theirs, ours], ids=["litert", "runnel"])
def lite(request):
    return request.param


def scaler():
    """y = -(x * gain), with a free first axis. The second signature squares."""
    model = Model()
    main, free = model.main, {"shapeSignature": [-1, 3]}
    x, gain = main.parameter(F32, [1, 3], **free), main.constant(GAIN)
    product = main.node("MUL", [x, gain], main.tensor(F32, [1, 3], **free), table("MulOptions"))
    y = main.node("NEG", [product], main.output(F32, shape=[1, 3], **free))
    other = model.subgraph()
    value = other.parameter(F32, [1])
    square = other.node("SQUARE", [value], other.output(F32, shape=[1]))
    model.signature("square", other, {"value": value}, {"square": square})
    model.signature("scale", main, {"x": x}, {"y": y})
    return model.bytes()


def quantised():
    model = Model()
    x = model.main.parameter(np.int8, [1, 4, 4, 2], Scale(0.5, -3))
    weights = model.main.constant(np.ones((3, 1, 1, 2)), np.int8, Scale([0.1, 0.2, 0.3]))
    bias = model.main.constant([1, 2, 3], np.int32, Scale([0.05, 0.1, 0.15]))
    y = model.main.output(np.int8, Scale(0.25, 7), [1, 4, 4, 3])
    model.main.node("CONV_2D", [x, weights, bias], y, table("Conv2DOptions", strideH=1, strideW=1))
    model.signature("twice", model.main, {"x": x}, {"z": y, "y": y})
    return model.bytes()


def opened(lite, content, **options):
    kernels = lite.OpResolverType.BUILTIN_REF
    interpreter = lite.Interpreter(None, content, experimental_op_resolver_type=kernels, **options)
    interpreter.allocate_tensors()
    return interpreter


def comparable(value):
    if isinstance(value, dict):
        return [(key, comparable(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return [comparable(item) for item in value]
    return (value.dtype, value.tolist()) if isinstance(value, np.ndarray) else value


def description(interpreter):
    ports = interpreter.get_input_details(), interpreter.get_output_details()
    runners = map(interpreter.get_signature_runner, interpreter.get_signature_list())
    signatures = [(runner.get_input_details(), runner.get_output_details()) for runner in runners]
    return comparable([ports, signatures, interpreter.get_signature_list()])


@pytest.mark.parametrize("make", [scaler, quantised])
def test_details_are_equal(make):
    fresh = [lite.Interpreter(model_content=make()) for lite in (ours, theirs)]
    assert fresh[0].num_subgraphs() == fresh[1].num_subgraphs()
    for graph in range(fresh[0].num_subgraphs()):
        mine, expected = (comparable(each.get_tensor_details(graph)) for each in fresh)
        assert mine == expected
    assert description(opened(ours, make())) == description(opened(theirs, make()))


def test_details_follow_a_resize():
    both = [opened(lite, scaler()) for lite in (ours, theirs)]
    for interpreter in both:
        interpreter.resize_tensor_input(INPUT, [5, 3], strict=True)
        interpreter.allocate_tensors()
    assert description(both[0]) == description(both[1])


def test_a_usual_script(lite, tmp_path):
    (tmp_path / "model.tflite").write_bytes(quantised())
    interpreter = lite.Interpreter(model_path=str(tmp_path / "model.tflite"), num_threads=2)
    interpreter.allocate_tensors()
    (x,), (y,) = interpreter.get_input_details(), interpreter.get_output_details()
    scale, zero = x["quantization"]
    interpreter.set_tensor(x["index"], np.full(x["shape"], 2 / scale + zero, x["dtype"]))
    interpreter.invoke()
    scale, zero = y["quantization"]
    result = (interpreter.get_tensor(y["index"]) - zero) * scale
    assert_allclose(result[0, 0, 0], [0.45, 1, 1.65], atol=scale / 2)


def test_tensors_are_copied_or_viewed(lite):
    interpreter = opened(lite, scaler())
    x, y = interpreter.tensor(INPUT), interpreter.tensor(OUTPUT)
    given = X[:1].copy()
    interpreter.set_tensor(INPUT, given)
    given[:] = 0
    interpreter.invoke()
    first = interpreter.get_tensor(OUTPUT)
    x()[0] += 1
    interpreter.invoke()
    assert_array_equal(y(), -(X[:1] + 1) * GAIN, strict=True)
    assert_array_equal(first, -X[:1] * GAIN)
    assert_array_equal(interpreter.get_tensor(CONSTANT), GAIN, strict=True)


def test_resizing(lite):
    interpreter = opened(lite, scaler())
    for x in (X, X[:1], X[:, :1], X[None], X):
        interpreter.resize_tensor_input(INPUT, x.shape)
        interpreter.allocate_tensors()
        interpreter.set_tensor(INPUT, x)
        interpreter.invoke()
        assert_array_equal(interpreter.get_tensor(OUTPUT), -x * GAIN, strict=True)
    with pytest.raises(RuntimeError, match="only allows mutating unknown dimensions"):
        interpreter.resize_tensor_input(INPUT, [2, 1], strict=True)
    interpreter.resize_tensor_input(INPUT, [4, 3])
    with pytest.raises(RuntimeError, match="not ready"):
        interpreter.invoke()


def test_preserving_all_tensors(lite):
    interpreter = opened(lite, scaler(), experimental_preserve_all_tensors=True)
    interpreter.set_tensor(INPUT, X[1:])
    interpreter.invoke()
    assert_array_equal(interpreter.get_tensor(PRODUCT), X[1:] * GAIN)
    assert_array_equal(interpreter.get_tensor(OUTPUT), -X[1:] * GAIN)


def test_signature_runners(lite):
    interpreter = lite.Interpreter(model_content=scaler())
    scale, square = map(interpreter.get_signature_runner, ("scale", "square"))
    for x in (X, X[:1]):
        assert comparable(scale(x=x)) == comparable({"y": -x * GAIN})
        assert comparable(square(value=x)) == comparable({"square": x * x})
    with pytest.raises(ValueError, match="Invalid"):
        scale(value=X)
    for key in (None, "cube"):
        with pytest.raises(ValueError, match="signature_key"):
            interpreter.get_signature_runner(key)


def test_failures(lite, tmp_path):
    for arguments in (
        {},
        {"model_path": str(tmp_path / "none")},
        {"model_content": b"hello, this is no model"},
        {"model_content": scaler(), "num_threads": 0},
    ):
        with pytest.raises(ValueError):
            lite.Interpreter(**arguments)
    with pytest.raises(ValueError, match="unallocated"):
        lite.Interpreter(model_content=scaler()).set_tensor(INPUT, X[:1])
    interpreter = opened(lite, scaler())
    with pytest.raises(ValueError, match="Got value of type FLOAT64 but expected type FLOAT32"):
        interpreter.set_tensor(INPUT, np.zeros((1, 3)))
    with pytest.raises(ValueError, match="Dimension mismatch"):
        interpreter.set_tensor(INPUT, X)
    with pytest.raises(ValueError, match="Invalid tensor index"):
        interpreter.get_tensor(99)


def counter():
    model = Model()
    initialize(model, total=[1, 2])
    model.main.returns(accumulate(model.main, "total", model.main.input([0.5, 0.25], F32)))
    return model


def history(lite, model):
    """The outputs of invokes with a reset and an allocation in between."""
    interpreter, outputs = opened(lite, model.bytes()), []
    nothing, reset, allocate = list, interpreter.reset_all_variables, interpreter.allocate_tensors
    for before in (nothing, nothing, reset, interpreter.get_output_details, allocate):
        before()
        for port in interpreter.get_input_details():
            interpreter.set_tensor(port["index"], model.main.feeds[port["name"]])
        interpreter.invoke()
        outputs.append(interpreter.get_tensor(interpreter.get_output_details()[0]["index"]))
    return outputs


@pytest.mark.parametrize("kind", ["resource", "tensor"])
def test_variables(kind):
    lstm = "UNIDIRECTIONAL_SEQUENCE_LSTM"
    model = counter() if kind == "resource" else Case(lstm, "float32", 1).model
    expected = history(theirs, model)
    assert not np.array_equal(expected[0], expected[1])
    assert_allclose(history(ours, model), expected, atol=1e-5)


def test_a_variable_that_another_signature_changed_is_refused():
    model = counter()
    reader = model.subgraph()
    total = apply(reader, "READ_VARIABLE", [handle(reader, "total")], shape=[2])
    reader.returns(total)
    ports = model.main.table
    model.signature("add", model.main, {"x": ports.inputs[0]}, {"before": ports.outputs[0]})
    model.signature("read", reader, {}, {"total": total})
    interpreter = ours.Interpreter(model_content=model.bytes())
    interpreter.get_signature_runner("add")(x=F32([1, 1]))
    with pytest.raises(RuntimeError, match=r"do not share variables.*total"):
        interpreter.get_signature_runner("read")()


def test_a_tensor_that_is_not_kept_is_refused():
    with pytest.raises(ValueError, match="experimental_preserve_all_tensors"):
        opened(ours, scaler()).get_tensor(PRODUCT)


def test_a_delegate_is_a_device(gpu):
    delegate = ours.load_delegate(gpu, {"strict": True, "not_runnels": 1})
    interpreter = opened(ours, scaler(), experimental_delegates=[delegate])
    assert_array_equal(interpreter.get_signature_runner("scale")(x=X)["y"], -X * GAIN)
    assert interpreter._main._session.device.startswith(gpu)
    with pytest.raises(ValueError, match="Failed to load delegate"):
        ours.load_delegate("libedgetpu.so.1")


def test_limits_are_a_delegates_options():
    delegates = [ours.load_delegate("cpu", {"limits": {"nodes": 1000}})]
    runner = opened(ours, scaler(), experimental_delegates=delegates).get_signature_runner("square")
    assert_array_equal(runner(value=X)["square"], X * X)
    delegates = [ours.load_delegate("cpu", {"limits": {"nodes": 1}})]
    with pytest.raises(ValueError, match="nodes"):
        opened(ours, scaler(), experimental_delegates=delegates)


def test_pickling():
    interpreter = opened(ours, scaler())
    interpreter.resize_tensor_input(INPUT, X.shape)
    interpreter.allocate_tensors()
    interpreter.set_tensor(INPUT, X)
    runner = interpreter.get_signature_runner("square")
    twin, twins_runner = pickle.loads(pickle.dumps([interpreter, runner]))
    twin.invoke()
    assert_array_equal(twin.get_tensor(OUTPUT), -X * GAIN)
    assert_array_equal(twins_runner(value=X)["square"], X * X)
