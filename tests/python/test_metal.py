"""The Metal driver, on tests/metal_double. After each test, conftest.py checks that it has broken
none of the double's rules and leaked nothing.

These are samples. Every test that takes `gpu` also runs on the double, as a slow one.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import metal_double
import numpy as np
import pytest
from command_line import BUILD
from onnx import helper
from small_models import model, one_node, port
from stream_suite import random_net
from suite import compare
from suite.graph import Graph
from test_devices import check_gpu
from test_gated_delta import check_layers
from test_gpu_drivers import GATHER
from test_gpu_drivers import model as parse
from test_stream_random import check_lanes

import runnel

pytestmark = [
    pytest.mark.metal_double,
    pytest.mark.skipif(not metal_double.IS_BUILT, reason="a Mac runs the device tests on Metal"),
]

CHECK = Path(__file__).resolve().parents[3] / "shared" / "check.py"

# The case of the suite that stands for each kernel.
SAMPLES = {
    "map": "special_values",
    "copy": "transpose",
    "concat": "concat",
    "pad": "pad",
    "gather": "gather",
    "scatter": "scatter_elements",
    "conv": "integer_conv",
    "depthwise": "depthwise_conv",
    "deconv": "deconv",
    "matmul": "matmul",
    "matvec": "matrix_times_vector",
    "packed_matvec": "packed_vector",
    "packed_matmul": "packed_matmul",
    "packed_gather": "packed_embedding",
    "pool": "average_pool",
    "resize": "resize",
    "reduce": "float_reduce",
    "arg_reduce": "arg_reduce",
    "softmax": "softmax",
    "norm": "layer_norm",
    "cumulative": "cumulative_sum",
    "recurrent": "recurrent",
}


def kernels_of(session):
    return {step["kernel"] for step in session.plan()["steps"] if step["device"] == "metal:0"}


def check(content, inputs, **options):
    session = runnel.Session(content, device="metal", strict=True, **options)
    results = session.run(inputs)
    for name, want in runnel.Session(content, device="reference").run(inputs).items():
        assert not compare.difference(results[name], want, half=want.dtype == np.float16)
    return session


def convolution(x, w):
    node = helper.make_node("Conv", ["x", "w"], ["y"], pads=[1] * 2 * (x.ndim - 2))
    return model([node], [port("x", x.dtype, x.shape)], [port("y", x.dtype, None)], {"w": w})


def noise(shape, dtype=np.float32):
    return np.random.default_rng(0).uniform(-1, 1, shape).astype(dtype)


# ---- Kernels ----


@pytest.mark.parametrize("kernel", SAMPLES)
def test_kernel_family(kernel):
    graph = Graph(SAMPLES[kernel], 0)
    runs = list(graph.runs(repeats=1))
    run = runs[0] if kernel.endswith("matvec") else runs[-1]  # the first of several sizes is 1
    assert kernel in kernels_of(check_gpu(graph, "metal", [run]))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("axes", range(1, 7))
def test_conv_of_any_rank(axes, dtype):
    x, w = noise([1, 3, *[3] * axes], dtype), noise([5, 3, *[2] * axes], dtype)
    assert "conv" in kernels_of(check(convolution(x, w), {"x": x}))


@pytest.mark.parametrize(
    "dtype, length, fault",
    [
        ("float32", 9, None),
        ("float32", 3000, None),
        ("int64", 3000, None),
        ("float32", 3000, "small_groups"),
        ("float32", 3000, "other_gpu"),
        ("int32", 70000, None),
    ],
)
def test_teams_within_and_across_simd_groups(dtype, length, fault, monkeypatch):
    monkeypatch.setenv("METAL_DOUBLE_FAULT", str(fault))
    x = (noise([3, length]) * (2**40 if dtype == "int64" else 99)).astype(dtype)
    name = "float" if dtype == "float32" else dtype
    text = f"""g ({name}[3, {length}] x) => ({name}[3, 1] y, {name}[3, 1] z) <int64[1] a = {{1}}>
        {{ y = ReduceSum(x, a) z = ReduceMax(x, a) }}"""
    check(parse(text), {"x": np.trunc(x).astype(dtype)})


def test_vectors_of_64_bit_integers_need_only_the_alignment_of_operands():
    """The double's buffers end at a page, so these start 16 bytes after a multiple of 32."""
    check(one_node("Neg", np.int64, [6]), {"x": np.arange(6, dtype=np.int64) << 33})


def test_attention_over_a_cache():
    graph = Graph("attention_over_a_cache", 0)
    assert "attention" in kernels_of(check_gpu(graph, "metal", graph.runs(repeats=1)))


def test_a_stream_with_lanes():
    check_lanes(random_net("conv", 0, 1), "metal")


def test_gated_delta_and_its_causal_conv():
    check_layers("metal")


@pytest.mark.slow
@pytest.mark.skipif(not CHECK.exists(), reason="the reference models are not at hand")
@pytest.mark.parametrize("name", ["mobilenet_v1_025_f32", "kws_dscnn_int8"])
def test_reference_model(name):
    """At its exit, the double fails a process that has leaked."""
    command = [sys.executable, CHECK, "--device", "metal", "--strict", "--only", f"{name}/*"]
    subprocess.run(command, check=True)


