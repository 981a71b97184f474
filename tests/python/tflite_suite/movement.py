"""Cases of operators that move elements: reshaping, slicing, padding and indexing."""

import math

import numpy as np

from .case import FORMS, generates, without
from .writer import table, type_code


@generates("SHAPE", "RANK")
def measure(case):
    dtype = case.choice(np.int32, np.int64) if case.op == "SHAPE" else np.int32
    options = table("ShapeOptions", outType=type_code(dtype)) if case.op == "SHAPE" else None
    case.node([case.input(case.shape())], case.graph.output(dtype), options)


@generates("BROADCAST_ARGS", forms=("int32", "int64"))
def broadcast_args(case):
    shape = case.shape()
    shapes = [[case.choice(extent, 1) for extent in shape][skipped:] for skipped in (0, 1)]
    case.node([case.graph.input(dims or [1], case.dtype) for dims in shapes])


@generates("RESHAPE")
def reshape(case):
    shape = case.shape()
    target = [int(extent) for extent in case.rng.permutation([*shape, 1])]
    target[case.axis(len(target))] = -1
    if case.flag():
        case.node([case.input(shape), case.ints(target)])
    else:
        case.node([case.input(shape)], options=table("ReshapeOptions", newShape=target))


@generates("SQUEEZE")
def squeeze(case):
    shape = case.shape(2, 5, extent=2)
    axes = [i - len(shape) * case.flag() for i, n in enumerate(shape) if n == 1 and case.flag()]
    case.node([case.input(shape)], options=table("SqueezeOptions", squeezeDims=axes))


@generates("EXPAND_DIMS")
def expand_dims(case):
    shape = case.shape()
    case.node([case.input(shape), case.ints(case.axis(len(shape) + 1))])


@generates("TRANSPOSE")
def transpose(case):
    shape = case.shape(1, 5)
    case.node([case.input(shape), case.ints(case.rng.permutation(len(shape)))])


@generates("REVERSE_V2")
def reverse(case):
    shape = case.shape()
    first = case.int(0, len(shape) - 1)
    case.node([case.input(shape), case.ints(range(first, case.int(first + 1, len(shape))))])


@generates("TILE")
def tile(case):
    shape = case.shape(1, 3)
    case.node([case.input(shape), case.ints([case.int(1, 3) for _ in shape], wide=True)])


@generates("BROADCAST_TO")
def broadcast_to(case):
    shape = case.shape(2, 5)
    x = case.input([case.choice(extent, 1) for extent in shape[1:]])
    case.node([x, case.ints(shape, wide=True)], version=2)


@generates("FILL")
def fill(case):
    case.node([case.ints(case.shape(), wide=True), case.input([])])


# LiteRT fills diagonals of the other types as if they were float32.
DIAGONAL_FORMS = without("float16", "bfloat16", "float64", "complex64", "bool", "uint16")


@generates("MATRIX_DIAG", forms=DIAGONAL_FORMS)
@generates("ZEROS_LIKE")
def one_input(case):
    case.node([case.input(case.shape())])


@generates("RANGE")
def arange(case):
    sign = case.choice(1, -1) if case.dtype.kind != "u" else 1
    bounds = [(0, 1), (2, 4), (0.2, 1)]
    case.node(
        [
            case.input([], *sorted((sign * low, sign * high - (sign < 0) * 0.2)))
            for low, high in bounds
        ]
    )


@generates("CONCATENATION")
def concatenation(case):
    shape = case.shape()
    axis, inputs = case.axis(len(shape)), []
    rescales = case.form == "q_uint8"  # the only form in which LiteRT takes other scales
    for _ in range(case.int(1, 4)):
        shape[axis] = case.int(1, 4)
        inputs.append(case.input(shape, scale=case.new_scale() if rescales else None))
    case.node(inputs, options=table("ConcatenationOptions", axis=axis))


@generates("PACK")
def pack(case):
    shape, count = case.shape(0, 3), case.int(1, 4)
    options = table("PackOptions", valuesCount=count, axis=case.axis(len(shape) + 1))
    case.node([case.input(shape) for _ in range(count)], options=options)


@generates("UNPACK")
def unpack(case):
    shape = case.shape()
    axis = case.axis(len(shape))
    outputs = [case.output() for _ in range(shape[axis])]
    case.node([case.input(shape)], outputs, table("UnpackOptions", num=len(outputs), axis=axis))


