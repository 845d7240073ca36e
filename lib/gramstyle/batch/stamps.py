"""What a result was made from, as stored in its PNG file, and whether it is up to date."""

import hashlib
import json
import os
from collections.abc import Sequence
from itertools import product
from typing import Any

import torch

from gramstyle.batch.plan import get_masks
from gramstyle.files.outputs import compute_file_digest
from gramstyle.images import describe_source
from gramstyle.images.masks import read_mask
from gramstyle.methods.settings import Settings, holds_model
from gramstyle.networks.tensor_files import compute_checksum
from gramstyle.networks.weights import get_cached_model

# These change a result only by rounding, so a batch can be resumed on another machine.
_RUNTIME_OPTIONS = ("device", "accelerate")
# The keys of release 0.3.0 include the checksum of the weights that it shipped.
_CHECKSUMS_0_3_0 = {
    "adain": "71d1f3d968fd0b67",
    "compact": "ad20998339d86558",
    "iterative": "dede22e44b7d470a",
    "lst": "614e7121fcc2ead4",
    "plain": "4ce4e91bc64aa419",
    "uncorrelated": "7f3a381aaa2d78a0",
    "uncorrelated-cascade": "d0e43d111a81d4e9",
}


def _hash_json(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()


def _describe_value(value: Any) -> Any:
    if isinstance(value, os.PathLike | torch.device):
        return str(value)
    if getattr(value, "ndim", 2) < 2:  # a NumPy scalar or vector
        return value.tolist()
    return describe_source(value, type(value).__name__)


def _hash_model(name: str, weights: Any, device: torch.device) -> str:
    is_loaded = isinstance(weights, torch.nn.Module)
    model = weights if is_loaded else get_cached_model(name, weights, device)
    return compute_checksum(model.state_dict())


def _hash_mask(source: Any) -> str:
    mask = read_mask(source)
    labels_digest = hashlib.sha256(mask.labels.tobytes()).hexdigest()
    return _hash_json([mask.labels.size, labels_digest, mask.colors.tolist()])


class Stamper:
    """Computes the stamps of one batch. Creating it checks the masks and the weights.

    A stamp's `settings` is a hash of the method's name, the options and the masks. Its `key` adds
    the input files, the weights and the code of a registered method, but not the release.

    Attributes:
        description: The method and the given options, as JSON.
        settings_id: The `settings` of every stamp.
    """

    def __init__(self, method: str, options: dict[str, Any], settings: Settings) -> None:
        self._options = options | {"method": method}
        self.description = json.dumps(self._options, sort_keys=True, default=_describe_value)
        weights = settings.method_weights
        self._checksum = _hash_model(settings.method.model, weights, settings.device)
        model_0_3_0 = method if method in _CHECKSUMS_0_3_0 else settings.method.model
        self._checksum_0_3_0 = self._checksum if weights else _CHECKSUMS_0_3_0.get(model_0_3_0)
        own_checksums = [self._checksum] if weights else []
        if holds_model(settings.common.weights, "upscaler"):
            own_checksums.append(_hash_model("upscaler", settings.common.weights, settings.device))
        self._fingerprint = settings.method.fingerprint
        excluded = {*_RUNTIME_OPTIONS, "content_mask", "style_mask", "weights"}
        # Common options at their defaults are omitted, so that adding one invalidates nothing.
        common = {
            name: value
            for name, value in settings.common
            if name not in excluded and value != type(settings.common).model_fields[name].default
        }
        masks = get_masks(options)
        mask_digests = list(map(_hash_mask, masks))
        self.settings_id = _hash_json(
            [method, common, dict(settings.method_options), mask_digests, own_checksums]
        )[:8]
        mask_paths = [mask for mask in masks if isinstance(mask, str | os.PathLike)]
        self._mask_file_digests = list(map(compute_file_digest, mask_paths))

    def create_stamp(self, input_digests: Sequence[str]) -> dict[str, Any]:
        """Return the stamp of a result of the content and styles with these file digests."""
        key = _hash_json([self.settings_id, self._checksum, self._fingerprint, input_digests])
        return {"settings": self.settings_id, "key": key}

    def is_current(self, stamp: dict[str, Any], input_digests: Sequence[str]) -> bool:
        """Return whether a stored stamp is that of this batch's result for these inputs."""
        if "settings" in stamp:
            return stamp.get("key") == self.create_stamp(input_digests)["key"]
        return not self._fingerprint and stamp.get("key") in self._list_keys_0_3_0(input_digests)

    def _list_keys_0_3_0(self, input_digests: Sequence[str]) -> list[str]:
        # Its command line passed `strength` as a float, and its Python callers as they liked.
        as_float = (
            {"strength": float(self._options["strength"])} if "strength" in self._options else {}
        )
        descriptions = (
            json.dumps(options, sort_keys=True, default=str)
            for options in (self._options, self._options | as_float)
        )
        digests = [*input_digests, *self._mask_file_digests]
        return [
            _hash_json([["0.3.0", description, dtype, self._checksum_0_3_0], digests])
            for description, dtype in product(descriptions, ("torch.float32", "torch.bfloat16"))
        ]
