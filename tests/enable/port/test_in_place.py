import errno
import itertools
import json
import os
import shutil
import stat
import struct

import pytest
from command_line import anygfx
from enable.samples import (
    DOT,
    PLAIN,
    bundle,
    code,
    kpack,
    kpack_user,
    library,
    linux_only,
    package,
    record_of,
    rocm,
    snapshot,
    tensile,
    tree,
    wheel,
)
from endurance import ports

pytestmark = linux_only


def port(path, gpu="gfx1031"):
    return anygfx("port", path, "--gpu", gpu, "--in-place")


def undo(path):
    return anygfx("port", path, "--undo")


def verdict(path, gpu="gfx1031"):
    return anygfx("check", path, "--gpu", gpu, "--json").json["verdict"]


@pytest.mark.parametrize("layout", ["lazy", "whole", "subfolders"])
def test_two_ports_add_up_and_one_undo_restores_the_bytes(tmp_path, layout):
    before = snapshot(tree(tmp_path, rocm("gfx1030", "gfx1102", layout=layout)))
    modified = (tmp_path / "librocblas.so.4.4").stat().st_mtime_ns
    assert (port(tmp_path).status, port(tmp_path, "gfx1103").status) == (0, 0)
    ported = snapshot(tmp_path)
    assert {verdict(tmp_path, gpu) for gpu in ("gfx1030", "gfx1031", "gfx1102", "gfx1103")} == {"native"}
    assert json.loads(ported[".anygfx-port/manifest.json"])["version"] == 2
    assert (port(tmp_path).status, snapshot(tmp_path)) == (0, ported)
    assert (undo(tmp_path).status, snapshot(tmp_path)) == (0, before)
    assert (tmp_path / "librocblas.so.4.4").stat().st_mtime_ns == modified
    assert "no port to undo" in undo(tmp_path).out


def test_single_files_are_ported_and_restored_one_by_one(tmp_path):
    tree(tmp_path, rocm("gfx1030") | {"k_gfx1030.co": code("gfx1030")})
    wheel(tmp_path / "a.whl", {"a.so": library(bundle("gfx1030"))})
    before, paths = (
        snapshot(tmp_path),
        [tmp_path / name for name in ("librocblas.so.4", "a.whl", "k_gfx1030.co")],
    )
    assert anygfx("port", *paths, "--gpu", "gfx1031", "--in-place").status == 0
    assert verdict(tmp_path / "k_gfx1031.co") == verdict(paths[0]) == "native"
    assert undo(paths[0]).status == undo(paths[2]).status == 0
    assert (verdict(paths[0]), verdict(paths[1])) == ("portable", "native")
    assert (undo(tmp_path).status, snapshot(tmp_path)) == (0, before)


def test_an_index_stands_for_its_folder(tmp_path):
    before = snapshot(tree(tmp_path, tensile("gfx1030", layout="subfolders")))
    index = next(tmp_path.rglob("*lazy*"))
    assert (port(index).status, verdict(tmp_path)) == (0, "native")
    assert (undo(index).status, snapshot(tmp_path)) == (0, before)


def test_an_installed_packages_record_follows(tmp_path):
    before = snapshot(
        tree(tmp_path, package({"a/a.so": library(bundle("gfx1030"))} | tensile("gfx1030", folder="a/k")))
    )
    assert port(tmp_path).status == 0
    files = {
        name: each for name, each in snapshot(tmp_path).items() if each and not name.startswith(".anygfx")
    }
    assert sorted(files.pop("sample-1.dist-info/RECORD").splitlines()) == sorted(
        record_of(files).splitlines()
    )
    assert (undo(tmp_path).status, snapshot(tmp_path)) == (0, before)


def upgrade(folder):
    newer = library(bundle("gfx1030", "gfx906", "gfx900", "gfx803"), soname="librocblas.so.4")
    (folder / "librocblas.so.4.4").unlink()
    (folder / "librocblas.so.4.4").write_bytes(newer)
    return {"librocblas.so.4.4": newer}


