"""The files that the runnel command reads. Each model passes its input through to be compared."""

import io
import struct
import wave
import zipfile

import ml_dtypes
import numpy as np
import pytest
from command_line import Command
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps
from small_models import difference, identity
from tflite_suite.writer import Model, Scale

BLOCK = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
PIXELS = np.random.default_rng(1).integers(0, 256, (6, 10, 3), np.uint8)
UNSCALED = ("--mean=0", "--std=1")


@pytest.fixture
def command(tmp_path):
    return Command(tmp_path)


def encoded(save, *arguments, **keywords):
    stream = io.BytesIO()
    save(stream, *arguments, **keywords)
    return stream.getvalue()


def passed_through(command, data, dtype, shape, *flags, metadata=None):
    command.use(identity(dtype, shape, metadata=metadata))
    (command.folder / "une entrée").write_bytes(data)
    return command.outputs("une entrée", *flags)["y"]


def refusal(command, data, dtype, shape, *flags):
    command.use(identity(dtype, shape))
    (command.folder / "input").write_bytes(data)
    return command.failure("input", *flags)


def zip64(stream, array):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(zipfile, "ZIP64_LIMIT", 1)
        np.savez_compressed(stream, x=array)


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(encoded(np.save, np.asfortranarray(BLOCK)), id="fortran"),
        pytest.param(encoded(np.save, BLOCK.astype(">f4")), id="big-endian"),
        pytest.param(encoded(np.lib.format.write_array, BLOCK, (2, 0)), id="version-2"),
        pytest.param(encoded(np.savez, x=BLOCK), id="stored"),
        pytest.param(encoded(np.savez, BLOCK), id="positional"),
        pytest.param(encoded(np.savez_compressed, x=BLOCK), id="deflated"),
        pytest.param(encoded(zip64, BLOCK), id="zip64"),
    ],
)
def test_arrays(command, data):
    assert_array_equal(passed_through(command, data, "f4", BLOCK.shape), BLOCK, strict=True)


def test_complex_and_anonymous_types(command):
    numbers = np.array([1 + 2j, -3j], ">c8")
    assert_array_equal(passed_through(command, encoded(np.save, numbers), "c8", [2]), numbers)
    halves = BLOCK.astype(ml_dtypes.bfloat16)
    result = passed_through(command, encoded(np.save, halves), halves.dtype, halves.shape)
    assert result.tobytes() == halves.tobytes()


def test_files_find_their_inputs(command):
    command.use(difference())
    np.save(command.folder / "five.npy", np.float32([5]))
    np.save(command.folder / "k=3.npy", np.float32([3]))
    np.savez(command.folder / "a.npz", a=np.float32([7]))
    assert command.outputs("five.npy", "k=3.npy")["y"] == [2]
    assert command.outputs("five.npy", "a=k=3.npy")["y"] == [-2]
    assert command.outputs("five.npy", "a.npz")["y"] == [2]
    assert "'c'" in command.failure("c=five.npy")
    assert "already" in command.failure("a=five.npy", "a.npz")
    assert "no input is left" in command.failure("five.npy", "five.npy", "five.npy")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"<html>Not found</html>", "not a .npy"),
        (encoded(np.save, BLOCK.astype("f8")), "float64"),
        (encoded(np.save, BLOCK[0]), "[3,4]"),
        (encoded(np.save, np.array(["a"])), "<U1"),
        (encoded(np.save, np.array([None])), "pickled"),
        (encoded(np.save, BLOCK)[:-1], "truncated"),
        (
            encoded(np.save, BLOCK).replace(
                b"(2, 3, 4), }" + b" " * 16, b"(2, 9000000000000000000, 4)}"
            ),
            "damaged",
        ),
        (encoded(np.savez, z=BLOCK), "'z'"),
        (encoded(np.savez, x=BLOCK).replace(BLOCK.tobytes(), (-BLOCK).tobytes()), "checksum"),
        (encoded(np.savez, x=BLOCK)[:-30], "truncated"),
        (encoded(Image.fromarray(PIXELS).save, "PNG")[:-30], "truncated"),
        (encoded(Image.fromarray(PIXELS).save, "JPEG")[:-30], "Premature end"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_are_named_with_the_cause(command, data, cause):
    message = refusal(command, data, "f4", BLOCK.shape)
    assert "input: " in message and cause in message


def png(pixels, **details):
    return encoded(Image.fromarray(pixels).save, "PNG", **details)


@pytest.mark.parametrize(
    ("kind", "mode"),
    [("PNG", mode) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")]
    + [("JPEG", mode) for mode in ("L", "RGB", "CMYK")],
)
def test_colour_modes(command, kind, mode):
    data = encoded(Image.fromarray(PIXELS).convert(mode).save, kind, quality=100, subsampling=0)
    expected = np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))
    result = passed_through(command, data, "f4", [None, None, 3], *UNSCALED)
    assert_allclose(result, expected, atol=2 if kind == "JPEG" else 0)


