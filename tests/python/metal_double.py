"""Puts tests/metal_double in the place of Metal, and asks it what the driver did wrong."""

import ctypes
import functools
import gc
from pathlib import Path

import runnel

PATH = Path(runnel.__file__).parents[2] / "tests" / "libmetal_double.so"
IS_BUILT = PATH.exists()


@functools.cache
def library():
    double = ctypes.CDLL(str(PATH))
    double.metal_double_report.restype = ctypes.c_char_p
    return double


def close_devices():
    """The package keeps each device that it has opened, and "auto" keeps its GPU."""
    opened = runnel._devices._opened
    for key in [key for key in opened if key[0].startswith(("metal", "auto"))]:
        del opened[key]
    gc.collect()


def report():
    """The rules that were broken, and the objects that outlive their devices."""
    close_devices()
    return library().metal_double_report(True).decode()
