"""Streams, which feed a whole-sequence model its frames as they come."""

import operator
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from . import _cuda, _native, _options
from ._arrays import dtype_named
from ._devices import open_device
from ._error import Error
from ._model import Model, Source
from ._session import Plan


class Ring(TypedDict):
    name: str
    type: str
    frames: int
    bytes: int


@dataclass(frozen=True)
class StreamPort:
    """An input or output in one step of one lane. `axis` is None for an input without time."""

    name: str
    type: str
    shape: tuple[int, ...]
    axis: int | None
    delay: int


def _ports(declared: Sequence[Any], found: Sequence[Any]) -> tuple[StreamPort, ...]:
    return tuple(
        StreamPort(port.name, type_name, shape, None if axis < 0 else axis, delay)
        for port, (type_name, shape, axis, delay) in zip(declared, found, strict=True)
    )


def _is_on_cuda(value: Any) -> bool:
    if value is None or isinstance(value, np.ndarray) or not hasattr(value, "__dlpack_device__"):
        return False
    return value.__dlpack_device__()[0] in _cuda.DLPACK_KINDS


def _lane_numbers(lanes: Sequence[int] | NDArray[Any], caller: str) -> NDArray[Any]:
    numbers = np.asarray(lanes)
    if numbers.ndim != 1 or numbers.dtype.kind not in "iu" or not numbers.size:
        raise Error(f"{caller} takes a list of lane numbers")
    return numbers


def _stacked(rows: list[NDArray[Any]]) -> Any:
    return np.stack(rows) if len({row.shape for row in rows}) == 1 else rows


