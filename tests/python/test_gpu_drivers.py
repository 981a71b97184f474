"""The GPU drivers: their declarations, how they are found, and what a bad index does."""

import ctypes.util
import json
import os
import shutil
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx.parser
import pytest

import runnel

ROOT = Path(__file__).resolve().parents[2]

# Built once with runnel's declarations and once with the vendor's, it must print the same. The
# functions are written with the vendor's type names, so the second build compares them directly.
PROBE = """
#include <stddef.h>
#include <stdio.h>
#ifdef RN_VENDOR_HEADERS
{includes}
#define SAME(result, name, parameters) \\
    _Static_assert(_Generic(&name, result(*) parameters: 1, default: 0), #name);
#define SAME_IN_SLOT(slot, result, name, parameters) SAME(result, name, parameters) \\
    _Static_assert(offsetof(cl_icd_dispatch, name) == slot * sizeof(void *), #name);
#endif
#include "gpu/{own}"
#ifdef RN_VENDOR_HEADERS
{functions}
#endif
#define SHOW(value) printf("%s %lld\\n", #value, (long long)(value));
#define SHOW_CONSTANT(name, value) printf("%s %lld\\n", #name, (long long)name);
int main(void) {{ RN_{upper}_CONSTANTS(SHOW_CONSTANT) {facts} }}
"""

APIS = {
    "cuda": {
        "own": "cuda/api.h",
        "headers": ["cuda.h", "nvrtc.h"],
        "functions": "RN_CUDA_SYMBOLS(SAME) RN_CUDA_OPTIONAL_SYMBOLS(SAME) RN_NVRTC_SYMBOLS(SAME)",
        "types": "CUresult CUdevice CUdevice_attribute CUfunction_attribute CUstreamCaptureMode "
        "CUdeviceptr nvrtcResult CUlaunchAttribute CUlaunchConfig",
        "members": {
            "CUlaunchAttribute": "id value.programmaticStreamSerializationAllowed",
            "CUlaunchConfig": "gridDimX gridDimY gridDimZ blockDimX blockDimY blockDimZ "
            "sharedMemBytes hStream attrs numAttrs",
        },
    },
    "library": {
        "own": "cuda/library_api.h",
        "headers": ["cuda.h", "nvrtc.h", "cudnn.h", "cublasLt.h"],
        "functions": "RN_CUDNN_SYMBOLS(SAME) RN_CUBLASLT_SYMBOLS(SAME)",
        "types": "cudnnStatus_t cublasStatus_t cudaDataType cublasLtMatmulHeuristicResult_t",
        "members": {"cublasLtMatmulHeuristicResult_t": "algo workspaceSize"},
    },
    "opencl": {
        "own": "opencl/api.h",
        "headers": ["CL/cl_icd.h"],
        "functions": "RN_OPENCL_SYMBOLS(SAME_IN_SLOT) RN_COMMAND_BUFFER_SYMBOLS(SAME)",
        "types": "cl_int cl_uint cl_ulong cl_context_properties cl_image_format cl_image_desc",
        "members": {"cl_image_desc": "image_type image_width buffer"},
    },
}


def find_headers(headers):
    wheels = Path(sysconfig.get_path("purelib")).glob("nvidia/*/include")
    for folder in [Path("/usr/include"), Path("/usr/local/cuda/include"), *wheels]:
        if all((folder / header).exists() for header in headers):
            return folder
    pytest.skip(f"{' and '.join(headers)} not installed")


@pytest.mark.skipif(not shutil.which("cc"), reason="no C compiler")
@pytest.mark.parametrize("name", APIS)
def test_declarations_match_the_vendors(name, tmp_path):
    api = APIS[name]
    folder = find_headers(api["headers"])
    facts = [f"sizeof({type_})" for type_ in api["types"].split()]
    for type_, members in api["members"].items():
        facts += [f"offsetof({type_}, {member})" for member in members.split()]
    source = tmp_path / "probe.c"
    source.write_text(
        PROBE.format(
            own=api["own"],
            upper=name.upper(),
            includes="\n".join(f"#include <{header}>" for header in api["headers"]),
            functions=api["functions"],
            facts=" ".join(f"SHOW({fact})" for fact in facts),
        )
    )

    def probe(*flags):
        includes = [f"-I{ROOT / 'src'}", f"-I{ROOT / 'include'}"]
        subprocess.run(
            ["cc", "-w", *includes, *flags, source, "-o", tmp_path / "probe"], check=True
        )
        return subprocess.check_output(tmp_path / "probe", text=True).splitlines()

    assert probe() == probe("-DRN_VENDOR_HEADERS", "-DCL_TARGET_OPENCL_VERSION=120", f"-I{folder}")


def opencl_devices(library):
    """What a fresh process lists when it is told to use this library."""
    code = "import json, runnel; print(json.dumps(runnel.devices(missing=True)))"
    environment = {**os.environ, "RUNNEL_OPENCL_LIBRARY": library}
    listing = subprocess.check_output([sys.executable, "-c", code], env=environment)
    return [device for device in json.loads(listing) if device["name"].startswith("opencl")]


@pytest.mark.parametrize(
    "library, words",
    [("libabsent.so", "libabsent.so"), (ctypes.util.find_library("m"), "not an OpenCL")],
)
def test_a_wrong_opencl_library_is_named(library, words):
    [device] = opencl_devices(library)
    assert "RUNNEL_OPENCL_LIBRARY" in device["problem"]
    assert words in device["problem"]


def test_an_opencl_driver_is_found_without_the_loader():
    registration = Path("/etc/OpenCL/vendors/pocl.icd")
    if not registration.exists():
        pytest.skip("PoCL is not installed")
    devices = opencl_devices(registration.read_text().strip())
    assert "Portable Computing Language" in devices[0]["description"]


def model(text):
    header = '<ir_version: 9, opset_import: ["": 19]>'
    return onnx.parser.parse_model(header + text).SerializeToString()


GATHER = model("g (float[3] x, int32[2] i) => (float[2] y) { y = Gather(x, i) }")
SCATTER = model(
    """g (float[3] x, int32[2] i) => (float[3] y) <float[2] u = {7, 8}>
    { y = ScatterElements(x, i, u) }"""
)


@pytest.mark.parametrize(
    "source, expected", [(GATHER, [3, 1]), (SCATTER, [8, 2, 7])], ids=["gather", "scatter"]
)
def test_a_bad_index_fails_only_its_own_run(gpu, source, expected):
    session = runnel.Session(source, device=gpu, strict=True)
    x = np.float32([1, 2, 3])
    for bad in (3, -4, 2**31 - 1, -(2**31)):  # the later runs are replays
        with pytest.raises(runnel.Error, match="out of range"):
            session.run({"x": x, "i": np.int32([0, bad])})
        assert session.run({"x": x, "i": np.int32([-1, 0])})["y"].tolist() == expected


def test_sessions_run_side_by_side(gpu):
    def mismatches(number):
        session = runnel.Session(GATHER, device=gpu, strict=True)
        x = np.float32([0, 1, 2]) + 10 * number
        picks = [np.int32([run % 3, number % 3]) for run in range(50)]
        return sum((session.run({"x": x, "i": i})["y"] != x[i]).sum() for i in picks)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(mismatches, range(4))) == [0] * 4
