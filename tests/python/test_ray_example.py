"""examples/classify_folder.py on a small Ray cluster of its own, which loses a worker midway."""

import csv
import os
import runpy
import signal
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
import small_models
from onnx import helper
from PIL import Image

import runnel

pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "classify_folder.py"
COLOURS = ["red", "green", "blue"]
IMAGES = 240


@pytest.fixture
def cluster(monkeypatch):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # loopback only, on Linux too
    monkeypatch.setenv("PYTHONPATH", str(Path(runnel.__file__).parents[1]))
    ray = pytest.importorskip("ray")
    # Even without dashboard and statistics, this server asks cloud metadata addresses where it is.
    monkeypatch.setattr("ray._private.node.Node.start_api_server", lambda *_, **__: None)
    with tempfile.TemporaryDirectory() as folder:  # tmp_path is too long for a socket's name
        context = ray.init(
            address="local",
            num_cpus=2,
            num_gpus=0,
            resources={"TPU": 0},
            object_store_memory=100 << 20,
            include_dashboard=False,
            _temp_dir=folder,
        )
        try:
            assert context.address_info["node_ip_address"] == "127.0.0.1"
            yield
        finally:
            ray.shutdown()


def colour_model():
    """Scores each colour by its mean."""
    nodes = [
        helper.make_node("GlobalAveragePool", ["image"], ["means"]),
        helper.make_node("Flatten", ["means"], ["scores"]),
    ]
    return small_models.model(
        nodes,
        [small_models.port("image", np.float32, [1, 3, 8, 8])],
        [small_models.port("scores", np.float32, [1, 3])],
        metadata={"labels": "\n".join(COLOURS), "input_mean": "0", "input_std": "1"},
    )


def write_images(folder):
    """Returns each file's label and score."""
    folder.mkdir()
    expected = {"broken.png": ("", 0)}
    (folder / "broken.png").write_text("not an image")
    for i in range(IMAGES):
        colour = tuple(10 + i if channel == i % 3 else 0 for channel in range(3))
        Image.new("RGB", (10 + i % 4, 12), colour).save(folder / f"{i}.png")
        expected[f"{i}.png"] = COLOURS[i % 3], 10 + i
    return expected


def dying_once(classifier, log):
    """The first worker kills itself halfway. Each logs its process for each row."""

    class Mortal(classifier):
        def __call__(self, row):
            with log.open("a") as file:
                print(os.getpid(), file=file)
            if len(log.read_text().split()) == IMAGES // 2 + 3:
                os.kill(os.getpid(), signal.SIGKILL)
            return super().__call__(row)

    return Mortal


@pytest.mark.usefixtures("cluster")
def test_no_row_is_lost_with_a_worker(tmp_path, monkeypatch):
    model, images, results, log = (tmp_path / n for n in ("m.onnx", "images", "results", "log"))
    model.write_bytes(colour_model())
    expected = write_images(images)
    main = runpy.run_path(EXAMPLE)["main"]
    main.__globals__["Classifier"] = dying_once(main.__globals__["Classifier"], log)
    monkeypatch.setattr(sys, "argv", [str(part) for part in (EXAMPLE, model, images, results)])
    main()

    calls = log.read_text().split()
    assert len(set(calls)) == 2
    assert len(calls) > len(expected)  # some rows were done twice
    rows = [r for file in results.iterdir() for r in csv.DictReader(file.read_text().splitlines())]
    assert sorted(Path(row["path"]).name for row in rows) == sorted(expected)
    for row in rows:
        label, score = expected[Path(row["path"]).name]
        assert (row["label"], bool(row["error"])) == (label, not label)
        assert float(row["score"]) == pytest.approx(score, abs=1e-2)
