import random

import pytest

from anygfx._support.errors import BadBinary, OverLimit
from anygfx.binary.code_object import CodeObject, KernelArgument
from anygfx.compiler import Clang
from anygfx.targets import TARGETS

SOURCE = """
extern "C" __global__ __launch_bounds__(128) void first(float* out, short n, double scale) {
  __shared__ float shared[100];
  volatile float own[20];
  own[n] = shared[threadIdx.x] = scale * blockDim.x;
  __syncthreads();
  out[threadIdx.x] = shared[n] + own[threadIdx.x];
}
extern "C" __global__ __attribute__((amdgpu_num_vgpr(24))) void spills(float* out) {
  float values[40];
#pragma unroll
  for (int i = 0; i < 40; i++) values[i] = ((volatile float*)out)[i];
#pragma unroll
  for (int i = 0; i < 40; i++) ((volatile float*)out)[i] = values[39 - i];
}
"""


def build(chip="gfx1031", wave=32, version=5):
    return Clang(TARGETS[chip], wave, version).build(SOURCE, "two.hip")


@pytest.mark.parametrize(
    ("chip", "wave", "version"), [("gfx906", 64, 4), ("gfx1031", 32, 5), ("gfx1103", 64, 6)]
)
def test_reads_the_target_and_each_kernel(chip, wave, version):
    code = CodeObject(build(chip, wave, version))
    assert (code.target, code.version, list(code.kernels)) == (TARGETS[chip], version, ["first", "spills"])
    first, spills = code.kernels.values()
    assert (first.wave_size, first.lds_bytes, first.max_workgroup_size) == (wave, 400, 128)
    assert first.scratch_bytes >= 80
    assert first.code_address == code.symbols["first"].address
    assert [each for each in first.arguments if not each.hidden] == [
        KernelArgument(0, 8, "global_buffer"),
        KernelArgument(8, 2, "by_value"),
        KernelArgument(16, 8, "by_value"),
    ]
    assert version == 4 or "hidden_group_size_x" in [each.kind for each in first.arguments]
    assert first.vgpr_spills == 0 < spills.vgpr_spills
    assert 0 < first.vgprs < spills.vgprs


def test_the_wave_size_is_the_descriptors_not_the_metadatas():
    code = CodeObject(build())
    descriptor = code.elf.read_at_address(code.kernels["first"].descriptor_address, 64)
    data = bytearray(code.data)
    data[data.index(descriptor) + 57] &= ~4
    assert CodeObject(data).kernels["first"].wave_size == 64


@pytest.mark.parametrize(
    ("offset", "value", "words"),
    [
        (0, 0, "not a code object"),
        (18, 62, "isn't for an AMD GPU"),
        (16, 1, "isn't linked"),
        (8, 0, "version 2"),
        (48, 1, "unknown GPU"),
    ],
)
def test_says_what_is_wrong_with_a_header(offset, value, words):
    data = bytearray(build())
    data[offset] = value
    with pytest.raises(BadBinary, match=words):
        CodeObject(data)


def test_a_file_cut_short_is_refused():
    data = build()
    for length in range(0, len(data), 97):
        with pytest.raises(BadBinary):
            CodeObject(data[:length])


def test_damage_raises_only_our_errors():
    data, generator, refused = build(), random.Random(0), 0
    for _ in range(2000):
        damaged = bytearray(data)
        for _ in range(3):
            damaged[generator.randrange(-1500, 3000)] = generator.randrange(256)
        try:
            list(CodeObject(damaged).elf.relocations())
        except (BadBinary, OverLimit):
            refused += 1
    assert refused > 200
