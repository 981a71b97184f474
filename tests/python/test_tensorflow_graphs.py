"""How frozen graphs are read: their ends, constants, control flow and dilations.

test_tensorflow_oracle.py compares the operators with TensorFlow's.
"""

import numpy as np
import pytest
from small_models import one_node
from tensorflow_suite.writer import Graph, field, function, repeated, shape, tensor

import runnel

X = np.float32([1, -2, 3])
ONE = np.float32(1)


def run(graph, feeds, device="cpu", **options):
    results = runnel.Session(graph.bytes(), device=device, **options).run(feeds)
    return {name: np.asarray(value).tolist() for name, value in results.items()}


def floats(*extents):
    return np.random.default_rng(extents).normal(size=extents).astype(np.float32)


# ---- Inputs, outputs and constants ----


def test_format_is_known_by_content():
    g = Graph()
    g.Neg(g.input("x"))
    assert runnel.Model(g.bytes()).format == "tensorflow"
    assert runnel.Model(one_node("Neg", np.float32, [3])).format == "onnx"


def test_ends_are_inferred():
    g = Graph()
    g.TopKV2("negated", 1, "^check", name="top")  # before what it reads
    g.Neg(g.input("x", [-1]), name="negated")
    g.Assert(g.Const(value=tensor("str", [], field(8, "no"))), name="check")
    g.Identity(X, name="weights/read")
    g.NoOp("^" + g.Identity(g.input("unused_control_flow_input")), name="init")
    [x] = runnel.Model(g.bytes()).inputs
    assert (x.name, x.type, x.shape) == ("x", "float32", (-1,))
    assert run(g, {"x": X}) == {"top": [2], "top:1": [1]}


@pytest.mark.parametrize(("version", "declared"), [(21, None), (22, ())])
def test_empty_shape_once_meant_any(version, declared):
    g = Graph(version)
    g.Neg(g.Placeholder(dtype=np.float32, shape=shape([])))
    assert runnel.Model(g.bytes()).inputs[0].shape == declared


def test_cuts_avoid_what_cannot_run():
    g = Graph()
    image = g.DecodeJpeg(g.input("file", [], str), name="image")
    g.Mystery(g.Neg(image, name="y"))
    with pytest.raises(runnel.Error, match=r"DecodeJpeg \(.*'inputs'.*Mystery \(unknown"):
        runnel.Session(g.bytes())
    assert run(g, {"image": X}, inputs=["image"], outputs=["y"]) == {"y": [-1, 2, -3]}
    assert run(g, {"image:0": X}, inputs=["image:0"], outputs=["y:0"]) == {"y:0": [-1, 2, -3]}
    with pytest.raises(runnel.Error, match="no tensor 'z'"):
        runnel.Model(g.bytes(), outputs=["z"])


def test_variables_ask_for_freezing():
    g = Graph()
    g.Add(g.input("x"), g.Identity(g.VariableV2()))
    with pytest.raises(runnel.Error, match="not frozen"):
        runnel.Session(g.bytes())


