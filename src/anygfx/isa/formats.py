"""How each generation lays out its instructions.

This is the only statement of the encodings: `decoder` and the port's proof read it, and the virtual GPU's
decoder is generated from it. A field has the same name wherever it has the same meaning, so nothing
downstream needs to know which generation moved it.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from typing import Any

from anygfx.targets import Generation

CACHE_FIELDS = ("glc", "slc", "dlc", "scc", "scope", "th")
_WITH_LITERAL = ("madmk", "madak", "fmamk", "fmaak", "setreg_imm32")


class SourceCode(IntEnum):
    """The values of a source field. Those below ZERO name scalar registers."""

    ZERO = 128
    LARGEST_INTEGER = 192
    SMALLEST_INTEGER = 208
    DPP8 = 233
    DPP8_FETCH_INACTIVE = 234
    LDS_BASE = 235
    SCRATCH_LIMIT = 238
    FIRST_FLOAT = 240
    LAST_FLOAT = 248
    SDWA = 249
    DPP16 = 250
    VCCZ = 251
    EXECZ = 252
    SCC = 253
    LITERAL = 255
    VGPR = 256


def always_has_literal(mnemonic: str) -> bool:
    """Whether a constant word follows the instruction, whatever its source fields say."""
    return any(part in mnemonic for part in _WITH_LITERAL)


@dataclass(frozen=True)
class Field:
    low: int
    width: int
    signed: bool = False

    def read(self, bits: int) -> int:
        value = bits >> self.low & (1 << self.width) - 1
        return value - (value >> self.width - 1 << self.width) if self.signed else value


@dataclass(frozen=True)
class Format:
    """An encoding. A first word has this format if `word & mask == match`."""

    name: str
    mask: int
    match: int
    words: int
    fields: Mapping[str, Field]
    literal_fields: tuple[str, ...] = ()
    """The sources that may ask for a literal."""
    extensions: tuple[int, ...] = ()
    """The values of `src0` that ask for an SDWA or DPP word."""

    @property
    def opcode_fields(self) -> list[Field]:
        return [self.fields[name] for name in ("op", "op_y") if name in self.fields]

    def length(self, read: Callable[[Field], Any], has_literal: Any) -> Any:
        """In words. `read` gives a field's value for one instruction, or an array of values for many."""
        if "extra_words" in self.fields:
            return self.words + read(self.fields["extra_words"])
        is_longer = has_literal
        for name in self.literal_fields:
            is_longer |= read(self.fields[name]) == SourceCode.LITERAL.value
        for code in self.extensions:
            is_longer |= read(self.fields["src0"]) == int(code)
        return self.words + is_longer


def _fields(layout: str) -> dict[str, Field]:
    """Parse `name=high:low` items. A lone number is one bit; `±` marks a signed field."""
    fields = {}
    for item in layout.split():
        name, bits = item.split("=")
        high, _, low = bits.lstrip("±").partition(":")
        fields[name] = Field(int(low or high), int(high) - int(low or high) + 1, bits.startswith("±"))
    return fields


def _format(
    name: str, prefix: str, words: int, layout: str, literals: str = "", extensions: tuple[int, ...] = ()
) -> Format:
    """`prefix` spells the first word from bit 31 down, with a dot for a bit that doesn't matter."""
    pattern = prefix.ljust(32, ".")
    mask = int(pattern.replace("0", "1").replace(".", "0"), 2)
    match = int(pattern.replace(".", "0"), 2)
    return Format(name, mask, match, words, _fields(layout), tuple(literals.split()), extensions)


