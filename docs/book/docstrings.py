"""A Sphinx extension that renders numpydoc sections whose text is plain Unicode, not reStructuredText.

The text has `code`, lists and indented formulas. An asterisk or a vertical bar in it is mathematics.
"""

import html
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import groupby
from typing import Any

from markdown_it import MarkdownIt
from numpydoc.docscrape import NumpyDocString, Parameter
from sphinx.application import Sphinx

_PLAIN_TEXT = MarkdownIt("zero").enable(["backticks", "code", "list"])
_LONG_GRID = re.compile(r"\(([\d.]+, [\d.]+), (?:[\d.]+, ){20,}([\d.]+)\)")
_FIELD_SECTIONS = ["Parameters", "Attributes", "Returns", "Yields", "Raises", "Warns"]
_TEXT_SECTIONS = ["Notes", "References", "Examples"]


def setup(app: Sphinx) -> None:
    app.connect("autodoc-process-docstring", _convert_docstring)
    app.connect("autodoc-process-signature", _shorten_grids)
    app.connect("autodoc-skip-member", _should_skip_member)


def _convert_docstring(
    app: Sphinx, kind: str, name: str, member: Any, options: Any, lines: list[str]
) -> None:
    """Replace the numpydoc in `lines` by reStructuredText directives."""
    sections = NumpyDocString("\n".join(lines))
    lines[:] = _format_text([*sections["Summary"], "", *sections["Extended Summary"]])
    for title in [*_FIELD_SECTIONS, *_TEXT_SECTIONS]:
        if content := sections[title]:
            lines += [f".. rubric:: {title}", ""]
            lines += _format_fields(content) if title in _FIELD_SECTIONS else _format_text(content)


def _format_text(lines: Sequence[str]) -> Iterator[str]:
    """Yield a highlighted block for each run of doctest paragraphs in `lines`, and HTML for the others."""
    paragraphs = "\n".join(lines).strip("\n").split("\n\n")
    for is_doctest, group in groupby(paragraphs, key=lambda paragraph: paragraph.startswith(">>>")):
        text = "\n\n".join(group)
        if is_doctest:
            yield from _format_directive("code-block:: pycon", text)
        elif text:
            yield from _format_directive("raw:: html", _PLAIN_TEXT.render(text))


def _format_fields(fields: Sequence[Parameter]) -> list[str]:
    """Return a definition list with the name, type and description of each of `fields`."""
    items = []
    for name, type_name, description in fields:
        label = f"<strong>{html.escape(name)}</strong>" if name else ""
        term = " : ".join(filter(None, [label, html.escape(type_name)]))
        definition = _PLAIN_TEXT.render("\n".join(description))
        items.append(f"<dt>{term}</dt><dd>{definition}</dd>")
    return _format_directive("raw:: html", f'<dl class="fields">{"".join(items)}</dl>')


def _format_directive(directive: str, content: str) -> list[str]:
    return [f".. {directive}", "", *(f"   {line}" for line in content.splitlines()), ""]


def _shorten_grids(
    app: Sphinx, kind: str, name: str, member: Any, options: Any, signature: str | None, returns: str | None
) -> tuple[str, str | None] | None:
    """Abbreviate a long tuple default in `signature` to its first two values and its last."""
    return (_LONG_GRID.sub(r"(\1, ..., \2)", signature), returns) if signature else None


def _should_skip_member(
    app: Sphinx, kind: str, name: str, member: Any, skip: bool, options: Any
) -> bool | None:
    """Skip fields, which the class docstring describes, and scikit-learn's `set_*_request` methods."""
    is_field = not callable(member) and not isinstance(member, property | cached_property)
    return True if is_field or (name.startswith("set_") and name.endswith("_request")) else None
