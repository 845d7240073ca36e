"""Means and bootstrap confidence intervals of scores."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats


def _summarize_values(values: pd.Series) -> tuple[float, float, float]:
    sample = np.sort(values.dropna().to_numpy(float))
    if len(sample) < 2:
        return values.mean(), np.nan, np.nan
    interval = stats.bootstrap([sample], np.mean, method="percentile", batch=1000, rng=0)
    return sample.mean(), *interval.confidence_interval


def summarize_scores(scores: pd.DataFrame) -> pd.DataFrame:
    """Compute each method's means, with 95% percentile bootstrap intervals over its rows.

    Args:
        scores: One row per pair and method, with a "method" column. Each numeric column is
            summarized, without its missing values.

    Returns:
        One row per method, and the columns (name, "mean"), (name, "low") and (name, "high") for
        each numeric column. The interval of a single value is NaN. The resampling is seeded.
    """
    names = list(scores.select_dtypes("number"))
    rows = {
        method: [value for name in names for value in _summarize_values(group[name])]
        for method, group in scores.groupby("method", sort=False)
    }
    columns = pd.MultiIndex.from_product([names, ["mean", "low", "high"]])
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="method"), columns)


@dataclass(frozen=True)
class Evaluation:
    """What `evaluate` returns.

    Attributes:
        scores: The rows of scores.csv, one per pair and method.
        summary: The table that `summarize_scores` makes from the pairs common to all methods.
        pair_count: The number of those pairs.
        output_directory: The directory that holds the files.
        contact_sheet: The figure in contact-sheet.jpg, or None if `pair_count` is 0.
    """

    scores: pd.DataFrame
    summary: pd.DataFrame
    pair_count: int
    output_directory: Path
    contact_sheet: Figure | None = None

    @property
    def failure_count(self) -> int:
        """The number of rows that have an error instead of scores."""
        return int((self.scores["error"] != "").sum())

    @property
    def means(self) -> pd.DataFrame:
        """The summary's means, with one row per method and one column per metric."""
        return self.summary.loc[:, self.summary.columns.isin(["mean"], level=1)].droplevel(
            1, axis=1
        )

    def format_summary(self) -> str:
        """Return the means as a plain-text table, with the pair count and the failure count."""
        lines = [f"Means over {self.pair_count} pair(s); the files are in {self.output_directory}"]
        if self.pair_count:
            table = self.means.T.rename_axis(columns=None)
            lines.append(table.to_string(float_format="{:.3f}".format, na_rep="-"))
        if self.failure_count:
            lines.append(f"{self.failure_count} result(s) failed; scores.csv has the causes")
        return "\n".join(lines)
