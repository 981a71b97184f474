"""Options and fixtures that the Python tests share."""

import os

import pytest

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
    gpus = [
        pytest.param(name, marks=[pytest.mark.skip(reason=problem)] if problem else [])
        for name, problem in problems.items()
        if name not in ("cpu", "reference")
    ]
    metafunc.parametrize("gpu", gpus)
