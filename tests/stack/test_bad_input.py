import os
import random
import struct
import zipfile
import zlib

import pytest
from command_line import anygfx
from stack.samples import (
    GREEDY,
    SHARD,
    bundle,
    code,
    compressed,
    dll,
    kpack,
    library,
    linux_only,
    snapshot,
    tensile,
    tree,
    wheel,
)

from anygfx.errors import BadBinary
from anygfx.stack.check import check
from anygfx.stack.inventory import inventories
from anygfx.stack.port import jobs_for
from anygfx.stack.verdicts import Question
from anygfx.targets.ids import TargetId

pytestmark = linux_only

BOMB = 40 << 20


def patched(data, offset, value):
    return data[:offset] + struct.pack("<Q", value) + data[offset + 8 :]


def refused(path, words):
    """The damage is named, the other file is still judged, and a port writes nothing."""
    good = tree(path.parent, {"good": bundle("gfx1030")}) / "good"
    done = anygfx("check", path, good, "--gpu", "gfx1031", "--json")
    assert (done.status, done.json["files"][-1]["verdict"]) == (2, "portable")
    assert words in done.err
    assert path.name in done.err
    before = snapshot(path.parent)
    assert anygfx("port", path, good, "--gpu", "gfx1031", "-o", path.parent / "out").status == 2
    assert snapshot(path.parent) == before


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: bundle("gfx1030")[:5000], "cut short"),
        (lambda: library(bundle("gfx1030"))[:9000], "cut short"),
        (lambda: dll(bundle("gfx1030"))[:3000], "cut short"),
        (lambda: code("gfx1030")[:2000], "cut short"),
        (lambda: compressed(bundle("gfx1030"))[:-9], "cut short"),
        (lambda: kpack({"a#0": ["gfx1030"]})[:-9], "damaged"),
        (lambda: patched(bundle("gfx1030"), 24, 1 << 60), "entries"),
        (lambda: patched(bundle("gfx1030"), 48, 1 << 60), "name of"),
        (lambda: patched(bundle("gfx1030"), 40, 1 << 60), "refer to byte"),
        (lambda: patched(kpack({"a#0": ["gfx1030"]}), 64, 1 << 30), "code objects"),
        (lambda: compressed(bundle("gfx1030"), claimed=1 << 50), "bomb"),
        (lambda: compressed(bytes(BOMB)), "bomb"),
        (lambda: compressed(bytes(BOMB), claimed=1000), "bomb"),
        (lambda: compressed(bytes(BOMB), 1, 0, claimed=1000), "bomb"),
        (lambda: patched(compressed(bundle("gfx1030")), 24, 1), "hash"),
        (
            lambda: bundle(payloads=[("hipv4-amdgcn-amd-amdhsa--gfx1031", code("gfx1030"))]),
            "really for gfx1030",
        ),
        (lambda: b"PK\x03\x04 and no more", "damaged"),
    ],
)
def test_a_damaged_file(tmp_path, make, words):
    refused(tree(tmp_path, {"bad": make()}) / "bad", words)


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("gfx1030/TensileLibrary_lazy_gfx1030.dat.zlib", lambda: zlib.compress(bytes(BOMB)), "bomb"),
        (
            "gfx1030/TensileLibrary_lazy_gfx1030.dat.zlib",
            lambda: zlib.compress(b"\x82\xa7library\xdf\xff\xff"),
            "damaged",
        ),
        (
            "gfx1030/Kernels.so-000-gfx1030.hsaco",
            lambda: code("gfx1030")[:999],
            "Kernels.so-000-gfx1030.hsaco",
        ),
        (f"gfx1030/{SHARD}_gfx1030.dat.zlib", None, "missing files"),
    ],
)
def test_a_damaged_tensile_library(tmp_path, name, content, words):
    files = tensile("gfx1030", layout="subfolders", folder="library")
    del files[f"library/{name}"]
    refused(tree(tmp_path / "rocm", files | ({f"library/{name}": content()} if content else {})), words)


