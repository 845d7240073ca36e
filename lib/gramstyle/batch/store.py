"""A batch's results on disk: which are finished, and where a new one may be written."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from PIL import Image

from gramstyle.batch.plan import Pair
from gramstyle.batch.single_file import check_replaceable, has_data
from gramstyle.batch.stamps import Stamper
from gramstyle.batch_report import read_thumbnail
from gramstyle.files.atomic_write import remove_stale_temporary_files
from gramstyle.files.outputs import OutputDirectory, compute_file_digest
from gramstyle.images.writing import read_stamp


@dataclass(frozen=True)
class Destination:
    """Where a pair's result belongs. It is finished if there is a `thumbnail` of it."""

    name: Path
    stamp: dict[str, Any]
    keep_previous: bool = False
    thumbnail: Image.Image | None = None


class ResultStore:
    """Chooses the destinations in a locked directory. Several threads may use it."""

    def __init__(
        self, directory: OutputDirectory, stamper: Stamper, method: str, thumbnail_side: int
    ) -> None:
        self._directory, self._stamper, self._thumbnail_side = directory, stamper, thumbnail_side
        self._variant = f"--{method}-{stamper.settings_id}"
        self._compute_style_digest = cache(compute_file_digest)
        self._remove_stale_files = cache(remove_stale_temporary_files)

    def find_destination(self, pair: Pair) -> Destination:
        """Return the finished result, or else a name that loses no other result.

        A result made with other settings keeps its name, and the new one gets a longer name. One
        that is merely out of date gives up its name, and is kept as a numbered copy.

        Raises:
            InputError: The name belongs to another program's file, or is not writable.
            OSError: An input cannot be read.
        """
        digests = [compute_file_digest(pair.content), *map(self._compute_style_digest, pair.styles)]
        root, overwrite = self._directory.path, self._directory.overwrite
        name, variant_name = pair.get_result_name(), pair.get_result_name(self._variant)
        self._remove_stale_files((root / name).parent)
        stored = {candidate: read_stamp(root / candidate) for candidate in (name, variant_name)}
        new_stamp = self._stamper.create_stamp(digests)
        for candidate, stamp in stored.items():
            if stamp and self._stamper.is_current(stamp, digests):
                if thumbnail := read_thumbnail(root / candidate, self._thumbnail_side):
                    return Destination(candidate, stamp, thumbnail=thumbnail)
                check_replaceable(root / candidate, overwrite)
                return Destination(candidate, new_stamp)  # The file is truncated.
        stamp = stored[name]
        has_other_settings = stamp is not None and stamp.get("settings") != new_stamp["settings"]
        if not overwrite and (has_other_settings or stored[variant_name] is not None):
            name = variant_name
        check_replaceable(root / name, overwrite)
        return Destination(name, new_stamp, keep_previous=not overwrite and has_data(root / name))
