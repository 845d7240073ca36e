"""The paths of the bundled files. `gramstyle.files.outputs` writes files."""

import os
from pathlib import Path

PathLike = str | os.PathLike[str]

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries data/ and notebooks/ inside the package; a checkout has them beside lib/.
ROOT = _PACKAGE if (_PACKAGE / "data").is_dir() else _PACKAGE.parents[1]
NOTEBOOKS = ROOT / "notebooks"
PHOTOS = ROOT / "data" / "photos"
STYLES = ROOT / "data" / "styles"
MASKS = ROOT / "data" / "masks"
WEIGHTS = ROOT / "data" / "weights"
