"""Sessions, which run a model on a device."""

from collections.abc import Iterable, Mapping
from typing import Any, TypedDict

from . import _native, _options
from ._devices import open_device
from ._model import Model, Port, Source


class Step(TypedDict):
    name: str
    op: str
    device: str
    kernel: str
    fallback: str | None
    flops: float
    bytes: float
    seconds: float
    error: float
    tolerance: float


class Plan(TypedDict):
    arena_bytes: int
    weight_bytes: int
    kernels_compiled: int
    plans_built: int
    bytes_packed: int
    steps: list[Step]


def _names(outputs: Iterable[str] | None) -> tuple[str, ...] | None:
    if outputs is None:
        return None
    return (outputs,) if isinstance(outputs, str) else tuple(outputs)


class Session:
    """A model on a device, with its plans, working memory and state.

    Threads may share a session; their calls take turns. Sessions run in parallel. A pickle
    holds the model, the device's name and the options; it gives a new session, without state or
    bindings.
    """

    def __init__(self, model: Source | Model, device: str = "auto", **options: object) -> None:
        pairs = _options.encode(options)
        self.model = model if isinstance(model, Model) else Model(model, **options)
        self.model._check_loaded_with(pairs)
        self._open(device, pairs)

    def _open(self, device: str, pairs: _options.Pairs) -> None:
        self._settings = device, pairs
        self._native = _native.Session(self.model._native, open_device(device, pairs), pairs)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_native": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._open(*self._settings)

    def run(
        self, inputs: Mapping[str, Any], outputs: Iterable[str] | None = None
    ) -> dict[str, Any]:
        """Returns the named outputs, or every one, as arrays that belong to the caller.

        If an input is a CUDA tensor, the outputs are DeviceTensors. A sequence is a list, and an
        absent optional is None.
        """
        return self._native.run(inputs, _names(outputs))

    def bind(self, inputs: Mapping[str, Any], outputs: Mapping[str, Any] | None = None) -> None:
        """Pins the caller's host or CUDA tensors for run_bound(), until the next bind()."""
        self._native.bind(inputs, {} if outputs is None else outputs)

    def run_bound(self, outputs: Iterable[str] | None = None) -> dict[str, Any]:
        """Runs on the bound tensors, in place. Of the other outputs, returns those named, or all.

        Work that the caller has queued on a bound CUDA tensor must have ended.
        """
        return self._native.run_bound(_names(outputs))

    def cancel(self) -> None:
        """From another thread, ends the run that is under way with an Error."""
        self._native.cancel()

    def reset(self) -> None:
        """Returns the model's state, if it has any, to that of a new session."""
        self._native.reset()

    def plan(self) -> Plan:
        """Describes the plan of the latest run."""
        return self._native.plan()

    @property
    def device(self) -> str:
        """The device's name. With "auto" it is "cpu" until the first run has made the choice."""
        return self._native.device()

    @property
    def inputs(self) -> tuple[Port, ...]:
        return self.model.inputs

    @property
    def outputs(self) -> tuple[Port, ...]:
        return self.model.outputs

    @property
    def metadata(self) -> dict[str, str]:
        return self.model.metadata
