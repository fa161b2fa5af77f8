"""Any bytes as machine code. The first byte picks the chip."""

from enable import samples

from anygfx.binary.code_object import CodeObject
from anygfx.isa.decoder import Decoder
from anygfx.targets import TARGETS

CHIPS = list(TARGETS.values())
DECODERS = [Decoder(chip) for chip in CHIPS]


def seeds() -> list[bytes]:
    found = []
    for name in ("gfx906", "gfx1030", "gfx1100"):
        elf = CodeObject(samples.code(name)).elf
        text = next(section for section in elf.sections if section.executable)
        found.append(bytes([CHIPS.index(TARGETS[name])]) + elf.read(text.offset, 128))
    return found


def one_input(data: bytes) -> None:
    decoder = DECODERS[int.from_bytes(data[:1]) % len(CHIPS)]
    assert sum(each.size for each in decoder.instructions(data[1:])) == len(data[1:])
