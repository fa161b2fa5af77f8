import bz2
import gzip
import hashlib
import io
import lzma
import os
import shutil
import stat
import struct
import subprocess
import tarfile

import pytest
import zstandard
from command_line import anygfx
from enable.samples import bundle, library, linux_only, rocm, snapshot, tree

from anygfx._support import limits

pytestmark = linux_only

COMPRESSIONS = {
    "": bytes,
    ".gz": gzip.compress,
    ".xz": lzma.compress,
    ".bz2": bz2.compress,
    ".zst": zstandard.compress,
}
GPUS = ["--gpu", "gfx1030", "--gpu", "gfx1031", "--gpu", "gfx906"]


def deb(files, suffix=".gz", spoil=bytes):
    """Text stands for a symbolic link, and a tuple of one name for a hard link."""
    raw = io.BytesIO()
    with tarfile.open(fileobj=raw, mode="w", format=tarfile.GNU_FORMAT) as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            if isinstance(content, bytes):
                entry.size = len(content)
            elif isinstance(content, str):
                entry.type, entry.linkname = tarfile.SYMTYPE, content
            else:
                entry.type, entry.linkname = tarfile.LNKTYPE, content[0]
            archive.addfile(entry, io.BytesIO(content) if entry.size else None)
    parts = {"debian-binary": b"2.0\n", "control.tar.gz": b"odd"}
    parts[f"data.tar{suffix}"] = COMPRESSIONS[suffix](spoil(raw.getvalue()))
    return b"!<arch>\n" + b"".join(
        f"{name:48}{len(part):<10}`\n".encode() + part + b"\n" * (len(part) % 2)
        for name, part in parts.items()
    )


def rpm_header(tags):
    index, values = b"", b""
    for tag, items in tags.items():
        is_text = isinstance(items[0], str)
        index += struct.pack(">4I", tag, 8 if is_text else 4, len(values), len(items))
        values += "\0".join([*items, ""]).encode() if is_text else struct.pack(f">{len(items)}I", *items)
    return b"\x8e\xad\xe8\x01" + struct.pack(">4xII", len(tags), len(values)) + index + values


def rpm(files, suffix=".gz", spoil=bytes, stripped=False):
    def padded(data):
        return data + bytes(-len(data) % 4)

    def entry(name, inode=0, mode=0, links=1, size=0):
        numbers = (inode, mode, 0, 0, links, 0, size, 0, 0, 0, 0, len(name) + 1, 0)
        return padded(b"070701" + b"%08x" * 13 % numbers + name.encode() + b"\0")

    owners = [content[0] if isinstance(content, tuple) else name for name, content in files.items()]
    raw, rows = b"", []
    for position, (name, owner) in enumerate(zip(files, owners, strict=True)):
        is_link = isinstance(files[owner], str)
        whole = files[owner].encode() if is_link else files[owner]
        data = b"" if owner in owners[position + 1 :] else whole
        inode, mode = owners.index(owner), stat.S_IFLNK if is_link else stat.S_IFREG
        full = entry(name, inode, mode, owners.count(owner), len(data))
        raw += (padded(b"07070X%08x" % position) if stripped else full) + padded(data)
        rows.append((len(whole), mode, 0, 1, inode, 0, name))
    payload = COMPRESSIONS[suffix](spoil(raw + entry("TRAILER!!!")))
    tags = dict(zip((1028, 1030, 1037, 1095, 1096, 1116, 1117), zip(*rows, strict=True), strict=True))
    tags |= {1118: ["/"], 5092: [hashlib.sha256(payload).hexdigest()]}
    return (
        b"\xed\xab\xee\xdb".ljust(96, b"\0") + rpm_header({1000: [0]}) + bytes(4) + rpm_header(tags) + payload
    )


def stripped_rpm(*arguments, **more):
    return rpm(*arguments, **more, stripped=True)


def findings(path):
    done = anygfx("check", path, *GPUS, "--json")
    assert done.status == 1, done
    return [
        [(os.path.relpath(file["path"], path), file["verdict"], file["targets"]) for file in report["files"]]
        for report in done.json["gpus"]
    ]


def installed(folder):
    files = {f"usr/lib/{name}": content for name, content in rocm("gfx1030").items()}
    shard = next(name for name in files if name.endswith("SS_gfx1030.dat"))
    files |= {"usr/share/shard": files[shard], shard: "../../../share/shard", "usr/share/empty": b""}
    tree(folder, files)
    os.link(folder / "usr/lib/librocblas.so.4.4", folder / "usr/lib/libtwin.so")
    return files | {"usr/lib/libtwin.so": ("usr/lib/librocblas.so.4.4",)}, shard


@pytest.mark.parametrize(
    ("pack", "suffix"),
    [*((deb, name) for name in COMPRESSIONS), (rpm, ""), (rpm, ".xz"), (stripped_rpm, ".zst")],
)
def test_a_package_is_judged_as_its_files_are(tmp_path, pack, suffix):
    files, shard = installed(tmp_path / "tree")
    files |= {shard: "/usr/data/shard", "usr/data": "share", "usr/lib/loop.kpack": "loop.kpack"}
    expected = findings(tmp_path / "tree")
    assert [[verdict for _, verdict, _ in report[:3]] for report in expected] == [
        [verdict] * 3 for verdict in ("native", "portable", "unsupported")
    ]
    assert findings(tree(tmp_path, {"package": pack(files, suffix)}) / "package") == expected


