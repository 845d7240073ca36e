"""The rule for every writer: replace only files that gramstyle wrote and nobody has changed."""

import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from typing import Self

import filelock

from gramstyle.errors import InputError
from gramstyle.files import PathLike
from gramstyle.files.atomic_write import (
    check_writable,
    expand_path,
    remove_stale_temporary_files,
    write_atomically,
)

RECORD_NAME = ".gramstyle-outputs.jsonl"
LOCK_NAME = ".gramstyle.lock"


def compute_file_digest(path: PathLike) -> str:
    """Return the hexadecimal SHA-256 of a file's bytes."""
    with expand_path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_record(directory: Path) -> dict[str, set[str]]:
    """Map the relative name of each file written under `directory` to its recorded digests."""
    digests: dict[str, set[str]] = defaultdict(set)
    if (directory / RECORD_NAME).is_file():
        for line in (directory / RECORD_NAME).read_bytes().splitlines():
            # A killed process can leave an incomplete line.
            with suppress(ValueError, KeyError, TypeError):
                entry = json.loads(line)
                digests[entry["name"]] |= {entry["sha256"]}
    return digests


def _format_entry(name: str, digest: str) -> str:
    return json.dumps({"name": name, "sha256": digest}) + "\n"


class OutputDirectory:
    """A locked directory that records the files written to it. Use it as a context manager.

    Args:
        path: The directory. It is created on entry, and removed on exit if it is new and empty.
        overwrite: Replace files whatever their origin, and keep no previous results.
        recognize: Says whether gramstyle wrote a file that is absent from the record, as the
            files of release 0.3.0 are.

    Raises:
        InputError: On entry, if the directory is not writable or another run is using it.
    """

    def __init__(
        self,
        path: PathLike,
        *,
        overwrite: bool = False,
        recognize: Callable[[Path], bool] | None = None,
    ) -> None:
        self.path = expand_path(path)
        self.overwrite = overwrite
        self._recognize = recognize
        self._digests: dict[str, set[str]] = {}
        self._cleaned_directories: set[Path] = set()
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            lock = filelock.FileLock(self.path / LOCK_NAME, blocking=False)
            try:
                ancestry = (self.path, *self.path.parents)
                missing = list(takewhile(lambda path: not os.path.lexists(path), ancestry))
                cleanup.callback(_remove_empty_directories, missing)
                self.path.mkdir(parents=True, exist_ok=True)
                lock.acquire()
            except filelock.Timeout:
                raise InputError(f"{self.path}: another gramstyle run is using it") from None
            except OSError as error:
                cause = "not a directory" if isinstance(error, FileExistsError) else error.strerror
                raise InputError(f"{self.path}: cannot hold the output: {cause}") from error
            cleanup.callback(_release_lock, lock)
            check_writable(self.path / RECORD_NAME)
            self._digests = read_record(self.path)
            self._remove_stale_files(self.path)
            cleanup.callback(self._compact_record)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._cleanup.close()

    def owns(self, name: PathLike) -> bool:
        """Return whether the file exists, was written by gramstyle, and is unchanged."""
        path = self.path / name
        if not path.is_file():
            return False
        if digests := self._digests.get(Path(name).as_posix()):
            return compute_file_digest(path) in digests
        return self._recognize is not None and self._recognize(path)

    def check(self, *names: PathLike) -> None:
        """Check that `write` accepts each name, which is relative to the directory.

        Raises:
            InputError: A file is not writable, is not gramstyle's, or was changed afterwards.
        """
        for name in names:
            path = self.path / name
            check_writable(path)
            self._remove_stale_files(path.parent)
            if path.exists() and not self.overwrite and not self.owns(name):
                is_recorded = Path(name).as_posix() in self._digests
                cause = "was changed after gramstyle wrote it" if is_recorded else None
                raise make_refusal(path, cause)

    @contextmanager
    def write(self, name: PathLike, *, keep_previous: bool = False) -> Iterator[Path]:
        """Yield a temporary path, whose file becomes `name` only if the block succeeds.

        Args:
            name: The destination, relative to the directory.
            keep_previous: Copy an existing file with different bytes to `NAME.1.EXT` first.

        Raises:
            InputError: `check` refuses `name`.
        """
        self.check(name)
        path, key = self.path / name, Path(name).as_posix()
        with write_atomically(
            path, keep_previous=keep_previous and not self.overwrite
        ) as temporary:
            yield temporary
            # Both versions are recorded before the rename, so a kill at any point loses neither.
            digest = compute_file_digest(temporary)
            if key not in self._digests and path.exists() and not self.overwrite:
                self._append_entry(key, compute_file_digest(path))
            self._append_entry(key, digest)
        self._digests[key] = {digest}

    def write_bytes(self, name: PathLike, data: bytes, *, keep_previous: bool = False) -> None:
        """Write `data` as `write` does."""
        with self.write(name, keep_previous=keep_previous) as temporary_path:
            temporary_path.write_bytes(data)

    def write_text(self, name: PathLike, text: str, *, keep_previous: bool = False) -> None:
        """Write `text` in UTF-8 as `write` does, without translating line endings."""
        data = text.encode(errors="backslashreplace")
        self.write_bytes(name, data, keep_previous=keep_previous)

    def remove(self, name: PathLike) -> None:
        """Remove the file if `owns(name)`; leave any other file."""
        if self.owns(name):
            (self.path / name).unlink()
            self._digests.pop(Path(name).as_posix(), None)

    def _remove_stale_files(self, directory: Path) -> None:
        if directory not in self._cleaned_directories:
            self._cleaned_directories.add(directory)
            remove_stale_temporary_files(directory)

    def _append_entry(self, name: str, digest: str) -> None:
        self._digests.setdefault(name, set()).add(digest)
        with (self.path / RECORD_NAME).open("a", encoding="utf-8") as record:
            record.write("\n" + _format_entry(name, digest))

    def _compact_record(self) -> None:
        entries = [
            _format_entry(name, digest)
            for name, digests in sorted(self._digests.items())
            if (self.path / name).exists()
            for digest in sorted(digests)
        ]
        if not entries:
            (self.path / RECORD_NAME).unlink(missing_ok=True)
            return
        # On a full disk the uncompacted record remains valid.
        with suppress(OSError), write_atomically(self.path / RECORD_NAME) as temporary_path:
            temporary_path.write_text("".join(entries), encoding="utf-8", newline="")


def make_refusal(path: PathLike, cause: str | None = None) -> InputError:
    """Return the error for an existing file that must not be replaced."""
    cause = cause or "exists and was not written by gramstyle"
    return InputError(f"{path}: {cause}; move it, choose another output, or pass --overwrite")


def _release_lock(lock: filelock.BaseFileLock) -> None:
    # Unlinking precedes the release, and filelock retries when the file it locked is unlinked.
    with suppress(OSError):
        Path(lock.lock_file).unlink()
    lock.release()


def _remove_empty_directories(directories: list[Path]) -> None:
    for directory in directories:
        with suppress(OSError):
            directory.rmdir()
