"""Published packages, unmodified, give the same answers on runnel.onnxruntime as on their own."""

import importlib.util
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from test_onnx_models import download

import runnel

pytestmark = pytest.mark.slow

ROOT = Path(__file__).resolve().parents[2]

MAGIKA = """
import magika
found = magika.Magika().identify_paths(sys.argv[1:])
result = {"labels": [str(f.output.label) for f in found], "scores": [f.score for f in found]}
"""

SILERO = """
import numpy, silero_vad, torch
audio = torch.from_numpy(numpy.load(sys.argv[1]))
stepwise = silero_vad.load_silero_vad(onnx=True)
whole = silero_vad.load_silero_vad(sequence=True)
result = {
    "speech": silero_vad.get_speech_timestamps(audio, stepwise),
    "16 kHz": stepwise.audio_forward(audio, 16000).tolist(),
    "8 kHz, two": stepwise.audio_forward(audio.reshape(-1, 2).T, 8000).tolist(),
    "whole": whole.audio_forward(audio.numpy()).tolist(),
}
"""


def on_both(package, script, *arguments):
    """The script's `result` with runnel standing in, and with the real package."""
    if not importlib.util.find_spec(package):
        pytest.skip(f"needs {package}")
    report = "print(json.dumps([sys.modules['onnxruntime'].__name__, result]))"
    results = {}
    for start in ("import runnel.onnxruntime; runnel.onnxruntime.install()", ""):
        command = [sys.executable, "-c", "\n".join(["import json, sys", start, script, report])]
        done = subprocess.run([*command, *arguments], check=True, stdout=subprocess.PIPE)
        results.update([json.loads(done.stdout)])
    return results["runnel.onnxruntime"], results["onnxruntime"]


def test_magika():
    names = "README.md", "Makefile", "pyproject.toml", "CMakePresets.json", "LICENSE"
    names += "examples/classify.c", "examples/fetch_resnet.py", "bench/size.sh"
    ours, theirs = on_both("magika", MAGIKA, sys.executable, *(ROOT / name for name in names))
    assert ours["labels"] == theirs["labels"]
    assert {"markdown", "c", "python"} <= set(ours["labels"])
    np.testing.assert_allclose(ours["scores"], theirs["scores"], atol=1e-4)


def speech():
    """A synthetic voice says "hello world" twice, between pauses."""
    path = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    settings = json.loads(Path(download("rhasspy/piper-voices", path + ".json")).read_bytes())
    sounds = "^_" + "_".join("h\u0259l\u02c8o\u028a w\u02c8\u025c\u02d0ld") + "_$"
    ids = [settings["phoneme_id_map"][sound][0] for sound in sounds]
    inputs = {"input": [ids], "input_lengths": [len(ids)], "scales": [0, 1, 0]}
    (voice,) = runnel.Session(download("rhasspy/piper-voices", path), "cpu").run(inputs).values()
    times = np.arange(0, voice.size, settings["audio"]["sample_rate"] / 16000)
    voice = np.interp(times, np.arange(voice.size), voice.ravel())
    pause = np.zeros(16000)
    return np.concatenate([pause, voice, pause, voice, pause], dtype=np.float32)


def test_silero_vad(tmp_path):
    np.save(tmp_path / "speech.npy", speech())
    ours, theirs = on_both("silero_vad", SILERO, tmp_path / "speech.npy")
    assert len(ours["speech"]) == 2
    assert ours.pop("speech") == theirs.pop("speech")
    for name, probabilities in theirs.items():
        np.testing.assert_allclose(ours[name], probabilities, atol=1e-4, err_msg=name)
