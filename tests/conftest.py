import os

import pytest
import torch
from hypothesis import settings

from ntkcompanion._utils.settings import (
    JOBS_VARIABLE,
    NOTEBOOK_VARIABLE,
    OUTPUT_VARIABLE,
    SCHEDULER_VARIABLE,
    STORE_VARIABLE,
)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

for variable in (NOTEBOOK_VARIABLE, OUTPUT_VARIABLE, SCHEDULER_VARIABLE, STORE_VARIABLE):
    os.environ.pop(variable, None)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")


@pytest.fixture(autouse=True)
def _single_process_sweeps(monkeypatch):
    monkeypatch.setenv(JOBS_VARIABLE, "1")
