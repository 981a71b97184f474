"""Models and sessions cross to other processes."""

import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import onnx
import pytest
import small_models
from onnx import helper

import runnel

X = {"x": np.ones(300, np.float32)}
WEIGHTS = np.arange(300, dtype=np.float32)


def shifted():
    """y = -(x + weights)"""
    nodes = [helper.make_node("Add", ["x", "w"], ["sum"]), helper.make_node("Neg", ["sum"], ["y"])]
    x, y = (small_models.port(name, np.float32, [300]) for name in "xy")
    return small_models.model(nodes, [x], [y], {"w": WEIGHTS})


def copied(value):
    return pickle.loads(pickle.dumps(value))


def test_a_session_runs_in_a_process_that_lacks_the_file(tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(shifted())
    session = runnel.Session(path, "reference", outputs=["sum"])
    path.unlink()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        np.testing.assert_array_equal(process.submit(session.run, X).result()["sum"], WEIGHTS + 1)
        assert process.submit(getattr, session, "device").result() == "reference"
        with pytest.raises(runnel.Error, match="missing") as failure:
            process.submit(session.run, {}).result()
        assert failure.value.status == runnel.Status.ARGUMENT


def test_options_stay_and_state_does_not():
    session = runnel.Session(shifted(), "cpu", state={"y": "x"})
    first = session.run({})["y"]
    twin = copied(session)
    np.testing.assert_array_equal(twin.run({})["y"], first)
    assert not twin.run({})["y"].any()


def test_sessions_of_one_pickle_share_their_model():
    model = runnel.Model(bytearray(shifted()))
    a, b = copied([runnel.Session(model, "cpu"), runnel.Session(model, "cpu")])
    assert a.model is b.model
    assert a.inputs == model.inputs


def test_a_model_of_several_files_goes_by_its_path(tmp_path, monkeypatch):
    proto = onnx.load_from_string(shifted())
    onnx.save(proto, tmp_path / "model.onnx", save_as_external_data=True, location="weights")
    monkeypatch.chdir(tmp_path)
    data = pickle.dumps(runnel.Session("model.onnx", "cpu"))
    monkeypatch.chdir("/")
    np.testing.assert_array_equal(pickle.loads(data).run(X)["y"], -WEIGHTS - 1)
    (tmp_path / "weights").unlink()
    with pytest.raises(runnel.Error, match="weights"):
        pickle.loads(data)
