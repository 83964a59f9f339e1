import pytest

from marl_agents.teams import Member, Team, find_team, write_json
from marl_envs import DataError


def saved(folder, **members):
    folder.mkdir(parents=True)
    Team(folder, "a-v0", {}, members).save()
    return find_team(str(folder))


def test_adapters_refuse_a_base_folder_whose_weights_have_changed(tmp_path):
    (weights := tmp_path / "model.safetensors").write_bytes(b"a" * 200_000)
    team = saved(tmp_path / "run", a=Member(str(tmp_path), "./a"))
    weights.write_bytes(b"a" * 200_000)
    assert team.base_options(team.members["a"]) == {}
    weights.write_bytes(b"a" * 199_999 + b"b")
    with pytest.raises(DataError, match="have changed since the adapters"):
        team.base_options(team.members["a"])


def test_adapters_pin_a_hub_model_to_its_commit(tmp_path):
    team = saved(tmp_path / "run", a=Member("owner/name", "./a", base="c0ffee"), old=Member("owner/name", "./old"))
    assert [team.base_options(member) for member in team.members.values()] == [{"revision": "c0ffee"}, {}]


def test_an_unfinished_extension_is_later_than_the_old_final_weights(tmp_path):
    for name in ("final", "checkpoint-2"):
        saved(tmp_path / name)
    write_json(tmp_path / "result.json", {"steps": 2})
    assert find_team(str(tmp_path)).folder.name == "final"
    saved(tmp_path / "checkpoint-10")
    assert find_team(str(tmp_path)).folder.name == "checkpoint-10"
