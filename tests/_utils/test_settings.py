import pytest

from ntkcompanion._utils.settings import JOBS_VARIABLE, Settings, get_output_path, get_settings, use_settings
from ntkcompanion.exceptions import InputError


@pytest.mark.parametrize("is_empty", [True, False])
def test_settings_round_trip_through_environment(tmp_path, monkeypatch, is_empty):
    directory = tmp_path.resolve()
    settings = Settings() if is_empty else Settings(directory, "demo", directory / "store", 3, "an address")
    for name, value in settings.to_environment().items():
        monkeypatch.setenv(name, value)
    assert get_settings() == settings


def test_get_output_path_returns_none_outside_run(tmp_path):
    with use_settings(Settings(output=tmp_path)):
        get_output_path("figures/a.png").write_text("picture")
    assert (tmp_path / "figures/a.png").exists()
    assert get_output_path("figures/a.png") is None


def test_get_settings_names_invalid_variable(monkeypatch):
    monkeypatch.setenv(JOBS_VARIABLE, "many")
    with pytest.raises(InputError, match=JOBS_VARIABLE):
        get_settings()
