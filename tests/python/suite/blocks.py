"""Weights that stay narrow in memory: block-quantised ones, and 16-bit floats times a few rows."""

import math

import numpy as np
from onnx import TensorProto, helper

from .graph import case
from .layers import epilogue

# A lone row, a few, and enough for the kernels of many.
ROWS = (1, 1, 1, 2, 5, 19, 70)


def pack(codes, bits):
    """Packs the last axis into whole bytes, the first code in the lowest bits."""
    share = 8 // bits
    codes = np.pad(codes, [(0, 0)] * (codes.ndim - 1) + [(0, -codes.shape[-1] % share)])
    shifted = codes.reshape(*codes.shape[:-1], -1, share) << (bits * np.arange(share))
    return shifted.sum(-1).astype(np.uint8)


def random_codes(g, shape, bits):
    return g.rng.integers(0, 2**bits, shape)


def random_scales(g, shape, dtype, bits, terms=1):
    """They keep a sum of `terms` products near 1."""
    bound = 2 / 2**bits / math.sqrt(terms)
    return g.weights(shape, dtype, -bound, bound)


def exact_in_int8(rng, shape):
    """Rounding any aligned run of 8 or more of these to 8 bits changes nothing."""
    x = rng.integers(-127, 128, shape)
    x[..., ::8] = rng.choice([-127, 127], x[..., ::8].shape)
    return (x / 64).astype(np.float32)


def activations(g, depth, dtype, rows=None, draw=None):
    rows = rows or g.pick(*ROWS)
    return g.input(g.pick([rows, depth], [1, rows, depth]), dtype, draw=draw)


