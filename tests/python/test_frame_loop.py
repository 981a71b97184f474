"""Runs examples/frame_loop.c, which the build compiles along with the tests."""

import subprocess

import numpy as np
from command_line import BUILD
from onnx import helper
from small_models import model, port

WIDTH, HEIGHT = 640, 480
RED, GREEN, BLUE = (81, 90, 240), (145, 54, 34), (41, 240, 110)  # as Y, U, V


def nv12(y, u, v):
    return bytes([y]) * (WIDTH * HEIGHT) + bytes([u, v]) * (WIDTH * HEIGHT // 4)


def check_frame_loop(device, folder):
    """The model's classes are the image's channels."""
    nodes = [
        helper.make_node("GlobalAveragePool", ["x"], ["means"]),
        helper.make_node("Flatten", ["means"], ["y"]),
    ]
    path = folder / "model.onnx"
    path.write_bytes(
        model(nodes, [port("x", np.float32, [1, 3, 8, 8])], [port("y", np.float32, [1, 3])])
    )
    classes = [2, 0, 1, 1, 2, 0]
    frames = b"".join(nv12(*(RED, GREEN, BLUE)[number]) for number in classes)
    printed = subprocess.check_output([BUILD / "examples/frame_loop", path, device], input=frames)
    assert printed.decode().splitlines() == [f"frame {n}: class {c}" for n, c in enumerate(classes)]


def test_on_the_cpu(tmp_path):
    check_frame_loop("cpu", tmp_path)


def test_on_a_gpu(gpu, tmp_path):
    check_frame_loop(gpu, tmp_path)
