"""runnel stream, inspect --axis, and examples/stream.c."""

import subprocess
import wave

import numpy as np
import pytest
from command_line import BUILD, PROGRAM, Command
from stream_suite import Net, assert_frames_equal
from stream_suite.layers import convolve

WORDS = ("stream", "model.onnx", "--device=cpu", "--axis", "x:2")


@pytest.fixture
def command(tmp_path):
    return Command(tmp_path)


def filter_net(command, channels, batch=1):
    """A conv that looks one frame ahead."""
    net = Net("filter", batch=batch)
    net.outputs = [convolve(net, net.sequence(channels), 4, channels, pads=[2, 1], name="smooth")]
    command.use(net.model())
    return net


def saved(command):
    with np.load(command.folder / "out.npz") as archive:
        return dict(archive)


def test_streams_an_array(command):
    net = filter_net(command, 3, batch=2)
    feeds = net.feeds(5000)
    np.save(command.folder / "x.npy", feeds["x"])
    report = command.report("stream", "x.npy", "--axis=x:2", "--pulse=7", "-o", "out.npz")
    assert_frames_equal(saved(command), net.whole(feeds))
    assert (report["frames"], report["stream"]["pulse"], report["stream"]["latency"]) == (
        5000,
        7,
        1,
    )


def test_sound_files_and_piped_samples_agree(command):
    net = filter_net(command, 2)
    samples = net.rng.integers(-30000, 30000, (5000, 2), np.int16)
    with wave.open(str(command.folder / "in.wav"), "wb") as file:
        file.setparams((2, 2, 16000, 0, "NONE", ""))
        file.writeframes(samples.tobytes())
    want = net.whole({"x": samples.T[None].astype(np.float32) / 32768})
    command(*WORDS, "in.wav", "-o", "out.npz")
    assert_frames_equal(saved(command), want)

    (command.folder / "out.npz").unlink()
    words = [PROGRAM, *WORDS, "-", "--pcm", "-o", "out.npz"]
    subprocess.run(words, input=samples.tobytes(), cwd=command.folder, check=True)
    assert_frames_equal(saved(command), want)


def test_writes_frames_before_the_input_ends(command):
    net = filter_net(command, 2)
    feeds = net.feeds(20)
    frames = feeds["x"][0].T
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": command.folder}
    with subprocess.Popen([PROGRAM, *WORDS, "-"], **pipes) as process:
        process.stdin.write(frames[:5].tobytes())
        process.stdin.flush()
        early = process.stdout.read(frames[:4].nbytes)
        process.stdin.write(frames[5:].tobytes())
        process.stdin.close()
        got = np.frombuffer(early + process.stdout.read(), np.float32).reshape(-1, 2)
    assert process.returncode == 0
    assert_frames_equal({"smooth_0": got.T[None]}, net.whole(feeds))


def test_failures_name_the_cause(command):
    filter_net(command, 2)
    assert "needs --axis" in command("stream", "model.onnx", "-", status=2).stderr
    assert "input 'x' is missing" in command(*WORDS, status=1).stderr
    words = [PROGRAM, *WORDS, "-"]
    cut = subprocess.run(words, input=bytes(11), cwd=command.folder, capture_output=True)
    assert cut.returncode == 1 and b"ends within a frame of 8 bytes" in cut.stderr


def test_inspect_shows_delay_state_and_rings(command):
    filter_net(command, 2)
    ring = {"name": "smooth", "type": "float32", "frames": 3, "bytes": 32}
    facts = {"pulse": 1, "latency": 1, "state_bytes": 32, "assumed_padding": None, "rings": [ring]}
    assert command.report("inspect", "--axis=x:2")["stream"] == facts
    text = command("inspect", "model.onnx", "--axis=x:2").stdout
    assert "delay 1 frames, 32 bytes of state in 1 rings" in text


def test_the_c_example(command):
    net = filter_net(command, 1)
    feeds = net.feeds(1000)
    words = [BUILD / "examples" / "stream", command.folder / "model.onnx", "x:2"]
    result = subprocess.run(words, input=feeds["x"].tobytes(), capture_output=True, check=True)
    got = np.frombuffer(result.stdout, np.float32).reshape(1, 1, -1)
    assert_frames_equal({"smooth_0": got}, net.whole(feeds))
