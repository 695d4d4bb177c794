import pytest

from ntkcompanion._cli.plan import get_sweep_directory_name, plan_jobs
from ntkcompanion.exceptions import InputError


@pytest.mark.parametrize("list_text", ["", "a,a", "a,A", "a/b,a:b"])
def test_plan_jobs_rejects_empty_or_colliding_sweep_values(notebook_factory, list_text):
    with pytest.raises(InputError, match="distinct values"):
        plan_jobs([notebook_factory()], sweep=("data", list_text))


def test_get_sweep_directory_name_sanitizes_and_truncates_path():
    assert get_sweep_directory_name({"data": "../my tables/a.csv"}) == "data=.._my_tables_a.csv"
    assert len(get_sweep_directory_name({"data": "long/" * 100})) < 100
