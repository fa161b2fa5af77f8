"""Whether a file's host code asks for the chip's name, as far as its imports show."""

from __future__ import annotations

import re

from anygfx.binary.host import HostFile
from anygfx.targets import TARGETS

ASKING = frozenset(
    {
        *("hipGetDeviceProperties", "hipGetDevicePropertiesR0000", "hipGetDevicePropertiesR0600"),
        *("hsa_agent_get_info", "hsa_isa_get_info_alt"),
    }
)
_LOOKING_UP = frozenset({"dlsym", "GetProcAddress", "hipGetProcAddress"})
_LAUNCHING = re.compile(r"hip\w*Launch\w*Kernel|hsa_queue_create")
_COMPILING = ("hiprtc", "amd_comgr_")


def asks_for_name(host: HostFile) -> bool:
    if host.imports & ASKING:
        return True
    names = [name.encode() + b"\0" for name in ASKING] if host.imports & _LOOKING_UP else []
    return bool(names) and any(True for data in host.constants() for _ in data.find_all(*names))


def chips_named(host: HostFile) -> set[str]:
    """The chips whose names are among its strings."""
    texts = (data[at : at + 8] for data in host.constants() for at in data.find_all(b"gfx"))
    return {text.partition(b"\0")[0].decode("latin-1") for text in texts} & TARGETS.keys()


def launches_kernels(host: HostFile) -> bool:
    return any(map(_LAUNCHING.search, host.imports))


def loads_stored_code(host: HostFile) -> bool:
    """Whether its kernels come from files, and not from a compiler that it calls."""
    compiles = any(name.startswith(_COMPILING) for name in host.imports)
    return not compiles and any(name.startswith("hipModuleLoad") for name in host.imports)
