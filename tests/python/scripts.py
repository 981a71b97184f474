"""Small models with their inputs and options, for the programs in tests/embedding."""

import os
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

import decoders
import nnef_models
import numpy as np
import test_stages
import test_tensorflow_graphs
import test_tflite_control
from command_line import BUILD
from stream_suite import Net, random_net
from tflite_suite.writer import Model, table

PROGRAMS = Path(os.environ.get("RUNNEL_EMBEDDING_BUILD", BUILD)) / "tests" / "embedding"
F32 = np.float32


@dataclass
class Script:
    model: bytes
    feeds: list
    options: list = field(default_factory=list)

    def play(self, folder, *words, device="cpu", options=(), environment=None):
        """Runs the program that the first word names, and returns its lines of numbers."""
        (folder / "model").write_bytes(self.model)
        feeds = [folder / f"{i}.npz" for i in range(len(self.feeds))]
        for path, feed in zip(feeds, self.feeds, strict=True):
            np.savez(path, **feed)
        command = [PROGRAMS / words[0], *words[1:], folder / "model", device]
        command += ["threads=2", *self.options, *options, *feeds]
        result = subprocess.run(
            map(str, command), capture_output=True, text=True, env=os.environ | (environment or {})
        )
        assert result.returncode == 0, " ".join(map(str, command)) + "\n" + result.stderr
        return [[int(word) for word in line.split()] for line in result.stdout.splitlines()]


def random(*shape):
    return nnef_models.random(*shape)


def convolutions():
    """Large enough to use a second thread. Its third run is recorded, where a device can."""
    net = Net("convolutions")
    x = net.input(1, 8, None, 24)
    y = net.Relu(net.Conv(x, net.weights(16, 8, 3, 3, fan_in=72), pads=[1] * 4))
    y = net.Softmax(net.Gather(net.GlobalAveragePool(y), net.input(3, dtype=np.int64), axis=1))
    return Script(net.model(y), [net.feeds(length) for length in (24, 24, 24, 30)])


def stages(name):
    feeds = [{"x": random(rows, 3), "n": np.array(n)} for rows, n in [(3, 2), (3, 2), (4, 18)]]
    return Script(test_stages.build(test_stages.GRAPHS[name]), feeds)


def accumulator():
    """Its state is updated in place."""
    net = Net("accumulator")
    x, total = net.input(4), net.input(4)
    y = net.Add(total, net.Relu(x))
    return Script(net.model(y), [{x: random(4) + i} for i in range(4)], [f"state={y}={total}"])


def decoder(kind):
    feeds, total = [], 0
    for tokens in (3, 1, 1, 1):
        total += tokens
        ids = np.arange(total - tokens, total)[None]
        feeds.append({"input_ids": ids, "attention_mask": np.ones((1, total), np.int64)})
    pairs = [f"state={output}={past}" for output, past in decoders.pairs_of(kind).items()]
    return Script(decoders.decoder(kind), feeds, ["capacity=16", *pairs])


def tflite_variable():
    model = Model()
    test_tflite_control.initialize(model, total=np.ones(3, F32))

    def step(body, counter, x):
        test_tflite_control.accumulate(body, "total", x)
        return [x]

    main = model.main
    x = main.parameter(F32, [3], name="x")
    test_tflite_control.counting_loop(model, [x], [[3]], step)
    total = test_tflite_control.accumulate(main, "total", x)
    inputs = [total, main.constant(random(2, 3)), main.constant(random(2))]
    main.node("FULLY_CONNECTED", inputs, main.output(F32), table("FullyConnectedOptions"))
    return Script(model.bytes(), [{"x": random(3), "trips": np.int32(n)} for n in (2, 2, 0)])


def tensorflow(graph, *options):
    return Script(graph.bytes(), [{"x": F32([1, -2, 3])}, {"x": F32([-1, 2, -3])}], list(options))


def nnef():
    fragment = """fragment f(a: tensor<scalar>, n: integer[] = [1, 2]) -> (b: tensor<scalar>)
        { b = add_n([for i in n if i > 0 yield a * scalar(i)]); }"""
    body = "y = max_pool(conv(f(x), w, padding = [(1, 1)]), [1, 1, 2]);"
    feed = {"x": random(1, 2, 6)}
    files = nnef_models.model_files(body, feed, {"w": random(3, 2, 3)}, fragments=fragment)
    return Script(nnef_models.archive(files, "w:gz"), [feed, feed])


def stream(layer, seed=0, lanes=3):
    """Two pushes, of a length after which the model can end."""
    net = random_net(layer, seed, depth=1)
    axes = [f"axes={name}:{axis}" for name, axis in net.axes.items()]
    options = [f"{name}={value}" for name, value in net.options.items()]
    feeds = [net.feeds(12 * net.stride) for _ in range(2)]
    return Script(net.model(), feeds, [*axes, *options, f"lanes={lanes}"])


def one_step_filter():
    net = Net("filter", batch=1)
    y = net.Tanh(net.Conv(net.sequence(2), net.weights(2, 2, 3), pads=[2, 0]))
    return Script(net.model(y), [net.feeds(1)], ["axes=x:2", "pulse=1"])


SCRIPTS = {
    "convolutions": convolutions,
    "loop": lambda: stages("early exit"),
    "selection": lambda: stages("one selection after another"),
    "state": accumulator,
    "growing state": lambda: decoder("concat"),
    "tflite": tflite_variable,
    "tensorflow loop": lambda: tensorflow(test_tensorflow_graphs.running_sum_graph(), "outputs=y"),
    "tensorflow functions": lambda: tensorflow(test_tensorflow_graphs.function_graph()),
    "nnef": nnef,
    "stream": lambda: stream("conv"),
    "recurrent stream": lambda: stream("recurrent"),
}
