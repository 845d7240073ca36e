"""The profiles, which set how much work a notebook does."""

PROFILES = ("smoke", "default", "paper")
