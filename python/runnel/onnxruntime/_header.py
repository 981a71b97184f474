"""What a file declares, in ONNX Runtime's words.

The library keeps what running needs; the rest is read here, once it has checked the file.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .._model import Model, Port

# NumPy's name and ONNX's for each element type, by ONNX's number.
ELEMENT_TYPES = {
    1: ("float32", "float"), 2: ("uint8", "uint8"), 3: ("int8", "int8"), 4: ("uint16", "uint16"),
    5: ("int16", "int16"), 6: ("int32", "int32"), 7: ("int64", "int64"), 9: ("bool", "bool"),
    10: ("float16", "float16"), 11: ("float64", "double"), 12: ("uint32", "uint32"),
    13: ("uint64", "uint64"), 14: ("complex64", "complex64"), 16: ("bfloat16", "bfloat16"),
    17: ("float8_e4m3fn", "float8e4m3fn"), 18: ("float8_e4m3fnuz", "float8e4m3fnuz"),
    19: ("float8_e5m2", "float8e5m2"), 20: ("float8_e5m2fnuz", "float8e5m2fnuz"),
    21: ("uint4", "uint4"), 22: ("int4", "int4"), 23: ("float4_e2m1fn", "float4e2m1"),
    24: ("float8_e8m0fnu", "float8e8m0"), 25: ("uint2", "uint2"), 26: ("int2", "int2"),
}  # fmt: skip
_ONNX_NAMES = dict(ELEMENT_TYPES.values())

# Fields of onnx.proto.
_IR_VERSION, _PRODUCER, _DOMAIN, _MODEL_VERSION, _MODEL_DOC, _GRAPH = 1, 2, 4, 5, 6, 7
_GRAPH_NAME, _INITIALIZERS, _GRAPH_DOC, _INPUTS = 2, 5, 10, 11
_TENSOR_TYPE, _TENSOR_NAME = 2, 8
_VALUE_NAME, _VALUE_TYPE, _TYPE_TENSOR, _TYPE_SHAPE, _DIMS, _EXTENT, _LABEL = 1, 2, 1, 2, 1, 1, 2

_FIRST_IR_WITH_OVERRIDES = 4  # before it, every initializer had to be listed as an input


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class _Message:
    """The fields of a protobuf message: numbers, and views of everything else."""

    def __init__(self, data: memoryview) -> None:
        self._data, self._at = data, 0
        self._fields: defaultdict[int, list[Any]] = defaultdict(list)
        while self._at < len(data):
            number, wire = divmod(self._varint(), 8)
            self._fields[number].append(self._varint() if wire == 0 else self._span(wire))

    def _varint(self) -> int:
        value = shift = 0
        while True:
            byte = self._data[self._at]
            value, shift, self._at = value | (byte & 0x7F) << shift, shift + 7, self._at + 1
            if byte < 0x80:
                return value

    def _span(self, wire: int) -> memoryview:
        size = {1: 8, 5: 4}.get(wire) or self._varint()
        self._at += size
        return self._data[self._at - size : self._at]

    def _last(self, field: int, default: Any) -> Any:
        return (self._fields[field] or [default])[-1]

    def number(self, field: int, default: int = 0) -> int:
        value: int = self._last(field, default)
        return value - 2**64 if value >= 2**63 else value

    def text(self, field: int) -> str:
        return str(self._last(field, b""), errors="surrogateescape")

    def child(self, field: int) -> "_Message":
        return _Message(self._last(field, b""))

    def children(self, field: int) -> list["_Message"]:
        return [_Message(item) for item in self._fields[field]]


def tensor_type(numpy_name: str | None) -> str:
    return f"tensor({_ONNX_NAMES.get(numpy_name or '', 'undefined')})"


def describe_port(port: Port, extents: Mapping[str, int]) -> NodeArg:
    """`extents` replace the labels that they name."""
    kind = tensor_type(port.type)
    kind = f"seq({kind})" if port.sequence else kind
    axes = () if port.sequence else zip(port.shape or (), port.labels or (), strict=True)
    shape = [n if n >= 0 else extents.get(label or "", label) for n, label in axes]
    return NodeArg(port.name, f"optional({kind})" if port.optional else kind, shape)


def read_metadata(model: Model) -> ModelMetadata:
    root = _Message(model._content)
    graph = root.child(_GRAPH)
    return ModelMetadata(
        producer_name=root.text(_PRODUCER),
        graph_name=graph.text(_GRAPH_NAME),
        domain=root.text(_DOMAIN),
        description=root.text(_MODEL_DOC),
        graph_description=graph.text(_GRAPH_DOC),
        version=root.number(_MODEL_VERSION, 2**63 - 1),
        custom_metadata_map=model.metadata,
    )


def read_overridable(model: Model) -> list[NodeArg]:
    """The initializers that the graph lists among its inputs."""
    root = _Message(model._content)
    if root.number(_IR_VERSION) < _FIRST_IR_WITH_OVERRIDES:
        return []
    graph = root.child(_GRAPH)
    codes = {t.text(_TENSOR_NAME): t.number(_TENSOR_TYPE) for t in graph.children(_INITIALIZERS)}
    return [
        NodeArg(name, tensor_type(ELEMENT_TYPES.get(codes[name], [None])[0]), _shape_of(value))
        for value in graph.children(_INPUTS)
        if (name := value.text(_VALUE_NAME)) in codes
    ]


def _shape_of(value: _Message) -> list[int | str | None]:
    dims = value.child(_VALUE_TYPE).child(_TYPE_TENSOR).child(_TYPE_SHAPE).children(_DIMS)
    return [n if (n := dim.number(_EXTENT, -1)) >= 0 else dim.text(_LABEL) or None for dim in dims]
