"""Planted faults that every virtual GPU reports, strict or not."""

import numpy as np
import pytest
from prove.engine.harness import Unwritten, assemble, compiled, fault_of, gpu_for, launch, run

from anygfx._support.errors import KernelFault, LaunchError
from anygfx.binary.code_object import CodeObject
from anygfx.isa.decoder import Decoder
from anygfx.prove.engine import Status, VirtualFault, VirtualGpu
from anygfx.targets import TARGETS

SOURCE = """
#define KERNEL extern "C" __global__ void
KERNEL store(int* out, long shift) { out[blockIdx.x * 64 + threadIdx.x + shift] = 7; }
KERNEL lds(int* out, long shift) {
  extern __shared__ int shared[];
  shared[threadIdx.x + shift] = 7;
}
KERNEL scratch(int* out, long shift) {
  volatile int own[50];
  own[threadIdx.x == 9 ? shift : 0] = 7;
}
KERNEL scalar(const int* __restrict in, long shift) { if (in[shift] == 12345) __builtin_trap(); }
KERNEL atomic(char* out, long shift) { atomicAdd((int*)(out + shift), 1); }
__constant__ const int constants[2] = {1, 2};
KERNEL constant(int* out, long shift) { *(volatile int*)((long)constants + shift) = 3; }
"""


def plant(chip, kernel, memory, shift, **options):
    return fault_of(run, SOURCE, chip, memory, np.int64(shift), kernel=kernel, strict=False, **options)


@pytest.mark.parametrize("chip", ["gfx906", "gfx1031", "gfx1103"])
def test_a_store_past_the_end_names_kernel_address_instruction_and_lane(chip):
    guarded = np.zeros(200, np.int32)
    fault = plant(chip, "store", guarded[:128], 1, grid=2)
    wave_size = TARGETS[chip].wave_sizes[0]
    assert isinstance(fault, KernelFault)
    assert (fault.status, fault.kernel, fault.workgroup) == (Status.MEMORY_FAULT, "store", (1, 0, 0))
    assert (fault.wave, fault.lane) == divmod(63, wave_size)
    at_address = compiled(SOURCE, chip).elf.read_at_address(fault.address, 8)
    mnemonic = Decoder(TARGETS[chip]).decode(at_address).mnemonic
    assert mnemonic.startswith("global_store")
    for part in (
        "kernel store",
        f"{fault.address:#x}",
        mnemonic,
        f"lane {fault.lane}",
        "offset 512 of the 512-byte",
    ):
        assert part in str(fault)
    assert not guarded[128:].any()


@pytest.mark.parametrize("chip", ["gfx906", "gfx1103"])
@pytest.mark.parametrize(
    ("kernel", "shift", "lane", "words"),
    [
        ("store", -1, 0, "offset -4 of"),
        ("store", 1 << 50, 0, "near no allocation"),
        ("lds", 40, 24, "out-of-bounds LDS store"),
        ("scratch", 60, 9, "out-of-bounds scratch store"),
        ("scalar", 64, None, "out-of-bounds scalar load"),
        ("atomic", 2, 0, "misaligned"),
        ("constant", 0, 0, "read-only"),
    ],
)
def test_each_kind_of_memory_is_guarded(chip, kernel, shift, lane, words):
    fault = plant(chip, kernel, Unwritten(64), shift, shared_bytes=256)
    assert (fault.status, fault.lane) == (Status.MEMORY_FAULT, lane)
    assert words in str(fault)


def test_bounds_are_exact_to_the_byte_and_the_gpu_stays_usable():
    assert plant("gfx1031", "store", Unwritten(255, np.uint8), 0).lane == 31
    out = Unwritten(64)
    run(SOURCE, "gfx1031", out, np.int64(0), kernel="store", strict=False)
    assert (out.array == 7).all()


def test_freed_memory_is_out_of_bounds():
    gpu = gpu_for("gfx1031", False)
    region = gpu.allocate(256)
    gpu.free(region)
    assert "freed" in str(plant("gfx1031", "store", np.uint64(region.address), 0))


def test_a_trap_is_reported():
    fault = plant("gfx1031", "scalar", np.int32([12345]), 0)
    assert fault.status is Status.TRAP


def relabelled(code_object, chip):
    data = bytearray(code_object.data)
    data[48] = TARGETS[chip].elf_machine
    return CodeObject(data)


def test_row_bcast_is_refused_by_a_chip_that_lacks_it():
    """The move has the same bits on both chips, so only the DPP control tells them apart."""
    gfx9_code = assemble({"k": "v_mov_b32_dpp v1, v0 row_bcast:15 row_mask:0xa"}, "gfx906")
    assert launch(gpu_for("gfx906"), gfx9_code, np.uint64(0), np.uint64(0)).vector_alu == 1
    fault = fault_of(launch, gpu_for("gfx1031"), relabelled(gfx9_code, "gfx1031"), np.uint64(0), np.uint64(0))
    assert fault.status is Status.ILLEGAL_INSTRUCTION
    assert "gfx1031 has no DPP control row_bcast:15" in str(fault)
    assert fault.instruction.startswith("v_mov_b32_dpp v1, v0, row_bcast:15")


