"""Each GPU family's defaults, forced on Oclgrind, which also finds races and counts launches."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx.parser
import pytest
from onnx import numpy_helper

import runnel

TABLE = Path(__file__).resolve().parents[2] / "src/gpu/opencl/family.c"
FAMILIES = re.findall(r'\{"([a-z-]+)", +\d', TABLE.read_text())
QUICK_FAMILIES = {"mali-valhall", "powervr"}

needs_oclgrind = pytest.mark.skipif(not shutil.which("oclgrind"), reason="no Oclgrind")


def check_network():
    """Has kernels of lone threads and of teams. Small whole numbers add up exactly."""
    model = onnx.parser.parse_model(
        """<ir_version: 9, opset_import: ["": 19]>
        g (float[1, 67, 36] x) => (float[1, 67, 24] y, float[1, 67, 1] z)
        { y = MatMul(x, w)  z = ReduceMax(x, last) }"""
    )
    random = np.random.default_rng(0)
    x, w = (random.integers(-3, 4, shape).astype(np.float32) for shape in ((1, 67, 36), (36, 24)))
    constants = {"w": w, "last": np.int64([2])}
    model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in constants.items())
    results = runnel.Session(model.SerializeToString(), "opencl:0", strict=True).run({"x": x})
    np.testing.assert_array_equal(results["y"], x @ w)
    np.testing.assert_array_equal(results["z"], x.max(axis=2, keepdims=True))
    print([device["description"] for device in runnel.devices()])


def under_oclgrind(**variables):
    command = ["oclgrind", "--data-races", "--check-api", "--inst-counts", sys.executable, __file__]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@needs_oclgrind
@pytest.mark.parametrize(
    "family",
    [pytest.param(f, marks=[] if f in QUICK_FAMILIES else pytest.mark.slow) for f in FAMILIES],
)
def test_a_forced_family_computes_the_same(family):
    printed = under_oclgrind(RUNNEL_OPENCL_FAMILY=family)
    assert f"family {family})" in printed
    assert printed.count("Instructions executed") == 2


@needs_oclgrind
def test_long_dispatches_are_split():
    printed = under_oclgrind(RUNNEL_OPENCL_FAMILY="powervr", RUNNEL_OPENCL_DISPATCH_MS="0.001")
    assert printed.count("kernel 'rn_matmul'") > 2
    assert printed.count("kernel 'rn_reduce'") > 2


@pytest.mark.parametrize(
    "variable, value",
    [
        ("RUNNEL_OPENCL_FAMILY", "mali"),
        ("RUNNEL_OPENCL_DISPATCH_MS", "-1"),
        ("RUNNEL_OPENCL_DISPATCH_MS", "nan"),
        ("RUNNEL_OPENCL_DISPATCH_MS", "5ms"),
    ],
)
def test_a_wrong_override_is_named(variable, value, monkeypatch):
    if not any(device["name"].startswith("opencl") for device in runnel.devices()):
        pytest.skip("no OpenCL device")
    monkeypatch.setenv(variable, value)
    [device] = [d for d in runnel.devices(missing=True) if d["name"].startswith("opencl")]
    assert f"{variable}: '{value}'" in device["problem"]


if __name__ == "__main__":
    check_network()
