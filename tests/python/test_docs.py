"""The manual: its links lead somewhere, and its examples run.

The examples run in a folder that has a small model under each name that they use. Where one names a
GPU, it gets the CPU."""

import os
import re
import shlex
import subprocess
import sys
import wave
from pathlib import Path

import numpy as np
import onnx.parser
import pytest
from command_line import PROGRAM
from nnef_models import archive, model_files
from PIL import Image
from tensorflow_suite.writer import Graph as FrozenGraph
from tflite_suite.writer import Model as TFLiteModel

import runnel

ROOT = Path(__file__).parents[2]
PAGES = {path.stem: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
F32 = np.float32

ONNX_FILES = {
    "model": "g (float[1, 3] x) => (float[1, 3] y) { y = Neg(x) }",
    "stateful": """g (float[1, 3, 4, 4] image, float[1] hidden_in) => (features, hidden_out)
        { features = Add(image, hidden_in) hidden_out = Exp(hidden_in) }""",
    "denoise": """g (float[1, 1, T] audio) => (clean) <float[1, 1, 3] w = {1, 2, 1}>
        { clean = Conv<pads = [1, 1]>(audio, w) }""",
    "vad": "g (float[1, T] x) => (y) { y = Neg(x) }",
}

# For each page with Python: what its examples take as given, and what must hold after them.
SCENES = {
    "README": ("array = np.ones((1, 3), np.float32)", "outputs['y'].sum() == -3"),
    "onnx": (
        "import onnx; model_proto = onnx.load('model.onnx'); x = np.ones((1, 3), np.float32)",
        "outputs[0].sum() == -3",
    ),
    "python": ("path, frames = 'stateful.onnx', [1, 2]", "y.sum() == -6"),
    "safety": ("", "session.run({'x': np.ones((1, 3), np.float32)})['y'].sum() == -3"),
    "streaming": (
        "microphone = [np.ones((1, 1, 100), np.float32)] * 3; played = []; play = played.append\n"
        "frames, batch = np.ones((1, 4), np.float32), np.ones((3, 1, 4), np.float32)",
        "np.concatenate(played, 2).sum() == 4 * 300 - 2 and scores.sum() == -12",
    ),
    "switching": ("", "onnxruntime is runnel.onnxruntime"),
    "tensorflow": (
        "samples = np.ones((5, 1), np.float32)",
        "[port.name for port in session.outputs] == ['features']",
    ),
    "tflite": ("", "session.metadata['signature.encode.inputs'] == 'tokens=encode_tokens:0'"),
}

# Examples with these words need large packages or downloads. The slow tests give them these.
HEAVY = {
    "torch": "import torch",
    "tensorflow": "import keras; model = keras.layers.ReLU()",
    "smollm2": "import os, test_language_models as t; os.symlink(t.built('int4'), 'smollm2')\n"
    "prompt = [1, 2, 3]",
}


def examples(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page].read_text(), re.S | re.M)


def on_the_cpu(text):
    return re.sub(r"(device[= ]\"?)(cuda|opencl|metal)", r"\1cpu", text)


def tflite_classifier():
    model = TFLiteModel()
    x = model.main.parameter(F32, [1, 1, 1, 3], name="encode_tokens:0")
    y = model.main.output(F32, name="y")
    model.main.node("NEG", [x], y)
    model.signature("encode", model.main, {"tokens": x}, {"y": y})
    return model.bytes()


def keyword_spotter():
    graph = FrozenGraph()
    samples = graph.DecodeWav(graph.input("wav", []), name="decoded_sample_data")
    graph.Mul(samples, graph.Cast(f"{samples}:1", DstT=F32), name="features")
    return graph.bytes()


@pytest.fixture
def folder(tmp_path):
    for name, text in ONNX_FILES.items():
        model = onnx.parser.parse_model('<ir_version: 9, opset_import: ["": 19]>' + text)
        onnx.save(model, tmp_path / f"{name}.onnx")
    x = np.ones((1, 3), F32)
    np.save(tmp_path / "x.npy", x)
    np.savez(tmp_path / "inputs.npz", x=x)
    (tmp_path / "model.tflite").write_bytes(tflite_classifier())
    (tmp_path / "kws.pb").write_bytes(keyword_spotter())
    (tmp_path / "model.nnef.tgz").write_bytes(archive(model_files("y = -x;", {"x": x}), "w:gz"))
    (tmp_path / "labels.txt").write_text("red\ngreen\nblue\n")
    Image.new("RGB", (8, 8)).save(tmp_path / "photo.png")
    with wave.open(str(tmp_path / "speech.wav"), "wb") as sound:
        sound.setparams((1, 2, 16000, 0, "NONE", ""))
        sound.writeframes(bytes(600))
    return tmp_path


def run(folder, *words):
    search = os.pathsep.join(map(str, [Path(runnel.__file__).parents[1], Path(__file__).parent]))
    environment = os.environ | {"PYTHONPATH": search}
    result = subprocess.run(words, cwd=folder, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, f"{words}\n{result.stderr}"


def run_python(folder, *parts):
    run(folder, sys.executable, "-c", on_the_cpu("\n".join(["import numpy as np, runnel", *parts])))


def light_examples(page):
    return [code for code in examples(page, "python") if not any(word in code for word in HEAVY)]


@pytest.mark.parametrize("page", [page for page in PAGES if light_examples(page)])
def test_python_examples(page, folder):
    given, holds = SCENES[page]
    run_python(folder, given, *light_examples(page), f"assert {holds}")


@pytest.mark.slow
@pytest.mark.parametrize("word", HEAVY)
def test_heavy_python_examples(word, folder):
    codes = [code for page in PAGES for code in examples(page, "python") if word in code]
    assert codes
    run_python(folder, HEAVY[word], *codes)


def commands(page):
    lines = "".join(examples(page, "sh")).splitlines()
    return [shlex.split(line, comments=True) for line in lines if re.match(r"(\./)?runnel ", line)]


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)])
def test_commands(page, folder):
    for words in commands(page):
        arguments = on_the_cpu(" ".join(words[1:])).split()
        run(folder, PROGRAM, *arguments, *["--runs=1"] * (arguments[0] == "bench"))


def test_c_examples_name_public_functions():
    declared = set(re.findall(r"\b(rn_\w+)\(", (ROOT / "include" / "runnel.h").read_text()))
    code = "".join(code for page in PAGES for code in examples(page, "c"))
    called = set(re.findall(r"\b(rn_\w+)\(", code))
    assert called and called <= declared


def anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[page].read_text()):
        target = PAGES[page].parent / file if file else PAGES[page]
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"
