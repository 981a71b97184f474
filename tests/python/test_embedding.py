"""What a program that lives with runnel for months relies on: failures, threads, steady memory and
unloading. tests/embedding has the programs that do the work, and says what they check."""

import sys

import numpy as np
import pytest
import scripts
import simulator
import suite
import test_stages
from command_line import BUILD
from onnx_cases import CASES as ONNX_CASES
from onnx_cases.case import Draw
from scripts import SCRIPTS, Script
from stream_suite import LAYERS
from suite.graph import Graph
from test_onnx_operators import opsets_of
from test_tflite_operators import accepted_forms
from tflite_suite.case import GENERATORS, Case

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs GNU's linker and /proc")
slow = pytest.mark.slow


def quick(*names, among=SCRIPTS):
    """All the names, of which the others are slow."""
    return [pytest.param(name, marks=[] if name in names else [slow]) for name in among]


@pytest.fixture(scope="module")
def cuda_simulator(tmp_path_factory):
    return simulator.environment(tmp_path_factory.mktemp("simulator"))


@pytest.fixture
def on(request):
    """Gives the arguments of Script.play that choose a device."""

    def choose(device):
        if device == "cuda":
            return {"device": device, "environment": request.getfixturevalue("cuda_simulator")}
        if device == "metal":
            double = str(BUILD / "tests" / "libmetal_double.so")
            return {"device": device, "environment": {"RUNNEL_METAL_LIBRARY": double}}
        return {"device": device}

    return choose


# ---- Faults ----


def survive(script, folder, kind, duration="once", **details):
    [[faults, errors]] = script.play(folder, "faults", kind, duration, **details)
    print(f"{faults} faults, of which {errors} came back as errors")
    assert errors > faults / 4 > 5  # or else the faults do not get through


@pytest.mark.parametrize("duration", quick("once", among=["once", "lasting"]))
@pytest.mark.parametrize("name", SCRIPTS)
def test_the_system_refuses_memory(name, duration, tmp_path):
    survive(SCRIPTS[name](), tmp_path, "system", duration)


@pytest.mark.parametrize("name", quick("state", "nnef", "stream"))
def test_an_arena_cannot_grow(name, tmp_path):
    survive(SCRIPTS[name](), tmp_path, "arena")


@pytest.mark.parametrize("option", ["verify=true", "profile=true"])
def test_memory_is_refused_under_an_option(option, tmp_path):
    survive(SCRIPTS["nnef"](), tmp_path, "system", options=[option])


@pytest.mark.parametrize("device", ["auto", "reference"])
def test_memory_is_refused_on_the_other_host_devices(device, tmp_path):
    survive(SCRIPTS["tflite"](), tmp_path, "system", device=device)


@pytest.mark.parametrize("duration", ["once", "lasting"])
@pytest.mark.parametrize("device", quick("opencl", among=["opencl", "cuda"]))
def test_the_driver_fails_under_state(device, duration, on, tmp_path):
    survive(SCRIPTS["state"](), tmp_path, "driver", duration, **on(device))


@slow
@pytest.mark.parametrize("kind", ["driver", "system"])
@pytest.mark.parametrize("device", ["opencl", "cuda"])
@pytest.mark.parametrize("name", ["convolutions", "tflite", "stream"])
def test_faults_on_a_gpu(name, device, kind, on, tmp_path):
    survive(SCRIPTS[name](), tmp_path, kind, **on(device))


@slow
@pytest.mark.parametrize("kind", ["arena", "system"])
@pytest.mark.parametrize("device", ["opencl", "cuda", "metal"])
def test_memory_is_refused_to_the_gpu_layer(device, kind, on, tmp_path):
    survive(SCRIPTS["state"](), tmp_path, kind, "lasting", **on(device))


@slow
@pytest.mark.parametrize("kind", ["driver", "system"])
def test_faults_while_recording(kind, tmp_path):
    replay = {"RUNNEL_OPENCL_REPLAY": "1"}
    survive(SCRIPTS["state"](), tmp_path, kind, device="opencl", environment=replay)