# The fields of the word that follows an instruction whose src0 has one of these codes.
EXTENSION_FIELDS: dict[int, dict[str, Field]] = {
    SourceCode.SDWA: _fields(
        "src0=7:0 dst_sel=10:8 dst_unused=12:11 clamp=13 omod=15:14 sdst=14:8 has_sdst=15 "
        "src0_sel=18:16 src0_sext=19 src0_neg=20 src0_abs=21 src0_scalar=23 "
        "src1_sel=26:24 src1_sext=27 src1_neg=28 src1_abs=29 src1_scalar=31"
    ),
    SourceCode.DPP16: _fields(
        "src0=7:0 dpp_ctrl=16:8 fetch_inactive=18 bound_ctrl=19 src0_neg=20 src0_abs=21 src1_neg=22 "
        "src1_abs=23 bank_mask=27:24 row_mask=31:28"
    ),
    SourceCode.DPP8: _fields("src0=7:0 dpp_ctrl=31:8"),
    SourceCode.DPP8_FETCH_INACTIVE: _fields("src0=7:0 dpp_ctrl=31:8"),
}

_SCALAR_ALU = (
    _format("SOP1", "101111101", 1, "dst=22:16 op=15:8 src0=7:0", "src0"),
    _format("SOPC", "101111110", 1, "op=22:16 src1=15:8 src0=7:0", "src0 src1"),
    _format("SOPP", "101111111", 1, "op=22:16 simm16=±15:0"),
    _format("SOPK", "1011", 1, "op=27:23 dst=22:16 simm16=±15:0"),
    _format("SOP2", "10", 1, "op=29:23 dst=22:16 src1=15:8 src0=7:0", "src0 src1"),
)


def _vector_alu(generation: Generation) -> list[Format]:
    is_rdna = generation >= Generation.GFX10_1
    dpp8 = (SourceCode.DPP8, SourceCode.DPP8_FETCH_INACTIVE) if is_rdna else ()
    short: tuple[int, ...] = (SourceCode.DPP16, *dpp8)
    long = short if generation >= Generation.GFX11 else ()
    if generation < Generation.GFX11:
        short += (SourceCode.SDWA,)
    literals = "src0 src1 src2" if is_rdna else ""
    sources = "clamp=15 dst=7:0 src0=40:32 src1=49:41 src2=58:50 neg=63:61"
    vop3 = f"op=25:16 op_sel=14:11 abs=10:8 sdst=14:8 omod=60:59 {sources}"
    vop3p = f"op=22:16 op_sel_hi2=14 op_sel=13:11 neg_hi=10:8 op_sel_hi=60:59 {sources}"
    formats = [
        _format("VOP1", "0111111", 1, "dst=24:17 op=16:9 src0=8:0", "src0", short),
        _format("VOPC", "0111110", 1, "op=24:17 src1=16:9 src0=8:0", "src0", short),
        _format("VOP2", "0", 1, "op=30:25 dst=24:17 src1=16:9 src0=8:0", "src0", short),
    ]
    if generation >= Generation.GFX9:
        formats.append(_format("VOP3P", "11001100" if is_rdna else "110100111", 2, vop3p, literals, long))
    formats.append(_format("VOP3", "110101" if is_rdna else "110100", 2, vop3, literals, long))
    if generation >= Generation.GFX11:
        first = "op=25:22 src1=16:9 src0=8:0 dst=63:56"
        second = "op_y=21:17 src0_y=40:32 src1_y=48:41 dst_y=55:49"
        formats.append(_format("VOPD", "110010", 2, f"{first} {second}", "src0 src0_y"))
    return formats


def _scalar_memory(generation: Generation) -> Format:
    registers = "data=12:6 saddr=5:0"
    if generation >= Generation.GFX12:
        layout = "op=18:13 scope=22:21 th=24:23 offset=±55:32 soffset=63:57"
    elif generation >= Generation.GFX10_1:
        cache = "glc=14 dlc=13" if generation >= Generation.GFX11 else "glc=16 dlc=14"
        layout = f"op=25:18 {cache} offset=±52:32 soffset=63:57"
    else:
        offset = "±52:32 has_soffset=14 soffset=63:57" if generation is Generation.GFX9 else "51:32"
        layout = f"op=25:18 immediate=17 glc=16 returns=16 offset={offset}"
    return _format(
        "SMEM", "111101" if generation >= Generation.GFX10_1 else "110000", 2, f"{registers} {layout}"
    )


