"""An upload button without the 10 MB limit of `ipywidgets.FileUpload`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import anywidget
import traitlets

from gramstyle.images import SUFFIXES

MAX_UPLOAD_BYTES = 200_000_000


class UploadButton(anywidget.AnyWidget):
    """A button that sends one file to the kernel in chunks.

    Args:
        description: The button's text.
        on_upload: Called with the file's name and contents.
        on_error: Called with a message if the file is larger than `MAX_UPLOAD_BYTES`.
    """

    _esm = Path(__file__).with_suffix(".js").read_text(encoding="utf-8")
    description = traitlets.Unicode().tag(sync=True)
    accept = traitlets.Unicode(",".join(sorted(SUFFIXES))).tag(sync=True)
    max_bytes = traitlets.Int(MAX_UPLOAD_BYTES).tag(sync=True)

    def __init__(
        self,
        description: str,
        on_upload: Callable[[str, bytes], None],
        on_error: Callable[[str], None],
    ) -> None:
        super().__init__(description=description)
        self._on_upload, self._on_error = on_upload, on_error
        self._buffer = bytearray()
        self.on_msg(self._receive_chunk)

    def _receive_chunk(self, _: Any, header: dict[str, Any], buffers: list[memoryview]) -> None:
        if header["size"] > self.max_bytes:
            self._on_error(f"{header['name']}: over the limit of {self.max_bytes / 1e6:g} MB")
            return
        self._buffer[header["offset"] :] = b"".join(buffers)
        if len(self._buffer) == header["size"]:
            data, self._buffer = bytes(self._buffer), bytearray()
            self._on_upload(header["name"], data)
