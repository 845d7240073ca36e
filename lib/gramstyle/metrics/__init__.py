"""Scores for stylized images, and `evaluate`, which compares methods by them."""

from gramstyle.metrics.candidates import parse_method
from gramstyle.metrics.evaluation import evaluate
from gramstyle.metrics.pixels import (
    compute_distortion,
    compute_fsim,
    compute_ssim,
    compute_structure_index,
)
from gramstyle.metrics.scorer import METRICS, Scorer
from gramstyle.metrics.summary import Evaluation, summarize_scores

__all__ = [
    "METRICS",
    "Evaluation",
    "Scorer",
    "compute_distortion",
    "compute_fsim",
    "compute_ssim",
    "compute_structure_index",
    "evaluate",
    "parse_method",
    "summarize_scores",
]
