"""Writes a language model with Qwen3.5-0.8B's sizes and seeded random weights, as ONNX.

    python bench/hybrid_lm.py [--type float16 | float32 | int4] [--layers N] [--vocabulary N]

It goes to a cache folder, and its path is printed. Only onnx and NumPy are needed. Three layers in
four are gated delta, and the fourth is gated attention. The operators and the names of inputs and
outputs are those of onnxruntime-genai's model builder, but only the last token gets logits. With
int4 the matrices have 4 bits in blocks of 32, and all else is float32.
"""

from __future__ import annotations

import argparse
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
import workloads
from numpy.typing import NDArray
from onnx import helper, numpy_helper

TYPES = ("float16", "float32", "int4")
CONTRIB = "com.microsoft"
WEIGHTS_FILE = "model.onnx.data"
PAGE = 4096
EPSILON = 1e-6
BLOCK = 32
CODE_DEVIATION = 4.6  # of 4-bit codes that are evenly spread


@dataclass(frozen=True)
class Sizes:
    layers: int = 24
    vocabulary: int = 248_320
    width: int = 1024
    mlp_width: int = 3584
    delta_heads: int = 16
    delta_width: int = 128
    conv_taps: int = 4
    query_heads: int = 8
    cache_heads: int = 2
    head_width: int = 256
    positions: int = 4096


class Graph:
    """Nodes and ports in the making. Large constants go straight to `weights`, if there is one."""

    def __init__(self, weights: BinaryIO | None = None) -> None:
        self.weights = weights
        self.proto = onnx.GraphProto(name="graph")

    def port(self, name: str, dtype: Any, *shape: int | str, is_output: bool = False) -> str:
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        ports = self.proto.output if is_output else self.proto.input
        ports.append(helper.make_tensor_value_info(name, element, shape))
        return name

    def constant(self, array: NDArray[Any]) -> str:
        name = f"constant{len(self.proto.initializer)}"
        if self.weights is None or array.nbytes < PAGE:
            self.proto.initializer.append(numpy_helper.from_array(array, name))
            return name
        tensor = self.proto.initializer.add(name=name, dims=array.shape)
        tensor.data_type = helper.np_dtype_to_tensor_dtype(array.dtype)
        tensor.data_location = onnx.TensorProto.EXTERNAL
        offset = self.weights.seek(-self.weights.tell() % PAGE, os.SEEK_CUR)
        self.weights.write(array.data)
        for key, value in (
            ("location", WEIGHTS_FILE),
            ("offset", offset),
            ("length", array.nbytes),
        ):
            tensor.external_data.add(key=key, value=str(value))
        return name

    def nodes(
        self, op: str, inputs: Sequence[Any], outputs: Sequence[str | None], **attributes: Any
    ) -> list[str]:
        """Inputs that are not names become constants, and an output of None gets a new name."""
        domain, _, op = op.rpartition(".")
        label = f"{op}{len(self.proto.node)}"
        names = [x if isinstance(x, str) else self.constant(np.asarray(x)) for x in inputs]
        results = [f"{label}_{i}" if name is None else name for i, name in enumerate(outputs)]
        self.proto.node.append(
            helper.make_node(op, names, results, label, domain=domain, **attributes)
        )
        return results

    def node(self, op: str, *inputs: Any, **attributes: Any) -> str:
        return self.nodes(op, inputs, [None], **attributes)[0]

    def split(self, x: str, *sizes: int) -> list[str]:
        return self.nodes("Split", [x, sizes], [None] * len(sizes), axis=-1)

    def serialised(self) -> bytes:
        opsets = [helper.make_opsetid("", 22), helper.make_opsetid(CONTRIB, 1)]
        model = helper.make_model(self.proto, ir_version=10, opset_imports=opsets)
        return bytes(model.SerializeToString())


def gated_delta(
    g: Graph, qkv: str, rest: Sequence[str], present: str, heads: int, width: int, dtype: Any
) -> str:
    """The recurrence, with the norms and the scale before it. `rest` is the past, g and beta."""
    q, k, v = g.split(qkv, *[heads * width] * 3)
    q, k = (
        g.node("LpNormalization", g.node("Reshape", x, [0, 0, heads, width]), axis=-1)
        for x in (q, k)
    )
    q, k = (g.node("Reshape", x, [0, 0, heads * width]) for x in (q, k))
    inputs = g.node("Mul", q, np.array(width**-0.5, dtype)), k, v, *rest
    counts = {"q_num_heads": heads, "kv_num_heads": heads}
    return g.nodes(f"{CONTRIB}.LinearAttention", inputs, [None, present], scale=1.0, **counts)[0]


