"""The two column representations: dictionary-encoded text, and parsed values."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Literal

import numpy as np
import pandas as pd

from ...exceptions import InputError
from ._patterns import quote_text


@dataclass(frozen=True)
class Column:
    """A parsed column. `values` is a `Categorical` for categories, and otherwise float64 with NaN."""

    kind: Literal["numbers", "categories", "dates", "times"]
    values: np.ndarray | pd.Categorical


@dataclass(frozen=True)
class TextColumn:
    """A dictionary-encoded column, so that each distinct text is parsed once.

    Row `index[i]` contains `texts[codes[i]]`. The code -1 denotes a missing value.
    """

    index: pd.Index
    codes: np.ndarray
    texts: list[str]  # in order of first occurrence

    @classmethod
    def from_series(cls, cells: pd.Series) -> "TextColumn":
        """Encode `cells`, of any dtype. An integer-valued float is formatted without ".0"."""
        codes, unique_values = pd.factorize(cells.to_numpy() if cells.dtype == object else cells)
        texts = unique_values.tolist()
        if cells.dtype != object:
            texts = [str(text).removesuffix(".0" if isinstance(text, float) else "") for text in texts]
        return cls(cells.index, codes, texts)

    @cached_property
    def literal_values(self) -> np.ndarray | None:
        """The values of `texts` if all are float literals, else None. This avoids a regex match per text."""
        if re.fullmatch("[0-9.eE+-]*", "".join(self.texts)):
            with suppress(ValueError):
                return np.fromiter(map(float, self.texts), float, len(self.texts))
        return None

    def count_occurrences(self) -> np.ndarray:
        """Return the number of rows that contain each element of `texts`."""
        return np.bincount(self.codes + 1, minlength=len(self.texts) + 1)[1:]

    def mask_missing(self, markers: set[str]) -> "TextColumn":
        """Return a column in which each text whose lowercase form is in `markers` is a missing value."""
        if markers.isdisjoint(map(str.lower, self.texts)):
            return self
        is_present = [text.lower() not in markers for text in self.texts]
        new_codes = np.append(np.where(is_present, np.cumsum(is_present) - 1, -1), -1)
        return replace(self, codes=new_codes[self.codes], texts=list(compress(self.texts, is_present)))

    def expand_values(self, values: Sequence[float] | np.ndarray) -> np.ndarray:
        """Expand `values`, one per element of `texts`, to one float per row, with NaN where it is missing."""
        return np.append(np.asarray(values, dtype=float), np.nan)[self.codes]

    def format_cell(self, code: int) -> str:
        """Return the location and the text of the first cell with `code`, such as "line 3: 'tbd'"."""
        row_number = self.index[np.argmax(self.codes == code)]
        return f"{self.index.name} {row_number}: {quote_text(self.texts[code])}"

    def validate_texts(self, is_valid: Iterable[object], expected: str) -> None:
        """Raise `InputError` unless `is_valid` is true for every text. `expected` describes a valid text."""
        invalid_codes = [code for code, valid in enumerate(is_valid) if not valid]
        if invalid_codes:
            invalid_count = self.count_occurrences()[invalid_codes].sum()
            raise InputError(
                f"{self.format_cell(invalid_codes[0])} is not {expected} (invalid cells: {invalid_count:,}); "
                "correct it, remove its row, add it to missing, or add the column to drop or categories"
                + (". If it is a column name, set first_line" if self.codes[0] == invalid_codes[0] else "")
                + (". If it is a footer, set last_line" if self.codes[-1] == invalid_codes[-1] else "")
            )
