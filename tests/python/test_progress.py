"""Compiling and tuning show their progress on a terminal, and leave it clean."""

import contextlib
import os
import pty
import subprocess
import sys

import numpy as np
import pytest
from command_line import PROGRAM
from small_models import one_node

ERASE = "\r\x1b[K"
SCRIPT = (
    "import numpy, runnel; runnel.Session('model.onnx', 'opencl').run({'x': numpy.load('x.npy')})"
)
COMMAND = [PROGRAM, "run", "model.onnx", "x.npy", "--device=opencl"]

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs an OpenCL driver")


@pytest.fixture
def start(tmp_path):
    """Runs a program with a kernel cache that is empty at first."""
    (tmp_path / "model.onnx").write_bytes(one_node("Neg", np.float32, [4096]))
    np.save(tmp_path / "x.npy", np.ones(4096, np.float32))
    environment = os.environ | {"RUNNEL_CACHE_DIR": str(tmp_path), "TERM": "xterm"}
    details = {"cwd": tmp_path, "env": environment, "check": True, "stdout": subprocess.DEVNULL}
    return lambda words, stderr: subprocess.run(words, stderr=stderr, text=True, **details)


def shown_on_a_terminal(start, words):
    screen, terminal = pty.openpty()
    start(words, terminal)
    os.close(terminal)
    text = b""
    with open(screen, "rb", 0) as reader, contextlib.suppress(OSError):  # which is how it ends
        while part := reader.read(4096):
            text += part
    return text.decode()


@pytest.mark.parametrize(
    "words", [COMMAND, pytest.param([sys.executable, "-c", SCRIPT], marks=pytest.mark.slow)]
)
def test_compiling_is_shown_and_loading_from_the_cache_is_not(start, words):
    assert shown_on_a_terminal(start, words) == f"{ERASE}runnel: compiling kernels, 0 of 1{ERASE}"
    assert shown_on_a_terminal(start, words) == ""


@pytest.mark.slow
def test_tuning_is_shown(start):
    shown = shown_on_a_terminal(start, [*COMMAND, "--tune"])
    assert shown.endswith(f"{ERASE}runnel: tuning steps, 0 of 1{ERASE}")


@pytest.mark.slow
def test_a_log_hears_only_of_tuning(start):
    assert start([*COMMAND, "--tune"], subprocess.PIPE).stderr == "tuning steps: 0 of 1\n"
