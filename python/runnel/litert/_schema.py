"""Reads what LiteRT tells about a file and the library does not: tensors by number, and signatures.

The library has checked the file before.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._arrays import dtype_named

# In the order of the schema's TensorType.
_TYPES = (
    "float32", "float16", "int32", "uint8", "int64", "string", "bool", "int16", "complex64", "int8",
    "float64", "complex128", "uint64", "resource", "variant", "uint32", "uint16", "int4",
    "bfloat16", "int2", "uint4", "float8_e4m3fn", "float8_e5m2",
)  # fmt: skip
_REPORTED_AS: dict[str, type[np.generic]] = {
    "string": np.bytes_, "resource": np.object_, "variant": np.object_,
    "int4": np.int8, "int2": np.int8, "uint4": np.uint8,
}  # fmt: skip

# Fields of the schema's tables.
_CODES, _SUBGRAPHS, _BUFFERS, _SIGNATURES = 1, 2, 4, 7
_TENSORS, _INPUTS, _OUTPUTS, _OPERATORS = range(4)
_SHAPE, _TYPE, _BUFFER, _NAME, _QUANTIZATION, _IS_VARIABLE, _SPARSITY, _SHAPE_SIGNATURE = range(8)
_SCALES, _ZERO_POINTS, _QUANTIZED_AXIS = 2, 3, 6
_DATA, _OFFSET, _SIZE = range(3)
_CODE, _OPERATOR_OUTPUTS, _OPTIONS = 0, 2, 4
_OLD_BUILTIN, _BUILTIN = 0, 3
_SIGNATURE_INPUTS, _SIGNATURE_OUTPUTS, _KEY, _SIGNATURE_SUBGRAPH = 0, 1, 2, 4

_IF, _WHILE, _VAR_HANDLE, _ASSIGN_VARIABLE = 118, 119, 142, 144


@dataclass(frozen=True)
class _Table:
    """A FlatBuffer table. Codes are those of the struct module."""

    data: memoryview
    at: int

    def _read(self, code: str, at: int) -> int:
        value: int = struct.unpack_from("<" + code, self.data, at)[0]
        return value

    def _find(self, field: int) -> int | None:
        layout = self.at - self._read("i", self.at)
        entry = 4 + 2 * field
        offset = self._read("H", layout + entry) if entry < self._read("H", layout) else 0
        return self.at + offset if offset else None

    def follow(self, at: int) -> "_Table":
        return _Table(self.data, at + self._read("I", at))

    def number(self, field: int, code: str = "i") -> int:
        at = self._find(field)
        return 0 if at is None else self._read(code, at)

    def child(self, field: int) -> "_Table | None":
        at = self._find(field)
        return None if at is None else self.follow(at)

    def numbers(self, field: int, code: str = "i") -> NDArray[Any]:
        vector = self.child(field)
        if vector is None:
            return np.empty(0, code)
        return np.frombuffer(self.data, "<" + code, self._read("I", vector.at), vector.at + 4)

    def text(self, field: int) -> str:
        return self.numbers(field, "B").tobytes().decode(errors="surrogateescape")

    def children(self, field: int) -> list["_Table"]:
        vector = self.child(field)
        if vector is None:
            return []
        return [self.follow(vector.at + 4 + 4 * i) for i in range(self._read("I", vector.at))]


class Tensor:
    def __init__(self, table: _Table, buffers: list[_Table]) -> None:
        self._table, self._buffers = table, buffers
        self.name = table.text(_NAME)
        self.shape: tuple[int, ...] = tuple(table.numbers(_SHAPE).tolist())
        self.signature: tuple[int, ...] = tuple(table.numbers(_SHAPE_SIGNATURE).tolist())
        self.type = _TYPES[table.number(_TYPE, "B")]
        self.is_variable = bool(table.number(_IS_VARIABLE, "B"))

    @property
    def dtype(self) -> type[np.generic]:
        return _REPORTED_AS.get(self.type) or dtype_named(self.type).type

    @property
    def is_plain(self) -> bool:
        """Whether an array of `dtype` holds it as it is stored."""
        return self.type not in _REPORTED_AS and self._table.child(_SPARSITY) is None

    def constant(self) -> NDArray[Any] | None:
        """A read-only view of the file's numbers for it, if there are any."""
        if not self._buffers or not self.is_plain or self.is_variable:
            return None
        buffer = self._buffers[self._table.number(_BUFFER, "I")]
        offset, size = buffer.number(_OFFSET, "Q"), buffer.number(_SIZE, "Q")
        data = (
            buffer.data[offset : offset + size] if offset > 1 else buffer.numbers(_DATA, "B").data
        )
        return np.ndarray(self.shape, self.dtype, data) if len(data) else None

    def details(self, index: int, shape: tuple[int, ...]) -> dict[str, Any]:
        table = self._table.child(_QUANTIZATION)
        scales = np.array(table.numbers(_SCALES, "f") if table else [], np.float32)
        zeros = np.array(table.numbers(_ZERO_POINTS, "q") if table else [], np.int32)
        zeros = np.resize(zeros, scales.shape)
        return {
            "name": self.name,
            "index": index,
            "shape": np.array(shape, np.int32),
            "shape_signature": np.array(self.signature or shape, np.int32),
            "dtype": self.dtype,
            "quantization": (float(scales[0]), int(zeros[0])) if len(scales) == 1 else (0.0, 0),
            "quantization_parameters": {
                "scales": scales,
                "zero_points": zeros,
                "quantized_dimension": table.number(_QUANTIZED_AXIS)
                if table and len(scales)
                else 0,
                "block_size": 0,
            },
            "sparsity_parameters": {},
        }


