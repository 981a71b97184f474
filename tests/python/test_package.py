"""The Python package: its conversions, options, errors and threading."""

import gc
import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import MappingProxyType

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from onnx import TensorProto, helper
from small_models import difference, identity, model, one_node, port

import runnel

GRID = np.arange(24, dtype=np.float32).reshape(4, 6) - 5


def cpu_session(source, **options):
    return runnel.Session(source, "cpu", **options)


def negation(shape=("rows", "columns"), **options):
    return cpu_session(one_node("Neg", np.float32, shape), **options)


class Foreign:
    """Another library's tensor, which offers nothing but DLPack."""

    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = array.__dlpack_device__


def test_devices_are_usable_or_say_why_not():
    usable, every = runnel.devices(), runnel.devices(missing=True)
    assert "cpu" in [info["name"] for info in usable]
    assert {"cuda", "opencl"} <= {info["name"].split(":")[0] for info in every}
    for info in every:
        assert (info in usable) == (info["problem"] is None)
        if info["problem"]:
            with pytest.raises(runnel.Error) as failure:
                runnel.Session(difference(), info["name"])
            assert failure.value.status == runnel.Status.DEVICE


def test_every_kind_of_source(tmp_path):
    data = one_node("Neg", np.float32, GRID.shape)
    path = tmp_path / "modèle un.onnx"
    path.write_bytes(data)
    for source in (path, str(path), data, bytearray(data), memoryview(data), runnel.Model(path)):
        assert_array_equal(runnel.Session(source).run({"x": GRID})["y"], -GRID, strict=True)


def test_what_a_model_declares():
    session = cpu_session(identity(np.int16, ["n", 3], metadata={"author": "Zoë"}))
    assert session.inputs == (runnel.Port("x", "int16", (-1, 3), ("n", None), None, False, False),)
    assert [output.name for output in session.outputs] == ["y"]
    assert session.metadata["author"] == "Zoë"
    assert session.device == "cpu"
    assert session.model.format == "onnx"
    assert session.model.operators == [{"name": "Identity", "count": 1, "problem": None}]


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "array",
    [
        pytest.param(GRID.T, id="transposed"),
        pytest.param(GRID[::-1, ::2], id="sliced"),
        pytest.param(np.broadcast_to(GRID[0], (3, 6)), id="broadcast"),
        pytest.param(GRID.astype(">f4"), id="big-endian"),
        pytest.param(read_only(GRID), id="read-only"),
        pytest.param(np.frombuffer(b"." + GRID.tobytes(), "f4", offset=1)[None], id="unaligned"),
        pytest.param(GRID[:0], id="empty"),
    ],
)
def test_any_layout(array):
    session = negation()
    for _ in range(2):  # the extension knows the dtype by the second run
        assert_array_equal(session.run({"x": array})["y"], -array.astype("f4"), strict=True)


@pytest.mark.parametrize("array", [GRID, GRID.T, GRID[1:, ::2]], ids=["dense", "T", "sliced"])
def test_dlpack_on_the_host(array):
    assert_array_equal(negation().run({"x": Foreign(array)})["y"], -array, strict=True)


@pytest.mark.parametrize("value", [np.float32(2.5), np.array(2.5, ">f4"), 2.5])
def test_scalars_keep_rank_0(value):
    result = negation(()).run({"x": value})["y"]
    assert isinstance(result, np.ndarray)
    assert (result.shape, result.dtype, result) == ((), np.float32, -2.5)


def test_python_numbers_take_the_declared_type_if_they_fit():
    session = cpu_session(identity(np.uint8, ["n"]))
    assert_array_equal(session.run({"x": [1, 255]})["y"], np.uint8([1, 255]), strict=True)
    for misfit in ([256], [-1], [1.5], [[1], [1, 2]], ["1"]):
        with pytest.raises(runnel.Error, match="'x'"):
            session.run({"x": misfit})


