"""Notebooks outside the package, which the command line selects by file path."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from .._utils.files import NOTEBOOK_DIRECTORY
from .._utils.parameters import Parameter
from ..exceptions import InputError
from .assignments import Expression, convert_argument, parse_assignments
from .catalog import Notebook, find_notebooks, read_notebook_file

USER_NAME_PREFIX = "./"  # no name in the package starts with it, and it adds no directory to an output path


@dataclass(frozen=True)
class UserNotebook(Notebook):
    """A user's notebook at the absolute `path`. Its parameters need no annotations, and have no limits."""

    path: Path

    @classmethod
    def from_file(cls, path: Path) -> "UserNotebook":
        """Read the notebook at `path`, or raise `InputError` if it is empty or its language is not Python."""
        content = read_notebook_file(path, str(path))
        notebook = cls(USER_NAME_PREFIX + path.stem, content, Path(os.path.abspath(path)))  # noqa: PTH100
        language = content["metadata"].get("kernelspec", {}).get("language", "python")
        if not language.lower().startswith("python"):
            raise InputError(f"{path} has the kernel language {language!r}; expected a Python notebook")
        if notebook.is_blank:
            raise InputError(f"{path} has no non-empty cell; save the notebook, and rerun the command")
        return notebook

    @cached_property
    def parameter_cells(self) -> dict[int, str]:
        """The source of each parameters cell, including one that papermill injected, keyed by cell index."""
        return {
            index: "".join(cell["source"])
            for index, cell in enumerate(self.content["cells"])
            if cell["cell_type"] == "code"
            and {"parameters", "injected-parameters"} & set(cell["metadata"].get("tags", []))
        }

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        """The last assignment to each name in `parameter_cells`."""
        try:
            return {
                assignment.name: assignment.parameter
                for source in self.parameter_cells.values()
                for assignment in parse_assignments(source)
            }
        except SyntaxError as error:
            raise InputError(f"syntax error in the parameters cell of {self.path.name}: {error}") from None

    @property
    def defaults(self) -> dict[str, Any]:
        """The literal defaults. The value of an expression is known only to the kernel."""
        return {name: value for name, value in super().defaults.items() if not isinstance(value, Expression)}

    def convert_value(self, name: str, value: Any) -> Any:
        """Convert `value`, from the command line or the paper profile, for the parameter `name`."""
        return convert_argument(name, str(value), self.parameters[name])


def select_notebooks(names: Sequence[str], *, skip_invalid: bool = False) -> list[Notebook]:
    """Return the package's notebooks that match `names`, followed by the .ipynb files that `names` lists."""
    prefixes, paths = [], {}
    for name in names:
        path = Path(name)
        if path.suffix.lower() == ".ipynb" and path.is_file():
            if path.resolve().is_relative_to(NOTEBOOK_DIRECTORY):
                prefixes.append(path.resolve().relative_to(NOTEBOOK_DIRECTORY).as_posix())
            else:
                paths[path.resolve()] = path
        elif name.startswith(".") or path.anchor:
            raise InputError(
                f"NAME={name!r} is not an existing .ipynb file; expected a path like ./mine.ipynb"
            )
        else:
            prefixes.append(name)
    notebooks = find_notebooks(prefixes, skip_invalid=skip_invalid) if prefixes or not paths else []
    return [*notebooks, *map(UserNotebook.from_file, paths.values())]


def require_distinct_stems(notebooks: Sequence[Notebook]) -> None:
    """Raise `InputError` if a user's notebook has the file name, and so the output paths, of another."""
    counts = Counter(notebook.stem.casefold() for notebook in notebooks)
    for notebook in notebooks:
        if isinstance(notebook, UserNotebook) and counts[notebook.stem.casefold()] > 1:
            raise InputError(
                f"several selected notebooks are named {notebook.path.name}, so their output files would "
                "collide; rename one, or run each with its own --out"
            )
