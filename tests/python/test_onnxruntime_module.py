"""runnel.onnxruntime beside the real package: a test that takes `ort` must pass with each."""

import json
import pickle
import queue
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import simulator
import small_models
from numpy.testing import assert_allclose, assert_array_equal
from onnx import TensorProto, helper
from small_models import port

import runnel
import runnel.onnxruntime as ours

F32 = np.float32
CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
X = np.arange(6, dtype=F32).reshape(2, 3)
GAIN = F32([1, 2, 3])


@pytest.fixture(params=[onnxruntime, ours], ids=["onnxruntime", "runnel"])
def ort(request):
    return request.param


def errors(ort):
    return ort.capi.onnxruntime_pybind11_state


def scaler(ir_version=10):
    """y = x * gain and z = -y, where gain can be overridden."""
    nodes = [helper.make_node("Mul", ["x", "gain"], ["y"]), helper.make_node("Neg", ["y"], ["z"])]
    inputs = [port("x", F32, ["batch", 3]), port("gain", F32, [3])]
    outputs = [port(name, F32, ["batch", 3]) for name in "yz"]
    content = small_models.model(nodes, inputs, outputs, {"gain": GAIN}, {"key": "é"})
    proto = onnx.load_from_string(content)
    proto.ir_version, proto.producer_name, proto.domain = ir_version, "maker", "org.example"
    proto.model_version, proto.doc_string, proto.graph.doc_string = 300, "about", "graph's"
    return proto.SerializeToString()


def assorted_ports():
    dtypes = "float16", "float64", "int8", "uint8", "int32", "int64", "bool"
    inputs = [port(dtype, dtype, [None, "n", 2]) for dtype in dtypes]
    inputs += [port("scalar", F32, []), port("any", F32, None)]
    inputs.append(helper.make_tensor_sequence_value_info("list", TensorProto.FLOAT, [2]))
    maybe = helper.make_optional_type_proto(helper.make_tensor_type_proto(TensorProto.FLOAT, [2]))
    inputs.append(helper.make_value_info("maybe", maybe))
    node = helper.make_node("Neg", ["scalar"], ["y"])
    return small_models.model([node], inputs, [port("y", F32, [])])


def description(session):
    lists = session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()
    meta = session.get_modelmeta()
    return (
        [[(arg.name, arg.type, arg.shape) for arg in args] for args in lists],
        {name: getattr(meta, name) for name in dir(onnxruntime.ModelMetadata) if name[0] != "_"},
        session.get_providers(),
        session.get_provider_options(),
    )


@pytest.mark.parametrize("content", [scaler(), scaler(3), assorted_ports()], ids=range(3))
def test_descriptions_are_equal(content):
    assert description(ours.InferenceSession(content)) == description(
        onnxruntime.InferenceSession(content)
    )


def test_settings_have_the_same_fields_and_defaults():
    for kind in ("SessionOptions", "RunOptions"):
        theirs, mine = getattr(onnxruntime, kind)(), getattr(ours, kind)()
        for name in dir(theirs):
            if name[0] != "_" and not callable(value := getattr(theirs, name)):
                assert getattr(mine, name) == getattr(value, "value", value), name
    for kind in ("GraphOptimizationLevel", "ExecutionMode", "ExecutionOrder"):
        members = [getattr(module, kind).__members__ for module in (ours, onnxruntime)]
        assert members[0] == {name: member.value for name, member in members[1].items()}
    assert set(ours.__all__) - set(dir(onnxruntime)) == {"install"}


