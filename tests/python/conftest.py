"""Options and fixtures that the Python tests share."""

import os

import metal_double
import pytest
import simulator

import runnel


def pytest_addoption(parser):
    parser.addoption(
        "--device",
        action="append",
        metavar="NAME",
        help="test this device (repeatable); the default is every device present",
    )
    parser.addoption(
        "--seeds",
        metavar="N",
        help="run N seeds of each random case on every device, or the seeds FIRST:END",
    )


def pytest_configure(config):
    """Keeps compiled kernels out of the user's own cache, and at hand for the next run."""
    os.environ.setdefault("RUNNEL_CACHE_DIR", str(config.rootpath / "build" / "test-cache"))


@pytest.fixture(autouse=True)
def metal_on_its_double(request, monkeypatch):
    """Without a Mac, a test that is marked for the double or given `--device metal` finds it as
    "metal", and fails if the driver breaks one of its rules or leaks."""
    asked = any(name.startswith("metal") for name in request.config.getoption("device") or [])
    if not (request.node.get_closest_marker("metal_double") or asked) or not metal_double.IS_BUILT:
        yield
        return
    metal_double.close_devices()
    monkeypatch.setenv("RUNNEL_METAL_LIBRARY", str(metal_double.PATH))
    yield
    assert metal_double.report() == ""


@pytest.fixture(scope="module")
def simulator_folder(tmp_path_factory):
    """Where `simulated` leaves the sources of its kernels."""
    return tmp_path_factory.mktemp("simulator")


@pytest.fixture(scope="module")
def simulated(simulator_folder):
    """An executor of one process, in which "cuda" is tests/cuda_simulator."""
    with simulator.start(simulator_folder) as process:
        yield process


@pytest.fixture
def card():
    """Skips a test unless "cuda" is a real device."""
    if not any(device["name"].startswith("cuda") for device in runnel.devices()):
        pytest.skip("needs a CUDA device")


def pytest_generate_tests(metafunc):
    """A test that takes `gpu` runs once for each device that is not the host, by its name. One that
    takes `each_device` runs on the devices asked for, or else on the host's two. One that takes
    `chosen_device` runs on those asked for, or else on the CPU."""
    asked = metafunc.config.getoption("device")
    if "each_device" in metafunc.fixturenames:
        metafunc.parametrize("each_device", asked or ["reference", "cpu"])
    if "chosen_device" in metafunc.fixturenames:
        metafunc.parametrize("chosen_device", asked or ["cpu"])
    if "gpu" not in metafunc.fixturenames:
        return
    problems = (
        dict.fromkeys(asked)
        if asked
        else {d["name"]: d["problem"] for d in runnel.devices(missing=True)}
    )
    on_double = metal_double.IS_BUILT and problems.get("metal") and problems.pop("metal")
    gpus = [
        pytest.param(name, marks=[pytest.mark.skip(reason=problem)] if problem else [])
        for name, problem in problems.items()
        if name not in ("cpu", "reference")
    ]
    if on_double:
        gpus.append(pytest.param("metal", marks=[pytest.mark.slow, pytest.mark.metal_double]))
    metafunc.parametrize("gpu", gpus)
