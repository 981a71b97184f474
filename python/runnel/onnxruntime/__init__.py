"""ONNX Runtime's common interface, on runnel.

import runnel.onnxruntime as ort

outputs = ort.InferenceSession("model.onnx").run(None, {"x": array})
"""

import sys

from .._native import version as _runnel_version
from . import capi
from ._binding import IOBinding
from ._header import ModelMetadata, NodeArg
from ._providers import CUDA, get_all_providers, get_available_providers
from ._session import InferenceSession
from ._settings import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from ._values import OrtValue

__version__ = "1.32.0"  # of the interface, because scripts compare it

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "capi",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "install",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
]


def install() -> None:
    """Makes `import onnxruntime` give this module, for packages that cannot be edited."""
    if sys.modules.get("onnxruntime", sys.modules[__name__]).__name__ != __name__:
        raise RuntimeError("onnxruntime has been imported already; call install() before that")
    for name in ("", ".capi", ".capi.onnxruntime_pybind11_state"):
        sys.modules["onnxruntime" + name] = sys.modules[__name__ + name]


def get_device() -> str:
    return "GPU" if CUDA in get_available_providers() else "CPU"


def get_version_string() -> str:
    return __version__


def get_build_info() -> str:
    return f"runnel {_runnel_version}"


def _do_nothing(*_arguments: object, **_keywords: object) -> None:
    """runnel neither logs nor reports, and finds its drivers by itself."""


set_default_logger_severity = set_default_logger_verbosity = preload_dlls = _do_nothing
enable_telemetry_events = disable_telemetry_events = _do_nothing
