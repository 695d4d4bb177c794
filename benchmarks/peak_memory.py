"""The peak memory of a benchmark process, on Linux."""

import re
from pathlib import Path


def get_peak_bytes():
    """Return this process's peak resident memory. `getrusage` would include the parent's."""
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
