"""Reading and subsetting CIFAR-10 and SVHN, with small files in the original formats."""

import pickle
import struct
from unittest.mock import Mock

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

from ntkcompanion._utils.settings import Settings
from ntkcompanion.datasets import images
from ntkcompanion.datasets._image_files import read_cifar_10, read_svhn
from ntkcompanion.experiments import WidthCurves
from ntkcompanion.experiments.implicit_width import load_normalized_images
from ntkcompanion.seeding import generator

# The axes are (image, row, column, channel).
IMAGES = generator(0, "pictures").integers(256, size=(6, 32, 32, 3), dtype=np.uint8)
PLANAR_PIXELS = np.array([np.concatenate([image[:, :, c].ravel() for c in range(3)]) for image in IMAGES])
LABELS = [3, 1, 0, 1, 9, 0]
BATCH_NAMES = ["test_batch", *(f"data_batch_{number}" for number in range(1, 6))]


def make_python_2_pickle():
    """Assemble a CIFAR-10 batch from pickle opcodes, since Python 3 cannot pickle Python 2 strings."""

    def encode_string(content):
        return b"T" + struct.pack("<i", len(content)) + content

    dtype = (
        b"cnumpy\ndtype\n"
        + encode_string(b"u1")
        + b"K\0K\1\x87R(K\3"
        + encode_string(b"|")
        + b"NNNI-1\nI-1\nK\0tb"
    )
    empty = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\0\x85" + encode_string(b"b") + b"\x87R"
    array = empty + b"(K\1I6\nI3072\n\x86" + dtype + b"\x89" + encode_string(PLANAR_PIXELS.tobytes()) + b"tb"
    labels = b"](" + b"".join(b"K" + bytes([label]) for label in LABELS) + b"e"
    return b"\x80\2}(" + encode_string(b"data") + array + encode_string(b"labels") + labels + b"u."


def write_cifar(directory, version):
    directory.mkdir()
    binary = b"".join(
        bytes([label]) + pixels.tobytes() for label, pixels in zip(LABELS, PLANAR_PIXELS, strict=True)
    )
    for name in BATCH_NAMES:
        if version == "binary":
            (directory / f"{name}.bin").write_bytes(binary)
        else:
            (directory / name).write_bytes(make_python_2_pickle())


def write_svhn(directory):
    matrices = {"X": np.moveaxis(IMAGES, 0, -1), "y": np.array([[label or 10] for label in LABELS], "u1")}
    for split in ("train", "test"):
        savemat(directory / f"{split}_32x32.mat", matrices, do_compression=True)


@pytest.mark.parametrize("version", ["binary", "python"])
@pytest.mark.parametrize("relative_path", ["batches", "."])
def test_read_cifar_10_searches_directory_and_subdirectories(tmp_path, version, relative_path):
    write_cifar(tmp_path / "batches", version)
    for split, batch_count in [("train", 5), ("test", 1)]:
        pixels, labels = read_cifar_10(tmp_path / relative_path, split)
        assert (
            np.array_equal(pixels, np.tile(PLANAR_PIXELS, (batch_count, 1)))
            and labels.tolist() == LABELS * batch_count
        )


def test_read_svhn_returns_channel_first_pixels_and_maps_label_10_to_0(tmp_path):
    write_svhn(tmp_path)
    pixels, labels = read_svhn(tmp_path, "test")
    assert np.array_equal(pixels, PLANAR_PIXELS) and labels.tolist() == LABELS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("cifar-10-python.tar.gz", b"", "has no test_batch.bin or test_batch; extract the archive"),
        ("test_batch.bin", bytes(4000), "test_batch.bin is corrupt"),
        ("test_batch", make_python_2_pickle()[:999], "test_batch is corrupt"),
        ("test_batch", pickle.dumps(print), "references builtins.print"),
    ],
    ids=["unextracted archive", "truncated binary file", "truncated pickle", "non-array pickle"],
)
def test_read_cifar_10_error_names_missing_or_corrupt_file(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=message):
        read_cifar_10(tmp_path, "test")


def test_main_builds_subsets_usable_for_training(tmp_path, monkeypatch, request):
    monkeypatch.setattr(images, "DATA_DIRECTORY", tmp_path)
    monkeypatch.setattr("ntkcompanion.sweep._run.get_settings", lambda: Settings(jobs=1))
    request.addfinalizer(images._load_archive.cache_clear)
    datasets = ["cifar_10_0_1", "svhn_0_1"]
    experiment = WidthCurves(datasets=datasets, widths=[20], replications=1, n=4, epochs=3, start="fan_in")
    with pytest.raises(
        ValueError, match=r"run `python -m ntkcompanion.datasets.images cifar_10_0_1 DIRECTORY`"
    ):
        experiment.run()

    write_cifar(tmp_path / "batches", "python")
    write_svhn(tmp_path)
    for name in datasets:
        images.main([name, str(tmp_path)])
    X, y = images.load_images("svhn_0_1", "train")
    expected = [
        Image.fromarray(image).convert("F").resize((28, 28), Image.Resampling.BILINEAR)
        for image in IMAGES[[1, 2, 3, 5]]
    ]
    np.testing.assert_allclose(255 * X, np.reshape(expected, (4, 784)), atol=1e-3)
    assert y.tolist() == [1, -1, 1, -1]
    losses = experiment.run().groupby("dataset").train_loss
    assert (losses.last() < losses.first()).tolist() == [True, True]


def test_extract_subset_samples_each_class_from_entire_split(tmp_path):
    indices = np.arange(3000)
    subset = images.Subset(0, 1, 200, lambda directory, split: (indices, indices % 3), is_random=True)
    arrays = images.extract_subset(subset, tmp_path)
    selected = arrays["train_images"]
    assert np.bincount(selected % 3).tolist() == [200, 200] and len(set(selected)) == 400
    assert np.histogram(selected, 4, (0, 3000))[0].min() > 70
    assert np.array_equal(images.extract_subset(subset, tmp_path)["train_images"], selected)
    assert not np.array_equal(arrays["test_images"], selected)


@pytest.mark.parametrize("name", ["mnist_0_1_random", "fashion_mnist_0_1_random"])
def test_packaged_random_subset_has_no_parallel_training_images(name):
    X, _ = load_normalized_images(name, "train", 1000)
    assert (X @ X.T).triu(1).max() < 1 - 1e-6


def test_main_saves_only_image_and_label_arrays(tmp_path, monkeypatch):
    """NumPy 2.1 stores every keyword argument of `savez_compressed` as an array, even `allow_pickle`."""
    save_arrays = Mock()
    monkeypatch.setattr(np, "savez_compressed", save_arrays)
    monkeypatch.setattr(images, "DATA_DIRECTORY", tmp_path)
    write_svhn(tmp_path)
    images.main(["svhn_0_1", str(tmp_path)])
    assert set(save_arrays.call_args.kwargs) == {"train_images", "train_labels", "test_images", "test_labels"}
