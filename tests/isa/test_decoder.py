"""The decoder and its opcode table, held against LLVM's disassembler."""

import importlib.util
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from prove.engine.harness import compiled
from prove.engine.random_programs import ON_GPU, PRELUDE, Program
from stacks import stack

from anygfx.isa.decoder import Decoder
from anygfx.isa.opcodes import mnemonics_of, opcode_table
from anygfx.targets import TARGETS

SCRIPTS = Path(__file__).parents[2] / "scripts"
TABLES_LLVM = 22  # which the opcode table was generated with; other versions know other instructions


@pytest.fixture(scope="module")
def llvm():
    folders = [*sorted(Path("/usr/lib").glob("llvm-*/bin"), reverse=True)]
    folders += [Path(found).resolve().parent for found in [shutil.which("llvm-objdump")] if found]
    for folder in folders:
        if (folder / "llvm-objdump").exists() and (folder / "llvm-mc").exists():
            version = subprocess.check_output([folder / "llvm-objdump", "--version"], text=True)
            if int(re.search(r"version (\d+)", version)[1]) >= TABLES_LLVM:
                return folder
    return pytest.skip(f"needs llvm-objdump and llvm-mc, version {TABLES_LLVM} or later")


@pytest.mark.parametrize(
    "chip", ["gfx803", "gfx906", "gfx942", "gfx1010", "gfx1031", "gfx1103", "gfx1151", "gfx1201"]
)
def test_compiled_code_decodes_as_llvm_objdump_decodes_it(llvm, chip, tmp_path):
    code = compiled(PRELUDE + Program(0).function("program") + ON_GPU, chip, TARGETS[chip].wave_sizes[0])
    (tmp_path / "k.co").write_bytes(code.data)
    listing = subprocess.check_output(
        [llvm / "llvm-objdump", "--disassemble-symbols=k", tmp_path / "k.co"], text=True
    )
    expected = [
        (
            int(address, 16),
            " :: ".join(
                re.sub(r"(_e32|_e64|_sdwa|_dpp)+$", "", half.split()[0]) for half in text.split(" :: ")
            ),
        )
        for text, address in re.findall(r"^\t(.*?)\s*// ([0-9A-F]+):", listing, re.M)
    ]
    symbol = code.symbols["k"]
    decoded = Decoder(code.target).instructions(code.elf.read_at_address(symbol.address, symbol.size))
    assert len(expected) > 1000
    assert [(symbol.address + each.offset, each.mnemonic) for each in decoded] == [
        each
        for each in expected
        if each[0] < symbol.address + symbol.size  # the rest is padding
    ]


@pytest.mark.parametrize("chip", ["gfx803", "gfx906", "gfx90a", "gfx1010", "gfx1030", "gfx1100"])
def test_a_part_of_stock_rocblas_decodes_alike_and_is_modelled(llvm, chip):
    files = sorted(stack("forky").tensile_folder.glob(f"*_{chip}*co"), key=lambda path: path.stat().st_size)
    command = [sys.executable, SCRIPTS / "check_decoding.py", "--llvm", llvm, "--gpu", chip]
    done = subprocess.run([*command, *files[: len(files) // 2 : 8]], capture_output=True)
    report = json.loads(done.stdout)
    assert report["instructions"] > 10_000
    assert (report["disagreements"], report["unmodelled"], done.returncode) == (0, [], 0)


@pytest.mark.parametrize("chip", ["gfx803", "gfx90a", "gfx1012", "gfx1035", "gfx1103", "gfx1200"])
def test_the_opcode_table_is_what_llvm_says(llvm, chip):
    script = importlib.util.spec_from_file_location("script", SCRIPTS / "generate_opcodes.py")
    module = importlib.util.module_from_spec(script)
    script.loader.exec_module(module)
    ours, llvms = mnemonics_of(TARGETS[chip]), module.ask_llvm(llvm, TARGETS[chip])
    assert len(ours) > 1000
    assert ours == llvms if llvm.parent.name == f"llvm-{TABLES_LLVM}" else ours.keys() <= llvms.keys()


def test_every_target_has_one_instruction_set():
    missing = [name for name, target in TARGETS.items() if opcode_table().sets_of(target).bit_count() != 1]
    assert not missing, "run scripts/generate_opcodes.py"


def test_a_chip_lacks_its_siblings_instructions():
    dot = bytes.fromhex("0140 13cc 0001 021a")
    assert Decoder(TARGETS["gfx1030"]).decode(dot).mnemonic == "v_dot2_f32_f16"
    assert Decoder(TARGETS["gfx1010"]).decode(dot).mnemonic is None


def test_fields_and_code_that_is_cut_short():
    decoder, load = (
        Decoder(TARGETS["gfx906"]),
        bytes.fromhex("e89f 54dc 0400 0606"),
    )  # ... v[6:7], v4, s[6:7] offset:-24
    instruction = decoder.decode(load)
    assert [instruction.fields[name] for name in ("dst", "vaddr", "saddr", "offset")] == [6, 4, 6, -24]
    assert [(each.size, each.mnemonic) for each in decoder.instructions(load[:6])] == [(4, None), (2, None)]
