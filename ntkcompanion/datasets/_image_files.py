"""Readers for the original file formats of the image data sets.

Each reader takes a directory and a split, "train" or "test". It returns the uint8 images, of shape
(n, pixel_count), and their class labels, of shape (n,).
"""

import gzip
import math
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from scipy.io import loadmat

from ..exceptions import InputError

LabeledImages = tuple[np.ndarray, np.ndarray]
COLOR_SHAPE = (3, 32, 32)  # (RGB channel, row, column)
COLOR_VALUE_COUNT = math.prod(COLOR_SHAPE)


def read_mnist(directory: Path, split: str) -> LabeledImages:
    """Read `split` of MNIST or Fashion-MNIST from the IDX files in `directory`, gzipped or not."""
    prefix = "train" if split == "train" else "t10k"
    images, labels = (
        _parse_first_file(directory, {f"{name}.gz": _parse_idx, name: _parse_idx})
        for name in (f"{prefix}-images-idx3-ubyte", f"{prefix}-labels-idx1-ubyte")
    )
    return images.reshape(len(images), -1), labels


def read_cifar_10(directory: Path, split: str) -> LabeledImages:
    """Read `split` of CIFAR-10 from the extracted binary or Python version in `directory`."""
    names = [f"data_batch_{number}" for number in range(1, 6)] if split == "train" else ["test_batch"]
    batches = [
        _parse_first_file(directory, {f"{name}.bin": _parse_binary_batch, name: _parse_pickled_batch})
        for name in names
    ]
    images, labels = zip(*batches, strict=True)
    return np.concatenate(images), np.concatenate(labels)


def read_svhn(directory: Path, split: str) -> LabeledImages:
    """Read `split` of SVHN's cropped digits from train_32x32.mat or test_32x32.mat in `directory`."""
    return _parse_first_file(directory, {f"{split}_32x32.mat": _parse_svhn_file})


def _parse_first_file(directory: Path, parsers: dict[str, Callable[[Path], Any]]) -> Any:
    """Parse the first file named in `parsers` that exists in `directory` or in a direct subdirectory."""
    for name, parser in parsers.items():
        for path in [directory / name, *sorted(directory.glob(f"*/{name}"))]:
            if path.is_file():
                try:
                    return parser(path)
                except Exception as error:  # each format's library raises its own exception types
                    raise InputError(f"{path} is corrupt: {error}; restore the original file") from None
    raise InputError(f"directory {directory} has no {' or '.join(parsers)}; extract the archive into it")


def _parse_idx(path: Path) -> np.ndarray:
    """Parse the IDX file `path`: the bytes 0, 0, 8, the axis count, each big-endian axis size, the data."""
    content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    if content[:3] != b"\0\0\x08":
        raise ValueError(f"the IDX magic number is 0x{content[:3].hex()}, expected 0x000008 (unsigned bytes)")
    shape = np.frombuffer(content, ">u4", count=content[3], offset=4)
    return np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape)


def _parse_binary_batch(path: Path) -> LabeledImages:
    """Parse the binary CIFAR-10 batch `path`, in which each record is a label byte and then the pixels."""
    records = np.fromfile(path, np.uint8).reshape(-1, 1 + COLOR_VALUE_COUNT)
    return records[:, 1:], records[:, 0]


class _ArrayUnpickler(pickle.Unpickler):
    """An unpickler that allows only NumPy's array constructors, since a pickle can execute arbitrary code."""

    def find_class(self, module: str, name: str) -> Any:
        is_numpy = module in ("numpy", "numpy.core.multiarray")
        if not is_numpy or name not in ("_reconstruct", "ndarray", "dtype"):
            raise ValueError(f"the pickle references {module}.{name}, but only NumPy arrays are allowed")
        return super().find_class(module, name)


def _parse_pickled_batch(path: Path) -> LabeledImages:
    with path.open("rb") as file:
        batch = _ArrayUnpickler(file, encoding="bytes").load()
    labels = np.array(batch[b"labels"], np.uint8)
    return batch[b"data"].reshape(len(labels), COLOR_VALUE_COUNT), labels


def _parse_svhn_file(path: Path) -> LabeledImages:
    """Parse the MAT file `path`, whose X has axes (row, column, channel, image) and whose y has 10 for 0."""
    matrices = loadmat(path)
    labels = matrices["y"].ravel().astype(np.uint8) % 10
    return matrices["X"].transpose(3, 2, 0, 1).reshape(len(labels), COLOR_VALUE_COUNT), labels
