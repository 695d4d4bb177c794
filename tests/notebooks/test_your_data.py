"""End-to-end tests of `ntkcompanion run beyond/your_data` on input files."""

import html
import json
import re

import numpy as np
import pandas as pd
import pytest

from ntkcompanion._cli.main import main
from ntkcompanion.seeding import generator

pytestmark = pytest.mark.slow

COLUMN_NAMES = ["=1+1", r"$\frac$ 重さ", "<b>a|b</b>", "\x1b[31mred", "prediction", "*rent*"]


def run_notebook(path, **parameters):
    """Run the notebook on `path` with small networks, and return the exit code and the output directory."""
    parameters = {"data": path, "m": 32, "steps": 100, "mus": "0.5,5"} | parameters
    options = [argument for name, value in parameters.items() for argument in ("-p", name, str(value))]
    output_directory = path.parent / "out"
    return main(["run", "beyond/your_data", *options, "--out", str(output_directory)]), output_directory


def read_markdown_outputs(output_directory):
    cells = json.loads((output_directory / "beyond/your_data.ipynb").read_bytes())["cells"]
    outputs = [output for cell in cells for output in cell.get("outputs", [])]
    assert not [output for output in outputs if output.get("name") == "stderr"]
    return "\n".join("".join(output.get("data", {}).get("text/markdown", "")) for output in outputs)


def test_run_predicts_heterogeneous_table_and_escapes_user_text(tmp_path, capsys):
    """Cover mixed scales, categories, identifiers, missing values, a constant, an offset and noise σ = 50."""
    rng = generator(0, "your data")
    a, b = rng.uniform(-1, 1, (2, 1200))
    kind = rng.choice(["@north", "<i>south</i>"], 1200)
    y = 1e6 + 300 * np.sin(3 * a) + 400 * b**2 + 200 * (kind == "@north") + 50 * rng.normal(size=1200)
    constant = np.where(rng.random(1200) < 0.1, np.nan, 7)
    columns = [[f"=A{i}" for i in range(1200)], 5e4 + 1e3 * a, 1e-4 * b, kind, constant, y]
    frame = pd.DataFrame(dict(zip(COLUMN_NAMES, columns, strict=True)))
    frame.loc[600:, "*rent*"] = np.nan
    frame.to_csv(tmp_path / "table.csv", sep=";", decimal=",", index=False, encoding="utf-8-sig")

    exit_code, output_directory = run_notebook(tmp_path / "table.csv", centers=300, n=200)
    terminal, markdown = capsys.readouterr().out, read_markdown_outputs(output_directory)
    assert exit_code == 0
    normalized = " ".join(terminal.split())
    assert "No target was named, so it is '*rent*'" in normalized and "Left out '=1+1': names" in normalized
    assert "Gradient boosting explains" in normalized and "better than linear ridge" in normalized
    assert 45 < float(re.search(r"\| NTK\+ℓ2 \| .*\] \| ([\d.]+) \|", markdown)[1]) < 65

    predictions = pd.read_csv(output_directory / "predictions.csv")
    assert predictions.line.tolist() == list(range(602, 1202))
    assert np.std(predictions.prediction - y[600:]) < 65
    assert 0.9 < np.mean((predictions.lower_95 <= y[600:]) & (y[600:] <= predictions.upper_95)) < 0.98

    assert "\x1b[31m" not in terminal + markdown
    assert not [text for text in [*COLUMN_NAMES[1:3], "*rent*", "<i>"] if text in markdown]
    assert predictions["'=1+1"][0] == "'=A600"
    assert set(predictions[COLUMN_NAMES[3]]) == {"'@north", "<i>south</i>"}
    assert "\n'=1+1," in (output_directory / "columns.csv").read_text(encoding="utf-8")


def test_run_classifies_text_target(tmp_path, capsys):
    rng = generator(0, "your classes")
    x = rng.uniform(0, 3, 900)
    classes = np.array(["<b>low</b>", "middle", "high"])[
        (x + 0.2 * rng.normal(size=900)).clip(0, 2).astype(int)
    ]
    frame = pd.DataFrame({"x": x, "grade": np.where(np.arange(900) < 400, classes, None)})
    frame.to_parquet(tmp_path / "table.parquet")

    exit_code, output_directory = run_notebook(tmp_path / "table.parquet")
    assert exit_code == 0 and "in the right class" in " ".join(capsys.readouterr().out.split())
    assert "<b>" not in read_markdown_outputs(output_directory)
    predictions = pd.read_csv(output_directory / "predictions.csv")
    possible = predictions.possible_95.str.split(" | ", regex=False)
    assert np.mean(predictions.prediction == classes[400:]) > 0.85  # the noise alone misclassifies about 11%
    is_covered = [label in candidates for label, candidates in zip(classes[400:], possible, strict=True)]
    assert 0.9 < np.mean(is_covered) < 0.99


