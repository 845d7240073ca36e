"""Writing one file completely or not at all, through links and with its permissions."""

import filecmp
import logging
import os
import re
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from tempfile import TemporaryFile
from uuid import uuid4

import psutil

from gramstyle.errors import InputError
from gramstyle.files import PathLike

MAX_NAME_BYTES = 255
_TEMPORARY_NAME = re.compile(r"\.gramstyle-(?P<pid>\d{1,9})-[0-9a-f]{32}(\.\w+)?")
logger = logging.getLogger("gramstyle")


def expand_path(path: PathLike) -> Path:
    """Expand a leading `~`. An unknown `~user` stays literal, as in a shell."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def _resolve_links(path: PathLike) -> Path:
    return Path(os.path.realpath(expand_path(path)))


def check_writable(path: PathLike) -> None:
    """Check that `write_atomically(path)` can succeed, without creating anything.

    Raises:
        InputError: `path` is read-only or not a regular file, or no file can be created there.
    """
    target = _resolve_links(path)
    if any(len(os.fsencode(part)) > MAX_NAME_BYTES for part in target.parts):
        raise InputError(f"{path}: the name is longer than {MAX_NAME_BYTES} bytes")
    try:
        with suppress(FileNotFoundError):
            mode = target.stat().st_mode
            if not stat.S_ISREG(mode):
                raise InputError(f"{path}: exists and is not a regular file")
            if not mode & stat.S_IWUSR or not os.access(target, os.W_OK):
                raise InputError(f"{path}: is read-only")
        TemporaryFile(dir=next(filter(Path.exists, target.parents))).close()
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}") from error


def remove_stale_temporary_files(directory: Path) -> None:
    """Remove the temporary files that killed processes left in `directory`."""
    for path in directory.glob(".gramstyle-*"):
        match = _TEMPORARY_NAME.fullmatch(path.name)
        if match and not psutil.pid_exists(int(match["pid"])):
            path.unlink(missing_ok=True)


def truncate_name(name: str, max_bytes: int) -> str:
    """Return the longest prefix of `name` that takes at most `max_bytes` on disk."""
    while len(os.fsencode(name)) > max_bytes:
        name = name[:-1]
    return name


def _copy_to_backup(path: Path) -> None:
    stem = truncate_name(path.stem, MAX_NAME_BYTES - 20)
    candidates = (path.with_name(f"{stem}.{number}{path.suffix}") for number in count(1))
    backup_path = next(candidate for candidate in candidates if not os.path.lexists(candidate))
    shutil.copy2(path, backup_path)
    logger.warning("%s: the previous result is kept as %s", path, backup_path.name)


@contextmanager
def write_atomically(path: PathLike, *, keep_previous: bool = False) -> Iterator[Path]:
    """Yield a temporary path, whose file replaces `path` only if the block succeeds.

    A symbolic link is written through, and an existing file keeps its permissions. This function
    does not check whose file it replaces: `OutputDirectory` does.

    Args:
        path: The destination. Missing directories are created.
        keep_previous: Copy an existing file with different bytes to `NAME.1.EXT` first.

    Raises:
        InputError: `check_writable` refuses `path`.
        OSError: Writing failed. Its `filename` is `path`, never the temporary path.
    """
    check_writable(path)
    target = _resolve_links(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    suffix = Path(path).suffix[:16]
    temporary_path = target.with_name(f".gramstyle-{os.getpid()}-{uuid4().hex}{suffix}")
    try:
        temporary_path.touch()
        if target.exists():
            shutil.copymode(target, temporary_path)
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        if target.exists():
            if keep_previous and not filecmp.cmp(target, temporary_path, shallow=False):
                _copy_to_backup(target)
            shutil.copymode(target, temporary_path)  # The block may have recreated the file.
            if hasattr(os, "chown"):
                with suppress(PermissionError):
                    os.chown(temporary_path, target.stat().st_uid, target.stat().st_gid)
        temporary_path.replace(target)
    except OSError as error:
        if error.errno and str(error.filename or temporary_path) == str(temporary_path):
            raise OSError(error.errno, error.strerror, os.fspath(path)) from error
        raise
    finally:
        temporary_path.unlink(missing_ok=True)


def describe_error(error: BaseException) -> str:
    """Format an expected error as one line. An OSError becomes "PATH: cause"."""
    message = str(error)
    if isinstance(error, OSError) and error.strerror:
        message = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return " ".join(message.splitlines())
