"""InferenceSession."""

import copy
import json
import threading
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from .. import _options
from .._error import Error, Status
from .._model import Model, Source
from .._native import DeviceTensor
from .._session import Session
from . import _header, _providers
from ._binding import IOBinding
from ._header import ModelMetadata, NodeArg
from ._pool import SessionPool
from ._providers import CPU, ProviderOptions, Providers
from ._settings import RunOptions, SessionOptions
from ._values import OrtValue, moved
from .capi import onnxruntime_pybind11_state as errors

_EXCEPTIONS: dict[Status, type[Exception]] = {
    Status.ARGUMENT: errors.InvalidArgument,
    Status.FILE: errors.NoSuchFile,
    Status.UNSUPPORTED: errors.NotImplemented,
    Status.DEVICE: errors.EPFail,
}


def _translated(error: Error, otherwise: type[Exception] = errors.Fail) -> Exception:
    return _EXCEPTIONS.get(error.status, otherwise)(str(error))


def _load(source: Source, limits: object) -> Model:
    try:
        model = Model(source, limits=limits)
    except Error as error:
        raise _translated(error, errors.InvalidProtobuf) from error
    if model.format != "onnx":
        raise errors.InvalidProtobuf(f"this is a {model.format} model; runnel.Session runs it")
    return model


def _check_override(declared: NodeArg, value: Any) -> None:
    """The library does not know what the file declares for an initializer."""
    kind, shape = _header.tensor_type(value.dtype.name), list(value.shape)
    axes = zip(declared.shape, shape, strict=False)
    fits = len(shape) == len(declared.shape) and all(n == m for n, m in axes if isinstance(n, int))
    if kind != declared.type or (declared.shape and not fits):
        raise errors.InvalidArgument(
            f"input '{declared.name}' is {kind}{shape},"
            f" but the model takes {declared.type}{declared.shape}"
        )


def _run_into(
    session: Session, feed: Mapping[str, Any], names: Sequence[str], targets: Mapping[str, Any]
) -> dict[str, Any]:
    if not targets:
        return session.run(feed, names)
    session.bind(feed, targets)
    try:
        return session.run_bound(names)
    finally:
        session.bind({})


