"""The specification of a sweep's computation, which is sent to workers and determines the cache key."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field

import torch

from .._utils.devices import choose_device
from .._utils.threads import limit_to_one_thread
from ..exceptions import Refusal, WorkerError
from . import _code_version
from ._cache import Row

# function(tasks, device, **arguments) returns a list of rows for each task. Rows hold plain Python values.
TaskFunction = Callable[..., list[list[Row]]]


@dataclass(frozen=True)
class TaskSpec:
    """The `function`, keyword `arguments` and `device` that are common to all tasks of a sweep."""

    function: TaskFunction
    arguments: Row
    device: torch.device
    default_dtype: torch.dtype = field(default_factory=torch.get_default_dtype)  # that of the caller

    def make_cache_key(self) -> list[object]:
        """Return every input of a result other than its task, given that `function` is from this package."""
        version = _code_version.LOADED_VERSION
        if changed_names := _format_mismatched_names(version, _code_version.read_code_version()):
            raise Refusal(
                f"{changed_names} changed on disk after this process started, so results could be cached "
                "under the wrong code version; restart the process"
            )
        name = f"{self.function.__module__}.{self.function.__qualname__}"
        return [name, self.arguments, self.device.type, version, _get_torch_precision()]

    def compute_rows(
        self, tasks: list[Row], *, single_threaded: bool, expected_version: dict[str, str] | None
    ) -> list[list[Row]]:
        """Return the rows of each of `tasks`, after checking this process against any `expected_version`."""
        version = _code_version.LOADED_VERSION
        if expected_version and (mismatched_names := _format_mismatched_names(expected_version, version)):
            raise WorkerError(
                f"a worker has a different version of {mismatched_names}; install the same version on every "
                "machine, and restart the workers"
            )
        torch.set_default_dtype(self.default_dtype)
        with limit_to_one_thread() if single_threaded else nullcontext():
            return self.function(tasks, choose_device(self.device), **self.arguments)


def _get_torch_precision() -> list[str]:
    """Return torch's process-wide settings that change the precision of a result."""
    backends = (torch.backends.cuda, torch.backends.mkldnn)
    return [str(torch.get_default_dtype()), *(backend.matmul.fp32_precision for backend in backends)]


def _format_mismatched_names(expected: dict[str, str], actual: dict[str, str]) -> str:
    """Return the comma-separated keys whose values differ between `expected` and `actual`."""
    return ", ".join(sorted(name for name in expected | actual if expected.get(name) != actual.get(name)))
