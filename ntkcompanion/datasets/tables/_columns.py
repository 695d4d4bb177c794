"""Parsing a text column as numbers or as categories."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import replace
from itertools import filterfalse

import numpy as np
import pandas as pd

from ...exceptions import InputError
from ._cells import Column, TextColumn
from ._patterns import ANY_NUMBER, GROUP_SEPARATORS, NUMBER_PATTERNS, UNIT_SYMBOLS

_MAX_CODE_COUNT = 12  # up to this many distinct values may be categories, even if most are numbers
_QUANTITY = re.compile(rf"[{UNIT_SYMBOLS}]?{ANY_NUMBER.pattern} ?[^ 0-9]{{0,3}}")  # $5, or 65 kg
_BOOLEANS = {"true": "1", "false": "0"}


def extract_numerals(column: TextColumn) -> TextColumn | None:
    """Return `column` without its common unit symbol, such as "$" or "%", or None if it is not numeric."""
    if column.literal_values is not None:
        return column
    non_numeric_text = "".join(filterfalse(ANY_NUMBER.fullmatch, column.texts))
    if not non_numeric_text:
        return column
    texts = column.texts
    symbols = [symbol for symbol in UNIT_SYMBOLS if symbol in non_numeric_text]
    if len(symbols) == 1:
        symbol_pattern = re.compile(f"[{GROUP_SEPARATORS}]?[{symbols[0]}] ?")
        texts = [symbol_pattern.sub("", text) or text for text in texts]
    texts = [_BOOLEANS.get(text.lower(), text) for text in texts]

    is_word = [not ANY_NUMBER.fullmatch(text) for text in texts]
    if len(texts) <= _MAX_CODE_COUNT and any(is_word) and column.count_occurrences()[is_word].min() > 1:
        return None  # categories such as 0, 1, 2, 3+
    quantity_count = sum(1 for text in texts if _QUANTITY.fullmatch(text))
    if len(texts) - quantity_count > min(quantity_count, max(_MAX_CODE_COUNT, quantity_count / 10)):
        return None  # too many non-numeric texts to be invalid cells of a numeric column
    return replace(column, texts=texts)


def reject_mixed_percentages(column: TextColumn) -> None:
    """Raise `InputError` if `column` mixes percentages with other nonzero numbers, such as 5% with 0.05."""
    if column.literal_values is None and "%" in "".join(column.texts):
        is_valid = [not (ANY_NUMBER.fullmatch(text) and text.strip("0.,")) for text in column.texts]
        column.validate_texts(is_valid, "a percentage, unlike other cells of the column")


def detect_decimal_mark(columns: Mapping[str, TextColumn], separator: str) -> str:
    """Return the common decimal mark, "point" or "comma", of the numeral `columns`, keyed by location."""
    # 1.234 may mean 1234 only in the locales that separate cells by semicolons or tabs.
    ambiguous_mark = re.compile("[.,][0-9]" if separator in (";", "\t") else ",")
    examples: dict[str, str] = {}
    for location, column in columns.items():
        has_only_literals = column.literal_values is not None
        for code, text in enumerate(column.texts):
            if has_only_literals and "point" in examples:
                break  # the remaining texts cannot change the result
            if "," not in text and "." not in text:
                continue
            marks = [mark for mark, pattern in NUMBER_PATTERNS.items() if pattern.fullmatch(text)]
            if len(marks) == 2:
                marks = ["ambiguous"] if ambiguous_mark.search(text) else []
            if marks and marks[0] not in examples:
                examples[marks[0]] = f"{location}, {column.format_cell(code)}"
    hint = "set decimal to 'point' (1,234.5) or 'comma' (1.234,5)"
    if "point" in examples and "comma" in examples:
        raise InputError(
            f"{examples['point']} has a decimal point, but {examples['comma']} has a decimal comma; {hint}"
        )
    if list(examples) == ["ambiguous"]:
        raise InputError(f"{examples['ambiguous']} may have a decimal mark or a thousands separator; {hint}")
    return "comma" if "comma" in examples else "point"


def parse_numbers(numerals: TextColumn, decimal: str) -> Column:
    """Parse `numerals` as float64. If `decimal` is still "auto", only the raised errors are meaningful."""
    values = numerals.literal_values
    if values is None or decimal != "point":
        expected = f"a number with a decimal {decimal}" if decimal in NUMBER_PATTERNS else "a number"
        pattern = NUMBER_PATTERNS.get(decimal, ANY_NUMBER)
        numerals.validate_texts(map(pattern.fullmatch, numerals.texts), expected)
        thousands_separators = {"point": ",", "comma": ".", "auto": ",."}[decimal] + GROUP_SEPARATORS
        translation = str.maketrans(",−", ".-", thousands_separators)
        values = np.array("\n".join(numerals.texts).translate(translation).split(), dtype=float)
    if not np.isfinite(values).all():
        numerals.validate_texts(np.isfinite(values), "a finite number")
    return Column("numbers", numerals.expand_values(values))


def parse_categories(column: TextColumn, *, merge_spellings: bool = True) -> Column:
    """Parse `column` as sorted categories.

    With `merge_spellings`, variants such as "Male", "MALE" and "male." map to the most frequent one.
    """
    labels = list(column.texts)
    if merge_spellings:
        label_by_key: dict[str, str] = {}
        for code in np.argsort(-column.count_occurrences(), kind="stable").tolist():
            key = unicodedata.normalize("NFKC", labels[code])
            if len(key) > 2:  # "a" and "A" may be distinct codes
                key = key.casefold().removesuffix(".")
            labels[code] = label_by_key.setdefault(key, unicodedata.normalize("NFC", labels[code]))
    code_by_label = {label: code for code, label in enumerate(sorted(set(labels)))}
    codes = np.array([*(code_by_label[label] for label in labels), -1])[column.codes]
    return Column("categories", pd.Categorical.from_codes(codes, list(code_by_label)))
