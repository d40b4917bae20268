"""Folders of images and CIFAR's batches, as people have them."""

import numpy as np
import pytest
from PIL import ExifTags, Image

from widekern import InputError
from widekern.io.datasets import Dataset
from widekern.io.image_files import read_images

ROWS, COLUMNS = np.mgrid[:12, :20]
GREY = (10 * ROWS + 6 * COLUMNS).astype(np.uint8)
COLOUR = np.stack([GREY, 255 - GREY, GREY // 2], axis=-1)


def write(path, image=COLOUR, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(path, **options)
    return path


@pytest.mark.parametrize(
    ("name", "image", "expected", "tolerance"),
    [
        ("plain.png", COLOUR, COLOUR, 0),
        ("grey.png", GREY, GREY[..., None], 0),
        ("sixteen-bits.png", GREY.astype(np.uint16) * 257, GREY[..., None], 0),
        ("one-bit.png", GREY > 99, 255 * (GREY[..., None] > 99), 0),
        ("palette.png", Image.fromarray(COLOUR).quantize(256), COLOUR, 0),
        ("opaque.png", Image.fromarray(COLOUR).convert("RGBA"), COLOUR, 0),
        ("black-ink.png", np.stack([0 * GREY, GREY], axis=-1), 255 - GREY[..., None], 1),
        ("PHOTO.JPG", COLOUR, COLOUR, 20),
        ("print.jpeg", Image.fromarray(COLOUR).convert("CMYK"), COLOUR, 12),
        ("large.jpg", Image.fromarray(COLOUR).resize((1000, 600)), COLOUR, 6),
    ],
)
def test_every_mode_and_size_gives_the_same_pixels(tmp_path, name, image, expected, tolerance):
    pixels = read_images([write(tmp_path / name, image)], COLOUR.shape)[0]
    assert np.abs(pixels.astype(int) - expected).max() <= tolerance


@pytest.mark.parametrize("name", ["photo.jpg", "photo.png"])
def test_a_photograph_is_turned_upright(tmp_path, name):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # the stored picture has to be turned clockwise
    pixels = read_images([write(tmp_path / name, np.rot90(GREY), exif=exif, quality=95)])
    assert pixels.shape == (1, 12, 20)
    assert np.abs(pixels[0].astype(int) - GREY).max() <= 3


def test_the_shape_is_the_typical_one_and_large_images_are_shrunk(tmp_path):
    files = [write(tmp_path / f"{k}.png", image) for k, image in enumerate([GREY, GREY[:5, :5], COLOUR, GREY])]
    assert read_images(files).shape == (4, 12, 20, 3)
    assert read_images([write(tmp_path / "wide.png", np.zeros((300, 1200), np.uint8))]).shape == (1, 48, 192)


def test_classes_parts_and_strays(tmp_path):
    names = ["Train/cat/b.png", "Train/cat/more/a.png", "Train/dog/a.JPG", "Train/cover.png", "val/dog/c.png"]
    for name in [*names, "Train/.ipynb_checkpoints/a.png", "Train/__MACOSX/a.png"]:
        write(tmp_path / name, GREY if "val" in name else COLOUR)
    for name in "Train/cat/Thumbs.db", "Train/cat/._b.png", "README.txt":
        (tmp_path / name).write_text("not an image")
    (tmp_path / "Train/empty").mkdir()
    dataset = Dataset(tmp_path)
    with pytest.warns(UserWarning, match=r"left out .*Thumbs.db and 1 more"):
        X, y = dataset.split("train", need_targets=True)
    assert (X.shape, y.tolist()) == ((3, 12, 20, 3), ["cat", "cat", "dog"])
    X, y = dataset.split("test", need_targets=False)
    assert (X.shape, y.tolist()) == ((1, 12, 20, 3), ["dog"])
    assert dataset.to_predict()[1] == ["val/dog/c.png"]


def test_a_class_may_be_called_train(tmp_path):
    for name in "bus", "train":
        write(tmp_path / name / "a.png")
    (tmp_path / "bus/loop").symlink_to(tmp_path)
    assert Dataset(tmp_path).split("train", need_targets=True).y.tolist() == ["bus", "train"]


@pytest.mark.parametrize("kept", [0, 20, 50])
def test_a_broken_file_is_named(tmp_path, kept):
    write(tmp_path / "a/good.png")
    broken = write(tmp_path / "b/broken.png")
    broken.write_bytes(broken.read_bytes()[:kept])
    with pytest.raises(InputError, match=r"cannot read the image .*broken\.png"):
        Dataset(tmp_path).split("train", need_targets=True)


def test_folders_without_classes_or_images(tmp_path):
    with pytest.raises(InputError, match="no CIFAR batches and no images"):
        Dataset(tmp_path).split("train", need_targets=True)
    write(tmp_path / "a.png")
    with pytest.raises(InputError, match="needs a subfolder of images for each class"):
        Dataset(tmp_path).split("train", need_targets=True)
    assert Dataset(tmp_path / "a.png").to_predict()[1] == Dataset(tmp_path).to_predict()[1] == ["a.png"]


def record(labels, image):
    return bytes(labels) + b"".join(image[:, :, channel].tobytes() for channel in range(3))


def test_cifar_batches(tmp_path, rng):
    images = rng.integers(256, size=(4, 32, 32, 3), dtype=np.uint8)
    (tmp_path / "data_batch_1.bin").write_bytes(record([2], images[0]) + record([0], images[1]))
    (tmp_path / "data_batch_2.bin").write_bytes(record([1], images[2]))
    (tmp_path / "test_batch.bin").write_bytes(record([1], images[3]))
    X, y = Dataset(tmp_path).split("train", need_targets=True)
    np.testing.assert_array_equal(X, images[:3])
    assert y.tolist() == [2, 0, 1]
    (tmp_path / "batches.meta.txt").write_text("plane\ncar\nbird\n\n")
    X, y = Dataset(tmp_path / "test_batch.bin").held_out(need_targets=True)
    np.testing.assert_array_equal(X, images[3:])
    assert y.tolist() == ["car"]
    (tmp_path / "data_batch_2.bin").write_bytes(record([1], images[2])[:-1])
    with pytest.raises(InputError, match=r"data_batch_2\.bin is cut short"):
        Dataset(tmp_path).split("train", need_targets=True)


def test_cifar_100_has_its_fine_labels(tmp_path, rng):
    image = rng.integers(256, size=(32, 32, 3), dtype=np.uint8)
    (tmp_path / "train.bin").write_bytes(record([3, 77], image))
    X, y = Dataset(tmp_path).split("train", need_targets=True)
    np.testing.assert_array_equal(X, [image])
    assert y.tolist() == [77]
