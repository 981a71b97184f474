"""The runnel command: its usage, reports, labels and saved outputs."""

import io
import itertools
import json
import os
import re
import resource
import zipfile

import numpy as np
import pytest
from command_line import Command
from numpy.testing import assert_array_equal
from onnx import helper
from small_models import difference, identity, model, one_node, port
from stream_suite import Net
from stream_suite.layers import convolve

import runnel


@pytest.fixture
def command(tmp_path):
    return Command(tmp_path)


def test_help_and_version(command):
    overview = command("--help").stdout
    for name in ("devices", "inspect", "run", "bench"):
        assert name in overview
        assert command(name, "--help").stdout.startswith(f"usage: runnel {name}")
    for flag in ("--labels", "--threads", "--cache-dir"):
        assert flag in command("run", "-h").stdout
    assert command("--version").stdout == f"runnel {runnel.__version__}\n"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "usage"),
        ("walk", "'walk'"),
        ("run", "needs a model"),
        ("devices m", "'m'"),
        ("run m --runs 3", "--runs"),
        ("run m --device", "needs a value"),
        ("run m --json=1", "no value"),
        ("run m --threads many", "many"),
        ("run m --mean 1,,2", "1,,2"),
        ("run m --top 1.5", "1.5"),
        ("run m -o out.npy", ".npz"),
        ("bench m --seconds -1", "-1"),
    ],
)
def test_wrong_usage_exits_with_2(command, line, cause):
    result = command(*line.split(), status=2)
    assert cause in result.stderr and result.stdout == ""


def test_failures_exit_with_1(command):
    assert "model.onnx" in command.failure()
    command.use(difference())
    assert "'a'" in command.failure()
    assert "absent.npy" in command.failure("absent.npy")
    np.savez(command.folder / "in.npz", a=np.float32([1]), b=np.float32([1]))
    assert "cuda:99" in command.failure("in.npz", "--device", "cuda:99")
    assert "nowhere/out.npz" in command.failure("in.npz", "-o", "nowhere/out.npz")


def test_devices(command):
    listed = json.loads(command("devices", "--json").stdout)
    assert listed == runnel.devices(missing=True)
    for line, info in zip(command("devices").stdout.splitlines(), listed, strict=True):
        assert line.startswith(info["name"])
        assert (info["problem"] or info["description"]) in line


def test_inspect(command):
    command.use(one_node("Neg", np.float32, ["batch", 3], metadata={"author": "Zoë"}))
    report = command.report("inspect")
    assert report["inputs"][0]["shape"] == [-1, 3]
    assert report["inputs"][0]["labels"] == ["batch", None]
    assert report["operators"] == [{"name": "Neg", "count": 1, "problem": None}]
    assert report["metadata"]["author"] == "Zoë"
    assert [step["device"] for step in report["plan"]["steps"]] == ["cpu"]
    text = command("inspect", "model.onnx").stdout
    assert all(part in text for part in ("float32[batch,3]", "Neg", "Zoë", "1 steps"))


def test_inspect_lists_every_unknown_operator(command):
    nodes = [helper.make_node("Foo", ["x"], ["t"]), helper.make_node("Bar", ["t"], ["y"])]
    command.use(model(nodes, [port("x", "f4", [1])], [port("y", "f4", [1])]))
    report = json.loads(command("inspect", "model.onnx", "--json").stdout)
    assert {entry["name"] for entry in report["operators"] if entry["problem"]} == {"Foo", "Bar"}
    assert report["plan"] is None
    message = command("inspect", "model.onnx", "--device", "cpu", status=1).stderr
    assert "Foo" in message and "Bar" in message


def test_names_are_escaped(command):
    name = 'é"\\\n\x1b[2J\x9b\u202e?'
    data = one_node("Neg", np.float32, [name], names=(name, "y"), metadata={name: name})
    command.use(data.replace(b"\xae?", b"\xae\xff"))
    assert command.report("inspect")["inputs"][0]["name"] == name[:-1] + "\ufffd"
    escaped = r'é"\\x0a\x1b[2J\xc2\x9b\xe2\x80\xae\xff'
    reports = [command(verb, "model.onnx", "-d", "cpu").stdout for verb in ("inspect", "bench")]
    for text in (*reports, command.failure()):
        assert escaped in text and "\x1b" not in text


