"""Parsing of notebook parameter declarations, and conversion of values to their annotated types."""

import ast
import contextlib
import inspect
import linecache
import math
import sys
from typing import Any, NamedTuple, get_args

from ..exceptions import InputError

PARAMETER_TYPES = {
    "int": int,
    "float": float,
    "bool": bool,
    "str": str,
    "list[int]": list[int],
    "list[float]": list[float],
    "list[str]": list[str],
}


class Parameter(NamedTuple):
    """The declaration of one notebook parameter."""

    value_type: Any  # a value of PARAMETER_TYPES
    default: Any  # a literal's value, or the source of an expression such as 1 / 3


def parse_parameters(source: str) -> dict[str, Parameter]:
    """Return the declarations `name: type = default` in `source` whose type is in `PARAMETER_TYPES`."""
    parameters = {}
    for node in ast.parse(source).body:
        if isinstance(node, ast.AnnAssign) and node.value and ast.unparse(node.annotation) in PARAMETER_TYPES:
            try:
                default = ast.literal_eval(node.value)
            except ValueError:
                default = ast.unparse(node.value)
            value_type = PARAMETER_TYPES[ast.unparse(node.annotation)]
            parameters[ast.unparse(node.target)] = Parameter(value_type, default)
    return parameters


def check_parameters() -> None:
    """Validate the running notebook's annotated parameters, and convert each to its type in place.

    papermill passes values such as `[1, 2]` and `false` as strings, and a cell edited in JupyterLab can
    assign any value. Call this function in the cell after the one tagged "parameters". It handles `int`,
    `float`, `bool`, `str`, `list[int]`, `list[float]` and `list[str]`, and ignores other annotations.

    Raises
    ------
    InputError
        If a value cannot be converted, a number is negative or not finite, an integer other than `seed` is
        less than 1, or a list is empty or has duplicates.

    Examples
    --------
    >>> import __main__ as notebook
    >>> from ntkcompanion.report import check_parameters
    >>> exec("widths: list[int] = '64, 256'", vars(notebook))  # stands for the parameters cell
    >>> check_parameters()
    >>> notebook.widths
    [64, 256]
    """
    namespace = sys.modules["__main__"]
    value_types: dict[str, Any] = {}
    for source in _get_executed_sources():  # since Python 3.14, `__main__` retains only its last annotation
        with contextlib.suppress(SyntaxError):
            value_types |= {name: declared.value_type for name, declared in parse_parameters(source).items()}
    value_types |= inspect.get_annotations(namespace)
    for name, value_type in value_types.items():
        if value_type in PARAMETER_TYPES.values() and hasattr(namespace, name):
            setattr(namespace, name, convert_parameter(name, getattr(namespace, name), value_type))


def _get_executed_sources() -> list[str]:
    """Return the source of each executed cell, which IPython stores in `linecache` with `mtime` None."""
    entries = [entry for entry in list(linecache.cache.values()) if len(entry) == 4]
    return ["".join(lines) for _, mtime, lines, _ in entries if mtime is None]


def convert_parameter(name: str, value: Any, value_type: Any) -> Any:
    """Convert `value` to `value_type`, one of `PARAMETER_TYPES`, or raise `InputError` with `name`.

    A number must be finite and nonnegative. An integer must be positive unless `name` is "seed".
    """
    if value_type is str:
        return str(value)
    if value_type is bool:
        return _convert_bool(name, value)
    if value_type in (int, float):
        return _convert_number(name, value, value_type)
    (item_type,) = get_args(value_type)
    return _convert_list(name, value, item_type)


def _convert_bool(name: str, value: Any) -> bool:
    literal = str(value).lower()
    if literal not in ("true", "false"):
        raise InputError(f"{name} must be true or false, got {value!r}")
    return literal == "true"


def _convert_number(name: str, value: Any, number_type: type[int] | type[float]) -> float:
    minimum = 1 if number_type is int and name != "seed" else 0
    with contextlib.suppress(ValueError, SyntaxError, OverflowError):
        number = ast.literal_eval(str(value).strip())
        if type(number) in (int, float) and minimum <= number < math.inf and number_type(number) == number:
            return number_type(number)
    expected = "an integer" if number_type is int else "a finite number"
    raise InputError(f"{name} must be {expected} >= {minimum}, got {value!r}")


def _convert_list(name: str, value: Any, item_type: type) -> list[Any]:
    if isinstance(value, str):
        raw_items = [item.strip(" '\"") for item in parse_list(value)]
    else:
        raw_items = value if hasattr(value, "__len__") else [value]
    items = [convert_parameter(name, item, item_type) for item in raw_items]
    if not items or len(set(items)) < len(items):
        raise InputError(f"{name} must be a non-empty list without duplicates, got {items}")
    return items


def parse_list(text: str) -> list[str]:
    """Return the items of `text`, such as "a,b" or "[a, b]". Each list in "[1, 2],[3, 4]" is one item."""
    items = _split_outside_brackets(text)
    if len(items) == 1 and items[0].startswith(("[", "(")) and items[0].endswith(("]", ")")):
        return _split_outside_brackets(items[0][1:-1])
    return items


def _split_outside_brackets(text: str) -> list[str]:
    items, depth = [""], 0
    for character in text:
        if character in "[(":
            depth += 1
        elif character in "])":
            depth -= 1
        if character == "," and depth == 0:
            items.append("")
        else:
            items[-1] += character
    return [item.strip() for item in items if item.strip()]