@pytest.mark.skipif(not shutil.which("dpkg-deb"), reason="needs dpkg-deb")
def test_what_dpkg_builds(tmp_path):
    installed(tmp_path / "tree")
    control = b"Package: sample\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: sample\n"
    tree(tmp_path / "tree", {"DEBIAN/control": control})
    subprocess.run(["dpkg-deb", "-b", tmp_path / "tree", tmp_path / "a.deb"], check=True, capture_output=True)
    assert findings(tmp_path / "a.deb") == findings(tmp_path / "tree")


@pytest.mark.skipif(not shutil.which("rpmbuild"), reason="needs rpmbuild")
def test_what_rpmbuild_builds(tmp_path):
    installed(tmp_path / "tree")
    expected = findings(tmp_path / "tree")
    spec = "Name: a\nVersion: 1\nRelease: 1\nSummary: a\nLicense: none\nAutoReqProv: no\n"
    spec += "%description\n%files\n/usr\n"
    (tmp_path / "a.spec").write_text(spec)
    settings = [f"-D_topdir {tmp_path}", "-D_build_id_links none", "--buildroot", tmp_path / "tree"]
    subprocess.run(["rpmbuild", "-bb", *settings, tmp_path / "a.spec"], check=True, capture_output=True)
    assert findings(next(tmp_path.glob("RPMS/*/*.rpm"))) == expected


def refusal(folder, content):
    done = anygfx("check", tree(folder, {"a.deb": content}) / "a.deb", "--gpu", "gfx1031")
    assert (done.status, "unreadable" in done.out) == (2, True), done
    return done.err


@pytest.mark.parametrize("pack", [deb, rpm, stripped_rpm])
def test_a_damaged_package_is_an_error(tmp_path, pack):
    files = {"a": b"first", "b": bundle("gfx1030")}
    whole = pack(files, ".xz")
    for length in (0, 5, 30, 110, len(whole) // 2, len(whole) - 2):
        assert "cut short" in refusal(tmp_path, whole[:length])
    assert "damaged" in refusal(tmp_path, whole[:-200] + bytes(8) + whole[-192:])
    assert "cut short" in refusal(tmp_path, pack(files, ".zst", lambda raw: raw[:1024]))
    second = {deb: 1024, rpm: 120, stripped_rpm: 24}[pack]
    assert "breaks off" in refusal(
        tmp_path, pack(files, "", lambda raw: raw[:second] + b"?" + raw[second + 1 :])
    )


@pytest.mark.parametrize("pack", [deb, rpm])
def test_nothing_is_written_or_read_outside(tmp_path, pack):
    outside = tree(tmp_path / "outside", {"k.kpack": bundle("gfx906")})
    before = snapshot(outside)
    for name in ("../escaped", f"{outside}/escaped", "a/../../escaped"):
        assert "would land outside" in refusal(tmp_path, pack({name: b"x"}))
    assert "both a file and a folder" in refusal(tmp_path, pack({"a": b"x", "a/b": b"x"}))
    files = {"out": str(outside), "out/liba.so": library(bundle("gfx1030")), "k.kpack": f"{outside}/k.kpack"}
    package = tree(tmp_path, {"package": pack(files)}) / "package"
    assert (findings(package)[0], snapshot(outside)) == ([("out/liba.so", "native", ["gfx1030"])], before)


@pytest.mark.parametrize("pack", [deb, rpm])
def test_the_limits_on_wheels_hold(tmp_path, pack, monkeypatch):
    assert "bomb" in refusal(tmp_path, pack({"zeros": bytes(40 << 20)}, ".zst"))
    many_names = {"a": bytes(1 << 20)} | {f"b{number}": ("a",) for number in range(40)}
    assert "bomb" in refusal(tmp_path, pack(many_names, ".zst"))
    assert "100 levels" in refusal(tmp_path, pack({"a/" * 101 + "b": b""}))
    monkeypatch.setattr(limits, "WHEEL_MEMBERS", limits.Limit(2, "files"))
    assert "2 files" in refusal(tmp_path, pack(dict.fromkeys("abc", b"")))


@pytest.mark.parametrize("pack", [deb, rpm])
def test_a_port_of_a_package_is_refused_with_the_way_round(tmp_path, pack):
    before = snapshot(tree(tmp_path, {"a.deb": pack({"a": bundle("gfx1030")})}))
    for where in (["--in-place"], ["-o", tmp_path / "out"]):
        done = anygfx("port", tmp_path / "a.deb", "--gpu", "gfx1031", *where)
        assert (done.status, "Port the build tree" in done.err, snapshot(tmp_path)) == (2, True, before)
    assert "name the package itself" in anygfx("check", tmp_path, "--gpu", "gfx1031").out
