"""Cases of the StableHLO operators that have options."""

import numpy as np

from .case import generates, without
from .writer import table

NUMBERS = without("bool", "complex64")
COMBINERS = ("ADD", "MULTIPLY", "MAXIMUM", "MINIMUM")


def body(case, combiner):
    """A subgraph that combines two scalars, or else gives the second."""
    graph = case.model.subgraph()
    pair = [graph.parameter(case.dtype) for _ in range(2)]
    if combiner:
        graph.node(f"STABLEHLO_{combiner}", pair, graph.output(case.dtype))
    else:
        graph.returns(pair[1])
    return graph.index


def some_axes(case, rank, count):
    return sorted(case.rng.permutation(rank)[:count])


@generates("STABLEHLO_PAD")
def pad(case):
    shape = [extent + 2 for extent in case.shape(1, 3)]
    low, high, between = (case.rng.integers(least, 3, len(shape)) for least in (-1, -1, 0))
    options = table("StablehloPadOptions", edgePaddingLow=low, edgePaddingHigh=high)
    options.interiorPadding = between
    case.node([case.input(shape), case.input([])], options=options)


@generates("STABLEHLO_REDUCE_WINDOW", forms=NUMBERS)
def reduce_window(case):
    shape = [extent + 3 for extent in case.shape(1, 3)]
    options = table("StablehloReduceWindowOptions")
    for field in ("windowDimensions", "windowStrides", "baseDilations", "windowDilations"):
        setattr(options, field, case.rng.integers(1, 3, len(shape)))
    options.padding = case.rng.integers(0, 3, 2 * len(shape))
    options.bodySubgraphIndex = body(case, case.choice(*COMBINERS))
    case.node([case.input(shape, -1, 1), case.input([], -1, 1)], options=options)


class Windows:
    """Random windows of an operand, as a gather and a scatter describe them."""

    def __init__(self, case, overshoot):
        self.shape, self.batch = case.shape(1, 3), case.shape(1, 2, extent=3)
        rank = len(self.shape)
        self.collapsed = some_axes(case, rank, case.int(0, rank - 1))
        self.sizes = [
            1 if i in self.collapsed else case.int(1, n) for i, n in enumerate(self.shape)
        ]
        kept = [size for i, size in enumerate(self.sizes) if i not in self.collapsed]
        self.axes = some_axes(case, len(self.batch) + len(kept), len(kept))
        self.paired = list(self.batch)  # the shape of the result, or of the updates
        for axis, size in zip(self.axes, kept, strict=True):
            self.paired.insert(axis, size)
        self.index_map = case.rng.permutation(rank)[: case.int(1, rank)]
        room = np.subtract(self.shape, self.sizes)[self.index_map]
        starts = case.rng.integers(0, room + 1 + overshoot, [*self.batch, len(room)])
        self.vector_axis = case.int(0, len(self.batch))
        self.starts = case.ints(np.moveaxis(starts, -1, self.vector_axis).copy(), wide=True)


@generates("STABLEHLO_GATHER")
def gather(case):
    windows = Windows(case, overshoot=2)
    options = table(
        "StablehloGatherOptions",
        offsetDims=windows.axes,
        collapsedSliceDims=windows.collapsed,
        startIndexMap=windows.index_map,
        indexVectorDim=windows.vector_axis,
        sliceSizes=windows.sizes,
    )
    case.node(
        [case.input(windows.shape), windows.starts], case.output(shape=windows.paired), options
    )


@generates("STABLEHLO_SCATTER", forms=NUMBERS)
def scatter(case):
    windows = Windows(case, overshoot=1)
    options = table(
        "StablehloScatterOptions",
        updateWindowDims=windows.axes,
        insertedWindowDims=windows.collapsed,
        scatterDimsToOperandDims=windows.index_map,
        indexVectorDim=windows.vector_axis,
        updateComputationSubgraphIndex=body(case, case.choice(None, *COMBINERS)),
    )
    case.node(
        [case.input(windows.shape), windows.starts, case.input(windows.paired, -1, 1)],
        options=options,
    )
