"""A notebook's settings, and one-line calls that show a figure, a table, a claim or source code."""

import base64
import inspect
import json
import os
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict
from datetime import date
from typing import Any

import pandas as pd
import torch
from IPython import get_ipython
from IPython.display import Markdown, display
from matplotlib.figure import Figure
from PIL import Image

from gramstyle import plots, timing
from gramstyle.course.claims import Verdict
from gramstyle.course.labels import CAPTION_METADATA_KEY, METADATA_KEY, Label, escape_markdown
from gramstyle.course.ledger import Claim
from gramstyle.course.parameters import convert_parameter, validate_injected_parameters
from gramstyle.course.profiles import PROFILES
from gramstyle.course.recorded import Record, compute_weight_digests, read_record
from gramstyle.errors import require_choice
from gramstyle.files.atomic_write import expand_path
from gramstyle.files.outputs import OutputDirectory
from gramstyle.images import to_tensor
from gramstyle.methods.stylization import stylize
from gramstyle.networks.devices import choose_device


class Notebook:
    """The state of one run of a notebook. Create it in the cell after the parameters cell.

    Creating it seeds torch, turns gradients on, and validates the parameters that papermill
    injected, converting each to the type of its default.

    Args:
        number: The two digits that start the notebook's file name.
        profile: "smoke", "default" or "paper". "auto" is `$GRAMSTYLE_PROFILE`, else "default".
        device: A device name, or "auto".
        seed: The seed of torch's global generator.
        figures: The directory for figures, tables and claims. If it is empty, none is saved.
            If `$GRAMSTYLE_EXPORT` is set, files for LaTeX are saved in its `export/` too.

    Raises:
        InputError: A parameter is unknown or has an invalid value.
    """

    def __init__(self, number: str, profile: str, device: str, seed: int, figures: str) -> None:
        if shell := get_ipython():
            shell.user_ns.update(validate_injected_parameters(shell.user_ns["In"]))
        if profile == "auto":
            profile = os.environ.get("GRAMSTYLE_PROFILE", "default")
        require_choice("profile", profile, PROFILES)
        self.number, self.profile, self.device = number, profile, choose_device(device)
        self.seed = convert_parameter("seed", seed, 0)
        self.figures = expand_path(figures) if figures else None
        self.claims: dict[str, Claim] = {}
        self._positions: dict[str, dict[str, int]] = defaultdict(dict)
        self._export = bool(os.environ.get("GRAMSTYLE_EXPORT"))
        self._save({})  # Checks that the directory is writable.
        torch.manual_seed(self.seed)
        torch.set_grad_enabled(True)
        print(f"Profile {profile}, on {timing.describe_device(self.device)}")

    def pick[T](self, smoke: T, default: T, paper: T) -> T:
        """Return the argument that is named after this run's profile."""
        return (smoke, default, paper)[PROFILES.index(self.profile)]

    def stylize(self, *arguments: Any, **options: Any) -> Image.Image:
        """Call `gramstyle.stylize` on this notebook's device."""
        return stylize(*arguments, device=self.device, **options)

    def tensor(self, image: Image.Image) -> torch.Tensor:
        """Return `image` on this notebook's device, with shape (1, 3, H, W) and values 0 to 1."""
        return to_tensor(image).to(self.device)

    def show(self, figure: Figure, name: str = "", *, caption: str = "", alt: str = "") -> None:
        """Display a figure with a number and a caption, and save it under `figures`.

        Args:
            figure: The figure.
            name: Its path without a suffix, in `kim/`, `chiu/` or `beyond/`. A name that starts
                like "kim/fig04" adds "Kim Fig. 4" to the caption. Without one, nothing is saved.
            caption: Plain text that says what to see. The default is the figure's title.
            alt: What the figure shows, for readers who cannot see it. By default it lists
                the title and the panels.
        """
        caption = caption or " ".join(figure.get_suptitle().split())
        file = ""
        if self.figures and name:
            suffix, data = plots.encode_figure(figure)
            file = f"{name}.{suffix}"
            exports = plots.render_figure_files(figure, f"export/{name}") if self._export else {}
            self._save({file: data} | exports)
        label = self._create_label(
            "Figure", name, caption, alt or plots.describe_figure(figure), file
        )
        suffix, data = plots.encode_figure(figure, inline=True, include_title=False)
        media_type = "image/jpeg" if suffix == "jpg" else "image/png"
        bundle = {media_type: base64.b64encode(data).decode(), "text/plain": label.alt}
        metadata = {METADATA_KEY: asdict(label), media_type: {"alt": label.alt}}
        display(bundle, raw=True, metadata=metadata)
        bundle = {"text/html": label.format_caption(), "text/plain": label.heading}
        display(bundle, raw=True, metadata={CAPTION_METADATA_KEY: True})

    def table(self, table: pd.DataFrame, name: str = "", *, caption: str = "") -> None:
        """Display a table with a number and a caption, and save it under `figures` as CSV.

        Args:
            table: The table. Missing values are shown as dashes.
            name: Its path without a suffix, as for `show`.
            caption: Plain text that says what the table holds.
        """
        file = f"{name}.csv" if self.figures and name else ""
        if file:
            exports = {f"export/{name}.tex": plots.format_latex(table)} if self._export else {}
            texts = {file: plots.format_csv(table)} | exports
            self._save({path: text.encode() for path, text in texts.items()})
        label = self._create_label("Table", name, caption, file=file)
        markup = table.fillna(float("nan")).to_html(
            na_rep="\N{EN DASH}", border=0, sparsify=False, float_format=_format_number
        )
        bundle = {"text/html": label.format_caption() + markup, "text/plain": label.heading}
        display(bundle, raw=True, metadata={METADATA_KEY: asdict(label)})

    def claim(self, source: str, statement: str, measurement: str, verdict: Verdict) -> None:
        """Display a verdict on a paper's claim, and save it for the ledger.

        Args:
            source: Where the paper makes the claim, such as "Kim 4.2".
            statement: The claim, as plain text without a final period.
            measurement: What was measured here, as plain text.
            verdict: The result of a rule in `gramstyle.course.claims`.
        """
        label = self._create_label("Claim", "", statement)
        self.claims[statement] = Claim(
            source, statement, measurement, verdict.word, verdict.rule, label.anchor
        )
        entries = json.dumps([asdict(claim) for claim in self.claims.values()], indent=1) + "\n"
        self._save({f"claims/{self.number}.json": entries.encode()}, keep_previous=False)
        source, statement, measurement, rule = map(
            escape_markdown, (source, statement, measurement, verdict.rule)
        )
        text = (
            f'> <span id="{label.anchor}"></span>**{label.heading} ({source}).** {statement}.\n>\n'
            f"> **Here:** {measurement}.\n>\n> **Verdict: {verdict.word}** (rule: {rule})."
        )
        display(Markdown(text), metadata={METADATA_KEY: asdict(label)})

    def load_recorded(
        self,
        name: str,
        compute: Callable[[], pd.DataFrame],
        *,
        recompute: bool,
        models: Sequence[str] = (),
    ) -> pd.DataFrame:
        """Return a table that is too slow for the default profile, and display its provenance.

        Args:
            name: The record is `data/recorded/NAME.json`.
            compute: Computes the table. The index must be unique and the column names text.
            recompute: Call `compute`, as the `paper` profile always does, and save a new record
                as `recorded/NAME.json` under `figures`.
            models: The shipped weights that the table depends on.

        Raises:
            InputError: There is no such record, and `recompute` is false.
        """
        if recompute or self.profile == "paper":
            start_time = time.perf_counter()
            table = compute()
            seconds = round(time.perf_counter() - start_time, 1)
            hardware, digests = timing.describe_device(self.device), compute_weight_digests(models)
            record = Record(table, date.today().isoformat(), hardware, seconds, digests)
            self._save({f"recorded/{name}.json": record.serialize().encode()})
            return table
        record = read_record(name)
        text = (
            f"**Recorded, not computed in this run:** {record.date}, {record.hardware}, "
            f"{record.seconds:,.0f} s. To redo it, set `recompute = True` or run "
            f"`gramstyle reproduce --only {self.number} -p recompute true --out recomputed`."
        )
        if changed := record.find_changed_models():
            text += f" **The weights of {', '.join(changed)} have changed since.**"
        display(Markdown(f"> {text}"))
        return record.table

    @staticmethod
    def source(*functions: Any) -> None:
        """Display the library's source code of the given functions or classes."""
        code = "\n\n".join(inspect.getsource(function) for function in functions)
        display(Markdown(f"```python\n{code}```"))

    def _create_label(
        self, kind: str, name: str, caption: str, alt: str = "", file: str = ""
    ) -> Label:
        # A cell that is run again keeps its number.
        positions = self._positions[kind]
        position = positions.setdefault(name or caption, len(positions) + 1)
        return Label(kind, f"{int(self.number)}.{position}", name, caption, alt, file)

    def _save(self, files: dict[str, bytes], keep_previous: bool = True) -> None:
        if self.figures:
            with OutputDirectory(self.figures) as directory:
                for name, data in files.items():
                    directory.write_bytes(name, data, keep_previous=keep_previous)


def _format_number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