def test_compiled_gfx9_code_that_is_relabelled_stops_at_its_first_foreign_instruction():
    source = """extern "C" __global__ void k(int* x) {
      x[threadIdx.x] += __builtin_amdgcn_update_dpp(0, x[threadIdx.x], 0x142, 0xa, 0xf, false); }"""
    code = relabelled(compiled(source, "gfx906"), "gfx1031")
    fault = fault_of(launch, gpu_for("gfx1031"), code, np.zeros(64, np.int32))
    assert fault.status is Status.ILLEGAL_INSTRUCTION
    assert fault.address == code.kernels["k"].code_address


@pytest.mark.parametrize(
    ("built_for", "chip", "body", "status", "words"),
    [
        (
            "gfx1030",
            "gfx1010",
            "v_dot2_f32_f16 v1, v0, v0, 0",
            Status.ILLEGAL_INSTRUCTION,
            "gfx1010 has no v_dot2_f32_f16",
        ),
        (
            "gfx1030",
            "gfx1030",
            "v_mov_b32 v200, 0",
            Status.ILLEGAL_INSTRUCTION,
            "v200, and the kernel's descriptor allots 128",
        ),
        ("gfx1030", "gfx1030", ".long 0xffffffff", Status.ILLEGAL_INSTRUCTION, "ffffffff"),
        ("gfx1030", "gfx1030", "v_cubeid_f32 v1, v0, v0, v0", Status.UNMODELLED_INSTRUCTION, "v_cubeid_f32"),
        (
            "gfx906",
            "gfx906",
            "image_load v0, v[0:1], s[0:7] dmask:1",
            Status.UNMODELLED_INSTRUCTION,
            "image and graphics",
        ),
        (
            "gfx906",
            "gfx906",
            "s_mov_b64 s[8:9], 64\ns_setpc_b64 s[8:9]",
            Status.MEMORY_FAULT,
            "left the code",
        ),
    ],
)
def test_instructions_that_cannot_run_are_named(built_for, chip, body, status, words):
    fault = fault_of(launch, gpu_for(chip), assemble({"k": body}, built_for), np.uint64(0), np.uint64(0))
    assert fault.status is status
    assert words in str(fault)


def test_an_illegal_instruction_that_is_never_reached_is_no_fault():
    code = assemble({"k": "s_cbranch_execnz 1\n.long 0xffffffff"}, "gfx906")
    assert launch(gpu_for("gfx906"), code, np.uint64(0), np.uint64(0)).branch == 2


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"block": 1024}, "needs 128 VGPRs, and in workgroups of 1024 work-items gfx906 has 64"),
        ({"shared_bytes": 64 * 1024}, "needs 66560 bytes of LDS"),
        ({"block": (32, 32, 2)}, "at most 1024 work-items"),
        ({"block": 0}, "make no sense"),
        ({"grid": 1 << 26}, r"2\^32 work-items"),
    ],
)
def test_a_launch_that_a_card_would_refuse_is_refused(options, words):
    with pytest.raises(LaunchError, match=words):
        launch(gpu_for("gfx906"), assemble({"k": ""}, "gfx906"), np.uint64(0), np.uint64(0), **options)


@pytest.mark.sampled
@pytest.mark.parametrize("chip", ["gfx906", "gfx942", "gfx1031", "gfx1103", "gfx1201"])
@pytest.mark.parametrize("strict", [False, True])
def test_random_bits_as_code_never_harm_the_host(chip, strict):
    """Each kernel spreads real pointers about, then runs a few random instructions that the chip knows."""
    decoder, generator = Decoder(TARGETS[chip]), np.random.default_rng(0)
    setup = [
        "s_load_dwordx4 s[4:7], s[0:1], 0",
        "s_waitcnt 0",
        *(f"s_mov_b32 s{n}, s{4 + n % 4}" for n in range(8, 64)),
    ]
    setup += [f"v_mov_b32 v{n}, {('s4', 's5', 'v0')[n % 3]}" for n in range(1, 128)]
    template = assemble({"k": "\n".join([*setup, *["s_nop 7"] * 12])}, chip, private_segment_fixed_size=64)
    start = template.data.index(bytes.fromhex("070080bf") * 12)
    gpu, outcomes = VirtualGpu(TARGETS[chip], strict, deadlock_seconds=0.01), set()
    guarded = np.zeros(3 * 4096, np.uint8)
    for _ in range(600):
        data, code = bytearray(template.data), b""
        while len(code) < 12:
            words = generator.integers(0, 1 << 32, 5, np.uint32) & generator.choice(
                np.uint32([0xFFFFFFFF, 0xFF7F3F3F])
            )
            words[0] |= generator.choice(np.uint32([0, 0xC0000000, 0xD8000000]))
            instruction = decoder.decode(words.tobytes())
            if instruction.mnemonic and not any(
                word in instruction.mnemonic for word in ("branch", "call", "pc")
            ):
                code += words.tobytes()[: instruction.size]
        data[start : start + len(code)] = code
        try:
            launch(gpu, CodeObject(data), guarded[4096:8192], np.uint64(8))
            outcomes.add(Status.DONE)
        except VirtualFault as fault:
            outcomes.add(fault.status)
    assert outcomes >= {Status.DONE, Status.MEMORY_FAULT, Status.ILLEGAL_INSTRUCTION}
    assert not guarded[:4096].any()
    assert not guarded[8192:].any()
