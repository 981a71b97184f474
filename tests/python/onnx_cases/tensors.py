"""Operators that compute elementwise, move, pick or reduce."""

import numpy as np

from .case import Node, case, ints

INT64 = np.iinfo(np.int64)


def list_argument(d, since, name, values, x, **attributes):
    """A list that is an attribute before opset `since`, and then the second input."""
    if d.opset < since or values is None:
        return Node(x, **{name: values}, **attributes)
    return Node(x, ints(values), **attributes)


@case("Celu", "Elu", "HardSigmoid", "LeakyRelu", "Selu", "ThresholdedRelu")
def activation(d):
    return Node(3 * d.floats(*d.shape()), alpha=d.maybe(0.7))


@case("Max", "Mean", "Min", "Sum")
def variadic(d):
    shape = d.shape()
    starts = [d.int(0, len(shape)) if d.opset >= 8 else 0 for _ in range(d.int(1, 3))]
    return Node(*(d.floats(*shape[start:]) for start in starts))


@case("Clip")
def clip(d):
    x, low, high = d.floats(*d.shape()), d.maybe(np.float32(-0.3)), d.maybe(np.float32(0.5))
    return Node(x, min=low, max=high) if d.opset < 11 else Node(x, low, high)


@case("Dropout")
def dropout(d):
    return Node(d.floats(*d.shape()), outputs=2 if d.opset >= 12 else 1)


@case("Softmax", "LogSoftmax", "Hardmax", "Flatten")
def along_axis(d):
    shape = d.shape(2)
    return Node(d.floats(*shape), axis=d.maybe(d.axis(len(shape))))


@case("ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMax", "ReduceMean")
@case("ReduceMin", "ReduceProd", "ReduceSum", "ReduceSumSquare")
def reduce(d):
    shape = d.shape()
    x = d.uniform(0.1 if d.operator == "ReduceLogSum" else -1.5, 1.5, *shape)
    since = 13 if d.operator == "ReduceSum" else 18
    return list_argument(d, since, "axes", d.maybe(d.axes(len(shape))), x, keepdims=d.flag())


@case("ArgMax", "ArgMin")
def arg_reduce(d):
    shape = d.shape()
    x = d.integers(0, 2, *shape, dtype=np.float32)
    last = d.since(12, d.flag())
    return Node(x, axis=d.axis(len(shape)), keepdims=d.flag(), select_last_index=last)


@case("Squeeze", "Unsqueeze")
def squeeze(d):
    shape = d.shape(2)
    axes = d.axes(len(shape))
    for axis in axes:
        shape[axis] = 1
    x = d.floats(*shape)
    if d.operator == "Unsqueeze":
        return list_argument(d, 13, "axes", axes, x.squeeze(tuple(axes)))
    return list_argument(d, 13, "axes", d.maybe(axes), x)


@case("Split")
def split(d):
    sizes = d.ints(0, 3, 3)
    x = d.floats(2, sum(sizes) + 1)
    return list_argument(d, 13, "split", [*sizes, 1], x, axis=1, outputs=4)


@case("Slice")
def slice_(d):
    shape = d.shape()
    axes = d.axes(len(shape))
    starts = d.ints(-7, 7, len(axes))
    steps = [d.pick(-3, -1, 1, 2) if d.opset >= 10 else 1 for _ in axes]
    ends = [d.pick(d.int(-7, 7), INT64.max if step > 0 else INT64.min) for step in steps]
    if d.opset < 10:
        return Node(d.floats(*shape), starts=starts, ends=ends, axes=axes)
    return Node(d.floats(*shape), *map(ints, (starts, ends, axes, steps)))


@case("Pad")
def pad(d):
    x = d.floats(*d.ints(4, 6, 2))
    mode = d.pick("constant", "edge", "reflect", d.since(19, "wrap"))
    pads = d.ints(-1 if mode == "constant" else 0, 3, 4)
    if d.opset < 11:
        return Node(x, pads=pads, mode=mode, value=d.maybe(1.5))
    return Node(x, ints(pads), d.maybe(np.float32(1.5)), d.since(18, ints([-1, 0])), mode=mode)


@case("DepthToSpace", "SpaceToDepth")
def blocks(d):
    mode = d.since(11, d.pick("DCR", "CRD")) if d.operator == "DepthToSpace" else None
    return Node(d.floats(2, 36, 6, 12), blocksize=d.int(1, 3), mode=mode)


@case("Gather")
def gather(d):
    shape = d.shape()
    axis = d.axis(len(shape))
    indices = d.integers(-shape[axis], shape[axis] - 1, *d.pick([], [1], [2, 3]))
    return Node(d.floats(*shape), indices, axis=axis)


@case("OneHot")
def one_hot(d):
    indices = d.integers(-6 if d.opset >= 11 else 0, 6, 2, 3)
    return Node(indices, ints(5), np.float32([-1, 2]), axis=d.int(-1, 2))


@case("TopK")
def top_k(d):
    x, k = d.integers(0, 9, 6, 5, dtype=np.float32), d.int(1, 5)
    attributes = {"axis": d.axis(2), "largest": d.since(11, d.flag()), "outputs": 2}
    return Node(x, k=k, **attributes) if d.opset < 10 else Node(x, ints([k]), **attributes)


@case("NonZero")
def non_zero(d):
    return Node(d.integers(0, d.int(0, 2), *d.shape(), dtype=np.float32))


@case("Unique")
def unique(d):
    x = d.integers(0, 1, *d.shape(1, 3), dtype=np.float32)
    return Node(x, axis=d.maybe(d.axis(x.ndim)), sorted=d.flag(), outputs=4)


@case("Range")
def range_(d):
    dtype = d.pick(np.int64, np.int32, np.float32)
    return Node(dtype(d.int(-9, 9)), dtype(d.int(-9, 9)), dtype(d.pick(-2.5, -1, 1, 3.5)))


@case("NonMaxSuppression")
def suppress(d):
    boxes, scores = d.uniform(0.1, 1, 2, 12, 4), d.uniform(0, 1, 2, 3, 12)
    limits = ints([d.int(0, 14)]), np.float32([0.3]), d.maybe(np.float32([0.4]))
    return Node(boxes, scores, *limits, center_point_box=d.flag())


@case("Einsum")
def einsum(d):
    equation = d.pick(
        "abc,cd->dba", "ab,bc,cd", "aab->b", "...ab,...cb->...ac", "abc,abd->", "a,b->ab", "bAa"
    )
    extents = {letter: d.int(1, 4) for letter in "Aabcd."}
    terms = equation.split("->")[0].replace("...", "..").split(",")
    return Node(*(d.floats(*map(extents.get, term)) for term in terms), equation=equation)


@case("Det")
def det(d):
    n = d.int(1, 6)
    return Node(d.floats(*d.shape(0, 2), n, n))


@case("DFT")
def dft(d):
    inverse, axis = d.flag(), d.int(1, 2)
    x, length = d.floats(2, d.int(2, 9), d.int(2, 9), 1 + inverse), d.maybe(ints(d.int(2, 9)))
    attributes = {"inverse": inverse, "onesided": 0 if inverse else d.flag()}
    if d.opset < 20:
        return Node(x, length, axis=axis, **attributes)
    return Node(x, length, ints(axis), **attributes)


@case("STFT")
def stft(d):
    length = d.int(2, 12)
    window = d.maybe(d.floats(length))
    return Node(d.floats(2, 40, 1), ints(d.int(1, 7)), window, ints(length), onesided=d.flag())