def test_undo_leaves_what_an_upgrade_replaced(tmp_path):
    before = snapshot(tree(tmp_path, rocm("gfx1030")))
    port(tmp_path)
    newer = upgrade(tmp_path)
    assert "An upgrade has replaced" in anygfx("check", tmp_path, "--gpu", "gfx1031").out
    done = undo(tmp_path)
    assert (done.status, "was replaced" in done.out) == (1, True)
    after = snapshot(tmp_path)
    assert {name: each for name, each in after.items() if not name.startswith(".anygfx")} == before | newer
    assert before["librocblas.so.4.4"] in after.values()
    assert (undo(tmp_path).status, snapshot(tmp_path)) == (0, after)


def test_a_port_after_an_upgrade_keeps_the_old_original_until_told(tmp_path):
    before = snapshot(tree(tmp_path, rocm("gfx1030")))
    port(tmp_path)
    newer = upgrade(tmp_path)
    done = port(tmp_path)
    assert (done.status, "1 backup (1 MiB)" in done.out, verdict(tmp_path)) == (0, True, "native")
    assert before["librocblas.so.4.4"] in snapshot(tmp_path).values()
    assert "Deleted 1 backup" in anygfx("port", tmp_path, "--discard-backups").out
    assert verdict(tmp_path) == "native"
    assert (undo(tmp_path).status, snapshot(tmp_path)) == (0, before | newer)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("action", [port, undo])
def test_killed_at_any_moment(tmp_path, action, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    before = snapshot(tree(tmp_path, rocm("gfx1030", layout="whole")))
    for moment in itertools.count():
        if action is undo:
            port(tmp_path)
        was_killed = ports.killed_at(moment, lambda: action(tmp_path))
        assert verdict(tmp_path, "gfx1030") == "native"
        if moment % 2:
            assert (port(tmp_path).status, verdict(tmp_path)) == (0, "native")
        assert (undo(tmp_path).status, snapshot(tmp_path)) == (0, before), moment
        if not was_killed:
            break
    assert moment > 5


@pytest.mark.parametrize("in_place", [True, False])
def test_a_full_disk_changes_nothing(tmp_path, monkeypatch, in_place):
    before = snapshot(tree(tmp_path / "in", rocm("gfx1030")))
    words = [
        "port",
        tmp_path / "in",
        "--gpu",
        "gfx1031",
        *(["--in-place"] if in_place else ["-o", tmp_path / "out"]),
    ]
    with monkeypatch.context() as patch:
        patch.setattr(
            shutil, "disk_usage", lambda _, real=shutil.disk_usage: real(tmp_path)._replace(free=1000)
        )
        done = anygfx(*words)
    assert (done.status, "not enough disk space" in done.err, snapshot(tmp_path / "in")) == (2, True, before)
    calls = itertools.count()

    def fills_up(_):
        if next(calls) == 3:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fills_up)
    done = anygfx(*words)
    assert (done.status, "No space left" in done.err, snapshot(tmp_path / "in")) == (2, True, before)
    assert not any(snapshot(tmp_path / "out").values())


def test_backups_are_copies_where_there_are_no_hard_links(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "link", no_links)
    before = snapshot(tree(tmp_path, rocm("gfx1030")))
    assert (port(tmp_path).status, undo(tmp_path).status, snapshot(tmp_path)) == (0, 0, before)


def test_a_link_out_of_the_folder_is_not_written_through(tmp_path):
    before = snapshot(tree(tmp_path, {"in/liba.so": "../real.so", "real.so": library(bundle("gfx1030"))}))
    done = port(tmp_path / "in")
    assert (done.status, "lies outside" in done.err, snapshot(tmp_path)) == (2, True, before)


