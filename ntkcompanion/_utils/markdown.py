"""Markdown and CSV serialization that escapes user-supplied text."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

_MARKUP = re.compile(r"[\\`*\[\]<>#&~|]|(?<![^\W_])_|_(?![^\W_])")  # an underscore inside a word is literal
_NUMBER_OR_INTERVAL = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)?( \[[-+\d.,e ]*\])?")


def format_markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return `header` and `rows` as a Markdown table, unpadded so that one cell cannot change other lines."""
    lines = []
    for row in [header, [":--"] * len(header), *rows]:
        cells = [cell.replace("|", r"\|").replace("\n", " ") for cell in row]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def replace_control_characters(text: str) -> str:
    """Replace each non-printable character of `text`, such as a newline or a terminal escape, by a space."""
    return "".join(character if character.isprintable() else " " for character in text)


def escape_markdown(text: str) -> str:
    """Escape `text` so that Markdown renders it literally, never as emphasis, a link, HTML or a formula.

    Parameters
    ----------
    text : str
        Untrusted text, such as a column name. Non-printable characters become spaces.

    Returns
    -------
    str
        One line of Markdown, with an HTML character reference for each markup character.

    Examples
    --------
    >>> from ntkcompanion.report import escape_markdown
    >>> escape_markdown("*unit_price* <b>")
    '&#42;unit_price&#42; &#60;b&#62;'
    """
    escaped = _MARKUP.sub(lambda match: f"&#{ord(match[0])};", replace_control_characters(text))
    return escaped.replace("$", "<span>&#36;</span>")  # MathJax pairs dollar signs only within one element


def format_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return `header` and `rows` as CSV text, prefixing an apostrophe to each spreadsheet formula."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    for row in [header, *rows]:
        writer.writerow(f"'{cell}" if _is_formula(cell) else cell for cell in row)
    return buffer.getvalue()


def encode_csv(text: str) -> bytes:
    """Encode `text` as UTF-8 with a byte order mark, without which Excel on Windows misreads σ and ℓ."""
    return text.encode("utf-8-sig")


def _is_formula(cell: object) -> bool:
    if not isinstance(cell, str) or _NUMBER_OR_INTERVAL.fullmatch(cell):
        return False
    return cell.lstrip().startswith(("=", "+", "-", "@"))
