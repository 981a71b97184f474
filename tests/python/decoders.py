"""Tiny language models with random weights, one for each way in which exports keep a cache."""

import numpy as np
import onnxruntime
from onnx import numpy_helper, parser

VOCABULARY, FEATURES, POSITIONS, ROOM = 50, 32, 1100, 40
STATE = {"present.0.key": "past_key_values.0.key", "present.0.value": "past_key_values.0.value"}
RECURRENT = {"present.1.recurrent": "past.1.recurrent", "present.1.conv": "past.1.conv"}

# Four query heads of 8 share two heads of keys. A body turns q, k and v into `mixed`.
FRAME = """
<ir_version: 10, opset_import: ["": 24, "com.microsoft": 1]>
decoder (int64[batch, tokens] input_ids, int64[batch, total] attention_mask,
         float[batch, 2, {past}, 8] "past_key_values.0.key",
         float[batch, 2, {past}, 8] "past_key_values.0.value" {inputs})
    => (logits, "present.0.key", "present.0.value" {outputs})
<int64 two = {{2}}, int64 one = {{1}}, int64[1] first = {{0}}, int64[1] second = {{1}},
 int64[4] split = {{0, 0, -1, 8}}, int64[3] merge = {{0, 0, -1}}>
{{
    x = Gather(embedding, input_ids)
    q = MatMul(x, wq)
    k = MatMul(x, wk)
    v = MatMul(x, wv)
    {body}
    sum = Add(x, mixed)
    logits = MatMul(sum, head)
}}
"""

HEADS = "\n".join(
    f"{x}1 = Reshape({x}, split) {x}4 = Transpose<perm = [0, 2, 1, 3]>({x}1)" for x in "qkv"
)

MERGE = "y1 = Transpose<perm = [0, 2, 1, 3]>(y) mixed = Reshape(y1, merge)"

LENGTHS = """
    counts = ReduceSum<keepdims = 0>(attention_mask, second)
    last = Sub(counts, one)
    last32 = Cast<to = 6>(last)
    mask_shape = Shape(attention_mask)
    total = Gather(mask_shape, one)
    total32 = Cast<to = 6>(total)
"""

GROUPED = """
    {result}, "present.0.key", "present.0.value" = com.microsoft.GroupQueryAttention
        <num_heads = 4, kv_num_heads = 2>
        (q, k, v, "past_key_values.0.key", "past_key_values.0.value", last32, {total})
"""

# Positions come from the past's shape, and pick rows of tables.
CONCAT = """
    past_shape = Shape("past_key_values.0.key")
    start = Gather(past_shape, two)
    "present.0.key" = Concat<axis = 2>("past_key_values.0.key", k4)
    "present.0.value" = Concat<axis = 2>("past_key_values.0.value", v4)
    present_shape = Shape("present.0.key")
    end = Gather(present_shape, two)
    start1 = Unsqueeze(start, first)
    end1 = Unsqueeze(end, first)
    turn = Slice(turns, start1, end1)
    turned = Mul(q4, turn)

    third = Constant<value = int64[1] {2}>()
    twice = Constant<value = int64[5] {1, 1, 2, 1, 1}>()
    repeated = Constant<value = int64[4] {0, 4, -1, 8}>()
    k5 = Unsqueeze("present.0.key", third)
    k6 = Expand(k5, twice)
    keys = Reshape(k6, repeated)
    v5 = Unsqueeze("present.0.value", third)
    v6 = Expand(v5, twice)
    values = Reshape(v6, repeated)

    zero = Constant<value = int64 {0}>()
    key_places = Range(zero, end, one)
    query_places = Range(start, end, one)
    query_column = Unsqueeze(query_places, second)
    causal = LessOrEqual(key_places, query_column)
    middle = Constant<value = int64[2] {1, 2}>()
    mask4 = Unsqueeze(attention_mask, middle)
    kept = Cast<to = 9>(mask4)
    seen = And(causal, kept)
    lowest = Constant<value = float {-3e38}>()
    flipped = Transpose<perm = [0, 1, 3, 2]>(keys)
    products = MatMul(turned, flipped)
    scores = Where(seen, products, lowest)
    weights = Softmax(scores)
    y = MatMul(weights, values)
"""

