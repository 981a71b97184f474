"""Installs the build, and uses it as another project would."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from command_line import BUILD
from onnx import helper
from small_models import model, port

SOURCE = Path(__file__).parents[2]
EXAMPLES = SOURCE / "examples"


def run(*words, **details):
    result = subprocess.run(words, capture_output=True, text=True, **details)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    run("cmake", "--install", BUILD, "--prefix", folder)
    return folder


def check_example(program, folder):
    flatten = helper.make_node("Flatten", ["x"], ["y"])
    data = model([flatten], [port("x", np.float32, [1, 2, 2, 3])], [port("y", np.float32, None)])
    (folder / "model.onnx").write_bytes(data)
    assert run(program, folder / "model.onnx", input="aaaaaaafaaaa") == "class 7, score -0.200\n"


def test_cmake_package(prefix, tmp_path):
    run("cmake", "-S", EXAMPLES, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path)
    check_example(tmp_path / "classify", tmp_path)


def test_pkg_config_with_the_static_library(prefix, tmp_path):
    environment = {**os.environ, "PKG_CONFIG_PATH": str(next(prefix.rglob("pkgconfig")))}
    flags = run("pkg-config", "--static", "--cflags", "--libs", "runnel", env=environment)
    flags = flags.replace("-lrunnel", str(next(prefix.rglob("librunnel.a"))))
    run("cc", EXAMPLES / "classify.c", "-o", tmp_path / "classify", *flags.split())
    check_example(tmp_path / "classify", tmp_path)


def test_header_compiles_as_cpp(prefix):
    source = "#include <runnel.h>\nrn_tensor tensor = RN_TENSOR_INIT;"
    flags = ["-Wall", "-Wextra", "-pedantic", "-Werror", "-fsyntax-only", f"-I{prefix}/include"]
    run("clang++", *flags, "-xc++", "-", input=source)


def test_exactly_the_public_functions_are_exported(prefix):
    header = (prefix / "include/runnel.h").read_text()
    declared = re.findall(r"^RN_API [^(]*?(\w+)\(", header, re.MULTILINE)
    if sys.platform == "darwin":
        symbols = run("nm", "-gU", next(prefix.rglob("librunnel.dylib"))).replace(" _", " ")
    else:
        symbols = run("nm", "--dynamic", "--defined-only", next(prefix.rglob("librunnel.so")))
    assert sorted(line.split()[-1] for line in symbols.splitlines()) == sorted(declared)


def test_command_is_installed(prefix):
    assert "cpu" in run(prefix / "bin/runnel", "devices")
