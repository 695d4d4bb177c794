"""A Sphinx extension: line breaks and exponents in text that is not a formula."""

import re
from collections.abc import Callable

from docutils import nodes
from sphinx.application import Sphinx

_LONG_CELL_LENGTH = 60  # characters; layout.css gives a longer cell a minimum width
_VALUE = re.compile(r"(?:\b\w )?[=≤≥<>] [-−]?\d")  # such as "n = 400" or "≤ -1.75"
# An interval, such as "[-0.8, 1e-3]", or a verdict's symbol with its first word
_UNBROKEN = re.compile(r"(\[[-−+\d.e%]+, [-−+\d.e%]+\]|^[✓✗?] \w+)")
_EXPONENT = re.compile(r"\^\(((?:[^()]|\([^()]*\))+)\)")  # such as "^(−d/(2d−1))"
_VERBATIM = nodes.literal | nodes.FixedTextElement | nodes.math | nodes.raw


def setup(app: Sphinx) -> None:
    app.connect("doctree-resolved", _mark_long_cells)
    app.connect("doctree-resolved", _format_text)


def _mark_long_cells(app: Sphinx, tree: nodes.document, page: str) -> None:
    for cell in tree.findall(nodes.entry):
        if len(cell.astext()) > _LONG_CELL_LENGTH:
            cell["classes"].append("long-cell")


def _format_text(app: Sphinx, tree: nodes.document, page: str) -> None:
    for element in list(tree.findall(lambda node: isinstance(node, nodes.paragraph | nodes.caption))):
        for text in _find_prose(element, _VALUE):
            replacement = _VALUE.sub(lambda value: value[0].replace(" ", "\N{NO-BREAK SPACE}"), text)
            text.parent.replace(text, nodes.Text(replacement))
        _wrap_matches(element, _EXPONENT, lambda text: nodes.superscript(text=text))
        if isinstance(element.parent, nodes.entry):
            _wrap_matches(element, _UNBROKEN, lambda text: nodes.inline(text=text, classes=["unbroken"]))


def _find_prose(element: nodes.Element, pattern: re.Pattern[str]) -> list[nodes.Text]:
    """Return the text nodes of `element` that contain `pattern`, except those of code, TeX and raw HTML."""
    texts = element.findall(nodes.Text)
    return [text for text in texts if not isinstance(text.parent, _VERBATIM) and pattern.search(text)]


def _wrap_matches(
    element: nodes.Element, pattern: re.Pattern[str], create_node: Callable[[str], nodes.Node]
) -> None:
    """Replace each match of `pattern` in `element` with `create_node` of the pattern's only group."""
    for text in _find_prose(element, pattern):
        parts = enumerate(pattern.split(text))
        text.parent.replace(text, [(create_node if index % 2 else nodes.Text)(part) for index, part in parts])
