"""TFLite files for the benchmarks, exported once to the workloads' cache folder.

TensorFlow is imported only in a process of its own, where it cannot disturb a timing.
"""

from __future__ import annotations

import hashlib
import multiprocessing
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import workloads

Shapes = Mapping[str, Sequence[int]]


def keras_twins(name: str) -> tuple[Path, Path]:
    """One of Keras's applications with seeded random weights, as a frozen graph and as TFLite."""
    frozen, tflite = (workloads.cache_folder() / f"{name}.{end}" for end in ("pb", "tflite"))
    if not tflite.exists():
        _apart(_export_keras, name, frozen, tflite)
    return frozen, tflite


def from_frozen_graph(frozen: Path, inputs: Shapes, outputs: Sequence[str]) -> Path:
    """What TensorFlow's converter makes of the graph, for inputs of these shapes."""
    digest = hashlib.sha256(frozen.read_bytes() + repr((inputs, outputs)).encode()).hexdigest()
    tflite = workloads.cache_folder() / f"frozen_{digest[:16]}.tflite"
    if not tflite.exists():
        _apart(_convert, frozen, inputs, outputs, tflite)
    return tflite


def _apart(function: Callable[..., None], *arguments: object) -> None:
    workloads.cache_folder().mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        process.submit(function, *arguments).result()


def _export_keras(name: str, frozen_path: Path, tflite_path: Path) -> None:
    import keras
    import tensorflow as tf
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    keras.utils.set_random_seed(1)
    model = getattr(keras.applications, name)(weights=None, classifier_activation=None)
    shape = model.input_shape[1:]
    for layer in model.layers:  # fresh batch norms would let the signal die out
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    model(tf.random.normal([2, *shape]), training=True)

    function = tf.function(lambda x: model(x)).get_concrete_function(tf.TensorSpec([1, *shape]))
    frozen = convert_variables_to_constants_v2(function)
    frozen_path.write_bytes(frozen.graph.as_graph_def().SerializeToString())
    tflite_path.write_bytes(tf.lite.TFLiteConverter.from_concrete_functions([frozen]).convert())


def _convert(frozen: Path, inputs: Shapes, outputs: Sequence[str], tflite: Path) -> None:
    import tensorflow as tf

    converter = tf.compat.v1.lite.TFLiteConverter.from_frozen_graph(
        str(frozen), list(inputs), outputs, inputs
    )
    converter.allow_custom_ops = True  # LiteRT has the audio front end's as its own
    tflite.write_bytes(converter.convert())
