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


def check_byte_products():
    """Extreme bytes, each pair of signs, padding, groups and ragged columns, against the CPU."""
    random = np.random.default_rng(0)
    cases = [
        ("ConvInteger<pads = [1, 1, 2, 0], group = 2>", (1, 16, 5, 4), (10, 8, 3, 3), "uint8", 3),
        ("ConvInteger<pads = [1, 0, 0, 1]>", (1, 4, 9, 9), (16, 4, 2, 2), "int8", -128),
        ("MatMulInteger", (2, 7, 40), (2, 40, 9), "uint8", 255),
        ("MatMulInteger", (67, 36), (36, 24), "int8", 0),
    ]
    for index, (op, x_shape, w_shape, x_type, x_zero) in enumerate(cases):
        w_type, w_zero = [("uint8", 131), ("int8", 0), ("int8", -7), ("uint8", 0)][index]
        x = random.integers(0, 256, x_shape).astype(x_type)
        w = random.integers(0, 256, w_shape).astype(w_type)
        model = onnx.parser.parse_model(
            f"""<ir_version: 9, opset_import: ["": 19]>
            g ({x_type}{list(x_shape)} x) => (int32{["?"] * len(x_shape)} y)
            <{x_type} p = {{{x_zero}}}, {w_type} q = {{{w_zero}}}>
            {{ y = {op}(x, w, p, q) }}""".replace("'", "")
        )
        model.graph.initializer.append(numpy_helper.from_array(w, "w"))
        got, want = (
            runnel.Session(model.SerializeToString(), device, strict=True).run({"x": x})["y"]
            for device in ("opencl:0", "cpu")
        )
        np.testing.assert_array_equal(got, want)


def whole_numbers(text, shapes, dtype=np.float32):
    """A model with small whole weights of these shapes, which add up exactly, and its input."""
    model = onnx.parser.parse_model('<ir_version: 9, opset_import: ["": 19]>' + text)
    random = np.random.default_rng(0)
    arrays = {name: random.integers(-1, 2, shape).astype(dtype) for name, shape in shapes.items()}
    x = arrays.pop("x")
    model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in arrays.items())
    return model.SerializeToString(), {"x": x}


def compare_with_cpu(model, inputs, **options):
    session = runnel.Session(model, "opencl:0", strict=True, **options)
    got, want = session.run(inputs), runnel.Session(model, "cpu").run(inputs)
    for name in want:
        np.testing.assert_allclose(got[name], want[name], atol=0.01)  # for Winograd's method
    return session.plan()


def run_layers(**options):
    model, inputs = whole_numbers(
        """g (float[1, 8, 5, 4] x) => (float[1, 12, 5, 7] y) {
            a = Conv<group = 8, pads = [0, 1, 0, 1]>(x, u)
            b = Conv<group = 2, pads = [1, 1, 1, 1]>(a, v)
            y = MatMul(b, w) }""",
        {"x": (1, 8, 5, 4), "u": (8, 1, 1, 3), "v": (12, 4, 3, 3), "w": (4, 7)},
    )
    return {step["kernel"] for step in compare_with_cpu(model, inputs, **options)["steps"]}


def check_layers():
    run_layers()
    run_layers(precision="f16")


def check_deep_products():
    model, inputs = whole_numbers(
        """g (float[5, 64] x) => (float[5, 72] y, float[5, 88] z)
        { y = MatMul(x, v)  z = MatMul(x, w) }""",
        {"x": (5, 64), "v": (64, 72), "w": (64, 88)},
    )
    print("programs:", compare_with_cpu(model, inputs)["kernels_compiled"])


def check_halves():
    assert {"conv_half", "matmul_half"} <= run_layers(precision="f16")

    # Steps of four that overflow or pass 2048, where halves skip odd numbers, and then cancel.
    x = np.float16([[300, 1, 300], [1, 1, 1]]).repeat(4, axis=1)
    w = np.float16([[300, 512], [0.25, 0.25], [-300, -512]]).repeat(4, axis=0)
    model = onnx.parser.parse_model(
        """<ir_version: 9, opset_import: ["": 19]>
        g (float16[1, 12] x) => (float16[1, 2] y) { y = MatMul(x, w) }"""
    )
    model.graph.initializer.append(numpy_helper.from_array(w, "w"))
    for options, kernel in [({"precision": "f16"}, "matmul_half"), ({}, "matmul")]:
        session = runnel.Session(model.SerializeToString(), "opencl:0", strict=True, **options)
        for row in x:
            assert session.run({"x": row[None]})["y"].tolist() == [[1, 1]]
        assert session.plan()["steps"][0]["kernel"] == kernel


