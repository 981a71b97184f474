"""Measures what a sequence length that a session has not seen costs, with MiniLM.

    python bench/shapes.py [--device NAME] [--model FILE] [--shapes N]

The cost of a new length is its first run's time less a steady run's. New lengths must take at most
3 ms, pack no weights and, once each size class has been seen, compile nothing. Then many different
shapes must leave memory bounded. The exit status is 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import itertools
import os
import statistics
import sys
import time
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import runnel

MAX_EXTRA_SECONDS = 3e-3
MAX_GROWTH = 1.1  # of resident memory, from a quarter of the shapes to all of them
CLASS_LENGTHS = (
    1,
    8,
    9,
    10,
    64,
    65,
    66,
)  # they reach each size class, with and without whole vectors
NEW_LENGTHS = [length for length in range(2, 64) if length not in CLASS_LENGTHS]
MAX_LENGTH = 125
MEBIBYTE = 1 << 20


def tokens(batch: int, length: int) -> dict[str, NDArray[np.int64]]:
    ids = np.random.default_rng(length).integers(1000, 20000, (batch, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}


def seconds(session: runnel.Session, inputs: dict[str, NDArray[np.int64]]) -> float:
    start = time.perf_counter()
    session.run(inputs)
    return time.perf_counter() - start


def new_lengths_are_cheap(session: runnel.Session) -> bool:
    for length in CLASS_LENGTHS:
        session.run(tokens(1, length))
    before = session.plan()
    extra = []
    for length in NEW_LENGTHS:
        inputs = tokens(1, length)
        first, *later = (seconds(session, inputs) for _ in range(5))
        extra.append(first - statistics.median(later))
    after = session.plan()

    median, high = statistics.median(extra), statistics.quantiles(extra, n=10)[-1]
    compiled = after["kernels_compiled"] - before["kernels_compiled"]
    packed = after["bytes_packed"] - before["bytes_packed"]
    print(
        f"{len(extra)} new lengths: median {median * 1e3:.2f} ms on top of the run, "
        f"90th percentile {high * 1e3:.2f} ms; {compiled} kernels compiled; {packed} bytes packed, "
        f"beside {after['weight_bytes']} of weights"
    )
    return median <= MAX_EXTRA_SECONDS and compiled == 0 and packed == 0


def resident_bytes() -> int:
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE")


def memory_is_bounded(session: runnel.Session, count: int) -> bool:
    batches = range(1, -(-count // MAX_LENGTH) + 1)
    shapes = list(itertools.product(batches, range(1, MAX_LENGTH + 1)))[:count]
    session.run(tokens(batches[-1], MAX_LENGTH))  # the largest sizes the arena
    resident = []
    for index in np.random.default_rng(0).permutation(count):
        session.run(tokens(*shapes[index]))
        resident.append(resident_bytes())
    early, last = resident[count // 4], resident[-1]
    print(
        f"{count} shapes: {early / MEBIBYTE:.0f} MiB resident after a quarter of them, "
        f"{last / MEBIBYTE:.0f} MiB after all"
    )
    return last <= MAX_GROWTH * early


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--model", help="the default is Xenova/all-MiniLM-L6-v2, downloaded")
    parser.add_argument("--shapes", type=int, default=1000, help="for the memory check; 0 skips it")
    args = parser.parse_args()
    if args.model is None:
        from huggingface_hub import hf_hub_download

        args.model = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")

    session = runnel.Session(args.model, args.device)
    met = new_lengths_are_cheap(session)
    if args.shapes:
        met &= memory_is_bounded(session, args.shapes)
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