class InferenceSession:
    """A model on a provider. Any number of threads may run it at once, and it can be pickled."""

    def __init__(
        self,
        path_or_bytes: Source,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: ProviderOptions | None = None,
        **_ignored: object,
    ) -> None:
        self._settings = copy.deepcopy(sess_options) or SessionOptions()
        if self._settings.optimized_model_filepath:
            warnings.warn("runnel writes no file to optimized_model_filepath", stacklevel=2)
        wanted = _providers.with_options(providers, provider_options)
        limits = next((own["limits"] for _, own in wanted if "limits" in own), None)
        self._model = _load(path_or_bytes, limits)
        self._input_names = frozenset(port.name for port in self._model.inputs)
        self._required = [port.name for port in self._model.inputs if not port.optional]
        self._output_names = [port.name for port in self._model.outputs]
        self._open(wanted)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_pools": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._open(self._wanted)  # the other machine may have other devices

    def _open(self, wanted: list[tuple[str, dict[str, Any]]]) -> None:
        provider, options = _providers.choose(wanted)
        try:
            pool = self._new_pool(self._model, provider, options)
        except Error as error:
            raise _translated(error) from error
        self._wanted, self._provider, self._provider_options = wanted, provider, options
        # By the initializers that a run overrides; making them inputs takes a model of its own.
        self._pools: dict[frozenset[str], SessionPool] = {frozenset(): pool}

    def _new_pool(self, model: Model, provider: str, own: Mapping[str, Any]) -> SessionPool:
        extents = self._settings._extents
        pinned = [port for port in model.inputs if extents.keys() & set(port.labels or ())]
        shapes = {port.name: _header.describe_port(port, extents).shape for port in pinned}
        options = {
            "threads": self._settings.intra_op_num_threads,
            "profile": self._settings.enable_profiling,
            "shapes": {k: [n if isinstance(n, int) else -1 for n in v] for k, v in shapes.items()},
        }
        return SessionPool(
            model, _providers.device_of(provider, own), options | _options.known(own)
        )

    # ---- Running ----

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """Returns the named outputs, or all of them, in that order."""
        names = output_names or self._output_names
        results = self._execute(input_feed, names, {}, run_options)
        if self._provider == CPU:
            return [results[name] for name in names]
        return [moved(results[name], "cpu") for name in names]

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Calls callback(outputs, user_data, error message or "") on another thread."""
        feed = dict(input_feed)

        def work() -> None:
            try:
                outputs, message = self.run(output_names, feed, run_options), ""
            except Exception as error:
                outputs, message = [], str(error)
            callback(outputs, user_data, message)

        threading.Thread(target=work).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        places = iobinding._outputs
        if not places:
            raise RuntimeError("at least one output must be bound")
        targets = {k: v._held for k, v in places.items() if isinstance(v, OrtValue)}
        try:
            results = self._execute(iobinding._inputs, list(places), targets, run_options)
        except (errors.InvalidArgument, errors.Fail, ValueError) as error:
            raise RuntimeError(f"Error in execution: {error}") from error
        iobinding._results = {
            name: place if isinstance(place, OrtValue) else OrtValue(moved(results[name], place))
            for name, place in places.items()
        }

    def _execute(
        self,
        given: Mapping[str, Any],
        names: Sequence[str],
        targets: Mapping[str, Any],
        run_options: RunOptions | None,
    ) -> dict[str, Any]:
        """Writes the outputs in `targets` there, and returns the others of `names`."""
        feed = {k: self._held(v) if isinstance(v, OrtValue) else v for k, v in given.items()}
        try:
            pool = self._pools[frozenset()]
            if feed.keys() != self._input_names:
                pool, feed = self._pool_for(feed)
            session = pool.take()
            try:
                if run_options is None:
                    return _run_into(session, feed, names, targets)
                with run_options._watching(session):
                    return _run_into(session, feed, names, targets)
            finally:
                pool.give_back(session)
        except Error as error:
            raise _translated(error) from error

    def _held(self, value: OrtValue) -> Any:
        """A session reads host memory and that of its own device."""
        held = value._held
        if not isinstance(held, DeviceTensor):
            return held
        return moved(held, _providers.device_of(self._provider, self._provider_options))

    def _pool_for(self, feed: dict[str, Any]) -> tuple[SessionPool, dict[str, Any]]:
        """For a feed with more or fewer names than the model's inputs; also what the pool takes."""
        if missing := [name for name in self._required if name not in feed]:
            raise ValueError(
                f"Required inputs ({missing}) are missing from input feed ({list(feed)})."
            )
        overridden = [arg for arg in self._overridable if arg.name in feed]
        key = frozenset(arg.name for arg in overridden)
        for arg in overridden:
            if not isinstance(feed[arg.name], DeviceTensor):
                feed[arg.name] = np.asarray(feed[arg.name])
            _check_override(arg, feed[arg.name])
        if key not in self._pools:
            model = self._model._loaded_again(inputs=sorted(key))
            pool = self._new_pool(model, self._provider, self._provider_options)
            self._pools.setdefault(key, pool)
        pool = self._pools[key]
        unread = self._input_names - {port.name for port in pool.first.inputs}
        return pool, {name: value for name, value in feed.items() if name not in unread}

    # ---- Describing ----

    @cached_property
    def _overridable(self) -> list[NodeArg]:
        return _header.read_overridable(self._model)

    @cached_property
    def _metadata(self) -> ModelMetadata:
        return _header.read_metadata(self._model)

    def get_inputs(self) -> list[NodeArg]:
        return [_header.describe_port(port, self._settings._extents) for port in self._model.inputs]

    def get_outputs(self) -> list[NodeArg]:
        """As the file declares them; ONNX Runtime adds what it infers."""
        extents = self._settings._extents
        return [_header.describe_port(port, extents) for port in self._model.outputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(self._overridable)

    def get_modelmeta(self) -> ModelMetadata:
        return self._metadata

    def get_session_options(self) -> SessionOptions:
        return self._settings

    def get_providers(self) -> list[str]:
        return list(self.get_provider_options())

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        options = {self._provider: {k: str(v) for k, v in self._provider_options.items()}}
        options.setdefault(CPU, {})
        return options

    def set_providers(
        self, providers: Providers | None = None, provider_options: ProviderOptions | None = None
    ) -> None:
        self._open(_providers.with_options(providers, provider_options))

    def disable_fallback(self) -> None:
        """A run that fails is never repeated on another provider."""

    enable_fallback = disable_fallback

    def end_profiling(self) -> str:
        """Writes the steps of the latest run as a Chrome trace, and returns the file's name."""
        if not self._settings.enable_profiling:
            return ""
        events, start = [], 0.0
        for step in self._pools[frozenset()].first.plan()["steps"]:
            times = {"ph": "X", "pid": 0, "tid": 0, "ts": start, "dur": step["seconds"] * 1e6}
            details = {"op_name": step["op"], "provider": step["device"], "kernel": step["kernel"]}
            events.append({"cat": "Node", "name": step["name"], **times, "args": details})
            start += step["seconds"] * 1e6
        name = f"{self._settings.profile_file_prefix}_{time.strftime('%Y-%m-%d_%H-%M-%S')}.json"
        Path(name).write_text(json.dumps(events))
        return name
