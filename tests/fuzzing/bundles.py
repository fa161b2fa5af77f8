"""Offload bundles, plain and compressed: alone, in a library or a DLL, and among other data."""

import contextlib

import zstandard
from enable.port.hosts import ASKING, FAKE_HIP, windows_file
from enable.samples import bundle, code, compressed, dll, library
from fuzzing.binaries import check_and_port, folder_of, with_odd_number


def seeds() -> list[bytes]:
    plain, several = (
        bundle("gfx1030"),
        bundle("gfx900:xnack-", "gfx900:xnack+", "gfx1030", "gfx1031", "gfx1100"),
    )
    packed = [compressed(several), compressed(plain, 2, 0), compressed(plain, 1, 1), compressed(plain, 1, 0)]
    return [
        plain,
        *packed,
        library(plain, packed[0], needs=("libamdhip64.so.6",), link=("-rpath", "$ORIGIN/lib")),
        library(packed[1]),
        dll(packed[0], link=("/debug",)),
        dll(plain),
        library(packed[1], extra=ASKING + "void *relocated = &relocated;", needs=("libamdhip64.so.7",)),
        _asking_dll(packed[1]),
        b"data" + packed[0] + code("gfx1030"),
    ]


def _asking_dll(content):
    with folder_of({"empty": b""}) as folder:
        exports = "/dll", "/noentry", "/export:hipGetDevicePropertiesR0600"
        hip = windows_file(folder / "amdhip64_7.dll", FAKE_HIP, link=exports).with_suffix(".lib")
        link = "/dll", "/noentry", "/export:NAME", hip
        return windows_file(folder / "a.dll", ASKING, content, link=link).read_bytes()


def mutate(data, chance):
    """Damage to compressed bytes stops at the hash, so some is done before compression."""
    if data.startswith(b"CCOB\3\0\1\0") and chance.random() < 0.7:
        with contextlib.suppress(zstandard.ZstdError):
            raw = zstandard.ZstdDecompressor().stream_reader(data[32:]).read(1 << 20)
            return compressed(with_odd_number(raw, chance))
    return with_odd_number(data, chance)


def one_input(data: bytes) -> None:
    with folder_of({"sample": data}) as folder:
        check_and_port(folder / "sample")
