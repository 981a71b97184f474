"""The com.microsoft operators."""

import numpy as np

from . import layers
from .case import Node
from .case import case as standard_case

RESULT = np.float32(0.04), np.uint8(110)


def case(*names):
    return standard_case(*(f"com.microsoft.{name}" for name in names))


case("QuantizeLinear", "DequantizeLinear")(layers.quantise)
case("GridSample")(layers.grid_sample)


@case("FusedConv")
def fused_conv(d):
    name, parameters = d.pick(
        ("Relu", None), ("LeakyRelu", [0.2]), ("Clip", [-0.5, 1.0]), ("HardSigmoid", [0.3, 0.4])
    )
    inputs = d.floats(1, 3, 5, 5), d.floats(4, 3, 3, 3), d.floats(4), d.maybe(d.floats(1, 4, 3, 3))
    return Node(*inputs, activation=name, activation_params=parameters)


@case("FusedGemm")
def fused_gemm(d):
    node = layers.gemm(d)
    node.attributes |= d.pick(
        {"activation": "Tanh"}, {"activation": "LeakyRelu", "activation_alpha": 0.3}
    )
    return node


@case("FusedMatMul", "TransposeMatMul")
def fused_matmul(d):
    flags = {name: d.flag() for name in ("transA", "transB", "transBatchA", "transBatchB")}
    if "Transpose" in d.operator:
        del flags["transBatchA"], flags["transBatchB"]
    return Node(d.floats(3, 3, 3, 3), d.floats(3, 3, 3, 3), alpha=0.5, **flags)


@case("Gelu", "QuickGelu")
def gelu(d):
    return Node(2 * d.floats(*d.shape()))


@case("BiasGelu", "FastGelu")
def biased_gelu(d):
    return Node(2 * d.floats(2, 3, 4), d.floats(4))


