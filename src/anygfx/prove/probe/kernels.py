"""Turns experiments into kernels that are safe on a card.

The compiler writes everything that touches memory, and the kernel's descriptor. It can't see into the
experiments' lines, so each is followed by a pause that outlasts the manuals' hazards.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence

from anygfx._support.errors import CompileError
from anygfx.compiler.clang import Clang
from anygfx.compiler.zig import run_zig
from anygfx.prove.probe.experiment import (
    FIRST_REGISTER,
    FREE_SGPRS,
    LANES,
    REGISTER_GROUP,
    Experiment,
    span,
)
from anygfx.targets import Feature, Generation, Target

KERNEL = "probe"
_SOURCE = """
typedef unsigned Group __attribute__((ext_vector_type({group})));
extern "C" __global__ __launch_bounds__({wave}) void {kernel}(Group* memory, int experiment) {{
  Group* own = memory + (experiment * {lanes} + blockIdx.x * {wave} + threadIdx.x) * {groups};
  Group groups[{groups}];
  for (int index = 0; index < {groups}; index++) groups[index] = own[index];
  asm volatile({lines} : {registers} : [chosen] "s"(experiment) : {clobbers});
  for (int index = 0; index < {groups}; index++) own[index] = groups[index];
}}
"""
_ACCUMULATORS = 32
_CODE_OBJECT_VERSION = 4  # which ROCm 5 to 7 all load


def _features(target: Target) -> list[str]:
    return ["-target-feature", "+real-true16"] if Feature.TRUE16 in target.features else []


def refusals(target: Target, wave: int, lines: Sequence[str]) -> dict[str, str]:
    """The lines that the assembler won't take for this chip, with its reasons."""
    options = ["-triple", "amdgcn-amd-amdhsa", "-target-cpu", target.name, *_features(target)]
    options += ["-target-feature", f"+wavefrontsize{wave}", "-filetype", "null", "-o", os.devnull]
    try:
        run_zig("-cc1as", *options, "-", source="\n".join(lines))
    except CompileError as error:
        if not (errors := re.findall(r"^<stdin>:(\d+):\d+: error: (.*)", str(error), re.MULTILINE)):
            raise
        return {lines[int(number) - 1]: reason for number, reason in errors}
    return {}


def _drain(generation: Generation) -> list[str]:
    """Waits for all memory. gfx10.1 also needs this between an LDS and a global access, across a branch."""
    if generation >= Generation.GFX12:
        return ["s_wait_loadcnt_dscnt 0", "s_wait_kmcnt 0"]
    return ["s_waitcnt 0", "s_waitcnt_vscnt null, 0"] if generation >= Generation.GFX10_1 else ["s_waitcnt 0"]


def _pause(generation: Generation, line: str) -> list[str]:
    if generation < Generation.GFX10_1:  # 8 wait states each; the longest MFMA needs about 20
        return ["s_nop 7"] * (4 if line.startswith("v_mfma") else 1)
    # RDNA resolves most hazards itself. A vector instruction or a wait on the ALU's counters ends the rest.
    return ["v_nop", f"s_waitcnt_depctr {0xE0 if generation >= Generation.GFX11 else 0xFFE2:#x}"]


def _padded(generation: Generation, lines: Sequence[str]) -> Iterator[str]:
    yield from (*_drain(generation), *_pause(generation, ""))
    for line in lines:
        yield line
        if line.startswith("ds_"):
            yield from _drain(generation)
        yield from _pause(generation, line)


def build(target: Target, wave: int, experiments: Sequence[Experiment]) -> bytes:
    """One kernel, which runs the experiment that it is told to. All must use equally many registers."""
    groups = experiments[0].registers // REGISTER_GROUP
    places = (span("v", FIRST_REGISTER + REGISTER_GROUP * index, REGISTER_GROUP) for index in range(groups))
    clobbers = ["vcc", "scc", *(f"s{number}" for number in FREE_SGPRS)]
    clobbers += [f"a{number}" for number in range(_ACCUMULATORS) if Feature.MFMA in target.features]
    lines = []  # of one statement, since the compiler takes long over each
    for index, experiment in enumerate(experiments):
        lines += [f"s_cmp_lg_u32 %[chosen], {index}", "s_cbranch_scc1 2f"]
        lines += [*_padded(target.generation, experiment.lines), "2:"]
    source = _SOURCE.format(
        kernel=KERNEL,
        wave=wave,
        lanes=LANES,
        group=REGISTER_GROUP,
        groups=groups,
        registers=", ".join(f'"+{{{place}}}"(groups[{index}])' for index, place in enumerate(places)),
        clobbers=", ".join(f'"{name}"' for name in clobbers),
        lines="\n".join(f'"{line}\\n"' for line in lines),  # clang's time grows with a literal's square
    )
    compiler = Clang(target, wave, _CODE_OBJECT_VERSION)
    compiler.options += tuple(word for option in _features(target) for word in ("-Xclang", option))
    compiler.options += ("-fno-gpu-flush-denormals-to-zero",)  # which is the default before gfx9
    return compiler.build(source, "anygfx/probe.hip")
