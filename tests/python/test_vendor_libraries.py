"""Convs and products through cuDNN and cuBLASLt: on a card if there is one, and on the stand-ins in
tests/cuda_simulator. Each case names the kernels that must run it."""

import ctypes
import os
from unittest import mock

import pytest
from suite import compare
from suite.graph import Graph
from test_matrix_unit import channels_last, conv, image

import runnel

BOTH = ["cudnn", "cublaslt"]
CASES = {}
KERNELS = {}


def case(*kernels):
    def register(function):
        CASES[function.__name__] = function
        KERNELS[function.__name__] = kernels
        return function

    return register


def even_conv(g, rank, group=1, bias=True):
    x = image(g, 4 * group, g.integers(rank, 5, 7))
    window = {"strides": g.integers(rank, 1, 2), "dilations": g.integers(rank, 1, 2)}
    weights = g.weights([8 * group, 4, *g.integers(rank, 2, 3)])
    biases = g.weights([8 * group]) if bias else None
    return g.Conv(x, weights, biases, group=group, pads=2 * g.integers(rank, 0, 2), **window)


@case("cudnn")
def conv_1d_without_bias(g):
    return channels_last(g, even_conv(g, 1, bias=False))


@case("cudnn")
def grouped_conv_with_bias(g):
    return channels_last(g, even_conv(g, 2, group=3))


@case("cudnn")
def conv_3d_with_relu(g):
    return channels_last(g, g.Relu(even_conv(g, 3)))


@case("cudnn", "map")
def conv_with_epilogue(g):
    y = channels_last(g, even_conv(g, 2))
    return g.Tanh(g.Add(y, g.input(y.shape)))


@case("cudnn", "map")
def conv_with_scalar_bias(g):
    return channels_last(g, g.Add(even_conv(g, 2, bias=False), g.input([1])))


@case("conv")
def conv_4d(g):
    return channels_last(g, even_conv(g, 4))


@case("conv")
def causal_conv(g):
    return channels_last(g, conv(g, image(g, 4, [9]), 8, [3], pads=[2, 0]))


@case("cublaslt")
def pointwise_conv(g):
    return channels_last(g, conv(g, image(g, 8, [3, 5]), 16, [1, 1]))


@case("cublaslt")
def dense_with_relu(g):
    return g.Relu(g.Add(g.MatMul(g.input([2, 3, 8]), g.weights([8, 16])), g.weights([16])))


@case("cublaslt")
def transposed_factors(g):
    return g.Gemm(g.input([8, 24]), g.input([16, 8]), transA=1, transB=1)


@case("cublaslt")
def batches(g):
    return g.MatMul(g.input([2, 3, 5, 8]), g.input([2, 3, 8, 4]))


@case("cublaslt")
def shared_left_factor(g):
    return g.MatMul(g.input([5, 8]), g.input([3, 8, 4]))


@case("matmul")
def crossed_batches(g):
    return g.MatMul(g.input([2, 1, 5, 8]), g.input([1, 3, 8, 4]))


def kernels_of(name, device="cuda", cases=CASES, **options):
    """Checks the case's results, and returns its kernels."""
    graph = Graph(name, 0, cases)
    model = graph.model().SerializeToString()
    reference = runnel.Session(model, device="reference")
    session = runnel.Session(model, device=device, strict=True, **{"libraries": BOTH} | options)
    for inputs in graph.runs():
        results = session.run(inputs)
        for output, want in reference.run(inputs).items():
            problem = compare.difference(results[output], want, half="precision" in options)
            assert not problem, f"{problem}\n{graph}"
    return tuple(step["kernel"] for step in session.plan()["steps"])


def halved_layers(g):
    x = g.Relu(even_conv(g, 2))
    x = g.Sigmoid(g.Conv(x, g.weights([8, 8, 2, 2]), g.weights([8]), pads=[1] * 4))
    x = g.Relu(g.Conv(x, g.weights([16, 8, 1, 1]), g.weights([16])))
    return channels_last(g, conv(g, x, 8, [1, 1]))


