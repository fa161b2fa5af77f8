import subprocess
import sys

import pytest

import anygfx
from anygfx.compiler import Clang
from anygfx.compiler.cache import DiskCache
from anygfx.compiler.zig import run_zig
from anygfx.targets import TARGETS


def never():
    pytest.fail("the entry was built again")


def test_an_entry_is_built_once(tmp_path):
    assert DiskCache(tmp_path).content(["a", "b"], lambda: b"first", ".co") == b"first"
    assert DiskCache(tmp_path).content(["a", "b"], never, ".co") == b"first"
    assert DiskCache(tmp_path).content(["ab"], lambda: b"second", ".co") == b"second"


@pytest.mark.parametrize("damaged", [b"", b"rig", b"wrong"])
def test_a_damaged_entry_is_rebuilt(tmp_path, damaged):
    cache = DiskCache(tmp_path)
    cache.file(["key"], lambda: b"right", ".co").write_bytes(damaged)
    assert cache.content(["key"], lambda: b"right", ".co") == b"right"
    assert cache.file(["key"], never, ".co").read_bytes() == b"right"


def test_a_folder_that_cannot_be_written_costs_only_speed(tmp_path):
    (tmp_path / "file").touch()  # even root can make no folder below a file
    cache = DiskCache(tmp_path / "file" / "cache")
    with pytest.warns(anygfx.AnygfxWarning, match="ANYGFX_CACHE_DIR"):
        assert cache.file(["key"], lambda: b"built", ".so").read_bytes() == b"built"
    assert cache.content(["key"], never, ".so") == b"built"


def test_the_engines_compiler_needs_no_home(tmp_path, monkeypatch):
    (tmp_path / "home").touch()
    (tmp_path / "a.c").write_text("int a;")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for name in ("XDG_CACHE_HOME", "ZIG_GLOBAL_CACHE_DIR"):
        monkeypatch.delenv(name, raising=False)
    run_zig("cc", "-c", str(tmp_path / "a.c"), "-o", str(tmp_path / "a.o"))
    assert (tmp_path / "a.o").exists()


def test_processes_share_one_build(tmp_path):
    program = """
import pathlib, sys, time
from anygfx.compiler.cache import DiskCache

def build():
    print("built", end=" ")
    time.sleep(0.5)
    return b"content"

print(DiskCache(pathlib.Path(sys.argv[1])).content(["key"], build, ".co").decode())
"""
    command = [sys.executable, "-c", program, tmp_path]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(4)]
    assert sorted(each.communicate()[0].strip() for each in processes) == ["built content", *["content"] * 3]


def test_the_key_covers_source_options_target_and_version(tmp_path, monkeypatch):
    monkeypatch.setenv("ANYGFX_CACHE_DIR", str(tmp_path))
    source = "__global__ void k(int* x) { *x = VALUE; }"

    def entries_after(name="gfx1031", wave=32, source=source, value=1):
        Clang(TARGETS[name], wave).build(source, "k.hip", {"VALUE": value})
        return len(list(tmp_path.rglob("*.co")))

    assert [entries_after(), entries_after(), entries_after(name="gfx1032"), entries_after(wave=64)] == [
        1,
        1,
        2,
        3,
    ]
    assert [entries_after(value=2), entries_after(source=source + " ")] == [4, 5]
    monkeypatch.setattr(Clang, "version", "another")
    assert entries_after() == 6
