"""Subcommand handlers. Each returns whether it succeeded, and its docstring is its `--help` text.

Imports are local, so that `--help` and `list` load neither NumPy nor torch.
"""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from .._utils.files import PACKAGE_DIRECTORY, ROOT_DIRECTORY, prepare_directory
from .._utils.parameters import convert_parameter
from .._utils.settings import Settings, use_settings
from ..exceptions import InputError
from .catalog import find_notebooks
from .plan import plan_jobs
from .user_notebook import select_notebooks

THEOREM_CLAIMS = "theorem_claims"  # the only recorded table that is computed by executing notebooks
DEFAULT_STORE = Path("runs/store")


def handle_list(arguments: Namespace) -> bool:
    """List the notebooks in reading order. With a NAME, also list their parameters."""
    for notebook in select_notebooks(arguments.names, skip_invalid=True):
        print(f"{notebook.name:<50}  {notebook.title}")
        if arguments.names:
            paper_values = notebook.settings.get("paper", {})
            for name, parameter in notebook.parameters.items():
                suffix = f"    (paper: {paper_values[name]!r})" if name in paper_values else ""
                print(f"    {name} = {parameter.default!r}{suffix}")
    return True


def handle_run(arguments: Namespace) -> bool:
    """Execute notebooks with papermill and print their verdicts."""
    if len(arguments.sweep) > 1:
        names = ", ".join(name for name, _ in arguments.sweep)
        raise InputError(f"--sweep takes one parameter, got {names}; set the others with -p")
    notebooks = select_notebooks(arguments.names)
    jobs = plan_jobs(notebooks, arguments.profile, dict(arguments.p), *arguments.sweep)
    process_count = _get_process_count(arguments)
    from .run import run_jobs
    from .verdicts import get_claim_key

    claim_key = "" if arguments.claim is None else get_claim_key(notebooks, arguments.claim)
    if arguments.profile == "paper":  # a single sweep uses every core, so the notebooks run sequentially
        settings = replace(_make_sweep_settings(arguments, DEFAULT_STORE), jobs=process_count)
        return run_jobs(jobs, arguments.out, 1, settings, claim_key)
    return run_jobs(jobs, arguments.out, process_count, _make_sweep_settings(arguments, None), claim_key)


def handle_update(arguments: Namespace) -> bool:
    """Regenerate a checkout's stored notebooks, figures, ledger and gallery."""
    from .update import update_notebooks

    if ROOT_DIRECTORY == PACKAGE_DIRECTORY:
        raise InputError(f"update requires a checkout, but {PACKAGE_DIRECTORY} is installed; use `run`")
    uncached_settings = Settings(jobs=Settings.from_environment().jobs)
    return update_notebooks(find_notebooks(arguments.names), _get_process_count(arguments), uncached_settings)


def handle_record(arguments: Namespace) -> bool:
    """Compute the paper-scale tables. Only theorem_claims requires Jupyter."""
    from .._utils.validation import require_choice
    from ..experiments._registry import TABLES, find_missing_datasets, record_table
    from ..experiments.records import RESULTS_DIRECTORY, require_replaceable

    output_directory = arguments.out or RESULTS_DIRECTORY
    replications = None
    if arguments.replications is not None:
        replications = convert_parameter("--replications", arguments.replications, int)
        if output_directory.resolve() == RESULTS_DIRECTORY.resolve():
            raise InputError(
                f"--replications={replications} would overwrite the committed tables in {RESULTS_DIRECTORY}; "
                "set --out to another directory"
            )
    if not arguments.out and ROOT_DIRECTORY == PACKAGE_DIRECTORY:
        raise InputError("--out is required when record runs outside a checkout")
    choices = list(TABLES) if replications else [*TABLES, THEOREM_CLAIMS]
    table_names = arguments.tables or choices
    for name in table_names:
        require_choice("TABLE", name, choices)
    process_count = _get_process_count(arguments)
    settings = _make_sweep_settings(arguments, DEFAULT_STORE)
    prepare_directory(output_directory)
    for name in table_names:
        require_replaceable(name, output_directory)

    for name in table_names:
        if not arguments.tables and (missing := find_missing_datasets(name)):
            print(f"Skipped {name}: build {', '.join(missing)} first; see data/README.md", flush=True)
            continue
        if name == THEOREM_CLAIMS:
            from .theorem_claims import record_theorem_claims

            record_theorem_claims(name, arguments.device, process_count, settings, output_directory)
        else:
            with use_settings(replace(settings, jobs=process_count)):
                record_table(name, arguments.device, output_directory, replications)
        print(f"Recorded {output_directory / name}.csv", flush=True)
    return True


def handle_recompute(arguments: Namespace) -> bool:
    """Recompute ROW of a recorded TABLE from its seeds, and report whether the values agree."""
    from ..experiments._row_check import recompute_row

    with use_settings(Settings()):  # no scheduler and no result cache
        recomputation = recompute_row(arguments.table, arguments.row, arguments.device)
    print(recomputation)
    return recomputation.agrees


def _get_process_count(arguments: Namespace) -> int:
    from joblib import cpu_count

    return cpu_count() if arguments.jobs is None else convert_parameter("--jobs", arguments.jobs, int)


def _make_sweep_settings(arguments: Namespace, default_store: Path | None) -> Settings:
    """Return the sweep settings, after checking that --scheduler is reachable and --store is writable."""
    if arguments.scheduler:
        from ..sweep._cluster import Cluster

        Cluster(arguments.scheduler).close()
    store = arguments.store or default_store
    if store:
        prepare_directory(store)
    return Settings(store=store, jobs=Settings.from_environment().jobs, scheduler=arguments.scheduler)
