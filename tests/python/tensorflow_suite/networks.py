"""Networks of several operators, each with the inputs of a few runs."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers

v1 = tf.compat.v1


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def runs_of(*shapes):
    return [[floats(*shape)] for shape in shapes]


def stack(make_layers, *shapes):
    def make():
        keras.utils.set_random_seed(1)
        model = keras.Sequential(make_layers())
        model(floats(*shapes[0]))
        return model, runs_of(*shapes)

    return make


def transformer():
    keras.utils.set_random_seed(1)
    tokens = keras.Input((None,), dtype="int32")
    x = layers.Embedding(20, 16)(tokens)
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 8)(x, x, use_causal_mask=True))
    model = keras.Model(tokens, layers.Dense(5)(layers.Dense(32, activation="gelu")(x)))
    return model, [[np.int32([[3, 1, 4, 1, 5]])], [np.int32([[9, 2, 6]])]]


@tf.function
def helper(x, y):
    values, indices = tf.math.top_k(x * y, 2)
    return values, tf.cast(indices, tf.float32), tf.split(x, 2, 1)[1]


@tf.function
def outer_helper(x):
    return tf.add_n(list(helper(x, x + 1)))


def branches(x):
    def inner():
        return tf.cond(x[0, 0] > 0, lambda: x * 2, lambda: tf.ones_like(x))

    index = tf.cast(x[0, 1] > 0, tf.int32) * 5
    chosen = tf.switch_case(index, [lambda: x + 1, lambda: x - 1, lambda: -x])
    return tf.cond(tf.reduce_sum(x) > 0, inner, lambda: tf.constant(7.0, shape=x.shape)), chosen


def loops(x):
    weights = tf.constant(floats(4, 4) / 3)

    def body(i, y):
        _, y = tf.while_loop(lambda k, _: k < i, lambda k, z: (k + 1, z + x / 9), (0, y))
        return i + 1, tf.cond(tf.equal(i % 2, 0), lambda: tf.tanh(y @ weights), lambda: y / 2)

    grown = tf.while_loop(lambda y: tf.reduce_max(y) < 40, lambda y: (y * 2 + 1,), (tf.abs(x),))[0]
    return tf.while_loop(lambda i, _: i < 4, body, (0, x))[1] + grown


SIGNS = [[np.float32([row])] for row in ([1, 2, 3, 4], [-1, -2, 3, 4], [1, -2, -3, 1], [50] * 4)]
SEQUENCES = (2, 5, 3), (1, 20, 3)

SMALL = {
    "lstm": stack(lambda: [layers.LSTM(6, return_sequences=True), layers.LSTM(4)], *SEQUENCES),
    "gru": stack(
        lambda: [layers.Masking(), layers.Bidirectional(layers.GRU(4, return_sequences=True))],
        *SEQUENCES,
    ),
    "decoder": stack(
        lambda: [
            layers.Conv2DTranspose(4, 3, 2, "same"),
            layers.GroupNormalization(2),
            layers.UpSampling2D(interpolation="bilinear"),
            layers.PReLU(shared_axes=[1, 2]),
            layers.SeparableConv2D(3, 3, activation="swish"),
            layers.UpSampling2D(),
            layers.Dropout(0.5),
            layers.GlobalMaxPool2D(),
        ],
        (1, 4, 5, 3),
        (2, 6, 3, 3),
    ),
    "transformer": transformer,
    "calls": lambda: (outer_helper, runs_of((3, 4))),
    "branches": lambda: (branches, SIGNS),
    "loops": lambda: (loops, SIGNS),
    "scan": lambda: (lambda x: tf.scan(lambda a, b: a / 2 + b, x), runs_of((5, 2), (3, 2))),
    "spectra": lambda: (
        lambda x: tf.signal.mfccs_from_log_mel_spectrograms(
            tf.math.log(tf.abs(tf.signal.stft(x, 24, 8)) + 1)
        ),
        runs_of((100,), (61,)),
    ),
}

IMAGES = (1, 12, 13, 3), (2, 14, 11, 3)
SOUNDS = (1, 24, 3), (1, 25, 3), (1, 27, 3)

DILATED = {
    "atrous": lambda: (
        lambda x: tf.compat.v1.nn.convolution(x, floats(3, 3, 3, 4), "SAME", dilation_rate=[3, 2]),
        runs_of(*IMAGES),
    ),
    "causal": stack(lambda: [layers.Conv1D(4, 3, padding="valid", dilation_rate=4)], *SOUNDS),
    "separable": stack(lambda: [layers.SeparableConv2D(4, 3, 1, "same", dilation_rate=2)], *IMAGES),
    "max_pool": lambda: (
        lambda x: tf.nn.with_space_to_batch(
            x, [2, 2], "SAME", lambda y, *_, **__: tf.nn.max_pool2d(y, 3, 1, "VALID"), [3, 3]
        ),
        runs_of(*IMAGES),
    ),
}


def placeholder(*shape):
    return v1.placeholder(tf.float32, shape or None, "x")


def learning_phase():
    x, training = placeholder(), v1.placeholder_with_default(False, [])
    return v1.cond(training, lambda: x * tf.random.uniform(tf.shape(x)), lambda: x + 1)


def recurrence():
    x = placeholder(None, 2, 3)
    return tf.scan(lambda h, step: tf.tanh(h @ floats(3, 3) + step), x, tf.zeros([2, 3]))


def checked():
    x = placeholder(1, 4)
    with tf.control_dependencies([v1.assert_less(x, 99.0, message="too large")]):
        return tf.map_fn(lambda row: tf.cond(row[0] > 0, lambda: row, lambda: -row), x + 1)


SIGN_FEEDS = [{"x": x} for [x] in SIGNS]

FIRST_GENERATION = {
    "learning_phase": (learning_phase, SIGN_FEEDS),
    "branches": (lambda: tf.add(*branches(placeholder(1, 4))), SIGN_FEEDS),
    "loops": (lambda: loops(placeholder(1, 4)), SIGN_FEEDS),
    "recurrence": (recurrence, [{"x": floats(steps, 2, 3)} for steps in (4, 30)]),
    "checked": (checked, SIGN_FEEDS),
}


def application(name):
    """Fresh batch norms would let the signal die out, so they first measure some images."""
    keras.utils.set_random_seed(1)
    model = getattr(keras.applications, name)(weights=None, classifier_activation=None)
    shape = model.input_shape[1:]
    for layer in model.layers:
        if isinstance(layer, layers.BatchNormalization):
            layer.momentum = 0.0
    model(floats(2, *shape), training=True)
    return model, [[floats(1, *shape, seed=seed)] for seed in (1, 2)]


def save_unfrozen(folder):
    model = keras.Sequential([keras.Input((3,)), layers.Dense(2)])
    model.save(folder / "model.keras")
    model.save(folder / "model.h5")
    model.export(folder / "saved", verbose=False)
