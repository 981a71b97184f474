"""Cross-builds for both kinds of Arm, and runs models on the CPU under QEMU."""

import shutil

import builds
import numpy as np
import pytest
from suite import CASES, compare
from suite.graph import Graph

import runnel

pytestmark = pytest.mark.slow

TARGETS = {
    "aarch64": ("aarch64-linux-gnu", "qemu-aarch64"),
    "armhf": ("arm-linux-gnueabihf", "qemu-arm"),
}

MODELS = builds.ROOT.parent / "shared" / "models"
FLOAT_MODELS = "mobilenet_v1_025_f32 blazeface_f16 mnist_lstm_f32 gtcrn_stream silero_vad"
INTEGER_MODELS = "mobilenet_v2_uint8 kws_dscnn_int8 dtln_lstm_int8 microwakeword_vad_int8"


@pytest.fixture(scope="module", params=TARGETS)
def command(request):
    triple, emulator = TARGETS[request.param]
    for program in (f"{triple}-gcc", emulator):
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed")
    program = builds.build(request.param, request.param)
    return [emulator, "-L", f"/usr/{triple}", program]


def run(command, content, inputs, folder):
    return builds.outputs(command, content, inputs, folder, "--device=cpu", "--threads=2")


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


@pytest.mark.parametrize("name", INTEGER_MODELS.split())
def test_integer_model_gives_the_same_bits_as_here(command, name, tmp_path):
    content, inputs = trained_model(name)
    want = runnel.Session(content, device="cpu").run(inputs)
    assert_agree(run(command, content, inputs, tmp_path), want)
