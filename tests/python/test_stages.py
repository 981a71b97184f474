"""Models whose branches, trip counts and shapes depend on data, against ONNX Runtime.

Each session takes many different inputs in turn, so that its tree of stages grows, is reused and is
trimmed.
"""

import numpy as np
import onnx.parser
import onnxruntime
import pytest

import runnel

HOST_RUNS = 100
GPU_RUNS = 12
WIDTH = 3
MAX_ROWS = 24  # beyond the length up to which loops are unrolled

# Each is the text of a graph from `x` (rows of WIDTH floats) and `n` (a count, perhaps 0) to y, z.
GRAPHS = {
    "counted loop with captured weights and values": """
        outer = Mul(first, half)
        y, z = Loop(n, "", first) <body = b (int64 i, bool c, float[3] h) => (bool c, h2, row) {
            product = MatMul(h, w)
            sum = Add(product, outer)
            h2 = Tanh(sum)
            number = Cast<to = 1>(i)
            row = Mul(h, number)
        }>""",
    "early exit": """
        y, z = Loop(n, yes, first) <body = b (int64 i, bool c, float[3] h) => (go, h2, top) {
            h2 = Add(h, half)
            top = ReduceMax<keepdims = 0>(h2)
            go = Less(top, five)
        }>""",
    "early exit from a short loop": """
        limit = Constant<value = int64 {12}>()
        y, z = Loop(limit, yes, first) <body = b (int64 i, bool c, float[3] h) => (go, h2, top) {
            h2 = Add(h, half)
            top = ReduceMax<keepdims = 0>(h2)
            go = Less(top, five)
        }>""",
    "while loop that may not start": """
        enter = Greater(corner, zero)
        y, z = Loop("", enter, corner, x) <body = b (int64 i, bool c, float s, float[r, 3] m)
                                                  => (go, s2, m2) {
            s2 = Add(s, half)
            m2 = Add(m, s)
            go = Less(s2, five)
        }>""",
    "carried values that swap": """
        y, z = Loop(n, yes, first, x) <body = b (int64 i, bool c, float[] p, float[] q)
                                              => (bool c, q2, p2) {
            q2 = Identity(q)
            p2 = Identity(p)
        }>""",
    "growing carried value": """
        y, z = Loop(n, yes, first) <body = b (int64 i, bool c, float[k] h) => (bool c, h2, mean) {
            mean = ReduceMean(h)
            next = Cos(mean)
            h2 = Concat<axis = 0>(h, next)
        }>""",
    "nonzero in a body": """
        y, z = Loop(rows, yes, first) <body = b (int64 i, bool c, float[k] h)
                                              => (bool c, h2, size) {
            row = Gather(x, i)
            positive = Greater(row, zero)
            places = NonZero(positive)
            flat = Squeeze(places, axis0)
            kept = Gather(row, flat)
            h2 = Concat<axis = 0>(kept, h)
            size = Size(kept)
        }>""",
    "slice by the trip's number": """
        y, z = Loop(n, yes, first) <body = b (int64 i, bool c, float[3] h)
                                           => (bool c, h2, float[3] sum) {
            end = Unsqueeze(i, axis0)
            head = Slice(x, axis0, end, axis0)
            sum = ReduceSum<keepdims = 0>(head, axis0)
            h2 = Sub(sum, h)
        }>""",
    "branch in a loop": """
        y, z = Loop(rows, yes, first) <body = b (int64 i, bool c, float[3] h) => (bool c, h2, h3) {
            row = Gather(x, i)
            sum = ReduceSum<keepdims = 0>(row)
            positive = Greater(sum, zero)
            h2 = If(positive) <then_branch = t () => (a) { a = MatMul(h, w) },
                               else_branch = e () => (d) { d = Sub(row, h) }>
            h3 = Add(h2, row)
        }>""",
    "loop in a loop": """
        y, z = Loop(n, yes, first) <body = b (int64 i, bool c, float[3] h)
                                           => (bool c, h2, float[3] h3) {
            scaled = Mul(h, half)
            h2 = Loop(i, yes, h) <body = inner (int64 j, bool d, float[3] g) => (bool d, g3) {
                g2 = Add(g, scaled)
                mixed = Sub(g2, first)
                g3 = Sin(mixed)
            }>
            h3 = Add(h2, scaled)
        }>""",
    "loop in a branch": """
        before = Relu(x)
        positive = Greater(corner, zero)
        y = If(positive) <
            then_branch = t () => (a) {
                a = Loop(n, yes, x) <body = b (int64 i, bool c, float[r, 3] m) => (bool c, m2) {
                    m2 = Sub(before, m)
                }>
            },
            else_branch = e () => (d) { d = Transpose(before) }>
        z = Add(before, x)""",
    "one loop after another": """
        h1, all = Loop(rows, yes, first) <body = b (int64 i, bool c, float[3] h)
                                                 => (bool c, h2, o) {
            h2 = MatMul(h, w)
            o = Neg(h)
        }>
        y = Loop(n, yes, all) <body = b2 (int64 j, bool d, float[r, 3] m) => (bool d, m2) {
            m2 = Add(m, h1)
        }>
        z = Add(all, x)""",
    "scan in both directions": """
        y, z = Scan(first, x, x) <num_scan_inputs = 2, scan_input_directions = [0, 1],
                                  scan_output_axes = [1], scan_output_directions = [1],
                                  body = b (float[3] h, float[3] p, float[3] q) => (h2, o) {
            product = MatMul(h, w)
            h2 = Add(product, p)
            o = Mul(h2, q)
        }>""",
    "sequence built by a loop": """
        start = SequenceConstruct(first)
        list, y = Loop(n, yes, start, first) <body = b (int64 i, bool c, seq(float[3]) s,
                                                        float[3] h)
                                                     => (go, s2, h2) {
            h2 = Add(h, half)
            s2 = SequenceInsert(s, h2)
            top = ReduceMax<keepdims = 0>(h2)
            go = Less(top, five)
        }>
        z = ConcatFromSequence<axis = 0, new_axis = 1>(list)""",
    "one selection after another": """
        positive = Greater(x, zero)
        places = NonZero(positive)
        pairs = Transpose(places)
        kept = GatherND(x, pairs)
        large = Greater(kept, half)
        y = Compress(kept, large)
        sum = ReduceSum(y)
        z = Add(x, sum)""",
}


