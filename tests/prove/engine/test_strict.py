"""Strict mode finds each planted mistake, and nothing in the same code without it."""

import functools

import numpy as np
import pytest
from prove.engine.harness import Unwritten, compiled, fault_of, gpu_for, launch, run
from prove.engine.workbench import Workbench

from anygfx.binary.code_object import CodeObject
from anygfx.isa.decoder import Decoder
from anygfx.prove.engine import Status, VirtualFault

CHIPS = ["gfx906", "gfx1031", "gfx1103", "gfx1201"]
SOURCE = """
#define KERNEL extern "C" __global__ void
KERNEL add_one(int* x) { x[threadIdx.x] += 1; }

// Reverses 128 numbers twice through LDS. Each bit of `barriers` keeps one barrier in.
KERNEL reverse(int* x, int barriers) {
  __shared__ int shared[128];
  int t = threadIdx.x;
  shared[t] = x[t];
  if (barriers & 1) __syncthreads();
  int other = shared[127 - t];
  asm volatile("" : "+v"(other));
  if (barriers & 2) __syncthreads();
  shared[t] = other + 1;
  __syncthreads();
  x[t] = shared[127 - t];
}
KERNEL one_place(int* x, int differently) {
  __shared__ int flag;
  flag = 1 + differently * (threadIdx.x / 64);
  __syncthreads();
  x[threadIdx.x] = flag;
}
KERNEL count(int* x, int barriers) {
  __shared__ int total;
  if (threadIdx.x == 0) total = 0;
  if (barriers) __syncthreads();
  __hip_atomic_fetch_add(&total, x[threadIdx.x], __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_WORKGROUP);
  __syncthreads();
  x[threadIdx.x] = total;
}

// Element `hole` of each memory is left unwritten.
KERNEL from_lds(int* x, int hole) {
  __shared__ int shared[64];
  if (threadIdx.x != hole) shared[threadIdx.x] = 1;
  __syncthreads();
  x[threadIdx.x] = 3 * shared[63 - threadIdx.x] + 1;
}
KERNEL from_scratch(int* x, int hole) {
  volatile int own[64];
  for (int i = 0; i < 64; i++) if (i != hole) own[i] = 1;
  x[threadIdx.x] = 3 * own[63 - threadIdx.x] + 1;
}
KERNEL to_address(int* x, const int* fresh) { x[fresh[threadIdx.x] & 63] = 1; }
KERNEL to_branch(int* x, const int* fresh) { if (fresh[threadIdx.x] > 5) x[threadIdx.x] = 1; }
KERNEL to_scalar_branch(int* __restrict x, const int* __restrict fresh) { if (fresh[0] > 5) x[0] = 1; }
KERNEL to_store(float* x, const float* fresh) { x[threadIdx.x] += 0.0f * fresh[threadIdx.x]; }
KERNEL to_atomic(int* x, int* fresh) { atomicAdd(fresh, 1); }
"""


def without_wait(code_object, kernel, which):
    """The same code with one of its waits turned into a no-op. None if there are no more."""
    start = code_object.kernels[kernel].code_address
    code = code_object.elf.read_at_address(start, code_object.symbols[kernel].size)
    waits = [each for each in Decoder(code_object.target).instructions(code) if each.mnemonic.endswith("cnt")]
    if which >= len(waits):
        return None
    data, at = bytearray(code_object.data), code_object.data.index(code) + waits[which].offset
    data[at : at + 4] = bytes.fromhex("000080bf")
    return CodeObject(data)


@pytest.mark.parametrize("chip", CHIPS)
def test_each_wait_that_clang_wrote_is_missed(chip):
    code, x = compiled(SOURCE, chip), np.zeros(64, np.int32)
    launch(gpu_for(chip), code, x, kernel="add_one")
    assert without_wait(code, "add_one", 2) is None
    for which, awaited in enumerate(["a scalar load", "a vector memory load"]):
        broken = without_wait(code, "add_one", which)
        fault = fault_of(launch, gpu_for(chip), broken, x, kernel="add_one")
        assert fault.status is Status.MISSING_WAIT
        assert awaited in str(fault)
        launch(gpu_for(chip, strict=False), broken, x, kernel="add_one")
    assert (x == 3).all()


