import os
import struct
import zipfile
import zlib

import msgpack
import pytest
from command_line import anygfx
from enable.samples import (
    ALWAYS,
    SHARD,
    bundle,
    code,
    compressed,
    dll,
    index,
    kpack,
    kpack_user,
    library,
    linux_only,
    patched,
    size_table,
    snapshot,
    solution,
    tensile,
    tree,
    wheel,
)

from anygfx.binary.elf import SECTION, Elf
from anygfx.binary.region import Region

pytestmark = linux_only

BOMB = 40 << 20


def in_table(archive, change):
    at = int.from_bytes(archive[8:16], "little")
    change(table := msgpack.unpackb(archive[at:]))
    return archive[:at] + msgpack.packb(table)


def with_sections(data, choose, times=1, **fields):
    """An ELF file with a new table of sections, in which the first chosen one is changed and repeated."""
    sections = Elf(Region.of(data)).sections
    at = next(number for number, each in enumerate(sections) if choose(each))
    sections[at] = sections[at]._replace(**fields)
    sections += [sections[at]] * (times - 1)
    header = patched(patched(data, 40, len(data)), 60, len(sections), "<H")
    return header + b"".join(SECTION.pack(*each) for each in sections)


def with_endless_names():
    """Ten thousand symbols, each of whose names runs to the end of a long table."""
    data = code("gfx1100")
    data, start = data + bytes(240_000) + b"x" * 100_000, len(data)
    data = with_sections(data, lambda each: each.kind == 11, offset=start, size=240_000)
    return with_sections(data, lambda each: each.kind == 3, offset=start + 240_000, size=100_000)


def with_shared_code():
    """A thousand entries that are all the same 64 KiB."""
    name = b"hipv4-amdgcn-amd-amdhsa--gfx1030"
    header = (
        bundle()[:24] + struct.pack("<Q", 1000) + (struct.pack("<QQQ", 1 << 16, 1 << 16, 32) + name) * 1000
    )
    return header.ljust(1 << 16, b"\0") + code("gfx1030").ljust(1 << 16, b"\0")


