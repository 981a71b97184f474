"""Models, and what they declare."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias, TypedDict

from . import _native, _options
from ._error import Error

Source: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview

_LOAD_OPTIONS = (b"inputs", b"outputs", b"signature", b"limits")


@dataclass(frozen=True)
class Quantization:
    """real = scale * (stored - zero_point), with one pair in all or one for each slice of axis."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int


@dataclass(frozen=True)
class Port:
    """An input or output as the file declares it; what it leaves open is None."""

    name: str
    type: str | None  # NumPy's name for it
    shape: tuple[int, ...] | None  # -1 for a free axis
    labels: tuple[str | None, ...] | None  # the names of the axes
    quantization: Quantization | None
    sequence: bool
    optional: bool


class Operator(TypedDict):
    name: str
    count: int
    problem: str | None


def _port(fields: "_native._PortFields") -> Port:
    name, type_name, axes, pairs, axis, sequence, optional = fields
    scales, zero_points = zip(*pairs, strict=True) if pairs else ((), ())
    return Port(
        name=name,
        type=type_name,
        shape=None if axes is None else tuple(extent for extent, _ in axes),
        labels=None if axes is None else tuple(label for _, label in axes),
        quantization=Quantization(scales, zero_points, axis) if pairs else None,
        sequence=sequence,
        optional=optional,
    )


def _stamp_of(path: Path | None) -> tuple[int, ...] | None:
    """Differs once the file has been replaced."""
    try:
        status = path.stat() if path else None
    except OSError:
        return None
    return status and (status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns)


class Model:
    """A model, from a path or from the file's bytes. Its sessions share their weights.

    Its pickle holds the file's bytes, or the path if the model has several files.
    """

    def __init__(self, source: Source, **options: object) -> None:
        self._options = _options.encode(options)
        self._native = _native.Model(source, self._options)
        self._path = Path(source).absolute() if isinstance(source, str | os.PathLike) else None
        self._stamp = _stamp_of(self._path)

    def __getstate__(self) -> dict[str, Any]:
        source = self._path if self._needs_path else bytes(self._content)
        return vars(self) | {"_native": source}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _native=_native.Model(state["_native"], state["_options"]))

    @property
    def _content(self) -> memoryview:
        """The bytes of the model's own file, which lasts even if that has been deleted."""
        return memoryview(self._native)

    @cached_property
    def _needs_path(self) -> bool:
        """Whether the file refers to others, so that its bytes alone do not load."""
        if self._path is None:
            return False
        try:
            _native.Model(self._content, self._options)
        except Error:
            return True
        return False

    def _loaded_again(self, **options: object) -> "Model":
        """With other options. Mapping the file again saves a copy, if it is still the same one."""
        options["limits"] = [value for name, value in self._options if name == b"limits"]
        is_unchanged = self._stamp is not None and self._stamp == _stamp_of(self._path)
        if self._path and (is_unchanged or self._needs_path):
            return Model(self._path, **options)
        return Model(self._content, **options)

    def _check_loaded_with(self, options: _options.Pairs) -> None:
        """Refuses options that come too late to take effect."""
        for name in _LOAD_OPTIONS:
            given = [pair for pair in options if pair[0] == name]
            if given and given != [pair for pair in self._options if pair[0] == name]:
                raise Error(f"option '{name.decode()}' applies to loading: give it to Model()")

    @property
    def format(self) -> str:
        return self._native.format()

    @cached_property
    def inputs(self) -> tuple[Port, ...]:
        return tuple(map(_port, self._native.inputs()))

    @cached_property
    def outputs(self) -> tuple[Port, ...]:
        return tuple(map(_port, self._native.outputs()))

    @property
    def operators(self) -> list[Operator]:
        """The operators that the outputs depend on; one that runnel lacks has a "problem"."""
        return self._native.operators()

    @property
    def metadata(self) -> dict[str, str]:
        """For a binary value, `.encode(errors="surrogateescape")` gives the bytes back."""
        return {k: v.decode(errors="surrogateescape") for k, v in self._native.metadata()}
