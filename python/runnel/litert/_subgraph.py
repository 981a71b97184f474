"""One entry point of a model: its session, and the arrays that stand for LiteRT's tensors."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._error import Error
from .._model import Model
from .._session import Session
from ._schema import File


class Subgraph:
    def __init__(
        self, file: File, index: int, model: Model, device: str, options: Mapping[str, Any]
    ) -> None:
        self._model, self._device, self._options = model, device, options
        self.tensors = file.tensors(index)
        self.inputs, self.outputs = file.ports(index)
        self.resources, self.assigns = file.resources(index)
        self.has_run = self.is_allocated = False
        self.arrays: dict[int, NDArray[Any]] = {}
        self.shapes = {number: self.tensors[number].shape for number in self.inputs}

        # The library's names for the tensors that go in and come out.
        self._fed = {n: port.name for n, port in zip(self.inputs, model.inputs, strict=True)}
        self._read = {n: port.name for n, port in zip(self.outputs, model.outputs, strict=True)}
        self._session: Session | None = None
        self._is_free = False  # the session takes any extents, of these ranks
        self._ranks: list[int] = []

    def preserve(self, numbers: list[int]) -> None:
        """Makes these tensors of the first subgraph outputs too, where a name singles them out."""
        uses = Counter(tensor.name for tensor in self.tensors)
        for number in numbers:
            tensor = self.tensors[number]
            if tensor.is_plain and (not tensor.name or uses[tensor.name] == 1):
                self._read.setdefault(number, tensor.name or f"tensor_{number}")
        self._model = self._model._loaded_again(outputs=list(self._read.values()))

    def resize(self, number: int, shape: tuple[int, ...], strict: bool) -> None:
        tensor = self.tensors[self.checked(number)]
        if number not in self.shapes:
            raise ValueError(f"Cannot resize tensor {number}, which is not an input.")
        if min(shape, default=0) < 0:
            raise ValueError(f"Cannot resize tensor {number} to {list(shape)}.")
        if strict and not _fits(shape, tensor.signature or self.shapes[number]):
            raise RuntimeError(
                f"Attempting to resize tensor {number} to {list(shape)}."
                " ResizeInputTensorStrict only allows mutating unknown dimensions identified by -1."
            )
        if shape != self.shapes[number]:
            self.shapes[number], self.is_allocated = shape, False

    def allocate(self) -> None:
        if self.is_allocated:
            return
        self._open_session()
        kept, self.arrays = self.arrays, {}
        for number, shape in self.shapes.items():
            is_kept = number in kept and kept[number].shape == shape
            self.arrays[number] = kept[number] if is_kept else self._zeros(number, shape)
        self.is_allocated = True
        self.reset_variables()

    def reset_variables(self) -> None:
        """LiteRT resets variable tensors, and leaves resource variables alone."""
        if self._session and any(tensor.is_variable for tensor in self.tensors):
            self._session.reset()

    def invoke(self) -> None:
        if not self.is_allocated or not self._session:
            raise RuntimeError("Invoke called on model that is not ready: call allocate_tensors().")
        try:
            self.arrays.update(self._run(self._session))
        except Error as error:
            raise RuntimeError(str(error)) from error
        self.has_run = True

    def set(self, number: int, value: Any) -> None:
        tensor, array = self.tensors[self.checked(number)], np.asarray(value)
        if number not in self.shapes:
            raise ValueError(f"Cannot set tensor {number}, which is not an input.")
        if array.dtype.type != tensor.dtype:
            raise ValueError(
                f"Cannot set tensor: Got value of type {array.dtype.name.upper()} but expected type"
                f" {tensor.type.upper()} for input {number}, name: {tensor.name}"
            )
        if array.shape != self.shapes[number]:
            raise ValueError(
                f"Cannot set tensor: Dimension mismatch. Got {list(array.shape)} but expected"
                f" {list(self.shapes[number])} for input {number}."
            )
        self.view(number)[...] = array

    def view(self, number: int) -> NDArray[Any]:
        """The tensor's own memory."""
        tensor = self.tensors[self.checked(number)]
        if number in self.shapes or number in self._read:
            if not self.is_allocated:
                raise ValueError(f"Tensor {number} is unallocated. Run allocate_tensors() first.")
            self._expect_outputs(number)
            return self.arrays[number]
        constant = tensor.constant()
        if constant is None:
            raise ValueError(
                f"Tensor {number} ({tensor.name}) is not kept. Inputs, outputs and dense constants"
                " are, and with experimental_preserve_all_tensors the results of operators."
            )
        return constant

    def details(self, number: int) -> dict[str, Any]:
        tensor = self.tensors[number]
        if self.is_allocated:
            self._expect_outputs(number)
        shape = self.arrays[number].shape if number in self.arrays else tensor.shape
        return tensor.details(number, self.shapes.get(number, shape))

    def checked(self, number: int) -> int:
        if not 0 <= number < len(self.tensors):
            raise ValueError(f"Invalid tensor index {number}; there are {len(self.tensors)}.")
        return number

    def _zeros(self, number: int, shape: tuple[int, ...]) -> NDArray[Any]:
        return np.zeros(shape, self.tensors[number].dtype)

    def _run(self, session: Session) -> dict[int, NDArray[Any]]:
        results = session.run({name: self.arrays[number] for number, name in self._fed.items()})
        return {n: results[name] for n, name in self._read.items() if n not in self._fed}

    def _open_session(self) -> None:
        """Declared shapes give a GPU its best kernels, so axes are freed only once a resize asks
        for it. That takes a new session, which resource variables would not survive."""
        ports = {port.name: port for port in self._model.inputs}
        declared = {n: ports[name].shape for n, name in self._fed.items()}
        fits = all(_fits(shape, declared[n]) for n, shape in self.shapes.items())
        ranks = [len(shape) for shape in self.shapes.values()]
        if self._session and (ranks == self._ranks if self._is_free else fits):
            return
        if self.has_run and self.assigns:
            raise RuntimeError("Cannot change an input's rank once variables have been assigned.")
        self._is_free, self._ranks = self.assigns or not fits, ranks
        self._session = self._new_session()

    def _new_session(self) -> Session:
        free = {
            self._fed[n]: [-1] * len(shape) for n, shape in self.shapes.items() if self._is_free
        }
        try:
            return Session(self._model, self._device, **{"shapes": free, **self._options})
        except Error as error:
            raise RuntimeError(str(error)) from error

    def _expect_outputs(self, number: int) -> None:
        """Before an invoke, gives the outputs zeros of the shapes that it will leave. Where the
        file's shapes cannot be trusted, a trial run in a session of its own finds them."""
        if number in self.arrays or number not in self._read:
            return
        shapes = {n: self.tensors[n].shape for n in self._read if n not in self._fed}
        is_resized = any(shape != self.tensors[n].shape for n, shape in self.shapes.items())
        if is_resized or not all(shapes.values()):
            with suppress(Error):  # it may need real inputs; invoke() reports what remains
                shapes = {n: array.shape for n, array in self._run(self._new_session()).items()}
        self.arrays.update({n: self._zeros(n, shape) for n, shape in shapes.items()})


def _fits(shape: tuple[int, ...], pattern: tuple[int, ...] | None) -> bool:
    if pattern is None:
        return True
    axes = zip(shape, pattern, strict=False)
    return len(shape) == len(pattern) and all(wanted in (-1, extent) for extent, wanted in axes)