def test_16_bit_samples_and_alpha(command):
    grey = np.uint16([[0, 1, 300, 65535, 40000]] * 2)
    result = passed_through(command, png(grey), "f4", [1, 1, 2, 5])
    assert_allclose(result[0, 0], grey / 65535, rtol=1e-6)
    rgba = np.dstack([PIXELS, PIXELS[..., 0] // 2])
    assert_array_equal(passed_through(command, png(rgba), "u1", [6, 10, 4]), rgba)


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation(command, kind, orientation):
    exif = Image.Exif()
    exif[0x112] = orientation
    exif.endian = "<>"[orientation % 2]
    data = encoded(Image.fromarray(PIXELS).save, kind, exif=exif, quality=100, subsampling=0)
    expected = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))), float)
    assert_allclose(passed_through(command, data, "u1", [None, None, 3]), expected, atol=2)


def bilinear(pixels, height, width):
    for axis, size in enumerate((height, width)):
        known = np.arange(pixels.shape[axis])
        wanted = (np.arange(size) + 0.5) * len(known) / size - 0.5
        weights = np.array([np.interp(wanted, known, row) for row in np.eye(len(known))])
        pixels = np.moveaxis(np.tensordot(pixels, weights, (axis, 0)), -1, axis)
    return pixels


@pytest.mark.parametrize(
    ("declared", "size", "channels_first"),
    [
        ([1, 13, 7, 3], (13, 7), False),
        (["n", 3, 5, 23], (5, 23), True),
        ([1, 3, 12, "w"], (12, 20), True),
        (["n", "c", "h", "w"], (6, 10), True),
    ],
)
def test_images_are_resized_and_laid_out(command, declared, size, channels_first):
    expected = bilinear(PIXELS, *size)[None]
    result = passed_through(command, png(PIXELS), "f4", declared, *UNSCALED)
    assert_allclose(result.transpose(0, 2, 3, 1) if channels_first else result, expected, atol=1e-3)


def test_shapes_flag_sets_an_images_size(command):
    result = passed_through(command, png(PIXELS), "f4", [1, 3, "h", "w"], "--shapes=x:1,3,8,16")
    assert result.shape == (1, 3, 8, 16)


@pytest.mark.parametrize(
    ("dtype", "flags", "metadata", "expected", "note"),
    [
        ("f4", [], None, PIXELS / 127.5 - 1, "mean 127.5, std 127.5 (the default)"),
        ("f2", ["--std=255"], None, PIXELS / 255, "mean 0, std 255 (as given)"),
        ("f4", ["--bgr", "--mean=1,2,3"], None, PIXELS[..., ::-1] - [1, 2, 3], "BGR; mean 1,2,3"),
        ("f4", [], {"input_mean": "9", "input_std": "1,2,4"}, (PIXELS - 9.0) / [1, 2, 4], "meta"),
        ("f4", ["--std=2"], {"input_mean": "9", "input_std": "4"}, PIXELS / 2, "as given"),
        ("u1", [], None, PIXELS, "mean 0, std 1"),
        ("i1", [], None, PIXELS - 128.0, "mean 128, std 1"),
        ("i1", UNSCALED, None, PIXELS.clip(0, 127), "as given"),
    ],
)
def test_scaling_is_applied_and_printed(command, dtype, flags, metadata, expected, note):
    result = passed_through(command, png(PIXELS), dtype, PIXELS.shape, *flags, metadata=metadata)
    assert_allclose(result, expected, atol=1e-3)
    assert note in command("run", "model.onnx", "une entrée", *flags).stdout


