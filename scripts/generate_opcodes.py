"""Write src/anygfx/isa/opcodes.txt by asking LLVM's disassembler about every opcode of every target.

Run it after adding a target:  python scripts/generate_opcodes.py [--llvm /usr/lib/llvm-22/bin]
"""

from __future__ import annotations

import argparse
import re
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from anygfx.isa.formats import Format, formats_of
from anygfx.targets import TARGETS, Feature, Generation, Target

TABLE = Path(__file__).resolve().parent.parent / "src/anygfx/isa/opcodes.txt"
PROBE_WORDS = 5  # the longest probe, and enough s_nop after it for the disassembler to find its feet
S_NOP = 0xBF800000
V0 = 256

Mnemonics = dict[tuple[str, int], str]

# LLVM decodes an opcode only with operands that suit it, so each is tried with several.
_THREE_SOURCES = [{}, {"src0": V0}, {"src0": V0, "src1": V0}, {"src0": V0, "src1": V0, "src2": V0}]
_NO_SADDR = [{"saddr": off, "returns": bit} for off in (0, 0x7F, 0x7D, 0x7C) for bit in (0, 1)]
OPERANDS: dict[str, list[dict[str, int]]] = {
    "VOP1": [{}, {"src0": V0}],
    "VOP2": [{}, {"src0": V0}],
    "VOP3": [*_THREE_SOURCES, {"src0": V0, "dst": 126}],
    "VOP3P": [
        {**sources, **halves}
        for sources in _THREE_SOURCES
        for halves in ({}, {"op_sel_hi": 3, "op_sel_hi2": 1})
    ],
    "VOPD": [{"op": 8}],
    "SMEM": [{}, {"immediate": 1}, {"returns": 1}],
    "DS": [{}, {"gds": 1}],
    "FLAT": _NO_SADDR,
    "GLOBAL": _NO_SADDR,
    "SCRATCH": _NO_SADDR,
    "MUBUF": [{}, {"returns": 1}, {"to_lds": 1}],
}


def probes(generation: Generation) -> Iterator[tuple[Format, int, int]]:
    """Each format with each opcode number, and bits that encode it."""
    formats = formats_of(generation)
    for layout in formats:
        # The second half of a dual-issue pair has every opcode of the first, and some more.
        opcode = layout.fields.get("op_y") or layout.fields.get("op")
        if opcode is None:
            continue
        for number in range(1 << opcode.width):
            for operands in OPERANDS.get(layout.name, [{}]):
                bits = layout.match | number << opcode.low
                for name in operands.keys() & layout.fields.keys():
                    bits |= operands[name] << layout.fields[name].low
                if next(each for each in formats if bits & each.mask == each.match) is layout:
                    yield layout, number, bits


def disassemble(llvm: Path, target: Target, words: list[int]) -> dict[int, str]:
    """The text of each instruction, by its offset."""
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "probes.o"))
        source = "".join(f".long {word}\n" for word in words)
        chip = f"--mcpu={target.name}"
        assemble = [str(llvm / "llvm-mc"), "--triple=amdgcn-amd-amdhsa", chip, "--filetype=obj", "-o", path]
        subprocess.run(assemble, input=source, text=True, check=True)
        halves = ["--mattr=+real-true16"] * (Feature.TRUE16 in target.features)  # else v_swap_b16 is missed
        listing = subprocess.check_output([str(llvm / "llvm-objdump"), "-d", chip, *halves, path], text=True)
    return {int(at, 16): text for text, at in re.findall(r"^\t(.*?)\s*// ([0-9A-F]+):", listing, re.M)}


def ask_llvm(llvm: Path, target: Target) -> Mnemonics:
    asked = list(probes(target.generation))
    words = []
    for layout, _, bits in asked:
        words += [bits >> 32 * index & 0xFFFFFFFF for index in range(layout.words)]
        words += [S_NOP] * (PROBE_WORDS - layout.words)
    texts = disassemble(llvm, target, words)
    found: Mnemonics = {}
    for index, (layout, number, _) in enumerate(asked):
        text = texts[4 * PROBE_WORDS * index]
        if not text.startswith("."):
            mnemonic = text.split(" :: ")[-1].split()[0]
            found.setdefault((layout.name, number), re.sub(r"_e(32|64)$", "", mnemonic))
    return found


def render(answers: list[tuple[Target, Mnemonics]]) -> str:
    alike: dict[tuple[Generation, frozenset[tuple[tuple[str, int], str]]], list[int]] = defaultdict(list)
    for target, mnemonics in answers:
        alike[target.generation, frozenset(mnemonics.items())].append(target.elf_machine)
    lines = [
        "# Written by scripts/generate_opcodes.py. Don't edit.",
        "# set GENERATION ELF_MACHINE...: chips that decode alike, numbered from 0",
        "# FORMAT OPCODE MNEMONIC SETS: bit n of SETS says that set n has it",
    ]
    sets_with: dict[tuple[tuple[str, int], str], int] = defaultdict(int)
    for index, ((generation, opcodes), machines) in enumerate(alike.items()):
        lines.append(" ".join(["set", generation.name, *(f"{machine:x}" for machine in machines)]))
        for opcode in opcodes:
            sets_with[opcode] |= 1 << index
    for ((name, number), mnemonic), sets in sorted(sets_with.items()):
        lines.append(f"{name} {number} {mnemonic} {sets:x}")
    return "\n".join(lines) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--llvm", type=Path, default=Path("/usr/lib/llvm-22/bin"), help="LLVM's bin folder")
    llvm = parser.parse_args().llvm
    with ThreadPoolExecutor(2) as pool:
        answers = list(pool.map(lambda target: (target, ask_llvm(llvm, target)), TARGETS.values()))
    TABLE.write_text(render(answers), "ascii")


if __name__ == "__main__":
    main()
