"""Image files of any usual kind, as upright RGB squares."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import Image, ImageOps

MAX_PIXELS = 80_000_000
# HEIC cannot be read, and is listed so that such a photo is named, not skipped.
SUFFIXES = (
    ".jpg",
    ".jpeg",
    ".jfif",
    ".png",
    ".bmp",
    ".gif",
    ".tif",
    ".tiff",
    ".webp",
    ".ppm",
    ".pgm",
    ".avif",
    ".heic",
)
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
# One step of an 8-bit value, in 16 bits.
_16_BIT_STEP = 65535 // 255

# MAX_PIXELS is lower than the size that Pillow warns of.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def is_picture(name: str) -> bool:
    """Whether the file's name is that of an image."""
    return name.lower().endswith(SUFFIXES)


def shorter_side(name: str, content: bytes) -> int:
    """The lesser of the image's width and height, from its header. `name` is for a message."""
    with _opened(name, content) as image:
        return min(image.size)


def decode_picture(name: str, content: bytes, side: int) -> np.ndarray:
    """The image's central square, scaled to the side, as bytes by height, width and RGB channel."""
    with _opened(name, content) as image:
        # A JPEG decodes faster at a fraction of its size. Twice the side keeps the scaling smooth.
        image.draft("RGB", (2 * side, 2 * side))
        upright = _as_rgb(ImageOps.exif_transpose(image))
        return np.asarray(ImageOps.fit(upright, (side, side), Image.Resampling.BICUBIC))


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):
        # Pillow would clip 16 bits to 8, which turns nearly all of the image white.
        image = Image.fromarray((np.asarray(image) // _16_BIT_STEP).clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


@contextmanager
def _opened(name: str, content: bytes) -> Iterator[Image.Image]:
    try:
        with Image.open(io.BytesIO(content), formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            # Floating-point pixels have no known white.
            if image.mode == "F":
                raise OSError
            yield image
    except Image.DecompressionBombError:
        raise ValueError(f"{name}: the image has over {MAX_PIXELS:,} pixels, the limit") from None
    except (OSError, SyntaxError, ValueError, EOFError):
        raise ValueError(
            f"{name}: the image is missing or broken, or is no 8- or 16-bit {', '.join(_FORMATS)}. Mend or remove it"
        ) from None
