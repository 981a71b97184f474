"""The engines whose steps bench/stream.py times on one thread of the CPU."""

from __future__ import annotations

import itertools
import json
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import peers
import stream_caches
import stream_models
from peers import Tensors

import runnel

SOUND_PULSE = 128  # samples; a model of features takes one frame a step
CHECKED_STEPS = 512  # enough to leave the start behind


@dataclass
class Case:
    name: str
    path: Path
    inputs: Tensors  # whole sequences
    axes: dict[str, int]
    output_axes: dict[str, int]
    pulse: int
    step_path: Path | None = None  # the step that was written by hand, if any
    options: dict[str, Any] = field(default_factory=dict)

    def chunks(self) -> list[Tensors]:
        parts = {n: np.split(self.inputs[n], CHECKED_STEPS, k) for n, k in self.axes.items()}
        return [
            {**self.inputs, **{name: part[i].copy() for name, part in parts.items()}}
            for i in range(CHECKED_STEPS)
        ]

    def whole(self) -> Tensors:
        if self.path.suffix == ".onnx":
            return peers.onnx_runtime(self.path, self.inputs, 1)()
        return runnel.Session(self.path, "cpu", **self.options).run(self.inputs)


@dataclass
class Engine:
    """What is not timed is `prepare` on a chunk, and `read` on the result of `step`."""

    step: Callable[[Any], Any]
    delays: dict[str, int] = field(default_factory=dict)  # junk frames before each output
    prepare: Callable[[Tensors], Any] = lambda chunk: chunk
    read: Callable[[Any], Tensors] = lambda result: result


def workload(name: str) -> Case:
    model = stream_models.build(name)
    x = model.frames(1, CHECKED_STEPS * model.pulse).numpy()
    whole, step = stream_models.whole_path(name, model), stream_models.step_path(name, model)
    return Case(name, whole, {"x": x}, {"x": model.axis}, {"y": model.axis}, model.pulse, step)


def corpus(folder: Path) -> Iterator[Case]:
    """The models of a manifest.json that have a `stream` entry, with their inputs repeated."""
    for entry in json.loads((folder / "manifest.json").read_text()):
        if not (stream := entry.get("stream")):
            continue
        axes = stream.get("input_axes") or {stream["input"]: stream["axis"]}
        inputs = dict(np.load(folder / entry["name"] / "inputs.npz"))
        first = inputs[stream["input"]]
        pulse = SOUND_PULSE if first.size == first.shape[stream["axis"]] else 1
        for name, axis in axes.items():
            inputs[name] = inputs[name].take(range(CHECKED_STEPS * pulse), axis, mode="wrap")
        outputs = stream["output_axes"]
        options = {"shapes": {n: x.shape for n, x in inputs.items()}, "outputs": list(outputs)}
        yield Case(
            entry["name"], folder / entry["file"], inputs, axes, outputs, pulse, None, options
        )


def runnel_engine(case: Case) -> Engine:
    options = {"pulse": case.pulse, "threads": 1, **case.options}
    return Engine(runnel.Stream(case.path, case.axes, "cpu", **options).push)


def onnx_runtime_engine(case: Case) -> Engine:
    """Everything is bound beforehand, and two sets of caches take turns as inputs and outputs."""
    if case.path.suffix != ".onnx":
        raise ValueError("it reads only ONNX")
    model, delays = onnx.load(case.step_path or case.path), {}
    if not case.step_path:
        delays = stream_caches.with_caches(model, case.inputs, case.axes, case.pulse)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)

    own = len(case.inputs)
    fed = {port.name: np.zeros(port.shape, np.float32) for port in session.get_inputs()}
    names = [port.name for port in session.get_outputs()]
    made = dict(zip(names, session.run(names, fed), strict=True))
    caches = list(zip(list(fed)[own:], names[len(names) - len(fed) + own :], strict=True))
    if case.step_path:
        for (name, _), start in zip(caches, stream_models.build(case.name).caches(1), strict=True):
            fed[name][...] = start
    turned = {new: fed[old] for old, new in caches} | {old: made[new] for old, new in caches}
    bindings = []
    for arrays in (fed | made, fed | made | turned):
        bindings.append(binding := session.io_binding())
        for name, array in arrays.items():
            bind = binding.bind_ortvalue_input if name in fed else binding.bind_ortvalue_output
            bind(name, onnxruntime.OrtValue.ortvalue_from_numpy(array))
    turns = itertools.cycle(bindings)

    def step(chunk: Tensors) -> Tensors:
        for name, frames in chunk.items():
            fed[name][...] = frames
        session.run_with_iobinding(next(turns))
        return made

    return Engine(step, delays, read=lambda result: {n: y.copy() for n, y in result.items()})


def _tract_model(case: Case) -> Any:
    """With the symbol S for time, and numbers for all other extents."""
    import tract

    if ".nnef" in case.path.suffixes:
        model = tract.nnef().load(case.path)
        for i in range(model.input_count()):
            dims = map(str, model.input_fact(i).dims())
            extents = zip(dims, case.inputs[model.input_name(i)].shape, strict=True)
            symbols = {name: n for name, n in extents if name.isalpha() and name != "S"}
            model.transform(tract.SetSymbols(symbols))
        return model
    if case.path.suffix != ".onnx":
        raise ValueError("its Python package reads only ONNX and NNEF")
    content = onnx.load(case.path)
    content.graph.ClearField("value_info")
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        onnx.save(content, file.name)
        model = tract.onnx().load(file.name)
    for i in range(model.input_count()):
        name = model.input_name(i)
        shape = ["S" if k == case.axes[name] else n for k, n in enumerate(case.inputs[name].shape)]
        model.set_input_fact(i, ",".join([*map(str, shape), "f32"]))
    for i in range(model.output_count()):
        model.set_output_fact(i, None)
    return model.into_model()


def tract_engine(case: Case) -> Engine:
    import tract

    model = _tract_model(case)
    inputs = [model.input_name(i) for i in range(model.input_count())]
    model.transform(tract.Pulse(case.pulse, symbol="S"))
    delays = model.property("pulse.delay").to_numpy().tolist()
    return Engine(
        model.into_runnable().spawn_state().run,
        dict(zip(case.output_axes, delays, strict=True)),
        lambda chunk: [tract.Tensor.from_numpy(chunk[name]) for name in inputs],
        lambda result: {n: y.to_numpy() for n, y in zip(case.output_axes, result, strict=True)},
    )


PEERS = {"ONNX Runtime": onnx_runtime_engine, "tract": tract_engine}


def check(case: Case, engine: Engine, want: Tensors, skips_start: bool) -> None:
    """Raises unless the steps give the whole run's frames, or at least the last quarter."""
    pieces = [engine.read(engine.step(engine.prepare(chunk))) for chunk in case.chunks()]
    for name, axis in case.output_axes.items():
        got = np.concatenate([piece[name] for piece in pieces], axis).swapaxes(0, axis)
        got = got[engine.delays.get(name, 0) :]
        start = len(got) * 3 // 4 if skips_start else 0
        expected = want[name].swapaxes(0, axis)[start : len(got)]
        error = np.abs(got[start:] - expected).max() / np.abs(expected).max()
        if not error < 1e-3:
            raise ValueError(f"output {name!r} is off by {error:.2g} of its largest element")
