"""The numbers, anchors and captions of a notebook's figures, tables and claims.

Each is stored in its output's metadata, where the gallery and the web edition read it.
"""

import html
import re
from dataclasses import dataclass
from typing import Any

METADATA_KEY = "gramstyle"
CAPTION_METADATA_KEY = "gramstyle_caption"
_PAPER_ITEM = re.compile(r"(?P<paper>kim|chiu)/(?P<kind>fig|table)0*(?P<number>\d+)")


@dataclass(frozen=True)
class Label:
    """What identifies one output.

    Attributes:
        kind: "Figure", "Table" or "Claim".
        number: The notebook's number and the output's position in it, such as "2.3".
        name: The output's path without a suffix, such as "kim/fig04-losses". It may be empty.
        caption: Plain text.
        alt: A figure's description, for readers who cannot see it.
        file: The saved file, relative to the output directory. Empty if nothing was saved.
    """

    kind: str
    number: str
    name: str = ""
    caption: str = ""
    alt: str = ""
    file: str = ""

    @property
    def anchor(self) -> str:
        """The output's identifier in HTML, unique across the notebooks."""
        return re.sub(r"[^a-z0-9]+", "-", f"{self.kind} {self.name or self.number}".lower())

    @property
    def paper_reference(self) -> str:
        """The figure or table of a paper that `name` stands for, such as "Kim Fig. 4", or ""."""
        if not (match := _PAPER_ITEM.match(self.name)):
            return ""
        kind = "Fig." if match["kind"] == "fig" else "Table"
        return f"{match['paper'].title()} {kind} {match['number']}"

    @property
    def heading(self) -> str:
        """The start of the caption, such as "Figure 2.3 (Kim Fig. 4)"."""
        reference = f" ({self.paper_reference})" if self.paper_reference else ""
        return f"{self.kind} {self.number}{reference}"

    def format_caption(self) -> str:
        """Return the heading and the caption as an HTML paragraph that carries the anchor."""
        text = f"<strong>{self.heading}.</strong> {html.escape(self.caption, quote=False)}"
        return f'<p id="{self.anchor}">{text}</p>'


def get_label(output: dict[str, Any]) -> Label | None:
    """Return the label of a notebook cell's output, or None if it has none."""
    fields = output.get("metadata", {}).get(METADATA_KEY)
    return Label(**fields) if fields else None


def escape_markdown(text: str) -> str:
    """Return `text` on one line, escaped so that Markdown shows it literally."""
    return re.sub(r"([\\`*_\[\]<>|$&~])", r"\\\1", " ".join(text.split()))