def check_replays():
    """Steps that share a program, more of them than one flush takes."""
    steps = " ".join(f"t{i + 1} = CumSum(t{i}, axis)" for i in range(20))
    model = onnx.parser.parse_model(
        f"""<ir_version: 9, opset_import: ["": 19]>
        g (int32[5] t0) => (int32[5] t20) <int64 axis = {{0}}> {{ {steps} }}"""
    ).SerializeToString()
    sessions = [runnel.Session(model, device, strict=True) for device in ("opencl:0", "cpu")]
    for run in range(4):
        got, want = (s.run({"t0": np.int32([run, 1, -2, 0, 3])})["t20"] for s in sessions)
        np.testing.assert_array_equal(got, want)


def check_tuning():
    run_layers(tune=True)


def apart(check, under=(), **variables):
    command = [*under, sys.executable, __file__, check.__name__]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


def under_oclgrind(check=check_network, options=(), **variables):
    command = ["oclgrind", "--data-races", "--check-api", "--inst-counts", *options]
    done = apart(check, command, **variables)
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


BYTE_SUM = "+".join(f"(a).{lane}*(b).{lane}" for lane in "xyzw")
WORD_SUM = BYTE_SUM.replace("(a)", "as_char4(a)").replace("(b)", "as_char4(b)")

# Macros stand in for the built-in functions. `rotate` by zero marks their use in the counts.
STAND_INS = {
    "plain": "",
    "arm": f"-DARM_DOTS -Darm_dot(a,b)=rotate({BYTE_SUM},0)",
    "khr": "-DKHR_DOTS -D__opencl_c_integer_dot_product_input_4x8bit_packed "
    f"-Ddot_4x8packed_ss_int(a,b)=rotate({WORD_SUM},0)",
}


@needs_oclgrind
@pytest.mark.parametrize(
    "kind", [pytest.param(k, marks=[] if k == "arm" else pytest.mark.slow) for k in STAND_INS]
)
def test_dot_products_give_the_cpus_bits(kind, tmp_path):
    printed = under_oclgrind(
        check_byte_products,
        ["--build-options", STAND_INS[kind]],
        RUNNEL_OPENCL_FAMILY="mali-valhall",
        RUNNEL_OPENCL_DOTS="1",
        RUNNEL_CACHE_DIR=str(tmp_path),
    )
    assert printed.count("kernel 'rn_conv_dot'") == printed.count("kernel 'rn_matmul_dot'") == 2
    assert ("rotate" in printed) == (kind != "plain")


@needs_oclgrind
def test_weights_come_through_images():
    printed = under_oclgrind(check_layers, RUNNEL_OPENCL_FAMILY="adreno")
    launches = printed.split("Instructions executed")[1:]
    assert sum("read_imagef" in launch for launch in launches) == 6


@needs_oclgrind
@pytest.mark.parametrize("switch, programs", [("", 1), ("0", 2)])
def test_deep_products_share_a_program(switch, programs, tmp_path):
    printed = under_oclgrind(
        check_deep_products,
        RUNNEL_OPENCL_FAMILY="mali-valhall",
        RUNNEL_OPENCL_SHARING=switch,
        RUNNEL_CACHE_DIR=str(tmp_path),
    )
    assert f"programs: {programs}" in printed


@needs_oclgrind
@pytest.mark.slow
@pytest.mark.parametrize("family", ["adreno", "powervr"])
def test_every_rival_is_clean(family, tmp_path):
    small = ["--max-wgsize", "64", "--local-mem-size", "4096"]
    under_oclgrind(check_tuning, small, RUNNEL_OPENCL_FAMILY=family, RUNNEL_CACHE_DIR=str(tmp_path))


def on_pocl(check, **variables):
    registration = Path("/etc/OpenCL/vendors/pocl.icd")
    if not registration.exists():
        pytest.skip("PoCL is not installed")
    done = apart(check, RUNNEL_OPENCL_LIBRARY=registration.read_text().strip(), **variables)
    assert done.returncode == 0, done.stderr


def test_command_buffers_keep_each_launchs_arguments():
    on_pocl(check_replays, RUNNEL_OPENCL_REPLAY="1")


def test_half_arithmetic_keeps_sums_right():
    """PoCL has no half4, but its compiler has the same under another name."""
    on_pocl(
        check_halves,
        RUNNEL_OPENCL_HALVES="1",
        POCL_EXTRA_BUILD_FLAGS="-Dhalf4=__typeof__(__attribute__((ext_vector_type(4)))_Float16)",
    )


@pytest.mark.parametrize(
    "variable, value",
    [
        ("RUNNEL_OPENCL_DOTS", "yes"),
        ("RUNNEL_OPENCL_REPLAY", "2"),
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
    globals()[sys.argv[1]]()
