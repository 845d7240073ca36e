"""What an evaluation compares: methods that it runs, and directories of existing results."""

import ast
import json
import os
import re
import time
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from PIL import Image

from gramstyle import timing
from gramstyle.errors import InputError
from gramstyle.files import PathLike
from gramstyle.files.atomic_write import expand_path
from gramstyle.files.outputs import compute_file_digest
from gramstyle.images import SUFFIXES, read_image
from gramstyle.methods.settings import validate_settings
from gramstyle.methods.stylization import stylize
from gramstyle.metrics.pairs import Pair, Preprocessing
from gramstyle.metrics.scorer import has_aspect_ratio
from gramstyle.networks import weights
from gramstyle.networks.tensor_files import compute_checksum
from gramstyle.parameters import parse_value

_IGNORED_WORDS = {"stylized", "stylised", *(suffix.lstrip(".") for suffix in SUFFIXES)}


def parse_method(text: str) -> dict[str, Any]:
    """Parse a method's name and options. Nothing in `text` is executed.

    Args:
        text: A name, optionally followed by keyword arguments, such as "wct(levels=3)".

    Returns:
        Keyword arguments for `stylize`, such as {"method": "wct", "levels": 3}.

    Raises:
        InputError: `text` does not have that form.
    """
    error = InputError(f"a method must be NAME or NAME(option=value, ...), not {text!r}")
    match = re.fullmatch(r"\s*([^\s(),]+)\s*(\(.*\))?\s*", str(text), re.DOTALL)
    if not match:
        raise error
    try:
        call = ast.parse(f"method{match[2] or '()'}", mode="eval").body
    except (SyntaxError, ValueError):
        raise error from None
    if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name)) or call.args:
        raise error
    options = {item.arg or "": parse_value(ast.unparse(item.value)) for item in call.keywords}
    if len(options) < len(call.keywords) or options.keys() & {"", "method"}:
        raise error
    return {"method": match[1], **options}


class MethodCandidate:
    """A method with its options, validated on construction."""

    def __init__(self, text: str, device: str, precision: str) -> None:
        options = parse_method(text)
        self.method = options.pop("method")
        arguments = ", ".join(f"{name}={value!r}" for name, value in options.items())
        self.label = f"{self.method}({arguments})" if arguments else self.method
        if options.keys() & {"content_mask", "style_mask"}:
            raise InputError(f"{self.label}: a mask belongs to one image, so evaluate takes none")
        self.options: dict[str, Any] = {"device": device, "precision": precision} | options
        settings = validate_settings(1, self.method, **self.options)
        # The description ends in the device's default precision, which `precision` can override.
        device_name = timing.describe_device(settings.device).rpartition(", ")[0]
        self.hardware = f"{device_name}, {str(settings.dtype).removeprefix('torch.')}"
        model = weights.get_cached_model(
            settings.method.model, options.get("weights"), settings.device
        )
        self._fingerprint = json.dumps(
            [
                settings.method.fingerprint,
                settings.method_options.model_dump(),
                settings.dtype,
                compute_checksum(model.state_dict()),
            ],
            default=str,
        )
        self._is_warm = False

    def compute_fingerprint(self, pair: Pair) -> str:
        """Return text that changes with the method's code, default options and weights."""
        return self._fingerprint

    def make_result(
        self, pair: Pair, content: Image.Image, style: Image.Image
    ) -> tuple[Image.Image, dict[str, Any]]:
        """Return the stylized image and its timing, which excludes first-call initialization."""
        if not self._is_warm:
            stylize(content.resize((64, 64)), style.resize((64, 64)), self.method, **self.options)
            self._is_warm = True
        start_time = time.perf_counter()
        result = stylize(content, style, self.method, **self.options)
        return result, {"seconds": time.perf_counter() - start_time, "hardware": self.hardware}


def _split_words(name: str) -> tuple[str, ...]:
    stem = str(PurePosixPath(name).with_suffix(""))
    words = re.findall(r"[^\W_]+", unicodedata.normalize("NFC", stem).casefold())
    return tuple(word for word in words if word not in _IGNORED_WORDS)


class DirectoryCandidate:
    """A directory of results, whose file names are matched to the pairs on construction."""

    def __init__(
        self, directory: PathLike, pairs: Sequence[Pair], preprocessing: Preprocessing
    ) -> None:
        self.directory, self._preprocessing = expand_path(directory), preprocessing
        if not self.directory.is_dir():
            raise InputError(f"{directory}: results must be a directory")
        self.label = Path(os.path.abspath(self.directory)).name  # noqa: PTH100
        self._paths = self._match_files(pairs)
        if not self._paths:
            raise self._make_missing_error(pairs[0])

    def _match_files(self, pairs: Sequence[Pair]) -> dict[Pair, Path]:
        files = defaultdict(list)
        for path in sorted(self.directory.rglob("*")):
            name = path.relative_to(self.directory).as_posix()
            if path.suffix.lower() in SUFFIXES and path.is_file() and "/." not in f"/{name}":
                files[_split_words(name)].append(path)
        content_counts = Counter(pair.content for pair in pairs)
        # Style-first names are ambiguous if any content has the name of a style.
        allows_style_first = {_split_words(pair.content.name) for pair in pairs}.isdisjoint(
            _split_words(pair.style.name) for pair in pairs
        )
        matches: dict[Path, Pair] = {}
        for pair in pairs:
            content, style = _split_words(pair.content.name), _split_words(pair.style.name)
            paths = (
                files[content + style]
                or (files[style + content] if allows_style_first else [])
                or (files[content] if content_counts[pair.content] == 1 else [])
            )
            if len(paths) > 1:
                raise InputError(f"{paths[0]} and {paths[1]} match the same pair; move one")
            if paths and matches.setdefault(paths[0], pair) != pair:
                raise InputError(f"{paths[0]}: matches two pairs; give the inputs distinct names")
        return {pair: path for path, pair in matches.items()}

    def _make_missing_error(self, pair: Pair) -> InputError:
        content, style = (
            PurePosixPath(image.name).with_suffix("") for image in (pair.content, pair.style)
        )
        return InputError(f"{self.directory}: has no result named like {content}--{style}.png")

    def compute_fingerprint(self, pair: Pair) -> str:
        """Return the digest of the pair's file, raising `InputError` if there is none."""
        if pair not in self._paths:
            raise self._make_missing_error(pair)
        return compute_file_digest(self._paths[pair])

    def make_result(
        self, pair: Pair, content: Image.Image, style: Image.Image
    ) -> tuple[Image.Image, dict[str, Any]]:
        """Return the pair's file, cropped as the content was, and no timing."""
        path = self._paths[pair]
        image = read_image(path)
        if self._preprocessing.crop and has_aspect_ratio(image, read_image(pair.content.path).size):
            image = self._preprocessing.apply(image, path)
        if not has_aspect_ratio(image, content.size):
            raise InputError(
                f"{path}: {image.width} x {image.height} pixels is not the content's aspect "
                "ratio; use crop if it was made from the content's center square"
            )
        return image, {}


Candidate = MethodCandidate | DirectoryCandidate
