"""Execution providers, as names for runnel's devices."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from .._devices import open_device
from .._error import Error

Providers: TypeAlias = Sequence[str | tuple[str, Mapping[str, Any]]]
ProviderOptions: TypeAlias = Sequence[Mapping[str, Any]]

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"

_DEVICES = {
    CUDA: "cuda",
    "MetalExecutionProvider": "metal",
    "OpenCLExecutionProvider": "opencl",
    CPU: "cpu",
}


def get_all_providers() -> list[str]:
    return list(_DEVICES)


def get_available_providers() -> list[str]:
    """Only those that ONNX Runtime has too: scripts pass this list on, and expect its devices."""
    return [name for name in (CUDA, CPU) if not _problem_of(name, {})]


def device_of(provider: str, options: Mapping[str, Any]) -> str:
    return "cpu" if provider == CPU else f"{_DEVICES[provider]}:{options.get('device_id', 0)}"


def _problem_of(provider: str, options: Mapping[str, Any]) -> str | None:
    if provider not in _DEVICES:
        return "runnel has " + ", ".join(_DEVICES)
    try:
        open_device(device_of(provider, options), [])
    except Error as error:
        return str(error)
    return None


def with_options(
    providers: Providers | None, options: ProviderOptions | None
) -> list[tuple[str, dict[str, Any]]]:
    """Brings both ways of giving options to one form."""
    if providers is None:
        return []
    if isinstance(providers, str) or not isinstance(providers, Sequence):
        raise ValueError("'providers' should be a sequence.")
    if options is not None and len(options) != len(providers):
        raise ValueError("'providers' and 'provider_options' should be the same length.")
    pairs: list[Any] = (
        [(entry, {}) if isinstance(entry, str) else entry for entry in providers]
        if options is None
        else list(zip(providers, options, strict=True))
    )
    for pair in pairs:
        match pair:
            case (str(), Mapping()):
                pass
            case _:
                raise ValueError("'providers' values must be strings or (string, dict) tuples.")
    return [(name, dict(own)) for name, own in pairs]


def choose(wanted: list[tuple[str, dict[str, Any]]]) -> tuple[str, dict[str, Any]]:
    """The first that is available, or else the CPU."""
    for name, options in wanted:
        problem = _problem_of(name, options)
        if not problem:
            return name, options
        warnings.warn(f"Specified provider '{name}' is not available: {problem}", stacklevel=4)
    return CPU, {}
