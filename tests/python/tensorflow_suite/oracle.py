"""Has TensorFlow write a graph, and compute what it should give."""

from dataclasses import dataclass, field

import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
from tensorflow.python.framework.meta_graph import strip_graph_default_valued_attrs


@dataclass
class Frozen:
    content: bytes
    runs: list  # of feeds and results, each by name
    options: dict = field(default_factory=dict)


def node_name(tensor):
    return tensor.name.removesuffix(":0")


def record(concrete, graph_def, function, runs):
    inputs, outputs = ([node_name(t) for t in side] for side in (concrete.inputs, concrete.outputs))
    pairs = []
    for arrays in runs:
        results = [t.numpy() for t in tf.nest.flatten(function(*map(tf.constant, arrays)))]
        feeds = dict(zip(inputs, arrays, strict=True))
        pairs.append((feeds, dict(zip(outputs, map(np.asarray, results), strict=True))))
    return Frozen(graph_def.SerializeToString(), pairs)


def specs(runs):
    """An axis that differs between the runs is free."""
    return [
        tf.TensorSpec(
            [
                extents[0] if len(set(extents)) == 1 else None
                for extents in zip(*(array.shape for array in arrays), strict=True)
            ],
            arrays[0].dtype,
        )
        for arrays in zip(*runs, strict=True)
    ]


def trace(function, arrays, strip):
    """A function without variables. With `strip`, attributes at their defaults are left out."""
    runs = [[np.asarray(array) for array in arrays]]
    concrete = tf.function(function, autograph=False).get_concrete_function(*specs(runs))
    graph_def = concrete.graph.as_graph_def()
    if strip:
        meta = tf.compat.v1.MetaGraphDef(graph_def=graph_def)
        strip_graph_default_valued_attrs(meta)
        graph_def = meta.graph_def
    frozen = record(concrete, graph_def, function, runs)
    frozen.options = {"outputs": list(frozen.runs[0][1])}
    return frozen


def freeze(function, runs, dataflow=True):
    """With `dataflow`, functions are inlined and control flow becomes Switch and Merge."""
    concrete = tf.function(lambda *x: function(*x), autograph=False).get_concrete_function(
        *specs(runs)
    )
    frozen = convert_variables_to_constants_v2(concrete, lower_control_flow=dataflow)
    return record(frozen, frozen.graph.as_graph_def(), concrete, runs)


def build_v1(build, runs):
    """A graph as TensorFlow 1 made them; `build` returns the output "y"."""
    tf.compat.v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            y = tf.identity(build(), "y")
            pairs = [
                (feeds, {"y": session.run(y, {f"{n}:0": v for n, v in feeds.items()})})
                for feeds in runs
            ]
            graph_def = tf.compat.v1.graph_util.extract_sub_graph(session.graph_def, ["y"])
    finally:
        tf.compat.v1.enable_control_flow_v2()
    return Frozen(graph_def.SerializeToString(), pairs)
