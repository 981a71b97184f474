"""Builds tests/cuda_simulator, and starts a process in which it is the device "cuda"."""

import ctypes
import multiprocessing
import os
import shutil
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SOURCES = ROOT / "tests" / "cuda_simulator"


def build(folder):
    if sys.platform != "linux" or not shutil.which("g++"):
        pytest.skip("the simulator needs Linux and g++")
    library = folder / "libcuda.so.1"
    command = ["gcc", "-O2", "-shared", "-fPIC", f"-Wl,-soname,{library.name}", "-o", library]
    command += [f"-I{ROOT / 'src'}", f"-I{ROOT / 'include'}", f'-DSIMULATOR_SOURCES="{SOURCES}"']
    sources = [*SOURCES.glob("*.c"), ROOT / "src" / "base" / "half.c"]
    subprocess.run([*command, *sources, "-ldl", "-lm"], check=True)
    return library


def variables(library):
    """Kernels go beside the library."""
    folder = str(library.parent)
    return {
        **{f"RUNNEL_{part}_LIBRARY": str(library) for part in ("NVRTC", "CUDNN", "CUBLASLT")},
        "SIMULATOR_FOLDER": folder,
        "RUNNEL_CACHE_DIR": folder,
    }


def install(library):
    """The loader then finds the simulator under the driver's name."""
    ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)
    os.environ.update(variables(library))


def start(folder):
    context = multiprocessing.get_context("spawn")
    return ProcessPoolExecutor(1, context, initializer=install, initargs=(build(folder),))


def environment(folder):
    """The variables under which any program finds the simulator."""
    library = build(folder)
    return variables(library) | {"LD_PRELOAD": str(library)}
