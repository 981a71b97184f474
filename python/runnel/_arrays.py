"""Prepares the values that the extension cannot hand to the library as they are."""

import enum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _cuda
from ._error import Error, Status

# ml_dtypes keeps these in the low bits of a byte; runnel wants their sign extended.
_SIGNED_NARROW_TYPES = ("int4", "int2")


class _Use(enum.IntEnum):
    """Mirrors tensor_use in native.h."""

    ONCE = 0
    PINNED_INPUT = 1
    PINNED_OUTPUT = 2


def dtype_named(name: str) -> np.dtype[Any]:
    """The dtype for one of the library's type names."""
    if hasattr(np, name) or name == "bool":
        return np.dtype(name)
    try:
        import ml_dtypes
    except ImportError:
        raise Error(f"arrays of {name} need the ml_dtypes package", Status.UNSUPPORTED) from None
    scalar: type[np.generic] = getattr(ml_dtypes, name)
    return np.dtype(scalar)


def prepare(value: Any, name: str, declared: str | None, use: int) -> tuple[str | None, object]:
    """Returns a type's name and a dense array, or None and a DLPack capsule."""
    if not isinstance(value, np.ndarray) and hasattr(value, "__dlpack__"):
        return None, _capsule_of(value, name)

    array = _array_of(value, name, declared)
    dense = _as_stored(array)
    if use != _Use.ONCE and not (isinstance(value, np.ndarray) and dense is array):
        raise Error(
            f"'{name}' cannot be bound, because it would have to be copied: give a C-contiguous,"
            " aligned array in native byte order, of a type other than int4 and int2"
        )
    if use == _Use.PINNED_OUTPUT and not array.flags.writeable:
        raise Error(f"'{name}' cannot be bound as an output, because it is read-only")
    return array.dtype.name, dense


def _capsule_of(tensor: Any, name: str) -> object:
    try:
        kind, index = tensor.__dlpack_device__()
        if kind not in _cuda.DLPACK_KINDS:
            return tensor.__dlpack__()
        capsule = tensor.__dlpack__(stream=_cuda.LEGACY_STREAM)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise Error(f"'{name}' cannot be shared through DLPack: {error}") from error
    _cuda.wait_for_legacy_stream(index)
    return capsule


def _array_of(value: Any, name: str, declared: str | None) -> NDArray[Any]:
    """An array keeps its type. Python's numbers have none, and take the declared one."""
    try:
        array = np.asarray(value)
        if declared is None or not _is_plain_numbers(value):
            return array
        dtype = dtype_named(declared)
        converted = np.asarray(value, dtype)
    except (OverflowError, TypeError, ValueError) as error:
        raise Error(f"'{name}' cannot be made an array: {error}") from error
    if "float" not in declared and not np.array_equal(converted, array):
        raise Error(f"'{name}' holds values that {declared} cannot represent")
    return converted


def _is_plain_numbers(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain_numbers, value))
    return type(value) in (bool, int, float)


def _as_stored(array: NDArray[Any]) -> NDArray[Any]:
    """The elements as the library reads them: the array itself if they already are."""
    if array.dtype.name in _SIGNED_NARROW_TYPES:
        return array.astype(np.int8, order="C")
    if array.dtype == np.bool_ and array.view(np.uint8).max(initial=0) > 1:
        return np.asarray(array.view(np.uint8) != 0, order="C")
    if not array.dtype.isnative:
        return array.astype(array.dtype.newbyteorder("="), order="C")
    if not (array.flags.c_contiguous and array.flags.aligned):
        return array.copy(order="C")
    return array
