"""python tried.py CODE FIRST NAME...: programs to try a port of tried.hip on.

The kernels count from FIRST. If it is `by_chip`, they count from the chip's number, which a port can't hide.
"""

import ctypes
import os
import random
import sys
import threading
from ctypes import c_float, c_int, c_size_t, c_void_p
from functools import cache
from pathlib import Path

sys.path.append(str(Path(__file__).parents[3] / "prove/driver/programs"))
import hip

CHIP = int(Path("/sys/class/kfd/kfd/topology/nodes/1/name").read_text()[3:])
FIRST = c_int(CHIP if sys.argv[2] == "by_chip" else int(sys.argv[2]))
HOST_MAPPED, NON_BLOCKING, ATTACH_GLOBAL, BYTES = 2, 1, 1, 256


@cache
def kernels():
    return hip.Module(Path(sys.argv[1]).read_bytes())


def counted(pointer=None, first=FIRST, **launch):
    pointer = pointer or hip.malloc(BYTES)
    kernels().launch("count_from", pointer, first, **launch)
    return pointer


def stream():
    return hip.made("hipStreamCreateWithFlags", NON_BLOCKING)


def pinned():
    return hip.made("hipHostMalloc", c_size_t(BYTES), HOST_MAPPED)


# ---- Each of these brings one result to the host.


def pageable():
    hip.integers_at(counted(), 64)


def _copy_later(destination):
    own = stream()
    hip.call("hipMemcpyAsync", destination, counted(stream=own), c_size_t(BYTES), hip.DEFAULT_COPY, own)
    hip.call("hipStreamSynchronize", own)


def pageable_async():
    _copy_later((c_int * 64)())


def pinned_async():
    _copy_later(pinned())


def by_way_of_a_copy():
    hip.copy(second := hip.malloc(BYTES), counted(), BYTES)
    hip.integers_at(second, 64)


def rectangle():
    rows = (c_int * 64)()
    hip.call("hipMemcpy2D", rows, c_size_t(16), counted(), *map(c_size_t, (32, 12, 8)), hip.DEFAULT_COPY)


def end_of_a_long_copy():
    """The runtime cuts it into pieces, at places that depend on the host's address."""
    size = 40 << 20
    hip.call("hipMemset", values := hip.malloc(size), 1, c_size_t(size))
    counted(c_void_p(values.value + size - BYTES))
    buffer = ctypes.create_string_buffer(size + 4096)
    hip.copy(ctypes.byref(buffer, 16 * random.randrange(256)), values, size)


def mapped():
    counted(pinned())


def managed():
    counted(hip.made("hipMallocManaged", c_size_t(BYTES), ATTACH_GLOBAL))


def registered():
    buffer = ctypes.create_string_buffer(8192)
    own = ctypes.byref(buffer, 16 * random.randrange(256))
    hip.call("hipHostRegister", own, c_size_t(BYTES), HOST_MAPPED)
    counted(hip.made("hipHostGetDevicePointer", own, 0))
    hip.call("hipDeviceSynchronize")
    hip.call("hipHostUnregister", own)


# ---- These leave to chance what must not count.


def pointers():
    hip.malloc(4096 * random.randrange(1, 1000))
    on_host = ctypes.create_string_buffer(random.randrange(1000, 100000))
    kept = hip.malloc(2 * BYTES)
    kernels().launch("keep_pointers", kept, hip.malloc(BYTES), c_void_p(ctypes.addressof(on_host)))
    hip.integers_at(kept, 128)


def padding():
    hip.copy(records := hip.malloc(512), os.urandom(512), 512)
    kernels().launch("set_fields", records)
    hip.integers_at(records, 128)


def uninitialised():
    libc = ctypes.CDLL(None)
    libc.malloc.restype = c_void_p
    ctypes.memmove(used := c_void_p(libc.malloc(BYTES)), os.urandom(BYTES), BYTES)
    libc.free(used)
    hip.copy(values := hip.malloc(BYTES), c_void_p(libc.malloc(BYTES)), BYTES)
    kernels().launch("twice", values)
    hip.integers_at(values, 64)


def float_atomics():
    hip.call("hipMemset", total := hip.malloc(4), 0, c_size_t(4))
    hip.call("hipDeviceSynchronize")
    for scale in (1, 1e3, 1e-2):
        kernels().launch("add_floats", total, c_float(scale), grid=200, stream=stream())
    hip.call("hipDeviceSynchronize")
    hip.integers_at(total, 1)


def threads():
    def work(first):
        values = counted(first=c_int(first), stream=(own := stream()))
        hip.call("hipStreamSynchronize", own)
        hip.integers_at(values, 64)

    kernels()
    workers = [threading.Thread(target=work, args=(first,)) for first in random.sample(range(4), 4)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, workers))


def child():
    """It must come first, since HIP doesn't survive a fork."""
    if os.fork() == 0:
        pageable()
        os._exit(0)


def printing():
    source = 'extern "C" __global__ void k() { printf("lane %d\\n", (int)threadIdx.x); }'
    hip.Module(hip.compile_with_hiprtc(source)).launch("k", grid=3, block=128)


# ---- Whole programs


def two_steps():
    kernels().launch("twice", values := counted(first=c_int(0)))
    kernels().launch("twice", counted(values))
    hip.integers_at(values, 64)


def from_input():
    hip.integers_at(counted(first=c_int(int(sys.stdin.readline()))), 64)


def from_chance():
    hip.integers_at(counted(first=c_int(random.getrandbits(30))), 64)


def by_compute_units():
    attribute = 63
    hip.call("hipDeviceGetAttribute", ctypes.byref(units := c_int()), attribute, 0)
    assert units.value > 1
    hip.integers_at(counted(hip.malloc(BYTES * units.value), grid=units.value), 64)


for name in sys.argv[3:]:
    globals()[name]()
    if name != "child":
        hip.call("hipDeviceSynchronize")
if "child" in sys.argv:
    os.wait()
