"""Builds `shim.c` with the bundled clang, and the aliases that it is given."""

from __future__ import annotations

import functools
from pathlib import Path

from anygfx.binary.elf import Elf
from anygfx.binary.region import Region
from anygfx.binary.shim import CODE_DISTANCE, SLOTS_BYTES, Alias, Shim
from anygfx.compiler.cache import DiskCache
from anygfx.compiler.tools import workspace
from anygfx.compiler.zig import run_zig
from anygfx.isa.foreign_instructions import has_foreign_opcodes
from anygfx.targets.compatibility import relation
from anygfx.targets.ids import TargetId, override_version

_SOURCE = Path(__file__).with_suffix(".c")
_FLAGS = (
    *("-std=gnu23", "-Os", "-fvisibility=hidden", "-ffreestanding", "-fno-builtin", "-nostdinc"),
    *("-fno-jump-tables", "-fno-stack-protector", "-fno-asynchronous-unwind-tables", "-fno-strict-aliasing"),
    *("-Wall", "-Werror"),
)
# The file may be marked as having a landing pad at each function that is called through a pointer.
_LANDING_PADS = {"x86_64": "-fcf-protection=full", "aarch64": "-mbranch-protection=bti"}
_LAYOUT = f"""
SECTIONS {{
  .slots 0 : {{ *(.bss*) }}
  ASSERT(. <= {SLOTS_BYTES}, "too many slots")
  .text {CODE_DISTANCE} : {{ *(.text* .rodata*) . = ALIGN(8); aliases = .; }}
  .dynamic : {{ *(.dynamic) }}
  .data : {{ *(.data*) }}
  .rela.dyn : {{ *(.rela*) }}
  ASSERT(SIZEOF(.data) + SIZEOF(.rela.dyn) == 0, "the shim has data or relocations")
}}
"""


@functools.cache
def shim_for(target: str) -> Shim:
    source = _SOURCE.read_text("utf-8")
    anywhere = ["-fPIC"] if "linux" in target else []  # Windows code always is
    flags = (f"--target={target}", *_FLAGS, *anywhere, _LANDING_PADS[target.partition("-")[0]])
    linked = DiskCache().content(["shim", *flags, _LAYOUT, source], lambda: _build(source, flags), ".elf")
    elf = Elf(Region.of(linked), "shim")
    text = elf.sections[elf.section_names().index(".text")]

    def places(prefix: str) -> dict[str, int]:
        symbols = sorted(symbol for symbol in elf.symbols() if symbol.name.startswith(prefix))
        return {symbol.name.removeprefix(prefix): symbol.address for symbol in symbols}

    return Shim(elf.read(text.offset, text.size), places("hook_"), places("resolve_"), places("real_"))


def alias_for(gpu: str, donor: str) -> Alias:
    between = relation(TargetId(donor), TargetId(gpu))
    source, target = between.donor.row, between.gpu.row
    major, minor, stepping = map(int, override_version(source).split("."))
    suits = between.always_safe and not has_foreign_opcodes(source, target)
    number = 100 * major + 10 * minor + stepping
    return Alias(gpu, donor, number, major, minor, target.elf_machine, source.elf_machine if suits else 0)


def _build(source: str, flags: tuple[str, ...]) -> bytes:
    with workspace() as folder:
        compiled, layout, linked = folder / "shim.o", folder / "shim.ld", folder / "shim"
        layout.write_text(_LAYOUT)
        run_zig("clang", "-x", "c", *flags, "-c", "-", "-o", str(compiled), source=source)
        run_zig("ld.lld", "-pie", "--entry=0", "-T", str(layout), str(compiled), "-o", str(linked))
        return linked.read_bytes()
