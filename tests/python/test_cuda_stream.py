"""rn_session_submit_on_stream, called through ctypes on tests/cuda_simulator."""

import ctypes as c

import numpy as np
import pytest
import simulator
from command_line import BUILD
from small_models import one_node

import runnel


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


def second_submit(device_name):
    """Its status, and what it puts on the streams."""
    library = c.CDLL(str(BUILD / "librunnel.so"))
    device, model, session = c.c_void_p(), c.c_void_p(), c.c_void_p()
    data, x = one_node("Neg", np.float32, [4]), np.ones(4, np.float32)
    tensor = Tensor(c.sizeof(Tensor), 1, 1, (c.c_int64 * 1)(4), handle=x.ctypes.data)
    assert library.rn_device_open(device_name, None, c.byref(device)) == 0
    assert library.rn_model_load_memory(data, c.c_size_t(len(data)), None, c.byref(model)) == 0
    assert library.rn_session_new(model, device, None, c.byref(session)) == 0
    assert library.rn_session_set_input(session, c.c_size_t(0), c.byref(tensor)) == 0
    assert library.rn_session_run(session) == 0

    journal = (c.c_char * 256).in_dll(c.CDLL("libcuda.so.1"), "simulator_journal")
    journal.value = b""
    status = library.rn_session_submit_on_stream(session, b"theirs")
    return status, journal.value.decode()


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    with simulator.start(tmp_path_factory.mktemp("simulator")) as process:
        yield process


def test_a_run_lies_between_the_callers_work_and_nothing_blocks(simulated):
    order = "mark theirs; hold own; launch own; mark own; hold theirs; "
    assert simulated.submit(second_submit, b"cuda").result() == (0, order)


def test_another_device_takes_no_stream(simulated):
    assert simulated.submit(second_submit, b"cpu").result() == (runnel.Status.ARGUMENT, "")
