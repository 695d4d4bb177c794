"""Patterns that match numbers, dates, missing values and column names."""

import re
import unicodedata
from collections.abc import Mapping

from ...exceptions import InputError

GROUP_SEPARATORS = " \u00a0\u202f'"  # the thousands separators other than the point and the comma
UNIT_SYMBOLS = "$€£¥%"
MAX_EXACT_INTEGER = 2**53  # float64 cannot represent every integer above this


def _compile_number_pattern(decimal_mark: str, thousands_separator: str) -> re.Pattern[str]:
    fraction = f"[{decimal_mark}][0-9]+"
    ungrouped = rf"(?:[0-9]+(?:{fraction}|\.)?|{fraction})(?:[eE][+−-]?[0-9]+)?"
    grouped = rf"[1-9][0-9]{{0,2}}(?:[{thousands_separator}{GROUP_SEPARATORS}][0-9]{{3}})+(?:{fraction})?"
    return re.compile(f"(?:[+−-]?(?:{ungrouped}|{grouped}))")


NUMBER_PATTERNS = {"point": _compile_number_pattern(".", ","), "comma": _compile_number_pattern(",", ".")}
ANY_NUMBER = re.compile(f"(?:{NUMBER_PATTERNS['point'].pattern}|{NUMBER_PATTERNS['comma'].pattern})")

_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sept?(?:ember)?"
    r"|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
# Matches a date even if it is incomplete or ambiguous.
DATE_LIKE = re.compile(
    rf"""(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\s)?
    (?: \d\d?([./-])\d\d?\1(?:\d\d){{1,2}} | \d{{4}}([./-])\d\d?\2\d\d?  # 13/03/60, 2024-03-13
      | \d\d?\.?[\s-][^\W\d]{{3,9}}\.?[\s-](?:\d\d){{1,2}}                 # 13. März 2024
      | \d\d?(?:st|nd|rd|th)?[\s./-]?{_MONTH}(?:[\s./,-]*\d{{2,4}})?      # 13-Mar, 13MAR60
      | {_MONTH}[\s./'-]*\d{{1,4}}(?:st|nd|rd|th)?(?:,?\s\d{{2,4}})?      # Jan-24, Mar 13, 60
      | (?:0[1-9]|1[0-2])/\d\d | \d\d?/\d{{4}}                         # 01/24, 1/2024
      | \d{{4}}[\s-]?[QW]\d\d? | Q[1-4][\s-]\d{{2,4}}                     # 2024Q1
    )(?:[\sT,]+\d\d?:\d\d.*)?""",
    re.IGNORECASE | re.VERBOSE,
)

# The markers are lowercase. "None" and "-" may be categories, so they apply only to numbers and dates.
MISSING_MARKERS = {"", "?", "na", "n/a", "#n/a", "nan", "null"}
NUMERIC_MISSING_MARKERS = MISSING_MARKERS | {"-", "–", ".", "none", "#div/0!", "#num!", "#ref!", "#value!"}
AMBIGUOUS_MARKERS = {"na", "null"}  # these may also be category labels, such as NA for North America
UNCALCULATED_MARKER = "#UNCALCULATED!"  # the placeholder for a workbook formula with no cached value


def is_number(cell: str) -> bool:
    """Return whether `cell` is a number with either decimal mark, an amount such as "$5", or a Boolean."""
    return bool(ANY_NUMBER.fullmatch(cell.strip(UNIT_SYMBOLS + " "))) or cell.lower() in ("true", "false")


def quote_text(text: str) -> str:
    """Return `text` truncated to 40 characters and quoted, with its control characters escaped."""
    return repr(text if len(text) <= 40 else text[:39] + "…")


def normalize_name(name: str) -> str:
    """Return `name` case-folded, without a "# " prefix, and with underscores and whitespace as one space."""
    words = unicodedata.normalize("NFC", name).casefold().replace("_", " ").removeprefix("# ").split()
    return " ".join(words)


def find_column(option: str, name: str, names: Mapping[int, str]) -> int:
    """Return the index in `names` that `name` matches: exactly, after normalization, or as "column 3".

    Raise an `InputError` that names `option` unless exactly one column matches.
    """
    key = normalize_name(name)
    matches = (
        [j for j in names if names[j] == name]
        or [j for j in names if normalize_name(names[j]) == key]
        or [j for j in names if key == f"column {j + 1}"]
    )
    if len(matches) != 1:
        choices = [f"column {j + 1}" for j in matches] or list(names.values())
        raise InputError(
            f"{option} {name!r} matches {len(matches)} columns, expected 1; choose from {choices!s:.400}"
        )
    return matches[0]