def _data_share(generation: Generation) -> Format:
    head = "op=25:18 gds=17" if generation >= Generation.GFX10_1 else "acc=25 op=24:17 gds=16"
    return _format("DS", "110110", 2, f"{head} offset=15:0 vaddr=39:32 data=47:40 data1=55:48 dst=63:56")


# On an atomic, `returns` asks for the old value. It shares its bit with glc, or with the lowest of th.
_GFX12_CACHE = "scope=51:50 th=54:52 returns=52"


def _flat(generation: Generation) -> list[Format]:
    """FLAT, SCRATCH and GLOBAL are one encoding with a segment number in it."""
    segments = {"FLAT": "00", "SCRATCH": "01", "GLOBAL": "10"}
    if generation >= Generation.GFX12:
        layout = "op=21:14 saddr=6:0 dst=39:32 has_vaddr=49 data=62:55 vaddr=71:64 offset=±95:72"
        return [
            _format(name, f"111011{bits}", 3, f"{layout} {_GFX12_CACHE}") for name, bits in segments.items()
        ]
    registers = "op=24:18 vaddr=39:32 data=47:40 dst=63:56"
    if generation is Generation.GFX8:
        return [_format("FLAT", "110111", 2, f"{registers} glc=16 slc=17 returns=16")]
    if generation >= Generation.GFX11:
        gap, rest = 8, "dlc=13 glc=14 slc=15 returns=14 offset=±12:0 has_vaddr=55"
    elif generation >= Generation.GFX10_1:
        gap, rest = 10, "dlc=12 glc=16 slc=17 returns=16 to_lds=13 offset=±11:0"
    else:
        gap, rest = 10, "glc=16 slc=17 scc=25 returns=16 to_lds=13 offset=±12:0 acc=55"
    layout = f"{registers} saddr=54:48 {rest}"
    return [_format(name, f"110111{'.' * gap}{bits}", 2, layout) for name, bits in segments.items()]


def _buffer(generation: Generation) -> list[Format]:
    if generation >= Generation.GFX12:
        layout = "op=21:14 soffset=6:0 data=39:32 resource=49:43 offen=62 idxen=63 vaddr=71:64 offset=95:72"
        return [_format("MUBUF", "110001", 3, f"{layout} {_GFX12_CACHE}")]
    if generation >= Generation.GFX11:
        flags = "op=25:18 slc=12 dlc=13 offen=54 idxen=55"
    elif generation >= Generation.GFX10_1:
        flags = "op=25:18 dlc=15 slc=54 to_lds=16 idxen=13 offen=12"
    else:
        flags = "op=24:18 scc=15 slc=17 to_lds=16 idxen=13 offen=12 acc=55"
    layout = f"{flags} glc=14 returns=14 offset=11:0 vaddr=39:32 data=47:40 resource=52:48 soffset=63:56"
    return [_format("MUBUF", "111000", 2, layout), _format("MTBUF", "111010", 2, "")]


def _graphics(generation: Generation) -> list[Format]:
    """Image, export and interpolation instructions: known by their length only."""
    if generation >= Generation.GFX11:
        common = [
            _format("EXP", "111110", 2, ""),
            _format("VINTERP", "11001101", 2, ""),
            _format("LDSDIR", "11001110", 1, ""),
        ]
        if generation >= Generation.GFX12:
            return [*common, _format("MIMG", "110100", 3, ""), _format("MIMG", "111001", 3, "")]
        return [*common, _format("MIMG", "111100", 2, "extra_words=0")]
    is_rdna = generation >= Generation.GFX10_1
    return [
        _format("EXP", "111110" if is_rdna else "110001", 2, ""),
        _format("VINTERP", "110010" if is_rdna else "110101", 1, ""),
        _format("MIMG", "111100", 2, "extra_words=2:1" if is_rdna else ""),
    ]


@cache
def formats_of(generation: Generation) -> tuple[Format, ...]:
    """A generation's formats, in the order to try them: the first that matches is the one."""
    return (
        *_vector_alu(generation),
        *_SCALAR_ALU,
        _scalar_memory(generation),
        _data_share(generation),
        *_flat(generation),
        *_buffer(generation),
        *_graphics(generation),
    )
