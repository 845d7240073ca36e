"""Stylizing from files to files: one image, or every content with every style."""

from gramstyle.batch.runner import stylize_batch
from gramstyle.batch.single_file import stylize_file

__all__ = ["stylize_batch", "stylize_file"]
