"""Feeds streams in chunks, and compares what they give with whole runs."""

from itertools import pairwise

import numpy as np


def length_of(stream, feeds):
    first = next(port for port in stream.inputs if port.axis is not None)
    return feeds[first.name].shape[first.axis]


def chunk_of(stream, feeds, start, stop):
    """The frames of each input that go with those of the first from `start` to `stop`."""
    length, chunk = length_of(stream, feeds), dict(feeds)
    for port in stream.inputs:
        if port.axis is not None:
            frames = feeds[port.name].shape[port.axis]
            wanted = range(start * frames // length, stop * frames // length)
            chunk[port.name] = feeds[port.name].take(wanted, port.axis)
    return chunk


def push_in_chunks(stream, feeds, rng, start=0, stop=None, lane=0):
    stop = length_of(stream, feeds) if stop is None else stop
    cuts = sorted([start, stop, *rng.integers(start, stop + 1, rng.integers(6))])
    return [stream.push(chunk_of(stream, feeds, *cut), lane) for cut in pairwise(cuts)]


def joined(stream, pieces):
    return {
        port.name: np.concatenate([piece[port.name] for piece in pieces], port.axis)
        for port in stream.outputs
    }


def streamed(stream, feeds, rng, lane=0):
    pieces = [*push_in_chunks(stream, feeds, rng, lane=lane), stream.flush(lane)]
    stream.reset(lane)
    return joined(stream, pieces)


def assert_frames_equal(got, want, tolerance=1e-4):
    assert got.keys() == want.keys()
    for name, expected in want.items():
        assert (got[name].shape, got[name].dtype) == (expected.shape, expected.dtype), name
        scale = max(1.0, np.abs(expected).max(initial=0))
        np.testing.assert_allclose(
            got[name], expected, 0, tolerance * scale, equal_nan=False, err_msg=name
        )
