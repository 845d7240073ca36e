"""Notebook 12's widgets: choose or upload images, move the sliders, and save the result."""

from gramstyle.course.playground.controls import Playground

__all__ = ["Playground"]
