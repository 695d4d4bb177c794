"""The state that the stages of one `read_table` call have in common."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from ...exceptions import InputError


@dataclass
class ReadContext:
    """The normalized options of `read_table`, and the notes and error messages collected so far."""

    target: str
    drop: list[str]
    categories: list[str]
    missing: set[str]  # in lowercase
    decimal: str
    dates: str
    header: str
    first_line: int
    last_line: int | None
    summary_rows: str
    sheet: str
    separator: str = ""  # the detected separator of a text file
    notes: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


@contextmanager
def collect_errors(errors: list[str], location: str = "") -> Iterator[None]:
    """Catch an `InputError`, and append its message to `errors` with `location` as a prefix."""
    try:
        yield
    except InputError as error:
        errors.append(f"{location}, {error}" if location else str(error))
