"""Times tinygrad on OpenCL for opencl.py, in a process of its own, and prints the times as JSON.

    python bench/opencl_peer.py MODEL INPUT.npy EXPECTED.npy

tinygrad takes the first OpenCL platform, which OCL_ICD_VENDORS can choose, and with JITBEAM=N
searches for its best kernels.
"""

import json
import os
import statistics
import sys
import time
from collections.abc import Callable

import numpy as np

WARM_UP_RUNS = 3
MIN_SAMPLES = 5
SECONDS_PER_FIGURE = 0.5


def median_seconds(work: Callable[[], object]) -> float:
    for _ in range(WARM_UP_RUNS):
        work()
    samples: list[float] = []
    while len(samples) < MIN_SAMPLES or sum(samples) < SECONDS_PER_FIGURE:
        start = time.perf_counter()
        work()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples)


def main(model: str, input_file: str, expected_file: str) -> None:
    os.environ["DEV"] = "CL"
    from tinygrad import Device, Tensor, TinyJit
    from tinygrad.nn.onnx import OnnxRunner

    x, expected = np.load(input_file), np.load(expected_file)
    runner, device = OnnxRunner(model), Device["CL"]
    run = TinyJit(lambda given: runner({"x": given})["y"].realize())
    resident = Tensor(x).realize()

    def on_device() -> None:
        run(resident)
        device.synchronize()

    seconds = median_seconds(on_device)
    np.testing.assert_allclose(run(resident).numpy(), expected, atol=1e-3 * np.abs(expected).max())
    from_host = median_seconds(lambda: run(Tensor(x).realize()).numpy())
    print(json.dumps({"device": device.device_name, "seconds": seconds, "from_host": from_host}))


if __name__ == "__main__":
    main(*sys.argv[1:])