def with_infinite_workgroup():
    data = code("gfx1100")
    at = data.index(b".max_flat_workgroup_size") + 24
    # The next key gives up two letters, so that the note keeps its length.
    assert data[at + 3 : at + 9] == b"\xa5.name"
    return data[:at] + b"\xca\x7f\x80\0\0\xa3.na" + data[at + 9 :]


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
        (lambda: bundle(payloads=[("gfx1030", code("gfx1030"))]), "what kind of code"),
        (with_shared_code, "bomb"),
        (lambda: compressed(bundle().ljust(BOMB // 4, b"\0")) * 4, "bomb"),
        (lambda: b"data" + compressed(bundle().ljust(BOMB // 4, b"\0")) * 4, "bomb"),
        (lambda: compressed(bundle().ljust(BOMB, b"\0"), 1) + bytes(BOMB // 100), "bomb"),
        (
            lambda: in_table(kpack({"a#0": ["gfx1030"]}), lambda t: t.update(zstd_offset=64.0)),
            "float in place",
        ),
        (
            lambda: in_table(
                kpack({"a#0": ["gfx1030"]}), lambda t: t["toc"]["a#0"]["gfx1030"].update(ordinal=-1)
            ),
            "-1 in place",
        ),
        (
            lambda: in_table(
                kpack({"a#0": ["gfx1030"]}), lambda t: t["toc"]["a#0"]["gfx1030"].update(original_size=99999)
            ),
            "false size",
        ),
        (lambda: kpack_user(7), "int in place of str"),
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
        (
            "gfx1030/TensileLibrary_lazy_gfx1030.dat.zlib",
            lambda: zlib.compress(
                index([(ALWAYS, {"type": "Placeholder", "value": each}) for each in (1, "a")])
            ),
            "int in place of str",
        ),
    ],
)
def test_a_damaged_tensile_library(tmp_path, name, content, words):
    files = tensile("gfx1030", layout="subfolders", folder="library")
    del files[f"library/{name}"]
    refused(tree(tmp_path / "rocm", files | ({f"library/{name}": content()} if content else {})), words)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (with_infinite_workgroup, "metadata is damaged"),
        (with_endless_names, "names run into each other"),
        (lambda: with_sections(code("gfx1100"), lambda each: each.executable, 1000), "more than the whole"),
    ],
)
def test_damage_that_only_a_proof_meets(tmp_path, make, words):
    done = anygfx("check", tree(tmp_path, {"bad": make()}), "--gpu", "gfx1150")
    assert (done.status, words in done.err) == (2, True), done.err


def far_segment():
    data = library(bundle("gfx1030"))
    last = max(at for at, each in enumerate(Elf(Region.of(data)).segments) if each.kind == 1)
    return patched(data, 64 + 56 * last + 40, 2**64 - 1)


def test_damage_that_only_a_port_meets(tmp_path):
    done = anygfx(
        "port", tree(tmp_path / "in", {"bad": far_segment()}), "--gpu", "gfx1031", "-o", tmp_path / "out"
    )
    assert (done.status, "out of range" in done.err) == (2, True), done.err
    assert list(tmp_path.glob("out/*")) == []


def test_a_pipe_where_a_file_is_looked_for(tmp_path):
    tree(tmp_path, {"liba.so": kpack_user("a.kpack")} | tensile("gfx1030"))
    for name in ("a.kpack", "rocblas/library/TensileLibrary_b_gfx1030.co", "a.dat"):
        os.mkfifo(tmp_path / name)
    assert anygfx("check", tmp_path, "--gpu", "gfx1031").err.count("is not a plain file") == 2
    assert "is not a plain file" in anygfx("tensile", "show", tmp_path / "a.dat").err


def test_a_search_path_with_many_blanks(tmp_path):
    files = {"liba.so": kpack_user("@GFXARCH@" * 30 + ".kpack"), "a" * 100: b""}
    assert "no such file is there" in anygfx("check", tree(tmp_path, files), "--gpu", "gfx1031").out


def shown(folder, library, *words, **fields):
    content = msgpack.packb({"solutions": [solution(0) | fields], "library": library})
    return anygfx("tensile", "show", tree(folder, {"a.dat": content}) / "a.dat", *words)


def table_with(**fields):
    return next(iter(size_table(0)["map"].values())) | fields


@pytest.mark.parametrize(
    ("library", "fields", "words"),
    [
        (table_with(distance=b"bytes"), {}, "damaged"),
        (table_with(table=[{"key": [float("inf")], "index": 0}]), {}, "damaged"),
        (
            table_with(),
            {"problemPredicate": {"type": "SizeInRange", "index": 0, "value": {"min": 2, "max": ""}}},
            "damaged",
        ),
        ({"type": "Placeholder", "value": "absent"}, {}, "'absent.dat', which is missing"),
    ],
)
def test_show_meets_damage_as_it_reads(tmp_path, library, fields, words):
    done = shown(tmp_path, library, "--size", "8x8x8", "--json", **fields)
    assert (done.status, words in done.err) == (2, True), done.err


def test_show_takes_odd_but_sound_input(tmp_path):
    assert "\\x1b[2J" in shown(tmp_path, table_with(), "--size", "8x8x8", name="\x1b[2J").out
    assert "digits" in shown(tmp_path, table_with(), "--size", "8x8x8", "--batch", 10**400).err
    tree(tmp_path, {"b.dat": (tmp_path / "a.dat").read_bytes()})
    rows = [{"predicate": ALWAYS, "library": {"type": "Placeholder", "value": "b"}}] * 100
    assert len(shown(tmp_path, {"type": "Problem", "rows": rows}, "--json").json["tables"]) == 1


@pytest.mark.parametrize(
    ("name", "method", "words"),
    [("", zipfile.ZIP_STORED, "outside"), ("a.so", zipfile.ZIP_LZMA, "kind of compression")],
)
def test_a_wheel_with_an_odd_member(tmp_path, name, method, words):
    with zipfile.ZipFile(tmp_path / "bad.whl", "w") as archive:
        archive.writestr(zipfile.ZipInfo(name), b"", method)
    refused(tmp_path / "bad.whl", words)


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