@dataclass(frozen=True)
class Signature:
    subgraph: int
    inputs: dict[str, int]  # tensor numbers by alias
    outputs: dict[str, int]


class File:
    def __init__(self, content: memoryview) -> None:
        root = _Table(content, 0).follow(0)
        self._graphs, self._buffers = root.children(_SUBGRAPHS), root.children(_BUFFERS)
        self._builtins = [
            max(code.number(_OLD_BUILTIN, "b"), code.number(_BUILTIN))
            for code in root.children(_CODES)
        ]
        self.subgraph_count = len(self._graphs)
        self.signatures = {
            table.text(_KEY): Signature(
                table.number(_SIGNATURE_SUBGRAPH, "I"),
                _aliases(table, _SIGNATURE_INPUTS),
                _aliases(table, _SIGNATURE_OUTPUTS),
            )
            for table in root.children(_SIGNATURES)
        }

    def tensors(self, subgraph: int) -> list[Tensor]:
        return [Tensor(table, self._buffers) for table in self._graphs[subgraph].children(_TENSORS)]

    def ports(self, subgraph: int) -> tuple[list[int], list[int]]:
        graph = self._graphs[subgraph]
        return graph.numbers(_INPUTS).tolist(), graph.numbers(_OUTPUTS).tolist()

    def computed(self, subgraph: int) -> list[int]:
        """The tensors that its operators make."""
        operators = self._graphs[subgraph].children(_OPERATORS)
        return [n for node in operators for n in node.numbers(_OPERATOR_OUTPUTS).tolist() if n >= 0]

    def resources(self, subgraph: int) -> tuple[set[tuple[str, str]], bool]:
        """The resource variables that a run uses, and whether it assigns to any. What CALL_ONCE
        runs does not count."""
        nodes = list(self._reachable(subgraph, set()))
        names = {(o.text(0), o.text(1)) for code, o in nodes if code == _VAR_HANDLE and o}
        return names, any(code == _ASSIGN_VARIABLE for code, _ in nodes)

    def _reachable(self, subgraph: int, seen: set[int]) -> Iterator[tuple[int, _Table | None]]:
        seen.add(subgraph)
        for node in self._graphs[subgraph].children(_OPERATORS):
            code, options = self._builtins[node.number(_CODE, "I")], node.child(_OPTIONS)
            yield code, options
            if code in (_IF, _WHILE) and options:
                for inner in {options.number(0), options.number(1)} - seen:
                    yield from self._reachable(inner, seen)


def _aliases(signature: _Table, field: int) -> dict[str, int]:
    return dict(sorted((t.text(0), t.number(1, "I")) for t in signature.children(field)))
