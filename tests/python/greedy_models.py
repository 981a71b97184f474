"""Small files that ask for too much. Each is registered with the refusal that it must get."""

import gzip
import tarfile

import large_graphs
import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.helper import make_node
from tensorflow_suite import writer as tf
from tflite_suite import writer as tfl

MODELS = {}
HUGE = [1 << 18, 1 << 18]
ONE = np.float32([1])


def refused_for(limit):
    def register(function):
        message = "rank 13|13 axes|rank of 13" if limit == "rank" else f"'limits' to {limit}=N"
        MODELS[function.__name__] = (function, message)
        return function

    return register


# ---- ONNX. Every model has the one input x, which is ONE. ----


def onnx_graph(nodes, inputs, outputs, **constants):
    inputs, outputs = ([onnx.ValueInfoProto(name=n) for n in names] for names in (inputs, outputs))
    weights = [numpy_helper.from_array(np.asarray(v), name) for name, v in constants.items()]
    return helper.make_graph(nodes, "g", inputs, outputs, weights)


def onnx_model(nodes, functions=(), sparse=(), **constants):
    graph = onnx_graph(nodes, [], ["y"], **constants)
    graph.input.append(helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [1]))
    graph.sparse_initializer.extend(sparse)
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("local", 1)]
    return helper.make_model(graph, opset_imports=opsets, functions=functions).SerializeToString()


def onnx_calls(depth, calls):
    functions = []
    for level in range(depth):
        op, domain = (f"f{level - 1}", "local") if level else ("Neg", "")
        nodes = [make_node(op, [f"v{i}"], [f"v{i + 1}"], domain=domain) for i in range(calls)]
        functions.append(
            helper.make_function("local", f"f{level}", ["v0"], [f"v{calls}"], nodes, [])
        )
    return onnx_model([make_node(f"f{depth - 1}", ["x"], ["y"], domain="local")], functions)


def onnx_loop(source, result, step, trips=""):
    """`step` makes b from a."""
    body = onnx_graph([step], ["i", "go", "a"], ["go", "b"])
    return make_node("Loop", [trips, "", source], [result], body=body)


@refused_for("nesting")
def onnx_deep():
    return onnx_calls(100, 1)


@refused_for("(nodes|unpacked)")
def onnx_doubling():
    return onnx_calls(60, 2)


@refused_for("rank")
def onnx_rank():
    return onnx_model([make_node("Reshape", ["x", "shape"], ["y"])], shape=[1] * 13)


@refused_for("memory")
def onnx_tensor():
    return onnx_model([make_node("Expand", ["x", "shape"], ["y"])], shape=HUGE)


@refused_for("memory")
def onnx_constant_on_the_way():
    nodes = [make_node("ConstantOfShape", ["shape"], ["c"]), make_node("Softmax", ["c"], ["s"])]
    nodes += [make_node("ReduceMax", ["s"], ["top"]), make_node("Add", ["x", "top"], ["y"])]
    return onnx_model(nodes, shape=HUGE)


@refused_for("memory")
def onnx_tensors_that_each_fit():
    nodes = [make_node("Expand", ["x", "shape"], ["t0"])]
    nodes += [make_node("Softmax", [f"t{i}"], [f"t{i + 1}"]) for i in range(9)]
    nodes += [make_node("Sum", [f"t{i}" for i in range(10)], ["y"])]
    return onnx_model(nodes, shape=[40000, 40000])


@refused_for("unpacked")
def onnx_sparse():
    values, indices = numpy_helper.from_array(ONE, "w"), numpy_helper.from_array(np.int64([0]))
    weights = helper.make_sparse_tensor(values, indices, [1 << 28])
    return onnx_model([make_node("Add", ["x", "w"], ["y"])], sparse=[weights])


@refused_for("trips")
def onnx_endless():
    return onnx_model([onnx_loop("x", "y", make_node("Neg", ["a"], ["b"]))])


@refused_for("trips")
def onnx_short_loops_within_each_other():
    step = make_node("Neg", ["a"], ["b"])
    for _ in range(12):
        step = onnx_loop("a", "b", step, "trips")
    return onnx_model([onnx_loop("x", "y", step, "trips")], trips=16)


@refused_for("nodes")
def onnx_endless_over_a_sequence():
    nodes = [make_node("SequenceConstruct", ["x"], ["s"])]
    return onnx_model([*nodes, onnx_loop("s", "y", make_node("Identity", ["a"], ["b"]))])


def onnx_growing_sequence():
    """Really takes all the memory that it may, so it needs a low limit."""
    nodes = [make_node("SequenceConstruct", ["x"], ["s"])]
    return onnx_model([*nodes, onnx_loop("s", "y", make_node("SequenceInsert", ["a", "x"], ["b"]))])


# ---- TFLite ----


def tflite_node(op, *constants, options=None):
    model = tfl.Model()
    main = model.main
    operands = [main.input(ONE, name="x"), *map(main.ints, constants)]
    main.node(op, operands, main.output(np.float32), options)
    return model.bytes()


def tflite_calls(depth, calls):
    model = tfl.Model()
    graphs = [model.main, *(model.subgraph() for _ in range(depth))]
    for graph in graphs:
        x, yes = graph.input(ONE, name="x"), graph.constant([True])
        inner = graph.index + 1
        options = tfl.table("IfOptions", thenSubgraphIndex=inner, elseSubgraphIndex=inner)
        for _ in range(calls if inner <= depth else 0):
            x = graph.node("IF", [yes, x], graph.tensor(np.float32), options)
        graph.returns(x)
    return model.bytes()


