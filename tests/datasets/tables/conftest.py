import pytest

from ntkcompanion.datasets import read_table


@pytest.fixture
def text_reader(tmp_path):
    """Return a function that writes `content` to table.csv, and reads it with `read_table`."""

    def read_text(content, target="y", **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, target, **options)

    return read_text


@pytest.fixture
def column_reader(text_reader):
    """Return a function that reads a table with `cells` in the column `name`, and two numeric columns."""

    def read_column(cells, name="x", **options):
        rows = [f'"{cell}",{i * 7 % 5}.5,{i % 3}\n' for i, cell in enumerate(cells)]
        return text_reader(f"{name},other,y\n" + "".join(rows), **options)

    return read_column
