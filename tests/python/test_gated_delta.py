"""The gated delta rule and the causal conv, against recurrences in float64: on the host, on each
GPU, on Oclgrind, which finds races, and on tests/cuda_simulator.

    pytest tests/python/test_gated_delta.py --seeds 50 --device cuda
"""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass, replace

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx_models import make_graph, make_model

import runnel

OPSET = 29
HOST_SEEDS = 24
EPSILON = 1e-6


class Builder:
    """`b.Add(x, 1)` adds a node, and returns its output's name. Arrays become constants."""

    def __init__(self):
        self.nodes, self.constants = [], {}

    def name_of(self, x):
        if x is None or isinstance(x, str):
            return x or ""
        self.constants[name := f"c{len(self.constants)}"] = np.asarray(x)
        return name

    def __getattr__(self, op):
        def add(*inputs, outputs=None, **attributes):
            outputs = outputs or [f"t{len(self.nodes)}"]
            names = [self.name_of(x) for x in inputs]
            self.nodes.append(helper.make_node(op, names, outputs, **attributes))
            return outputs[0]

        return add

    def model(self, inputs, outputs):
        """Every input but the past has a free number of tokens, on axis 1."""
        graph = make_graph(self.nodes, inputs, outputs, self.constants)
        for port in graph.input:
            if port.name != "past":
                port.type.tensor_type.shape.dim[1].dim_param = "tokens"
        return make_model(graph, OPSET).SerializeToString()


def assert_near(got, want, halves):
    """Within the error of sums in float32, and of that many roundings to float16."""
    assert got.shape == want.shape
    error = 1e-5 + halves * 2**-10
    np.testing.assert_allclose(got, want, error, error * np.sqrt(np.mean(want**2)))


def ops_of(session):
    return [step["op"] for step in session.plan()["steps"] if step["op"] != "transfer"]


def run_in_pieces(session, inputs, cuts):
    """Cuts the tokens. The session keeps the state, and so updates it in place."""
    session.reset()
    split = {name: np.split(x, cuts, axis=1) for name, x in inputs.items() if name != "past"}
    first, pieces = {"past": inputs["past"]}, []
    for i in range(len(cuts) + 1):
        results = session.run({name: parts[i] for name, parts in split.items()} | first)
        first = {}
        pieces.append(results["y"])
    return {"y": np.concatenate(pieces, axis=1), "present": results["present"]}


def open_session(model, device):
    return runnel.Session(model, device, strict=True, state={"present": "past"})


# ---- The gated delta rule ----