@pytest.mark.parametrize(
    "name",
    [
        "bool",
        "int8",
        "uint16",
        "int64",
        "uint64",
        "float16",
        "float64",
        "complex64",
        "bfloat16",
        "float8_e4m3fn",
        "float8_e5m2",
        "int4",
        "uint4",
    ],
)
def test_types_come_back_bit_for_bit(name):
    dtype = np.dtype(getattr(ml_dtypes, name, name))
    array = np.array([0, 1, -2, 7, -8]).astype(dtype)
    session = cpu_session(identity(dtype, [5]))
    for _ in range(2):
        result = session.run({"x": array})["y"]
        assert (result.dtype, result.tobytes()) == (dtype, array.tobytes())


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (np.array([-8, -1, 7]).astype(ml_dtypes.int4), [-8, -1, 7]),
        (np.uint8([0, 255, 1]).view(bool), [0, 1, 1]),
    ],
    ids=["int4", "bool"],
)
def test_stored_forms_that_differ_from_the_librarys(array, expected):
    cast = helper.make_node("Cast", ["x"], ["y"], to=TensorProto.INT32)
    session = cpu_session(model([cast], [port("x", array.dtype, [3])], [port("y", "i4", [3])]))
    for _ in range(2):
        assert session.run({"x": array})["y"].tolist() == expected


def test_outputs_belong_to_the_caller_and_inputs_are_let_go():
    session, x = negation(), GRID.copy()
    references = sys.getrefcount(x)
    first = session.run(MappingProxyType({"x": x}))["y"]
    assert sys.getrefcount(x) == references
    with pytest.raises(runnel.Error, match="'x'"):
        session.run({})
    session.run({"x": x + 1})
    del session
    gc.collect()
    assert first.flags.owndata and first.flags.writeable
    assert_array_equal(first, -GRID)


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ({"a": GRID, "c": GRID}, ["'c'", "a", "b"]),
        ({"a": GRID}, ["'b'"]),
        ({"a": GRID, "b": None}, ["'b'"]),
        ({"a": GRID, "b": GRID.astype("f8")}, ["'b'", "float64", "float32"]),
        ({"a": GRID, "b": list(GRID.astype("f8"))}, ["'b'", "float64", "float32"]),
        ({"a": GRID, "b": np.array("text")}, ["'b'", "str", "float32"]),
        ({"a": GRID, "b": GRID.T}, ["'b'", "6,4", "4,6"]),
        ({0: GRID}, ["name", "0"]),
        ([GRID, GRID], ["dictionary", "list"]),
    ],
)
def test_wrong_inputs_are_named_and_do_no_harm(inputs, words):
    session = cpu_session(difference(GRID.shape))
    with pytest.raises(runnel.Error) as failure:
        session.run(inputs)
    assert failure.value.status == runnel.Status.ARGUMENT
    assert all(word in str(failure.value) for word in words), failure.value
    assert_array_equal(session.run({"b": GRID, "a": 3 * GRID})["y"], 2 * GRID)


def test_errors_carry_their_status_through_pickle(tmp_path):
    with pytest.raises(runnel.Error, match=r"absent\.onnx") as failure:
        runnel.Session(tmp_path / "absent.onnx")
    copy = pickle.loads(pickle.dumps(failure.value))
    assert (copy.status, str(copy)) == (runnel.Status.FILE, str(failure.value))


def passing_on(type_proto):
    x, y = (helper.make_value_info(name, type_proto) for name in "xy")
    return cpu_session(model([helper.make_node("Identity", ["x"], ["y"])], [x], [y]))


def test_sequences_are_lists():
    tensor = helper.make_tensor_type_proto(TensorProto.FLOAT, None)
    session = passing_on(helper.make_sequence_type_proto(tensor))
    for items in ([GRID, GRID.T, GRID[0]], []):
        result = session.run({"x": items})["y"]
        assert [item.tolist() for item in result] == [item.tolist() for item in items]
    with pytest.raises(runnel.Error, match="'x' is a sequence"):
        session.run({"x": GRID})


