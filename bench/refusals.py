"""Measures how soon, and in how little memory, the command refuses files that ask for too much.

    PYTHONPATH=build/dev/python:tests/python python bench/refusals.py build/dev/runnel [NAME...]

Times are the processor's. The exit status is 1 if a refusal is wrong or missing, or takes over a
second or 100 MB. Needs GNU time.
"""

import importlib
import re
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

greedy = importlib.import_module("greedy_models")


def main(program: str, *names: str) -> int:
    models = dict(greedy.MODELS)
    for name in ("onnx", "tflite", "tensorflow", "nnef"):
        models[f"{name}_long"] = (partial(greedy.long_chain, name), "nodes=N")
    failures = 0
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model")
        for name in names or models:
            make, expected = models[name]
            size = path.write_bytes(make())
            command = ["time", "-qf", "%U %S %M", program, "bench", str(path), "--device=cpu"]
            command += ["--threads=1", "--shapes=x:1"]
            *message, usage = subprocess.run(
                command, capture_output=True, text=True
            ).stderr.splitlines()
            user, system, kilobytes = map(float, usage.split())
            seconds, megabytes = user + system, kilobytes * 1024 / 1e6
            is_right = re.search(expected, "".join(message)) and seconds <= 1 and megabytes <= 100
            print(f"{name:36} {size:10,} bytes {seconds:6.2f} s {megabytes:6.0f} MB", flush=True)
            if not is_right:
                print("    FAILED:", "".join(message)[-200:])
                failures += 1
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