def onnx_operator(name):
    model, inputs, _ = Draw(name, opsets_of(name)[-1], 0).model()
    return Script(model.SerializeToString(), [inputs])


def tflite_operator(name):
    forms = [form for form in accepted_forms(name) if form != "bfloat16"]  # .npz cannot name it
    case = Case(name, forms[-1], 0)
    return Script(case.model.bytes(), [case.graph.feeds])


def random_graph(name):
    graph = Graph(name, 0)
    return Script(graph.model().SerializeToString(), [next(graph.runs())])


@slow
@pytest.mark.parametrize("kind", ["system", "places"])
@pytest.mark.parametrize(
    ("make", "name"),
    [
        *((onnx_operator, name) for name in ONNX_CASES),
        *((tflite_operator, name) for name in GENERATORS),
        *((random_graph, name) for name in suite.CASES),
        *((scripts.stream, name) for name in LAYERS),
        *((scripts.stages, name) for name in test_stages.GRAPHS),
    ],
)
def test_memory_is_refused_to_every_operator(make, name, kind, tmp_path):
    survive(make(name), tmp_path, kind)


# ---- Threads: `make test-threads` runs these under ThreadSanitizer ----


@pytest.mark.parametrize("name", SCRIPTS)
def test_threads_share_a_model_and_the_cpu(name, tmp_path):
    SCRIPTS[name]().play(tmp_path, "threads")


@pytest.mark.parametrize("device", quick("auto", among=["auto", "opencl"]))
@pytest.mark.parametrize("name", ["convolutions", "tflite", "stream"])
def test_threads_share_another_device(name, device, tmp_path):
    SCRIPTS[name]().play(tmp_path, "threads", device=device)


@pytest.mark.parametrize("precision", ["f32", "f16"])
@pytest.mark.parametrize("name", SCRIPTS)
def test_threads_share_a_card(card, name, precision, tmp_path):
    SCRIPTS[name]().play(tmp_path, "threads", device="cuda", options=[f"precision={precision}"])


# ---- Endurance ----


def assert_flat(script, folder, piece, count, device="cpu", environment=None):
    """Blocks in malloc's cache would count as used. Without it, only their rounding varies."""
    environment = {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0", **(environment or {})}
    early, late = script.play(
        folder, "endure", piece, count, device=device, environment=environment
    )
    print(f"heap, mapped, threads and files: {early}, then {late}")
    assert np.all(np.subtract(late, early) <= [8_000, 2**20, 0, 0])


def test_a_million_steps_leave_memory_flat(tmp_path):
    assert_flat(scripts.one_step_filter(), tmp_path, "step", 1_000_000)


@pytest.mark.parametrize("piece", quick("player", among=["all", "player"]))
@pytest.mark.parametrize("name", quick("state"))
def test_ten_thousand_cycles_leave_memory_flat(name, piece, tmp_path):
    assert_flat(SCRIPTS[name](), tmp_path, piece, 10_000)


@slow
def test_memory_stays_flat_on_a_gpu(on, tmp_path):
    assert_flat(scripts.one_step_filter(), tmp_path, "step", 5_000, **on("cuda"))
    assert_flat(SCRIPTS["state"](), tmp_path, "player", 1_000, **on("cuda"))


@slow
def test_a_million_steps_on_a_card(card, tmp_path):
    assert_flat(scripts.one_step_filter(), tmp_path, "step", 1_000_000, "cuda")


@slow
@pytest.mark.parametrize("name", ["state", "convolutions", "stream"])
def test_ten_thousand_cycles_on_a_card(card, name, tmp_path):
    assert_flat(SCRIPTS[name](), tmp_path, "player", 10_000, "cuda")


# ---- Unloading ----


@pytest.mark.parametrize("device", quick("cpu", among=["cpu", "opencl"]))
def test_the_library_can_be_unloaded(device, tmp_path):
    SCRIPTS["convolutions"]().play(tmp_path, "unload", BUILD / "librunnel.so", device=device)


def test_the_library_can_be_unloaded_after_using_a_card(card, tmp_path):
    SCRIPTS["convolutions"]().play(tmp_path, "unload", BUILD / "librunnel.so", device="cuda")
