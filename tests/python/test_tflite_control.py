"""TFLite's control flow, and state that lasts from run to run."""

import numpy as np
import pytest
from tflite_suite.case import Case
from tflite_suite.oracle import assert_like_litert, assert_matches
from tflite_suite.writer import Model, table

import runnel

F32, I32 = np.float32, np.int32


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def apply(graph, op, inputs, dtype=F32, options=None, shape=()):
    return graph.node(op, inputs, graph.tensor(dtype, shape), options)


def function_of_one(model, op, shape):
    graph = model.subgraph()
    graph.returns(apply(graph, op, [graph.parameter(F32, shape)]))
    return graph.index


def test_if_takes_either_branch(each_device, rng):
    model = Model()
    main = model.main
    options = table("IfOptions", thenSubgraphIndex=function_of_one(model, "SIN", [5]))
    options.elseSubgraphIndex = function_of_one(model, "SQUARE", [5])
    inputs = [main.parameter(bool, [1], name="which"), main.parameter(F32, [5], name="x")]
    main.node("IF", inputs, main.output(F32), options)

    runs = [{"which": np.array([i % 2 == 0]), "x": rng.random(5, F32)} for i in range(5)]
    session = assert_like_litert(model, each_device, runs)
    plans = session.plan()["plans_built"]
    session.run(runs[1])
    assert session.plan()["plans_built"] == plans


def counting_loop(model, operands, shapes, make_body):
    """Adds a WHILE over a counter, a limit named "trips", and float operands. `make_body` takes the
    body, its counter and its operands, and returns the next operands."""
    main, condition, body = model.main, model.subgraph(), model.subgraph()
    for graph in (condition, body):
        counter, limit = graph.parameter(I32), graph.parameter(I32)
        values = [graph.parameter(F32, shape) for shape in shapes]
    condition.returns(apply(condition, "LESS", condition.table.inputs[:2], bool))
    body.returns(apply(body, "ADD", [counter, body.ints(1)], I32), limit)
    body.returns(*make_body(body, counter, *values))

    inputs = [main.ints(0), main.parameter(I32, name="trips"), *operands]
    outputs = [main.output(dtype) for dtype in (I32, I32, *[F32] * len(operands))]
    options = table("WhileOptions", condSubgraphIndex=condition.index, bodySubgraphIndex=body.index)
    main.node("WHILE", inputs, outputs, options)


def with_trips(model, *counts):
    return [{**model.main.feeds, "trips": np.array(count, I32)} for count in counts]


def test_while_walks_a_sequence_without_a_plan_for_each_trip(each_device, rng):
    def step(body, counter, sequence, weights, state, history):
        row = apply(body, "PACK", [counter, body.ints(0)], I32, table("PackOptions", valuesCount=2))
        end = apply(body, "ADD", [row, body.ints([1, 0])], I32)
        masks = table("StridedSliceOptions", beginMask=2, endMask=2, shrinkAxisMask=1)
        x = apply(body, "STRIDED_SLICE", [sequence, row, end, body.ints([1, 1])], options=masks)
        state = apply(
            body, "FULLY_CONNECTED", [state, weights, x], F32, table("FullyConnectedOptions")
        )
        state = apply(body, "TANH", [state])
        return sequence, weights, state, apply(body, "DYNAMIC_UPDATE_SLICE", [history, state, row])

    model, shapes = Model(), [(40, 3), (3, 3), (1, 3), (40, 3)]
    operands = [model.main.input(rng.uniform(-1, 1, shape), F32) for shape in shapes]
    counting_loop(model, operands, shapes, step)
    session = assert_like_litert(model, each_device, with_trips(model, 3, 0, 40, 1))
    assert session.plan()["plans_built"] < 10


def test_while_carries_a_growing_tensor(each_device, rng):
    def grow(body, counter, x):
        parts = [x, body.constant([7], F32)]
        return [apply(body, "CONCATENATION", parts, options=table("ConcatenationOptions"))]

    model = Model()
    counting_loop(model, [model.main.input(rng.random(2), F32)], [[2]], grow)
    assert_like_litert(model, each_device, with_trips(model, 4, 0, 2))


