"""Launching, scheduling, stopping and counting."""

import ctypes
import signal
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from prove.engine.harness import Unwritten, assemble, compiled, fault_of, gpu_for, launch, run
from prove.engine.workbench import Workbench

from anygfx._support.errors import BadValue, LaunchError, OutOfMemory
from anygfx.prove.engine import Counts, Status, VirtualGpu
from anygfx.targets import TARGETS

SOURCE = """
#define KERNEL extern "C" __global__ void
#define LOAD(x) __hip_atomic_load(x, __ATOMIC_ACQUIRE, __HIP_MEMORY_SCOPE_AGENT)
#define STORE(x, value) __hip_atomic_store(x, value, __ATOMIC_RELEASE, __HIP_MEMORY_SCOPE_AGENT)

KERNEL identify(int* out) {
  int group = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  int item = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  int* own = out + 6 * (group * blockDim.x * blockDim.y * blockDim.z + item);
  own[0] = blockIdx.z, own[1] = blockIdx.y, own[2] = blockIdx.x;
  own[3] = threadIdx.z, own[4] = threadIdx.y, own[5] = threadIdx.x;
}
KERNEL tally(int* total) { for (int i = 0; i < 50; i++) atomicAdd(total + (threadIdx.x + i) % 2, 1); }
KERNEL look_back(int* sums) {
  int before = 0;
  while (blockIdx.x && !(before = LOAD(sums + blockIdx.x - 1))) __builtin_amdgcn_s_sleep(1);
  STORE(sums + blockIdx.x, before + blockIdx.x + 1);
}
KERNEL waves_in_reverse(int* turn) {
  while (LOAD(turn) != 3 - threadIdx.x / 64) continue;
  __builtin_amdgcn_wave_barrier();
  if (threadIdx.x % 64 == 63) atomicAdd(turn, 1);
}
KERNEL grid_barrier(int* arrived) {
  if (threadIdx.x == 0) atomicAdd(arrived, 1);
  while (LOAD(arrived) < gridDim.x) __builtin_amdgcn_s_sleep(1);
}
KERNEL early_exit(int* out) {
  if (threadIdx.x >= 64) return;
  __syncthreads();
  out[threadIdx.x] = 1;
}
// Says that it has started, and counts in `memory` until it is told to stop.
KERNEL until_told(int* flags, int* memory) {
  do atomicAdd(memory, 1), STORE(flags, 1); while (!LOAD(flags + 1));
}
"""


@pytest.mark.parametrize(
    ("chip", "version"),
    [("gfx803", 4), ("gfx906", 5), ("gfx90a", 6), ("gfx1031", 4), ("gfx1103", 6), ("gfx1201", 5)],
)
def test_every_work_item_knows_its_place(chip, version):
    grid, block = (3, 2, 4), (5, 7, 3)
    expected = np.indices((*grid[::-1], *block[::-1])).reshape(6, -1).T
    out = Unwritten(expected.size)
    launch(
        gpu_for(chip), compiled(SOURCE, chip, version=version), out, kernel="identify", grid=grid, block=block
    )
    np.testing.assert_array_equal(out.array.reshape(-1, 6), expected)


def on_gfx1031(kernel, *arguments, threads=4, **options):
    target = replace(TARGETS["gfx1031"], compute_units=2)
    gpu = VirtualGpu(target, threads=threads, deadlock_seconds=options.pop("deadlock_seconds", 60))
    return launch(gpu, compiled(SOURCE, "gfx1031"), *arguments, kernel=kernel, **options)


def test_atomics_and_counts_are_the_same_on_any_number_of_threads():
    totals = np.zeros((2, 2), np.int32)
    one, many = (
        on_gfx1031("tally", total, threads=n, grid=300) for n, total in zip((1, 8), totals, strict=True)
    )
    assert (totals == 300 * 64 * 25).all()
    assert one == many