@dataclass(frozen=True)
class Delta:
    """The node, and the way in which an exporter prepares its inputs."""

    heads: tuple = (2, 2, 4)  # of the query, the key and the value
    widths: tuple = (16, 16)
    batch: int = 1
    tokens: int = 5
    rule: str = "gated_delta"
    decays_by_feature: bool = False
    dtype: str = "float32"
    state_dtype: str = "float32"
    norm: str = "rsqrt"  # or "divide", "lp", "rms"
    repeat: str = ""  # "expand" or "gather": query and key heads are repeated before the node
    seed: int = 0

    def inputs(self):
        rng, lead = np.random.default_rng(self.seed), (self.batch, self.tokens)
        (queries, keys, values), (key_width, value_width) = self.heads, self.widths
        features = (queries + keys) * key_width + values * value_width
        inputs = {
            "qkv": rng.standard_normal((*lead, features)).astype(self.dtype),
            "past": rng.standard_normal((self.batch, values, *self.widths)).astype(
                self.state_dtype
            ),
        }
        if "gated" in self.rule:
            decays = values * (key_width if self.decays_by_feature else 1)
            inputs["g"] = rng.uniform(-0.2, 0, (*lead, decays)).astype(np.float32)
        if "delta" in self.rule:
            inputs["b"] = rng.standard_normal((*lead, values)).astype(self.dtype)
        return inputs

    def normalise(self, b, x):
        if self.norm == "lp":
            return b.LpNormalization(x, axis=-1)
        x, width = b.Cast(x, to=TensorProto.FLOAT), np.float32(self.widths[0])
        if self.norm == "rms":
            gain = np.float32([width**-0.5])
            x = b.RMSNormalization(x, gain, epsilon=EPSILON / float(width))
        else:
            squares = b.Mul(x, x) if self.norm == "rsqrt" else b.Pow(x, np.float32(2))
            root = b.Sqrt(b.Add(b.ReduceSum(squares, [-1]), np.float32(EPSILON)))
            x = b.Mul(x, b.Reciprocal(root)) if self.norm == "rsqrt" else b.Div(x, root)
        return b.Cast(x, to=helper.np_dtype_to_tensor_dtype(np.dtype(self.dtype)))

    def prepare(self, b, x, heads):
        """A query or a key, and its number of heads."""
        width, repeats = self.widths[0], self.heads[2] // heads
        x = b.Reshape(x, [0, 0, heads, width])
        if self.repeat == "expand" and repeats > 1:
            x, heads = b.Expand(b.Unsqueeze(x, [3]), [1, 1, 1, repeats, 1]), heads * repeats
            x = b.Reshape(x, [0, 0, heads, width])
        x = self.normalise(b, x)
        if self.repeat == "gather" and repeats > 1:
            x, heads = b.Gather(x, np.arange(heads).repeat(repeats), axis=2), heads * repeats
        return b.Reshape(x, [0, 0, heads * width]), heads

    def model(self, inputs):
        b = Builder()
        sizes = np.int64(self.heads) * [self.widths[0], *self.widths]
        b.Split("qkv", sizes, outputs=["q", "k", "v"], axis=2)
        q, query_heads = self.prepare(b, "q", self.heads[0])
        k, _ = self.prepare(b, "k", self.heads[1])
        gates = "g" if "g" in inputs else None, b.Sigmoid("b") if "b" in inputs else None
        b.LinearAttention(
            *(b.Mul(q, np.array(0.25, self.dtype)), k, "v", "past", *gates),
            outputs=["y", "present"],
            domain="com.microsoft",
            q_num_heads=query_heads,
            kv_num_heads=self.heads[2],
            update_rule=self.rule,
            scale=2.0,
        )
        return b.model(inputs, ["y", "present"])

    def recurrence(self, inputs):
        inputs = {name: x.astype(np.float64) for name, x in inputs.items()}
        lead, heads = inputs["qkv"].shape[:2], self.heads[2]
        cuts = np.cumsum(self.heads[:2]) * self.widths[0]
        parts = zip(np.split(inputs["qkv"], cuts, axis=2), self.heads, strict=True)
        q, k, v = (x.reshape(*lead, count, -1) for x, count in parts)
        epsilon = 1e-300 if self.norm == "lp" else EPSILON
        q, k = (x / np.sqrt((x * x).sum(-1, keepdims=True) + epsilon) for x in (q, k))
        q, k = (x.repeat(max(heads // x.shape[2], 1), axis=2) for x in (q, k))
        state, y = inputs["past"], []
        for t in range(lead[1]):
            if "g" in inputs:
                state = state * np.exp(inputs["g"][:, t]).reshape(lead[0], heads, -1, 1)
            update = v[:, t, :, None]
            if "b" in inputs:
                beta = 1 / (1 + np.exp(-inputs["b"][:, t, :, None, None]))
                update = beta * (update - k[:, t, :, None] @ state)
            state = state + k[:, t, :, :, None] * update
            y.append(0.5 * q[:, t].reshape(lead[0], heads, -1, self.widths[0]) @ state)
        return {"y": np.stack(y, axis=1).reshape(*lead, -1), "present": state}

    def check(self, device, splits=True):
        inputs = self.inputs()
        session = open_session(self.model(inputs), device)
        whole, expected = session.run(inputs), self.recurrence(inputs)
        assert (whole["y"].dtype, whole["present"].dtype) == (self.dtype, self.state_dtype)
        half_state = self.state_dtype == "float16"
        assert_near(whole["y"], expected["y"], self.dtype == "float16")
        assert_near(whole["present"], expected["present"], half_state)
        if device != "reference":
            assert [op for op in ops_of(session) if op != "copy"] == ["gated_delta"]
        if splits and self.tokens > 2:
            cuts = sorted({1, 2, *np.random.default_rng(self.seed).integers(1, self.tokens, 2)})
            for name, result in run_in_pieces(session, inputs, cuts).items():
                halves = len(cuts) * half_state + (result.dtype == np.float16)
                assert_near(result, whole[name].astype(np.float64), halves)
                assert half_state or device == "reference" or np.array_equal(result, whole[name])


def random_delta(seed):
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    widths = tuple(pick(16, 32, 64, 128, 256, int(rng.integers(16, 257))) for _ in range(2))
    heads = pick((1, 1, 1), (2, 2, 2), (2, 2, 4), (2, 2, 6), (4, 2, 2), (3, 1, 1), (4, 1, 2))
    affordable = 10_000_000 // (widths[0] * widths[1] * heads[2])
    return Delta(
        heads=heads,
        widths=widths,
        batch=pick(1, 1, 2),
        tokens=min(pick(1, 3, 16, 17, 100, 1000), affordable),
        rule=pick("gated_delta", "gated_delta", "gated", "delta", "linear"),
        decays_by_feature=pick(False, False, True),
        dtype=pick("float32", "float16"),
        state_dtype=pick("float32", "float16"),
        norm=pick("rsqrt", "divide", "lp", "rms"),
        repeat=pick("", "expand", "gather"),
        seed=seed,
    )


# ---- The causal conv ----


@dataclass(frozen=True)
class Conv:
    """As exporters write it: between transposes, with the channels first in its state."""

    channels: int = 37
    taps: int = 4
    dilation: int = 1
    batch: int = 2
    tokens: int = 35
    silu: bool = True
    dtype: str = "float32"

    def check(self, device, splits=True):
        rng, reach = np.random.default_rng(0), (self.taps - 1) * self.dilation
        x, past, weights, bias = (
            rng.standard_normal(shape).astype(self.dtype)
            for shape in (
                (self.batch, self.tokens, self.channels),
                (self.batch, self.channels, reach),
                (self.channels, 1, self.taps),
                (self.channels,),
            )
        )
        b, inputs = Builder(), {"x": x, "past": past}
        y = b.CausalConvWithState(
            *(b.Transpose("x", perm=[0, 2, 1]), weights, bias, "past"),
            outputs=["channels_first", "present"],
            dilation=self.dilation,
            activation="silu" if self.silu else "none",
        )
        b.Transpose(y, perm=[0, 2, 1], outputs=["y"])
        session = open_session(b.model(inputs, ["y", "present"]), device)

        joined = np.concatenate([past.swapaxes(1, 2), x], axis=1).astype(np.float64)
        y = bias + sum(
            weights[:, 0, j] * joined[:, j * self.dilation :][:, : self.tokens]
            for j in range(self.taps)
        )
        y = y / (1 + np.exp(-y)) if self.silu else y
        for cuts in ([], [1, 3]) if splits else ([],):
            results = run_in_pieces(session, inputs, cuts)
            assert_near(results["y"], y, self.dtype == "float16")
            np.testing.assert_array_equal(results["present"], joined[:, -reach:].swapaxes(1, 2))
            if device != "reference":
                assert ops_of(session) == ["causal_conv"]


# Between them, they take every branch of the GPU's kernels.
LAYERS = {
    "usual": Delta(widths=(128, 32), dtype="float16", norm="lp"),
    "ragged": Delta((4, 1, 2), (19, 22), 2, decays_by_feature=True, state_dtype="float16"),
    "linear": Delta((1, 1, 1), (40, 16), rule="linear", tokens=1),
    "conv": Conv(dtype="float16"),
    "dilated_conv": Conv(channels=600, taps=3, dilation=7, batch=1, tokens=17, silu=False),
}


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        asked = metafunc.config.getoption("seeds")
        marks = [pytest.mark.slow] if "gpu" in metafunc.fixturenames and not asked else []
        seeds = range(*map(int, (asked or str(HOST_SEEDS)).split(":")))
        metafunc.parametrize("seed", [pytest.param(seed, marks=marks) for seed in seeds])


def test_random_on_host(each_device, seed):
    delta = random_delta(seed)
    if each_device == "reference":  # which is slow, and rounds what the passes would fold
        delta = replace(delta, tokens=min(delta.tokens, 5), dtype="float32")
    delta.check(each_device)


def test_random_on_gpu(gpu, seed):
    random_delta(seed).check(gpu)


@pytest.mark.parametrize("name", LAYERS)
def test_on_cpu(name):
    LAYERS[name].check("cpu")


@pytest.mark.parametrize("name", ["usual", "conv"])
def test_on_gpu(gpu, name):
    LAYERS[name].check(gpu, splits=False)


def test_a_thousand_tokens_of_a_wide_head(chosen_device):
    Delta((1, 1, 1), (256, 256), tokens=1000).check(chosen_device)


@pytest.mark.parametrize("norm", ["rsqrt", "lp"])
def test_tokens_of_zeros_keep_the_state(chosen_device, norm):
    delta = Delta(norm=norm)
    inputs = delta.inputs()
    inputs["qkv"][:], inputs["g"][:] = 0, 0
    results = runnel.Session(delta.model(inputs), chosen_device).run(inputs)
    np.testing.assert_array_equal(results["present"], inputs["past"])
    assert not results["y"].any()


NEAR_MISSES = {
    "scaled": lambda b, x: b.Mul(b.LpNormalization(x), np.float32(0.5)),
    "scaled_first": lambda b, x: b.LpNormalization(b.Mul(x, np.float32(-3))),
    "over_heads": lambda b, x: b.LpNormalization(x, axis=2),
    "l1": lambda b, x: b.LpNormalization(x, p=1),
    "epsilon_outside": lambda b, x: b.Div(x, b.Add(b.ReduceL2(x, [-1]), np.float32(1))),
    "another_length": lambda b, x: b.Div(b.Tanh(x), b.ReduceL2(x, [-1])),
    "length_across": lambda b, x: b.Div(x, b.Reshape(b.ReduceL2(x, [-1]), [0, 0, 1, 4])),
    "tiled_heads": lambda b, x: b.Gather(b.Slice(x, [0], [2], [2]), [0, 1, 0, 1], axis=2),
    "repeated_tokens": lambda b, x: b.Expand(b.Slice(x, [0], [1], [1]), [1, 3, 1, 1]),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_what_only_resembles_a_preparation_keeps_its_meaning(name):
    rng, b = np.random.default_rng(0), Builder()
    inputs = {"x": rng.standard_normal((1, 3, 4, 4), np.float32)}
    inputs["v"] = rng.standard_normal((1, 3, 8), np.float32)
    x = b.Reshape(NEAR_MISSES[name](b, "x"), [0, 0, 16])
    attributes = {"q_num_heads": 4, "kv_num_heads": 4, "update_rule": "linear"}
    b.LinearAttention(x, x, "v", outputs=["y", "present"], **attributes)
    model = b.model(inputs, ["y"])
    got, want = (runnel.Session(model, device).run(inputs)["y"] for device in ("cpu", "reference"))
    assert_near(got, want, halves=0)


@pytest.mark.skipif(not shutil.which("oclgrind"), reason="no Oclgrind")
@pytest.mark.parametrize("family", ["nvidia", pytest.param("powervr", marks=pytest.mark.slow)])
def test_oclgrind_finds_no_race(family):
    command = ["oclgrind", "--data-races", "--uniform-writes", "--check-api", "--max-wgsize", "64"]
    command += ["--local-mem-size", "4096", sys.executable, __file__]
    environment = os.environ | {"RUNNEL_OPENCL_FAMILY": family}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def check_layers(device):
    for layer in LAYERS.values():
        layer.check(device)


@pytest.mark.slow
def test_on_simulator(simulated):
    simulated.submit(check_layers, "cuda").result()


if __name__ == "__main__":
    check_layers("opencl:0")
