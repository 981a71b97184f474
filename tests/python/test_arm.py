"""Cross-builds for both kinds of Arm, and runs the kernel harness and models under QEMU."""

import functools
import shutil
import subprocess

import builds
import numpy as np
import pytest
from suite import CASES, compare
from suite.graph import Graph

import runnel

pytestmark = pytest.mark.slow

# The processor, the preset, the compiler's triple, the emulator and the kernels that it must get.
TARGETS = {
    "cortex-a53": ("aarch64", "aarch64-linux-gnu", "qemu-aarch64", "neon"),
    "cortex-a76": ("aarch64", "aarch64-linux-gnu", "qemu-aarch64", "neondot"),
    "cortex-a7": ("armhf", "arm-linux-gnueabihf", "qemu-arm", "plain"),
}
HARNESS = builds.ROOT / "tests" / "c" / "cpu"

MODELS = builds.ROOT.parent / "shared" / "models"
FLOAT_MODELS = "mobilenet_v1_025_f32 blazeface_f16 mnist_lstm_f32 gtcrn_stream silero_vad"
INTEGER_MODELS = "mobilenet_v2_uint8 kws_dscnn_int8 dtln_lstm_int8 microwakeword_vad_int8"


@functools.cache
def built(preset):
    return builds.build(preset, preset)


@pytest.fixture(scope="module", params=TARGETS)
def processor(request):
    return request.param


@pytest.fixture(scope="module")
def command(processor):
    preset, triple, emulator, _ = TARGETS[processor]
    for program in (f"{triple}-gcc", emulator):
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed")
    return [emulator, "-cpu", processor, "-L", f"/usr/{triple}", built(preset)]


def run(command, content, inputs, folder, *flags):
    return builds.outputs(command, content, inputs, folder, "--device=cpu", "--threads=2", *flags)


def test_the_processor_gets_its_kernels(processor, command):
    assert f"{TARGETS[processor][-1]} kernels" in builds.call(command, "devices").stdout


@pytest.mark.parametrize("name", sorted(path.stem for path in HARNESS.glob("test_*_kernels.c")))
def test_kernel_harness(processor, command, name, tmp_path):
    *emulator, program = command
    folders = ["include", "src", "tests/c", "tests/cross", program.parent / "generated"]
    sources = [HARNESS / f"{name}.c", HARNESS / "harness.c", program.with_name("librunnel.a")]
    flags = ["-std=c11", "-O1", *(f"-I{builds.ROOT / folder}" for folder in folders)]
    compiler = f"{TARGETS[processor][1]}-gcc"
    subprocess.run([compiler, *flags, *sources, "-lm", "-o", tmp_path / name], check=True)
    result = builds.call(emulator, tmp_path / name)
    assert result.returncode == 0, result.stdout + result.stderr


def assert_agree(got, want, **tolerance):
    assert got.keys() == want.keys()
    for name, expected in want.items():
        problem = compare.difference(got[name], expected, **tolerance)
        assert not problem, f"{name} {problem}"


@pytest.mark.parametrize("name", CASES)
def test_random_model(command, name, tmp_path):
    graph = Graph(name, 0)
    content, inputs = graph.model().SerializeToString(), next(graph.runs())
    want = runnel.Session(content, device="reference").run(inputs)
    got = run(command, content, inputs, tmp_path)
    assert_agree(got, want, half=graph.uses("float16"), slack=graph.slack)


def trained_model(name):
    if not (MODELS / name).exists():
        pytest.skip(f"there is no {MODELS / name}")
    [path] = (MODELS / name).glob("model.*")
    return path.read_bytes(), dict(np.load(MODELS / name / "inputs.npz"))


@pytest.mark.parametrize("name", FLOAT_MODELS.split())
def test_float_model_gives_its_known_outputs(command, name, tmp_path):
    got = run(command, *trained_model(name), tmp_path)
    for output, want in np.load(MODELS / name / "outputs.npz").items():
        np.testing.assert_allclose(got[output], want, rtol=1e-3, atol=1e-4 * np.abs(want).max())


@pytest.mark.parametrize("name", FLOAT_MODELS.split())
def test_float_model_in_half_arithmetic(processor, command, name, tmp_path):
    if TARGETS[processor][-1] != "neondot":
        pytest.skip("this processor has no half arithmetic")
    got = run(command, *trained_model(name), tmp_path, "--precision=f16")
    for output, want in np.load(MODELS / name / "outputs.npz").items():
        assert np.linalg.norm(got[output] - want) <= 0.05 * np.linalg.norm(want), output


def test_only_a_processor_with_half_arithmetic_rounds_to_halves(processor, command, tmp_path):
    rng = np.random.default_rng(0)
    x, weights = (rng.standard_normal(shape, np.float32) for shape in ((13, 3000), (3000, 21)))
    graph = Graph("product", 0, {"product": lambda g: g.MatMul(g.input(x.shape), weights)})
    inputs = dict.fromkeys(next(graph.runs()), x)
    content = graph.model().SerializeToString()
    [got] = run(command, content, inputs, tmp_path, "--precision=f16").values()
    error = np.linalg.norm(got - x @ weights) / np.linalg.norm(x @ weights)
    assert 1e-4 < error < 2e-3 if TARGETS[processor][-1] == "neondot" else error < 1e-5


@pytest.mark.parametrize("name", INTEGER_MODELS.split())
def test_integer_model_gives_the_same_bits_as_here(command, name, tmp_path):
    content, inputs = trained_model(name)
    want = runnel.Session(content, device="cpu").run(inputs)
    assert_agree(run(command, content, inputs, tmp_path), want)
