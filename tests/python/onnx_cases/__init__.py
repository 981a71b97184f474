"""Seeded random single-operator ONNX models, for every version of each operator."""

from . import layers, linear_attention, microsoft, tensors
from .case import CASES

__all__ = ["CASES", "layers", "linear_attention", "microsoft", "tensors"]
