"""Seeded random models, for test_devices.py.

A case is a function that draws one model into a Graph. To cover something new, add one to the
module of its family: it then runs against ONNX Runtime and on every device.
"""

from . import (
    attention,
    blocks,
    elementwise,
    graphs,
    integers,
    movement,
    reductions,
    sequences,
    windows,
)
from .graph import CASES

__all__ = [
    "CASES",
    "attention",
    "blocks",
    "elementwise",
    "graphs",
    "integers",
    "movement",
    "reductions",
    "sequences",
    "windows",
]
