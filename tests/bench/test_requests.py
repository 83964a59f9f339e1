import pytest

from marl_bench.runner.requests import read_settings, train_flags
from marl_envs import UsageError


def flags_of(path, text):
    path.write_text(text, encoding="utf-8")
    return train_flags(read_settings(path), path)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.yaml", "beta: 1\nbeta: 2", "line 2: beta is given twice"),
        ("a.json", '{"beta": 1, "beta": 2}', "'beta' is given twice"),
        ("a.json", '{"roles": {"lead": {"temperature": 1, "temperature": 2}}}', "'temperature' is given twice"),
        ("a.toml", "beta = 1\nbeta = 2\n", "line 2"),
        ("a.yaml", "learning-rate: 1\nlearning_rate: 2", "learning_rate is given twice"),
        ("a.yaml", "beta: 1\nset: {beta: 2}", "beta is given twice"),
        ("a.yaml", "steps: 1\nmax_steps: 2", "steps is given twice"),
        ("a.yaml", "level: 1\nenv_arg: {level: 2}", "level is given twice"),
    ],
)
def test_a_setting_given_twice_in_a_file_is_refused(tmp_path, name, text, cause):
    with pytest.raises(UsageError, match=f"{name}.*{cause}"):
        flags_of(tmp_path / name, text)


def test_a_yaml_anchor_may_be_overridden(tmp_path):
    text = "roles:\n  lead: &both {temperature: 1}\n  browser: {<<: *both, temperature: 2}"
    assert flags_of(tmp_path / "a.yaml", text)["set"]["roles"]["browser"] == {"temperature": 2}


def test_whole_numbers_are_read_as_spreadsheets_and_scripts_write_them(tmp_path):
    assert flags_of(tmp_path / "a.json", '{"steps": "9", "level": 2.0}') == {"steps": 9, "level": 2, "set": {}}
    for odd in ("2.5", "true"):
        with pytest.raises(UsageError, match="steps"):
            flags_of(tmp_path / "a.yaml", f"steps: {odd}")