def test_bench(command):
    command.use(one_node("Tanh", np.float32, ["batch", "length"]))
    report = command.report("bench", "--runs", "7", "--profile", "--shapes", "x:-1,4096")
    assert report["inputs"][0]["shape"] == [1, 4096]
    times = report["host_to_host"]
    assert times.pop("runs") == 7
    assert list(times.values()) == sorted(times.values()) and times["min"] > 0
    assert report["device_resident"] is None
    assert all(step["seconds"] > 0 for step in report["plan"]["steps"])
    text = command("bench", "model.onnx", "--seconds=0.01", "--profile").stdout
    assert all(part in text for part in ("median", "p99", "GFLOP/s", "guessed"))


def test_bench_on_a_gpu_also_times_resident_tensors(command, gpu):
    command.use(difference([64]))
    report = command.report("bench", "--runs=3", "--strict", "--profile", "--device", gpu)
    assert report["device"].startswith(gpu)
    assert report["host_to_host"]["runs"] == report["device_resident"]["runs"] == 3


def test_run_gives_the_outputs_of_a_fresh_state(command):
    command.use(difference([1]))
    np.save(command.folder / "b.npy", np.float32([2]))
    assert command.outputs("b=b.npy", "--state", "y=a")["y"] == [-2]


@pytest.mark.parametrize(
    "array", [np.float16(3), np.ones((2, 0, 3), "i8"), np.eye(3, dtype=bool), np.complex64([1j])]
)
def test_saved_outputs(command, array):
    command.use(identity(array.dtype, array.shape, names=("x", "tête/out:0")))
    np.save(command.folder / "x.npy", array)
    assert_array_equal(command.outputs("x.npy")["tête/out:0"], array, strict=True)
    with zipfile.ZipFile(command.folder / "out.npz") as archive:
        assert archive.testzip() is None


def test_a_failed_run_leaves_the_output_file_alone(command):
    command.use(difference())
    (command.folder / "out.npz").write_text("earlier")
    command.failure("-o", "out.npz")
    assert (command.folder / "out.npz").read_text() == "earlier"
    assert {path.name for path in command.folder.iterdir()} == {"model.onnx", "out.npz"}


def test_a_write_that_fails_midway_leaves_the_output_file_alone(command):
    command.use(identity(np.float32, [10_000]))
    np.save(command.folder / "x.npy", np.ones(10_000, np.float32))
    (command.folder / "out.npz").write_text("earlier")

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    result = command("run", "model.onnx", "x.npy", "-o", "out.npz", status=1, preexec_fn=limit)
    assert "cannot write" in result.stderr and "too large" in result.stderr
    assert (command.folder / "out.npz").read_text() == "earlier"
    assert {path.name for path in command.folder.iterdir()} == {"model.onnx", "x.npy", "out.npz"}


def test_an_output_file_keeps_its_link_and_its_mode(command):
    command.use(identity(np.float32, [1]))
    np.save(command.folder / "x.npy", np.float32([7]))
    target = command.folder / "private.npz"
    target.touch(0o600)
    (command.folder / "out.npz").symlink_to(target)
    assert command.outputs("x.npy")["y"] == [7]
    assert (command.folder / "out.npz").is_symlink()
    assert target.stat().st_mode & 0o777 == 0o600


