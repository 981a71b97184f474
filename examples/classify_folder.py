"""Classifies a folder of images with Ray Data, on one machine or on a cluster.

    classify_folder.py MODEL IMAGES RESULTS [--workers N] [--device NAME]

RESULTS becomes a folder of CSV files with a row for each image: path, index, label, score and
error. The session is pickled to the workers, so the model need only be on this machine; IMAGES and
RESULTS must be where every machine finds them. RAY_ADDRESS names a cluster that is running.
"""

import argparse
import io
from typing import Any

import numpy as np
import ray.data
from numpy.typing import NDArray
from PIL import Image, ImageOps

import runnel

EXTENSIONS = ["bmp", "gif", "jpeg", "jpg", "png", "webp"]


class Classifier:
    """Ray makes one in each worker, and another if that worker dies."""

    def __init__(self, session: runnel.Session) -> None:
        self.session = session
        self.labels = session.metadata.get("labels", "").splitlines()

    def __call__(self, row: dict[str, Any]) -> dict[str, Any]:
        result = {"path": row["path"], "index": -1, "label": "", "score": 0.0, "error": ""}
        try:
            image = ImageOps.exif_transpose(Image.open(io.BytesIO(row["bytes"]))).convert("RGB")
        except (OSError, ValueError, Image.DecompressionBombError) as error:
            return result | {"error": str(error)}  # one bad file should not end the job
        scores = self.scores(np.asarray(image))
        index = int(scores.argmax())
        label = self.labels[index] if len(self.labels) == len(scores) else ""
        return result | {"index": index, "label": label, "score": float(scores[index])}

    def scores(self, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
        port = self.session.outputs[0]
        stored = self.session.run({self.session.inputs[0].name: pixels})[port.name]
        scores: NDArray[np.float32] = stored.astype(np.float32).ravel()
        if port.quantization:
            return (scores - port.quantization.zero_points[0]) * port.quantization.scales[0]
        return scores


def classify(model_path: str, images: str, workers: int, device: str = "cpu") -> ray.data.Dataset:
    model = runnel.Model(model_path)
    # With `image`, the session resizes and scales pixels of any size by itself.
    session = runnel.Session(model, device, threads=1, image={model.inputs[0].name: "rgb"})
    files = ray.data.read_binary_files(
        images,
        include_paths=True,
        file_extensions=EXTENSIONS,
        override_num_blocks=16 * workers,  # a block is what is done again after a failure
    )
    return files.map(
        Classifier,
        fn_constructor_args=(session,),
        compute=ray.data.ActorPoolStrategy(size=workers),
        num_cpus=1,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("model", "images", "results"):
        parser.add_argument(name)
    parser.add_argument("--workers", type=int, default=1, help="leave Ray a core for reading")
    parser.add_argument("--device", default="cpu")
    given = parser.parse_args()
    classify(given.model, given.images, given.workers, given.device).write_csv(given.results)


if __name__ == "__main__":
    main()
