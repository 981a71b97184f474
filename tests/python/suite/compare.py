"""The outside oracle, and how close results must be."""

import numpy as np
import onnxruntime
from onnx.reference import ReferenceEvaluator
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel

# The error allowed, as shares of the element and of its tensor's typical magnitude (at least 1).
# The second covers sums that cancel.
FLOAT32_TOLERANCE = (1e-4, 3e-5)
FLOAT16_TOLERANCE = (1e-2, 1e-2)

# Requantising in another way moves only values that are next to a tie.
MOST_MOVED = 0.02


def oracle(graph):
    """A function from inputs to outputs: ONNX Runtime, or onnx's evaluator where that cannot be."""
    model = graph.model()
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    try:
        engine = graph.onnxruntime_is_right and onnxruntime.InferenceSession(
            model.SerializeToString(), options, providers=["CPUExecutionProvider"]
        )
    except NoKernel:
        engine = None
    engine = engine or ReferenceEvaluator(model)
    names = [y.name for y in graph.outputs]

    @np.errstate(all="ignore")  # some cases make NaN on purpose
    def run(inputs):
        return dict(zip(names, map(np.asarray, engine.run(names, inputs)), strict=True))

    return run


def wrong_floats(got, want, half):
    relative, absolute = FLOAT16_TOLERANCE if half else FLOAT32_TOLERANCE
    finite = want[np.isfinite(want)].astype(np.float64)
    typical = max(np.sqrt(np.mean(finite**2)) if finite.size else 0, 1)
    got, want = got.astype(np.float64), want.astype(np.float64)
    return ~np.isclose(got, want, relative, absolute * typical, equal_nan=True)


def wrong_integers(got, want, slack):
    moved = got != want
    if slack and moved.sum() <= MOST_MOVED * want.size + 2:
        return np.abs(got.astype(np.int64) - want) > slack
    return moved


def difference(got, want, half=False, slack=0):
    """Says how two arrays differ, or returns None if they agree."""
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
    is_float = want.dtype.kind == "f"
    wrong = wrong_floats(got, want, half) if is_float else wrong_integers(got, want, slack)
    if not wrong.any():
        return None
    places = [tuple(place) for place in np.argwhere(wrong)[:4].tolist()]
    examples = ", ".join(f"{list(at)} is {got[at]}, not {want[at]}" for at in places)
    return f"is wrong in {wrong.sum()} of {wrong.size} elements: {examples}"
