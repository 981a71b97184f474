"""Runs ONNX, TFLite, TensorFlow and NNEF models on the CPU, CUDA, OpenCL and Metal.

session = runnel.Session("model.onnx")
outputs = session.run({"x": array})
"""

import importlib
from types import ModuleType

from ._devices import DeviceInfo, devices
from ._error import Error, Status
from ._generate import LanguageModel, generate
from ._model import Model, Operator, Port, Quantization
from ._native import DeviceTensor, version
from ._session import Plan, Session, Step
from ._stream import Ring, Stream, StreamPort

__version__: str = version

__all__ = [
    "DeviceInfo",
    "DeviceTensor",
    "Error",
    "LanguageModel",
    "Model",
    "Operator",
    "Plan",
    "Port",
    "Quantization",
    "Ring",
    "Session",
    "Status",
    "Step",
    "Stream",
    "StreamPort",
    "devices",
    "generate",
]


def __getattr__(name: str) -> ModuleType:
    if name in ("backend", "litert", "onnxruntime"):  # on demand; backend needs the onnx package
        return importlib.import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
