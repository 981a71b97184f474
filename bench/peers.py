"""The engines that bench/cpu.py times beside runnel, at their best, on NumPy arrays."""

from __future__ import annotations

import importlib.metadata
import sys
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

Tensors = Mapping[str, NDArray[Any]]
Engine = Callable[[], Tensors]


@dataclass(frozen=True)
class Peer:
    name: str
    package: str
    suffixes: tuple[str, ...]  # of the files that it reads from Python
    load: Callable[[Path, Tensors, int], Engine]
    is_rival: bool = True  # else it is shown, but no target is set against it

    @property
    def is_installed(self) -> bool:
        return any(importlib.metadata.distributions(name=self.package))


def onnx_runtime(path: Path, inputs: Tensors, threads: int) -> Engine:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda: dict(zip(names, session.run(names, inputs), strict=True))


def litert(path: Path, inputs: Tensors, threads: int) -> Engine:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(path), num_threads=threads)
    fed = [(port["index"], inputs[port["name"]]) for port in interpreter.get_input_details()]
    for index, array in fed:
        interpreter.resize_tensor_input(index, array.shape)
    interpreter.allocate_tensors()
    outputs = [(port["name"], port["index"]) for port in interpreter.get_output_details()]

    def run() -> Tensors:
        for index, array in fed:
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        return {name: interpreter.get_tensor(index) for name, index in outputs}

    return run


def tract_model(path: Path, inputs: Tensors) -> Any:
    """An ONNX model is optimised for the inputs' very shapes, in place of the file's own."""
    import onnx
    import tract

    if path.suffix != ".onnx":
        return tract.nnef().load(path)
    content = onnx.load(path)
    content.graph.ClearField("value_info")
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        onnx.save(content, file.name)
        model = tract.onnx().load(file.name)
    for i in range(model.input_count()):
        array = inputs[model.input_name(i)]
        element = f"{array.dtype.kind}{8 * array.itemsize}"
        model.set_input_fact(i, ",".join([*map(str, array.shape), element]))
    for i in range(model.output_count()):
        model.set_output_fact(i, None)
    return model.into_model()


def tract(path: Path, inputs: Tensors, threads: int) -> Engine:
    """Its Python package has no setting for threads: only the process's affinity bounds them."""
    model = tract_model(path, inputs)
    arrays = [inputs[model.input_name(i)] for i in range(model.input_count())]
    names = [model.output_name(i) for i in range(model.output_count())]
    state = model.into_runnable().spawn_state()
    return lambda: {name: y.to_numpy() for name, y in zip(names, state.run(arrays), strict=True)}


def openvino(path: Path, inputs: Tensors, threads: int) -> Engine:
    # The converter is the part that reports usage to its makers. This keeps it from being imported.
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    arrays = {
        i: next(inputs[key] for key in inputs if {key, f"{key}:0"} & port.names)
        for i, port in enumerate(model.inputs)
    }
    model.reshape({i: openvino.PartialShape(list(array.shape)) for i, array in arrays.items()})
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",  # it would take bfloat16 where the processor has that
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda: {str(i): y for i, y in enumerate(request.infer(arrays, True).to_tuple())}


PEERS = (
    Peer("ONNX Runtime", "onnxruntime", (".onnx",), onnx_runtime),
    Peer("LiteRT", "ai-edge-litert", (".tflite",), litert),
    Peer("tract", "tract", (".onnx", ".nnef", ".tgz"), tract),
    Peer("OpenVINO", "openvino", (".onnx", ".tflite", ".pb"), openvino, is_rival=False),
)