def test_two_at_once_do_not_mix(tmp_path):
    import fcntl

    tree(tmp_path, rocm("gfx1030") | {".anygfx-port/lock": b""})
    with open(tmp_path / ".anygfx-port/lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert "another anygfx" in port(tmp_path).err
        assert (tmp_path / ".anygfx-port/lock").exists()


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda text: text[:40], "damaged"),
        (lambda text: text.replace('"version": 2', '"version": 3'), "version 3"),
        (lambda text: text.replace('"librocblas', '"../librocblas'), "checksum"),
    ],
)
def test_a_manifest_that_cannot_be_trusted_loses_nothing(tmp_path, spoil, words):
    port(tree(tmp_path, rocm("gfx1030")))
    for manifest in tmp_path.glob(".anygfx-port/*.json"):
        manifest.write_text(spoil(manifest.read_text()))
    before = snapshot(tmp_path)
    done = undo(tmp_path)
    assert (done.status, words in done.err, snapshot(tmp_path)) == (2, True, before)


def test_a_damaged_backup_is_not_restored(tmp_path):
    port(tree(tmp_path, rocm("gfx1030")))
    ported = (tmp_path / "librocblas.so.4.4").read_bytes()
    next(tmp_path.glob(".anygfx-port/original-*")).write_bytes(b"rotten")
    assert (undo(tmp_path).status, (tmp_path / "librocblas.so.4.4").read_bytes()) == (1, ported)


def test_no_order_of_events_loses_an_original():
    ports.run(examples=8, steps=20)


def visible(folder):
    return {name: content for name, content in snapshot(folder).items() if ".anygfx-port" not in name}


def three_libraries(folder):
    names = ("a.so", "b.so", "sub/c.so")
    files = {name: bundle("gfx1030", "gfx1102", payloads=[("host-name", name.encode())]) for name in names}
    return snapshot(tree(folder, files))


@pytest.mark.parametrize("order", [("", "sub/c.so", ""), ("sub", "", "sub/c.so")])
def test_nested_ports_are_undone_to_the_originals(tmp_path, order):
    before = three_libraries(tmp_path)
    for name, gpu in zip(order, ("gfx1031", "gfx1032", "gfx1103"), strict=True):
        assert port(tmp_path / name, gpu).status == 0
    assert (undo(tmp_path).status, snapshot(tmp_path)) == (0, before)


@pytest.mark.parametrize("again", [[], ["gfx1031"], ["gfx1103"]])
def test_a_renamed_file_is_restored_under_its_new_name(tmp_path, again):
    before = three_libraries(tmp_path)
    port(tmp_path)
    (tmp_path / "a.so").rename(tmp_path / "sub/a.so.1")
    before["sub/a.so.1"] = before.pop("a.so")
    assert all(port(tmp_path, gpu).status == 0 for gpu in again)
    assert (undo(tmp_path).status, snapshot(tmp_path)) == (0, before)


def test_a_moved_folder_of_kernels_stays_ported_and_is_restored(tmp_path):
    port(tree(tmp_path / "in", tensile("gfx1030", layout="subfolders")))
    (tmp_path / "in/rocblas").rename(tmp_path / "in/moved")
    assert (verdict(tmp_path / "in"), undo(tmp_path / "in").status) == ("native", 0)
    assert not list((tmp_path / "in").rglob("*gfx1031*"))


@pytest.mark.parametrize(
    "spoil",
    [
        os.unlink,
        lambda path: path.write_bytes(b""),
        lambda path: path.write_text(path.read_text().replace("a.so", "x")),
    ],
)
def test_the_spare_stands_in_for_the_manifest(tmp_path, spoil):
    before = three_libraries(tmp_path)
    port(tmp_path)
    spoil(tmp_path / ".anygfx-port/manifest.json")
    done = undo(tmp_path)
    assert (done.status, "its spare was used" in done.out, snapshot(tmp_path)) == (0, True, before)


def test_backups_with_no_manifest_stay_until_they_are_back_or_given_up(tmp_path):
    before = three_libraries(tmp_path)
    port(tmp_path)
    for manifest in tmp_path.glob(".anygfx-port/*.json"):
        manifest.unlink()
    ported = snapshot(tmp_path)
    assert "3 backups" in port(tmp_path, "gfx1103").out
    assert anygfx("port", tmp_path, "--discard-backups").status == 0
    done = undo(tmp_path)
    assert (done.status, "3 backups" in done.out, snapshot(tmp_path)) == (1, True, ported)
    (tmp_path / "a.so").write_bytes(before["a.so"])
    assert "2 backups" in undo(tmp_path).out
    assert anygfx("port", tmp_path, "--undo", "--discard-backups").status == 0
    assert not (tmp_path / ".anygfx-port").exists()