def test_a_usual_script(ort, tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(scaler())
    ort.set_default_logger_severity(4)
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    assert options.get_session_config_entry("session.intra_op.allow_spinning") == "0"
    with pytest.raises(AttributeError):
        options.intra_op_threads = 1
    assert CPU in ort.get_available_providers()
    for source in (path, str(path), path.read_bytes()):
        session = ort.InferenceSession(source, sess_options=options, providers=[(CPU, {})])
        assert_array_equal(session.run(None, {"x": X}), [X * GAIN, -X * GAIN], strict=True)
    assert session.get_session_options().intra_op_num_threads == 1
    assert_array_equal(session.run(["z", "y"], {"x": X[::-1]}), [-X[::-1] * GAIN, X[::-1] * GAIN])
    assert_array_equal(session.run([], {"x": [[1, 1, 1]]}, ort.RunOptions())[0], [GAIN])


def test_overriding_an_initializer(ort):
    session = ort.InferenceSession(scaler())
    assert_array_equal(session.run(["y"], {"x": X, "gain": -GAIN})[0], -X * GAIN)
    assert_array_equal(session.run(["y"], {"x": X})[0], X * GAIN)
    for wrong in (F32([2]), GAIN.astype(np.float64)):
        with pytest.raises(errors(ort).InvalidArgument):
            session.run(None, {"x": X, "gain": wrong})


@pytest.mark.parametrize("fate", ["kept", "deleted", "replaced"])
def test_a_session_outlives_its_file(ort, fate, tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(scaler())
    session = ort.InferenceSession(path)
    if fate != "kept":
        path.unlink()
    if fate == "replaced":
        path.write_bytes(assorted_ports())
    assert session.get_modelmeta().producer_name == "maker"
    assert_array_equal(session.run(["y"], {"x": X, "gain": -GAIN})[0], -X * GAIN)


def test_overriding_a_free_dimension(ort):
    options = ort.SessionOptions()
    options.add_free_dimension_override_by_name("batch", 2)
    session = ort.InferenceSession(scaler(), options)
    assert session.get_inputs()[0].shape == session.get_outputs()[0].shape == [2, 3]
    assert_array_equal(session.run(["y"], {"x": X})[0], X * GAIN)
    with pytest.raises(errors(ort).InvalidArgument):
        session.run(None, {"x": X[:1]})


def test_sequences(ort):
    items = [helper.make_tensor_sequence_value_info(n, TensorProto.FLOAT, None) for n in "st"]
    node = helper.make_node("SequenceInsert", ["s", "x"], ["t"])
    content = small_models.model([node], [items[0], port("x", F32, [3])], items[1:])
    (result,) = ort.InferenceSession(content).run(None, {"s": [X], "x": GAIN})
    assert [item.tolist() for item in result] == [X.tolist(), GAIN.tolist()]


def test_failures(ort, tmp_path):
    kinds, session = errors(ort), ort.InferenceSession(scaler())
    with pytest.raises(ValueError, match=r"Required inputs \(\['x'\]\) are missing"):
        session.run(None, {})
    for feed in ({"x": X.astype(int)}, {"x": X.T}, {"x": X[0]}, {"x": X, "other": X}):
        with pytest.raises(kinds.InvalidArgument):
            session.run(None, feed)
    with pytest.raises(kinds.InvalidArgument, match="other"):
        session.run(["other"], {"x": X})
    stop = ort.RunOptions()
    stop.terminate = True
    with pytest.raises(kinds.Fail, match="terminate"):
        session.run(None, {"x": X}, stop)
    assert len(session.run(None, {"x": X})) == 2
    with pytest.raises(kinds.NoSuchFile):
        ort.InferenceSession(tmp_path / "none.onnx")
    with pytest.raises(kinds.InvalidProtobuf):
        ort.InferenceSession(b"hello")


def long_loop():
    """Negates x, n times."""
    ports = [port("i", np.int64, []), port("go", bool, []), port("a", F32, [3])]
    nodes = [helper.make_node("Neg", ["a"], ["b"]), helper.make_node("Identity", ["go"], ["on"])]
    body = helper.make_graph(nodes, "body", ports, [port("on", bool, []), port("b", F32, [3])])
    loop = helper.make_node("Loop", ["n", "", "x"], ["y"], body=body)
    inputs = [port("n", np.int64, []), port("x", F32, [3])]
    return small_models.model([loop], inputs, [port("y", F32, [3])])


def test_terminating_a_run_under_way(ort):
    session, stop = ort.InferenceSession(long_loop()), ort.RunOptions()
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(session.run, None, {"n": np.array(10**12), "x": GAIN}, stop)
        while wait([running], 0.05).not_done:
            stop.terminate = True
        with pytest.raises(errors(ort).Fail, match=r"terminate|cancelled"):
            running.result()
    stop.terminate = False
    assert_array_equal(session.run(None, {"n": np.array(21), "x": GAIN}, stop)[0], -GAIN)


def test_limits_are_provider_options():
    providers = [(CPU, {"limits": {"trips": 50}})]
    with pytest.raises(Exception, match="trips"):
        ours.InferenceSession(long_loop(), None, providers).run(None, {"n": 99, "x": GAIN})
    session = ours.InferenceSession(scaler(), None, providers)
    assert_array_equal(session.run(["y"], {"x": X, "gain": -GAIN})[0], -X * GAIN)


def test_providers(ort):
    wanted = [("TensorrtExecutionProvider", {"trt_fp16_enable": True}), CPU]
    with pytest.warns(UserWarning, match="Specified provider 'TensorrtExecutionProvider' is not"):
        session = ort.InferenceSession(scaler(), providers=wanted)
    assert session.get_providers() == [CPU]
    session.set_providers([CPU], [{"arena_extend_strategy": "kSameAsRequested"}])
    assert_array_equal(session.run(["y"], {"x": X})[0], X * GAIN)
    for wrong in (([CPU], [{}, {}]), ([3], None)):
        with pytest.raises(ValueError, match="providers"):
            session.set_providers(*wrong)


def test_a_provider_is_a_device_with_runnels_options(gpu):
    kind = gpu.partition(":")[0]
    name = next(each for each in ours.get_all_providers() if each.lower().startswith(kind))
    options = {"device_id": gpu.partition(":")[2] or 0, "strict": True, "not_runnels": 1}
    session = ours.InferenceSession(scaler(), providers=[(name, options)])
    assert session.get_providers() == [name, CPU]
    assert_array_equal(session.run(["y"], {"x": X})[0], X * GAIN)
    assert session._pools[frozenset()].first.device.startswith(kind)
    with pytest.raises(errors(ours).InvalidArgument, match="precision"):
        session.set_providers([name], [{"precision": "f7"}])
    assert_array_equal(session.run(["y"], {"x": X})[0], X * GAIN)


def test_values(ort):
    x = X.copy()
    value = ort.OrtValue.ortvalue_from_numpy(x)
    assert (value.shape(), value.data_type(), value.element_type()) == ([2, 3], "tensor(float)", 1)
    assert (value.device_name(), value.data_ptr()) == ("cpu", x.ctypes.data)
    assert (value.is_tensor(), value.has_value(), value.tensor_size_in_bytes()) == (True, True, 24)
    value.update_inplace(-X)
    assert_array_equal(x, -X)
    session = ort.InferenceSession(scaler())
    assert_array_equal(session.run(["z"], {"x": value})[0], X * GAIN)
    assert_array_equal(session.run_with_ort_values(["z"], {"x": value})[0].numpy(), X * GAIN)


def check_binding(ort, provider, device):
    session = ort.InferenceSession(scaler(), providers=[provider])
    x = ort.OrtValue.ortvalue_from_numpy(X.copy(), device, 0)
    y = ort.OrtValue.ortvalue_from_shape_and_type([2, 3], F32, device, 0)
    binding = session.io_binding()
    binding.bind_input("x", device, 0, F32, [2, 3], x.data_ptr())
    binding.bind_output("z", device)
    binding.bind_output("y", device, 0, TensorProto.FLOAT, [2, 3], y.data_ptr())
    for given in (X, X + 1):
        x.update_inplace(given)
        session.run_with_iobinding(binding)
        assert_array_equal(y.numpy(), given * GAIN)
        assert_array_equal(binding.copy_outputs_to_cpu(), [-given * GAIN, given * GAIN])
    assert [value.device_name() for value in binding.get_outputs()] == [device] * 2
    assert_array_equal(session.run(["y"], {"x": x})[0], (X + 1) * GAIN)

    binding.bind_ortvalue_input("x", binding.get_outputs()[0])
    binding.clear_binding_outputs()
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    assert binding.get_outputs()[0].device_name() == "cpu"
    assert_array_equal(binding.get_outputs()[0].numpy(), -(X + 1) * GAIN**2)

    binding.bind_cpu_input("x", X)
    binding.bind_ortvalue_output("y", y)
    session.run_with_iobinding(binding)
    assert_array_equal(y.numpy(), X * GAIN)
    binding.bind_cpu_input("x", X[:1])
    with pytest.raises(RuntimeError):
        session.run_with_iobinding(binding)


def test_binding(ort):
    check_binding(ort, CPU, "cpu")


def check_binding_on_cuda():
    assert (ours.get_available_providers(), ours.get_device()) == ([CUDA, CPU], "GPU")
    check_binding(ours, CUDA, "cuda")
    on_device = {"x": ours.OrtValue.ortvalue_from_numpy(X, "cuda", 0)}
    assert_array_equal(ours.InferenceSession(scaler()).run(["y"], on_device)[0], X * GAIN)


@pytest.mark.slow
def test_binding_on_cuda_or_its_simulator(tmp_path):
    if CUDA in ours.get_available_providers():
        check_binding_on_cuda()
        return
    with simulator.start(tmp_path) as process:
        process.submit(check_binding_on_cuda).result()


def test_run_async(ort):
    options, results = ort.SessionOptions(), queue.Queue()
    options.intra_op_num_threads = 2
    session, feed = ort.InferenceSession(scaler(), options), {"x": X}
    session.run_async(["y"], feed, lambda *given: results.put(given), "mine")
    outputs, *rest = results.get(timeout=60)
    assert rest == ["mine", ""]
    assert_array_equal(outputs, [X * GAIN])


def test_profiling(ort, tmp_path):
    options = ort.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "trace")
    session = ort.InferenceSession(scaler(), options)
    session.run(None, {"x": X})
    events = json.loads(Path(session.end_profiling()).read_text())
    assert all(event["args"]["op_name"] for event in events if event["cat"] == "Node")
    assert "Node" in [event["cat"] for event in events]


def test_many_threads_share_a_session():
    rng = np.random.default_rng(0)
    weights = rng.standard_normal((128, 128), F32)
    x, y = (port(name, F32, ["n", 128]) for name in "xy")
    node = helper.make_node("MatMul", ["x", "w"], ["y"])
    session = ours.InferenceSession(small_models.model([node], [x], [y], {"w": weights}))
    feeds = [rng.standard_normal((1 + 40 * (i % 5), 128), F32) for i in range(200)]
    with ThreadPoolExecutor(8) as threads:
        results = list(threads.map(lambda x: session.run(None, {"x": x})[0], feeds))
    for feed, result in zip(feeds, results, strict=True):
        assert_allclose(result, feed @ weights, atol=1e-3)


def test_a_run_does_not_wait_for_another():
    session = ours.InferenceSession(scaler())
    entered, finished = threading.Event(), threading.Event()

    class Slow:
        def __array__(self, dtype=None, copy=None):
            entered.set()
            assert finished.wait(60)
            return X

    with ThreadPoolExecutor(1) as thread:
        waiting = thread.submit(session.run, ["y"], {"x": Slow()})
        assert entered.wait(60)
        assert_array_equal(session.run(["y"], {"x": -X})[0], -X * GAIN)
        finished.set()
        assert_array_equal(waiting.result()[0], X * GAIN)
    assert len(session._pools[frozenset()]._idle_spares) == 1


def test_run_releases_the_gil():
    """With no forced switches, the main thread gets a turn only if a run lets go."""
    x, y = (port(name, F32, [256, 256]) for name in "xy")
    content = small_models.model([helper.make_node("MatMul", ["x", "x"], ["y"])], [x], [y])
    session, feed = ours.InferenceSession(content), {"x": np.ones((256, 256), F32)}
    runs, interval, seen = [], sys.getswitchinterval(), threading.Event()

    def work():
        while len(runs) < 500 and not seen.is_set():
            runs.append(session.run(None, feed)[0][0, 0])

    sys.setswitchinterval(1000)
    try:
        worker = threading.Thread(target=work)
        worker.start()
        seen.set()
        worker.join()
    finally:
        sys.setswitchinterval(interval)
    assert 0 < len(runs) < 500


def test_pickling():
    options = ours.SessionOptions()
    options.add_free_dimension_override_by_name("batch", 2)
    session = ours.InferenceSession(scaler(), options)
    twin = pickle.loads(pickle.dumps(session))
    assert description(twin) == description(session)
    assert_array_equal(twin.run(["y"], {"x": X, "gain": -GAIN})[0], -X * GAIN)


def test_what_runnel_cannot_do_is_said():
    options = ours.SessionOptions()
    with pytest.raises(errors(ours).Fail, match="custom operators"):
        options.register_custom_ops_library("libops.so")
    options.optimized_model_filepath = "optimised.onnx"
    with pytest.warns(UserWarning, match="writes no file"):
        ours.InferenceSession(scaler(), options)
    with pytest.raises(errors(ours).NotImplemented, match="Unheard") as failure:
        ours.InferenceSession(small_models.one_node("Unheard", F32, [1]))
    assert isinstance(failure.value.__cause__, runnel.Error)


def test_install():
    with pytest.raises(RuntimeError, match="imported already"):
        ours.install()
    script = """
import runnel.onnxruntime as ours
ours.install()
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import Fail
assert onnxruntime is ours and Fail is ours.capi.onnxruntime_pybind11_state.Fail
"""
    subprocess.run([sys.executable, "-c", script], check=True)
