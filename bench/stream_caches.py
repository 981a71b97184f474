"""Adds to a whole-sequence ONNX model the caches that one would write by hand to run it live.

Each value gets a delay: in the step at position p it holds the frames from p - delay on. Caches
start as zeros, so the first frames may differ from the whole run's. This knows convs of stride 1,
pads, slices, GRUs and sums, and takes every other operator to work frame by frame.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from peers import Tensors


def _every_value(model: onnx.ModelProto, inputs: Tensors) -> dict[str, Any]:
    probe = onnx.ModelProto()
    probe.CopyFrom(model)
    names = [name for node in model.graph.node for name in node.output if name]
    probe.graph.ClearField("output")
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    session = onnxruntime.InferenceSession(probe.SerializeToString())
    constants = {c.name: numpy_helper.to_array(c) for c in model.graph.initializer}
    return {**constants, **inputs, **dict(zip(names, session.run(names, inputs), strict=True))}


class _Rewriter:
    def __init__(
        self, model: onnx.ModelProto, inputs: Tensors, axes: Mapping[str, int], pulse: int
    ) -> None:
        shorter = {n: np.delete(x, 0, axes[n]) if n in axes else x for n, x in inputs.items()}
        self.values, others = _every_value(model, inputs), _every_value(model, shorter)
        self.axes = {
            name: int(np.argmax(np.not_equal(value.shape, others[name].shape)))
            for name, value in self.values.items()
            if value.shape != others[name].shape
        }
        self.graph, self.pulse = model.graph, pulse
        self.delays = dict.fromkeys(axes, 0)
        self.nodes: list[onnx.NodeProto] = []

    def shape(self, name: str, frames: int) -> list[int]:
        shape = list(self.values[name].shape)
        if name in self.axes:
            shape[self.axes[name]] = frames
        return shape

    def add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"added{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def ints(self, *numbers: int) -> str:
        return self.add("Constant", value=numpy_helper.from_array(np.array(numbers, np.int64)))

    def cut(self, x: str, axis: int, start: int, count: int) -> str:
        return self.add("Slice", x, self.ints(start), self.ints(start + count), self.ints(axis))

    def cache(self, shape: list[int]) -> str:
        name = f"cache{len(self.graph.input)}"
        self.graph.input.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))
        return name

    def with_past(self, x: str, frames: int) -> str:
        axis = self.axes[x]
        window = self.add("Concat", self.cache(self.shape(x, frames)), x, axis=axis)
        self.graph.output.add(name=self.cut(window, axis, self.pulse, frames))
        return window

    def conv(self, node: onnx.NodeProto) -> int:
        k, kernel = self.axes[node.input[0]] - 2, self.values[node.input[1]].shape[2:]
        lists = {attribute.name: attribute.ints for attribute in node.attribute}
        reach = (kernel[k] - 1) * lists.get("dilations", [1] * len(kernel))[k]
        pads = lists.get("pads", [0] * 2 * len(kernel))
        before, pads[k], pads[k + len(kernel)] = pads[k], 0, 0
        if reach:
            node.input[0] = self.with_past(node.input[0], reach)
        return int(reach - before)

    def pad(self, node: onnx.NodeProto) -> int:
        axis, pads = self.axes[node.input[0]], self.values[node.input[1]].reshape(2, -1).copy()
        before, pads[:, axis] = int(pads[0, axis]), 0
        node.input[1] = self.ints(*pads.ravel())
        if not pads.any():
            _drop(node)
        return -before

    def slice(self, node: onnx.NodeProto) -> int:
        starts, _, axes = (self.values[name] for name in node.input[1:4])
        if axes.tolist() != [self.axes[node.input[0]]]:
            return 0
        _drop(node)
        return int(starts[0])

    def gru(self, node: onnx.NodeProto) -> int:
        node.input[5] = self.cache(self.shape(node.output[1], 0))
        self.graph.output.add(name=node.output[1])
        return 0

    def rewrite(self, node: onnx.NodeProto) -> None:
        timed = [name for name in node.input if name in self.axes]
        if timed:
            delay = max(self.delays.get(name, 0) for name in timed)
            for i, name in enumerate(node.input):
                if late := delay - self.delays.get(name, delay):
                    window = self.with_past(name, late)
                    node.input[i] = self.cut(window, self.axes[name], 0, self.pulse)
            rules = {"Conv": self.conv, "Pad": self.pad, "Slice": self.slice, "GRU": self.gru}
            delay += rules[node.op_type](node) if node.op_type in rules else 0
            self.delays.update({name: delay for name in node.output if name in self.axes})
        self.nodes.append(node)


def _drop(node: onnx.NodeProto) -> None:
    node.CopyFrom(helper.make_node("Identity", node.input[:1], node.output))


def with_caches(
    model: onnx.ModelProto, inputs: Tensors, axes: Mapping[str, int], pulse: int
) -> dict[str, int]:
    """Makes the model a step, and returns each value's delay. Caches follow the inputs, and their
    successors the outputs, in the same order."""
    graph = model.graph
    graph.ClearField("value_info")
    rewriter = _Rewriter(model, inputs, axes, pulse)
    for port in graph.input:
        shape = rewriter.shape(port.name, pulse)
        port.CopyFrom(helper.make_tensor_value_info(port.name, onnx.TensorProto.FLOAT, shape))
    for port in graph.output:
        port.ClearField("type")
    for node in graph.node:
        rewriter.rewrite(node)
    graph.ClearField("node")
    graph.node.extend(rewriter.nodes)
    return rewriter.delays
