"""Random models that can stream, and ways to feed them."""

from . import layers as layers
from .feeding import assert_frames_equal, joined, push_in_chunks, streamed
from .net import LAYERS, Net, random_net

__all__ = [
    "LAYERS",
    "Net",
    "assert_frames_equal",
    "joined",
    "push_in_chunks",
    "random_net",
    "streamed",
]
