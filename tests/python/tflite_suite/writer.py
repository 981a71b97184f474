"""Writes TFLite files through the schema's object API."""

from dataclasses import dataclass

import flatbuffers
import ml_dtypes
import numpy as np
from ai_edge_litert import schema_py_generated as schema

ABSENT = -1


def type_code(dtype):
    """The schema's TensorType for a NumPy type or the name of one."""
    name = dtype if isinstance(dtype, str) else np.dtype(dtype).name
    return getattr(schema.TensorType, name.upper())


def numpy_type(name):
    return np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)


@dataclass(frozen=True)
class Scale:
    """Quantisation: one scale, or one for each slice of an axis."""

    scale: object
    zero: object = 0
    axis: int = 0

    def parameters(self):
        table = schema.QuantizationParametersT()
        table.scale = np.atleast_1d(np.float32(self.scale))
        table.zeroPoint = np.broadcast_to(np.int64(self.zero), table.scale.shape).copy()
        table.quantizedDimension = self.axis
        return table


def table(name, /, **fields):
    """An object of the schema's table `name`."""
    result = getattr(schema, name + "T")()
    for field, value in fields.items():
        assert hasattr(result, field), f"{name} has no field {field}"
        setattr(result, field, value)
    return result


def pack_bits(values, bits):
    """Small integers, several to a byte, from the low bits up."""
    per_byte = 8 // bits
    flat = np.pad(values.ravel().astype(np.uint8), (0, -values.size % per_byte)) % (1 << bits)
    shifts = np.arange(0, 8, bits)
    return (flat.reshape(-1, per_byte) << shifts).sum(axis=1).astype(np.uint8)


class Graph:
    """A subgraph. Tensors are known by their numbers."""

    def __init__(self, model):
        self.model = model
        self.index = len(model.root.subgraphs)
        self.table = table("SubGraph", tensors=[], inputs=[], outputs=[], operators=[])
        self.feeds = {}
        model.root.subgraphs.append(self.table)

    def tensor(self, dtype, shape=(), scale=None, **fields):
        number = len(self.table.tensors)
        fields = {"name": f"t{self.index}_{number}", "shape": list(shape), **fields}
        if scale is not None:
            fields["quantization"] = scale.parameters()
        self.table.tensors.append(table("Tensor", type=type_code(dtype), **fields))
        return number

    def name(self, tensor):
        return self.table.tensors[tensor].name

    def constant(self, values, dtype=None, scale=None, **fields):
        values = np.asarray(values, dtype)
        buffer = self.model.buffer(values)
        return self.tensor(values.dtype, values.shape, scale, buffer=buffer, **fields)

    def ints(self, values):
        return self.constant(values, np.int32)

    def narrow(self, values, bits, scale=None, **fields):
        """A constant of int4 or int2."""
        buffer = self.model.buffer(pack_bits(values, bits))
        return self.tensor(f"int{bits}", values.shape, scale, buffer=buffer, **fields)

    def variable(self, dtype, shape, scale=None):
        return self.tensor(dtype, shape, scale, isVariable=True)

    def parameter(self, dtype, shape=(), scale=None, **fields):
        """An input without a feed."""
        self.table.inputs.append(self.tensor(dtype, shape, scale, **fields))
        return self.table.inputs[-1]

    def input(self, values, dtype=None, scale=None, **fields):
        values = np.asarray(values, dtype)
        tensor = self.parameter(values.dtype, values.shape, scale, **fields)
        self.feeds[self.name(tensor)] = values
        return tensor

    def output(self, dtype, scale=None, shape=(), **fields):
        self.table.outputs.append(self.tensor(dtype, shape, scale, **fields))
        return self.table.outputs[-1]

    def returns(self, *tensors):
        self.table.outputs.extend(tensors)

    def node(self, op, inputs, outputs, options=None, **fields):
        """Adds a builtin operator, or a custom one if the options are bytes. Returns `outputs`."""
        custom = isinstance(options, bytes)
        code = self.model.code(op, custom, fields.pop("version", 1))
        listed = outputs if isinstance(outputs, list) else [outputs]
        node = table("Operator", opcodeIndex=code, inputs=inputs, outputs=listed, **fields)
        kind = type(options).__name__[:-1]
        if custom:
            node.customOptions = list(options)
        elif hasattr(schema.BuiltinOptions2, kind):
            node.builtinOptions2Type = getattr(schema.BuiltinOptions2, kind)
            node.builtinOptions2 = options
        elif options is not None:
            node.builtinOptionsType = getattr(schema.BuiltinOptions, kind)
            node.builtinOptions = options
        self.table.operators.append(node)
        return outputs


class Model:
    def __init__(self):
        self.root = table(
            "Model", version=3, operatorCodes=[], subgraphs=[], buffers=[table("Buffer")]
        )
        self.main = Graph(self)

    def subgraph(self):
        return Graph(self)

    def buffer(self, values):
        self.root.buffers.append(table("Buffer", data=np.frombuffer(values.tobytes(), np.uint8)))
        return len(self.root.buffers) - 1

    def code(self, op, custom, version):
        builtin = schema.BuiltinOperator.CUSTOM if custom else getattr(schema.BuiltinOperator, op)
        code = table("OperatorCode", builtinCode=builtin, version=version)
        code.deprecatedBuiltinCode = min(builtin, 127)
        code.customCode = op if custom else None
        self.root.operatorCodes.append(code)
        return len(self.root.operatorCodes) - 1

    def signature(self, key, graph, inputs, outputs):
        """`inputs` and `outputs` map aliases to tensors."""
        inputs, outputs = (
            [table("TensorMap", name=alias, tensorIndex=tensor) for alias, tensor in side.items()]
            for side in (inputs, outputs)
        )
        entry = table("SignatureDef", signatureKey=key, subgraphIndex=graph.index)
        entry.inputs, entry.outputs = inputs, outputs
        self.root.signatureDefs = [*(self.root.signatureDefs or []), entry]

    def bytes(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.root.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())
