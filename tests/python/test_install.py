"""Installs the build, and uses it as another project would."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from command_line import BUILD
from onnx import helper
from small_models import model, one_node, port

import runnel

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


def test_pkg_config_with_the_shared_library(prefix, tmp_path):
    folder = next(prefix.rglob("pkgconfig"))
    flags = run("pkg-config", "--cflags", "--libs", folder / "runnel.pc").split()
    flags.append(f"-Wl,-rpath,{folder.parent}")
    run("cc", EXAMPLES / "classify.c", "-o", tmp_path / "classify", *flags)
    check_example(tmp_path / "classify", tmp_path)


def test_cmake_package_with_the_static_library(prefix, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.21)
        project(user C)
        find_package(runnel {runnel.__version__} CONFIG REQUIRED)
        add_executable(classify "{EXAMPLES}/classify.c")
        target_link_libraries(classify PRIVATE runnel::runnel_static)""")
    run("cmake", "-S", tmp_path, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path / "build")
    check_example(tmp_path / "build" / "classify", tmp_path)


@pytest.mark.parametrize("standard", ["c99", "c11", "c++11", "c++20"])
def test_header_compiles_alone(prefix, standard):
    source = "#include <runnel.h>\nrn_tensor tensor = RN_TENSOR_INIT;\n"
    flags = ["-Wall", "-Wextra", "-pedantic", "-Werror", "-fsyntax-only", f"-I{prefix}/include"]
    run("clang", *flags, f"-std={standard}", "-x", standard[:-2], "-", input=source)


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


# ---- The Python package: each route builds it anew ----

USER_SCRIPT = """
import importlib.resources, numpy, runnel
print(runnel.Session("model.onnx").run({"x": numpy.float32([1, -2])})["y"])
print(*(file.name for file in importlib.resources.files(runnel).iterdir()))
"""


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The checkout as it is now, committed to a repository of its own."""
    folder = tmp_path_factory.mktemp("repository")
    listed = run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=SOURCE)
    for name in listed.splitlines():
        if (SOURCE / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(SOURCE / name, folder / name)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    for words in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "Test"]):
        run("git", *words, cwd=folder)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("route", ["wheel", "sdist", "git"])
def test_python_package_runs_outside_the_checkout(route, repository, tmp_path):
    clean = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def use(program, *words):
        return run(tmp_path / "venv" / "bin" / program, *words, cwd=tmp_path, env=clean)

    run(sys.executable, "-m", "venv", tmp_path / "venv", env=clean)
    if route == "git":
        use("pip", "install", f"git+{repository.as_uri()}")
    else:
        use("pip", "install", "build")
        use("python", "-m", "build", f"--{route}", "--outdir", "dist", repository)
        [archive] = (tmp_path / "dist").iterdir()
        assert route == "sdist" or "-cp311-abi3-" in archive.name
        use("pip", "install", archive)

    (tmp_path / "model.onnx").write_bytes(one_node("Neg", np.float32, [2]))
    np.save(tmp_path / "x.npy", np.float32([1, -2]))
    result, files = use("python", "-c", USER_SCRIPT).splitlines()
    assert result == "[-1.  2.]"
    assert {"py.typed", "_native.pyi"} <= set(files.split())
    assert "-1 2" in use("runnel", "run", "model.onnx", "x.npy")
