"""Training: `train` runs a `Recipe`, and `RECIPES` holds the named ones."""

from gramstyle.training.loop import train
from gramstyle.training.presets import train_preset
from gramstyle.training.recipe import Recipe
from gramstyle.training.recipes import RECIPES

__all__ = ["RECIPES", "Recipe", "train", "train_preset"]
