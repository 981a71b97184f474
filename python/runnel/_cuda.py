"""Waits for the work that another library has queued on a CUDA tensor.

Through DLPack the producer makes CUDA's legacy default stream wait for that work. Once that stream
has drained, the tensor is ready for runnel's own streams.
"""

import ctypes
import functools

from ._error import Error, Status

DLPACK_KINDS = (2, 13)  # device and managed memory
LEGACY_STREAM = 1


@functools.cache
def _driver() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise Error(f"a CUDA tensor needs the CUDA driver: {error}", Status.DEVICE) from error


def _call(function: str, *arguments: object) -> None:
    if code := getattr(_driver(), function)(*arguments):
        raise Error(f"{function} failed with CUDA error {code}", Status.DEVICE)


@functools.cache
def _primary_context(index: int) -> ctypes.c_void_p:
    device, context = ctypes.c_int(), ctypes.c_void_p()
    _call("cuDeviceGet", ctypes.byref(device), index)
    _call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    return context


def wait_for_legacy_stream(index: int) -> None:
    _call("cuCtxPushCurrent_v2", _primary_context(index))
    try:
        _call("cuStreamSynchronize", ctypes.c_void_p(LEGACY_STREAM))
    finally:
        _call("cuCtxPopCurrent_v2", ctypes.byref(ctypes.c_void_p()))