@pytest.mark.parametrize(
    ("type_name", "elements", "expected"),
    [
        ("float32", b"", [0, 0, 0, 0]),
        ("float32", field(5, 1.5), [1.5] * 4),
        ("float32", repeated(5, [1.0, 2.0]), [1, 2, 2, 2]),
        ("float32", field(5, np.float32([1, 2, 3, 4]).tobytes()), [1, 2, 3, 4]),
        ("int32", repeated(7, [-1, 300, 5]), [-1, 300, 5, 5]),
        ("uint8", repeated(7, [1, 2, 3, 255]), [1, 2, 3, 255]),
        ("int64", field(10, -(2**40)), [-(2**40)] * 4),
        ("bool", repeated(11, [1, 0]), [True, False, False, False]),
        ("float16", field(13, 0x3C00), [1] * 4),
    ],
    ids=range(9),
)
def test_last_listed_element_repeats(type_name, elements, expected):
    g = Graph()
    g.Reshape(g.Const(value=tensor(type_name, [2, 2], elements)), [-1], name="y")
    assert run(g, {}) == {"y": expected}


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda g: g.Neg("missing"), "'missing' is read, but nothing provides it"),
        (lambda g: g.Neg(g.Neg("a"), name="a"), "depends on itself"),
        (lambda g: g.Neg("x", name="x"), "two nodes are called 'x'"),
        (lambda g: g.Add("x"), "takes 2 inputs, not 1"),
        (lambda g: g.Neg(g.Neg("x") + ":1"), "no output number 1"),
        (lambda g: g.Exit("x"), "outside any loop"),
        (lambda g: g.Const(value=tensor("int32", [9], field(4, b"1234"))), "cannot hold 4 bytes"),
        (lambda g: g.PartitionedCall("x", f=function("gone")), "function is not in the file"),
        (lambda g: g.Neg(g.TensorListFromTensor("x", -1)), "is a list, not a tensor"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_wrong_graph(build, message):
    g = Graph()
    g.input("x")
    build(g)
    with pytest.raises(runnel.Error, match=message):
        run(g, {"x": X})


@pytest.mark.parametrize("count", ["filterbank_channel_count", "dct_coefficient_count"])
def test_an_mfcc_of_nothing_is_refused(count):
    g = Graph()
    g.Mfcc(g.input("x"), 16000, **{count: 0})
    with pytest.raises(runnel.Error, match=f"{count} .*must be positive"):
        run(g, {"x": np.ones((1, 2, 9), np.float32)})


# ---- Control flow ----


def dropout_graph(make_phase):
    """y = 2 x, or in training something unknown; z is 1 in training, and else 0."""
    g = Graph()
    x, phase = g.input("x"), make_phase(g)
    switch, pivot = g.Switch(x, g.Identity(phase)), g.Switch(phase, phase)
    g.Merge(g.Add(switch, switch), g.Mystery(switch + ":1"), name="y")
    constants = [g.Const(f"^{g.Identity(f'{pivot}:{i}')}", value=np.array(i)) for i in (1, 0)]
    g.Merge(*constants, name="z")
    return g


@pytest.mark.parametrize(
    "make_phase", [lambda g: np.False_, lambda g: g.PlaceholderWithDefault(np.False_)]
)
def test_constant_predicate_drops_a_branch(make_phase):
    assert run(dropout_graph(make_phase), {"x": X}, outputs=["y", "z"]) == {"y": [2, -4, 6], "z": 0}


def test_fed_predicate(each_device):
    g = dropout_graph(lambda g: g.PlaceholderWithDefault(np.False_, name="phase"))
    session = runnel.Session(g.bytes(), device=each_device, inputs=["phase"], outputs=["z"])
    assert [session.run({"phase": np.array(p)})["z"] for p in (True, False, True)] == [1, 0, 1]
    with pytest.raises(runnel.Error, match=r"Mystery.*unknown operator"):
        run(g, {"x": X, "phase": np.array(True)}, inputs=["phase"])


def dataflow_loop(g, starts, condition, body):
    """Returns the exits. `body` also gets the control input that ties a constant to it."""
    merges = [g.Merge(g.Enter(x, frame_name="loop"), f"next_{i}") for i, x in enumerate(starts)]
    go = g.LoopCond(condition(*merges))
    switches = [g.Switch(merge, go) for merge in merges]
    inner = [g.Identity(switch + ":1") for switch in switches]
    for i, result in enumerate(body("^" + inner[0], *inner)):
        g.NextIteration(result, name=f"next_{i}")
    return [g.Exit(switch) for switch in switches]


def invariant(g, x):
    return g.Enter(x, frame_name="loop", is_constant=True)


def doubling_graph():
    g = Graph()
    limit, x = invariant(g, g.input("n", [], np.int32)), g.input("x")
    _, y = dataflow_loop(
        g,
        [0, x],
        lambda i, _: g.Less(i, limit),
        lambda pivot, i, y: (g.Add(i, g.Const(pivot, value=np.array(1, np.int32))), g.Add(y, y)),
    )
    g.Identity(y, name="y")
    return g


@pytest.mark.parametrize("trips", [0, 1, 20])
def test_dataflow_loop(trips, each_device):
    feeds = {"x": X, "n": np.array(trips, np.int32)}
    assert run(doubling_graph(), feeds, each_device, outputs=["y"]) == {
        "y": (X * 2**trips).tolist()
    }


def running_sum_graph():
    g = Graph()
    x = g.input("x")
    steps = invariant(g, g.TensorListFromTensor(x, -1))

    def body(_, i, total, sums):
        total = g.Add(total, g.TensorListGetItem(steps, i, invariant(g, -1)))
        return g.Add(i, invariant(g, 1)), total, g.TensorListSetItem(sums, i, total)

    sums = g.TensorListReserve(-1, g.Add(g.Size(x), 1), element_dtype=np.float32)
    size = invariant(g, g.Size(x))
    exits = dataflow_loop(g, [0, ONE, sums], lambda i, *_: g.Less(i, size), body)
    g.TensorListStack(exits[2], -1, name="y")
    return g


def test_loop_over_lists(each_device):
    assert run(running_sum_graph(), {"x": X}, each_device, outputs=["y"]) == {"y": [2, 0, 3, 0]}


def function_graph():
    g, top, test, step = Graph(), Graph(), Graph(), Graph()
    top.TopKV2("a", 1, name="top")
    best = g.define("best", ["a"], top, ["top:indices:0", "top:values:0"])
    test.Less(test.Max("a", 0) + ":output:0", "limit", name="less")
    step.AddV2("a", "a", name="sum")
    loop = g.While(
        g.input("x"),
        np.float32(20),
        cond=g.define("small", ["a", "limit"], test, ["less:z:0"]),
        body=g.define("double", ["a", "limit"], step, ["sum:z:0", "limit"]),
    )
    g.Identity(g.StatefulPartitionedCall(loop, f=best) + ":1", name="y")
    same = g.define("same", ["a"], Graph(), ["a"])
    g.If(g.Greater(g.Sum("x", 0), ONE), g.same("x"), then_branch=best, else_branch=same, name="z")
    return g


def test_functions(each_device):
    assert run(function_graph(), {"x": X}, each_device) == {"y": [24], "z": [2]}
    assert run(function_graph(), {"x": -X}, each_device) == {"y": [32], "z": [-1, 2, -3]}


def test_recursion_is_refused():
    g, body = Graph(), Graph()
    g.define("again", ["a"], body, [body.again("a") + ":result_0:0"])
    g.again(g.input("x"))
    with pytest.raises(runnel.Error, match="calls itself"):
        runnel.Model(g.bytes())


# ---- Windows ----

WEIGHTS, RATE = floats(3, 2, 4), 4


def dilated_graph(margin):
    """A 1-D convolution as TensorFlow spells it for an input of any length."""
    g = Graph()
    x = g.input("x", [1, -1, 2])
    length = g.StridedSlice(g.Shape(x), [1], [2], [1], shrink_axis_mask=1)
    excess = g.FloorMod(g.Neg(g.Add(length, 2 * margin)), RATE)
    padding = g.Pack(g.Pack(margin, g.Add(excess, margin)))
    blocks = g.ExpandDims(g.SpaceToBatchND(x, [RATE], padding), -3)
    y = g.Conv2D(blocks, WEIGHTS[None], strides=[1, 1, 1, 1], padding="VALID", name="conv")
    y = g.Relu(g.Squeeze(y, squeeze_dims=[-3]))
    g.BatchToSpaceND(y, [RATE], g.Pack(g.Pack(0, excess)), name="y")
    return g


@pytest.mark.parametrize("margin", [0, RATE])
@pytest.mark.parametrize("outputs", [["y"], ["y", "conv"]], ids=["whole", "cut"])
def test_blocks_become_a_dilation(margin, outputs):
    session = runnel.Session(dilated_graph(margin).bytes(), device="cpu", outputs=outputs)
    for length in range(12, 17):
        x = floats(1, length, 2)
        padded = np.pad(x, [(0, 0), (margin, margin), (0, 0)])
        count = padded.shape[1] - 2 * RATE
        y = sum(padded[:, tap * RATE :][:, :count] @ WEIGHTS[tap] for tap in range(3))
        np.testing.assert_allclose(session.run({"x": x})["y"], np.maximum(y, 0), atol=1e-5)
        steps = [step["op"] for step in session.plan()["steps"]]
        assert (steps == ["conv"]) == (outputs == ["y"])


@pytest.mark.parametrize("margin", [0, RATE])
def test_dilation_streams(margin):
    content, x = dilated_graph(margin).bytes(), floats(1, 31, 2)
    stream = runnel.Stream(content, axes={"x": 1}, pulse=3, device="cpu")
    pieces = [stream.push({"x": chunk}) for chunk in np.split(x, [5, 18], 1)] + [stream.flush()]
    whole = runnel.Session(content, device="cpu").run({"x": x})["y"]
    np.testing.assert_allclose(np.concatenate([p["y"] for p in pieces], 1), whole, atol=1e-5)


def test_data_formats_agree(each_device):
    def network(form, x):
        def per_axis(rows, columns):
            return [1, 1, rows, columns] if form == "NCHW" else [1, rows, columns, 1]

        g, same = Graph(), {"data_format": form, "padding": "SAME"}
        margins = np.transpose([per_axis(2, 1), per_axis(3, 2)]).ravel() - 1
        explicit = same | {"padding": "EXPLICIT", "explicit_paddings": margins.tolist()}
        y = g.Conv2D(g.input("x"), floats(3, 2, 3, 4), strides=per_axis(2, 1), **explicit)
        y = g.DepthwiseConv2dNative(y, floats(2, 2, 4, 2), dilations=per_axis(1, 2), **same)
        y = g.AvgPool(y, ksize=per_axis(2, 3), strides=per_axis(1, 2), **same)
        y = g.DepthToSpace(g.BiasAdd(y, floats(8), data_format=form), block_size=2, **same)
        y = g.FusedBatchNormV3(y, *np.abs(floats(4, 2)), is_training=False, data_format=form)
        size = [1, 3, 16, 6] if form == "NCHW" else [1, 16, 6, 3]
        g.Conv2DBackpropInput(size, floats(3, 3, 3, 2), y, strides=per_axis(2, 1), name="y", **same)
        return np.float32(run(g, {"x": np.ascontiguousarray(x)}, each_device)["y"])

    x = floats(1, 7, 6, 3)
    last, first = network("NHWC", x), network("NCHW", x.transpose(0, 3, 1, 2))
    assert last.shape == (1, 16, 6, 3)
    np.testing.assert_allclose(first.transpose(0, 2, 3, 1), last, rtol=1e-4, atol=1e-4)


# ---- Damage ----


@pytest.mark.parametrize("make", [running_sum_graph, function_graph, lambda: dilated_graph(1)])
def test_damage_is_refused_or_loads(make):
    content, refused = make().bytes(), 0
    for position, byte in enumerate(content):
        for rest in (b"", bytes([byte ^ 1 << position % 8]) + content[position + 1 :]):
            try:
                runnel.Model(content[:position] + rest)
            except runnel.Error:
                refused += 1
    assert len(content) < refused < 2 * len(content)
    with pytest.raises(runnel.Error, match="truncated"):
        runnel.Model(content[:-1])
