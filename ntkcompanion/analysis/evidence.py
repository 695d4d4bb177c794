"""Selection of live or recorded results for a claim that requires the paper's scale."""

from typing import NamedTuple

import pandas as pd

from ..experiments._experiment import Experiment
from ..experiments.records import Record, require_record


class Evidence(NamedTuple):
    """The `rows` on which to evaluate a claim, and their source `records`, which is empty for live rows."""

    rows: pd.DataFrame
    records: list[Record]


def get_paper_size_evidence(**runs: tuple[Experiment, pd.DataFrame]) -> Evidence:
    """Return the live rows if all `runs` match their recorded parameters, and otherwise the recorded rows.

    Each keyword is the name of a recorded table, and its value is the live experiment with its rows. The two
    sources are never mixed, because their replications would not be paired.
    """
    records = [require_record(name) for name in runs]
    pairs = zip(runs.values(), records, strict=True)
    if all(experiment.matches_parameters(record.parameters) for (experiment, _), record in pairs):
        return Evidence(pd.concat(rows for _, rows in runs.values()), [])
    return Evidence(pd.concat(record.rows for record in records), records)