CASES["halved_layers"] = halved_layers


def simulated_kernels(name, environment=(), **options):
    with mock.patch.dict(os.environ, environment):
        kernels = kernels_of(name, **options)
    assert not ctypes.c_int.in_dll(ctypes.CDLL("libcuda.so.1"), "simulator_library_objects").value
    return kernels


@pytest.fixture(scope="module")
def simulate(simulated):
    return lambda *case, **options: simulated.submit(simulated_kernels, *case, **options).result()


in_both_precisions = pytest.mark.parametrize(
    "options", [{}, {"precision": "f16"}], ids=["f32", "f16"]
)


@pytest.mark.usefixtures("card")
@in_both_precisions
@pytest.mark.parametrize("name", CASES)
def test_on_card(name, options):
    """A real library may be missing or refuse a case, and then only the results count."""
    wanted = set(KERNELS.get(name, BOTH)) & set(BOTH)
    if not wanted <= set(kernels_of(name, **options)):
        pytest.skip("the results are right, but a library did not take its node")


@pytest.mark.usefixtures("card")
@in_both_precisions
@pytest.mark.parametrize("libraries", [None, ["cudnn"]], ids=["own", "cudnn"])
@pytest.mark.parametrize("bias", ["none", "scalar", "channels"])
@pytest.mark.parametrize("rank", range(1, 7))
def test_any_conv_stays_on_the_card(rank, bias, libraries, options):
    def build(g):
        x = image(g, 8, [3 if rank > 3 else 7] * rank)
        biases = g.weights([16]) if bias == "channels" else None
        y = g.Conv(x, g.weights([16, 4, *[2] * rank]), biases, group=2, pads=[1] * 2 * rank)
        return channels_last(g, g.Add(y, g.weights([1])) if bias == "scalar" else y)

    kernels = kernels_of("conv", cases={"conv": build}, libraries=libraries, **options)
    assert libraries or "cudnn" not in kernels


@pytest.mark.parametrize("name", KERNELS)
def test_on_simulator(simulate, name):
    assert simulate(name) == KERNELS[name]


def test_halves(simulate):
    kernels = simulate("halved_layers", precision="f16")
    assert kernels[-5:] == ("cudnn", "map", "cublaslt", "cublaslt", "map")


def test_only_the_named_libraries_are_used(simulate):
    assert simulate("pointwise_conv", libraries=None) == ("conv",)
    assert simulate("pointwise_conv", libraries=["cudnn"]) == ("cudnn",)
    assert simulate("pointwise_conv", exclude=["cublaslt"]) == ("cudnn",)
    with pytest.raises(runnel.Error, match=r"cudnn\|cublaslt"):
        runnel.Session(b"", libraries=["cublas"])


@pytest.mark.parametrize(
    "environment",
    [
        {"SIMULATOR_LIBRARIES": "refusing"},
        {"RUNNEL_CUDNN_LIBRARY": "libabsent.so", "RUNNEL_CUBLASLT_LIBRARY": "libm.so.6"},
    ],
    ids=["refusing", "missing"],
)
def test_our_kernels_take_over(simulate, environment):
    assert simulate("pointwise_conv", environment) == ("conv",)


def test_a_fused_call_that_reads_its_result_is_not_used(simulate):
    environment = {"SIMULATOR_LIBRARIES": "reading"}
    assert simulate("grouped_conv_with_bias", environment) == ("cudnn", "map")


@pytest.mark.slow
def test_tuning_drops_a_slow_library_and_remembers(simulate, tmp_path):
    options = {"tune": True, "cache_dir": str(tmp_path)}
    assert simulate("batches", {"SIMULATOR_LIBRARIES": "slow"}, **options) == ("matmul",)
    assert simulate("batches", **options) == ("matmul",)
    assert simulate("batches", tune=True, cache_dir=str(tmp_path / "fresh")) == ("cublaslt",)
