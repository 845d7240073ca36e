"""The names that methods and metrics have in exported figures and tables."""

import re

METHOD_LABELS = {
    "gatys": "NST",
    "adain": "AdaIN",
    "wct": "WCT",
    "avatar": "Avatar-Net",
    "swap": "Style Swap",
    "lst": "LST",
    "iterative-paper": "Chiu and Gurari",
    "uncorrelated": "Kim et al. (single)",
    "uncorrelated-cascade": "Kim et al. (cascade)",
}
# An arrow points in the direction that is better.
METRIC_LABELS = {
    "content_loss": "Content loss ↓",
    "content_correlation": "Content corr. ↑",
    "ssim": "SSIM ↑",
    "structure_index": "Structure ↑",
    "fsim": "FSIM ↑",
    "lpips": "LPIPS ↓",
    "self_similarity": "Self-similarity ↑",
    "gram_loss": "Gram loss ↓",
    "gram_ratio": "Gram ratio ↓",
    "color_swd": "Color SWD ↓",
    "texture_gain": "Texture gain ↑",
    "seconds": "Seconds ↓",
}


def get_paper_label(label: str) -> str:
    """Replace the method name at the start of a label with its name in the papers.

    Args:
        label: A method name, optionally followed by a comma or parenthesis and any text, such as
            "wct, 3 levels" or "wct(levels=3)".

    Returns:
        The translated label, such as "WCT, 3 levels". Any other text is returned unchanged.
    """
    match = re.fullmatch(r"([\w-]+)\s*([,(].*)?", label, re.DOTALL)
    if not match or match[1] not in METHOD_LABELS:
        return label
    suffix = match[2] or ""
    return METHOD_LABELS[match[1]] + (" " if suffix.startswith("(") else "") + suffix


def get_axis_label(name: str) -> str:
    """Return a metric's label with words for its arrow, which a rotated label would turn."""
    label = METRIC_LABELS.get(name, name)
    return label.replace("↓", "(lower is better)").replace("↑", "(higher is better)")
