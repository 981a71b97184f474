"""Runs in order with the caller's CUDA stream: on tests/cuda_simulator, and on a card."""

import ctypes as c
import json
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from command_line import BUILD
from small_models import one_node

import runnel

HOST, DEVICE = 0, 1
FIRST = c.c_size_t(0)


class Tensor(c.Structure):
    _fields_ = (
        ("struct_size", c.c_size_t),
        ("type", c.c_int),
        ("rank", c.c_int32),
        ("shape", c.POINTER(c.c_int64)),
        ("strides", c.c_void_p),
        ("memory", c.c_int),
        ("handle", c.c_void_p),
        ("offset", c.c_size_t),
    )


def floats(count, address, memory=HOST):
    return c.byref(Tensor(c.sizeof(Tensor), 1, 1, (c.c_int64 * 1)(count), None, memory, address))


def negation(device_name, count):
    """The library, and a session of it that negates so many floats."""
    library = c.CDLL(str(BUILD / "librunnel.so"))
    device, model, session = c.c_void_p(), c.c_void_p(), c.c_void_p()
    data = one_node("Neg", np.float32, [count])
    assert library.rn_device_open(device_name, None, c.byref(device)) == 0
    assert library.rn_model_load_memory(data, c.c_size_t(len(data)), None, c.byref(model)) == 0
    assert library.rn_session_new(model, device, None, c.byref(session)) == 0
    return library, session


def second_submit(device_name):
    """Its status, and what it puts on the streams."""
    library, session = negation(device_name, 4)
    x = np.ones(4, np.float32)
    assert library.rn_session_set_input(session, FIRST, floats(4, x.ctypes.data)) == 0
    assert library.rn_session_run(session) == 0

    journal = (c.c_char * 256).in_dll(c.CDLL("libcuda.so.1"), "simulator_journal")
    journal.value = b""
    status = library.rn_session_submit_on_stream(session, b"theirs")
    return status, journal.value.decode()


def test_a_run_lies_between_the_callers_work_and_nothing_blocks(simulated):
    order = "mark theirs; hold own; launch own; mark own; hold theirs; "
    assert simulated.submit(second_submit, b"cuda").result() == (0, order)


def test_another_device_takes_no_stream(simulated):
    assert simulated.submit(second_submit, b"cpu").result() == (runnel.Status.ARGUMENT, "")


@pytest.mark.slow
def test_a_thousand_fresh_tensors_on_a_side_stream_replay_one_graph(card):
    torch = pytest.importorskip("torch")
    count, runs, warm_up = 4096, 1000, 20
    library, session = negation(b"cuda", count)
    side, kept, errors = torch.cuda.Stream(), [], []

    def run(i):
        x, y = (torch.zeros(count + 9, device="cuda")[k : k + count] for k in (i % 9, i % 7))
        kept.extend([x, y])  # so that no address comes twice
        torch.cuda._sleep(200_000)  # so that x is written late
        x.fill_(i + 1)
        assert (
            library.rn_session_set_input(session, FIRST, floats(count, x.data_ptr(), DEVICE)) == 0
        )
        assert (
            library.rn_session_bind_output(session, FIRST, floats(count, y.data_ptr(), DEVICE)) == 0
        )
        assert library.rn_session_submit_on_stream(session, c.c_void_p(side.cuda_stream)) == 0
        errors.append((y + x).abs().max())
        assert library.rn_session_wait(session) == 0

    def events_of(count):
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            for i in range(count):
                run(i)
        with tempfile.NamedTemporaryFile("r", suffix=".json") as trace:
            profile.export_chrome_trace(trace.name)
            events = json.loads(Path(trace.name).read_text())["traceEvents"]
        return Counter(event.get("name") for event in events)

    with torch.cuda.stream(side):
        first, later = events_of(warm_up), events_of(runs)
        assert not torch.stack(errors).any()
    assert later["rn_map"] == runs
    # Recording a graph goes through this call, and replaying one does not.
    assert first["cuLaunchKernelEx"] and not later["cuLaunchKernelEx"]
