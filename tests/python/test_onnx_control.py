"""Branches, loops, sequences, optionals and noise in ONNX models."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx.helper import make_node
from onnx_cases.case import Draw
from onnx_models import assert_matches_peer, make_graph, make_model

import runnel

X = np.float32([1, -2, 3])
FLOAT, INT64, BOOL = TensorProto.FLOAT, TensorProto.INT64, TensorProto.BOOL


def subgraph(nodes, inputs, outputs):
    """`inputs` and `outputs` map names to element types."""

    def ports(types):
        return [
            helper.make_tensor_value_info(name, kind, None if kind == FLOAT else [])
            for name, kind in types.items()
        ]

    return helper.make_graph(nodes, "body", ports(inputs), ports(outputs))


def check(nodes, outputs, *feeds, device, opset=18, constants=None):
    model = make_model(make_graph(nodes, feeds[0], outputs, constants), opset)
    assert_matches_peer(model, *feeds, device=device)


def test_branches_may_differ_in_shape(chosen_device):
    branches = {
        "then_branch": subgraph([make_node("Concat", ["x", "x"], ["t"], axis=0)], {}, {"t": FLOAT}),
        "else_branch": subgraph([make_node("Neg", ["x"], ["t"])], {}, {"t": FLOAT}),
    }
    feeds = [{"x": X * n, "c": np.array(n % 2 == 0)} for n in range(4)]
    check([make_node("If", ["c"], ["y"], **branches)], ["y"], *feeds, device=chosen_device)


def test_a_loop_ends_by_count_or_by_condition(chosen_device):
    body = subgraph(
        [
            make_node("Cast", ["i"], ["step"], to=FLOAT),
            make_node("Add", ["total", "step"], ["next"]),
            make_node("ReduceMax", ["next"], ["largest"], keepdims=0),
            make_node("Less", ["largest", "bound"], ["again"]),
            make_node("Concat", ["trail", "x"], ["longer"], axis=0),
        ],
        {"i": INT64, "go": BOOL, "total": FLOAT, "trail": FLOAT},
        {"again": BOOL, "next": FLOAT, "longer": FLOAT, "largest": FLOAT},
    )
    outputs = ["last", "grown", "history"]
    loop = make_node("Loop", ["trips", "enter", "x", "x"], outputs, body=body)
    feeds = [
        {"x": X, "trips": np.array(trips), "enter": np.array(enter), "bound": np.array(bound, "f")}
        for trips, enter, bound in [(3, True, 99), (40, True, 300), (0, True, 9), (5, False, 9)]
    ]
    check([loop], outputs, *feeds, device=chosen_device)


def running_sum():
    nodes = [make_node("Add", ["sum", "item"], ["next"]), make_node("Neg", ["next"], ["seen"])]
    return subgraph(nodes, {"sum": FLOAT, "item": FLOAT}, {"next": FLOAT, "seen": FLOAT})


@pytest.mark.parametrize("length", [1, 4, 40])
@pytest.mark.parametrize("backwards", [0, 1])
def test_scan_along_other_axes(length, backwards, chosen_device):
    scan = make_node(
        "Scan",
        ["start", "items"],
        ["total", "all"],
        body=running_sum(),
        num_scan_inputs=1,
        scan_input_axes=[-1],
        scan_output_axes=[1],
        scan_input_directions=[backwards],
        scan_output_directions=[1 - backwards],
    )
    feeds = {"start": X, "items": Draw("Scan", 18, 0).floats(3, length)}
    check([scan], ["total", "all"], feeds, device=chosen_device)


def test_scan_of_opset_8_with_lengths(chosen_device):
    d = Draw("Scan", 8, 0)
    inputs = {"lengths": np.int64([4, 2]), "start": d.floats(2, 3), "items": d.floats(2, 4, 3)}
    outputs = ["total", "all"]
    scan = make_node("Scan", inputs, outputs, body=running_sum(), num_scan_inputs=1, directions=[1])
    check([scan], outputs, inputs, device=chosen_device, opset=8)


def test_sequences(chosen_device):
    nodes = [
        make_node("SplitToSequence", ["x"], ["parts"], keepdims=1),
        make_node("SequenceInsert", ["parts", "x", "at"], ["longer"]),
        make_node("SequenceErase", ["longer"], ["shorter"]),
        make_node("SequenceAt", ["longer", "at"], ["item"]),
        make_node("SequenceLength", ["longer"], ["length"]),
        make_node("ConcatFromSequence", ["shorter"], ["joined"], axis=0),
        make_node("ConcatFromSequence", ["parts"], ["stacked"], axis=-1, new_axis=1),
    ]
    feeds = [{"x": X, "at": np.array(at)} for at in (0, -1, 3)]
    check(nodes, ["item", "length", "joined", "stacked"], *feeds, device=chosen_device)


def test_an_optional_input_may_be_absent_or_present(chosen_device):
    graph = make_graph([make_node("OptionalHasElement", ["x"], ["has"])], {}, ["has"])
    tensor = helper.make_tensor_type_proto(FLOAT, [3])
    graph.input.append(helper.make_value_info("x", helper.make_optional_type_proto(tensor)))
    session = runnel.Session(make_model(graph).SerializeToString(), chosen_device)
    assert [bool(session.run({"x": x})["has"]) for x in (None, X, None)] == [False, True, False]


def test_a_moving_range_keeps_its_plan(chosen_device):
    constants = {"count": np.array(3), "one": np.array(1)}
    nodes = [
        make_node("Add", ["at", "count"], ["end"]),
        make_node("Range", ["at", "end", "one"], ["y"]),
    ]
    model = make_model(make_graph(nodes, {"at": np.array(0)}, ["y"], constants))
    session = runnel.Session(model.SerializeToString(), chosen_device)
    built = set()
    for at in range(5):
        assert session.run({"at": np.array(at)})["y"].tolist() == [at, at + 1, at + 2]
        built.add(session.plan()["plans_built"])
    assert len(built) == 1


def test_noise_is_normal_fresh_and_repeats_after_a_reset(chosen_device):
    count = 40_000
    nodes = [
        make_node("RandomNormal", [], ["a"], shape=[count], mean=3.0, scale=2.0),
        make_node("RandomNormalLike", ["a"], ["b"]),
    ]
    model = make_model(make_graph(nodes, {}, ["a", "b"]))
    session = runnel.Session(model.SerializeToString(), chosen_device)
    runs = [session.run({}) for _ in range(3)]
    samples = np.array([x for run in runs for x in ((run["a"] - 3) / 2, run["b"])], np.float64)
    error = 1 / np.sqrt(count)  # of a mean or a correlation
    np.testing.assert_allclose(samples.mean(1), 0, atol=4 * error)
    np.testing.assert_allclose(np.cov(samples), np.eye(6), atol=6 * error)
    np.testing.assert_allclose((samples**4).mean(1), 3, atol=40 * error)
    np.testing.assert_allclose((samples[:, 1:] * samples[:, :-1]).mean(1), 0, atol=4 * error)
    session.reset()
    np.testing.assert_array_equal(session.run({})["b"], runs[0]["b"])
