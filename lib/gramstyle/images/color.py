"""Color management: decoded samples and their color encoding in, 8-bit sRGB out."""

import io
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import imagecodecs
import numpy as np
from PIL import Image, ImageCms

from gramstyle.images.arrays import get_white_level, quantize_to_uint8

# Code points of ITU-T H.273. Chromaticities are x, y of white, red, green and blue.
_SRGB_CHROMATICITIES = (0.3127, 0.329, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06)
_CHROMATICITIES = {
    9: (0.3127, 0.329, 0.708, 0.292, 0.17, 0.797, 0.131, 0.046),  # BT.2020
    11: (0.314, 0.351, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06),  # DCI-P3
    12: (0.3127, 0.329, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06),  # Display P3
}
_GAMMAS = {5: 2.8, 8: 1.0, 17: 2.6}  # Viewers show the other SDR transfer functions as sRGB.
_PQ, _HLG = 16, 18
_REFERENCE_WHITE_NITS = 203  # ITU-R BT.2408
_TONE_CURVE_KNEE = 0.7  # linear light, relative to reference white


@dataclass(frozen=True)
class ColorEncoding:
    """How samples map to colors. The default is sRGB."""

    profile: bytes | None = None  # ICC; for HDR, the profile of the linearized samples
    hdr_transfer: int | None = None

    @staticmethod
    def from_code_points(
        primaries: int | None, transfer: int | None, profile: bytes | None = None
    ) -> "ColorEncoding":
        """Interpret H.273 code points. Except for HDR, an ICC `profile` takes precedence."""
        chromaticities = _CHROMATICITIES.get(primaries or 0, _SRGB_CHROMATICITIES)
        if transfer in (_PQ, _HLG):
            return ColorEncoding(_build_profile(chromaticities, 1.0), transfer)
        return ColorEncoding(profile or _build_profile(chromaticities, _GAMMAS.get(transfer or 0)))

    @staticmethod
    def from_info(info: dict[Any, Any]) -> "ColorEncoding":
        """Interpret a PIL image's `info`: its ICC profile, HEIF `nclx`, or PNG gamma."""
        profile = info.get("icc_profile")
        if nclx := info.get("nclx_profile"):
            code_points = nclx["color_primaries"], nclx["transfer_characteristics"]
            return ColorEncoding.from_code_points(*code_points, profile)
        if profile or "srgb" in info or not info.get("gamma"):
            return ColorEncoding(profile)
        # Encoders write a gamma of 1 / 2.2 to mean sRGB.
        gamma = None if abs(1 / info["gamma"] - 2.2) < 0.05 else 1 / info["gamma"]
        return ColorEncoding(_build_profile(info.get("chromaticity", _SRGB_CHROMATICITIES), gamma))


def _build_profile(chromaticities: tuple[float, ...], gamma: float | None) -> bytes | None:
    """Return an RGB profile, or None for sRGB and for invalid chromaticities."""
    if gamma is None and np.allclose(chromaticities, _SRGB_CHROMATICITIES, atol=1e-3):
        return None
    curve: dict[str, Any] = {"gamma": gamma} if gamma else {"transferfunction": "srgb"}
    with suppress(imagecodecs.CmsError, ValueError):
        return imagecodecs.cms_profile(
            "rgb", whitepoint=chromaticities[:2], primaries=chromaticities[2:], **curve
        )
    return None


def _get_profile_color_space(profile: bytes | None) -> str | None:
    with suppress(OSError, TypeError):
        if profile:
            return ImageCms.ImageCmsProfile(io.BytesIO(profile)).profile.xcolor_space.strip()
    return None


def convert_image_to_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    """Convert an L, RGB, CMYK or LAB image to sRGB, ignoring an unusable profile as viewers do."""
    if image.mode == "L" and _get_profile_color_space(profile) == "RGB":
        image = image.convert("RGB")
    if profile:
        with suppress(ImageCms.PyCMSError):
            srgb = ImageCms.createProfile("sRGB")
            transform = ImageCms.buildTransform(io.BytesIO(profile), srgb, image.mode, "RGB")
            return transform.apply(image)
    return image if image.mode == "RGB" else image.convert("RGB")


def convert_samples_to_srgb(samples: np.ndarray, encoding: ColorEncoding) -> Image.Image:
    """Convert samples to sRGB at their full depth, and tone-map those brighter than white.

    Args:
        samples: (H, W, C) gray, RGB, CMYK or CIELAB values, without alpha.
        encoding: Their encoding. CIELAB needs a Lab profile and float32 values.
    """
    channel_count = samples.shape[2]
    color_space = _get_profile_color_space(encoding.profile)
    expected_spaces = {1: ("GRAY", "RGB"), 3: ("RGB", "Lab"), 4: ("CMYK",)}[channel_count]
    is_deep = samples.dtype != np.uint8 or encoding.hdr_transfer is not None
    if is_deep and color_space in expected_spaces and color_space != "CMYK":
        if color_space != "Lab":
            samples = samples.astype(np.float32) / get_white_level(samples.dtype)
            samples = _compress_highlights(_linearize_hdr(samples, encoding.hdr_transfer))
        if color_space != "GRAY":
            samples = np.broadcast_to(samples, (*samples.shape[:2], 3))
        with suppress(imagecodecs.CmsError):
            pixels = imagecodecs.cms_transform(
                np.ascontiguousarray(samples),
                encoding.profile,
                imagecodecs.cms_profile("srgb"),
                planar=False,
                outdtype=np.uint8,
            )
            return Image.fromarray(pixels)
    mode = {1: "L", 3: "RGB", 4: "CMYK"}[channel_count]
    image = Image.frombytes(mode, samples.shape[1::-1], quantize_to_uint8(samples).tobytes())
    return convert_image_to_srgb(image, encoding.profile)


def _linearize_hdr(signal: np.ndarray, transfer: int | None) -> np.ndarray:
    """Apply the EOTF of ITU-R BT.2100, giving 1 at reference white. SDR is returned unchanged."""
    if transfer == _PQ:
        power = signal ** (1 / 78.84375)
        ratio = (power - 0.8359375).clip(0) / (18.8515625 - 18.6875 * power)
        return ratio ** (1 / 0.1593017578125) * (10_000 / _REFERENCE_WHITE_NITS)
    if transfer == _HLG:
        logarithmic = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        scene = np.where(signal <= 0.5, signal**2 / 3, logarithmic)
        luminance = (scene * np.array([0.2627, 0.678, 0.0593], np.float32)).sum(2, keepdims=True)
        return scene * luminance**0.2 * (1000 / _REFERENCE_WHITE_NITS)
    return signal


def _compress_highlights(light: np.ndarray) -> np.ndarray:
    """Map the brightest pixel to 1 with an extended Reinhard curve above the knee, keeping hue."""
    level = light.max(2, keepdims=True)
    peak = float(level.max())
    if not np.isfinite(peak):
        raise ValueError("it holds NaN or infinite values")
    if peak > 1:
        span = 1 - _TONE_CURVE_KNEE
        level = level.clip(_TONE_CURVE_KNEE)
        excess, max_excess = (level - _TONE_CURVE_KNEE) / span, (peak - _TONE_CURVE_KNEE) / span
        compressed = excess * (1 + excess / max_excess**2) / (1 + excess)
        light = light * ((_TONE_CURVE_KNEE + span * compressed) / level)
    return light.clip(0, 1)
