"""The public API: its list, its docstrings and their examples."""

import doctest
import inspect
import pkgutil
import re
from importlib import import_module

import pytest
from numpydoc.validate import validate

import ntkcompanion
from docs.book.public_api import PUBLIC_MODULES
from ntkcompanion._cli.catalog import find_notebooks

MODULES = [
    module.name
    for module in pkgutil.walk_packages(ntkcompanion.__path__, "ntkcompanion.")
    if not module.name.endswith("__main__")
]
PUBLIC_NAMES = [
    f"ntkcompanion.{module}.{name}"
    for module in PUBLIC_MODULES
    for name in import_module(f"ntkcompanion.{module}").__all__
]
# Missing docstring, summary, Returns or Yields; a missing, unknown, misordered or undescribed parameter.
NUMPYDOC_CHECKS = {"GL06", "GL07", "GL08", "SS01", "PR01", "PR02", "PR03", "PR07", "RT01", "YD01"}


def test_reference_lists_every_exported_name():
    exported = {
        name
        for module in ["ntkcompanion", *MODULES]
        if "._" not in module
        for name in getattr(import_module(module), "__all__", [])
    }
    assert exported == {name.rpartition(".")[2] for name in PUBLIC_NAMES}


@pytest.mark.parametrize("notebook", find_notebooks(), ids=lambda notebook: notebook.stem)
def test_notebook_imports_no_private_module(notebook):
    source = "\n".join("".join(cell["source"]) for cell in notebook.content["cells"])
    assert not re.findall(r"^from ntkcompanion\S*\._\w+", source, re.MULTILINE)


def get_numpydoc_errors(name, checks):
    return [f"{name}: {message}" for code, message in validate(name)["errors"] if code in checks]


@pytest.mark.parametrize("name", [name for name in PUBLIC_NAMES if callable(pkgutil.resolve_name(name))])
def test_public_name_has_numpydoc_and_example(name):
    errors = get_numpydoc_errors(name, NUMPYDOC_CHECKS | {"EX01"})
    value = pkgutil.resolve_name(name)
    for method_name, method in inspect.getmembers(value, inspect.isroutine) if inspect.isclass(value) else []:
        is_package_method = (getattr(method, "__module__", None) or "").startswith("ntkcompanion")
        if is_package_method and not method_name.startswith("_"):
            errors += get_numpydoc_errors(f"{name}.{method_name}", NUMPYDOC_CHECKS)
    assert not errors, "\n".join(errors)


DOCTESTS = [
    example
    for module in MODULES
    for example in doctest.DocTestFinder().find(import_module(module), globs={})
    if example.examples
]


@pytest.mark.parametrize("example", DOCTESTS, ids=lambda example: example.name)
def test_docstring_example_runs(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE).run(example)
    assert result.failed == 0
