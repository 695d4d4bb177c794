"""Time one implementation in this process, one round at a time. processes.py starts this script.

The implementation takes the device and the case's inputs, and returns `run_workload(is_warmup)`. The warm-up
is a short run that triggers compilation. An implementation that runs only a fraction of a repetitive workload
sets `run_workload.work_fraction`. This script needs only NumPy, which every peer's environment has.

Standard output receives pickles: the warm-up's output, and then a round's result for each line of input.
"""

import argparse
import importlib
import os
import pickle
import sys
import time
from pathlib import Path

from peak_memory import get_peak_bytes

MIN_ROUND_SECONDS = 0.3

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("implementation", help="MODULE:FUNCTION in implementations/")
parser.add_argument("inputs_path", type=Path)
parser.add_argument("--device", default="cpu")
parser.add_argument("--core", type=int, help="the core to pin this process to")
parser.add_argument("--cpu-time", action="store_true")
arguments = parser.parse_args()
if arguments.core is not None:
    os.sched_setaffinity(0, {arguments.core})
results = os.fdopen(os.dup(1), "wb")
os.dup2(2, 1)  # what a library prints must not mix with the pickles

import numpy as np  # noqa: E402 - its threads must start after the process is pinned

module, function = arguments.implementation.split(":")
with np.load(arguments.inputs_path) as archive:
    data = {name: array if array.ndim else array.item() for name, array in archive.items()}
prepare_workload = getattr(importlib.import_module(f"implementations.{module}"), function)
run_workload = prepare_workload(arguments.device, **data)
pickle.dump(np.asarray(run_workload(True), dtype=float).tolist(), results)
results.flush()

get_time = time.process_time if arguments.cpu_time else time.perf_counter
for _ in sys.stdin:
    times = []
    while sum(times) < MIN_ROUND_SECONDS:
        start_time = get_time()
        output = np.asarray(run_workload(False), dtype=float)
        times.append(get_time() - start_time)
    seconds = float(np.median(times)) / getattr(run_workload, "work_fraction", 1)
    pickle.dump((seconds, get_peak_bytes(), output.tolist()), results)
    results.flush()