@pytest.mark.parametrize("threads", [1, 4])
def test_workgroups_may_wait_for_earlier_ones(threads):
    sums = np.zeros(2000, np.int32)
    on_gfx1031("look_back", sums, threads=threads, grid=2000, block=1)
    np.testing.assert_array_equal(sums, np.cumsum(np.arange(1, 2001)))


def test_waves_may_wait_for_later_ones():
    turn = np.zeros(1, np.int32)
    run(SOURCE, "gfx906", turn, kernel="waves_in_reverse", block=256)
    assert turn == 4


@pytest.mark.parametrize("threads", [1, 4])
def test_a_grid_barrier_works_if_the_grid_fits_the_gpu_and_is_a_deadlock_if_not(threads):
    arrived = np.zeros(1, np.int32)
    on_gfx1031("grid_barrier", arrived, threads=threads, grid=40)
    assert arrived == 40
    fault = fault_of(on_gfx1031, "grid_barrier", 0 * arrived, threads=threads, grid=100, deadlock_seconds=0.2)
    assert fault.status is Status.DEADLOCK
    assert "no room to start the remaining workgroups" in str(fault)


def test_waiting_for_what_never_comes_is_a_deadlock():
    fault = fault_of(on_gfx1031, "waves_in_reverse", np.int32([-1]), block=256, deadlock_seconds=0.1)
    assert fault.status is Status.DEADLOCK


def test_a_wave_that_has_ended_does_not_hold_up_a_barrier():
    out = Unwritten(64)
    on_gfx1031("early_exit", out, block=256)
    assert out.array.all()


def once_started(flags, action):
    def wait_and_act():
        while not flags[0]:
            time.sleep(0.001)
        action()

    thread = threading.Thread(target=wait_and_act)
    thread.start()
    return thread


def test_ctrl_c_stops_an_endless_kernel_and_the_gpu_stays_usable():
    flags, memory = np.zeros(2, np.int32), np.zeros(1, np.int32)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background process ignores it
    try:
        interrupter = once_started(flags, lambda: signal.raise_signal(signal.SIGINT))
        with pytest.raises(KeyboardInterrupt):
            run(SOURCE, "gfx1031", flags, memory, kernel="until_told", grid=8)
        interrupter.join()
    finally:
        signal.signal(signal.SIGINT, handler)
    flags[1], memory[0] = 1, 0
    run(SOURCE, "gfx1031", flags, memory, kernel="until_told", grid=8)
    assert memory == 8 * 64


def test_memory_freed_during_a_dispatch_lasts_until_the_dispatch_ends():
    gpu, flags = gpu_for("gfx1031", strict=False), np.zeros(2, np.int32)
    region = gpu.allocate(64 << 20)  # so large that freeing it would hand its pages back at once

    def free_then_stop():
        gpu.free(region)
        flags[0] = 0
        once_started(flags, lambda: flags.fill(1)).join()

    other = once_started(flags, free_then_stop)
    counts = launch(gpu, compiled(SOURCE, "gfx1031"), flags, np.uint64(region.address), kernel="until_told")
    other.join()
    assert counts.global_bytes_written > 0
    with pytest.raises(BadValue, match="freed"):
        gpu.free(region)


def test_threads_may_dispatch_at_once():
    totals, code = np.zeros((16, 2), np.int32), compiled(SOURCE, "gfx1031")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda total: launch(gpu_for("gfx1031"), code, total, kernel="tally", grid=20), totals))
    assert (totals == 20 * 64 * 25).all()


def test_overwritten_code_is_translated_again():
    gpu, code_object = gpu_for("gfx906"), assemble({"k": "s_nop 0"}, "gfx906")
    code = gpu.load(code_object)
    arguments = (code, "k", (1, 1, 1), (1, 1, 1), bytes(16))
    assert gpu.dispatch(*arguments) == Counts(other=1, branch=1)
    ctypes.memmove(
        code.region.host_pointer + code_object.kernels["k"].code_address, struct.pack("<I", 0xBE880080), 4
    )
    assert gpu.dispatch(*arguments) == Counts(scalar_alu=1, branch=1)
    code.unload()
    with pytest.raises(LaunchError, match="isn't loaded"):
        gpu.dispatch(*arguments)


