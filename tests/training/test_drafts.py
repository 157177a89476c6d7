"""The hidden files that killed writers leave."""

import errno
import os

import pytest

from fol.files import atomic_write

fcntl = pytest.importorskip("fcntl")


def write(path, content=b"new"):
    with atomic_write(path) as file:
        file.write(content)


def test_only_this_files_abandoned_drafts_are_removed(tmp_path):
    others = [".run.pt.notes.tmp", f".other.pt.{'a' * 16}.tmp", f".run-pt.{'a' * 16}.tmp"]
    for name in (*others, f".run.pt.{'a' * 16}.tmp"):
        (tmp_path / name).touch()
    write(tmp_path / "run.pt")
    assert {path.name for path in tmp_path.iterdir()} == {*others, "run.pt"}


def test_a_live_writer_keeps_its_draft_however_old(tmp_path):
    with atomic_write(tmp_path / "run.pt") as file:
        os.utime(file.name, (0, 0))
        write(tmp_path / "run.pt", b"fast")
        file.write(b"slow")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"slow"]


def test_a_writer_whose_draft_goes_before_it_is_locked_starts_again(tmp_path, monkeypatch):
    def late(*arguments):
        monkeypatch.undo()
        write(tmp_path / "run.pt", b"fast")
        fcntl.flock(*arguments)

    monkeypatch.setattr(fcntl, "flock", late)
    write(tmp_path / "run.pt", b"slow")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"slow"]


def test_without_locks_age_decides(tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOLCK, "no locks")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    old, recent = (tmp_path / f".run.pt.{digit * 16}.tmp" for digit in "01")
    old.touch()
    recent.touch()
    os.utime(old, (0, 0))
    write(tmp_path / "run.pt")
    assert set(tmp_path.iterdir()) == {recent, tmp_path / "run.pt"}
