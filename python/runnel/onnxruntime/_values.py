"""OrtValue: a tensor on the host or on a CUDA device."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._arrays import dtype_named
from .._devices import open_device
from .._native import DeviceTensor
from ._header import ELEMENT_TYPES, tensor_type


def _dtype(element_type: Any) -> np.dtype[Any]:
    """From a NumPy type, or from ONNX's number for one."""
    if isinstance(element_type, int):
        return dtype_named(ELEMENT_TYPES[element_type][0])
    dtype: np.dtype[Any] = np.dtype(element_type)
    return dtype


def place(device_type: str, device_id: int) -> str:
    """runnel's name for a device that can hold values."""
    if device_type not in ("cpu", "cuda"):
        raise ValueError(f"values can be on 'cpu' or 'cuda', not on {device_type!r}")
    return "cpu" if device_type == "cpu" else f"cuda:{device_id}"


def new_tensor(
    device: str, element_type: Any, shape: Sequence[int], address: int | None = None
) -> NDArray[Any] | DeviceTensor:
    """In new memory, or in the caller's at `address`."""
    dtype, shape = _dtype(element_type), tuple(shape)
    if address == 0 and 0 not in shape:
        raise ValueError("the buffer's address is null")
    if device != "cpu":
        form = np.broadcast_to(np.zeros((), dtype), shape)
        return open_device(device, []).tensor_like(form, address)
    if not address:
        return np.zeros(shape, dtype)
    memory = (ctypes.c_byte * (math.prod(shape) * dtype.itemsize)).from_address(address)
    return np.ndarray(shape, dtype, memoryview(memory))


def moved(value: Any, device: str) -> Any:
    """The value itself if it is on that device, or no tensor; else a copy there."""
    if isinstance(value, list):
        return [moved(item, device) for item in value] if _holds_tensors(value) else value
    if isinstance(value, DeviceTensor):
        if device == f"cuda:{value.__dlpack_device__()[1]}":
            return value
        value = value.numpy()
    if not isinstance(value, np.ndarray) or not device.startswith("cuda"):
        return value
    copy = open_device(device, []).tensor_like(value, None)
    copy.copy_from(value)
    return copy


def _holds_tensors(items: list[Any]) -> bool:
    return bool(items) and isinstance(items[0], np.ndarray | DeviceTensor)


class OrtValue:
    """Holds an array, a DeviceTensor, a list of them for a sequence, or None."""

    def __init__(self, held: Any) -> None:
        self._held = held

    @classmethod
    def ortvalue_from_numpy(
        cls, array: NDArray[Any], /, device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        """On the host it shares the memory of a contiguous array."""
        return cls(moved(np.asarray(array, order="C"), place(device_type, device_id)))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        return cls(new_tensor(place(device_type, device_id), element_type, shape))

    def numpy(self) -> NDArray[Any]:
        if not self.is_tensor():
            raise RuntimeError("only an OrtValue that is a tensor can be made an array")
        array: NDArray[Any] = moved(self._held, "cpu")
        return array

    def update_inplace(self, data: "NDArray[Any] | OrtValue") -> None:
        source = data.numpy() if isinstance(data, OrtValue) else data
        if source.dtype != self._held.dtype or source.nbytes != self.tensor_size_in_bytes():
            raise RuntimeError(
                f"cannot update {self._held.dtype}{self.shape()}"
                f" from {source.dtype}{list(source.shape)}"
            )
        if isinstance(self._held, DeviceTensor):
            self._held.copy_from(source.reshape(self._held.shape))
        else:
            self._held[...] = source.reshape(self._held.shape)

    def data_ptr(self) -> int:
        held = self._held
        return held.data_ptr() if isinstance(held, DeviceTensor) else int(held.ctypes.data)

    def device_name(self) -> str:
        return "cuda" if isinstance(self._held, DeviceTensor) else "cpu"

    def shape(self) -> list[int]:
        return list(self._held.shape)

    def data_type(self) -> str:
        if self.is_tensor_sequence():
            return f"seq({tensor_type(self._held[0].dtype.name if self._held else None)})"
        return tensor_type(self._held.dtype.name)

    def element_type(self) -> int:
        return next(n for n, (name, _) in ELEMENT_TYPES.items() if name == self._held.dtype.name)

    def tensor_size_in_bytes(self) -> int:
        return int(math.prod(self._held.shape) * self._held.dtype.itemsize)

    def has_value(self) -> bool:
        return self._held is not None

    def is_tensor(self) -> bool:
        return isinstance(self._held, np.ndarray | DeviceTensor)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._held, list)

    def is_sparse_tensor(self) -> bool:
        return False

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return self.numpy().astype(dtype or self._held.dtype, copy=bool(copy))

    def __dlpack__(self, **keywords: Any) -> Any:
        return self._held.__dlpack__(**keywords)

    def __dlpack_device__(self) -> Any:
        return self._held.__dlpack_device__()