def test_a_pipe_is_written_to_and_not_replaced(command):
    command.use(identity(np.float32, [1]))
    np.save(command.folder / "x.npy", np.float32([7]))
    os.mkfifo(command.folder / "out.npz")
    with open(os.open(command.folder / "out.npz", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        command("run", "model.onnx", "x.npy", "-o", "out.npz")
        assert np.load(io.BytesIO(pipe.read()))["y"] == [7]


def test_paths_with_spaces_and_accents(command):
    folder = command.folder / "mes modèles, été 模型"
    folder.mkdir()
    (folder / "réseau 1.onnx").write_bytes(identity(np.float32, [1, 2]))
    (folder / "noms des espèces").write_text("âne\nbœuf")
    np.save(folder / "entrée 1.npy", np.float32([[1, 2]]))
    words = [folder / "réseau 1.onnx", folder / "entrée 1.npy", "-o", folder / "à voir.npz"]
    assert "bœuf" in command("run", *words, "--labels", folder / "noms des espèces").stdout
    assert np.load(folder / "à voir.npz")["y"].tolist() == [[1, 2]]
    assert runnel.Model(folder / "réseau 1.onnx").format == "onnx"


def best_labels(command, scores, *words, metadata=None):
    command.use(identity(np.float32, [1, len(scores)], metadata=metadata))
    np.save(command.folder / "scores.npy", np.float32([scores]))
    return [entry["label"] for entry in command.report("run", "scores.npy", *words)["classes"]]


@pytest.mark.parametrize(
    "text",
    [
        "ant\nbee\ncow",
        "\ufeffant\r\nbee \r\ncow\r\n\r\n",
        "ant\rbee\rcow\r",
        "0 ant\n1  bee\n2\tcow\n",
        "\ufeff0: ant\n1: bee\n2: cow\n",
        "1,ant\n2,bee\n3,cow\n",
    ],
)
def test_label_files(command, text):
    (command.folder / "labels.txt").write_bytes(text.encode())
    assert best_labels(command, [1, 3, 2], "--labels", "labels.txt") == ["bee", "cow", "ant"]


@pytest.mark.parametrize("labels", [["0", "1", "2"], ["20 km/h", "30 km/h", "50 km/h"]])
def test_labels_that_start_with_numbers(command, labels):
    assert best_labels(command, [3, 2, 1], metadata={"labels": "\n".join(labels)}) == labels


@pytest.mark.parametrize("listed", [1000, 1001])
@pytest.mark.parametrize("scored", [1000, 1001])
def test_background_class(command, listed, scored):
    names = ["background", *(f"class{i}" for i in range(1000))]
    (command.folder / "labels.txt").write_text("\n".join(names[-listed:]))
    scores = np.zeros(1001)
    scores[[286, 1, 1000, 5]] = 3, 2, 1, np.nan
    best = best_labels(command, scores[-scored:], "--labels=labels.txt", "--top=3")
    assert best == ["class285", "class0", "class999"]


def test_labels_that_do_not_fit(command):
    assert best_labels(command, [1, 2, 3], metadata={"labels": "ant\nbee"}) == []
    for data, cause in [(b"ant\nbee", "2 classes"), ("a\nb\nc".encode("utf-16"), "UTF-16")]:
        (command.folder / "labels.txt").write_bytes(data)
        assert cause in command.failure("scores.npy", "--labels", "labels.txt")


def diamond(command):
    """Two convs, one with an awkward name, that meet in a third."""
    net = Net("diamond", batch=1)
    x = net.sequence(4)
    left, right = convolve(net, x, 3, 4, name='say "\\\x1b'), convolve(net, x, 3, 4, name="right")
    command.use(net.model(net.Conv(net.Concat(left, right, axis=2), net.weights(4, 4, 3))))


def test_dot_draws_what_each_step_reads(command):
    diamond(command)
    drawing = command("inspect", "model.onnx", "--device=reference", "--dot").stdout
    names = dict(re.findall(r'(\d+) \[fillcolor=lightblue, label="(.*)\\n', drawing))
    edges = {(names[a], names[b]) for a, b in re.findall(r"(\d+) -> (\d+);", drawing)}
    awkward = r"say \"\\?"
    assert {edge for edge in edges if edge[0] != edge[1]} == {
        (awkward, "Concat2"),
        ("right", "Concat2"),
        ("Concat2", "Conv3"),
    }


def test_trace_has_the_profiled_steps_end_to_end(command):
    diamond(command)
    steps = command.report("bench", "--runs=1", "--trace=trace.json")["plan"]["steps"]
    events = json.loads((command.folder / "trace.json").read_text())["traceEvents"]
    assert [event["name"] for event in events] == [step["name"] for step in steps]
    assert [event["dur"] for event in events] == pytest.approx([s["seconds"] * 1e6 for s in steps])
    assert all(a["ts"] + a["dur"] <= b["ts"] for a, b in itertools.pairwise(events))