def test_quantised_images_and_scores(command):
    model, scale = Model(), Scale(0.5, -10)
    image = model.main.parameter("int8", [1, 1, 1, 3], scale, name="x")
    scores = model.main.output("int8", scale, [1, 3], name="y")
    model.main.node("RESHAPE", [image, model.main.ints([1, 3])], scores)
    command.use(model.bytes())
    (command.folder / "dot.png").write_bytes(png(np.uint8([[[20, 255, 0]]])))
    (command.folder / "labels").write_text("red\ngreen\nblue")

    assert command.outputs("dot.png")["y"].tolist() == [[-108, 127, -128]]
    assert command.outputs("dot.png", "--mean=4", "--std=2")["y"].tolist() == [[6, 127, -14]]
    classes = command.report("run", "dot.png", "--mean=4", "--std=2", "--labels=labels")["classes"]
    assert [(c["label"], c["score"]) for c in classes] == [
        ("green", 68.5),
        ("red", 8),
        ("blue", -2),
    ]


def test_channels_first_defaults_to_imagenet_statistics(command):
    expected = (PIXELS / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    result = passed_through(command, png(PIXELS), "f4", [3, 6, 10])
    assert_allclose(result.transpose(1, 2, 0), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("shape", "flag", "cause"),
    [
        ([9], "--bgr", "axes"),
        ([1, 8, 8, 8], "--bgr", "channels"),
        ([8, 8, 3], "--std=0", "0"),
        ([8, 8, 3], "--mean=1,2", "3 channels"),
    ],
)
def test_images_that_do_not_fit(command, shape, flag, cause):
    assert cause in refusal(command, png(PIXELS), "f4", shape, flag)


STEREO = np.random.default_rng(2).integers(-(2**15), 2**15, (20, 2)) / 2**15


def integer_wav(stream, width):
    with wave.open(stream, "wb") as sound:
        sound.setparams((2, width, 16000, 0, "NONE", ""))
        samples = (STEREO * 2**31).astype("<i4").view("u1").reshape(-1, 4)
        sound.writeframes(samples[:, 4 - width :].tobytes())


def float_wav(stream):
    data = STEREO.astype("<f4").tobytes()
    stream.write(struct.pack("<4sI4s", b"RIFF", 36 + len(data), b"WAVE"))
    stream.write(struct.pack("<4sIHHIIHH", b"fmt ", 16, 3, 2, 16000, 128000, 8, 32))
    stream.write(struct.pack("<4sI", b"data", len(data)) + data)


@pytest.mark.parametrize(
    "data",
    [encoded(integer_wav, 2), encoded(integer_wav, 3), encoded(float_wav)],
    ids=["16-bit", "24-bit", "float"],
)
def test_sound_is_mixed_to_mono(command, data):
    assert_array_equal(passed_through(command, data, "f4", ["n", "t"]), STEREO.mean(1)[None])


def test_cut_sound_is_refused_but_not_one_that_was_piped(command):
    data = encoded(integer_wav, 2)

    def claiming(size):
        return (
            data[:4]
            + struct.pack("<I", 36 + size)
            + data[8:40]
            + struct.pack("<I", size)
            + data[44:]
        )

    assert "truncated" in refusal(command, claiming(4000), "f4", ["n", "t"])
    piped = passed_through(command, claiming(0x7FFFF000), "f4", ["n", "t"])
    assert_array_equal(piped, STEREO.mean(1)[None])


def test_sound_is_laid_out(command):
    data = encoded(integer_wav, 2)
    assert_array_equal(passed_through(command, data, "f4", [1, 2, "t"]), STEREO.T[None])
    assert_array_equal(passed_through(command, data, "i2", [12, 2]), STEREO[:12] * 2**15)
    padded = np.pad(STEREO.mean(1), (0, 10))
    assert_array_equal(passed_through(command, data, "f4", ["n", 30]), padded[None])
    assert "shape" in refusal(command, data, "f4", [1, "t", 80])