def test_absent_optionals_are_none():
    tensor = helper.make_tensor_type_proto(TensorProto.FLOAT, GRID.shape)
    session = passing_on(helper.make_optional_type_proto(tensor))
    assert_array_equal(session.run({"x": GRID})["y"], GRID)
    assert session.run({"x": None}) == {"y": None}
    assert session.run({}) == {"y": None}


def test_options_take_python_values(tmp_path):
    options = {"threads": np.int64(1), "strict": True, "precision": None, "cache_dir": tmp_path}
    session = negation(shapes={"x": (4, None)}, **options)
    assert_array_equal(session.run({"x": GRID})["y"], -GRID)
    with pytest.raises(runnel.Error, match="'x'"):
        session.run({"x": GRID.T})


@pytest.mark.parametrize(
    "options", [{"thread": 1}, {"thread": None}, {"threads": "many"}, {"outputs": 3}]
)
def test_wrong_options_are_named(options):
    with pytest.raises(runnel.Error, match=next(iter(options))):
        negation(**options)


def test_cutting_a_model():
    nodes = [helper.make_node("Neg", ["x"], ["t:0"]), helper.make_node("Abs", ["t:0"], ["y"])]
    data = model(nodes, [port("x", "f4", GRID.shape)], [port("y", "f4", GRID.shape)])
    for source in (data, runnel.Model(data, outputs="t:0")):
        outputs = cpu_session(source, outputs=["t:0"]).run({"x": GRID})
        assert list(outputs) == ["t:0"]
        assert_array_equal(outputs["t:0"], -GRID)
    with pytest.raises(runnel.Error, match="outputs"):
        cpu_session(runnel.Model(data), outputs=["t:0"])


def test_state_and_reset():
    session = cpu_session(difference([1]), state={"y": "a"})
    one = {"b": np.float32([1])}
    assert [session.run(one)["y"][0] for _ in range(3)] == [-1, -2, -3]
    session.reset()
    assert session.run(one)["y"][0] == -1


def test_plan():
    session = negation()
    for x in (GRID, GRID.T, GRID):
        session.run({"x": x})
    plan = session.plan()
    assert plan.keys() == runnel.Plan.__annotations__.keys()
    assert plan["plans_built"] == 2
    (step,) = plan["steps"]
    assert step.keys() == runnel.Step.__annotations__.keys()
    assert (step["device"], step["fallback"]) == ("cpu", None)


@pytest.mark.parametrize("wrap", [np.asarray, Foreign], ids=["numpy", "dlpack"])
def test_bound_tensors_are_used_in_place(wrap):
    session, x, y = negation(), GRID.copy(), np.zeros_like(GRID)
    session.bind({"x": wrap(x)}, {"y": wrap(y)})
    for _ in range(3):
        x += 1
        assert session.run_bound() == {}
        assert_array_equal(session.run({"x": GRID.T})["y"], -GRID.T)
        assert_array_equal(y, -x)


def test_a_binding_keeps_its_tensors_until_the_next():
    session, x = negation(), GRID.copy()
    references = sys.getrefcount(x)
    session.bind({"x": x})
    assert sys.getrefcount(x) > references
    assert session.run_bound(()) == {}
    assert session.run_bound("y").keys() == {"y"}
    assert_array_equal(session.run_bound()["y"], -GRID)
    session.bind({})
    assert sys.getrefcount(x) == references


def test_what_cannot_be_bound():
    session = negation()
    with pytest.raises(runnel.Error, match=r"bind\(\)"):
        session.run_bound()
    session.bind({"x": GRID})
    for inputs, outputs, cause in [
        ({"x": GRID.T}, {}, "copied"),
        ({"x": GRID.tolist()}, {}, "copied"),
        ({"x": GRID.astype("f8")}, {}, "float64"),
        ({"x": GRID}, {"y": read_only(GRID)}, "read-only"),
        ({"x": GRID}, {"z": GRID.copy()}, "'z'"),
    ]:
        with pytest.raises(runnel.Error, match=cause):
            session.bind(inputs, outputs)
        assert_array_equal(session.run_bound()["y"], -GRID)


