"""TFLite's custom operators. LiteRT has only some of them; the rest are checked against their
definitions in NumPy."""

import itertools
import struct

import numpy as np
import pytest
from flatbuffers import flexbuffers
from tflite_suite.oracle import DEFAULT_KERNELS, LiteRT, assert_like_litert, assert_matches
from tflite_suite.writer import Model, Scale

import runnel

F32 = np.float32
SAME, VALID = 1, 2


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def flex_map(**entries):
    return bytes(flexbuffers.Dumps(entries))


def c_struct(*members):
    return struct.pack(f"<{len(members)}i", *members).ljust(40, b"\0")


def run_custom(device, op, inputs, options, output_count=1, version=1):
    model = Model()
    outputs = [model.main.output(F32) for _ in range(output_count)]
    model.main.node(
        op, [model.main.input(x, F32) for x in inputs], outputs, options, version=version
    )
    return list(runnel.Session(model.bytes(), device=device).run(model.main.feeds).values())


def assert_close(got, want):
    assert_matches({"y": got}, {"y": np.asarray(want, F32)})


@pytest.mark.parametrize("quantized", [False, True])
@pytest.mark.parametrize("regular, classes_each", [(False, 1), (False, 2), (True, 1)])
@pytest.mark.parametrize("threshold", [0.1, 0.96, 2.0])
def test_detection_post_process(each_device, rng, quantized, regular, classes_each, threshold):
    model, count = Model(), 60
    main = model.main
    anchors = np.hstack([rng.integers(0, 256, (count, 2)), rng.integers(50, 150, (count, 2))])
    offsets, scores = rng.integers(0, 256, (1, count, 4)), rng.permutation(256)[: count * 4]

    def tensor(make, stored, scale, zero=0):
        if quantized:
            return make(stored, np.uint8, Scale(scale, zero))
        return make((stored - zero) * scale, F32)

    inputs = [
        tensor(main.input, offsets, 0.02, 128),
        tensor(main.input, scores.reshape(1, count, 4), 1 / 256),
        tensor(main.constant, anchors, 1 / 256),
    ]
    options = flex_map(
        max_detections=12,
        max_classes_per_detection=classes_each,
        detections_per_class=5,
        use_regular_nms=regular,
        nms_score_threshold=threshold,
        nms_iou_threshold=0.3,
        num_classes=3,
        y_scale=10.0,
        x_scale=8.0,
        h_scale=5.0,
        w_scale=4.0,
    )
    outputs = [main.output(F32, name=name) for name in ("boxes", "classes", "scores", "count")]
    main.node("TFLite_Detection_PostProcess", inputs, outputs, options)

    want = LiteRT(model.bytes()).run(main.feeds)
    assert (want["count"][0] > 0) == (threshold < 1)
    for name in ("boxes", "classes", "scores"):  # LiteRT leaves the rest unwritten
        want[name][:, int(want["count"][0]) * classes_each :] = 0
    session = runnel.Session(model.bytes(), device=each_device)
    assert_matches(session.run(main.feeds), want)
    assert session.plan()["plans_built"] == 1


@pytest.mark.parametrize("padding, taps", [(SAME, 2), (SAME, 4), (VALID, 3)])
def test_transpose_conv_with_bias(each_device, rng, padding, taps):
    model = Model()
    main = model.main
    weights, bias = (main.constant(rng.normal(size=s), F32) for s in ((3, taps, taps, 5), 3))
    lost = (taps - 2) * (padding == SAME)
    output = main.output(F32, shape=[1, 6 + taps - lost, 10 + taps - lost, 3])
    inputs = [main.input(rng.normal(size=(1, 4, 6, 5)), F32), weights, bias]
    main.node("Convolution2DTransposeBias", inputs, output, c_struct(padding, 2, 2)[:12])
    assert_like_litert(model, each_device, kernels=DEFAULT_KERNELS)


