"""Copies between the host and a CUDA device: on tests/cuda_simulator, and on a card."""

import ctypes as c

import numpy as np
import pytest
from small_models import one_node
from suite.graph import Graph

import runnel

MEGABYTE = 1 << 20
COUNT = 9 * MEGABYTE // 4 + 3  # floats: several pieces, and a block that is not full


def counter(name):
    return c.c_size_t.in_dll(c.CDLL("libcuda.so.1"), f"simulator_{name}_bytes")


def negate(session, x):
    assert np.array_equal(session.run({"x": x})["y"], -x)


def random_floats(count):
    return np.random.default_rng(count).random(count, np.float32)


def negation(threads=0):
    return runnel.Session(one_node("Neg", np.float32, ["n"]), "cuda", threads=threads)


def blocking_bytes_of_runs(threads):
    session, found = negation(threads), []
    for count in COUNT, COUNT, COUNT, COUNT - 50:
        counter("blocking").value = 0
        negate(session, random_floats(count))
        found.append(counter("blocking").value)
    return found


def bytes_pinned_for_large_weights():
    def look_up(g):
        return g.Gather(
            g.weights([COUNT]), g.input([2], "int32", draw=lambda _, shape: np.ones(shape, "i4"))
        )

    graph = Graph("look_up", 0, {"look_up": look_up})
    before = counter("pinned").value
    session = runnel.Session(graph.model().SerializeToString(), "cuda")
    session.run(next(graph.runs()))
    return counter("pinned").value - before


@pytest.mark.parametrize("threads", [1, 3])
def test_no_copy_blocks_from_the_third_run_on(simulated, threads):
    first, _, *later = simulated.submit(blocking_bytes_of_runs, threads).result()
    assert first == 2 * 4 * COUNT and later == [0, 0]


def test_weights_pin_no_memory(simulated):
    assert 0 < simulated.submit(bytes_pinned_for_large_weights).result() <= 2 * MEGABYTE


def test_copies_of_every_size_arrive(card):
    """The largest is more than a session pins."""
    session = negation()
    for count in 5, COUNT // 8, COUNT, 20 * COUNT, 30 * COUNT, 7:
        x = random_floats(count)
        for _ in range(4):
            x += 1
            negate(session, x)


@pytest.mark.slow
def test_pinned_memory_of_the_callers_is_read(card):
    torch = pytest.importorskip("torch")
    session, x = negation(), torch.rand(COUNT).pin_memory().numpy()
    for _ in range(3):
        x += 1
        negate(session, x)
