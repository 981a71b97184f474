"""Attention, as exporters spell it out and as one operator."""

import math

import numpy as np

from .graph import case

LOWEST = np.finfo(np.float32).min


def heads_of(g, batch, heads, tokens, width, dtype):
    """[batch, heads, tokens, width], which half of the time arrives with its tokens first."""
    if g.chance():
        return g.input([batch, heads, tokens, width], dtype)
    return g.Transpose(g.input([batch, tokens, heads, width], dtype), perm=[0, 2, 1, 3])


def repeat_heads(g, x, times):
    batch, heads, tokens, width = x.shape
    repeated = g.Expand(g.Unsqueeze(x, [2]), [batch, heads, times, tokens, width])
    return g.Reshape(repeated, [batch, heads * times, tokens, width])


def mask_scores(g, scores):
    batch, heads, queries, keys = scores.shape
    shape = [g.pick(1, batch), g.pick(1, heads), g.pick(1, queries), g.pick(keys, keys, keys, 1)]
    if scores.dtype == "float32" and g.chance():
        return g.Where(g.input(shape, "bool"), scores, g.pick(LOWEST, np.float32(-np.inf)))
    return g.Add(*g.shuffled([scores, g.operand(shape, scores.dtype, -3, 3)]))


@case
def spelled_out_attention(g):
    dtype, batch, shared, times = g.float_type(), g.integer(1, 2), g.integer(1, 3), g.integer(1, 3)
    heads, queries, keys, width = shared * times, g.pick(1, g.size(70)), g.size(), g.size(70)
    q = heads_of(g, batch, heads, queries, width, dtype)
    k, v = (heads_of(g, batch, shared, keys, size, dtype) for size in (width, g.size(129)))
    if shared > 1 or g.chance():
        k, v = repeat_heads(g, k, times), repeat_heads(g, v, times)
    k = g.Transpose(k, perm=[0, 1, 3, 2])
    if g.chance():
        scores = g.Div(g.MatMul(q, k), math.sqrt(width))
    else:
        scores = g.MatMul(g.Mul(q, width**-0.25), g.Mul(k, width**-0.25))
    for _ in range(g.integer(0, 2)):
        scores = mask_scores(g, scores)
    weights = g.Softmax(scores)
    if g.chance(0.3):
        weights = g.Where(g.IsNaN(weights), np.zeros((), dtype), weights)
    if k.shape[1] == heads and g.chance(0.3):  # as a batch of matrices
        return g.MatMul(g.Reshape(weights, [-1, queries, keys]), g.Reshape(v, [-1, *v.shape[2:]]))
    y = g.MatMul(weights, v)
    return g.Transpose(y, perm=[0, 2, 1, 3]) if g.chance() else y


@case
def attention_over_a_cache(g):
    """The cache has room to spare, and how much of it is filled is data."""
    dtype, shared, times = g.float_type(), g.integer(1, 3), g.integer(1, 4)
    tokens, width, room = g.pick(1, 1, 2, 20), g.pick(8, 24, 64, 64, 136), g.pick(30, 100, 400)
    batch = g.integer(1, 3) if tokens == 1 else 1
    q, k, v = (g.input([batch, tokens, n * width], dtype) for n in (shared * times, shared, shared))
    caches = [g.input([batch, shared, room, width], dtype) for _ in range(2)]
    last = g.input([batch], "int32", tokens, room - 1)
    bias = g.input([batch, 1, tokens, room], dtype) if g.chance(0.3) else None
    results = [(dtype, x.shape) for x in (q, *caches)]
    if shared > 1:  # a step before them lets kernels read through the rotation's copies
        q, k = (g.LayerNormalization(x, np.ones(x.shape[-1], dtype)) for x in (q, k))
    angles = g.rng.standard_normal((room, g.pick(8, 24, 32))).astype(dtype)
    tables = (np.cos(angles), np.sin(angles)) if width % 64 == 0 else (None, None)
    return g.contrib(
        "GroupQueryAttention", q, k, v, *caches, last, np.int32(room), *tables, None, bias,
        results=results, num_heads=shared * times, kv_num_heads=shared,
        do_rotary=int(width % 64 == 0), rotary_interleaved=g.integer(0, 1),
        local_window_size=g.pick(-1, -1, 5, 70), softcap=g.pick(0.0, 0.0, 3.0),
    )[0]  # fmt: skip


@case
def attention_over_a_sliding_cache(g):
    """The cache drops what the window has left. Its rows past the kept ones are unspecified."""
    tokens, window, width = g.pick(1, 1, 3, 20), g.pick(1, 4, 9), 16
    batch, room = g.integer(1, 3) if tokens == 1 else 1, window + g.pick(0, 1, 5)
    q, k, v = (g.input([batch, tokens, heads * width]) for heads in (4, 2, 2))
    caches = [g.input([batch, 2, room, width]) for _ in range(2)]
    longest = tokens + window + g.integer(0, 2 * room)
    last = np.int32([longest, *g.integers(batch - 1, window, longest)]) - 1
    angles = g.rng.standard_normal((longest, width // 2), np.float32)
    y, *presents = g.contrib(
        "GroupQueryAttention", q, k, v, *caches, g.input([batch], "int32", draw=lambda *_: last),
        np.int32(longest), np.cos(angles), np.sin(angles),
        results=[(x.dtype, x.shape) for x in (q, *caches)], num_heads=4, kv_num_heads=2,
        do_rotary=1, local_window_size=window, sliding_window_cache=1,
    )  # fmt: skip
    return [y, *(g.Slice(present, [0], [window], [2]) for present in presents)]
