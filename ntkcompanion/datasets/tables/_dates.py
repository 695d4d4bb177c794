"""Parsing a text column as dates, in days since 1970, or as times and durations, in hours."""

import re
import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from ...exceptions import InputError
from ._cells import Column, TextColumn
from ._patterns import DATE_LIKE

_TIME = re.compile(r"(-?(?:\d+ days?,? \+?)?)(\d+):([0-5]\d)(?::([0-5]\d))?(?:[.,](\d+))?")
_TIME_ZONE = re.compile(r":\d\d(?:\.\d+)? ?(?:Z|[+-]\d\d(?::?\d\d)?)$")
_TWELVE_HOUR_TIME = re.compile(
    r"(?<![\d:])(0?[1-9]|1[0-2])((?::\d\d){1,2}(?:\.\d+)?)\s?([ap])\.?m\b\.?", re.I
)


def convert_to_days(dates: pd.Series | pd.DatetimeIndex) -> np.ndarray:
    """Convert `dates` to days since 1970-01-01 UTC. A date without a time zone is taken as UTC."""
    elapsed = pd.DatetimeIndex(pd.to_datetime(dates, utc=True)) - pd.Timestamp(0, unit="s", tz="UTC")
    return elapsed.total_seconds().to_numpy() / 86_400


def parse_temporal_column(column: TextColumn, date_order: str) -> Column | None:
    """Parse `column` as dates or times, or return None if it contains neither.

    `date_order` is "auto", "day first" or "month first". An incomplete date, such as "13/03/60" or "Jan-24",
    raises `InputError`.
    """
    texts = [_TWELVE_HOUR_TIME.sub(_convert_to_24_hours, text) for text in column.texts]
    time_matches = [_TIME.fullmatch(text) for text in texts]
    if _is_majority(column, time_matches):
        return Column("times", _parse_times(column, time_matches))
    if (days := _parse_dates(column, texts, date_order)) is not None:
        return Column("dates", days)
    is_date_like = [bool(DATE_LIKE.fullmatch(text)) for text in texts]
    if _is_majority(column, is_date_like):
        raise InputError(
            f"{column.format_cell(is_date_like.index(True))} is an ambiguous or unsupported date; use "
            "four-digit years, such as 2024-01-31, or add the column to drop or categories"
        )
    return None


def _is_majority(column: TextColumn, is_match: Sequence[object] | np.ndarray) -> bool:
    """Return whether `is_match`, one flag per text, is true for over half of `column`'s non-missing rows."""
    counts = column.count_occurrences()
    return bool(2 * counts[np.array([bool(match) for match in is_match], bool)].sum() > counts.sum())


def _convert_to_24_hours(match: re.Match[str]) -> str:
    return f"{int(match[1]) % 12 + 12 * (match[3].lower() == 'p'):02}{match[2]}"


def _parse_times(column: TextColumn, matches: list[re.Match[str] | None]) -> np.ndarray:
    """Return the hours in each row of `column`, given the `matches` of `_TIME` with its texts."""
    column.validate_texts(matches, "a time or a duration")
    fields = [match.groups("") for match in matches if match]
    # In a column with 1:02:10, 59:30 may be m:ss or h:mm. With a fraction, as in 59:30.5, it is always m:ss.
    if any(seconds for *_, seconds, _ in fields):
        column.validate_texts((seconds for *_, seconds, _ in fields), "in the column's format, h:mm:ss")
    has_fractions = any(fraction for *_, fraction in fields)
    texts = []
    for sign_and_days, *parts, fraction in fields:
        if not parts[2]:
            parts = ["0", *parts[:2]] if has_fractions else [*parts[:2], "0"]
        texts.append(f"{sign_and_days}{':'.join(parts)}.{fraction or 0}")
    durations = pd.to_timedelta(texts, errors="coerce")
    column.validate_texts(durations.notna(), "a time or a duration")
    return column.expand_values(durations.total_seconds() / 3600)


def _parse_dates(column: TextColumn, texts: list[str], date_order: str) -> np.ndarray | None:
    """Return the days since 1970 in each row of `column`, or None unless most of `texts` are dates."""
    day_first_flags = {"day first": [True], "month first": [False], "auto": [True, False]}[date_order]
    sample = [text for text in texts[:: len(texts) // 5 + 1] if re.search(r"\d{4}", text)]
    formats = {_guess_format(text, day_first) for text in sample for day_first in day_first_flags} - {""}
    candidates = [
        pd.to_datetime(texts, format=date_format, utc=True, errors="coerce")
        for date_format in sorted(formats)
    ]
    dates = max(candidates, key=lambda candidate: candidate.notna().sum(), default=None)
    if dates is None or not _is_majority(column, dates.notna()):
        return None
    column.validate_texts(dates.notna(), "a date in the column's format")
    has_time_zone = [_TIME_ZONE.search(text) for text in texts]
    if any(has_time_zone):
        column.validate_texts(has_time_zone, "a timestamp with a time zone, unlike other cells of the column")
    for candidate in candidates:
        if candidate.notna().all() and (dates != candidate).any():
            raise InputError(
                f"{column.format_cell(int(np.argmax(dates != candidate)))} has an ambiguous order of day and "
                "month; set dates to 'day first' or 'month first'"
            )
    return column.expand_values(convert_to_days(dates))


def _guess_format(text: str, day_first: bool) -> str:
    """Return the `pd.to_datetime` format of `text` if it is a date with a four-digit year, or else ""."""
    if month := re.fullmatch(r"([A-Za-z]+)([ -])\d{4}", text):  # pandas guesses no format for Jan 2024
        return f"{'%b' if len(month[1]) == 3 else '%B'}{month[2]}%Y"
    if re.fullmatch(r"\d\d?/\d{4}", text):
        return "%m/%Y"
    with warnings.catch_warnings(action="ignore"):  # pandas warns if only the opposite order is valid
        date_format = guess_datetime_format(text, day_first and not text[:4].isdigit())
    if not date_format or "%Y" not in date_format:
        return ""
    return "ISO8601" if date_format.startswith("%Y-%m") else date_format  # ISO8601 makes the time optional
