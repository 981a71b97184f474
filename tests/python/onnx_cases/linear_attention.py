"""The com.microsoft operators of a gated delta layer."""

import numpy as np

from .case import Node
from .microsoft import case

RULES = "linear", "gated", "delta", "gated_delta"


def unit_length(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


@case("CausalConvWithState")
def causal_conv(d):
    batch, tokens, taps, dilation = d.int(1, 2), d.pick(1, 2, 21), d.int(2, 5), d.pick(1, 1, 2)
    channels_last, reach = d.flag(), (taps - 1) * dilation
    x, past = (
        d.floats(batch, length, 3, 7) if channels_last else d.floats(batch, 21, length)
        for length in (tokens, reach)
    )
    inputs = x, d.floats(21, 1, taps), d.maybe(d.floats(21)), d.pick(past, past, None)
    attributes = {"dilation": dilation, "channels_last": channels_last}
    return Node(*inputs, outputs=2, activation=d.pick("silu", "none"), **attributes)


@case("LinearAttention")
def linear_attention(d):
    queries, keys, values = d.pick((2, 2, 2), (2, 2, 6), (4, 2, 2), (4, 1, 2), (1, 1, 2))
    rule, lead, key_width, value_width = d.pick(*RULES), d.ints(1, 3, 2), d.int(2, 9), d.int(1, 9)
    decay = d.uniform(-1, 0, *lead, values * d.pick(1, key_width))
    return Node(
        d.floats(*lead, queries * key_width),
        unit_length(d.floats(*lead, keys, key_width)).reshape(*lead, -1),
        d.floats(*lead, values * value_width),
        d.maybe(d.floats(lead[0], values, key_width, value_width)),
        decay if "gated" in rule else None,
        d.uniform(0, 1, *lead, d.pick(1, values)) if "delta" in rule else None,
        outputs=2,
        q_num_heads=queries,
        kv_num_heads=values,
        update_rule=rule,
        scale=d.maybe(0.7),
    )


@case("GatedDeltaNet")
def gated_delta_net(d):
    rule, lead, gate = d.pick(*RULES), d.pick([2, 3], [6]), d.pick("none", "softplus", "sigmoid")
    gated, features, normalises = "gated" in rule, d.pick([], [8]), d.flag()
    small = np.float32(d.pick(1, 1e-6) if normalises else 1)
    return Node(
        d.floats(*lead, 2, 8),
        unit_length(d.floats(*lead, 2, 8)) * small,
        d.floats(*lead, 4, 5),
        None,
        d.uniform(-1, 0, *lead, 4, *features) if gated else None,
        d.uniform(0, 1, *lead, 4) if "delta" in rule else None,
        d.floats(2, 4, 5, 8),
        *([d.floats(4), d.floats(4, *features)] if gated and gate != "none" else []),
        outputs=2,
        update_rule=rule,
        gate_activation=gate if gated else None,
        beta_activation=d.maybe("sigmoid"),
        qk_l2_norm=normalises,
    )


@case("LinearAttentionGate")
def attention_gate(d):
    b = d.maybe(d.floats(2, 3, 4))
    return Node(8 * d.floats(2, 3, 4), d.floats(4), d.floats(4), b, outputs=1 if b is None else 2)


@case("GatedRMSNorm")
def gated_norm(d):
    shape = *d.shape(1, 2), 6 * d.int(1, 3)
    attributes = {"activation": d.pick(None, "swish", "sigmoid"), "epsilon": d.maybe(0.1)}
    return Node(d.floats(*shape), d.floats(6), d.floats(*shape), **attributes)