@pytest.mark.slow
def test_cuda_tensors_in_and_out(card):
    torch = pytest.importorskip("torch")
    data = one_node("Neg", np.float32, ["rows", "columns"])
    session = runnel.Session(data, "cuda")
    x = torch.zeros(512, 512, device="cuda")
    for i in range(1, 5):
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(20_000_000)  # so that x is written late
            x.fill_(i)
            y = session.run({"x": x})["y"]
        assert (y.shape, y.dtype) == ((512, 512), np.float32)
        assert (torch.from_dlpack(y) == -i).all()

    x = torch.from_numpy(GRID).cuda()
    y = session.run({"x": x})["y"]
    assert_array_equal(session.run({"x": y})["y"].numpy(), GRID)
    with pytest.raises(TypeError, match="GPU memory"):
        np.asarray(y)
    assert_array_equal(session.run({"x": GRID})["y"], -GRID)
    y = torch.empty_like(x)
    session.bind({"x": x}, {"y": y})
    assert session.run_bound() == {}
    assert (y == -x).all()
    with pytest.raises(runnel.Error, match="cuda:0"):
        cpu_session(data).run({"x": x})


def test_threads_share_a_session():
    session = negation()

    def is_right(i):
        x = np.full((1 + i % 3, 2000), i, np.float32)
        return np.array_equal(session.run({"x": x})["y"], -x)

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(is_right, range(400)))


def test_other_threads_go_on_during_a_run():
    session = cpu_session(one_node("Tanh", np.float32, ["n"]), threads=1)
    session.bind({"x": np.ones(1 << 20, np.float32)}, {"y": np.ones(1 << 20, np.float32)})
    gate, ran = threading.Lock(), []
    gate.acquire()
    other = threading.Thread(target=lambda: ran.append(gate.acquire()))
    other.start()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # from here on, nothing but a run gives up the GIL
    try:
        gate.release()
        ran_meanwhile = any(session.run_bound() or ran for _ in range(2000))
    finally:
        sys.setswitchinterval(interval)
    other.join()
    assert ran_meanwhile


def test_a_forked_child_opens_its_own_devices(tmp_path):
    (tmp_path / "tanh.onnx").write_bytes(one_node("Tanh", np.float32, ["n"]))
    script = """
import os, sys, numpy, runnel
def run():
    runnel.Session(sys.argv[1], "cpu", threads=2).run({"x": numpy.ones(1 << 20, "f4")})
run()
if os.fork() == 0:
    run()
    sys.exit("onnx" in sys.modules)
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    command = [sys.executable, "-c", script, os.fspath(tmp_path / "tanh.onnx")]
    assert subprocess.run(command, timeout=120).returncode == 0


def test_a_table_of_positions_is_shared_by_all_lengths(gpu):
    table = np.arange(64 * 8, dtype=np.float32).reshape(64, 8)
    nodes = [
        helper.make_node("Shape", ["x"], ["length"], end=1),
        helper.make_node("Slice", ["counts", "zero", "length"], ["positions"]),
        helper.make_node("Gather", ["table", "positions"], ["rows"]),
        helper.make_node("Add", ["x", "rows"], ["y"]),
    ]
    weights = {"table": table, "counts": np.arange(2, 64), "zero": np.zeros(1, np.int64)}
    x, y = (port(name, np.float32, ("n", 8)) for name in "xy")
    session = runnel.Session(model(nodes, [x], [y], weights), gpu)
    for length in (5, 9, 20):
        got = session.run({"x": np.ones((length, 8), np.float32)})["y"]
        assert_array_equal(got, table[2 : 2 + length] + 1)
        assert session.plan()["bytes_packed"] == table.nbytes
