"""Runs the random cases of suite/: the reference kernels against ONNX Runtime, and every device
against the reference kernels.

    pytest tests/python/test_devices.py --device cuda --seeds 50 -k conv

A failure prints the model and the plan, and its id names the case and the seed.
"""

import numpy as np
import pytest
from suite import CASES, compare
from suite.graph import Graph

import runnel

HOST_TESTS = {"test_reference": "reference", "test_cpu": "cpu"}
HOST_SEEDS = 12

# A case compiles its own kernels, which takes a second or more where OpenCL runs on the CPU. So a
# GPU gets one seed, and the cases not named here count as slow.
QUICK_GPU_CASES = {
    "test_gpu": """
        float_functions special_values float_pairs integer_pairs compare_and_select casts
        transpose strided_slice concat pad gather scatter_elements non_zero
        conv pointwise_conv wide_conv depthwise_conv grouped_conv deconv
        max_pool average_pool resize
        float_reduce arg_reduce softmax layer_norm matmul gemm empty_matmul
        integer_matmul integer_conv quantize qdq_conv cumulative_sum top_k recurrent
        packed_vector packed_matmul packed_embedding matrix_times_vector
        shared_results false_identities growing_cache attention_over_a_cache normed_vector
    """,
    "test_gpu_half": "conv depthwise_conv matmul softmax layer_norm",
}


def is_wanted(test, devices):
    if not devices:
        return True
    if test in HOST_TESTS:
        return HOST_TESTS[test] in devices
    return any(device not in HOST_TESTS.values() for device in devices)


def pytest_generate_tests(metafunc):
    if "seed" not in metafunc.fixturenames:
        return
    asked = metafunc.config.getoption("seeds")
    test = metafunc.function.__name__
    if not is_wanted(test, metafunc.config.getoption("device")):
        cases = []
    elif asked or test in HOST_TESTS:
        seeds = range(*map(int, asked.split(":"))) if asked else range(HOST_SEEDS)
        cases = [(name, seed) for name in CASES for seed in seeds]
    else:
        quick = QUICK_GPU_CASES[test].split()
        cases = [(name, 0) for name in quick]
        cases += [
            pytest.param(name, 0, marks=pytest.mark.slow) for name in CASES if name not in quick
        ]
    metafunc.parametrize("name, seed", cases)


def explain(graph, session):
    steps = [
        f"  {s['name']}: {s['op']} by {s['kernel']} on {s['device']}"
        for s in session.plan()["steps"]
    ]
    return "\n".join([str(graph), "plan:", *steps])


def check(graph, sessions, expect, runs, half=False):
    half = half or graph.uses("float16")
    for number, inputs in enumerate(runs):
        expected = expect(inputs)
        for session in sessions:
            results = session.run(inputs)
            assert results.keys() == expected.keys()
            for name, want in expected.items():
                if problem := compare.difference(results[name], want, half, graph.slack):
                    message = f"run {number}: {name} {problem}\n{explain(graph, session)}"
                    pytest.fail(message, pytrace=False)


def open_session(graph, device, **options):
    return runnel.Session(graph.model().SerializeToString(), device=device, **options)


def check_gpu(graph, device, runs, **options):
    strict = graph.stays_on_gpu and not graph.uses("float64")
    session = open_session(graph, device, strict=strict, **options)
    peer = "reference"
    if graph.same_on_all_devices:
        peer, graph.slack = "cpu", 0
    check(graph, [session], open_session(graph, peer).run, runs, half=bool(options))
    return session


def rounded_to_half(array):
    return array.astype(np.float16).astype(np.float32) if array.dtype == np.float32 else array


def test_reference(name, seed):
    graph = Graph(name, seed)
    check(graph, [open_session(graph, "reference")], compare.oracle(graph), graph.runs(repeats=1))


def test_cpu(name, seed):
    graph = Graph(name, seed)
    sessions = [open_session(graph, "cpu", threads=threads) for threads in (1, 3)]
    check(graph, sessions, open_session(graph, "reference").run, graph.runs())


def test_gpu(gpu, name, seed):
    graph = Graph(name, seed)
    check_gpu(graph, gpu, graph.runs())


def test_gpu_half(gpu, name, seed):
    """The inputs are exact in float16, so that a comparison or a floor of them stays the same."""
    graph = Graph(name, seed)
    if not graph.survives_half:
        pytest.skip("the case needs float32")
    runs = ({key: rounded_to_half(x) for key, x in inputs.items()} for inputs in graph.runs())
    check_gpu(graph, gpu, runs, precision="f16")


@pytest.mark.parametrize(
    "got, want, options",
    [
        (np.float32([1, 2.001]), np.float32([1, 2]), {}),
        (np.float32([1, 2.1]), np.float32([1, 2]), {"half": True}),
        (np.float32([np.nan]), np.float32([0]), {}),
        (np.float32([3e38]), np.float32([np.inf]), {}),
        (np.float32([[1]]), np.float32([1]), {}),
        (np.int32([1]), np.int64([1]), {}),
        (np.int64([2**60 + 1]), np.int64([2**60]), {}),
        (np.uint8([0]), np.uint8([2]), {"slack": 1}),
        (np.uint8([1] * 9), np.uint8([2] * 9), {"slack": 1}),
    ],
)
def test_comparison_notices(got, want, options):
    assert compare.difference(want, want, **options) is None
    assert compare.difference(got, want, **options)