@pytest.mark.parametrize(
    "name", ["../escaped.so", "a/../../escaped.so", "/tmp/escaped.so", "..\\escaped.so", "C:\\e.so"]
)
def test_a_wheel_whose_paths_climb_out(tmp_path, name):
    refused(wheel(tmp_path / "bad.whl", {name: bundle("gfx1030")}), "outside")


def test_a_wheel_that_is_a_bomb(tmp_path):
    with zipfile.ZipFile(tmp_path / "bad.whl", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.so", b"\x7fELF" + bytes(BOMB))
    refused(tmp_path / "bad.whl", "bomb")


def test_loops_and_things_that_are_not_files(tmp_path):
    tree(
        tmp_path,
        {"in/a": "b", "in/b": "a", "in/deep/up": "..", "in/gone": "nothing", "in/c": bundle("gfx1030")},
    )
    refused(tmp_path / "in/a", "loop")
    refused(tmp_path / "in/absent", "No such file")
    os.mkfifo(tmp_path / "in/pipe.co")
    assert "not a file or a folder" in anygfx("check", tmp_path / "in/pipe.co", "--gpu", "gfx1031").err
    report = anygfx("check", tmp_path / "in", "--gpu", "gfx1031", "--json").json
    assert (report["verdict"], sum("loop" in each for each in report["notes"])) == ("portable", 3)


def test_escape_codes_in_names_stay_text(tmp_path):
    tree(tmp_path, {"\x1b[2J[red]\udcff": bundle("gfx1030"), "\x1b[31m.co": b"bad"})
    done = anygfx("check", tmp_path, "--gpu", "gfx1031")
    assert "\x1b" not in done.out + done.err
    assert "\\x1b[2J[red]\\udcff: portable" in done.out


def test_a_library_is_never_loaded(tmp_path):
    marker = tmp_path / "ran"
    hook = "int creat(const char*, int); "
    hook += f'__attribute__((constructor)) void f(void) {{ creat("{marker}", 0600); }}'
    tree(
        tmp_path / "in",
        {"libamdhip64.so.6": library(extra=hook), "liba.so": library(bundle("gfx1030"), extra=hook)},
    )
    assert anygfx("port", tmp_path / "in", "--gpu", "gfx1031", "--in-place").status == 0
    assert not marker.exists()


@pytest.mark.parametrize(
    "make",
    [
        lambda: {"file": code("gfx1100", GREEDY)},
        lambda: {"file": library(bundle("gfx1102"))},
        lambda: {"file": dll(compressed(bundle("gfx1102")))},
        lambda: {"file": kpack({"a#0": ["gfx1102"]}, "none")},
        lambda: tensile("gfx1102", layout="whole"),
    ],
    ids=["code", "library", "dll", "kpack", "tensile"],
)
def test_random_damage_raises_nothing_but_bad_binary(tmp_path, make):
    files, generator, noticed = make(), random.Random(0), 0
    name, content = list(files.items())[-1]
    places = [at for at, byte in enumerate(content) if byte and not 4096 < at < len(content) - 2000]
    tree(tmp_path / "in", files)
    for _ in range(int(os.environ.get("ANYGFX_TEST_DAMAGE_ROUNDS", 100))):
        damaged = bytearray(content)
        for _ in range(3):
            damaged[(generator.choice(places) + generator.randrange(4)) % len(content)] = generator.randrange(
                256
            )
        tree(tmp_path / "in", {name: bytes(damaged)})
        with inventories([tmp_path / "in"]) as found, open(tmp_path / "out", "wb") as out:
            report = check(found, Question(TargetId("gfx1103")), len)
            noticed += report.damaged
            try:
                for change in jobs_for(report)[0].changes:
                    change.write(out, len)
            except BadBinary:
                noticed += 1
    assert noticed > 5