class Stream:
    """All that push() and flush() return for a lane, joined, is one run on all that was pushed.

    `pulse`, `latency` and `capacity` count frames of the first input in `axes`. Threads may share a
    stream; their calls take turns.
    """

    def __init__(
        self,
        model: Source | Model,
        axes: Mapping[str, int],
        device: str = "auto",
        **options: object,
    ) -> None:
        pairs = _options.encode({"axes": axes, **options})
        self.model = model if isinstance(model, Model) else Model(model, **options)
        self.model._check_loaded_with(pairs)
        self._native = _native.Stream(self.model._native, open_device(device, pairs), pairs)
        self._lock = threading.Lock()

        facts = self._native.describe()
        self.device: str = facts["device"]
        self.lanes: int = facts["lanes"]
        self.pulse: int = facts["pulse"]
        self.latency: int = facts["latency"]
        self.capacity: int | None = facts["capacity"] or None
        self.state_bytes: int = facts["state_bytes"]
        self.rings: list[Ring] = facts["rings"]
        self.assumed_padding: str | None = facts["assumed_padding"]
        self.inputs = _ports(self.model.inputs, facts["inputs"])
        self.outputs = _ports(self.model.outputs, facts["outputs"])
        self._input_names = dict.fromkeys(port.name for port in self.inputs)
        self._output_names = [port.name for port in self.outputs]

    def push(self, inputs: Mapping[str, Any], lane: int = 0) -> dict[str, NDArray[Any]]:
        """Takes chunks of any length, and returns the frames of every output that became ready."""
        values, lane = self._in_order(inputs), self._checked(lane)
        with self._lock:
            self._native.feed(lane, values)
            return dict(zip(self._output_names, self._native.collect(lane), strict=True))

    def push_many(
        self,
        lanes: Sequence[int] | NDArray[Any],
        inputs: Mapping[str, Any],
        outputs: Mapping[str, Any] | None = None,
    ) -> dict[str, Any]:
        """Pushes to several lanes, which run as one batch. Values are stacked on a new first axis.

        So is each output, unless the lanes have different numbers of frames ready; it is then a
        list. One pulse for lanes with nothing queued may be CUDA tensors, and gives DeviceTensors
        once the lanes are past their latency. A stream without latency can write it to `outputs`.
        """
        numbers = _lane_numbers(lanes, "push_many")
        if outputs is not None and (self.latency or not set(outputs) <= set(self._output_names)):
            raise Error("'outputs' must name outputs of the model, in a stream without latency")
        values = self._in_order(inputs)
        for port, value in zip(self.inputs, values, strict=True):
            if value is not None and tuple(np.shape(value)[:1]) != numbers.shape:
                raise Error(f"'{port.name}' needs a first axis with a row for each of the lanes")
        with self._lock:
            stepped = self._step(numbers, values, outputs) if self._is_pulse(values) else None
            if stepped is None and (outputs is not None or any(map(_is_on_cuda, values))):
                raise Error(
                    f"CUDA tensors and 'outputs' need exactly one pulse of {self.pulse} frames,"
                    " for lanes with nothing queued"
                )
            results = self._push_rows(numbers, values) if stepped is None else stepped
        return dict(zip(self._output_names, results, strict=True))

    def bind(
        self,
        lanes: Sequence[int] | NDArray[Any],
        inputs: Mapping[str, Any],
        outputs: Mapping[str, Any],
    ) -> None:
        """Pins host or CUDA tensors for step_bound(), until the next bind().

        Each holds one pulse, stacked as for push_many(). Inputs without time are pushed, not bound.
        """
        numbers, values = _lane_numbers(lanes, "bind"), self._in_order(inputs)
        if self.latency or set(outputs) != set(self._output_names):
            raise Error(
                "'outputs' must name every output of the model, in a stream without latency"
            )
        for port, value in zip(self.inputs, values, strict=True):
            if (port.axis is None) != (value is None):
                raise Error(f"bind takes exactly the inputs that have time; check '{port.name}'")
        with self._lock:
            results = [outputs[name] for name in self._output_names]
            self._native.bind(numbers.astype(np.uintp), values, results)

    def step_bound(self) -> None:
        """One step of the bound lanes, which have nothing queued, from and to the bound tensors.

        Work that the caller has queued on a bound CUDA tensor must have ended.
        """
        with self._lock:
            self._native.step_bound()

    def flush(self, lane: int = 0) -> dict[str, NDArray[Any]]:
        """Ends the lane's sequence and returns the rest of it. The lane then needs a reset."""
        lane = self._checked(lane)
        with self._lock:
            self._native.flush(lane)
            return dict(zip(self._output_names, self._native.collect(lane), strict=True))

    def reset(self, lane: int = 0) -> None:
        """Makes the lane a new one."""
        with self._lock:
            self._native.reset(self._checked(lane))

    def save(self, lane: int = 0) -> bytes:
        """The lane's state, for restore() on any device, at any pulse."""
        with self._lock:
            return self._native.save(self._checked(lane))

    def restore(self, state: bytes, lane: int = 0) -> None:
        """Makes the lane continue a saved one."""
        with self._lock:
            self._native.restore(self._checked(lane), state)

    def plan(self) -> Plan:
        """Describes the plan of the latest step."""
        with self._lock:
            return self._native.plan()

    def _checked(self, lane: int) -> int:
        if not 0 <= operator.index(lane) < self.lanes:
            raise Error(f"there is no lane {lane}; the stream has {self.lanes}")
        return operator.index(lane)

    def _in_order(self, inputs: Mapping[str, Any]) -> list[Any]:
        if not hasattr(inputs, "keys"):
            raise Error(f"tensors are given as a dictionary by name, not as {type(inputs)}")
        for name in inputs:
            if name not in self._input_names:
                known = ", ".join(map(repr, self._input_names))
                raise Error(f"the model has no input {name!r}; it has {known}")
        return [inputs.get(port.name) for port in self.inputs]

    def _is_pulse(self, values: list[Any]) -> bool:
        return all(
            port.axis is None or tuple(np.shape(value)[1:]) == port.shape
            for port, value in zip(self.inputs, values, strict=True)
        )

    def _feed_rows(self, lanes: NDArray[Any], values: list[Any]) -> None:
        numbers = [self._checked(lane) for lane in lanes]
        if len(set(numbers)) < len(numbers):
            raise Error("a lane is named twice")
        for row, lane in enumerate(numbers):
            self._native.feed(lane, [None if value is None else value[row] for value in values])

    def _push_rows(self, lanes: NDArray[Any], values: list[Any]) -> list[Any]:
        self._feed_rows(lanes, values)
        rows = [self._native.collect(int(lane)) for lane in lanes]
        return [_stacked(list(output)) for output in zip(*rows, strict=True)]

    def _step(
        self, lanes: NDArray[Any], values: list[Any], bound: Mapping[str, Any] | None
    ) -> list[Any] | None:
        """One step past the queues; None if a lane has frames queued."""
        stills = [v if p.axis is None else None for p, v in zip(self.inputs, values, strict=True)]
        if any(value is not None for value in stills):
            self._feed_rows(lanes, stills)
        on_cuda = any(map(_is_on_cuda, values))
        results = [self._room_for(i, len(lanes), bound, on_cuda) for i in range(len(self.outputs))]
        junk = np.empty((len(lanes), len(results)), np.int64)
        if not self._native.step(lanes.astype(np.uintp), values, results, junk):
            return None
        if not junk.any():
            return results
        return [self._trimmed(*parts) for parts in zip(self.outputs, results, junk.T, strict=True)]

    def _room_for(
        self, index: int, rows: int, bound: Mapping[str, Any] | None, on_cuda: bool
    ) -> Any:
        port = self.outputs[index]
        if bound is not None and port.name in bound:
            return bound[port.name]
        if on_cuda:
            return self._native.new_output(index, rows)
        return np.empty((rows, *port.shape), dtype_named(port.type))

    @staticmethod
    def _trimmed(port: StreamPort, result: Any, junk: NDArray[Any]) -> Any:
        rows = result if isinstance(result, np.ndarray) else result.numpy()
        return _stacked(
            [np.delete(row, slice(count), port.axis) for row, count in zip(rows, junk, strict=True)]
        )
