"""A model that asks for too much is refused, and a large one that does not is right.

bench/refusals.py and bench/scaling.py measure the time and memory of each.
"""

import greedy_models
import large_graphs
import numpy as np
import pytest
from greedy_models import ONE
from large_graphs import WRITERS, X, network
from onnx.helper import make_node
from stream_suite import Net

import runnel


def run(content, x=ONE, device="cpu", **limits):
    [y] = runnel.Session(content, device, limits=limits).run({"x": x}).values()
    return y


@pytest.mark.parametrize("name", greedy_models.MODELS)
def test_refusal(name):
    make, message = greedy_models.MODELS[name]
    with pytest.raises(runnel.Error, match=message):
        run(make(), trips=1000, nodes=20000)


@pytest.mark.parametrize("name", WRITERS)
def test_nodes(name):
    content = WRITERS[name](network("steps", 100))
    assert run(content, X, nodes=110).shape == X.shape
    with pytest.raises(runnel.Error, match="the model has more than 90 nodes"):
        runnel.Model(content, limits={"nodes": 90})


@pytest.mark.parametrize("name", WRITERS)
def test_nesting_can_be_raised(name):
    assert 0 < abs(run(getattr(greedy_models, f"{name}_deep")(), nesting=200)) <= 1


def test_memory_counts_what_a_run_holds(chosen_device):
    content = greedy_models.onnx_model([make_node("Expand", ["x", "n"], ["y"])], n=[1 << 20])
    assert run(content, device=chosen_device, memory="5M").sum() == 1 << 20
    with pytest.raises(runnel.Error, match="more than 3145728 bytes") as refusal:
        run(content, device=chosen_device, memory="3M")
    assert refusal.value.status.name == "MEMORY"


def test_memory_bounds_what_grows_trip_by_trip():
    doubling = greedy_models.onnx_loop("x", "y", make_node("Concat", ["a", "a"], ["b"], axis=0))
    for content in (greedy_models.onnx_model([doubling]), greedy_models.onnx_growing_sequence()):
        with pytest.raises(runnel.Error, match="memory=N"):
            run(content, memory="8M")


def test_memory_bounds_the_queues_of_a_stream():
    net = Net("padded", batch=1)
    y = net.Pad(net.sequence(2), [0, 0, 0, 0, 0, 1 << 22])
    stream = net.stream(y, limits={"memory": "8M"})
    stream.push(net.feeds(3))
    with pytest.raises(runnel.Error, match="memory=N"):
        stream.flush()


@pytest.mark.parametrize("is_constant", [False, True])
def test_work_bounds_one_node_whether_it_runs_or_is_folded(is_constant):
    nodes = [
        make_node("Expand", ["one" if is_constant else "x", "n"], ["square"]),
        make_node("MatMul", ["square", "square"], ["product"]),
        make_node("Mul", ["product", "x"], ["y"]),
    ]
    content = greedy_models.onnx_model(nodes, n=[64, 64], one=ONE)
    assert (run(content, work="512K") == 64).all()
    with pytest.raises(runnel.Error, match=r"matmul.*more than 523264 operations.*work=N"):
        run(content, work="511K")


def test_trips_are_counted_anew_in_each_run():
    loop = greedy_models.onnx_loop("x", "y", make_node("Neg", ["a"], ["b"]), "trips")
    content = greedy_models.onnx_model([loop], trips=101)
    session = runnel.Session(content, "cpu", limits={"trips": 101})
    assert [session.run({"x": ONE})["y"] for _ in range(3)] == [-1, -1, -1]
    with pytest.raises(runnel.Error, match="more than 100 trips"):
        run(content, trips=100)


def test_short_loops_within_each_other_make_all_their_trips():
    step = make_node("Add", ["a", "x"], ["b"])
    for _ in range(2):
        step = greedy_models.onnx_loop("a", "b", step, "trips")
    outer = greedy_models.onnx_loop("x", "y", step, "trips")
    assert run(greedy_models.onnx_model([outer], trips=11)) == 1 + 11**3


@pytest.mark.parametrize("entry", ["nodes", "nodes=0", "nodes=-1", "memory=1T", "rank=13"])
def test_a_malformed_limit(entry):
    with pytest.raises(runnel.Error, match="option 'limits' cannot be"):
        runnel.Model(b"", limits=entry)


def test_limits_belong_to_the_model():
    model = runnel.Model(large_graphs.write_onnx(network("steps", 1)))
    with pytest.raises(runnel.Error, match="applies to loading"):
        runnel.Session(model, "cpu", limits={"trips": 5})


def test_tensors_of_many_sizes_and_lives_never_overlap():
    """So many are alive at once that the planner takes its quick way."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal(700, np.float32)
    nodes, constants, expected = [], {"zero": [0]}, []
    for i, length in enumerate(rng.integers(1, len(x), 3000)):
        constants[f"n{i}"], constants[f"k{i}"] = [length], np.float32(1 + i / 1000)
        nodes += [make_node("Slice", ["x", "zero", f"n{i}"], [f"a{i}"])]
        nodes += [make_node("Mul", [f"a{i}", f"k{i}"], [f"b{i}"])]
        nodes += [make_node("CumSum", [f"b{i}", "axis"], [f"c{i}"])]
        expected.append(np.cumsum(x[:length] * constants[f"k{i}"]).max())
    nodes += [make_node("ReduceMax", [f"c{i}"], [f"d{i}"]) for i in range(len(expected))]
    nodes += [make_node("Concat", [f"d{i}" for i in range(len(expected))], ["y"], axis=0)]
    content = greedy_models.onnx_model(nodes, axis=0, **constants)
    got = runnel.Session(content, "cpu", shapes={"x": [-1]}).run({"x": x})["y"]
    np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-4)


def test_a_chain_of_constants_that_are_each_used():
    constant, expected = X, X
    for _ in range(500):
        constant = np.tanh(constant)
        expected = expected + constant
    got = run(large_graphs.write_onnx(network("constants", 1000)), X)
    np.testing.assert_allclose(got, expected, rtol=1e-4)


def test_many_branches_compute_nothing_twice():
    session = runnel.Session(large_graphs.write_onnx(network("branches", 500)), "cpu")
    session.run({"x": X})
    assert [step["op"] for step in session.plan()["steps"]].count("softmax") == 100
