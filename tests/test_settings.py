from datetime import date

import pytest

from mhrisk import InputError
from mhrisk.settings_file import load_settings
from tests.support import write_study


def test_overrides_are_toml_or_a_bare_word(tmp_path):
    overrides = ["windows.days=14", "windows.anchor=enrolment", "windows.as_of=2020-02-28", "model.params.num_leaves=4"]
    settings = load_settings(write_study(tmp_path, "[windows]\ndays = 7\ninactivity_days = 9"), overrides)
    assert settings.windows.model_dump() == {
        "days": 14,
        "inactivity_days": 9,
        "anchor": "enrolment",
        "as_of": date(2020, 2, 28),
    }
    assert settings.model.params == {"num_leaves": 4}


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("windows.dayz=14", "unknown setting windows.dayz; did you mean days?"),
        ("streams.wear.value=[]", "did you mean values?"),
        ("colour=red", "unknown setting colour"),
        ("windows.days=0", "windows.days: Input should be greater"),
        ("windows.days=true", "windows.days"),
        ("windows.as_of=2020", "expected a date"),
        ("windows.days", "expected KEY=VALUE"),
        ("participants.timezone=Mars/Olympus", "IANA"),
        ("reading.encoding=klingon", "expected an encoding"),
        ("tables.glucoze.file=x", "tables.glucoze"),
        ("streams.glucose.values=[]", "built-in"),
        ("streams.wear.active_if=steps", "a comparison"),
        ("labels.score=phq9", "cutoff"),
        ("model={threshold=0.4, share_flagged=0.1}", "only one"),
    ],
)
def test_a_bad_setting_is_named(override, message, tmp_path):
    with pytest.raises(InputError) as error:
        load_settings(tmp_path, [override])
    assert message in str(error.value)


def test_broken_toml_gives_its_line(tmp_path):
    with pytest.raises(InputError, match="line 2"):
        load_settings(write_study(tmp_path, "[windows]\ndays = = 3"))