def test_bad_requests_are_refused():
    gpu = gpu_for("gfx1031")
    code = gpu.load(compiled(SOURCE, "gfx1031"))
    with pytest.raises(LaunchError, match="no kernel named nothing"):
        gpu.dispatch(code, "nothing", (1, 1, 1), (1, 1, 1), b"")
    with pytest.raises(LaunchError, match="takes 8 bytes of arguments, not 4"):
        gpu.dispatch(code, "tally", (1, 1, 1), (1, 1, 1), bytes(4))
    with pytest.raises(OutOfMemory):
        gpu.allocate(1 << 60)
    with pytest.raises(BadValue, match="no region holds"):
        gpu.mark_written(code.region.address, code.region.nbytes + 1)
    assert gpu.dispatch(code, "tally", (0, 1, 1), (1, 1, 1), bytes(8)) == Counts()


def test_regions_are_aligned_and_far_apart():
    gpu, host = gpu_for("gfx1031"), np.zeros(100, np.uint8)[3:]
    regions = [
        gpu.allocate(0),
        gpu.allocate(1),
        gpu.allocate(1000),
        gpu.map_host(host.ctypes.data, host.nbytes),
    ]
    assert [region.address % 256 for region in regions] == [0, 0, 0, host.ctypes.data % 256]
    assert np.diff([region.address for region in regions]).min() > 1 << 24


def test_instructions_and_bytes_are_counted():
    loop = """s_load_dwordx2 s[4:5], s[0:1], 0; s_waitcnt 0; s_mov_b32 s8, 5; v_lshlrev_b32 v1, 3, v0
        1:; global_load_dwordx2 v[2:3], v1, s[4:5]; s_waitcnt 0; global_store_short v1, v2, s[4:5]
        s_sub_u32 s8, s8, 1; s_cmp_lg_u32 s8, 0; s_cbranch_scc1 1b"""
    code = assemble({"k": loop.replace(";", "\n")}, "gfx1031")
    counts = launch(gpu_for("gfx1031"), code, np.zeros(80, np.uint32), np.uint64(0), block=40)
    each_wave = Counts(
        scalar_alu=11, vector_alu=1, scalar_memory=1, vector_memory=10, branch=6, other=6, global_bytes_read=8
    )
    assert counts - each_wave - each_wave == Counts(
        global_bytes_read=5 * 40 * 8, global_bytes_written=5 * 40 * 2
    )
    assert (each_wave + each_wave).wave_instructions == counts.wave_instructions == 70


BANK_CASES = {
    # The access, the bytes between neighbouring lanes, and the cycles with how many of them are conflicts.
    ("ds_read_b32 v8, v1", 0): (1, 0),
    ("ds_read_b32 v8, v1", 4): (1, 0),
    ("ds_read_b32 v8, v1", 8): (2, 1),
    ("ds_read_b32 v8, v1", 128): (32, 31),
    ("ds_read_b32 v8, v1", 132): (1, 0),
    ("ds_read_u8 v8, v1", 1): (1, 0),
    ("ds_write_b64 v1, v[4:5]", 8): (2, 0),
    ("ds_read_b128 v[8:11], v1", 16): (4, 0),
    ("ds_read_b128 v[8:11], v1", 32): (8, 4),
    ("s_mov_b32 exec_lo, 7; ds_read_b32 v8, v1", 128): (3, 2),
}


def test_lds_cycles_and_bank_conflicts():
    bodies = {key: f"v_mul_lo_u32 v1, v0, {key[1]}; {key[0]}" for key in BANK_CASES}
    workbench = Workbench("gfx1031", bodies, group_segment_fixed_size=8192)
    for key, expected in BANK_CASES.items():
        workbench.run(key, [np.zeros(32)], strict=False)
        assert (workbench.counts.lds_cycles, workbench.counts.lds_bank_conflicts) == expected, key