def replace(folder, files):
    for name in files:
        (folder / name).unlink(missing_ok=True)
    tree(folder, files)


def test_a_refused_port_after_an_upgrade_changes_nothing(tmp_path):
    three_libraries(tmp_path)
    port(tmp_path)
    replace(tmp_path, {"a.so": bundle("gfx906")})
    before = snapshot(tmp_path)
    assert (port(tmp_path).status, snapshot(tmp_path)) == (1, before)


@pytest.mark.parametrize("chips", [("gfx1030", "gfx1102", "gfx906"), ("gfx1030",)])
def test_other_gpus_are_ported_again_or_named(tmp_path, chips):
    three_libraries(tmp_path)
    port(tmp_path, "gfx1103")
    replace(tmp_path, {"a.so": bundle(*chips)})
    done, can_port = port(tmp_path), "gfx1102" in chips
    assert (done.status, verdict(tmp_path), verdict(tmp_path / "b.so", "gfx1103")) == (0, "native", "native")
    assert verdict(tmp_path, "gfx1103") == ("native" if can_port else "unsupported")
    assert ("from gfx1102 to gfx1103" if can_port else "ended the port to gfx1103") in done.out


NEWER_SOURCES = {
    "lazy": lambda: (tensile("gfx1030"), "rocblas/library/Kernels.so-000-gfx1030.hsaco"),
    "subfolders": lambda: (
        tensile("gfx1030", layout="subfolders"),
        "rocblas/library/gfx1030/Kernels.so-000-gfx1030.hsaco",
    ),
    "code object": lambda: ({"k_gfx1030.co": code("gfx1030")}, "k_gfx1030.co"),
}


@pytest.mark.parametrize("kind", NEWER_SOURCES)
def test_files_added_from_an_old_release_do_not_pass_for_native(tmp_path, kind):
    files, name = NEWER_SOURCES[kind]()
    before = snapshot(tree(tmp_path, files))
    assert anygfx("port", tmp_path, "--gpu", "gfx1031", "--gpu", "gfx1032", "--in-place").status == 0
    replace(tmp_path, files)
    assert verdict(tmp_path) == "native"
    newer = {name: code("gfx1030", PLAIN + DOT)}
    replace(tmp_path, newer)
    assert verdict(tmp_path) == verdict((tmp_path / name).parent) == "portable"
    assert (port(tmp_path).status, verdict(tmp_path), verdict(tmp_path, "gfx1032")) == (0, "native", "native")
    assert (tmp_path / name.replace("1030", "1032")).read_bytes()[64:] == newer[name][64:]
    assert (undo(tmp_path).status, snapshot(tmp_path)) == (0, before | newer)


def test_a_kpack_archive_from_an_old_release_does_not_pass_for_native(tmp_path):
    user = kpack_user("blas_@GFXARCH@.kpack")
    port(tree(tmp_path, {"blas_gfx1030.kpack": kpack({"a#0": ["gfx1030"]}), "liba.so": user}))
    replace(tmp_path, {"blas_gfx1030.kpack": kpack({"a#0": ["gfx1030"], "a#1": ["gfx1030"]})})
    assert verdict(tmp_path / "liba.so") == "portable"
    assert (port(tmp_path).status, verdict(tmp_path / "liba.so")) == (0, "native")


def test_a_native_build_that_came_over_added_files_is_left_whole(tmp_path):
    port(tree(tmp_path, tensile("gfx1030")))
    native = tensile("gfx1030", "gfx1031")
    shard = next(name for name in native if name.endswith("SS_gfx1031.dat"))
    native[shard] = (tmp_path / shard).read_bytes()
    replace(tmp_path, native)
    os.utime(tmp_path / shard, (0, 0))
    upgraded = visible(tmp_path)
    assert (verdict(tmp_path), undo(tmp_path).status, snapshot(tmp_path)) == ("native", 0, upgraded)