@pytest.mark.parametrize("padding, rows, columns", [(SAME, 3, 3), (VALID, 2, 2)])
def test_max_pool_with_argmax_and_unpooling(each_device, rng, padding, rows, columns):
    x = rng.normal(size=(2, 5, 8, 3))
    options = c_struct(padding, 3, 2, 3, 2)
    largest, taps = run_custom(each_device, "MaxPoolingWithArgmax2D", [x], options, output_count=2)
    (spread,) = run_custom(each_device, "MaxUnpooling2D", [largest, taps], options)

    padded = np.pad(x, [(0, 0), (0, 1), (0, 1), (0, 0)], constant_values=-np.inf)
    windows = padded[:, : 2 * rows, : 3 * columns].reshape(2, rows, 2, columns, 3, 3)
    listed = windows.transpose(0, 1, 3, 5, 2, 4).reshape(2, rows, columns, 3, 6)
    assert_close(largest, listed.max(-1))
    assert_close(taps, listed.argmax(-1) + 0.1)
    winners = np.where(windows == windows.max((2, 4), keepdims=True), windows, 0)
    assert_close(spread, winners.reshape(2, 2 * rows, 3 * columns, 3))


def sample(image, x, y):
    """Bilinear, with zeros around the image."""
    pixels = itertools.product(*map(range, image.shape[:2]))
    return sum(image[r, c] * max(1 - abs(y - r), 0) * max(1 - abs(x - c), 0) for r, c in pixels)


def test_resampler(each_device, rng):
    images, warp = rng.normal(size=(2, 4, 5, 3)), rng.uniform(-2, 6, (2, 4, 5, 2))
    (got,) = run_custom(each_device, "Resampler", [images, warp], b"")
    pairs = zip(images, warp, strict=True)
    assert_close(got, [[[sample(image, *p) for p in row] for row in at] for image, at in pairs])


MATRIX = np.array([[0.9, -0.3, 0, 1.2], [0.4, 1.1, 0, -0.7], [0, 0, 1, 0], [0, 0, 0, 1]])


def test_transform_tensor(each_device, rng):
    image = rng.normal(size=(5, 6, 2))
    options = flex_map(mode="bilinear", output_height=4, output_width=7)
    inputs = [image[None], MATRIX[None]]
    (got,) = run_custom(each_device, "TransformTensorBilinear", inputs, options, version=2)

    want = np.zeros((1, 4, 7, 2))
    for row, column in np.ndindex(4, 7):
        x, y = (MATRIX @ [column + 0.5, row + 0.5, 0, 1])[:2] - 0.5
        want[0, row, column] = sample(image, x, y) * (0 <= x <= 5 and 0 <= y <= 4)
    assert_close(got, want)


@pytest.mark.parametrize("dimensions", [2, 3])
def test_transform_landmarks(each_device, rng, dimensions):
    landmarks = rng.normal(size=(1, 6, dimensions))
    (got,) = run_custom(
        each_device, "TransformLandmarks", [landmarks, MATRIX[None]], b"", version=2
    )
    landmarks[..., :2] = landmarks[..., :2] @ MATRIX[:2, :2].T + MATRIX[:2, 3]
    assert_close(got, landmarks)


def test_landmarks_to_transform_matrix(each_device, rng):
    landmarks, subset = rng.uniform(0, 20, (9, 3)), [0, 3, 4, 7, 8]
    options = flex_map(
        subset_idxs=subset,
        left_rotation_idx=1,
        right_rotation_idx=5,
        target_rotation_radians=0.25,
        output_height=8,
        output_width=16,
        scale_x=1.5,
        scale_y=2.0,
    )
    (got,) = run_custom(
        each_device, "Landmarks2TransformMatrix", [landmarks[None]], options, version=2
    )

    points = landmarks[:, 0] + 1j * landmarks[:, 1]
    turn = np.exp(1j * (np.angle(points[5] - points[1]) - 0.25))
    upright = points[subset] / turn
    centre = (
        upright.real.min() + upright.real.max() + 1j * (upright.imag.min() + upright.imag.max())
    ) / 2
    across, down = 1.5 * np.ptp(upright.real) / 16, 2j * np.ptp(upright.imag) / 8
    columns = turn * np.array([across, down, 0, centre - 8 * across - 4 * down])
    assert_close(got, [[columns.real, columns.imag, *np.eye(4)[2:]]])
