"""Checks the inner loops of the NEON kernels with llvm-mca's models of Arm processors.

    python bench/neon.py [--compiler COMMAND] [--show FUNCTION]

These are estimates from a model of the pipeline, with all data in L1, and not timings. A loop's
share is the cycles that its multiplications alone would take, over the cycles of the whole loop.
The exit status is 1 if a loop keeps a vector on the stack, or if its share is under 0.9 on a
processor that runs out of order. The models of the others make each load wait for the products
before it, so their shares only serve to compare two versions of a loop.
"""

from __future__ import annotations

import argparse
import re
import shlex
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
FLAGS = ["-std=c11", "-O2", "-DNDEBUG", "-ffp-contract=off", f"-I{ROOT}/src", f"-I{ROOT}/include"]
GCC_FLAGS = ["-fno-schedule-insns"]  # as in src/cpu/build.cmake
ITERATIONS = 100

OLD, NEW = ("cortex-a53", "cortex-a72"), ("cortex-a55", "cortex-a76")
IN_ORDER = ("cortex-a53", "cortex-a55")
MIN_SHARE = 0.9

# What a loop does, its function, and the processors that run it.
LOOPS = [
    ("floats", "multiply_FLOAT_6", OLD + NEW),
    ("int16 pairs", "multiply_PAIRS_6", OLD),
    ("bytes", "multiply_BYTES_6", NEW),
    ("halves", "multiply_HALVES_6", NEW),
    ("depthwise 3x3", "even_strip_3_1", OLD + NEW),
    ("depthwise 5x5", "even_strip_5_1", OLD + NEW),
]

BRANCH = re.compile(r"(b\.?\w{0,2}|[ct]bn?z)\s.*\.L")
MULTIPLICATION = re.compile(r"(fmla|sdot|smlal2?)\s")
VECTOR_ON_STACK = re.compile(r"(ld|st)\w+\s+q\d+.*\[sp")


def compile_kernels(compiler: list[str]) -> str:
    flags = FLAGS + ([] if "clang" in compiler[0] else GCC_FLAGS)
    source = ROOT / "src" / "cpu" / "arm" / "neon.c"
    return subprocess.check_output([*compiler, *flags, "-S", "-o-", str(source)], text=True)


def multiplications(lines: list[str]) -> list[str]:
    return [line for line in lines if MULTIPLICATION.match(line)]


def busiest_loop(assembly: str, function: str) -> list[str]:
    """The function's longest run of multiplications without a branch, which is its inner loop."""
    body = assembly.split(f"\n{function}:")[1].split(".size")[0]
    blocks: list[list[str]] = [[]]
    for line in (line.split("//")[0].strip() for line in body.splitlines()):
        if line.endswith(":") or BRANCH.match(line):
            blocks.append([])
        elif line and line[0] not in ".#":
            blocks[-1].append(line)
    return max(blocks, key=lambda block: len(multiplications(block)))


def cycles(lines: list[str], processor: str) -> float:
    command = ["llvm-mca", "-mtriple=aarch64", f"-mcpu={processor}", f"-iterations={ITERATIONS}"]
    report = subprocess.check_output(command, input="\n".join(lines), text=True)
    return int(report.split("Total Cycles:")[1].split()[0]) / ITERATIONS


def main() -> int:
    parser = argparse.ArgumentParser(description="Check the NEON inner loops with llvm-mca.")
    parser.add_argument("--compiler", default="aarch64-linux-gnu-gcc")
    parser.add_argument("--show", metavar="FUNCTION", help="print this one's loop")
    arguments = parser.parse_args()
    assembly = compile_kernels(shlex.split(arguments.compiler))
    if arguments.show:
        print("\n".join(busiest_loop(assembly, arguments.show)))

    print(f"{'loop':16}{'model':12}{'products':>9}{'others':>8}{'cycles':>8}{'share':>7}")
    failed = False
    for name, function, processors in LOOPS:
        loop = busiest_loop(assembly, function)
        products = multiplications(loop)
        for processor in processors:
            whole = cycles(loop, processor)
            share = cycles(products, processor) / whole
            least = 0 if processor in IN_ORDER else MIN_SHARE
            spills = any(map(VECTOR_ON_STACK.match, loop))
            problem = "SPILLS" if spills else "MISSED" if share < least else ""
            counts = f"{len(products):9}{len(loop) - len(products):8}{whole:8.0f}"
            print(f"{name:16}{processor:12}{counts}{share:7.2f}  {problem}".rstrip())
            failed |= bool(problem)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
