"""The features that code may ask a target for, and the sets that chips share."""

from enum import IntEnum, StrEnum


class Generation(IntEnum):
    """An instruction-set generation, oldest first. CDNA chips are GFX9 with more features."""

    GFX8 = 80
    GFX9 = 90
    GFX10_1 = 101
    GFX10_3 = 103
    GFX11 = 110
    GFX12 = 120

    @property
    def label(self) -> str:
        return self.name.lower().replace("_", ".")


class Feature(StrEnum):
    """A value is LLVM's name for the feature, unless the feature is in `UNNAMED_IN_LLVM`."""

    # Moving data between lanes
    DPP = "dpp"
    DPP8 = "dpp8"
    DPP_ROW_BCAST = "dpp-row-bcast"
    PERMLANE16 = "permlane16"
    PERMLANE64 = "permlane64"
    SDWA = "sdwa"

    # Arithmetic
    PACKED_MATH = "vop3p"
    PACKED_FP32 = "packed-fp32-ops"
    MAD_MAC_F32 = "mad-mac-f32-insts"
    MAD_MIX = "mad-mix-insts"
    FMA_MIX = "fma-mix-insts"
    FMAC_F32 = "dl-insts"
    DOT4_I8 = "dot1-insts"
    DOT4_MIXED_SIGN = "dot8-insts"
    DOT2_F16 = "dot10-insts"
    DUAL_ISSUE = "vopd"
    TRUE16 = "true16"
    SCALAR_FLOAT = "salu-float"
    MFMA = "mai-insts"
    WMMA = "wmma"
    CDNA2_INSTS = "gfx90a-insts"
    CDNA3_INSTS = "gfx940-insts"
    CDNA4_INSTS = "gfx950-insts"

    # Registers, memory and the state a wave starts in
    LARGE_VGPR_FILE = "allocate1_5xvgprs"
    GLOBAL_INSTS = "flat-global-insts"
    STORE_COUNTER = "vscnt"
    PACKED_WORKITEM_ID = "packed-tid"
    ARCHITECTED_SCRATCH = "architected-flat-scratch"
    ARCHITECTED_SGPRS = "architected-sgprs"
    USER_SGPR_INIT_BUG = "user-sgpr-init16-bug"
    XNACK = "xnack-support"
    SRAMECC = "sramecc-support"


F = Feature

# LLVM ties these to a generation. Each has an instruction that assembles only where it exists.
UNNAMED_IN_LLVM = frozenset({F.DPP_ROW_BCAST, F.PERMLANE16, F.PERMLANE64, F.WMMA})

GCN3 = frozenset({F.DPP, F.DPP_ROW_BCAST, F.SDWA, F.MAD_MAC_F32})
_GCN5 = GCN3 | {F.PACKED_MATH, F.GLOBAL_INSTS, F.XNACK}
_INTEGER_AND_HALF_DOTS = frozenset({F.DOT4_I8, F.DOT2_F16})
VEGA10 = _GCN5 | {F.MAD_MIX}
VEGA12 = _GCN5 | {F.FMA_MIX}
VEGA20 = VEGA12 | _INTEGER_AND_HALF_DOTS | {F.FMAC_F32, F.SRAMECC}
CDNA1 = VEGA20 | {F.MFMA}
CDNA2 = CDNA1 | {F.CDNA2_INSTS, F.PACKED_FP32, F.PACKED_WORKITEM_ID}
CDNA3 = (CDNA2 - {F.MAD_MAC_F32}) | {F.CDNA3_INSTS, F.ARCHITECTED_SCRATCH}
CDNA4 = CDNA3 | {F.CDNA4_INSTS}

_RDNA = frozenset(
    {F.DPP, F.DPP8, F.PERMLANE16, F.PACKED_MATH, F.FMA_MIX, F.FMAC_F32, F.GLOBAL_INSTS, F.STORE_COUNTER}
)
RDNA1 = _RDNA | {F.SDWA, F.MAD_MAC_F32, F.XNACK}
RDNA1_WITH_DOTS = RDNA1 | _INTEGER_AND_HALF_DOTS
RDNA2 = _RDNA | _INTEGER_AND_HALF_DOTS | {F.SDWA}
RDNA3 = _RDNA | {
    F.PERMLANE64,
    F.DOT4_MIXED_SIGN,
    F.DOT2_F16,
    F.DUAL_ISSUE,
    F.TRUE16,
    F.WMMA,
    F.PACKED_WORKITEM_ID,
    F.ARCHITECTED_SCRATCH,
}
RDNA3_5 = RDNA3 | {F.SCALAR_FLOAT}
RDNA4 = RDNA3_5 | {F.LARGE_VGPR_FILE, F.ARCHITECTED_SGPRS}
