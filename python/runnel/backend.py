"""The interface of onnx.backend, through which ONNX's own tests and tools drive an engine.

    outputs = runnel.backend.prepare(model, "CPU").run([x])

A device is "CPU", "CUDA[:N]", or any of runnel's own names, such as "opencl:0".
"""

from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from onnx.backend import base

from ._devices import devices
from ._error import Error
from ._model import Model
from ._session import Session


class Representation(base.BackendRep):
    """A model that is ready to run."""

    def __init__(self, session: Session) -> None:
        self.session = session

    def run(self, inputs: Any, **_: Any) -> tuple[Any, ...]:
        """Takes the inputs by name, in the graph's order, or a lone one by itself.

        The outputs come in the graph's order, and can be looked up by name too.
        """
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            names = [port.name for port in self.session.inputs]
            if len(values) != len(names):
                raise Error(f"the model has the inputs {names}, but {len(values)} were given")
            inputs = dict(zip(names, values, strict=True))
        results = self.session.run(inputs)
        names = [port.name for port in self.session.outputs]
        return base.namedtupledict("Outputs", names)(*(results[name] for name in names))


class Backend(base.Backend):
    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **_: Any) -> bool:
        """Whether the device is present, and runnel has every operator that the model needs."""
        try:
            operators = Model(model.SerializeToString()).operators
        except Error:
            return False
        return cls.supports_device(device) and not any(op["problem"] for op in operators)

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> Representation:
        """`options` are those of a Session."""
        for tolerance in ("rtol", "atol"):  # ONNX's test runner passes its own settings along
            options.pop(tolerance, None)
        return Representation(Session(model.SerializeToString(), device.lower(), **options))

    @classmethod
    def run_model(
        cls, model: onnx.ModelProto, inputs: Any, device: str = "CPU", **options: Any
    ) -> tuple[Any, ...]:
        return cls.prepare(model, device, **options).run(inputs)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[Any] | None = None,
        **options: Any,
    ) -> tuple[Any, ...]:
        """Runs one node, in the opset `opset_version` or else the newest."""
        version = options.pop("opset_version", onnx.defs.onnx_opset_version())
        names = [name for name in node.input if name]
        if isinstance(inputs, list | tuple) and len(inputs) == len(names):
            inputs = dict(zip(names, inputs, strict=True))  # a node may read one tensor twice
        graph = onnx.helper.make_graph(
            [node],
            "node",
            [onnx.ValueInfoProto(name=name) for name in dict.fromkeys(names)],
            [onnx.ValueInfoProto(name=name) for name in node.output if name],
        )
        opset = onnx.helper.make_opsetid(node.domain, version)
        model = onnx.helper.make_model(graph, opset_imports=[opset])
        return cls.run_model(model, inputs, device, **options)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        name = device.lower()
        present = {info["name"] for info in devices()}
        return name in ("auto", "cpu", "reference") or not present.isdisjoint({name, f"{name}:0"})


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
