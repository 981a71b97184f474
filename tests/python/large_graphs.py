"""Graphs of any number of nodes, in several shapes and every format."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tensorflow_suite.writer
from onnx import NodeProto, ValueInfoProto, helper, numpy_helper
from tflite_suite import writer

X = np.float32([[0.1, 0.2], [0.3, 0.4]])


@dataclass
class Network:
    """Tensors are like X. Besides the inputs there is one constant, "c"."""

    nodes: list[tuple[str, str, tuple[str, ...]]] = field(default_factory=list)
    inputs: list[str] = field(default_factory=lambda: ["x"])
    outputs: list[str] = field(default_factory=list)

    def add(self, op: str, *operands: str) -> str:
        self.nodes.append((f"t{len(self.nodes)}", op, operands))
        return self.nodes[-1][0]

    def chain(self, x: str, count: int, *ops: str) -> list[str]:
        results = [x]
        for op in itertools.islice(itertools.cycle(ops), count):
            results.append(self.add(op, results[-1], *(["x"] if op == "Add" else [])))
        return results[1:]


def steps(net: Network, count: int) -> list[str]:
    """A chain of which nothing fuses."""
    return net.chain("x", count, "Softmax")[-1:]


def elementwise(net: Network, count: int) -> list[str]:
    return net.chain("x", count, "Tanh", "Add")[-1:]


def transposes(net: Network, count: int) -> list[str]:
    return net.chain("x", count, "Transpose", "Tanh", "Add")[-1:]


def constants(net: Network, count: int) -> list[str]:
    """A chain of constants, each of which is used."""
    x = "x"
    for constant in net.chain("c", count // 2, "Tanh"):
        x = net.add("Add", x, constant)
    return [x]


def wide(net: Network, count: int) -> list[str]:
    """Every result is alive until the one concat."""
    return [net.add("Concat", *net.chain("x", count, "Softmax"))]


def skips(net: Network, count: int) -> list[str]:
    """The second half of the chain reads the first half backwards."""
    *others, x = net.chain("x", count // 2, "Softmax")
    for other in reversed(others):
        x = net.add("Add", x, other)
    return [x]


def ports(net: Network, count: int) -> list[str]:
    """An input and an output for each node."""
    net.inputs += [f"x{i}" for i in range(count)]
    return [net.add("Add", "x", name) for name in net.inputs[1:]]


def branches(net: Network, count: int) -> list[str]:
    """Every fifth node is an If, which ends a stage. Only in ONNX."""
    x = "x"
    for _ in range(count // 5):
        x = net.add("If", net.add("Cast", net.add("ReduceMax", x)), x)
    return [x]


def onnx_node(name: str, op: str, operands: tuple[str, ...]) -> NodeProto:
    if op != "If":
        attributes: dict[str, dict[str, Any]] = {"Concat": {"axis": 1}, "Cast": {"to": 9}}
        return helper.make_node(op, operands, [name], **attributes.get(op, {}))
    inner = onnx_node("y", "Softmax", operands[1:])
    side = helper.make_graph([inner], "side", [], [ValueInfoProto(name="y")])
    return helper.make_node(op, operands[:1], [name], then_branch=side, else_branch=side)


def write_onnx(net: Network) -> bytes:
    nodes = [onnx_node(*node) for node in net.nodes]
    inputs = [helper.make_tensor_value_info(name, 1, X.shape) for name in net.inputs]
    outputs = [ValueInfoProto(name=name) for name in net.outputs]
    graph = helper.make_graph(nodes, "g", inputs, outputs, [numpy_helper.from_array(X, "c")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)])
    return bytes(model.SerializeToString())


def write_tflite(net: Network) -> bytes:
    model = writer.Model()
    graph = model.main
    options = {
        "Softmax": writer.table("SoftmaxOptions", beta=1.0),
        "Concat": writer.table("ConcatenationOptions", axis=1),
    }
    tensors = {name: graph.input(X, name=name) for name in net.inputs}
    tensors |= {"c": graph.constant(X), "order": graph.ints([1, 0])}
    for name, op, operands in net.nodes:
        tensors[name] = graph.tensor(np.float32)
        inputs = [tensors[x] for x in (*operands, *(["order"] if op == "Transpose" else []))]
        builtin = "CONCATENATION" if op == "Concat" else op.upper()
        graph.node(builtin, inputs, tensors[name], options.get(op))
    graph.returns(*(tensors[name] for name in net.outputs))
    return bytes(model.bytes())


def write_tensorflow(net: Network) -> bytes:
    graph = tensorflow_suite.writer.Graph()
    for name in net.inputs:
        graph.input(name, X.shape)
    graph.Const(value=X, name="c")
    extras = {"Transpose": [graph.reference([1, 0])], "Concat": [graph.reference(1)]}
    for name, op, operands in net.nodes:
        graph.node(op + "V2" * (op == "Concat"), *operands, *extras.get(op, []), name=name)
    return bytes(graph.bytes())


def write_nnef(net: Network) -> bytes:
    forms = {"Transpose": "transpose({}, axes = [1, 0])", "Concat": "concat([{}], axis = 1)"}
    lines = [f"{name} = external(shape = [2, 2]);" for name in net.inputs]
    lines.append("c = constant(shape = [2, 2], value = [0.1, 0.2, 0.3, 0.4]);")
    for name, op, operands in net.nodes:
        lines.append(f"{name} = {forms.get(op, op.lower() + '({})').format(', '.join(operands))};")
    head = f"version 1.0; graph g({', '.join(net.inputs)}) -> ({', '.join(net.outputs)})"
    return "\n".join([head, "{", *lines, "}"]).encode()


SHAPES = {
    f.__name__: f for f in (steps, elementwise, transposes, constants, wide, skips, ports, branches)
}
WRITERS: dict[str, Callable[[Network], bytes]] = {
    "onnx": write_onnx,
    "tflite": write_tflite,
    "tensorflow": write_tensorflow,
    "nnef": write_nnef,
}


def network(shape: str, count: int) -> Network:
    net = Network()
    net.outputs = SHAPES[shape](net, count)
    return net
