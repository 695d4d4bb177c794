"""Reading of NPZ files with inputs and targets."""

import io

import numpy as np
import pytest

from ntkcompanion import InputError
from ntkcompanion.datasets._arrays import read_labeled_arrays

X = np.arange(72, dtype=np.uint8).reshape(6, 3, 2, 2)
INDICES = np.array([2, 0, 1, 1, 0, 2])


def serialize(save, *arrays, **named_arrays):
    buffer = io.BytesIO()
    save(buffer, *arrays, **named_arrays)
    return buffer.getvalue()


def read_content(directory, content, **options):
    (directory / "mine.npz").write_bytes(content)
    return read_labeled_arrays(directory / "mine.npz", **options)


@pytest.mark.parametrize(
    "y",
    [
        INDICES,
        10 * INDICES[:, None].astype(np.uint8) + 1,
        INDICES.astype(">f4"),
        np.array(["bird", "cat", "dog"])[INDICES],
        np.array([b"bird", b"cat", b"dog"])[INDICES],
        np.eye(3)[INDICES],
    ],
)
def test_class_encodings_give_same_indices(tmp_path, y):
    content = serialize(np.savez_compressed, x=np.asfortranarray(X), Y=y, other=[1])
    actual = read_content(tmp_path, content, require_classes=True)
    np.testing.assert_array_equal(actual.X, X)
    assert (actual.y.tolist(), actual.class_count) == (INDICES.tolist(), 3)


@pytest.mark.parametrize(
    ("y", "shape", "class_count"),
    [(INDICES / 1, (6, 1), 0), (X[:, 0], (6, 4), 0), (INDICES > 0, (6,), 2), (INDICES % 2 - 0.5, (6,), 2)],
)
def test_target_type_selects_regression_or_classification(tmp_path, y, shape, class_count):
    actual = read_content(tmp_path, serialize(np.savez, X=X, y=y))
    assert (actual.y.shape, actual.class_count) == (shape, class_count)


VALID_CONTENT = serialize(np.savez_compressed, X=X, y=INDICES)
INVALID_CONTENTS = [
    (b"", "not an NPZ file"),
    (b"X,y\n1,2\n", "not an NPZ file"),
    (serialize(np.save, X), "not an NPZ file"),
    (VALID_CONTENT[:-30], "corrupt"),
    (VALID_CONTENT[:70] + bytes(20) + VALID_CONTENT[90:], "corrupt"),
    (serialize(np.savez, X, INDICES), r"no array named X, only \['arr_0', 'arr_1'\]"),
    (serialize(np.savez, X=X, y=INDICES[:5]), r"shapes \(6, 3, 2, 2\) and \(5,\)"),
    (serialize(np.savez, X=X[:0], y=INDICES[:0]), "one row per example"),
    (serialize(np.savez, X=X, y=1), "one row per example"),
    (serialize(np.savez, X=X * 1j, y=INDICES), "X must contain real numbers"),
    (serialize(np.savez, X=X, y=INDICES * 1j), "y must contain real numbers"),
    (serialize(np.savez, X=X, y=INDICES.astype(object)), r"y: Object arrays.*astype\(str\)"),
    (serialize(np.savez, X=np.where(X == 30, np.nan, X), y=INDICES), r"X\[2\] contains NaN"),
    (serialize(np.savez, X=X, y=0 * INDICES), "same for every example"),
    (serialize(np.savez, X=X, y=INDICES / 3), "cross-entropy needs one class per example"),
]


@pytest.mark.parametrize(("content", "message"), INVALID_CONTENTS, ids=range(len(INVALID_CONTENTS)))
def test_invalid_file_raises_input_error_without_directory(tmp_path, content, message):
    with pytest.raises(InputError, match=rf"^cannot read data 'mine.npz': .*{message}") as error:
        read_content(tmp_path, content, require_classes=True)
    assert tmp_path.name not in str(error.value)


def test_missing_file_raises_input_error(tmp_path):
    with pytest.raises(InputError, match="No such file"):
        read_labeled_arrays(tmp_path / "mine.npz")
