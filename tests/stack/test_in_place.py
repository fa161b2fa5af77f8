import errno
import itertools
import json
import os
import shutil

import pytest
from command_line import anygfx
from stack.samples import (
    bundle,
    code,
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
    assert json.loads(ported[".anygfx-port/manifest.json"])["version"] == 1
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


def test_a_port_after_an_upgrade_starts_afresh(tmp_path):
    before = snapshot(tree(tmp_path, rocm("gfx1030")))
    port(tmp_path)
    newer = upgrade(tmp_path)
    done = port(tmp_path)
    assert (done.status, "Cleared" in done.out, verdict(tmp_path)) == (0, True, "native")
    assert (undo(tmp_path).status, snapshot(tmp_path)) == (0, before | newer)


def killed_at(moment, action):
    """Runs the action in a child that dies, with no clean-up, at its nth step on the disk."""
    if child := os.fork():
        return os.waitpid(child, 0)[1] != 0
    steps = itertools.count()

    def mortal(function):
        return lambda *arguments, **more: (
            os._exit(9) if next(steps) == moment else function(*arguments, **more)
        )

    os.fsync = lambda _: None
    for name in ("fsync", "replace", "link", "unlink", "mkdir"):
        setattr(os, name, mortal(getattr(os, name)))
    try:
        action()
    finally:
        os._exit(0)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("action", [port, undo])
def test_killed_at_any_moment(tmp_path, action, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    before = snapshot(tree(tmp_path, rocm("gfx1030", layout="whole")))
    for moment in itertools.count():
        if action is undo:
            port(tmp_path)
        was_killed = killed_at(moment, lambda: action(tmp_path))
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
    def refuse(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", refuse)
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
        (lambda text: text.replace('"version": 1', '"version": 2'), "version 2"),
        (lambda text: text.replace('"librocblas', '"../librocblas'), "outside"),
    ],
)
def test_a_manifest_that_cannot_be_trusted_loses_nothing(tmp_path, spoil, words):
    port(tree(tmp_path, rocm("gfx1030")))
    manifest = tmp_path / ".anygfx-port/manifest.json"
    manifest.write_text(spoil(manifest.read_text()))
    before = snapshot(tmp_path)
    done = undo(tmp_path)
    assert (done.status, words in done.err, snapshot(tmp_path)) == (2, True, before)


def test_a_damaged_backup_is_not_restored(tmp_path):
    port(tree(tmp_path, rocm("gfx1030")))
    ported = (tmp_path / "librocblas.so.4.4").read_bytes()
    next(tmp_path.glob(".anygfx-port/original-*")).write_bytes(b"rotten")
    assert (undo(tmp_path).status, (tmp_path / "librocblas.so.4.4").read_bytes()) == (1, ported)