def matmul_nbits(g, x, columns, bits, block, groups=None, **attributes):
    depth = x.shape[-1]
    blocks = [columns, -(-depth // block)]
    # ONNX Runtime 1.32 misreads packed zero points under g_idx.
    zeros = g.pick(None, "packed" if groups is None else None, "float" if bits == 4 else None)
    if zeros == "float":
        zeros = g.weights(blocks, x.dtype, 0, 2**bits)
    elif zeros:
        zeros = pack(random_codes(g, blocks, bits), bits)
    return g.contrib(
        "MatMulNBits",
        x,
        pack(random_codes(g, [*blocks, block], bits), bits),
        random_scales(g, blocks, x.dtype, bits, depth),
        zeros,
        groups,
        g.weights([columns], x.dtype) if g.chance() else None,
        results=[(x.dtype, [*x.shape[:-1], columns])],
        K=depth,
        N=columns,
        bits=bits,
        block_size=block,
        **attributes,
    )


def any_depth(g):
    return g.pick(32, 64, 96, 576, 1056, g.integer(1, 300))


@case
def packed_vector(g):
    x = activations(g, any_depth(g), g.float_type(), rows=1)
    return epilogue(g, matmul_nbits(g, x, g.size(), g.pick(4, 4, 8), g.pick(16, 32, 128)))


@case
def normed_vector(g):
    """A norm, and products that each read its one row. Some norms are over parts of the row."""
    depth, dtype = g.pick(256, 576, 576, 1000, 1001), g.float_type()
    parts = g.pick(1, 1, 1, 4) if depth % 4 == 0 else 1
    x, gain = g.input([1, parts, depth // parts], dtype, -1, 3), g.weights([depth // parts], dtype)
    if g.chance():
        x = g.LayerNormalization(x, gain, g.weights(gain.shape, dtype))
    else:
        squares = g.ReduceMean(g.Mul(x, x), [-1])
        x = g.Mul(g.Div(x, g.Sqrt(g.Add(squares, 1e-3))), gain)
    row = g.Reshape(x, [1, depth])
    packed = matmul_nbits(g, row, g.size(), 4, 32)
    plain = g.MatMul(row, g.factor([depth, g.size()], dtype, depth, 1))
    return [epilogue(g, packed), epilogue(g, plain), *[x] * g.chance(0.2)]


@case
def packed_matmul(g):
    x = activations(g, any_depth(g), g.float_type(), rows=g.pick(*ROWS[3:]))
    return epilogue(g, matmul_nbits(g, x, g.size(), g.pick(2, 4, 4, 8), g.pick(16, 32, 128)))


@case
def packed_matmul_in_int8(g):
    x = activations(g, any_depth(g), "float32", draw=exact_in_int8)
    bits, block = g.pick(4, 4, 8), g.pick(16, 32, 64, 256)
    return epilogue(g, matmul_nbits(g, x, g.size(), bits, block, accuracy_level=4))


@case
def packed_matmul_in_groups(g):
    block, blocks = g.pick(16, 32), g.integer(1, 4)
    in_order = np.arange(block * blocks) // block
    groups = g.pick(in_order, g.rng.permutation(in_order), g.rng.choice(in_order, len(in_order)))
    x = activations(g, len(groups), "float32")
    return matmul_nbits(g, x, g.size(), 4, block, groups.astype(np.int32))


@case
def packed_embedding(g):
    """A table that is read by both of its operators, as tied embeddings are."""
    bits, block, words, dtype = g.pick(4, 4, 8), g.pick(16, 32), g.size(), g.float_type()
    blocks = [words, g.integer(1, 5)]
    depth = blocks[1] * block
    codes = g.constant(pack(random_codes(g, [*blocks, block], bits), bits))
    scales = random_scales(g, blocks, dtype, bits, math.sqrt(depth))
    zeros = g.constant(pack(random_codes(g, blocks, bits), bits)) if g.chance() else None
    picks = [1, g.pick(*ROWS)]
    tokens = g.input(picks, g.pick("int32", "int64"), -words - 1, words)
    sizes = {"bits": bits, "block_size": block}
    table = g.Reshape(codes, [words, -1])
    results = [(dtype, [*picks, depth])]
    x = g.contrib("GatherBlockQuantized", table, tokens, scales, zeros, results=results, **sizes)
    results = [(dtype, [*picks, words])]
    return x, g.contrib(
        "MatMulNBits", x, codes, scales, zeros, results=results, K=depth, N=words, **sizes
    )


def blocked_operands(g, shape, axis, block, dtype, kinds):
    """Codes of one of ONNX's own types, with their scales and zero points."""
    kind = g.pick(*kinds)
    bits = 4 if kind.endswith("4") else 8
    blocks = [-(-size // block) if i == axis else size for i, size in enumerate(shape)]

    def codes(shape):
        numbers = random_codes(g, shape, bits) - (0 if kind[0] == "U" else 2 ** (bits - 1))
        code_type = helper.tensor_dtype_to_np_dtype(getattr(TensorProto, kind))
        return g.constant(numbers.astype(code_type))

    scales = random_scales(g, blocks, dtype, bits, shape[axis])
    return codes(shape), scales, codes(blocks) if g.chance() else None


def dequantized(g, shape, axis, dtype):
    block = g.pick(8, 24, 32, 32, 64, 5)
    operands = blocked_operands(g, shape, axis, block, dtype, ["INT4", "UINT4", "INT8", "UINT8"])
    return g.DequantizeLinear(*operands, axis=axis, block_size=block)


@case
def blocked_dequantize(g):
    x, columns = activations(g, any_depth(g), g.float_type()), g.size()
    if g.chance():
        return epilogue(g, g.MatMul(x, dequantized(g, [x.shape[-1], columns], 0, x.dtype)))
    table = dequantized(g, [columns, x.shape[-1]], 1, x.dtype)
    picks = g.input([g.size(9)], "int64", -columns, columns - 1)
    return g.MatMul(x, g.Transpose(table)), g.Gather(table, picks)


@case
def gather_blocks_along_any_axis(g):
    shape = [g.size(48) for _ in range(g.integer(2, 3))]
    axis, picked = g.integer(0, len(shape) - 1), g.integer(0, len(shape) - 1)
    codes, scales, zeros = blocked_operands(g, shape, axis, 16, "float32", ["INT4", "UINT4"])
    picks = g.input([2, 3], "int64", -shape[picked], shape[picked] - 1)
    return g.contrib(
        "GatherBlockQuantized",
        *(codes, picks, scales, zeros),
        results=[("float32", [*shape[:picked], 2, 3, *shape[picked + 1 :]])],
        gather_axis=picked,
        quantize_axis=axis,
        block_size=16,
    )


@case
def matrix_times_vector(g):
    depth, columns, dtype = g.pick(256, 576, 1001), g.pick(64, 130, 257), g.float_type()
    x = g.input([g.free(1, g.pick(3, 40)), depth], dtype)
    transposed = g.chance()
    weights = g.factor([columns, depth] if transposed else [depth, columns], dtype, depth, 1)
    bias = g.weights([columns], dtype) if g.chance() else None
    return epilogue(g, g.Gemm(x, weights, bias, transB=transposed))
