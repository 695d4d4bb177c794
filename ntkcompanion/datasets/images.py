"""Loading the two-class image subsets in `data/`, and building them from the original files.

Run `python -m ntkcompanion.datasets.images NAME DIRECTORY` to build a subset. The subsets of CIFAR-10 and
SVHN are not distributed with the package.
"""

import argparse
import io
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._utils.files import DATA_DIRECTORY, write_atomically
from .._utils.validation import require_choice
from ..exceptions import InputError, Refusal
from ..seeding import generator
from ._image_files import COLOR_SHAPE, COLOR_VALUE_COUNT, LabeledImages, read_cifar_10, read_mnist, read_svhn

_LUMA_WEIGHTS = (0.299, 0.587, 0.114)  # red, green and blue, from ITU-R BT.601


class Subset(NamedTuple):
    """The specification of a two-class subset of an image data set."""

    negative_class: int  # mapped to the label −1
    positive_class: int  # mapped to the label +1
    max_per_class: int | None  # images of each class in each split; None selects all
    reader: Callable[[Path, str], LabeledImages] = read_mnist
    is_random: bool = False  # select a seeded random sample of each class instead of its first images


SUBSETS = {
    "mnist_5_8": Subset(5, 8, None),
    "mnist_0_1": Subset(0, 1, 500),
    "fashion_mnist_0_1": Subset(0, 1, 500),
    "mnist_0_1_random": Subset(0, 1, 500, is_random=True),
    "fashion_mnist_0_1_random": Subset(0, 1, 500, is_random=True),
    "cifar_10_0_1": Subset(0, 1, 500, read_cifar_10, is_random=True),
    "svhn_0_1": Subset(0, 1, 500, read_svhn, is_random=True),
}


def load_images(name: str, split: str) -> tuple[Tensor, Tensor]:
    """Load the images and the ±1 labels of `split` of the two-class subset `name`.

    The images are in the order of the original files. Color images are converted to 28 × 28 grayscale, as in
    Gao et al.'s section 4.

    Parameters
    ----------
    name : str
        "mnist_5_8", "mnist_0_1", "fashion_mnist_0_1", "mnist_0_1_random", "fashion_mnist_0_1_random",
        "cifar_10_0_1" or "svhn_0_1". The last two must first be built from the original files, with
        ``python -m ntkcompanion.datasets.images NAME DIRECTORY``.
    split : {"train", "test"}
        The split of the original data set.

    Returns
    -------
    X : Tensor of shape (n, 784)
        The n images as float64 rows, with pixel values divided by 255.
    y : Tensor of shape (n,)
        The float64 labels: −1 for the first class in `name`, and +1 for the second.

    Raises
    ------
    InputError
        If `name` or `split` is unknown, or the subset has not been built.

    Examples
    --------
    >>> from ntkcompanion.datasets import load_images
    >>> X, y = load_images("mnist_0_1", "test")
    >>> tuple(X.shape), y.unique().tolist()
    ((1000, 784), [-1.0, 1.0])
    """
    require_choice("name", name, SUBSETS)
    require_choice("split", split, ("train", "test"))
    arrays = _load_archive(name)
    labels = np.where(arrays[f"{split}_labels"] == SUBSETS[name].positive_class, 1.0, -1.0)
    images = torch.from_numpy(arrays[f"{split}_images"] / 255)
    if images.shape[1] == COLOR_VALUE_COUNT:
        images = _convert_to_grayscale(images)
    return images, torch.from_numpy(labels)


def _convert_to_grayscale(images: Tensor) -> Tensor:
    """Convert the color `images`, of shape (n, 3072), to luma and resize them to shape (n, 784)."""
    luma = torch.einsum("c,nchw->nhw", images.new_tensor(_LUMA_WEIGHTS), images.unflatten(1, COLOR_SHAPE))
    resized = torch.nn.functional.interpolate(luma[:, None], (28, 28), mode="bilinear", antialias=True)
    return resized.flatten(1)


def is_subset_available(name: str) -> bool:
    """Return whether the archive of the subset `name` is distributed with the package, or has been built."""
    return _get_archive_path(name).exists()


def _get_archive_path(name: str) -> Path:
    return DATA_DIRECTORY / f"{name}.npz"


@cache
def _load_archive(name: str) -> dict[str, np.ndarray]:
    if not is_subset_available(name):
        raise InputError(
            f"the subset {name} is not distributed with the package; put the original files in a directory, "
            f"and run `python -m ntkcompanion.datasets.images {name} DIRECTORY`"
        )
    with np.load(_get_archive_path(name)) as archive:
        return dict(archive)


def extract_subset(subset: Subset, directory: Path) -> dict[str, np.ndarray]:
    """Return the image and label arrays of `subset`, read from the original files in `directory`."""
    arrays: dict[str, np.ndarray] = {}
    for split in ("train", "test"):
        images, labels = subset.reader(directory, split)
        order = np.arange(len(labels))
        if subset.is_random:
            generator(0, "image subset", split).shuffle(order)
        negative_indices = order[labels[order] == subset.negative_class][: subset.max_per_class]
        positive_indices = order[labels[order] == subset.positive_class][: subset.max_per_class]
        if not (len(negative_indices) and len(positive_indices)):
            raise InputError(
                f"the {split} split in {directory} has classes {np.unique(labels).tolist()}, expected "
                f"{subset.negative_class} and {subset.positive_class}; use the original files"
            )
        indices = np.union1d(negative_indices, positive_indices)
        arrays[f"{split}_images"] = images[indices]
        arrays[f"{split}_labels"] = labels[indices]
    return arrays


def main(argv: Sequence[str] | None = None) -> None:
    """Build the subset named in the command-line arguments `argv`, and write it to `DATA_DIRECTORY`."""
    parser = argparse.ArgumentParser(description="Build an image subset in data/ from the original files.")
    parser.add_argument("name", choices=SUBSETS)
    parser.add_argument("directory", type=Path, help="the directory that contains the original files")
    arguments = parser.parse_args(argv)
    path, buffer = _get_archive_path(arguments.name), io.BytesIO()
    try:
        arrays = extract_subset(SUBSETS[arguments.name], arguments.directory)
        np.savez_compressed(buffer, **arrays)  # type: ignore[arg-type]
        write_atomically(path, buffer.getvalue())
    except Refusal as error:
        parser.error(str(error))
    counts = [len(arrays[f"{split}_labels"]) for split in ("train", "test")]
    print(f"Wrote {counts[0]:,} training and {counts[1]:,} test images to {path}")


if __name__ == "__main__":
    main()
