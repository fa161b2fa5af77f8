"""Small programs whose host code asks for the chip's name, and a stand-in for the ROCm that they ask."""

import functools
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from enable.samples import host_source

from anygfx.compiler.zig import run_zig

PROGRAMS = Path(__file__).parent / "programs"
ASKER, FAKE_HIP = ((PROGRAMS / name).read_text() for name in ("asker.c", "fake_hip.c"))
ASKING = """
int hipGetDevicePropertiesR0600(void *, int);
const char *NAME(int device) {
  static int p[400];
  hipGetDevicePropertiesR0600(p, device); return (char *)p + 1160;
}
"""
HIP = "libamdhip64.so.7"
# The devices of fake_hip.c
GFX1031, GFX1030, GFX1150, GFX90C = range(4)

# A real library's start-up code gives it such relocations.
_RELOCATED = "void *relocated = &relocated;"
_CALLER = """
import ctypes, json, sys
hip, library = ctypes.CDLL(sys.argv[1]), ctypes.CDLL(sys.argv[2])
results = []
for name, *arguments in json.loads(sys.argv[3]):
    function = getattr(library, name)
    if name.endswith(("name", "table", "heard")):
        function.restype = ctypes.c_char_p
    if name == "load_data":
        arguments = [open(arguments[0], "rb").read()]
    result = function(*(word.encode() if isinstance(word, str) else word for word in arguments))
    results.append(result.decode() if isinstance(result, bytes) else result)
print(json.dumps(results))
"""


@functools.cache
def _compiled(source, *options):
    with tempfile.TemporaryDirectory() as folder:
        run_zig("clang", "-x", "c", "-O1", "-w", *options, "-c", "-", "-o", f"{folder}/a.o", source=source)
        return Path(folder, "a.o").read_bytes()


def linked(path, source, *bundles, link=(), options=()):
    """A library that finds the others, which `link` names, beside it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        built = Path(folder, "a.o")
        built.write_bytes(_compiled(host_source(bundles) + _RELOCATED + source, "-fPIC", *options))
        words = "-shared", "-soname", path.name, "-rpath", "$ORIGIN", built, *link, "-o", path
        run_zig("ld.lld", *map(str, words))
    return path


def fake_hip(folder):
    return linked(folder / HIP, FAKE_HIP)


def asker(path, *bundles, source=ASKER, link=(), options=()):
    hip = path.with_name(HIP) if path.with_name(HIP).exists() else fake_hip(path.parent)
    return linked(path, source, *bundles, link=(hip, *link), options=options)


def called(path, *calls, hip=None):
    """The results of calls into a library, each a name and arguments, in a process of their own."""
    words = hip or path.with_name(HIP), path, json.dumps(calls)
    return json.loads(subprocess.check_output([sys.executable, "-c", _CALLER, *words], timeout=60))


def windows_file(path, source, *bundles, link=(), options=()):
    built = path.with_suffix(".obj")
    built.write_bytes(_compiled(host_source(bundles) + source, "-target", "x86_64-windows-msvc", *options))
    run_zig("lld-link", *map(str, (*link, built, f"/implib:{path.with_suffix('.lib')}", f"/out:{path}")))
    built.unlink()
    return path
