"""A library or program whose bundles have grown must still load, and find them."""

import ctypes
import io
import os
import shutil
import struct
import subprocess

import pytest
from enable.samples import bundle, compressed, dll, host_source, library, linux_only, unbundled

from anygfx._support.errors import BadBinary
from anygfx.binary.host_elf import HostElf
from anygfx.binary.host_pe import HostPe
from anygfx.binary.region import Region
from anygfx.compiler.zig import run_zig


def before():
    return bundle("gfx1030", "gfx906"), compressed(bundle("gfx1030"))


def after():
    return bundle("gfx1030", "gfx906", "gfx1031"), compressed(bundle("gfx1030", "gfx1031"))


def grown(kind, data, bundles=None):
    file, new = io.BytesIO(), bundles or after()
    kind(Region.of(data)).rewrite(file, lambda file, _, old: file.write(new[bool(old.packing)]))
    return file.getvalue()


def bundles_when_loaded(path, data):
    path.write_bytes(data)
    loaded = ctypes.CDLL(str(path))
    loaded.bundle_at.restype, loaded.word.restype = ctypes.c_void_p, ctypes.c_char_p
    assert (loaded.word(0), loaded.word(1)) == (b"before", b"after")
    return tuple(ctypes.string_at(loaded.bundle_at(n), len(each)) for n, each in enumerate(after()))


@linux_only
@pytest.mark.parametrize(
    "link",
    [(), ("--pack-dyn-relocs=relr",), ("-zmax-page-size=65536",), ("--no-rosegment",), ("-s",)],
    ids=str,
)
def test_a_rewritten_library_loads(link, tmp_path):
    once = grown(HostElf, library(*before(), link=link))
    assert bundles_when_loaded(tmp_path / "once.so", once) == after()
    assert bundles_when_loaded(tmp_path / "twice.so", grown(HostElf, once)) == after()


@linux_only
def test_the_old_bundles_leave_the_file():
    large = bundle("gfx1030", payloads=[("other", bytes(100_000))])
    original = library(large)
    assert len(grown(HostElf, original, [large])) < len(original) + 3 * 4096


@linux_only
@pytest.mark.skipif(not shutil.which("cc"), reason="needs the system's C compiler")
@pytest.mark.parametrize("options", [("-pie", "-fPIE"), ("-no-pie",), ("-static",)], ids=str)
def test_a_rewritten_program_runs(options, tmp_path):
    main = "\n#include <stdio.h>\nint main(void) { fwrite(bundle_at(0), 1, %d, stdout); }" % len(after()[0])  # noqa: UP031
    program = tmp_path / "program"
    build = ["cc", "-x", "c", *options, "-", "-o", program]
    if subprocess.run(build, input=host_source(before()) + main, text=True).returncode:
        pytest.skip("the system's C compiler can't link this kind of program")
    program.write_bytes(grown(HostElf, program.read_bytes()))
    assert subprocess.check_output([program], timeout=20) == after()[0]


def mapped(data):
    """The image as Windows lays it out, with its rules for sections checked."""
    header = struct.unpack_from("<I", data, 60)[0]
    count, optional_size = struct.unpack_from("<2xH12xH", data, header + 4)
    base, page, block, size, headers = struct.unpack_from("<QII16xII", data, header + 48)
    table = header + 24 + optional_size
    assert table + 40 * count <= headers
    image, sections, end = bytearray(size), {}, -(-headers // page) * page
    for name, length, address, stored, offset in struct.iter_unpack("<8sIIII16x", data[table:][: 40 * count]):
        assert (address, offset % block, stored % block) == (end, 0, 0)
        assert offset + stored <= len(data)
        image[address : address + min(stored, length)] = data[offset : offset + min(stored, length)]
        sections[name.rstrip(b"\0")], end = address, address + -(-length // page) * page
    assert end == size
    return base, bytes(image), sections


@pytest.mark.parametrize("link", [(), ("/debug",), ("/filealign:4096",)], ids=str)
def test_a_rewritten_dll_keeps_to_the_loaders_rules(link):
    data = original = dll(*before(), link=link)
    _, old_image, old_sections = mapped(original)
    for _ in range(14):  # until the table of sections outgrows its header
        data = grown(HostPe, data)
    base, image, sections = mapped(data)
    for number, expected in enumerate(after()):
        (pointer,) = struct.unpack_from("<Q", image, sections[b".hipFatB"] + 24 * number + 8)
        assert unbundled(image[pointer - base :]) == unbundled(expected)
    text = old_sections[b".text"]
    assert image[text : text + 4096] == old_image[text : text + 4096]
    if "/debug" in link:
        directory = struct.unpack_from("<I", data, struct.unpack_from("<I", data, 60)[0] + 24 + 112 + 48)[0]
        (offset,) = struct.unpack_from("<I", image, directory + 24)
        assert data[offset : offset + 4] == b"RSDS"


def test_a_signature_is_dropped_not_left_to_fail():
    data = bytearray(dll(*before()))
    entry = struct.unpack_from("<I", data, 60)[0] + 24 + 112 + 32
    struct.pack_into("<II", data, entry, len(data), 16)
    signed = bytes(data) + b"sixteen of these"
    assert HostPe(Region.of(signed)).is_signed
    ported = grown(HostPe, signed)
    assert not HostPe(Region.of(ported)).is_signed
    assert b"sixteen of these" not in ported


def test_a_dll_whose_bundle_has_no_record_is_refused():
    with pytest.raises(BadBinary, match="no HIP record"):
        grown(HostPe, dll(*before()).replace(b"FPIH", b"none"))


WINDOWS_LOADER = """
__declspec(dllimport) const void *bundle_at(int);
int start(void) {
  const unsigned char *first = bundle_at(0), *second = bundle_at(1);
  return first[0] == '_' && second[0] == 'C' ? first[24] : 0;
}
"""


@pytest.mark.skipif("ANYGFX_TEST_WINE" not in os.environ, reason="needs Wine: set ANYGFX_TEST_WINE=wine")
def test_a_rewritten_dll_loads_under_wine(tmp_path):
    source, program = tmp_path / "loader.obj", tmp_path / "loader.exe"
    data = dll(*before(), link=(f"/implib:{tmp_path}/host.lib",))
    build = "clang", "-x", "c", "-target", "x86_64-windows-msvc", "-c", "-", "-o", str(source)
    run_zig(*build, source=WINDOWS_LOADER)
    run_zig(
        "lld-link",
        "/entry:start",
        "/subsystem:console",
        str(source),
        f"{tmp_path}/host.lib",
        f"/out:{program}",
    )
    entries = []
    for rewrites in (0, 1, 13):
        for _ in range(rewrites):
            data = grown(HostPe, data)
        (tmp_path / "host.dll").write_bytes(data)
        entries.append(subprocess.call([os.environ["ANYGFX_TEST_WINE"], program], timeout=200))
    assert entries == [3, 4, 4]