class Writer:
    """Draws the weights so that each product keeps the magnitude of its input."""

    def __init__(self, g: Graph, sizes: Sizes, kind: str) -> None:
        self.g, self.sizes, self.is_packed = g, sizes, kind == "int4"
        self.dtype = np.dtype("float32" if self.is_packed else kind)
        self.rng = np.random.default_rng(0)

    def uniform(self, low: float, high: float, *shape: int) -> NDArray[Any]:
        result = np.empty(shape, self.dtype)
        for part in np.array_split(result.reshape(-1), 1 + result.size // 2**22):
            part[:] = low + (high - low) * self.rng.random(part.size, np.float32)
        return result

    def matrix(self, depth: int, *shape: int) -> str:
        bound = (3 / depth) ** 0.5
        return self.g.constant(self.uniform(-bound, bound, *shape))

    def codes(self, depth: int, columns: int) -> tuple[str, str]:
        """Bytes, and scales of either sign, which cancel the codes' mean."""
        blocks, scale = depth // BLOCK, depth**-0.5 / CODE_DEVIATION
        codes = self.rng.integers(0, 256, (columns, blocks, BLOCK // 2), np.uint8)
        scales = self.rng.choice(np.array([-scale, scale], np.float32), (columns, blocks))
        return self.g.constant(codes), self.g.constant(scales)

    def packed_product(self, x: str, codes: tuple[str, str], depth: int, columns: int) -> str:
        form = {"K": depth, "N": columns, "bits": 4, "block_size": BLOCK, "accuracy_level": 4}
        return self.g.node(f"{CONTRIB}.MatMulNBits", x, *codes, **form)

    def project(self, x: str, depth: int, columns: int, packs: bool = True) -> str:
        if self.is_packed and packs:
            return self.packed_product(x, self.codes(depth, columns), depth, columns)
        return self.g.node("MatMul", x, self.matrix(depth, depth, columns))

    def norm(self, x: str, width: int) -> str:
        gain = self.uniform(0.5, 1.5, width)
        return self.g.node("SimplifiedLayerNormalization", x, gain, axis=-1, epsilon=EPSILON)

    def add_and_norm(self, x: str, y: str) -> tuple[str, str]:
        inputs = x, y, self.uniform(0.5, 1.5, self.sizes.width)
        op = f"{CONTRIB}.SkipSimplifiedLayerNormalization"
        normed, _, _, total = self.g.nodes(op, inputs, [None, "", "", None], epsilon=EPSILON)
        return total, normed

    def state(self, name: str, *shape: int) -> tuple[str, str]:
        return (
            self.g.port(f"past.{name}", self.dtype, "batch", *shape),
            self.g.port(f"present.{name}", self.dtype, "batch", *shape, is_output=True),
        )

    def delta_layer(self, x: str, layer: int) -> str:
        g, s = self.g, self.sizes
        heads, features = s.delta_heads, s.delta_heads * s.delta_width
        qkv = g.node("Transpose", self.project(x, s.width, 3 * features), perm=[0, 2, 1])
        past, present = self.state(f"{layer}.conv", 3 * features, s.conv_taps - 1)
        inputs = qkv, self.matrix(s.conv_taps, 3 * features, 1, s.conv_taps), "", past
        qkv, _ = g.nodes(
            f"{CONTRIB}.CausalConvWithState", inputs, [None, present], activation="silu"
        )

        a, b = (self.project(x, s.width, heads, packs=False) for _ in range(2))
        bias, rate = (
            self.uniform(low, high, heads).astype(np.float32)
            for low, high in ((-1, 1), (-0.3, -0.01))
        )
        gates = g.nodes(f"{CONTRIB}.LinearAttentionGate", [a, bias, rate, b], [None, None])
        past, present = self.state(f"{layer}.recurrent", heads, s.delta_width, s.delta_width)
        qkv = g.node("Transpose", qkv, perm=[0, 2, 1])
        y = gated_delta(g, qkv, [past, *gates], present, heads, s.delta_width, self.dtype)

        gain, gate = self.uniform(0.5, 1.5, s.delta_width), self.project(x, s.width, features)
        y = g.node(f"{CONTRIB}.GatedRMSNorm", y, gain, gate, epsilon=EPSILON)
        return self.project(y, features, s.width)

    def rotated(self, x: str, heads: int, tables: Sequence[str]) -> str:
        """Normalises each head, and turns a quarter of its features."""
        width = self.sizes.head_width
        x = self.norm(self.g.node("Reshape", x, [0, 0, heads, width]), width)
        return self.g.node(
            f"{CONTRIB}.MRotaryEmbedding",
            *(self.g.node("Reshape", x, [0, 0, heads * width]), "position_ids", *tables),
            num_heads=heads,
            rotary_embedding_dim=width // 4,
            mrope_layout=1,
            mrope_section=[(width // 8 + i) // 3 for i in (2, 1, 0)],
        )

    def attention_layer(
        self, x: str, layer: int, tables: Sequence[str], lengths: Sequence[str]
    ) -> str:
        g, s = self.g, self.sizes
        features, cached = s.query_heads * s.head_width, s.cache_heads * s.head_width
        projected = self.project(x, s.width, 2 * (features + cached))
        gated, k, v = g.split(projected, 2 * features, cached, cached)
        gated = g.node("Reshape", gated, [0, 0, s.query_heads, 2 * s.head_width])
        q, gate = g.split(gated, s.head_width, s.head_width)

        inputs = [self.rotated(q, s.query_heads, tables), self.rotated(k, s.cache_heads, tables), v]
        outputs: list[str | None] = [None]
        for name in (f"{layer}.key", f"{layer}.value"):
            past = "batch", s.cache_heads, "past_tokens", s.head_width
            present = "batch", s.cache_heads, "all_tokens", s.head_width
            inputs.append(g.port(f"past_key_values.{name}", self.dtype, *past))
            outputs.append(g.port(f"present.{name}", self.dtype, *present, is_output=True))
        heads = {"num_heads": s.query_heads, "kv_num_heads": s.cache_heads}
        y = g.nodes(f"{CONTRIB}.GroupQueryAttention", [*inputs, *lengths], outputs, **heads)[0]
        y = g.node("Mul", y, g.node("Sigmoid", g.node("Reshape", gate, [0, 0, features])))
        return self.project(y, features, s.width)

    def mlp(self, x: str) -> str:
        g, s = self.g, self.sizes
        gate, up = (self.project(x, s.width, s.mlp_width) for _ in range(2))
        y = g.node("Mul", g.node("Mul", gate, g.node("Sigmoid", gate)), up)
        return self.project(y, s.mlp_width, s.width)

    def lengths(self) -> list[str]:
        """The last position of each row, and the length of all."""
        g = self.g
        mask = g.port("attention_mask", np.int64, "batch", "all_tokens")
        last = g.node("Sub", g.node("ReduceSum", mask, [1], keepdims=0), [1])
        total = g.node("Gather", g.node("Shape", mask), 1)
        return [g.node("Cast", x, to=onnx.TensorProto.INT32) for x in (last, total)]

    def layers(self, x: str) -> str:
        g, s = self.g, self.sizes
        lengths = self.lengths()
        g.port("position_ids", np.int64, 3, "batch", "tokens")
        rates = 1e7 ** -np.linspace(0, 1, s.head_width // 8, endpoint=False)
        angles = np.outer(np.arange(s.positions), rates)
        tables = [g.constant(wave(angles).astype(self.dtype)) for wave in (np.cos, np.sin)]
        normed = self.norm(x, s.width)
        for layer in range(s.layers):
            if layer % 4 == 3:
                mixed = self.attention_layer(normed, layer, tables, lengths)
            else:
                mixed = self.delta_layer(normed, layer)
            x, normed = self.add_and_norm(x, mixed)
            x, normed = self.add_and_norm(x, self.mlp(normed))
        return g.node("Slice", normed, [-1], [s.positions], [1])

    def model(self) -> None:
        """The embedding's table is also the output layer's weights."""
        g, s = self.g, self.sizes
        ids = g.port("input_ids", np.int64, "batch", "tokens")
        g.port("logits", self.dtype, "batch", 1, s.vocabulary, is_output=True)
        if self.is_packed:
            codes, scales = self.codes(s.width, s.vocabulary)
            rows = g.node("Reshape", codes, [s.vocabulary, -1])
            x = g.node(f"{CONTRIB}.GatherBlockQuantized", rows, ids, scales, block_size=BLOCK)
            logits = self.packed_product(self.layers(x), (codes, scales), s.width, s.vocabulary)
        else:
            table = self.matrix(s.width, s.vocabulary, s.width)
            logits = g.node(
                "MatMul", self.layers(g.node("Gather", table, ids)), g.node("Transpose", table)
            )
        g.nodes("Identity", [logits], ["logits"])


def onnx_path(sizes: Sizes, kind: str) -> Path:
    """The model's file, which is written if the cache lacks it."""
    folder = workloads.cache_folder() / f"hybrid_lm_{kind}_{sizes.layers}x{sizes.vocabulary}"
    if not folder.exists():
        partial = folder.with_suffix(f".{os.getpid()}.partial")
        partial.mkdir(parents=True)
        with (partial / WEIGHTS_FILE).open("wb") as weights:
            graph = Graph(weights)
            Writer(graph, sizes, kind).model()
        (partial / "model.onnx").write_bytes(graph.serialised())
        partial.rename(folder)
    return folder / "model.onnx"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--type", choices=TYPES, default=TYPES[0])
    parser.add_argument("--layers", type=int, default=Sizes.layers)
    parser.add_argument("--vocabulary", type=int, default=Sizes.vocabulary)


def main() -> None:
    parser = argparse.ArgumentParser(description="Write the hybrid language model as ONNX.")
    add_arguments(parser)
    arguments = parser.parse_args()
    print(onnx_path(Sizes(arguments.layers, arguments.vocabulary), arguments.type))


if __name__ == "__main__":
    main()