def test_run_reports_all_table_errors_together(tmp_path, capsys):
    (tmp_path / "table.csv").write_text("x,y\n1,2\nlots,3\n4,5\n6,7,8\n")
    assert run_notebook(tmp_path / "table.csv")[0] == 1
    message = capsys.readouterr().err
    assert "line 5: 3 cells" in message and "column 1 ('x'), line 3: 'lots' is not a number" in message


def read_stdout(capsys):
    return " ".join(capsys.readouterr().out.split())


def test_run_reports_duplicate_rows_and_keeps_interval_coverage(tmp_path, capsys):
    rng = generator(0, "duplicate rows")
    X = rng.normal(size=(1300, 4))
    y = np.sin(2 * X[:, 0]) + X[:, 1] ** 2 + X[:, 2] + 1.5 * rng.normal(size=1300)
    frame = pd.DataFrame(X).assign(y=np.where(np.arange(1300) < 300, y, np.nan))
    pd.concat([frame[:300], frame]).to_csv(tmp_path / "table.csv", index=False)

    exit_code, output_directory = run_notebook(tmp_path / "table.csv", target="y")
    terminal = read_stdout(capsys)
    assert exit_code == 0 and "Duplicate rows: 300." in terminal
    predictions = pd.read_csv(output_directory / "predictions.csv")
    assert 0.9 < np.mean((predictions.lower_95 <= y[300:]) & (y[300:] <= predictions.upper_95)) < 0.98
    explained = float(re.search(r"\(NTK\+ℓ2\) explains ([\d.]+)%", terminal)[1]) / 100
    assert explained == pytest.approx(
        1 - np.mean((predictions.prediction - y[300:]) ** 2) / y.var(), abs=0.12
    )


def test_report_lists_every_column_without_cell_values_or_directories(tmp_path, capsys):
    rng = generator(0, "report")
    names = [f"{'the concentration at the roadside station, ' * 2}sensor {j}" for j in range(15)]
    frame = pd.DataFrame(rng.normal(size=(120, 15)), columns=names)
    frame = frame.mask(np.arange(120)[:, None] < np.arange(15))
    frame["doctor"] = rng.choice(["Okonkwo", "Lindqvist", "withheld"], 120)
    frame["y"] = np.where(np.arange(120) % 6, frame[names[0]] + 5, -20077)
    path = tmp_path / "confidential" / "table.csv"
    path.parent.mkdir()
    frame.to_csv(path, index=False)

    exit_code, output_directory = run_notebook(path, missing="-998,withheld")
    terminal = read_stdout(capsys)
    assert exit_code == 0 and "Okonkwo" in terminal
    assert re.search(r"Check 'y': the repeated extreme -20077 .* list it in missing", terminal)
    report = html.unescape((output_directory / "report.html").read_text("utf-8"))
    assert re.findall(r"<tr><td>(.*?)</td>", report) == list(frame.columns)
    assert "a repeated extreme value may be a code" in report
    assert report.count("<img") == 2 and "Whatever scatter" not in report
    text = re.sub('src="data:[^"]*"', "", report)
    private_values = ["Okonkwo", "Lindqvist", "withheld", "20077", "confidential", tmp_path.name]
    assert [value for value in private_values if value in text] == []


@pytest.mark.parametrize(
    ("class_count", "categories", "expected"),
    [
        (2, "", "two values, so they are read as classes.*in the right class"),
        (3, "", "read as numbers, for regression.*add 'y' to categories.*of the variance"),
        (3, "y", "read as classes. For regression.*in the right class"),
    ],
)
def test_run_reports_task_type_for_integer_target(tmp_path, capsys, class_count, categories, expected):
    x = generator(0, "integer target").uniform(0, class_count, 80)
    pd.DataFrame({"x": x, "y": x.astype(int)}).to_csv(tmp_path / "table.csv", index=False)
    assert run_notebook(tmp_path / "table.csv", categories=categories)[0] == 0
    assert re.search(expected, read_stdout(capsys))


def test_run_reports_linear_ridge_advantage_on_linear_target(tmp_path, capsys):
    rng = generator(0, "linear table")
    X = rng.normal(size=(120, 60))
    np.savez(tmp_path / "table.npz", X=X, y=X @ rng.normal(size=60) + 0.01 * rng.normal(size=120))
    assert run_notebook(tmp_path / "table.npz")[0] == 0
    terminal = read_stdout(capsys)
    assert "linear ridge regression explains 99.9%" in terminal and "worse than linear ridge" in terminal
