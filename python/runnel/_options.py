"""Turns keyword arguments into the library's options."""

import os
from collections.abc import Iterable, Mapping
from typing import TypeAlias

import numpy as np

from . import _native
from ._error import Error

Pairs: TypeAlias = list[tuple[bytes, bytes]]

_IS_LIST = dict(_native.list_options())


def encode(options: Mapping[str, object]) -> Pairs:
    """One (name, value) for each call of rn_options_set. None stands for the default."""
    return [
        (_bytes(name, name), _bytes(name, entry))
        for name, value in options.items()
        if value is not None or name not in _IS_LIST
        for entry in _entries(name, value)
    ]


def known(options: Mapping[str, object]) -> dict[str, object]:
    """Those that are the library's, among options meant for another engine."""
    return {name: value for name, value in options.items() if name in _IS_LIST}


def _entries(name: str, value: object) -> Iterable[object]:
    if isinstance(value, str | bytes):
        return [value]
    if not _IS_LIST.get(name):
        return [",".join(map(str, value)) if isinstance(value, Iterable) else value]
    if isinstance(value, Mapping):
        return [_keyed_entry(key, str(v) if name == "limits" else v) for key, v in value.items()]
    if isinstance(value, Iterable):
        return value
    raise Error(f"option '{name}' takes a list or a dictionary, not {value!r}")


def _keyed_entry(key: object, item: object) -> str:
    """A name is paired with another by "=", and with a shape by ":"."""
    if isinstance(item, str):
        return f"{key}={item}"
    extents = item if isinstance(item, Iterable) else [item]
    return f"{key}:" + ",".join("-1" if extent is None else str(extent) for extent in extents)


def _bytes(name: str, value: object) -> bytes:
    if isinstance(value, bool | np.bool_):
        return b"true" if value else b"false"
    if isinstance(value, bytes | os.PathLike):
        encoded = os.fsencode(value)
    else:
        encoded = str(value).encode(errors="surrogateescape")
    if b"\0" in encoded:
        raise Error(f"option {name!r} cannot hold a NUL character")
    return encoded
