"""Recording of the theorem notebooks' claims under the paper profile."""

from pathlib import Path

import pandas as pd

from .._utils.files import RUNS_DIRECTORY, make_run_directory
from .._utils.settings import Settings
from ..exceptions import Refusal
from ..experiments._registry import compute_and_save_record
from ..report._claim import THIS_RUN
from .catalog import find_notebooks
from .execute import Outcome, execute_jobs
from .plan import plan_jobs
from .run import report_failure
from .run_directory import RunDirectory
from .verdicts import make_claim_rows

_COLUMNS = ["notebook", "claim", "verdict", "measured", "threshold", "caveat"]


def record_theorem_claims(
    name: str, device: str, worker_count: int, settings: Settings, output_directory: Path
) -> None:
    """Execute the two papers' notebooks except figure_*, and save their claims as the table `name`."""
    paper_notebooks = find_notebooks(["regularization", "implicit"])
    notebooks = [notebook for notebook in paper_notebooks if not notebook.stem.startswith("figure")]
    jobs = plan_jobs(notebooks, "paper", {"device": device})
    failure_directory = RunDirectory(make_run_directory(RUNS_DIRECTORY), jobs)

    def handle_outcome(outcome: Outcome) -> Outcome:
        if outcome.failed:
            report_failure(outcome, failure_directory)
        return outcome

    def compute_rows() -> pd.DataFrame:
        outcomes = execute_jobs(jobs, worker_count, settings, handle_outcome)
        if failure_count := sum(outcome.failed for outcome in outcomes):
            raise Refusal(
                f"table {name} is unchanged, because {failure_count} of {len(jobs)} notebooks failed"
            )
        rows = [row for outcome in outcomes for row in make_claim_rows(outcome.notebook, {})]
        return pd.DataFrame([row for row in rows if row["source"] == THIS_RUN], columns=_COLUMNS)

    parameters = {notebook.name: notebook.resolve_overrides("paper", {}) for notebook in notebooks}
    compute_and_save_record(name, compute_rows, parameters, device, output_directory)