@generates("SPLIT")
def split(case):
    shape, outputs = case.shape(), [case.output() for _ in range(case.int(1, 3))]
    axis = case.axis(len(shape))
    shape[axis] *= len(outputs)
    options = table("SplitOptions", numSplits=len(outputs))
    case.node([case.ints(axis), case.input(shape)], outputs, options)


@generates("SPLIT_V")
def split_v(case):
    shape, sizes = case.shape(), case.shape(1, 3)
    axis = case.axis(len(shape))
    shape[axis] = sum(sizes)
    sizes[case.axis(len(sizes))] = -1
    inputs = [case.input(shape), case.ints(sizes, wide=True), case.ints(axis)]
    case.node(inputs, [case.output() for _ in sizes], table("SplitVOptions", numSplits=len(sizes)))


@generates("SLICE")
def slice_(case):
    shape = case.shape(1, 5)
    starts = [case.int(0, extent - 1) for extent in shape]
    sizes = [case.int(0, n - start) or -1 for n, start in zip(shape, starts, strict=True)]
    case.node([case.input(shape), case.ints(starts), case.ints(sizes)])


@generates("STRIDED_SLICE")
def strided_slice(case):
    shape = case.shape(1, 4, extent=6)
    options, entries, axis = table("StridedSliceOptions"), [], 0
    while axis < len(shape):
        bit, extent, kind = 1 << len(entries), shape[axis], case.int(0, 7)
        entry = (
            case.int(-extent - 1, extent),
            case.int(-extent - 1, extent + 1),
            case.choice(1, 2, -1, -2),
        )
        if kind == 0 and not options.newAxisMask:
            options.newAxisMask |= bit
            axis -= 1
        elif kind == 1 and not options.ellipsisMask:
            options.ellipsisMask |= bit
            axis += case.int(0, len(shape) - axis - 1)
        elif kind <= 3:
            options.shrinkAxisMask |= bit
            index = case.axis(extent)
            entry = index, index + 1, 1
        else:
            options.beginMask |= bit * bool(case.int(0, 2))
            options.endMask |= bit * bool(case.int(0, 2))
        entries.append(entry)
        axis += 1
    columns = [case.ints(column) for column in zip(*entries, strict=True)]
    case.node([case.input(shape), *columns], options=options)


@generates("DYNAMIC_UPDATE_SLICE")
def dynamic_update_slice(case):
    shape = case.shape()
    update = case.input([case.choice(extent, case.int(1, extent)) for extent in shape])
    case.node([case.input(shape), update, case.ints([case.int(-1, n) for n in shape], wide=True)])


@generates("PAD", "PADV2")
def pad(case):
    shape = case.shape(1, 5, extent=4)
    inputs = [case.input(shape), case.ints(case.rng.integers(0, 3, (len(shape), 2)), wide=True)]
    case.node(inputs + ([case.input([1])] if case.op == "PADV2" else []))


@generates("MIRROR_PAD")
def mirror_pad(case):
    shape, mode = case.shape(), case.int(0, 1)
    amounts = [[case.int(0, extent - 1 + mode) for _ in range(2)] for extent in shape]
    case.node([case.input(shape), case.ints(amounts)], options=table("MirrorPadOptions", mode=mode))


@generates("DILATE")
def dilate(case):
    shape = case.shape(1, 3)
    case.node([case.input(shape), case.ints([case.int(1, 3) for _ in shape]), case.input([])])


@generates("SPACE_TO_DEPTH", "DEPTH_TO_SPACE")
def space_and_depth(case):
    size, to_depth = case.int(1, 3), case.op == "SPACE_TO_DEPTH"
    shape = np.multiply(case.shape(4, 4, 3), [1, size, size, 1] if to_depth else [1, 1, 1, size**2])
    options = table("SpaceToDepthOptions" if to_depth else "DepthToSpaceOptions", blockSize=size)
    case.node([case.input(shape)], options=options)


@generates("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND")
def space_and_batch(case):
    block = case.shape(1, 2, extent=3)
    blocks = [case.int(3, 4) for _ in block]
    amounts = case.rng.integers(0, 2, (len(block), 2))
    if case.op == "SPACE_TO_BATCH_ND":
        shape = [case.int(1, 2), *(np.multiply(blocks, block) - amounts.sum(axis=1))]
    else:
        shape = [case.int(1, 2) * math.prod(block), *blocks]
    case.node([case.input([*shape, case.int(1, 3)]), case.ints(block), case.ints(amounts)])


