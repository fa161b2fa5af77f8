"""A code object, as `check` and `port` read it and as a device loads it."""

import struct

from enable import samples
from fuzzing.binaries import check_and_port, folder_of, with_odd_number, with_odd_value

from anygfx.binary.code_object import CodeObject

NOTE = b"\x20\0\0\0AMDGPU\0\0"
CALLER = """
__device__ int total;
__device__ __attribute__((noinline)) void add(int n) { total += n; }
extern "C" __global__ void caller(int n) { add(n); }
"""


def seeds() -> list[bytes]:
    return [
        samples.code("gfx1030"),
        samples.code("gfx900:xnack-", version=4),
        samples.code("gfx906", samples.PLAIN + samples.DOT),
        samples.code("gfx1100", samples.GREEDY + CALLER),
        samples.code(
            "gfx1100", samples.PLAIN + samples.with_instruction("exports", "exp mrt0 v0, v0, v0, v0")
        ),
    ]


def mutate(data, chance):
    at = data.find(NOTE)
    if at < 4 or chance.random() < 0.7:
        return with_odd_number(data, chance)
    start, (size,) = at + len(NOTE), struct.unpack_from("<I", data, at - 4)
    metadata = with_odd_value(data[start : start + size], chance)
    return data[: at - 4] + struct.pack("<I", len(metadata)) + NOTE + metadata + data[start + len(metadata) :]


def one_input(data: bytes) -> None:
    with folder_of({"sample.hsaco": data}) as folder:
        check_and_port(folder / "sample.hsaco")
    list(CodeObject(data).elf.relocations())
