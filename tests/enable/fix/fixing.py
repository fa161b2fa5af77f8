"""A made-up machine with programs on it, for the tests of `anygfx fix`."""

import os
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from command_line import anygfx
from enable.samples import bundle, library, snapshot, tensile, tree

from anygfx.enable.fix.machine import Machine
from anygfx.targets.machine import Gpu

_INTERPRETER = '__attribute__((section(".interp"))) const char interpreter[] = "/lib/ld.so";'


def opening(*names):
    """C that hands these strings to dlopen."""
    calls = " ".join(f'dlopen("{name}", 1);' for name in names)
    return f"void *dlopen(const char *, int); void load(void) {{ {calls} }}"


def executable(*bundles, needs=(), link=(), extra=""):
    return library(*bundles, soname="", needs=needs, link=link, extra=_INTERPRETER + extra)


def rocblas(*chips, folder="lib", **layout):
    files = {"librocblas.so.4.4": library(bundle(*chips), soname="librocblas.so.4")}
    files |= {"librocblas.so.4": "librocblas.so.4.4"} | tensile(*chips, **layout)
    return {f"{folder}/{name}": content for name, content in files.items()}


def needing_rocblas(*bundles):
    return library(*bundles, needs=("librocblas.so.4",))


def app(**options):
    return executable(needs=("librocblas.so.4",), **options)


def ollama(*chips):
    """As Ollama's install.sh and llama/server/CMakeLists.txt lay it out."""
    nvidia = library(extra='__attribute__((section(".nv_fatbin"))) const char code[] = "x";')
    return rocblas(*chips, folder="lib/ollama/rocm_v7_2") | {
        "bin/ollama": executable(),
        "lib/ollama/llama-server": executable(),
        "lib/ollama/rocm_v7_2/libggml-hip.so": needing_rocblas(bundle(*chips)),
        "lib/ollama/cuda_v13/libggml-cuda.so": nvidia,
        "lib/ollama/vulkan/libggml-vulkan.so": library(),
    }


@dataclass
class Computer:
    root: Path
    environment: dict = field(default_factory=dict)
    chips: tuple = ("gfx1031",)
    locked: list = field(default_factory=list)
    """The folders that the user may not write in."""

    @property
    def machine(self):
        gpus = [Gpu(node, chip) for node, chip in enumerate(self.chips, 1)]
        return Machine({"PATH": str(self.root / "usr/local/bin")} | self.environment, gpus, self.root)

    def install(self, folder, files):
        place = tree(self.root / folder, files)
        for name, content in files.items():
            if not isinstance(content, str):
                (place / name).chmod(0o755)
        return place

    def fix(self, *words):
        return anygfx("fix", *words)

    def plan(self, *words):
        return anygfx("fix", *words, "--dry-run", "--json").json

    def state(self):
        return snapshot(self.root)


@pytest.fixture
def computer(tmp_path, monkeypatch):
    computer, access = Computer(tmp_path.resolve() / "root"), os.access
    computer.root.mkdir()

    def may(path, mode, **options):
        """Root, who may be running the tests, is refused nothing."""
        is_locked = any(Path(path).is_relative_to(folder) for folder in computer.locked)
        return not (mode & os.W_OK and is_locked) and access(path, mode, **options)

    monkeypatch.setattr("anygfx.cli.fix.this_machine", lambda: computer.machine)
    monkeypatch.setattr(os, "access", may)
    monkeypatch.setenv("ANYGFX_FIX_DIR", str(tmp_path / "my fixes"))
    monkeypatch.chdir(computer.root)
    return computer
