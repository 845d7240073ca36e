"""The directory that `gramstyle reproduce` writes: its manifest, ledger, gallery and progress."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from gramstyle.course.labels import Label
from gramstyle.course.ledger import GALLERY_SECTIONS, format_gallery, format_ledger, read_claims
from gramstyle.files import PathLike
from gramstyle.files.outputs import OutputDirectory, make_refusal

MANIFEST_NAME = "manifest.json"
PROGRESS_NAME = ".reproduce-progress.json"
_INDEX_NAMES = (MANIFEST_NAME, "claims.md", "gallery.md")


class ResultsDirectory(OutputDirectory):
    """An output directory that holds the results of notebooks, each named by its file's stem.

    Args:
        path: The directory.
        notebook_directory: Where the notebooks are. If it is beside `path`, the ledger and the
            gallery link to it, and otherwise to the copies in `executed/`.
        overwrite: Replace files whatever their origin.
    """

    def __init__(self, path: PathLike, notebook_directory: Path, overwrite: bool) -> None:
        super().__init__(path, overwrite=overwrite, recognize=self._is_legacy_output)
        is_sibling = notebook_directory.resolve().parent == self.path.resolve().parent
        self._link_prefix = f"../{notebook_directory.name}" if is_sibling else "executed"

    def check_notebook(self, stem: str, source: str, overrides: Mapping[str, Any]) -> None:
        """Check, before a notebook runs, that its results can be published.

        Args:
            stem: The notebook's file name without its suffix.
            source: The notebook's code, which contains the names of its figures and tables.
            overrides: The profile, and the parameters that are given a value.

        Raises:
            InputError: A file is not gramstyle's, or holds results made with other `overrides`.
        """
        names = [path.relative_to(self.path) for path in self.path.glob("*/*")]
        outputs = [name for name in names if f'"{name.with_suffix("").as_posix()}"' in source]
        self.check(*_INDEX_NAMES, f"executed/{stem}.ipynb", f"claims/{stem[:2]}.json", *outputs)
        entry = self._read_manifest().get(stem)
        if entry and not self.overwrite:
            legacy_overrides = {name: entry["parameters"].get(name) for name in overrides}
            if (previous := entry.get("overrides", legacy_overrides)) != overrides:
                settings = ", ".join(f"{name}={value!r}" for name, value in previous.items())
                raise make_refusal(self.path, f"holds {stem} run with other settings ({settings})")

    def publish(self, stem: str, files: Mapping[str, bytes], entry: dict[str, Any]) -> None:
        """Write one notebook's files, remove those that it no longer makes, and update the indexes.

        Args:
            stem: The notebook's file name without its suffix.
            files: The contents by relative name.
            entry: The notebook's entry in the manifest.
        """
        self.check(*files)
        manifest = self._read_manifest()
        previous_names = set(manifest.get(stem, {}).get("files", ()))
        # Exports and records are made only on request, so a later run does not outdate them.
        names = sorted(name for name in files if not name.startswith(("export/", "recorded/")))
        manifest[stem] = entry | {"files": names}
        for name, data in files.items():
            self.write_bytes(name, data)
        current_names = {name for item in manifest.values() for name in item.get("files", ())}
        for name in previous_names - current_names:
            self.remove(name)
        self._write_indexes(dict(sorted(manifest.items())))

    def is_finished(self, stem: str, fingerprint: str) -> bool:
        """Return whether an incomplete run left this notebook's results, from the same inputs."""
        if self._read_progress().get(stem) != fingerprint:
            return False
        entry = self._read_manifest().get(stem)
        return entry is not None and all(map(self.owns, entry["files"]))

    def update_progress(self, fingerprints: Mapping[str, str | None]) -> None:
        """Record the fingerprints of finished notebooks. None removes a notebook's fingerprint."""
        merged = {**self._read_progress(), **fingerprints}
        if progress := {stem: value for stem, value in merged.items() if value}:
            self.write_text(PROGRESS_NAME, json.dumps(progress))
        else:
            self.remove(PROGRESS_NAME)

    def _read_progress(self) -> dict[str, str]:
        path = self.path / PROGRESS_NAME
        return json.loads(path.read_bytes()) if self.owns(PROGRESS_NAME) else {}

    def _read_manifest(self) -> dict[str, Any]:
        """Return the manifest, or an empty one if the file is missing or is not a manifest."""
        path = self.path / MANIFEST_NAME
        with suppress(ValueError, AttributeError, KeyError, TypeError):
            manifest = json.loads(path.read_bytes()) if path.is_file() else {}
            if all(entry["versions"]["gramstyle"] for entry in manifest.values()):
                return manifest
        return {}

    def _is_legacy_output(self, path: Path) -> bool:
        """Release 0.3.0 kept no list of its files, so its manifest entries have no "files"."""
        name = path.relative_to(self.path)
        is_output = name.parts[0] in (*_INDEX_NAMES, *GALLERY_SECTIONS, "claims", "executed")
        return is_output and any("files" not in entry for entry in self._read_manifest().values())

    def _write_indexes(self, manifest: dict[str, Any]) -> None:
        claims, labels = {}, {}
        for stem, entry in manifest.items():
            url = f"{self._link_prefix}/{stem}.ipynb"
            labels[url] = [Label(**fields) for fields in entry.get("labels", ())]
            if self.owns(name := f"claims/{stem[:2]}.json"):
                claims[url] = read_claims(self.path / name)
        self.write_text("claims.md", format_ledger(claims))
        self.write_text("gallery.md", format_gallery(labels))
        self.write_text(MANIFEST_NAME, json.dumps(manifest, indent=1, sort_keys=True) + "\n")
