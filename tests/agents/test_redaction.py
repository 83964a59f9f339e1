import pytest

from marl_agents import evaluate, load_policies, write_episodes
from marl_agents.redaction import without_secrets
from marl_agents.teams import Member, Team
from marl_envs import make

SECRET = "made-up-key-0815"


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ("openai:m@https://me:p@ss@lab.test/v1", "openai:m@https://lab.test/v1"),
        ("https://me:a/b#c@lab.test:8/v1", "https://lab.test:8/v1"),
        ("https://lab.test/v1?version=2&api-key=abc", "https://lab.test/v1?version=2&api-key=***"),
        (f"Bearer {SECRET} was refused", "Bearer *** was refused"),
        ({"model_init_kwargs": {"token": "abc", "dtype": "auto"}}, {"model_init_kwargs": {"dtype": "auto"}}),
        ([{"hub_token": "abc", "model_init_kwargs.token": "abc", "Authorization": "abc"}], [{}]),
    ],
)
def test_secrets_are_taken_out(given, kept, monkeypatch):
    monkeypatch.setenv("LAB_API_KEY", SECRET)
    assert without_secrets(given) == kept == without_secrets(kept)


def test_what_only_resembles_a_secret_stays(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    settings = {"eos_token": "</s>", "max_tokens": 3, "report_to": "none", "data": "https://lab.test:8/@me/a.json"}
    assert without_secrets(settings) == settings


def test_teams_and_episodes_are_stored_without_secrets(tmp_path):
    address = f"https://me:{SECRET}@lab.test"
    Team(tmp_path, "a-v0", {"corpus": address}, {"a": Member(policy=f"openai:m@{address}")}).save()
    env = make("math_hier-v0", level=0)

    async def failing(observation):
        raise ConnectionError(address)

    write_episodes(tmp_path / "episodes.jsonl", evaluate(env, load_policies(env, failing), 1).episodes)
    stored = [file.read_text(encoding="utf-8") for file in tmp_path.iterdir()]
    assert len(stored) == 2 and all("lab.test" in text and SECRET not in text for text in stored)
