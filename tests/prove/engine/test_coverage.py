"""No instruction is modelled without a test of its result."""

import re
from pathlib import Path

from prove.engine import test_arithmetic, test_eight_bit, test_matrix, test_memory, test_other_accesses

from anygfx.isa.opcodes import mnemonics_of
from anygfx.isa.semantics import definition_of
from anygfx.targets import TARGETS


def test_every_modelled_instruction_is_in_a_generated_test_or_is_named_in_a_written_one():
    generated = [*test_arithmetic.INSTRUCTIONS, *test_memory.INSTRUCTIONS, *test_other_accesses.INSTRUCTIONS]
    generated += test_eight_bit.INSTRUCTIONS
    generated += [(chip, name) for chip, _, name in test_matrix.CASES]
    tested = {id(definition_of(mnemonic, TARGETS[chip].generation)) for chip, mnemonic in generated}
    written = "".join(path.read_text() for path in Path(__file__).parent.glob("test_*.py"))
    named = {re.sub(r"(_e64|_dpp|_sdwa)+$", "", word) for word in re.findall(r"\w+", written)}
    untested = {
        mnemonic
        for target in TARGETS.values()
        for mnemonic in mnemonics_of(target).values()
        if (definition := definition_of(mnemonic, target.generation))
        and id(definition) not in tested
        and not named.intersection(definition.names)
    }
    assert not untested, " ".join(sorted(untested))
