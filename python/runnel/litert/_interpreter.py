"""Interpreter, and what it takes and gives."""

import enum
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import _options
from .._devices import open_device
from .._error import Error
from .._model import Model
from ._schema import File
from ._subgraph import Subgraph


class OpResolverType(enum.Enum):
    """Has no effect: runnel has one set of kernels."""

    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


@dataclass(frozen=True)
class Delegate:
    device: str
    options: Mapping[str, object] = field(default_factory=dict)


def load_delegate(library: str, options: Mapping[str, object] | None = None) -> Delegate:
    """`library` is a device of runnel's. The library of LiteRT's GPU delegate stands for "auto"."""
    device = "auto" if "gpu" in os.path.basename(library).lower() else os.fspath(library)
    try:
        open_device(device, [])
    except Error as error:
        raise ValueError(f"Failed to load delegate from {library}\n{error}") from error
    return Delegate(device, _options.known(options or {}))


class Interpreter:
    """A TFLite model with its tensors, for one thread at a time.

    Its pickle keeps the inputs' shapes and values; variables start afresh.
    """

    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | None = None,
        experimental_delegates: Sequence[Delegate] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: OpResolverType = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        **experimental: object,
    ) -> None:
        if unknown := [name for name in experimental if not name.startswith("experimental_")]:
            raise TypeError(f"Interpreter got an unexpected keyword argument {unknown[0]!r}")
        if num_threads is not None and (not isinstance(num_threads, int) or num_threads < 1):
            raise ValueError("num_threads should be an int, and at least 1")
        if bool(model_path) == bool(model_content):
            raise ValueError("One of `model_path` and `model_content` must be specified.")
        delegate = experimental_delegates[0] if experimental_delegates else Delegate("cpu")
        source = model_path or model_content or b""
        try:
            self._model = Model(source, limits=delegate.options.get("limits"))
        except Error as error:
            raise ValueError(str(error)) from error
        if self._model.format != "tflite":
            raise ValueError(f"this is a {self._model.format} model; runnel.Session runs it")
        self._delegate = Delegate(
            delegate.device, {"threads": num_threads or 1, **delegate.options}
        )
        self._preserves = experimental_preserve_all_tensors
        self._open()

    def _open(self) -> None:
        self._file = File(self._model._content)
        self._subgraphs: dict[int, Subgraph] = {}
        self._main = self._add_subgraph(0, self._model)
        if self._preserves:
            self._main.preserve(self._file.computed(0))

    def __getstate__(self) -> dict[str, Any]:
        main = self._main
        inputs = {n: main.arrays[n] for n in main.inputs} if main.is_allocated else None
        return vars(self) | {"_file": None, "_subgraphs": None, "_main": (main.shapes, inputs)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._open()
        shapes, inputs = state["_main"]
        self._main.shapes.update(shapes)
        if inputs is not None:
            self._main.allocate()
            for number, value in inputs.items():
                self._main.set(number, value)

    def _add_subgraph(self, index: int, model: Model) -> Subgraph:
        delegate = self._delegate
        subgraph = Subgraph(self._file, index, model, delegate.device, delegate.options)
        return self._subgraphs.setdefault(index, subgraph)

    def _invoke(self, subgraph: Subgraph) -> None:
        """Each subgraph has a session, with variables of its own, which must not go unnoticed."""
        for other in self._subgraphs.values() if subgraph.resources else ():
            shared = sorted(name for _, name in other.resources & subgraph.resources)
            if other is not subgraph and other.has_run and other.assigns and shared:
                raise RuntimeError(
                    f"runnel's signatures do not share variables, and another may have changed"
                    f" {', '.join(shared)}"
                )
        subgraph.invoke()

    def _check_subgraph(self, index: int) -> None:
        if not 0 <= index < self.num_subgraphs():
            raise ValueError(f"subgraph_index is out of range: {index} of {self.num_subgraphs()}")

    def allocate_tensors(self) -> None:
        self._main.allocate()

    def invoke(self) -> None:
        self._invoke(self._main)

    def reset_all_variables(self) -> None:
        self._main.reset_variables()

    def resize_tensor_input(
        self, input_index: int, tensor_size: ArrayLike, strict: bool = False
    ) -> None:
        self._main.resize(input_index, tuple(np.array(tensor_size, np.int32).tolist()), strict)

    def set_tensor(self, tensor_index: int, value: ArrayLike) -> None:
        self._main.set(tensor_index, value)

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> NDArray[Any]:
        self._check_subgraph(subgraph_index)
        if subgraph_index not in self._subgraphs:
            raise ValueError(f"subgraph {subgraph_index} has no signature runner")
        return self._subgraphs[subgraph_index].view(tensor_index).copy()

    def tensor(self, tensor_index: int) -> Callable[[], NDArray[Any]]:
        """A function that gives the tensor's own memory, until the next invoke or allocation."""
        return lambda: self._main.view(tensor_index)

    def get_input_details(self) -> list[dict[str, Any]]:
        return [self._main.details(number) for number in self._main.inputs]

    def get_output_details(self) -> list[dict[str, Any]]:
        return [self._main.details(number) for number in self._main.outputs]

    def get_tensor_details(self, subgraph_index: int = 0) -> list[dict[str, Any]]:
        """Tensors that are not kept have the shapes that the file declares."""
        self._check_subgraph(subgraph_index)
        if subgraph := self._subgraphs.get(subgraph_index):
            return [subgraph.details(number) for number in range(len(subgraph.tensors))]
        return [t.details(i, t.shape) for i, t in enumerate(self._file.tensors(subgraph_index))]

    def num_subgraphs(self) -> int:
        return self._file.subgraph_count

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {
            key: {"inputs": list(signature.inputs), "outputs": list(signature.outputs)}
            for key, signature in self._file.signatures.items()
        }

    def get_signature_runner(self, signature_key: str | None = None) -> "SignatureRunner":
        keys = list(self._file.signatures)
        if signature_key is None and len(keys) != 1:
            raise ValueError(f"signature_key is None, and the model has {len(keys)} signatures.")
        return SignatureRunner(self, signature_key or keys[0])


class SignatureRunner:
    """Runs a signature on arrays of any shape, by their aliases."""

    def __init__(self, interpreter: Interpreter, signature_key: str) -> None:
        if signature_key not in interpreter._file.signatures:
            raise ValueError(f'Invalid signature_key provided: "{signature_key}".')
        self._interpreter, self._key = interpreter, signature_key
        self._signature = interpreter._file.signatures[signature_key]
        index = self._signature.subgraph
        self._subgraph = interpreter._subgraphs.get(index) or interpreter._add_subgraph(
            index, interpreter._model._loaded_again(signature=signature_key)
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return SignatureRunner, (self._interpreter, self._key)

    def __call__(self, /, **inputs: NDArray[Any]) -> dict[str, NDArray[Any]]:
        numbers, subgraph = self._signature.inputs, self._subgraph
        if inputs.keys() != numbers.keys():
            raise ValueError(f"Invalid inputs {list(inputs)}; the signature has {list(numbers)}")
        for alias, value in inputs.items():
            subgraph.resize(numbers[alias], tuple(np.shape(value)), strict=False)
        subgraph.allocate()
        for alias, value in inputs.items():
            subgraph.set(numbers[alias], value)
        self._interpreter._invoke(subgraph)
        return {alias: subgraph.view(n).copy() for alias, n in self._signature.outputs.items()}

    def get_input_details(self) -> dict[str, dict[str, Any]]:
        return {alias: self._subgraph.details(n) for alias, n in self._signature.inputs.items()}

    def get_output_details(self) -> dict[str, dict[str, Any]]:
        return {alias: self._subgraph.details(n) for alias, n in self._signature.outputs.items()}
