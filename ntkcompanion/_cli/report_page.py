"""Rendering of `report.html`, a self-contained page with the results in an output directory.

The page is meant to be shared, so it omits directory names and the cell values of a user's table.
"""

import json
import shlex
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any
from xml.etree.ElementTree import tostring

from jinja2 import Environment, FileSystemLoader, StrictUndefined, Template
from latex2mathml.converter import convert_to_element
from markdown_it import MarkdownIt
from markupsafe import Markup
from mdit_py_plugins.dollarmath import dollarmath_plugin

from ..report._claim import RECORDED
from .catalog import Notebook
from .manifest import FAILED_DIRECTORY, Entry, join_path
from .plan import MAX_DIRECTORY_NAME_LENGTH
from .user_notebook import USER_NAME_PREFIX

_PRIVATE_TAG = "private"  # the report omits the outputs of cells with this tag
# The redaction function of each parameter that can contain a directory name or cell values.
_REDACTIONS: dict[str, Callable[[str], str]] = {
    "data": lambda path: PureWindowsPath(path).name,  # splits at both / and \
    "missing": lambda cells: "…",
}


@dataclass(frozen=True)
class Section:
    """The template context for `entry`. `notebook` is None if its file has been modified or deleted."""

    entry: Entry
    notebook: Notebook | None

    @property
    def parameters(self) -> dict[str, Any]:
        """The entry's parameters, redacted by `_REDACTIONS`. In a user's notebook, any may be a path."""
        parameters = self.entry.parameters
        if self.is_user_notebook:
            parameters = {name: _redact_path(value) for name, value in parameters.items()}
        return {
            name: _REDACTIONS[name](str(value)) if value and name in _REDACTIONS else value
            for name, value in parameters.items()
        }

    @property
    def is_user_notebook(self) -> bool:
        """Whether the notebook was selected by its file path."""
        return self.entry.notebook.startswith(USER_NAME_PREFIX)

    @property
    def redacted_names(self) -> list[str]:
        """The names of the parameters whose values the redaction changed."""
        return [name for name, value in self.parameters.items() if value != self.entry.parameters[name]]

    @property
    def directory(self) -> str:
        """The entry's subdirectory. Under --sweep its name contains a parameter, which is redacted too."""
        parent, _, last = self.entry.folder.rpartition("/")
        for name in self.redacted_names:
            if last.startswith(f"{name}="):
                return join_path(parent, f"{name}={self.parameters[name]}")
        if self.redacted_names and len(last) == MAX_DIRECTORY_NAME_LENGTH:  # truncation has removed the name
            return join_path(parent, "…")
        return self.entry.folder

    @property
    def notebook_path(self) -> str:
        """The redacted path of the notebook, relative to the output directory."""
        return join_path(self.directory, f"{self.entry.notebook}.ipynb")

    @property
    def failed(self) -> bool:
        """Whether the notebook ended with a traceback."""
        return PurePosixPath(self.entry.folder).parts[:1] == (FAILED_DIRECTORY,)

    @property
    def title(self) -> str:
        """The notebook's title, or its name if `notebook` is None."""
        return self.notebook.title if self.notebook else self.entry.notebook

    @property
    def measured_claims(self) -> list[dict[str, str]]:
        """The rows of the claims that the run computed."""
        return [row for row in self.entry.claims if row.get("source") != RECORDED]

    @property
    def recorded_claims(self) -> list[dict[str, str]]:
        """The rows of the claims that come from recorded tables."""
        return [row for row in self.entry.claims if row.get("source") == RECORDED]

    @property
    def overrides(self) -> dict[str, Any]:
        """The parameters that differ from their defaults, or all parameters if `notebook` is None."""
        if self.is_user_notebook:  # the executed copy has the overrides in place of its defaults
            return {name: self.parameters[name] for name in self.entry.provenance["overrides"]}
        declared = self.notebook.parameters if self.notebook else {}
        return {
            name: value
            for name, value in self.parameters.items()
            if name not in declared or value != declared[name].default
        }

    @property
    def command(self) -> str:
        """The shell command that reproduces the entry."""
        suffix = ".ipynb" if self.is_user_notebook else ""
        return format_run_command(self.entry.notebook + suffix, self.overrides)


def render_report(entries: Sequence[Entry], read_file: Callable[[Entry, str], bytes | None]) -> str:
    """Return the page for `entries`. `read_file` returns a file's content, or None if it was modified."""
    sections = []
    for entry in entries:
        content = read_file(entry, join_path(entry.folder, f"{entry.notebook}.ipynb"))
        sections.append(Section(entry, _load_public_cells(entry.notebook, content) if content else None))
    return _load_template().render(sections=sections)


def format_run_command(notebook: str, parameters: Mapping[str, Any]) -> str:
    """Return the command that runs `notebook` with `parameters`, quoted for a POSIX shell."""
    arguments = ["ntkcompanion", "run", notebook]
    for name, value in parameters.items():
        arguments += ["-p", name, _format_argument(value)]
    return shlex.join(arguments)


def _redact_path(value: Any) -> Any:
    """Return `value` if it has no path separator, or else its file name if that has a suffix, or "…"."""
    if not {"/", "\\"} & set(str(value)):
        return value
    return PureWindowsPath(value).name if isinstance(value, str) and PureWindowsPath(value).suffix else "…"


def _load_public_cells(name: str, content: bytes) -> Notebook:
    """Parse `content` as the notebook `name`, omitting the cells tagged `_PRIVATE_TAG`."""
    notebook = json.loads(content)
    cells = [cell for cell in notebook["cells"] if _PRIVATE_TAG not in cell["metadata"].get("tags", [])]
    return Notebook(name, notebook | {"cells": cells})


def _format_argument(value: Any) -> str:
    return f"[{', '.join(map(str, value))}]" if isinstance(value, list) else str(value)


def _count_verdicts(rows: Sequence[Mapping[str, str]]) -> list[tuple[str, int]]:
    return Counter(row["verdict"] for row in rows).most_common()


def _render_formula(tex: str, options: Mapping[str, Any]) -> str:
    """Convert `tex` to MathML, which needs no script, or to a `<code>` element if the conversion fails."""
    try:
        element = convert_to_element(tex)
    except Exception:  # latex2mathml's exceptions have no common base class, and must not abort the run
        return str(Markup("<code>{}</code>").format(tex))
    for node in element.iter():
        node.attrib = {key: value for key, value in node.attrib.items() if key not in ("href", "style")}
    return tostring(element, encoding="unicode").replace("&amp;#x", "&#x")  # symbols are already escaped


# HTML, images and links are disabled, so user text cannot inject markup or load external resources.
_MARKDOWN = MarkdownIt("commonmark", {"html": False}).disable(["image", "autolink"])
_MARKDOWN.use(dollarmath_plugin, allow_space=False, allow_digits=False, renderer=_render_formula)
_MARKDOWN.add_render_rule("link_open", lambda *arguments: "")
_MARKDOWN.add_render_rule("link_close", lambda *arguments: "")


@lru_cache(maxsize=4096)  # the page is rendered again after each job
def _render_markdown(text: str) -> Markup:
    """Render the inline Markdown `text` as HTML, without the `<span>` that `escape_markdown` adds to "$"."""
    return Markup(_MARKDOWN.renderInline(text.replace("<span>&#36;</span>", "&#36;")))


@cache
def _load_template() -> Template:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "markdown": _render_markdown,
        "format_argument": _format_argument,
        "count_verdicts": _count_verdicts,
    }
    return environment.get_template("report_page.html")