def attributes_of(path):
    status = path.stat()
    extended = {name: os.getxattr(path, name) for name in os.listxattr(path)}
    return stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid, extended


def no_links(*_):
    raise OSError(errno.EPERM, "Operation not permitted")


@pytest.mark.parametrize("has_links", [True, False])
def test_owner_mode_and_attributes_are_kept_and_come_back(tmp_path, monkeypatch, has_links):
    path = tree(tmp_path, {"a": bundle("gfx1030")}) / "a"
    rights = [(1, 7, -1), (2, 4, 1234), (4, 5, -1), (16, 5, -1), (32, 5, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *row) for row in rights)
    try:
        if os.geteuid() == 0:
            os.chown(path, 1234, 4321)
            os.setxattr(path, "security.capability", struct.pack("<5I", 0x2000001, 1 << 14, 0, 0, 0))
        os.setxattr(path, "user.origin", b"vendor")
        os.setxattr(path, "system.posix_acl_access", acl)
    except OSError as error:
        pytest.skip(f"needs a file system with extended attributes: {error}")
    path.chmod(0o7755)
    before = attributes_of(path)
    if not has_links:
        monkeypatch.setattr(os, "link", no_links)
    assert (port(path).status, verdict(path), attributes_of(path)) == (0, "native", before)
    (backup,) = tmp_path.rglob("original-*")
    assert stat.S_IMODE(backup.parent.stat().st_mode) == 0o700
    assert (undo(path).status, attributes_of(path), os.listdir(tmp_path)) == (0, before, ["a"])


@pytest.mark.parametrize(("name", "status"), [("user.origin", 0), ("security.capability", 2)])
def test_an_attribute_that_cannot_be_kept_is_named(tmp_path, monkeypatch, name, status):
    before = snapshot(tree(tmp_path, {"a": bundle("gfx1030")}))
    monkeypatch.setattr(os, "listxattr", lambda _: [name])
    done = port(tmp_path)
    assert (done.status, snapshot(tmp_path) == before) == (status, bool(status))
    assert "lose its capabilities" in done.err if status else "its attribute user.origin" in done.out


def test_hard_links_stay_linked(tmp_path):
    folder = tree(tmp_path / "in", {"a": bundle("gfx1030")})
    for name in ("in/b", "outside"):
        os.link(folder / "a", tmp_path / name)
    before = snapshot(tmp_path)
    assert "stay unported" in port(folder).out
    assert (verdict(folder), verdict(tmp_path / "outside")) == ("native", "portable")
    assert (folder / "a").samefile(folder / "b")
    assert (undo(folder).status, snapshot(tmp_path), (folder / "a").stat().st_nlink) == (0, before, 3)
    port(folder)
    (tmp_path / "outside").write_bytes(b"written through the other name")
    assert (undo(folder).status, (folder / "a").read_bytes()) == (0, before["in/a"])


def test_a_failure_in_any_folder_changes_none(tmp_path, monkeypatch):
    folders = [tree(tmp_path / name, rocm("gfx1030", "gfx1102", layout="subfolders")) for name in "ab"]
    port(folders[0], "gfx1103")
    before, real_replace = snapshot(tmp_path), os.replace
    monkeypatch.setattr(os, "fsync", lambda _: None)
    for moment in itertools.count(step=3):
        calls = itertools.count(-moment)

        def failing(*paths, calls=calls):
            if next(calls) == 0:
                raise OSError(errno.ENOSPC, "No space left on device")
            real_replace(*paths)

        monkeypatch.setattr(os, "replace", failing)
        if anygfx("port", *folders, "--gpu", "gfx1031", "--in-place").status == 0:
            break
        assert snapshot(tmp_path) == before, moment
    assert moment > 15


@pytest.mark.parametrize("words", [["--gpu", "gfx1103", "--in-place"], ["--undo"]])
def test_one_folder_that_cannot_be_changed_stops_all(tmp_path, monkeypatch, words):
    for name in "ab":
        three_libraries(tmp_path / name)
        port(tmp_path / name)
    before = snapshot(tmp_path)
    monkeypatch.setattr(os, "access", lambda path, _: path != tmp_path / "b/sub")
    done = anygfx("port", tmp_path / "a", tmp_path / "b", *words)
    assert (done.status, "Permission denied" in done.err, snapshot(tmp_path)) == (2, True, before)


