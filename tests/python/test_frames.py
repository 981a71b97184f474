"""The `image` option: camera frames that are resized and scaled inside the graph."""

import numpy as np
import pytest
from small_models import identity

import runnel

rng = np.random.default_rng(0)


def resized(plane, height, width):
    """Bilinear, with the centres of pixels aligned."""
    plane = plane.astype(np.float64)
    for axis, extent in enumerate((height, width)):
        source = plane.shape[axis]
        positions = (np.arange(extent) + 0.5) * source / extent - 0.5
        plane = np.apply_along_axis(
            lambda line, at=positions: np.interp(at, np.arange(len(line)), line), axis, plane
        )
    return plane


def fitted(frame, frame_format, dtype, shape, device="cpu", **options):
    model = identity(dtype, shape)
    session = runnel.Session(model, device, image={"x": frame_format}, strict=True, **options)
    return session.run({"x": frame})["y"]


def check_rgb_and_nv12(device):
    frame = rng.integers(0, 256, (45, 7, 3), np.uint8)  # one side shrinks a lot, and one grows
    got = fitted(frame, "rgb", np.float32, (1, 3, 8, 12), device, mean=(1, 2, 3), std=50)
    want = (resized(frame, 8, 12) - (1, 2, 3)) / 50
    np.testing.assert_allclose(got[0], want.transpose(2, 0, 1), atol=1e-5)

    frame = rng.integers(0, 256, (30, 36), np.uint8)
    y = resized(frame[:20], 6, 5) - 16
    u, v = (resized(frame[20:, i::2], 6, 5) - 128 for i in range(2))
    luma, pb, pr = y / 219, u / 224, v / 224
    red, blue = luma + 1.402 * pr, luma + 1.772 * pb
    green = (luma - 0.299 * red - 0.114 * blue) / 0.587
    want = 255 * np.stack([red, green, blue], -1).clip(0, 1)
    got = fitted(frame, "nv12", np.uint8, (1, 6, 5, 3), device)
    np.testing.assert_allclose(got[0], want, atol=0.501)


def test_frames_on_the_host(each_device):
    check_rgb_and_nv12(each_device)


def test_frames_stay_on_a_gpu(gpu):
    check_rgb_and_nv12(gpu)


def test_the_order_of_channels_is_the_frames_then_the_models():
    frame = rng.integers(0, 256, (5, 6, 4), np.uint8)
    shape = (5, 6, 3)
    np.testing.assert_array_equal(fitted(frame, "bgra", np.uint8, shape), frame[..., 2::-1])
    np.testing.assert_array_equal(fitted(frame, "bgra", np.uint8, shape, bgr=True), frame[..., :3])
    grey = fitted(frame, "rgba", np.float32, (5, 6))
    np.testing.assert_allclose(grey, frame[..., :3] @ (0.299, 0.587, 0.114) / 255, atol=1e-6)


def test_one_session_takes_any_size_and_row_pitch():
    session = runnel.Session(identity(np.int8, (2, 6, 6, 3)), "cpu", image={"x": "rgb"})
    for height, width in [(6, 6), (40, 31), (2, 3)]:
        frame = rng.integers(0, 256, (height, width + 5, 3), np.uint8)[:, :width]
        got = session.run({"x": frame})["y"]
        np.testing.assert_allclose(got, [resized(frame, 6, 6) - 128] * 2, atol=0.501)


def test_wrong_frames_are_named():
    with pytest.raises(runnel.Error, match=r"nv12 frame is uint8 .* not uint8\[4,4\]"):
        fitted(np.zeros((4, 4), np.uint8), "nv12", np.float32, (1, 3, 8, 8))
    with pytest.raises(runnel.Error, match=r"rgb frame is uint8 .* not float32\[4,4,3\]"):
        fitted(np.zeros((4, 4, 3), np.float32), "rgb", np.float32, (1, 3, 8, 8))
    with pytest.raises(runnel.Error, match="no axis of 1, 3 or 4 channels"):
        fitted(np.zeros((4, 4, 3), np.uint8), "rgb", np.float32, (1, 8, 8, 8))
    with pytest.raises(runnel.Error, match="option 'image' cannot be 'x=yuyv'"):
        fitted(np.zeros((4, 4, 3), np.uint8), "yuyv", np.float32, (1, 3, 8, 8))
