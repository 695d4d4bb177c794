import subprocess
import sys

import pytest

from ntkcompanion._utils.files import PACKAGE_DIRECTORY
from ntkcompanion._utils.parameters import convert_parameter, parse_list, parse_parameters


@pytest.mark.parametrize(
    ("value", "value_type", "expected"),
    [
        ("(64, 256)", list[int], [64, 256]),
        ("[64,256]", list[int], [64, 256]),
        ("64,256", list[int], [64, 256]),
        (64, list[int], [64]),
        ("['a', 'b']", list[str], ["a", "b"]),
        ("1e-3", float, 0.001),
        ("1e3", int, 1000),
        ("false", bool, False),
        ("TRUE", bool, True),
    ],
)
def test_convert_parameter_returns_declared_type(value, value_type, expected):
    assert repr(convert_parameter("name", value, value_type)) == repr(expected)


@pytest.mark.parametrize(
    ("value", "value_type"),
    [
        ("1.5", int),
        ("0", int),
        ("1,000", int),
        ("True", int),
        ("nan", float),
        ("1e999", float),
        ("-1", float),
        ("maybe", bool),
        ("[]", list[int]),
        ("1,1", list[int]),
    ],
)
def test_convert_parameter_rejects_invalid_values(value, value_type):
    with pytest.raises(ValueError, match=r"^name must"):
        convert_parameter("name", value, value_type)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0.1, 0.3,1,", ["0.1", "0.3", "1"]),
        ("[64, 256]", ["64", "256"]),
        ("[1, 2],(3, 4)", ["[1, 2]", "(3, 4)"]),
        ("[[1, 2], [3]]", ["[1, 2]", "[3]"]),
        ("=SUM(A1,A2),b", ["=SUM(A1,A2)", "b"]),
    ],
)
def test_parse_list_splits_at_top_level_commas(text, expected):
    assert parse_list(text) == expected


def test_parse_parameters_returns_supported_annotated_assignments():
    cell = "n: int = 5\nfraction: float = 1 / 3\nother = 2\noptional: str | None = None\nunassigned: int"
    assert parse_parameters(cell) == {"n": (int, 5), "fraction": (float, "1 / 3")}


def test_check_parameters_recovers_annotations_from_cell_sources():
    """Clear `__annotations__` to simulate Python 3.14, which retains only a notebook's last annotation."""
    pytest.importorskip("IPython", "8", "older versions run only on Pythons that keep the annotations")
    cells = [
        "flag: bool = True\nsizes: list[int] = [1]\nn: int = 2",
        "not Python at all",
        "flag, sizes, n = 'false', '[3, 4]', 10.0\n__annotations__ = {}",
        "from ntkcompanion._utils.parameters import check_parameters\ncheck_parameters()",
        "print('checked:', [flag, sizes, n])",
    ]
    program = (
        "from IPython import InteractiveShell; from traitlets.config import Config\n"
        "shell = InteractiveShell.instance(config=Config(HistoryManager={'enabled': False}))\n"
        f"for cell in {cells}: shell.run_cell(cell)"
    )
    result = subprocess.run(
        [sys.executable, "-c", program], cwd=PACKAGE_DIRECTORY.parent, capture_output=True
    )
    assert b"checked: [False, [3, 4], 10]" in result.stdout
