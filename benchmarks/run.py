"""Time the package and its peers in separate processes, and check that their outputs agree."""

import argparse
import json
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from cases import make_additional_cases, make_main_cases, make_scaling_cases
from machine import read_cpu_info
from processes import BENCHMARK_DIRECTORY, CPU_ONLY_MODULES, Runner, make_environment

from ntkcompanion._utils.devices import choose_device
from ntkcompanion._utils.markdown import format_markdown_table
from ntkcompanion.exceptions import InputError

REFERENCE_LABEL, BASELINE_LABEL = "ntkcompanion", "baseline checkout"
DETAIL_COLUMNS = ["Work", "Code", "ms", "Time ratio", "Peak GB", "Of product rate", "Relative error"]
SUMMARY_COLUMNS = ["Work", "ms", "Fastest peer", "Its time ratio", "Baseline's time ratio"]


def iter_implementations(case, options):
    """Yield the label, the implementation and the package's checkout for each selected implementation."""
    excluded_labels = [*options.without, *(case.slow_peers if options.short else ())]
    for label, implementation in case.implementations.items():
        if label not in excluded_labels:
            is_on_cpu = options.device != "cpu" and implementation.startswith(CPU_ONLY_MODULES)
            yield label + ", on the CPU" * is_on_cpu, implementation, BENCHMARK_DIRECTORY.parent
    if options.baseline:
        yield BASELINE_LABEL, case.implementations[REFERENCE_LABEL], options.baseline


def measure_case(case, options):
    """Return the `Measurement` of each selected implementation of `case`, by label.

    The implementations alternate, so that a change in the machine's speed affects them all.
    """
    round_count, max_seconds = (3, 4) if options.short else (9, 10)
    runners, measurements = {}, {}
    with tempfile.TemporaryDirectory() as directory, ExitStack() as stack:
        inputs_path = Path(directory) / "inputs.npz"
        np.savez(inputs_path, **{name: np.asarray(value) for name, value in case.inputs().items()})
        for label, implementation, checkout in iter_implementations(case, options):
            try:
                runners[label] = stack.enter_context(
                    Runner(case, implementation, inputs_path, options, checkout)
                )
            except ChildProcessError as error:
                if label != BASELINE_LABEL:  # an earlier checkout may lack the function
                    sys.exit(f"{error}\n{case.title}: {label} failed")
                print(f"{case.title}: {label} failed: {str(error).splitlines()[-1]}", file=sys.stderr)
        for _ in range(round_count):
            for label, runner in runners.items():
                if runner.elapsed_seconds < max_seconds:
                    measurements[label] = runner.run_round()
    return measurements


def format_milliseconds(seconds):
    return f"{1e3 * seconds:,.0f}" if seconds >= 0.1 else f"{1e3 * seconds:.3g}"


def iter_detail_rows(case, measurements, rates):
    """Yield a row of `DETAIL_COLUMNS` per measurement. Exit if an output differs from ntkcompanion's."""
    reference = measurements[REFERENCE_LABEL]
    for label, (seconds, peak_bytes, output) in measurements.items():
        if output.shape != reference.output.shape:
            sys.exit(f"{case.title}: {label}'s output has shape {output.shape}, not {reference.output.shape}")
        relative_error = np.abs(output - reference.output).max() / np.abs(reference.output).max()
        if not relative_error <= case.tolerance:
            sys.exit(f"{case.title}: {label}'s relative error {relative_error:.2g} exceeds {case.tolerance}")
        rate_fraction = case.flops / seconds / rates["float32" if case.is_chaotic else "float64"]
        is_reference = label == REFERENCE_LABEL
        yield [
            case.title if is_reference else "",
            label,
            format_milliseconds(seconds),
            "" if is_reference else f"{seconds / reference.seconds:.2f}×",
            f"{peak_bytes / 1e9:.2f}",
            f"{rate_fraction:.0%}" if rate_fraction else "",
            "" if is_reference else f"{relative_error:.0e}",
        ]


def make_summary_row(case, measurements):
    """Return a row of `SUMMARY_COLUMNS`, with the times of the fastest peer and the baseline over ours."""
    seconds = measurements[REFERENCE_LABEL].seconds
    ratios = {label: f"{measurement.seconds / seconds:.2f}×" for label, measurement in measurements.items()}
    peers = measurements.keys() - {REFERENCE_LABEL, BASELINE_LABEL}
    fastest_peer = min(peers, key=lambda label: measurements[label].seconds, default="")
    cells = [fastest_peer, ratios.get(fastest_peer, ""), ratios.get(BASELINE_LABEL, "")]
    return [case.title, format_milliseconds(seconds), *cells]


def make_case_groups(device):
    cases = make_main_cases(device) | make_additional_cases()
    return {name: [case] for name, case in cases.items()} | {"scaling": make_scaling_cases()}


def parse_options(argv=None):
    """Parse `argv`. The default of `names` is every case, or the main cases with --short."""
    all_names = list(make_case_groups("cpu"))
    parser = argparse.ArgumentParser(description=__doc__)
    add_argument = parser.add_argument
    add_argument("names", nargs="*", help=f"any of: {', '.join(all_names)} (default: all)")
    add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    add_argument("--peers", type=Path, help="the directory of the peers' environments (default: this Python)")
    add_argument("--without", nargs="*", default=[], metavar="LABEL", help="peers to exclude")
    add_argument("--baseline", type=Path, metavar="CHECKOUT", help="also time the package in this checkout")
    add_argument("--avx2", action="store_true", help="restrict the package and its peers to AVX2")
    add_argument(
        "--short", action="store_true", help="only the main cases and fastest peers, with fewer runs"
    )
    add_argument("--cpu-time", action="store_true", help="measure CPU time on one core, on a busy machine")
    options = parser.parse_args(argv)
    if unknown_names := [name for name in options.names if name not in all_names]:
        parser.error(f"unknown names {unknown_names}; choose from {', '.join(all_names)}")
    if options.baseline and not (options.baseline / "ntkcompanion" / "__init__.py").is_file():
        parser.error(f"--baseline {options.baseline} does not contain the package ntkcompanion")
    if options.avx2 and "avx2" not in read_cpu_info().get("flags", "").split():
        parser.error("--avx2 needs a processor with AVX2")
    if options.cpu_time and options.device != "cpu":
        parser.error("--cpu-time needs --device cpu")
    try:
        choose_device(options.device)
    except InputError:
        parser.error("--device cuda needs a CUDA GPU")
    options.names = options.names or (list(make_main_cases("cpu")) if options.short else all_names)
    return options


def main():
    options = parse_options()
    command = [sys.executable, BENCHMARK_DIRECTORY / "machine.py", options.device]
    machine = json.loads(subprocess.check_output(command, env=make_environment(options)))
    print(machine["description"])
    print(", ".join(f"{dtype}: {rate / 1e9:,.0f} GFLOP/s" for dtype, rate in machine["rates"].items()))
    print("\n" + format_markdown_table(DETAIL_COLUMNS, []), flush=True)
    groups, summary_rows = make_case_groups(options.device), []
    for case in (case for name in options.names for case in groups[name]):
        measurements = measure_case(case, options)
        for row in iter_detail_rows(case, measurements, machine["rates"]):
            print(f"| {' | '.join(row)} |", flush=True)
        if len(measurements) > 1:
            summary_rows.append(make_summary_row(case, measurements))
    if summary_rows:
        print("\n" + format_markdown_table(SUMMARY_COLUMNS, summary_rows))


if __name__ == "__main__":
    main()
