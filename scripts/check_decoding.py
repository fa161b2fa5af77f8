"""Hold the decoder against llvm-objdump on all of someone else's code, and say how much of it runs.

    python scripts/check_decoding.py --gpu gfx1030 LIBRARY_OR_CODE_OBJECT... [--llvm /usr/lib/llvm-22/bin]

Prints one JSON object. The exit status is 1 if the two disagree, or under 99% of the opcodes are modelled.
"""

from __future__ import annotations

import argparse
import json
import re
import struct
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from anygfx.binary.bundle import is_bundle, read_bundle
from anygfx.binary.device_code import DeviceCode, is_code_object
from anygfx.binary.host_elf import HostElf
from anygfx.binary.region import Region
from anygfx.isa.decoder import Decoder
from anygfx.isa.semantics import definition_of
from anygfx.targets import Target, lookup

# An instruction's name, that of the second half of a dual-issue pair, and its words.
LINE = re.compile(rb"^\t(\S+)(?:[^:/\n]*:: (\S+))?[^/\n]*// [0-9A-F]+: ([0-9A-F ]+)", re.M)
ENCODING_SUFFIX = re.compile(r"(_e32|_e64|_sdwa|_dpp)+$")


def code_objects(path: Path, target: Target) -> Iterator[Region]:
    data = Region.of(path)
    if is_code_object(data[:20]):
        found = [data]
    else:
        bundles = [read_bundle(data)] if is_bundle(data[:32]) else HostElf(data).bundles()
        found = (
            entry.code for bundle in bundles for entry in bundle.entries() if entry.target and len(entry.code)
        )
    return (code for code in found if str(DeviceCode(code).target).partition(":")[0] == target.name)


def disassemble(objdump: Path, code: Region) -> Iterator[tuple[bytes, bytes, bytes]]:
    with tempfile.NamedTemporaryFile() as file:
        code.copy_to(file.file)
        file.flush()
        with subprocess.Popen([objdump, "-d", file.name], stdout=subprocess.PIPE) as process:
            while text := process.stdout.read(1 << 22) + process.stdout.readline():
                found = LINE.findall(text)
                if len(found) != text.count(b"// "):
                    sys.exit("llvm-objdump printed a line that this script can't read")
                yield from found
    if process.returncode:
        sys.exit(f"llvm-objdump ended with status {process.returncode}")


def check(paths: Iterable[Path], target: Target, objdump: Path) -> dict[str, Any]:
    # Decoding depends on an instruction's words alone, so each distinct one needs to be decoded only once.
    listed: Counter[tuple[bytes, bytes, bytes]] = Counter()
    for path in paths:
        for code in code_objects(path, target):
            listed.update(disassemble(objdump, code))
    decoder, mnemonics, disagreements, data_words = Decoder(target), set(), Counter(), 0
    for (first, second, text), count in listed.items():
        words = [int(word, 16) for word in text.split()]
        ours = decoder.decode(struct.pack(f"<{len(words)}I16x", *words))
        names = [ENCODING_SUFFIX.sub("", name.decode()) for name in (first, second) if name]
        if first.startswith((b".", b"<")):
            data_words += count
        elif (ours.mnemonic, ours.size) != (" :: ".join(names), 4 * len(words)):
            disagreements[f"{text.decode().strip()}: LLVM has {names}, and we {ours.mnemonic}"] += count
        else:
            mnemonics.update(names)
    unmodelled = sorted(name for name in mnemonics if not definition_of(name, target.generation))
    return {
        "schema_version": 1,
        "gpu": target.name,
        "instructions": listed.total() - data_words,
        "words_that_llvm_rejects": data_words,
        "disagreements": disagreements.total(),
        "examples": list(disagreements)[:10],
        "opcodes": len(mnemonics),
        "unmodelled": unmodelled,
        "passed": bool(mnemonics) and not disagreements and len(unmodelled) <= len(mnemonics) / 100,
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("paths", nargs="+", type=Path, metavar="FILE")
    parser.add_argument("--gpu", required=True, type=lookup)
    parser.add_argument("--llvm", type=Path, default=Path(), metavar="DIR", help="by default, on PATH")
    options = parser.parse_args()
    report = check(options.paths, options.gpu, options.llvm / "llvm-objdump")
    print(json.dumps(report, indent=2))
    sys.exit(not report["passed"])


if __name__ == "__main__":
    main()
