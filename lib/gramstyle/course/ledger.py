"""The ledger of the papers' claims and the gallery of figures, as Markdown pages."""

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from gramstyle.course.claims import VERDICTS
from gramstyle.course.labels import Label, escape_markdown

GALLERY_SECTIONS = {"kim": "Kim et al.", "chiu": "Chiu and Gurari", "beyond": "Beyond the papers"}


@dataclass(frozen=True)
class Claim:
    """A paper's statement, what was measured here, and the verdict of a fixed rule."""

    source: str
    statement: str
    measurement: str
    verdict: str
    rule: str
    anchor: str = ""


def read_claims(path: Path) -> list[Claim]:
    """Read one notebook's `claims/NN.json`. Release 0.3.0 called the measurement `ours`."""
    return [
        Claim(**{"measurement" if key == "ours" else key: value for key, value in entry.items()})
        for entry in json.loads(path.read_text(encoding="utf-8"))
    ]


def format_ledger(claims: Mapping[str, list[Claim]]) -> str:
    """Return `claims.md`.

    Args:
        claims: Each notebook's claims, by the notebook's URL relative to the page.
    """
    counts = Counter(claim.verdict for entries in claims.values() for claim in entries)
    summary = ", ".join(f"{counts[word]} {word}" for word in VERDICTS)
    lines = [
        "# The papers' claims",
        "",
        f"Of {counts.total()} claims: {summary}.",
        "",
        "`gramstyle reproduce` recorded this page and rewrites it; `manifest.json` has the profile",
        "and the hardware. Each source links to the cell that measured the claim. The weights had",
        "less training than the papers', so a claim that fails here may still hold there.",
    ]
    for url, entries in claims.items():
        number, _, title = Path(url).stem.partition("-")
        lines += ["", f"## {number} · {title.replace('-', ' ').capitalize()}", ""]
        lines += ["| The paper | Here | Verdict | Rule |", "|---|---|---|---|"]
        for claim in entries:
            source, statement, measurement, rule = map(
                escape_markdown, (claim.source, claim.statement, claim.measurement, claim.rule)
            )
            link = f"[{source}]({url}#{claim.anchor})"
            lines.append(f"| {link}: {statement} | {measurement} | **{claim.verdict}** | {rule} |")
    return "\n".join(lines) + "\n"


def format_gallery(labels: Mapping[str, list[Label]]) -> str:
    """Return `gallery.md`.

    Args:
        labels: Each notebook's saved figures and tables, by its URL relative to the page.
    """
    lines = [
        "# Gallery",
        "",
        "`gramstyle reproduce` recorded these figures and tables. Each caption links to the cell",
        "that made it.",
    ]
    entries = [(label, url) for url, notebook_labels in labels.items() for label in notebook_labels]
    entries.sort(key=lambda entry: (not entry[0].paper_reference, entry[0].file))
    for directory, title in GALLERY_SECTIONS.items():
        lines += ["", f"## {title}"]
        for label, url in entries:
            if label.file.startswith(f"{directory}/"):
                link = f"[**{label.heading}.**]({url}#{label.anchor})"
                caption = f"{link} {escape_markdown(label.caption)}"
                if label.kind == "Table":
                    lines += ["", f"{caption} ([CSV]({label.file}))"]
                else:
                    lines += ["", f"![{escape_markdown(label.alt)}]({label.file})", "", caption]
    return "\n".join(lines) + "\n"