@refused_for("nesting")
def tflite_deep():
    return tflite_calls(100, 1)


@refused_for("nodes")
def tflite_doubling():
    return tflite_calls(60, 2)


@refused_for("rank")
def tflite_rank():
    return tflite_node("RESHAPE", [1] * 13)


@refused_for("memory")
def tflite_tensor():
    return tflite_node("BROADCAST_TO", HUGE)


@refused_for("unpacked")
def tflite_sparse():
    model = tfl.Model()
    listed = tfl.table("DimensionMetadata", format=1, arraySegmentsType=1, arrayIndicesType=1)
    listed.arraySegments = tfl.table("Int32Vector", values=[0, 1])
    listed.arrayIndices = tfl.table("Int32Vector", values=[0])
    sparsity = tfl.table("SparsityParameters", traversalOrder=[0], dimMetadata=[listed])
    main = model.main
    weights = main.tensor(np.float32, [1 << 28], buffer=model.buffer(ONE), sparsity=sparsity)
    main.node("ADD", [main.input(ONE, name="x"), weights], main.output(np.float32))
    return model.bytes()


@refused_for("trips")
def tflite_endless():
    model = tfl.Model()
    main, condition, body = model.main, model.subgraph(), model.subgraph()
    condition.input(ONE)
    condition.returns(condition.constant(True))
    body.node("NEG", [body.input(ONE)], body.output(np.float32))
    options = tfl.table("WhileOptions", condSubgraphIndex=1, bodySubgraphIndex=2)
    main.node("WHILE", [main.input(ONE, name="x")], main.output(np.float32), options)
    return model.bytes()


# ---- TensorFlow ----


def tensorflow_node(op, *constants):
    graph = tf.Graph()
    graph.node(op, graph.input("x"), *constants)
    return graph.bytes()


def tensorflow_calls(depth, calls):
    graph = tf.Graph()
    graph.node(f"f{depth - 1}", graph.input("x"))
    for level in range(depth):
        body, x = tf.Graph(), "a"
        for _ in range(calls):
            x = body.node(f"f{level - 1}" if level else "Neg", x)
        graph.define(f"f{level}", ["a"], body, [x])
    return graph.bytes()


@refused_for("nesting")
def tensorflow_deep():
    return tensorflow_calls(100, 1)


@refused_for("nodes")
def tensorflow_doubling():
    return tensorflow_calls(60, 2)


@refused_for("rank")
def tensorflow_rank():
    return tensorflow_node("Reshape", [1] * 13)


@refused_for("memory")
def tensorflow_tensor():
    return tensorflow_node("BroadcastTo", HUGE)


@refused_for("memory")
def tensorflow_repeated_element():
    graph = tf.Graph()
    graph.Add(graph.input("x"), graph.Const(value=tf.tensor("float32", HUGE, tf.field(5, 1.0))))
    return graph.bytes()


@refused_for("trips")
def tensorflow_endless():
    graph, test, step = tf.Graph(), tf.Graph(), tf.Graph()
    graph.While(
        graph.input("x"),
        cond=graph.define("always", ["a"], test, [test.Const(value=np.array(True))]),
        body=graph.define("negate", ["a"], step, [step.Neg("a")]),
    )
    return graph.bytes()


# ---- NNEF ----


def nnef_text(body, fragments=""):
    head = (
        "version 1.0; extension KHR_enable_fragment_definitions, KHR_enable_operator_expressions;"
    )
    head += " extension tract_registry tract_core;"
    return f"{head} {fragments} graph g(x) -> (y) {{ x = external(shape = [1]); {body} }}".encode()


def nnef_calls(depth, calls):
    form = "fragment f{}(a: tensor<scalar>) -> (b: tensor<scalar>) {{ b = {}a{}; }}"
    fragments = [
        form.format(level, (f"f{level - 1}(" if level else "tanh(") * calls, ")" * calls)
        for level in range(depth)
    ]
    return nnef_text(f"y = f{depth - 1}(x);", " ".join(fragments))


@refused_for("nesting")
def nnef_deep():
    return nnef_calls(400, 1)


@refused_for("(nodes|unpacked)")
def nnef_doubling():
    return nnef_calls(60, 2)


@refused_for("rank")
def nnef_rank():
    return nnef_text(f"y = reshape(x, shape = {[1] * 13});")


@refused_for("memory")
def nnef_tensor():
    return nnef_text("y = tile(x, repeats = [68719476736]);")


@refused_for("unpacked")
def nnef_compressed():
    member = tarfile.TarInfo("w.dat")
    member.size = 1 << 28
    return gzip.compress(member.tobuf()) + gzip.compress(bytes(1 << 24)) * 16


@refused_for("trips")
def nnef_long_scan():
    step = (
        "fragment step(a: tensor<scalar>, h: tensor<scalar>) -> (b: tensor<scalar>) { b = a * h; }"
    )
    scan = "y = tract_core_scan(body = 'step', scan = [('a', tile(x, repeats = [2000000]), 0, 1)],"
    return nnef_text(
        f"{scan} full = [], state = [('h', x, 'b')], output = [('b', 'last', 0, 1)]);", step
    )


# ---- Too many nodes, each written out. These files are large, and slow to make. ----


def long_chain(name):
    return large_graphs.WRITERS[name](large_graphs.network("steps", 260_000))
