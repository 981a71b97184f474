"""The double must catch what a Mac would. These tests play a faulty driver."""

import ctypes
import subprocess
import sys
from contextlib import contextmanager

import metal_double
import pytest

pytestmark = [
    pytest.mark.metal_double,
    pytest.mark.skipif(not metal_double.IS_BUILT, reason="a Mac has no double"),
]

KERNEL = """#include <metal_stdlib>
using namespace metal;
kernel void f(device float *p [[buffer(0)]], uint3 at [[thread_position_in_threadgroup]]) {{ {} }}
"""


class Size(ctypes.Structure):
    _fields_ = [(name, ctypes.c_size_t) for name in ("width", "height", "depth")]


def call(name, *arguments):
    function = metal_double.library()[name]
    function.restype = ctypes.c_size_t
    return function(*(ctypes.c_size_t(a) if isinstance(a, int) else a for a in arguments))


def send(receiver, selector, *arguments):
    return call("objc_msgSend", receiver, call("sel_registerName", selector.encode()), *arguments)


def string(text):
    return send(call("objc_getClass", b"NSString"), "stringWithUTF8String:", text.encode())


class Driver:
    """Releases what it owns when the pool ends."""

    def __init__(self):
        self.owned = [call("MTLCreateSystemDefaultDevice")]
        self.device = self.owned[0]

    def new(self, *message):
        self.owned.append(send(*message))
        return self.owned[-1]

    def pipeline(self, body):
        options = self.new(call("objc_getClass", b"MTLCompileOptions"), "new")
        send(options, "setFastMathEnabled:", 0)
        send(options, "setLanguageVersion:", 0x20003)
        error = ctypes.c_size_t()
        source, blame = string(KERNEL.format(body)), ctypes.byref(error)
        made = self.new(self.device, "newLibraryWithSource:options:error:", source, options, blame)
        if made:
            function = self.new(made, "newFunctionWithName:", string("f"))
            selector = "newComputePipelineStateWithFunction:error:"
            made = self.new(self.device, selector, function, blame)
        if not made:
            text = send(send(error.value, "localizedDescription"), "UTF8String")
            raise ValueError(ctypes.string_at(text).decode())
        return made

    @contextmanager
    def encoding(self, body="p[at.x] = 1.0f;"):
        commands = send(self.new(self.device, "newCommandQueue"), "commandBuffer")
        encoder = send(commands, "computeCommandEncoder")
        send(encoder, "setComputePipelineState:", self.pipeline(body))
        self.buffer = self.new(self.device, "newBufferWithLength:options:", 256, 0)
        yield encoder
        send(encoder, "endEncoding")
        send(commands, "commit")
        send(commands, "waitUntilCompleted")

    def dispatch(self, encoder, threads):
        send(encoder, "setBuffer:offset:atIndex:", self.buffer, 0, 0)
        send(encoder, DISPATCH, Size(1, 1, 1), Size(threads, 1, 1))


DISPATCH = "dispatchThreadgroups:threadsPerThreadgroup:"


@contextmanager
def driver():
    pool, made = call("objc_autoreleasePoolPush"), Driver()
    try:
        yield made
    finally:
        for owned in made.owned:
            send(owned, "release")
        call("objc_autoreleasePoolPop", pool)


def test_a_sound_kernel_runs_with_its_barrier():
    body = """threadgroup float all[64]; threadgroup float *own = &all[at.x]; *own = at.x;
        threadgroup_barrier(mem_flags::mem_threadgroup); p[at.x] = all[63 - at.x];"""
    with driver() as d:
        with d.encoding(body) as encoder:
            d.dispatch(encoder, 64)
        results = (ctypes.c_float * 64).from_address(send(d.buffer, "contents"))
        assert list(results) == list(range(63, -1, -1))


@pytest.mark.parametrize(
    "body, words",
    [
        ("float *q = p;", "must name an address space"),
        ("float own[2]; const float *q = own;", "must name an address space"),
        ("thread float *q = p;", "cannot initialize"),
        ("threadgroup float *q = p;", "cannot initialize"),
        ("threadgroup float all[2]; thread float *q = all;", "cannot initialize"),
        ("double d = *p;", "'double' cannot be used"),
        ("*p = erf(*p);", "undeclared identifier 'erf'"),
        ("*p = exp(1);", "deleted function"),
        ("*p = simd_shuffle_xor(1L, 1);", "do not exchange this type"),
        ("threadgroup float all[8193]; all[at.x] = *p; *p = all[at.y];", "too much threadgroup"),
    ],
)
def test_a_kernel_that_metal_refuses(body, words):
    with driver() as d, pytest.raises(ValueError, match=words):
        d.pipeline(body)


def test_a_misspelt_selector():
    with driver() as d:
        send(d.device, "newComandQueue")
    assert metal_double.report() == "MTLDevice does not know the selector newComandQueue\n"


def test_a_missing_release():
    with driver() as d:
        send(d.device, "newCommandQueue")
    assert metal_double.report() == "MTLCommandQueue was leaked\n"


def test_a_leak_fails_the_process():
    code = f"import ctypes; ctypes.CDLL('{metal_double.PATH}').MTLCreateSystemDefaultDevice()"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == 1
    assert "MTLDevice was leaked" in result.stderr


def test_one_release_too_many():
    with driver() as d:
        send(d.device, "release")
    assert "release was sent to a destroyed MTLDevice" in metal_double.report()


def test_a_missing_pool():
    string("text")
    assert "autoreleased without a pool" in metal_double.report()


@pytest.mark.parametrize(
    "message, words",
    [
        (("setBytes:length:atIndex:", bytes(4), 4, 31), "no buffer slot 31"),
        (("setBytes:length:atIndex:", bytes(4100), 4100, 0), "cannot be passed inline"),
        ((DISPATCH, Size(1, 1, 1), Size(1025, 1, 1)), "over the pipeline's limit"),
        ((DISPATCH, Size(1, 1, 1), Size(1, 1, 1)), "too little is bound to slot 0"),
    ],
)
def test_a_limit(message, words):
    with driver() as d, d.encoding() as encoder:
        send(encoder, *message)
    assert words in metal_double.report()


def test_a_barrier_that_some_threads_miss():
    body = "if (at.x < 32) threadgroup_barrier(mem_flags::mem_threadgroup);"
    with driver() as d, d.encoding(body) as encoder:
        d.dispatch(encoder, 64)
    assert "others were at a barrier" in metal_double.report()