ATTENTION = """
    middle = Constant<value = int64[2] {1, 2}>()
    mask4 = Unsqueeze(attention_mask, middle)
    q_shape = Shape<start = 2, end = 3>(q4)
    rows = Concat<axis = 0>(q_shape, second)
    mask_rows = Expand(mask4, rows)
    kept = Cast<to = 9>(mask_rows)
    y, "present.0.key", "present.0.value" = Attention<is_causal = 1>
        (q4, k4, v4, kept, "past_key_values.0.key", "past_key_values.0.value")
"""

SCATTER = """
    counts = ReduceSum<keepdims = 0>(attention_mask, second)
    tokens = Shape<start = 1>(input_ids)
    starts = Sub(counts, tokens)
    "present.0.key" = TensorScatter("past_key_values.0.key", k4, starts)
    "present.0.value" = TensorScatter("past_key_values.0.value", v4, starts)
    y = Attention<is_causal = 1>(q4, "present.0.key", "present.0.value", "", "", "", counts)
"""

DELTA = """
    channels = Transpose<perm = [0, 2, 1]>(attended)
    convolved, "present.1.conv" = com.microsoft.CausalConvWithState
        (channels, taps, "", "past.1.conv")
    features = Transpose<perm = [0, 2, 1]>(convolved)
    small = Tanh(features)
    mixed, "present.1.recurrent" = com.microsoft.LinearAttention
        <q_num_heads = 4, kv_num_heads = 4, update_rule = "linear", scale = 0.01>
        (small, small, small, "past.1.recurrent")
"""

KINDS = {
    "grouped": {"body": LENGTHS + GROUPED.format(result="mixed", total="total32")},
    "given_total": {
        "body": LENGTHS + GROUPED.format(result="mixed", total="given_total"),
        "inputs": ", int32 given_total",
    },
    "concat": {"body": HEADS + CONCAT + MERGE},
    "attention": {"body": HEADS + ATTENTION + MERGE},
    "scatter": {"body": HEADS + SCATTER + MERGE, "past": ROOM},
    "hybrid": {
        "body": LENGTHS + GROUPED.format(result="attended", total="total32") + DELTA,
        "inputs": ', float[batch, 4, 8, 8] "past.1.recurrent", float[batch, 32, 3] "past.1.conv"',
        "outputs": ', "present.1.recurrent", "present.1.conv"',
    },
}

WEIGHTS = {
    "embedding": (VOCABULARY, FEATURES),
    "wq": (FEATURES, FEATURES),
    "wk": (FEATURES, 16),
    "wv": (FEATURES, 16),
    "head": (FEATURES, VOCABULARY),
    "turns": (POSITIONS, 8),
    "taps": (FEATURES, 1, 4),
}


def decoder(kind):
    """The bytes of a model."""
    text = FRAME.format(**{"past": "past", "inputs": "", "outputs": ""} | KINDS[kind])
    model, rng = parser.parse_model(text), np.random.default_rng(0)
    for name, shape in WEIGHTS.items():
        values = 0.4 * rng.standard_normal(shape, np.float32)
        model.graph.initializer.append(numpy_helper.from_array(values, name))
    return model.SerializeToString()


def pairs_of(kind):
    return STATE | RECURRENT if kind == "hybrid" else STATE


class Peer:
    """ONNX Runtime, with its state fed back by hand."""

    def __init__(self, model, pairs, batch=1):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        self.session, self.pairs = onnxruntime.InferenceSession(model, options), pairs
        self.state = {
            port.name: np.zeros([{"batch": batch, "past": 0}.get(n, n) for n in port.shape], "f")
            for port in self.session.get_inputs()
            if port.name in pairs.values()
        }

    def run(self, inputs):
        names = [port.name for port in self.session.get_outputs()]
        results = dict(zip(names, self.session.run(None, inputs | self.state), strict=True))
        self.state = {past: results[present] for present, past in self.pairs.items()}
        return results
