"""Drives the runnel command that was built along with the Python package."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np

import runnel

BUILD = Path(runnel.__file__).parents[2]
PROGRAM = os.environ.get("RUNNEL_COMMAND", BUILD / "runnel")


class Command:
    """The command, working in one folder, with model.onnx as its model."""

    def __init__(self, folder):
        self.folder = folder

    def __call__(self, *words, status=0, **details):
        details |= {"cwd": self.folder, "capture_output": True, "text": True}
        result = subprocess.run([PROGRAM, *words], **details)
        assert result.returncode == status, result.stderr
        return result

    def use(self, model):
        (self.folder / "model.onnx").write_bytes(model)

    def report(self, command, *words):
        return json.loads(self(command, "model.onnx", "--device=cpu", "--json", *words).stdout)

    def outputs(self, *words):
        self("run", "model.onnx", "--device=cpu", "-o", "out.npz", *words)
        with np.load(self.folder / "out.npz") as archive:
            return dict(archive)

    def failure(self, *words):
        """The message of a run that must fail."""
        result = self("run", "model.onnx", "--device=cpu", *words, status=1)
        assert result.stdout == ""
        assert result.stderr.startswith("runnel: ") and result.stderr.count("\n") == 1
        return result.stderr
