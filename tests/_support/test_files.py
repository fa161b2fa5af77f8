import errno
import os
import pwd
import subprocess
import sys

import pytest

from anygfx._support import files


def test_a_write_keeps_links_and_the_mode(tmp_path):
    files.write(tmp_path / "file", b"old")
    (tmp_path / "file").chmod(0o600)
    (tmp_path / "link").symlink_to("file")
    files.write(tmp_path / "link", b"new")
    assert ((tmp_path / "file").read_bytes(), (tmp_path / "file").stat().st_mode & 0o777) == (b"new", 0o600)
    assert sorted(os.listdir(tmp_path)) == ["file", "link"]


def test_a_failed_write_leaves_the_old_file_and_names_it(tmp_path, monkeypatch):
    def fills_up(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    files.write(tmp_path / "file", b"old")
    monkeypatch.setattr(os, "fsync", fills_up)
    with pytest.raises(OSError, match="No space") as failure:
        files.write(tmp_path / "file", b"new")
    assert failure.value.filename == str(tmp_path / "file")
    assert ((tmp_path / "file").read_bytes(), os.listdir(tmp_path)) == (b"old", ["file"])


def test_a_pipe_is_written_to_and_never_waited_for(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(OSError, match="pipe"):
        files.write(tmp_path / "pipe", b"lost")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        files.write(tmp_path / "pipe", b"heard")
        assert (reader.read(), (tmp_path / "pipe").is_fifo()) == (b"heard", True)


def test_an_append_that_does_not_fit_adds_nothing(tmp_path):
    program = """
import pathlib, resource, sys
from anygfx._support import files
resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))
for _ in range(2):
    files.append(pathlib.Path(sys.argv[1]), b"a line\\n")
"""
    done = subprocess.run([sys.executable, "-B", "-c", program, tmp_path / "log"], capture_output=True)
    assert (b"too large" in done.stderr, (tmp_path / "log").read_bytes()) == (True, b"a line\n")


def test_only_abandoned_temporaries_are_swept(tmp_path):
    abandoned, unrelated = tmp_path / f".anygfx-{'0' * 16}.partial", tmp_path / "mine.partial"
    with files.scratch_folder(tmp_path) as live:
        for each in (abandoned, unrelated):
            (each / "half").mkdir(parents=True)
        files.sweep(tmp_path)
        assert set(tmp_path.iterdir()) == {live, unrelated}


def test_a_user_with_no_home_has_no_folder(monkeypatch):
    for name in ("HOME", "XDG_CACHE_HOME", "ANYGFX_CACHE_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(pwd, "getpwuid", lambda uid: {}[uid])
    assert files.user_folder("ANYGFX_CACHE_DIR", "cache") is None
