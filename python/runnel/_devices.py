"""Finds devices, and opens each once so that sessions share its kernels and weights."""

import os
from typing import TypedDict

from . import _native
from ._options import Pairs

# By name, cache folder and process: a forked child cannot use its parent's devices.
_opened: dict[tuple[object, ...], _native.Device] = {}


class DeviceInfo(TypedDict):
    name: str
    description: str
    problem: str | None


def devices(*, missing: bool = False) -> list[DeviceInfo]:
    """The devices that can be opened; with `missing`, also the others, each with its "problem"."""
    return [info for info in _native.list_devices() if missing or info["problem"] is None]


def open_device(name: str, options: Pairs) -> _native.Device:
    own = [pair for pair in options if pair[0] == b"cache_dir"]
    settings = (os.getpid(), os.environ.get("RUNNEL_CACHE_DIR"), *own)
    if (name, settings) not in _opened:
        device = _native.Device(name, own)
        # "cuda" and "cuda:0" are one device, and two threads may get here at once.
        _opened[name, settings] = _opened.setdefault((device.name(), settings), device)
    return _opened[name, settings]
