"""What all methods have in common: backends, styles, regions, mixing and tiles."""
