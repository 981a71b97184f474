"""Builds runnel in another configuration, and runs models with that build's command."""

import os
import subprocess
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]


def build(preset, name, *definitions):
    """Returns the command. The folder stays, so the next build compiles only what has changed."""
    folder = ROOT / "build" / name
    flags = [f"-D{definition}" for definition in definitions]
    subprocess.run(["cmake", "--preset", preset, "-B", folder, *flags], cwd=ROOT, check=True)
    subprocess.run(["cmake", "--build", folder, "--parallel", str(os.cpu_count())], check=True)
    return folder / "runnel"


def call(command, *words):
    return subprocess.run([*command, *words], capture_output=True, text=True)


def outputs(command, content, inputs, folder, *flags):
    """The inputs go uncompressed, since the command may have been built without zlib."""
    model, given, taken = folder / "model", folder / "inputs.npz", folder / "outputs.npz"
    model.write_bytes(content)
    np.savez(given, **inputs)
    result = call(command, "run", model, *([given] if inputs else []), "-o", taken, *flags)
    assert result.returncode == 0, result.stderr
    with np.load(taken) as archive:
        return dict(archive)