# ---- Queues ----


def test_a_run_is_one_command_buffer_with_its_state():
    text = "g (float[4] x, float[4] s) => (float[4] y, float[4] t) { t = Add(x, s) y = Softmax(t) }"
    session = runnel.Session(parse(text), device="metal", strict=True, state={"t": "s"})
    x = np.float32([0, 1, 2, 3])
    for runs in range(1, 5):
        before = metal_double.library().metal_double_commit_count()
        y = session.run({"x": x})["y"]
        np.testing.assert_allclose(y, np.exp(runs * x) / np.exp(runs * x).sum(), rtol=1e-5)
    assert metal_double.library().metal_double_commit_count() == before + 1


def test_state_that_a_blit_cannot_copy():
    text = "g (int8[3] x, int8[3] s) => (int8[3] y, int8[3] t) { t = Add(x, s) y = Neg(t) }"
    session = runnel.Session(parse(text), device="metal", strict=True, state={"t": "s"})
    results = [session.run({"x": np.int8([1, 2, 3])})["y"].tolist() for _ in range(3)]
    assert results == [[-1, -2, -3], [-2, -4, -6], [-3, -6, -9]]


def test_more_outputs_than_a_queue_puts_off():
    names = [f"y{i}" for i in range(70)]
    nodes = [helper.make_node("Split", ["x"], names, num_outputs=len(names))]
    outputs = [port(name, np.float32, None) for name in names]
    check(model(nodes, [port("x", np.float32, [280])], outputs), {"x": noise([280])})


def test_a_bad_index_fails_only_its_own_run():
    session = runnel.Session(GATHER, device="metal", strict=True)
    with pytest.raises(runnel.Error, match="out of range"):
        session.run({"x": np.float32([1, 2, 3]), "i": np.int32([0, 3])})
    assert session.run({"x": np.float32([1, 2, 3]), "i": np.int32([2, 0])})["y"].tolist() == [3, 1]


# ---- Finding Metal, and its failures ----


def listed(**variables):
    command = [BUILD / "runnel", "devices", "--json"]
    devices = json.loads(subprocess.check_output(command, env={**os.environ, **variables}))
    [device] = [device for device in devices if device["name"].startswith("metal")]
    return device


def test_the_list_says_that_no_mac_has_run_it():
    assert "not yet run on Apple hardware" in listed()["description"]
    assert "not yet run on Apple hardware" in listed(RUNNEL_METAL_LIBRARY="")["problem"]


def test_the_default_device_serves_if_none_is_listed():
    assert listed(METAL_DOUBLE_FAULT="empty_list")["name"] == "metal:0"


def test_a_wrong_library_or_number_is_named():
    assert "libabsent.so" in listed(RUNNEL_METAL_LIBRARY="libabsent.so")["problem"]
    assert "lacks MTL" in listed(RUNNEL_METAL_LIBRARY="libm.so.6")["problem"]
    with pytest.raises(runnel.Error, match="the last is metal:0"):
        runnel.Session(GATHER, device="metal:1")


FAILURES = {
    "no_device": "Metal reports no device",
    "no_queue": "no command queue",
    "no_memory": "no room for a buffer",
    "no_compiler": "the compiler's service is not running",
    "wide_simd": "SIMD-groups have 64 threads",
    "failed_commands": "the GPU has hung",
}


@pytest.mark.parametrize("fault", FAILURES)
def test_a_failure_comes_with_its_reason(fault, monkeypatch):
    monkeypatch.setenv("METAL_DOUBLE_FAULT", fault)
    with pytest.raises(runnel.Error, match=FAILURES[fault]):
        check(one_node("Neg", np.float32, [3]), {"x": noise([3])})


def test_a_session_outlives_a_failed_command_buffer(monkeypatch):
    session = check(one_node("Neg", np.float32, [3]), {"x": noise([3])})
    monkeypatch.setenv("METAL_DOUBLE_FAULT", "failed_commands")
    with pytest.raises(runnel.Error, match="metal:0: the GPU has hung"):
        session.run({"x": noise([3])})
    monkeypatch.delenv("METAL_DOUBLE_FAULT")
    assert session.run({"x": np.float32([1, 2, 3])})["y"].tolist() == [-1, -2, -3]


@pytest.mark.parametrize("fault", [None, "skipped_group", "other_gpu", *FAILURES])
def test_auto_takes_metal_only_if_it_behaves(fault, monkeypatch):
    if any(device["name"].startswith("cuda") for device in runnel.devices()):
        pytest.skip("auto prefers the card")
    monkeypatch.setenv("METAL_DOUBLE_FAULT", str(fault))
    monkeypatch.setenv("RUNNEL_OPENCL_LIBRARY", "libabsent.so")
    x, w = noise([1, 128, 36, 36]), noise([128, 128, 3, 3])
    session = runnel.Session(convolution(x, w), threads=1)
    y = session.run({"x": x})["y"]
    assert session.device == ("cpu" if fault else "metal:0")
    np.testing.assert_allclose(y[0, :, 1, 1], (w * x[0, :, :3, :3]).sum((1, 2, 3)), atol=1e-3)