def test_composite_runs_its_decomposition(each_device, rng):
    model = Model()
    options = table("StableHLOCompositeOptions", name="example.cosine")
    options.decompositionSubgraphIndex = function_of_one(model, "COS", [2, 3])
    x = model.main.input(rng.random((2, 3)), F32)
    y = apply(model.main, "STABLEHLO_COMPOSITE", [x], options=options)
    model.main.node("STABLEHLO_COMPOSITE", [y], model.main.output(F32), options)
    results = runnel.Session(model.bytes(), device=each_device).run(model.main.feeds)
    (given,), (got,) = model.main.feeds.values(), results.values()
    np.testing.assert_allclose(got, np.cos(np.cos(given)), 1e-5)


def handle(graph, name):
    return apply(graph, "VAR_HANDLE", [], "resource", table("VarHandleOptions", sharedName=name))


def initialize(model, **variables):
    graph = model.subgraph()
    for name, values in variables.items():
        graph.node("ASSIGN_VARIABLE", [handle(graph, name), graph.constant(values, F32)], [])
    model.main.node("CALL_ONCE", [], [], table("CallOnceOptions", initSubgraphIndex=graph.index))


def accumulate(graph, name, x):
    """Adds `x` to a variable, and returns what it held before."""
    before = apply(graph, "READ_VARIABLE", [handle(graph, name)], shape=[2])
    graph.node("ASSIGN_VARIABLE", [handle(graph, name), apply(graph, "ADD", [before, x])], [])
    return before


@pytest.fixture
def two_variables():
    model = Model()
    initialize(model, first=[1, 2], second=[10, 20])
    first = accumulate(model.main, "first", model.main.input([0.5, 0.25], F32))
    model.main.returns(first, accumulate(model.main, "second", first))
    return model


def test_variables_start_from_call_once_and_last(each_device, two_variables):
    assert_like_litert(two_variables, each_device, [two_variables.main.feeds] * 5)


def test_variables_change_inside_a_loop(each_device):
    model = Model()
    initialize(model, total=[1, 2])
    x = model.main.input([0.5, 0.25], F32)
    counting_loop(model, [x], [[2]], lambda body, _, x: [accumulate(body, "total", x)])
    assert_like_litert(model, each_device, with_trips(model, 3, 0, 2, 3))


def test_reading_an_unassigned_variable_is_an_error(each_device):
    model = Model()
    model.main.returns(accumulate(model.main, "unset", model.main.input([1, 2], F32)))
    with pytest.raises(runnel.Error, match="read before anything is assigned"):
        runnel.Session(model.bytes(), device=each_device).run(model.main.feeds)


@pytest.mark.parametrize("kind", ["variables", "float32", "q_int8/int8"])
def test_state_belongs_to_the_session_and_resets(each_device, kind, two_variables):
    lstm = "UNIDIRECTIONAL_SEQUENCE_LSTM"
    model = two_variables if kind == "variables" else Case(lstm, kind, 1).model
    shared, feeds = runnel.Model(model.bytes()), model.main.feeds
    session = runnel.Session(shared, device=each_device)
    first, second = session.run(feeds), session.run(feeds)
    assert not any(np.array_equal(first[name], second[name]) for name in first)

    assert_matches(runnel.Session(shared, device=each_device).run(feeds), first)
    session.reset()
    assert_matches(session.run(feeds), first)
    assert_matches(session.run(feeds), second)


def test_state_takes_the_batch_of_the_first_run(each_device):
    model = Case("RNN", "float32", 0).model
    ((name, x),) = model.main.feeds.items()
    model.main.table.tensors[model.main.table.inputs[0]].shapeSignature = [-1, x.shape[1]]
    session = runnel.Session(model.bytes(), device=each_device)
    (once,) = session.run({name: x}).values()
    with pytest.raises(runnel.Error, match="reset the session"):
        session.run({name: np.vstack([x, x])})
    session.reset()
    (twice,) = session.run({name: np.vstack([x, x])}).values()
    np.testing.assert_allclose(twice, np.vstack([once, once]), 1e-5, 1e-6)


def test_basic_lstm_kernel(each_device, rng):
    model = Model()
    main = model.main
    hidden, cell = main.variable(F32, [2, 4]), main.variable(F32, [2, 4])
    weights, bias = (main.constant(rng.uniform(-1, 1, shape), F32) for shape in ((16, 7), 16))
    inputs = [main.input(rng.random((2, 3)), F32), hidden, weights, bias, cell]
    options = table("LSTMOptions", kernelType=1, fusedActivationFunction=4)
    main.node("LSTM", inputs, [main.output(F32) for _ in range(4)], options)
    assert_like_litert(model, each_device, [main.feeds] * 3)
