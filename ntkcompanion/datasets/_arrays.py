"""Reading of a user's NPZ file with inputs X of any shape and their targets y."""

import zipfile
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.lib.npyio import NpzFile
from numpy.typing import NDArray

from .._utils.devices import require_memory
from ..exceptions import InputError

_SAVE_HINT = "save it with numpy.savez(path, X=inputs, y=targets)"


class LabeledArrays(NamedTuple):
    """N inputs, with class indices (N,) if `class_count` is positive, or else real targets (N, t)."""

    X: NDArray
    y: NDArray
    class_count: int


def read_labeled_arrays(path: str | Path, *, require_classes: bool = False) -> LabeledArrays:
    """Read the arrays X and y, in either case, of the NPZ file `path`.

    y holds classes if it is one-hot, or is one column of integers, booleans, strings or two distinct floats.
    If `require_classes`, any whole numbers are classes, and other floats are an error.
    """
    path = Path(path).expanduser()
    try:
        with path.open("rb") as file, NpzFile(file) as archive:
            byte_count = sum(member.file_size for member in zipfile.ZipFile(file).infolist())
            require_memory(2 * byte_count, f"data {path.name!r}", torch.device("cpu"))
            X, y = _read_array(archive, "X"), _read_array(archive, "y")
        if X.dtype.kind not in "biuf":
            raise InputError(f"X must contain real numbers, got dtype {X.dtype}")
        if len(X) != len(y):
            raise InputError(f"X and y must have one row per example, got shapes {X.shape} and {y.shape}")
        return LabeledArrays(X, *_encode_targets(y.reshape(len(y), -1), require_classes))
    except (zipfile.BadZipFile, zlib.error, EOFError):
        reason = f"the file is corrupt or is not an NPZ file; {_SAVE_HINT}"
    except OSError as error:
        reason = error.strerror or str(error)
    except InputError as error:
        reason = str(error)
    raise InputError(f"cannot read data {path.name!r}: {reason}")


def _read_array(archive: NpzFile, name: str) -> NDArray:
    keys = [name] if name in archive.files else [key for key in archive.files if key.lower() == name.lower()]
    if not keys:
        raise InputError(f"it has no array named {name}, only {archive.files[:10]}; {_SAVE_HINT}")
    try:
        array = np.asarray(archive[keys[0]])
    except ValueError as error:
        raise InputError(f"{name}: {error}; convert it with astype(float) or astype(str)") from None
    if array.ndim == 0 or array.size == 0:
        raise InputError(f"{name} must have one row per example, got shape {array.shape}")
    if array.dtype.kind == "f" and not (is_finite := np.isfinite(array)).all():
        row = is_finite.reshape(len(array), -1).all(axis=1).argmin()
        raise InputError(f"{name}[{row}] contains NaN or infinity; remove or impute the missing values")
    return array


def _encode_targets(y: NDArray, require_classes: bool) -> tuple[NDArray, int]:
    """Return the fields `y` and `class_count` of `LabeledArrays` for the matrix `y`."""
    is_numeric = y.dtype.kind in "biuf"
    if not is_numeric and (y.dtype.kind not in "SU" or y.shape[1] > 1):
        raise InputError(f"y must contain real numbers or one column of strings, got dtype {y.dtype}")
    if (y == y[0]).all():
        raise InputError("y is the same for every example, so there is nothing to learn")
    if y.shape[1] > 1 and np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all():
        return y.argmax(axis=1), y.shape[1]
    if y.shape[1] == 1:
        classes, indices = np.unique(y[:, 0], return_inverse=True)
        if y.dtype.kind != "f" or len(classes) == 2 or (require_classes and not (classes % 1).any()):
            return indices, len(classes)
    if require_classes:
        raise InputError(
            "cross-entropy needs one class per example, but y has fractions or several columns that are not "
            "one-hot; save class labels, or use the squared error"
        )
    return y.astype(np.float64), 0