TWO_LOADS = "v_mov_b32 v1, 0; global_load_dword v4, v1, s[6:7]; global_load_dword v5, v1, s[6:7]"
LOAD_THEN_STORE = "v_mov_b32 v1, 0; global_load_dword v4, v1, s[6:7]; global_store_dword v1, v1, s[6:7]"
MIXED = (
    "v_mov_b32 v1, 0; ds_write_b32 v1, v1; s_load_dword s8, s[6:7], 0; ds_read_b32 v4, v1; ds_read_b32 v5, v1"
)
# The chip, a body, and what strict mode makes of it.
SNIPPETS = [
    ("gfx906", f"{TWO_LOADS}; s_waitcnt vmcnt(1); v_mov_b32 v6, v4", None),
    (
        "gfx906",
        f"{TWO_LOADS}; s_waitcnt vmcnt(1); v_mov_b32 v6, v5",
        "v5 is used .* vmcnt.0. must come first",
    ),
    (
        "gfx906",
        f"{TWO_LOADS}; s_waitcnt lgkmcnt(0); v_mov_b32 v4, 0",
        "v4 is used .* vmcnt.1. must come first",
    ),
    ("gfx906", f"{LOAD_THEN_STORE}; s_waitcnt vmcnt(1); v_mov_b32 v6, v4", None),
    (
        "gfx1031",
        f"{LOAD_THEN_STORE}; s_waitcnt vmcnt(1); v_mov_b32 v6, v4",
        "v4 is used",
    ),  # stores count apart
    ("gfx1103", f"{MIXED}; s_waitcnt lgkmcnt(1); v_mov_b32 v6, v4", None),
    ("gfx1103", f"{MIXED}; s_waitcnt lgkmcnt(1); v_mov_b32 v6, v5", "an LDS operation"),
    (
        "gfx1103",
        f"{MIXED}; s_waitcnt lgkmcnt(1); v_mov_b32 v6, s8",
        "a scalar load",
    ),  # they return in any order
    ("gfx1103", f"{MIXED}; global_load_dword v5, v1, s[6:7]", "an LDS operation"),
    # Nothing has written v20 or s20. Such bits matter only where they reach the result.
    ("gfx906", "v_add_f32 v4, v4, v20", "a store to global memory"),
    ("gfx906", "v_and_b32 v4, 0, v20; v_or_b32 v5, -1, v20", None),
    ("gfx906", "v_and_b32 v4, 1, v20", "a store to global memory"),
    ("gfx906", "v_mov_b32 v21, 1; v_lshrrev_b64 v[20:21], 32, v[20:21]; v_mov_b32 v4, v20", None),
    ("gfx906", "v_mov_b32 v20, 1; v_mad_u64_u32 v[20:21], vcc, v0, v0, v[20:21]; v_mov_b32 v4, v20", None),
    (
        "gfx906",
        "v_mov_b32 v20, 1; v_mad_u64_u32 v[20:21], vcc, v0, v0, v[20:21]; v_mov_b32 v4, v21",
        "a store",
    ),
    (
        "gfx900",
        "v_mov_b32 v1, 0; global_load_short_d16 v20, v1, s[6:7]; s_waitcnt 0; v_cvt_f32_f16 v4, v20",
        None,
    ),
    (
        "gfx900",
        "v_mov_b32 v1, 0; global_load_short_d16_hi v20, v1, s[6:7]; s_waitcnt 0; v_cvt_f32_f16 v4, v20",
        "a store",
    ),
    ("gfx906", "s_mov_b64 vcc, -1; v_cndmask_b32 v4, v20, v0, vcc", None),
    ("gfx906", "s_mov_b64 vcc, -5; v_cndmask_b32 v4, v20, v0, vcc", "lane 2$"),
    ("gfx906", "v_mov_b32_dpp v20, v0 row_shr:1; v_mov_b32_dpp v4, v20 row_mirror", "lane 15$"),
    ("gfx906", "s_and_b64 s[8:9], s[20:21], 0; s_cbranch_scc1 0", None),
    ("gfx906", "s_cmp_eq_u32 s20, 0; s_cbranch_scc1 0", "a branch"),
    ("gfx1103", "v_wmma_f32_16x16x16_f16 v[4:11], v[4:11], v[20:27], v[4:11]", "a store"),
]