@case("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
def skip_layer_norm(d):
    optional = [d.maybe(d.floats(8)) for _ in range(1 if "Simplified" in d.operator else 2)]
    inputs = d.floats(2, 3, 8), d.floats(*d.pick([2, 3, 8], [3, 8])), d.floats(8), *optional
    return Node(*inputs, epsilon=0.01, outputs=["y", "", "", "sum"])


@case("EmbedLayerNormalization")
def embed_layer_norm(d):
    ids, segments, positions = (d.integers(0, high, 2, 5, dtype=np.int32) for high in (9, 1, 6))
    tables = d.floats(10, 8), d.floats(7, 8), d.floats(2, 8)
    mask = (np.arange(5) < d.integers(1, 5, 2, 1)).astype(np.int32)
    gain_and_bias = d.floats(8), d.floats(8)
    return Node(ids, segments, *tables, *gain_and_bias, mask, d.maybe(positions), outputs=3)


@case("QEmbedLayerNormalization")
def quantised_embed_layer_norm(d):
    ids, segments = (d.integers(0, high, 2, 5, dtype=np.int32) for high in (9, 1))
    parts = [d.quantised(np.uint8, *shape) for shape in ([10, 8], [7, 8], [2, 8], [8], [8])]
    if d.flag():
        segments, parts[2] = None, [None] * 3
    tables, scales, zeros = zip(*parts, strict=True)
    mask = d.maybe((np.arange(5) < d.integers(1, 5, 2, 1)).astype(np.int32))
    return Node(ids, segments, *tables, mask, *scales, *zeros, epsilon=0.01, outputs=2)


def key_mask(d, keys):
    """Every query sees the first key."""
    lengths = d.integers(1, keys, 2, dtype=np.int32)
    return d.pick(None, lengths, (np.arange(keys) < lengths[:, None]).astype(np.int32))


@case("Attention")
def attention(d):
    past = d.maybe(d.floats(2, 2, 3, 2, 4))
    keys = 5 if past is None else 7
    bias = d.maybe(d.floats(2, 3, 5, keys)) if past is None else None
    inputs = d.floats(2, 5, 6), d.floats(6, 36), d.floats(36), key_mask(d, keys), past, bias
    outputs = 1 if past is None else 2
    return Node(*inputs, num_heads=3, unidirectional=d.flag(), scale=d.maybe(0.3), outputs=outputs)


@case("MultiHeadAttention")
def multi_head_attention(d):
    form = d.pick("plain", "past", "past", "kept")
    q, k, v = d.floats(2, 5, 12), d.floats(2, 5, 12), d.floats(2, 5, 12)
    if form == "kept":
        return Node(q, d.floats(2, 3, 6, 4), d.floats(2, 3, 6, 4), num_heads=3)
    past = [d.floats(2, 3, 2, 4) for _ in range(2 if form == "past" else 0)]
    keys = 7 if past else 5
    inputs = q, k, v, d.maybe(d.floats(36)), key_mask(d, keys), d.maybe(d.floats(1, 3, 5, keys))
    attributes = {"num_heads": 3, "unidirectional": d.flag(), "scale": d.maybe(0.3)}
    return Node(*inputs, *past, outputs=1 + len(past), **attributes)


@case("GroupQueryAttention")
def group_query_attention(d):
    tokens, past = d.pick((5, 0), (1, 6), (1, 6), (3, 4))
    batch, total, width = (1 if tokens == 3 else 2), tokens + past, 32
    lengths = np.full(batch, total - 1, np.int32)
    room = d.pick(past, total + 3)  # a cache that grows, or one with room to spare
    cache = [d.floats(batch, 2, room, width) * (np.arange(room) < past)[:, None] for _ in "kv"]
    if tokens == 1 and d.flag():  # the second sequence is shorter
        lengths[1] -= 2
        for part in cache:
            part[1, :, past - 2 :] = 0
    qkv = [d.floats(batch, tokens, heads * width) for heads in (4, 2, 2)]
    if d.flag():
        qkv = [np.concatenate(qkv, 2), None, None]
    turns = d.flag()
    angles = d.floats(16, d.pick(8, 16))
    rotary = (np.cos(angles), np.sin(angles)) if turns else (None, None)
    positions = d.maybe(d.integers(0, 15, batch, tokens)) if turns and past else None
    extras = d.maybe(d.floats(batch, 1, tokens, total)), d.pick(None, None, d.floats(4))
    inputs = *qkv, *cache, lengths, np.array(total, np.int32), *rotary, positions, *extras
    return Node(
        *inputs, num_heads=4, kv_num_heads=2, do_rotary=turns, rotary_interleaved=d.flag(),
        local_window_size=d.maybe(3), softcap=d.maybe(2.0), scale=d.maybe(0.3),
        smooth_softmax=d.pick(0, 0, 0, 1), outputs=3,
    )  # fmt: skip


@case("RotaryEmbedding", "MRotaryEmbedding")
def rotary_embedding(d):
    turned = d.pick(None, 12, 8)
    angles = d.floats(9, (turned or 16) // 2)
    x = d.floats(*d.pick((2, 5, 48), (2, 3, 5, 16)))
    attributes = {"rotary_embedding_dim": turned, "num_heads": 3 if turned else None}
    positions = d.pick(d.integers(0, 8, 2, 5), d.integers(0, 4, 1))
    if "MRotary" in d.operator:
        positions = d.integers(0, 8, 3, 2, 5)
        attributes |= {"mrope_section": [angles.shape[1] - 3, 2, 1], "mrope_layout": d.flag()}
        attributes["num_heads"] = 3
    return Node(x, positions, np.cos(angles), np.sin(angles), interleaved=d.flag(), **attributes)


@case("QAttention")
def quantised_attention(d):
    x, x_scale, x_zero = d.quantised(np.uint8, 2, 5, 12)
    w, w_scale, w_zero = d.quantised(np.int8, 12, 36, scales=d.pick((), (36,)))
    past = d.maybe(d.floats(2, 2, 3, 2, 4))
    keys, outputs = (5, 1) if past is None else (7, 2)
    inputs = x, w, d.floats(36), x_scale / 4, w_scale, key_mask(d, keys), x_zero, w_zero, past
    return Node(*inputs, num_heads=3, unidirectional=d.flag(), outputs=outputs)


@case("DynamicQuantizeMatMul")
def dynamic_matmul(d):
    w, scale, zero = d.quantised(d.pick(np.uint8, np.int8), 7, 5, scales=d.pick((), (5,)))
    return Node(d.floats(2, 3, 7), w, scale, d.maybe(zero), d.maybe(d.floats(5)))


@case("MatMulIntegerToFloat")
def matmul_to_float(d):
    a, b = d.quantised(np.uint8, 2, 3, 7), d.quantised(np.int8, 7, 5, scales=d.pick((), (5,)))
    return Node(*(x for pair in zip(a, b, strict=True) for x in pair), d.maybe(d.floats(5)))


@case("DynamicQuantizeLSTM")
def dynamic_lstm(d):
    """ONNX Runtime quantises the activations too, and we do not."""
    scales = d.pick((2,), (2, 16))
    (w, w_scale, _), (r, r_scale, _) = (
        d.quantised(np.int8, 2, n, 16, scales=scales) for n in (5, 4)
    )
    zero = np.zeros(scales, np.int8)
    inputs = d.floats(3, 2, 5), w, r, d.floats(2, 32), *[None] * 4, w_scale, zero, r_scale, zero
    return Node(*inputs, direction="bidirectional", hidden_size=4, outputs=3, slack=0.04)


@case("QGemm")
def quantised_gemm(d):
    flipped = d.flag()
    b = d.quantised(np.int8, *((5, 7) if flipped else (7, 5)), scales=d.pick((), (5,)))
    bias = d.maybe(d.integers(-9000, 9000, 5, dtype=np.int32))
    result = d.pick((), RESULT)
    inputs = *d.quantised(np.uint8, 3, 7), *b, bias, *result
    return Node(*inputs, transB=flipped, alpha=d.maybe(0.5), slack=1 if result else 0)


@case("QLinearConv")
def qlinear_conv(d):
    last, groups = d.flag(), d.pick(1, 2)
    x = d.quantised(np.uint8, *((2, 5, 6, 4) if last else (2, 4, 5, 6)))
    w, scale, zero = d.quantised(np.int8, 6, 4 // groups, 3, 2, scales=d.pick((), (6,)))
    bias = d.maybe(d.integers(-9000, 9000, 6, dtype=np.int32))
    inputs = *x, w, scale, np.zeros_like(zero), *RESULT, bias
    return Node(*inputs, channels_last=last, group=groups, pads=d.ints(0, 1, 4), slack=1)


@case("NhwcMaxPool")
def nhwc_max_pool(d):
    x = d.bytes(d.pick(np.uint8, np.int8), 2, 7, 6, 3)
    return Node(x, kernel_shape=[3, 2], strides=d.ints(1, 2, 2), pads=d.ints(0, 1, 4))


@case("MatMulBnb4")
def matmul_bnb4(d):
    depth, width, block = d.pick(7, 32, 40), d.pick(3, 8), d.pick(16, 32)
    weights = d.bytes(np.uint8, (depth * width + 1) // 2)
    inputs = d.floats(2, 3, depth), weights, d.uniform(0.5, 2, -(-depth * width // block))
    return Node(*inputs, K=depth, N=width, block_size=block, quant_type=d.flag())


@case("QLinearAdd", "QLinearMul")
def qlinear_binary(d):
    right = d.quantised(np.uint8, *d.pick([2, 3, 4], [3, 1]))
    return Node(*d.quantised(np.uint8, 2, 3, 4), *right, *RESULT, slack=1)


@case("QLinearAveragePool", "QLinearGlobalAveragePool", "QLinearLeakyRelu", "QLinearSigmoid")
@case("QLinearSoftmax")
def qlinear_unary(d):
    attributes = {
        "QLinearAveragePool": {"kernel_shape": [2, 3], "channels_last": d.flag()},
        "QLinearGlobalAveragePool": {"channels_last": d.flag()},
        "QLinearLeakyRelu": {"alpha": 0.3},
        "QLinearSigmoid": {},
        "QLinearSoftmax": {"axis": 2, "opset": d.pick(11, 13)},
    }[d.operator.rpartition(".")[2]]
    result = (np.float32(1 / 256), np.uint8(0)) if "opset" in attributes else RESULT
    return Node(*d.quantised(np.uint8, 2, 3, 4, 5), *result, slack=1, **attributes)


@case("QLinearConcat")
def qlinear_concat(d):
    return Node(
        *RESULT, *d.quantised(np.uint8, 2, 3), *d.quantised(np.uint8, 2, 4), axis=1, slack=1
    )


@case("QLinearWhere")
def qlinear_where(d):
    """ONNX Runtime crashes if only some of the scales are constants."""
    operands = *d.quantised(np.uint8, 2, 3), *d.quantised(np.uint8, 2, 3)
    return Node(d.floats(2, 3) > 0, *operands, *RESULT, slack=1, constants=True)