def build(nodes):
    text = f"""
        <ir_version: 10, opset_import: ["" : 21]>
        test (float[rows, {WIDTH}] x, int64 n) => (y, z)
            <float[3, 3] w = {{0.5, -0.2, 0.1, 0.3, 0.4, -0.6, -0.1, 0.7, 0.2}}, bool yes = {{1}},
             float zero = {{0}}, float half = {{0.5}}, float five = {{5}},
             int64 origin = {{0}}, int64[1] axis0 = {{0}}> {{
            first = Gather(x, origin)
            corner = Gather(first, origin)
            shape = Shape(x)
            rows = Gather(shape, origin)
            {nodes}
        }}"""
    return onnx.parser.parse_model(text).SerializeToString()


def compare(name, device, runs):
    model = build(GRAPHS[name])
    session = runnel.Session(model, device=device)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    peer = onnxruntime.InferenceSession(model, options)
    rng = np.random.default_rng(0)
    for run in range(runs):
        inputs = {
            "x": rng.standard_normal((rng.integers(1, MAX_ROWS), WIDTH), np.float32),
            "n": np.array(rng.integers(MAX_ROWS) if run % 5 else 0),
        }
        actual = session.run(inputs)
        for port, expected in zip("yz", peer.run(None, inputs), strict=True):
            np.testing.assert_allclose(
                actual[port], expected, rtol=1e-4, atol=1e-4, strict=True, err_msg=f"run {run}"
            )


@pytest.mark.parametrize("name", GRAPHS)
def test_on_the_host(name, each_device):
    compare(name, each_device, HOST_RUNS)


@pytest.mark.slow
@pytest.mark.parametrize("name", GRAPHS)
def test_on_a_gpu(name, gpu):
    compare(name, gpu, GPU_RUNS)


def test_a_long_loop_keeps_the_plans_of_every_trip():
    session = runnel.Session(build(GRAPHS["slice by the trip's number"]), device="cpu")
    inputs = {"x": np.ones((300, WIDTH), np.float32), "n": np.array(300)}
    session.run(inputs)
    built = session.plan()["plans_built"]
    session.run(inputs)
    assert session.plan()["plans_built"] == built
