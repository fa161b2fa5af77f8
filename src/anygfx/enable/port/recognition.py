"""Tells what a file is from its bytes. Nothing is ever loaded or run."""

from __future__ import annotations

import contextlib
import itertools
from pathlib import Path

from anygfx._support import limits
from anygfx._support.errors import BadBinary, BadValue
from anygfx.binary import bundle, compression, device_code, elf, kpack, tensile_index
from anygfx.binary.host import HostFile
from anygfx.binary.host_elf import HostElf, may_be_ported
from anygfx.binary.host_pe import VACATED_SECTION, HostPe, has_pe_header, is_pe
from anygfx.binary.region import Region
from anygfx.enable.knowledge.hip_runtime import is_runtime_file
from anygfx.enable.port.naming import asks_for_name
from anygfx.enable.port.parts import (
    Bundles,
    CodeObjectFile,
    Embedded,
    KpackFile,
    KpackUser,
    NameAsker,
    Opaque,
    Part,
    TargetCode,
    code_for,
    codes_in,
)

SNIFFED_BYTES = 32

_HEADERS_BYTES = 4096
_GPU_SUFFIXES = (".hsaco", ".co", ".kpack", ".hipfb")
_BINARY_MAGICS = (b"\x7fELF", b"MZ", kpack.MAGIC, bundle.PLAIN_MAGIC, bundle.COMPRESSED_MAGIC)
_ARCHIVE_MAGICS = (b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"7z\xbc\xaf", b"BZh", b"\xed\xab\xee\xdb")
_PACKAGE_SUFFIXES = (".o", ".obj", ".a", ".lib", ".whl")
_PACKAGE_MAGICS = (b"\x7fE", b"d\x86", b"!<", b"PK")
_DEBIAN_PACKAGE = b"!<arch>\ndebian-binary"
_OFFLOAD_BINARY = b"\x10\xff\x10\xad"
_OTHER_GPU_MAGICS = {
    _OFFLOAD_BINARY: "an LLVM offload binary",
    b"\x03\x02\x23\x07": "SPIR-V outside a bundle",
    b"BC\xc0\xde": "LLVM bitcode",
    b"AKS2": "an AOTriton archive",
}
_OTHER_GPU_SECTIONS = (".llvm.offloading", ".omp_offloading", "__CLANG_OFFLOAD_BUNDLE__")


def may_hold_code(name: str, start: bytes) -> bool:
    """Whether a file inside a folder or a wheel deserves a closer look."""
    return start.startswith(_BINARY_MAGICS) or name.endswith(_GPU_SUFFIXES) or is_dormant(name, start)


def is_dormant(name: str, start: bytes) -> bool:
    """Whether a file may hold GPU code, but not in a form that a program beside it would load."""
    is_package = name.endswith(_PACKAGE_SUFFIXES) and start.startswith(_PACKAGE_MAGICS)
    return is_package or start.startswith(_OFFLOAD_BINARY) or tensile_index.is_index(start)


def recognise(path: Path) -> Part:
    """Raises `BadValue` if the file is damaged or over a limit."""
    data = Region.of(path)
    start = data[:SNIFFED_BYTES]
    if device_code.is_code_object(start):
        return CodeObjectFile(path)
    if bundle.is_bundle(start):
        return Bundles(path, bundle.read_bundles(data))
    if start.startswith(kpack.MAGIC):
        return KpackFile(path)
    if host := read_host(data):
        part = _host_part(path, host)
        part.host = host
        return part
    if tensile_index.is_index(start):
        return Opaque(path, "a Tensile index, which holds no code: check the folder that rocBLAS loads")
    if start.startswith(b"PK\x03\x04"):
        return Opaque(path, "a wheel inside a folder isn't opened: name the wheel itself")
    if start.startswith((*_ARCHIVE_MAGICS, _DEBIAN_PACKAGE)) or data[257:262] == b"ustar":
        raise BadBinary("an archive that anygfx doesn't open: unpack it, and give the folder")
    for magic, what in _OTHER_GPU_MAGICS.items():
        if start.startswith(magic):
            return Opaque(path, f"{what}, which anygfx can't judge")
    if path.name.endswith(_GPU_SUFFIXES):
        raise BadBinary(
            f"named as GPU code, but in no format that anygfx knows: it starts with {start[:8]!r}"
        )
    if start.startswith(b"MZ") and path.suffix.lower() in (".dll", ".pyd") and not has_pe_header(data):
        raise BadBinary("cut short or damaged: the DLL's header is missing")
    return _search(path, data)


def looks_ported(path: Path) -> bool:
    """Whether a port has moved this file's GPU code to its end. Most files cost one short read."""
    with contextlib.suppress(BadValue, OSError):
        data = Region.of(path)
        start = data[:_HEADERS_BYTES]
        if start.startswith(b"MZ"):
            return VACATED_SECTION in start
        if start.startswith(elf.MAGIC) and may_be_ported(start):
            return HostElf(data).fat_binary is not None
    return False


def read_host(data: Region) -> HostFile | None:
    if data[: len(elf.MAGIC)] == elf.MAGIC:
        return HostElf(data)
    return HostPe(data) if is_pe(data) else None


def host_at(path: Path) -> HostFile | None:
    """None for what isn't a library or a program, or can't be read as one."""
    with contextlib.suppress(BadValue, OSError):
        return read_host(Region.of(path))
    return None


def _host_part(path: Path, host: HostFile) -> Part:
    if host.kpack_reference:
        return KpackUser(path, host, kpack.search_paths(host.kpack_reference))
    if host.fat_binary is not None:
        if bundles := host.bundles():
            return Bundles(path, bundles, host)
        return Opaque(path, "its section of GPU code is blank")
    if host.other_gpu_code:
        maker = host.other_gpu_code
        return Opaque(path, f"built for {maker}'s GPUs, not for ROCm", maker=maker)
    part = _search(path, host.data)
    unknown = [name for name in host.section_names if name.startswith(_OTHER_GPU_SECTIONS)]
    if isinstance(part, Opaque) and unknown:
        return Opaque(path, f"its section {unknown[0]} has GPU data in a form that anygfx can't judge")
    if isinstance(part, Opaque) and any(map(is_runtime_file, host.needed)) and asks_for_name(host):
        return NameAsker(path, host)
    return part


def _search(path: Path, data: Region) -> Part:
    """Programs also keep code objects and bundles in plain arrays. A magic number counts if it parses."""
    magics = (device_code.HEADER_START, bundle.PLAIN_MAGIC, bundle.COMPRESSED_MAGIC)
    offsets = list(itertools.islice(data.find_all(*magics), limits.BUNDLES.most + 1))
    limits.BUNDLES.check(len(offsets), "its GPU code")
    codes: list[TargetCode] = []
    bundles = []
    for rest in map(data.part, offsets):
        with contextlib.suppress(BadValue):
            if device_code.is_code_object(rest[:SNIFFED_BYTES]):
                codes.append(code_for(device_code.DeviceCode(rest).target, rest))
            else:
                bundles.append(bundle.read_bundle(rest))
    compression.refuse_bomb(len(data), sum(found.content_bytes for found in bundles))
    for found in bundles:
        with contextlib.suppress(BadValue):
            codes += codes_in(found)
    return Embedded(path, codes) if codes else Opaque(path)
