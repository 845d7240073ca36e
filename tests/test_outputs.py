import csv
import errno
import io
import os
import shutil
import subprocess
import sys

import pytest

from gramstyle import InputError
from gramstyle.files.atomic_write import check_writable, write_atomically
from gramstyle.files.outputs import RECORD_NAME, OutputDirectory
from gramstyle.files.tables import format_csv


def write_text(directory_path, name, text, keep_previous=False, **options):
    with OutputDirectory(directory_path, **options) as directory:
        directory.write_text(name, text, keep_previous=keep_previous)


def list_names(directory_path):
    return sorted(path.name for path in directory_path.iterdir())


def test_own_file_is_replaced_even_after_the_directory_moves(tmp_path):
    write_text(tmp_path / "old", "sub/a.txt", "first")
    shutil.move(tmp_path / "old", tmp_path / "new")
    write_text(tmp_path / "new", "sub/a.txt", "second")
    assert (tmp_path / "new/sub/a.txt").read_text() == "second"
    assert list_names(tmp_path / "new") == [RECORD_NAME, "sub"]
    assert len((tmp_path / "new" / RECORD_NAME).read_text().splitlines()) == 1


@pytest.mark.parametrize(("is_recorded", "message"), [(False, "not written"), (True, "changed")])
def test_user_file_is_replaced_only_with_overwrite(is_recorded, message, tmp_path):
    if is_recorded:
        write_text(tmp_path, "a.txt", "generated")
    (tmp_path / "a.txt").write_text("user")
    with pytest.raises(InputError, match=message):
        write_text(tmp_path, "a.txt", "new")
    with OutputDirectory(tmp_path) as directory:
        directory.remove("a.txt")
    assert (tmp_path / "a.txt").read_text() == "user"
    write_text(tmp_path, "a.txt", "new", overwrite=True)
    assert (tmp_path / "a.txt").read_text() == "new"


def test_recognized_file_is_replaced(tmp_path):
    (tmp_path / "a.txt").write_text("0.3.0")
    write_text(tmp_path, "a.txt", "new", recognize=lambda path: path.read_text() == "0.3.0")
    assert (tmp_path / "a.txt").read_text() == "new"


def test_keep_previous_copies_only_different_results(tmp_path):
    for text in "first", "first", "second", "third":
        write_text(tmp_path, "a.txt", text, keep_previous=True)
    texts = {path.name: path.read_text() for path in tmp_path.glob("a*")}
    assert texts == {"a.1.txt": "first", "a.2.txt": "second", "a.txt": "third"}


def test_directory_is_locked_until_exit_and_removed_if_unused(tmp_path):
    with OutputDirectory(tmp_path / "a/b"), pytest.raises(InputError, match="another gramstyle"):
        write_text(tmp_path / "a/b", "a.txt", "text")
    assert list_names(tmp_path) == []
    write_text(tmp_path / "a/b", "a.txt", "text")


def test_links_and_permissions_are_kept(tmp_path):
    target, link = tmp_path / "target.txt", tmp_path / "link.txt"
    target.write_text("old")
    target.chmod(0o640)
    link.symlink_to(target)
    with write_atomically(link) as temporary_path:
        temporary_path.write_text("new")
    assert link.is_symlink() and target.read_text() == "new"
    assert target.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("read-only", "is read-only"),
        ("fifo", "not a regular file"),
        (".", "not a regular file"),
        ("read-only/child", "Not a directory"),
        ("é" * 128, "longer than 255 bytes"),
        ("loop", "symbolic links"),
    ],
)
def test_unwritable_path_is_refused(name, message, tmp_path):
    (tmp_path / "read-only").touch(0o444)
    (tmp_path / "loop").symlink_to("loop")
    os.mkfifo(tmp_path / "fifo")
    with pytest.raises(InputError, match=message):
        check_writable(tmp_path / name)


def test_home_directory_is_expanded(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write_text("~/results", "a.txt", "text")
    assert (tmp_path / "results/a.txt").read_text() == "text"


def test_failed_write_keeps_the_file_and_names_it(tmp_path):
    write_text(tmp_path, "a.txt", "old")
    with (
        pytest.raises(OSError, match=r"No space left.*a\.txt"),
        OutputDirectory(tmp_path) as directory,
        directory.write("a.txt") as temporary_path,
    ):
        temporary_path.write_text("partial")
        raise OSError(errno.ENOSPC, "No space left")
    assert list_names(tmp_path) == [RECORD_NAME, "a.txt"]
    assert (tmp_path / "a.txt").read_text() == "old"


def test_killed_writer_leaves_a_usable_directory(tmp_path):
    write_text(tmp_path, "a.txt", "old")
    code = """
import os, sys
from gramstyle.files.outputs import OutputDirectory
os.fsync = lambda descriptor: os._exit(9)
with OutputDirectory(sys.argv[1]) as directory:
    directory.write_text("a.txt", "interrupted")
"""
    assert subprocess.run([sys.executable, "-c", code, tmp_path]).returncode == 9
    assert len(list(tmp_path.glob(".gramstyle-*.txt"))) == 1
    write_text(tmp_path, "a.txt", "new")
    assert list_names(tmp_path) == [RECORD_NAME, "a.txt"]


def test_csv_cells_stay_text():
    text = format_csv([{"name": "=1+1", "score": -2}, {"name": 'a,"b"\n'}], ["name", "score"])
    rows = list(csv.reader(io.StringIO(text.removeprefix("\ufeff"))))
    assert rows == [["name", "score"], ["'=1+1", "-2"], ['a,"b"\n', ""]]