@functools.cache
def workbench(chip):
    return Workbench(chip, {body: body for home, body, _ in SNIPPETS if home == chip})


@pytest.mark.parametrize(
    ("chip", "body", "finding"), SNIPPETS, ids=[f"{x[0]}-{x[1][-50:]}" for x in SNIPPETS]
)
def test_snippet(chip, body, finding):
    attempt = functools.partial(workbench(chip).run, body, [np.zeros(64)], np.zeros(1, np.uint32))
    unchecked = attempt(strict=False)
    if finding is None:
        np.testing.assert_array_equal(attempt(), unchecked)
    else:
        with pytest.raises(VirtualFault, match=finding):
            attempt()


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize(
    ("kernel", "right", "result", "wrong", "words"),
    [
        ("reverse", 3, np.arange(128) + 1, 2, "no barrier in between"),
        ("reverse", 3, np.arange(128) + 1, 1, "is to byte"),
        ("one_place", 0, 1, 1, "wrote with no barrier"),
        ("count", 1, 127 * 64, 0, "atomic is to byte 0, which wave 0 wrote"),
    ],
)
def test_lds_races(chip, kernel, right, result, wrong, words):
    x = np.arange(128, dtype=np.int32)
    run(SOURCE, chip, x, np.int32(right), kernel=kernel, block=128)
    np.testing.assert_array_equal(x, result)
    fault = fault_of(run, SOURCE, chip, x, np.int32(wrong), kernel=kernel, block=128)
    assert fault.status is Status.LDS_RACE
    assert words in str(fault)
    assert fault.instruction.startswith("ds_")


@pytest.mark.parametrize(
    ("first", "second", "words"),
    [
        (
            "ds_read_b32 v4, v1 offset:4",
            "ds_write_b8 v1, v0 offset:7",
            "store is to byte 7, which wave 0 read",
        ),
        (
            "ds_write_b8 v1, v0 offset:14",
            "ds_read_b128 v[20:23], v1",
            "load is to byte 14, which wave 0 wrote",
        ),
        ("ds_write_b8 v1, v0 offset:6", "ds_write_b8 v1, v0 offset:7", None),
    ],
)
def test_races_are_judged_byte_by_byte(first, second, words):
    body = f"v_mov_b32 v1, 0; v_cmp_gt_u32 vcc, 64, v0; s_cbranch_vccz 1f; {first}; s_endpgm; 1:; {second}"
    attempt = functools.partial(Workbench("gfx906", {0: body}).run, 0, [np.ones(128)])
    if words is None:
        assert attempt()[0].all()
    else:
        assert words in str(fault_of(attempt))


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize("kernel", ["from_lds", "from_scratch"])
def test_an_unwritten_value_is_followed_to_the_lane_that_stores_it(chip, kernel):
    x = np.zeros(64, np.int32)
    run(SOURCE, chip, x, np.int32(-1), kernel=kernel)
    assert (x == 4).all()
    fault = fault_of(run, SOURCE, chip, x, np.int32(50), kernel=kernel)
    assert (fault.status, fault.wave, fault.lane) == (Status.UNWRITTEN_VALUE, 0, 13)
    assert fault.instruction.startswith("global_store")


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize("use", ["address", "branch", "scalar_branch", "store", "atomic"])
def test_fresh_global_memory_is_unwritten(chip, use):
    x = np.zeros(64, np.int32)
    run(SOURCE, chip, x, x.copy(), kernel=f"to_{use}")
    fault = fault_of(run, SOURCE, chip, x, Unwritten(64), kernel=f"to_{use}")
    assert fault.status is Status.UNWRITTEN_VALUE
    assert use.removeprefix("scalar_") in str(fault).split(": ", 1)[1]


def test_the_host_marks_what_it_has_written():
    gpu, code = gpu_for("gfx1031"), compiled(SOURCE, "gfx1031")
    region = gpu.allocate(256)
    gpu.mark_written(region.address, 255)
    assert fault_of(launch, gpu, code, np.uint64(region.address), kernel="add_one").lane == 31
    gpu.mark_written(region.address + 255, 1)
    assert launch(gpu, code, np.uint64(region.address), kernel="add_one").global_bytes_written == 256
    gpu.free(region)
