"""Operators that move elements without arithmetic."""

import math

import numpy as np
from onnx import TensorProto

from . import layers
from .graph import case


def transposed(g, x):
    return g.Transpose(x, perm=g.shuffled(range(x.rank)))


def sliced(g, x):
    axes = g.axes(x)
    steps = [g.pick(1, 1, 1, 2, 3, -1, -2) for _ in axes]
    starts, ends = [], []
    for axis, step in zip(axes, steps, strict=True):
        extent = x.shape[axis]
        low = g.integer(0, max(extent - 1, 0) // 2)
        high = g.integer(min(low + 1, extent), extent)
        starts.append(low if step > 0 else high - 1)
        ends.append(high if step > 0 else low - 1 - extent)
    return g.Slice(x, starts, ends, axes, steps)


def reshaped(g, x):
    """Merges two neighbouring axes, splits one, or adds one."""
    shape, axis = list(x.shape), g.integer(0, x.rank - 1)
    if x.rank > 1 and (x.rank > 5 or g.chance()):
        shape[axis : axis + 2] = [math.prod(shape[axis : axis + 2])]
    else:
        factor = g.pick(*(f for f in (1, 2, 3, 4) if shape[axis] % f == 0))
        shape[axis : axis + 1] = g.shuffled([factor, shape[axis] // factor])
    return g.Reshape(x, shape, allowzero=1)


def expanded(g, x):
    if math.prod(x.shape) > 20_000:
        return x
    axis = g.integer(0, x.rank - 1)
    if x.shape[axis] == 1:
        return g.Expand(x, [g.size(9) if k == axis else 1 for k in range(x.rank)])
    return g.Tile(x, [g.integer(2, 3) if k == axis else 1 for k in range(x.rank)])


MOVES = (transposed, sliced, reshaped, expanded)


@case
def transpose(g):
    return transposed(g, g.input(g.shape(g.integer(2, 7)), g.any_type()))


@case
def strided_slice(g):
    return sliced(g, g.input(g.shape(), g.any_type()))


@case
def chain_of_moves(g):
    """Passes merge such moves, or turn them into views."""
    values = [g.input(g.shape())]
    for _ in range(g.integer(2, 6)):
        values.append(g.pick(*MOVES, *MOVES, layers.arithmetic, layers.activation)(g, values[-1]))
    return values[-1], g.pick(*values)


@case
def concat(g):
    shape, dtype = g.shape(), g.any_type()
    axis = g.integer(0, len(shape) - 1)
    parts = []
    for _ in range(g.pick(1, 2, 2, 3, 5, 40)):
        shape[axis] = g.pick(0, 1, 2, 3, 4, 8, 16) if parts else shape[axis]
        part = g.operand(shape, dtype, constant=0.2 if parts else 0)
        parts.append(g.Relu(part) if dtype == "float32" and g.chance(0.4) else part)
        if math.prod(shape) > 30_000 and len(parts) > 1:
            break
    if g.chance(0.2):
        parts.append(g.pick(*parts))
    joined = g.Concat(*g.shuffled(parts), axis=axis)
    return [joined, g.pick(*parts)] if g.chance(0.3) else joined


@case
def split(g):
    shape, sizes = g.shape(empty=0), g.integers(g.integer(2, 4), 1, 9)
    axis = int(np.argmax(shape)) if math.prod(shape) > 2_000 else g.integer(0, len(shape) - 1)
    shape[axis] = sum(sizes)
    parts = g.Split(g.Neg(g.input(shape)), sizes, axis=axis, outputs=len(sizes))
    parts = [layers.epilogue(g, part) for part in parts]
    return g.Concat(*g.shuffled(parts), axis=axis) if g.chance() else parts


@case
def pad(g):
    mode = g.pick("constant", "constant", "edge", "reflect", "wrap")
    dtype = g.pick("float32", "float32", "int32", "uint8")
    x = g.input(g.shape(g.integer(1, 4), empty=0), dtype)
    widest = [3 if mode in ("constant", "edge") else min(size - 1, 3) for size in x.shape * 2]
    pads = [g.pick(0, g.integer(0, limit)) for limit in widest]
    if mode != "constant":
        return g.Pad(x, pads, mode=mode)
    if x.shape[0] > 2 and g.chance(0.3):
        pads[0] = -1
    return g.Pad(x, pads, g.operand([], dtype) if g.chance() else None)


def indices(g, shape, extent):
    return g.operand(shape, g.pick("int32", "int64"), -extent, extent - 1, constant=0.3)


@case
def gather(g):
    x = g.operand(g.shape(empty=0), g.any_type(), constant=0.2)
    axis = g.axis(x)
    picks = [g.pick(0, 1, 2, 2, 3, 3, 5, 5) for _ in range(g.integer(0, 2))]
    return g.Gather(x, indices(g, picks, x.shape[axis]), axis=axis)


@case
def look_up_table(g):
    dtype = g.pick("int8", "uint8")
    positions = g.Cast(
        g.input(g.shape(empty=0), dtype), to=g.pick(TensorProto.INT32, TensorProto.INT64)
    )
    return g.Gather(g.weights([256], g.pick("int8", "float32")), positions)


@case
def gather_elements(g):
    x = g.input(g.shape(empty=0), g.any_type())
    axis = g.axis(x)
    shape = [g.pick(size, size, g.integer(1, size)) for size in x.shape]
    shape[axis] = g.size(9)
    return g.GatherElements(x, indices(g, shape, x.shape[axis]), axis=axis)


@case
def gather_nd(g):
    x = g.input(g.shape(g.integer(2, 4), empty=0), g.any_type())
    batch = g.integer(0, x.rank - 1)
    extents = np.array(x.shape[batch : g.integer(batch + 1, x.rank)])
    shape = [*x.shape[:batch], *g.integers(g.integer(0, 2), 1, 4), len(extents)]
    tuples = g.input(shape, "int64", draw=lambda rng, shape: rng.integers(-extents, extents, shape))
    return g.GatherND(x, tuples, batch_dims=batch)


@case
def scatter_elements(g):
    dtype = g.pick("float32", "int32", "int64")
    x = g.input(g.shape(empty=0), dtype, -3, 3)
    axis = g.axis(x)
    shape = [g.integer(1, size) for size in x.shape]
    shape[axis] = g.size(5)
    updates = g.input(shape, dtype, -2, 2)
    reduction = g.pick("none", "add", "mul", "min", "max")
    where = indices(g, shape, x.shape[axis])
    return g.ScatterElements(x, where, updates, axis=axis, reduction=reduction)


@case
def scatter_nd(g):
    x = g.input(g.shape(empty=0))
    extents = x.shape[: g.integer(1, x.rank)]
    count = g.integer(1, min(math.prod(extents), 20))

    def distinct_tuples(rng, _):
        rows = rng.choice(math.prod(extents), count, replace=False)
        return np.stack(np.unravel_index(rows, extents), axis=-1)

    tuples = g.input([count, len(extents)], "int64", draw=distinct_tuples)
    updates = g.input([count, *x.shape[len(extents) :]])
    return g.ScatterND(x, tuples, updates, reduction=g.pick("none", "add", "max"))


@case
def non_zero(g):
    """The result's shape depends on the data, so it differs from run to run."""
    x = g.input(g.shape(g.integer(1, 3)))
    coordinates = g.NonZero(g.Greater(x, g.pick(0.0, 1.5, 9.0)))
    if 0 in x.shape:
        return coordinates
    return coordinates, g.Neg(g.GatherND(x, g.Transpose(coordinates, perm=[1, 0])))


@case
def depth_and_space(g):
    block = g.integer(2, 3)
    shape = [g.integer(1, 2), block * block * g.size(9), block * g.size(9), block * g.size(9)]
    x = layers.image(g, shape)
    if g.chance():
        return layers.either_layout(g, g.SpaceToDepth(x, blocksize=block))
    return layers.either_layout(g, g.DepthToSpace(x, blocksize=block, mode=g.pick("DCR", "CRD")))


@case
def swapped_halves(g):
    """As rotary embeddings turn their features, and slices that only look like that."""
    half, step, gap = g.size(33), g.pick(1, 1, 2), g.pick(0, 0, 0, 1)
    x = g.Abs(g.input([2, g.size(9), 3, 2 * half * step + g.pick(gap, 4)], g.float_type()))
    x = g.Transpose(x, perm=[0, 2, 1, 3]) if g.chance() else x
    u, v = (g.Slice(x, [n], [n + half * step], [3], [step]) for n in (0, half * step + gap))
    return g.Concat(g.Neg(v), u, axis=g.pick(3, 3, 3, 2))


@case
def map_of_copies(g):
    """A GPU's map reads through the slices, flips and transposes before it."""
    shape, dtype = [g.size(17), g.size(9), g.pick(4, 8, 12, 7)], g.float_type()
    operands = []
    for _ in range(2):
        order, first = g.pick([0, 1, 2], [1, 0, 2], [2, 0, 1]), g.pick(0, 4, 3)
        whole = [shape[order.index(k)] + (8 if k == order[2] else 0) for k in range(3)]
        x = g.Transpose(g.Softmax(g.input(whole, dtype)), perm=order)
        x = g.Slice(x, [first], [first + shape[2]], [2])
        operands.append(g.Slice(x, [-1], [-1000], [g.axis(x)], [-1]) if g.chance() else x)
    return g.Sub(*operands)
