"""Parsing and rewriting of the assignments in the parameters cell of a user's notebook."""

import ast
import json
import re
from collections.abc import Iterator, Mapping
from itertools import accumulate
from typing import Any, NamedTuple

from .._utils.parameters import PARAMETER_TYPES, Parameter, convert_parameter, parse_list
from ..exceptions import InputError

_MAGIC_PREFIX = re.compile(r"^[%!]", re.MULTILINE)


class Expression(str):
    """The source of a default that is not a JSON-serializable literal, such as 1 / 3."""

    def __repr__(self) -> str:
        return str(self)


class Assignment(NamedTuple):
    """A top-level assignment to `name`. `parameter.value_type` is None without a supported annotation."""

    name: str
    parameter: Parameter
    value_node: ast.expr


def parse_assignments(source: str) -> Iterator[Assignment]:
    """Yield each `a = 1`, `a: int = 1` and `a, b = 1, 2` in `source`, but not an update like `a = 2 * a`."""
    for node in ast.parse(_MAGIC_PREFIX.sub("#", source)).body:
        if isinstance(node, ast.AnnAssign) and node.value:
            target, value, value_type = (
                node.target,
                node.value,
                PARAMETER_TYPES.get(ast.unparse(node.annotation)),
            )
        elif isinstance(node, ast.Assign) and len(node.targets) == 1:
            target, value, value_type = node.targets[0], node.value, None  # type: ignore[assignment]
        else:
            continue
        pairs: list[tuple[ast.expr, ast.expr]] = [(target, value)]
        if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
            pairs = list(zip(target.elts, value.elts, strict=False))
        for name_node, value_node in pairs:
            used_names = {child.id for child in ast.walk(value_node) if isinstance(child, ast.Name)}
            if isinstance(name_node, ast.Name) and name_node.id not in used_names:
                text = ast.unparse(value_node)
                default = _parse_literal(text, fallback=Expression(text))
                yield Assignment(name_node.id, Parameter(value_type, default), value_node)


def replace_assignments(source: str, values: Mapping[str, Any]) -> str:
    """Return `source` with `values` assigned in place of the defaults, so that derived values follow them."""
    content = source.encode()  # `ast` counts columns in UTF-8 bytes
    line_offsets = [0, *accumulate(map(len, content.splitlines(keepends=True)))]
    for name, _, node in reversed(list(parse_assignments(source))):
        if name in values:
            assert node.end_lineno is not None and node.end_col_offset is not None
            start = line_offsets[node.lineno - 1] + node.col_offset
            end = line_offsets[node.end_lineno - 1] + node.end_col_offset
            content = content[:start] + repr(values[name]).encode() + content[end:]
    return content.decode()


def convert_argument(name: str, text: str, parameter: Parameter) -> Any:
    """Convert `text` to the annotated type of `parameter`, or else to the type of its default.

    Without either type, as for a default of None or an expression, `text` is a Python literal or a string.
    """
    value_type = parameter.value_type or type(parameter.default)
    if value_type in (str, bool):
        return convert_parameter(name, text, value_type)
    if value_type in (int, float):
        return _convert_number(name, text, value_type, is_annotated=bool(parameter.value_type))
    if value_type in (list, tuple) or value_type in PARAMETER_TYPES.values():
        default_items = parameter.default if isinstance(parameter.default, list | tuple) else []
        example = default_items[0] if len(set(map(type, default_items))) == 1 else None
        (item_type,) = getattr(value_type, "__args__", [None])
        items = [item.strip("'\"") for item in parse_list(text)]
        values = [convert_argument(name, item, Parameter(item_type, example)) for item in items]
        return tuple(values) if value_type is tuple else values
    return _parse_literal({"true": "True", "false": "False"}.get(text, text), fallback=text)


def _convert_number(name: str, text: str, number_type: type, *, is_annotated: bool) -> float | None:
    """Parse `text` as `number_type`. An unannotated parameter also accepts None and any other number."""
    number = _parse_literal(text, fallback=text)
    is_number = type(number) in (int, float)
    if is_number and number_type(number) == number:
        return number_type(number)
    if not is_annotated and (is_number or number is None):
        return number
    expected = "an integer" if is_annotated and number_type is int else "a finite number"
    raise InputError(f"{name} must be {expected}, got {text!r}")


def _parse_literal(text: str, fallback: Any) -> Any:
    """Return the value of the Python literal `text` if run.json can store it, or else `fallback`."""
    try:
        value = ast.literal_eval(text)
        json.dumps(value, allow_nan=False)
    except (ValueError, SyntaxError, TypeError):
        return fallback
    return value
