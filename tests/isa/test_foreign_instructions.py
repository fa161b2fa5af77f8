"""The fast search for foreign instructions, held against the plain decoder."""

import random

import pytest

from anygfx.binary.region import Region
from anygfx.isa.decoder import Decoder
from anygfx.isa.foreign_instructions import finder
from anygfx.targets import TARGETS

PAIRS = [
    "gfx805 gfx803",
    "gfx900 gfx906",
    "gfx908 gfx906",
    "gfx1030 gfx1010",
    "gfx1150 gfx1103",
    "gfx1201 gfx1200",
]


@pytest.mark.parametrize("pair", PAIRS)
def test_it_stops_where_the_decoders_first_disagree(pair):
    donor, target = (TARGETS[name] for name in pair.split())
    ours, theirs, generator = Decoder(donor), Decoder(target), random.Random(pair)

    def random_instruction():
        """Literals and later words are random too, so they often look like instructions themselves."""
        while True:
            data = bytearray(generator.randbytes(20))
            data[0] = generator.choice([data[0], 255, 250, 249, 233])
            data[3] |= generator.choice([0, 0x80, 0xC0])
            first = ours.decode(data)
            if first.mnemonic or generator.random() < 0.005:
                return bytes(data[: first.size])

    functions = [b"".join(random_instruction() for _ in range(40)) for _ in range(150)]
    expected = {}
    for number, function in enumerate(functions):
        for each in ours.instructions(function):
            if each.mnemonic is None or each.mnemonic != theirs.decode(function, each.offset).mnemonic:
                expected[number << 12] = (number << 12) + each.offset
                break
    placed = [(number << 12, Region.of(function + bytes(8))) for number, function in enumerate(functions)]
    found = {address: each.address for address, each in finder(donor, target, False).first_in_each(placed)}
    assert found == expected
    assert 5 < len(expected) < len(functions)
