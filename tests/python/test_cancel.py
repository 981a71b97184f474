"""Runs that would never end, stopped by Ctrl-C or from another thread."""

import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait

import command_line
import greedy_models
import numpy as np
import pytest
from greedy_models import ONE
from onnx.helper import make_node
from small_models import model, port

import runnel

ENDLESS = {"trips": 1 << 50}


def counting_session(device, **options):
    """y = x + n, a trip at a time."""
    loop = greedy_models.onnx_loop("x", "y", make_node("Add", ["a", "one"], ["b"]), "n")
    x, n, y = port("x", np.float32, [1]), port("n", np.int64, []), port("y", np.float32, [1])
    return runnel.Session(
        model([loop], [x, n], [y], {"one": ONE}), device, limits=ENDLESS, **options
    )


def cancel_from_another_thread(session, inputs):
    with ThreadPoolExecutor(1) as thread:
        run = thread.submit(session.run, inputs)
        while wait([run], timeout=0.02).not_done:
            session.cancel()
    with pytest.raises(runnel.Error, match="cancelled") as stop:
        run.result()
    assert stop.value.status.name == "CANCELLED"


def press_control_c_during(call, *arguments):
    timer = threading.Timer(0.2, signal.raise_signal, [signal.SIGINT])
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a batch job ignores it
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            call(*arguments)
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, previous)


def test_a_cancelled_session_runs_again(chosen_device):
    session = counting_session(chosen_device)
    cancel_from_another_thread(session, {"x": ONE, "n": 1 << 49})
    session.cancel()  # with no run under way, it does nothing
    assert session.run({"x": ONE, "n": 20})["y"] == 21


def test_cancelling_on_a_gpu(gpu):
    test_a_cancelled_session_runs_again(gpu)


def test_a_run_that_is_cancelled_early_leaves_the_state_as_it_was():
    session = counting_session("cpu", state={"y": "x"})
    assert session.run({"n": 20})["y"] == 20
    cancel_from_another_thread(session, {"n": 1 << 49})
    assert session.run({"n": 30})["y"] == 50


def test_control_c_in_a_loop():
    session = counting_session("cpu")
    press_control_c_during(session.run, {"x": ONE, "n": 1 << 49})
    assert session.run({"x": ONE, "n": 20})["y"] == 21


def test_control_c_between_steps():
    nodes = [make_node("MatMul", [f"t{i}", "t0"], [f"t{i + 1}"]) for i in range(5000)]
    x, y = (port(name, np.float32, [1024, 1024]) for name in ("t0", "t5000"))
    session = runnel.Session(model(nodes, [x], [y]), "cpu", threads=1)
    press_control_c_during(session.run, {"t0": np.eye(1024, dtype=np.float32)})
    with pytest.raises(runnel.Error, match=r"no plan|before a run"):
        session.plan()  # so the run did not get to its end


def test_control_c_ends_the_command(tmp_path):
    (tmp_path / "model.onnx").write_bytes(greedy_models.onnx_endless())
    np.save(tmp_path / "x.npy", ONE)
    words = ["run", "model.onnx", "x.npy", "-o", "y.npz", "--device=cpu", "--limits=trips=999G"]
    with subprocess.Popen(
        [command_line.PROGRAM, *words],
        cwd=tmp_path,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        time.sleep(0.3)
        process.send_signal(signal.SIGINT)
        assert process.wait(10) == -signal.SIGINT
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.onnx", "x.npy"]