def as_format_1(folder):
    """Rewrites a manifest as release 0.1 wrote it."""
    (folder / ".anygfx-port/spare-manifest.json").unlink()
    path = folder / ".anygfx-port/manifest.json"
    fields, files = json.loads(path.read_text()), {}
    for row in fields["files"]:
        files[row["path"]] = {
            "original": row["original"] and row["original"]["sha256"],
            "backup": row["backups"][0] if row["backups"] else None,
            "made_from": (row["source"] or row)["path"].rpartition("/")[2],
            "ported": [version["sha256"] for version in row["ported"]],
            "sizes": [version["size"] for version in (row["original"], *row["ported"]) if version],
        }
    path.write_text(json.dumps({"version": 1, "files": files, "folders": fields["folders"]}))
    return path


@pytest.mark.parametrize("layout", ["lazy", "subfolders"])
def test_a_port_of_format_1_is_followed_through_a_rename_and_an_upgrade(tmp_path, layout):
    before = snapshot(tree(tmp_path, tensile("gfx1030", layout=layout) | {"a.so": bundle("gfx1030")}))
    port(tmp_path, "gfx1032")
    as_format_1(tmp_path)
    replace(tmp_path, tensile("gfx1030", layout=layout))
    assert verdict(tmp_path, "gfx1032") == "native"
    (tmp_path / "a.so").rename(tmp_path / "a.so.1")
    before["a.so.1"] = before.pop("a.so")
    newer = {NEWER_SOURCES[layout]()[1]: code("gfx1030", PLAIN + DOT)}
    replace(tmp_path, newer)
    assert verdict(tmp_path, "gfx1032") == "portable"
    assert (port(tmp_path).status, verdict(tmp_path), verdict(tmp_path, "gfx1032")) == (0, "native", "native")
    assert (undo(tmp_path).status, snapshot(tmp_path)) == (0, before | newer)


def test_ports_of_ports_in_two_folders_are_undone_in_turn(tmp_path):
    before = three_libraries(tmp_path)
    port(tmp_path)
    as_format_1(tmp_path)
    (tmp_path / ".anygfx-port").rename(tmp_path / "unseen")
    port(tmp_path / "sub", "gfx1103")
    as_format_1(tmp_path / "sub")
    (tmp_path / "unseen").rename(tmp_path / ".anygfx-port")
    assert port(tmp_path, "gfx1032").status == 0
    assert (undo(tmp_path).status, snapshot(tmp_path)) == (0, before)


def test_a_manifest_that_names_a_file_outside_is_refused(tmp_path):
    three_libraries(tmp_path)
    port(tmp_path)
    path = as_format_1(tmp_path)
    path.write_text(path.read_text().replace('"a.so"', '"../a.so"'))
    before, done = snapshot(tmp_path), undo(tmp_path)
    assert (done.status, "outside" in done.err, snapshot(tmp_path)) == (2, True, before)


def test_a_copy_says_that_it_drops_a_set_id_bit(tmp_path):
    path = tree(tmp_path, {"a": bundle("gfx1030")}) / "a"
    path.chmod(0o2755)
    done = anygfx("port", path, "--gpu", "gfx1031", "-o", tmp_path / "out")
    assert ("no set-id bits" in done.out, stat.S_IMODE((tmp_path / "out/a").stat().st_mode)) == (True, 0o755)


def test_another_users_port_higher_up_stops_only_the_undoing_of_its_own_files(tmp_path, monkeypatch):
    before = three_libraries(tmp_path)
    assert port(tmp_path / "a.so").status == port(tmp_path / "sub").status == 0
    monkeypatch.setattr(os, "access", lambda path, _: path != tmp_path / ".anygfx-port")
    assert (undo(tmp_path / "a.so").status, undo(tmp_path / "sub").status) == (2, 0)
    assert (tmp_path / "sub/c.so").read_bytes() == before["sub/c.so"]
