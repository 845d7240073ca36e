"""The trainable models, by the names of their weights files."""

from gramstyle.networks.base import Autoencoder, Model
from gramstyle.networks.compact import Compact
from gramstyle.networks.fusion import Fusion
from gramstyle.networks.kim import Cascade, Control, Uncorrelated
from gramstyle.networks.lst import Lst
from gramstyle.networks.mirror import Plain
from gramstyle.networks.upscaler import Upscaler

MODELS: dict[str, type[Model]] = {
    "uncorrelated": Uncorrelated,
    "adain": Control,
    "uncorrelated-cascade": Cascade,
    "plain": Plain,
    "iterative": Fusion,
    "lst": Lst,
    "compact": Compact,
    "upscaler": Upscaler,
}

__all__ = ["MODELS", "Autoencoder", "Model"]
