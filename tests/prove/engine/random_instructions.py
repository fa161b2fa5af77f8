"""Kernels of random instructions, for `test_bad_kernels.py` and as the fuzzer's seeds.

Noise would stop at its first word. So most words are a chip's opcodes, and most of their fields name the
registers that `PROLOGUE` fills.
"""

import functools
import random
import struct

from anygfx.isa import formats
from anygfx.isa.opcodes import mnemonics_of
from anygfx.prove.engine.library import LDS_APERTURE, SCRATCH_APERTURE
from anygfx.targets import TARGETS

# One of each generation, and of each kind of matrix unit.
CHIPS = ("gfx803", "gfx906", "gfx908", "gfx950", "gfx1010", "gfx1030", "gfx1151", "gfx1201")
DATA_BYTES = 4096  # behind each of the kernel's two pointers

# s[4:7] are the pointers, s[8:11] describes a buffer and s[12:15] scratch memory. v1 is an offset, and
# v[2:3], v[4:5] and v[6:7] are flat addresses of global memory, LDS and scratch.
PROLOGUE = "\n".join(
    [
        "s_load_dwordx4 s[4:7], s[0:1], 0\ns_waitcnt 0\ns_mov_b64 s[2:3], 0\ns_mov_b64 s[8:9], s[4:5]",
        *(
            f"s_mov_b32 s{number}, {value}"
            for number, value in enumerate((1000, 3 << 28, 0, 0x8000FFFF, -1, 1 << 23), 10)
        ),
        "s_mov_b32 m0, 1\ns_mov_b64 vcc, 5\nv_lshlrev_b32 v1, 3, v0\nv_xor_b32 v2, s4, v1\nv_mov_b32 v3, s5",
        f"v_mov_b32 v4, v1\nv_mov_b32 v5, {LDS_APERTURE}\nv_mov_b32 v6, 0\nv_mov_b32 v7, {SCRATCH_APERTURE}",
        *(
            f"v_xor_b32 v{number}, {value}, v0"
            for number, value in enumerate((0, -1, 1.0, 0x7F800000, 0x80000000, 0x7FF00000, 0x7C007C00), 8)
        ),
    ]
)
_SCALARS = (0, 2, 4, 6, 8, 106, 124, 125, 126, 127)
_SOURCES = (*_SCALARS, 128, 129, 193, 235, 242, 251, 253, formats.SourceCode.LITERAL, *range(256, 271), 511)
_USUAL = {
    **dict.fromkeys(("src0", "src1", "src2", "src0_y"), _SOURCES),
    **dict.fromkeys(("dst", "dst_y", "data", "data1", "src1_y"), range(16)),
    "vaddr": (1, 2, 4, 6),
    "saddr": (2, 4, 124, 125, 127),
    "resource": (2, 3),
    "soffset": (2, 124, 125, 128),
    "offset": (0, 0, 8, 0x101, -8),
    "simm16": (0, 1, 2, -1, -3, 0xF801),
    "dpp_ctrl": (0x1B, *range(0x100, 0x170)),
    **dict.fromkeys(("row_mask", "bank_mask"), (15, 5)),
}


@functools.cache
def opcodes_of(chip):
    """As pairs of a format and a number."""
    layouts = {layout.name: layout for layout in formats.formats_of(TARGETS[chip].generation)}
    return [(layouts[name], number) for name, number in mnemonics_of(TARGETS[chip])]


def _packed(generator: random.Random, fields, **fixed):
    bits = 0
    for name, field in fields.items():
        usual = generator.choice(_USUAL.get(name, (0, 0, 0, 1)))
        value = fixed.get(name, usual if generator.random() < 0.9 else generator.getrandbits(32))
        bits |= value % (1 << field.width) << field.low
    return bits


def instruction(generator: random.Random, layout, number):
    fixed = {"op": number}
    if layout.extensions and generator.random() < 0.3:
        fixed["src0"] = generator.choice(layout.extensions)
    bits = _packed(generator, layout.fields, **fixed) & ~layout.mask | layout.match
    code = bits.to_bytes(4 * layout.words, "little")
    if "src0" in fixed:
        code += struct.pack("<I", _packed(generator, formats.EXTENSION_FIELDS[fixed["src0"]]))
    elif any(layout.fields[name].read(bits) == formats.SourceCode.LITERAL for name in layout.literal_fields):
        code += generator.randbytes(4)
    return code


def instructions(generator: random.Random, chip, count):
    return b"".join(
        instruction(generator, *generator.choice(opcodes_of(chip)))
        if generator.random() < 0.95
        else generator.randbytes(4)
        for _ in range(count)
    )