@generates("GATHER")
def gather(case):
    shape = case.shape()
    axis = case.int(0, len(shape) - 1)
    batch = case.int(0, axis)
    picks = case.rng.integers(0, shape[axis], shape[:batch] + case.shape(0, 2))
    options = table("GatherOptions", axis=axis - len(shape) * case.flag(), batchDims=batch)
    indices = case.graph.input(picks, case.choice(np.int16, np.int32, np.int64))
    case.node([case.input(shape), indices], options=options)


def coordinates(case, shape):
    """Coordinates on some leading axes of `shape`."""
    depth = case.int(1, len(shape))
    return case.rng.integers(0, shape[:depth], [*case.shape(1, 2), depth])


@generates("GATHER_ND")
def gather_nd(case):
    shape = case.shape()
    case.node([case.input(shape), case.ints(coordinates(case, shape), wide=True)])


@generates("SCATTER_ND")
def scatter_nd(case):
    shape = case.shape()
    indices = coordinates(case, shape)
    updates = case.input([*indices.shape[:-1], *shape[indices.shape[-1] :]], -1, 1)
    case.node([case.ints(indices), updates, case.ints(shape)])


@generates("SPARSE_TO_DENSE")
def sparse_to_dense(case):
    shape = case.shape()
    flat = np.unique(case.rng.integers(0, math.prod(shape), 4))
    indices = flat if len(shape) == 1 else np.transpose(np.unravel_index(flat, shape))
    values = case.input(case.choice([], [len(flat)]))
    case.node([case.ints(indices), case.ints(shape), values, case.input([])])


TABLES = ("float32/int8", "float32/int8 per channel", "float32/int4", "float32/int4 per channel")


@generates("EMBEDDING_LOOKUP", forms=(*FORMS, *TABLES))
def embedding_lookup(case):
    shape, case.slack = [case.int(2, 9), 2 * case.int(1, 5)], 0
    case.node([case.ints(case.rng.integers(0, shape[0], case.int(1, 6))), case.weights(shape)[0]])


@generates("REVERSE_SEQUENCE")
def reverse_sequence(case):
    shape = case.shape(2, 4)
    time, batch = case.rng.permutation(len(shape))[:2]
    lengths = case.ints(case.rng.integers(1, shape[time] + 1, shape[batch]), wide=True)
    options = table("ReverseSequenceOptions", seqDim=time, batchDim=batch)
    case.node([case.input(shape), lengths], options=options)


@generates("SEGMENT_SUM")
def segment_sum(case):
    shape = case.shape()
    ids = np.cumsum([0, *case.rng.integers(0, 2, shape[0] - 1)])
    case.node([case.input(shape), case.ints(ids)])


@generates(*(f"UNSORTED_SEGMENT_{kind}" for kind in ("SUM", "PROD", "MAX", "MIN")))
def unsorted_segment(case):
    shape, count = case.shape(1, 3, extent=3), case.int(1, 4)
    ids = case.rng.integers(-1, count, shape[: case.int(1, len(shape))])
    case.node([case.input(shape, -0.5, 0.5), case.ints(ids), case.ints([count])])


@generates("ONE_HOT")
def one_hot(case):
    shape, depth = case.shape(0, 3), case.int(1, 5)
    indices = case.ints(case.rng.integers(-1, depth + 1, shape), wide=True)
    options = table("OneHotOptions", axis=case.int(-1, len(shape)))
    case.node([indices, case.ints(depth), case.input([]), case.input([])], options=options)


@generates("MATRIX_SET_DIAG", forms=DIAGONAL_FORMS)
def matrix_set_diag(case):
    shape = case.shape(2, 4)
    case.node([case.input(shape), case.input([*shape[:-2], min(shape[-2:])])])


@generates("BUCKETIZE")
def bucketize(case):
    bounds = np.sort(case.rng.integers(-8, 9, case.int(1, 6)) / 2).astype(np.float32)
    options = table("BucketizeOptions", boundaries=bounds)
    case.node([case.input(case.shape())], case.graph.output(np.int32), options)


@generates("WHERE")
def where(case):
    case.node([case.input(case.shape(), -0.3, 0.3)], case.graph.output(np.int64))


@generates("UNIQUE")
def unique(case):
    index_type = case.choice(np.int32, np.int64)
    x = case.graph.input(case.rng.choice(case.values([6]), case.int(1, 20)), scale=case.scale)
    outputs = [case.output(), case.graph.output(index_type)]
    case.node([x], outputs, table("UniqueOptions", idxOutType=type_code(index_type)))
