"""Image files, and folders of them with a subfolder for each class."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from widekern._errors import InputError
from widekern._progress import track
from widekern._types import Array
from widekern.gram import threads, tiles
from widekern.io import IMAGE_ENDINGS
from widekern.models.images.preparation import shrunk_size, typical_size
from widekern.models.images.recipes import EFFORTS, finest_side

_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP")
_FOLDERS_OF_PARTS = {"train": ("train", "training"), "test": ("test", "testing", "val", "valid", "validation")}
_SIDEWAYS = (5, 6, 7, 8)  # the EXIF orientations that swap height and width
_MEASURED_FILES = 500
_FILES_AT_A_TIME = 64


def is_image_file(path: Path) -> bool:
    """Tell by its name whether a file is an image."""
    return path.suffix.lower() in IMAGE_ENDINGS


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


class Listing(NamedTuple):
    """The images in a folder, and what else is there."""

    files: list[Path]
    labels: list[str | None]
    """The subfolder of each image, or None for one that lies in the folder itself."""
    strays: list[Path]
    """The visible files that are not images."""

    def in_classes(self) -> Listing:
        """Count as strays the images that lie beside the classes' subfolders, if there are any such subfolders."""
        if not any(self.labels):
            return self
        pairs = list(zip(self.files, self.labels, strict=True))
        loose = [file for file, label in pairs if label is None]
        return Listing([file for file, label in pairs if label], list(filter(None, self.labels)), self.strays + loose)


def _visible_files(folder: Path) -> Iterator[Path]:
    """Yield the files below a folder in the order of their names. A folder that links lead to again is read once."""

    def refuse(error: OSError) -> None:
        raise InputError(f"cannot read {error.filename}: {error.strerror}")

    seen = set()
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        is_new = os.path.realpath(parent) not in seen
        seen.add(os.path.realpath(parent))
        folders[:] = sorted(name for name in folders if is_new and not _is_hidden(name))
        yield from (Path(parent, name) for name in sorted(names) if is_new and not _is_hidden(name))


def list_images(folder: Path) -> Listing:
    """List the images below a folder."""
    files, strays, depth = list[Path](), list[Path](), len(folder.parts)
    for file in _visible_files(folder):
        (files if is_image_file(file) else strays).append(file)
    return Listing(files, [file.parts[depth] if len(file.parts) > depth + 1 else None for file in files], strays)


def find_parts(folder: Path) -> dict[str, Path]:
    """Return the folder of the "train" images, and that of the "test" images if there is one."""
    subfolders = {path.name.lower(): path for path in sorted(folder.iterdir()) if path.is_dir()}
    found = {
        part: [subfolders[name] for name in names if name in subfolders] for part, names in _FOLDERS_OF_PARTS.items()
    }
    # A class may itself be called "train", beside "bus" and "car". It then holds images rather than classes.
    if found["train"] and any(path.is_dir() and not _is_hidden(path.name) for path in found["train"][0].iterdir()):
        return {part: paths[0] for part, paths in found.items() if paths}
    is_split = found["train"] and found["test"]
    return {part: paths[0] for part, paths in found.items()} if is_split else {"train": folder}


@contextmanager
def _opened(file: Path) -> Iterator[Image.Image]:
    """Open an image, and name the file in any error that reading it causes."""
    try:
        with Image.open(file, formats=_FORMATS) as image:
            yield image
    except (OSError, SyntaxError, ValueError, EOFError, Image.DecompressionBombError) as error:
        cause = "it is not an image, or is damaged" if isinstance(error, UnidentifiedImageError) else error
        raise InputError(f"cannot read the image {file}: {cause}. Repair or remove it.") from None


def _upright_size(file: Path) -> tuple[int, int]:
    with _opened(file) as image:
        is_sideways = image.getexif().get(ExifTags.Base.Orientation) in _SIDEWAYS
        return (image.width, image.height) if is_sideways else (image.height, image.width)


def _as_rgb(image: Image.Image) -> Image.Image:
    """Convert any mode to eight bits of red, green and blue. Transparent parts become white."""
    if image.mode == "F":
        raise ValueError("its pixels are floating-point numbers, which only an .npz file can hold")
    if image.mode.startswith("I"):  # Pillow's own conversion would clip sixteen bits rather than scale them
        image = Image.fromarray(np.round(np.clip(np.asarray(image), 0, 65535) / 257).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _pixels(file: Path, size: tuple[int, int], mode: str) -> Array:
    with _opened(file) as image:
        image.draft(None, (4 * max(size), 4 * max(size)))  # a large JPEG decodes far faster at a reduced size
        ImageOps.exif_transpose(image, in_place=True)
        return np.asarray(_as_rgb(image).convert(mode).resize(size[::-1], Image.Resampling.BILINEAR))


def read_images(files: Sequence[Path], shape: tuple[int, ...] | None = None) -> Array:
    """Read images into one array of bytes, each turned upright and resized.

    Parameters
    ----------
    files : list of Path
        The images, which may differ in size and in mode.
    shape : tuple of int or None, default=None
        The (height, width) or (height, width, channels) to give each, with one channel or three. By default it is the
        typical size, shrunk to what an image model can use, and it has no channels if every image is grey.

    Returns
    -------
    ndarray of shape (len(files), *shape)
        The pixels.
    """
    if shape is None:
        sizes = [_upright_size(file) for file in files[:: -(-len(files) // _MEASURED_FILES)]]
        images = read_images(files, (*shrunk_size(typical_size(sizes), finest_side(len(files), EFFORTS["best"])), 3))
        is_grey = all((image == image[..., :1]).all() for image in images)
        return images[..., 0].copy() if is_grey else images
    if len(shape) < 2 or shape[2:] not in ((), (1,), (3,)):
        raise InputError(f"image files cannot be read as examples of shape {shape}, which the training examples have")
    out, size = np.empty((len(files), *shape), np.uint8), (shape[0], shape[1])

    def read(rows: slice) -> None:
        for row in range(rows.start, rows.stop):
            out[row] = _pixels(files[row], size, "RGB" if shape[2:] == (3,) else "L").reshape(shape)

    with track("Reading images") as update:
        threads.run(read, tiles.split(len(files), _FILES_AT_A_TIME), update=update)
    return out
