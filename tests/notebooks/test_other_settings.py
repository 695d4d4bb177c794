"""Under non-default parameters, verdicts stay valid and every cell is idempotent."""

import copy

import nbformat
import papermill
import pytest

from ntkcompanion._cli.catalog import Notebook, find_notebooks
from ntkcompanion._cli.verdicts import get_claims
from ntkcompanion.report._claim import RECORDED, THIS_RUN

# Small, atypical values. A notebook receives the parameters that it declares.
COMMON_OVERRIDES = {"seed": 5, "replications": 3, "network_replications": 1, "steps": 20, "curve_steps": 20}
NOTEBOOK_OVERRIDES = {
    "start_here": {"m": 200, "sigma": 0},
    "regularization/lemma_3_1": {"n": 60, "m": 2000, "dimensions": [4, 40]},
    "regularization/theorem_3_2": {"sizes": [25, 50, 100], "dimensions": [10]},
    "regularization/theorem_4_1": {"sizes": [8, 16], "larger_sizes": [32, 64], "m": 100, "widths": [50, 200]},
    "regularization/theorem_4_2": {"sizes": [25, 50, 100], "dimensions": [10]},
    "regularization/theorem_5_1": {"n": 10, "widths": [50, 100], "tau": 0.1},
    "regularization/theorem_5_2": {"sizes": [25, 50], "dimensions": [10], "m": 100},
    "regularization/minimax": {"sizes": [25, 50], "d": 10, "m": 100},
    "regularization/figure_1": {"n": 30, "m": 20, "sigmas": [0.7, 0.2]},
    "regularization/figure_2": {"n": 100, "sigmas": [0.3, 2]},
    "regularization/figure_3": {"target": "f1"},
    "regularization/figure_4": {"sigma": 0, "m": 20},
    "regularization/figure_5": {"n": 100, "sigmas": [0.2, 0.9]},  # at small n, k* ∝ 1/σ on any sample
    "implicit/lemma_3_2": {"m": 30, "widths": [10, 20], "gamma_0": 0.9},
    "implicit/lemma_3_3": {"m": 30, "start": "appendix"},
    "implicit/lemma_3_4": {"m": 30, "widths": [20, 40], "start": "appendix"},
    "implicit/lemma_3_5": {"n": 6, "degree": 40},
    "implicit/lemma_3_6": {"widths": [100, 400]},
    "implicit/lemma_3_7": {"sizes": [1, 8, 100], "m": 1000},
    "implicit/lemma_3_8": {"m": 50, "n": 5, "narrower": [10], "horizon": 0.5},
    "implicit/section_a_8": {"m": 50, "n": 5, "widths": [10]},
    "implicit/least_width": {"sizes": [5], "d": 3, "fall": 20},
    "implicit/figure_1": {"widths": [64], "epochs": 5},
    "beyond/why_interpolation_fails": {"sizes": [25, 50], "dimensions": [10, 12], "n": 10},
    "beyond/what_weight": {"sizes": [20, 60], "n": 7, "m": 20, "rate_width": 10, "sigma": 0, "tau": 0.1},
    "beyond/weight_decay_rate": {"sizes": [20, 60], "n": 7, "m": 10, "sigma": 0, "c": 2.0},
    "beyond/early_stopping": {"sizes": [30, 200], "widths": [2, 10], "sigma": 2},
    "beyond/deep_ntk": {"depths": [2], "widths": [8, 16], "sizes": [20, 40]},
    "beyond/implicit_ntk": {"widths": [50, 100], "sizes": [20, 40], "n": 10, "sigma": 0},
    "beyond/double_descent": {"n": 31, "datasets": ["fashion_mnist_0_1"], "network_widths": [12, 3]},
    "beyond/your_data": {"m": 16},
    "beyond/your_network": {"widths": [8, 16], "scales": [10], "n": 20, "optimizer": "rmsprop"},
    "homework_solutions": {"sizes": [20, 40]},
}
RATE_NOTEBOOKS = ["regularization/theorem_3_2", "regularization/theorem_4_2", "regularization/theorem_5_2"]


def run_every_cell_twice(stored, parameters):
    """Execute `stored` with `parameters`, and return it with the text of both runs of each code cell."""
    content = nbformat.from_dict(copy.deepcopy(stored.content))
    cells = []
    for cell in content.cells:
        cell.source = "".join(cell.source)
        if cell.cell_type == "code":
            cell.outputs = []
            is_parameters = "parameters" in cell.metadata.get("tags", [])
            cells += [cell] if is_parameters else [cell, nbformat.v4.new_code_cell(cell.source)]
    content.cells = cells
    executed = papermill.execute_notebook(
        content, None, parameters, kernel_name="python3", progress_bar=False
    )
    texts = {}
    for cell in executed.cells:
        assert not [output for output in cell.outputs if output.get("name") == "stderr"]
        text = "".join(output.get("text") or output.data["text/plain"] for output in cell.outputs)
        texts.setdefault(cell.source, []).append(text)
    return Notebook(stored.name, executed), texts


def test_overrides_cover_all_notebooks():
    assert [notebook.name for notebook in find_notebooks(list(NOTEBOOK_OVERRIDES))] == [
        n.name for n in find_notebooks()
    ]


@pytest.mark.slow
@pytest.mark.parametrize("name", NOTEBOOK_OVERRIDES)
def test_notebook_is_idempotent_and_verdicts_follow_overrides(name):
    (stored,) = find_notebooks([name])
    executed, texts = run_every_cell_twice(
        stored, stored.resolve_overrides("quick", COMMON_OVERRIDES | NOTEBOOK_OVERRIDES[name])
    )
    assert [source for source, runs in texts.items() if len(set(runs)) > 1] == []

    claims = {claim.key: claim for claim in get_claims(executed)}
    recorded = get_claims(stored, source=RECORDED)
    assert [claim for claim in claims.values() if claim.source == RECORDED] == recorded
    if "figure" in name:  # a value unchanged by seed and size was not measured by this run
        assert not set(map(str, claims.values())) & {str(c) for c in get_claims(stored, source=THIS_RUN)}
    if name in RATE_NOTEBOOKS:
        slopes = [claim for key, claim in claims.items() if "lope" in key and "d = 10" in key]
        assert slopes and "not reproduced" not in {claim.verdict for claim in slopes}
    if name == "regularization/figure_3":
        assert [claim.verdict for claim in claims.values()] == ["inconclusive"]
    if name == "regularization/figure_4":
        assert {claim.verdict for claim in claims.values() if claim not in recorded} == {"inconclusive"}
    if name == "start_here":
        assert [claim.verdict for key, claim in claims.items() if "penalty lowers" in key] == ["inconclusive"]
