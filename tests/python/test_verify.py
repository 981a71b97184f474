"""runnel verify, and the options that work around what it finds."""

import json

import numpy as np
import pytest
from command_line import Command
from onnx import helper
from small_models import model, port

import runnel

SHAPE = (1, 4, 6, 6)
POCL = next((d["name"] for d in runnel.devices() if "Portable" in d["description"]), None)


def network():
    """Only the softmax calls exp."""
    weights = np.random.default_rng(0).normal(size=(4, 4, 3, 3)).astype(np.float32)
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["a"], "first", pads=[1] * 4),
        helper.make_node("Softmax", ["a"], ["b"], "middle", axis=1),
        helper.make_node("Conv", ["b", "w"], ["y"], "last", pads=[1] * 4),
    ]
    ports = [port(name, np.float32, SHAPE) for name in "xy"]
    return model(nodes, ports[:1], ports[1:], {"w": weights})


@pytest.fixture
def command(tmp_path):
    command = Command(tmp_path)
    command.use(network())
    return command


def test_sound_kernels_pass(command):
    assert "steps agree" in command("verify", "model.onnx", "--device=cpu").stdout
    steps = command.report("verify")["plan"]["steps"]
    assert all(0 <= step["error"] <= step["tolerance"] for step in steps)
    assert any(step["error"] > 0 for step in steps)  # the sums are ordered differently


def test_an_excluded_cpu_kernel_gives_way_to_the_reference():
    def conv_kernels(**options):
        session = runnel.Session(network(), "cpu", **options)
        session.run({"x": np.ones(SHAPE, np.float32)})
        return {step["kernel"] for step in session.plan()["steps"] if step["op"] == "conv"}

    usual = conv_kernels()
    assert "reference" not in usual
    assert conv_kernels(exclude=usual) == {"reference"}


@pytest.mark.skipif(not POCL, reason="planting the fault needs PoCL")
def test_a_miscompiled_kernel_is_named_and_can_be_avoided(command, tmp_path, monkeypatch):
    monkeypatch.setenv("POCL_EXTRA_BUILD_FLAGS", "-D_cl_exp=_cl_exp2")  # PoCL's names for them
    monkeypatch.setenv("POCL_CACHE_DIR", str(tmp_path / "pocl"))
    verify = ["verify", "model.onnx", f"--device={POCL}", "--cache-dir=cache"]

    result = command(*verify, "--json", status=1)
    report = json.loads(result.stdout)
    [wrong] = (report["plan"]["steps"][index] for index in report["wrong_steps"])
    assert (wrong["name"], wrong["op"]) == ("middle", "softmax")
    assert "'middle'" in result.stderr

    assert f"--exclude {wrong['kernel']}" in command(*verify, status=1).stdout
    assert "steps agree" in command(*verify, "--on-cpu=middle").stdout
    assert "steps agree" in command(*verify, f"--exclude={wrong['kernel']}").stdout
