"""Image files of any usual kind, as upright RGB squares."""

import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from os import PathLike, fspath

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

# Grey, colour, and colour with transparency.
_CHANNELS = (1, 3, 4)


def is_picture(name: str) -> bool:
    """Whether the file's name is that of an image."""
    return name.lower().endswith(SUFFIXES)


def is_image(sample: object) -> bool:
    """Whether one sample is an image: Pillow's, or an array with a height and a width."""
    return isinstance(sample, Image.Image) or getattr(sample, "ndim", 0) > 1


def are_paths_of_pictures(cells: Iterable[object]) -> bool:
    """Whether most of the strings and paths among these name images. A text may end in such a name too."""
    names = [fspath(cell) for cell in cells if isinstance(cell, str | PathLike)]
    return 2 * sum(map(is_picture, names)) > len(names)


def sides_of(name: str, content: bytes) -> tuple[int, int]:
    """The image's shorter side and its longer one, from its header. `name` is for a message."""
    with _opened(name, content) as image:
        return min(image.size), max(image.size)


def decode_picture(name: str, content: bytes, side: int, is_whole: bool = True) -> np.ndarray:
    """The whole image or else its central square, scaled to a square, as bytes by height, width and RGB channel."""
    with _opened(name, content) as image:
        # A JPEG decodes faster at a fraction of its size. Twice the side keeps the scaling smooth.
        image.draft("RGB", (2 * side, 2 * side))
        upright = _as_rgb(ImageOps.exif_transpose(image))
        to_square = Image.Image.resize if is_whole else ImageOps.fit
        return np.asarray(to_square(upright, (side, side), Image.Resampling.BICUBIC))


def encode_picture(name: str, image: Image.Image | np.ndarray) -> bytes:
    """An image in memory as the content of a file. `name` is for a message.

    An array is by height and width, with any channels last or first. Its white is 255, or 1 for fractions.
    """
    if not isinstance(image, Image.Image):
        image = Image.fromarray(_as_bytes(name, np.asarray(image)))
    content = io.BytesIO()
    # Uncompressed, which is quick. This format takes every mode.
    ImageOps.exif_transpose(image).save(content, "TIFF", compression="raw")
    return content.getvalue()


def pixels_of(name: str, image: Image.Image | np.ndarray) -> np.ndarray:
    """An image in memory, as `encode_picture` takes it, as bytes by height, width and any channels. Grey stays grey."""
    if not isinstance(image, Image.Image) or image.mode == "F":
        return _as_bytes(name, np.asarray(image))
    upright = ImageOps.exif_transpose(image)
    return np.asarray(upright if upright.mode == "L" and not upright.has_transparency_data else _as_rgb(upright))


def _as_bytes(name: str, pixels: np.ndarray) -> np.ndarray:
    if pixels.ndim == 3 and pixels.shape[2] not in _CHANNELS and pixels.shape[0] in _CHANNELS:
        pixels = pixels.transpose(1, 2, 0)
    if not pixels.size or pixels.ndim not in (2, 3) or (pixels.ndim == 3 and pixels.shape[2] not in _CHANNELS):
        raise ValueError(
            f"{name} has the shape {pixels.shape}, and an image has a height, a width and 1, 3 or 4 channels"
        )
    if pixels.dtype.kind not in "biuf" or not 0 <= pixels.min() <= pixels.max() <= 255:
        raise ValueError(f"{name} needs pixels from 0 to 255, or fractions from 0 to 1. Give it unnormalised")
    if pixels.dtype.kind in "bf":
        pixels = np.round(pixels * (255.0 if pixels.max() <= 1 else 1.0))
    return pixels.astype(np.uint8).reshape(pixels.shape[:2] if pixels.shape[2:] == (1,) else pixels.shape)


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
